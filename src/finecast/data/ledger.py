"""Every batch of a study, in order, kept in step with its folder if it has one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Bools, Floats, Ints
from finecast.data.batches import FAILED, LOG_COLUMNS, OK, PENDING, REMOVED, Batch
from finecast.data.catalogue import Catalogue, named_in
from finecast.data.edits import apply_edits
from finecast.data.folder import CorruptFileError, Folder, new_name, read_journal
from finecast.data.inputs import Inputs
from finecast.data.journal import Entry
from finecast.data.pairing import first_at_place, pair
from finecast.data.runs import Runs
from finecast.messages import DataError, listed


@dataclass(eq=False)
class Ledger:
    """`batches` are as they were written. `lengths` are those of the journals that were read, which may yet grow."""

    inputs: Inputs
    levels: tuple[str, ...]
    catalogue: Catalogue
    folder: Folder | None = None
    batches: dict[str, Batch] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    _current: dict[str, Batch] | None = field(default=None, init=False)

    def next_name(self) -> str:
        return new_name(max(self.batches, default=""))

    @property
    def current(self) -> dict[str, Batch]:
        """The batches in order, with every edit applied."""
        if self._current is None:
            self._current = apply_edits(self.batches)
        return self._current

    @property
    def has_edits(self) -> bool:
        return any(batch.is_edit.any() for batch in self.batches.values())

    @property
    def removal_count(self) -> int:
        return sum(int(batch.has_status(REMOVED).sum()) for batch in self.batches.values())

    def at(self, level: str) -> list[Batch]:
        return [batch for batch in self.current.values() if batch.level == level]

    def select_rows(self, level: str, locate: Callable[[Floats], Ints], only_edits: bool = False) -> tuple[Batch, Ints]:
        """Return the rows whose points `locate` maps to a non-negative index, and those indices.

        Each row's `target_batch` and `target_row` identify it, so that an edit can refer to it.
        """
        source = self.batches if only_edits else self.current
        batches = {name: batch for name, batch in source.items() if batch.level == level}
        empty = Batch.marking(level, np.empty((0, len(self.inputs.names))), OK)
        indices = locate(np.vstack([batch.runs.points for batch in (empty, *batches.values())]))
        is_selected = indices >= 0
        parts = [empty]
        start = 0
        for name, batch in batches.items():
            mask = is_selected[start : start + len(batch)]
            mask &= batch.is_edit == only_edits
            start += len(batch)
            if mask.any():
                part = batch.take(mask)
                parts.append(Batch(level, part.runs, part.about.assign(target_batch=name, target_row=part.about.index)))
        return Batch.concatenate(parts), indices[is_selected]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Bring the ledger up to date for a write, and exclude other processes that would do the same."""
        with self.folder.lock() if self.folder else nullcontext():
            self.refresh()
            if self.folder:
                self.folder.prepare_for_writing()
            yield

    def add(self, batch: Batch) -> None:
        name = self.next_name()
        if not len(batch):
            return
        if self.folder:
            self.folder.add_batch(name, batch.to_dataset(self.inputs))
        self.take(name, batch)

    def take(self, name: str, batch: Batch) -> None:
        self.batches[name] = batch
        self._current = None
        if not batch.is_edit.any():
            return self.catalogue.note(batch.level, batch.runs.outputs, batch.units)
        # A removed run no longer fixes its variables' grids and units.
        self.catalogue.clear()
        for current in self.current.values():
            if current.runs.outputs:
                self.catalogue.note(current.level, current.runs.outputs, current.units)

    def refresh(self) -> None:
        """Read what other processes have added."""
        while self.folder:
            # A journal goes once its netCDF file is whole, which may be while it is read.
            with suppress(FileNotFoundError):
                paths = dict(sorted(self.folder.run_files().items()))
                paths = {name: path for name, path in paths.items() if name not in self.batches or name in self.lengths}
                datasets = self.folder.read_batches([path for path in paths.values() if path.suffix == ".nc"])
                for name, path in paths.items():
                    if path.suffix == ".nc":
                        self.take(name, self.decode_batch(path, next(datasets)))
                        self.lengths.pop(name, None)
                    elif (length := path.stat().st_size) != self.lengths.get(name):
                        if entries := read_journal(path):
                            self._require_names(path, entries[0].job.level, list(entries[0].job.inputs))
                            self.take(name, self.gathered(entries, []))
                        self.lengths[name] = length
                return

    def decode_batch(self, path: Path, saved: xr.Dataset) -> Batch:
        try:
            level = saved.attrs["level"]
            input_names = saved["input"].values.tolist()
            self._require_names(path, level, input_names)
            return Batch.from_dataset(saved, self.inputs)
        except KeyError as error:
            raise CorruptFileError(f"{path}: the file is corrupt, or not a batch of runs. It lacks {error}.") from error

    def _require_names(self, path: Path, level: str, input_names: list[str]) -> None:
        remedy = "Restore the names in study.json, or move this file out of the study."
        if level not in self.levels:
            raise DataError(f"{path}: its level is {level!r}, but the study's are {listed(self.levels)}. {remedy}")
        if differing_names := sorted(set(input_names) ^ set(self.inputs.names)):
            raise DataError(f"{path}: its inputs differ from the study's in {listed(differing_names)}. {remedy}")

    def gathered(self, entries: Sequence[Entry], faults: list[str]) -> Batch:
        """Jobs of one level. Each was paid for, so only an output of the wrong shape or unit goes, to `faults`."""
        entries, level, alike, units, causes = sorted(entries), entries[0].job.level, [], dict[str, str](), []
        # Where the level has no grid yet, that of most runs stands.
        for names, _ in Counter(own.names for entry in entries if (own := entry.outcome.result)).most_common():
            self.catalogue.note(level, self._wanted(self.catalogue.spelt([*chain(*names)])), {})
        for form, group in groupby(entries, lambda entry: (own := entry.outcome.result) and (own.names, own.units)):
            some = list(group)
            runs, fault = self._runs_of(some)
            alike.append(runs)
            faults += [fault] * len(some) * bool(fault)
            causes += [entry.outcome.cause or fault * (not runs.outputs) for entry in some]
            units = (form[1] if form else {}) | units
        status = [OK if runs.outputs else FAILED for runs in alike for _ in range(len(runs))]
        about = {"seed": [float(entry.job.seed) for entry in entries], "cost": [e.outcome.cost for e in entries]}
        row_ids = [entry.position for entry in entries]
        return Batch.of(level, Runs.join(alike), units, row_ids, status=status, cause=causes, **about)

    def _runs_of(self, alike: list[Entry]) -> tuple[Runs, str]:
        """From jobs whose outputs have the same names and units; and why any of those is left out."""
        points = np.array([[entry.job.inputs[name] for name in self.inputs.names] for entry in alike])
        level, first = alike[0].job.level, alike[0].outcome.result
        if first is None:
            return Runs.without_outputs(points), ""
        names, values = self.catalogue.spelt([*chain(*first.names)]), np.array([e.outcome.result.values for e in alike])
        misshapen = self.catalogue.misshapen(level, names, first.units)
        kept = self._wanted(names, named_in(names, misshapen))
        self.catalogue.note(level, kept, first.units)
        runs = Runs(points, np.where(np.isfinite(values), values, np.nan), names)
        fault = next(iter(misshapen.values()), "" if kept else f"the output {names[0]!r} is named like an input")
        return Runs(points, runs.columns(kept), kept), fault

    def _wanted(self, names: Sequence[str], refused: Sequence[str] = ()) -> tuple[str, ...]:
        unwanted = {*self.inputs.names, *refused}
        names = [name for name in names if name not in unwanted]
        return tuple(named_in(names, self.catalogue.described) or names)

    def log(self, level: str) -> tuple[Floats, pd.DataFrame]:
        """Every point, and what is known of its run.

        A planned point is pending until its place has a result, or a later row. A begun run has a seed, and the end of
        another of its repeats does not answer it.
        """
        batches = [Batch.marking(level, np.empty((0, len(self.inputs.names))), OK), *self.at(level)]
        points = np.vstack([batch.runs.points for batch in batches])
        about = pd.concat([batch.about for batch in batches], ignore_index=True)
        waiting, seeds = (about["status"] == PENDING).to_numpy(), about["seed"]
        is_ok = (about["status"] == OK).to_numpy()
        has_values = np.concatenate([np.isfinite(batch.runs.values).any(axis=1) for batch in batches])
        is_answer = ~waiting & (has_values | ~is_ok) & (about["target_row"] < 0).to_numpy()
        rank = np.where(is_ok, len(about), np.arange(len(about)))
        begun, latest = waiting & seeds.notna().to_numpy(), pd.Series(rank).groupby(seeds).transform("max").to_numpy()
        kept = ~waiting
        if (planned := waiting & ~begun).any():
            is_unanswered = self._unanswered(points, waiting, is_answer, np.arange(len(about)))
            # An earlier run was not made for the plan, so it answers only the very same point.
            is_unanswered[planned] &= pair(self.inputs, points[planned], points[is_ok & has_values], strict=True) < 0
            kept |= planned & is_unanswered
        if (unended := begun & (latest == rank)).any():
            order = np.repeat(np.arange(len(batches)), [len(batch.runs) for batch in batches])
            kept |= unended & self._unanswered(points, waiting, is_answer & ~seeds.isin(seeds[begun]).to_numpy(), order)
        return points[kept], about.loc[kept, LOG_COLUMNS].reset_index(drop=True)

    def _unanswered(self, points: Floats, asked: Bools, others: Bools, rank: Ints) -> Bools:
        """The rows that are `asked`, and that none of those or of the `others` outranks at their place."""
        place, latest = first_at_place(self.inputs.encode(points[asked])), np.full(asked.sum(), -1)
        np.maximum.at(latest, place, rank[asked])
        distinct, found = np.unique(place), asked.copy()
        answers = pair(self.inputs, points[others], points[asked][distinct], made_for_them=True)
        np.maximum.at(latest, distinct[answers[answers >= 0]], rank[others][answers >= 0])
        found[asked] = latest[place] == rank[asked]
        return found
