"""Studies with test runs: from folders, from the example simulators, and from the functions of the package mf2."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import finecast as fc
from finecast_models import carbon, reservoir
from folders import Folder

# By folder name: the thinning of its outputs, and the numbers of fine runs.
USUAL = {"matter_power": (1, [3]), "mfbox": (12, [3, 6, 12, 24]), "reservoir": (8, [6, 24])}
SIZES, COARSE_RUNS_AN_INPUT, LEAST_COARSE_RUNS = (3, 6, 12, 24, 48), 15, 50
FIELD = {"shape": (48, 48), "length_scale": 1.0, "sd": 0.2, "terms": 8, "extent": carbon.EXTENT}


class Case(NamedTuple):
    family: str
    name: str
    design: int
    study: fc.Study
    test: pd.DataFrame


def from_folder(path, sizes, every):
    """The first so many fine runs, and the coarse values at them but not at the test points."""
    thinning, usual = USUAL.get(path.name, (1, SIZES))
    folder = Folder(path, every or thinning)
    for size in sorted({min(size, len(folder.fine)) for size in sizes or usual}):
        yield Case("data", path.name, 0, folder.study(folder.fine[:size]), folder.test)


def simulated(family, name, simulator, inputs, sizes, designs, tests):
    unseen = fc.Study(inputs, seed=999)
    test, coarse = unseen.run(simulator, unseen.sample(tests), "fine", workers=1), COARSE_RUNS_AN_INPUT * len(inputs)
    for size in sizes or SIZES:
        for seed in range(designs):
            study = fc.Study(inputs, seed=seed)
            study.run(simulator, study.sample(max(coarse, LEAST_COARSE_RUNS)), "coarse", workers=1)
            study.run(simulator, study.sample(size), study.levels, workers=1)
            yield Case(family, name, seed, study, test)


def wells(inputs, level):
    return dict(list(reservoir.simulate(inputs, level).items())[::8])


def from_examples(sizes, designs):
    @cache
    def field():
        return fc.RandomField(**FIELD)

    def flux(inputs, level):
        grid = None if level == "fine" else (10, 10)
        return {"flux": carbon.simulate(np.exp(field().realise(inputs, shape=grid)))["flux"]}

    yield from simulated("examples", "carbon example", flux, field().inputs, sizes, designs, 100)
    yield from simulated("examples", "reservoir example", wells, reservoir.INPUTS, sizes, designs, 100)


def from_mf2(sizes, designs):
    import mf2

    for function in mf2.bi_fidelity_functions:

        def simulator(inputs, level, function=function):
            return {"y": (function.high if level == "fine" else function.low)(np.array([[*inputs.values()]])).item()}

        ranges = {f"x{i}": ends for i, ends in enumerate(zip(function.l_bound, function.u_bound, strict=True))}
        yield from simulated("mf2", function.name, simulator, ranges, sizes, designs, 300)
