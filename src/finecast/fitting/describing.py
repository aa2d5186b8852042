"""A fit in a few words."""

from dataclasses import replace
from typing import TYPE_CHECKING

from finecast.messages import counted

if TYPE_CHECKING:
    from finecast.fitting.fit import Fit

MOMENTS = {
    "learnt": "variances learnt from the same runs",
    "posterior": "variances from a full-Bayes posterior",
    "prior": "prior variances",
    "sampled": "variances sampled",
}


def name(fit: Fit) -> str:
    if fit.derived:
        return f"{name(fit.derived.source)}, chained"
    if fit.method == "polynomial_chaos":
        return "Polynomial chaos"
    method = "Bayes linear" if fit.method == "bayes_linear" else "Full Bayes"
    if fit.core.linked is None:
        return f"{method}, one level"
    return method if fit.settings.link == "auto" else f"{method}, {fit.settings.link} link"


def description(fit: Fit) -> str:
    if fit.derived:
        return f"{description(fit.derived.source)}, chained"
    if fit.settings.of_mean and not fit.reduced:
        return f"{description(replace(fit, settings=replace(fit.settings, of_mean=False)))}, without the noise"
    if fit.splits:
        most = max(len(own.most_regimes()) for own in fit.splits)
        return f"{description(replace(fit, splits=()))}, in {most} regimes"
    if fit.reduced:
        return description(fit.core)
    runs = len(fit.fine_runs)
    if fit.linked is None:
        below = " at the fine level" * bool(fit.chaos and len(fit.settings.levels) > 1)
        return f"{name(fit)}, from {runs} runs{below}"
    *lower, fine = fit.levels
    counts = [f"{len(x)} {level}" for level, x in zip(lower[::-1], fit.run_points[1:], strict=False)]
    start = f"{name(fit)}, from {', '.join(counts[::-1])} and"
    if not runs:
        return f"{start} no {fine} runs: the prior"
    variances = "stated variances" if fit.linked.prior.fixed else MOMENTS[fit.settings.moments]
    return f"{start} {counted(runs, f'{fine} run')}, with {variances}"
