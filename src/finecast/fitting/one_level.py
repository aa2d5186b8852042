"""The `Part` that uses fine runs alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from finecast.arrays import Floats, Ints
from finecast.emulation.emulator import Processes, Single
from finecast.emulation.joint import ErrorCorrelation, Noise, error_field
from finecast.emulation.kernels import AnyKernel
from finecast.emulation.process import Process
from finecast.emulation.sharing import map_outputs
from finecast.emulation.tails import Tail
from finecast.emulation.trends import Trend
from finecast.fitting.link.conditioning import Moments
from finecast.fitting.parts import Drawn, held_out_errors, ready, reweighted


@dataclass(frozen=True, eq=False)
class OneLevel:
    """For outputs that have no coarse values, or none that help. `members` are some of any `sampled` kernels.

    `relearnt[mean or variance, run, column]` is from learning some outputs again without each fold, and else NaN.
    """

    columns: Ints
    emulator: Processes
    trends: tuple[Trend, ...]
    tail: Tail
    members: tuple[tuple[AnyKernel, ...], ...] = ()
    relearnt: Floats | None = None
    sampled: xr.DataTree | None = None

    @property
    def emulators(self) -> list[tuple[Single, Trend]]:
        return list(zip(self.emulator.processes, self.trends, strict=True))

    def without_noise(self) -> Self:
        return replace(self, emulator=self.emulator.without_noise(np.ones(len(self.columns), dtype=bool)))

    @cached_property
    def mixtures(self) -> list[list[Process]]:
        """Sampled kernels carry their own doubt, so they need no widening for it. A warp is not sampled."""
        processes = self.emulator.processes
        return [
            [replace(own, kernel=kernel, learnt=own.learnt if kernel.factors[0].warp else 0) for kernel in kernels]
            if len(kernels) > 1
            else [own]
            for own, kernels in zip(processes, self.members or [()] * len(processes), strict=True)
        ]

    @property
    def width(self) -> int:
        return self.emulator.width + 2 * sum(map(len, self.members))

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments]:
        def one(j: int) -> Moments:
            return Moments(*np.stack([process.evaluate(x)[:2] for process in self.mixtures[j]], axis=1))

        return iter(list(map_outputs(one, chosen.tolist(), min(len(self.emulator.x), len(x)))))

    def held_out(self) -> Iterator[Moments]:
        for j, (mixture, rows) in enumerate(zip(self.mixtures, self.emulator.rows, strict=True)):
            found = np.full((2, len(mixture), len(self.emulator.x)), np.nan)
            each = Moments(*np.stack([process.held_out() for process in mixture], axis=1))
            found[:, :, rows] = reweighted(each, mixture[0].y) if len(mixture) > 1 else each
            if len(mixture) == 1 and self.relearnt is not None and np.isfinite(self.relearnt[0, :, j]).any():
                found[:, 0] = self.relearnt[:, :, j]
            yield Moments(*found)

    @cached_property
    def error_correlation(self) -> ErrorCorrelation:
        return ErrorCorrelation.estimate((held_out_errors(self.held_out(), self.emulator.y), 1))

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        found = self.error_correlation.white_noise(chosen, noise, len(x))
        stretches = self.tail.stretches(noise.draws, noise.shared)[:, None]
        for j, values, (means, variances) in zip(chosen.tolist(), found, self.predict(x, coarse, chosen), strict=True):
            members = noise.shared.permutation(max(noise.draws, len(means)))[: noise.draws] % len(means)
            for m in np.unique(members).tolist():
                own, emulator = members == m, replace(self.emulator, processes=(self.mixtures[j][m],))
                errors = error_field(emulator, 0, x, variances[m], values[own], noise.anchors)
                values[own] = means[m] + stretches[own] * errors
        return ready(found)
