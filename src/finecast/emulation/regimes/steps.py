"""A quick search for the runs that lie a constant step above the rest, beside a smooth process."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cholesky, lapack, orth
from scipy.special import entr

from finecast.arrays import Bools, Floats
from finecast.emulation.kernels import AnyKernel

LEAST_SIDE = 4
ORDERED_INPUTS, POLISHED_STARTS = 8, 4
# In log likelihood: what a run's change of side must gain if its neighbours disagree, and may lose if they agree.
AGAINST_NEIGHBOURS, WITH_NEIGHBOURS = 2.5, 0.0
LEAST_NUGGET = 1e-7


@dataclass(frozen=True, eq=False)
class Steps:
    """`precision` is that of the runs' values `y` under a process, with its trend integrated out."""

    x: Floats
    y: Floats
    relevance: Floats
    precision: Floats
    degrees: int

    @classmethod
    def of(cls, x: Floats, y: Floats, basis: Floats, kernel: AnyKernel) -> Self:
        covariance = kernel(x, x) + max(kernel.nugget, LEAST_NUGGET) * np.eye(len(x))
        whitener = lapack.dtrtri(cholesky(covariance, lower=True, check_finite=False), lower=True)[0]
        trend = whitener.T @ orth(whitener @ basis)
        return cls(x, y, kernel.relevance, whitener.T @ whitener - trend @ trend.T, len(y) - trend.shape[1])

    @cached_property
    def _pull(self) -> Floats:
        return self.precision @ self.y

    @cached_property
    def _diagonal(self) -> Floats:
        return self.precision.diagonal().clip(1e-12)

    def _gain(self, along: Floats, size: Floats) -> Floats:
        """In log likelihood, from `sᵀPy` and `sᵀPs` of the sides `s`."""
        explained = along**2 / np.maximum(size, 1e-9) / max(float(self._pull @ self.y), 1e-300)
        return -(self.degrees - 1) / 2 * np.log1p(-explained.clip(0, 1 - 1e-12))

    def height(self, sides: Bools) -> float:
        return float(sides @ self._pull / max(float(sides @ self.precision @ sides), 1e-9))

    def score(self, sides: Bools) -> float:
        """The gain, less about what it takes to describe the sides, from how many disagree with their neighbours."""
        pushed = self.precision @ sides
        odd = np.mean((sides - pushed / self._diagonal > 0.5) != sides)
        return float(self._gain(sides @ self._pull, sides @ pushed) - len(sides) * (entr(odd) + entr(1 - odd)) / 2)

    def _starts(self) -> Iterator[Bools]:
        """The best cut of the runs in the order of each of several quantities."""
        errors, centred = self._pull / self._diagonal, self.x - self.x.mean(axis=0)
        slopes = np.linalg.lstsq(centred, self.y, rcond=1e-6)[0]
        inputs = np.argsort(-self.relevance)[:ORDERED_INPUTS]
        count = len(self.y)
        for key in (self.y, errors, self.y - centred @ slopes, centred @ slopes, *centred[:, inputs].T):
            order = np.argsort(key, kind="stable")
            within = np.tril(self.precision[order][:, order], -1).sum(axis=1)
            gains = self._gain(np.cumsum(self._pull[order]), np.cumsum(2 * within + self._diagonal[order]))
            cut = LEAST_SIDE + int(gains[LEAST_SIDE - 1 : count - LEAST_SIDE].argmax())
            yield np.argsort(order) >= cut

    def polished(self, sides: Bools) -> Bools:
        """After moving one run at a time to the other side, while that gains."""
        sides, pushed = sides.copy(), self.precision @ sides
        free = np.ones(len(sides), dtype=bool)
        for _ in sides:
            along, size, moves = sides @ self._pull, sides @ pushed, np.where(sides, -1, 1)
            gains = self._gain(along + moves * self._pull, size + 2 * moves * pushed + self._diagonal)
            agree = (sides - pushed / self._diagonal > 0.5) == sides
            gains -= self._gain(along, size) + np.where(agree, AGAINST_NEIGHBOURS, WITH_NEIGHBOURS)
            gains[~free | (np.where(sides, sides.sum(), (~sides).sum()) <= LEAST_SIDE)] = -np.inf
            if gains[run := int(gains.argmax())] <= 0:
                break
            sides[run], free[run], pushed = ~sides[run], False, pushed + moves[run] * self.precision[run]
        return sides

    def candidates(self, *also: Bools) -> list[Bools]:
        """Distinct sides, the best first."""
        starts = sorted(self._starts(), key=self.score)[-POLISHED_STARTS:]
        found = sorted([*starts, *map(self.polished, [*starts, *also])], key=self.score, reverse=True)
        return list({(sides == sides[0]).tobytes(): sides for sides in found}.values())

    def best(self, *also: Bools) -> Bools:
        return self.candidates(*also)[0]
