"""Finding the stored runs that the rows of a table concern."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Ints, hash_rows
from finecast.data.batches import CANCELLED, FAILED, OK, PENDING, Batch
from finecast.data.duplicates import LocatedRuns, compare_identifiers
from finecast.data.ledger import Ledger
from finecast.data.pairing import first_at_place, pair
from finecast.messages import format_labels

MIN_MOVED_RUNS = 3


@dataclass(frozen=True)
class Addition:
    """What adding a table does. Masks are over the table's batch.

    `is_retained` marks the `(row, output)` cells that are empty in the table but keep an earlier value.
    """

    batch: Batch
    is_new: Bools
    is_retained: Bools
    messages: list[str]


@dataclass(frozen=True)
class TableRows:
    """A table's batch, with the label of each row in its `source`."""

    batch: Batch
    source: str
    labels: pd.Index

    def describe(self, rows: Bools | Ints) -> str:
        return f"{self.source}, {format_labels('row', self.labels[rows].tolist())}"


def locate_runs(ledger: Ledger, batch: Batch, only_edits: bool = False) -> tuple[LocatedRuns, LocatedRuns]:
    """Return the batch's rows and the level's stored rows at the same points, with common location indices."""
    points = batch.runs.points
    # With nothing stored, the search for coincident points can be skipped.
    locations = first_at_place(ledger.inputs.encode(points)) if ledger.at(batch.level) else np.arange(len(batch))
    distinct = np.unique(locations)
    locate = partial(pair, ledger.inputs, runs=points[distinct])
    stored, indices = ledger.select_rows(batch.level, locate, only_edits)
    return LocatedRuns(batch, locations), LocatedRuns(stored, distinct[indices])


def find_moved_runs(ledger: Ledger, new: LocatedRuns, stored: LocatedRuns) -> tuple[Ints, Batch]:
    """Return the rows that restate a stored run with corrected inputs, and those runs.

    Such a row is at a new point, and has the very outputs of one run at a point that the table lacks.
    """
    values = new.batch.runs.values
    is_candidate = ~np.isin(new.locations, stored.locations) & (np.nan_to_num(values) != 0).any(axis=1)
    if not is_candidate.any() or not ledger.at(new.batch.level):
        return np.arange(0), stored.batch.take(np.arange(0))
    every_run = ledger.select_rows(new.batch.level, lambda points: np.zeros(len(points), dtype=np.int64))[0]
    every_run = every_run.take(every_run.has_status(OK))
    new_hashes = pd.Series(hash_rows(values)).drop_duplicates(keep=False)
    stored_hashes = pd.Series(hash_rows(every_run.runs.columns(new.batch.runs.outputs))).drop_duplicates(keep=False)
    positions = pd.Index(stored_hashes).get_indexer(new_hashes)
    is_matched = (positions >= 0) & is_candidate[new_hashes.index]
    rows = new_hashes.index[is_matched].to_numpy()
    targets = every_run.take(stored_hashes.index[positions[is_matched]].to_numpy())
    identifiers = [
        pd.MultiIndex.from_frame(batch.about[["target_batch", "target_row"]]) for batch in (targets, stored.batch)
    ]
    is_absent = ~identifiers[0].isin(identifiers[1])
    is_same_run, is_other_run = compare_identifiers(new.batch.take(rows), targets)
    is_moved = is_absent & ~is_other_run
    # Equal outputs alone may be a symmetry, so the table must otherwise repeat what the study has.
    is_repeated = (positions >= 0).sum() >= max(MIN_MOVED_RUNS, len(values) / 2)
    is_moved &= is_same_run | is_repeated
    return rows[is_moved], targets.take(is_moved)


def find_new_failures(ledger: Ledger, new: LocatedRuns, stored: LocatedRuns) -> Bools:
    """A failure that the log has is new only if it answers a later plan."""
    if new.batch.has_status(OK).all():
        return np.zeros(len(new.batch), dtype=bool)
    stored = stored.take(stored.batch.has_status(FAILED, CANCELLED))
    keys = [
        pd.MultiIndex.from_frame(runs.batch.about[["status", "run_id"]].assign(location=runs.locations))
        for runs in (new, stored)
    ]
    points, about = ledger.log(new.batch.level)
    answers = pair(ledger.inputs, new.batch.runs.points, points[about["status"] == PENDING], made_for_them=True)
    return ~keys[0].isin(keys[1]) | (answers >= 0)
