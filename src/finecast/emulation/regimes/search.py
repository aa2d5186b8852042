"""Looking for a jump among the outputs of one level. Each stage costs more than the last, and lets fewer through."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from finecast.arrays import Bools, Floats, Ints, digest
from finecast.data.pairing import fingerprints, first_at_place
from finecast.emulation.copies import copy_groups
from finecast.emulation.emulator import Memory
from finecast.emulation.kernels import AnyKernel
from finecast.emulation.regimes.division import Division, Pair, single_crps, stepped_sides
from finecast.emulation.regimes.steps import Steps
from finecast.emulation.trends import Terms

LEAST_RUNS, SEARCHED_RUNS = 10, 300
SEARCHED_OUTPUTS, SORTED_OUTPUTS, SORTED_STARTS = 24, 4, 3
FEW_NUMBERS = 1000
# A stretch of values with no runs, this many times as wide as its neighbours, needs less clarity.
VOID, VOID_CLARITY = 12, 3.0
RESTING_WITHIN, RESTING_SHARE = 1e-3, 0.05
# No jump worth finding leaves a held-out error below this share of the output's sd.
LEAST_ERROR = 0.015
LEAST_SCORE, LEAST_REFINED_SCORE = 6.0, 12.0
# A jump is this share of the output's sd, and this many times the error of the regimes' emulators where they meet.
LEAST_HEIGHT, LEAST_CLARITY = 0.2, 5.0
# A handful of runs can stand apart by chance, so they must be this much clearer.
HANDFUL, HANDFUL_CLARITY = 6, 15.0
# Held-out CRPS over one process's: to find regimes at all, and for another output to use them.
MOST_CRPS, MOST_OTHER_CRPS = 0.6, 0.85
# The same if each run's regime were known: to go on sorting them, and to be unmistakable.
PROMISING, PROMISING_OF_FEW, RIVAL_HANDICAP = 0.6, 0.8, 1.2
PLAIN_CRPS, PLAIN_RUNS = 0.3, 12


class Suspect(NamedTuple):
    """One output's runs, the form of its emulator, and that one's held-out CRPS. `late` runs are searched last."""

    x: Floats
    y: Floats
    terms: Terms
    kernel: AnyKernel
    crps: float
    late: Bools


def worth_searching(y: Floats, errors: Floats, most: int = SEARCHED_OUTPUTS) -> Ints:
    """The columns with the worst of these held-out errors, but for copies and those that are all but exact."""
    if len(y) < LEAST_RUNS or not y.size:
        return np.empty(0, dtype=np.int64)
    counts = np.isfinite(errors).sum(axis=0)
    leaders = np.unique(copy_groups(y), return_index=True)[1]
    squares, fourths = (np.nansum(errors**power, axis=0) / np.maximum(counts, 1) for power in (2, 4))
    leaders = leaders[(counts[leaders] >= LEAST_RUNS) & (squares[leaders] > LEAST_ERROR**2)]
    return leaders[np.argsort(-fourths[leaders])[:most]]


def divisions(
    suspects: Mapping[int, Suspect], inputs: Ints, memory: Memory, most: int = SORTED_OUTPUTS
) -> Iterator[tuple[int, Division]]:
    """Each output that shows a jump, the plainest first, with the regimes of its runs."""
    found = []
    for j, own in suspects.items():
        distinct = np.unique(first_at_place(own.x))
        # One more fine run seldom changes this sample, so the next fit can recall what came of it.
        rows = np.sort(distinct[np.lexsort((fingerprints(own.x[distinct]), own.late[distinct]))[:SEARCHED_RUNS]])
        if len(rows) >= LEAST_RUNS and not _leaves_a_limit(own.y[distinct]):
            key = digest(own.x[rows], own.y[rows], inputs)
            score, starts = memory.recall(digest("step", key), partial(_first_steps, own, rows))
            found += [(score, j, key, distinct, rows, starts)] * (score > 0)
    for _, j, key, distinct, rows, starts in sorted(found, key=lambda each: -each[0])[:most]:
        x, y = suspects[j].x, suspects[j].y
        search = partial(_division, x[rows], y[rows], starts, inputs, suspects[j].crps)
        division = memory.recall(digest("division", key), search)
        if division and (whole := division.extended(x[distinct], y[distinct])):
            yield j, whole


def _leaves_a_limit(y: Floats) -> bool:
    """Whether runs pile up on the least or greatest value, and others trail away from it. That is a kink."""
    for away in (y - y.min(), y.max() - y):
        resting = away < RESTING_WITHIN
        if resting.sum() >= max(HANDFUL, RESTING_SHARE * len(y)) and (~resting & (away < LEAST_HEIGHT)).sum() > 1:
            return True
    return False


def _first_steps(own: Suspect, rows: Ints) -> tuple[float, list[Bools]]:
    """How promising the best step is, or zero; and the sides of the best few."""
    steps = Steps.of(own.x[rows], own.y[rows], own.terms.basis(own.x[rows]), own.kernel)
    starts = steps.candidates()
    score, height = steps.score(starts[0]), abs(steps.height(starts[0]))
    score = max(score, 2 * LEAST_SCORE * (_void(own.y[rows]) is not None))
    return score * min(height, 1) * (score > LEAST_SCORE and height > LEAST_HEIGHT / 2), starts


def _division(x: Floats, y: Floats, starts: list[Bools], inputs: Ints, rival: float) -> Division | None:
    """The best step may be the wrong one. With few runs and inputs, it is cheap to sort them from several."""
    if plain := _across_void(x, y, inputs):
        return plain
    sides, score = stepped_sides(x, y, starts[0], inputs)
    if score < LEAST_REFINED_SCORE:
        return None
    single, few = single_crps(x, y, inputs), len(y) * len(inputs) <= FEW_NUMBERS
    pairs = [(own, pair) for own in [sides, *starts * few] if (pair := Pair.of(x, y, own, inputs))]
    found = []
    for own, pair in sorted(pairs, key=lambda each: -each[1].fitness(y, each[0]))[:SORTED_STARTS]:
        # With many inputs, these quick processes are so poor that almost any cut improves on them.
        hurdle = min((PROMISING_OF_FEW if few else PROMISING) * single, RIVAL_HANDICAP * rival)
        if pair.crps(y, own.astype(float)).mean() < hurdle:
            first = Division.of(x, y, own, inputs)
            found += [division] if first and (division := first.sorted()) else []
    best = max(found, key=lambda division: division.fitness, default=None)
    return best.oriented() if best and _is_jump(best, single) else None


def _void(y: Floats) -> float | None:
    """A value in the widest stretch that has no runs, if it is far wider than the stretches on either side."""
    ordered = np.sort(y)
    widths = np.diff(ordered)
    if len(y) < 2 * HANDFUL:
        return None
    i = HANDFUL - 1 + int(widths[HANDFUL - 1 : 1 - HANDFUL].argmax())
    beside = np.append(widths[i + 1 - HANDFUL : i], widths[i + 1 : i + HANDFUL])
    return float(ordered[i] + widths[i] / 2) if widths[i] > max(LEAST_HEIGHT, VOID * beside.mean()) else None


def _across_void(x: Floats, y: Floats, inputs: Ints) -> Division | None:
    """With several jumps, neither side of the first is smooth, and sorting would join regimes that do not touch."""
    found = None if (cut := _void(y)) is None else Division.of(x, y, y > cut, inputs)
    if found is None or not found.is_clean:
        return None
    height, clarity = found.gap(found.pair)
    return (
        found
        if height > LEAST_HEIGHT and clarity > VOID_CLARITY and found.gain(y, found.pair) < MOST_OTHER_CRPS
        else None
    )


def _is_jump(division: Division, single_crps: float) -> bool:
    """Either the mixture predicts far better; or it predicts better, and the regimes are unmistakable."""
    sides, (height, clarity) = division.sides, division.gap(division.pair)
    mixed, known = (
        division.pair.crps(division.y, own).mean() / single_crps for own in (division.chances, sides.astype(float))
    )
    fewest = min(sides.sum(), (~sides).sum())
    better = mixed < MOST_CRPS and clarity > (LEAST_CLARITY if fewest >= HANDFUL else HANDFUL_CLARITY)
    # A third regime keeps the CRPS up until it is found too.
    unmistakable = clarity > (LEAST_CLARITY if known < PLAIN_CRPS else HANDFUL_CLARITY)
    plain = mixed < MOST_OTHER_CRPS and unmistakable and fewest >= PLAIN_RUNS
    return bool(height > LEAST_HEIGHT and (better or plain))


def jumping_too(division: Division, y: Floats) -> Pair | None:
    """Another output's processes, if it is better predicted regime by regime. `y` is at the division's runs."""
    pair = Pair.of(division.x, y, division.sides, division.inputs)
    return pair if pair and division.gap(pair)[1] > 1 and division.gain(y, pair) < MOST_OTHER_CRPS else None
