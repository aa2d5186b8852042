"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from finecast.data.limits import MAX_TEXT_BYTES, MAX_TEXT_CELLS, check_size_limit, check_table_size
from finecast.data.reading.layout import HEADER_SEARCH_ROWS, Row, find_header, is_blank, parse_rows
from finecast.data.reading.names import match_known_names, normalize_name
from finecast.data.reading.schema import ParsedTable, TableSchema
from finecast.messages import DataError, format_labels, listed, require_known


def read_workbook(path: Path, schema: TableSchema) -> ParsedTable:
    """Parse the one sheet that holds the table."""
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    check_size_limit(f"{path}: the uncompressed byte count", byte_count, MAX_TEXT_BYTES, "Save the table as Parquet.")
    # openpyxl warns about styles and extensions, which do not affect values.
    with warnings.catch_warnings(action="ignore"), closing(_open_workbook(path, data_only=True)) as workbook:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        leading_rows = {
            name: list(islice(_read_rows(sheet, set()), HEADER_SEARCH_ROWS)) for name, sheet in sheets.items()
        }
        name = _select_sheet(path, {name: rows for name, rows in leading_rows.items() if rows} or leading_rows, schema)
        source = f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path)
        valueless_cells: set[tuple[int, int]] = set()
        rows = []
        width = 0
        for row in _read_rows(sheets[name], valueless_cells):
            rows.append(row)
            width = max(width, len(row[1]))
            check_table_size(source, len(rows), width, schema.max_rows + HEADER_SEARCH_ROWS, MAX_TEXT_CELLS)
        _reject_uncached_formulas(path, name, valueless_cells)
    table = parse_rows(source, rows[:HEADER_SEARCH_ROWS], rows[HEADER_SEARCH_ROWS:], schema)
    other_names = [other for other, rows in leading_rows.items() if rows and other != name]
    if other_names and schema.sheet is None:
        table.ignored.append(f"{format_labels('sheet', other_names)} (the table is read from {name!r})")
    return table


def _open_workbook(path: Path, data_only: bool) -> Any:
    workbook = openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
    for sheet in workbook.worksheets:
        # The declared dimensions may be wrong, and one stray cell would pad every row to its column.
        sheet.reset_dimensions()
    return workbook


def _read_rows(sheet: Any, valueless_cells: set[tuple[int, int]]) -> Iterator[Row]:
    """Yield non-blank rows. `valueless_cells` collects the stored cells that may be formulas with no cached value."""
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = ["" if cell.value is None else cell.value for cell in cells]
        if "" in values:
            stored_cells = (cell for cell in cells if cell is not EMPTY_CELL and cell.value is None)
            valueless_cells.update((cell.row, cell.column) for cell in stored_cells if cell.data_type == "n")
        while values and is_blank(values[-1]):
            values.pop()
        if values:
            yield number, values


def _reject_uncached_formulas(path: Path, sheet_name: str, valueless_cells: set[tuple[int, int]]) -> None:
    if not valueless_cells:
        return
    with closing(_open_workbook(path, data_only=False)) as workbook:
        for cells in workbook[sheet_name].iter_rows():
            for cell in cells:
                if cell.data_type == "f" and (cell.row, cell.column) in valueless_cells:
                    raise DataError(
                        f"{path}, sheet {sheet_name!r}, cell {cell.coordinate}: the xlsx workbook has a formula with "
                        "no cached value. Open and save it in a spreadsheet program, or store the values."
                    )


def _select_sheet(path: Path, leading_rows: dict[str, list[Row]], schema: TableSchema) -> str:
    if schema.sheet is not None:
        name = match_known_names([schema.sheet], leading_rows)[0]
        require_known(f"non-empty sheet in {path} called", [name], leading_rows)
        return name
    ranks = {name: find_header(rows, schema, "")[1][:2] if rows else (0, False) for name, rows in leading_rows.items()}
    best_rank = max(ranks.values())
    candidates = [name for name, rank in ranks.items() if rank == best_rank]
    for name in ranks:
        if normalize_name(name) == normalize_name(schema.role) and (schema.levels or name in candidates):
            return name
    remedy = "Select one with sheet=." if schema.levels else "Pass one as pandas.read_excel(path, sheet_name=...)."
    if len(candidates) > 1 and any(best_rank):
        raise DataError(f"{path}: the sheets {listed(candidates)} could each hold the {schema.role} table. {remedy}")
    if normalize_name(candidates[0]) in map(normalize_name, schema.levels):
        raise DataError(
            f"{path}: the sheet {candidates[0]!r} is named after another level than {schema.role!r}. {remedy}"
        )
    return candidates[0]
