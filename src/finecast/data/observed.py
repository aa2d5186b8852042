"""Measurements of the real system."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from finecast.arrays import Floats
from finecast.data.fields.cells import spelt_cells
from finecast.data.reading.names import normalize_name
from finecast.data.reading.schema import TableSchema
from finecast.data.tables import Table, TableLike, read_table
from finecast.messages import DataError, listed, nearest

NUMBERS = ["value", "sd", "discrepancy_sd"]
COLUMNS = ("output", *NUMBERS, "unit", "description")


@dataclass(frozen=True)
class Observed:
    """One entry a measurement, in the outputs' own units. An output may be measured more than once."""

    outputs: tuple[str, ...]
    value: Floats
    sd: Floats
    discrepancy_sd: Floats


def read_observed(
    source: TableLike, outputs: Mapping[str, str], chosen: Mapping[str, list[str]] | None = None
) -> Observed:
    """`outputs` maps names to units. With `chosen` outputs, or fields and their cells, other rows are skipped."""
    table = _read_observed_table(source, outputs)
    if not len(table.cells):
        raise DataError(f"{table.source}: it has no rows.")
    if chosen is not None:
        spelt = _spelt(table.texts("output"), outputs)
        if not chosen:
            raise DataError("outputs= must name at least one output.")
        if missing := [name for name, cells in chosen.items() if set(cells).isdisjoint(spelt)]:
            raise DataError(f"{table.source}: it has no observation of {listed(missing)}, which outputs= names.")
        wanted_cells = set().union(*chosen.values())
        table = replace(table, cells=table.cells[[name in wanted_cells for name in spelt]])
    names = output_names(table, "output", outputs)
    for name, unit in zip(names, table.get_settings("unit"), strict=True):
        table.require_unit(name, unit, outputs[name])
    given = [column for column in NUMBERS if column in table.cells]
    numbers = np.zeros((len(names), len(NUMBERS)))
    numbers[:, : len(given)] = table.numbers(given)
    numbers[np.isnan(numbers[:, 2]), 2] = 0
    for row, column in np.argwhere(~np.isfinite(numbers) | (numbers < [-np.inf, 0, 0])):
        wanted = "a finite number" + " that is not negative" * bool(column)
        raise DataError(f"{table.where(row, NUMBERS[column])}: for {names[row]!r}, it must be {wanted}.")
    return Observed(tuple(names), *numbers.T)


def read_observed_names(source: TableLike, outputs: Collection[str]) -> list[str]:
    """Return the outputs that a table observes, spelt as in `outputs` where they are among them."""
    return _spelt(_read_observed_table(source, outputs).texts("output"), outputs)


def _read_observed_table(source: TableLike, outputs: Collection[str]) -> Table:
    """Read an observed table and check its columns."""
    table = read_table(source, TableSchema("observed", COLUMNS[:3], COLUMNS[3:], "output", row_names=outputs))
    table.require(COLUMNS[:3], COLUMNS)
    table.reject_unknown_columns(COLUMNS)
    return table


def output_names(table: Table, column: str, outputs: Collection[str]) -> list[str]:
    """A column of outputs' names, spelt as the fit has them."""
    names = _spelt(table.texts(column), outputs)
    for row, name in enumerate(names):
        if name not in outputs:
            raise DataError(f"{table.where(row, column)}: the fit has no output {name!r}. {nearest(name, outputs)}")
    return names


def _spelt(texts: list[str], outputs: Collection[str]) -> list[str]:
    spellings = {normalize_name(name): name for name in outputs}
    known = set(outputs)
    return spelt_cells(
        (text if text in known else spellings.get(normalize_name(text), text) for text in texts), list(outputs)
    )
