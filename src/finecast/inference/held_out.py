"""A fit's errors at runs that it did not see, as they would be at a point with no coarse run."""

from typing import NamedTuple

import numpy as np

from finecast.arrays import Floats, Ints, evenly
from finecast.data.pairing import MOST_ROUNDING, twins
from finecast.fitting.fit import Fit

MOST_COARSE_RUNS = 2000


class HeldOut(NamedTuple):
    """For some outputs, in standard units.

    Attributes
    ----------
    fine : `(run, output)`, each fine run's error over its sd, NaN where there is none.
    coarse : the same for coarse runs, signed as they reach the fine level.
    predicted : centred predictions at points all over the region.
    coarse_share : the share of each output's variance there that comes from the coarse emulator.
    """

    fine: Floats
    coarse: Floats
    predicted: Floats
    coarse_share: Floats


def held_out(fit: Fit, columns: Ints, x: Floats) -> HeldOut:
    """For the region that the points `x` are spread over."""
    (mean, sd), y = fit.moments(x, columns), fit.output_map.encode(fit.fine_runs.values)
    left_out = np.full((2, *y.shape), np.nan)
    for _, j, predictive in fit.held_out():
        left_out[:, :, j] = predictive.standard_moments()
    error, variance = (y - left_out[0])[:, columns], left_out[1][:, columns] ** 2
    predicted, coarse, share = mean - mean.mean(axis=0), np.zeros((0, len(columns))), np.zeros(len(columns))
    if fit.linked:
        evidence, linked = fit.linked.evidence, np.isin(columns, fit.through_link)
        own, known = np.searchsorted(fit.linked.columns, columns[linked]), np.full((len(x), len(fit.outputs)), np.nan)
        known[:, fit.linked.columns] = evidence.coarse.expect(x)[0]
        passed_on = linked * np.maximum((sd**2 - fit.moments(x, columns, known)[1] ** 2).mean(axis=0), 0)
        signs = np.where(np.vecdot(predicted.T, known[:, columns].T) < 0, -1, 1)
        coarse, sizes = np.zeros((2, len(evidence.coarse.x), len(columns)))
        coarse[:, linked] = np.nan_to_num(evidence.coarse_errors[:, own]) * signs[linked]
        variances = evidence.coarse.held_out()[1][:, own]
        sizes[:, linked] = np.nan_to_num(variances / np.nanmean(variances, axis=0))
        # A fine run's own coarse partner shows what the coarse emulator would have added there.
        partner, paired = twins(evidence.x, evidence.coarse.x, MOST_ROUNDING), np.zeros(error.shape, dtype=bool)
        paired[:, linked] = np.isfinite(evidence.paired[:, own])
        added = paired * passed_on * sizes[partner]
        error, variance = error + np.sqrt(added) * coarse[partner], variance + added
        coarse, share = coarse[evenly(len(coarse), MOST_COARSE_RUNS)], passed_on / (sd**2).mean(axis=0)
    fine = error / np.sqrt(variance)
    return HeldOut(fine[np.isfinite(fine).any(axis=1)], coarse, predicted, share)
