"""Full Bayes with one level: sampling each process's length scales, shapes and nugget."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from scipy.special import expit, logit

from finecast.arrays import Floats, Ints, evenly, single_threaded_blas
from finecast.emulation.families import FAMILIES
from finecast.emulation.formulas import feature_names
from finecast.emulation.kernels import AnyKernel, Compound
from finecast.emulation.likelihood import Restricted
from finecast.emulation.parameters import LOG_NUGGET_BOUNDS
from finecast.emulation.process import Process
from finecast.fitting.fit import Fit
from finecast.fitting.full_bayes.nuts import ATTEMPTS, converged
from finecast.fitting.labelled import SAMPLE
from finecast.fitting.posterior import Sampler, convergence, sampler_faults
from finecast.messages import say

MEMBERS, OFFERED, WIDTH_POINTS = 24, 240, 16
# Each step costs an output about the square of its runs, beside this many squared. The limit is a few minutes.
LEAST_COSTED_RUNS, MOST_WORK = 60, 4e8
# The nugget's posterior is a plateau that ends in a cliff, which takes small steps.
TUNE, TARGET_ACCEPT = 300, 0.95
LOW, SPAN = LOG_NUGGET_BOUNDS[0], LOG_NUGGET_BOUNDS[1] - LOG_NUGGET_BOUNDS[0]


def with_sampled_scales(fit: Fit, sampler: Sampler, among: Ints) -> Fit:
    """With those of these outputs that rest on the fine runs alone as mixtures over their kernels."""
    assert fit.alone is not None
    processes, posteriors = fit.alone.emulator.processes, {}
    for j in np.flatnonzero(np.isin(fit.alone.columns, among)).tolist():
        own = processes[j]
        posterior = Restricted.of(own.kernel, own.x, own.terms.basis(own.x), own.y)
        if own.checked is None and not posterior.is_exact:
            posteriors[j] = posterior
    if sampler.persist:
        sampler = replace(sampler, tune=TUNE, target_accept=TARGET_ACCEPT)
    costs = [len(own.rest) ** 2 + LEAST_COSTED_RUNS**2 for own in posteriors.values()]
    if sum(costs) * sampler.chains * (sampler.tune + sampler.draws) > MOST_WORK:
        note = "Sampling the length scales would take too long, so intervals are widened for them instead."
        return replace(fit, notes=(*fit.notes, f"{note} Fewer outputs, draws or chains would allow it."))
    members: list[tuple[AnyKernel, ...]] = [(own.kernel,) for own in processes]
    draws, stats = {}, []
    for number, (j, posterior) in enumerate(posteriors.items(), 1):
        label = f"Sampling length scales, output {number} of {len(posteriors)}"
        with single_threaded_blas():
            found = _sample(posterior, sampler, np.random.SeedSequence([fit.settings.seed, j]), label)
            positions = _position(found["posterior"]["position"].to_numpy())
            kernels = [posterior.parameters.kernel(own) for own in positions.reshape(-1, positions.shape[-1])]
            members[j] = _spread_by_width(processes[j], kernels)
        draws[fit.outputs[fit.alone.columns[j]]] = _labelled(kernels, positions.shape[:2], fit.inputs.varying_names)
        stats.append(found["sample_stats"].to_dataset()[["diverging", "energy", "n_steps", "step_size"]])
    if not draws:
        return fit
    outputs = pd.Index(list(draws), name="output")
    features = list(dict.fromkeys(name for own in draws.values() for name in own["feature"].values.tolist()))
    joined = xr.concat(list(draws.values()), outputs, join="outer").reindex(feature=features)
    groups = {"posterior": joined, "sample_stats": xr.concat(stats, outputs).drop_attrs()}
    sampled = xr.DataTree.from_dict({name: group.transpose(*SAMPLE, ...) for name, group in groups.items()})
    for note in (faults := sampler_faults(convergence(sampled))):
        say(note)
    alone = replace(fit.alone, members=tuple(members), sampled=sampled)
    return replace(fit, alone=alone, sampler_notes=fit.sampler_notes + faults)


def _widened(values: Floats, power: float = 1) -> Floats:
    """Many length scales can move together much further than apart, so the sampler's steps are longer that way."""
    found, count = values.copy(), values.shape[-1] - 1
    found[..., :-1] += (count ** (power / 2) - 1) / count * values[..., :-1].sum(axis=-1, keepdims=True)
    return found


