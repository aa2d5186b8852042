"""Fitting again for a match's region: from the runs inside it alone, where that predicts better there."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from finecast.arrays import Floats, single_threaded_blas
from finecast.data.region import Boundary, Region
from finecast.data.study import Study
from finecast.fitting.fit import Fit
from finecast.messages import DataError, FinecastWarning, counted

LEAST_FINE_RUNS, LEAST_COARSE_RUNS, COMPARED_POINTS = 6, 20, 256
# Fewer runs are less sure of their own errors, so they have to promise this much less.
WORTH_LOSING_RUNS = 0.85


def refocus(study: Study, within: Boundary, fit: Callable[[Study], Fit]) -> Fit:
    """Runs outside the region still teach the link, so they are dropped only if they do harm inside it."""
    if not isinstance(within, Boundary):
        raise TypeError(f"within must be a Match, not a {type(within).__name__}.")
    with single_threaded_blas():
        region = Region(study.inputs, within)
        x, inside = region.sample(COMPARED_POINTS, np.random.default_rng(0)), study.only(region.allows)
    whole = replace(fit(study), within=within)
    counts, totals = ([len(each.distinct_runs(level)) for level in study.levels] for each in (inside, study))
    if counts == totals or counts[-1] < LEAST_FINE_RUNS or (whole.core.linked and counts[0] < LEAST_COARSE_RUNS):
        return whole
    with warnings.catch_warnings(action="ignore", category=FinecastWarning):
        try:
            local = replace(fit(inside), within=within, local=True)
        except DataError:
            return whole
    if (local.outputs, local.settings) != (whole.outputs, whole.settings) or not _is_better(local, whole, x):
        return whole
    used = " and ".join(counted(count, f"{level} run") for count, level in zip(counts, study.levels, strict=True))
    note = f"This fit rests on the {used} inside the match. Outside it, the fit to all the runs is used."
    if whole.method == "full_bayes":
        whole = replace(whole, settings=replace(whole.settings, method="bayes_linear", moments="learnt"))
    return replace(local, notes=(*local.notes, note), whole=whole.bare())


def _is_better(local: Fit, whole: Fit, x: Floats) -> bool:
    """An output that varies must not be taken for a constant from a few runs."""
    varies = whole.output_map.scale > 0
    if not (local.output_map.scale > 0)[varies].all() or not varies.any():
        return False
    ratios = _expected_error(local, x)[varies] / _expected_error(whole, x)[varies]
    return bool(np.log(ratios).mean() < np.log(WORTH_LOSING_RUNS))


def _expected_error(fit: Fit, x: Floats) -> Floats:
    """Each output's typical sd at `x`, raised if the fine runs in the region, each left out, show it to be too low."""
    assert fit.within is not None
    with single_threaded_blas():
        errors = fit.held_out_errors()[fit.within.holds(fit.inputs.encode(fit.fine_runs.points))]
    excess = (np.nansum(errors**2, axis=0) + 1) / (np.isfinite(errors).sum(axis=0) + 1)
    columns = np.arange(len(fit.outputs))
    floor = np.array([fit.tail(j).sd ** 2 for j in columns.tolist()])
    sd = fit.without_tails().moments(x, columns)[1]
    return np.sqrt((sd**2).mean(axis=0) * np.maximum(excess, floor)) * fit.output_map.scale
