"""Classifying the rows of a text file or sheet: preamble, headers, units, comments and data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from finecast.data.reading.names import SPREADSHEET_ERRORS, match_known_names, normalize_name, unescape_formula
from finecast.data.reading.numerals import is_missing, is_number
from finecast.data.reading.schema import ParsedTable, TableSchema
from finecast.messages import DataError, format_labels

HEADER_SEARCH_ROWS = 1000
_HORIZONTAL_RULE = re.compile(r"[-=_*+:| ]*[-=_*]{3}[-=_*+:| ]*|```")
_INLINE_COMMENT = re.compile(r"(?:^|\s+)#(?!N/A|[A-Z/0]+[!?]).*")
_UNIT = re.compile(r"(?![+\-−(]?[\d.,]).{0,30}|1/.{1,28}|10\^.{1,27}")
_NAME_WITH_UNIT = re.compile(r"(.+?)\s*\[([^\]=]+)\]")

type Row = tuple[int, list[Any]]


class HeaderScore(NamedTuple):
    """Evidence that a row is the header, in order of importance."""

    required_count: int
    has_known_name: bool
    has_only_text: bool
    precedes_data: bool


def is_blank(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _starts_with_hash(cells: list[Any]) -> bool:
    first_cell = cells[0]
    return isinstance(first_cell, str) and first_cell.startswith("#") and not first_cell.startswith(SPREADSHEET_ERRORS)


def _count_named_columns(cells: Sequence[Any]) -> int:
    return next((index for index in range(len(cells), 0, -1) if not is_blank(cells[index - 1])), 0)


def _parse_names(cells: list[Any], schema: TableSchema, separator: str) -> list[str]:
    """Return a row's cells as column names, without the `#` that `numpy.savetxt` writes before them."""
    names = [unescape_formula(str(cell).strip()) if separator else str(cell).strip() for cell in cells]
    if separator == " " and names[0] in ("%", "!"):
        return names[1:] or names
    if not _starts_with_hash(names) or normalize_name(names[0]) in schema.known_keys:
        return names
    first_name = names[0].lstrip("# \t")
    return names[1:] if separator == " " and not first_name else [first_name, *names[1:]]


def _split_unit(name: str, schema: TableSchema) -> tuple[str, str]:
    """Split a required column's heading such as "depth [m]". Any other name may contain brackets."""
    match = _NAME_WITH_UNIT.fullmatch(name) if name.endswith("]") else None
    if match and normalize_name(match[1]) in schema.required_keys and normalize_name(name) not in schema.known_keys:
        return match[1], match[2]
    return name, ""


def parse_header(cells: list[Any], schema: TableSchema, separator: str) -> list[str]:
    """Return a row's cells as column names, without a comment mark or the units of required columns."""
    names = _parse_names(cells, schema, separator)
    present_names = set(names)
    bare_names = [_split_unit(name, schema)[0] for name in names]
    # Beside a column "depth", "depth [m]" is another column.
    return [
        name if bare_name in present_names else bare_name for name, bare_name in zip(names, bare_names, strict=True)
    ]


def find_header(rows: Sequence[Row], schema: TableSchema, separator: str) -> tuple[int, HeaderScore]:
    """Return the index of the first row that is most like a header, and its score."""
    headers = [parse_header(cells, schema, separator) for _, cells in rows]
    # Data rows cannot win, and normalising their cells would dominate the time.
    keys = [
        set() if index and _is_plain_data(names) else set(map(normalize_name, names))
        for index, names in enumerate(headers)
    ]
    ranks = [(len(row_keys & schema.required_keys), len(row_keys & schema.known_keys) > 0) for row_keys in keys]
    best_rank = max(ranks)
    candidates = [index for index, rank in enumerate(ranks) if rank == best_rank and (keys[index] or not index)]

    def score_row(index: int) -> HeaderScore:
        width = _count_named_columns(headers[index])
        later = (row for row in range(index + 1, len(rows)) if not _starts_with_hash(rows[row][1]) or is_candidate(row))
        next_index = next(later, None)
        precedes_data = next_index is not None and not is_candidate(next_index)
        if next_index is not None and precedes_data:
            next_cells = rows[next_index][1]
            precedes_data = len(next_cells) >= width >= _count_named_columns(next_cells) - 1
        return HeaderScore(*best_rank, not any(map(is_number, headers[index])), precedes_data)

    def is_candidate(index: int) -> bool:
        return best_rank[0] > 0 and ranks[index] == best_rank

    scores = {index: score_row(index) for index in candidates}
    best_index = max(scores, key=scores.__getitem__)
    if not scores[best_index].precedes_data:
        tied_indices = [index for index in scores if scores[index] == scores[best_index]]
        best_index = max(tied_indices, key=lambda index: len(keys[index] & schema.known_keys))
    return best_index, scores[best_index]


def _is_plain_data(names: list[str]) -> bool:
    return len(names) > 2 and all(map(is_number, (names[0], names[1], names[-1])))


@dataclass
class _Section:
    """A header and the rows below it. Concatenated files have one for each part."""

    header_number: int
    names: list[str]
    row_numbers: list[int] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)


