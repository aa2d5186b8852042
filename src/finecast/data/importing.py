"""`Study.add_runs`: selecting a table's outputs, checking it against the study, and recording it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from finecast.arrays import Bools
from finecast.data.additions import plan_addition
from finecast.data.batches import CANCELLED, FAILED, OK, Batch
from finecast.data.catalogue import named_in
from finecast.data.corrections import plan_replacement
from finecast.data.fields.cells import expanded, variable_of
from finecast.data.inputs import Inputs
from finecast.data.ledger import Ledger
from finecast.data.limits import MAX_BINARY_CELLS, MAX_RUNS, check_table_size
from finecast.data.matching import Addition, TableRows
from finecast.data.outputs import Output
from finecast.data.reading.names import normalize_name
from finecast.data.reading.numerals import is_missing
from finecast.data.reading.schema import TableSchema
from finecast.data.run_tables import BOOKKEEPING, RunTable, check_level_columns, read_runs
from finecast.data.runs import Runs
from finecast.data.tables import Table, TableLike, read_table
from finecast.messages import DataError, listed, say

REPLACE_ADVICE = (
    "To supersede the earlier runs, add the table with replace=True. To drop values, call study.remove_runs."
)

# What R, pandas, Dakota and people call a column of row numbers.
COUNTER_COLUMNS = ("x", "...1", "index", "run", "id", "case", "eval_id", "%eval_id")


@dataclass(frozen=True)
class ImportOptions:
    """The arguments of `Study.add_runs`."""

    level: str
    outputs: list[str] | None
    ignore: list[str]
    replace: bool
    replicates: bool
    sheet: str | None


def import_runs(ledger: Ledger, known_outputs: dict[str, Output], source: TableLike, options: ImportOptions) -> None:
    """Add a table to the ledger. Every check and warning precedes the one write."""
    inputs = ledger.inputs
    user_names = [*inputs.names, *known_outputs, *(options.outputs or ()), *options.ignore]
    user_keys = set(map(normalize_name, user_names))
    optional_names = [*user_names, *(name for name in BOOKKEEPING if name not in user_keys)]
    schema = TableSchema(
        options.level,
        inputs.varying_names,
        optional_names,
        levels=ledger.levels,
        sheet=options.sheet,
        max_rows=MAX_RUNS,
    )
    table = read_table(source, schema)
    table.require(inputs.varying_names, [*inputs.names, *known_outputs])
    ignored = [*options.ignore, *named_in(table.columns, set(options.ignore))]
    outputs = _select_outputs(ledger, table, known_outputs, options, ignored)
    runs = read_runs(table, inputs, known_outputs | ledger.catalogue.about(outputs), outputs, ignored)
    inputs.mention_outside(runs.finished, runs.runs.points, "The runs are used all the same.")
    rows, is_listed = _build_batch(options.level, inputs, runs, ignored)
    _warn_cost_column(ledger, table, rows.batch, options)
    with ledger.lock():
        _check_level_size(ledger, rows)
        addition = (
            plan_replacement(ledger, rows) if options.replace else plan_addition(ledger, rows, options.replicates)
        )
        _check_grids_and_units(ledger, rows, addition.batch, options.replace)
        _warn_omitted_values(runs, rows, is_listed, addition)
        for message in [*addition.messages, *_describe_renamed_outputs(ledger, rows, addition)]:
            say(message)
        if len(addition.batch):
            ledger.add(addition.batch)


def _select_outputs(
    ledger: Ledger, table: Table, known_outputs: Collection[str], options: ImportOptions, ignored: list[str]
) -> list[str]:
    """Return the output columns, and name every column that is not used and that the caller did not exclude."""
    inputs = ledger.inputs
    described = ledger.catalogue.described
    taken_names = {*inputs.names, *ignored}
    meaningful_names = {*taken_names, *known_outputs, *(options.outputs or ())}
    level_columns = check_level_columns(table, meaningful_names, options.level, ledger.levels)
    if options.outputs is not None:
        outputs = expanded(options.outputs, table.columns, table.columns)
        for name in set(outputs) & set(inputs.names):
            raise DataError(f"{name!r} is an input, so it cannot be an output too.")
    else:
        taken_names |= {*level_columns, *(name for name in BOOKKEEPING if name not in known_outputs)}
        candidates = [name for name in table.columns if name not in taken_names]
        if described:
            outputs = [name for name in ledger.catalogue.about(named_in(candidates, described)) if name in table.cells]
            outputs = [name for name in outputs if name not in taken_names]
            reason = "not in the study's outputs table"
        else:
            new_names = [name for name in candidates if name not in known_outputs]
            counters = [
                name for name in new_names if normalize_name(name) in COUNTER_COLUMNS and _is_counter(table, name)
            ]
            table.warn_ignored_columns(counters, "row numbers")
            candidates = [name for name in candidates if name not in counters]
            text_columns = set(table.find_text_columns(new_names))
            outputs = [name for name in candidates if name not in text_columns]
            reason = "no numbers"
        selected = set(outputs)
        if outputs:
            table.warn_ignored_columns([name for name in candidates if name not in selected], reason)
        elif candidates:
            first_cell = next((text for text in table.texts(candidates[0]) if not is_missing(text)), "")
            raise DataError(
                f"{table.source}: it has no output columns. It has {listed(candidates)} ({reason}), "
                f"with cells such as {first_cell!r}."
            )
        unused_columns = [
            name
            for name in level_columns
            if normalize_name(options.level) not in map(normalize_name, table.texts(name))
        ]
        table.warn_ignored_columns(unused_columns, f"every row is added at the level {options.level!r}")
    if not outputs:
        raise DataError(
            f"{table.source}: it has no output columns. Its columns are {listed(table.columns)}. "
            f"To make one of {listed(BOOKKEEPING)} an output, name it in outputs=."
        )
    return outputs


def _is_counter(table: Table, name: str) -> bool:
    texts = table.texts(name)
    return (
        len(texts) > 2
        and all(map(str.isdecimal, texts))
        and np.ptp([*map(int, texts)]) == len(set(texts)) - 1 == len(texts) - 1
    )


def _build_batch(level: str, inputs: Inputs, runs: RunTable, ignored: Collection[str]) -> tuple[TableRows, Bools]:
    """Return the finished runs, then the failures whose inputs can be read; and which table rows those failures are."""
    table = runs.table
    taken_names = {*inputs.names, *runs.runs.outputs, *ignored}
    names = [name for name in BOOKKEEPING if name in table.cells and name not in taken_names]
    about: dict[str, np.ndarray] = {}
    if "run_id" in names:
        about["run_id"] = np.array(table.texts("run_id"), dtype=object)
    for name in {"cost", "seed"} & set(names):
        about[name] = _read_bookkeeping_numbers(table, name)
    is_failure = ~runs.is_finished
    failure_points = runs.runs.points[:0]
    if is_failure.any():
        statuses = np.array([text.casefold() for text in table.texts("status")], dtype=object)
        about["status"] = np.where(runs.is_finished, OK, np.where(statuses == CANCELLED, CANCELLED, FAILED))
        about["cause"] = np.where(about["status"] == FAILED, statuses, "")
        candidates = is_failure & ~np.isin(statuses, ["pending", "running"])
        is_failure = np.zeros_like(candidates)
        with suppress(DataError):
            values = table.select_rows(candidates).numbers(inputs.varying_names, coerce=True)
            candidates[candidates] = np.isfinite(values).all(axis=1)
            failure_points = inputs.values_in(table.select_rows(candidates))
            is_failure = candidates
    order = np.concatenate([np.flatnonzero(runs.is_finished), np.flatnonzero(is_failure)])
    every_run = Runs.join([runs.runs, Runs.without_outputs(failure_points)]) if is_failure.any() else runs.runs
    variables = {*inputs.names, *(variable_of(name) or name for name in runs.runs.outputs)}
    units = {name: unit for name, unit in table.units.items() if name in variables}
    units |= {variable_of(name): unit for name, unit in table.units.items() if variable_of(name) in variables}
    batch = Batch.of(level, every_run, units, **{name: column[order] for name, column in about.items()})
    return TableRows(batch, table.source, table.cells.index[order]), is_failure


def _read_bookkeeping_numbers(table: Table, name: str) -> np.ndarray:
    try:
        values = table.numbers([name], coerce=True)[:, 0]
    except DataError:
        values = np.full(len(table.cells), np.nan)
    is_valid = np.isfinite(values)
    if name == "seed":
        is_valid[is_valid] = (np.abs(values[is_valid]) < 2**53) & (values[is_valid] % 1 == 0)
    is_unreadable = ~is_valid
    is_unreadable[~is_valid] = [not is_missing(text) for text in table.select_rows(~is_valid).texts(name)]
    if is_unreadable.any():
        say(f"{table.source}, {table.rows(is_unreadable)}: the {name} cannot be read, so it is left blank.")
    return np.where(is_valid, values, np.nan)


def _warn_cost_column(ledger: Ledger, table: Table, batch: Batch, options: ImportOptions) -> None:
    """`cost` is a common name for an output. Say how it is read, until the study has costs."""
    if batch.about["cost"].isna().all() or options.outputs is not None or ledger.catalogue.described:
        return
    has_bookkeeping = "cost" not in table.spellings and len(set(BOOKKEEPING) & set(table.columns)) > 2
    if not has_bookkeeping and not any(stored.about["cost"].notna().any() for stored in ledger.batches.values()):
        say(
            f"{table.source}: the column {table.spellings.get('cost', 'cost')!r} is read as the cost of making each "
            "run, and is not an output. To emulate it, list it with the other outputs in outputs=."
        )


def _check_level_size(ledger: Ledger, rows: TableRows) -> None:
    """A level's batches are joined into one array, with a column for every output of any of them."""
    batches = [rows.batch, *(batch for batch in ledger.at(rows.batch.level) if batch.runs.outputs)]
    if any(batch.runs.outputs != rows.batch.runs.outputs for batch in batches):
        row_count = sum(map(len, batches))
        output_count = len({name for batch in batches for name in batch.runs.outputs})
        source = f"{rows.source}, joined to the study's {rows.batch.level} runs"
        check_table_size(source, row_count, output_count, row_count, MAX_BINARY_CELLS)


