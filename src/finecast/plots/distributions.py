"""Plots of posteriors, forecasts and Sobol indices."""

from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from finecast.inference.results import Forecasts, Posteriors, named_forecasts, named_posteriors, samples
from finecast.messages import DataError, as_names, percent, require_known
from finecast.plots import style
from finecast.plots.link import heat_map
from finecast.plots.style import MOST_NAMED

# A panel closes in on posteriors that span less than this share of the prior.
NARROW = 0.15
PRIOR_LOOKS: list[dict] = [{"color": "0.85", "fill": True}, {"color": "0.4", "linestyle": ":"}]
USUAL_INPUTS, COLUMNS, BINS = 20, 5, 20


def plot_posterior(
    posteriors: Posteriors,
    inputs: Iterable[str] | None = None,
    figure: FigureBase | None = None,
    *,
    ax: style.Panels = None,
    truth: Mapping[str, float] | None = None,
) -> np.ndarray:
    """Each input's prior and posterior, for one calibration or a dict of them. Of many inputs, the most narrowed."""
    named = named_posteriors(posteriors)
    first, drawn = next(iter(named.values())), samples(named)
    prior, main = drawn[0][1], drawn[-len(named)][1]
    looks = PRIOR_LOOKS[: len(drawn) - len(named)] + [{"color": style.series(i)["color"]} for i in range(len(named))]
    narrowest = (main.std() / prior.std())[prior.nunique() > 1].nsmallest(USUAL_INPUTS).index
    names = [name for name in prior if name in narrowest] if inputs is None else as_names(inputs)
    for _, table in drawn:
        require_known("input", names, table.columns.tolist())
    if not names:
        raise DataError("inputs= must name at least one input.")
    columns, logged = min(len(names), COLUMNS), first["constant_data"]["log_scale"].to_series()
    rows = -(-len(names) // columns)
    figure, grid = style.grid(figure or ax, rows, columns, max(1.8 * columns, 4.5), 0.9 + 1.4 * rows)
    for panel in grid.flat[len(names) :]:
        panel.set_visible(False)
    for name, panel in zip(names, grid.flat, strict=False):
        ends, handles = np.quantile(np.concatenate([table[name] for _, table in drawn]), [0.0005, 0.9995]), {}
        whole = np.ptp(ends)
        if (
            np.ptp(near := np.quantile(np.concatenate([table[name] for _, table in drawn[1:]]), [0, 1]))
            < NARROW * whole
        ):
            ends = (near + np.ptp(near) * np.array([-1, 1])).clip(*ends)
        forward, backward = (np.log, np.exp) if logged[name] else (np.asarray, np.asarray)
        for (label, table), look in zip(drawn, looks, strict=True):
            # Each has bins of its own, so that a narrow posterior keeps its shape.
            density, edges = np.histogram(forward(table[name]), BINS, density=True)
            handles[label] = panel.stairs(density, backward(edges), baseline=0 if "fill" in look else None, **look)
        if truth is not None and name in truth:
            handles["truth"] = panel.axvline(truth[name], color="black", linewidth=1, linestyle="--")
            ends = np.append(ends, truth[name])
        style.input_axis(panel, "x", ends, logged[name])
        panel.spines[["left", "top", "right"]].set_visible(False)
        panel.set(xlabel=style.plain(name, 22), yticks=[])
    labels = [style.plain(label) for label in handles]
    figure.legend(handles.values(), labels, loc="outside upper center", ncols=5, frameon=False, fontsize="small")
    return grid


def plot_forecast(forecasts: Forecasts, output: str | None = None, ax: Axes | None = None) -> Axes:
    """One output's CDF, as its median and band, for one forecast or a dict of them. By default the first output."""
    named = named_forecasts(forecasts)
    known = [name for each in named.values() for name in each["output"].values.tolist()]
    output = known[0] if output is None else output
    require_known("forecast output", [output], known)
    ax, handles = style.axes(ax), {}
    for i, (name, each) in enumerate(named.items()):
        if output in each["output"].values:
            own, colour = each.sel(output=output).sortby("value"), style.series(i)["color"]
            ax.fill_between(own["value"], own["lower"], own["upper"], color=colour, alpha=0.22, linewidth=0)
            look: dict = (
                style.series(i) | {"linestyle": "-"} | ({"marker": ""} if len(np.unique(own["value"])) > 20 else {})
            )
            handles[name] = ax.plot(own["value"], own["median"], **look)[0]
    ax.set(xlabel=style.with_unit(output, own["unit"].item()), ylim=(-0.02, 1.02))
    ax.set_ylabel(f"Probability of no more, with {percent(own.attrs['prob'])} band")
    ax.locator_params(axis="x", nbins=6)
    style.legend(ax, list(handles.values()), list(handles))
    return ax


def plot_monte_carlo(estimate: xr.Dataset, output: str | None = None, ax: Axes | None = None) -> Axes:
    """One output's Monte Carlo CDF, with its band. By default the first output."""
    if not isinstance(estimate, xr.Dataset) or "cdf_se" not in estimate:
        raise DataError("This plots the Dataset that fc.monte_carlo gives.")
    return plot_forecast(estimate.assign(median=estimate["cdf"], predictive=estimate["cdf"]), output, ax)


def plot_sensitivity(indices: xr.Dataset, output: str | None = None, ax: Axes | None = None) -> Axes:
    """One output's Sobol indices with their intervals; or, with no `output`, the total indices of them all."""
    if not isinstance(indices, xr.Dataset) or "total_upper" not in indices:
        raise DataError("This plots the Dataset that fc.sensitivity gives.")
    outputs = np.atleast_1d(indices["output"].values).tolist()
    if output is None and len(outputs) > 1:
        total = indices["total"].to_pandas()
        return heat_map(total[total.fillna(0).mean().nlargest(MOST_NAMED).index], "Total share of the variance", ax)
    require_known("output", [output := output or outputs[0]], outputs)
    table = (indices.sel(output=output) if "output" in indices.dims else indices).to_dataframe()
    table = table.sort_values("total", ascending=False)[:MOST_NAMED]
    ax, handles = style.axes(ax, 6.5, 1.5 + 0.25 * len(table)), []
    for i, kind in enumerate(("first", "total")):
        reach = [table[kind] - table[f"{kind}_lower"], table[f"{kind}_upper"] - table[kind]]
        places = np.arange(len(table)) + style.offset(i, 2)
        handles.append(ax.errorbar(table[kind], places, xerr=reach, elinewidth=1, **style.series(i)))
    style.name_rows(ax, table.index.tolist())
    ax.axvline(0, **style.GUIDE)
    ax.set(title=style.plain(output))
    ax.set_xlabel(f"Share of the variance, with its {percent(indices.attrs['prob'])} interval")
    style.legend(ax, handles, ["alone", "in total"])
    return ax
