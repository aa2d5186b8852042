"""Delimited text files, optionally gzipped."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from finecast.data.limits import MAX_TEXT_BYTES, MAX_TEXT_CELLS, check_size_limit, check_table_size
from finecast.data.reading.layout import HEADER_SEARCH_ROWS, Row, find_header, parse_header, parse_rows
from finecast.data.reading.schema import ParsedTable, TableSchema
from finecast.messages import DataError

# A tie goes to the first, so that a single column of decimal commas is not split. " " stands for any whitespace.
SEPARATORS = ";\t,| "
CHUNK_CHARACTERS = 2**22
MAX_LINE_CHARACTERS = 2**24
HEADER_SEARCH_CHARACTERS = 2**17
MIN_HEADER_SEARCH_ROWS = 20
DIALECT_SAMPLE_ROWS = 20


def read_delimited(path: Path, schema: TableSchema) -> ParsedTable:
    """Parse a text file, after detecting its separator and checking its size."""
    with _open_text(path) as file:
        line_count = _count_lines(path, file, schema.max_rows + HEADER_SEARCH_ROWS)
    with _open_text(path) as file:
        leading_lines = _read_leading_lines(file)
        scores = {separator: _score_separator(path, leading_lines, separator, schema) for separator in SEPARATORS}
        separator = max(scores, key=scores.__getitem__)
        check_table_size(path, line_count, scores[separator][-1], line_count, MAX_TEXT_CELLS)
        rows = _split_lines(path, chain(leading_lines, file), separator)
        leading_rows = list(islice(rows, len(leading_lines)))
        last_line = next((line for line in reversed(leading_lines) if line.strip()), "")
        return parse_rows(str(path), leading_rows, rows, schema, separator, last_line.startswith('"'))


def _open_text(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")  # type: ignore[operator]


def _count_lines(path: Path, file: TextIO, max_lines: int) -> int:
    """Count lines without parsing them, and stop at the first limit that is exceeded."""
    line_count = character_count = line_length = 0
    remedy = "Use fewer rows or columns."
    while chunk := file.read(CHUNK_CHARACTERS):
        if "\0" in chunk:
            raise UnicodeError("it contains NUL bytes")
        line_count += chunk.count("\n")
        character_count += len(chunk)
        line_length = len(chunk) - chunk.rindex("\n") if "\n" in chunk else line_length + len(chunk)
        if line_count > max_lines:
            raise DataError(f"{path}: the row count exceeds the limit of {max_lines - HEADER_SEARCH_ROWS:,}. {remedy}")
        check_size_limit(f"{path}: the character count so far", character_count, MAX_TEXT_BYTES, remedy)
        check_size_limit(f"{path}: the length of line {line_count + 1}", line_length, MAX_LINE_CHARACTERS, remedy)
    return line_count


def _read_leading_lines(file: TextIO) -> list[str]:
    lines: list[str] = []
    character_count = 0
    for line in islice(file, HEADER_SEARCH_ROWS):
        lines.append(line)
        character_count += len(line)
        if character_count > HEADER_SEARCH_CHARACTERS and len(lines) >= MIN_HEADER_SEARCH_ROWS:
            break
    return lines


def _score_separator(path: Path, lines: list[str], separator: str, schema: TableSchema) -> tuple:
    """Rank a separator by the header that it reveals and by the rows that match its width, which comes last."""
    rows: list[Row] = []
    # If this separator wins on the rows before an error, the full parse reports it.
    with suppress(DataError):
        rows.extend(_split_lines(path, lines, separator))
    if not rows:
        return (-1, 0)
    index, score = find_header(rows, schema, separator)
    width = len(parse_header(rows[index][1], schema, separator))
    sample = [cells for _, cells in rows[index + 1 :] if not cells[0].startswith("#")][:DIALECT_SAMPLE_ROWS]
    complete_count = sum(len(cells) >= width for cells in sample)
    return (
        score.required_count,
        score.has_known_name,
        complete_count / max(len(sample), 1),
        -rows[index][0] * bool(score.required_count),
        width,
    )


def _split_lines(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield each non-blank record with the number of its first line."""

    def prepare_line(line: str) -> str:
        # Each part of a concatenated file may have its own byte order mark.
        line = line.removeprefix("\ufeff")
        # A quotation mark in a comment must not open a cell.
        line = line.replace('"', "") if line.startswith("#") and line.count('"') % 2 else line
        return line.replace("\t", " ").strip() + "\n" if separator == " " else line

    reader = csv.reader(map(prepare_line, lines), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if reader.line_num > number:
                _reject_unclosed_quote(path, number, cells, separator)
            if any(map(str.strip, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, row {number}: it cannot be parsed ({error}). Check for an unclosed quote.") from error


def _reject_unclosed_quote(path: Path, number: int, cells: list[str], separator: str) -> None:
    """A quoted cell may span lines, but not lines that are rows themselves."""
    continuation_lines = (line for cell in cells for line in cell.split("\n")[1:] if line.strip())
    if any(line.count(separator) >= len(cells) - 1 and any(map(str.isdigit, line)) for line in continuation_lines):
        raise DataError(f"{path}, row {number}: a quote is not closed, so the rows below it are read as one cell.")
