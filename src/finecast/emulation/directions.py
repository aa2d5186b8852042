"""The few directions among many inputs that move an output.

The output is modelled as a smooth function of a few projections, which are sampled. Optimising them instead would
fit the runs' noise with their hundreds of weights, and stop there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from finecast.arrays import Floats, Ints

PROJECTIONS, UNITS = 4, 24
MOVES, KEPT_SHARE, LEAPS, TARGET_ACCEPTANCE = 360, 1 / 3, 16, 0.7
# An input's weights are drawn towards those of its neighbours in the list, as a field's modes are alike in size.
NEIGHBOURHOOD, NEIGHBOURS_WEIGHT = 0.3, 5.0
# A direction is kept if the output's slope along it is this share of that along the first.
LEAST_SLOPE = 0.05
# About a uniform input's sd, so that projections have the range of scaled inputs.
SPREAD = 0.5


@dataclass(frozen=True, eq=False)
class Directions:
    """A `View` along the columns of `matrix[input, direction]`, which hold these `shares` of the squared gradient."""

    matrix: Floats
    shares: Floats

    def __call__(self, x: Floats) -> Floats:
        return x @ self.matrix

    def pull(self, x: Floats, gradient: Floats) -> Floats:
        return gradient @ self.matrix.T

    @property
    def slopes(self) -> Floats:
        return np.abs(self.matrix)

    @property
    def labels(self) -> list[str]:
        return [f"direction {k + 1}" for k in range(len(self.shares))]


@dataclass(eq=False)
class Search:
    """A chain over `weights[input, projection]`, with a prior variance for each input, in `sizes`.

    The smooth function is a regression on fixed random units of the projections.
    """

    used: Ints
    weights: Floats
    sizes: Floats
    rng: np.random.Generator
    noise: float = 1.0
    unit_variance: float = 0.1
    step: float = 0.3

    @classmethod
    def start(cls, used: Ints, seed: int) -> Self:
        rng, count = np.random.default_rng(seed), len(used)
        return cls(used, rng.standard_normal((count, PROJECTIONS)) / np.sqrt(count), np.full(count, 1 / count), rng)

    @cached_property
    def _units(self) -> tuple[Floats, Floats]:
        slopes = self.rng.standard_normal((PROJECTIONS, UNITS)) * self.rng.uniform(0.1, 1, (PROJECTIONS, UNITS))
        slopes *= self.rng.uniform(0.5, 1.8, UNITS) / np.linalg.norm(slopes, axis=0)
        return slopes, self.rng.normal(0, 1.2, UNITS)

    @cached_property
    def _neighbours(self) -> Floats:
        place = np.log(np.arange(len(self.used)) + 3.0)
        nearness = np.exp(-(((place[:, None] - place) / NEIGHBOURHOOD) ** 2) / 2)
        return nearness / nearness.sum(axis=1, keepdims=True)

    def run(self, x: Floats, y: Floats) -> Directions:
        """The principal directions of the posterior mean's gradients at the runs."""
        own, y = x[:, self.used] - x[:, self.used].mean(axis=0), (y - y.mean()) / max(y.std(), 1e-300)
        sds = np.where(own.std(axis=0) > 0, own.std(axis=0), 1)
        own, gradients = own / sds, np.zeros(own.shape)
        for move in range(MOVES):
            slopes = self._move_weights(own, y, self._draw_coefficients(own, y))
            self._draw_sizes()
            if move >= (1 - KEPT_SHARE) * MOVES:
                gradients += slopes @ self.weights.T
        _, sizes, axes = np.linalg.svd(gradients, full_matrices=False)
        count = max(int((sizes[:PROJECTIONS] > LEAST_SLOPE * sizes[0]).sum()), 1)
        axes = axes[:count].T * np.where(axes[:count] @ gradients.mean(axis=0) < 0, -1, 1)
        matrix = np.zeros((x.shape[1], count))
        matrix[self.used] = SPREAD * axes / sds[:, None]
        return Directions(matrix, sizes[:count] ** 2 / max(float(sizes @ sizes), 1e-300))

    def _draw_coefficients(self, x: Floats, y: Floats) -> Floats:
        z, (slopes, offsets) = x @ self.weights, self._units
        basis = np.column_stack([np.tanh(z @ slopes + offsets), z, np.ones(len(z))])
        prior = np.append(np.full(UNITS, 1 / self.unit_variance), np.ones(PROJECTIONS + 1))
        root = np.linalg.cholesky(basis.T @ basis / self.noise + np.diag(prior))
        found = cho_solve((root, True), basis.T @ y / self.noise)
        found += solve_triangular(root.T, self.rng.standard_normal(len(prior)))
        self.unit_variance = (found[:UNITS] @ found[:UNITS] + 0.1) / self.rng.chisquare(UNITS + 1)
        self.noise = ((y - basis @ found) ** 2).sum() / self.rng.chisquare(len(y)) + 1e-7
        return found

    def _move_weights(self, x: Floats, y: Floats, coefficients: Floats) -> Floats:
        """One Hamiltonian move. Returns the function's slopes `(run, projection)` after it."""
        # Single precision halves the time, and is far finer than the least noise.
        single: list[Any] = [each.astype(np.float32) for each in (x, y, *self._units, coefficients)]
        x, y, slopes, offsets, coefficients = single
        of_units, linear, pushes = coefficients[:UNITS], coefficients[UNITS:-1], (slopes * coefficients[:UNITS]).T

        def state(weights: Floats) -> tuple[float, Floats, Floats]:
            z = x @ weights.astype(np.float32)
            units = np.tanh(z @ slopes + offsets)
            rest = y - units @ of_units - z @ linear - coefficients[-1]
            gradient, shrinking = (1 - units * units) @ pushes + linear, weights / self.sizes[:, None]
            energy = (float(rest @ rest) / self.noise + np.vdot(weights, shrinking)) / 2
            return energy, x.T @ (gradient * rest[:, None]) / self.noise - shrinking, gradient

        (energy, force, gradient), momentum = state(self.weights), self.rng.standard_normal(self.weights.shape)
        stiffness, axes = np.linalg.eigh(gradient.T.astype(float) @ gradient / self.noise)
        strides = self.step * (1 / self.sizes[:, None] + stiffness.clip(0)) ** -0.5
        weights, energy = self.weights, energy + np.vdot(momentum, momentum) / 2
        with np.errstate(all="ignore"):
            for _ in range(LEAPS):
                momentum = momentum + strides * (force @ axes) / 2
                weights = weights + (strides * momentum) @ axes.T
                new_energy, force, new_gradient = state(weights)
                momentum += strides * (force @ axes) / 2
            acceptance = np.nan_to_num(np.exp(min(energy - new_energy - np.vdot(momentum, momentum) / 2, 0)))
        self.step *= np.exp(0.3 * (acceptance - TARGET_ACCEPTANCE))
        if self.rng.random() < acceptance:
            self.weights, gradient = weights, new_gradient
        return gradient

    def _draw_sizes(self) -> None:
        squares = (self.weights**2).sum(axis=1)
        pooled = squares + NEIGHBOURS_WEIGHT * self._neighbours @ squares / PROJECTIONS
        sizes = pooled / self.rng.chisquare(PROJECTIONS + NEIGHBOURS_WEIGHT, len(squares))
        self.sizes = sizes / sizes.sum()
