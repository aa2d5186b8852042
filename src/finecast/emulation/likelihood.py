"""The posterior of a kernel's parameters, given one output's runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from finecast.arrays import RESOLUTION, Floats, evenly
from finecast.emulation.kernels import AnyKernel
from finecast.emulation.parameters import Parameters

# Length scales settle long before the predictions do, and each step costs the cube of this.
LEARNING_RUNS = 400
NOISY = 0.05


class Solved(NamedTuple):
    """The likelihood under one covariance `K`. `loss` is minus its log, and `sd` the process's most likely one.

    `whitener.T @ whitener` is the inverse of `K`, of which the trend and the variance take `explained @ explained.T`.
    """

    loss: float
    sd: float
    whitener: Floats
    explained: Floats

    @property
    def pushes(self) -> Floats:
        """The runs' weights in a prediction, over `sd`."""
        return self.explained[:, -1] * (len(self.explained) - self.explained.shape[1] + 1) ** 0.5

    def misfit(self) -> Floats:
        """Twice the gradient of the loss in `K`."""
        taken = np.column_stack([self.explained[:, :-1], self.pushes])
        return self.whitener.T @ self.whitener - taken @ taken.T

    def information(self, changes: Floats) -> Floats:
        """The average information about some parameters, from the derivative of `K` in each, times `pushes`."""
        white, taken = blas.dtrmm(1.0, self.whitener, changes, lower=True), self.explained.T @ changes
        return (white.T @ white - taken.T @ taken) / 2

    @property
    def error(self) -> float:
        """The root mean square of the runs' held-out errors."""
        alone = (self.whitener**2).sum(axis=0)
        precision = np.maximum(alone - (self.explained[:, :-1] ** 2).sum(axis=1), 1e-12 * alone)
        return self.sd * float(np.sqrt(np.mean((self.pushes / precision) ** 2)))


@dataclass(frozen=True, eq=False)
class Restricted:
    """The posterior of a kernel's parameters, with the `trend` and the variance integrated out of `rest`."""

    parameters: Parameters
    trend: Floats
    rest: Floats

    @classmethod
    def of(cls, template: AnyKernel, x: Floats, basis: Floats, y: Floats) -> Self:
        rows = evenly(len(y), LEARNING_RUNS)
        left, values, _ = np.linalg.svd(basis[rows], full_matrices=False)
        trend = left[:, values > 1e-9 * values[0]]
        return cls(Parameters.of(template, x[rows]), trend, y[rows] - trend @ (trend.T @ y[rows]))

    @property
    def is_exact(self) -> bool:
        """Whether the trend leaves nothing to learn from."""
        return bool(self.rest.std() <= RESOLUTION / 100)

    def solve(self, covariance: Floats) -> Solved | None:
        """None unless the covariance, which is overwritten, is positive definite."""
        factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return None
        log_determinant = 2 * np.log(factor.diagonal()).sum()
        whitener, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
        # The triangle's last corner is the size of what the trend leaves.
        packed, reflections, *_ = lapack.dgeqrf(whitener @ self._columns)
        sizes, degrees = np.log(np.abs(packed.diagonal())), len(self.rest) - self.trend.shape[1]
        log_sd = sizes[-1] - np.log(degrees) / 2
        loss = degrees * log_sd + log_determinant / 2 + sizes[:-1].sum()
        explained = whitener.T @ lapack.dorgqr(packed, reflections)[0]
        return Solved(float(loss), float(np.exp(log_sd) * self.rest.std()), whitener, explained)

    def loss(self, position: Floats) -> tuple[float, Floats]:
        """Minus the log posterior, and its gradient."""
        covariance, gradient = self.parameters.covariance(position)
        if not (solved := self.solve(covariance)):
            return np.inf, np.zeros(len(position))
        penalty, by_prior = self.parameters.penalty(position)
        return solved.loss + penalty, gradient(solved.misfit()) + by_prior

    @cached_property
    def _columns(self) -> Floats:
        return np.column_stack([self.trend, self.rest / self.rest.std()])

    def mode(self) -> AnyKernel:
        """The most probable kernel of any formula."""
        if self.is_exact:
            return self.parameters.template
        options = {"method": "L-BFGS-B", "bounds": self.parameters.bounds, "options": {"maxiter": 60, "ftol": 1e-5}}
        best = minimize(self.loss, self.parameters.start, jac=True, **options)
        # From long scales, quick wiggles pass for noise.
        if best.x[-1] > np.log(NOISY) and (start := self.parameters.short_start()) is not None:
            best = min(best, minimize(self.loss, start, jac=True, **options), key=lambda found: found.fun)
        return self.parameters.kernel(best.x)
