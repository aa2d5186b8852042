"""Making the runs that a study lacks, and recording each as it ends."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from finecast.arrays import Bools
from finecast.data.batches import FAILED, OK, PENDING, REMOVED, Batch
from finecast.data.claims import Claim, RunClaims, open_claims
from finecast.data.fields.cells import variable_of
from finecast.data.folder import REFUSED, Folder
from finecast.data.journal import Entry, Journal
from finecast.data.ledger import Ledger
from finecast.data.orders import Order
from finecast.data.results import read_result
from finecast.messages import DataError, counted, listed, say
from finecast.progress import progress
from finecast.simulation.jobs import Attempt, Outcome, Simulator

MIN_POLL_SECONDS = 0.05
MAX_POLL_SECONDS = 5.0


def execute_order(
    ledger: Ledger,
    create_order: Callable[[], Order],
    levels: list[str],
    simulator: Simulator,
    executor: Any,
    workers: int | None,
) -> dict[str, pd.DataFrame]:
    """Make the missing runs, and return each level's new ones.

    A run that another process has claimed is waited for, and is made here only if that process ends without it.
    """
    with open_claims(ledger) as claims:
        order = create_order()
        earlier_counts = _count_ended_runs(ledger) if ledger.folder else Counter()
        results = [carry_out(ledger, order, levels, simulator, executor, workers, claims)]

    def find_unfinished(deferred: dict[int, Claim]) -> dict[int, Claim]:
        ended = _count_ended_runs(ledger) - earlier_counts
        return {index: claim for index, claim in deferred.items() if (order.jobs[index].level, claim.seed) not in ended}

    while deferred := claims.deferred:
        with progress("Waiting for runs that another process is making", len(deferred)) as report:
            delay = MIN_POLL_SECONDS
            while (unfinished := find_unfinished(deferred)) and claims.are_all_held(unfinished.values()):
                report(len(deferred) - len(unfinished))
                time.sleep(delay := min(1.2 * delay, MAX_POLL_SECONDS))
                ledger.refresh()
        with open_claims(ledger) as claims:
            order = order.select_jobs(sorted(find_unfinished(deferred)))
            results.append(carry_out(ledger, order, levels, simulator, executor, workers, claims))
    frames = {level: [result[level] for result in results if len(result[level])] for level in levels}
    return {level: pd.concat(frames[level]) if frames[level] else results[0][level] for level in levels}


def _count_ended_runs(ledger: Ledger) -> Counter[tuple[str, float]]:
    """By level and seed."""
    batches = ledger.current.values()
    return Counter((batch.level, seed) for batch in batches for seed in batch.list_seeds(OK, FAILED, REMOVED))


def carry_out(
    ledger: Ledger,
    order: Order,
    levels: list[str],
    simulator: Simulator,
    executor: Any,
    workers: int | None,
    claims: RunClaims,
) -> dict[str, pd.DataFrame]:
    """Each level's new runs, labelled as their points were."""
    from finecast.simulation.runner import run_jobs

    attempt, names, journals = Attempt.of(simulator, read_result), {}, dict[str, Journal]()
    entries: dict[str, list[Entry]] = {level: [] for level in levels}
    lost_entries: list[Entry] = []

    def claim(position: int) -> bool:
        return claims.acquire(position, order.keys[position], order.jobs[position].seed)

    def record(position: int, outcome: Outcome) -> bool:
        entry = Entry(position, order.jobs[position], outcome)
        if outcome.is_lost:
            lost_entries.append(entry)
            return True
        entries[entry.job.level].append(entry)
        if journals:
            journals[entry.job.level].add(entry)
        return not any(journal.error for journal in journals.values())

    new, faults = dict.fromkeys(levels, ledger.inputs.frame(np.empty((0, len(ledger.inputs.names))))), list[str]()
    changes: list[str] = []
    try:
        for level in dict.fromkeys(job.level for job in order.jobs):
            jobs = [job for job in order.jobs if job.level == level]
            points, seeds = np.array([list(job.inputs.values()) for job in jobs]), [job.seed for job in jobs]
            ledger.add(Batch.marking(level, points, PENDING, np.array(seeds, dtype=float)))
            names[level] = ledger.next_name()
            if ledger.folder:
                journals[level] = ledger.folder.journal(names[level])
        run_jobs(attempt, order.jobs, executor, workers, claim, record)
    finally:
        for journal in journals.values():
            journal.close()
        for level in filter(entries.get, levels):
            changes += _changed_outputs(ledger, level, entries[level])
            ledger.take(names[level], batch := ledger.gathered(entries[level], faults))
            if ledger.folder:
                # The journal holds the runs already, so this only makes them quicker to read.
                with suppress(OSError):
                    ledger.folder.add_batch(names[level], batch.to_dataset(ledger.inputs), whole=not faults)
            rows = np.array([order.rows[entry.position] for entry in sorted(entries[level])])[
                batch.about["status"] == OK
            ]
            new[level] = batch.finished.to_frame(ledger.inputs).set_axis(order.table.cells.index[rows])
    for error in filter(None, [*(journal.error for journal in journals.values()), claims.error]):
        raise OSError(
            error.errno, f"{error.strerror}, so no more runs were started. Make room, and run again"
        ) from error
    if lost_entries:
        say(
            f"{order.where(lost_entries)}: {counted(len(lost_entries), 'run')} lost a worker and did not end, which "
            f"does not count as a failure ({lost_entries[0].outcome.cause}). Run the pending points again."
        )
    _report(order, sorted(entry for own in entries.values() for entry in own), faults, ledger.folder)
    for change in changes:
        say(change)
    return new


