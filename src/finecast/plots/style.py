"""One look for every plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from finecast.arrays import Floats
from finecast.messages import ArgumentError

# Okabe and Ito's colours, which most colour-blind readers can tell apart. The markers differ too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv<"
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.9, "zorder": 0}
BAND: dict[str, Any] = {"color": "0.92", "linewidth": 0, "zorder": 0}
DASHES = ("-", "--", "-.", ":")
LONGEST_LABEL, MOST_NAMED = 40, 40

# Where a plot of several panels goes: a figure to fill, or an array of axes.
type Panels = FigureBase | Sequence[Axes] | np.ndarray | None


def series(i: int) -> dict[str, Any]:
    """The look of the i-th fit. Later ones are hollow, so that the first shows through."""
    look = {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)], "markersize": 4}
    return look | {"fillstyle": "none" if i else "full", "linestyle": ""}


def line(i: int) -> dict[str, Any]:
    return {"color": COLOURS[i % len(COLOURS)], "linestyle": DASHES[i % len(DASHES)]}


def with_unit(name: str, unit: str) -> str:
    return plain(name) + f" ({plain(unit)})" * bool(unit)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """From the top down."""
    ax.set_yticks(range(len(names)), [plain(name) for name in names], fontsize="small")
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)


def plain(text: str, longest: int = LONGEST_LABEL) -> str:
    """A user's name as a label: dollar signs do not start mathematics, and it cannot crowd out the plot."""
    # Long names mostly differ at their ends.
    text = text if len(text) <= longest else f"{text[: (longest - 1) // 2]}…{text[-(longest // 2) :]}"
    return text.replace("$", r"\$")


def axes(ax: Axes | None, width: float = 6.5, height: float = 4) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, handles: list, names: list[str]) -> None:
    if len(names) > 1:
        labels = [plain(name) for name in names]
        ax.legend(handles, labels, fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def offset(i: int, count: int) -> float:
    """Where the i-th of some series lies within a row."""
    return (i - (count - 1) / 2) * 0.6 / count


def grid(figure: Panels, rows: int, columns: int, width: float, height: float) -> tuple[FigureBase, Any]:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(width, height), layout="constrained")
    if not isinstance(figure, FigureBase):
        if (given := np.array(figure, dtype=object)).size != rows * columns:
            raise ArgumentError(f"This plot needs {rows} × {columns} axes, and was given {given.size}.")
        return given.flat[0].figure, given.reshape(rows, columns)
    return figure, figure.subplots(rows, columns, squeeze=False)


def input_axis(ax: Axes, which: str, values: Floats, logged: bool) -> None:
    """A small panel's axis over an input's values, with a few plain ticks."""
    axis, low, high = getattr(ax, f"{which}axis"), values.min(), values.max()
    ax.set(**{f"{which}scale": "log" if logged else "linear"} | ({f"{which}lim": (low, high)} if low < high else {}))
    wide = logged and high > 4 * low
    steps = (1, 2, 5) if high < 12 * low else (1, 3) if high < 150 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=5) if wide else MaxNLocator(4, steps=[1, 2, 5, 10]))
    axis.set_major_formatter("{x:g}" if wide else ScalarFormatter())
    axis.set_minor_locator(NullLocator())
    ax.tick_params(labelsize="x-small")
