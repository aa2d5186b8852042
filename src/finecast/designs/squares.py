"""The squared differences `w = d²` under the paper's link, whose mean is linear in `u, v, c` (25).

Inside, the unknowns are the variances of `r1` and of the multipliers `together` and `apart`. The specification
is valid just when those three are not negative.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from finecast.arrays import Floats
from finecast.fitting.link.components import COMPONENTS
from finecast.fitting.link.emulator import Linked
from finecast.fitting.link.features import Features

PARTS = ("residual", "together", "apart")
# Where none is stated, a variance's sd is taken to be this many times its mean.
RELATIVE_SD = 1.0
ROUGH_SHARE = 0.1


def to_parts(multipliers: int) -> Floats:
    """The matrix from `(u, v, c)` to the variances of `PARTS`."""
    return np.array([[1, 0, 0], [0, 1 / multipliers, 1 - 1 / multipliers], [0, 1, -1]])


@dataclass(frozen=True, eq=False)
class Squares:
    """One output at some points.

    `parts` is `(part, point, point)`, each one's covariance for unit variance. `known` is the covariance that
    needs no tuning: the coarse emulator's error at unpaired runs, and the simulator's noise.
    """

    parts: Floats
    known: Floats
    multipliers: int

    @classmethod
    def at(cls, points: Features, known: Floats | None = None) -> Self:
        # The paper's link has no tilt.
        points = replace(points, link=replace(points.link, tilt=1.0))
        parts = np.stack([COMPONENTS[name].covariance(points, points) for name in PARTS])
        return cls(parts, points.link.noise * np.eye(len(points)) if known is None else known, points.link.multipliers)

    def mapped(self, matrix: Floats) -> Self:
        """For the squares of `matrix @ d`."""
        return replace(self, parts=matrix @ self.parts @ matrix.T, known=matrix @ self.known @ matrix.T)

    def centring(self, mean: Floats) -> Floats:
        """The matrix that takes from `d` its generalised least squares mean, given the parts' variances."""
        covariance = np.tensordot(mean, self.parts, axes=1) + self.known
        # A rough part keeps the weights from leaning on small gaps between runs.
        weights = np.linalg.solve(covariance + ROUGH_SHARE * np.diag(np.diag(covariance)), np.ones(len(covariance)))
        return np.eye(len(weights)) - weights / weights.sum()

    @property
    def slopes(self) -> Floats:
        """`(point, part)`: `E[w]` is this times the parts' variances."""
        return np.einsum("kii->ik", self.parts)

    @property
    def design(self) -> Floats:
        """The rows `(1, s, t)` that go with `(u, v, c)`."""
        return self.slopes @ to_parts(self.multipliers)

    def covariance(self, mean: Floats, sd: Floats | None = None) -> Floats:
        """`Cov[w] = 2 K∘K` for Gaussian `d`, given the parts' variances, or its mean if they have an `sd`."""
        covariance = 2 * (np.tensordot(mean, self.parts, axes=1) + self.known) ** 2
        return covariance if sd is None else covariance + 2 * np.tensordot(sd**2, self.parts**2, axes=1)


def part_moments(linked: Linked, j: int) -> tuple[Floats, Floats]:
    """The mean and sd of the variances of `PARTS`, as the fit's moments for output `j` imply them.

    Under the paper's links that is exact. Otherwise `v` and `c` are the mean variance and covariance of the
    multipliers but the offset, and `u` is the mean variance of all the other components.
    """
    d, theta, prior = linked.evidence.differences[j], linked.theta[:, j].mean(axis=0), linked.prior
    count = d.link.multipliers
    covariance = sum((theta[k] * root @ root.T for k, root in d.multiplier_roots.items()), np.zeros((count, count)))
    covariance = covariance[1:, 1:] if count > 2 and "offset" in prior.components else covariance
    v = covariance[-1, -1] if "offset" in prior.components and count == 2 else np.diag(covariance).mean()
    c = (covariance.sum() - covariance.trace()) / (covariance.size - len(covariance))
    # Where the simulator is noisy, the nugget is that noise, which needs no tuning.
    noise = (np.array(prior.components) == "nugget") & bool(d.link.noise)
    u = theta * d.residual_mask * ~noise @ d.variances(d.reference).mean(axis=1)
    mean = np.maximum(to_parts(count) @ [u, v, c], 0)
    relative_sd = np.full(len(PARTS), RELATIVE_SD)
    for k in np.flatnonzero(~prior.pooled[j] & (prior.own_sd[j] > 0)):
        if prior.components[k] != "nugget":
            relative_sd[slice(1) if d.residual_mask[k] else slice(1, None)] = np.sqrt(np.expm1(prior.own_sd[j, k] ** 2))
    # A part that is exactly absent would leave nothing to weigh the runs by.
    mean = np.maximum(mean, 1e-9 * max(mean.max(), 1e-12))
    return mean, relative_sd * mean
