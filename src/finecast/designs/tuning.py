"""`fc.tune`: the link's `u, v, c` from the first fine runs, and how each output's spread changes (section 5.1)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from finecast.arrays import RESOLUTION, Bools, Floats, evenly, single_threaded_blas
from finecast.designs.estimators import Estimate, Sample, bayes_linear, least_squares
from finecast.designs.squares import Squares, part_moments, to_parts
from finecast.fitting.fit import Fit, require_fit
from finecast.fitting.link.emulator import Linked
from finecast.messages import DataError, require_option

METHODS = ("wls", "bayes_linear")
GROUPS = WELL_BEHAVED, MORE_VARIABLE, LESS_VARIABLE, UNRELATED = (
    "well-behaved",
    "more variable",
    "less variable",
    "unrelated",
)
# A change of variance is substantial past this factor, and shown once its interval lies wholly past it.
SUBSTANTIAL, CONFIDENCE = 2.0, 0.9
# The chance that an offset within the paper's prior is taken for a constant bias.
FALSE_BIAS = 0.002
MOST_RUNS = 200
NO_DIFFERENCE = 100 * RESOLUTION
NUMBERS = ("u", "v", "c", "u_sd", "v_sd", "c_sd", "variance_ratio", "ratio_lower", "ratio_upper")


def tune(fit: Fit, method: str = "wls", *, pool: bool = True) -> xr.Dataset:
    """Estimate the paper's `u, v, c` from the squared differences at the fit's fine runs (25).

    The result is always a valid specification: pass it to `fit` as `beliefs=`.

    Parameters
    ----------
    method : "wls" or "bayes_linear"
        Weighted least squares, or a Bayes linear adjustment of the fit's own moments.
    pool : bool
        Whether the outputs learn from each other. One output has one set of multipliers, so alone it says
        little of `v` and `c`. False is the paper's: each output alone, in one step.

    Returns
    -------
    Dataset over `output`
        `u` in the output's units squared, `v` and `c`, each with an `_sd`. The fine level's variance over the
        coarse one's, `variance_ratio`, with its 90% interval `ratio_lower`, `ratio_upper`. `group`, which is
        "more variable" or "less variable" if that interval lies beyond 2 or 1/2, and as a rule otherwise
        "well-behaved". `informed`, whether the coarse simulator helps. `centred`, whether a constant was
        taken from the differences.

    Examples
    --------
    >>> fc.tune(fit)["u"].dims
    ('output',)
    """
    require_fit(fit)
    require_option("method", method, METHODS)
    fit = fit.core
    if fit.linked is None:
        raise DataError("This fit has one level, so there is no link to tune. Add coarse runs.")
    if not np.isfinite(fit.linked.evidence.y).any():
        raise DataError("Tuning needs fine runs. Make some at fc.design(fit, 6, purpose='tuning'), and fit again.")
    linked, informed = fit.linked, np.isin(np.arange(len(fit.outputs)), fit.informed)
    table, centred = np.full((len(fit.outputs), len(NUMBERS)), np.nan), np.zeros(len(fit.outputs), dtype=bool)
    with single_threaded_blas():
        samples = {}
        for j, column in enumerate(linked.columns):
            if len(linked.evidence.differences[j].rows):
                samples[j], centred[column] = _sample(linked, j)
        families = [_pooled(samples, linked, informed)] if pool else [{j: each} for j, each in samples.items()]
        estimates = _estimates(families, method, pool)
    for j, (parts, covariance) in estimates.items():
        d, column = linked.evidence.differences[j], linked.columns[j]
        to_paper = np.linalg.inv(to_parts(d.link.multipliers)) * [[fit.output_map.scale[column] ** 2], [1], [1]]
        u, v, c = to_paper @ parts
        sds = np.sqrt(np.diag(to_paper @ covariance @ to_paper.T).clip(0))
        table[column] = u, v, min(c, v), *sds, *variance_ratio(d.runs.coarse, d.runs.coarse + d.values)
    found: dict[str, Any] = dict(zip(NUMBERS, table.T, strict=True))
    groups = {
        "not tuned": np.isnan(found["v"]),
        MORE_VARIABLE: found["ratio_lower"] > SUBSTANTIAL,
        LESS_VARIABLE: found["ratio_upper"] < 1 / SUBSTANTIAL,
        UNRELATED: ~informed,
        "too few runs to tell": np.isnan(found["variance_ratio"]),
    }
    found["group"] = np.select(list(groups.values()), list(groups), WELL_BEHAVED)
    found |= {"informed": informed, "centred": centred, "transform": list(fit.output_map.transforms)}
    variables = {name: ("output", values) for name, values in found.items()}
    return xr.Dataset(variables, {"output": list(fit.outputs)}, {"method": method, "runs": len(fit.fine_runs)})


def _sample(linked: Linked, j: int) -> tuple[Sample, bool]:
    """And whether a constant was taken from the differences. One that is not like the other multipliers would
    pass for `u`, so it goes if it is most of the differences."""
    d, (mean, sd) = linked.evidence.differences[j], part_moments(linked, j)
    rows = d.informative[evenly(len(d.informative), MOST_RUNS)]
    surprise = (d.values - d.runs.terms @ d.link.multiplier_mean)[rows]
    squares = Squares.at(d.runs.take(rows), d.coarse_error[np.ix_(rows, rows)] + d.link.noise * np.eye(len(rows)))
    centred = len(rows) > 1 and (
        abs(surprise.mean()) > stats.t.isf(FALSE_BIAS / 2, len(rows) - 1) * surprise.std(ddof=1) + RESOLUTION
    )
    if centred:
        centring = squares.centring(mean)
        squares, surprise = squares.mapped(centring), centring @ surprise
    return Sample(squares, surprise**2, mean, sd, weight=1), centred


def _pooled(samples: dict[int, Sample], linked: Linked, informed: Bools) -> dict[int, Sample]:
    """Copies count once. An output with no link, or no difference, says nothing of the others."""
    telling = {j: informed[linked.columns[j]] and each.w.mean() > NO_DIFFERENCE**2 for j, each in samples.items()}
    weights, anyone = linked.prior.weights, any(telling.values())
    return {j: replace(each, weight=weights[j] * (telling[j] or not anyone)) for j, each in samples.items()}


def _estimates(families: list[dict[int, Sample]], method: str, pool: bool) -> dict[int, Estimate]:
    estimator = (
        bayes_linear if method == "bayes_linear" else least_squares if pool else partial(least_squares, iterations=1)
    )
    if method == "wls":
        families = [each for each in families if sum(len(s.w) * s.weight for s in each.values()) > 3 - 1e-9]
    if not families:
        raise DataError(
            "Least squares needs at least 3 distinct differences to tell u, v and c apart. "
            "Add fine runs, or use method='bayes_linear'."
        )
    return {j: found for each in families for j, found in zip(each, estimator(list(each.values())), strict=True)}


def variance_ratio(coarse: Floats, fine: Floats) -> tuple[float, float, float]:
    """The ratio of two paired samples' variances, with Pitman's exact interval for Gaussian pairs."""
    runs = len(coarse)
    if runs < 3 or coarse.std() < RESOLUTION:
        return np.nan, 0.0, np.inf
    (of_coarse, between), (_, of_fine) = np.cov(coarse, fine)
    unexplained = max(1 - between**2 / max(of_coarse * of_fine, 1e-300), 0)
    middle = 1 + 2 * unexplained * stats.t.isf((1 - CONFIDENCE) / 2, runs - 2) ** 2 / (runs - 2)
    ratio, reach = of_fine / of_coarse, middle + np.sqrt(middle**2 - 1)
    return ratio, ratio / reach, ratio * reach
