"""`fc.calibrate`: the posterior of the inputs, given observations."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import stats

from finecast.arrays import Floats, evenly, single_threaded_blas
from finecast.data.covariances import Covariance, CovarianceLike
from finecast.data.distributions import is_distribution
from finecast.data.limits import check_sample_size
from finecast.data.region import Boundary, Constraint
from finecast.data.tables import TableLike
from finecast.fitting.fit import Fit, require_fit
from finecast.inference import posterior
from finecast.inference.likelihood import Likelihood
from finecast.inference.measurements import Measurements
from finecast.inference.sketch import CHECKED_POINTS, MOST_ADDED, POINTS, Sketch
from finecast.inference.staleness import resolve_region
from finecast.inference.survey import Survey
from finecast.inference.tempering import bridge
from finecast.messages import ArgumentError, as_names, chosen_seed, require_count, say
from finecast.pytensor_cache import ensure_cache_directory

if TYPE_CHECKING:
    import pymc

LEAST_POINTS, MAX_POINTS, TYPICAL_POINTS = 2000, 200_000, 256
MOST_SKETCHES = 3
# The prior of a factor on a stated discrepancy's sd; and of one that is not stated, as a share of each output's sd.
STATED_SIZE, UNSTATED_SIZE = stats.lognorm(1.0), stats.lognorm(1.5, scale=0.1)


def calibrate(
    fit: Fit,
    observed: TableLike,
    *,
    within: Boundary | Constraint | None = None,
    outputs: Iterable[str] | None = None,
    discrepancy: CovarianceLike | None = None,
    observation_covariance: CovarianceLike | None = None,
    learn_discrepancy: Any = False,
    draws: int = 500,
    chains: int = 4,
    seed: int | None = None,
) -> xr.DataTree:
    """Sample the inputs' posterior by sequential Monte Carlo. The observations do not change the emulator.

    Parameters
    ----------
    observed, outputs, discrepancy, observation_covariance
        As for `history_match`.
    within : Match or function
        The prior is the inputs' distribution kept to this. By default, the match that the fit was made within, unless
        that was made for other observed values or smaller errors.
    learn_discrepancy : bool or a SciPy distribution
        Learn a factor on the discrepancy's sd, with that prior. If no discrepancy is stated, the outputs have
        independent ones, and the factor is a share of each output's sd.
    draws, chains : int
        The points in each independent population, and the number of them.
    seed : int
        By default the fit's.

    Returns
    -------
    DataTree
        `posterior["inputs"]` over `(chain, draw, input)`, in the user's units; the same for `prior`; and what
        `forecast` needs to correct by the misfit.

    Examples
    --------
    >>> fc.calibrate(fit, observed)["posterior"]["inputs"].dims
    ('chain', 'draw', 'input')
    """
    require_count("chains", chains, 64)
    require_count("draws", draws, MAX_POINTS // chains)
    require_fit(fit)
    check_sample_size(draws * chains, len(fit.inputs.names))
    known = outputs, discrepancy, observation_covariance, learn_discrepancy
    with single_threaded_blas():
        solved = _solve(fit, observed, within, *known, draws, chains, seed)
        result = posterior.labelled(*solved, draws)
    result.attrs |= {"data_digest": fit.data_digest, "observations_digest": solved[0].measurements.digest}
    for note in result.attrs["notes"].splitlines():
        say(note)
    return result


def calibration_model(
    fit: Fit,
    observed: TableLike,
    *,
    within: Boundary | Constraint | None = None,
    outputs: Iterable[str] | None = None,
    discrepancy: CovarianceLike | None = None,
    observation_covariance: CovarianceLike | None = None,
    learn_discrepancy: Any = False,
    seed: int | None = None,
) -> pymc.Model:
    """The posterior that `calibrate` samples, as a PyMC model to extend or to sample without gradients.

    It takes as long as `calibrate`, since a first posterior shows where the emulator's errors have to be right.
    """
    ensure_cache_directory()
    from finecast.inference.model import build_model

    known = outputs, discrepancy, observation_covariance, learn_discrepancy
    with single_threaded_blas():
        likelihood, _, z, *_ = _solve(fit, observed, within, *known, LEAST_POINTS, 1, seed)
    return build_model(likelihood, z[0])


def _solve(
    fit: Fit,
    observed: TableLike,
    within: Boundary | Constraint | None,
    outputs: Iterable[str] | None,
    discrepancy: CovarianceLike | None,
    observation_covariance: CovarianceLike | None,
    learn_discrepancy: Any,
    draws: int,
    chains: int,
    seed: int | None,
) -> tuple[Likelihood, Floats, Floats, Floats, str]:
    """The likelihood, normal scores of the prior and posterior, each chain's log evidence, and the fit in words."""
    require_fit(fit)
    chosen = None if outputs is None else as_names(outputs)
    measured = Measurements.read(fit.output_map, observed, chosen, discrepancy, observation_covariance)
    fit, within = resolve_region(fit, within, measured)
    measured, size_prior = _with_size(fit, measured.under(fit.output_map), learn_discrepancy)
    rng, each = np.random.default_rng(chosen_seed(seed, fit.settings.seed)), max(draws, -(-LEAST_POINTS // chains))
    survey = Survey.of(fit, measured.columns, within)
    scores = fit.inputs.scores(rng.permutation(survey.region.sample(chains * each, rng)))
    prior = np.hstack([scores, rng.standard_normal((len(scores), 1 + (size_prior is not None)))])
    likelihood, z, evidence = _sample(survey, measured, size_prior, prior, chains, rng)
    return likelihood, prior, z, evidence, fit.description


def _with_size(fit: Fit, measured: Measurements, learn: Any) -> tuple[Measurements, Any]:
    if not isinstance(learn, bool | np.bool_) and not (is_distribution(learn) and learn.support()[0] >= 0):
        raise ArgumentError(
            "learn_discrepancy must be True, False, or a SciPy distribution of positive values such as "
            f"scipy.stats.halfnorm(), not {learn!r}."
        )
    if not learn:
        return measured, None
    if measured.systematic.any():
        return measured, learn if is_distribution(learn) else STATED_SIZE
    spread = [fit.output_map.decode(np.array([-0.5, 0.5]), j) @ [-1, 1] for j in range(len(fit.outputs))]
    unstated = replace(measured, discrepancy=Covariance(fit.outputs, np.square(spread)))
    return unstated, learn if is_distribution(learn) else UNSTATED_SIZE


def _sample(
    survey: Survey, measured: Measurements, size_prior: Any, z: Floats, chains: int, rng: np.random.Generator
) -> tuple[Likelihood, Floats, Floats]:
    """A first posterior shows where the emulator's sds, and a sketch if there is one, have to be right."""
    exact = partial(survey.fit.moments, columns=measured.columns)

    def build(sketch: Sketch | None, moments: tuple[Floats, Floats]) -> Likelihood:
        emulate, blur = (sketch.moments, sketch.blur(measured)) if sketch else (exact, 0.0)
        sd = measured.misfit(*moments).sd
        return Likelihood(measured, survey.errors, survey.region, emulate, sd, blur, size_prior)

    def carry(z: Floats, old: Likelihood | None, new: Likelihood, thorough: bool) -> tuple[Floats, Floats]:
        return bridge(z, partial(_both, old, new), chains, rng, thorough)

    sketch, likelihood = survey.sketch, build(survey.sketch, survey.moments)
    z, evidence = carry(z, None, likelihood, False)
    for attempt in range(MOST_SKETCHES + 1):
        x = likelihood.points(z[evenly(len(z), CHECKED_POINTS if sketch else TYPICAL_POINTS)])
        moments = exact(x)
        sketch = sketch and replace(sketch, checked=x, exact=np.array(moments))
        last = sketch is None or sketch.added(measured) <= MOST_ADDED or attempt == MOST_SKETCHES
        if not last:
            sketch = _local_sketch(likelihood, z, x, moments, exact, rng)
        old, likelihood = likelihood, build(sketch, moments)
        z, gained = carry(z, old, likelihood, last)
        evidence += gained
        if last:
            break
    return likelihood, z, evidence


def _local_sketch(
    likelihood: Likelihood, z: Floats, x: Floats, moments: tuple[Floats, Floats], exact: Any, rng: np.random.Generator
) -> Sketch:
    """Learnt from the posterior so far, blurred so that it holds a little way beyond."""
    here, first, second = z[rng.integers(len(z), size=(3, POINTS - len(x)))]
    around = likelihood.points(here + rng.uniform(0, 1, (len(here), 1)) ** 3 * (first - second))
    return Sketch.learn(np.vstack([around, x]), *np.concatenate([exact(around), moments], axis=1))


def _both(old: Likelihood | None, new: Likelihood, z: Floats) -> Floats:
    """Their logs, which are minus infinity outside the region."""
    values, inside = np.full((len(z), 2), -np.inf), new.region.keeps(new.points(z))
    values[inside, 0], values[inside, 1] = old(z[inside]) if old else 0, new(z[inside])
    return values
