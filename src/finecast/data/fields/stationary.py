"""A stationary covariance on a regular grid, applied and sampled by FFT without ever being formed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.special import gamma, kv

from finecast.arrays import Floats
from finecast.messages import say

COVARIANCES = ("exponential", "matern", "gaussian")
MOST_PERIODIC_CELLS, GROWTH = 2**25, 1.25
NOTICEABLE = 0.01


@dataclass(frozen=True)
class Stationary:
    """A correlation. `steps` are the cells' sides over the length scales.

    A periodic grid for sampling grows until it adds no more than `tolerance` to the variance, or has too many cells.
    """

    shape: tuple[int, ...]
    steps: tuple[float, ...]
    family: str
    smoothness: float
    tolerance: float = 0

    def by_lag(self, counts: Sequence[int]) -> Floats:
        """Between cells that are 0, 1, 2, ... apart along each axis."""
        squares = np.ix_(*((step * np.arange(count)) ** 2 for step, count in zip(self.steps, counts, strict=True)))
        distance = np.sqrt(sum(squares))
        if self.family != "matern":
            return np.exp(-distance if self.family == "exponential" else -(distance**2) / 2)
        nu = self.smoothness
        r = np.maximum(np.sqrt(2 * nu) * distance, 1e-12)
        return np.where(distance > 0, 2 ** (1 - nu) / gamma(nu) * r**nu * kv(nu, r), 1)

    def _spectrum(self, halves: Sequence[int]) -> Floats:
        """The eigenvalues on a periodic grid with twice these sides, laid out as `rfftn` has them."""
        spectrum = fft.dctn(self.by_lag([half + 1 for half in halves]), type=1)
        mirrored = [np.r_[0 : half + 1, half - 1 : 0 : -1] for half in halves[:-1]]
        return spectrum[np.ix_(*mirrored, np.arange(halves[-1] + 1))]

    @cached_property
    def _exact(self) -> Floats:
        return self._spectrum([fft.next_fast_len(n, real=True) for n in self.shape])

    @cached_property
    def _root(self) -> Floats:
        halves, spectrum = [fft.next_fast_len(n, real=True) for n in self.shape], self._exact
        while (added := float(np.maximum(-spectrum, 0).mean())) > self.tolerance:
            # The sides that are shortest in length scales are those that wrap round too soon.
            reach = GROWTH * min(half * step for half, step in zip(halves, self.steps, strict=True))
            wanted = np.maximum(halves, np.ceil(reach / np.array(self.steps))).astype(int).tolist()
            if np.prod(2.0 * np.array(wanted)) > MOST_PERIODIC_CELLS:
                break
            spectrum = self._spectrum(halves := [fft.next_fast_len(half, real=True) for half in wanted])
        if added > NOTICEABLE:
            say(f"The length scale is long for so large a grid, so the omitted modes gain up to {added:.1%} of sd².")
        return np.sqrt(np.maximum(spectrum, 0))

    def times(self, values: Floats) -> Floats:
        """The correlation matrix times a field."""
        return self._filtered(values, self._exact)

    def sample(self, rng: np.random.Generator) -> Floats:
        return self._filtered(rng.standard_normal(_sides(self._root)), self._root)

    def _filtered(self, values: Floats, spectrum: Floats) -> Floats:
        whole = fft.irfftn(fft.rfftn(values, _sides(spectrum)) * spectrum, _sides(spectrum))
        return whole[tuple(map(slice, self.shape))].copy()


def _sides(spectrum: Floats) -> tuple[int, ...]:
    return (*spectrum.shape[:-1], 2 * (spectrum.shape[-1] - 1))
