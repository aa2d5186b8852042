"""From the emulator's errors to values of a forecast: the discrepancy is added, and history corrects both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.data.covariances import Covariance, CovarianceLike, read_covariance
from finecast.fitting.fit import Fit
from finecast.inference.errors import Errors
from finecast.inference.measurements import Measurements, Misfit
from finecast.inference.metric import Metric
from finecast.inference.targets import Target
from finecast.messages import DataError, listed, say

# Up to this many outputs, the errors of all are studied, so that no forecast depends on which others are asked for.
MOST_STUDIED = 500


class Correction(NamedTuple):
    """Over `(column, point)`. An emulator's error `e`, in standard units, becomes `shift + stretch · e`.

    The discrepancy, in the output's own units, is then `bias + slope · e + spread · n`, for a standard normal `n`.
    """

    shift: Floats
    stretch: Floats
    bias: Floats
    slope: Floats
    spread: Floats


@dataclass(frozen=True, eq=False)
class History:
    """What bears on the forecast `columns` besides the emulator. A posterior's learnt size scales those `sized`."""

    fit: Fit
    target: Target
    columns: Ints
    measurements: Measurements | None
    discrepancy: Covariance
    sized: bool

    @classmethod
    def read(cls, fit: Fit, target: Target, columns: Ints, discrepancy: CovarianceLike | bool | None) -> Self:
        measured, none = target.measurements, Covariance.independent((), np.empty(0))
        if discrepancy is None or discrepancy is False:
            return cls(fit, target, columns, measured, none, False)
        if discrepancy is True:
            if measured is None or not measured.discrepancy.matrix.any():
                raise DataError("discrepancy=True needs over= to be a match or a posterior that was made with one.")
            return cls(fit, target, columns, measured, measured.discrepancy, True)
        given = read_covariance(discrepancy, fit.outputs, "discrepancy")
        if measured is None:
            return cls(fit, target, columns, None, given, False)
        now = replace(measured, discrepancy=given.over(measured.discrepancy))
        differing = ~np.isclose(now.systematic, measured.systematic, rtol=0.01, atol=0).all(axis=0)
        if differing.any():
            say(
                f"{target.name.capitalize()} was made with another discrepancy than this for "
                f"{listed(dict.fromkeys(np.array(measured.names)[differing]))}. Give both the same one."
            )
        sized = not differing.any() and any(name in given.outputs for name in measured.names)
        return cls(fit, target, columns, now, given, sized)

    def names(self, columns: Ints) -> list[str]:
        return [self.fit.outputs[j] for j in columns]

    def discrepancy_sd(self, columns: Ints) -> Floats:
        return np.sqrt(self.discrepancy.variances(self.names(columns)))

    @cached_property
    def sizes(self) -> Floats:
        """At each point, the factor on the sd of the measurements' discrepancy."""
        posterior = self.target.posterior
        return posterior.discrepancy_size if posterior else np.ones(len(self.target.points))

    @cached_property
    def source(self) -> Fit:
        """What errors are drawn from. A posterior's `error_scale` is itself what makes their tails heavy."""
        return self.fit.without_tails() if self.target.posterior and self.measurements else self.fit

    def widening(self, columns: Ints, prob: float) -> tuple[Floats, Floats]:
        """The factors that take the source's sds to the fit's, and its errors to their full size."""
        if self.source is self.fit:
            return np.ones(len(columns)), np.array([self.fit.tail(j).widening(prob) for j in columns.tolist()])
        included = np.array([self.fit.tail_in_sd(j) for j in columns.tolist()])
        return included, included * self.errors.scale[np.searchsorted(self.studied, columns)]

    @cached_property
    def studied(self) -> Ints:
        assert self.measurements is not None
        if len(self.fit.outputs) <= MOST_STUDIED:
            return np.arange(len(self.fit.outputs))
        return np.union1d(self.columns, self.measurements.columns)

    @cached_property
    def errors(self) -> Errors:
        before = self.target.before
        return Errors.of(self.fit, self.studied, self.target.points.x if before is None else before)

    @cached_property
    def _misfit(self) -> Misfit:
        assert self.measurements is not None
        return self.measurements.misfit(*self.fit.moments(self.target.points.x, self.measurements.columns))

    def correction(self, columns: Ints, sd: Floats) -> Correction:
        """For some of the columns, whose standard sds at the target's points are `sd[column, point]`."""
        measured, posterior, own = self.measurements, self.target.posterior, self.discrepancy_sd(columns)[:, None]
        spread, zero = own * (self.sizes if self.sized else np.ones(sd.shape[1])), np.zeros(sd.shape)
        shared = self.discrepancy.between(self.names(columns), measured.names if measured else ())
        if measured is None or not (posterior or shared.any()):
            return Correction(zero, zero + 1, zero, zero, spread)
        error_scale = posterior.error_scale if posterior else np.ones(sd.shape[1])
        scale = self.errors.scale[np.searchsorted(self.studied, columns), None]
        error, discrepancy, error_told, both_told, discrepancy_told, pooled = self._told(
            columns, shared / np.where(own > 0, own, 1), error_scale
        )
        left = np.sqrt(np.maximum(1 - error_told, 1e-12))
        along = -both_told / left
        across = np.sqrt(np.maximum(1 - discrepancy_told - along**2, 0))
        size = error_scale * pooled
        return Correction(
            sd * scale * size * error, size * left, spread * discrepancy, spread * along / sd / scale, spread * across
        )

    def _told(self, columns: Ints, shared: Floats, error_scale: Floats) -> Floats:
        """For an emulator error and a discrepancy of unit variance: their means given the misfit, and the variance,
        covariance and variance that it resolves. `shared` is that discrepancy's covariance with the measured ones.
        Last is the sd that this assumes of a measured output's error, over its own.

        A match's points are not weighted by their misfit, so there it says nothing of the emulator's errors.
        """
        measured, misfit = self.measurements, self._misfit
        assert measured is not None
        past, future = (np.searchsorted(self.studied, each) for each in (measured.columns[measured.slots], columns))
        usual = np.sqrt((misfit.sd**2).mean(axis=0)) * self.errors.scale[past]
        alike = self.errors.correlation[np.ix_(future, past)] * usual * bool(self.target.posterior)
        found, (own, seen) = np.ones((6, len(columns), len(error_scale))), np.nonzero(future[:, None] == past)
        for size in np.unique(self.sizes):
            metric = Metric.of(misfit.sd, self.errors.shape(past), measured.noise + size**2 * measured.systematic)
            rows, a, b = self.sizes == size, alike @ metric.basis, size * shared @ metric.basis
            factor = metric.size(misfit.sd[rows]) * error_scale[rows] ** 2
            precision, root = 1 / metric.variances(factor).T, np.sqrt(factor)
            weights = (misfit.residual[rows] @ metric.basis).T * precision
            told = factor * (a**2 @ precision), root * (a * b @ precision), b**2 @ precision
            found[:5, :, rows] = root * (a @ weights), b @ weights, *told
            if self.target.posterior:
                assumed = np.outer(usual / self.errors.scale[past], root / error_scale[rows])
                found[5][np.ix_(own, rows)] = (assumed / misfit.sd[rows].T)[seen]
        return found
