"""Limits that outputs rest on, such as a well's least pressure. A smooth emulator blurs the jump in their CDFs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, softmax

from finecast.arrays import Floats, Ints
from finecast.fitting.fit import Fit

# In standard units, a run this near the extreme is at it.
TOLERANCE = 1e-3
LEAST_RUNS, LEAST_COARSE_SHARE = 3, 0.03
REACHES, USUAL_REACH, REACH_SD = np.linspace(0, 4, 81), 1.3, 0.8
# The runs fix the reach on average, and it varies from place to place by this sd.
REACH_VARIES = 0.4


@dataclass(frozen=True)
class Limit:
    """A standard `value`, with the output on one `side` (1 is above). `below` is the CDF of the reach at `REACHES`.

    A draw that comes within the reach of the limit, counted in the emulator's sds, rests on it.
    """

    value: float
    own_value: float
    side: int
    below: Floats

    def holds(self, standard: Floats, sd: Floats, chances: Floats) -> np.ndarray:
        """`chances` are uniform numbers, which choose the reach."""
        return self.side * (standard - self.value) <= np.interp(chances, self.below, REACHES) * sd


def limits(fit: Fit, columns: Ints) -> list[list[Limit]]:
    """Each output's: none, one or two. The reach is learnt from which fine runs, each left out, rest there."""
    y = fit.output_map.encode(fit.fine_runs.values)
    sides = {j: [side for side in (1, -1) if _rests(side * y[:, j], side * _coarse(fit, j))] for j in columns.tolist()}
    # Regimes and chained quantities make their own jumps.
    sides |= {j: [] for j in (columns if fit.derived else np.intersect1d(columns, fit.jumping)).tolist()}
    found: dict[int, list[Limit]] = {j: [] for j in sides}
    for _, j, predictive in fit.held_out() if any(sides.values()) else ():
        mean, sd = predictive.standard_moments()
        for side in sides.get(j, ()):
            run, seen = np.nanargmin(side * y[:, j]), np.isfinite(y[:, j] + mean + sd)
            away, resting = side * (mean - y[run, j]) / sd, np.abs(y[:, j] - y[run, j]) <= TOLERANCE
            fitted = log_ndtr((np.where(resting, 1, -1) * (REACHES[:, None] - away))[:, seen]).clip(-8).sum(axis=1)
            weights = softmax(fitted - (REACHES - USUAL_REACH) ** 2 / (2 * REACH_SD**2))
            weights = softmax(-((REACHES[:, None] - REACHES) ** 2) / (2 * REACH_VARIES**2), axis=0) @ weights
            found[j].append(Limit(y[run, j], fit.fine_runs.values[run, j], side, np.cumsum(weights)))
    return list(found.values())


def _coarse(fit: Fit, output: int) -> Floats:
    if fit.linked is None or output not in fit.linked.columns:
        return np.empty(0)
    return fit.linked.evidence.coarse.y[:, np.searchsorted(fit.linked.columns, output)]


def _rests(fine: Floats, coarse: Floats) -> bool:
    """Whether the least fine value is shared by several runs, or by many coarse ones that go no lower."""
    fine, coarse = (np.sort(values[np.isfinite(values)]) for values in (fine, coarse))
    if len(fine) and len(coarse) and abs(fine[0] - coarse[0]) <= TOLERANCE:
        return _piled(coarse, max(LEAST_RUNS, LEAST_COARSE_SHARE * len(coarse))) or _piled(fine, LEAST_RUNS)
    return _piled(fine, max(LEAST_RUNS, len(fine) / 8))


def _piled(ordered: Floats, least: float) -> bool:
    """Rounded values, and those of a grid, tie everywhere. A limit has far more ties than the values between."""
    ties = np.searchsorted(ordered, ordered + TOLERANCE, side="right") - np.searchsorted(ordered, ordered - TOLERANCE)
    if len(ordered) < least or not least <= ties[0] < len(ordered):
        return False
    return bool(ties[0] > 2 * np.median(np.append(ties[ties[0] : len(ties) - ties[-1]], 1)))
