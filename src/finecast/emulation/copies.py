"""Near-copies of an output, which are not new evidence."""

import numpy as np

from finecast.arrays import Floats, Ints, evenly

# Standardised outputs are near-copies if they differ by less than this, in root mean square.
COARSE_TOLERANCE = 0.01
DIFFERENCE_TOLERANCE = 0.05
COMPARED_RUNS = 128


def copy_groups(y: Floats, differences: Floats | None = None, apart: Ints | None = None) -> Ints:
    """A group number for each column of `y`, counting up in order of first appearance.

    Copies may be mirrored. Columns must also agree in `differences`, and those listed in `apart` stay alone.
    """
    y = np.nan_to_num(y[evenly(len(y), COMPARED_RUNS)])
    signs = np.where(np.cos(np.arange(len(y))) @ y < 0, -1, 1)
    marks = [y * signs / (COARSE_TOLERANCE * np.sqrt(len(y)))]
    if differences is not None and len(differences):
        known = np.isfinite(differences)
        mean = np.nansum(differences, axis=0) / np.maximum(known.sum(axis=0), 1)
        varying = np.nan_to_num(differences - mean) * signs
        size = np.linalg.norm(varying, axis=0) + 1e-6
        marks += [
            varying / (size * DIFFERENCE_TOLERANCE),
            np.log(size)[None] / DIFFERENCE_TOLERANCE,
            2.0 * known,
        ]
    if apart is not None:
        marks.append(2.0 * (1 + np.arange(y.shape[1]))[None] * np.isin(np.arange(y.shape[1]), apart))
    signatures = np.vstack(marks).T
    # Only columns that are close along one direction can be close at all.
    direction = np.sin(np.arange(signatures.shape[1]) ** 2 + 1)
    keys = signatures @ direction / np.linalg.norm(direction)
    groups, count = np.full(len(signatures), -1), 0
    for j in range(len(signatures)):
        if groups[j] < 0:
            near = np.flatnonzero((groups < 0) & (np.abs(keys - keys[j]) < 1))
            groups[near[np.linalg.norm(signatures[near] - signatures[j], axis=1) < 1]] = count
            count += 1
    return groups


def shares(groups: Ints) -> Floats:
    """Each output's share of its group."""
    return 1 / np.bincount(groups)[groups]
