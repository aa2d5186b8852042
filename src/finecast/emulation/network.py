"""An `Emulator` that all the outputs share: the mean of a few small networks, each trained without a fold of runs."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from finecast.arrays import RESOLUTION, Bools, Floats, Ints, chunks, evenly
from finecast.data.pairing import first_at_place
from finecast.data.runs import separate_repeats
from finecast.emulation.bands import error_bands
from finecast.emulation.copies import copy_groups, shares
from finecast.emulation.emulator import Column, Evaluation
from finecast.emulation.families import squared_distances
from finecast.emulation.kernels import Kernel
from finecast.emulation.layers import Layers, Schedule, train
from finecast.emulation.sharing import map_outputs

MEMBERS, TRAINED_TOGETHER = 6, 3
WIDTHS = (96, 96, 96, 96)
STEPS_PER_RUN, LEAST_STEPS, MOST_STEPS = 2, 4000, 16_000
# For up to this many runs. More runs need less of both.
USUAL_RUNS, DECAY, SPARSITY = 1000, 0.35, 0.03
# A gradient costs a pass for each input, and the link needs only its direction.
GRADIENT_MEMBERS = 2
# Scaled inputs times this have unit variance.
UNIT = 3**0.5
PROBES = 100
AT_ONCE = 2**17
# Its own error is the small difference of two estimates, so noise is given no more than this share of the whole.
MOST_NOISE = 0.9


@dataclass(frozen=True, eq=False)
class Network:
    """`fold[run]` is the member that did not see the run, or -1 if none saw it.

    `used` are the inputs that it takes. `silenced` is each output's share of its variance that is left out as noise.
    """

    x: Floats
    y: Floats
    used: Ints
    layers: Layers
    fold: Ints
    silenced: Floats | float = 0.0

    @classmethod
    def learn(cls, x: Floats, y: Floats, used: Ints) -> Self:
        groups = [list(range(MEMBERS))[part] for part in chunks(MEMBERS, TRAINED_TOGETHER)]
        layers = Layers.join(list(map_outputs(partial(_trained, x, y, used), groups, len(x))))
        return cls(x, y, used, layers, _folds(x))

    def with_runs(self, x: Floats, y: Floats) -> Self:
        """With more runs after its own, which it has not learnt from."""
        return type(self)(x, y, self.used, self.layers, np.append(self.fold, np.full(len(x) - len(self.x), -1)))

    def without_noise(self, outputs: Bools) -> Self:
        shares = separate_repeats(self.x, self.y)[0] / np.nanmean(self._held_out_variance, axis=0)
        return replace(self, silenced=np.maximum(self.silenced, outputs * np.minimum(shares, MOST_NOISE)))

    @property
    def typical(self) -> tuple[Floats, Floats]:
        return self.x, self.y

    def kernel(self, output: int) -> Kernel:
        return self._kernels[output]

    @property
    def width(self) -> int:
        return self.y.shape[1] * (self.x.shape[1] + 2)

    def single(self, output: int) -> Column:
        return Column(self, output)

    def _members(self, x: Floats) -> Floats:
        parts = [self.layers(UNIT * x[rows][:, self.used]) for rows in chunks(max(len(x), 1), 256)]
        return np.concatenate(parts, axis=1, dtype=float)

    def _gradient(self, x: Floats) -> Floats:
        gradient = np.zeros((len(x), x.shape[1], self.y.shape[1]))
        for rows in chunks(len(x), AT_ONCE // (len(self.used) * WIDTHS[0])):
            slopes = sum(self.layers.jacobian(UNIT * x[rows][:, self.used], m) for m in range(GRADIENT_MEMBERS))
            gradient[rows, self.used] = slopes * UNIT / GRADIENT_MEMBERS
        return gradient.mT

    def expect(self, x: Floats) -> tuple[Floats, Floats]:
        return self._members(x).mean(axis=0), self._gradient(x)

    def evaluate(self, x: Floats) -> Evaluation:
        """The variance is that of held-out errors, or more where the members disagree or the runs end."""
        members = self._members(x)
        mean = members.mean(axis=0)
        usual = self._usual_variance(mean) * (1 - self.silenced)
        beyond = np.maximum(self.x.min(axis=0) - x, 0) + np.maximum(x - self.x.max(axis=0), 0)
        variance = np.maximum(usual, usual / 2 + members.var(axis=0, ddof=1)) + beyond**2 @ self._slopes.T**2
        return Evaluation(mean, variance, self._gradient(x))

    def covariance(self, output: int, a: Floats, b: Floats, sds: tuple[Floats, Floats]) -> Floats:
        return self._kernels[output](a, b) * np.outer(*sds)

    def held_out(self) -> tuple[Floats, Floats]:
        return self._held_out, self._held_out_variance

    @cached_property
    def _held_out(self) -> Floats:
        mean = np.empty_like(self.y)
        for rows in chunks(len(mean), 2048):
            members, fold = self._members(self.x[rows]), self.fold[rows]
            mean[rows] = np.where(fold[:, None] < 0, members.mean(axis=0), members[fold, np.arange(len(fold))])
        return np.where(np.isnan(self.y), np.nan, mean)

    @cached_property
    def _held_out_variance(self) -> Floats:
        return self._usual_variance(self._held_out)

    @cached_property
    def _bands(self) -> list[tuple[Floats, Floats]]:
        bands = []
        for fitted, y in zip(self._held_out.T, self.y.T, strict=True):
            squares = (y - fitted)[np.isfinite(y)] ** 2 + RESOLUTION**2
            bands.append(error_bands(fitted[np.isfinite(y)], squares, float(squares.mean())))
        return bands

    def _usual_variance(self, mean: Floats) -> Floats:
        return np.column_stack([np.interp(own, *bands) for own, bands in zip(mean.T, self._bands, strict=True)])

    @cached_property
    def _slopes(self) -> Floats:
        """`(output, input)`: the root mean square gradient."""
        return np.sqrt((self._gradient(self.x[evenly(int((self.fold >= 0).sum()), PROBES)]) ** 2).mean(axis=0))

    @cached_property
    def _kernels(self) -> list[Kernel]:
        """Errors are alike over about the gap between runs, measured along the inputs that move the output."""
        x, kernels = self.x[self.fold >= 0], []
        for slopes in self._slopes + 1e-9 * np.isin(np.arange(x.shape[1]), self.used):
            gaps = squared_distances(x[evenly(len(x), PROBES)] * slopes, x * slopes)
            gap = np.sqrt(np.median(np.where(gaps > 0, gaps, np.inf).min(axis=1)))
            kernels.append(Kernel("matern52", slopes / gap, 0.0))
        return kernels


def trial_errors(x: Floats, y: Floats, used: Ints) -> Floats:
    """One member's errors at the runs that it did not see, and NaN at the rest."""
    errors = y - _trained(x, y, used, [0])(UNIT * x[:, used])[0]
    return np.where(_folds(x)[:, None] == 0, errors, np.nan)


def _folds(x: Floats) -> Ints:
    """Repeats of a run are held out together."""
    return np.random.default_rng(0).permutation(len(x))[first_at_place(x)] % MEMBERS


def _trained(x: Floats, y: Floats, used: Ints, members: list[int]) -> Layers:
    steps, ease = int(np.clip(STEPS_PER_RUN * len(x), LEAST_STEPS, MOST_STEPS)), min(USUAL_RUNS / len(x), 1)
    schedule, fold = Schedule(WIDTHS, steps, DECAY * ease, SPARSITY * ease), _folds(x)
    rows = [np.flatnonzero(fold != member) for member in members]
    return train(UNIT * x[:, used], y, shares(copy_groups(y)), rows, members, schedule)
