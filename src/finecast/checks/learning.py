"""What the runs taught the link: the adjustment's size, prior against posterior, and the sampler's health."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from finecast.arrays import Floats, evenly
from finecast.checks.joint import mean_conditionals
from finecast.fitting.fit import Fit
from finecast.fitting.labelled import log_densities
from finecast.fitting.link.conditioning import Conditional
from finecast.fitting.posterior import convergence, divergences

OF_ADJUSTMENT = ("size", "size_ratio", "discrepancy", "discrepancy_ratio", "resolution")
CHANCES = np.array([0.025, 0.5, 0.975])
SMOOTHED_DRAWS, LEAST_DRAWS = 1000, 100


def adjustment(fit: Fit) -> xr.Dataset:
    """Of the multipliers by the fine runs, as in Goldstein and Wooff (2007). Each ratio is to its expectation."""
    found = np.full((len(OF_ADJUSTMENT), len(fit.outputs)), np.nan)
    for j, _, conditional in mean_conditionals(fit):
        (distance,), degrees = conditional.discrepancy()
        d, sds = conditional.difference, np.sqrt(conditional.theta[0])
        roots = [sds[k] * root for k, root in d.multiplier_roots.items()]
        if degrees and roots:
            root = np.hstack(roots)[int(conditional.flat_offset) :]
            loads = conditional.whitener[0] @ d.runs.terms[:, int(conditional.flat_offset) :] @ root
            change, expected = loads.T @ conditional.whitener[0] @ conditional.surprise[0], (loads**2).sum()
            ratio, rank = change @ change / expected if expected else np.nan, max(np.linalg.matrix_rank(root), 1)
            found[:, j] = change @ change, ratio, distance, distance / degrees, expected / rank
    return xr.Dataset({name: ("output", row) for name, row in zip(OF_ADJUSTMENT, found, strict=True)})


def variances(fit: Fit) -> xr.Dataset:
    """The link's `θ`: its prior's quantiles, the mean that the fit uses, and under full Bayes its posterior's."""
    if fit.linked is None:
        return xr.Dataset()
    prior, dims = fit.linked.prior, ("quantile", "output", "component")

    def spread(values: Floats) -> Floats:
        assert fit.linked
        wide = np.full((*values.shape[:-2], len(fit.outputs), values.shape[-1]), np.nan)
        wide[..., fit.linked.columns, :] = np.where(prior.median > 0, values, np.nan)
        return wide

    found = {
        "theta_prior": (dims, spread(prior.median * np.exp(ndtri(CHANCES)[:, None, None] * prior.log_sd))),
        "theta": (dims[1:], spread(fit.linked.theta.mean(axis=0))),
    }
    if fit.sampled is not None:
        found["theta_posterior"] = dims, spread(np.quantile(fit.sampled["posterior"]["theta"], CHANCES, axis=(0, 1)))
    return xr.Dataset(found, {"quantile": CHANCES, "component": list(prior.components)})


def sampler(fit: Fit) -> xr.Dataset:
    """ArviZ's R-hat and effective size of each output's variances, and the largest Pareto k of its runs."""
    if fit.linked is None or fit.sampled is None:
        return xr.Dataset()
    from arviz_stats.base import array_stats

    theta, found = fit.sampled["posterior"].to_dataset()["theta"], np.full((3, len(fit.outputs)), np.nan)
    for i, (j, d) in enumerate(zip(fit.linked.columns, fit.linked.evidence.differences, strict=True)):
        own = convergence(xr.DataTree.from_dict({"posterior": theta.isel(output=i).to_dataset()}))
        found[:2, j], draws = (own["r_hat"], own["ess"]), theta.values[:, :, i].reshape(-1, theta.shape[-1])
        if len(d.rows) > 1 and len(draws) >= LEAST_DRAWS and np.ptp(draws, axis=0).any():
            densities = log_densities(Conditional.given(d, draws[evenly(len(draws), SMOOTHED_DRAWS)]).settled(), 1)
            found[2, j] = np.max(array_stats.psislw(densities.T)[1])
    variables = {name: ("output", row) for name, row in zip(("r_hat", "ess", "pareto_k"), found, strict=True)}
    return xr.Dataset(variables, attrs={"divergences": divergences(fit.sampled)})
