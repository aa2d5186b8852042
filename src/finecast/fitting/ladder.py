"""Which of a study's levels a fit rests on, and which of them stands below the fine one for each output."""

from collections.abc import Sequence

import numpy as np

from finecast.arrays import Bools, Floats
from finecast.data.runs import Runs, centre_and_spread
from finecast.data.study import Study
from finecast.messages import counted

LEAST_RUNS = 3
MAX_LINKED_RUNS = 1000
# Of outputs times fine runs squared: the link keeps about 250 bytes for each.
MAX_LINK_SIZE = 30_000_000


def most_linked_runs(outputs: int) -> int:
    return min(MAX_LINKED_RUNS, int(np.sqrt(MAX_LINK_SIZE / outputs)))


def usable(values: Floats) -> Bools:
    """Which columns can be emulated."""
    return (np.isfinite(values).sum(axis=0) >= LEAST_RUNS) & (centre_and_spread(values)[1] > 0)


def useful_levels(study: Study, names: Sequence[str]) -> tuple[Study, list[str]]:
    """The study without the lower levels that cannot help with these outputs, and a sentence on each."""
    if len(study.levels) < 3:
        return study, []
    kept, notes = [study.levels[-1]], []
    for level in study.levels[-2::-1]:
        runs = study.distinct_runs(level)
        if not (count := int(usable(runs.columns(names)).sum())):
            notes.append(f"The level {level!r} is left out, as no output varies over {LEAST_RUNS} or more runs there.")
            continue
        kept.insert(0, level)
        if level != study.levels[0] and len(runs) > most_linked_runs(count):
            notes.append(f"With {counted(len(runs), 'run')}, {level!r} is emulated without the levels below it.")
            break
    return (study.with_levels(kept), notes) if len(kept) > 1 else (study.with_levels(study.levels[-2:]), [])


def coarse_runs(study: Study, names: Sequence[str]) -> tuple[Runs, Bools]:
    """Each output's runs at the nearest lower level that can emulate it; and which outputs skip a level for that."""
    tables = [study.distinct_runs(level) for level in study.levels[-2::-1]] or [Runs.none(study.inputs)]
    if len(tables) == 1:
        return tables[0], np.zeros(len(names), dtype=bool)
    source, parts = np.argmax([usable(runs.columns(names)) for runs in tables], axis=0), []
    for number in np.unique(source):
        own = tuple(np.array(names, dtype=object)[source == number])
        parts.append(Runs(tables[number].points, tables[number].columns(own), own))
    return Runs.join(parts).counted_once(study.inputs), source > 0
