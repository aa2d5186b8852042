"""Plots of fields: one run beside its prediction, and the error against the number of modes."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import FigureBase

from finecast.data.fields.unstacking import unstack
from finecast.messages import DataError, counted, require_known
from finecast.plots import style


def plot_field(
    diagnosis: xr.Dataset,
    variable: str,
    figure: FigureBase | None = None,
    *,
    ax: style.Panels = None,
    run: int | None = None,
    where: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """A field of one of `diagnose`'s runs: true, emulated, error and sd. By default, the run of median error.

    A series is drawn as lines. Past two dimensions, `where` gives coordinates to slice at, by default the middle.
    """
    if not isinstance(diagnosis, xr.Dataset) or "actual" not in diagnosis:
        raise DataError("This plots the Dataset that fc.diagnose gives.")
    field = cast(xr.Dataset, unstack(diagnosis[["actual", "mean", "sd", "lower", "upper"]], variable))
    dims = [str(dim) for dim in field["actual"].dims if dim != "run"]
    field["error"] = field["mean"] - field["actual"]
    sizes = (field["error"] ** 2).to_dataframe().groupby("run")["error"].mean().dropna().sort_values()
    if not dims or sizes.empty:
        raise DataError(
            f"{variable!r} is not a field with runs to check it against. For one output, use plot_predictions."
        )
    require_known("dimension", where or (), dims)
    for dim, value in (where or {}).items():
        field = field.sel({dim: value}, method="nearest" if pd.api.types.is_number(value) else None)
    run = sizes.index[len(sizes) // 2] if run is None else run
    free = [dim for dim in dims if dim in field.dims]
    field = field.isel({"run": run} | {d: field.sizes[d] // 2 for d in free[:-2]})
    unit, shown = field["actual"].attrs.get("units", ""), field.sortby(free[-2:])
    label = style.plain(variable) + (f" ({style.plain(unit)})" if unit not in ("", "1") else "")
    into = figure or ax
    grid = _images(shown, free[-2], free[-1], label, into) if len(free) > 1 else _lines(shown, free[0], label, into)
    cuts = [f"{style.plain(dim)} = {style.plain(str(shown[dim].values))}" for dim in dims if dim not in shown.dims]
    grid[0, 0].figure.suptitle(", ".join([f"Run {run}", *cuts]), fontsize="medium")
    for ax in grid[0] if shown[free[-1]].dtype.kind == "M" else ():
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return grid


def _along(field: xr.Dataset, dim: str) -> Any:
    values = field[dim].values
    return [style.plain(str(value)) for value in values] if values.dtype.kind in "OU" else values


def _images(field: xr.Dataset, down: str, across: str, label: str, into: style.Panels) -> np.ndarray:
    figure, grid = style.grid(into, 1, 4, 10, 3.6)
    both, reach = field[["actual", "mean"]].to_dataarray(), float(abs(field["error"]).max())
    same = {"vmin": float(both.min()), "vmax": float(both.max()), "cmap": "viridis"}
    panels: dict[str, tuple[str, dict]] = {
        "True": ("actual", same),
        "Emulated": ("mean", same),
        "Error": ("error", {"vmin": -reach, "vmax": reach, "cmap": "RdBu_r"}),
        "Sd": ("sd", {"vmin": 0, "cmap": "Greys"}),
    }
    for ax, (title, (name, look)) in zip(grid[0], panels.items(), strict=True):
        image = ax.pcolormesh(_along(field, across), _along(field, down), field[name], rasterized=True, **look)
        ax.set(title=title, xlabel=style.plain(across), ylabel=style.plain(down))
        ax.yaxis.set_inverted(down.casefold() == "depth")
        ax.label_outer()
        bar = figure.colorbar(image, ax=ax, location="bottom", label=label, aspect=12).ax
        bar.locator_params(nbins=3)
        bar.ticklabel_format(axis="x", scilimits=(-2, 4))
    return grid


def _lines(field: xr.Dataset, dim: str, label: str, into: style.Panels) -> np.ndarray:
    _, grid = style.grid(into, 1, 2, 9, 3.4)
    along, colour = _along(field, dim), style.COLOURS[0]
    for ax, origin, title in zip(
        grid[0], (0 * field["mean"], field["mean"]), (label, "Difference from the emulated mean"), strict=True
    ):
        ax.fill_between(along, field["lower"] - origin, field["upper"] - origin, color=colour, alpha=0.22, linewidth=0)
        ax.plot(along, field["mean"] - origin, color=colour, label="emulated, with its interval")
        ax.plot(along, field["actual"] - origin, color="black", linestyle="--", label="true")
        style.axes(ax).set(xlabel=style.plain(dim), ylabel=title)
    grid[0, 0].legend(frameon=False, fontsize="small")
    return grid


def plot_modes(
    scores: xr.Dataset, output: str | None = None, figure: FigureBase | None = None, *, ax: style.Panels = None
) -> np.ndarray:
    """The result of `score_modes`: predicted against true for some numbers of modes, and then the error at each."""
    if not isinstance(scores, xr.Dataset) or "modes" not in scores.dims:
        raise DataError("This plots the Dataset that fc.score_modes gives.")
    names, counts, best = scores["output"].values.tolist(), scores["modes"].values.tolist(), scores.attrs["best"]
    require_known("output", [output := output or names[0]], names)
    own, shown = scores.sel(output=output), sorted({counts[0], counts[len(counts) // 3], best, counts[-1]})
    figure, grid = style.grid(figure or ax, 1, len(shown) + 1, 2.3 * len(shown) + 2.8, 2.9)
    for panel, count in zip(grid[0], shown, strict=False):
        style.axes(panel).plot(own["actual"], own["mean"].sel(modes=count), "o", color=style.COLOURS[0], markersize=3)
        panel.axline((own["actual"].mean().item(),) * 2, slope=1, **style.GUIDE)
        panel.set(title=counted(count, "mode"), xlabel=f"True {style.plain(output, 18)}")
        if panel is not grid[0, 0]:
            panel.sharey(grid[0, 0])
    grid[0, 0].set_ylabel("Predicted, held out")
    curve: Axes = style.axes(grid[0, -1])
    curve.plot(counts, own["nrmse"], "s-", color=style.COLOURS[1], markersize=4)
    curve.axvline(best, **style.GUIDE)
    curve.set(
        xscale="log",
        xlabel="Modes",
        ylabel="Error over the sd",
        ylim=(0, 1.15 * float(own["nrmse"].fillna(0).max()) or 1),
    )
    style.input_axis(curve, "x", np.array([0.8 * counts[0], 1.2 * counts[-1]]), True)
    return grid
