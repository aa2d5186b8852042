"""The field's rock before any multiplier: twelve layers drawn from a fixed seed."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from .rock import Rock

SEED = 20
SHAPE = (16, 12, 12)
CELL_SIZE = (100.0, 100.0, 4.0)  # m
CREST = 2000.0  # m
LAYER_PERMEABILITY = (50, 110, 600, 70, 25, 60, 130, 30, 80, 450, 90, 40)  # geometric means, mD
STREAK_LAYERS = [2, 9]
LOWER_ZONE = slice(6, None)


@cache
def base_rock() -> Rock:
    """Log-normal permeability about each layer's mean, on a ridge that rises to the east."""
    # NumPy promises that RandomState's stream, unlike Generator's, is the same in every version.
    random = np.random.RandomState(SEED)

    def smooth_field(lengths: tuple[float, float, float]) -> np.ndarray:
        field = gaussian_filter(random.standard_normal(SHAPE), lengths)
        return (field - field.mean(axis=(0, 1))) / field.std(axis=(0, 1))

    horizontal = np.array(LAYER_PERMEABILITY) * np.exp(1.0 * smooth_field((2.0, 1.3, 0.3)))
    vertical = 0.03 * horizontal * np.exp(0.5 * smooth_field((1.5, 1.5, 0.0)))
    porosity = 0.2 + 0.025 * np.log(horizontal / 100) + 0.01 * smooth_field((1.5, 1.5, 0.5))
    east, north = np.linspace(0, 1, SHAPE[0])[:, None], np.linspace(-1, 1, SHAPE[1])
    top = CREST + 50 * (1 - east) ** 2 + 15 * north**2
    for shared in (top, porosity, horizontal, vertical):
        shared.setflags(write=False)
    return Rock(CELL_SIZE, top, porosity, horizontal, horizontal, vertical, compressibility=1.5e-4)
