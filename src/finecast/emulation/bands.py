"""How the size of an emulator's errors changes with the level of the output.

An output that rests on a limit in some runs is far easier there than elsewhere.
"""

import numpy as np

from finecast.arrays import Floats

RUNS_PER_BAND = 30
MAX_BANDS = 12
# The overall size counts as this many runs in each band.
OVERALL_WEIGHT = 10


def error_bands(fitted: Floats, squares: Floats, overall: float) -> tuple[Floats, Floats]:
    """Levels of the output and the mean of the squared held-out errors at each, for `numpy.interp`."""
    bands = np.array_split(np.argsort(fitted), np.clip(len(fitted) // RUNS_PER_BAND, 1, MAX_BANDS))
    if len(bands) < 3:
        return np.zeros(1), np.full(1, overall)
    sizes = [(squares[band].sum() + OVERALL_WEIGHT * overall) / (len(band) + OVERALL_WEIGHT) for band in bands]
    return np.array([np.median(fitted[band]) for band in bands]), np.array(sizes)