def _check_grids_and_units(ledger: Ledger, rows: TableRows, batch: Batch, is_replacement: bool) -> None:
    """A variable keeps one grid and one unit at a level, unless the table replaces all its runs."""
    names = set(rows.batch.runs.outputs)
    if not batch.has_status(OK).any():
        # Rows that only edit stored runs may have some of a field's cells.
        grids = (
            ledger.catalogue.grids.get((batch.level, variable), set()) for variable in set(map(variable_of, names))
        )
        names = names.union(*(grid for grid in grids if not grid.isdisjoint(names)))
    faults = ledger.catalogue.misshapen(batch.level, sorted(names), rows.batch.units)
    if not faults:
        return
    targets = set(zip(batch.about["target_batch"], batch.about["target_row"], strict=True))
    for variable, fault in faults.items():
        for name, stored in ledger.current.items():
            columns = named_in(stored.runs.outputs, {variable}) or stored.runs.outputs * (
                variable in ledger.inputs.names
            )
            row_ids = stored.about.index[np.isfinite(stored.runs.columns(columns)).any(axis=1)]
            if stored.level == batch.level and any(not is_replacement or (name, row) not in targets for row in row_ids):
                raise DataError(f"{rows.source}: {fault}. {REPLACE_ADVICE}")


def _warn_omitted_values(runs: RunTable, rows: TableRows, is_listed_failure: Bools, addition: Addition) -> None:
    finished_count = len(runs.runs)
    is_retained = addition.is_retained
    failure_mask = ~runs.is_finished
    failure_mask[is_listed_failure] = ~is_retained[finished_count:].any(axis=1)
    runs.warn_omitted_values(failure_mask, runs.gaps & ~is_retained[:finished_count])
    if is_retained.any():
        names = listed(np.array(runs.runs.outputs)[is_retained.any(axis=0)])
        say(
            f"{rows.describe(is_retained.any(axis=1))}: the status shows no finished run or the cell is empty, but the "
            f"study has earlier values of {names} at these inputs, which stay in use. {REPLACE_ADVICE}"
        )


