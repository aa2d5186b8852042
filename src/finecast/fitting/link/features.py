"""What the link sees of one output at some points."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.emulation.trends import Trend

OFFSET, COARSE_RESIDUAL = "offset", "r0"


@dataclass(frozen=True, eq=False)
class OutputLink:
    """The fixed parts of one output's link. Its multipliers are the offset, each term, and `r0`.

    Attributes
    ----------
    relevance : how fast the residuals vary along each input; its length is 1.
    gradient_scale : the root mean square length of the coarse gradient.
    rough_share : the share of `r0` that the coarse runs do not predict, `κ`.
    noise : the variance among repeated fine runs; zero for a deterministic simulator.
    flat_offset : whether the offset has a flat prior.
    multiplier_mean, multiplier_root : the stated `E[ρ - 1]`, and a root of the stated `Var ρ`.
    noisy_coarse : whether the link is to the coarse simulator's mean, since single runs of it are far from that.
    skips : whether it is to a lower level than the other outputs', so that coarse values from the user are not of it.
    tilt : the factor that the fine runs put on each input's relevance.
    """

    trend: Trend
    relevance: Floats
    gradient_scale: float
    rough_share: float
    noise: float
    flat_offset: bool
    multiplier_mean: Floats
    multiplier_root: Floats
    noisy_coarse: bool = False
    skips: bool = False
    tilt: Floats | float = 1.0

    @property
    def multipliers(self) -> int:
        return len(self.trend.terms) + 2


@dataclass(frozen=True, eq=False)
class Features:
    """One row a point. Points with the same `place` share their nugget.

    Attributes
    ----------
    coarse, coarse_sd : the coarse value, and the emulator's doubt of it; zero where it is known.
    patterns : `(point, 2, component)`, principal components of every coarse output: as they are, where
        the first few rule, and half whitened, where the small ones count too.
    pattern_covariance : of the patterns' errors, flattened to `(point, pattern, pattern)`.
    pattern_step : how the patterns move when this output's coarse value is one sd too low.
    heard : one where the point has the nugget, and zero where the simulator's mean is wanted.
    """

    link: OutputLink
    x: Floats
    place: Ints
    coarse: Floats
    coarse_sd: Floats
    gradient: Floats
    patterns: Floats
    pattern_covariance: Floats
    pattern_step: Floats
    heard: Floats

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Ints | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[1:]})

    @cached_property
    def pattern_doubt(self) -> Floats:
        """`(point, 2)`: the variance of the patterns' errors that does not go with this output's own."""
        whole = np.einsum("pkk->pk", self.pattern_covariance).reshape(self.patterns.shape)
        return np.maximum((whole - self.pattern_step**2).sum(axis=2), 0)

    @cached_property
    def either_side(self) -> tuple[Self, Self]:
        """The same points with the coarse value one sd higher, and one sd lower."""
        return self._moved(1), self._moved(-1)

    def _moved(self, sds: float) -> Self:
        step = sds * self.coarse_sd
        moved = replace(self, coarse=self.coarse + step, patterns=self.patterns + sds * self.pattern_step)
        # Of the terms, only `r0` moves, so the costly properties are handed on.
        terms = np.column_stack([self.terms[:, :-1], self.terms[:, -1] + step])
        vars(moved).update(terms=terms, pattern_doubt=self.pattern_doubt, stretched=self.stretched)
        return moved

    @cached_property
    def terms(self) -> Floats:
        """The vector `g(x)` of (17): one, each term of the trend, and `r0`."""
        effects = self.link.trend.effects(self.x)
        return np.column_stack([np.ones(len(self)), effects, self.coarse - effects.sum(axis=1)])

    @cached_property
    def stretched(self) -> Floats:
        return self.x * self.link.relevance * self.link.tilt
