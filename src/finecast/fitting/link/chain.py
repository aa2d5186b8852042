"""`E[θ]` for Bayes linear, from a short Hamiltonian chain on the posterior that PyMC samples.

The mode of `θ` gives intervals that are too narrow, and a Laplace approximation's mean is too large.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from finecast.arrays import Floats
from finecast.emulation.sharing import map_outputs
from finecast.fitting.link.difference import Difference
from finecast.fitting.link.likelihood import Likelihood
from finecast.fitting.link.prior import COMPONENT_SD, OUTPUT_SD, OVERALL_SD, VariancePrior
from finecast.progress import track

# Few outputs or runs leave θ vague and make each step cheap, so the chain is longer for them.
LEAST_DRAWS, MOST_DRAWS, WORK = 80, 1000, 1e6
WARM_UP = 45
TRAJECTORY, MOST_STEPS = 2.2, 24
TARGET_ACCEPTANCE = 0.75
CAP = 0.98
# Each step costs the cube of the runs, and this many settle θ well enough.
MOST_RUNS = 100
# The chain takes FORGET moves to lose what it knew of a fold.
FOLDS, FORGET = 8, 5


@dataclass(frozen=True)
class Posterior:
    """The posterior over one vector of standard normals: overall, components, outputs, deviations."""

    prior: VariancePrior
    likelihood: Likelihood

    @property
    def size(self) -> int:
        return (1 + len(self.prior.components)) * (1 + self.prior.groups)

    def theta(self, position: Floats) -> Floats:
        return self.prior.median * np.exp((self._map @ position).clip(-80, 80)).reshape(self.prior.median.shape)

    @cached_property
    def _map(self) -> csr_array:
        """The prior's `log_ratio` as a matrix, from a position."""
        prior = self.prior
        output, component = np.indices(prior.median.shape)
        slots = np.arange(self.size).reshape(1 + prior.groups, -1)
        row, column = 1 + prior.group[output], 1 + component
        places = [slots[0 * row, 0], slots[0, column], slots[row, 0], slots[row, column]]
        sds = [prior.pooled * sd for sd in (OVERALL_SD, COMPONENT_SD, OUTPUT_SD)] + [prior.own_sd]
        entries = np.ravel(sds), (np.tile(np.arange(output.size), 4), np.ravel(places))
        return csr_array(entries, shape=(output.size, self.size))

    @cached_property
    def _transpose(self) -> csr_array:
        """With each output's weight."""
        return csr_array(self._map.T * np.repeat(self._weights, len(self.prior.components)))

    @cached_property
    def _weights(self) -> Floats:
        return self.prior.weights

    def energy(self, position: Floats) -> tuple[float, Floats]:
        """Minus the log posterior, and its gradient."""
        theta = self.theta(position)
        density, by_theta, _ = self.likelihood(theta)
        energy = position @ position / 2 - self._weights @ density
        if not np.isfinite(energy):
            return np.inf, position
        return float(energy), position - self.pull(theta * by_theta)

    def pull(self, by_log_theta: Floats) -> Floats:
        """From each output's gradient in `log θ` to that of their weighted sum in a position."""
        return self._transpose @ by_log_theta.ravel()

    def rough_curvature(self, position: Floats) -> Floats:
        """A guess at the Hessian's diagonal: the runs inform each output's level, and less each component."""
        shares = self.theta(position)
        shares = shares / shares.sum(axis=1, keepdims=True)
        information = np.minimum(self.likelihood.counts[:, None] * shares, 1) / 2
        squares = self._transpose.power(2) @ (information / self._weights[:, None]).ravel()
        levels = np.zeros((1 + self.prior.groups, 1 + len(self.prior.components)))
        np.add.at(levels[1:, 0], self.prior.group, self._weights * self.likelihood.counts / 2)
        levels[0, 0] = levels.sum()
        return 1 + squares + OUTPUT_SD**2 * levels.ravel()


