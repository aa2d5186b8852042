"""The Bayes linear forecast of Craig, Goldstein, Rougier and Seheult (2001), which needs no posterior of the inputs."""

import numpy as np

from finecast.arrays import Floats, Ints, evenly
from finecast.data.region import Region
from finecast.fitting.fit import Fit
from finecast.fitting.points import Points
from finecast.inference.correction import History
from finecast.inference.metric import JITTER

LEAST_POINTS, POINTS_PER_MEASUREMENT = 1024, 4


def adjusted(history: History) -> Floats | None:
    """`(2, column)`: the mean and variance adjusted by the observations, with the inputs integrated out beforehand.

    There is none if nothing was observed.
    """
    measured, before, fit = history.measurements, history.target.before, history.fit
    if measured is None or before is None:
        return None
    count = max(LEAST_POINTS, POINTS_PER_MEASUREMENT * len(measured))
    if history.target.matched:
        # A match has used the observations already.
        fit, before = fit.holding_over(None), Region(fit.inputs).sample(count, np.random.default_rng(0))
    before = before[evenly(len(before), count)]
    past, future = measured.columns[measured.slots], history.columns
    columns, slots = np.unique(np.append(past, future), return_inverse=True)
    mean, sd = _moments(fit, before, columns)[:, :, slots]
    studied, size = np.searchsorted(history.studied, columns[slots]), (history.sizes**2).mean()
    z, y = slice(len(past)), slice(len(past), None)

    rest = sd.T @ sd / len(sd) * history.errors.correlation[np.ix_(studied, studied)]
    rest[z, z] += measured.noise + size * measured.systematic + np.diag(measured.least_sd**2)
    own = size if history.sized else 1
    shared = np.sqrt(size * own) * history.discrepancy.between(measured.names, history.names(future))
    centred = (mean - mean.mean(axis=0)) / np.sqrt(len(mean))
    among, total = centred[:, z].T @ centred[:, z], centred[:, z].T @ centred[:, z] + rest[z, z]
    units = np.sqrt(np.diag(total))[:, None] + 1e-150
    inverse = np.linalg.inv(total / units / units.T + JITTER * np.eye(len(past))) / units / units.T
    gain = inverse @ (centred[:, z].T @ centred[:, y] + rest[z, y] + shared)
    # The points that chose the gain flatter it, as in any regression.
    flattery = max(1 - (inverse * among).sum() / len(mean), 0.1) ** 2
    variance = ((centred[:, y] - centred[:, z] @ gain) ** 2).sum(axis=0) / flattery
    variance += np.diag(rest[y, y]) + own * history.discrepancy_sd(future) ** 2
    variance += (gain * (rest[z, z] @ gain - 2 * (rest[z, y] + shared))).sum(axis=0)
    return np.array([mean[:, y].mean(axis=0) + (measured.value - mean[:, z].mean(axis=0)) @ gain, variance.clip(0)])


def _moments(fit: Fit, x: Floats, columns: Ints) -> Floats:
    """`(2, point, column)`: the mean and sd in the outputs' own units."""
    found = np.empty((2, len(x), len(columns)))
    for rows, j, predictive in fit.predictives(Points.scaled(x, len(fit.outputs)), columns):
        found[:, rows, np.searchsorted(columns, j)] = predictive.moments()
    return found
