"""Replacing and removing stored runs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats
from finecast.data.batches import FAILED, OK, REMOVED, Batch
from finecast.data.duplicates import compare_identifiers, match_rows
from finecast.data.edits import create_merges, create_removals
from finecast.data.fields.cells import variable_of
from finecast.data.ledger import Ledger
from finecast.data.matching import Addition, TableRows, find_moved_runs, find_new_failures, locate_runs
from finecast.data.pairing import first_at_place, pair
from finecast.data.tables import Table
from finecast.messages import DataError, listed


def plan_replacement(ledger: Ledger, table: TableRows) -> Addition:
    """Supersede the table's outputs at its points. Where it has only a failure, every output is removed."""
    new, every_stored = locate_runs(ledger, table.batch)
    stored = every_stored.take(every_stored.batch.has_status(OK))
    is_ok = new.batch.has_status(OK)
    partners = np.full(len(is_ok), -1)
    partners[is_ok] = match_rows(new.take(is_ok), stored, use_every_row=True)
    is_paired = partners >= 0
    paired = new.batch.take(is_paired)
    targets = stored.batch.take(partners[is_paired])
    stored_runs = stored.batch.runs

    is_superseded = _find_superseded_outputs(stored_runs.outputs, new.batch.runs.outputs)
    has_only_failure = ~np.isin(stored.locations, new.locations[is_ok])
    is_removed = np.isfinite(stored_runs.values) & (is_superseded | has_only_failure[:, None])
    is_removed[partners[is_paired]] &= targets.runs.values != paired.runs.columns(stored_runs.outputs)
    # A row that names its run replaces that run alone, and not the other replicates.
    is_named = np.zeros(len(is_ok), dtype=bool)
    is_named[is_paired] = compare_identifiers(paired, targets)[0]
    is_other_replicate = ~np.isin(stored.locations, new.locations[~is_named])
    is_other_replicate[partners[is_paired]] = False
    is_removed[is_other_replicate] = False
    has_removal = is_removed.any(axis=1)
    removals = create_removals(stored.batch.take(has_removal), is_removed[has_removal], "replaced")
    moved_rows, moved = find_moved_runs(ledger, new, every_stored)
    moved_removals = create_removals(moved, np.isfinite(moved.runs.values), "replaced")

    is_merged = _find_changed_rows(ledger, paired, targets)
    merges = create_merges(paired.take(is_merged), targets.take(is_merged))
    is_new = ~is_paired & (is_ok | find_new_failures(ledger, new, every_stored))
    messages = []
    if len(moved_rows):
        messages.append(
            f"{table.describe(moved_rows)}: these replace the runs that had the same outputs at other inputs."
        )
    is_kept = (np.isfinite(stored_runs.values) & ~is_removed)[has_removal].any(axis=0) & ~is_superseded
    if is_kept.any():
        messages.append(
            f"{table.source}: it has no column for {listed(np.array(stored_runs.outputs)[is_kept])}, so the earlier "
            "values stay in use. To drop them, call study.remove_runs."
        )
    batch = Batch.concatenate([new.batch.take(is_new), removals, moved_removals, merges])
    return Addition(batch, is_new, np.zeros(new.batch.runs.values.shape, dtype=bool), messages)


def _find_superseded_outputs(stored_names: tuple[str, ...], new_names: tuple[str, ...]) -> Bools:
    """Some cells of a field supersede only themselves. Another grid or shape supersedes the whole variable."""
    reshaped_variables = {variable_of(name) or name for name in set(new_names) - set(stored_names)}
    names = {*new_names, *(name for name in stored_names if (variable_of(name) or name) in reshaped_variables)}
    return np.array([name in names for name in stored_names], dtype=bool)


def _find_changed_rows(ledger: Ledger, rows: Batch, targets: Batch) -> Bools:
    """Mark the rows that state a value, a cost or a unit that their targets do not have."""
    new_values = np.column_stack([rows.runs.values, rows.about["cost"]])
    stored_values = np.column_stack([targets.runs.columns(rows.runs.outputs), targets.about["cost"]])
    has_new_unit = any(ledger.catalogue.units.get((rows.level, name)) != unit for name, unit in rows.units.items())
    return (np.isfinite(new_values) & (new_values != stored_values)).any(axis=1) | has_new_unit


def plan_removal(ledger: Ledger, level: str, table: Table, points: Floats, outputs: list[str] | None) -> Batch:
    """Return the edits that remove the runs at `points`, or only these `outputs`. A removed run is not an error."""
    inputs = ledger.inputs
    locations = first_at_place(inputs.encode(points))
    distinct = np.unique(locations)
    stored, indices = ledger.select_rows(
        level, lambda stored: pair(inputs, stored, points[distinct], made_for_them=True)
    )
    is_ended = stored.has_status(OK, FAILED, REMOVED)
    stored = stored.take(is_ended)
    owners = distinct[indices[is_ended]]
    if (is_absent := ~np.isin(locations, owners)).any():
        raise DataError(f"{table.source}, {table.rows(is_absent)}: the study has no {level} run at these inputs.")
    # A rounded point may lie near several runs. Only an exact match decides among them.
    scaled = inputs.encode(stored.runs.points)
    is_exact = (scaled == inputs.encode(points)[owners]).all(axis=1)
    is_selected = is_exact | ~np.isin(owners, owners[is_exact])
    point_counts = pd.Series(first_at_place(scaled)[is_selected]).groupby(owners[is_selected]).nunique()
    if len(ambiguous := point_counts.index[point_counts > 1]):
        raise DataError(
            f"{table.source}, {table.rows(ambiguous)}: several {level} points round to these inputs. Give more digits."
        )
    is_named = (
        np.ones(len(stored.runs.outputs), dtype=bool) if outputs is None else np.isin(stored.runs.outputs, outputs)
    )
    is_removed = np.isfinite(stored.runs.values) & is_named
    is_selected &= stored.has_status(OK, FAILED) & (is_removed.any(axis=1) | (outputs is None))
    removals = create_removals(stored.take(is_selected), is_removed[is_selected], "removed")
    names = tuple(name for name, selected in zip(stored.runs.outputs, is_named, strict=True) if selected)
    return Batch.concatenate(
        [replace(removals, runs=replace(removals.runs, values=removals.runs.columns(names), outputs=names))]
    )
