"""Which side of a boundary a point is on: the sign of a Gaussian process, by expectation propagation.

A simulator's regimes have no noise, and a Laplace approximation would blur so sharp a boundary.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr, ndtri_exp, softmax

from finecast.arrays import Bools, Floats, Ints, evenly
from finecast.data.pairing import same_place
from finecast.emulation.joint import Noise, gaussian_field
from finecast.emulation.kernels import AnyKernel, Compound
from finecast.emulation.parameters import Parameters, untrained

LEARNING_RUNS, MOST_RUNS = 250, 800
SWEEPS, DAMPING, SETTLED = 60, 0.6, 0.02
LEAST_NUGGET, FIRST_NUGGET = 1e-6, 1e-3
# How far the fine level's boundary may lie from the coarse one's, in sds of the process over the runs.
SHIFTS, USUAL_SHIFT = np.geomspace(0.02, 1.5, 7), 0.15


class Sites(NamedTuple):
    """Each run's stand-in Gaussian, and what follows from them all. `cavity` is each run's moments given the rest."""

    precisions: Floats
    pulls: Floats
    whitener: Floats
    weights: Floats
    cavity: Floats
    log_evidence: float


def _hazard(z: Floats) -> Floats:
    return np.exp(-(z**2) / 2 - np.log(2 * np.pi) / 2 - log_ndtr(z))


def _truncated(mean: Floats, variance: Floats, signs: Floats | float) -> tuple[Floats, Floats]:
    """The moments of a normal variable, given its sign."""
    z = signs * mean / np.sqrt(variance)
    return mean + signs * np.sqrt(variance) * _hazard(z), variance * (1 - _hazard(z) * (z + _hazard(z))).clip(1e-4)


def propagate(covariance: Floats, sides: Bools, start: Sites | None = None) -> Sites:
    """Rasmussen and Williams's algorithm 3.5, for all the runs at once."""
    signs, count = np.where(sides, 1.0, -1.0), len(sides)
    precisions, pulls = start[:2] if start else (np.ones(count), signs)
    for sweep in range(SWEEPS):
        roots = np.sqrt(precisions)
        factor = cholesky(np.eye(count) + roots[:, None] * covariance * roots, lower=True, check_finite=False)
        whitener = lapack.dtrtri(factor, lower=True)[0] * roots
        explained = whitener @ covariance
        weights = pulls - whitener.T @ (explained @ pulls)
        mean, variance = covariance @ weights, (covariance.diagonal() - np.vecdot(explained.T, explained.T)).clip(1e-12)
        without = (1 / variance - precisions).clip(1e-3)
        cavity = np.array([(mean / variance - pulls) / without, 1 / without])
        new_mean, new_variance = _truncated(cavity[0], cavity[1], signs)
        if sweep == SWEEPS - 1 or (np.abs(new_mean - mean) < SETTLED * np.sqrt(variance)).all():
            break
        precisions = precisions + DAMPING * ((1 / new_variance - without).clip(0) - precisions)
        pulls = pulls + DAMPING * (new_mean / new_variance - cavity[0] * without - pulls)
    apart = (cavity[0] * without * (precisions * cavity[0] - 2 * pulls) - pulls**2) / (without + precisions)
    each = log_ndtr(signs * cavity[0] * np.sqrt(without)) + (np.log1p(precisions / without) + pulls * mean + apart) / 2
    return Sites(precisions, pulls, whitener, weights, cavity, float(each.sum() - np.log(factor.diagonal()).sum()))


