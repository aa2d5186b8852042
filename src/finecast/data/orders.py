"""Deciding which runs a study lacks, and their seeds."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import pandas as pd

from finecast.arrays import Floats, Ints, digest
from finecast.data.batches import OK, PENDING, REMOVED
from finecast.data.journal import Entry
from finecast.data.ledger import Ledger
from finecast.data.limits import MAX_RUNS, check_sample_size, check_size_limit
from finecast.data.pairing import first_at_place, pair
from finecast.data.tables import Table
from finecast.simulation.jobs import Job


class Repeats(NamedTuple):
    """The `number` of runs that each row is to have, or to gain `again`. Rows that are `pending` each lack one."""

    number: int
    again: bool
    pending: bool

    def lacking(self, rows: Ints, done: Ints) -> Ints:
        """For places that have so many rows, and so many runs."""
        had = done * (not self.again)
        return np.maximum(self.number - had, rows) if self.pending else rows * self.number - had


@dataclass(frozen=True)
class Order:
    """The `jobs` to do, the row of the `table` that each is for, and the `keys` that identify them across processes."""

    table: Table
    jobs: list[Job]
    rows: list[int]
    keys: list[str]

    @classmethod
    def of(
        cls, ledger: Ledger, requested: tuple[Table, Floats] | None, levels: list[str], repeats: Repeats, seed: int
    ) -> Order:
        """For the `requested` table and points at every level, or else for each level's pending points.

        A job's seed depends on its point, so it survives a restart.
        """
        if requested is None:
            pending = [points[about["status"] == PENDING] for points, about in map(ledger.log, levels)]
            values = np.vstack(pending)
            table = Table(ledger.inputs.frame(values), "The pending points", labelled=True)
            row_levels = np.repeat(levels, list(map(len, pending)))
            masks = {level: row_levels == level for level in levels}
        else:
            table, values = requested
            masks = dict.fromkeys(levels, np.ones(len(values), dtype=bool))
        row_count = int(sum(mask.sum() for mask in masks.values()))
        description = f"The run count ({row_count:,} points over all levels × repeats={repeats.number:,})"
        check_size_limit(description, row_count * repeats.number, MAX_RUNS, "Reduce the points or the repeats.")
        check_sample_size(row_count * repeats.number, values.shape[1])
        ledger.inputs.mention_outside(table, values, "They are run all the same.")
        order = cls(table, [], [], [])
        x = ledger.inputs.encode(values)
        place = first_at_place(x)
        for level, chosen in masks.items():
            own = np.repeat(np.flatnonzero(chosen), repeats.number)
            done = finished_at(ledger, level, values)[own]
            lacking = repeats.lacking(np.bincount(place[chosen], minlength=len(x))[place[own]], done)
            after = pd.Series(place[own]).groupby(place[own]).cumcount(ascending=False).to_numpy()
            due, numbers = after < lacking, done + lacking - 1 - after
            used_seeds = set(_list_seeds(ledger, level, OK))
            revisions = Counter(_list_seeds(ledger, level, REMOVED))
            for row, number in zip(own[due].tolist(), numbers[due].tolist(), strict=True):
                # A later repeat may have ended where an earlier one has not.
                for repeat in chain([number], count()):
                    job_seed = int(digest(seed, x[place[row]], repeat)[:8], 16) // 2
                    if job_seed not in used_seeds:
                        break
                used_seeds.add(job_seed)
                inputs = dict(zip(ledger.inputs.names, values[row].tolist(), strict=True))
                order.jobs.append(Job(inputs, level, job_seed, revisions[job_seed]))
                order.rows.append(row)
                order.keys.append(digest(level, x[place[row]], repeat, revisions[job_seed])[:32])
        return order

    def select_jobs(self, indices: list[int]) -> Order:
        jobs = [self.jobs[index] for index in indices]
        return Order(self.table, jobs, [self.rows[index] for index in indices], [self.keys[index] for index in indices])

    def where(self, entries: list[Entry]) -> str:
        return f"{self.table.source}, {self.table.rows(np.unique([self.rows[entry.position] for entry in entries]))}"


def _list_seeds(ledger: Ledger, level: str, status: str) -> list[float]:
    return [seed for batch in ledger.at(level) for seed in batch.list_seeds(status)]


def finished_at(ledger: Ledger, level: str, points: Floats) -> np.ndarray:
    """The number of runs with a result at each point, at the precision given."""
    place = first_at_place(ledger.inputs.encode(points))
    each = (batch.runs.points[np.isfinite(batch.runs.values).any(axis=1)] for batch in ledger.at(level))
    distinct, made = np.unique(place), np.vstack([points[:0], *each])
    found = pair(ledger.inputs, made, points[distinct], strict=True)
    return np.bincount(distinct[found[found >= 0]], minlength=len(points))[place]
