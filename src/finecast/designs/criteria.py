"""The design criteria. Each is a loss for each output, and turns a pool of points into a `Tableau`."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.designs.outlook import Outlooks
from finecast.designs.squares import Squares, part_moments
from finecast.designs.tableau import Adjustment, Regression, Tableau
from finecast.emulation.sharing import map_outputs
from finecast.fitting.fit import Fit
from finecast.messages import DataError, listed

ROUNDING = 1e-12


class Criterion(Protocol):
    @property
    def made(self) -> Floats:
        """Runs already made that must lead every pool, as the criterion has not been adjusted by them."""

    def tableau(self, x: Floats, chosen: Sequence[int]) -> Tableau:
        """For the `chosen` ones of its outputs."""


def adjustment(one: Callable[[int], tuple[Floats, Floats, float]], outputs: int, points: int) -> Adjustment:
    """From the fields for each output in turn."""
    return Adjustment(*map(np.array, zip(*map_outputs(one, range(outputs), points), strict=True)))


class AdjustedVariance:
    """The mean over a `grid` of the adjusted variance (30), or of its multipliers' part (32)."""

    def __init__(self, fit: Fit, columns: Ints, grid: Floats, multipliers_only: bool = False) -> None:
        self.outlooks, self.made, self.size = Outlooks(fit, columns), grid[:0], len(grid)
        if multipliers_only:
            _require_linked(fit, columns)
        self.grid = self.outlooks.views(grid, range(len(columns)), multipliers_only)
        self.totals = [each.variance(at).mean() for each, at in zip(self.outlooks.each, self.grid, strict=True)]

    def tableau(self, x: Floats, chosen: Sequence[int]) -> Tableau:
        views = self.outlooks.views(x, chosen)

        def one(i: int) -> tuple[Floats, Floats, float]:
            outlook, at, j = self.outlooks.each[chosen[i]], views[i], chosen[i]
            gram = outlook.covariance(at, at)
            # At a run already made, the adjusted variance is only what rounding leaves of the prior one.
            gram[np.diag_indices(len(x))] += ROUNDING * outlook.size
            return gram, outlook.covariance(self.grid[j], at) / np.sqrt(self.size), self.totals[j]

        return adjustment(one, len(chosen), len(x))


class Tuning:
    """The summed variance of the least squares `u, v, c` (26), or one less their Bayes linear resolution (28)."""

    def __init__(self, fit: Fit, columns: Ints, weights: Floats, name: str) -> None:
        _require_linked(fit, columns)
        assert fit.linked
        self.evidence, self.weights, self.name = fit.linked.evidence, weights, name
        self.numbers = np.searchsorted(fit.linked.columns, columns)
        self.moments = [part_moments(fit.linked, j) for j in self.numbers]
        self.made, self.missing = self.evidence.x, np.isnan(self.evidence.y[:, self.numbers].T)
        # Pooled outputs differ in the size of their differences, which is taken out as `tune` takes it out.
        references = (self.evidence.differences[j].reference for j in self.numbers)
        sizes = [(Squares.at(at).slopes @ mean).mean() for at, (mean, _) in zip(references, self.moments, strict=True)]
        self.sizes = np.array(sizes) / np.exp(np.log(sizes).mean())

    def tableau(self, x: Floats, chosen: Sequence[int]) -> Tableau:
        features = self.evidence.foreseen(x, self.numbers[list(chosen)])

        def resolution(i: int) -> tuple[Floats, Floats, float]:
            squares, (mean, sd) = Squares.at(features[i]), self.moments[chosen[i]]
            loads = (squares.slopes * sd).T
            return loads.T @ loads + squares.covariance(mean, sd), loads / np.sqrt(len(sd)), 1.0

        def regression(i: int) -> tuple[Floats, Floats]:
            squares = Squares.at(features[i])
            covariance = squares.covariance(self.moments[chosen[i]][0])
            return squares.design, covariance / (self.sizes[chosen[i]] ** 2 if self.name == "pooled" else 1)

        missing = self.missing[list(chosen)]
        if self.name == "bl":
            return adjustment(resolution, len(chosen), len(x)).lacking(missing)
        design, covariance = map(np.array, zip(*map_outputs(regression, range(len(chosen)), len(x)), strict=True))
        shares = self.weights[list(chosen)] if self.name == "pooled" else None
        return Regression(design, covariance, shares).lacking(missing)


def _require_linked(fit: Fit, columns: Ints) -> None:
    alone = np.intersect1d(columns, fit.alone.columns if fit.alone else []).astype(int)
    if len(alone):
        raise DataError(
            "This criterion concerns the link between the levels, but these outputs rest on the fine runs alone: "
            f"{listed(fit.outputs[j] for j in alone)}. Use criterion='variance'."
        )
