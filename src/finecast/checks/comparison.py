"""Fits side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from finecast.checks.diagnosis import diagnose
from finecast.data.tables import TableLike
from finecast.fitting.fit import Fit
from finecast.messages import DataError, say

type Fits = Fit | Mapping[str, Fit] | list[Fit] | tuple[Fit, ...]


def named_fits(*groups: Fits) -> dict[str, Fit]:
    """Fits by name. Those given without one are named for their method and link."""
    pairs: list[tuple[object, Any]] = []
    for group in groups:
        listed = group if isinstance(group, list | tuple) else [group]
        pairs += group.items() if isinstance(group, Mapping) else [(None, fit) for fit in listed]
    if not pairs or not all(isinstance(fit, Fit) for _, fit in pairs):
        raise TypeError("Give a Fit, a list of them, or a dict of them by name.")
    names = [fit.name if name is None else str(name) for name, fit in pairs]
    return {f"{name} ({i + 1})" if names.count(name) > 1 else name: pairs[i][1] for i, name in enumerate(names)}


def compare(
    fits: Fits, test: TableLike | None = None, *, coarse: TableLike | None = None, prob: float = 0.95
) -> pd.DataFrame:
    """One row a fit, scored as in `diagnose` and averaged over the outputs that all the fits share.

    `nrmse`, `crps` and the intervals' `width` are over each output's sd, so lower is better.
    `coverage` should be near `prob`, and `overconfident` counts the outputs with that verdict. Standard errors, such as
    `crps_se`, treat the runs as a sample. `contrast` tests the gap between two fits, which is far better known.

    Examples
    --------
    >>> fc.compare({"default": fit}).index.tolist()
    ['default']
    """
    fits = named_fits(fits)
    if test is None and len({fit.fine_runs.points.tobytes() for fit in fits.values()}) > 1:
        say("These fits have different fine runs, so their leave-one-out scores are of different runs. Give test=.")
    return tabulate(fits, {name: diagnose(fit, test, coarse=coarse, prob=prob) for name, fit in fits.items()})


def shared_outputs(fits: Mapping[str, Fit]) -> list[str]:
    first = next(iter(fits.values()))
    common = set(first.outputs).intersection(*(fit.outputs for fit in fits.values()))
    if not common:
        raise DataError("These fits have no output in common, so they cannot be compared.")
    return [name for name in first.outputs if name in common]


def by_output(diagnosis: xr.Dataset) -> pd.DataFrame:
    return diagnosis.drop_dims(set(diagnosis.dims) - {"output"}).to_dataframe()


def by_run(diagnosis: xr.Dataset) -> pd.DataFrame:
    """Each run's part in the scores that are averaged over outputs. A run's outputs err together, so it counts once."""
    own = {name: diagnosis[name].to_numpy() for name in ("actual", "mean", "lower", "upper", "rmse", "nrmse")}
    with np.errstate(divide="ignore", invalid="ignore"):
        # A root mean square is not a mean, so this is its linear part.
        squares = ((own["actual"] - own["mean"]) / own["rmse"]) ** 2
        each = {
            "nrmse": own["nrmse"] * (1 + squares) / 2,
            "crps": diagnosis["run_crps"].to_numpy() * own["nrmse"] / own["rmse"],
            "log_score": diagnosis["run_log_score"].to_numpy(),
            "coverage": np.where(
                np.isnan(squares), np.nan, (own["lower"] <= own["actual"]) & (own["actual"] <= own["upper"])
            ),
        }
    return pd.DataFrame({name: pd.DataFrame(values).mean(axis=1) for name, values in each.items()}).dropna()


def tabulate(fits: Mapping[str, Fit], diagnoses: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    outputs, rows = shared_outputs(fits), {}
    for name, fit in fits.items():
        own = diagnoses[name].sel(output=outputs)
        scores, errors = by_output(own), by_run(own).sem()
        rows[name] = {
            "method": fit.method,
            "link": fit.settings.link if fit.core.linked else "none",
            "outputs": int((scores["runs"] > 0).sum()),
            "nrmse": scores["nrmse"].mean(),
            "coverage": scores["coverage"].mean(),
            "crps": scores["ncrps"].mean(),
            "width": scores["width"].mean(),
            "overconfident": int((scores["verdict"] == "overconfident").sum()),
            "log_score": scores["log_score"].mean(),
            **{f"{score}_se": errors[score] for score in ("nrmse", "coverage", "crps", "log_score")},
            "seconds": fit.seconds,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("fit")
