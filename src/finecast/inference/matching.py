"""`fc.history_match`: rule out the inputs that cannot have given the observations (section 5.2)."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from finecast.arrays import single_threaded_blas
from finecast.checks.verdicts import failures
from finecast.data.covariances import CovarianceLike
from finecast.data.tables import TableLike
from finecast.fitting.fit import Fit, require_fit
from finecast.inference.cutoffs import Truth
from finecast.inference.match import Match
from finecast.inference.measurements import Measurements
from finecast.inference.rules import COMBINED, Rule, read_rule
from finecast.inference.sketch import MOST_ADDED, Sketch
from finecast.inference.staleness import resolve_region
from finecast.inference.survey import Survey
from finecast.inference.wave import NO_CUTOFF, LeftOut, Wave
from finecast.messages import ArgumentError, as_names, chosen_seed, say

MOST_KEEP = 0.9999
# A sketch drops only the points that fail by this many times its worst error at the points that check it.
SAFETY = 1.5
# A cutoff of the user's that is less likely than this to keep the truth is remarked on.
RISKY = 0.9


def history_match(
    fit: Fit,
    observed: TableLike,
    *,
    within: Match | None = None,
    keep: float = 0.99,
    rule: str | int | None = None,
    cutoff: float | None = None,
    outputs: Iterable[str] | None = None,
    discrepancy: CovarianceLike | None = None,
    observation_covariance: CovarianceLike | None = None,
    seed: int | None = None,
) -> Match:
    """One wave: the region where the fine simulator could match the observations.

    Unless you give a `rule`, a `cutoff` or `outputs`, those whose emulators fail their checks are left out, and
    `Match.left_out` names them.

    Parameters
    ----------
    observed : table
        Columns `output`, `value`, `sd`, and optionally `discrepancy_sd`.
    within : Match
        Earlier waves, which a point must pass too. By default, the match that the fit was made within, unless that
        was made for other observed values or smaller errors.
    keep : number
        The chance that this wave keeps the true inputs. It sets the cutoff, unless you give one.
    rule : "combined", "largest", "second", "third", "multivariate", or n for the n-th largest
        By default "combined", which tests the largest implausibility, and a multivariate one that is focused on
        what the inputs can change; or "largest", if you give a cutoff.
    cutoff : number
        For the root of (29), where the paper's is 3.
    outputs : names
        Use only these observations.
    discrepancy, observation_covariance : covariances labelled by output
        For the outputs that they name, they replace `discrepancy_sd` and `sd`.
    seed : int
        By default the fit's.

    Examples
    --------
    >>> match = fc.history_match(fit, observed)
    >>> match.keeps({"k": [1.0, 0.5], "depth": [0.5, 1.0]}).tolist()
    [True, False]
    """
    require_fit(fit)
    earlier = fit.within if within is None else within
    if earlier is not None and not isinstance(earlier, Match):
        raise TypeError(f"within must be the Match of an earlier wave, not a {type(earlier).__name__}.")
    if not (pd.api.types.is_number(keep) and 0 < keep <= MOST_KEEP):
        raise ArgumentError(f"keep must be above 0 and at most {MOST_KEEP}, not {keep!r}.")
    if cutoff is not None and not (pd.api.types.is_number(cutoff) and 0 < cutoff < np.inf):
        raise ArgumentError(f"cutoff must be a number above 0, not {cutoff!r}.")
    seed, chosen = chosen_seed(seed, fit.settings.seed), None if outputs is None else as_names(outputs)
    measured = Measurements.read(fit.output_map, observed, chosen, discrepancy, observation_covariance)
    with single_threaded_blas():
        fit, earlier = resolve_region(fit, within, measured)
    measured = measured.under(fit.output_map)
    left_out = None
    if rule is None and cutoff is None and outputs is None:
        measured, left_out = _trusted(fit, measured)
    form = read_rule((COMBINED if cutoff is None else "largest") if rule is None else rule, len(measured))
    with single_threaded_blas():
        survey = Survey.of(fit, measured.columns, earlier)
        sketch, rest = survey.sketch, measured.noise + measured.systematic
        exact = sketch is None or rule is not None or cutoff is not None or sketch.added(measured) > MOST_ADDED
        if sketch and not exact:
            rest = rest + sketch.blur(measured)
        truth = Truth(survey.errors, measured.slots, measured.misfit(*survey.moments), rest, np.random.default_rng(0))
        choice = truth.choose(*form, cutoff, keep)
        margin = _margin(sketch, measured, choice.rule, choice.cutoff) if sketch and exact else 0.0
        if left_out and left_out.measurements is measured:
            choice = choice._replace(cutoff=NO_CUTOFF, keep=1.0, runs_kept=1.0)
        match = Match(Wave(fit.bare(), measured, *choice, sketch, exact, margin, left_out), earlier, seed)
        if left_out:
            say(match.omissions)
        if match.empty:
            say(match.advice)
    if doubt := match.doubt(measured):
        say(doubt)
    if cutoff is not None and choice.keep < RISKY:
        say(
            f"Under {match.wave.description}, the true inputs are kept with a probability of only about "
            f"{choice.keep:.2f}. Leave cutoff= out, and it is set to keep them."
        )
    return match


def _trusted(fit: Fit, measured: Measurements) -> tuple[Measurements, LeftOut | None]:
    """Those to match on, and those whose emulators fail. If all do, both are the whole, and nothing is ruled out."""
    with single_threaded_blas():
        failing = failures(fit, measured.columns)
    if not (fails := np.isin(measured.names, failing.index)).any():
        return measured, None
    kept, dropped = (measured, measured) if fails.all() else (measured.take(~fails), measured.take(fails))
    return kept, LeftOut(dropped, *(tuple(failing.loc[list(dropped.names), own]) for own in ("verdict", "advice")))


def _margin(sketch: Sketch, measured: Measurements, rule: Rule, cutoff: float) -> float:
    """How far a sketch could overstate the implausibility of a point at the cutoff, through its mean and its sd."""
    rough, exact = measured.misfit(*sketch.moments(sketch.checked)), measured.misfit(*sketch.exact)
    gap = rough._replace(residual=rough.residual - exact.residual)
    through_mean = np.maximum(rule(gap), rule.each(gap).max(axis=1))
    through_sd = np.sqrt((exact.sd**2 + rule.variance) / (rough.sd**2 + rule.variance)).max(axis=1).clip(1) - 1
    return SAFETY * float(np.quantile(np.hypot(through_mean, cutoff * through_sd), 0.995))
