"""A criterion over a fixed pool of points, as arrays: its value for any of them, and for every way to add one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from finecast.arrays import Bools, Floats
from finecast.emulation.sharing import map_outputs

# Shares of the mean variance that are added to each run's. Rank-one updates need more of it than one solve does.
JITTER, UPDATE_JITTER = 1e-10, 1e-7


class Moves(Protocol):
    def losses(self, rows: Sequence[int]) -> Floats:
        """`(output, point)`: the loss of these rows with each point of the pool added."""


class Tableau(Protocol):
    def loss(self, rows: Sequence[int]) -> Floats:
        """Each output's loss if these rows of the pool are run."""

    def moves(self, most: int) -> Moves:
        """For designs of up to `most` rows."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The variance that is left in some targets after a Bayes linear adjustment by the chosen runs.

    Attributes
    ----------
    gram : `(output, point, point)`, the runs' covariance.
    loads : `(output, target, point)`, their covariance with the targets.
    total : `(output,)`, the sum of the targets' variances.
    """

    gram: Floats
    loads: Floats
    total: Floats

    @cached_property
    def scale(self) -> Floats:
        return np.maximum(np.abs(np.einsum("jii->ji", self.gram)).mean(axis=1), 1e-100)

    def loss(self, rows: Sequence[int]) -> Floats:
        if not len(rows):
            return self.total
        # Rounding can leave the covariance of runs that tell the same a little short of definite.
        values, vectors = np.linalg.eigh(self.gram[:, np.array(rows)[:, None], rows])
        values = np.maximum(values, 0) + JITTER * values[:, -1:].clip(1e-100) - 2 * values[:, :1].clip(max=0)
        resolved = ((self.loads[:, :, rows] @ vectors) ** 2).sum(axis=1) / values
        return np.maximum(self.total - resolved.sum(axis=1), 0)

    def moves(self, most: int) -> Moves:
        return _RankOneMoves(self, most)

    def lacking(self, missing: Bools) -> Self:
        """Where `missing[output, row]`, a leading row has no value, and so says nothing."""
        output, row = np.nonzero(missing)
        self.gram[output, row] = self.gram[output, :, row] = self.loads[output, :, row] = 0
        self.gram[output, row, row] = np.einsum("jii->ji", self.gram).max(axis=1)[output]
        return self


class _RankOneMoves:
    """Keeps every point's regression on the chosen rows. A row goes in or out in time `rows × pool` an output.

    `left` is each point's adjusted variance, and `reach` its summed squared adjusted covariance with the
    targets, so running it would resolve `reach / left`. Empty slots hold zeros.
    """

    def __init__(self, tableau: Adjustment, most: int) -> None:
        outputs, points, _ = tableau.gram.shape
        self.gram, self.products = tableau.gram, list(map_outputs(lambda each: each.T @ each, tableau.loads, points))
        self.jitter, self.total = UPDATE_JITTER * tableau.scale[:, None], tableau.total.copy()
        self.left = np.einsum("jii->ji", self.gram) + self.jitter
        self.reach = np.array([np.diag(each) for each in self.products])
        self.rows = np.full(most, -1)
        self.slopes, self.row_products = np.zeros((2, outputs, most, points))
        self.precision = np.zeros((outputs, most, most))

    def losses(self, rows: Sequence[int]) -> Floats:
        for slot in np.flatnonzero((self.rows >= 0) & ~np.isin(self.rows, rows)).tolist():
            self._remove(slot)
        for row in np.array(rows, dtype=int)[~np.isin(rows, self.rows)]:
            self._add(row)
        return self.total[:, None] - self.reach / np.maximum(self.left, self.jitter)

    def _overlap(self, contrast: Floats) -> tuple[Floats, Floats]:
        """How a contrast of the rows' loads overlaps with each point's adjusted loads, and with itself."""
        products = np.vecmat(contrast, self.row_products)
        among_rows = products[:, self.rows]
        return products - np.vecmat(among_rows, self.slopes), np.vecdot(among_rows, contrast)

    def _update(self, sign: int, contrast: Floats, variance: Floats, slope: Floats) -> None:
        """Adjust by (`sign` 1) or forget (-1) a contrast of the rows, on which each point has a `slope`."""
        overlap, own = self._overlap(contrast)
        self.reach += slope * (slope * own[:, None] - 2 * sign * overlap)
        self.left -= sign * slope**2 * variance[:, None]
        self.total -= sign * own / variance
        self.slopes += (sign * contrast)[:, :, None] * slope[:, None]
        self.precision += (sign * contrast / variance[:, None])[:, :, None] * contrast[:, None]

    def _add(self, row: int) -> None:
        slot, own = int(np.argmax(self.rows < 0)), self.gram[:, row]
        variance = np.maximum(self.left[:, row], self.jitter[:, 0])
        covariance = own - np.vecmat(own[:, self.rows], self.slopes)
        covariance[:, row] = variance
        contrast = -self.slopes[:, :, row]
        contrast[:, slot], self.rows[slot] = 1, row
        self.row_products[:, slot] = [each[row] for each in self.products]
        self._update(1, contrast, variance, covariance / variance[:, None])

    def _remove(self, slot: int) -> None:
        variance = 1 / self.precision[:, slot, slot]
        self._update(-1, self.precision[:, slot] * variance[:, None], variance, self.slopes[:, slot].copy())
        self.rows[slot] = -1
        self.slopes[:, slot] = self.precision[:, slot] = self.precision[:, :, slot] = 0


