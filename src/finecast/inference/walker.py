"""Metropolis moves for a whole population of points at once, in normal scores, where the prior is standard normal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp

from finecast.arrays import Floats, Ints

# A kind of move: a fresh draw from the mixture; a step within one part of it; a step along the gap between two
# other points; and that whole gap, which carries a point from one mode to another.
FRESH, NEARBY, ALONG, ACROSS = KINDS = range(4)
LEAST_SHARE, WANTED_ACCEPTANCE = 0.05, 0.3
POINTS_PER_DIMENSION, MOST_PARTS, FITTING_ROUNDS = 30, 24, 4
WIDER = 1.1


@dataclass(frozen=True)
class Mixture:
    """Gaussians that together cover a population. `roots` are Cholesky factors."""

    weights: Floats
    means: Floats
    roots: Floats

    @classmethod
    def fit(cls, z: Floats, rng: np.random.Generator) -> Self:
        (n, d), whole = z.shape, np.atleast_2d(np.cov(z.T, bias=True))
        count = int(np.clip(len(np.unique(z[:, 0])) // (POINTS_PER_DIMENSION * (d + 1)), 1, MOST_PARTS))
        floor = 1e-10 * np.diag(np.diag(whole)) + 1e-24 * np.eye(d)
        means, roots = z[rng.choice(n, count, replace=False)], np.linalg.cholesky(whole + floor)
        mixture = cls(np.full(count, 1 / count), means, np.tile(roots, (count, 1, 1)))
        for _ in range(FITTING_ROUNDS):
            part = mixture.log_parts(z).argmax(axis=1)
            groups = [own for k in range(count) if len(own := z[part == k]) > 3 * d] or [z]
            spreads = np.array([np.atleast_2d(np.cov(own.T, bias=True)) for own in groups])
            sizes = np.array([len(own) for own in groups], dtype=float)
            # A part with few points borrows its shape from the others.
            borrowed = (d / (d + sizes))[:, None, None]
            spreads = (1 - borrowed) * spreads + borrowed * np.average(spreads, axis=0, weights=sizes) + floor
            means = np.array([own.mean(axis=0) for own in groups])
            mixture = cls(sizes / sizes.sum(), means, WIDER ** (1 / np.sqrt(d)) * np.linalg.cholesky(spreads))
        return mixture

    @cached_property
    def _whiteners(self) -> Floats:
        return np.linalg.inv(self.roots).mT

    def log_parts(self, z: Floats) -> Floats:
        """`(point, part)`: the log of each part's weight times its density, less a constant."""
        white = (z - self.means[:, None]) @ self._whiteners
        return (
            np.log(self.weights) - np.log(np.einsum("kii->ki", self.roots)).sum(axis=1) - np.vecdot(white, white).T / 2
        )


class Walker:
    """Moves points so that the prior times a likelihood stays as it is. It learns which kinds of move go furthest.

    `evaluate` gives a table of values at points, and a target turns those into the log likelihood.
    """

    def __init__(self, evaluate: Callable[[Floats], Floats], rng: np.random.Generator) -> None:
        self.evaluate, self.rng = evaluate, rng
        self.shares, self.steps = np.full(len(KINDS), 1 / len(KINDS)), np.array([1, 0.5, 0.3, 1])

    def move(
        self,
        z: Floats,
        values: Floats,
        target: Callable[[Floats], Floats],
        memory: float,
        most_steps: int,
        *,
        ceiling: float = np.inf,
        population: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Step until nearly every point has moved, and no coordinate is correlated beyond `memory` with its start.

        A step that would fail even with the log likelihood at its `ceiling` is not evaluated.
        """
        start, population = z, z if population is None else population
        mixture, spread = Mixture.fit(population, self.rng), population.std(axis=0) + 1e-300
        z, values = z.copy(), values.copy()
        likelihood = target(values)
        for _ in range(most_steps):
            kinds = self.rng.choice(len(KINDS), len(z), p=self.shares)
            trial, log_ratio = self._propose(z, kinds, mixture, population)
            needed = likelihood - log_ratio - self.rng.standard_exponential(len(z))
            tried = np.flatnonzero(needed < ceiling)
            found = self.evaluate(trial[tried])
            passed = (reached := target(found)) > needed[tried]
            rows, jumps = tried[passed], np.zeros(len(z))
            jumps[rows] = (((trial[rows] - z[rows]) / spread) ** 2).mean(axis=1)
            z[rows], values[rows], likelihood[rows] = trial[rows], found[passed], reached[passed]
            self._adapt(kinds, jumps)
            remembered = 1 - (((z - start) / spread) ** 2).mean(axis=0).min() / 2
            if remembered < memory + 1 / np.sqrt(len(z)) and (z == start).all(axis=1).mean() <= memory / 10:
                break
        return z, values

    def _propose(self, z: Floats, kinds: Ints, mixture: Mixture, population: Floats) -> tuple[Floats, Floats]:
        """Trial points, and the log of the prior's ratio times the proposal's."""
        rng, n = self.rng, len(z)
        steps = self.steps[kinds] * np.where(np.isin(kinds, (NEARBY, ALONG)), np.exp(0.5 * rng.standard_normal(n)), 1)
        first, second = population[rng.integers(len(population), size=(2, n))]
        trial, log_ratio = z + steps[:, None] * (first - second), np.zeros(n)
        # These moves leave the mixture as it is, so its density is all that the proposal adds to the ratio.
        rows = np.flatnonzero(kinds <= NEARBY)
        before, angle = mixture.log_parts(z[rows]), np.minimum(steps[rows], 1)[:, None]
        chances = np.where(kinds[rows, None] == FRESH, np.log(mixture.weights), before)
        part = (chances + rng.gumbel(size=chances.shape)).argmax(axis=1)
        noise, centre = rng.standard_normal((len(rows), z.shape[1])), mixture.means[part]
        for k, root in enumerate(mixture.roots):
            noise[part == k] @= root.T
        trial[rows] = centre + np.sqrt(1 - angle**2) * (z[rows] - centre) + angle * noise
        log_ratio[rows] = logsumexp(before, axis=1) - logsumexp(mixture.log_parts(trial[rows]), axis=1)
        return trial, log_ratio + (np.vecdot(z, z) - np.vecdot(trial, trial)) / 2

    def _adapt(self, kinds: Ints, jumps: Floats) -> None:
        counts = np.bincount(kinds, minlength=len(KINDS)) + 1e-9
        accepted, gone = (np.bincount(kinds, each, len(KINDS)) / counts for each in (jumps > 0, jumps))
        for kind in (NEARBY, ALONG):
            self.steps[kind] = min(self.steps[kind] * np.exp(accepted[kind] - WANTED_ACCEPTANCE), 1)
        if gone.any():
            best = LEAST_SHARE + (1 - len(KINDS) * LEAST_SHARE) * gone**2 / (gone**2).sum()
            self.shares = 0.7 * self.shares + 0.3 * best


def resample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling, in a random order."""
    edges = np.cumsum(weights) / weights.sum()
    return rng.permutation(np.searchsorted(edges, (np.arange(count) + rng.random()) / count).clip(max=len(weights) - 1))
