"""Makes the rock at both levels: `python -m finecast_models.opm.rock` writes `coarse.inc` and `fine.inc`."""

import textwrap

import numpy as np
from scipy.ndimage import gaussian_filter

from finecast_models.opm import FOLDER

SHAPE, CELL, THICKNESS = (12, 12, 20), 120.0, 36.0  # layers, rows, columns; metres
LAYER_PERMEABILITIES = np.array([90, 320, 60, 180, 15, 240, 130, 40, 400, 70, 150, 30])  # mD


def rock(layers: int) -> dict[str, np.ndarray]:
    """Layers are averaged: in series for the vertical permeability, and otherwise side by side."""
    noise = gaussian_filter(np.random.default_rng(2008).standard_normal(SHAPE), (0.6, 1.5, 2.5))
    permeability = LAYER_PERMEABILITIES[:, None, None] * np.exp(0.6 * noise / noise.std())
    grouped = permeability.reshape(layers, -1, *SHAPE[1:])
    row, column = np.indices(SHAPE[1:])
    return {
        "DX": np.full(grouped[:, 0].shape, CELL),
        "DY": np.full(grouped[:, 0].shape, CELL),
        "DZ": np.full(grouped[:, 0].shape, THICKNESS / layers),
        # A ridge along the middle rows, which rises to the east.
        "TOPS": 2000 + 3.0 * (19 - column) + 0.8 * (row - 5.5) ** 2,
        "PERMX": grouped.mean(axis=1),
        "PERMZ": 0.1 / (1 / grouped).mean(axis=1),
        "PORO": (0.1 + 0.045 * np.log10(grouped)).mean(axis=1),
    }


def as_keywords(arrays: dict[str, np.ndarray]) -> str:
    def values(array: np.ndarray) -> str:
        if np.ptp(array) == 0:
            return f"{array.size}*{array.flat[0]:g}"
        return textwrap.fill(" ".join(f"{value:.{5 if array.max() > 1999 else 3}g}" for value in array.flat), 110)

    return "".join(f"{name}\n{values(array)} /\n" for name, array in arrays.items())


if __name__ == "__main__":
    for level, count in {"coarse": 2, "fine": SHAPE[0]}.items():
        (FOLDER / f"{level}.inc").write_text("-- Written by rock.py\n" + as_keywords(rock(count)))
