"""Fitting a study with fields: their scores are fitted as outputs like any other, and then spread over the cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from finecast.arrays import Floats, Ints, evenly
from finecast.data.fields.cells import by_variable, expanded
from finecast.data.fields.regridding import on_fine_grids
from finecast.data.outputs import Output, OutputMap
from finecast.data.pairing import twins
from finecast.data.runs import Runs, centre_and_spread
from finecast.data.study import Study
from finecast.emulation.patterns import MOST_RUNS, Patterns
from finecast.emulation.tails import Tail, student_widening
from finecast.fitting.fit import Fit
from finecast.fitting.ladder import LEAST_RUNS
from finecast.fitting.parts import held_out_errors, learn_tail
from finecast.fitting.preparation import transformed_runs
from finecast.fitting.reduced import Block, Reduced
from finecast.messages import require_known

# A variable is reduced if it has this many cells, and plain outputs are if there are this many.
LEAST_CELLS, LEAST_PLAIN_OUTPUTS = 100, 1000
PLAIN = "outputs"
# These hold most of a field, so they get the costly checks and sampling that its other scores do not.
LEADING_SCORES = 4
# A cell's remainder is drawn towards the field's by the weight of this many runs.
POOLED_RUNS = 2
# With no fine run, each cell may differ from the patterns by this many of its sds.
PRIOR_REMAINDER = 3
TAIL_CELLS, MOST_APART = 400, 200

type Adjust = Callable[[Study, list[str] | None, Mapping[str, int]], Fit]


@dataclass(frozen=True, eq=False)
class Field:
    """Outputs that share `patterns`, after their transforms and division by `scale`. `sd` is each one's own.

    `missing` is the share of runs that lack each cell, and `holes` are the cells that no fine run has.
    """

    name: str
    cells: list[str]
    transforms: list[str]
    scale: Floats
    sd: Floats
    patterns: Patterns
    missing: Floats
    holes: list[str]

    @property
    def score_names(self) -> list[str]:
        return [f"{self.name} score {k + 1}" for k in range(len(self.patterns.directions))]

    def scores(self, runs: Runs, level: int) -> Floats:
        return self.patterns.scores(transformed_runs(runs, self.cells, self.transforms) / self.scale, level)


def fit_with_fields(study: Study, chosen: list[str] | None, adjust: Adjust) -> Fit:
    """`adjust` fits some plain outputs of a study, given the rank of each that is a field's score."""
    study, regridded = on_fine_grids(study, chosen)
    fit = _reduced(study, chosen, adjust)
    return replace(fit, output_map=replace(fit.output_map, regridded=regridded))


def _reduced(study: Study, chosen: list[str] | None, adjust: Adjust) -> Fit:
    outputs = study.outputs
    places = {name: output.place or name for name, output in outputs.items()}
    names = list(outputs) if chosen is None else expanded(chosen, list(places), list(places.values()))
    require_known("output", names, outputs)
    groups = {name: own for name, own in by_variable(places[name] for name in names).items() if len(own) >= LEAST_CELLS}
    if len(rest := np.setdiff1d(np.arange(len(names)), np.concatenate([[], *groups.values()]))) >= LEAST_PLAIN_OUTPUTS:
        groups[PLAIN] = rest
    if not groups:
        return adjust(study, None if chosen is None else names, {})
    *lower, fine = map(study.distinct_runs, study.levels)
    levels = [Runs.join([Runs.none(study.inputs), *lower]), fine]
    found = (_field(name, {names[j]: outputs[names[j]] for j in own}, levels) for name, own in groups.items())
    fields = [field for field in found if field]
    if not fields:
        return adjust(study, names, {})
    cells = {name for field in fields for name in field.cells}
    taken = cells.union(*(field.holes for field in fields))
    scalars, scores = [name for name in names if name not in taken], [n for field in fields for n in field.score_names]

    def as_scores(level: str, runs: Runs) -> Runs:
        parts = [field.scores(runs, int(level == study.levels[-1])) for field in fields]
        return Runs(runs.points, np.hstack([runs.columns(scalars), *parts]), (*scalars, *scores))

    ranks = {name: rank for field in fields for rank, name in enumerate(field.score_names)}
    core = adjust(study.mapped(as_scores), [*scalars, *scores], ranks)
    return _spread(core, fields, [name for name in names if name in cells or name in core.outputs], outputs, fine)


def _field(name: str, outputs: dict[str, Output], levels: list[Runs]) -> Field | None:
    """None if it has too few runs or never varies. Cells that some runs lack are emulated apart, if few."""
    transforms = [output.transform for output in outputs.values()]
    coarse, fine = (transformed_runs(runs, list(outputs), transforms) for runs in levels)
    coarse = coarse[np.isfinite(coarse).any(axis=1)]
    fine = fine[np.isfinite(fine).any(axis=1)]
    coarse = coarse if len(coarse) >= LEAST_RUNS else coarse[:0]
    pooled = np.vstack([coarse[evenly(len(coarse), MOST_RUNS)], fine])
    present, missing = np.isfinite(fine if len(fine) else pooled).any(axis=0), np.isnan(pooled).sum(axis=0)
    kept = present & (missing == 0) if (present & (missing > 0)).sum() <= MOST_APART else present
    sd = centre_and_spread(pooled[:, kept])[1]
    if max(len(coarse), len(fine)) < LEAST_RUNS or kept.sum() < 2 or not sd.any():
        return None
    # A field's cells have the same units, and plain outputs need not.
    scale = np.where(sd > 0, sd, 1) if name == PLAIN else np.full(len(sd), np.sqrt((sd**2).mean()))
    # A cell's few values may lie close together by chance.
    missing = missing[kept] / len(pooled)
    sd = np.sqrt(sd**2 + missing * scale**2)
    patterns = Patterns.learn(coarse[:, kept] / scale, fine[:, kept] / scale)
    cells, transforms = ([each for each, has in zip(own, kept, strict=True) if has] for own in (outputs, transforms))
    holes = [cell for cell, has in zip(outputs, present, strict=True) if not has]
    return Field(name, cells, transforms, scale, sd, patterns, missing, holes) if len(patterns.directions) else None


