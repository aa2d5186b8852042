"""Detecting rows that summarise the others, such as a spreadsheet's totals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats
from finecast.data.reading.names import normalize_name
from finecast.data.reading.numerals import parse_number
from finecast.data.reading.schema import TableSchema

_STANDARD_DEVIATIONS = (partial(np.std, ddof=1), np.std)
STATISTICS: dict[str, Any] = {
    **dict.fromkeys(("total", "totals", "grand total", "subtotal", "sum"), (np.sum,)),
    **dict.fromkeys(("mean", "average", "avg"), (np.mean,)),
    **dict.fromkeys(("std", "sd", "stdev", "stddev", "std dev", "standard deviation"), _STANDARD_DEVIATIONS),
    **dict.fromkeys(("var", "variance"), (partial(np.var, ddof=1), np.var)),
    **dict.fromkeys(("min", "minimum"), (np.min,)),
    **dict.fromkeys(("max", "maximum"), (np.max,)),
    **{f"{percent}%": (partial(np.percentile, q=percent),) for percent in (25, 50, 75)},
    "median": (np.median,),
    "count": (np.size,),
}
# These also name scenarios, such as a run at the mean inputs.
SCENARIO_LABELS = {"mean", "median", "min", "minimum", "max", "maximum", "25%", "50%", "75%"}
RELATIVE_TOLERANCE = 0.02
CHECKED_COLUMN_COUNT = 20


def find_summary_rows(cells: pd.DataFrame, schema: TableSchema, is_file: bool) -> Bools:
    """Mark the rows whose label names a statistic of the other rows."""
    label_indices = {0, *np.flatnonzero(cells.columns.isin([schema.label_column, ""])).tolist()}
    columns = [cells.iloc[:, index] for index in label_indices if index < cells.shape[1]]
    labels: dict[int, str] = {}
    # The user's own index and the names of inputs or outputs are data, unless the numbers show otherwise.
    needs_evidence: set[int] = set()
    for column in [cells.index.to_series(), *columns]:
        if column.dtype.kind == "O":
            new_labels = _find_labels(column.tolist(), schema)
            labels |= new_labels
            is_index = not any(column is other for other in columns)
            needs_evidence = needs_evidence | {*new_labels} if is_index else needs_evidence - {*new_labels}
    is_summary = np.zeros(len(cells), dtype=bool)
    is_data = ~np.isin(np.arange(len(cells)), list(labels))
    if not labels or not is_data.any():
        return is_summary
    last_data_row = np.flatnonzero(is_data)[-1]
    sample = cells.iloc[:, :CHECKED_COLUMN_COUNT].to_numpy(dtype=object)
    values = np.vectorize(_parse_cell, otypes=[float])(sample)
    for row, label in labels.items():
        key = _normalize_label(label)
        agrees = any(_agrees(values[row], values[is_data], statistic) for statistic in STATISTICS[key])
        if schema.label_column == "name":
            other_names = cells["name"][is_data].astype(str) if "name" in cells else pd.Series([""])
            is_styled = label[0].isupper() and not other_names.str.istitle().any()
            is_distinctive = is_data.sum() > 1 and len(np.unique(np.nan_to_num(values[is_data]), axis=0)) > 1
            is_summary[row] = agrees and row > last_data_row and (is_styled or is_distinctive)
        elif row in needs_evidence:
            is_summary[row] = agrees and is_data.sum() > 1
        else:
            # Among points, a scenario at the mean inputs agrees too, so only its position tells.
            is_last = row > last_data_row
            is_summary[row] = (
                key not in SCENARIO_LABELS or (is_last and is_file) or (agrees and (is_last or bool(schema.levels)))
            )
    return is_summary


def _normalize_label(label: str) -> str:
    return label.strip().rstrip(":").replace(".", "").replace("_", " ").casefold()


def _find_labels(cells: list, schema: TableSchema) -> dict[int, str]:
    texts = ((row, cell) for row, cell in enumerate(cells) if isinstance(cell, str) and not cell[-1:].isdigit())
    labels = {row: text.strip() for row, text in texts if _normalize_label(text) in STATISTICS}
    row_keys = set(map(normalize_name, schema.row_names)) if labels else set()
    return {row: label for row, label in labels.items() if normalize_name(label) not in row_keys}


def _parse_cell(cell: object) -> float:
    value = parse_number(cell)
    value = parse_number(cell, ",") if value is None else value
    return np.nan if value is None else value


def _agrees(row_values: Floats, data_values: Floats, statistic: Callable[..., Floats]) -> bool:
    """Whether each number of a row is that statistic of its column."""
    for value, column in zip(row_values, data_values.T, strict=True):
        column = column[np.isfinite(column)]
        if np.isfinite(value) and len(column) > 1:
            expected = statistic(column)
            if abs(value - expected) > RELATIVE_TOLERANCE * max(abs(expected), np.ptp(column)):
                return False
    return True
