"""A fit's predictions, draws and regimes at the user's points, with labels and units."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Bools, Floats, chunks, single_threaded_blas
from finecast.data.limits import check_size_limit
from finecast.data.tables import TableLike
from finecast.emulation.joint import MAX_ANCHORS
from finecast.fitting.points import Points
from finecast.messages import FinecastWarning, chosen_seed, require_count, require_probability, say

if TYPE_CHECKING:
    from finecast.fitting.fit import Fit

MAX_RESULT_ELEMENTS = 100_000_000
# The points that are drawn jointly need several working copies.
MAX_JOINT_ELEMENTS = 60_000_000


def predict(fit: Fit, points: TableLike, coarse: TableLike | None, prob: float) -> xr.Dataset:
    require_probability("prob", prob)
    at = fit.points_at(points, coarse)
    _require_room(fit, len(at))
    prediction = _predict_points(fit, at, prob)
    is_outside = _find_points_outside_match(fit, at.x)
    if fit.whole is None or not is_outside.any():
        return prediction
    outer = _predict_points(fit.whole, _reread_points(fit.whole, points, coarse), prob)
    for name in prediction.keys() & outer.keys():
        prediction[name].values[is_outside] = outer[name].values[is_outside]
    return prediction


def _reread_points(fit: Fit, points: TableLike, coarse: TableLike | None) -> Points:
    """Each fit standardises the coarse values in its own way. The first reading gave the warnings."""
    with warnings.catch_warnings(action="ignore", category=FinecastWarning):
        return fit.points_at(points, coarse)


def _predict_points(fit: Fit, at: Points, prob: float) -> xr.Dataset:
    result = np.empty((4, len(at), len(fit.outputs)))
    for rows, j, predictive in fit.predictives(at):
        result[:2, rows, j], result[2:, rows, j] = predictive.moments(), predictive.interval(prob)
    names = ("mean", "sd", "lower", "upper")
    variables = {name: (("point", "output"), values) for name, values in zip(names, result, strict=True)}
    if fit.separates_noise and not fit.settings.of_mean:
        own = np.empty_like(result[1])
        for rows, j, predictive in fit.without_noise().predictives(at):
            own[rows, j] = np.minimum(predictive.moments()[1], result[1, rows, j])
        parts = {"emulator_sd": own, "noise_sd": np.sqrt(result[1] ** 2 - own**2)}
        variables |= {name: (("point", "output"), values) for name, values in parts.items()}
    return xr.Dataset(variables, _coordinates(fit, at), {"prob": prob, "fit": fit.description})


def draw(fit: Fit, points: TableLike, draws: int, coarse: TableLike | None, seed: int | None) -> xr.DataArray:
    require_count("draws", draws, 10**6)
    at = fit.points_at(points, coarse)
    _require_room(fit, draws * (len(at) + len(fit.fine_runs)))
    joint_count = min(len(at), MAX_ANCHORS) + len(fit.fine_runs)
    description = (
        f"The joint sample's size ({draws:,} draws × {joint_count:,} points and runs × {len(fit.outputs):,} outputs)"
    )
    check_size_limit(
        description, draws * joint_count * len(fit.outputs), MAX_JOINT_ELEMENTS, "Request fewer draws at a time."
    )
    if _find_points_outside_match(fit, at.x).any() and fit.whole:
        fit = fit.whole
        at = _reread_points(fit, points, coarse)
    result, everything = np.empty((len(fit.outputs), draws, len(at))), np.arange(len(fit.outputs))
    for rows, standard in fit.functions(at, everything, draws, chosen_seed(seed, fit.settings.seed)):
        for j in everything.tolist():
            result[j][:, rows] = fit.output_map.decode(standard[j], j)
    coordinates = _coordinates(fit, at) | {"draw": np.arange(draws)}
    return xr.DataArray(result.transpose(1, 2, 0), coordinates, ("draw", "point", "output"), "fine")


def classify(fit: Fit, points: TableLike, output: str | None, coarse: TableLike | None) -> pd.DataFrame:
    at = fit.points_at(points, coarse)
    with single_threaded_blas():
        each = [_chances(fit, at.x[rows], at.coarse(rows), output) for rows in chunks(max(len(at), 1), 2048)]
    return pd.DataFrame(np.vstack(each), pd.Index(at.labels, name="point")).rename_axis(columns="regime")


def _chances(fit: Fit, x: Floats, coarse: Floats, output: str | None) -> Floats:
    split, name = fit.split_of(output)
    if split is None:
        return np.ones((len(x), 1))
    second, known = split.sorted(x, coarse[:, split.columns])
    each = zip(split.fits, known, (1 - second, second), strict=True)
    return np.hstack([_chances(regime, x, own, name) * chance[:, None] for regime, own, chance in each])


def _find_points_outside_match(fit: Fit, x: Floats) -> Bools:
    """Mark the points at which a fit that is trained only on runs inside its match does not apply."""
    if not fit.local or fit.within is None:
        return np.zeros(len(x), dtype=bool)
    with single_threaded_blas():
        is_outside = ~fit.within.holds(x)
    if is_outside.any():
        consequence = (
            "the Bayes linear fit to all the runs is used there" if fit.whole else "its intervals do not apply"
        )
        say(f"Some points lie outside the match, and this fit is trained only on runs inside it, so {consequence}.")
    return is_outside


def _coordinates(fit: Fit, at: Points) -> dict[str, Any]:
    prior = ~np.isfinite(fit.fine_runs.values).any(axis=0)
    return {"point": at.labels, **fit.output_map.coordinates(), "prior": ("output", prior)}


def _require_room(fit: Fit, rows: int) -> None:
    description = f"The result's element count ({rows:,} rows × {len(fit.outputs):,} outputs)"
    check_size_limit(
        description, rows * len(fit.outputs), MAX_RESULT_ELEMENTS, "Request fewer points or draws at a time."
    )
