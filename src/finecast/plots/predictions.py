"""Plots of how well a fit predicts."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from finecast.arrays import evenly
from finecast.messages import require_known
from finecast.plots import style

type Diagnoses = xr.Dataset | Mapping[str, xr.Dataset]

MOST_POINTS = 300
SCORES = {
    "nrmse": "Error over the output's sd",
    "coverage": "Coverage",
    "width": "Interval width over the sd",
    "ncrps": "CRPS over the output's sd",
    "rmse": "Root mean square error",
    "crps": "CRPS",
    "log_score": "Log score",
}


def named_diagnoses(diagnoses: Diagnoses) -> Mapping[str, xr.Dataset]:
    named = {"": diagnoses} if isinstance(diagnoses, xr.Dataset) else diagnoses
    if (
        not isinstance(named, Mapping)
        or not named
        or not all(isinstance(each, xr.Dataset) and "verdict" in each for each in named.values())
    ):
        raise TypeError("Give the result of fc.diagnose, or a dict of them by name.")
    return {str(name): each for name, each in named.items()}


def one_output(diagnosis: xr.Dataset, output: str | None) -> xr.Dataset:
    """By default the first."""
    if output is None:
        return diagnosis.isel(output=0)
    require_known("output", [output], diagnosis["output"].values.tolist())
    return diagnosis.sel(output=output)


def plot_predictions(diagnoses: Diagnoses, output: str | None = None, ax: Axes | None = None) -> Axes:
    """Predicted against actual values of one output, with intervals, from one `fc.diagnose` or several."""
    named, ax, handles = named_diagnoses(diagnoses), style.axes(ax), []
    for i, diagnosis in enumerate(named.values()):
        one = one_output(diagnosis, output).isel(run=evenly(diagnosis.sizes["run"], MOST_POINTS))
        look = style.series(i)
        ax.vlines(one["actual"], one["lower"], one["upper"], color=look["color"], linewidth=0.9, alpha=0.45)
        handles += ax.plot(one["actual"], one["mean"], **look)
    actual = one["actual"].to_numpy()[np.isfinite(one["actual"].to_numpy())]
    if len(actual):
        ax.axline((actual[0], actual[0]), slope=1, **style.GUIDE)
    label = style.with_unit(f"The {one.attrs['level']} simulator", one["unit"].item())
    ax.set(title=style.plain(one["output"].item()), xlabel=label, ylabel=f"Predicted, {one.attrs['kind']}")
    ax.locator_params(nbins=5)
    ax.ticklabel_format(scilimits=(-4, 7))
    style.legend(ax, handles, list(named))
    return ax


def plot_scores(diagnoses: Diagnoses, score: str = "nrmse", ax: Axes | None = None) -> Axes:
    """One score of `fc.diagnose` for every output, such as "nrmse" or "coverage". Many outputs go by rank."""
    named, handles = named_diagnoses(diagnoses), []
    require_known("score", [score], SCORES)
    first = next(iter(named.values()))
    many = first.sizes["output"] > style.MOST_NAMED
    outputs = (first.sortby(score, ascending=score == "coverage") if many else first)["output"].values.tolist()
    ax = style.axes(ax, height=4 if many else 1.5 + 0.2 * len(outputs))
    for i, diagnosis in enumerate(named.values()):
        look: dict = style.series(i) | {"markersize": 2.5 if many else 4}
        handles += ax.plot(diagnosis[score].reindex(output=outputs), np.arange(len(outputs)) + many, **look)
    if score == "coverage":
        ax.axvline(first.attrs["prob"], **style.GUIDE)
    elif score != "log_score":
        ax.set_xlim(left=0, right=ax.get_xlim()[1] * 1.03)
    if many:
        ax.set_ylabel("Outputs, by rank")
        ax.invert_yaxis()
    else:
        style.name_rows(ax, outputs)
    ax.set_xlabel(SCORES[score])
    ax.grid(axis="y", color="0.92")
    style.legend(ax, handles, list(named))
    return ax
