"""Multilevel Monte Carlo (Giles, 2015): means and CDFs from the runs themselves, which no emulator can bias."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.optimize import isotonic_regression

from finecast.arrays import Floats
from finecast.data.fields.cells import expanded
from finecast.data.fields.regridding import on_fine_grids
from finecast.data.pairing import pair
from finecast.data.runs import Runs
from finecast.data.study import Study
from finecast.fitting.data_checks import check_runs
from finecast.fitting.fitter import fit
from finecast.inference.steps import STEP_CHANCES, read_steps, require_few
from finecast.messages import DataError, FinecastWarning, as_names, require_known, require_probability, say

LEAST_RUNS, LEAST_FOR_EMULATOR, FOLDS, EMULATED_POINTS = 2, 10, 5, 4096
# Runs are refused if random ones would be as uneven less often than this.
UNEVEN = 1e-4


@dataclass(frozen=True)
class Term:
    """One level of the telescoping sum: values `(run, output)`, less those of the level `below` at the same points."""

    values: Floats
    below: Floats | None = None

    def of(self, j: int, steps: Floats | None = None) -> Floats:
        """`(run, step)`: an output's differences, or those of its being at most each step."""
        sides = np.array([self.values[:, j], *([] if self.below is None else [self.below[:, j]])])
        sides = sides[:, np.isfinite(sides).all(axis=0), None]
        sides = sides if steps is None else (sides <= steps).astype(float)
        return sides[0] - sides[1:].sum(axis=0)


def monte_carlo(
    study: Study,
    outputs: str | Iterable[str] | None = None,
    *,
    at: Any = None,
    prob: float = 0.95,
    emulator: bool = False,
    allow_outliers: bool = False,
) -> xr.Dataset:
    """The fine simulator's mean and CDF: the coarse runs' own, plus each next level's mean difference from the last.

    With only fine runs it is plain Monte Carlo. The points must follow the inputs' distribution, as those of
    `study.sample` do. With `emulator=True`, one of the lowest level is a control variate for it.
    `allow_outliers` is as for `fit`.

    Returns
    -------
    Dataset
        Over `output`: `mean`, with `mean_se`, `mean_lower` and `mean_upper`. Over `(output, step)`: `value`, as for
        `forecast`; and `cdf`, with `cdf_se`, `lower` and `upper`.

    Examples
    --------
    >>> estimate = fc.monte_carlo(study, "pressure")
    >>> bool(estimate["mean_lower"] < 202.5 < estimate["mean_upper"])
    True
    """
    require_probability("prob", prob)
    outputs = None if outputs is None else as_names(outputs)
    for note in check_runs(study, outputs, allow_outliers):
        say(note)
    names, lowest, terms = _terms(study, outputs)
    require_few(len(names))
    shifts = [sum(term.of(j).mean() for term in terms[1:]) for j in range(len(names))]
    usual = (np.nanquantile(terms[0].values, STEP_CHANCES, axis=0) + shifts).T
    steps = usual if at is None else read_steps(at, names, tuple(study.outputs))
    terms = [*_emulated(study, lowest), *terms[1:]] if emulator else terms
    means = np.array([_estimate([term.of(j) for term in terms], prob, 0)[:, 0] for j in range(len(names))])
    cdfs = np.array([_cdf([term.of(j, own) for term in terms], prob) for j, own in enumerate(steps)])
    for own, values in zip(cdfs, steps, strict=True):
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        own[0, order], own[:, np.isnan(values)] = isotonic_regression(own[0, order]).x, np.nan
    cdfs[:, 2], cdfs[:, 3] = np.minimum(cdfs[:, 2], cdfs[:, 0]), np.maximum(cdfs[:, 3], cdfs[:, 0])
    variables: dict = {"value": (("output", "step"), steps)}
    for i, (mean, cdf) in enumerate(
        {"mean": "cdf", "mean_se": "cdf_se", "mean_lower": "lower", "mean_upper": "upper"}.items()
    ):
        variables |= {mean: ("output", means[:, i]), cdf: (("output", "step"), cdfs[:, i].clip(0, 1))}
    return xr.Dataset(
        variables, {"output": names, "unit": ("output", [study.outputs[name].unit for name in names])}, {"prob": prob}
    )


