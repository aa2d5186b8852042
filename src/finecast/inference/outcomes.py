"""The values that some outputs could take over a forecast's points: pooled, and function by function."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from finecast.arrays import Floats, Ints
from finecast.inference.correction import Correction, History
from finecast.inference.limits import Limit, limits

LEAST_POOLED = 2**16


def strata(count: int, rng: np.random.Generator) -> Floats:
    """Evenly spaced probabilities, shuffled."""
    return (rng.permutation(count) + 0.5) / count


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The emulator's `mean` and `sd`, `(column, point)`, and independent `errors`, `(column, repeat, point)`.

    `moments` are each column's mean and variance over the points, from the emulator's two moments alone.
    """

    history: History
    columns: Ints
    mean: Floats
    sd: Floats
    errors: Floats
    limits: list[list[Limit]]
    widening: Floats
    correction: Correction
    moments: Floats

    @classmethod
    def of(cls, history: History, columns: Ints, prob: float, rng: np.random.Generator) -> Self:
        fit, points = history.source, history.target.points
        repeats, slot = -(-LEAST_POOLED // len(points)), {j: i for i, j in enumerate(columns.tolist())}
        chances, members = strata(repeats * len(points), rng).reshape(repeats, -1), rng.random((repeats, len(points)))
        steps = {tail: tail.quantile(chances) for tail in set(map(fit.tail, slot))}
        mean, sd, own_mean, own_sd = np.empty((4, len(columns), len(points)))
        errors = np.empty((len(columns), repeats, len(points)))
        for rows, j, predictive in fit.predictives(points, columns):
            i = slot[j]
            mean[i, rows], sd[i, rows] = predictive.standard_moments()
            own_mean[i, rows], own_sd[i, rows] = predictive.moments()
            errors[i][:, rows] = predictive.sample(members[:, rows], steps[predictive.tail][:, rows]) - mean[i, rows]
        variance = own_mean.var(axis=1) + (own_sd**2).mean(axis=1) + history.discrepancy_sd(columns) ** 2
        included, widening = history.widening(columns, prob)
        sd *= included[:, None]
        moments = np.array([own_mean.mean(axis=1), variance])
        correction = history.correction(columns, sd)
        return cls(history, columns, mean, sd, errors, limits(history.fit, columns), widening, correction, moments)

    def pooled(self, rng: np.random.Generator) -> Iterator[Floats]:
        """For each column, a large sorted sample of its value at a random point under a random function."""
        normal, reach = (strata(self.errors[0].size, rng).reshape(self.errors[0].shape) for _ in range(2))
        normal = ndtri(normal)
        for i, errors in enumerate(self.errors):
            yield np.sort(self._values(i, slice(None), errors, normal, reach), axis=None)

    def functions(self, draws: int, seed: int) -> Iterator[tuple[Ints, Iterator[Floats]]]:
        """A chunk of the points at a time: their rows, and each column's values `(draw, row)`.

        The real system has one discrepancy, so each function has one.
        """
        rng = np.random.default_rng([seed, 0, 1])
        chance = ndtri(strata(draws, rng))[:, None], strata(draws, rng)[:, None]
        for rows, standard in self.history.source.functions(self.history.target.points, self.columns, draws, seed):
            yield rows, (self._values(i, rows, own - self.mean[i, rows], *chance) for i, own in enumerate(standard))

    def _values(self, i: int, rows: slice | Ints, errors: Floats, normal: Floats, reach: Floats) -> Floats:
        shift, stretch, bias, slope, spread = (part[i, rows] for part in self.correction)
        errors = errors * self.widening[i]
        standard = self.mean[i, rows] + shift + stretch * errors
        simulator = self.history.fit.output_map.decode(standard, self.columns[i])
        for limit in self.limits[i]:
            simulator[limit.holds(standard, stretch * self.sd[i, rows], reach)] = limit.own_value
        return simulator + bias + slope * errors + spread * normal if spread.any() or slope.any() else simulator + bias
