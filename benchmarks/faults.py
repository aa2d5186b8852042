"""How often `fc.diagnose` flags a planted fault, and a sound emulator, with 24 fine runs.

python benchmarks/faults.py --seeds 30
"""

import argparse
import warnings
from functools import cache

import numpy as np
import pandas as pd

import finecast as fc
from simulators import BOARD_INPUTS, RIVER_INPUTS, board, river

COARSE_RUNS, FINE_RUNS = 150, 24
UNFLAGGED = ("good", "too few runs to tell")


def waves(inputs, level):
    a, b, c, d = (inputs[name] for name in "abcd")
    fine = level == "fine"
    return {"y": (1 + 0.3 * fine) * np.sin(4 * a + b) + 2 * b * c + 1.2 * d + 0.2 * fine * np.cos(5 * c + 2 * a)}


def borehole(inputs, level):
    rw, r, tu, hu, tl, hl, length, kw = inputs.values()
    first, second = (2 * np.pi, 1) if level == "fine" else (5, 1.5)
    ratio = np.log(r / rw)
    return {"y": first * tu * (hu - hl) / (ratio * (second + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))}


BOREHOLE_INPUTS = {"rw": (0.05, 0.15), "r": (100, 50_000), "tu": (63_070, 115_600), "hu": (990, 1110)}
BOREHOLE_INPUTS |= {"tl": (63.1, 116), "hl": (700, 820), "length": (1120, 1680), "kw": (9855, 12_045)}
# The simulator, its inputs, the output that is checked, the input that is left out, and the one that jumps.
CASES = {
    "waves": (waves, dict.fromkeys("abcd", (0, 1)), "y", "d", "b"),
    "borehole": (borehole, BOREHOLE_INPUTS, "y", "hu", "kw"),
    "river": (river, RIVER_INPUTS, "dose2", "decay", "speed"),
    "board": (board, BOARD_INPUTS, "chip1", "power1", "draught"),
}
FAULTS = ["none", "missing input", "jump", "fine jump", "unrelated", "narrow", "corrupt fine run", "corrupt coarse run"]


def runs_of(case, seed):
    simulator, inputs, output, *_ = CASES[case]
    study = fc.Study(inputs, [output], seed=seed)
    study.run(simulator, study.sample(COARSE_RUNS), "coarse", workers=1)
    study.run(simulator, study.sample(FINE_RUNS), study.levels, workers=1)
    return study.runs("coarse"), study.runs("fine")


@cache
def test_runs(case):
    simulator, inputs, output, *_ = CASES[case]
    study = fc.Study(inputs, [output], seed=999)
    study.run(simulator, study.sample(100), study.levels, workers=1)
    return study.runs("coarse"), study.runs("fine")


def planted(case, fault, runs, seed):
    """A jump is of two sds, and a corrupt value is out by three."""
    (_, inputs, output, hidden, across), rng = CASES[case], np.random.default_rng(seed)
    coarse, fine = (table.copy() for table in runs)
    sd = coarse[output].std()
    if fault == "missing input":
        inputs = {name: own for name, own in inputs.items() if name != hidden}
    for table in {"jump": (coarse, fine), "fine jump": (fine,)}.get(fault, ()):
        table[output] += 2 * sd * (table[across] > np.mean(inputs[across][:2]))
    if fault == "unrelated":
        x = ((coarse - coarse.mean()) / coarse.std())[list(inputs)].to_numpy()
        coarse[output] = np.sin(x @ rng.normal(0, 2 / np.sqrt(len(inputs)), len(inputs)) + rng.uniform(0, 6))
    if fault.startswith("corrupt"):
        table = fine if "fine" in fault else coarse
        table.loc[rng.integers(FINE_RUNS), output] += 3 * sd * rng.choice([-1, 1])
    study = fc.Study(inputs, [output], seed=seed)
    study.add_runs(coarse, "coarse")
    study.add_runs(fine, "fine")
    fit = fc.fit(study)
    if fault != "narrow":
        return fit
    # Some sound intervals are generous, so these are a third of what would just cover 95% of new runs.
    new_coarse, new_fine = test_runs(case)
    found = fit.predict(new_fine, coarse=new_coarse).sel(output=output)
    needed = np.quantile(abs(found["mean"] - new_fine[output].to_numpy()) / (found["upper"] - found["mean"]), 0.95)
    return fit.widened(min(needed, 1) / 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first", type=int, default=1000, help="the thresholds were chosen on seeds below 100")
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore", fc.FinecastWarning)
    for case in CASES:
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            runs = runs_of(case, seed)
            rows += [(case, own, fc.diagnose(planted(case, own, runs, seed))["verdict"].item()) for own in FAULTS]
    table = pd.DataFrame(rows, columns=["case", "fault", "verdict"])
    flagged = ~table["verdict"].isin(UNFLAGGED)
    print(pd.crosstab(table["fault"], table["case"], flagged, aggfunc="mean", margins=True).round(2).to_string())
    print(pd.crosstab(table["fault"], table["verdict"]).to_string())


if __name__ == "__main__":
    main()
