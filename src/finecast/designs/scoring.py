"""The criterion of a given design, whole or run by run."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from finecast.arrays import single_threaded_blas
from finecast.data.region import Boundary, Constraint
from finecast.data.tables import TableLike
from finecast.designs.problem import Problem, points_in
from finecast.designs.selection import Weights
from finecast.fitting.fit import Fit, require_fit
from finecast.messages import DataError, chosen_seed, require_count

MOST_SIZES, HYPERCUBES = 13, 5


def score_design(
    fit: Fit,
    points: TableLike,
    criterion: str | None = None,
    *,
    purpose: str = "forecast",
    outputs: Iterable[str] | None = None,
    weights: Weights = "equal",
    observed: TableLike | None = None,
    within: Constraint | Boundary | None = None,
    pending: TableLike | None = None,
    grid: TableLike | None = None,
) -> float:
    """The criterion once `points` are added to the fit's runs. The arguments are those of `design`.

    It is a weighted mean over outputs, each in units of its coarse sd. Smaller is better, except for "bl".
    """
    require_fit(fit)
    x = fit.inputs.encode(points_in(fit, points, "points"))
    with single_threaded_blas():
        problem = Problem.of(fit, len(x), purpose, criterion, outputs, weights, observed, within, pending, grid)
        return float(problem.score(problem.losses([x]))[0])


def design_sizes(
    fit: Fit,
    points: TableLike,
    criterion: str | None = None,
    *,
    step: int | None = None,
    purpose: str = "forecast",
    outputs: Iterable[str] | None = None,
    weights: Weights = "equal",
    observed: TableLike | None = None,
    within: Constraint | Boundary | None = None,
    pending: TableLike | None = None,
    grid: TableLike | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """The criterion against the number of a design's runs that are made, like the paper's Table 5.

    The other arguments are those of `design`. By default `step` gives at most 13 rows.

    Returns
    -------
    DataFrame
        By `runs`: the criterion of the `design`'s first so many; its mean over five maximin `hypercubes` of
        that size; and `gain`, the share of the loss that each of the last runs removed.
    """
    require_fit(fit)
    x = fit.inputs.encode(points_in(fit, points, "points"))
    if not len(x):
        raise DataError("The design has no points.")
    step = -(-len(x) // (MOST_SIZES - 1)) if step is None else step
    require_count("step", step, 10**6)
    sizes, rng = [*range(0, len(x), step), len(x)], np.random.default_rng(chosen_seed(seed, fit.settings.seed))
    with single_threaded_blas():
        problem = Problem.of(fit, len(x), purpose, criterion, outputs, weights, observed, within, pending, grid)
        tableau, first = problem.tableau(x), len(problem.settled)
        losses = np.array([problem.weights @ tableau.loss(list(range(first + size))) for size in sizes])
        plain = [
            problem.losses([problem.region.fill(size, rng) for _ in range(HYPERCUBES)]).mean() for size in sizes[1:]
        ]
    known = np.where(np.isfinite(losses) & (losses > 0), losses, np.nan)
    gain = 1 - (known[1:] / known[:-1]) ** (1 / np.diff(sizes))
    columns = {"design": problem.score(losses), "hypercubes": problem.score(np.array([losses[0], *plain]))}
    table = pd.DataFrame(columns | {"gain": [np.nan, *gain]}, pd.Index(sizes, name="runs"))
    table.attrs = {"criterion": problem.name}
    return table
