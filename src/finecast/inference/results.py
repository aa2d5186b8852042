"""Posteriors and forecasts as users hand them back: one, or several by name."""

from collections.abc import Mapping

import pandas as pd
import xarray as xr

from finecast.messages import DataError

type Posteriors = xr.DataTree | Mapping[str, xr.DataTree]
type Forecasts = xr.Dataset | Mapping[str, xr.Dataset]


def named_posteriors(posteriors: Posteriors) -> dict[str, xr.DataTree]:
    named = _named(posteriors, "posterior")
    if not all(isinstance(tree, xr.DataTree) and "describes" in tree.attrs for tree in named.values()):
        raise DataError("This needs the DataTree that fc.calibrate gives, or a dict of them by name.")
    return named


def named_forecasts(forecasts: Forecasts) -> dict[str, xr.Dataset]:
    named = _named(forecasts, "forecast")
    if not all(isinstance(each, xr.Dataset) and "predictive" in each for each in named.values()):
        raise DataError("This needs the Dataset that fc.forecast gives, or a dict of them by name.")
    return {name: each if "output" in each.dims else each.expand_dims("output") for name, each in named.items()}


def samples(named: dict[str, xr.DataTree]) -> list[tuple[str, pd.DataFrame]]:
    """Named tables of inputs: the first calibration's prior, any region that it was cut to, and each posterior."""
    first = next(iter(named.values()))
    found = [("prior", first.children["constant_data"].dataset["input_quantiles"].to_pandas())]
    if first.attrs["prior"] != "whole":
        found.append((f"within the {first.attrs['prior']}", _drawn(first, "prior")))
    return found + [(name, _drawn(tree, "posterior")) for name, tree in named.items()]


def _drawn(tree: xr.DataTree, group: str) -> pd.DataFrame:
    inputs = tree[group]["inputs"].transpose(..., "input")
    return pd.DataFrame(inputs.values.reshape(-1, inputs.sizes["input"]), columns=inputs["input"].values.tolist())


def _named(results: object, usual: str) -> dict:
    several = isinstance(results, Mapping) and not isinstance(results, xr.Dataset | xr.DataTree) and results
    return {str(name): each for name, each in several.items()} if several else {usual: results}
