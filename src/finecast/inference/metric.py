"""The covariance of a misfit, factorised once for all points."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finecast.arrays import Floats

# Measurements that repeat one another exactly may still differ by this share of their variance.
JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class Metric:
    """`size · A + B`: the emulator's errors keep one shape `A`, and only their size changes from point to point.

    In `basis` that is diagonal, `size · share + 1 - share`. `weights` turn the emulator's variances into `size`.
    """

    basis: Floats
    share: Floats
    weights: Floats
    log_determinant: float

    @classmethod
    def of(cls, sd: Floats, shape: Floats, rest: Floats) -> Self:
        """`sd` is the emulator's at typical points, `shape` the covariance of errors over sds, and `rest` is `B`."""
        usual = np.sqrt((sd**2).mean(axis=0))
        units = np.sqrt(usual**2 * np.diag(shape) + np.diag(rest))
        emulator = shape * np.outer(usual / units, usual / units)
        root = np.linalg.cholesky(emulator + rest / np.outer(units, units) + JITTER * np.eye(len(units)))
        whitener = np.linalg.inv(root)
        share, directions = np.linalg.eigh(whitener @ emulator @ whitener.T)
        basis = whitener.T @ directions / units[:, None]
        weights = (np.diag(emulator) + 1e-300) / (np.diag(emulator) + 1e-300).sum() / usual**2
        return cls(basis, share.clip(0, 1 - JITTER), weights, 2 * float(np.log(np.diag(root) * units).sum()))

    def size(self, sd: Floats) -> Floats:
        return sd**2 @ self.weights

    def variances(self, size: Floats) -> Floats:
        return np.outer(size, self.share) + (1 - self.share)

    def squared_distance(self, residual: Floats, size: Floats) -> Floats:
        turned = residual @ self.basis
        return np.vecdot(turned, turned / self.variances(size))

    def tempering(self, discount: float) -> Floats:
        """A weight for each direction, which is less the more of its variance is the emulator's."""
        return 1 / (1 + discount * self.share)

    def log_density(self, residual: Floats, size: Floats, weights: Floats) -> Floats:
        variances = self.variances(size)
        parts = (residual @ self.basis) ** 2 / variances + np.log(variances)
        return -(parts @ weights + weights.mean() * self.log_determinant) / 2
