"""The chance of the observations given the inputs, with the emulator's errors and the discrepancy integrated out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from finecast.arrays import Floats, Ints
from finecast.data.region import Region
from finecast.inference.errors import Errors
from finecast.inference.measurements import Measurements, Misfit
from finecast.inference.metric import Metric

# The discrepancy's size takes the values at these normal scores of its prior, as each needs a factorisation.
SIZE_SCORES = np.linspace(-4.5, 4.5, 91)
# The correlation between many outputs' errors is only an estimate, so evidence that rests on it is discounted.
MOST_DISCOUNT = 2.0
_SCORES = np.linspace(-7, 7, 281)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A function of normal scores: the inputs', then the error scale's, then the discrepancy size's if it has a prior.

    Attributes
    ----------
    moments : the emulator's standard means and sds at scaled points.
    sd : its sds at typical points of the posterior, which set the shape of its errors.
    blur : the covariance that a sketch adds.
    """

    measurements: Measurements
    errors: Errors
    region: Region
    moments: Callable[[Floats], tuple[Floats, Floats]]
    sd: Floats
    blur: Floats | float
    size_prior: Any | None
    _metrics: dict[int, Metric] = field(default_factory=dict)

    def points(self, z: Floats) -> Floats:
        return self.region.inputs.from_scores(z[:, : self.region.dimensions])

    def error_scales(self, z: Floats) -> Floats:
        """The factor on the emulator's variance that makes its errors a multivariate Student t."""
        degrees = self.errors.degrees
        if np.isinf(degrees):
            return np.ones(len(z))
        table = np.log(degrees / stats.chi2.isf(ndtr(_SCORES), degrees))
        return np.exp(np.interp(z[:, self.region.dimensions], _SCORES, table))

    def _size_steps(self, z: Floats) -> Ints:
        if self.size_prior is None:
            return np.zeros(len(z), dtype=np.int64)
        return np.searchsorted((SIZE_SCORES[1:] + SIZE_SCORES[:-1]) / 2, z[:, -1])

    def sizes(self, z: Floats) -> Floats:
        """The factor on the discrepancy's sd."""
        return (
            np.ones(len(z)) if self.size_prior is None else self.size_prior.ppf(ndtr(SIZE_SCORES))[self._size_steps(z)]
        )

    def _metric(self, step: int) -> Metric:
        if step not in self._metrics:
            size = 1 if self.size_prior is None else self.size_prior.ppf(ndtr(SIZE_SCORES[step]))
            rest = self.measurements.noise + self.blur + size**2 * self.measurements.systematic
            self._metrics[step] = Metric.of(self.sd, self.errors.shape(self.measurements.slots), rest)
        return self._metrics[step]

    def _by_size(self, z: Floats, misfit: Misfit, measure: Callable[[Metric, Floats, Floats], Floats]) -> Floats:
        found, steps, scales = np.empty(len(z)), self._size_steps(z), self.error_scales(z)
        for step in np.unique(steps).tolist():
            metric, rows = self._metric(step), slice(None) if self.size_prior is None else steps == step
            found[rows] = measure(metric, misfit.residual[rows], metric.size(misfit.sd[rows]) * scales[rows])
        return found

    @cached_property
    def _weights(self) -> Floats:
        discount = MOST_DISCOUNT * (1 - 1 / self.errors.independent_outputs)
        if self.size_prior is None:
            return self._metric(0).tempering(discount)
        # Weights that changed with the discrepancy's size would reward a small one.
        weights = self._metric(len(SIZE_SCORES) // 2).tempering(discount)
        return np.full(len(weights), weights.mean())

    def __call__(self, z: Floats) -> Floats:
        density = partial(Metric.log_density, weights=self._weights)
        return self._by_size(z, self.measurements.misfit(*self.moments(self.points(z))), density)

    def squared_distances(self, z: Floats) -> Floats:
        return self._by_size(z, self.measurements.misfit(*self.moments(self.points(z))), Metric.squared_distance)
