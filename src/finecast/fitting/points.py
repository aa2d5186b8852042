"""The points that a fit is asked about, and any coarse runs that the user has there."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from finecast.arrays import Floats, Ints, snap
from finecast.data.fields.cells import variable_of
from finecast.data.inputs import Inputs
from finecast.data.limits import MAX_RUNS
from finecast.data.outputs import Output, OutputMap
from finecast.data.pairing import pair
from finecast.data.point_tables import read_point_table
from finecast.data.reading.schema import TableSchema
from finecast.data.run_tables import BOOKKEEPING, check_level_columns, read_runs
from finecast.data.runs import Runs
from finecast.data.tables import Table, TableLike, read_table
from finecast.messages import DataError, listed, say


@dataclass(frozen=True)
class Points:
    """Scaled points. `partner` is each one's row of `known`, whose last row stands for no coarse run."""

    x: Floats
    labels: np.ndarray
    known: Floats
    partner: Ints

    @classmethod
    def scaled(cls, x: Floats, outputs: int, coarse: Floats | None = None) -> Points:
        if coarse is None:
            return cls(x, np.arange(len(x)), np.full((1, outputs), np.nan), np.full(len(x), -1))
        return cls(x, np.arange(len(x)), coarse, np.arange(len(x)))

    def __len__(self) -> int:
        return len(self.x)

    def coarse(self, rows: slice | Ints) -> Floats:
        return self.known[self.partner[rows]]


def level_below(coarse: TableLike | None, levels: Sequence[str]) -> TableLike | None:
    """The table of `coarse=`. Where there are several lower levels, the user must say which it is of."""
    if isinstance(coarse, Mapping) and len(levels) > 1 and list(coarse) == [levels[-2]]:
        return coarse[levels[-2]]
    if coarse is not None and len(levels) > 2:
        raise DataError(
            f"This fit has {len(levels)} levels, so coarse= must name the one next below {levels[-1]!r}, as in "
            f"coarse={{{levels[-2]!r}: table}} or with --coarse-level. To use runs of a lower level, add them to the "
            "study and fit again."
        )
    return coarse


def read_points(
    inputs: Inputs, outputs: OutputMap, study_outputs: Collection[str], points: TableLike, coarse: TableLike | None
) -> Points:
    return locate(inputs, outputs, study_outputs, *read_point_table(points, inputs, study_outputs), coarse)


def read_fitted_runs(
    inputs: Inputs, outputs: OutputMap, study_outputs: Collection[str], runs: TableLike, role: str
) -> tuple[Runs, Table]:
    """A table of runs, keeping the outputs that a fit has. Any column that its study lacks is named as ignored."""
    schema = TableSchema(role, inputs.varying_names, [*inputs.names, *study_outputs, *BOOKKEEPING], max_rows=MAX_RUNS)
    table = read_table(runs, schema)
    table.require(inputs.varying_names, schema.known_names)
    present = [name for name in outputs.names if name in table.cells]
    if not present:
        raise DataError(f"{table.source}: it has none of the fit's outputs, {listed(outputs.names)}.")
    known_names = {*schema.known_names, *check_level_columns(table, schema.known_names)}
    table.warn_ignored_columns([name for name in table.columns if name not in known_names], "not an output of the fit")
    for name, unit in zip(outputs.names, outputs.units, strict=True):
        table.require_unit(name, table.units.get(name, "") * bool(table.separator), unit)
    described = dict(zip(outputs.names, map(Output, outputs.units, outputs.transforms, strict=True), strict=True))
    result = read_runs(table, inputs, described, present)
    result.warn_omitted_values(~result.is_finished, result.gaps)
    return result.runs, result.finished


def locate(
    inputs: Inputs,
    outputs: OutputMap,
    study_outputs: Collection[str],
    table: Table,
    values: Floats,
    coarse: TableLike | None,
) -> Points:
    inputs.mention_outside(table, values, "Predictions there are extrapolations, and their sd grows.")
    known, partner = np.full((1, len(outputs.names)), np.nan), np.full(len(values), -1)
    if coarse is not None:
        runs, source = read_fitted_runs(inputs, outputs, study_outputs, coarse, "coarse")
        known = np.vstack([snap(outputs.encode(runs.columns(outputs.names))), known])
        # A cell's name need not mean the same place on another grid.
        known[:, [variable_of(name) in outputs.regridded for name in outputs.names]] = np.nan
        partner = pair(inputs, values, runs.points, made_for_them=True)
        if len(values) and (partner < 0).all():
            raise DataError(f"{source.source}: none of its rows has the inputs of any of the points.")
        if (partner < 0).any():
            say(f"{table.source}, {table.rows(partner < 0)}: no coarse run has these inputs, so it is emulated.")
    index = table.cells.index
    labels = index.to_numpy() if table.labelled and index.nlevels == 1 else np.arange(len(index))
    return Points(inputs.encode(values), labels, known, partner)
