"""`fc.advise`: how many runs a budget should buy at each level, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from finecast.arrays import Floats, Ints, single_threaded_blas
from finecast.cards import Card, Shown
from finecast.data.region import Boundary, Constraint
from finecast.data.tables import TableLike
from finecast.designs.designer import design
from finecast.designs.problem import GRID_POINTS, Problem
from finecast.designs.returns import returns
from finecast.designs.selection import Weights
from finecast.fitting.fit import Fit, require_fit
from finecast.fitting.ladder import LEAST_RUNS
from finecast.messages import DataError, chosen_seed, counted, listed

# More runs than this at one level are spread evenly, as choosing them gains little.
MOST_CHOSEN = 50
TRIED_COUNTS = 50


@dataclass(frozen=True, eq=False)
class Advice(Shown):
    """`points[level]` are the runs to make there, and include those of every finer level.

    `table` has a row for each level: the `cost` of a run, the runs `made`, the `runs` to make, what is `spent` on them,
    and that level's part of the variance `before` and `after`, as shares of the present whole.
    """

    table: pd.DataFrame
    points: Mapping[str, pd.DataFrame]
    capped: bool

    @property
    def description(self) -> str:
        runs = ", ".join(counted(count, f"{level} run") for level, count in self.table["runs"].items())
        return (
            f"Make {runs}, at a cost of {self.table['spent'].sum():.4g}. "
            f"By the present link, the emulator's sd falls to {np.sqrt(self.table['after'].sum()):.0%} of what it is."
            + " The rest of the budget would buy more runs than a fit or one design takes."
            * self.capped
        )

    @property
    def card(self) -> Card:
        return Card("Advice on a budget", [self.description], self.table)

    def __repr__(self) -> str:
        return repr(self.card)


def advise(
    fit: Fit,
    budget: float,
    costs: Mapping[str, float],
    *,
    outputs: Iterable[str] | None = None,
    weights: Weights = "equal",
    observed: TableLike | None = None,
    within: Constraint | Boundary | None = None,
    seed: int | None = None,
) -> Advice:
    """Share a budget among the levels so as to leave the least variance, and choose the points.

    `costs` are of one run, by level, as `study.costs()` gives them. The other arguments are those of `design`.

    Examples
    --------
    >>> advice = fc.advise(fit, 100, {"coarse": 1, "fine": 30})
    >>> float(advice.table["spent"].sum())
    100.0
    """
    require_fit(fit)
    levels = _levels(fit)
    prices = _prices(levels, costs, budget)
    seed = chosen_seed(seed, fit.settings.seed)
    with single_threaded_blas():
        problem = Problem.of(fit, 1, "forecast", None, outputs, weights, observed, within, None, None)
        grid = problem.region.sample(GRID_POINTS, np.random.default_rng(0))
        each = list(returns(problem.fit, problem.columns, problem.weights, problem.region, grid))
    curves = [own.left for own in each] + [np.zeros(1)] * (len(levels) - len(each))
    counts = best_counts(curves, prices, budget)
    rng, points = np.random.default_rng([seed, *map(len, fit.run_points)]), {}
    chosen = fit.inputs.frame(np.empty((0, len(fit.inputs.names))))
    for number, (level, count) in enumerate(zip(levels, counts.tolist(), strict=True)):
        if (more := count - len(chosen)) > 0:
            asked = each[number].weights if number < len(each) else {}
            if more <= MOST_CHOSEN and any(asked.values()):
                rung = replace(fit.ladder[number], failures=fit.failures)
                new = design(rung, more, weights=asked, within=problem.region.constraint, pending=chosen, seed=seed)
            else:
                new = fit.inputs.frame(fit.inputs.decode(problem.region.fill(more, rng)))
            chosen = pd.concat([chosen, new], ignore_index=True)
        points[level] = chosen if count else chosen[:0]
    before, after = np.array([(own[0], own[min(n, len(own) - 1)]) for own, n in zip(curves, counts, strict=True)]).T
    columns = {"cost": prices, "made": list(map(len, fit.run_points)), "runs": counts, "spent": counts * prices}
    columns |= {"before": before / before.sum(), "after": after / before.sum()}
    table = pd.DataFrame(columns, pd.Index(levels, name="level"))[::-1]
    return Advice(table, dict(reversed(points.items())), bool(budget - counts @ prices >= prices[-1]))


def _levels(fit: Fit) -> list[str]:
    """Those that the fit rests on, from the fine one down."""
    levels = list(fit.levels[::-1])
    if len(fit.fine_runs) < LEAST_RUNS:
        raise DataError(
            f"Advice rests on how the levels differ, so it needs at least {LEAST_RUNS} runs at {levels[0]!r}. "
            "First run every level at a few points of a design."
        )
    return levels


def _prices(levels: list[str], costs: Mapping[str, float], budget: float) -> Floats:
    if missing := [level for level in levels if level not in costs]:
        raise DataError(f"costs= must give the cost of a run at each level, but has none for {listed(missing)}.")
    for name, value in {"The budget": budget, **{f"The cost at {own!r}": costs[own] for own in levels}}.items():
        if not (pd.api.types.is_number(value) and 0 < value < np.inf):
            raise DataError(f"{name} must be a positive number, not {value!r}.")
    if budget < costs[levels[-1]]:
        raise DataError(f"A budget of {budget:g} does not pay for one run at {levels[-1]!r}.")
    return np.array([costs[level] for level in levels], dtype=float)


def best_counts(curves: list[Floats], prices: Floats, budget: float) -> Ints:
    """The runs at each level, from the fine one down, that leave the least. None has fewer than the one above."""
    plans, left = np.zeros((1, 1), dtype=np.int64), np.zeros(1)
    for number, curve in enumerate(curves):
        spare = budget * (1 + 1e-12) - plans[:, 1:] @ prices[:number]
        most = np.maximum(np.minimum(spare // prices[number:].sum(), len(curve) - 1), plans[:, -1]).astype(np.int64)
        if number == len(curves) - 1:
            rows, counts = np.arange(len(plans)), most
        else:
            tried = np.append(0, np.geomspace(1, len(curve), TRIED_COUNTS).astype(np.int64))
            options = np.clip(tried, plans[:, -1:], most[:, None])
            rows, place = np.nonzero(np.diff(options, prepend=-1))
            counts = options[rows, place]
        plans, left = np.column_stack([plans[rows], counts]), left[rows] + curve[np.minimum(counts, len(curve) - 1)]
    return plans[left.argmin(), 1:]