class _BodyParser:
    """Assigns each row below the first header to a section, or records why it is ignored."""

    def __init__(self, source: str, schema: TableSchema, separator: str) -> None:
        self.source = source
        self.schema = schema
        self.separator = separator
        self.sections: list[_Section] = []
        self.spellings: dict[str, str] = {}
        self.ignored_rows: dict[str, list[int]] = {}

    def parse_rows(self, header: Row, rows: Iterable[Row]) -> None:
        self._start_section(*header)
        for number, cells in rows:
            section = self.sections[-1]
            if not self._is_regular(cells):
                cells = self._classify_row(number, cells)
            if cells:
                section.row_numbers.append(number)
                section.rows.append(cells)

    def _start_section(self, number: int, cells: list[Any]) -> None:
        source_names = parse_header(cells, self.schema, self.separator)
        names = match_known_names(source_names, self.schema.known_names)
        self.spellings |= {name: old for name, old in zip(names, source_names, strict=True) if name != old}
        headings = zip(names, source_names, _parse_names(cells, self.schema, self.separator), strict=True)
        units = {
            name: _split_unit(heading, self.schema)[1] for name, bare_name, heading in headings if bare_name != heading
        }
        self.sections.append(_Section(number, names, units=units))
        self.width = len(names)
        self.named_width = _count_named_columns(names)
        required_indices = [
            index for index, name in enumerate(names) if normalize_name(name) in self.schema.required_keys
        ]
        self.key_index = max(required_indices, default=max(self.named_width - 1, 0))

    def _is_regular(self, cells: list[Any]) -> bool:
        """A fast test that accepts most data rows."""
        if len(cells) != self.width or _starts_with_hash(cells) or "#" in str(cells[-1]):
            return False
        return str(cells[self.key_index]).lstrip("-")[:1].isdigit() and bool(self.sections[-1].rows)

    def _classify_row(self, number: int, cells: list[Any]) -> list[Any]:
        """Return the row's data cells, or an empty list if it has none."""
        section = self.sections[-1]
        names = parse_header(cells, self.schema, self.separator)
        if self.schema.required and self.schema.required_keys <= set(map(normalize_name, names)):
            is_sentence = _starts_with_hash(cells) and not set(section.names) <= {
                *match_known_names(names, section.names)
            }
            if not is_sentence:
                self._start_section(number, cells)
                return []
        if names == section.names:
            return []
        if _starts_with_hash(cells) and not self._has_hash_label(cells):
            return self._ignore_row(number, "comment")
        if _HORIZONTAL_RULE.fullmatch("".join(map(str, cells))) and any(len(str(cell)) > 2 for cell in cells):
            return self._ignore_row(number, "horizontal rule")
        if not section.rows and not section.units and self._is_units_row(cells):
            units = (re.sub(r"^[\[(](.*)[\])]$", r"\1", cell.strip()) for cell in cells)
            section.units = {name: unit for name, unit in zip(section.names, units, strict=False) if unit}
            if self.schema.label_column != "run_id":
                self._ignore_row(number, "units")
            return []
        return self._strip_inline_comment(number, cells)

    def _ignore_row(self, number: int, reason: str) -> list[Any]:
        self.ignored_rows.setdefault(reason, []).append(number)
        return []

    def _has_hash_label(self, cells: list[Any]) -> bool:
        """Whether the leading `#` is part of the row's label, as in the run_id "# 1"."""
        first_name = self.sections[-1].names[0]
        if len(cells) != self.width:
            return False
        if first_name in ("run_id", ""):
            return any(map(is_number, cells[1:]))
        return first_name == self.schema.label_column and not cells[0].startswith("# ")

    def _is_units_row(self, cells: list[Any]) -> bool:
        # A sheet stores no trailing empty cells. In text, a short row cannot be aligned with the header.
        min_width = self.named_width if self.separator else 1
        if not self.schema.required or not min_width <= len(cells) <= self.width:
            return False
        if not all(isinstance(cell, str) and _UNIT.fullmatch(cell.strip()) and not is_number(cell) for cell in cells):
            return False
        entries = dict(zip(self.sections[-1].names, (cell.strip() for cell in cells), strict=False))
        if self.schema.label_column != "run_id":
            return is_missing(entries.get(self.schema.label_column, "").strip("[]()"))
        # A failed run's row, such as "r1,,,crashed", has a label but no text under the inputs.
        unit_names = {name for name, entry in entries.items() if entry == "-" or not is_missing(entry)}
        has_input_unit = not unit_names.isdisjoint(self.schema.required)
        return bool(unit_names) and (has_input_unit or unit_names.isdisjoint(["run_id", "status"]))

    def _strip_inline_comment(self, number: int, cells: list[Any]) -> list[Any]:
        last_index = self.named_width - 1
        if not self.separator or len(cells) <= last_index:
            return cells
        if len(cells) > self.named_width and cells[self.named_width].startswith("#"):
            self._ignore_row(number, "only the trailing comment")
            return cells[: self.named_width]
        value, *comment = _INLINE_COMMENT.split(cells[last_index], maxsplit=1)
        if comment and is_number(value):
            self._ignore_row(number, "only the trailing comment")
            return [*cells[:last_index], value]
        return cells

    def build_frame(self, section: _Section, has_quoted_labels: bool) -> pd.DataFrame:
        names = section.names
        rows = section.rows
        if self.separator and self._has_row_names(section, has_quoted_labels):
            names = ["", *names]
        width = len(names)
        # A sheet stores no trailing empty cells.
        min_width = _count_named_columns(names) if self.separator else 0
        for number, cells in zip(section.row_numbers, rows, strict=True):
            if len(cells) == width:
                continue
            if len(cells) < min_width or not all(map(is_blank, cells[width:])):
                raise DataError(
                    f"{self.source}, row {number}: it has {len(cells)} cells but the header in row "
                    f"{section.header_number} has {width}. Check for a column with no name, a truncated row, a note, "
                    "or a number that contains the separator."
                )
            cells[:] = [*cells[:width], *[""] * (width - len(cells))]
        values = np.array(rows, dtype=object).reshape(len(rows), width)
        return pd.DataFrame(values, index=section.row_numbers, columns=names, dtype=object, copy=False)

    def _has_row_names(self, section: _Section, has_quoted_labels: bool) -> bool:
        """Whether every row starts with a label that has no header cell, as R's `write.table` writes."""
        rows = section.rows
        if not rows or any(len(cells) != len(section.names) + 1 for cells in rows) or not any(row[-1] for row in rows):
            return False
        labels = [cells[0] for cells in rows]
        # Between commas, an extra cell may be the result of a decimal comma.
        if has_quoted_labels or self.separator == ",":
            return has_quoted_labels
        is_text = not any(map(is_number, labels)) and self.schema.label_column not in section.names
        return is_text or (len(labels) > 1 and labels == [str(number) for number in range(1, len(labels) + 1)])