def _describe_renamed_outputs(ledger: Ledger, rows: TableRows, addition: Addition) -> list[str]:
    """Return a sentence if the table both lacks outputs that the level has and brings new ones."""

    def list_variables(names: Sequence[str]) -> dict[str, None]:
        return dict.fromkeys(f"{variable_of(name)}[…]" if variable_of(name) else name for name in names)

    level = rows.batch.level
    earlier = list_variables(list({name: None for batch in ledger.at(level) for name in batch.runs.outputs}))
    current = list_variables(rows.batch.runs.outputs)
    lacking = [name for name in earlier if name not in current]
    added = [name for name in current if name not in earlier]
    if not lacking or not added:
        return []
    changes_shape = {name.removesuffix("[…]") for name in lacking} & {name.removesuffix("[…]") for name in added}
    # New columns for the same runs are ordinary, unless one repeats a column that the table lacks.
    if not changes_shape and not addition.is_new.any():
        stored = Runs.join([batch.finished for batch in ledger.at(level)]).columns(lacking)
        repeated = pd.DataFrame(rows.batch.runs.columns(added)).isin(stored[np.isfinite(stored)])
        if not (repeated.mean() > 0.5).any():
            return []
    return [
        f"{rows.source}: it lacks {listed(lacking)}, which earlier {level} runs have, and adds {listed(added)}. They "
        "count as different outputs. If one changed its name or shape, drop the old one with study.remove_runs."
    ]
