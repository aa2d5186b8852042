"""A fit's predictions beside runs that it did not see, and their scores."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import RESOLUTION, Floats, Ints
from finecast.data.pairing import twins
from finecast.data.runs import Runs, centre_and_spread
from finecast.data.tables import TableLike
from finecast.emulation.predictive import Predictive
from finecast.fitting.fit import Fit
from finecast.fitting.points import Points, level_below, locate, read_fitted_runs
from finecast.messages import ArgumentError, DataError, require_probability, say

LEAVE_ONE_OUT, HELD_OUT, REFITTED = "leave-one-out", "held-out", "cross-validated"
NOMINAL = np.array([0.05, *np.arange(1, 10) / 10, 0.95, 0.99])
BY_RUN = ("mean", "sd", "lower", "upper", "error", "pit", "crps", "log_score")

type Test = tuple[Runs, Points]


def read_test(fit: Fit, test: TableLike | None, coarse: TableLike | None) -> Test | None:
    if test is None:
        if coarse is not None:
            raise ArgumentError("coarse= gives the coarse values at the test runs, so it needs test=.")
        return None
    runs, table = read_fitted_runs(fit.inputs, fit.output_map, fit.study_outputs, test, "test")
    if not len(runs):
        raise DataError(f"{table.source}: it has no runs.")
    at = locate(fit.inputs, fit.output_map, fit.study_outputs, table, runs.points, level_below(coarse, fit.levels))
    if (seen := twins(at.x, fit.run_points[0]) >= 0).any():
        say(f"{table.source}, {table.rows(seen)}: the fit was made from these runs, so they flatter its scores.")
    return runs, at


def validate(fit: Fit, test: Test | None, prob: float, columns: Ints) -> xr.Dataset:
    """`actual`, `covered` and each of `BY_RUN` over `(run, output)`, and the runs' `inputs`. `columns` are in order.

    Without `test`, each fine run is predicted from the others. Cells with nothing to compare are NaN.
    """
    require_probability("prob", prob)
    runs = fit.fine_runs if test is None else test[0]
    predictives = fit.held_out(columns) if test is None else fit.predictives(test[1], columns)
    actual = runs.columns([fit.outputs[j] for j in columns])
    result = _by_run(predictives, actual, fit.output_map.take(columns).encode(actual), columns, prob)
    actual = np.where(np.isfinite(result[0]), actual, np.nan)
    result[:, np.isnan(actual)] = np.nan
    constant = fit.output_map.scale[columns] == 0
    variables = dict(zip(BY_RUN, result, strict=True))
    for name in ("error", "pit", "log_score"):
        variables[name][:, constant] = np.nan
    # A constant's interval has no width, and must not miss it in the last digit.
    slack = np.where(constant, RESOLUTION * np.abs(variables["mean"]), 0)
    inside = (variables["lower"] - slack <= actual) & (actual <= variables["upper"] + slack)
    variables = {"actual": actual, **variables, "covered": np.where(np.isnan(actual), np.nan, inside)}
    varying = fit.inputs.varying
    return xr.Dataset(
        {name: (("run", "output"), values) for name, values in variables.items()}
        | {"inputs": (("run", "input"), runs.points[:, varying])},
        fit.output_map.coordinates(columns)
        | {"input": list(fit.inputs.varying_names), "logged": ("input", fit.inputs.logged[varying])},
        {"kind": LEAVE_ONE_OUT if test is None else HELD_OUT, "prob": prob, "level": fit.levels[-1]},
    )


def _by_run(
    predictives: Iterator[tuple[slice, int, Predictive]], actual: Floats, standard: Floats, columns: Ints, prob: float
) -> Floats:
    result = np.full((len(BY_RUN), *actual.shape), np.nan)
    for rows, j, own in predictives:
        i, (mean, sd) = np.searchsorted(columns, j), own.standard_moments()
        values = standard[rows, i]
        fitting = (values - mean) / sd, own.cdf(values), own.crps(actual[rows, i]), -own.log_density(values)
        result[:, rows, i] = *own.moments(), *own.interval(prob), *fitting
    return result


def scored(checked: xr.Dataset) -> xr.Dataset:
    """With each output's scores."""

    def average(values: xr.DataArray) -> np.ndarray:
        return pd.DataFrame(values.to_numpy()).mean().to_numpy()

    spread = centre_and_spread(checked["actual"].to_numpy())[1]
    spread = np.where(spread > 0, spread, np.nan)
    rmse, crps = np.sqrt(average((checked["mean"] - checked["actual"]) ** 2)), average(checked["crps"])
    scores = {
        "runs": checked["actual"].count("run").to_numpy(),
        "rmse": rmse,
        "nrmse": rmse / spread,
        "coverage": average(checked["covered"]),
        "crps": crps,
        "ncrps": crps / spread,
        "log_score": average(checked["log_score"]),
        "width": average(checked["upper"] - checked["lower"]) / spread,
    }
    needed = abs(2 * checked["pit"] - 1)
    curve = np.array([average((needed <= each).where(needed.notnull())) for each in NOMINAL])
    by_run = checked.rename(crps="run_crps", log_score="run_log_score").drop_vars("covered")
    found = by_run.assign({name: ("output", values) for name, values in scores.items()})
    return found.assign(coverage_curve=(("nominal", "output"), curve)).assign_coords(nominal=NOMINAL)
