"""Small simulators and studies that many tests share."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

import finecast as fc

METHODS = ["bayes_linear", "full_bayes"]
GRID = np.linspace(0, 1, 21)
DENSE = np.linspace(0.003, 0.997, 120)


def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def rough_forrester(x):
    return forrester(x) / 2 + 10 * (x - 0.5) - 5


def line_study(coarse=rough_forrester, fine=forrester, coarse_x=GRID, fine_x=GRID[::4], seed=0):
    """One input `x` and one output `y`. The defaults are the base case."""
    study = fc.Study({"x": (0, 1)}, seed=seed)
    for level, function, x in (("coarse", coarse, coarse_x), ("fine", fine, fine_x)):
        if len(x):
            study.add_runs(pd.DataFrame({"x": x, "y": function(np.asarray(x))}), level)
    return study


def predict_line(fit, x=DENSE, **options):
    return fit.predict({"x": x}, **options).sel(output="y")


def error(prediction, truth):
    return float(np.sqrt(((prediction["mean"].values - truth) ** 2).mean()) / truth.std())


def coverage(prediction, truth):
    return float(((prediction["lower"].values <= truth) & (truth <= prediction["upper"].values)).mean())


BOX = {"a": (0, 1), "b": (0.5, 2, "log"), "c": (-1, 1)}


def box_simulator(inputs, level):
    """Three inputs and outputs; the fine level rescales some effects and adds others."""
    a, b, c = inputs["a"], np.log(inputs["b"]), inputs["c"]
    fine = level == "fine"
    return {
        "p": 10 + (3 + fine) * a + 2 * b**2 + 0.3 * np.sin(7 * a * c) + fine * (0.5 + 0.2 * np.cos(5 * c + 3 * b)),
        "q": np.exp(a + b * (1 + 0.2 * fine)) + 0.2 * np.sin(6 * c) + 0.1 * fine * np.sin(9 * a),
        "r": 100 * c * (a + 0.5 + 0.1 * fine) + 8 * np.cos(8 * b) + 5 * fine * np.cos(7 * a + 4 * c),
    }


def box_runs(points, level):
    return pd.concat([points, pd.DataFrame(box_simulator(points, level))], axis=1)


def box_points(n, seed):
    return fc.Study(BOX, seed=seed).sample(n)


def box_study(coarse=80, fine=12, paired=True, seed=0):
    study, points = fc.Study(BOX, seed=seed), box_points(max(fine, 1), 100 + seed)[:fine]
    study.add_runs(box_runs(box_points(coarse, seed), "coarse"), "coarse")
    if fine:
        study.add_runs(box_runs(points, "fine"), "fine")
    if fine and paired:
        study.add_runs(box_runs(points, "coarse"), "coarse")
    return study


@contextmanager
def said():
    """Collect what finecast says. Any other warning is still an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fc.FinecastWarning)
        messages = []
        yield messages
    messages.extend(str(warning.message) for warning in caught)


def known_fit(inputs, function, runs=60, method="bayes_linear"):
    """A fit that is all but exact, as the levels are the same. `function` maps a table of points to its outputs."""
    study = fc.Study(inputs)
    points = study.sample(runs)
    table = pd.concat([points, pd.DataFrame(function(points))], axis=1)
    study.add_runs(table, "coarse")
    study.add_runs(table[:10], "fine")
    return fc.fit(study, method)


def observed(values, sd, **columns):
    return pd.DataFrame({"output": list(values), "value": list(values.values()), "sd": sd, **columns})


def observe(run, sds, rng):
    """A run's outputs, each with an error of its own sd."""
    return observed(dict(run[sds.index] + sds * rng.standard_normal(len(sds))), sds.to_numpy())


LEVELS = ("coarse", "medium", "fine")


def ladder_simulator(inputs, level):
    """The medium level has a wiggle that the coarse one lacks, and the fine one is close to it."""
    found, wiggle = box_simulator(inputs, "coarse" if level == "coarse" else "fine"), np.sin(4 * inputs["c"])
    step = LEVELS.index(level)
    return {"p": found["p"] * (1 + 0.1 * step**2) + (step > 0) * wiggle, "q": found["q"] + 0.1 * step**2 * inputs["a"]}


def ladder_study(counts=(70, 25, 5), simulator=ladder_simulator, levels=LEVELS, seed=0):
    study = fc.Study(BOX, levels=levels, seed=seed)
    points = study.sample(max(counts), "sobol")
    for level, count in zip(levels, counts, strict=True):
        if count:
            study.run(simulator, points[:count], level, workers=1)
    return study
