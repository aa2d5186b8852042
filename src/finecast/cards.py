"""The short form of a result, as text and as HTML for a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 12, 14, 60


@dataclass(frozen=True, eq=False, repr=False)
class Card:
    """A `title`, some `sentences`, and perhaps a DataFrame, of which the first rows are shown."""

    title: str
    sentences: Sequence[str] = ()
    table: Any = None

    @property
    def _shown(self) -> tuple[Any, list[str]]:
        if self.table is None or not len(self.table):
            return None, []
        rest = {"rows": len(self.table) - MOST_ROWS, "columns": self.table.shape[1] - MOST_COLUMNS}
        return self.table.iloc[:MOST_ROWS, :MOST_COLUMNS].map(_cell), [
            f"… and {count:,} more {kind}" for kind, count in rest.items() if count > 0
        ]

    def __repr__(self) -> str:
        table, rest = self._shown
        return "\n".join(
            [self.title, *filter(None, self.sentences), *([] if table is None else [table.to_string()]), *rest]
        )

    def _repr_html_(self) -> str:
        table, rest = self._shown
        before, after = ("".join(f"<p>{escape(own)}</p>" for own in each if own) for each in (self.sentences, rest))
        # The classes keep Jupyter from reading the dollar signs in a name as mathematics.
        start = f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
        return f"{start}{before}{'' if table is None else table.to_html(border=0)}{after}</div>"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else format(value, ".0f" if 1e3 <= abs(value) < 1e7 else ".4g")
    return text if len(text := str(value)) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…"


class Shown:
    """A result that a notebook shows as its `card`."""

    @property
    def card(self) -> Card:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.card._repr_html_()