@dataclass
class Chain:
    """Hamiltonian Monte Carlo. The stream is fixed, so a Bayes linear fit needs no seed."""

    position: Floats
    scales: Floats
    step: float
    rng: np.random.Generator
    moves: int = 0

    @classmethod
    def warmed_up(cls, posterior: Posterior) -> Self:
        start, options = np.zeros(posterior.size), {"maxiter": 25}
        mode = minimize(posterior.energy, start, jac=True, bounds=[(-9, 9)] * len(start), options=options).x
        chain = cls(mode, posterior.rough_curvature(mode) ** -0.5, len(start) ** -0.25, np.random.default_rng(0))
        gradients = np.array([gradient for _, gradient in chain.run(posterior, 2 * WARM_UP // 3)])
        # The mean squared gradient is the mean curvature, which the prior keeps above one.
        chain.scales = np.maximum((gradients[WARM_UP // 5 :] ** 2).mean(axis=0), 1) ** -0.5
        list(chain.run(posterior, WARM_UP // 3))
        return chain

    def run(self, posterior: Posterior, moves: int) -> Iterator[tuple[Floats, Floats]]:
        """Yield `θ` and the energy's gradient after each move."""
        energy, gradient = posterior.energy(self.position)
        for _ in range(moves):
            momentum = self.rng.standard_normal(posterior.size)
            steps = min(int(np.ceil(TRAJECTORY * self.rng.uniform(0.5, 1.2) / self.step)), MOST_STEPS)
            proposal, new_energy, new_gradient, kinetic = _leapfrog(
                posterior, self.position, gradient, momentum, self.step * self.scales, steps
            )
            acceptance = np.exp(np.minimum(energy + momentum @ momentum / 2 - new_energy - kinetic, 0))
            if self.rng.random() < acceptance:
                self.position, energy, gradient = proposal, new_energy, new_gradient
            # The step goes on adapting, ever more gently, so that a stiff region cannot hold the chain.
            self.moves += 1
            self.step *= math.exp((acceptance - TARGET_ACCEPTANCE) * (0.5 if self.moves <= WARM_UP else 5 / self.moves))
            yield posterior.theta(self.position), gradient


def learn_theta(prior: VariancePrior, differences: Sequence[Difference], runs: int) -> tuple[Floats, Floats | None]:
    """`E[θ]` over `(output, component)`, and the same without each fold of the runs, to check it by."""
    posterior = Posterior(prior, Likelihood.of(differences, runs, MOST_RUNS))
    if prior.fixed or not posterior.likelihood.counts.any():
        return prior.mean(), None
    work = (posterior.likelihood.counts**2 + 50).sum()
    draws = int(np.clip(WORK / work, LEAST_DRAWS, MOST_DRAWS))
    folds, warm = min(runs, FOLDS), Chain.warmed_up(posterior)

    def mean(fold: int) -> Floats:
        """The fold before the first leaves no run out."""
        chain = replace(warm, rng=np.random.default_rng(fold + 2))
        if fold < 0:
            return _capped_mean([theta for theta, _ in chain.run(posterior, draws)])
        rest = Posterior(prior, Likelihood.of(differences, runs, MOST_RUNS, without=range(fold, runs, folds)))
        return _capped_mean([theta for theta, _ in chain.run(rest, FORGET + draws // folds)][FORGET:])

    theta, *means = track(map_outputs(mean, range(-1, folds), int(work**0.5)), "Learning the link", folds + 1)
    return theta, np.array(means)


def _capped_mean(draws: list[Floats]) -> Floats:
    """A few stray draws from a long tail must not decide the mean."""
    return np.minimum(draws, np.quantile(draws, CAP, axis=0)).mean(axis=0)


def _leapfrog(
    posterior: Posterior, position: Floats, gradient: Floats, momentum: Floats, strides: Floats, steps: int
) -> tuple[Floats, float, Floats, float]:
    """The end of a trajectory: its position, energy, gradient and kinetic energy."""
    momentum, energy = momentum - strides * gradient / 2, np.inf
    for _ in range(steps):
        position = position + strides * momentum
        energy, gradient = posterior.energy(position)
        if energy == np.inf or not np.abs(gradient).max() < 1e100:
            return position, np.inf, gradient, 0.0
        momentum = momentum - strides * gradient
    momentum = momentum + strides * gradient / 2
    return position, energy, gradient, float(momentum @ momentum / 2)
