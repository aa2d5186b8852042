"""Regimes against one process, and a few directions against all the inputs.

python benchmarks/emulators.py regimes
python benchmarks/emulators.py directions
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import finecast as fc
from finecast_models import carbon
from trials import timed

TEST_RUNS = 500


def oblique(x):
    return np.sin(3 * x[0]) + x[1] ** 2 + 1.5 * (x[0] + x[1] > 0.2)


# Inputs, runs and the function.
FUNCTIONS = {
    "a step": (1, 20, lambda x: np.sin(3 * x[0]) + (x[0] > 0.13)),
    "an oblique jump": (2, 60, oblique),
    "an island": (2, 100, lambda x: np.sin(3 * x[0]) + x[1] + (x[0] ** 2 + x[1] ** 2 < 0.5)),
    "a jump among 8 inputs": (8, 200, lambda x: np.sin(2 * x[0]) + x[3] * x[4] + x.sum(0) / 3 + 2 * (x[0] > x[5] ** 2)),
    "steep": (2, 30, lambda x: np.tanh(5 * x[0]) + x[1]),
    "kinked": (3, 60, lambda x: np.maximum(x[0] + x[1] / 2 - 0.3, 0)),
    "Ishigami": (3, 60, lambda x: np.sin(np.pi * x[0]) * (1 + 9.74 * x[2] ** 4) + 7 * np.sin(np.pi * x[1]) ** 2),
    "exponential": (6, 60, lambda x: np.exp(x.sum(0))),
}


def compared(study, test, **options):
    mixture, single = (fc.fit(study, regimes=regimes, **options) for regimes in (True, False))
    ours, theirs = (fc.diagnose(fit, test) for fit in (mixture, single))
    found = {"split": len(mixture.regimes()) > 1, "CRPS ratio": ours["crps"].sum() / theirs["crps"].sum()}
    found |= {"coverage": ours["coverage"].mean(), "one process's": theirs["coverage"].mean()}
    return {name: float(value) for name, value in found.items()}


def on_function(inputs, runs, function, seed, fine_runs=0):
    """With `fine_runs`, the function is the coarse level, and the fine one is rescaled, moved and bent."""

    def table(points, level):
        x = points.to_numpy().T
        moved = fine_runs and level == "fine"
        return points.assign(y=1.2 * function(x + 0.05) + 0.15 * np.sin(2 * x[0] + x[1]) if moved else function(x))

    study = fc.Study({f"x{i}": (-1, 1) for i in range(inputs)}, seed=seed)
    points = study.sample(fine_runs or runs)
    study.add_runs(table(points, "fine"), "fine")
    if fine_runs:
        study.add_runs(table(pd.concat([study.sample(runs), points]), "coarse"), "coarse")
    test = pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (TEST_RUNS, inputs)), columns=points.columns)
    return compared(study, table(test, "fine"))


def regimes(repeats):
    cases = {name: (*case, 0) for name, case in FUNCTIONS.items()}
    cases |= {f"the oblique jump, {count} fine runs": (2, 150, oblique, count) for count in (6, 20)}
    rows = {
        name: pd.DataFrame([on_function(*case, seed, fine_runs) for seed in range(repeats)]).mean()
        for name, (*case, fine_runs) in cases.items()
    }
    field = fc.RandomField((24, 24), "exponential", 1.0, 0.5, 20, extent=carbon.EXTENT)

    def simulator(inputs, level, seed):
        log_permeability = field.realise(inputs, (24, 24) if level == "fine" else (14, 14), seed)
        return carbon.simulate(np.exp(log_permeability), rayleigh=150, damkohler=0.1)

    study, unseen = fc.Study(field.inputs, seed=11), fc.Study(field.inputs, seed=12)
    study.run(simulator, study.sample(300), "coarse")
    study.run(simulator, study.sample(24), study.levels)
    rows["carbon stream function"] = compared(
        study, unseen.run(simulator, unseen.sample(200), "fine"), outputs="stream"
    )
    return pd.DataFrame(rows).T


def directions(repeats):
    field, rows = fc.RandomField((50, 50), "exponential", 0.3, 0.3, 200, extent=carbon.EXTENT), []

    def flux(inputs, level):
        return {"y": carbon.simulate(np.exp(field.realise(inputs, (25, 25) if level == "fine" else (12, 12))))["flux"]}

    for seed in range(repeats):
        weights = np.random.default_rng(seed).standard_normal((2, 200)) / np.arange(1, 201) ** 0.5
        axes = np.linalg.qr(weights.T)[0]

        def ridge(inputs, level, axes=axes):
            u, v = np.fromiter(inputs.values(), float) @ axes
            y = np.exp(u / 2) + np.sin(v)
            return {"y": y if level == "coarse" else 1.2 * y + 0.1 * np.cos(u)}

        for name, simulator in {"two planted directions": ridge, "carbon flux": flux}.items():
            study, unseen = fc.Study(field.inputs, seed=seed), fc.Study(field.inputs, seed=1000 + seed)
            study.run(simulator, study.sample(800), "coarse")
            study.run(simulator, study.sample(10), study.levels)
            test = unseen.run(simulator, unseen.sample(TEST_RUNS), "fine")
            for emulator in ("processes", "directions", "auto"):
                fit, seconds = timed(fc.fit, study, emulator=emulator)
                scores = fc.diagnose(fit, test)
                rows.append([name, emulator, scores["nrmse"].item(), scores["coverage"].item(), seconds])
    table = pd.DataFrame(rows, columns=["simulator", "emulator", "error", "coverage", "seconds"])
    return table.groupby(["simulator", "emulator"], sort=False).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["regimes", "directions"])
    parser.add_argument("--repeats", type=int, help="by default 20 for regimes and 3 for directions")
    args = parser.parse_args()
    warnings.simplefilter("ignore", fc.FinecastWarning)
    table = regimes(args.repeats or 20) if args.study == "regimes" else directions(args.repeats or 3)
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
