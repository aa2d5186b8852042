"""The hierarchical model of the link, as an ordinary PyMC model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from finecast.arrays import Floats, digest, stack_padded
from finecast.fitting.full_bayes.density import LinkLogDensity
from finecast.fitting.full_bayes.plateau import Plateau
from finecast.fitting.labelled import DATA_DIGEST, Labels
from finecast.fitting.link.conditioning import matrix_root
from finecast.fitting.link.emulator import condition
from finecast.fitting.link.likelihood import Likelihood
from finecast.fitting.link.prior import COMPONENT_SD, OUTPUT_SD, OVERALL_SD
from finecast.messages import DataError, require_known

type Priors = Mapping[str, Callable[..., Any] | None]

LAYERS = {
    "overall_level": (OVERALL_SD, ()),
    "output_level": (OUTPUT_SD, ("group",)),
    "deviation": (1.0, ("group", "component")),
    "component_mean": (COMPONENT_SD, ("component",)),
}
# Data with this prefix are shared, not constant, so that one compiled model serves again when the runs change.
SHARED = "link_"
EDGE_ABOVE = 0.5
# An explicit offset cannot be flat and still be drawn from, so it is this many times wider than the runs.
WIDE_OFFSET = 30


def build_model(labels: Labels, priors: Priors, explicit: bool, reusable: bool = False) -> pm.Model:
    """The model over `log θ`; if `explicit`, over `rho` and `r1` as well.

    Only a `reusable` one has shared data in its priors, which PyMC's predictive sampling takes for changed data.
    """
    if not explicit and {"rho", "r1"} & set(priors):
        raise DataError("rho and r1 are integrated out. To give them priors, fit with marginalise=False.")
    require_known("variable to give a prior to, called", priors, [*LAYERS, "rho", "r1"])
    if not all(map(callable, priors.values())):
        raise DataError(
            "Each of priors= must be a function, such as lambda name, dims: pm.Normal(name, 0, 1, dims=dims). "
            "A saved fit does not hold them, so fit again to get its model."
        )
    prior = labels.linked.prior
    with pm.Model(coords=labels.coordinates, model=None) as model:
        if not reusable:
            # Samplers copy it to `constant_data`, where `with_posterior` checks it.
            pm.Data(DATA_DIGEST, labels.data_digest, dims="digest_word")
        layers: dict[str, Any] = {}
        for name, (sd, dims) in LAYERS.items():
            if prior.fixed or (name != "deviation" and not prior.pooled.any()):
                layers[name] = pt.zeros([len(labels.coordinates[dim]) for dim in dims])
            elif custom := priors.get(name):
                layers[name] = custom(name, dims)
            elif name == "component_mean":
                layers[name] = _component_mean(labels, reusable, **layers)
            else:
                layers[name] = pm.Normal(name, 0, sd, dims=dims or None)
        log_ratio = prior.log_ratio(**layers)
        theta = pm.Deterministic("theta", prior.median * pt.exp(log_ratio), dims=("output", "component"))
        expected = _explicit_variables(labels, priors, log_ratio) if explicit else pt.as_tensor(_prior_mean(labels))
        if len(labels.differences):
            _observe(labels, theta, expected, explicit, priors.get("r1"))
    return model


def _component_mean(labels: Labels, reusable: bool, overall_level: Any, output_level: Any, deviation: Any) -> Any:
    """The runs speak only of the layers' sum, so the sampler moves on that, from about where it becomes too large."""
    prior, folds = labels.linked.prior, labels.linked.fold_theta
    # Unlike θ itself, the folds' are the same before and after sampling.
    theta = prior.mean() if folds is None else folds.mean(axis=0)
    ratios = np.divide(theta, prior.median, out=np.ones_like(theta), where=prior.pooled & (theta > 0))
    # Rounded, so that a change of units sends the sampler down the same path.
    edge = np.round(2 * np.log(ratios).mean(axis=0)) / 2 + EDGE_ABOVE
    edge = pytensor.shared(edge, f"{SHARED}edge", shape=edge.shape) if reusable else edge
    rest = overall_level + output_level.mean() + deviation.mean(axis=0) - edge
    excess = pm.Normal("component_excess", rest, COMPONENT_SD, dims="component", default_transform=Plateau())
    return pm.Deterministic("component_mean", excess - rest, dims="component")


def structure(labels: Labels, priors: Priors, explicit: bool) -> str | None:
    """A key that two models share if they differ only in their shared data; None if that cannot be known."""
    prior = labels.linked.prior
    if priors or explicit:
        return None
    return digest(labels.outputs.names, prior.components, prior.median, prior.pooled, prior.own_sd, prior.group)


def _prior_mean(labels: Labels) -> Floats:
    means = [d.runs.terms @ d.link.multiplier_mean for d in labels.linked.evidence.differences]
    return np.concatenate(means) * labels.outputs.scale[labels.observed[0]]


