"""`fc.summarise`: the short form of any result, xarray's and pandas' among them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from finecast.cards import Card, Shown
from finecast.checks.findings import cautions, conclusions, worst_first
from finecast.designs.problem import CRITERIA
from finecast.inference.results import samples
from finecast.messages import counted, listed, percent


def summarise(result: Any) -> Card:
    """A title, a few sentences and a short table, which a notebook shows as HTML and `print` as text.

    Examples
    --------
    >>> fc.summarise(fc.diagnose(fit)).title
    'Leave-one-out checks at the fine level'
    """
    if isinstance(result, Shown):
        return result.card
    if isinstance(result, xr.DataTree) and "describes" in result.attrs:
        return _posterior(result)
    if isinstance(result, xr.DataArray) and "draw" in result.dims:
        table = xr.Dataset({"mean": result.mean("draw"), "sd": result.std("draw")})
        return Card(counted(result.sizes["draw"], "joint draw"), (), _columns(table, "mean", "sd"))
    if isinstance(result, pd.DataFrame):
        return _table(result)
    for marker, card in CARDS.items() if isinstance(result, xr.Dataset) else ():
        if marker in result:
            return card(result if "output" in result.dims else result.expand_dims("output"))
    raise TypeError(f"summarise takes a result of finecast's, and this {type(result).__name__} is not one.")


def _columns(result: xr.Dataset, *names: str) -> pd.DataFrame:
    return result[[name for name in names if name in result]].reset_coords(drop=True).to_dataframe()


def _diagnosis(result: xr.Dataset) -> Card:
    title = f"{result.attrs['kind'].capitalize()} checks at the {result.attrs['level']} level"
    table = worst_first(result)[["runs", "nrmse", "coverage", "verdict"]]
    return Card(title, [*conclusions(result), *cautions(result)], table)


def _screening(result: xr.Dataset) -> Card:
    names, least = result["principal"].values.tolist(), result["explained"].min().item()
    sentence = (
        f"They explain at least {least:.0%} of each of the {result.sizes['output']:,} outputs: {listed(names, 30)}."
    )
    return Card(counted(len(names), "principal output"), [sentence])


def _tuning(result: xr.Dataset) -> Card:
    groups = ", ".join(f"{count} {group}" for group, count in result["group"].to_series().value_counts().items())
    table = _columns(result, "u", "v", "c", "variance_ratio", "group")
    return Card(f"Tuning by {counted(result.attrs['runs'], 'fine run')}", [f"The outputs: {groups}."], table)


def _forecast(result: xr.Dataset) -> Card:
    about = result.attrs
    sentence = f"It describes {about['describes']}. The intervals hold {percent(about['prob'])}."
    table = _columns(result, "mean", "sd").join(result["interval"].to_pandas())
    return Card(f"Forecast over {about['over']}", [sentence, *about["notes"].splitlines()], table)


def _sensitivity(result: xr.Dataset) -> Card:
    table = _columns(result, "first", "total", "total_lower", "total_upper")
    return Card("Sobol indices, the largest first", (), table.sort_values("total", ascending=False))


def _monte_carlo(result: xr.Dataset) -> Card:
    return Card("Monte Carlo means", (), _columns(result, "mean", "mean_se", "mean_lower", "mean_upper"))


def _modes(result: xr.Dataset) -> Card:
    scores = [name for name, own in result.data_vars.items() if set(own.dims) <= {"modes", "output"}]
    return Card(f"{counted(result.attrs['best'], 'mode')} predict best", (), _columns(result, *map(str, scores)))


def _directions(result: xr.Dataset) -> Card:
    return Card("Each direction's share of the squared gradient", (), result["share"].to_pandas())


def _prediction(result: xr.Dataset) -> Card:
    table = _columns(result, "mean", "sd", "lower", "upper", "emulator_sd", "noise_sd")
    sentence = f"{result.attrs['fit']}. The intervals hold {percent(result.attrs['prob'])}."
    return Card(f"Predictions at {counted(result.sizes.get('point', 1), 'point')}", [sentence], table)


# By a variable that no later kind has.
CARDS: dict[str, Callable[[xr.Dataset], Card]] = {
    "verdict": _diagnosis,
    "principal": _screening,
    "variance_ratio": _tuning,
    "predictive": _forecast,
    "total": _sensitivity,
    "cdf": _monte_carlo,
    "modes": _modes,
    "direction": _directions,
    "upper": _prediction,
}


def _posterior(result: xr.DataTree) -> Card:
    (_, prior), *_, (_, drawn) = samples({"": result})
    table = drawn.quantile([0.5, 0.025, 0.975]).T.set_axis(["median", "lower", "upper"], axis=1)
    table = table.assign(sd_over_prior=drawn.std() / prior.std().replace(0, np.nan)).sort_values("sd_over_prior")
    sentence = f"R-hat is at most {result.attrs['r_hat']:.3f}, with at least {result.attrs['ess']:.0f} effective draws."
    title = f"Posterior of the inputs of {result.attrs['describes']}"
    return Card(title, [sentence, *result.attrs["notes"].splitlines()], table.rename_axis("input"))


def _table(result: pd.DataFrame) -> Card:
    if (about := result.attrs).get("runs") != len(result):
        return Card(counted(len(result), str(result.index.name or "row")), (), result)
    sentence = f"{CRITERIA[about['criterion']]}: {about['before']:.3g} before them, and {about['after']:.3g} with them."
    return Card(f"{counted(len(result), 'run')} for {about['purpose']}", [sentence], result)
