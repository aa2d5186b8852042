"""`fc.design`: the next runs to make."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from finecast.arrays import Floats, single_threaded_blas
from finecast.data.pairing import first_at_place, pair
from finecast.data.reading.schema import TableSchema
from finecast.data.region import Boundary, Constraint
from finecast.data.tables import TableLike, read_table
from finecast.designs.blockwise import blockwise
from finecast.designs.exchange import best_first, exchange, exchange_among, fill_idle
from finecast.designs.partition import SMALL_BLOCK, partition
from finecast.designs.problem import MAX_RUNS, Problem
from finecast.designs.selection import Weights
from finecast.fitting.fit import Fit, require_fit
from finecast.messages import ArgumentError, DataError, chosen_seed, counted, require_count, require_option

SEARCHES = ("exchange", "paper")
# At an effort of 1: the paper's sub-designs for each part and its most rounds, and the rounds of exchange.
TRIES, REFINEMENTS, EXCHANGE_ROUNDS = 40, 20, 8
START_TRIES = 3
MAX_EFFORT = 1000


def design(
    fit: Fit,
    n: int,
    purpose: str = "forecast",
    *,
    criterion: str | None = None,
    outputs: Iterable[str] | None = None,
    weights: Weights = "equal",
    observed: TableLike | None = None,
    within: Constraint | Boundary | None = None,
    candidates: TableLike | None = None,
    pending: TableLike | None = None,
    grid: TableLike | None = None,
    search: str = "exchange",
    max_block: int = SMALL_BLOCK,
    effort: float = 1,
    seed: int | None = None,
) -> pd.DataFrame:
    """Choose `n` points at which to run both levels, given the fit's runs. The most useful come first.

    Parameters
    ----------
    purpose : "forecast", "calibration", "tuning" or "exploration"
        It sets the criterion: "variance" for the first two, then "pooled" and "misfit".
    criterion : "variance", "cf", "pooled", "wls", "bl" or "misfit"
        The adjusted variance (30); its multipliers' part (32); the variance of the least squares
        `u, v, c`, pooled over outputs or for each alone (26); their Bayes linear resolution (28);
        what is unseen where leave-one-out errors are large.
    outputs : names
        By default the principal ones of those that the coarse simulator informs and, with `observed`, that
        are observed.
    weights : "equal", "H", or a dict by output
        "H" weights each by how much of the others it explains. A dict also chooses the outputs.
    within : function
        From a DataFrame of points to one boolean a point. The design and the grid keep to it.
    candidates : table
        Choose rows of this table. They keep their index.
    pending : table
        Runs that are under way, which the new ones are to complement.
    grid : table
        The points where predictions matter. By default 512, spread over the ranges.
    search : "exchange" or "paper"
    max_block : int
        As for `partition`.
    effort : number
        A multiple of the usual length of the search.
    seed : int
        By default the fit's.

    Returns
    -------
    DataFrame
        Its `attrs` hold the `purpose`, `criterion`, `outputs` and `runs`, and the criterion `before` and `after`.

    Examples
    --------
    >>> points = fc.design(fit, 2)
    >>> points.shape, points.attrs["after"] < points.attrs["before"]
    ((2, 2), True)
    """
    require_fit(fit)
    require_count("n", n, MAX_RUNS)
    require_option("search", search, SEARCHES)
    require_count("max_block", max_block, 10**6)
    if not (pd.api.types.is_number(effort) and 0 < effort <= MAX_EFFORT):
        raise ArgumentError(f"effort must be a number above 0 and at most {MAX_EFFORT}, not {effort!r}.")
    if candidates is not None and search == "paper":
        raise ArgumentError("The paper's search builds hypercubes, so it cannot choose among candidates=.")
    rounds = int(np.ceil(effort * EXCHANGE_ROUNDS))
    with single_threaded_blas():
        problem = Problem.of(fit, n, purpose, criterion, outputs, weights, observed, within, pending, grid)
        if problem.name in ("pooled", "wls") and n + len(problem.settled) < 3:
            raise DataError("Least squares needs 3 runs in all to tell u, v and c apart. Ask for more, or use 'bl'.")
        rng = np.random.default_rng([chosen_seed(seed, fit.settings.seed), len(fit.fine_runs), len(problem.pending)])
        if candidates is not None:
            table, x = _usable(problem, candidates, n)
            rows = exchange_among(problem, x, n, 2 * rounds, rng)
            points, x = table.iloc[rows], x[rows]
        else:
            split = partition(problem.fit, max_block, outputs=problem.outputs)
            if search == "paper":
                x = blockwise(problem, split, n, int(np.ceil(effort * TRIES)), REFINEMENTS, rng)
            else:
                x = exchange(problem, blockwise(problem, split, n, START_TRIES, 0, rng), rounds, rng)
                x = fill_idle(problem, x, split.inactive, rng)
            points = fit.inputs.frame(fit.inputs.decode(x))
        points = points.iloc[best_first(problem, x)]
        before, after = problem.score(problem.losses([x[:0], x])).tolist()
    points = points.reset_index(drop=True) if candidates is None else points.copy()
    points.attrs = {"purpose": purpose, "criterion": problem.name, "outputs": problem.outputs}
    points.attrs |= {"runs": len(points), "before": before, "after": after}
    return points


def _usable(problem: Problem, candidates: TableLike, n: int) -> tuple[pd.DataFrame, Floats]:
    """The candidates that meet the constraint and repeat no run and no other candidate, and their scaled points."""
    fit, inputs = problem.fit, problem.fit.inputs
    # The chosen rows are returned whole, so every column is used.
    table = read_table(candidates, TableSchema("candidates", inputs.varying_names, [*inputs.names, *fit.outputs]))
    values = inputs.values_in(table, fit.outputs)
    inputs.mention_outside(table, values, "They may be chosen all the same.")
    x = inputs.encode(values)
    faults = {
        "refused by within=": ~problem.region.allows(values),
        "likely to fail": problem.region.shunned(x) if problem.region.shunned else np.zeros(len(x), dtype=bool),
        "already run or pending": pair(inputs, values, np.vstack([fit.fine_runs.points, problem.pending])) >= 0,
        "repeated": first_at_place(x) < np.arange(len(x)),
    }
    usable = ~np.any(list(faults.values()), axis=0)
    if usable.sum() < n:
        causes = ", ".join(f"{rows.sum():,} {fault}" for fault, rows in faults.items() if rows.any())
        raise DataError(
            f"{table.source}: too few candidates for {counted(n, 'run')}. Of its {counted(len(x), 'row')}, "
            f"{usable.sum():,} can be chosen{f' ({causes})' if causes else ''}."
        )
    cells = table.cells if table.labelled else table.cells.reset_index(drop=True)
    return cells.assign(**dict(zip(inputs.names, values.T, strict=True)))[usable], x[usable]