def allocate(
    study: Study, costs: Mapping[str, float], budget: float, outputs: str | Iterable[str] | None = None
) -> pd.DataFrame:
    """How many runs give `monte_carlo`'s means the least variance for a budget, from the runs made so far.

    `costs` are of one run, by level. Each output counts by its own variance. There is a row for the points that are
    run at the coarse level only, and one for those run at both; or with more levels, at each two that are neighbours.
    """
    require_known("entry in costs= for the level", study.levels, costs)
    each = np.convolve([float(costs[level]) for level in study.levels], [1, 1])[:-1]
    if not (min(costs[level] for level in study.levels) > 0 and LEAST_RUNS * each.sum() <= budget < np.inf):
        raise DataError(f"Each cost must be positive, and the budget must pay for {LEAST_RUNS} runs of each kind.")
    names, _, terms = _terms(study, outputs)
    if len(terms) < max(len(each), 2):
        raise DataError("Allocating runs needs some coarse runs, and points run at each finer level and the one below.")
    variances = np.array([[term.of(j).var(ddof=1) for j in range(len(names))] for term in terms])
    variances = (variances / (variances.sum(axis=0) + 1e-300)).mean(axis=1) + 1e-300
    spent = np.sqrt(variances * each) / np.sqrt(variances * each).sum() * budget
    runs = np.full(len(each), LEAST_RUNS)
    for k in range(len(each))[::-1]:
        affordable = runs[k] + (budget - runs @ each) // each[k]
        runs[k] = np.clip(spent[k] // each[k], LEAST_RUNS, affordable) if k else affordable
    made = np.array([len(term.values) for term in terms])
    columns = {"cost": each, "variance": variances, "runs": runs, "made": made, "more": np.maximum(runs - made, 0)}
    pairs = ["both"] if len(each) == 2 else map(" and ".join, pairwise(study.levels))
    return pd.DataFrame(columns, pd.Index([study.levels[0], *pairs], name="levels"))


def _terms(study: Study, outputs: str | Iterable[str] | None) -> tuple[list[str], Runs, list[Term]]:
    """The outputs; the runs of the first term; and the terms, which share no run."""
    study = on_fine_grids(study, None if outputs is None else as_names(outputs))[0]
    runs = study.distinct_runs(upper := study.levels[-1])
    names = list(runs.outputs) if outputs is None else expanded(as_names(outputs), runs.outputs, runs.outputs)
    require_known("output with fine runs, called", names, runs.outputs)
    terms, free = list[tuple[Term, Floats, str]](), np.ones(len(runs), dtype=bool)
    for level in study.levels[-2::-1]:
        if not len(lower := study.distinct_runs(level)):
            continue
        partners, used = pair(study.inputs, runs.points, lower.points), np.arange(len(lower))
        own = free & (partners >= 0)
        term = Term(runs.columns(names)[own], lower.columns(names)[partners[own]])
        kind = "at both levels" if len(study.levels) == 2 else f"at {level!r} and {upper!r}, and no finer"
        terms.insert(0, (term, runs.points[own], kind))
        runs, upper, free = lower, level, ~np.isin(used, partners)
    lowest = Runs(runs.points[free], runs.columns(names)[free], tuple(names))
    terms.insert(0, (Term(lowest.values), lowest.points, f"at the {upper} level{' only' * bool(terms)}"))
    for term, points, kind in terms:
        if few := [name for j, name in enumerate(names) if len(term.of(j)) < LEAST_RUNS] or [""] * (not names):
            raise DataError(f"Monte Carlo needs at least {LEAST_RUNS} values of {few[0]!r} from points run {kind}.")
        _require_even(study.inputs.shares(study.inputs.encode(points)), kind)
    return names, lowest, [term for term, _, _ in terms]


def _require_even(shares: Floats, kind: str) -> None:
    shares = np.unique(shares, axis=0)
    each, edges = (
        stats.kstest(shares, "uniform", axis=0).pvalue,
        stats.kstest(np.abs(2 * shares - 1).ravel(), "uniform"),
    )
    if min(each.min() * len(each), edges.pvalue) < UNEVEN:
        raise DataError(
            f"The points run {kind} do not follow the inputs' distribution, so Monte Carlo would be biased. "
            "Use runs from study.sample, or fc.forecast, which takes any design."
        )


def _emulated(study: Study, runs: Runs) -> list[Term]:
    """The first term as two. Each fold's emulator never saw its runs, so their sum stays unbiased."""
    if len(runs) < LEAST_FOR_EMULATOR:
        raise DataError(f"emulator=True needs at least {LEAST_FOR_EMULATOR} runs of the lowest level.")
    table, at_runs, everywhere = runs.to_frame(study.inputs), np.empty(runs.values.shape), []
    with warnings.catch_warnings(action="ignore", category=FinecastWarning):
        for fold in range(FOLDS):
            rest, left = Study(study.inputs.to_frame(), seed=study.seed + fold), table[fold::FOLDS]
            rest.add_runs(table.drop(left.index), "fine")
            points = pd.concat([left, rest.sample(EMULATED_POINTS * len(left) * FOLDS // len(table), "sobol")])
            means = fit(rest).predict(points)["mean"].reindex(output=list(runs.outputs)).fillna(0).values
            at_runs[fold::FOLDS] = means[: len(left)]
            everywhere.append(means[len(left) :])
    return [Term(np.vstack(everywhere)), Term(runs.values, at_runs)]


def _cdf(terms: Sequence[Floats], prob: float) -> Floats:
    """As `_estimate`. A difference that no run has shown may be there, so each term has half a run of either sign.

    The first term is a proportion, whose interval needs Agresti and Coull's made-up runs to hold in the tails.
    """
    made_up = np.repeat([0.0, 1.0], np.ceil(stats.norm.ppf((1 + prob) / 2) ** 2 / 2).astype(int))
    padded = np.vstack([terms[0], np.tile(made_up[:, None], terms[0].shape[1])])
    return np.vstack([_estimate(terms, prob, 1)[:2], _estimate([padded, *terms[1:]], prob, 1)[2:]])


def _estimate(terms: Sequence[Floats], prob: float, unseen: float) -> Floats:
    """The sum of the terms' means, its standard error, and Welch's interval."""
    counts = np.array([[len(term)] for term in terms])
    variances = np.array([term.var(axis=0, ddof=1) + unseen / len(term) for term in terms]) / counts
    total, variance = sum(term.mean(axis=0) for term in terms), variances.sum(axis=0)
    degrees = 1 / (((variances + 1e-300) / (variances + 1e-300).sum(axis=0)) ** 2 / (counts - 1)).sum(axis=0)
    reach = stats.t.ppf((1 + prob) / 2, degrees) * np.sqrt(variance)
    return np.array([total, np.sqrt(variance), total - reach, total + reach])
