"""`fc.diagnose` and `fc.cross_validate`: scores, checks and a verdict for each output."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from finecast.arrays import single_threaded_blas
from finecast.checks import learning
from finecast.checks.joint import joint_errors
from finecast.checks.levels import at_level
from finecast.checks.validation import REFITTED, read_test, scored, validate
from finecast.checks.verdicts import verdicts
from finecast.data.pairing import first_at_place, twins
from finecast.data.runs import Runs
from finecast.data.study import Study
from finecast.data.tables import TableLike
from finecast.fitting.assembly import share_memory
from finecast.fitting.fit import Fit, require_fit
from finecast.fitting.fitter import fit as fit_study
from finecast.fitting.ladder import LEAST_RUNS
from finecast.fitting.points import Points
from finecast.messages import ArgumentError, DataError, FinecastWarning, require_count, require_known
from finecast.progress import track

MOST_LEFT_OUT_SINGLY, USUAL_FOLDS, MAX_FOLDS = 50, 10, 1000


def diagnose(
    fit: Fit,
    test: TableLike | None = None,
    *,
    coarse: TableLike | None = None,
    level: str | None = None,
    prob: float = 0.95,
) -> xr.Dataset:
    """Score a fit on the runs of `test`, or on its own runs, each left out in turn.

    Leave-one-out is in closed form, with the coarse value known where it was run. That is a little kind to a
    one-level fit of few runs, so under Bayes linear up to eight outputs are learnt again without each tenth of them.

    Parameters
    ----------
    coarse : table
        Coarse runs at the test points, if the predictions should use them.
    level : name
        Check the emulator of a lower level, and not the fine one.

    Returns
    -------
    Dataset
        Over `output`: `verdict` and `advice`; `rmse`, `crps` and `log_score` in the output's units; `nrmse`, `ncrps`
        and `width` over its sd; `coverage`; and the other checks that the manual lists. Over `(run, output)`:
        `actual`; `mean`, `sd`, `lower` and `upper`; the standardised `error`; and `pit`.

    Examples
    --------
    >>> fc.diagnose(fit)["verdict"].values.tolist()
    ['good', 'good']
    """
    require_fit(fit)
    fit = fit if level is None else at_level(fit, level)
    runs = read_test(fit, test, coarse)
    with single_threaded_blas():
        found = _judged(fit, validate(fit, runs, prob, fit.columns(None)))
        for more in (joint_errors(fit, runs), learning.adjustment(fit), learning.variances(fit), learning.sampler(fit)):
            found = found.assign(more.data_vars).assign_attrs(more.attrs)
    return found


def _judged(fit: Fit, checked: xr.Dataset) -> xr.Dataset:
    scores = scored(checked)
    table = verdicts(fit, scores, fit.columns(None))
    return scores.assign({name: ("output", column.to_numpy(dtype=str)) for name, column in table.items()})


def cross_validate(
    study: Study, *, level: str | None = None, folds: int | None = None, prob: float = 0.95, **options: Any
) -> xr.Dataset:
    """As `diagnose`, but everything is fitted again without each run, or each fold of the runs.

    The runs of lower levels stay, so a left-out run has its coarse value, if that was run.

    Parameters
    ----------
    level : name
        By default the fine one.
    folds : int
        By default one for each point, up to 50 of them, and otherwise 10.
    options
        Those of `fit`.

    Examples
    --------
    >>> fc.cross_validate(study, folds=2)["runs"].values.tolist()
    [10, 10]
    """
    if not isinstance(study, Study):
        raise TypeError(f"cross_validate fits again, so it needs a Study, not a {type(study).__name__}.")
    study = study.with_levels(options.pop("levels", None) or study.levels)
    require_known("level", [level := level or study.levels[-1]], study.levels)
    study = study.with_levels(study.levels[: study.levels.index(level) + 1])
    whole = fit_study(study, **options)
    # A value that the whole study supports may stand alone in a fold.
    options["allow_outliers"] = True
    # Repeats are left out together.
    x, runs = whole.run_points[0], whole.fine_runs
    place = np.unique(first_at_place(x), return_inverse=True)[1]
    if (points := len(set(place))) <= (least := 1 if whole.core.linked else LEAST_RUNS):
        raise DataError(f"Cross-validation needs runs at more than {least} {level} points; there are {points}.")
    folds = (points if points <= MOST_LEFT_OUT_SINGLY else USUAL_FOLDS) if folds is None else folds
    require_count("folds", folds, MAX_FOLDS)
    if folds < 2:
        raise ArgumentError("folds must be at least 2.")
    parts, count = [], min(folds, points)
    for fold in track(range(count), "Fitting without each fold", count):
        left = place % count == fold
        with warnings.catch_warnings(action="ignore", category=FinecastWarning):
            fit = fit_study(_without(study, level, x[left]), **options)
        at = Points.scaled(x[left], len(fit.outputs))
        checked = validate(fit, (runs.take(left), at), prob, fit.columns(None))
        parts.append(checked.reindex(output=list(whole.outputs)).assign_coords(run=np.flatnonzero(left)))
    joined = xr.concat(parts, "run", coords="minimal", compat="override").sortby("run").drop_vars("run")
    return _judged(whole, joined.assign_coords(whole.output_map.coordinates()).assign_attrs(kind=REFITTED))


def _without(study: Study, level: str, x: np.ndarray) -> Study:
    """The points stay, with no values, so that their coarse partners are still not learnt from."""

    def rest(own: str, runs: Runs) -> Runs:
        if own != level:
            return runs
        return replace(
            runs, values=np.where(twins(study.inputs.encode(runs.points), x)[:, None] < 0, runs.values, np.nan)
        )

    found = study.mapped(rest)
    share_memory(study, found)
    return found
