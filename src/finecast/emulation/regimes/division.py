"""Runs in two regimes: sorting them, and testing whether an output really jumps between the two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats
from scipy.special import logit

from finecast.arrays import RESOLUTION, Bools, Floats, Ints, evenly
from finecast.emulation.emulator import Single
from finecast.emulation.families import squared_distances
from finecast.emulation.hyperparameters import by_likelihood
from finecast.emulation.kernels import AnyKernel
from finecast.emulation.learning import Form, learn, normal_crps
from finecast.emulation.process import Process
from finecast.emulation.regimes.boundary import Boundary
from finecast.emulation.regimes.steps import LEAST_SIDE, Steps
from finecast.emulation.trends import select_terms

LEARNING_RUNS, MOST_RUNS = 150, 1000
STEP_ROUNDS, SORTING_ROUNDS, CROSSINGS, HALVINGS = 3, 20, 40, 12
ROUGH_STEPS, BLENDED, CLEAN = 5, 1.8, 0.4
MOVED_RUNS, WORTH_MOVING, NEAR = 400, 6.0, 0.15
# A run that misses by many sds is odd, but not impossible. Nor is one on the wrong side of a boundary.
DEGREES, SUREST = 4, 1e-4


def emulated(x: Floats, y: Floats, inputs: Ints) -> Process:
    """A quick process, for judging runs by."""
    few, most = evenly(len(y), LEARNING_RUNS), evenly(len(y), MOST_RUNS)
    return learn(x[few], y[few], Form(inputs, quick=True)).process(x[most], y[most])


def held_out_crps(single: Single) -> float:
    return float(normal_crps(single.y, *single.held_out()).mean())


def single_crps(x: Floats, y: Floats, inputs: Ints) -> float:
    return held_out_crps(emulated(x[np.isfinite(y)], y[np.isfinite(y)], inputs))


def log_density(y: Floats, mean: Floats, variance: Floats) -> Floats:
    """Zero where there is no value."""
    return np.nan_to_num(stats.t.logpdf(y, DEGREES, mean, np.sqrt(variance + RESOLUTION**2)))


def regime_odds(processes: Sequence[Process], x: Floats, y: Floats) -> Floats:
    """The log likelihood ratio for the second regime."""
    first, second = (log_density(y, *process.evaluate(x)[:2]) for process in processes)
    return second - first


def log_odds(chances: Floats) -> Floats:
    return logit(chances.clip(SUREST, 1 - SUREST))


def stepped_sides(x: Floats, y: Floats, sides: Bools, inputs: Ints) -> tuple[Bools, float]:
    """After learning the smooth part beside the step and the step beside it, in turn; and their score."""
    height = float(y[sides].mean() - y[~sides].mean())
    few = evenly(len(y), LEARNING_RUNS)
    for round_ in range(STEP_ROUNDS):
        basis = select_terms(x, y - height * sides, inputs if round_ else inputs[:0]).basis(x)
        kernel = by_likelihood(x[few], np.column_stack([basis, sides])[few], y[few], inputs).kernel
        steps, before = Steps.of(x, y, basis, kernel), sides
        sides = steps.best(sides)
        height = steps.height(sides)
        if round_ and np.array_equal(sides, before):
            break
    return sides, steps.score(sides)


@dataclass(frozen=True, eq=False)
class Pair:
    """One output's process in each regime, and `moments[side, mean or variance, run]`, each without the run."""

    processes: tuple[Process, Process]
    moments: Floats

    @classmethod
    def of(cls, x: Floats, y: Floats, sides: Bools, inputs: Ints) -> Self | None:
        """None if a regime has too few values."""
        own = [np.flatnonzero(np.isfinite(y) & (sides == side)) for side in (False, True)]
        if min(map(len, own)) < LEAST_SIDE:
            return None
        first, second = (emulated(x[rows], y[rows], inputs) for rows in own)
        moments = np.array([process.evaluate(x)[:2] for process in (first, second)])
        for found, process, rows in zip(moments, (first, second), own, strict=True):
            found[:, rows[evenly(len(rows), MOST_RUNS)]] = process.held_out()
        return cls((first, second), moments)

    def log_odds(self, y: Floats) -> Floats:
        return log_density(y, *self.moments[1]) - log_density(y, *self.moments[0])

    def fitness(self, y: Floats, sides: Bools) -> float:
        return float(log_density(y, *np.where(sides, self.moments[1], self.moments[0])).sum())

    def crps(self, y: Floats, chances: Floats) -> Floats:
        """Of the mixture at each run (Grimit and others, 2006)."""
        weights, (means, variances) = np.array([1 - chances, chances]), self.moments.swapaxes(0, 1)
        within = (weights * normal_crps(y, means, variances)).sum(axis=0)
        apart = normal_crps(means[0], means[1], variances.sum(axis=0)) + np.sqrt(variances.sum(axis=0) / np.pi)
        return within - weights.prod(axis=0) * (apart - np.sqrt(variances / np.pi).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Division:
    """The `sides` of the runs `x`. `pair` is of the output `y` that showed the jump."""

    x: Floats
    y: Floats
    sides: Bools
    inputs: Ints
    boundary: Boundary
    pair: Pair

    @classmethod
    def of(cls, x: Floats, y: Floats, sides: Bools, inputs: Ints, kernel: AnyKernel | None = None) -> Self | None:
        """None if a regime has too few runs. Without a `kernel` for the boundary, one is roughly learnt."""
        if (pair := Pair.of(x, y, sides, inputs)) is None:
            return None
        boundary = Boundary.through(x, sides, kernel) if kernel else Boundary.learn(x, sides, inputs, steps=ROUGH_STEPS)
        return cls(x, y, sides, inputs, boundary, pair)

    def sorted(self) -> Self | None:
        """With each run in the regime that predicts it. None if that empties a regime, or they blend."""
        found: Self | None = self
        for round_ in range(SORTING_ROUNDS if len(self.x) <= MOVED_RUNS else STEP_ROUNDS):
            if found is None or (round_ and found.gap(found.pair)[1] < BLENDED):
                return None
            better = found.resorted()
            if np.array_equal(better, found.sides):
                break
            found = self.of(self.x, self.y, better, self.inputs, found.boundary.kernel)
        return found and replace(found, boundary=Boundary.learn(self.x, found.sides, self.inputs, self.boundary.kernel))

    def resorted(self) -> Bools:
        """Runs on the wrong side vouch for each other. So once none moves alone, groups of them may move."""
        if not np.array_equal(self.odds > 0, self.sides):
            return self.odds > 0
        for group in filter(len, self._groups()):
            sides = self.sides ^ np.isin(np.arange(len(self.y)), group)
            pair = Pair.of(self.x, self.y, sides, self.inputs)
            if pair and pair.fitness(self.y, sides) > self.pair.fitness(self.y, self.sides) + WORTH_MOVING:
                return sides
        return self.sides

    def _groups(self) -> Iterator[Ints]:
        """In each regime: the runs that the other predicts closely, and those on a step within it."""
        height = self.gap(self.pair)[0]
        for side, process in enumerate(self.pair.processes):
            rows = np.flatnonzero(self.sides == side)
            mean, variance = self.pair.moments[1 - side][:, rows]
            yield rows[(np.abs(self.y[rows] - mean) < NEAR * height) & (variance < (NEAR * height) ** 2)]
            if 2 * LEAST_SIDE <= len(rows) <= MOVED_RUNS:
                steps = Steps.of(process.x, process.y, process.terms.basis(process.x), process.kernel)
                if steps.score(part := steps.best()) > WORTH_MOVING:
                    smaller = part == (2 * part.sum() < len(part))
                    # A step that leads away from the other regime is a third one.
                    if np.median(np.abs(self.y[rows] - mean)[smaller]) < abs(steps.height(part)):
                        yield rows[smaller]

    @property
    def fitness(self) -> float:
        """The log density of the runs' values and sides, each given the rest."""
        return self.pair.fitness(self.y, self.sides) + self.boundary.sites.log_evidence

    def oriented(self) -> Self | None:
        """With the regime of the lower values first."""
        rising = self.y[self.sides].mean() >= self.y[~self.sides].mean()
        return self if rising else self.of(self.x, self.y, ~self.sides, self.inputs, self.boundary.kernel)

    def extended(self, x: Floats, y: Floats) -> Self | None:
        """To more runs, among which are its own."""
        if len(x) == len(self.x):
            return self
        sides = regime_odds(self.pair.processes, x, y) + log_odds(self.boundary.chances(x)) > 0
        found = self.of(x, y, sides, self.inputs, self.boundary.kernel)
        return found and found.sorted()

    @cached_property
    def chances(self) -> Floats:
        """Each run's chance of the side `True`, from its place alone."""
        return self.boundary.left_out_chances(self.x)

    @cached_property
    def crossings(self) -> Floats:
        """Points on the boundary, between the nearest runs of opposite sides."""
        levels = self.boundary.level(self.boundary.x)
        low, high = self.boundary.x[levels <= 0], self.boundary.x[levels > 0]
        if not len(low) or not len(high):
            return self.x[:0]
        stretch = self.boundary.kernel.relevance
        distances = squared_distances(low * stretch, high * stretch)
        nearest = np.flatnonzero(distances.argmin(axis=0)[distances.argmin(axis=1)] == np.arange(len(low)))
        nearest = nearest[evenly(len(nearest), CROSSINGS)]
        low, high = low[nearest], high[distances[nearest].argmin(axis=1)]
        for _ in range(HALVINGS):
            above = self.boundary.level(middle := (low + high) / 2)[:, None] > 0
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return np.stack([low, high]).mean(axis=0)

    def _gaps(self, pair: Pair) -> tuple[Floats, Floats]:
        """At each crossing, the jump and the sd of its error."""
        if not len(self.crossings):
            return np.zeros(1), np.ones(1)
        (low, low_variance, _), (high, high_variance, _) = (own.evaluate(self.crossings) for own in pair.processes)
        return np.abs(high - low), np.sqrt(low_variance + high_variance + RESOLUTION**2)

    def gap(self, pair: Pair) -> tuple[float, float]:
        """An output's typical jump at the boundary; and the same over the emulators' errors there."""
        gaps, sds = self._gaps(pair)
        return float(np.median(gaps)), float(np.median(gaps / sds))

    @property
    def is_clean(self) -> bool:
        """Whether it jumps all along the boundary, and every run is where its values put it."""
        gaps = self._gaps(self.pair)[0]
        return bool(gaps.min() > CLEAN * np.median(gaps) and np.array_equal(self.odds > 0, self.sides))

    @property
    def odds(self) -> Floats:
        return self.pair.log_odds(self.y) + log_odds(self.chances)

    def gain(self, y: Floats, pair: Pair) -> float:
        """The mixture's held-out CRPS over that of one process."""
        return float(np.nanmean(pair.crps(y, self.chances)) / single_crps(self.x, y, self.inputs))
