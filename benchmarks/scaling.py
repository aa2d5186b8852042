"""Time and peak memory of the public functions and commands: small, usual, and ten times that along each axis in turn.

    python benchmarks/scaling.py --sizes small usual
    python benchmarks/scaling.py --sizes outputs --steps fit predict

Each size runs in a process of its own, on a made-up simulator that nothing was tuned to. A step's memory is the most
that the process and its children held during it.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, suppress
from functools import cache

import numpy as np
import pandas as pd
import psutil

import finecast as fc
from trials import limited

USUAL = {"inputs": 20, "outputs": 80, "coarse": 1500, "fine": 30, "points": 10_000}
SIZES = {"small": {"inputs": 4, "outputs": 3, "coarse": 60, "fine": 8, "points": 100}, "usual": USUAL}
SIZES |= {axis: USUAL | {axis: 10 * size} for axis, size in USUAL.items()}
# Of the outputs, this share is forecast, and the rest observed.
FUTURE = 0.2


def runs(points, outputs, level):
    rng, x = np.random.default_rng(0), points.to_numpy()
    mixing = rng.normal(size=(x.shape[1], 8)) / (1 + np.arange(x.shape[1]))[:, None]
    hidden = np.tanh((x + 0.15 * (level == "fine") * np.sin(3 * x[:, ::-1])) @ mixing)
    return pd.concat([points, pd.DataFrame(hidden @ rng.normal(size=(8, outputs))).add_prefix("y")], axis=1)


def steps(inputs, outputs, coarse, fine, points):
    """By name. One that needs an earlier one's result makes it, if that was skipped."""
    study = fc.Study({f"x{i}": (-1, 1) for i in range(inputs)}, path="study")
    study.add_runs(runs(study.sample(coarse), outputs, "coarse"), "coarse")

    def add(count):
        design = study.sample(count)
        for level in study.levels:
            study.add_runs(runs(design, outputs, level), level)

    add(fine - 1)
    table, names = study.sample(points, "sobol"), list(study.outputs)
    future, past = np.split(names, [max(int(FUTURE * outputs), 1)])
    observed = pd.DataFrame({"output": past, "value": runs(table[:1], outputs, "fine").loc[0, past], "sd": 0.1})
    observed.to_csv("observed.csv", index=False)
    table[: points // 10].to_csv("points.csv", index=False)
    fit, full = cache(lambda: fc.fit(study)), cache(lambda: fc.fit(study, "full_bayes"))
    match = cache(lambda: fc.history_match(fit(), observed))
    posterior = cache(lambda: fc.calibrate(fit(), observed, within=match()))
    functions = {
        "screen": lambda: fc.screen(study),
        "fit": fit,
        "fit after one more run": lambda: (add(1), fc.fit(study)),
        "fit, full Bayes": full,
        "predict": lambda: fit().predict(table),
        "draw": lambda: fit().draw(table[: points // 100]),
        "save and load": lambda: (fit().save("fit.nc"), fc.load("fit.nc")),
        "diagnose": lambda: fc.diagnose(fit()),
        "cross_validate": lambda: fc.cross_validate(study, folds=5),
        "partition": lambda: fc.partition(fit()),
        "design": lambda: fc.design(fit(), 6),
        "advise": lambda: fc.advise(fit(), 1000, {"coarse": 1, "fine": 100}),
        "tune": lambda: fc.tune(fit()),
        "history_match": lambda: match().volume,
        "calibrate": posterior,
        "forecast": lambda: fc.forecast(fit(), future, over=posterior()),
        "sensitivity": lambda: fc.sensitivity(fit(), future),
        "monte_carlo": lambda: fc.monte_carlo(study),
        "polynomial_chaos": lambda: fc.polynomial_chaos(study, future),
        "report": lambda: fc.report(fit(), "report.html"),
    }
    lines = ["fit study", "status study", "predict study points.csv", "design study 6 --dry-run"]
    lines += ["match study observed.csv", "calibrate study observed.csv", f"forecast study {future[0]}", "report study"]

    def command(line):
        return lambda: subprocess.run(
            [sys.executable, "-m", "finecast", *line.split()], check=True, capture_output=True
        )

    return functions | {f"finecast {line.split()[0]}": command(line) for line in lines}


def measured(step, limit):
    done, sizes, process = threading.Event(), [], psutil.Process()

    def watch():
        while not sizes or not done.wait(0.05):
            with suppress(psutil.Error):
                sizes.append(sum(own.memory_info().rss for own in process.children() or [process]))

    (watcher := threading.Thread(target=watch)).start()
    began = time.perf_counter()
    try:
        with limited(limit):
            step()
        seconds = f"{time.perf_counter() - began:.1f}"
    except TimeoutError:
        seconds = f"over {limit}"
    finally:
        done.set()
    watcher.join()
    return f"{seconds} s, {max(sizes) / 1e9:.1f} GB"


def measure(size, chosen, skipped, limit):
    warnings.simplefilter("ignore", fc.FinecastWarning)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        found = {}
        for name, step in steps(**size).items():
            if (not chosen or name in chosen) and not name.startswith(tuple(skipped)):
                # Every other step needs the fit.
                found[name] = measured(step, 0 if name == "fit" else limit)
                print(name, found[name], file=sys.stderr)
        return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--steps", nargs="+")
    parser.add_argument("--skip", nargs="+", default=[], help="steps whose names start so")
    parser.add_argument("--limit", type=int, default=0, help="seconds for a step")
    arguments = parser.parse_args()
    options = arguments.steps, arguments.skip, arguments.limit
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        columns = {name: fresh.submit(measure, SIZES[name], *options).result() for name in arguments.sizes}
    print(pd.DataFrame(columns).to_string())
