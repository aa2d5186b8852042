"""Plots of a diagnosis: whether the errors are as large as they were said to be, and where they are not."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import stats

from finecast.arrays import evenly
from finecast.messages import DataError, as_names, require_known
from finecast.plots import style
from finecast.plots.predictions import MOST_POINTS, Diagnoses, named_diagnoses, one_output

USUAL_INPUTS = 4
SHARES = np.linspace(0, 1, 101)


def _pit_values(diagnosis: xr.Dataset, output: str | None) -> tuple[np.ndarray, int]:
    pit = (diagnosis if output is None else one_output(diagnosis, output))["pit"]
    return np.sort(pit.values[np.isfinite(pit.values)]), diagnosis.sizes["run"]


def _against_diagonal(diagnoses: Diagnoses, output: str | None, ax: Axes | None, central: bool) -> Axes:
    named, ax, handles = named_diagnoses(diagnoses), style.axes(ax, 5, 4), []
    for i, diagnosis in enumerate(named.values()):
        values, runs = _pit_values(diagnosis, output)
        values = np.sort(np.abs(2 * values - 1)) if central else values
        found = np.searchsorted(values, SHARES, side="right") / (len(values) or np.nan)
        handles += ax.plot(SHARES, found, **style.line(i))
    # The outputs of one run err together, so the band allows for the runs alone.
    ax.fill_between(SHARES, *np.divide(stats.binom.interval(0.95, max(runs, 1), SHARES), max(runs, 1)), **style.BAND)
    ax.axline((0, 0), slope=1, **style.GUIDE)
    ax.set(xlim=(0, 1), ylim=(0, 1.01), title="All outputs" if output is None else style.plain(output))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(ax, handles, list(named))
    return ax


def plot_coverage(diagnoses: Diagnoses, output: str | None = None, ax: Axes | None = None) -> Axes:
    """The share of values inside the central intervals of each size. Below the grey band, they are too narrow."""
    ax = _against_diagonal(diagnoses, output, ax, central=True)
    ax.set(xlabel="Stated probability of the interval", ylabel="Values inside it")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def plot_pit(diagnoses: Diagnoses, output: str | None = None, ax: Axes | None = None) -> Axes:
    """The CDF of the probability integral transforms. Above the grey band throughout, predictions are too high."""
    ax = _against_diagonal(diagnoses, output, ax, central=False)
    ax.set(xlabel="Predicted probability of no more than the actual value", ylabel="Values up to that")
    return ax


def plot_errors(
    diagnoses: Diagnoses, output: str | None = None, inputs: Iterable[str] | None = None, ax: style.Panels = None
) -> np.ndarray:
    """Standardised errors against each input. By default the four along which they, or their sizes, change most."""
    named = {name: one_output(own, output) for name, own in named_diagnoses(diagnoses).items()}
    first = next(iter(named.values()))
    names = _most_telling(first) if inputs is None else as_names(inputs)
    require_known("input that varies, called", names, first["input"].values.tolist())
    if not names:
        raise DataError("inputs= must name at least one input.")
    columns = min(len(names), USUAL_INPUTS)
    rows = -(-len(names) // columns)
    _, grid = style.grid(ax, rows, columns, 1.2 + 2.1 * columns, 0.5 + 2.1 * rows)
    for panel in grid.flat[len(names) :]:
        panel.set_visible(False)
    for name, panel in zip(names, grid.flat, strict=False):
        handles = []
        for i, own in enumerate(named.values()):
            own = own.isel(run=evenly(own.sizes["run"], MOST_POINTS))
            handles += style.axes(panel).plot(own["inputs"].sel(input=name), own["error"], **style.series(i))
        if first.sizes["run"]:
            style.input_axis(panel, "x", first["inputs"].sel(input=name).values, first["logged"].sel(input=name).item())
            panel.autoscale(axis="x")
        panel.axhspan(-2, 2, **style.BAND)
        panel.set_xlabel(style.plain(name, 22))
    for panel in grid[:, 0]:
        panel.set_ylabel("Error, in sds")
    style.legend(grid[0, -1], handles, list(named))
    return grid


def _most_telling(one: xr.Dataset) -> list[str]:
    table, error = pd.DataFrame(one["inputs"].to_numpy()).rank(), one["error"].to_series()
    table, error = table[error.notna().to_numpy()], error.dropna()
    table = (table - table.mean()).to_numpy()
    sizes = [np.abs((own.rank() - own.rank().mean()).to_numpy() @ table) for own in (error, error.abs())]
    return one["input"].values[np.sort(np.argsort(-np.max(sizes, axis=0), kind="stable")[:USUAL_INPUTS])].tolist()


def plot_pivoted(diagnoses: Diagnoses, output: str | None = None, ax: Axes | None = None) -> Axes:
    """Pivoted Cholesky errors. Large ones at the left blame the variance, and at the right the correlation."""
    named, ax, handles = named_diagnoses(diagnoses), style.axes(ax), []
    for i, diagnosis in enumerate(named.values()):
        errors = _variable(one_output(diagnosis, output), "pivoted_error")
        handles += ax.plot(np.arange(1, len(errors) + 1), errors, **style.series(i))
    ax.axhspan(-2, 2, **style.BAND)
    ax.set(
        title=style.plain(errors["output"].item()),
        xlabel="Pivoted order",
        ylabel="Error given the earlier runs, in sds",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.legend(ax, handles, list(named))
    return ax


def plot_variances(diagnoses: Diagnoses, output: str | None = None, ax: Axes | None = None) -> Axes:
    """The link's variances: the prior's 95% range in grey, each fit's mean, and under full Bayes the posterior's."""
    named = {name: one_output(own, output) for name, own in named_diagnoses(diagnoses).items()}
    prior = _variable(next(iter(named.values())), "theta_prior").dropna("component")
    output = prior["output"].item()
    if not (names := prior["component"].values.tolist()):
        raise DataError(f"{output!r} has no link of its own, so it has no variances to show.")
    ax, places, handles = style.axes(ax), np.arange(len(names)), {}
    ax.hlines(places, prior[0], prior[-1], color="0.88", linewidth=7, zorder=0)
    for i, (name, own) in enumerate(named.items()):
        if "theta" in own:
            own, look, rows = own.reindex(component=names), style.series(i), places + style.offset(i, len(named))
            if "theta_posterior" in own:
                ax.hlines(rows, own["theta_posterior"][0], own["theta_posterior"][-1], color=look["color"], linewidth=1)
            handles[name] = ax.plot(own["theta"], rows, **look)[0]
    ax.set_yticks(places, names, fontsize="small")
    ax.set(
        title=style.plain(output),
        xscale="log",
        xlabel="Variance, with the prior in grey",
        ylim=(len(names) - 0.5, -0.5),
    )
    style.legend(ax, list(handles.values()), list(handles))
    return ax


def _variable(diagnosis: xr.Dataset, name: str) -> xr.DataArray:
    if name not in diagnosis:
        raise DataError(
            f"This diagnosis has no {name!r}: it is from cross_validate, or of a fit with no link of its own."
        )
    return diagnosis[name]