def _position(free: Floats) -> Floats:
    """The sampler moves on the logit of the nugget's place within its bounds."""
    position = _widened(free)
    position[..., -1] = LOW + SPAN * expit(free[..., -1])
    return position


def _sample(posterior: Restricted, sampler: Sampler, seeds: np.random.SeedSequence, label: str) -> xr.DataTree:
    mode = _widened(posterior.parameters.start, -1)
    mode[-1] = logit(np.clip((mode[-1] - LOW) / SPAN, 0.05, 0.95))

    def density(free: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            (loss, gradient), share = posterior.loss(_position(free)), expit(free[-1])
            gradient[-1] = gradient[-1] * SPAN * share * (1 - share) + 2 * share - 1
            return float(np.log(share * (1 - share)) - loss), -_widened(gradient)

    def start(seed: Any) -> Floats:
        return mode + np.random.default_rng(seed).uniform(-1, 1, len(mode))

    def keep(free: Floats) -> dict[str, Floats]:
        return {"position": free.copy()}

    described = [np.dtype(float)], [mode.shape], ["position"]
    compiled = from_pyfunc(len(mode), lambda: density, lambda *_: keep, *described, make_initial_point_fn=start)
    # The density holds the interpreter, so more threads would only wait for it.
    return converged(compiled, ["position"], sampler, seeds.generate_state(ATTEMPTS).tolist(), label, 2, cores=1)


def _spread_by_width(process: Process, kernels: list[AnyKernel]) -> tuple[AnyKernel, ...]:
    """Draws at even quantiles of their predictive variance, so that a few stand for them all."""
    offered, rows = [kernels[i] for i in evenly(len(kernels), OFFERED)], evenly(len(process.x), WIDTH_POINTS)
    between = (process.x[rows] + process.x[rows - 1]) / 2 * 0.99
    widths = [replace(process, kernel=kernel).evaluate(between)[1].sum() for kernel in offered]
    return tuple(offered[i] for i in np.argsort(widths)[evenly(len(offered), MEMBERS) + len(offered) // (2 * MEMBERS)])


def _labelled(kernels: list[AnyKernel], shape: tuple[int, ...], inputs: list[str]) -> xr.Dataset:
    """Length scales are in ranges of their features. The factors of a compound are numbered from 1."""

    def over(dim: str, labels: list, values: list) -> xr.DataArray:
        return xr.DataArray(np.reshape(values, (*shape, -1)), {dim: pd.Index(labels)}, (*SAMPLE, dim))

    factors = kernels[0].factors
    features = [
        f"{f + 1}: " * (len(factors) > 1) + name for f, own in enumerate(factors) for name in feature_names(own, inputs)
    ]
    weights = [
        np.concatenate([(own.relevance if own.warp else own.weights)[own.weights > 0] for own in kernel.factors])
        for kernel in kernels
    ]
    nuggets = np.reshape([kernel.nugget for kernel in kernels], shape)
    found = {
        "length_scale": 0.5 / over("feature", features, weights),
        "nugget_share": (SAMPLE, nuggets / (1 + nuggets)),
    }
    if shaped := [f for f, own in enumerate(factors) if FAMILIES[own.family].has_shape]:
        shapes = [[kernel.factors[f].shape for f in shaped] for kernel in kernels]
        found["shape"] = over("factor", [f + 1 for f in shaped], shapes)
    if shares := [kernel.shares for kernel in kernels if isinstance(kernel, Compound)]:
        found["share"] = over("product", list(range(1, len(shares[0]) + 1)), shares)
    return xr.Dataset(found, {name: np.arange(size) for name, size in zip(SAMPLE, shape, strict=True)})
