"""A folder of runs: inputs.csv, coarse.csv and fine.csv, and perhaps coarse_at_fine.csv and test.csv."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import finecast as fc


@dataclass
class Folder:
    path: Path
    every: int = 1

    def __post_init__(self):
        self.inputs = pd.read_csv(self.path / "inputs.csv")
        self.names = list(self.inputs["name"])
        self.coarse, self.fine = self.table("coarse"), self.table("fine")
        self.partners, self.test = self.table("coarse_at_fine"), self.table("test")

    def table(self, name):
        """The inputs and every so many outputs, or None if there is no such file."""
        file = self.path / f"{name}.csv"
        if not file.exists():
            return None
        table = pd.read_csv(file)
        return table[self.names + list(table.columns.drop(self.names)[:: self.every])]

    def study(self, fine, seed=0):
        """All the coarse runs, these fine runs, and the coarse values at them but nowhere else."""
        study = fc.Study(self.inputs, seed=seed)
        study.add_runs(self.coarse, "coarse")
        if self.partners is not None:
            study.add_runs(fine[self.names].merge(self.partners, on=self.names), "coarse")
        study.add_runs(fine, "fine")
        return study
