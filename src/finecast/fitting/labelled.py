"""The link's results as labelled arrays: the same names under Bayes linear and under full Bayes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from finecast.arrays import Floats, Ints, chunks, digest
from finecast.data.inputs import Inputs
from finecast.data.outputs import OutputMap
from finecast.emulation.emulator import Single
from finecast.emulation.trends import Trend
from finecast.fitting import summaries
from finecast.fitting.link.conditioning import Conditional
from finecast.fitting.link.emulator import Linked, condition
from finecast.fitting.link.features import COARSE_RESIDUAL, OFFSET
from finecast.fitting.specification import multiplier_labels
from finecast.progress import track

SAMPLE = ("chain", "draw")
DATA_DIGEST = "data_digest"


@dataclass(frozen=True)
class Labels:
    """A link with the names of things. `outputs` holds the linked outputs alone."""

    linked: Linked
    inputs: Inputs
    outputs: OutputMap

    @cached_property
    def _own_terms(self) -> list[list[str]]:
        return [multiplier_labels(link.trend, self.inputs.varying_names) for link in self.linked.evidence.links]

    @cached_property
    def terms(self) -> list[str]:
        """Every output's terms together, main effects first."""
        found = dict.fromkeys(label for labels in self._own_terms for label in labels[1:-1])
        return [OFFSET, *sorted(found, key=lambda label: (":" in label, "^" in label)), COARSE_RESIDUAL]

    @cached_property
    def slots(self) -> list[Ints]:
        """Where each output's multipliers stand among `terms`."""
        position = {label: i for i, label in enumerate(self.terms)}
        return [np.array([position[label] for label in labels]) for labels in self._own_terms]

    @property
    def unit_multipliers(self) -> Floats:
        """`ρ` where the levels agree: one, but zero for the offset."""
        return (np.arange(len(self.terms)) > 0).astype(float)

    @cached_property
    def observed(self) -> tuple[Ints, Ints]:
        """The output and the fine run of each observation."""
        output, run = np.nonzero(np.isfinite(self.linked.evidence.y).T)
        return output, run

    @property
    def differences(self) -> Floats:
        """Each observation's fine value less its coarse one, in the output's units."""
        values = np.concatenate([d.values for d in self.linked.evidence.differences])
        return values * self.outputs.scale[self.observed[0]]

    @cached_property
    def data_digest(self) -> Floats:
        """A digest of the link's runs, as numbers, since `pymc.Data` holds no text."""
        evidence = self.linked.evidence
        order = np.argsort(self.outputs.names)
        coarse = evidence.coarse
        arrays = evidence.x, evidence.y[:, order], coarse.x, coarse.y[:, order]
        text = digest(*(np.nan_to_num(array).astype(np.float32) + np.float32(0) for array in arrays))
        return np.array([int(text[start : start + 6], 16) for start in range(0, 24, 6)], dtype=float)

    @property
    def coordinates(self) -> dict[str, Any]:
        leaders = np.unique(self.linked.prior.group, return_index=True)[1]
        return {
            "output": list(self.outputs.names),
            "term": self.terms,
            "component": list(self.linked.prior.components),
            "group": [self.outputs.names[j] for j in leaders],
            "run": np.arange(len(self.linked.evidence.x)),
            "observation": np.arange(len(self.observed[0])),
        }

    def dataset(self, variables: Mapping[str, Any]) -> xr.Dataset:
        dataset = xr.Dataset(variables)
        dataset = dataset.assign_coords({k: v for k, v in self.coordinates.items() if k in dataset.dims})
        if "observation" in dataset.dims:
            output, run = self.observed
            names = np.array(self.outputs.names)[output]
            dataset = dataset.assign_coords(of_output=("observation", names), of_run=("observation", run))
        return dataset

    def blank(self, *leading: int) -> tuple[Floats, Floats]:
        """Arrays for `rho` and `r1`. They stay NaN where an output lacks the term or the run."""
        shape = (*leading, len(self.outputs.names))
        return np.full((*shape, len(self.terms)), np.nan), np.full((*shape, len(self.linked.evidence.x)), np.nan)

    def place(self, unknowns: Floats, j: int, rho: Floats, r1: Floats) -> None:
        """Put output `j`'s multipliers and residuals, as `Conditional.unknowns` orders them, in their places."""
        slots, rows = self.slots[j], self.linked.evidence.differences[j].rows
        rho[..., j, slots], r1[..., j, rows] = unknowns[..., : len(slots)], unknowns[..., len(slots) :]

    def multipliers(self, rho: Floats) -> Floats:
        """From `rho[draw, output, term]` to each output's own `ρ - 1`, padded with zeros."""
        own = np.zeros((*rho.shape[:2], max(map(len, self.slots))))
        for j, slots in enumerate(self.slots):
            own[:, j, : len(slots)] = (rho[:, j] - self.unit_multipliers)[:, slots]
        return own

    def shares(self, theta: Floats) -> Floats:
        variation = theta * np.array([d.variation for d in self.linked.evidence.differences])
        return variation / np.maximum(variation.sum(axis=-1, keepdims=True), 1e-300)

    def observed_data(self) -> xr.Dataset:
        return self.dataset({"difference": ("observation", self.differences)})


