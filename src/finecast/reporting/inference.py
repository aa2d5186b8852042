"""What the report shows of the match, the calibration, the forecasts and the Sobol indices."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from finecast.inference.match import Match
from finecast.inference.results import Forecasts, Posteriors, named_forecasts, named_posteriors, samples
from finecast.plots import distributions, matches
from finecast.plots.style import MOST_NAMED
from finecast.reporting.figures import grid_image, image

SHOWN_FORECASTS, SHOWN_INPUTS = 8, 3


def inference_stages(
    match: Match | None, posterior: Posteriors | None, forecast: Forecasts | None, sensitivity: xr.Dataset | None
) -> dict[str, Any]:
    """The values that `inference.html.jinja` needs. A stage that was not given is None."""
    return {
        "match": None if match is None else _match(match),
        "posterior": None if posterior is None else _posterior(named_posteriors(posterior)),
        "forecast": None if forecast is None else _forecast(named_forecasts(forecast)),
        "sensitivity": None if sensitivity is None else _sensitivity(sensitivity),
    }


def cautions(match: Match | None, posterior: Posteriors | None, forecast: Forecasts | None) -> list[str]:
    found = (
        []
        if match is None
        else [match.advice if match.empty else "", match.omissions, match.doubt(match.wave.measurements)]
    )
    results: list = [] if posterior is None else [*named_posteriors(posterior).values()]
    results += [] if forecast is None else named_forecasts(forecast).values()
    found += [note for each in results for note in each.attrs["notes"].splitlines()]
    return [note for note in dict.fromkeys(found) if note]


def _match(match: Match) -> dict[str, Any]:
    matches.require_match(match)
    side = 2 + 1.3 * min(len(match.inputs.varying_names), matches.USUAL_INPUTS)
    height = 1.2 + 0.075 * min(len(match.wave.measurements), MOST_NAMED) * (len(match.waves) + 2)
    return {
        "of": match,
        "waves": match.summary().to_dict("index"),
        "pairs": grid_image(partial(matches.plot_match, match, None), side + 1, side - 0.4),
        "outputs": image(partial(matches.plot_waves, match, None), 8, height, keep_key=True),
    }


def _posterior(named: dict[str, xr.DataTree]) -> dict[str, Any]:
    first = next(iter(named.values()))
    rows = -(-min(first["posterior"].sizes["input"], distributions.USUAL_INPUTS) // distributions.COLUMNS)
    chances, sizes = [0.5, 0.025, 0.975], {}
    for name, tree in named.items():
        if "discrepancy_size" in tree["posterior"].data_vars:
            sizes[name] = np.quantile(tree["posterior"]["discrepancy_size"], chances)
    labels, tables = zip(*samples(named), strict=True)
    return {
        "about": {name: tree.attrs for name, tree in named.items()},
        "sizes": sizes,
        "figure": grid_image(partial(distributions.plot_posterior, named, None), 8.5, 0.8 + 1.35 * rows),
        "inputs": {name: [each[name].quantile(chances).tolist() for each in tables] for name in tables[0]},
        "labels": labels,
    }


def _forecast(named: dict[str, xr.Dataset]) -> dict[str, Any]:
    rows: dict[str, dict[str, xr.Dataset]] = {}
    for name, each in named.items():
        for i, output in enumerate(each["output"].values.tolist()):
            rows.setdefault(output, {})[name] = each.isel(output=i)
    shown = list(rows)[:SHOWN_FORECASTS]
    return {
        "about": {name: each.attrs for name, each in named.items()},
        "figures": {output: image(partial(distributions.plot_forecast, named, output), 4.8, 3.3) for output in shown},
        "outputs": {output: {name: _numbers(own) for name, own in each.items()} for output, each in rows.items()},
    }


def _numbers(own: xr.Dataset) -> dict[str, Any]:
    return {
        "unit": own["unit"].item(),
        "mean": [own["mean"].item(), *own["interval"].values],
        "sd": own["sd"].item(),
        "linear_mean": own["adjusted_mean"].item(),
        "linear_sd": own["adjusted_variance"].item() ** 0.5,
    }


def _sensitivity(indices: xr.Dataset) -> dict[str, Any]:
    sizes = getattr(indices, "sizes", {})
    rows = sizes["output"] if sizes.get("output", 1) > 1 else sizes.get("input", 1)
    figure = image(partial(distributions.plot_sensitivity, indices, None), 8, 2 + 0.2 * min(rows, MOST_NAMED), True)
    table = (indices if "output" in indices.dims else indices.expand_dims("output")).to_dataframe(["output", "input"])
    leading = {
        output: own.droplevel(0).dropna().nlargest(SHOWN_INPUTS, "total").query("total > 0").to_dict("index")
        for output, own in table.groupby("output", sort=False)
    }
    return {"figure": figure, "prob": indices.attrs["prob"], "outputs": leading}
