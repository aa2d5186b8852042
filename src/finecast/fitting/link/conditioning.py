"""Adjusting one output by its runs, given the variances: (19) and (20), for many draws of `θ` at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.emulation.repeats import left_out_together
from finecast.fitting.link.components import PATTERN_REGRESSIONS
from finecast.fitting.link.difference import Difference, contrasts
from finecast.fitting.link.features import Features


class Moments(NamedTuple):
    mean: Floats
    variance: Floats


@dataclass(frozen=True, eq=False)
class Conditional:
    """Bayes linear adjustment, which is also the Gaussian conditional. Every array leads with `draw`.

    Attributes
    ----------
    theta : the variances `(draw, component)`.
    multiplier_mean : `E[ρ - 1]` before the runs, `(draw, multiplier)`.
    flat_offset : whether a constant is left wholly to the runs.
    run_responses : `responses` at the runs, where some are unpaired. Without them, prior moments stand in.
    """

    difference: Difference
    theta: Floats
    multiplier_mean: Floats
    flat_offset: bool
    run_responses: Floats | None = None

    @classmethod
    def given(cls, difference: Difference, theta: Floats, multipliers: Floats | None = None) -> Self:
        """Given the variances, and perhaps draws of `ρ - 1` too."""
        link = difference.link
        if multipliers is not None:
            return cls(difference, theta * difference.residual_mask, multipliers, False)
        return cls(difference, theta, np.tile(link.multiplier_mean, (len(theta), 1)), link.flat_offset)

    def take(self, draws: Ints | slice) -> Self:
        responses = None if self.run_responses is None else self.run_responses[draws]
        return replace(
            self, theta=self.theta[draws], multiplier_mean=self.multiplier_mean[draws], run_responses=responses
        )

    def settled(self) -> Self:
        """With the coarse error at unpaired runs passed through the adjusted link, not the prior one."""
        d = self.difference
        return replace(self, run_responses=self.responses(d.runs)) if d.unpaired else self

    @cached_property
    def _unsettled(self) -> Self:
        return replace(self, run_responses=None)

    def responses(self, at: Features) -> Floats:
        """`(draw, point)`: the signed root mean square change in `f1` that one sd of coarse error makes.

        Where the link is linear in the coarse value, its square is `E[ρ²] Var r0` of (22).
        """
        if not at.coarse_sd.any():
            return np.zeros((len(self.theta), len(at)))
        d, source = self.difference, self if self.run_responses is None else self._unsettled
        change = source.adjust(d.response_covariance(self.theta, at), self.theta @ d.response_variances(at), offset=0)
        mean = change.mean + np.outer(1 + self.multiplier_mean[:, -1], at.coarse_sd)
        return np.copysign(np.sqrt(mean**2 + change.variance), mean)

    def spill(self, at: Features) -> Floats:
        """At each point, the variance that other outputs' coarse errors add through the mean slopes on them."""
        d = self.difference
        if PATTERN_REGRESSIONS[0] not in d.components or not at.pattern_covariance[:, 0, 0].any():
            return np.zeros(len(at))
        theta = self.theta[:, [d.components.index(component) for component in PATTERN_REGRESSIONS]]
        slopes = theta[:, :, None] * np.tensordot(self.solve(self.surprise)[0], d.runs.patterns, axes=1)
        slopes = slopes.mean(axis=0)
        whole = at.pattern_covariance @ slopes.ravel() @ slopes.ravel()
        # The part that goes with the output's own error is in its `responses`, and a run has no error left.
        rest = np.maximum(whole - np.tensordot(at.pattern_step, slopes, axes=2) ** 2, 0)
        return rest * ~np.isin(at.place, d.runs.place)

    def _weigh(self, parts: Floats) -> Floats:
        return np.tensordot(self.theta, parts, axes=1)

    @cached_property
    def covariance(self) -> Floats:
        """`Var[D]`."""
        d, responses = self.difference, self.run_responses
        covariance = self._weigh(d.at_runs) + d.jitter
        if responses is not None:
            covariance += responses[:, :, None] * responses[:, None] * d.coarse_correlation
        elif d.unpaired:
            covariance += self._weigh(d.passed_on) + (1 + self.multiplier_mean[:, -1:, None]) ** 2 * d.coarse_error
        return covariance

    @cached_property
    def whitener(self) -> Floats:
        """`W`, where `WᵀW` is the inverse of `Var[D]`, or its limit under a flat offset."""
        basis = contrasts(len(self.difference.rows), self.flat_offset)
        return np.linalg.inv(np.linalg.cholesky(basis @ self.covariance @ basis.T)) @ basis

    @cached_property
    def surprise(self) -> Floats:
        """`D - E[D]`."""
        return self.difference.values - self.multiplier_mean @ self.difference.runs.terms.T

    def solve(self, surprise: Floats) -> tuple[Floats, Floats]:
        """The weights `Var[D]⁻¹ surprise`, and the flat offset's estimate `(draw, 1)`."""
        weights = np.vecmat(np.matvec(self.whitener, surprise), self.whitener)
        if not self.flat_offset:
            return weights, np.zeros((len(weights), 1))
        return weights, (surprise - np.matvec(self.covariance, weights)).mean(axis=1, keepdims=True)

    def adjust(self, cross: Floats, variance: Floats, offset: Floats | float) -> Moments:
        """The change in expectation (19) and the adjusted variance (20) of some quantities.

        `cross` is their covariance with the runs `(draw, quantity, run)`, `variance` their own, and
        `offset` is one for those that include the offset.
        """
        weights, level = self.solve(self.surprise)
        resolved, shift = self.resolve(cross, offset)
        left = variance - 2 * offset * shift - np.vecdot(resolved, resolved)
        return Moments(np.matvec(cross, weights) + offset * level, np.maximum(left, 0))

    def resolve(self, cross: Floats, offset: Floats | float) -> tuple[Floats, Floats]:
        """What the runs take from the covariance of two quantities, `a` and `b`, in two parts, `resolved` and `shift`.

        It is `resolved[a] @ resolved[b] + offset[a] * shift[b] + offset[b] * shift[a]`.
        """
        if not self.flat_offset:
            return cross @ self.whitener.mT, np.zeros(cross.shape[:2])
        # Taking the runs' mean from each quantity takes the unbounded part out of its variance.
        with_mean = self.covariance.mean(axis=2)
        shift = cross.mean(axis=2) - offset * with_mean.mean(axis=1, keepdims=True) / 2
        return (cross - np.reshape(offset, (-1, 1)) * with_mean[:, None]) @ self.whitener.mT, shift

    def prior_mean(self, at: Features) -> Floats:
        return at.coarse + self.multiplier_mean @ at.terms.T

    def predict(self, at: Features, coarse_correlation: Floats) -> Moments:
        """The fine simulator (21)-(24) over `(draw, point)`, given the coarse error's correlation with the runs'."""
        d, responses = self.difference, self.responses(at)
        cross = self._with_runs(at, responses, coarse_correlation)
        adjusted = self.adjust(cross, self.theta @ d.variances(at) + responses**2, offset=1)
        return Moments(self.prior_mean(at) + adjusted.mean, adjusted.variance + self.spill(at))

    def _with_runs(self, at: Features, responses: Floats, coarse_correlation: Floats) -> Floats:
        cross = self.difference.covariance(self.theta, at, self.difference.runs)
        if self.run_responses is not None:
            cross += responses[:, :, None] * self.run_responses[:, None] * coarse_correlation
        return cross

    def covariance_between(self, a: Features, b: Features, with_runs: tuple[Floats, Floats], between: Floats) -> Floats:
        """The adjusted covariance `(draw, a, b)`, given the coarse error's correlation with the runs', and between."""
        first, second = self.responses(a), self.responses(b)
        left, left_shift = self.resolve(self._with_runs(a, first, with_runs[0]), offset=1)
        right, right_shift = self.resolve(self._with_runs(b, second, with_runs[1]), offset=1)
        prior = self.difference.covariance(self.theta, a, b)
        prior += first[:, :, None] * second[:, None] * between + self.spill(a)[:, None] * (a.place[:, None] == b.place)
        return prior - left @ right.mT - left_shift[:, :, None] - right_shift[:, None]

    def held_out(self) -> Moments:
        """Each run's `d` given the others. A lone run under a flat offset has none: NaN."""
        precision = (self.whitener**2).sum(axis=1)
        variance = 1 / np.where(precision > 0, precision, np.nan)
        return Moments(self.difference.values - self.solve(self.surprise)[0] * variance, variance)

    def held_out_by_point(self) -> Moments:
        d = self.difference
        if not d.link.noise:
            return self.held_out()
        errors, variances = left_out_together(d.runs.x, self.whitener.mT @ self.whitener, self.solve(self.surprise)[0])
        return Moments(d.values - errors, variances)

    def discrepancy(self) -> tuple[Floats, int]:
        """The runs' squared Mahalanobis distance from their expectation, and its degrees of freedom."""
        return (np.matvec(self.whitener, self.surprise) ** 2).sum(axis=1), self.whitener.shape[1]

    def unknowns(self) -> tuple[Floats, Floats, Floats, Floats]:
        """For `ρ - 1` and then `r1` at the runs: prior mean, the arguments of `adjust`, in its order."""
        d = self.difference
        cross = np.zeros((len(d.components), d.link.multipliers, len(d.rows)))
        variance = np.zeros(cross.shape[:2])
        for k, root in d.multiplier_roots.items():
            cross[k], variance[k] = root @ (d.runs.terms @ root).T, (root**2).sum(axis=1)
        residual = d.at_runs * d.residual_mask[:, None, None]
        variance = np.hstack([variance, np.einsum("kii->ki", residual)])
        mean = np.hstack([self.multiplier_mean, np.zeros((len(self.theta), len(d.rows)))])
        is_offset = (np.arange(mean.shape[1]) == 0).astype(float)
        return mean, self._weigh(np.hstack([cross, residual])), self.theta @ variance, is_offset

    def adjust_unknowns(self) -> Moments:
        mean, cross, variance, is_offset = self.unknowns()
        change = self.adjust(cross, variance, is_offset)
        return Moments(mean + change.mean, change.variance)

    def draw_prior_unknowns(self, rng: np.random.Generator) -> Floats:
        """One draw of `ρ - 1` and `r1` for each draw of `θ`."""
        d, sds = self.difference, np.sqrt(self.theta)
        draws = np.hstack([self.multiplier_mean, np.zeros((len(sds), len(d.rows)))])
        for k, part in enumerate(d.at_runs):
            if k in d.multiplier_roots:
                draws[:, : d.link.multipliers] += sds[:, [k]] * _normal(d.multiplier_roots[k], len(sds), rng)
            else:
                draws[:, d.link.multipliers :] += sds[:, [k]] * _normal(matrix_root(part), len(sds), rng)
        return draws

    def draw_unknowns(self, rng: np.random.Generator) -> Floats:
        """Exact conditional draws of `ρ - 1` and `r1`: prior draws, corrected by their misfit to the runs."""
        d, draws = self.difference, self.draw_prior_unknowns(rng)
        multipliers, residual = np.hsplit(draws, [d.link.multipliers])
        misfit = d.values - multipliers @ d.runs.terms.T - residual
        if self.run_responses is not None:
            misfit -= self.run_responses * _normal(matrix_root(d.coarse_correlation), len(draws), rng)
        weights, level = self.solve(misfit)
        _, cross, _, is_offset = self.unknowns()
        return draws + np.matvec(cross, weights) + is_offset * level


def matrix_root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))


def _normal(root: Floats, draws: int, rng: np.random.Generator) -> Floats:
    return rng.standard_normal((draws, root.shape[1])) @ root.T
