"""Leaving a point out with all its repeats, since those would give it away."""

import numpy as np

from finecast.arrays import Floats
from finecast.data.pairing import first_at_place


def left_out_together(x: Floats, precision: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each run's error and variance without its point, from the runs' precision, and that times their values.

    Arrays may lead with other axes. Where the other runs leave a trend unknown, both are NaN.
    """
    place, (errors, variances) = first_at_place(x), np.empty((2, *weights.shape))
    for own in (np.flatnonzero(place == first) for first in np.unique(place)):
        sizes, axes = np.linalg.eigh(precision[..., own[:, None], own])
        sizes = np.where(sizes > 1e-13 * sizes[..., -1:], sizes, np.nan)
        errors[..., own] = np.matvec(axes, np.vecmat(weights[..., own], axes) / sizes)
        variances[..., own] = np.matvec(axes**2, 1 / sizes)
    return errors, variances
