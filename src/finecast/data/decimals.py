"""The decimal precision at which numbers were written."""

import numpy as np

from finecast.arrays import Bools, Floats, Ints

MAX_DIGITS = 15
# Noise does not repeat a value to this many digits.
CONCLUSIVE_DIGITS = 5
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


def count_significant_digits(values: Floats) -> Ints:
    """Return the fewest significant digits that represent each finite value, up to `MAX_DIGITS`. Zero has 1."""
    mantissas = np.abs(values) / 10.0 ** _compute_exponents(values)
    counts = np.full(np.shape(values), MAX_DIGITS)
    for count in range(MAX_DIGITS - 2, 0, -1):
        counts[np.abs(mantissas - np.round(mantissas, count - 1)) < 1e-14] = count
    return counts


def has_conclusive_digits(values: Floats) -> Bools:
    """Mark the values that are too precise to occur twice by chance. NaN is not."""
    return count_significant_digits(np.nan_to_num(values)) >= CONCLUSIVE_DIGITS


def compute_resolution(values: Floats) -> Floats:
    """Return the place value of each value's last significant digit, which is at most 1 below 10,000."""
    resolution = 10.0 ** (_compute_exponents(values) + 1 - count_significant_digits(values))
    return np.where(np.abs(values) < 10_000, np.minimum(resolution, 1), resolution)


def is_rounding(first: Floats, second: Floats) -> Bools:
    """Whether, element by element, one value is the other rounded to fewer digits or to single precision."""
    resolution = np.maximum(compute_resolution(first), compute_resolution(second))
    return np.abs(first - second) <= 0.51 * resolution + FLOAT32_EPSILON * np.abs(first)


def _compute_exponents(values: Floats) -> Floats:
    return np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))).clip(-300)