def _explicit_variables(labels: Labels, priors: Priors, log_ratio: Any) -> Any:
    """Add `rho` and `r1`, and return the multipliers' part of each observed difference."""
    custom, differences = priors.get("rho"), labels.linked.evidence.differences
    rho = custom("rho", ("output", "term")) if custom else _default_rho(labels, log_ratio)
    terms = np.zeros((len(differences), len(labels.linked.evidence.x), len(labels.terms)))
    for j, d in enumerate(differences):
        terms[j][np.ix_(d.rows, labels.slots[j])] = d.runs.terms * labels.outputs.scale[j]
    expected = pt.matvec(terms, rho - labels.unit_multipliers)[labels.observed]
    # The simulator is deterministic, so at the runs r1 is just what the multipliers leave.
    r1 = pt.as_tensor(labels.blank()[1])[labels.observed].set(labels.differences - expected)
    pm.Deterministic("r1", r1, dims=("output", "run"))
    return expected


def _default_rho(labels: Labels, log_ratio: Any) -> Any:
    """`Var ρ = Σ θ_k root_k root_kᵀ`, written with standard normals so that it may be singular."""
    differences, sds = (
        labels.linked.evidence.differences,
        np.sqrt(labels.linked.prior.median) * pt.exp(log_ratio / 2),
    )
    mean = np.tile(labels.unit_multipliers, (len(differences), 1))
    wide, loadings, components = np.zeros(mean.shape), [], []
    for j, d in enumerate(differences):
        roots = d.multiplier_roots
        loading = np.zeros((len(labels.terms), sum(root.shape[1] for root in roots.values())))
        loading[labels.slots[j]] = np.hstack(list(roots.values()))
        mean[j, labels.slots[j]] += d.link.multiplier_mean
        if d.link.flat_offset:
            mean[j, 0], wide[j, 0], loading[0] = d.values.mean(), WIDE_OFFSET * (1 + d.values.std()), 0
        loadings.append(loading)
        components.append(np.concatenate([np.full(root.shape[1], k) for k, root in roots.items()]))
    component = stack_padded(components)
    pm.modelcontext(None).add_coord("source", np.arange(component.shape[1]))
    normals: Any = pm.Normal("rho_normals", dims=("output", "source"))
    rho = mean + pt.matvec(stack_padded(loadings), normals * sds[np.arange(len(mean))[:, None], component])
    if wide.any():
        offset: Any = pm.Normal("offset_normal", dims="output")
        rho += offset[:, None] * wide
    return pm.Deterministic("rho", rho, dims=("output", "term"))


def _observe(labels: Labels, theta: Any, expected: Any, explicit: bool, r1_prior: Callable[..., Any] | None) -> None:
    evidence, scale, (output, run) = labels.linked.evidence, labels.outputs.scale, labels.observed
    likelihood = Likelihood.of(evidence.differences, len(evidence.x), len(evidence.x), explicit)
    # Each copy of an output has a rho of its own, which needs the whole of its likelihood.
    weights = np.ones(len(scale)) if explicit else labels.linked.prior.weights
    parts, base, counts, data = (
        pytensor.shared(getattr(likelihood, k), SHARED + k) for k in ("parts", "base", "counts", "data")
    )

    def logp(value: Any, theta: Any, expected: Any) -> Any:
        contrasts = data
        if explicit or not (isinstance(value, pt.TensorConstant) and np.array_equal(value.data, labels.differences)):
            surprise = pt.zeros(evidence.y.T.shape)[output, run].set((value - expected) / scale[output])
            contrasts = pt.matvec(likelihood.projections, surprise)
        results: Any = LinkLogDensity()(theta, contrasts, parts, base, counts)
        return (results[0] * weights).sum()

    def custom_logp(value: Any, theta: Any, expected: Any) -> Any:
        assert r1_prior is not None
        total = 0
        for j, d in enumerate(evidence.differences):
            if len(d.rows):
                covariance = pt.tensordot(theta[j] * d.residual_mask, d.at_runs, 1) + d.coarse_error + d.jitter
                r1 = (value - expected)[np.flatnonzero(output == j)]
                total += weights[j] * pm.logp(r1_prior(covariance * scale[j] ** 2), r1).sum()
        return total

    def random(theta: Floats, expected: Floats, rng: np.random.Generator, size: Any) -> Floats:
        errors = []
        for conditional in condition(evidence, theta[None]):
            d = conditional.difference
            conditional = replace(conditional, theta=conditional.theta * (d.residual_mask if explicit else 1))
            error = matrix_root(conditional.covariance[0]) @ rng.standard_normal(len(d.rows))
            if d.link.flat_offset and not explicit:
                # A flat offset cannot be drawn, so replicates keep the runs' own mean.
                error += conditional.surprise.mean() - error.mean()
            errors.append(error)
        return expected + np.concatenate(errors) * scale[output]

    pm.CustomDist(
        "difference",
        theta,
        expected,
        logp=custom_logp if r1_prior else logp,
        random=random,
        signature="(q,k),(n)->(n)",
        class_name="LinkDifference",
        observed=labels.differences,
        dims="observation",
    )
