"""The likelihood of `θ` with `ρ` and `r1` integrated out, and its gradient. Every method uses this one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np

from finecast.arrays import Floats, Ints, evenly, snap, stack_padded
from finecast.fitting.link.difference import Difference, contrasts
from finecast.jit import compile_cached

_compiled = compile_cached(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
_inlined = numba.njit(inline="always")


@dataclass(frozen=True)
class Likelihood:
    """Every output's covariance pieces and data, as contrasts, padded to one size.

    Attributes
    ----------
    parts, base : lower triangles, row by row, of each `K_k` and of the part that `θ` does not scale.
    data : `(output, contrast)`, of which output `j` uses the first `counts[j]`.
    projections : `(output, contrast, fine run)`, from `D - E[D]` at every fine run to `data`.
    """

    parts: Floats
    base: Floats
    data: Floats
    counts: Ints
    projections: Floats

    @classmethod
    def of(
        cls,
        differences: Sequence[Difference],
        runs: int,
        most: int,
        explicit: bool = False,
        without: Sequence[int] = (),
    ) -> Self:
        """From at most `most` of the `runs` fine runs, and none `without`. If `explicit`, `ρ` is not integrated out."""
        pieces = [_pieces(difference, runs, most, explicit, without) for difference in differences]
        parts, base, data, projections = (stack_padded(piece) for piece in zip(*pieces, strict=True))
        return cls(parts, base, data, np.array([len(piece[2]) for piece in pieces]), projections)

    def __call__(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        return log_density(theta, self.data, self.parts, self.base, self.counts)


def _pieces(
    d: Difference, runs: int, most: int, explicit: bool, without: Sequence[int]
) -> tuple[Floats, Floats, Floats, Floats]:
    used = d.informative[~np.isin(d.rows[d.informative], without)]
    used = used[evenly(len(used), most)]
    basis = contrasts(len(used), d.link.flat_offset and not explicit) @ np.eye(len(d.rows))[used]
    parts = d.at_runs * d.residual_mask[:, None, None] if explicit else d.at_runs
    if d.unpaired:
        parts = parts + d.passed_on
    lower = np.tri(len(basis), dtype=bool)
    return (
        (basis @ parts @ basis.T)[:, lower],
        (basis @ d.base @ basis.T)[lower],
        snap(basis @ (d.values - d.runs.terms @ d.link.multiplier_mean)),
        basis @ np.eye(runs)[d.rows],
    )


@_compiled
def log_density(
    theta: Floats, data: Floats, parts: Floats, base: Floats, counts: Ints
) -> tuple[Floats, Floats, Floats]:
    """Each output's Gaussian log density, and its gradients in `theta` and in `data`."""
    outputs, components = theta.shape
    density, by_theta, by_data = np.zeros(outputs), np.zeros(theta.shape), np.zeros(data.shape)
    packed = np.empty(base.shape[1])
    # Rows are padded to a multiple of four and handled whole, so that the inner loops vectorise.
    width = (data.shape[1] + 4) // 4 * 4
    table, inverse = np.empty((width, width)), np.empty((width, width))
    rows, weights = np.empty((4, width)), np.empty(width)
    for j in range(outputs):
        n = counts[j]
        size = n * (n + 1) // 2
        for t in range(size):
            packed[t] = base[j, t]
        for k in range(components):
            variance = theta[j, k]
            for t in range(size):
                packed[t] += variance * parts[j, k, t]
        table[:], t = 0.0, 0
        for a in range(n):
            table[a, n] = data[j, a]
            for b in range(a + 1):
                table[b, a] = packed[t]
                t += 1

        density[j], t = _invert(table, n, rows, inverse, weights), 0
        for a in range(n):
            by_data[j, a] = -weights[a]
            for b in range(a + 1):
                packed[t] = weights[a] * weights[b] - inverse[a, b]
                t += 1
            packed[t - 1] /= 2
        for k in range(components):
            total = 0.0
            for t in range(size):
                total += packed[t] * parts[j, k, t]
            by_theta[j, k] = total
    return density, by_theta, by_data


@_inlined
def _invert(table: Floats, n: int, rows: Floats, inverse: Floats, weights: Floats) -> float:
    """From the upper triangle of `[K, d]`, fill in `K⁻¹` and the weights `K⁻¹d`, and return the log density.

    It finds `K = L D Lᵀ` by elimination, four `rows` at a time. As a row is reached, its left part has become that row
    of `L⁻¹`. LAPACK is slower on matrices this small.
    """
    density, width = 0.0, len(weights)
    inverse[:], weights[:] = 0.0, 0.0
    for first in range(0, n, 4):
        stop, rows[:] = min(first + 4, n), 0.0
        for p in range(first, stop):
            i, pivot = p - first, table[p, p]
            density -= (np.log(2 * np.pi * pivot) + table[p, n] ** 2 / pivot) / 2
            reciprocal = 1 / pivot
            for b in range(width):
                rows[i, b] = table[p, b] * reciprocal
            rows[i, p] = reciprocal
            for a in range(p + 1, stop):
                factor, table[a, p] = table[p, a], 0.0
                for b in range(width):
                    table[a, b] -= factor * rows[i, b]
            for b in range(p + 1, stop):
                rows[i, b] = 0.0
        p, q, r, s = first, first + 1, first + 2, first + 3
        for a in range(stop, n):
            for b in range(first, stop):
                table[a, b] = 0.0
            _add_rows(table, a, rows, -table[p, a], -table[q, a], -table[r, a], -table[s, a])
        for i in range(stop - first):
            for b in range(stop, width):
                rows[i, b] = 0.0
            innovation = table[first + i, n]
            for b in range(width):
                weights[b] += innovation * rows[i, b]
        for a in range(stop):
            one, two = rows[0, a] * table[p, p], rows[1, a] * table[q, q]
            _add_rows(inverse, a, rows, one, two, rows[2, a] * table[r, r], rows[3, a] * table[s, s])
    return density


@_inlined
def _add_rows(target: Floats, a: int, rows: Floats, one: float, two: float, three: float, four: float) -> None:
    for b in range(target.shape[1]):
        target[a, b] += one * rows[0, b] + two * rows[1, b] + three * rows[2, b] + four * rows[3, b]
