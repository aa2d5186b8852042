"""Plots of runs, of a fit along one input, and of what goes into a study."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from finecast.arrays import evenly
from finecast.checks.comparison import Fits, named_fits
from finecast.data.fields.random_field import RandomField
from finecast.data.study import Study
from finecast.messages import DataError, require_known
from finecast.plots import style

MOST_RUNS, SLICE_POINTS = 2000, 101


def plot_runs(study: Study, output: str, input: str, ax: Axes | None = None) -> Axes:
    """One output against one input, for the runs of every level."""
    if not isinstance(study, Study):
        raise TypeError(f"This needs a Study, not a {type(study).__name__}.")
    require_known("output", [output], outputs := study.outputs)
    require_known("input", [input], study.inputs.names)
    ax, i, handles = style.axes(ax), study.inputs.names.index(input), []
    for number, level in enumerate(study.levels):
        runs = study.distinct_runs(level)
        runs, above = runs.take(evenly(len(runs), MOST_RUNS)), len(study.levels) - 1 - number
        look = style.series(above) | ({"markersize": 3, "alpha": 0.5} if above else {"markersize": 6})
        handles += ax.plot(runs.points[:, i], runs.columns([output])[:, 0], **look)
    ax.set(xlabel=style.plain(input), ylabel=style.with_unit(output, outputs[output].unit))
    _along(ax, ax.dataLim.intervalx, study.inputs.logged[i])
    style.legend(ax, handles, list(study.levels))
    return ax


def plot_slice(
    fits: Fits, output: str, input: str, ax: Axes | None = None, *, at: Mapping[str, float] | None = None
) -> Axes:
    """The mean and 95% interval along one input. The others are at their medians, or as `at` gives them."""
    named, ax, handles, at = named_fits(fits), style.axes(ax), [], dict({} if at is None else at)
    inputs = next(iter(named.values())).inputs
    require_known("input that varies, called", [input], inputs.varying_names)
    shares, i = np.full((SLICE_POINTS, len(inputs.varying_names)), 0.5), inputs.varying_names.index(input)
    shares[:, i] = np.linspace(0.001, 0.999, SLICE_POINTS)
    points = inputs.frame(inputs.quantiles(shares))
    require_known("input", [name for name in at if name not in next(iter(named.values())).outputs], inputs.names)
    points = points.assign(**{name: at[name] for name in inputs.names if name in at and name != input})
    for number, fit in enumerate(named.values()):
        require_known("output", [output], fit.outputs)
        own, look = fit.predict(points).sel(output=output), style.line(number)
        ax.fill_between(points[input], own["lower"], own["upper"], color=look["color"], alpha=0.2, linewidth=0)
        handles += ax.plot(points[input], own["mean"], **look)
    ax.set(xlabel=style.plain(input), ylabel=style.with_unit(output, own["unit"].item()))
    _along(ax, points[input].to_numpy(), inputs.logged[inputs.varying][i])
    style.legend(ax, handles, list(named))
    return ax


def _along(ax: Axes, values: np.ndarray, logged: bool) -> None:
    if logged and np.isfinite(values).all():
        style.input_axis(ax, "x", values, True)
        ax.autoscale(axis="x")
        ax.tick_params(labelsize="medium")


def plot_screening(screened: xr.Dataset, ax: Axes | None = None) -> Axes:
    """The principal outputs in their order, each with how much of the rest it explains."""
    if not isinstance(screened, xr.Dataset) or "principal" not in screened:
        raise DataError("This plots the Dataset that fc.screen gives.")
    shown = screened.isel(rank=slice(style.MOST_NAMED))
    ax = style.axes(ax, height=1.5 + 0.2 * shown.sizes["rank"])
    ax.plot(shown["score"], np.arange(shown.sizes["rank"]), **style.series(0))
    style.name_rows(ax, shown["principal"].values.tolist())
    ax.set(xscale="log", xlabel="H, the sum of its squared partial covariances")
    return ax


def plot_spectrum(field: RandomField, ax: Axes | None = None) -> Axes:
    """The share of a random field's variance that its first so many modes hold."""
    if not isinstance(field, RandomField):
        raise TypeError(f"This needs a RandomField, not a {type(field).__name__}.")
    ax, held = style.axes(ax), np.cumsum(field.eigenvalues) / field.eigenvalues.sum() * field.explained
    ax.plot(np.arange(1, len(held) + 1), held, **style.series(0))
    ax.set(xlabel="Modes", ylabel="Share of the field's variance", ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax
