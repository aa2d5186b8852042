"""Tables for other programs, on standard output or in a file."""

import io
import sys
from pathlib import Path

import pandas as pd

from finecast.data.durable import write_whole
from finecast.data.reading.names import escape_formula
from finecast.messages import ArgumentError, DataError

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
MAX_SHEET_ROWS = 2**20
MAX_SHEET_COLUMNS = 2**14


def require_writable(out: Path | None, *sources: Path | None) -> None:
    """Checked before any long work."""
    if out is None:
        return
    if out.suffix.lower() not in SUFFIXES:
        raise ArgumentError(f"{out}: --out must end in {', '.join(SUFFIXES)}.")
    require_safe(out, *sources)


def require_safe(out: Path, *sources: Path | None) -> None:
    if not out.parent.is_dir():
        raise DataError(f"{out}: there is no folder {out.parent}.")
    if any(source and source.resolve() == out.resolve() for source in sources):
        raise DataError(f"{out}: this command reads that file, so it will not write over it.")


def write_table(table: pd.DataFrame, out: Path | None) -> None:
    suffix = out.suffix.lower() if out else ".csv"
    if suffix in (".csv", ".tsv"):
        texts = {name: table[name].map(_as_text) for name in table.select_dtypes(exclude=["number", "bool"])}
        plain = table.assign(**texts).rename(columns=_as_text)
        text = plain.to_csv(index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\n")
        return write_whole(out, text.encode()) if out else print(text, end="", file=sys.stdout)
    assert out is not None
    write_whole(out, table.to_parquet(index=False) if suffix == ".parquet" else _workbook(table))


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return escape_formula(cell) if isinstance(cell, str) else cell


def _workbook(table: pd.DataFrame) -> bytes:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(table) >= MAX_SHEET_ROWS or table.shape[1] > MAX_SHEET_COLUMNS:
        raise DataError(
            f"The table has {len(table):,} rows and {table.shape[1]:,} columns, and the limits of xlsx are "
            f"{MAX_SHEET_ROWS - 1:,} and {MAX_SHEET_COLUMNS:,}. Write it as .csv or .parquet."
        )
    text_cells = table.select_dtypes(exclude=["number", "bool"]).to_numpy(dtype=object).ravel()
    for text in map(str, (*table.columns, *text_cells)):
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise DataError(f"{text!r} has a control character, which xlsx cannot store. Write it as .csv or .parquet.")
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                # openpyxl takes text such as "=1+1" for a formula, and "#N/A" for an error.
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
    return content.getvalue()
