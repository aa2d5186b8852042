"""LU factors of the Jacobian: banded on narrow grids and sparse on wide ones."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from finecast_models.jit import compile_cached

from .equations import Entries

WIDEST_BAND = 110  # the band's cost grows as the square of its width


class Factors(NamedTuple):
    """A factorised matrix."""

    solve: Callable[[np.ndarray], np.ndarray]
    is_positive: bool  # whether the determinant is


def factorise(entries: Entries, shape: tuple[int, int]) -> Factors:
    """Factorise a Jacobian on a grid of this shape.

    Rows are not exchanged: each field's own block is diagonally dominant, and Newton's method mends rounding.
    """
    size, width = 2 * shape[0] * shape[1], 2 * shape[1] + 1
    if width <= WIDEST_BAND:
        band = _factorise_band(*entries, size, width)
        return Factors(partial(_solve_band, band), _has_positive_product(band[:, width]))
    matrix = csc_array((entries.value, (entries.row, entries.column)), shape=(size, size))
    try:
        sparse = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:  # singular
        return Factors(partial(np.full_like, fill_value=np.nan), is_positive=False)
    return Factors(sparse.solve, _has_positive_product(sparse.U.diagonal()))


def _has_positive_product(pivots: np.ndarray) -> bool:
    return bool(np.count_nonzero(pivots < 0) % 2 == 0)


@compile_cached(nogil=True, error_model="numpy", fastmath={"contract"})
def _factorise_band(row: np.ndarray, column: np.ndarray, value: np.ndarray, size: int, width: int) -> np.ndarray:
    """Row i of the result holds the entries (i, i - width) to (i, i + width) of both factors."""
    band = np.zeros((size, 2 * width + 1))
    for entry in range(len(value)):
        band[row[entry], width + column[entry] - row[entry]] += value[entry]
    # A copy of the pivot's row, and unsigned indices, let the compiler vectorise the inner loop.
    upper = np.empty(width)
    for i in range(size):
        inverse = 1 / band[i, width]
        for k in range(width):
            upper[k] = band[i, width + 1 + k]
        for below in range(1, min(width + 1, size - i)):
            multiplier = band[i + below, width - below] * inverse
            band[i + below, width - below] = multiplier
            target, start = np.uint64(i + below), np.uint64(width - below + 1)
            for k in range(np.uint64(width)):
                band[target, start + np.uint64(k)] -= multiplier * upper[np.uint64(k)]
    return band


@compile_cached(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _solve_band(band: np.ndarray, load: np.ndarray) -> np.ndarray:
    size, width = band.shape[0], band.shape[1] // 2
    padded = np.zeros(size + 2 * width)
    for i in range(size):
        total = load[i]
        for k in range(width):
            total -= band[i, np.uint64(k)] * padded[np.uint64(i + k)]
        padded[i + width] = total
    for i in range(size - 1, -1, -1):
        total = padded[i + width]
        for k in range(width + 1, 2 * width + 1):
            total -= band[i, np.uint64(k)] * padded[np.uint64(i + k)]
        padded[i + width] = total / band[i, width]
    return padded[width : width + size]
