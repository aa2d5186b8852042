"""A fit's emulator of a lower level, as a fit that can be checked like any other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.data.runs import Runs
from finecast.emulation.emulator import Processes
from finecast.emulation.network import Network
from finecast.emulation.tails import Tail
from finecast.fitting.fit import Fit
from finecast.fitting.link.conditioning import Moments
from finecast.fitting.one_level import OneLevel
from finecast.messages import require_known


@dataclass(frozen=True, eq=False)
class _OfNetwork:
    """As much of a `Part` as checking needs."""

    columns: Ints
    network: Network
    tail = Tail()

    @property
    def width(self) -> int:
        return self.network.width

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments]:
        mean, variance, _ = self.network.evaluate(x)
        return map(Moments, mean.T[chosen, None], variance.T[chosen, None], strict=True)

    def held_out(self) -> Iterator[Moments]:
        return map(Moments, *(part.T[:, None] for part in self.network.held_out()), strict=True)


@dataclass(frozen=True, eq=False, repr=False)
class _NetworkFit(Fit):
    network: Network | None = None

    @property
    def parts(self) -> list[Any]:
        assert self.network
        return [_OfNetwork(np.arange(len(self.outputs)), self.network)]


def at_level(fit: Fit, level: str) -> Fit:
    """Below the fine level, a field is its scores."""
    require_known("level in this fit, called", [level], fit.levels)
    steps = fit.levels[::-1].index(level)
    if steps < len(fit.ladder):
        return fit.ladder[steps] if steps else fit
    lowest = fit.ladder[-1]
    assert lowest.linked
    emulator, outputs = lowest.linked.evidence.coarse, lowest.output_map.take(lowest.linked.columns)
    runs = Runs(fit.inputs.decode(emulator.x), outputs.decode_all(emulator.y.T).T, outputs.names)
    settings = replace(lowest.settings, method="bayes_linear", levels=(level,))
    if isinstance(emulator, Network):
        return _NetworkFit(fit.inputs, outputs, runs, settings, (), network=replace(emulator, silenced=0.0))
    assert isinstance(emulator, Processes)
    emulator = replace(emulator, processes=tuple(own.without_noise(0) for own in emulator.processes))
    trends = tuple(trend for _, trend in lowest.linked.emulators)
    alone = OneLevel(np.arange(len(trends)), emulator, trends, Tail())
    return Fit(fit.inputs, outputs, runs, settings, (), alone=alone)
