"""`fc.score_modes`: how many of a random field's modes an emulator should use, judged by the runs already made."""

import warnings
from collections.abc import Iterable

import numpy as np
import xarray as xr

from finecast.arrays import Bools
from finecast.checks.diagnosis import diagnose
from finecast.data.fields.random_field import RandomField
from finecast.data.pairing import first_at_place, pair
from finecast.data.runs import Runs
from finecast.data.study import Study
from finecast.fitting.data_checks import check_runs
from finecast.fitting.fitter import fit
from finecast.messages import DataError, FinecastWarning, require_count, require_known
from finecast.progress import track

FOLDS, LEAST_RUNS = 5, 10
USUAL_COUNTS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 500)


def score_modes(
    study: Study,
    field: RandomField,
    outputs: str | Iterable[str] | None = None,
    *,
    counts: Iterable[int] | None = None,
    covariance: str | Iterable[str] = "auto",
    allow_outliers: bool = False,
) -> xr.Dataset:
    """Predict each fifth of the fine runs from the rest, using only the field's first so many modes.

    The other modes are then part of the emulator's nugget. The study's other inputs are always used.
    `covariance` and `allow_outliers` are as for `fit`.

    Returns
    -------
    Dataset
        `nrmse`, `ncrps` and `coverage` over `(modes, output)`; `mean` over `(modes, run, output)`, and `actual`.
        `attrs["best"]` is the count of least mean `ncrps`, and `attrs["inputs"]` is what to give `fit` for it.
    """
    require_known("input in the study, called", field.names, study.inputs.names)
    terms, fine = len(field.names), study.distinct_runs(study.levels[-1])
    counts = sorted({min(count, terms) for count in (*USUAL_COUNTS, terms)} if counts is None else set(counts))
    for count in counts or [0]:
        require_count("Each of counts", count, terms)
    if len(fine) < LEAST_RUNS:
        raise DataError(f"Scoring the modes takes at least {LEAST_RUNS} fine runs, and the study has {len(fine)}.")
    check_runs(study, outputs, allow_outliers)
    others = [name for name in study.inputs.varying_names if name not in field.names]
    fold = np.unique(first_at_place(study.inputs.encode(fine.points)), return_inverse=True)[1] % FOLDS
    parts = [(_without(study, fine, fold == k), fine.take(fold == k).to_frame(study.inputs)) for k in range(FOLDS)]
    found = []
    # What is said of these runs is said when they are fitted in earnest.
    with warnings.catch_warnings(action="ignore", category=FinecastWarning):
        for count in track(counts, "Scoring the modes", len(counts)):
            fits = (
                fit(
                    rest,
                    inputs=[*others, *field.names[:count]],
                    outputs=outputs,
                    covariance=covariance,
                    regimes=False,
                    allow_outliers=True,
                )
                for rest, _ in parts
            )
            found.append(_pooled([diagnose(own, test) for own, (_, test) in zip(fits, parts, strict=True)]))
    scores = xr.concat(found, "modes", coords="minimal", compat="override", join="inner").assign_coords(modes=counts)
    best = counts[int(scores["ncrps"].fillna(0).mean("output").argmin("modes"))]
    scores.attrs = {"best": best, "inputs": [*others, *field.names[:best]]}
    return scores.assign(actual=scores["actual"].isel(modes=0, drop=True))


def _without(study: Study, fine: Runs, left_out: Bools) -> Study:
    """Coarse runs at the points that are left out go too, as a new point would have none."""
    return study.only(lambda points: pair(study.inputs, points, fine.points[left_out]) < 0)


def _pooled(folds: list[xr.Dataset]) -> xr.Dataset:
    each = [fold[["actual", "mean", "lower", "upper"]].assign(crps=fold["crps"] + 0 * fold["actual"]) for fold in folds]
    runs = xr.concat(each, "run", coords="minimal", compat="override", join="inner")
    actual, spread = runs["actual"], runs["actual"].std("run")
    spread, covered = spread.where(spread > 0), (runs["lower"] <= actual) & (actual <= runs["upper"])
    return runs[["actual", "mean"]].assign(
        nrmse=((runs["mean"] - actual) ** 2).mean("run") ** 0.5 / spread,
        ncrps=runs["crps"].mean("run") / spread,
        coverage=covered.where(actual.notnull()).mean("run"),
    )
