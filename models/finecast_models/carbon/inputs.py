"""The checks on the permeability and the dimensionless numbers."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

FEWEST_CELLS, MOST_CELLS = 8, 200  # along each side


def checked_permeability(permeability: ArrayLike) -> np.ndarray:
    """The field as a contiguous array of floats, if it is 2-D, of a usable size, finite and positive."""
    try:
        given = np.asarray(permeability)
    except ValueError as error:
        raise ValueError("permeability must be a 2-D array, with rows of equal length") from error
    if given.dtype.kind not in "iuf":
        raise ValueError(f"permeability must hold real numbers, not {given.dtype}")
    if given.ndim != 2:
        raise ValueError(f"permeability must be 2-D (depth, x), not of shape {given.shape}")
    if min(given.shape) < FEWEST_CELLS or max(given.shape) > MOST_CELLS:
        raise ValueError(
            f"permeability of shape {given.shape} is too {'small' if min(given.shape) < FEWEST_CELLS else 'large'}; "
            f"each side needs {FEWEST_CELLS} to {MOST_CELLS} cells"
        )
    field = np.ascontiguousarray(given, dtype=float)
    for is_valid, requirement in ((np.isfinite(field), "finite"), (field > 0, "positive (K, not its log)")):
        if not is_valid.all():
            i, j = np.argwhere(~is_valid)[0]
            raise ValueError(f"permeability must be {requirement}, but is {field[i, j]:g} at [{i}, {j}]")
    return field


def checked_number(name: str, value: float) -> float:
    """The value as a float, if it is finite and positive."""
    if not isinstance(value, Real) or not math.isfinite(value) or value <= 0:
        raise ValueError(f"{name} must be a finite, positive number, not {value!r}")
    return float(value)
