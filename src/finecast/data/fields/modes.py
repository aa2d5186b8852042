"""Karhunen-Loève modes, found among products of cosines. The work depends on the number of modes, not of cells."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft
from scipy.linalg import eigh

from finecast.arrays import Floats, Ints
from finecast.data.fields.stationary import Stationary

# The cosines go this many times as high as the modes do: the first that keeps each eigenproblem small.
HEADROOM, LARGEST_PROBLEM = (4, 3, 2, 1.5, 1.25), 1000
# A square has modes of equal variance. This parts them, so that a coefficient means the same on every machine.
ASYMMETRY = 1e-7


@dataclass(frozen=True, eq=False)
class Modes:
    """Orthonormal over the cells, as `cosines[mode, ...]`, with the `variances` of a field's parts along them."""

    shape: tuple[int, ...]
    cosines: Floats
    variances: Floats

    @classmethod
    def of(cls, correlation: Stationary, terms: int) -> Self:
        counts, by_lag, found = _counts(correlation, terms), correlation.by_lag(correlation.shape), []
        # A mode is even or odd about the middle of each axis, and each such kind is a problem of its own.
        for parities in itertools.product(*(range(min(count, 2)) for count in counts)):
            orders = [np.arange(parity, count, 2) for parity, count in zip(parities, counts, strict=True)]
            generic = np.ravel(sum(np.sqrt((3 + 2 * i) * (own + 1.0)) for i, own in enumerate(np.ix_(*orders))))
            matrix = _between_cosines(by_lag, orders) * np.outer(*2 * [1 + ASYMMETRY * generic])
            variances, vectors = eigh(matrix, subset_by_index=(max(len(matrix) - terms, 0), len(matrix) - 1))
            vectors *= np.where(generic**-8 @ vectors < 0, -1, 1)
            found += [(variance, orders, vector) for variance, vector in zip(variances, vectors.T, strict=True)]
        found, cosines = sorted(found, key=lambda mode: -mode[0])[:terms], np.zeros((terms, *counts))
        for own, (_, orders, vector) in zip(cosines, found, strict=True):
            own[np.ix_(*orders)] = vector.reshape([len(each) for each in orders])
        return cls(correlation.shape, cosines, np.maximum([mode[0] for mode in found], 0))

    def field(self, parts: Floats) -> Floats:
        return fft.idctn(np.tensordot(parts, self.cosines, 1), s=self.shape, norm="ortho")

    def parts(self, field: Floats) -> Floats:
        low = fft.dctn(field, norm="ortho")[tuple(map(slice, self.cosines.shape[1:]))]
        return np.tensordot(self.cosines, low, low.ndim)


def _counts(correlation: Stationary, terms: int) -> list[int]:
    """The number of cosines along each axis. The leading modes are near those of the lowest frequencies."""
    shape = np.array(correlation.shape)
    frequencies = [np.arange(min(n, terms)) / (n * step) for n, step in zip(shape, correlation.steps, strict=True)]
    squares = np.asarray(sum(own**2 for own in np.ix_(*frequencies)))
    highest = np.argwhere(squares <= (1 + 1e-6) * np.sort(squares, axis=None)[terms - 1]).max(axis=0)
    options = [np.minimum(shape, np.ceil(headroom * (highest + 3))).astype(int) for headroom in HEADROOM]
    return next((own for own in options if np.prod(np.ceil(own / 2)) <= LARGEST_PROBLEM), options[-1]).tolist()


def _between_cosines(by_lag: Floats, orders: list[Ints]) -> Floats:
    """The correlation matrix between products of cosines, of these orders along each axis."""
    values, size = by_lag, int(np.prod([len(own) for own in orders]))
    for axis in np.argsort([len(own) ** 2 / n for own, n in zip(orders, by_lag.shape, strict=True)]):
        values = np.moveaxis(_along_last(np.moveaxis(values, axis, -1), orders[axis]), -1, axis)
    pairs = values.reshape(np.repeat([len(own) for own in orders], 2))
    return pairs.transpose(np.r_[0 : pairs.ndim : 2, 1 : pairs.ndim : 2]).reshape(size, size)


def _along_last(by_lag: Floats, orders: Ints) -> Floats:
    """`Σ_ij u_a(i) u_c(j) by_lag[..., |i - j|]` for each pair of cosines of one parity. The sum over `i` telescopes."""
    n = by_lag.shape[-1]
    both_ways, half = by_lag * np.where(np.arange(n) > 0, 2, 1), np.pi * orders / (2 * n)
    sines = -fft.rfft(both_ways, 2 * n).imag[..., orders]
    overlaps = fft.rfft(both_ways * np.arange(n, 0, -1), 2 * n).real[..., orders, None]
    a, c, apart, together = sines[..., None], sines[..., None, :], half[:, None] - half, half[:, None] + half
    sums = np.where(apart == 0, overlaps, (c - a) / np.where(apart == 0, 1, 2 * np.sin(apart)))
    sums += np.where(together == 0, overlaps, -(a + c) / np.where(together == 0, 1, 2 * np.sin(together)))
    norms = np.sqrt(np.where(orders > 0, 2, 1) / n)
    return (sums * np.outer(norms, norms) / 2).reshape(*by_lag.shape[:-1], -1)