def _spread(core: Fit, fields: list[Field], names: list[str], outputs: dict[str, Output], fine: Runs) -> Fit:
    """The fit of every output, from that of the scalars and scores."""
    fine = Runs(fine.points, fine.columns(names), tuple(names))
    fine = fine.take(np.isfinite(fine.values).any(axis=1))
    x = core.inputs.encode(core.fine_runs.points)
    if len(fine) != len(x):
        fine = fine.take(twins(x, core.inputs.encode(fine.points)))
    number, (centre, scale), blocks = {name: j for j, name in enumerate(names)}, np.zeros((2, len(names))), []
    for k, name in enumerate(core.outputs):
        if name in number:
            centre[number[name]], scale[number[name]] = core.output_map.centre[k], core.output_map.scale[k]
            one, columns = np.ones((1, 1)), np.array([number[name]])
            blocks.append(
                Block(name, columns, np.array([k]), one, one, np.zeros(1), np.zeros((len(x), 1)), np.zeros(1))
            )
    errors = _score_errors(core)
    for field in fields:
        columns = np.array([number[name] for name in field.cells])
        block, centre[columns] = _block(core, field, columns, errors, fine)
        blocks.append(block)
        scale[columns] = field.sd
    output_map = OutputMap.of({name: outputs[name] for name in names}, centre, scale)
    reduced = Reduced(core, tuple(blocks), x, output_map.encode(fine.values), Tail())
    reduced = replace(reduced, tail=_tail(reduced))
    return Fit(core.inputs, output_map, fine, core.settings, core.notes, reduced=reduced)


def _score_errors(core: Fit) -> Floats:
    """Each output's held-out mean square error. A process flatters its own runs, so it is at least its variance."""
    actual, found = core.output_map.encode(core.fine_runs.values), np.zeros(len(core.outputs))
    for _, j, predictive in core.without_tails().held_out():
        mean, sd = predictive.standard_moments()
        if (seen := np.isfinite(mean + actual[:, j])).any():
            found[j] = max(((mean - actual[:, j])[seen] ** 2).mean(), (sd[seen] ** 2).mean())
    return found * core.output_map.scale**2


def _block(core: Fit, field: Field, columns: Ints, errors: Floats, fine: Runs) -> tuple[Block, Floats]:
    """With the rank of least held-out error; and the cells' centres."""
    patterns, scores = field.patterns, core.columns(field.score_names)
    has_run, rank = np.isfinite(fine.columns(field.cells)).any(axis=1), len(scores)
    if len(patterns.fine) >= LEAST_RUNS:
        rank = 1 + int(np.argmin(np.cumsum(errors[scores]) + patterns.left_by_rank()[1:]))
    scores, directions = scores[:rank], patterns.directions[:rank]
    standard = np.divide(field.scale, field.sd, out=np.zeros(len(columns)), where=field.sd > 0)
    centres, scales = core.output_map.centre[scores], core.output_map.scale[scores]
    centre = patterns.centres[1] + centres @ directions

    own, left_over = patterns.left_over(rank) * standard, np.full((len(fine), len(columns)), np.nan)
    if has_run.sum() == len(own):
        left_over[has_run] = own
    counts, squares = np.isfinite(own).sum(axis=0), np.nansum(own**2, axis=0)
    usual = np.average(squares / np.maximum(counts, 1), weights=field.sd**2) if counts.any() else PRIOR_REMAINDER**2
    variance = (squares + POOLED_RUNS * usual) / (counts + POOLED_RUNS)
    # The patterns are poorly known where runs are missing.
    variance = (variance + field.missing * POOLED_RUNS / (counts + POOLED_RUNS)) * (field.sd > 0)

    to_scores = directions.T / np.where(scales > 0, scales, 1)
    offset = (patterns.centres[1] - patterns.centres[0]) @ to_scores
    loadings, encoder = directions.T * scales * standard[:, None], to_scores * (field.sd / field.scale)[:, None]
    return Block(field.name, columns, scores, loadings, encoder, offset, left_over, variance), centre * field.scale


def _tail(reduced: Reduced) -> Tail:
    """At least as wide as the scores' own, and as Student's for remainders that few runs have shown."""
    core, runs = reduced.core, len(reduced.x)
    reach = [core.tail(j).quantile(np.array(0.975)).item() for j in reduced.scores_of(reduced.columns).tolist()]
    least = max(max(reach) / ndtri(0.975), student_widening(max(runs - 1, 2)) if runs else 0)
    varying = np.concatenate([block.columns[block.variance > 0] for block in reduced.fields])
    errors = held_out_errors(reduced.held_out(), reduced.y)[:, varying[evenly(len(varying), TAIL_CELLS)]]
    return learn_tail(core.settings.tails, errors, np.ones(errors.shape[1]), least)
