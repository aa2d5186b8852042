"""Adding a table of runs that may repeat what the study has."""

from dataclasses import replace

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Ints
from finecast.data.batches import OK, REMOVED, Batch
from finecast.data.decimals import has_conclusive_digits
from finecast.data.duplicates import LocatedRuns, PairComparison, compare_identifiers, match_rows
from finecast.data.edits import create_merges
from finecast.data.ledger import Ledger
from finecast.data.matching import Addition, TableRows, find_moved_runs, find_new_failures, locate_runs
from finecast.messages import DataError


def plan_addition(ledger: Ledger, table: TableRows, replicates: bool) -> Addition:
    """Keep the table's new runs, and merge new values into the runs that it restates.

    Raises `DataError` if it restates a run with a changed value, unless the changed rows are `replicates`.
    """
    new, every_stored = locate_runs(ledger, table.batch)
    stored = every_stored.take(every_stored.batch.has_status(OK))
    is_ok = new.batch.has_status(OK)
    partners = np.full(len(is_ok), -1)
    partners[is_ok] = match_rows(new.take(is_ok), stored, use_every_row=False)
    rows = np.flatnonzero(partners >= 0)
    targets = stored.batch.take(partners[rows])
    comparison = PairComparison(new.take(rows), targets, _find_noisy_outputs(stored, new.batch.runs.outputs))
    if not replicates:
        _reject_corrections(table, rows, comparison)
        _reject_moved_runs(ledger, table, new, every_stored)
    is_restated = np.zeros(len(is_ok), dtype=bool)
    is_restated[rows] = ~comparison.is_changed.any(axis=1)
    messages = []
    if not replicates and (is_replicate := (partners >= 0) & ~is_restated).any():
        messages.append(
            f"{table.describe(is_replicate)}: the study has other values at these inputs, so both count as replicates "
            "of a random simulator. If these are corrections, add the table with replace=True. "
            "To confirm replicates, pass replicates=True."
        )

    if replicates or messages:
        # Among replicates, a short value such as a count agrees with a stored one by chance.
        is_known_copy = compare_identifiers(comparison.new.batch, targets)[0] | comparison.is_added.any(axis=1)
        is_restated[rows] &= is_known_copy | has_conclusive_digits(comparison.new_values).any(axis=1)

    is_removed = _find_removed_values(ledger, new, stored) & (not replicates)
    # A table of nothing but removed values restores them. The original table, added again, does not.
    is_removed &= (np.isfinite(new.batch.runs.values) & ~is_removed).any()
    if is_removed.any():
        messages.append(
            f"{table.describe(is_removed.any(axis=1))}: these values were removed from the study, and stay removed. "
            "To restore them, add the table with replace=True."
        )
    values = np.where(is_removed, np.nan, new.batch.runs.values)
    batch = replace(new.batch, runs=replace(new.batch.runs, values=values))
    is_new = ~is_restated & ~(is_removed.any(axis=1) & np.isnan(values).all(axis=1))
    is_new &= is_ok | find_new_failures(ledger, new, every_stored)

    gains_cost = batch.about["cost"].notna().to_numpy()[rows] & targets.about["cost"].isna().to_numpy()
    is_merged = is_restated[rows] & ((comparison.is_added & ~is_removed[rows]).any(axis=1) | gains_cost)
    merged = batch.take(rows[is_merged])
    kept_values = np.where(np.isfinite(comparison.stored_values), comparison.stored_values, values[rows])[is_merged]
    merges = create_merges(replace(merged, runs=replace(merged.runs, values=kept_values)), targets.take(is_merged))
    is_retained = np.isnan(new.batch.runs.values) & _find_stored_cells(new, stored)
    return Addition(Batch.concatenate([batch.take(is_new), merges]), is_new, is_retained, messages)


def _find_noisy_outputs(stored: LocatedRuns, outputs: tuple[str, ...]) -> Bools:
    is_replicated = pd.Series(stored.locations).duplicated(keep=False).to_numpy()
    groups = pd.DataFrame(stored.batch.runs.take(is_replicated).columns(outputs)).groupby(
        stored.locations[is_replicated]
    )
    return (groups.max() > groups.min()).to_numpy().any(axis=0)


def _find_stored_cells(new: LocatedRuns, stored: LocatedRuns) -> Bools:
    """Mark the new cells whose point has a stored value of that output, and no value in the table itself."""
    has_values = np.zeros((2, *new.batch.runs.values.shape), dtype=bool)
    if len(stored.batch):
        for index, runs in enumerate((stored, new)):
            rows, columns = np.nonzero(np.isfinite(runs.batch.runs.columns(new.batch.runs.outputs)))
            has_values[index, runs.locations[rows], columns] = True
    return (has_values[0] & ~has_values[1])[new.locations]


def _reject_corrections(table: TableRows, rows: Ints, comparison: PairComparison) -> None:
    is_corrected = comparison.find_corrections()
    if not is_corrected.any():
        return
    index, column = np.argwhere(is_corrected)[0]
    raise DataError(
        f"{table.describe(rows[is_corrected.any(axis=1)])}: the table repeats runs that the study has, with changed "
        f"values. For example, {table.batch.runs.outputs[column]!r} was {comparison.stored_values[index, column]:.12g} "
        f"and is now {comparison.new_values[index, column]:.12g}. If these are corrections, add the table with "
        "replace=True. If they are further runs of a random simulator, pass replicates=True."
    )


def _reject_moved_runs(ledger: Ledger, table: TableRows, new: LocatedRuns, stored: LocatedRuns) -> None:
    rows, targets = find_moved_runs(ledger, new, stored)
    if not len(rows):
        return
    old_point = targets.runs.points[0]
    new_point = new.batch.runs.points[rows[0]]
    index = int(np.abs((new_point - old_point) / np.maximum(ledger.inputs.high - ledger.inputs.low, 1e-300)).argmax())
    raise DataError(
        f"{table.describe(rows)}: the table repeats runs that the study has, with changed inputs. For example, "
        f"{ledger.inputs.names[index]!r} was {old_point[index]:.12g} and is now {new_point[index]:.12g}. If these are "
        "corrections, add the table with replace=True. If they are further runs, pass replicates=True."
    )


def _find_removed_values(ledger: Ledger, new: LocatedRuns, stored: LocatedRuns) -> Bools:
    """Mark the new cells whose value was removed at that point, and has not been restored."""
    is_removed = np.zeros(new.batch.runs.values.shape, dtype=bool)
    if not ledger.has_edits:
        return is_removed
    edits = locate_runs(ledger, new.batch, only_edits=True)[1]

    def list_cells(runs: LocatedRuns) -> tuple[pd.MultiIndex, tuple[Ints, Ints]]:
        values = runs.batch.runs.columns(new.batch.runs.outputs)
        rows, columns = np.nonzero(np.isfinite(values))
        return pd.MultiIndex.from_arrays([runs.locations[rows], columns, values[rows, columns]]), (rows, columns)

    cells, positions = list_cells(new)
    removed_cells = list_cells(edits.take(edits.batch.has_status(REMOVED)))[0]
    is_removed[positions] = cells.isin(removed_cells) & ~cells.isin(list_cells(stored)[0])
    return is_removed
