"""Matching, calibration and forecasts on a folder of runs, with each run of test.csv in turn as the truth.

    python benchmarks/inference.py DATA/reservoir --future .y3

Outputs whose names end so are the future. The others are observed to 5% of their sd.
"""

import argparse
import resource
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import finecast as fc
from folders import Folder
from trials import calibration_scores, observe, timed

TIMED_POINTS = 1_000_000


def match_scores(fit, test, row, observed):
    kept = fc.history_match(fit, observed).keeps(test)
    return {"truth kept": kept[row], "other runs kept": kept.drop(row).mean()}


def cdf_scores(fit, test, fine, outputs):
    """Over the test runs' inputs, at the test runs' own percentiles."""
    at = test[outputs].quantile(np.linspace(0.01, 0.99, 99))
    found = fc.forecast(fit, outputs, over=test, at=at)
    actual, empirical = ((runs[outputs].values[:, :, None] <= at.values.T).mean(axis=0) for runs in (test, fine))
    return {
        "error over the fine runs' CDF's": np.abs(found["median"].values - actual).mean()
        / np.abs(empirical - actual).mean(),
        "band covers": ((found["lower"].values - 1e-9 <= actual) & (actual <= found["upper"].values + 1e-9)).mean(),
    }


def speeds(fit, observed):
    inputs, rng = fit.inputs, np.random.default_rng(0)
    points = inputs.frame(inputs.decode(inputs.place(rng.uniform(-1, 1, (TIMED_POINTS, inputs.varying.sum())))))
    found = {}
    for name, options in (("default rule", {}), ("cutoff 5", {"cutoff": 5})):
        match, found[f"{name}: seconds to match"] = timed(fc.history_match, fit, observed, **options)
        found[f"{name}: points a second"] = len(points) / timed(match.keeps, points)[1]
    return found | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def show(title, scores):
    print(
        title, pd.Series(scores, dtype=float).to_string(float_format="{:.4g}".format), sep="\n", end="\n\n", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--future", required=True, help="how the names of future outputs end")
    parser.add_argument("--fine", type=int, default=24, help="the number of fine runs")
    parser.add_argument("--method", default="bayes_linear")
    parser.add_argument("--trials", type=int, help="use only the first so many test runs as the truth")
    args = parser.parse_args()
    warnings.simplefilter("ignore", fc.FinecastWarning)
    folder, rng = Folder(args.folder), np.random.default_rng(0)
    test, fine = folder.test, folder.fine[: args.fine]
    fit = fc.fit(folder.study(fine), args.method)
    future = [name for name in fit.outputs if name.endswith(args.future)]
    spreads, truths = test[list(fit.outputs)].drop(columns=future).std(), test[: args.trials]
    seen = {row: observe(truth, spreads, rng) for row, truth in truths.iterrows()}
    show("Speed", speeds(fit, seen[0]))
    show("CDFs of the future", cdf_scores(fit, test, fine, future))
    show("CDFs of every output", cdf_scores(fit, test, fine, list(fit.outputs)))
    show(f"Matches of {len(seen)} truths", pd.DataFrame(match_scores(fit, test, *each) for each in seen.items()).mean())
    before = fc.forecast(fit, future, draws=2)
    scores = pd.DataFrame(calibration_scores(fit, test.loc[row], seen[row], before) for row in seen)
    show("Calibrations", {**scores.mean(), "least effective draws": scores["effective draws"].min()})


if __name__ == "__main__":
    main()
