"""Reading what a program wrote."""

import json
from pathlib import Path
from typing import Any

from finecast.data.reading.schema import TableSchema
from finecast.data.tables import read_table, unique_names
from finecast.messages import DataError


def read_outputs(path: Path) -> dict[str, Any]:
    """A JSON object; a table of one row; or a table with the columns `output` and `value`."""
    if not path.is_file():
        raise DataError(f"{path}: the program did not write this file.")
    if path.suffix.lower() == ".json":
        return json.loads(path.read_bytes())
    table = read_table(path, TableSchema("outputs", (), ["output", "value"], has_summary_rows=False), warn=False)
    if {"output", "value"} <= set(table.columns):
        return dict(zip(unique_names(table, "output"), table.numbers(["value"])[:, 0], strict=True))
    if len(table.cells) != 1:
        raise DataError(f"{path}: it must have one row below its header, or the columns 'output' and 'value'.")
    return dict(zip(table.columns, table.numbers(table.columns)[0], strict=True))
