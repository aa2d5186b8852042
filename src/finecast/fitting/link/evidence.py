"""Everything that the link rests on but its variances: the coarse emulator and the fine runs."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finecast.arrays import Floats, evenly, snap
from finecast.data.pairing import fingerprints, first_at_place, twins
from finecast.emulation.copies import copy_groups, shares
from finecast.emulation.emulator import Emulator
from finecast.emulation.joint import ErrorCorrelation
from finecast.fitting.link.components import COMPONENTS
from finecast.fitting.link.difference import Difference
from finecast.fitting.link.features import Features, OutputLink
from finecast.pickling import get_field_values

REFERENCE_RUNS = 48
# Principal components smaller than this share of the first are mostly the coarse simulator's own noise.
LEAST_COMPONENT = 0.01
MAX_COMPONENTS = 30
# A noisy output shares its nugget with no other run, even at the same inputs.
_UNSHARED_PLACES = itertools.count(-1, -1)


@dataclass(frozen=True, eq=False)
class Evidence:
    """In standard units. `x`, `y` and `paired` are the fine runs and the coarse values there, or NaN.

    `rotation` takes the coarse outputs to the principal components that each link may draw on. If it is `quiet`,
    points stand for a noisy simulator's mean.
    """

    coarse: Emulator
    links: tuple[OutputLink, ...]
    components: tuple[str, ...]
    rotation: Floats
    x: Floats
    y: Floats
    paired: Floats
    quiet: bool = False

    __getstate__ = get_field_values

    @cached_property
    def coarse_errors(self) -> Floats:
        """The coarse emulator's held-out errors over their sds, `(run, output)`."""
        mean, variance = self.coarse.held_out()
        return (self.coarse.y - mean) / np.sqrt(variance)

    @cached_property
    def coarse_correlation(self) -> ErrorCorrelation:
        return ErrorCorrelation.estimate((self.coarse_errors, 1))

    def features(self, x: Floats, known: Floats, runs_first: bool = False) -> list[Features]:
        """Each output at points `x`, where `known` has coarse values that the user gave, or NaN.

        With `runs_first`, the fine runs come before the points.
        """
        run, coarse_run = twins(x, self.x), twins(x, self.coarse.x)
        unknown = np.isnan(known) | [link.skips for link in self.links]
        known = np.where(unknown, np.where((coarse_run >= 0)[:, None], self.coarse.y[coarse_run], np.nan), known)
        known[:, [link.noisy_coarse for link in self.links]] = np.nan
        own, run_place = len(self.x) + np.arange(len(x)), first_at_place(self.x)
        # At a fine run the link must see just what it saw when it was conditioned.
        x, place, twin = x.copy(), own.copy(), run[run >= 0]
        x[run >= 0], known[run >= 0], place[run >= 0] = self.x[twin], self.paired[twin], run_place[twin]
        if runs_first:
            x, known = np.vstack([self.x, x]), np.vstack([self.paired, known])
            place, own = np.append(run_place, place), np.arange(len(x))
        mean, variance, gradient = self.coarse.evaluate(x)
        coarse, sd = np.where(np.isnan(known), mean, known).T, np.sqrt(np.where(np.isnan(known), variance, 0)).T

        # The outputs' errors move the patterns. Each output takes the part that goes with its own error.
        rotation = self.rotation.transpose(1, 0, 2)
        moves = sd[:, :, None, None] * rotation[:, None]
        steps = self.coarse_correlation.times(moves)
        flat = (len(sd), len(x), rotation[0].size)
        covariance = moves.reshape(flat).transpose(1, 2, 0) @ steps.reshape(flat).transpose(1, 0, 2)
        patterns, steps[sd == 0] = np.tensordot(coarse.T, rotation, axes=1), 0
        plain, noisy = (place, np.ones(len(x))), (own, np.where(self.quiet & (own >= len(self.x)), 0.0, 1.0))
        return [
            Features(link, x, places, coarse[j], sd[j], gradient[:, j], patterns, covariance, steps[j], heard)
            for j, link in enumerate(self.links)
            for places, heard in [noisy if link.noise else plain]
        ]

    def foreseen(self, x: Floats, outputs: Iterable[int]) -> list[Features]:
        """Some outputs at points where both levels are yet to be run. The coarse emulator's mean counts as known."""
        mean, gradient = self.coarse.expect(x)
        patterns = np.tensordot(mean, self.rotation.transpose(1, 0, 2), axes=1)
        width, run = patterns[0].size, twins(x, self.x)
        no_error = np.broadcast_to(0.0, (len(x), width, width)), np.zeros_like(patterns), np.ones(len(x))
        place, unshared = fingerprints(x), np.fromiter(_UNSHARED_PLACES, np.int64, len(x))
        place[run >= 0] = first_at_place(self.x)[run[run >= 0]]
        return [
            Features(
                link, x, unshared if link.noise else place, mean[:, j], 0 * x[:, 0], gradient[:, j], patterns, *no_error
            )
            for j, link in ((j, self.links[j]) for j in outputs)
        ]

    def correlation_with_runs(self, j: int, at: Features) -> Floats:
        """Of output `j`'s coarse error, between some points and its fine runs."""
        d = self.differences[j]
        correlation = self.correlation(j, at, d.runs)
        if d.unpaired:
            # A point at a run has that run's error, even where it is the coarse simulator's noise.
            point, run = np.nonzero(at.place[:, None] == d.runs.place)
            correlation[point] = d.coarse_correlation[run]
        return correlation

    def correlation(self, j: int, a: Features, b: Features) -> Floats:
        """Of output `j`'s coarse error."""
        correlation, rows, columns = np.zeros((len(a), len(b))), a.coarse_sd > 0, b.coarse_sd > 0
        if rows.any() and columns.any():
            right, sds = b.x[columns], (a.coarse_sd[rows], b.coarse_sd[columns])
            covariance = self.coarse.covariance(j, right if a is b else a.x[rows], right, sds)
            correlation[np.ix_(rows, columns)] = covariance / np.outer(*sds)
        return np.clip(correlation, -1, 1)

    @cached_property
    def differences(self) -> tuple[Difference, ...]:
        spread = self.coarse.typical[0]
        spread = spread[evenly(len(spread), REFERENCE_RUNS)]
        everywhere = self.features(spread, np.full((len(spread), len(self.links)), np.nan), runs_first=True)
        components, differences = [COMPONENTS[name] for name in self.components], []
        for j, features in enumerate(everywhere):
            rows = np.flatnonzero(np.isfinite(self.y[:, j]))
            runs, reference = features.take(rows), features.take(slice(len(self.x), None))
            correlation = _semidefinite(self.correlation(j, runs, runs))
            differences.append(
                Difference(components, rows, runs, self.y[rows, j] - runs.coarse, correlation, reference)
            )
        return tuple(differences)


def _semidefinite(covariance: Floats) -> Floats:
    """Undo rounding: an accurate emulator's covariance is the small difference of two large ones."""
    if not covariance.any():
        return covariance
    lift = 2 * max(-np.linalg.eigvalsh(covariance)[0], 0) + 1e-11 * np.diag(covariance).max()
    return covariance + np.diag(lift * (np.diag(covariance) != 0))


def principal_rotation(y: Floats) -> Floats:
    """`(2, output, component)`: to principal components, plain and half whitened, each of total variance one."""
    y, weights = np.nan_to_num(y[evenly(len(y), 1000)]), np.sqrt(shares(copy_groups(y)))
    _, sizes, directions = np.linalg.svd(y * weights, full_matrices=False)
    kept = np.flatnonzero(sizes > LEAST_COMPONENT * sizes[0])[:MAX_COMPONENTS]
    sds = sizes[kept] / np.sqrt(len(y))
    scales = np.array([np.full(len(sds), np.linalg.norm(sds)), np.sqrt(sds * sds.sum())])
    return snap(weights[:, None] * directions[kept].T / scales[:, None])