def _changed_outputs(ledger: Ledger, level: str, entries: list[Entry]) -> list[str]:
    """A sentence, if some of these runs lack outputs that others have, or that the level's last ones had."""
    given = {own.outcome.result.names for own in entries if own.outcome.result}
    forms = [ledger.catalogue.spelt([*chain(*names)]) for names in given]
    before = [batch.runs.outputs for batch in ledger.at(level) if batch.runs.outputs][-1:]
    new, earlier = (
        [{f"{v}[…]" if (v := variable_of(n)) else n for n in own} for own in each] for each in (forms, before)
    )
    described, variables = ledger.catalogue.described.keys(), {name.removesuffix("[…]") for own in new for name in own}
    if not earlier and (absent := described - {*variables, *chain(*forms)}) and variables - described:
        return [f"The {level} runs lack {listed(sorted(absent))}, and give outputs that the study does not describe."]
    if new and (lacking := set.union(*new, *earlier) - set.intersection(*new)):
        return [
            f"Some new {level} runs lack {listed(sorted(lacking))}, which others have. Did an output change its name?"
        ]
    return []


def _report(order: Order, entries: list[Entry], faults: list[str], folder: Folder | None) -> None:
    saved = f" All that they gave is in {folder.path / REFUSED}." if folder else ""
    if len(faults) == len(entries) > 0:
        raise DataError(f"In every run, {faults[0]}. The runs are kept without it.{saved}")
    if faults:
        say(f"In {counted(len(faults), 'run')}, {faults[0]}. They are kept without it.{saved}")
    if failed := [entry for entry in entries if entry.outcome.result is None]:
        cause = f"The first, at level {failed[0].job.level!r}, ended in {failed[0].outcome.cause}"
        if len(failed) == len(entries):
            error = DataError(f"Every run failed. {cause}")
            error.add_note(failed[0].outcome.details)
            raise error
        say(f"{order.where(failed)}: {len(failed)} of {len(entries)} runs failed and are left out. {cause}")
    finished = [(entry, entry.outcome.result) for entry in entries if entry.outcome.result is not None]
    seen: dict[int, Bools] = {}
    for _, result in finished:
        # A cell that is empty in every run is a hole in its field, and no failure.
        scalars = np.concatenate([np.full(len(names), len(names) == 1) for names in result.names])
        seen[len(scalars)] = seen.get(len(scalars), scalars) | np.isfinite(result.values)
    if gaps := [entry for entry, result in finished if not np.isfinite(result.values[seen[len(result.values)]]).all()]:
        say(f"{order.where(gaps)}: the simulator gave empty or infinite outputs. Only those values are left out.")
