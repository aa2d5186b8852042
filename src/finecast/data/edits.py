"""Edits of the append-only log: rows that remove values from an earlier run, or merge values into it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from finecast.arrays import Bools
from finecast.data.batches import MERGED, OK, REMOVED, Batch
from finecast.data.fields.cells import variable_of
from finecast.data.runs import Runs

MAX_QUOTED_VALUES = 3
BOOKKEEPING_COLUMNS = ("cost", "seed", "run_id")


def create_removals(targets: Batch, cell_mask: Bools, action: str) -> Batch:
    """Return the edits that remove these `(row, output)` cells. `targets` comes from `Ledger.select_rows`."""
    values = np.where(cell_mask, targets.runs.values, np.nan)
    causes = []
    for row_values in values:
        columns = np.flatnonzero(np.isfinite(row_values))
        quoted = [f"{targets.runs.outputs[j]} = {row_values[j]:.6g}" for j in columns[:MAX_QUOTED_VALUES]]
        more = f" and {len(columns) - len(quoted)} more" if len(columns) > len(quoted) else ""
        causes.append(f"{action} {', '.join(quoted) or 'a run with no values'}{more}")
    about = targets.about.assign(status=REMOVED, cause=causes, cost=np.nan, seed=np.nan)
    return Batch(targets.level, replace(targets.runs, values=values), about)


def create_merges(rows: Batch, targets: Batch) -> Batch:
    """Return the edits that write each of `rows` into the same row of `targets`."""
    references = {name: targets.about[name].to_numpy() for name in ("target_batch", "target_row")}
    runs = replace(rows.runs, points=targets.runs.points)
    return replace(rows, runs=runs, about=rows.about.assign(status=MERGED, **references))


def apply_edits(batches: dict[str, Batch]) -> dict[str, Batch]:
    """Return the batches as they stand after every edit, in order.

    A run that loses all its values gets the status `removed`. Otherwise the edit stays, as a record with no values.
    """
    current = dict(sorted(batches.items()))
    for name, batch in list(current.items()):
        if not batch.is_edit.any():
            continue
        is_listed = ~batch.is_edit
        about = batch.about.copy()
        for target_name, rows in batch.about.groupby("target_batch").indices.items():
            if not target_name:
                continue
            exists = np.zeros(len(rows), dtype=bool)
            if target_name in current:
                exists = about["target_row"].iloc[rows].isin(current[target_name].about.index).to_numpy()
            # A merged row is a complete run, which stands alone if its target was lost.
            orphans = rows[~exists & batch.has_status(MERGED)[rows]]
            about.loc[about.index[orphans], ["status", "target_batch", "target_row"]] = OK, "", -1
            is_listed[orphans] = True
            if exists.any():
                edits = batch.take(rows[exists])
                current[target_name] = target = _edit_batch(current[target_name], edits)
                is_partial = target.about["status"][edits.about["target_row"]].to_numpy() != REMOVED
                is_listed[rows[exists]] = edits.has_status(REMOVED) & is_partial
        values = np.where((about["status"] == OK).to_numpy()[:, None], batch.runs.values, np.nan)
        edited = Batch(batch.level, replace(batch.runs, values=values), about, batch.units).take(is_listed)
        is_hole = np.isnan(batch.runs.values).all(axis=0)
        current[name] = _drop_empty_outputs(edited, is_hole)
    return current


def _edit_batch(target: Batch, edits: Batch) -> Batch:
    outputs = tuple(dict.fromkeys([*target.runs.outputs, *edits.runs.outputs]))
    values = target.runs.columns(outputs)
    edit_values = edits.runs.columns(outputs)
    rows = target.about.index.get_indexer(edits.about["target_row"])
    about = target.about.copy()
    is_removal = edits.has_status(REMOVED)
    removal_rows = rows[is_removal]
    values[removal_rows] = np.where(np.isfinite(edit_values[is_removal]), np.nan, values[removal_rows])
    merge_rows = rows[~is_removal]
    values[merge_rows] = np.where(np.isfinite(edit_values[~is_removal]), edit_values[~is_removal], values[merge_rows])
    for column in BOOKKEEPING_COLUMNS:
        is_given = ~is_removal & (edits.about[column].notna() & (edits.about[column] != "")).to_numpy()
        about.loc[about.index[rows[is_given]], column] = edits.about[column].to_numpy()[is_given]
    is_emptied = is_removal & np.isnan(values[rows]).all(axis=1)
    about.loc[about.index[rows[is_emptied]], "status"] = REMOVED
    about.loc[about.index[rows[is_emptied]], "cause"] = edits.about["cause"].to_numpy()[is_emptied]
    units = target.units | (edits.units if len(merge_rows) else {})
    edited = Batch(target.level, Runs(target.runs.points, values, outputs), about, units)
    # A field keeps its grid when some cells are removed, unless the edits bring another.
    is_original = np.arange(len(outputs)) < len(target.runs.outputs)
    added_names = np.array(outputs, dtype=object)[~is_original & np.isfinite(values).any(axis=0)]
    regridded_variables = set(map(variable_of, added_names))
    is_regridded = np.array([variable_of(name) in regridded_variables for name in outputs], dtype=bool)
    return _drop_empty_outputs(edited, is_original != is_regridded)


def _drop_empty_outputs(batch: Batch, is_hole: Bools) -> Batch:
    """Drop the outputs that have no values, except the cells that `is_hole` marks in a field that has some."""
    names = np.array(batch.runs.outputs, dtype=object)
    variables = pd.Index([variable_of(name) or name for name in names], dtype=object)
    has_values = np.isfinite(batch.runs.values).any(axis=0)
    is_live = variables.isin(variables[has_values])
    is_kept = has_values | (is_hole & is_live & (variables != names))
    runs = Runs(batch.runs.points, batch.runs.values[:, is_kept], tuple(names[is_kept]))
    dropped_variables = set(variables[~is_live])
    units = {name: unit for name, unit in batch.units.items() if name not in dropped_variables}
    return replace(batch, runs=runs, units=units)
