"""A user's table, from a file or from memory: its columns by name and its cells as numbers."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Bools, Floats
from finecast.data.reading.containers import read_container
from finecast.data.reading.files import read_file
from finecast.data.reading.layout import is_blank
from finecast.data.reading.names import match_known_names, normalize_name, unescape_formula
from finecast.data.reading.numerals import (
    AMBIGUOUS_NUMERALS,
    INTEGER_NUMERAL,
    UNAMBIGUOUS_NUMERALS,
    is_missing,
    is_number,
    parse_number,
)
from finecast.data.reading.schema import TableSchema
from finecast.data.reading.summary_rows import find_summary_rows
from finecast.messages import DataError, format_labels, listed, nearest, say

type TableLike = str | os.PathLike[str] | pd.DataFrame | xr.Dataset | Mapping[str, Any]

UNNAMED = re.compile(r"(Unnamed: \d+)?")
REMARK_COLUMNS = ("remark", "note", "comment")
COLUMN_BLOCK_CELLS = 2**20


@dataclass(frozen=True)
class Table:
    """Cells under tidy column names. The index holds the row labels that messages quote."""

    cells: pd.DataFrame
    source: str
    labelled: bool  # whether the user chose the labels, as against a file's row numbers
    units: dict[str, str] = field(default_factory=dict)
    separator: str = ""
    spellings: dict[str, str] = field(default_factory=dict)  # of the respelt columns, in the source

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def where(self, row: int, column: str) -> str:
        return f"{self.source}, row {self.cells.index[row]}, column {column!r}"

    def rows(self, chosen: np.ndarray) -> str:
        return format_labels("row", self.cells.index[chosen].tolist())

    def select_rows(self, mask: Bools) -> Self:
        return self if mask.all() else replace(self, cells=self.cells[mask])

    def require(self, columns: Iterable[str], accounted_for: Collection[str] = ()) -> None:
        columns = list(columns)
        taken = {*columns, *accounted_for}
        spare = [name for name in self.columns if name not in taken]
        for name in columns:
            if name not in self.cells:
                raise DataError(f"{self.source}: there is no column {name!r}. {nearest(name, spare)}".strip())

    def reject_unknown_columns(self, allowed_names: Sequence[str]) -> None:
        """Raise `DataError` for a non-blank column that a table of fixed columns does not define."""
        remark_names = [name for name in self.columns if normalize_name(name).removesuffix("s") in REMARK_COLUMNS]
        for name in self.columns:
            if name not in (*allowed_names, *remark_names) and any(self.texts(name)):
                close_names = difflib.get_close_matches(normalize_name(name), allowed_names, n=1)
                advice = f"If it means {close_names[0]!r}, name it so." if close_names else "Rename or delete it."
                raise DataError(
                    f"{self.source}: the column {name!r} is unknown. {advice} "
                    f"The allowed columns are {listed(allowed_names, 10)}; 'description' takes any text."
                )
        self.warn_ignored_columns([name for name in remark_names if name not in allowed_names], "remarks")

    def require_unit(self, name: str, unit: str, expected_unit: str) -> None:
        """Raise `DataError` if both units are stated and differ. Nothing converts units."""
        if unit and expected_unit and unit.replace(" ", "") != expected_unit.replace(" ", ""):
            raise DataError(
                f"{self.source}: {name!r} has the unit {unit!r}, but the study has {expected_unit!r}. "
                "Convert the values, or spell the unit the same way."
            )

    def warn_ignored_columns(self, names: Sequence[str], reason: str) -> None:
        """Name those of these columns that are not blank."""
        columns = self.cells[list(names)].to_numpy(dtype=object).T if names else []
        names = [name for name, cells in zip(names, columns, strict=True) if not all(map(is_missing, cells))]
        if names:
            say(f"{self.source}: ignored {format_labels('column', names)} ({reason}).")

    def find_text_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of these columns that have entries, but no numbers."""
        cells = self.cells[list(names)]
        cells = cells.loc[:, ~_find_numeric_dtypes(cells)]
        columns = zip(cells.columns, cells.to_numpy(dtype=object).T, strict=True)
        return [name for name, cells in columns if not any(map(is_number, cells)) and not all(map(is_missing, cells))]

    def texts(self, column: str) -> list[str]:
        """A column as stripped text; all empty if there is no such column."""
        if column not in self.cells:
            return [""] * len(self.cells)
        cells = self.cells[column]
        texts = ["" if absent else str(cell).strip() for cell, absent in zip(cells.tolist(), cells.isna(), strict=True)]
        return list(map(unescape_formula, texts)) if self.separator else texts

    def get_settings(self, column: str) -> list[str]:
        """A column of optional text, in which R's `NA` is empty."""
        return ["" if text == "NA" else text for text in self.texts(column)]

    def numbers(self, columns: Sequence[str], advice: str = "", *, coerce: bool = False) -> Floats:
        """Columns as a `(row, column)` array, with NaN for empty cells. With `coerce`, also for other text."""
        selected = self.cells[list(columns)]
        is_numeric = _find_numeric_dtypes(selected)
        if is_numeric.all():
            return selected.to_numpy(dtype=float, copy=True)
        values = np.empty(selected.shape)
        values[:, is_numeric] = selected.loc[:, is_numeric].to_numpy(dtype=float)
        text_frame = selected.loc[:, ~is_numeric]
        cells = text_frame.to_numpy(dtype=object)
        decimal_mark, is_plain = self._detect_decimal_mark(text_frame)
        for name, index, column in zip(text_frame.columns, np.flatnonzero(~is_numeric), cells.T, strict=True):
            parsed = _convert_plain_column(column) if is_plain else None
            if parsed is None:
                parsed = [parse_number(cell, decimal_mark) for cell in column]
                if None in parsed and not coerce:
                    row = parsed.index(None)
                    raise DataError(f"{self.where(row, name)}: {column[row]!r} is not a number. {advice}".strip())
            values[:, index] = parsed
        return values

    def _detect_decimal_mark(self, frame: pd.DataFrame) -> tuple[str, bool]:
        """Return the decimal mark of these columns, and whether Python's own syntax parses their numbers."""
        blocks = _join_cells(frame)
        has_comma = any("," in block for block in blocks)
        ambiguous = _search_blocks(AMBIGUOUS_NUMERALS[","], blocks) if has_comma else None
        evidence = _find_decimal_marks(blocks, ".," if has_comma else ".")
        if len(evidence) == 2:
            raise DataError(
                f"{self._locate(frame, evidence[','])}: {evidence[',']!r} has a comma, but {evidence['.']!r} "
                "has a point. Use one decimal mark."
            )
        is_proven = bool(evidence)
        if "." not in evidence:
            ambiguous = ambiguous or _search_blocks(AMBIGUOUS_NUMERALS["."], blocks)
        if ambiguous and not is_proven:
            evidence = _find_decimal_marks(_join_cells(self.cells.loc[:, ~_find_numeric_dtypes(self.cells)]), ".,")
        decimal_mark = next(iter(evidence)) if len(evidence) == 1 else "."
        if ambiguous and len(evidence) != 1:
            # Semicolons suggest a locale with thousands points, unless every number has the same three decimals.
            is_suspect = "," in evidence or (self.separator == ";" and _search_blocks(INTEGER_NUMERAL, blocks))
            if has_comma or is_suspect:
                raise DataError(
                    f"{self._locate(frame, ambiguous)}: {ambiguous!r} is ambiguous, since its mark could separate "
                    "decimals or thousands. Save the file with decimal points and no thousands separator."
                )
        grouped = _search_blocks(AMBIGUOUS_NUMERALS["," if decimal_mark == "." else "."], blocks) if ambiguous else None
        if grouped:
            say(
                f"{self._locate(frame, grouped)}: {grouped!r} is read as {parse_number(grouped, decimal_mark):.0f}, "
                f"because the decimal mark of {evidence[decimal_mark]!r} is {decimal_mark!r}."
            )
        return decimal_mark, decimal_mark == "." and not has_comma and not any("_" in block for block in blocks)

    def _locate(self, frame: pd.DataFrame, text: str) -> str:
        cells = np.ndenumerate(frame.to_numpy(dtype=object))
        row, column = next(index for index, cell in cells if isinstance(cell, str) and text in cell.split())
        return self.where(row, frame.columns[column])


