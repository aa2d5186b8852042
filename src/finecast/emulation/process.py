"""One output's emulator (1)-(5): a trend, a correlated residual and a nugget, conditioned on runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, cholesky, lapack

from finecast.arrays import Floats
from finecast.data.pairing import same_place
from finecast.emulation.bands import error_bands
from finecast.emulation.kernels import AnyKernel, Slope
from finecast.emulation.repeats import left_out_together
from finecast.emulation.tails import student_widening
from finecast.emulation.trends import CoefficientPrior, Terms, leftover_variance

# A process costs the cube of its runs, so past this it rests on an even share of them.
MAX_PROCESS_RUNS = 2500


class Solution(NamedTuple):
    """Everything about the runs that predictions need, but for the large Cholesky factor."""

    white_basis: Floats
    coefficients: Floats
    coefficient_root: Floats
    run_weights: Floats
    variance: float
    held_out_errors: Floats
    held_out_variances: Floats


class Projection(NamedTuple):
    """Points as the runs see them. Two of these give a covariance."""

    mean: Floats
    slope: Slope
    explained: Floats
    from_coefficients: Floats
    widening: Floats


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process that carries the uncertainty of its trend's coefficients.

    Unless the output is `noisy`, identical inputs share their nugget, so the runs are reproduced.
    A `lean` process factorises again for each prediction, which bounds the memory of many of them.
    `learnt` is how many of the kernel's parameters the runs have set, by default one for each input. `checked` holds
    errors from learning it again without each run, where the closed form would flatter it; NaN elsewhere.
    The `silenced` share of the nugget is noise that predictions leave out.
    """

    x: Floats
    y: Floats
    terms: Terms
    prior: CoefficientPrior
    kernel: AnyKernel
    noisy: bool
    lean: bool = False
    learnt: float | None = None
    checked: Floats | None = None
    silenced: float = 0.0

    def without_noise(self, variance: float) -> Self:
        """What the nugget has beyond this variance is taken to be fine detail, and stays."""
        quiet = replace(self, silenced=min(variance / max(self.nugget_variance, 1e-300), 1.0))
        vars(quiet).update({name: own for name, own in vars(self).items() if name != "silenced"})
        return quiet

    @property
    def _new_nugget(self) -> float:
        return self.kernel.nugget * (1 - self.silenced)

    @property
    def nugget_variance(self) -> float:
        return self.kernel.nugget * self.solution.variance

    def _factorise(self) -> Floats:
        correlation = self.kernel(self.x, self.x)
        correlation[np.diag_indices(len(self.y))] += self.kernel.nugget
        return lapack.dtrtri(cholesky(correlation, lower=True, check_finite=False), lower=True)[0]

    @cached_property
    def _kept_whitener(self) -> Floats:
        return self._factorise()

    def _whitener(self) -> Floats:
        return self._factorise() if self.lean else self._kept_whitener

    @cached_property
    def solution(self) -> Solution:
        whitener = self._whitener()
        basis, y = whitener @ self.terms.basis(self.x), whitener @ self.y
        variance = leftover_variance(basis, y)
        coefficients, root = self.prior.adjust(basis, y, variance)
        root = root / np.sqrt(variance)
        weights = whitener.T @ (y - basis @ coefficients)
        alone = (whitener**2).sum(axis=0)
        precision = np.maximum(alone - ((whitener.T @ (basis @ root)) ** 2).sum(axis=1), 1e-12 * alone)
        errors = weights / precision
        if self.checked is not None:
            errors = np.where(np.isnan(self.checked), errors, self.checked)
        return Solution(basis, coefficients, root, weights, variance, errors, variance / precision)

    @cached_property
    def _bands(self) -> tuple[Floats, Floats]:
        """Levels of the output, and the factor by which held-out errors there exceed the stated variance."""
        errors, variances = self.solution.held_out_errors, self.solution.held_out_variances
        squares = errors**2 / variances
        return error_bands(self.y - errors, squares, max(float(squares.mean()), 1.0))

    @cached_property
    def _allowance(self) -> float:
        """The widening for a variance, terms and length scales that were learnt from these same runs.

        It is Akaike's ratio of new to fitted error, times that of Student's interval to the normal one.
        """
        degrees = max(len(self.y) - len(self.terms) - 1, 1)
        of_kernel = np.count_nonzero(self.kernel.relevance) if self.learnt is None else self.learnt
        learnt = min(len(self.terms) + float(of_kernel) + 1, 0.6 * degrees)
        return float((degrees + learnt) / (degrees - learnt) * student_widening(degrees) ** 2)

    def _widening(self, mean: Floats) -> Floats:
        return self._allowance * np.interp(mean, *self._bands)

    def held_out(self) -> tuple[Floats, Floats]:
        """The mean and variance of each run given those at other points."""
        errors, variances = self._left_out
        return self.y - errors, variances * self._widening(self.y - errors)

    @cached_property
    def _left_out(self) -> tuple[Floats, Floats]:
        solution = self.solution
        if self.noisy and self.checked is None:
            whitener = self._whitener()
            trend = whitener.T @ (solution.white_basis @ solution.coefficient_root)
            errors, variances = left_out_together(self.x, whitener.T @ whitener - trend @ trend.T, solution.run_weights)
            if np.isfinite(errors).all():
                return errors, solution.variance * variances
        return solution.held_out_errors, solution.held_out_variances

    def _mean(self, x: Floats) -> tuple[Floats, Floats, Floats, Slope]:
        """The mean; and on the way to it, the trend's basis, the correlation with the runs, and its slope."""
        basis, (cross, slope) = self.terms.basis(x), self.kernel.with_slope(x, self.x)
        if not self.noisy:
            cross[same_place(x, self.x)] += self.kernel.nugget
        return basis @ self.solution.coefficients + cross @ self.solution.run_weights, basis, cross, slope

    def _gradient(self, x: Floats, slope: Slope) -> Floats:
        return slope(self.solution.run_weights) + self.terms.gradient(x, self.solution.coefficients)

    def expect(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and its gradient, which cost far less than the variance."""
        mean, _, _, slope = self._mean(x)
        return mean, self._gradient(x, slope)

    def _project(self, x: Floats) -> Projection:
        solution, (mean, basis, cross, slope) = self.solution, self._mean(x)
        explained = blas.dtrmm(1.0, self._whitener(), cross.T, lower=True, overwrite_b=True).T
        from_coefficients = (basis - explained @ solution.white_basis) @ solution.coefficient_root
        return Projection(mean, slope, explained, from_coefficients, self._widening(mean))

    def evaluate(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, the variance and the mean's gradient `(point, input)`."""
        at, solution = self._project(x), self.solution
        unexplained = np.maximum(self.kernel.variance(x) + self._new_nugget - np.vecdot(at.explained, at.explained), 0)
        variance = (unexplained + (at.from_coefficients**2).sum(axis=1)) * solution.variance * at.widening
        return at.mean, variance, self._gradient(x, at.slope)

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """Between the errors at two sets of points. Noise is shared only if `a is b`, on the diagonal."""
        left = self._project(a)
        right = left if a is b else self._project(b)
        prior = self.kernel(a, b)
        if not self.noisy:
            prior[same_place(a, b)] += self.kernel.nugget
        elif a is b:
            prior[np.diag_indices(len(a))] += self._new_nugget
        left_over = prior - left.explained @ right.explained.T
        left_over += left.from_coefficients @ right.from_coefficients.T
        return left_over * self.solution.variance * np.sqrt(np.outer(left.widening, right.widening))
