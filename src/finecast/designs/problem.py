"""What a search is asked: a criterion, its outputs' weights, the runs that are settled, and where new ones may go."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from finecast.arrays import Floats, Ints, chunks
from finecast.data.observed import read_observed
from finecast.data.pairing import pair
from finecast.data.point_tables import read_point_table
from finecast.data.region import Boundary, Constraint, Region
from finecast.data.tables import TableLike
from finecast.designs.criteria import AdjustedVariance, Criterion, Tuning
from finecast.designs.exploration import Exploration
from finecast.designs.selection import Weights, weighted_outputs
from finecast.designs.tableau import Tableau
from finecast.fitting.failures import risky
from finecast.fitting.fit import Fit
from finecast.messages import DataError, require_option

PURPOSES = {"forecast": "variance", "calibration": "variance", "tuning": "pooled", "exploration": "misfit"}
CRITERIA = {
    "variance": "Adjusted variance",
    "cf": "Adjusted variance from the multipliers",
    "pooled": "Variance of the pooled u, v, c",
    "wls": "Variance of each output's u, v, c",
    "bl": "Resolution of u, v, c",
    "misfit": "Unexplored misfit",
}
FOR_TUNING = ("pooled", "wls", "bl")
GRID_POINTS, MAX_GRID = 512, 10_000
MAX_RUNS = 500
# Of outputs times points times points and targets: a tableau keeps about 24 bytes for each.
MAX_TABLEAU = 60_000_000
LEAST_SPARE = 100
# Designs are scored in stacks of about this many points. Fewer cost more calls, and more a larger covariance.
STACK = 200


@dataclass(frozen=True, eq=False)
class Problem:
    """`columns` are numbers of the fit's outputs. `pending` runs are in the user's units."""

    fit: Fit
    name: str
    criterion: Criterion
    columns: Ints
    weights: Floats
    pending: Floats
    region: Region
    grid_size: int

    @classmethod
    def of(
        cls,
        fit: Fit,
        runs: int,
        purpose: str,
        criterion: str | None,
        outputs: Iterable[str] | None,
        weights: Weights,
        observed: TableLike | None,
        within: Constraint | Boundary | None,
        pending: TableLike | None,
        grid: TableLike | None,
    ) -> Self:
        """From the arguments of `design`, for designs of up to `runs`."""
        if fit.derived:
            raise DataError("A chained fit cannot design. Use the fit that it was chained from.")
        require_option("purpose", purpose, PURPOSES)
        name = PURPOSES[purpose] if criterion is None else criterion
        require_option("criterion", name, CRITERIA)
        if purpose == "calibration" and observed is None and outputs is None and isinstance(weights, str):
            raise DataError("A design for calibration needs observed=, or the observed outputs as outputs=.")
        seen = (
            None
            if observed is None
            else read_observed(observed, dict(zip(fit.outputs, fit.output_map.units, strict=True))).outputs
        )
        region, waiting = (
            Region(
                fit.inputs,
                fit.within if within is None else within,
                partial(risky, fit.failures) if fit.failures else None,
            ),
            points_in(fit, pending, "pending"),
        )
        fit, outputs, among = fit.core, None if outputs is None else fit.in_core(outputs), fit.in_core(seen)
        columns, shares = weighted_outputs(fit, outputs, weights, among)
        waiting = waiting[pair(fit.inputs, waiting, fit.fine_runs.points) < 0]
        targets = None if grid is None else fit.inputs.encode(points_in(fit, grid, "grid"))
        if targets is not None and not 1 <= len(targets) <= MAX_GRID:
            raise DataError(f"grid= must have from 1 to {MAX_GRID:,} points; it has {len(targets):,}.")
        settled = len(waiting) + len(fit.fine_runs) * (name not in ("variance", "cf"))
        size = GRID_POINTS if targets is None else len(targets)
        _require_room(len(columns), runs + settled, size)
        return cls(
            fit, name, _criterion(name, fit, columns, shares, region, targets), columns, shares, waiting, region, size
        )

    @property
    def settled(self) -> Floats:
        """Scaled points that belong to every design, and lead every pool."""
        return np.vstack([self.criterion.made, self.fit.inputs.encode(self.pending)])

    @property
    def outputs(self) -> list[str]:
        return [self.fit.outputs[j] for j in self.columns]

    def tableau(self, x: Floats, chosen: Sequence[int] | None = None) -> Tableau:
        return self.criterion.tableau(np.vstack([self.settled, x]), chosen or range(len(self.columns)))

    def losses(self, designs: Sequence[Floats], chosen: Sequence[int] | None = None) -> Floats:
        """Each design's weighted loss, over the `chosen` ones of the outputs, or over all."""
        found, first = [], len(self.settled)
        for stack in chunks(len(designs), STACK // max(1, *map(len, designs))):
            # One more point keeps the pool from being empty.
            tableau = self.tableau(np.vstack([*designs[stack], np.zeros(self.region.dimensions)]), chosen)
            ends = first + np.cumsum([0, *map(len, designs[stack])])
            found += [tableau.loss([*range(first), *range(*ends[i : i + 2])]) for i in range(len(ends) - 1)]
        return np.array(found) @ self.weights[chosen or slice(None)]

    def score(self, loss: Floats) -> Floats:
        """The criterion as the paper states it: the Bayes linear one is a resolution, to be made large."""
        return 1 - loss if self.name == "bl" else loss


def points_in(fit: Fit, points: TableLike | None, role: str) -> Floats:
    """A table's points in the user's units."""
    if points is None:
        return np.empty((0, len(fit.inputs.names)))
    table, values = read_point_table(points, fit.inputs, fit.study_outputs, role)
    fit.inputs.mention_outside(table, values, "They are used all the same.")
    return values


def _criterion(name: str, fit: Fit, columns: Ints, weights: Floats, region: Region, grid: Floats | None) -> Criterion:
    if name in FOR_TUNING:
        return Tuning(fit, columns, weights, name)
    # The grid has a seed of its own, so that every design is scored on the same one.
    grid = region.sample(GRID_POINTS, np.random.default_rng(0)) if grid is None else grid
    if name == "misfit":
        return Exploration(fit, columns, grid)
    return AdjustedVariance(fit, columns, grid, multipliers_only=name == "cf")


def _require_room(outputs: int, runs: int, grid: int) -> None:
    points = runs + LEAST_SPARE
    if runs > 3 * MAX_RUNS or outputs * points * (points + grid) > MAX_TABLEAU:
        raise DataError(
            f"A design for {outputs:,} outputs with {runs:,} runs in all, on a grid of {grid:,} points, is past the "
            f"limit of {3 * MAX_RUNS:,} runs, or of {MAX_TABLEAU:,} for outputs × (runs + {LEAST_SPARE}) × "
            f"(runs + {LEAST_SPARE} + grid). Design in batches, or for the principal outputs."
        )
