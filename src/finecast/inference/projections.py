"""A match seen along a few inputs. A window on each input is cut into cells of equal prior probability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from finecast.arrays import Floats, Ints
from finecast.inference.match import Match

CELLS, POINTS, ROUNDS, TRIES = 14, 6000, 24, 4


def narrowing(shares: Floats) -> Floats:
    """How far each column of prior probabilities is from even (Kolmogorov's distance)."""
    return np.abs(np.sort(shares, axis=0).T - (np.arange(len(shares)) + 0.5) / len(shares)).max(axis=1)


@dataclass(frozen=True, eq=False)
class Projections:
    """Inputs are numbered among those that vary."""

    match: Match
    rng: np.random.Generator

    @cached_property
    def _x(self) -> Floats:
        return self.match.nearest if self.match.empty else self.match.spread(POINTS, self.rng)

    @cached_property
    def shares(self) -> Floats:
        return self.match.inputs.shares(self._x)

    @cached_property
    def edges(self) -> Floats:
        """`(cell's edge, input)`, as prior probabilities: the region, and half as much on each side."""
        low, high = self.shares.min(axis=0), self.shares.max(axis=0)
        margin = 1 if self.match.empty else (high - low) / 2 + 1e-9
        return np.linspace((low - margin).clip(0), (high + margin).clip(max=1), CELLS + 1)

    def _cells(self, inputs: list[int]) -> Ints:
        places = ((self.shares - self.edges[0]) / self._widths)[:, inputs].astype(int).clip(max=CELLS - 1)
        return np.ravel_multi_index(tuple(places.T), (CELLS,) * len(inputs))

    @property
    def _widths(self) -> Floats:
        return self.edges[1] - self.edges[0]

    def depth(self, inputs: list[int]) -> Floats:
        """Optical depth: in each cell, the share of the other inputs' distribution that is left."""
        counts = np.bincount(self._cells(inputs), minlength=CELLS ** len(inputs))
        depths = self.match.volume * counts / counts.sum() / self._widths[inputs].prod()
        return np.minimum(depths, 1).reshape((CELLS,) * len(inputs))

    def least(self, inputs: list[int]) -> Floats:
        """The least implausibility found in each cell, by differential evolution from the region's own points."""
        rng, population, cells = self.rng, self.match.inputs.scores(self._x), self._cells(inputs)
        shape = (CELLS,) * len(inputs)
        corners, everywhere = np.indices(shape).reshape(len(inputs), -1).T, np.arange(np.prod(shape))
        best, least = population[rng.integers(len(population), size=len(corners))], np.full(len(corners), np.inf)
        best[cells], least[cells] = population, self._measure(population)
        for _ in range(ROUNDS):
            # A neighbour's best point is a good start.
            beside = (corners + rng.integers(-1, 2, (TRIES, *corners.shape))).clip(0, CELLS - 1)
            trial = best[np.ravel_multi_index(tuple(np.moveaxis(beside, 2, 0)), shape)]
            first, second = best[rng.integers(len(best), size=(2, TRIES, len(best)))]
            trial += 0.7 * rng.random((TRIES, len(best), 1)) ** 2 * (first - second)
            places = corners + rng.uniform(0.01, 0.99, beside.shape)
            trial[:, :, inputs] = ndtri(self.edges[0, inputs] + places * self._widths[inputs])
            values = self._measure(trial.reshape(-1, trial.shape[2])).reshape(TRIES, -1)
            better = values.min(axis=0) < least
            best[better], least = trial[values.argmin(axis=0), everywhere][better], np.fmin(values.min(axis=0), least)
        return least.reshape(shape)

    def _measure(self, z: Floats) -> Floats:
        # Every wave counts, or the search would settle on points that only just fail the first.
        x = self.match.inputs.from_scores(z)
        each = np.array([m.wave.implausibility(x, rough=True) / m.cutoff for m in self.match.waves])
        return self.match.cutoff * each.max(axis=0)