def parse_rows(
    source: str,
    leading_rows: list[Row],
    remaining_rows: Iterable[Row],
    schema: TableSchema,
    separator: str = "",
    has_quoted_labels: bool = False,
) -> ParsedTable:
    """Build a table from non-blank rows, indexed by row number. The header is among `leading_rows`.

    `separator` is empty for a sheet, and " " for any whitespace.
    """
    if not leading_rows:
        raise DataError(f"{source}: the file is empty.")
    header_index = find_header(leading_rows, schema, separator)[0]
    parser = _BodyParser(source, schema, separator)
    parser.parse_rows(leading_rows[header_index], chain(leading_rows[header_index + 1 :], remaining_rows))
    sections = [section for section in parser.sections if section.rows] or parser.sections[:1]
    preamble = leading_rows[:header_index]
    _reject_data_in_preamble(source, preamble, sections[0])
    ignored_rows = {"above the header": [number for number, _ in preamble]} | parser.ignored_rows
    ignored = [f"{format_labels('row', numbers)} ({reason})" for reason, numbers in ignored_rows.items() if numbers]
    frames = [parser.build_frame(section, has_quoted_labels) for section in sections]
    units = _merge_units(source, sections)
    return ParsedTable(_concatenate_frames(source, frames), ignored, units, separator, parser.spellings)


def _reject_data_in_preamble(source: str, preamble: list[Row], section: _Section) -> None:
    if not preamble or not section.rows:
        return
    number_count = max(sum(map(is_number, section.rows[0])), min(len(section.names), 2))
    for number, cells in preamble:
        # A part of a concatenated file may have another separator.
        words = re.split(r"[\s;|]+|,(?!\d+(?:[\s;|]|$))", str(cells[0])) if len(cells) == 1 else cells
        if not _starts_with_hash(cells) and sum(map(is_number, words)) >= max(number_count, len(words) / 2):
            raise DataError(
                f"{source}, row {number}: it looks like data, but the header is in row {section.header_number}. "
                "Give it a header with the same column names, or delete it."
            )


def _concatenate_frames(source: str, frames: list[pd.DataFrame]) -> pd.DataFrame:
    if all(frame.columns.equals(frames[0].columns) for frame in frames):
        return frames[0] if len(frames) == 1 else pd.concat(frames)
    aligned_frames = []
    for frame in frames:
        frame = frame.loc[:, (frame.columns != "") | (frame != "").any()]
        if frame.columns.has_duplicates:
            raise DataError(f"{source}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
        aligned_frames.append(frame.set_axis(match_known_names(list(frame), frames[0].columns), axis=1))
    return pd.concat(aligned_frames).fillna("")


def _merge_units(source: str, sections: list[_Section]) -> dict[str, str]:
    units: dict[str, str] = {}
    for section in sections:
        for name, unit in section.units.items():
            if units.setdefault(name, unit) != unit:
                raise DataError(
                    f"{source}, row {section.header_number}: column {name!r} has the unit {unit!r} here, "
                    f"but {units[name]!r} above."
                )
    return {name: unit for name, unit in units.items() if name and unit != "-"}
