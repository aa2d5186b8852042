"""A calibration's result as a DataTree, and what a forecast reads back from it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from scipy import stats

from finecast.arrays import Floats, evenly
from finecast.data.covariances import Covariance
from finecast.fitting.fit import Fit
from finecast.fitting.posterior import convergence
from finecast.inference.likelihood import Likelihood
from finecast.inference.match import Match
from finecast.inference.measurements import Measurements
from finecast.messages import DataError, listed, require_known

SAMPLE = ("chain", "draw")
SHARES = (np.arange(1000) + 0.5) / 1000
MOST_R_HAT = 1.05
# The observations conflict with the model if a misfit as large would arise less often than this.
CONFLICT = 1e-4


def labelled(likelihood: Likelihood, prior: Floats, z: Floats, evidence: Floats, fit: str, draws: int) -> xr.DataTree:
    """`prior` and `z` are normal scores, chain after chain, of which each chain gives its first `draws`."""
    inputs, measured, chains = likelihood.region.inputs, likelihood.measurements, len(evidence)

    def group(scores: Floats) -> xr.Dataset:
        values = {
            "inputs": inputs.decode(likelihood.points(scores)),
            "error_scale": likelihood.error_scales(scores) ** 0.5,
        }
        if likelihood.size_prior is not None:
            values["discrepancy_size"] = likelihood.sizes(scores)
        values = {name: each.reshape(chains, -1, *each.shape[1:])[:, :draws] for name, each in values.items()}
        coordinates = {"chain": np.arange(chains), "draw": np.arange(draws), "input": list(inputs.names)}
        return xr.Dataset({k: ((*SAMPLE, "input")[: v.ndim], v) for k, v in values.items()}, coordinates)

    stated, discrepancy = list(measured.discrepancy.outputs), measured.discrepancy.matrix
    tree = xr.DataTree.from_dict(
        {
            "posterior": group(z),
            "prior": group(prior),
            "sample_stats": xr.Dataset({"log_evidence": ("chain", evidence - len(measured) * np.log(2 * np.pi) / 2)}),
            "observed_data": xr.Dataset(
                {"value": ("observation", measured.value)}, {"output": ("observation", list(measured.names))}
            ),
            "constant_data": xr.Dataset(
                {
                    "observation_covariance": (("observation", "other_observation"), measured.noise),
                    "discrepancy": (("row", "column")[: discrepancy.ndim], discrepancy),
                    "log_scale": ("input", inputs.logged),
                    "input_quantiles": (("share", "input"), inputs.quantiles(SHARES[:, None])),
                },
                {"row": stated, "column": stated, "input": list(inputs.names), "share": SHARES},
            ),
        }
    )
    found = convergence(xr.DataTree.from_dict({"posterior": tree["posterior"].to_dataset()}))
    notes = _conflict(likelihood, z[evenly(len(z), 500)])
    within = likelihood.region.constraint
    if isinstance(within, Match) and (doubt := within.doubt(_typical(likelihood, z))):
        notes.append(doubt)
    if found["r_hat"] > MOST_R_HAT and draws >= 100:
        notes.append(
            f"The calibration's chains disagree, with R-hat up to {found['r_hat']:.3f}, so the shares of any separate "
            "modes are uncertain. Try more draws."
        )
    tree.attrs = {
        "fit": fit,
        "describes": measured.subject,
        "prior": "match" if isinstance(within, Match) else "constraint" if within else "whole",
        "r_hat": found["r_hat"],
        "ess": found["ess"],
        "notes": "\n".join(notes),
    }
    return tree


def _typical(likelihood: Likelihood, z: Floats) -> Measurements:
    """With the discrepancy at its median size."""
    stated = likelihood.measurements.discrepancy
    sized = replace(stated, matrix=stated.matrix * np.median(likelihood.sizes(z)) ** 2)
    return replace(likelihood.measurements, discrepancy=sized)


def _conflict(likelihood: Likelihood, z: Floats) -> list[str]:
    """A misfit shows either as it is, or as emulator errors far beyond their usual size."""
    measured, dimensions = likelihood.measurements, likelihood.region.dimensions
    as_it_is = stats.chi2.sf(np.quantile(likelihood.squared_distances(z), 0.1), len(measured))
    if min(as_it_is, stats.norm.sf(np.median(z[:, dimensions]))) > CONFLICT:
        return []
    misfit = measured.misfit(*likelihood.moments(likelihood.points(z)))
    rest = np.diag(measured.noise) + likelihood.sizes(z)[:, None] ** 2 * np.diag(measured.systematic)
    sizes = np.median(np.abs(misfit.residual) / np.sqrt(misfit.sd**2 + rest), axis=0)
    worst = dict.fromkeys(measured.names[k] for k in np.argsort(-sizes) if sizes[k] > sizes.max() / 2)
    return [
        f"No inputs match the observations within their errors; the worst are {listed(worst)}, out by up to "
        f"{sizes.max():.3g} sds. Do not rely on this posterior. Check those values, or allow for discrepancy."
    ]


@dataclass(frozen=True)
class Draws:
    """A posterior as scaled points. `measurements` is None if it was not made by `calibrate`."""

    x: Floats
    prior: Floats | None
    error_scale: Floats
    discrepancy_size: Floats
    measurements: Measurements | None

    @classmethod
    def read(cls, tree: xr.DataTree, fit: Fit) -> Self:
        if "posterior" not in tree.children or "inputs" not in tree["posterior"].data_vars:
            raise DataError("This DataTree has no posterior['inputs']. Give the result of fc.calibrate.")
        drawn = _samples(tree["posterior"])
        ones = np.ones(drawn.sizes["sample"])
        scales = (drawn[name].values if name in drawn else ones for name in ("error_scale", "discrepancy_size"))
        prior = _points(_samples(tree["prior"]), fit) if "prior" in tree.children else None
        return cls(_points(drawn, fit), prior, next(scales), next(scales), _measurements(tree, fit))


def _samples(group: xr.DataTree | xr.DataArray) -> xr.Dataset:
    """One chain or draw may have been selected."""
    drawn = group.to_dataset()
    return drawn.expand_dims([dim for dim in SAMPLE if dim not in drawn.dims]).stack(sample=SAMPLE)


def _points(drawn: xr.Dataset, fit: Fit) -> Floats:
    require_known("input in the posterior, called", fit.inputs.names, drawn["input"].values.tolist())
    return fit.inputs.encode(drawn["inputs"].sel(input=list(fit.inputs.names)).transpose("sample", "input").values)


def _measurements(tree: xr.DataTree, fit: Fit) -> Measurements | None:
    if "constant_data" not in tree.children or "observation_covariance" not in tree["constant_data"].data_vars:
        return None
    observed, constant = (tree.children[name].dataset for name in ("observed_data", "constant_data"))
    stated = Covariance(tuple(constant["row"].values.tolist()), constant["discrepancy"].values)
    names, noise = tuple(observed["output"].values.tolist()), constant["observation_covariance"].values
    return Measurements(fit.output_map, names, observed["value"].values, noise, stated).under(fit.output_map)