def adjusted(labels: Labels) -> xr.DataTree:
    """Adjusted expectations (19), variances (20) and resolutions."""
    rho, r1 = labels.blank(3)
    for j, conditional in enumerate(labels.linked.conditionals()):
        (mean, variance), before = conditional.adjust_unknowns(), conditional.unknowns()[2].copy()
        if conditional.flat_offset:
            before[:, 0] = np.inf
        resolution = np.where(before > 0, 1 - variance / np.where(before > 0, before, 1), 0)
        labels.place(np.vstack([mean, variance, resolution]), j, rho, r1)
    rho[0] += labels.unit_multipliers
    r1[:2] *= labels.outputs.scale[:, None] ** np.array([1, 2])[:, None, None]
    variables: dict[str, Any] = {}
    for i, suffix in enumerate(("", "_variance", "_resolution")):
        variables |= {f"rho{suffix}": (("output", "term"), rho[i]), f"r1{suffix}": (("output", "run"), r1[i])}
    theta = labels.linked.theta[0]
    variables |= {
        "theta": (("output", "component"), theta),
        "share": (("output", "component"), labels.shares(theta)),
    }
    return xr.DataTree.from_dict({"adjusted": labels.dataset(variables), "observed_data": labels.observed_data()})


def sampled(labels: Labels, draws: xr.DataTree, explicit: bool, seed: int) -> xr.DataTree:
    """The sampler's groups, with `rho` and `r1` drawn exactly for each `θ`, and each run's log density."""
    groups = {name: node.to_dataset() for name, node in draws.children.items()}
    posterior_rng, prior_rng = np.random.default_rng(seed).spawn(2)
    groups["posterior"], densities = _with_unknowns(labels, groups["posterior"], explicit, posterior_rng, True)
    if "prior" in groups:
        groups["prior"], _ = _with_unknowns(labels, groups["prior"], explicit, prior_rng, False)
    log_likelihood = labels.dataset({"difference": ((*SAMPLE, "observation"), densities)})
    groups["log_likelihood"] = log_likelihood.assign_coords({name: groups["posterior"][name] for name in SAMPLE})
    groups["constant_data"] = xr.Dataset({DATA_DIGEST: ("digest_word", labels.data_digest)})
    return xr.DataTree.from_dict(groups | {"observed_data": labels.observed_data()})


def _with_unknowns(
    labels: Labels, group: xr.Dataset, explicit: bool, rng: np.random.Generator, given_runs: bool
) -> tuple[xr.Dataset, Floats]:
    theta = group["theta"].to_numpy()
    shape, flat = theta.shape[:2], theta.reshape(-1, *theta.shape[2:])
    multipliers = labels.multipliers(group["rho"].to_numpy().reshape(*flat.shape[:2], -1)) if explicit else None
    (rho, r1), densities = labels.blank(len(flat)), np.empty((len(flat), len(labels.observed[0])))
    conditionals = enumerate(condition(labels.linked.evidence, flat, multipliers))
    for j, everything in track(conditionals, "Drawing the multipliers", flat.shape[1]):
        d = everything.difference
        for rows in chunks(len(flat), 100_000 // (len(d.rows) + d.link.multipliers) ** 2 * 10):
            conditional = everything.take(rows)
            if given_runs:
                conditional = conditional.settled()
                densities[rows, labels.observed[0] == j] = log_densities(conditional, labels.outputs.scale[j])
            drawn = conditional.draw_unknowns(rng) if given_runs else conditional.draw_prior_unknowns(rng)
            labels.place(drawn, j, rho[rows], r1[rows])
    rho += labels.unit_multipliers
    r1 *= labels.outputs.scale[:, None]
    variables = {
        "rho": ((*SAMPLE, "output", "term"), rho.reshape(*shape, *rho.shape[1:])),
        "r1": ((*SAMPLE, "output", "run"), r1.reshape(*shape, *r1.shape[1:])),
        "share": ((*SAMPLE, "output", "component"), labels.shares(theta)),
    }
    return group.drop_vars(variables, errors="ignore").assign(labels.dataset(variables)), densities.reshape(*shape, -1)


def log_densities(conditional: Conditional, scale: float) -> Floats:
    """Each run given the others, which is what leave-one-out by importance sampling needs."""
    mean, variance = conditional.held_out()
    return -((conditional.difference.values - mean) ** 2 / variance + np.log(2 * np.pi * variance * scale**2)) / 2


def one_level(inputs: Inputs, outputs: OutputMap, found: Mapping[int, tuple[Single, Trend]]) -> xr.DataTree:
    """With no link, the trend's coefficients are all there is to label."""
    tables = {outputs.names[j]: summaries.trend(inputs, outputs, j, trend, None) for j, (_, trend) in found.items()}
    rows = [xr.Dataset.from_dataframe(table).expand_dims(output=[name]) for name, table in tables.items()]
    if not rows:
        return xr.DataTree.from_dict({"adjusted": xr.Dataset()})
    joined = xr.concat(rows, "output", join="outer")
    return xr.DataTree.from_dict({"adjusted": xr.Dataset({"beta": joined.coefficient, "beta_variance": joined.sd**2})})
