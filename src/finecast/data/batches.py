"""Runs of one level that were added together, with what became of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Bools, Floats, Ints
from finecast.data.inputs import Inputs
from finecast.data.runs import Runs

OK, FAILED, PENDING, CANCELLED = "ok", "failed", "pending", "cancelled"
# A row with one of these statuses edits the earlier row that `target_batch` and `target_row` identify.
REMOVED, MERGED = "removed", "merged"
LOG_COLUMNS = ["status", "cause", "cost", "seed", "run_id"]
BLANK = {"status": OK, "cause": "", "cost": np.nan, "seed": np.nan, "run_id": "", "target_batch": "", "target_row": -1}
FORMAT_ATTRIBUTE = "finecast_study_format"


@dataclass(frozen=True, eq=False)
class Batch:
    """`about` has a row for each of the `runs`, with the columns of `BLANK`.

    Its index identifies the rows, and stays the same while a journal grows.
    """

    level: str
    runs: Runs
    about: pd.DataFrame
    units: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, level: str, runs: Runs, units: dict[str, str] | None = None, row_ids: Any = None, **about: Any) -> Self:
        return cls(
            level, runs, pd.DataFrame(BLANK | about, range(len(runs)) if row_ids is None else row_ids), units or {}
        )

    @classmethod
    def marking(cls, level: str, points: Floats, status: str, seed: Floats | float = np.nan) -> Self:
        return cls.of(level, Runs.without_outputs(points), status=status, seed=seed)

    @classmethod
    def concatenate(cls, batches: Sequence[Batch]) -> Self:
        """Join batches of one level, and number the rows anew."""
        about = pd.concat([batch.about for batch in batches], ignore_index=True)
        units = {name: unit for batch in batches for name, unit in batch.units.items()}
        return cls(batches[0].level, Runs.join([batch.runs for batch in batches]), about, units)

    def __len__(self) -> int:
        return len(self.runs)

    def has_status(self, *statuses: str) -> Bools:
        return np.isin(self._statuses, statuses)

    def list_seeds(self, *statuses: str) -> list[float]:
        """Return the seeds of the rows that have one, and one of these statuses."""
        return self._seeds[self.has_status(*statuses) & np.isfinite(self._seeds)].tolist()

    # A study may have thousands of batches, and pandas is slow on small columns.
    @cached_property
    def _statuses(self) -> np.ndarray:
        return self.about["status"].to_numpy(str)

    @cached_property
    def _seeds(self) -> Floats:
        return self.about["seed"].to_numpy(float)

    @cached_property
    def is_edit(self) -> Bools:
        return (self.about["target_row"] >= 0).to_numpy()

    @cached_property
    def finished(self) -> Runs:
        is_ok = self.has_status(OK)
        return self.runs if is_ok.all() else self.runs.take(is_ok)

    def take(self, rows: Bools | Ints) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        return replace(self, runs=self.runs.take(rows), about=self.about.iloc[rows])

    def to_dataset(self, inputs: Inputs) -> xr.Dataset:
        about = {name: ("run", own.to_numpy(type(BLANK[name]))) for name, own in self.about.items()}
        values = {"inputs": (("run", "input"), self.runs.points), "outputs": (("run", "output"), self.runs.values)}
        labels = {"input": list(inputs.names), "output": np.array(self.runs.outputs, dtype=str)}
        units = {"unit": ("variable", np.array(list(self.units.values()), dtype=str))}
        labels |= {"variable": np.array(list(self.units), dtype=str), "run": self.about.index.to_numpy(np.int64)}
        return xr.Dataset(values | about | units, labels, {"level": self.level})

    @classmethod
    def from_dataset(cls, saved: xr.Dataset, inputs: Inputs) -> Self:
        """Match the inputs by name. Format 1 has no edits and no row identifiers."""
        points = saved["inputs"].sel(input=list(inputs.names)).to_numpy()
        runs = Runs(points, saved["outputs"].to_numpy(), tuple(saved["output"].values.tolist()))
        units = dict(zip(saved["variable"].values.tolist(), saved["unit"].values.tolist(), strict=True))
        names = BLANK if FORMAT_ATTRIBUTE in saved.attrs else LOG_COLUMNS
        about = {name: saved[name].to_numpy() for name in names}
        return cls.of(saved.attrs["level"], runs, units, saved["run"].to_numpy(), **about)
