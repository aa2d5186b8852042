"""Where stated beliefs and the runs disagree. The beliefs stand; the user is told."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from finecast.emulation.process import Process
from finecast.emulation.trends import CoefficientPrior, Trend, leftover_variance, select_terms
from finecast.fitting.beliefs import Beliefs
from finecast.fitting.fit import Fit
from finecast.messages import listed

FALSE_ALARM = 0.001
# An input that was stated to be inactive is named if it would explain this share of the output.
MISSED_SHARE = 0.1


def conflicts(fit: Fit, beliefs: Sequence[Beliefs]) -> list[str]:
    level = FALSE_ALARM / len(beliefs)
    link, coefficients, inputs = [], [], []
    if fit.linked:
        for j, conditional in zip(fit.linked.columns, fit.linked.conditionals(), strict=True):
            if beliefs[j].states_variances or beliefs[j].rho_mean is not None:
                distance, degrees = conditional.discrepancy()
                if degrees and stats.chi2.sf(distance[0], degrees) < level:
                    link.append(fit.outputs[j])
    for j, (process, _) in fit.emulators().items():
        if isinstance(process, Process) and _coefficient_surprise(process) > stats.norm.isf(
            level / 2 / len(process.prior.mean)
        ):
            coefficients.append(fit.outputs[j])
        if beliefs[j].active is not None and isinstance(process, Process) and _missed_share(process) > MISSED_SHARE:
            inputs.append(fit.outputs[j])
    findings = {
        "The fine runs differ from the coarse ones by more than the stated beliefs allow": link,
        "The runs put a trend coefficient far from its stated mean": coefficients,
        "Inputs outside the stated active ones have a large effect": inputs,
    }
    return [
        f"{finding}, for {listed(names)}. The beliefs conflict with the runs, and are used as stated."
        for finding, names in findings.items()
        if names
    ]


def _coefficient_surprise(process: Process) -> float:
    """The largest gap between a stated mean and the runs' own estimate, in sds."""
    stated = process.prior.precision > 0
    if not stated.any():
        return 0.0
    # Least squares, since a smooth enough residual can take up any coefficient.
    own = Trend.fit(process.x, process.y, process.terms, CoefficientPrior.flat(process.terms))
    variance = own.coefficient_sd[stated] ** 2 + 1 / process.prior.precision[stated]
    return float((np.abs(own.coefficients - process.prior.mean)[stated] / np.sqrt(variance)).max())


def _missed_share(process: Process) -> float:
    x, y = process.x, process.y
    choices = np.flatnonzero(process.kernel.relevance), np.arange(x.shape[1])
    stated, free = (leftover_variance(select_terms(x, y, inputs).basis(x), y) for inputs in choices)
    return (stated - free) / float(y.var())
