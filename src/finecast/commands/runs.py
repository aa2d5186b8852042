"""The commands that make a study and its runs."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

import finecast as fc
from finecast.commands.standing import Standing
from finecast.commands.tables import require_writable, write_table
from finecast.data.batches import FAILED, PENDING
from finecast.messages import ArgumentError, DataError, counted, listed, tell
from finecast.programs.loading import load_simulator


def init(path: Path, inputs: Path, outputs: Path | None, levels: list[str], seed: int) -> None:
    tell(f"{path}: {fc.Study(inputs, outputs, seed=seed, levels=levels, path=path)}")


def add(path: Path, tables: list[Path], level: str | None, **options: Any) -> None:
    study = fc.Study.open(path)
    level = _resolve_level(study, level)
    for table in tables:
        before = len(study.distinct_runs(level))
        batch_count = len(study.ledger.batches)
        study.add_runs(table, level, **options)
        edits = [batch.about[batch.is_edit] for batch in list(study.ledger.batches.values())[batch_count:]]
        edited_count = sum(len(about.drop_duplicates(["target_batch", "target_row"])) for about in edits)
        new_count = max(len(study.distinct_runs(level)) - before, 0)
        tell(f"{table}: {counted(new_count, f'new {level} run')}" + f", {edited_count} changed" * bool(edited_count))


def remove(path: Path, points: Path, level: str | None, outputs: list[str] | None, out: Path | None) -> None:
    require_writable(out, points)
    study = fc.Study.open(path)
    level = _resolve_level(study, level)
    removed = study.remove_runs(points, level, outputs)
    subject = f"the values of {listed(outputs)} in " if outputs else ""
    tell(f"Removed {subject}{counted(len(removed), f'{level} run')}. The log keeps the record. {study}")
    write_table(removed, out)


def recover(path: Path) -> None:
    tell(f"{path}: every file is intact now. {fc.Study.open(path, recover=True)}")


def _resolve_level(study: fc.Study, level: str | None) -> str:
    if level is None and len(study.levels) > 1:
        raise ArgumentError(f"Say which --level these runs are at: {listed(study.levels)}.")
    return level or study.levels[0]


def run(
    path: Path,
    simulator: str,
    levels: list[str] | None,
    points: Path | None,
    sample: int | None,
    *,
    in_match: bool,
    scheduler: str | None,
    out: Path | None,
    **options: int | None,
) -> bool:
    """Whether every run gave a result."""
    if (points and sample) or (in_match and not sample):
        raise ArgumentError("Give --points or --sample, not both; --in-match goes with --sample.")
    require_writable(out, points)
    standing, loaded = Standing(path), load_simulator(simulator)
    study, levels = standing.study, split_levels(levels)
    if (points or sample) and not levels and len(study.levels) > 1:
        raise ArgumentError("Say which --level to run these points at. Repeat it for more.")
    if sample:
        standing.require_nothing_pending(levels or study.levels)
    within = standing.require_match() if in_match else None
    log = study.log()
    with client_at(scheduler) as executor:
        where = study.sample(sample, within=within) if sample else points
        new = study.run(loaded, where, levels or study.levels, executor=executor, **options)  # type: ignore[arg-type]
    hint = " Nothing was pending; --points or --sample asks for more." * (where is None and not len(new))
    tell(f"{counted(len(new), 'new run')}. {study}{hint}")
    if out:
        write_table(pd.concat([new.index.to_frame(index=False)["level"], new.reset_index(drop=True)], axis=1), out)
    new_log = study.log()
    # A run that lost its worker is pending with a seed.
    lost_count = _count_begun_runs(new_log, levels) - (_count_begun_runs(log, levels) if where is not None else 0)
    return bool((new_log["status"] == FAILED).sum() == (log["status"] == FAILED).sum()) and lost_count <= 0


def _count_begun_runs(log: pd.DataFrame, levels: list[str]) -> int:
    is_begun = (log["status"] == PENDING) & log["seed"].notna()
    return int((is_begun[log.index.isin(levels)] if levels else is_begun).sum())


def split_levels(levels: list[str] | None) -> list[str]:
    return [name for own in levels or () for name in own.split(",")]


def client_at(address: str | None) -> Any:
    """A context that gives a Dask client, or None."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise DataError('--scheduler needs Dask. In the clone, run: pip install ".[dask]"') from None
    return Client(address)


def status(path: Path, table: str | None, out: Path | None) -> None:
    require_writable(out)
    standing = Standing(path)
    if table is None and out:
        raise ArgumentError("--out is for a --table.")
    if table is None:
        return print("\n".join(standing.sentences()))
    study = standing.study
    if table == "log":
        return write_table(study.log().reset_index(allow_duplicates=True), out)
    if table in study.levels:
        return write_table(study.runs(table), out)
    if table not in ("pending", "unseen"):
        raise ArgumentError(f"--table must be log, pending, unseen or a level, not {table!r}.")
    found = {level: (study.pending if table == "pending" else study.runs)(level) for level in study.levels}
    if table == "unseen" and standing.fit:
        unseen = standing.unseen()
        found = {level: unseen.get(level, own[:0]) for level, own in found.items()}
    joined = pd.concat({level: own[list(study.inputs.names)] for level, own in found.items()}, names=["level"])
    write_table(joined.droplevel(1).reset_index(allow_duplicates=True), out)
