"""Error, CRPS, coverage and time of finecast's defaults beside SMT and Emukit, on the same runs and cores.

    python benchmarks/accuracy.py DATA                      every folder under DATA, the example simulators and mf2
    python benchmarks/accuracy.py DATA/mfbox --families data --fine 6 12 --methods bayes_linear "SMT MFK"

A peer fits one output at a time, and slowly. It is given eight of them, or one if there are many coarse runs. Its
time is scaled up to them all, and "ratio" compares the errors on those few.
"""

import argparse
import contextlib
import io
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import cases
import finecast as fc
from finecast.arrays import evenly
from finecast.emulation.learning import normal_crps
from peers import MANY_COARSE_RUNS, PEERS
from trials import limited

OURS = ("bayes_linear", "full_bayes")
SOME_OUTPUTS, MOST_SECONDS = 8, 240
FIT, SCORES = ["family", "case", "fine", "design"], ["nrmse", "ncrps", "coverage"]
# Errors below this share of the sd differ only by rounding, so ratios count them as equal.
EXACT = 1e-4


def ours(case, method):
    # A copy has none of what an earlier fit has learnt.
    study, began = case.study.mapped(lambda _, runs: runs), time.perf_counter()
    fit = fc.fit(study, method)
    fit.predict(case.test)
    seconds = time.perf_counter() - began
    return fc.diagnose(fit, case.test)[SCORES].reset_coords(drop=True).to_dataframe(), seconds


def peer(case, emulate):
    """Its scores are NaN if it fails, or takes too long over an output."""
    study, rows = case.study, {}
    names, ranges = list(study.outputs), study.inputs
    coarse, fine, test = study.runs("coarse"), study.runs("fine"), case.test
    chosen = [names[i] for i in evenly(len(names), 1 if len(coarse) > MANY_COARSE_RUNS else SOME_OUTPUTS)]
    x0, x1, at = ((ranges.encode(own[list(ranges.names)].to_numpy()) + 1) / 2 for own in (coarse, fine, test))
    began = time.perf_counter()
    for name in chosen:
        # Each level by its own mean, and both by one sd, which keeps the multiplier near one.
        sd, centre = coarse[name].std(), fine[name].mean()
        levels = (
            (x0, ((coarse[name] - coarse[name].mean()) / sd).to_numpy()),
            (x1, ((fine[name] - centre) / sd).to_numpy()),
        )
        np.random.seed(0)  # noqa: NPY002 - GPy's restarts use the global state
        try:
            with contextlib.redirect_stdout(io.StringIO()), limited(MOST_SECONDS):
                mean, variance = emulate(*levels, at)
        except ValueError, RuntimeError, TimeoutError, np.linalg.LinAlgError:
            return pd.DataFrame(np.nan, chosen, SCORES), np.nan
        actual, variance = ((test[name] - centre) / sd).to_numpy(), variance.clip(0)
        errors = np.sqrt(np.mean((mean - actual) ** 2)), normal_crps(actual, mean, variance).mean()
        rows[name] = (
            *np.divide(errors, actual.std()),
            np.mean(abs(mean - actual) <= stats.norm.ppf(0.975) * variance**0.5),
        )
    seconds = (time.perf_counter() - began) * len(names) / len(chosen)
    return pd.DataFrame.from_dict(rows, orient="index", columns=SCORES), seconds


def rows_of(case, methods, earlier):
    """A table for each fit, with a row an output. A peer that has `earlier` rows is not run again."""
    about = dict(zip(FIT, (case.family, case.name, len(case.study.runs("fine")), case.design), strict=True))
    done = earlier[(earlier[FIT] == pd.Series(about)).all(axis=1)]
    for method in methods:
        if method in PEERS and method in done["method"].to_numpy():
            yield done[done["method"] == method]
            continue
        results = [ours(case, method)] if method in OURS else [peer(case, emulate) for emulate in PEERS[method]]
        for setting, (scores, seconds) in enumerate(results):
            yield (
                scores.rename_axis("output")
                .reset_index()
                .assign(**about, method=method, setting=setting, seconds=seconds)
            )


def summary(rows):
    """Means over designs, for each method's better setting. `ratio` is our Bayes linear error over the method's."""
    first = rows[rows["method"] == OURS[0]].set_index([*FIT, "output"])["nrmse"].rename("ours")
    rows, keys = rows.dropna(subset="nrmse").join(first, on=[*FIT, "output"]), [*FIT[:-1], "method"]
    means = rows.groupby([*keys, "setting"], sort=False)[[*SCORES, "seconds", "ours"]].mean().reset_index()
    best = means.loc[np.sort(means.groupby(keys)["nrmse"].idxmin())].set_index(keys)
    return best.assign(ratio=best["ours"].clip(EXACT) / best["nrmse"].clip(EXACT)).drop(columns=["ours", "setting"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*", help="folders of runs, or folders of such folders")
    parser.add_argument("--families", nargs="+", default=["data", "examples", "mf2"])
    parser.add_argument("--fine", type=int, nargs="+", help="numbers of fine runs")
    parser.add_argument("--designs", type=int, default=3, help="for each simulator and number of fine runs")
    parser.add_argument("--every", type=int, help="take every so many outputs of a folder")
    parser.add_argument("--methods", nargs="+", default=[*OURS, *PEERS])
    parser.add_argument("--out", type=Path, help="a CSV file for every fit's scores")
    parser.add_argument("--reuse", type=Path, help="such a file, whose peers need not be run again")
    arguments, rows = parser.parse_args(), []
    earlier = pd.read_csv(arguments.reuse) if arguments.reuse else pd.DataFrame(columns=[*FIT, "method"])
    paths = [file.parent for top in arguments.folders for file in sorted(top.rglob("test.csv"))]
    families = {
        "data": (case for path in paths for case in cases.from_folder(path, arguments.fine, arguments.every)),
        "examples": cases.from_examples(arguments.fine, arguments.designs),
        "mf2": cases.from_mf2(arguments.fine, arguments.designs),
    }
    warnings.simplefilter("ignore")
    for case in (case for family in arguments.families for case in families[family]):
        rows += rows_of(case, dict.fromkeys([OURS[0], *arguments.methods]), earlier)
        if arguments.out:
            pd.concat(rows).to_csv(arguments.out, index=False)
    table = summary(pd.concat(rows))
    print(table.to_string(float_format="{:.3g}".format))
    against = table[table.index.isin(list(PEERS), "method")].groupby(["family", "case", "fine"])["ratio"].max()
    if against.empty:
        return
    by_case = np.log(against).groupby(["family", "case"]).mean()
    print("\nOur error over the best peer's, in geometric mean:")
    print(np.exp(by_case).round(2).to_string(), np.exp(by_case.groupby("family").mean()).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