@dataclass(frozen=True, eq=False)
class Regression:
    """The summed variance of weighted least squares estimates, `tr(A Cov[w] Aᵀ)` (26).

    `design` is `(output, point, coefficient)`, and `covariance` is that of the responses. With `shares`
    the outputs have one set of coefficients between them, and each is given the same loss.
    """

    design: Floats
    covariance: Floats
    shares: Floats | None = None

    @cached_property
    def weighted(self) -> Floats:
        return self.design / np.einsum("jii->ji", self.covariance)[:, :, None]

    def _sums(self, rows: Sequence[int]) -> tuple[Floats, Floats, Floats]:
        """`XᵀWX`, `XᵀW Cov[w] WX`, and each point's covariance with `XᵀWw`."""
        rows = list(rows)
        weighted = self.weighted[:, rows]
        with_sum = self.covariance[:, :, rows] @ weighted
        return weighted.mT @ self.design[:, rows], weighted.mT @ with_sum[:, rows], with_sum

    def loss(self, rows: Sequence[int]) -> Floats:
        if len(rows) < self.design.shape[2]:
            return np.full(len(self.design), np.inf)
        return self._trace(*self._sums(rows)[:2])

    def moves(self, most: int) -> Moves:
        return self

    def lacking(self, missing: Bools) -> Self:
        self.design[np.nonzero(missing)] = 0
        return self

    def losses(self, rows: Sequence[int]) -> Floats:
        normal, spread, with_sum = self._sums(rows)
        own, cross = (self.weighted[..., None] * part[:, :, None] for part in (self.design, with_sum))
        return self._trace(normal[:, None] + own, spread[:, None] + own + cross + cross.mT)

    def _trace(self, normal: Floats, spread: Floats) -> Floats:
        if self.shares is None:
            return _sandwich_trace(normal, spread)
        pooled = _sandwich_trace(
            np.tensordot(self.shares, normal, axes=1), np.tensordot(self.shares**2, spread, axes=1)
        )
        return np.broadcast_to(pooled, normal.shape[:-2])


def _sandwich_trace(normal: Floats, spread: Floats) -> Floats:
    """A faint prior on the coefficients gives those that the runs cannot tell apart a huge variance."""
    ridge = 1e-12 * np.eye(normal.shape[-1]) * np.trace(normal, axis1=-2, axis2=-1).clip(1e-50)[..., None, None]
    inverse = np.linalg.inv(normal + ridge)
    return ((inverse @ (spread + ridge)) * inverse).sum(axis=(-2, -1))
