"""`fc.fit`: from a study to a `Fit`."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from finecast.data.region import Boundary
from finecast.data.study import Study
from finecast.data.versions import DataVersion
from finecast.emulation.choice import EMULATORS
from finecast.emulation.formulas import read_covariances
from finecast.emulation.hyperparameters import RESIDUALS
from finecast.emulation.learning import Form
from finecast.emulation.sharing import sharing
from finecast.emulation.tails import TAILS
from finecast.fitting.adjusting import Adjuster
from finecast.fitting.assembly import seconds_learning
from finecast.fitting.beliefs import Beliefs
from finecast.fitting.data_checks import check_runs
from finecast.fitting.failures import failure_regions
from finecast.fitting.fit import Fit, Settings
from finecast.fitting.link.components import LINKS
from finecast.fitting.posterior import Sampler
from finecast.fitting.reduction import fit_with_fields
from finecast.fitting.refocusing import refocus
from finecast.fitting.regimes.fitter import fit_with_regimes
from finecast.messages import (
    ArgumentError,
    DataError,
    as_names,
    chosen_seed,
    listed,
    require_known,
    require_option,
    say,
)

METHODS = ("bayes_linear", "full_bayes")


def fit(
    study: Study,
    method: str = "bayes_linear",
    *,
    link: str = "auto",
    beliefs: Beliefs | Mapping[str, Beliefs] | xr.Dataset | None = None,
    moments: str | Fit = "learnt",
    marginalise: bool = True,
    within: Boundary | None = None,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    levels: Iterable[str] | None = None,
    emulator: str = "auto",
    covariance: str | Iterable[str] = "auto",
    regimes: bool = True,
    allow_outliers: bool = False,
    residual: str = "likelihood",
    tails: str = "student",
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
    executor: Any = None,
    seed: int | None = None,
) -> Fit:
    """Emulate the coarse simulator, link the fine one to it, and adjust by the fine runs.

    With no fine runs the result is the prior fine emulator; with only fine runs, a one-level emulator. With more
    than two levels, each is linked to the one below, and `method` and stated variances concern the last link.

    Parameters
    ----------
    method : "bayes_linear" or "full_bayes"
    link : "auto", "independent", "terms", "single" or "varying"
        The last four are the paper's: (6) with `c = 0`, (6), (7) and (8).
    beliefs : Beliefs, a dict of them by output, or the result of `tune`
    moments : "learnt", "prior" or a full-Bayes Fit
        Where Bayes linear takes `E[θ]` from. Only "prior" does not use the runs twice.
    marginalise : bool
        False makes `rho` and `r1` variables of the PyMC model. It samples far more slowly.
    within : Match
        Fit for its region. The runs outside it are dropped if both levels are then emulated better inside.
        Designs, later waves, calibration and forecasts keep to it by default.
    inputs, outputs : names
        Use only these inputs; fit only these outputs.
    levels : names
        Use only these levels. The finest of them is the one that is predicted.
    emulator : "auto", "processes", "directions" or "network"
        Of the lowest level: a process for each output, the same in the few directions that move it, or one network
        for all. With many runs, and many inputs or outputs, "auto" takes the one with less held-out error.
    covariance : a formula, or a list of them
        Of those processes, such as "rational_quadratic" or "matern32(a, log(b)) * squared_exponential(c) + linear".
        Each output takes the best of a list by cross-validation, and "cross_validation" lists the usual five.
    regimes : bool
        Whether to look for jumps among the runs. Outputs that have one are emulated regime by regime.
    allow_outliers : bool
        Confirm that values flagged as gross errors are real. By default, a sentinel such as -999, or one value far
        outside all the others, raises `DataError`.
    residual : "likelihood" or "variogram"
        How the coarse residual's correlation and nugget are learnt.
    tails : "student", "gaussian" or "three_sigma"
        How intervals come from variances. The last holds for any unimodal distribution.
    draws, tune, chains, target_accept
        The sampler's settings: 1000, 500, 4 and 0.9 unless given. Left alone, a very small study gets
        3000 draws, and chains that do not converge are lengthened or made again, twice at most.
    executor : a `concurrent.futures` executor, or a Dask client
        Learn the outputs' trends and covariances on it. The fit is the same.
    seed : int
        By default the study's. A Bayes linear fit does not depend on it.

    Examples
    --------
    >>> fc.fit(study, outputs="rate").description
    'Bayes linear, from 50 coarse and 10 fine runs, with variances learnt from the same runs'
    """
    if not isinstance(study, Study):
        raise TypeError(f"fit needs a Study, not a {type(study).__name__}.")
    for argument, value, choices in (
        ("method", method, METHODS),
        ("link", link, LINKS),
        ("emulator", emulator, EMULATORS),
        ("residual", residual, RESIDUALS),
        ("tails", tails, TAILS),
    ):
        require_option(argument, value, choices)
    if not isinstance(regimes, bool):
        raise ArgumentError(f"regimes must be True or False, not {regimes!r}.")
    study.ledger.refresh()
    study = study if levels is None else study.with_levels(levels)
    sampler = Sampler.of(draws, tune, chains, target_accept)
    beliefs = Beliefs.of(beliefs)
    source = _source_of_moments(method, moments, beliefs)
    names = study.inputs.varying_names
    chosen = names if inputs is None else as_names(inputs)
    require_known("input", chosen, study.inputs.names)
    usable = np.flatnonzero(np.isin(names, chosen))
    outputs = None if outputs is None else as_names(outputs)
    if not len(usable) or outputs == []:
        raise DataError("inputs= must name an input that varies, and outputs= at least one output.")

    settings = Settings(method, link, source, tails, marginalise, chosen_seed(seed, study.seed))
    form = Form(usable, residual=residual, covariances=read_covariances(covariance, study.inputs, usable))
    if form.covariances and residual == "variogram":
        raise ArgumentError("residual='variogram' has the paper's own covariance, so it takes no covariance=.")
    plain = Adjuster(settings, beliefs, moments.core if isinstance(moments, Fit) else None, form, emulator)
    one_regime = partial(fit_with_fields, adjust=plain)

    def adjust(study: Study) -> Fit:
        return fit_with_regimes(study, outputs, one_regime, usable) if regimes else one_regime(study, outputs)

    began = time.perf_counter() - seconds_learning(study)
    level_notes = check_runs(study, outputs, allow_outliers)
    for note in level_notes:
        say(note)
    with sharing(executor):
        result = adjust(study) if within is None else refocus(study, within, adjust)
    failures, notes = failure_regions(study)
    if unhelped := [result.outputs[j] for j in result.unhelped]:
        notes.append(_uninformed_note(result.core, unhelped))
    for note in notes:
        say(note)
    result = result.with_data_version(DataVersion.from_study(study))
    result = replace(result, notes=(*level_notes, *result.notes, *notes), failures=failures)
    if method == "full_bayes":
        from finecast.fitting.full_bayes.fitter import sampled

        result = sampled(result, sampler, residual == "likelihood")
    return replace(result, seconds=time.perf_counter() - seconds_learning(study) - began)


def _source_of_moments(method: str, moments: str | Fit, beliefs: Beliefs) -> str:
    if method == "full_bayes":
        if moments != "learnt":
            raise ArgumentError("moments= is for Bayes linear. Full Bayes samples the variances.")
        return "sampled"
    if isinstance(moments, Fit):
        if moments.core.sampled is None:
            raise ArgumentError("A Fit given as moments= must be a full-Bayes fit of two levels.")
        return "posterior"
    require_option("moments", moments, ("learnt", "prior"))
    if beliefs.priors:
        raise ArgumentError("Only PyMC can use priors=. Fit with method='full_bayes', and pass that fit as moments=.")
    return moments


def _uninformed_note(result: Fit, outputs: list[str]) -> str:
    names = listed(outputs)
    replaced = result.alone is not None and np.isin(result.uninformed, result.alone.columns).all()
    outcome = "They are emulated from those alone." if replaced else "The link is kept where you chose or stated it."
    return f"The coarse simulator does not help to predict these outputs at the fine runs: {names}. {outcome}"
