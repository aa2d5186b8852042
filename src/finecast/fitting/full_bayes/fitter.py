"""From a Bayes linear fit to a full-Bayes one."""

from dataclasses import replace
from functools import partial

import numpy as np

from finecast.fitting.fit import Fit
from finecast.fitting.full_bayes.length_scales import with_sampled_scales
from finecast.fitting.posterior import Sampler
from finecast.fitting.reduction import LEADING_SCORES


def sampled(start: Fit, sampler: Sampler, scales: bool) -> Fit:
    """Over the link's variances, and if asked the `scales` of outputs that have no link, in every regime."""
    core = start.core
    link_variable_count = 2 * core.linked.theta[0].size if core.linked else 0
    sampler.check_size(link_variable_count + (len(core.alone.columns) * len(core.inputs.names) if core.alone else 0))
    fit = start.with_regimes(partial(sampled, sampler=sampler, scales=scales))
    if fit.core.linked:
        # PyMC takes seconds to import, and one level has no need of it.
        from finecast.fitting.full_bayes.model import build_model, structure
        from finecast.fitting.full_bayes.sampling import sample

        about = fit.labels, fit.core.priors, not fit.settings.marginalise
        suited = sampler.suited_to(len(fit.labels.differences))
        fit = fit.attach_posterior(
            sample(build_model(*about, reusable=True), structure(*about), suited, fit.settings.seed)
        )
    if fit.core.alone and scales:
        plain = np.setdiff1d(fit.columns(None), fit.jumping)
        if fit.reduced:
            blocks = [block for block in fit.reduced.blocks if np.isin(block.columns, plain).any()]
            plain = np.array([j for block in blocks for j in block.scores[:LEADING_SCORES]], dtype=np.int64)
        fit = fit.with_core(with_sampled_scales(fit.core, sampler, plain))
    notes = [note for split in fit.splits for own in split.fits for note in own.sampler_notes]
    return replace(fit, sampler_notes=tuple(dict.fromkeys([*fit.sampler_notes, *notes])))
