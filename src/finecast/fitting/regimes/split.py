"""A `Part` for outputs that jump: a fit for each of two regimes, mixed by the chance of being in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit

from finecast.arrays import Bools, Floats, Ints
from finecast.data.pairing import twins
from finecast.emulation.joint import Noise
from finecast.emulation.predictive import Predictive
from finecast.emulation.process import Process
from finecast.emulation.regimes.boundary import Boundary
from finecast.emulation.regimes.division import log_odds, regime_odds
from finecast.emulation.tails import Tail
from finecast.fitting.parts import Drawn, Mixture

if TYPE_CHECKING:
    from finecast.fitting.fit import Fit

# A regime this unlikely is dropped, since its emulator may be wild so far from its runs.
NEGLIGIBLE = 1e-6
END = np.array(0.975)


@dataclass(frozen=True, eq=False)
class Witness:
    """Tells a coarse run's regime, by the `processes` of one quantity: its outputs times `weights`, plus `offset`."""

    weights: Floats
    offset: float
    processes: tuple[Process, ...]

    def values(self, coarse: Floats) -> Floats:
        return coarse[:, self.weights != 0] @ self.weights[self.weights != 0] + self.offset


@dataclass(frozen=True, eq=False)
class Split:
    """Both `fits` have just these columns, whose standard units here are set by `centre` and `scale`.

    The fine runs `x` are on these `sides`. There is no `witness` unless the coarse runs have the two regimes too.
    """

    columns: Ints
    centre: Floats
    scale: Floats
    fits: tuple[Fit, ...]
    boundary: Boundary
    x: Floats
    sides: Bools
    witness: Witness | None

    def changed(self, change: Callable[[Fit], Fit]) -> Self:
        return replace(self, fits=tuple(map(change, self.fits)))

    def most_regimes(self) -> list[Fit]:
        """Those of the output that has the most."""
        names = [fit.outputs[inner.columns[0]] for fit in self.fits for inner in fit.splits] or [
            self.fits[0].outputs[0]
        ]
        return max(([own for fit in self.fits for own in fit.regimes(name)] for name in names), key=len)

    @cached_property
    def tail(self) -> Tail:
        """The heaviest shape at the narrowest width. Each regime's own width goes into its variances."""
        tails = {part.tail for fit in self.fits for part in fit.parts} or {Tail()}
        heaviest = min(tails, key=lambda own: own.degrees)
        narrowest = min(own.quantile(END) for own in tails)
        return replace(heaviest, scale=float(heaviest.scale * narrowest / heaviest.quantile(END)))

    @property
    def width(self) -> int:
        members = sum(fit.members for fit in self.fits)
        return sum(fit.width for fit in self.fits) + 3 * len(self.boundary.x) + 2 * members * len(self.columns)

    @cached_property
    def _units(self) -> Floats:
        """`(regime, 2, column)`: the shift and the factor from its standard units to these."""
        maps, scale = [fit.output_map for fit in self.fits], np.where(self.scale > 0, self.scale, 1)
        return np.array([[own.centre - self.centre, own.scale] for own in maps]) / scale

    def sorted(self, x: Floats, coarse: Floats) -> tuple[Floats, list[Floats]]:
        """Each point's chance of the second regime, and the known coarse values as each fit is to see them."""
        chances, known = self.boundary.chances(x, moved=True), [coarse, coarse]
        if self.witness and len(rows := np.flatnonzero(np.isfinite(values := self.witness.values(coarse)))):
            at, second = x[rows], np.full(len(x), np.nan)
            odds = regime_odds(self.witness.processes, at, values[rows]) + log_odds(self.boundary.chances(at))
            low, high = (self.boundary.moved_chances(at, side) for side in (False, True))
            chances[rows], second[rows] = low + expit(odds) * (high - low), odds > 0
            known = [np.where(second[:, None] == side, coarse, np.nan) for side in (0, 1)]
        elif self.witness:
            known = [np.full(coarse.shape, np.nan)] * 2
        run = twins(x, self.x)
        chances[run >= 0] = self.sides[run[run >= 0]]
        chances = np.where(np.minimum(chances, 1 - chances) < NEGLIGIBLE, chances.round(), chances)
        pairs = zip(known, self._units, strict=True)
        return chances, [(own - shift) / np.where(factor > 0, factor, np.nan) for own, (shift, factor) in pairs]

    def _rows(self, side: int, predictive: Predictive) -> Floats:
        """`(3, member, point)`: a regime's means, variances and weights."""
        shift, factor = self._units[side, :, predictive.output]
        sd_factor = factor * predictive.tail.quantile(END) / self.tail.quantile(END)
        return np.array([shift + factor * predictive.means, sd_factor**2 * predictive.variances, predictive.shares])

    def _mixed(self, each: list[Floats], chances: Floats) -> Mixture:
        for rows, chance in zip(each, (1 - chances, chances), strict=True):
            rows[2] *= chance
        return Mixture(*np.concatenate(each, axis=1))

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Mixture]:
        chances, known = self.sorted(x, coarse)
        found = [dict(fit.at_once(x, own, chosen)) for fit, own in zip(self.fits, known, strict=True)]
        for j in chosen.tolist():
            yield self._mixed([self._rows(side, own.pop(j)) for side, own in enumerate(found)], chances)

    def held_out(self) -> Iterator[Mixture]:
        """A run is left out of its own regime and of the boundary, but the regimes are not looked for again."""
        if not len(self.x):
            yield from (Mixture(*np.empty((3, 1, 0))) for _ in self.columns)
            return
        everything, unknown = np.arange(len(self.columns)), np.full((len(self.x), len(self.columns)), np.nan)
        fine = np.flatnonzero(self.boundary.moved)
        run = twins(self.x, self.boundary.x[fine])
        chances = np.where(run >= 0, self.boundary.held_out()[fine[run]], self.boundary.chances(self.x, moved=True))
        sources = [_rows_among(self.x, fit.inputs.encode(fit.fine_runs.points)) for fit in self.fits]
        others = [dict(fit.at_once(self.x, unknown, everything)) for fit in self.fits]
        owns = [{j: predictive for _, j, predictive in fit.held_out()} for fit in self.fits]
        for j in everything.tolist():
            each = []
            for side, source in enumerate(sources):
                rows, own = self._rows(side, others[side].pop(j)), self._rows(side, owns[side].pop(j))
                rows[:, :, source >= 0] = own[:, :, source[source >= 0]]
                each.append(rows)
            yield self._mixed(each, chances)

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        chances, known = self.sorted(x, coarse)
        second = self.boundary.draw(x, noise) < chances
        each = [fit.drawn(x, own, chosen, noise) for fit, own in zip(self.fits, known, strict=True)]

        def some(draws: slice, points: slice) -> Floats:
            units = self._units[:, :, chosen, None, None]
            low, high = (
                shift + factor * drawn(draws, points) for drawn, (shift, factor) in zip(each, units, strict=True)
            )
            return np.where(second[draws, points], high, low)

        return some


def _rows_among(x: Floats, some: Floats) -> Ints:
    """Each run's row among some of them, which are in the same order, or -1. Repeats keep their own."""
    rows = twins(x, some)
    if (rows >= 0).sum() == len(some):
        rows[rows >= 0] = np.arange(len(some))
    return rows