def _find_numeric_dtypes(frame: pd.DataFrame) -> Bools:
    return np.array([isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in frame.dtypes], dtype=bool)


def _convert_plain_column(column: np.ndarray) -> Any:
    try:
        return column.astype(float)
    except ValueError, TypeError:
        return None


def _join_cells(frame: pd.DataFrame) -> list[str]:
    """Return the text cells one to a line, so that a regular expression scans many at once."""
    cells = frame.to_numpy(dtype=object).ravel(order="K")
    blocks = (cells[start : start + COLUMN_BLOCK_CELLS].tolist() for start in range(0, len(cells), COLUMN_BLOCK_CELLS))
    return ["\n".join([cell for cell in block if type(cell) is str]) for block in blocks]


def _search_blocks(pattern: re.Pattern[str], blocks: list[str]) -> str | None:
    return next((match[0].strip() for match in map(pattern.search, blocks) if match), None)


def _find_decimal_marks(blocks: list[str], marks: str) -> dict[str, str]:
    """Return, by decimal mark, a numeral that is valid only under that mark."""
    numerals = {mark: _search_blocks(UNAMBIGUOUS_NUMERALS[mark], blocks) for mark in marks}
    return {mark: numeral for mark, numeral in numerals.items() if numeral}


def read_table(table: TableLike, schema: TableSchema, *, warn: bool = True) -> Table:
    """Read a table, respell its known columns, and name every row or sheet that is not returned.

    The caller accounts for the columns.
    """
    is_file = isinstance(table, str | os.PathLike)
    if isinstance(table, str | os.PathLike):
        source = str(table)
        parsed = read_file(Path(table), schema)
    else:
        source = f"The {schema.role} {'runs ' * bool(schema.levels)}table"
        if schema.sheet is not None:
            raise DataError(f"{source}: sheet= applies to the path of an xlsx workbook.")
        parsed = read_container(table, source, schema)
    cells = parsed.cells
    absent_keys = schema.known_keys - set(map(normalize_name, cells.columns))
    if index_names := [name for name in cells.index.names if name is not None and normalize_name(name) in absent_keys]:
        cells = cells.reset_index(index_names)
    source_names = [str(name).strip() for name in cells.columns]
    names = match_known_names(source_names, schema.known_names)
    spellings = parsed.spellings | {name: old for name, old in zip(names, source_names, strict=True) if name != old}
    names = ["" if UNNAMED.fullmatch(name) else name for name in names]
    if schema.label_column not in (*names, "run_id") and names[:1] == [""]:
        names[0] = schema.label_column
    cells = cells.set_axis(names, axis=1)
    if (duplicated := cells.columns.duplicated() & (cells.columns != "")).any():
        raise DataError(f"{source}: two columns are named {cells.columns[duplicated][0]!r}.")
    if not parsed.separator:
        cells = cells.dropna(how="all")
    ignored = parsed.ignored
    if schema.has_summary_rows and (is_summary := find_summary_rows(cells, schema, is_file)).any():
        ignored.append(f"{format_labels('row', cells.index[is_summary].tolist())} (summary of other rows)")
        cells = cells[~is_summary]
    if "" in names:
        ignored += _check_unnamed_columns(cells, source)
        cells = cells.loc[:, cells.columns != ""]
    if ignored and warn:
        say(f"{source}: ignored {'; '.join(ignored)}.")
    units = dict(zip(match_known_names(list(parsed.units), schema.known_names), parsed.units.values(), strict=True))
    return Table(cells, source, not is_file, units, parsed.separator, spellings)


def _check_unnamed_columns(cells: pd.DataFrame, source: str) -> list[str]:
    """An unnamed column before the first name holds row names, and a later one must be blank."""
    ignored = []
    for index in np.flatnonzero(cells.columns == "").tolist():
        entries = [str(cell).strip() for cell in cells.iloc[:, index].dropna() if not is_blank(cell)]
        if entries and any(cells.columns[:index]):
            raise DataError(f"{source}: column {index + 1} has values but no name.")
        is_counter = any(entries == list(map(str, range(start, start + len(entries)))) for start in (0, 1))
        if not is_counter:
            ignored.append(f"column {index + 1} (row names)")
    return ignored


def unique_names(table: Table, column: str = "name") -> list[str]:
    """A column of names, each of which must stand once."""
    table.require([column])
    names = table.texts(column)
    if not names:
        raise DataError(f"{table.source}: it has no rows.")
    seen: set[str] = set()
    for row, name in enumerate(names):
        if not name or name in seen:
            problem = f"{name!r} is listed twice" if name else "the name is empty"
            raise DataError(f"{table.where(row, column)}: {problem}.")
        seen.add(name)
    return names
