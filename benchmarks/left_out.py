"""For a folder of runs with no test.csv: each fine run predicted by a new fit to the others, with its coarse value.

python benchmarks/left_out.py DATA/wind_farm
"""

import argparse
from pathlib import Path

import pandas as pd

import finecast as fc
from folders import Folder


def left_out(folder, method):
    found = fc.cross_validate(folder.study(folder.fine), folds=len(folder.fine), method=method)
    return {score: found[score].mean().item() for score in ("rmse", "nrmse", "coverage")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=["bayes_linear", "full_bayes"])
    arguments = parser.parse_args()
    print(pd.DataFrame({method: left_out(Folder(arguments.folder), method) for method in arguments.methods}).T)
