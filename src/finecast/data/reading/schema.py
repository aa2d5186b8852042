"""What a caller expects of a table, and what a parser returns."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from finecast.data.limits import MAX_POINT_ROWS
from finecast.data.reading.names import normalize_name


@dataclass(frozen=True)
class TableSchema:
    """The columns that identify a table's header, and the rules for reading it.

    Attributes
    ----------
    role : str
        Names the table in messages, and selects a workbook's sheet of that name.
    required, optional : collection of str
        Column names.
    label_column : str
        The column that names each row, if any.
    row_names : collection of str
        Labels that are data even if they resemble a summary row's, such as an output named "total".
    levels : collection of str
        For a table of runs at the level `role`, all the study's levels.
    sheet : str, optional
        The sheet that the user selected.
    has_summary_rows : bool
        Whether to look for rows such as totals.
    """

    role: str
    required: Collection[str] = ()
    optional: Collection[str] = ()
    label_column: str = "run_id"
    row_names: Collection[str] = ()
    levels: Collection[str] = ()
    sheet: str | None = None
    max_rows: int = MAX_POINT_ROWS
    has_summary_rows: bool = True

    @cached_property
    def known_names(self) -> dict[str, None]:
        return dict.fromkeys([*self.required, *self.optional])

    @cached_property
    def required_keys(self) -> set[str]:
        return set(map(normalize_name, self.required))

    @cached_property
    def known_keys(self) -> set[str]:
        return set(map(normalize_name, self.known_names))


@dataclass
class ParsedTable:
    """Cells below the header. `ignored` has a phrase for each part of the source that is not among them."""

    cells: pd.DataFrame
    ignored: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    separator: str = ""
    spellings: dict[str, str] = field(default_factory=dict)
