"""Coverage of 95% intervals by the number of fine runs, with and without coarse values at the test points.

    python benchmarks/coverage_by_runs.py DATA/reservoir

The folder's fine runs are taken in several sets, which overlap if they must. The example reservoir gets new designs.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import cases
import finecast as fc
from finecast.fitting.assembly import share_memory
from finecast_models import reservoir
from folders import Folder


def from_folder(folder, sizes, sets):
    first, partners = folder.study(folder.fine[:1]), folder.test[folder.names].merge(folder.partners)
    for size in sizes:
        for start in np.linspace(0, len(folder.fine) - size, sets).astype(int):
            share_memory(first, study := folder.study(folder.fine[start : start + size]))
            yield folder.path.name, study, folder.test, partners


def from_example(sizes, sets):
    scratch = fc.Study(reservoir.INPUTS)
    for case in cases.simulated("examples", "example", cases.wells, reservoir.INPUTS, sizes, sets, 100):
        scratch.run(cases.wells, case.test[list(scratch.inputs.names)], "coarse", workers=1)
        share_memory(scratch, case.study)
        yield case.name, case.study, case.test, scratch.runs("coarse")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fine", type=int, nargs="+", default=[3, 4, 6, 9, 12, 24, 48])
    parser.add_argument("--sets", type=int, default=4)
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    size = arguments.fine, arguments.sets
    for name, study, test, partners in (*from_folder(Folder(arguments.folder, 8), *size), *from_example(*size)):
        fit = fc.fit(study)
        for known, coarse in (("without", None), ("with", partners)):
            covered = fc.diagnose(fit, test, coarse=coarse)["coverage"].mean().item()
            rows.append({"data": name, "coarse": known, "fine": len(study.runs("fine")), "coverage": 100 * covered})
    table = pd.DataFrame(rows).pivot_table("coverage", ["data", "coarse"], "fine", ["mean", "min"])
    print(table.round(1).to_string())
