"""Where a fit's runs show a jump, and which of its outputs share it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from finecast.arrays import Floats, Ints, snap
from finecast.data.pairing import twins
from finecast.emulation.emulator import Emulator, Memory, Single
from finecast.emulation.kernels import Kernel
from finecast.emulation.regimes.division import Division, Pair, emulated, held_out_crps
from finecast.emulation.regimes.search import LEAST_RUNS, Suspect, divisions, jumping_too, worth_searching
from finecast.emulation.trends import Trend
from finecast.fitting.fit import Fit
from finecast.fitting.preparation import Level
from finecast.progress import track

# The fine runs are searched again after each new one, so fewer outputs are.
SEARCHED_DIFFERENCES, SORTED_DIFFERENCES = 6, 2


@dataclass(frozen=True, eq=False)
class Finding:
    """The core's output `shown` divides the runs of one level. `pairs` are those of the outputs that jump."""

    division: Division
    shown: int
    pairs: dict[int, Pair]
    in_coarse: bool


def _groups(whole: Fit) -> Ints:
    """A number for each of the core's outputs, which a field's scores share."""
    groups = np.arange(len(whole.core.outputs))
    for block in whole.reduced.blocks if whole.reduced else ():
        groups[block.scores] = block.scores[0]
    return groups


def levels_of(core: Fit) -> list[Level]:
    """The lowest level's runs and then each other's, with a column for each of the core's outputs."""

    def level(x: Floats, y: Floats, columns: Ints) -> Level:
        wide = np.full((len(x), len(core.outputs)), np.nan)
        wide[:, columns] = y
        return Level(x, wide)

    found = []
    for own in core.ladder[::-1]:
        x, y = own.inputs.encode(own.fine_runs.points), snap(own.output_map.encode(own.fine_runs.values))
        found.append(level(x, y, _among(core, own)))
    if (link := core.ladder[-1].linked) is None:
        return [Level(found[0].x[:0], found[0].y[:0]), *found]
    return [level(link.evidence.coarse.x, link.evidence.coarse.y, _among(core, core.ladder[-1])[link.columns]), *found]


def _among(core: Fit, lower: Fit) -> Ints:
    return np.flatnonzero(np.isin(core.outputs, lower.outputs))


def findings(whole: Fit, free: Ints, inputs: Ints, memory: Memory) -> Iterator[Finding]:
    """From the coarse runs first, since they are many; and then from the fine ones."""
    core, groups = whole.core, _groups(whole)
    (coarse, *_, fine), lowest = levels_of(core), core.ladder[-1]
    columns = _among(core, lowest)[lowest.linked.columns] if lowest.linked else free[:0]
    if lowest.linked and len(linked := np.intersect1d(free, columns)):
        suspects = _suspects(columns, lowest.linked.evidence.coarse, lowest.linked.emulators, linked, fine.x)
        for j, division in divisions(suspects, inputs, memory):
            yield _finding(division, j, coarse, linked, groups, True)
    if core.linked and len(linked := np.intersect1d(free, core.linked.columns)):
        suspects = _differences(core, fine, np.intersect1d(linked, core.through_link), inputs)
        for j, division in divisions(suspects, np.append(inputs, fine.x.shape[1]), memory, SORTED_DIFFERENCES):
            yield _finding(division, j, fine, free, groups, False)
    if core.alone and len(alone := np.intersect1d(free, core.alone.columns)):
        suspects = _suspects(core.alone.columns, core.alone.emulator, core.alone.emulators, alone, fine.x[:0])
        for j, division in divisions(suspects, inputs, memory):
            yield _finding(division, j, fine, alone, groups, False)


def _suspects(
    columns: Ints, emulator: Emulator, each: list[tuple[Single, Trend]], among: Ints, late: Floats
) -> dict[int, Suspect]:
    own, found, is_late = np.searchsorted(columns, among), {}, twins(emulator.x, late) >= 0
    for i in own[worth_searching(emulator.y[:, own], (emulator.y - emulator.held_out()[0])[:, own])].tolist():
        (single, trend), rows = each[i], np.isfinite(emulator.y[:, i])
        kernel, crps = single.kernel, held_out_crps(single)
        if isinstance(kernel, Kernel) and kernel.warp:
            # A warp squeezes a jump until it looks smooth.
            kernel = replace(kernel, weights=kernel.relevance, warp=None)
        found[int(columns[i])] = Suspect(
            emulator.x[rows], emulator.y[rows, i], trend.terms, kernel, crps, is_late[rows]
        )
    return found


def _differences(core: Fit, fine: Level, among: Ints, inputs: Ints) -> dict[int, Suspect]:
    """The fine runs, with the coarse value as one more input, for a jump that the coarse simulator lacks."""
    assert core.linked is not None
    errors, found = np.full(fine.y.shape, np.nan), {}
    for _, j, predictive in core.held_out(among) if len(fine.x) >= LEAST_RUNS else ():
        errors[:, j] = fine.y[:, j] - predictive.standard_moments()[0]
    for j in among[worth_searching(fine.y[:, among], errors[:, among], SEARCHED_DIFFERENCES)].tolist():
        d = core.linked.evidence.differences[np.searchsorted(core.linked.columns, j)]
        x = np.column_stack([d.runs.x, d.runs.coarse / 2])
        process = emulated(x, fine.y[d.rows, j], np.append(inputs, fine.x.shape[1]))
        found[j] = Suspect(
            x, fine.y[d.rows, j], process.terms, process.kernel, held_out_crps(process), np.zeros(len(x), bool)
        )
    return found


def _finding(division: Division, shown: int, level: Level, among: Ints, groups: Ints, in_coarse: bool) -> Finding:
    y, pairs = level.y[twins(division.x[:, : level.x.shape[1]], level.x)], {shown: division.pair}
    for j in track(among[among != shown].tolist(), "Looking for other outputs that jump", len(among) - 1):
        if groups[j] not in groups[list(pairs)] and (pair := jumping_too(division, y[:, j])):
            pairs[j] = pair
    return Finding(division, shown, pairs, in_coarse)
