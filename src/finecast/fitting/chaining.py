"""`fc.chain`: from a fit of fields to a fit of quantities that are computed from them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import stats

from finecast.arrays import RESOLUTION, Floats, single_threaded_blas
from finecast.data.outputs import Output, OutputMap
from finecast.data.runs import Runs, centre_and_spread
from finecast.data.sampling import sobol
from finecast.fitting.derived import Derived, Formulas, Quantity
from finecast.fitting.fit import Fit, require_fit
from finecast.messages import DataError, listed

TRIAL_POINTS = 32
WIDENINGS = (1, 1.3, 1.7, 2.2, 3)
# Sound intervals have more misses than are allowed this often.
FALSE_ALARM = 0.25


def chain(fit: Fit, quantities: Mapping[str, Quantity]) -> Fit:
    """A fit of quantities that are computed from this one's fields, outputs and inputs, with its uncertainty.

    Each function is given a mapping from names to DataArrays, which have a dimension `sample` beside their own, and
    returns one number for each sample:

        fc.chain(fit, {"stored": lambda run: run["concentration"].mean(("depth", "x"))})

    It is applied to joint draws. Their errors are first widened, if too many fine runs miss when each is left out.

    Examples
    --------
    >>> fc.chain(fit, {"power": lambda run: run["rate"] * run["pressure"]}).outputs
    ('power',)
    """
    require_fit(fit)
    if not isinstance(quantities, Mapping) or not quantities or not all(map(callable, quantities.values())):
        raise TypeError("chain needs a dict of functions by name, such as {'peak': lambda run: run['head'].max('x')}.")
    names, count = [str(name) for name in quantities], len(fit.inputs.varying_names)
    if clashes := set(names) & set(fit.inputs.names):
        raise DataError(f"{listed(sorted(clashes))} is an input, so it cannot be an output too.")
    formulas = Formulas(dict(zip(names, quantities.values(), strict=True)), fit.inputs, fit.output_map)
    x = fit.inputs.place(sobol(TRIAL_POINTS, count, np.random.default_rng(0)))
    trial = formulas.samples(x, means := fit.moments(x, fit.columns(None))[0].T[:, None])
    tried = formulas.on(trial, names)
    centre, spread = centre_and_spread(tried.T)
    together, apart = tried[:, :2], formulas.on(formulas.samples(x[:2], means[..., :2]), names)
    for name in np.array(names)[~np.isclose(together, apart, 1e-6, 1e-9 * spread[:, None], True).all(axis=1)].tolist():
        raise DataError(f"The function for {name!r} mixes samples, or is random. It must treat each sample alone.")
    if not trial.asked:
        raise DataError(f"No function reads any of the fit's outputs, {listed(fit.output_map.variables())}.")
    needed = np.sort(fit.columns(trial.asked))
    formulas = replace(formulas, outputs=fit.output_map.take(needed))

    runs = fit.fine_runs
    y, actual = fit.output_map.encode(runs.values)[:, needed], np.full((len(runs), len(names)), np.nan)
    if (whole := np.isfinite(y).all(axis=1)).any():
        actual[whole] = formulas.on(
            formulas.samples(fit.inputs.encode(runs.points[whole]), y[whole].T[:, None]), names
        ).T
    outputs = OutputMap.of(dict.fromkeys(names, Output()), np.nan_to_num(centre), np.where(spread > 0, spread, 1))
    with single_threaded_blas():
        part = _wide_enough(Derived(fit, needed, formulas, outputs), outputs.encode(actual).T)
    return Fit(
        fit.inputs,
        outputs,
        Runs(runs.points, actual, tuple(names)),
        fit.settings,
        fit.notes,
        sampler_notes=fit.sampler_notes,
        within=fit.within,
        local=fit.local,
        whole=fit.whole and chain(fit.whole, quantities),
        derived=part,
        data_version=fit.data_version,
    )


def _wide_enough(part: Derived, actual: Floats) -> Derived:
    """With the least widening of its source's errors that leaves few of the runs `(quantity, run)` outside."""
    allowed, best = stats.binom.isf(FALSE_ALARM, np.isfinite(actual).sum(axis=1), 0.05), (np.inf, part)
    for factor in WIDENINGS:
        wider = replace(part, source=part.source.widened(factor))
        low, high = np.quantile(wider.left_out, [0.025, 0.975], axis=1)
        excess = (((actual < low - RESOLUTION) | (actual > high + RESOLUTION)).sum(axis=1) - allowed).clip(0).sum()
        best = min(best, (excess, wider), key=lambda pair: pair[0])
        if not excess:
            break
    return best[1]
