"""False alarms and detection rates of the check for gross errors.

python benchmarks/gross_errors.py --trials 2000 [DATA_DIRECTORY ...]

Each data directory has inputs.csv, coarse.csv and fine.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from finecast.data.outputs import Output
from finecast.data.runs import Runs
from finecast.fitting.gross_errors import find_gross_errors

INPUT_COUNT = 3
RUN_COUNTS = (6, 12, 50, 300)


def compute_smooth(x):
    return 10 + np.sin(3 * x[..., 0]) + x[..., 1] ** 2 + 0.5 * x[..., 2]


# Each maps points in the unit cube to an output that is real, however extreme.
SOUND_OUTPUTS = {
    "smooth": compute_smooth,
    "lognormal, sd 1": lambda x: np.exp(stats.norm.ppf(x).sum(axis=-1) / 3**0.5),
    "lognormal, sd 3": lambda x: np.exp(3**0.5 * stats.norm.ppf(x).sum(axis=-1)),
    "Pareto, index 1": lambda x: 1 / x[..., 0],
    "Pareto, index 0.5": lambda x: 1 / x[..., 0] ** 2,
    "Cauchy": lambda x: stats.cauchy.ppf(x[..., 0]),
    "Student t, 3": lambda x: stats.t.ppf(x[..., 0], 3),
    "exp(20x)": lambda x: np.exp(20 * x[..., 0]),
    "narrow peak": lambda x: np.exp(-60 * ((x - 0.4) ** 2).sum(axis=-1)),
    "resonance": lambda x: 1 / np.hypot(1 - (2 * x[..., 0]) ** 2, 0.002),
    "mostly zero": lambda x: np.maximum(x.sum(axis=-1) - 2.3, 0),
    "regime of 30%, 100 times": lambda x: compute_smooth(x) * np.where(x[..., 0] > 0.7, 100, 1),
    "regime of 5%, 100 times": lambda x: compute_smooth(x) * np.where(x[..., 0] > 0.95, 100, 1),
    "regime of 5%, zero": lambda x: compute_smooth(x) * (x[..., 0] < 0.95),
    "corner regime of 3%": lambda x: compute_smooth(x) + 50 * (x.sum(axis=-1) > 2.44),
}
CORRUPTIONS = {
    "-999": lambda value: -999.0,
    "1e30": lambda value: 1e30,
    "zero": lambda value: 0.0,
    "times 10": lambda value: 10 * value,
    "times 1000": lambda value: 1000 * value,
}


def find_errors(runs_by_level):
    outputs = {name: Output() for runs in runs_by_level.values() for name in runs.outputs}
    return list(find_gross_errors(runs_by_level, outputs))


def measure_false_alarms(function, run_count, trial_count, coarse_count=0):
    """Return the fraction of sound studies that are rejected."""
    rng = np.random.default_rng(run_count)
    alarm_count = 0
    for _ in range(trial_count):
        x = rng.random((run_count + coarse_count, INPUT_COUNT))
        runs = Runs(x, function(x)[:, None], ("y",))
        levels = {"fine": runs.take(slice(run_count))}
        if coarse_count:
            levels["coarse"] = Runs(x, 0.9 * runs.values, runs.outputs)
        alarm_count += bool(find_errors(levels))
    return alarm_count / trial_count


def read_data(directory):
    input_names = pd.read_csv(directory / "inputs.csv")["name"].tolist()
    tables = {level: pd.read_csv(directory / f"{level}.csv") for level in ("coarse", "fine")}
    names = tuple(tables["fine"].columns.drop(input_names))
    return {
        level: Runs(table[input_names].to_numpy(float), table[list(names)].to_numpy(float), names)
        for level, table in tables.items()
    }


def count_subset_alarms(data, rng, subset_count=20):
    """Return how many random subsets of real runs are rejected, and how many were tried."""
    studies = [data, {"fine": data["fine"]}, {"fine": data["coarse"]}]
    for run_count in (3, 6, 12, 24):
        for _ in range(subset_count):
            fine = data["fine"].take(rng.permutation(len(data["fine"]))[:run_count])
            studies += [{"coarse": data["coarse"], "fine": fine}, {"fine": fine}]
    return sum(bool(find_errors(study)) for study in studies), len(studies)


def measure_detection(data, level, corrupt, rng, trial_count=100):
    """Return the fraction of single corrupted values that are found, with up to 12 fine runs."""
    found_count = 0
    for _ in range(trial_count):
        levels = {key: Runs(runs.points, runs.values.copy(), runs.outputs) for key, runs in data.items()}
        levels["fine"] = levels["fine"].take(slice(12))
        values = levels[level].values
        row, column = rng.integers(values.shape)
        values[row, column] = corrupt(values[row, column])
        found_count += [(error.level, error.row) for error in find_errors(levels)] == [(level, row)]
    return found_count / trial_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="*")
    parser.add_argument("--trials", type=int, default=2000)
    args = parser.parse_args()
    rates = {
        name: {
            f"{count} + {coarse_count}": measure_false_alarms(function, count, args.trials, coarse_count)
            for count, coarse_count in [*((count, 0) for count in RUN_COUNTS), (6, 100), (24, 100)]
        }
        for name, function in SOUND_OUTPUTS.items()
        if args.trials
    }
    print("False alarms, in percent, by fine + further coarse runs")
    print((100 * pd.DataFrame(rates).T).round(2).to_string())
    rng = np.random.default_rng(0)
    for directory in args.directories:
        data = read_data(directory)
        print(f"{directory.name}: %d of %d subsets rejected. Detection rates:" % count_subset_alarms(data, rng))
        for level in data:
            print(
                f"  {level}:",
                {name: measure_detection(data, level, corrupt, rng) for name, corrupt in CORRUPTIONS.items()},
            )


if __name__ == "__main__":
    main()
