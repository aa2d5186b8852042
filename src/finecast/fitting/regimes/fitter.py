"""Fitting the outputs that jump, regime by regime."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from finecast.arrays import Bools, Floats, Ints, single_threaded_blas
from finecast.data.pairing import twins
from finecast.data.runs import Runs
from finecast.data.study import Study
from finecast.fitting.assembly import memory_of
from finecast.fitting.fit import Fit
from finecast.fitting.ladder import LEAST_RUNS
from finecast.fitting.regimes.finding import Finding, findings, levels_of
from finecast.fitting.regimes.sorting import sorted_runs
from finecast.fitting.regimes.split import Split, Witness
from finecast.messages import DataError, FinecastWarning, listed, say

# Regimes are split again to this depth, and a fit's outputs may have this many boundaries of their own.
DEPTH, MOST_SPLITS = 3, 3

type Adjust = Callable[[Study, list[str] | None], Fit]


def fit_with_regimes(study: Study, outputs: list[str] | None, adjust: Adjust, inputs: Ints) -> Fit:
    """`adjust` fits some outputs of a study as one regime."""
    fit = _divided(study, adjust(study, outputs), adjust, inputs, DEPTH)
    notes = [_note(fit, split) for split in fit.splits]
    for note in notes:
        say(note)
    return replace(fit, notes=(*fit.notes, *notes))


def _divided(study: Study, whole: Fit, adjust: Adjust, inputs: Ints, depth: int) -> Fit:
    def fit(regime: Study, names: list[str]) -> Fit:
        # What is said of the runs has been said of them all.
        with warnings.catch_warnings(action="ignore", category=FinecastWarning):
            return _divided(regime, adjust(regime, names), adjust, inputs, depth - 1)

    free, splits = np.flatnonzero(whole.core.output_map.scale > 0), list[Split]()
    for _ in range(MOST_SPLITS if depth else 0):
        with single_threaded_blas():
            finding = next(findings(whole, free, inputs, memory_of(study, "regimes")), None)
            if finding is None:
                break
            levels = levels_of(whole.core)
            boundary, each = sorted_runs(levels, finding, inputs)
        columns, scores = _outputs_of(whole, list(finding.pairs))
        free = np.setdiff1d(free, scores)
        downwards = zip(whole.levels[::-1], levels[::-1], each, strict=False)
        sides = {name: (level.x, own) for name, level, own in downwards}
        regimes = [study.mapped(partial(_runs_on, study, sides, side)) for side in (False, True)]
        if fits := _fitted(regimes, [whole.outputs[j] for j in columns], fit):
            columns = whole.columns(fits[0].outputs)
            witness = _witness(whole, columns, finding) if finding.in_coarse else None
            scaling = whole.output_map.centre[columns], whole.output_map.scale[columns]
            splits.append(Split(columns, *scaling, fits, boundary, levels[-1].x, each[0], witness))
    return replace(whole, splits=tuple(splits))


def _runs_on(study: Study, sides: Mapping[str, tuple[Floats, Bools]], side: bool, level: str, runs: Runs) -> Runs:
    if level not in sides:
        return runs
    x, own = sides[level]
    return runs.take(twins(study.inputs.encode(runs.points), x[own == side]) >= 0)


def _fitted(regimes: list[Study], names: list[str], fit: Callable[[Study, list[str]], Fit]) -> tuple[Fit, ...]:
    """Of those outputs that every regime's runs can carry, as the user asked for them. There may be none."""
    while names:
        try:
            fits = tuple(fit(regime, names) for regime in regimes)
        except DataError:
            break
        carried = set.intersection(*map(_carried, fits))
        if len(carried) == len(names):
            return fits
        names = [name for name in names if name in carried]
    return ()


def _carried(fit: Fit) -> set[str]:
    """A constant that no fine run has shown would be claimed with certainty."""
    known = (fit.output_map.scale > 0) | np.isfinite(fit.fine_runs.values).any(axis=0) | bool(fit.reduced)
    return set(compress(fit.outputs, known))


def _outputs_of(whole: Fit, jumping: list[int]) -> tuple[Ints, Ints]:
    """A field goes with any of its scores. Returns the fit's outputs, and all the core's that they rest on."""
    if whole.reduced is None:
        return np.sort(jumping), np.array(jumping)
    blocks = [block for block in whole.reduced.blocks if np.isin(block.scores, jumping).any()]
    columns = np.sort(np.concatenate([block.columns for block in blocks] or [np.empty(0, dtype=np.int64)]))
    return columns, np.concatenate([jumping, *(block.scores for block in blocks)])


def _witness(whole: Fit, columns: Ints, finding: Finding) -> Witness:
    weights, offset = np.zeros(len(whole.outputs)), 0.0
    if whole.reduced is None:
        weights[finding.shown] = 1
    for block in whole.reduced.blocks if whole.reduced else ():
        for k in np.flatnonzero(block.scores == finding.shown).tolist():
            weights[block.columns], offset = block.encoder[:, k], float(block.offset[k])
    # The processes are of the lowest level, so they can say nothing of a middle level's values.
    tells = weights[columns].any() and whole.lower is None
    return Witness(weights[columns], offset if tells else np.nan, finding.division.pair.processes)


def _note(fit: Fit, split: Split) -> str:
    names = listed(fit.output_map.take(split.columns).variables())
    counts = [len(own.fine_runs) for own in split.most_regimes()]
    note = (
        f"The runs fall into {len(counts)} regimes, between which these outputs jump: {names}. Each regime is emulated "
        f"apart, from {' and '.join(map(str, counts))} fine runs, and predictions mix them."
    )
    if any(counts) and min(counts) < LEAST_RUNS:
        return f"{note} Intervals are very wide in a regime with fewer than {LEAST_RUNS} fine runs, so add some there."
    return note
