"""The difference `d = f1 - f0` of one output (9): its runs, and its covariance piece by piece."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from finecast.arrays import RESOLUTION, Bools, Floats, Ints
from finecast.fitting.link.components import BLIND_TO_COARSE, Component, Multipliers, weighted_sum
from finecast.fitting.link.features import Features, OutputLink

# Each component gains this share of its own size on the diagonal, so any sum of them can be factorised.
RELATIVE_JITTER = 1e-11


@dataclass(frozen=True, eq=False)
class Difference:
    """One output's evidence, in standard units.

    Attributes
    ----------
    rows : which fine runs have a value. `runs` and `values` hold those alone.
    coarse_correlation : of the coarse emulator's errors at the runs; zero where the coarse value is known.
    reference : points spread over the input space.
    """

    components: Sequence[Component]
    rows: Ints
    runs: Features
    values: Floats
    coarse_correlation: Floats
    reference: Features

    @property
    def link(self) -> OutputLink:
        return self.runs.link

    @property
    def unpaired(self) -> bool:
        return bool(self.coarse_correlation.any())

    @cached_property
    def informative(self) -> Ints:
        """All runs but the repeats of a pair of values, such as both levels resting on one limit.

        There the difference is the same for a reason that says nothing of how it varies elsewhere.
        """
        if self.link.noise:
            return np.arange(len(self.rows))
        return np.sort(np.unique(self.runs.coarse + 1j * self.values, return_index=True)[1])

    def between(self, a: Features, b: Features) -> Floats:
        """`K_k(a, b)` over `(component, a, b)`."""
        return np.stack([component.covariance(a, b) for component in self.components])

    def covariance(self, theta: Floats, a: Features, b: Features) -> Floats:
        """`Σ θ_k K_k(a, b)` over `(draw, a, b)`."""
        if len(theta) == 1:
            return weighted_sum(zip(theta[0].tolist(), self.components, strict=True), a, b)[None]
        used = np.flatnonzero(theta.any(axis=0)).tolist()
        parts = np.reshape([self.components[k].covariance(a, b) for k in used], (len(used), len(a), len(b)))
        return np.tensordot(theta[:, used], parts, axes=1)

    def variances(self, a: Features) -> Floats:
        return np.stack([component.paired(a, a) for component in self.components])

    @cached_property
    def at_runs(self) -> Floats:
        parts = self.between(self.runs, self.runs)
        sizes = np.einsum("kii->k", parts) / max(len(self.rows), 1)
        return parts + RELATIVE_JITTER * sizes[:, None, None] * np.eye(len(self.rows))

    @cached_property
    def jitter(self) -> Floats:
        return RESOLUTION**2 * np.eye(len(self.rows))

    @cached_property
    def multiplier_roots(self) -> dict[int, Floats]:
        """For each component that belongs to `ρ`, a root of its part of `Var ρ`."""
        return {k: c.root(self.link) for k, c in enumerate(self.components) if isinstance(c, Multipliers)}

    @property
    def residual_mask(self) -> Floats:
        """One for each component that belongs to `r1`, and zero for the rest."""
        return np.array([not isinstance(component, Multipliers) for component in self.components], dtype=float)

    @cached_property
    def _responsive(self) -> Bools:
        return np.array([part not in BLIND_TO_COARSE for part in self.components])

    def response_covariance(self, theta: Floats, at: Features) -> Floats:
        """`(draw, point, run)`: between the runs and the change in `d` that one sd of coarse error makes."""
        above, below = (self.covariance(theta * self._responsive, own, self.runs) for own in at.either_side)
        return (above - below) / 2

    def response_variances(self, at: Features) -> Floats:
        """`(component, point)`: each one's part of that change's variance."""
        variance, (above, below) = np.zeros((len(self.components), len(at))), at.either_side
        for k in np.flatnonzero(self._responsive).tolist():
            paired = self.components[k].paired
            variance[k] = (paired(above, above) + paired(below, below) - 2 * paired(above, below)) / 4
        return np.maximum(variance, 0)

    @cached_property
    def coarse_error(self) -> Floats:
        """`Σ0`: the coarse emulator's covariance at the runs."""
        return self.coarse_correlation * np.outer(self.runs.coarse_sd, self.runs.coarse_sd)

    @property
    def base(self) -> Floats:
        """The part of the runs' covariance that `θ` does not scale."""
        return (1 + self.link.multiplier_mean[-1]) ** 2 * self.coarse_error + self.jitter

    @cached_property
    def passed_on(self) -> Floats:
        """`E[K_k] - K_k`: what the coarse error at unpaired runs adds to each component."""
        sds = np.sqrt(self.response_variances(self.runs))
        return sds[:, :, None] * sds[:, None] * self.coarse_correlation

    @cached_property
    def variation(self) -> Floats:
        """How much each component makes `d` vary over the input space, for unit `θ`."""
        parts = self.between(self.reference, self.reference)
        return np.maximum(np.einsum("kii->ki", parts).mean(axis=1) - parts.mean(axis=(1, 2)), 0)


def contrasts(runs: int, flat_offset: bool) -> Floats:
    """Orthonormal rows that span what the runs say about anything but a flat offset."""
    return helmert(runs) if flat_offset and runs else np.eye(runs)
