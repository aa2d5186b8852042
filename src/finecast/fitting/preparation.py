"""From a study to standardised arrays, sorting its outputs by what their runs allow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finecast.arrays import Bools, Floats, snap
from finecast.data.outputs import TRANSFORMS, OutputMap, transformed
from finecast.data.pairing import pair
from finecast.data.runs import Runs, centre_and_spread, separate_repeats
from finecast.data.study import Study
from finecast.fitting.ladder import LEAST_RUNS, coarse_runs, usable
from finecast.messages import DataError, listed, require_known

# Coarse runs that came with fine ones are only conditioned on, until they are this share of them all.
MOST_UNLEARNT = 1 / 3


@dataclass(frozen=True)
class Level:
    """Scaled inputs and standardised outputs."""

    x: Floats
    y: Floats


@dataclass(frozen=True)
class Prepared:
    """A study as a fit needs it. An output that is neither `linked` nor `alone` is constant.

    The coarse emulator is learnt from the first `learning` coarse runs. `paired` holds the coarse
    values at the fine runs, NaN where there are none. The coarse runs of an output that `skips` the level next
    below the fine one are from a lower level.
    """

    outputs: OutputMap
    fine_runs: Runs
    coarse: Level
    fine: Level
    paired: Floats
    learning: int
    linked: Bools
    alone: Bools
    skips: Bools
    notes: list[str]


def prepare(study: Study, chosen: Sequence[str] | None) -> Prepared:
    described = study.outputs
    require_known("output", chosen or (), described)
    names = list(described if chosen is None else chosen)
    (coarse, skips), fine = coarse_runs(study, names), study.distinct_runs(study.levels[-1])
    if not len(coarse) + len(fine):
        raise DataError("The study has no runs. Add or run some first.")
    learning = _learning_runs(study, fine, len(coarse)) if len(coarse) and len(study.levels) == 2 else len(coarse)
    transforms = [described[name].transform for name in names]
    y0, y1 = (transformed_runs(runs, names, transforms) for runs in (coarse, fine))
    # An output that only the later runs have, or that varies only in them, needs those too.
    if (usable(y0) & ~usable(y0[:learning])).any():
        learning = len(coarse)

    linked = usable(y0)
    alone = ~linked & usable(y1)
    (centre0, spread0), (centre1, spread1) = centre_and_spread(y0[:learning]), centre_and_spread(y1)
    count0, count1 = np.isfinite(y0).sum(axis=0), np.isfinite(y1).sum(axis=0)
    level_in_both = (count0 >= LEAST_RUNS) & (spread1 == 0) & ((count1 == 0) | (centre0 == centre1))
    constant = ~linked & ~alone & ((count1 >= LEAST_RUNS) | level_in_both)
    kept, empty = linked | alone | constant, count0 + count1 == 0
    if not kept.any():
        raise DataError(
            f"No output can be fitted: each needs values in at least {LEAST_RUNS} runs at one level. "
            f"The study has {f'{len(coarse)} coarse and ' * (len(study.levels) > 1)}{len(fine)} fine runs."
        )
    remarks = {
        "These outputs are empty in every run, and are left out": empty,
        f"These outputs are left out, as they have fewer than {LEAST_RUNS} values to go on": ~kept & ~empty,
        "These outputs are the same in every run, and are predicted as constants": constant,
        "These outputs have no coarse values that vary, so they rest on the fine runs alone": alone & linked.any(),
        "These outputs have no fine values, so their predictions are the prior's": linked
        & (count1 == 0)
        & count1.any(),
        f"These outputs are linked to a lower level than {study.levels[-2:][0]!r}, which has too few values": skips,
    }
    centre = np.where(linked | (count1 == 0), centre0, centre1)
    everything = OutputMap.of({name: described[name] for name in names}, centre, np.where(linked, spread0, spread1))
    outputs = everything.take(np.flatnonzero(kept))
    notes = [f"{remark}: {listed(np.array(names)[which])}." for remark, which in remarks.items() if which.any()]

    fine = Runs(fine.points, fine.columns(outputs.names), outputs.names)
    fine = fine.take(np.isfinite(fine.values).any(axis=1))
    tables = [*map(study.distinct_runs, study.levels[:-2]), coarse, fine]
    levels = [Level(study.inputs.encode(runs.points), outputs.encode(runs.columns(outputs.names))) for runs in tables]
    for name, level in zip(study.levels, levels[-len(study.levels) :], strict=True):
        if (noisy := separate_repeats(level.x, level.y)[0] > 0).any():
            notes.append(
                f"Some {name} runs have the same inputs but different values of "
                f"{listed(np.array(outputs.names)[noisy])}. That is treated as simulator noise. "
                "If one value corrects another, add its table with replace=True, or call study.remove_runs."
            )
    below, top = levels[-2:]
    below, top = Level(below.x, snap(below.y)), Level(top.x, separate_repeats(top.x, top.y)[1])
    paired = np.vstack([below.y, np.full(len(outputs.names), np.nan)])[pair(study.inputs, fine.points, coarse.points)]
    return Prepared(outputs, fine, below, top, paired, learning, linked[kept], alone[kept], skips[kept], notes)


def transformed_runs(runs: Runs, names: list[str], transforms: list[str]) -> Floats:
    values = runs.columns(names)
    for name, kind, column in zip(names, transforms, values.T, strict=True):
        if kind and TRANSFORMS[kind].refuses(column).any():
            value = column[TRANSFORMS[kind].refuses(column)][0]
            raise DataError(
                f"Output {name!r} has the value {value:g}, which its {kind} transform cannot take. "
                "If it is wrong, drop it with study.remove_runs."
            )
    return transformed(values, transforms)


def _learning_runs(study: Study, fine: Runs, total: int) -> int:
    """All the coarse runs but for the last batches, where those were made only to partner fine runs."""
    batches, learning = study.batches(study.levels[0]), total
    while len(batches) > 1 and (pair(study.inputs, batches.pop().points, fine.points) >= 0).all():
        earlier = len(Runs.join(batches).counted_once(study.inputs))
        if earlier < (1 - MOST_UNLEARNT) * total:
            break
        learning = earlier
    return learning