@dataclass(frozen=True, eq=False)
class Boundary:
    """The runs `x` are on these `sides`. At those that are `moved`, the process gains another of variance `shift`."""

    x: Floats
    sides: Bools
    moved: Bools
    kernel: AnyKernel
    shift: float = 0.0

    @classmethod
    def learn(cls, x: Floats, sides: Bools, inputs: Ints, start: AnyKernel | None = None, steps: int = 25) -> Self:
        """A plane and a smooth bend."""
        factors = tuple(untrained(family, x.shape[1], inputs) for family in ("linear", "gaussian"))
        template = start or Compound(factors, ((0,), (1,)), np.array([0.5, 0.5]), FIRST_NUGGET)
        rows = _balanced(sides)
        parameters, sites = Parameters.of(template, x[rows]), None

        def loss(position: Floats) -> tuple[float, Floats]:
            nonlocal sites
            (covariance, gradient), (penalty, by_prior) = parameters.covariance(position), parameters.penalty(position)
            sites = propagate(covariance + 1, sides[rows], sites)
            sensitivity = sites.whitener.T @ sites.whitener - np.outer(sites.weights, sites.weights)
            return penalty - sites.log_evidence, gradient(sensitivity) + by_prior

        bounds, options = [*parameters.bounds[:-1], (np.log(LEAST_NUGGET), 2)], {"maxfun": steps, "ftol": 1e-3}
        best = minimize(loss, parameters.start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
        return cls.through(x, sides, parameters.kernel(best.x))

    @classmethod
    def through(cls, x: Floats, sides: Bools, kernel: AnyKernel) -> Self:
        """Of very many runs, it keeps those that are least sure of their side."""
        rows = np.arange(len(x))
        if len(x) > MOST_RUNS:
            doubt = np.abs(cls.through(x[few := _balanced(sides)], sides[few], kernel).chances(x) - sides)
            rows = np.sort(np.argsort(-doubt - np.isin(rows, few))[:MOST_RUNS])
        return cls(x[rows], sides[rows], np.zeros(len(rows), dtype=bool), kernel)

    @cached_property
    def sites(self) -> Sites:
        prior = self._prior(self.x, self.x, self.moved, self.moved)
        return propagate(prior + self.kernel.nugget * np.eye(len(self.x)), self.sides)

    @cached_property
    def _spread(self) -> float:
        return float(self.sites.cavity[0].std())

    def expecting_shift(self) -> Self:
        return replace(self, shift=(USUAL_SHIFT * self._spread) ** 2)

    def with_moved(self, x: Floats, sides: Bools) -> Self:
        """With the fine runs, and the posterior mean of the variance by which their boundary moves."""
        moved = np.append(self.moved, np.ones(len(x), dtype=bool))
        x, sides = np.vstack([self.x, x]), np.append(self.sides, sides)
        each = [type(self)(x, sides, moved, self.kernel, (shift * self._spread) ** 2) for shift in SHIFTS]
        weights = softmax([own.sites.log_evidence for own in each] - np.log(SHIFTS / USUAL_SHIFT) ** 2 / 2)
        return replace(each[0], shift=float(weights @ [own.shift for own in each]))

    def _prior(self, a: Floats, b: Floats, a_moved: Bools | bool, b_moved: Bools | bool) -> Floats:
        """The shift is half a constant, and half like the boundary itself."""
        return (self.kernel(a, b) + 1) * (1 + self.shift / 2 * np.outer(a_moved, b_moved))

    def _seen(self, x: Floats, moved: bool) -> tuple[Floats, Floats, Floats]:
        """The process's mean and variance, and `(point, run)`, the part of it that the runs explain."""
        cross = self._prior(x, self.x, moved, self.moved)
        explained = cross @ self.sites.whitener.T
        prior = (self.kernel.variance(x) + 1) * (1 + moved * self.shift / 2)
        return (
            cross @ self.sites.weights,
            (prior - np.vecdot(explained, explained)).clip(0) + self.kernel.nugget,
            explained,
        )

    def level(self, x: Floats) -> Floats:
        """The process's mean, which is zero on the boundary."""
        return self._prior(x, self.x, False, self.moved) @ self.sites.weights

    def chances(self, x: Floats, moved: bool = False) -> Floats:
        """Of the side `True`."""
        mean, variance, _ = self._seen(x, moved)
        return ndtr(mean / np.sqrt(variance))

    def moved_chances(self, x: Floats, side: bool) -> Floats:
        """The same for the moved boundary, at points that are known to be on this side of the first."""
        (mean, variance, explained), (other, other_variance, other_explained) = (
            self._seen(x, False),
            self._seen(x, True),
        )
        slope = (self.kernel.variance(x) + 1 - np.vecdot(explained, other_explained)) / variance
        # What is known of the side is not Gaussian, so it is averaged over by its quantiles.
        sign, shares = 2 * side - 1, (np.arange(32)[:, None] + 0.5) / 32
        steps = -sign * np.sqrt(variance) * ndtri_exp(np.log(shares) + log_ndtr(sign * mean / np.sqrt(variance)))
        left = (other_variance - slope**2 * variance).clip(self.kernel.nugget)
        return ndtr((other + slope * steps) / np.sqrt(left)).mean(axis=0)

    def held_out(self) -> Floats:
        """Each run's chance of the side `True`, given the others."""
        return ndtr(self.sites.cavity[0] / np.sqrt(self.sites.cavity[1]))

    def left_out_chances(self, x: Floats) -> Floats:
        """At runs, some of which it rests on: each one's chance from its place alone."""
        found, (rows, own) = self.chances(x), same_place(x, self.x)
        found[rows] = self.held_out()[own]
        return found

    def draw(self, x: Floats, noise: Noise) -> Floats:
        """`(draw, point)`: whole boundaries of the fine level, as uniform numbers. Low ones are on the side `True`."""
        _, variance, explained = self._seen(x, True)

        def between(a: Ints, b: Ints) -> Floats:
            shared = self._prior(x[a], x[b], True, True) - explained[a] @ explained[b].T
            return shared + self.kernel.nugget * (a[:, None] == b)

        return ndtr(-gaussian_field(between, variance, noise.normal(1, len(x))[0], noise.anchors) / np.sqrt(variance))


def _balanced(sides: Bools) -> Ints:
    """Some of the runs. A rare side keeps more than its share."""
    rare, usual = sorted(map(np.flatnonzero, (sides, ~sides)), key=len)
    rare = rare[evenly(len(rare), LEARNING_RUNS // 2)]
    return np.append(rare, usual[evenly(len(usual), LEARNING_RUNS - len(rare))])
