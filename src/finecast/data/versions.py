"""Identifying the runs that a result was computed from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from finecast.arrays import Bools, Floats, Ints, digest, hash_rows
from finecast.data.study import Study

DIGEST_LENGTH = 32


@dataclass(frozen=True, eq=False)
class DataVersion:
    """A hash of each run of a study at one time, over the `levels` and `outputs` that it had then.

    `gap_patterns` has a row for each distinct set of missing values, over the columns of `_stack_runs`.
    `removal_count` is the number of removals in the study's log.
    """

    levels: tuple[str, ...]
    outputs: tuple[str, ...]
    run_hashes: Ints
    gap_patterns: Bools
    removal_count: int

    @classmethod
    def from_study(cls, study: Study) -> Self:
        outputs = tuple(study.outputs)
        rows = _stack_runs(study, study.levels, outputs)
        gaps = np.isnan(rows)
        gaps = gaps[gaps.any(axis=1)]
        first_rows = np.unique(hash_rows(gaps.astype(float)), return_index=True)[1]
        return cls(study.levels, outputs, np.sort(hash_rows(rows)), gaps[first_rows], study.ledger.removal_count)

    @cached_property
    def digest(self) -> str:
        return digest(self.levels, sorted(self.outputs), self.run_hashes)[:DIGEST_LENGTH]

    def is_corrected_by(self, later: DataVersion) -> bool:
        """Whether `later` follows removals, and lacks some of these runs. Another study's runs merely differ."""
        return later.removal_count > self.removal_count and not np.isin(self.run_hashes, later.run_hashes).all()

    def count_changed_runs(self, study: Study) -> int:
        """Count this version's runs that `study` lacks or has with other values. Added runs and values do not count."""
        if not set(self.levels) <= set(study.levels):
            return len(self.run_hashes)
        rows = _stack_runs(study, self.levels, self.outputs)
        hashes = hash_rows(rows)
        missing_hashes = self.run_hashes[~np.isin(self.run_hashes, hashes)]
        new_rows = rows[~np.isin(hashes, self.run_hashes)]
        for pattern in self.gap_patterns if len(missing_hashes) else ():
            missing_hashes = missing_hashes[~np.isin(missing_hashes, hash_rows(np.where(pattern, np.nan, new_rows)))]
        return len(missing_hashes)


def _stack_runs(study: Study, levels: tuple[str, ...], outputs: tuple[str, ...]) -> Floats:
    """Return a row for each run that has a value: its level's index, its inputs, and its outputs in sorted order."""
    parts = []
    for index, level in enumerate(levels):
        runs = study.distinct_runs(level)
        values = runs.columns(sorted(outputs))
        rows = np.column_stack([np.full(len(runs), index), runs.points, values])
        parts.append(rows[np.isfinite(values).any(axis=1)])
    return np.vstack(parts)
