"""Reading a table of runs, and checking it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from finecast.arrays import Bools, Floats
from finecast.data.inputs import Inputs
from finecast.data.limits import MAX_OUTPUTS, check_size_limit
from finecast.data.outputs import TRANSFORMS, Output
from finecast.data.reading.names import normalize_name
from finecast.data.reading.numerals import parse_number
from finecast.data.runs import Runs
from finecast.data.tables import Table
from finecast.messages import DataError, listed, say

BOOKKEEPING = ("run_id", "status", "cost", "seed")
SUCCEEDED = {"", "ok", "done", "success", "succeeded", "successful", "complete", "completed", "finished", "converged"}
UNFINISHED = {"failed", "fail", "failure", "error", "crashed", "timeout", "cancelled", "pending", "running"}
UNFINISHED |= {"diverged", "aborted", "killed", "out_of_memory", "node_fail"}
LEVEL_COLUMNS = ("level", "fidelity")
MAX_LEVELS = 6
MAX_RANGES_OUTSIDE = 100


@dataclass(frozen=True)
class RunTable:
    """A table of runs. `runs` has the rows that `is_finished` marks, and `finished` is the table of just those."""

    table: Table
    is_finished: Bools
    runs: Runs

    @property
    def finished(self) -> Table:
        return self.table.select_rows(self.is_finished)

    @property
    def gaps(self) -> Bools:
        """The missing values of `runs`. A wholly empty column is named when it is fitted."""
        return np.isnan(self.runs.values) & np.isfinite(self.runs.values).any(axis=0)

    def warn_omitted_values(self, failure_mask: Bools, gaps: Bools) -> None:
        """Name these rows of `table` as unfinished, and these cells of `runs` as missing."""
        source = self.table.source
        if failure_mask.any():
            say(f"{source}, {self.table.rows(failure_mask)}: left out, because the status shows no finished run.")
        if gaps.any():
            names = listed(np.array(self.runs.outputs)[gaps.any(axis=0)])
            rows = self.finished.rows(gaps.any(axis=1))
            say(f"{source}, {rows}: empty or infinite values of {names}. Only those values are left out.")


def read_runs(
    table: Table, inputs: Inputs, described: Mapping[str, Output], outputs: Sequence[str], ignore: Collection[str] = ()
) -> RunTable:
    """Parse the inputs and these `outputs` of a table's finished runs."""
    table.require(outputs, inputs.names)
    check_size_limit(f"{table.source}: the output count", len(outputs), MAX_OUTPUTS, "Select some with outputs=.")
    is_finished = np.ones(len(table.cells), dtype=bool)
    if "status" not in (*inputs.names, *outputs, *ignore):
        is_finished = _find_finished_rows(table)
    finished = table.select_rows(is_finished)
    has_hash = np.array([run_id.startswith("#") for run_id in finished.texts("run_id")], dtype=bool)
    if has_hash.any() and not has_hash.all():
        say(f"{table.source}, {finished.rows(has_hash)}: read as runs, though the run_id starts like a comment.")
    points = inputs.values_in(finished, outputs)
    distances = np.maximum(inputs.low - points, points - inputs.high)
    for row, index in np.argwhere(
        inputs.varying & inputs.has_finite_support & (distances > MAX_RANGES_OUTSIDE * (inputs.high - inputs.low))
    ):
        raise DataError(
            f"{finished.where(row, inputs.names[index])}: {points[row, index]:g} is over {MAX_RANGES_OUTSIDE:,} ranges "
            "outside this input's range, so it is a fill value or in other units. Correct or delete the row."
        )
    values = finished.numbers(
        outputs, advice="Correct or empty the cell. If this column is not an output, name it in ignore=."
    )
    values[~np.isfinite(values)] = np.nan
    _require_transformable(finished, values, outputs, described)
    return RunTable(table, is_finished, Runs(points, values, tuple(outputs)))


def check_level_columns(
    table: Table, other_names: Collection[str], level: str = "", levels: Sequence[str] = ()
) -> list[str]:
    """Return the columns that label the rows' level, after checking that they name one level and no wrong one.

    `other_names` are the columns that are known to mean something else.
    """
    cells = table.cells
    names = [name for name in table.columns if name not in other_names and normalize_name(name) in LEVEL_COLUMNS]
    columns = {name: table.texts(name) for name in names}
    # `study.run` indexes its result by level.
    if "level" in cells.index.names and "level" not in other_names:
        columns["level"] = cells.index.get_level_values("level").astype(str).tolist()
    for name, texts in columns.items():
        labels = sorted(set(map(normalize_name, texts)) - {""})
        numbers = [number for number in map(parse_number, labels) if number is not None]
        is_measurement = len(numbers) > MAX_LEVELS or any(number % 1 > 0 for number in numbers)
        if is_measurement or any(parse_number(label) is None and parse_number(label, ",") for label in labels):
            names = [other for other in names if other != name]
        elif len(labels) > 1:
            raise DataError(
                f"{table.source}: the column {name!r} shows runs at the levels {listed(labels)}. "
                "Give one level's rows. If it means something else, name it in outputs= or ignore=."
            )
        elif labels and labels[0] != normalize_name(level) and labels[0] in map(normalize_name, levels):
            raise DataError(
                f"{table.source}: the column {name!r} says {labels[0]!r}, but the runs are added at {level!r}. "
                "Correct the level, or name the column in ignore=."
            )
    return names


def _find_finished_rows(table: Table) -> Bools:
    statuses = [status.casefold() for status in table.texts("status")]
    for row, status in enumerate(statuses):
        if status not in SUCCEEDED and status not in UNFINISHED:
            raise DataError(
                f"{table.where(row, 'status')}: {status!r} is not a status that finecast knows. "
                "Use 'ok' or 'failed', or name the column in ignore=."
            )
    return np.array([status in SUCCEEDED for status in statuses], dtype=bool)


def _require_transformable(
    table: Table, values: Floats, outputs: Sequence[str], described: Mapping[str, Output]
) -> None:
    for name, column in zip(outputs, values.T, strict=True):
        kind = described.get(name, Output()).transform
        if kind:
            beyond = TRANSFORMS[kind].refuses(column)
            if beyond.any():
                row = int(beyond.argmax())
                raise DataError(f"{table.where(row, name)}: its {kind} transform cannot take {column[row]:g}.")
