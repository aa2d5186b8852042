"""Plots for choosing runs and for tuning."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from finecast.designs.budget import Advice
from finecast.designs.problem import CRITERIA, points_in
from finecast.designs.tuning import CONFIDENCE, GROUPS, SUBSTANTIAL
from finecast.fitting.fit import Fit, require_fit
from finecast.messages import DataError, require_known
from finecast.plots import style
from finecast.plots.style import MOST_NAMED

# With no fine run the offset is unknown, and that one value would flatten the rest of the curve.
MOST_ABOVE_NEXT = 10
FURTHEST = 512


def plot_design_sizes(sizes: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table of `design_sizes`: the criterion against the number of new runs, beside that of hypercubes."""
    if not isinstance(sizes, pd.DataFrame) or not {"design", "hypercubes"} <= set(sizes.columns):
        raise DataError("This plots the table that fc.design_sizes gives.")
    shown = sizes[np.isfinite(sizes["design"])]
    if len(shown) > 2 and shown["design"].iloc[0] > MOST_ABOVE_NEXT * shown["design"].iloc[1]:
        shown = shown.iloc[1:]
    ax = style.axes(ax)
    looks: dict[str, dict] = {
        "design": style.series(0) | {"linestyle": "-"},
        "hypercubes": style.series(1) | {"linestyle": ":"},
    }
    handles = [ax.plot(shown.index, shown[column], **look)[0] for column, look in looks.items()]
    ax.set(xlabel="New fine runs", ylabel=CRITERIA.get(sizes.attrs.get("criterion", ""), "Criterion"))
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.legend(ax, handles, ["this design", "hypercubes"])
    return ax


def plot_tuning(tuning: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Each output's fine variance over its coarse one, with its interval and group. Of many, the most changed."""
    if not isinstance(tuning, xr.Dataset) or "variance_ratio" not in tuning:
        raise DataError("This plots the Dataset that fc.tune gives.")
    table = tuning.to_dataframe().dropna(subset="variance_ratio")
    ends = table[["variance_ratio", "ratio_lower", "ratio_upper"]].clip(1 / FURTHEST, FURTHEST)
    table = table.assign(**ends).loc[np.log(ends["variance_ratio"]).abs().nlargest(MOST_NAMED).index]
    table = table.sort_values("variance_ratio", ascending=False).assign(place=np.arange(len(table)))
    ax, handles = style.axes(ax, 7, 1.5 + 0.22 * len(table)), {}
    for i, group in enumerate(GROUPS):
        if len(rows := table[table["group"] == group]):
            ratio = rows["variance_ratio"]
            reach = [ratio - rows["ratio_lower"], rows["ratio_upper"] - ratio]
            handles[group] = ax.errorbar(ratio, rows["place"], xerr=reach, elinewidth=1, **style.series(i))
    ax.axvspan(1 / SUBSTANTIAL, SUBSTANTIAL, **style.BAND)
    style.name_rows(ax, table.index.tolist())
    ax.set_xscale("log", base=2)
    ax.set_xlabel(f"Fine variance over coarse, with its {CONFIDENCE:.0%} interval")
    ax.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}" if ratio >= 1 else f"1/{1 / ratio:g}")
    style.legend(ax, list(handles.values()), list(handles))
    return ax


def plot_design(points: pd.DataFrame, fit: Fit, inputs: tuple[str, str] | None = None, ax: Axes | None = None) -> Axes:
    """New points, numbered in their order, among a fit's fine runs. By default in the two inputs most often active."""
    require_fit(fit)
    names = fit.inputs.varying_names
    active = np.concatenate(
        [np.arange(len(names)), *(trend.terms.active for _, trend in fit.core.emulators().values())]
    )
    chosen = [names[i] for i in np.argsort(-np.bincount(active), kind="stable")[:2]] if inputs is None else list(inputs)
    require_known("input that varies, called", chosen, names)
    if len(chosen) != min(2, len(names)):
        raise DataError("inputs= must name two inputs.")
    columns, ax = [fit.inputs.names.index(name) for name in chosen], style.axes(ax, 6, 4.5)
    new, made = (
        np.column_stack([own[:, columns], np.zeros(len(own))])[:, :2]
        for own in (points_in(fit, points, "points"), fit.fine_runs.points)
    )
    handles = ax.plot(*new.T, **style.series(0)) + ax.plot(*made.T, "s", color="0.5", fillstyle="none", markersize=4)
    for number, place in enumerate(new[:MOST_NAMED], 1):
        ax.annotate(str(number), place, (3, 3), textcoords="offset points", fontsize="x-small")
    for which, name, i, values in zip("xy", chosen, columns, np.vstack([new, made]).T, strict=False):
        style.input_axis(ax, which, values, fit.inputs.logged[i])
        ax.set(**{f"{which}label": style.plain(name)})
    ax.autoscale()
    style.legend(ax, handles, ["new", "made"])
    return ax


def plot_advice(advice: Advice, ax: Axes | None = None) -> Axes:
    """Each level's part of the emulator's variance, before and after the advised runs."""
    if not isinstance(advice, Advice):
        raise DataError("This plots the result of fc.advise.")
    table, ax = advice.table, style.axes(ax, height=1.4 + 0.5 * len(advice.table))
    bars = {
        when: ax.barh(np.arange(len(table)) + style.offset(i, 2), table[when], 0.28, color=style.COLOURS[i])
        for i, when in enumerate(("before", "after"))
    }
    style.name_rows(ax, [f"{level} (+{runs})" for level, runs in table["runs"].items()])
    ax.set_xlabel("Share of the present variance")
    style.legend(ax, list(bars.values()), list(bars))
    return ax
