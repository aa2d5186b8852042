"""`fc.forecast`: CDFs with bands, as in the slides' "Finding CDFs"."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from finecast.arrays import Floats, chunks, single_threaded_blas
from finecast.data.covariances import CovarianceLike
from finecast.data.limits import check_sample_size
from finecast.data.tables import TableLike
from finecast.fitting.fit import Fit, require_fit
from finecast.inference.adjustment import adjusted
from finecast.inference.correction import History
from finecast.inference.outcomes import LEAST_POOLED, Outcomes
from finecast.inference.steps import STEP_CHANCES, read_steps, require_few
from finecast.inference.targets import Over, Target
from finecast.messages import chosen_seed, listed, require_count, require_probability, say

MAX_DRAWS, MAX_POINTS = 20_000, 1_000_000
# A function's own quantiles are found among these predictive ones.
GRID_CHANCES = ndtr(np.linspace(-4.2, 4.2, 841))
NUMBERS_AT_ONCE = 12_000_000


def forecast(
    fit: Fit,
    outputs: str | Iterable[str] | None = None,
    *,
    over: Over = None,
    at: Any = None,
    prob: float = 0.95,
    discrepancy: CovarianceLike | bool | None = None,
    quantiles: Iterable[float] = (0.05, 0.1, 0.5, 0.9, 0.95),
    coarse: TableLike | None = None,
    draws: int = 500,
    points: int = 4096,
    seed: int | None = None,
) -> xr.Dataset:
    """Each output's distribution over uncertain inputs, and how uncertain the emulator leaves that distribution.

    Parameters
    ----------
    outputs : names
        By default all.
    over : Match, the result of `calibrate`, or a table of points
        By default the inputs' own distribution, or the match that the fit was made within.
    at : numbers, or a dict or DataFrame of them by output
        Where to evaluate the CDF. By default 101 values that span it.
    prob : number
        Of every band and interval.
    discrepancy : covariance labelled by output, or True for the one that `over` was made with
        With it, the forecast is of the real system, and is corrected by the misfit to history.
    quantiles : probabilities
    coarse : table
        Coarse runs at a table of points, if you have them.
    draws, points : int
        The number of functions, and of points that stand for a distribution or a match.
    seed : int
        By default the fit's.

    Returns
    -------
    Dataset
        Over `(output, step)`: `value`; the CDF's `median`, `lower` and `upper`; the mean CDF, `predictive`; and
        `exceedance` with its `_lower` and `_upper`. Over `(output, probability)`: `quantile`, with the same. Over
        `(output, bound)`: `interval`. Over `output`: `mean` and `sd`, and Bayes linear's `adjusted_mean` and
        `adjusted_variance`.

    Examples
    --------
    >>> fc.forecast(fit, "pressure", draws=50)["mean"].round().item()
    202.0
    """
    require_fit(fit)
    require_probability("prob", prob)
    require_count("draws", draws, MAX_DRAWS)
    require_count("points", points, MAX_POINTS)
    check_sample_size(points, len(fit.inputs.names))
    chances = np.unique(np.asarray(quantiles if np.isscalar(quantiles) else list(quantiles), dtype=float))
    for chance in chances.tolist():
        require_probability("Each of quantiles", chance)
    columns, seed = fit.columns(outputs), chosen_seed(seed, fit.settings.seed)
    names = [fit.outputs[j] for j in columns]
    require_few(len(columns))
    steps = None if at is None else read_steps(at, names, fit.outputs)
    with single_threaded_blas():
        where = fit.within if over is None else over, coarse, points, np.random.default_rng(seed)
        target = Target.read(fit, *where)
        if (holding := fit.holding_at(target.points.x)) is not fit:
            fit, target = holding, Target.read(holding, *where)
        history, rows = History.read(fit, target, columns, discrepancy), []
        width = 10 * max(len(target.points), LEAST_POOLED // 4) + draws * (
            len(GRID_CHANCES) + (0 if steps is None else steps.shape[1])
        )
        for group in chunks(len(columns), NUMBERS_AT_ONCE // width):
            outcomes = Outcomes.of(history, columns[group], prob, np.random.default_rng([seed, 0, 2]))
            rows += _summaries(outcomes, None if steps is None else steps[group], chances, prob, draws, seed)
        linear = adjusted(history)
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    if linear is not None:
        found["adjusted_mean"], found["adjusted_variance"] = linear
    system = history.discrepancy_sd(columns) > 0
    coordinates = {"probability": chances, "bound": ["lower", "upper"], "system": ("output", system)}
    coordinates |= fit.output_map.coordinates(columns)
    describes = _describes(names, system.tolist())
    attrs = {"fit": fit.description, "over": target.name, "prob": prob, "describes": describes}
    attrs["data_digest"] = fit.data_digest
    attrs["observations_digest"] = target.measurements.digest if target.measurements else ""
    attrs["notes"] = over.attrs.get("notes", "") if isinstance(over, xr.DataTree) else ""
    for note in str(attrs["notes"]).splitlines():
        say(f"Of the posterior that this forecast is over: {note}")
    return xr.Dataset({name: (_dimensions(name, each), each) for name, each in found.items()}, coordinates, attrs)


def _dimensions(name: str, values: Floats) -> tuple[str, ...]:
    second = "bound" if name == "interval" else "probability" if name.startswith("quantile") else "step"
    return ("output", second)[: values.ndim]


def _describes(names: list[str], system: list[bool]) -> str:
    if all(system):
        return "the real system"
    if not any(system):
        return "the simulator, not the real system"
    without = listed(name for name, real in zip(names, system, strict=True) if not real)
    return f"the real system, but only the simulator for {without}"


def _summaries(
    outcomes: Outcomes, steps: Floats | None, chances: Floats, prob: float, draws: int, seed: int
) -> list[dict[str, Any]]:
    """For each column, its entry of every variable."""
    ends, rows, grids = np.array([1 - prob, 1 + prob]) / 2, [], []
    for i, pooled in enumerate(outcomes.pooled(np.random.default_rng([seed, 0, 3]))):
        value = np.quantile(pooled, STEP_CHANCES) if steps is None else steps[i]
        predictive = np.where(np.isnan(value), np.nan, np.searchsorted(pooled, value, side="right") / len(pooled))
        grids.append(np.union1d(np.quantile(pooled, GRID_CHANCES), value[np.isfinite(value)]))
        rows.append(
            {"value": value, "predictive": predictive, "interval": np.quantile(pooled, ends)}
            | {"mean": pooled.mean(), "sd": pooled.std()}
            | dict(zip(("adjusted_mean", "adjusted_variance"), outcomes.moments[:, i], strict=True))
        )
    target = outcomes.history.target
    # A sample cannot show an event that is rarer than this.
    unseen = min(-np.log(ends[0]) / len(target.points), 1) if target.sampled else 0
    for row, grid, cdfs in zip(rows, grids, _cdfs(outcomes, grids, draws, seed), strict=True):
        at_steps = np.pad(cdfs, ((0, 0), (1, 0)))[:, np.searchsorted(grid, row["value"], side="right")]
        at_steps[:, row["value"] == np.inf] = 1
        median, lower, upper = np.where(np.isnan(row["value"]), np.nan, _band(at_steps, ends))
        lower, upper = np.minimum(lower, 1 - unseen), np.maximum(upper, unseen)
        row |= {"median": median, "lower": lower, "upper": upper, "exceedance": 1 - row["predictive"]}
        row |= {"exceedance_lower": 1 - upper, "exceedance_upper": 1 - lower}
        reached = (cdfs[:, None] < chances[:, None] - 1e-12).sum(axis=2).clip(max=len(grid) - 1)
        middle, _, high = _band(grid[reached], ends)
        low = _band(grid[(reached - 1).clip(0)], ends)[1]
        row |= {"quantile": middle, "quantile_lower": low, "quantile_upper": high}
    return rows


def _band(values: Floats, ends: Floats) -> Floats:
    """The median, and ends that are among the draws and hold at least their share of them."""
    low, high = np.quantile(values, ends[0], 0, method="lower"), np.quantile(values, ends[1], 0, method="higher")
    return np.array([np.median(values, axis=0), low, high])


def _cdfs(outcomes: Outcomes, grids: list[Floats], draws: int, seed: int) -> list[Floats]:
    """Each column's `(draw, grid value)`. A sample's points get bootstrap weights, so that its own error shows."""
    rng, counts = np.random.default_rng([seed, 0, 4]), [np.zeros((draws, len(grid) + 1)) for grid in grids]
    for rows, values in outcomes.functions(draws, seed):
        weights = rng.standard_exponential(draws * len(rows)) if outcomes.history.target.sampled else None
        for count, grid, own in zip(counts, grids, values, strict=True):
            cells = np.searchsorted(grid, own) + count.shape[1] * np.arange(draws)[:, None]
            count += np.bincount(cells.ravel(), weights, count.size).reshape(count.shape)
    return [total[:, :-1] / total[:, -1:] for total in (np.cumsum(count, axis=1, out=count) for count in counts)]
