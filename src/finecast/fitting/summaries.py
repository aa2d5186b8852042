"""A fit's emulators as tables for reading."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import RESOLUTION
from finecast.data.inputs import Inputs
from finecast.data.outputs import OutputMap
from finecast.emulation.directions import Directions
from finecast.emulation.emulator import Column, Single
from finecast.emulation.formulas import describe
from finecast.emulation.process import Process
from finecast.emulation.trends import Trend
from finecast.fitting.link.emulator import Linked
from finecast.fitting.specification import INTERCEPT, multiplier_labels
from finecast.fitting.stacked import Stacked
from finecast.messages import DataError

COLUMNS = [
    "active_inputs",
    "trend_r2",
    "terms",
    "residual_sd",
    "nugget_share",
    "held_out_nrmse",
    "covariance",
    "warped",
]


def emulators(inputs: Inputs, outputs: OutputMap, found: Mapping[int, tuple[Single, Trend]]) -> pd.DataFrame:
    rows, names = [["", np.nan, 0, 0.0, np.nan, 0.0, "", False] for _ in outputs.names], inputs.varying_names
    for j, (process, trend) in found.items():
        rows[j] = [
            ", ".join(names[i] for i in trend.terms.active),
            trend.r2,
            len(trend.terms),
            np.sqrt(trend.residual_variance) * outputs.scale[j],
            np.minimum(process.nugget_variance / (trend.residual_variance + RESOLUTION**2), 1),
            np.sqrt(np.nanmean((process.y - process.held_out()[0]) ** 2)) / process.y.std(),
            _kind(process, names),
            isinstance(process, Process) and process.kernel.factors[0].warp is not None,
        ]
    return pd.DataFrame(rows, pd.Index(outputs.names, name="output"), COLUMNS)


def _kind(single: Single, names: list[str]) -> str:
    if isinstance(single, Process):
        return describe(single.kernel, names)
    return "linked" if isinstance(single, Column) and isinstance(single.whole, Stacked) else "network"


def directions(inputs: Inputs, outputs: OutputMap, found: Mapping[int, tuple[Single, Trend]]) -> xr.Dataset:
    each = []
    for j, (process, _) in found.items():
        if isinstance(process, Process) and isinstance(view := process.kernel.factors[0].view, Directions):
            vectors = view.matrix.T * process.x.std(axis=0)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            variables = {"direction": (("rank", "input"), vectors), "share": ("rank", view.shares)}
            labels = {"rank": np.arange(1, len(vectors) + 1), "input": inputs.varying_names}
            each.append(xr.Dataset(variables, labels).expand_dims(output=[outputs.names[j]]))
    if not each:
        raise DataError("No output of this fit is emulated in directions. Fit with emulator='directions'.")
    return xr.concat(each, "output", join="outer")


def trend(inputs: Inputs, outputs: OutputMap, j: int, fitted: Trend, linked: Linked | None) -> pd.DataFrame:
    labels = pd.Index([INTERCEPT, *fitted.terms.labels(inputs.varying_names)], name="term")
    coefficients = fitted.coefficients * outputs.scale[j] + outputs.centre[j] * (labels == INTERCEPT)
    table = pd.DataFrame({"coefficient": coefficients, "sd": fitted.coefficient_sd * outputs.scale[j]}, labels)
    if linked is None or j not in linked.columns:
        return table
    conditional = next(islice(linked.conditionals(), linked.columns.tolist().index(j), None))
    names = multiplier_labels(fitted, inputs.varying_names)
    mean, variance = (part[:, : len(names)] for part in conditional.adjust_unknowns())
    rho = {
        "rho": mean.mean(axis=0) + (np.arange(len(names)) > 0),
        "rho_sd": np.sqrt(variance.mean(0) + mean.var(0)),
    }
    return pd.concat([table, pd.DataFrame(rho, names)], axis=1).loc[[INTERCEPT, *names]].rename_axis("term")
