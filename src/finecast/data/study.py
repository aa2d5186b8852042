"""The study: a simulator's inputs and its runs so far."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from finecast.arrays import Bools, Floats, single_threaded_blas
from finecast.cards import Card, Shown
from finecast.data.batches import CANCELLED, FAILED, LOG_COLUMNS, OK, PENDING, Batch
from finecast.data.catalogue import Catalogue
from finecast.data.corrections import plan_removal
from finecast.data.fields.cells import expanded
from finecast.data.folder import KINDS, RECOVERY_ADVICE, Folder
from finecast.data.importing import ImportOptions, import_runs
from finecast.data.inputs import Inputs
from finecast.data.ledger import Ledger
from finecast.data.limits import MAX_RUNS, check_sample_size
from finecast.data.netcdf_files import write_netcdf
from finecast.data.orders import Order, Repeats, finished_at
from finecast.data.outputs import Output, read_outputs
from finecast.data.pairing import pair, twins
from finecast.data.point_tables import read_point_table
from finecast.data.recovery import recover_batches, recover_definition
from finecast.data.region import Boundary, Constraint, Region
from finecast.data.result_kinds import identify_result
from finecast.data.run_tables import MAX_LEVELS
from finecast.data.running import execute_order
from finecast.data.runs import Runs
from finecast.data.sampling import SAMPLERS
from finecast.data.tables import TableLike
from finecast.messages import (
    ArgumentError,
    DataError,
    as_names,
    chosen_seed,
    counted,
    listed,
    require_count,
    require_known,
    require_option,
    say,
)
from finecast.simulation.jobs import External, Simulator

MAX_WORKERS = 4096


class Study(Shown):
    """The inputs of a simulator, and its runs at each level.

    Parameters
    ----------
    inputs : table or dict
        Columns `name`, `low`, `high`, and optionally `scale` ("linear" or "log"), `distribution`, `unit`
        and `description`;
        or `{"kx": (0.5, 2, "log"), "poro": (0.7, 1.3), "xi": scipy.stats.norm()}`.
    outputs : table or list of names, optional
        Column `name`, and optionally `unit` and `transform` ("log" or "logit"). If given, other
        columns of a runs table are ignored.
    seed : int
        The default seed of everything random that is done with this study.
    levels : names
        From the coarsest to the finest. There may be from one to six.
    path : a folder
        Keep the study there. If it holds this same study already, that one is opened with its runs.

    Examples
    --------
    >>> new = fc.Study({"k": (0.5, 2, "log"), "depth": (0, 1)})
    >>> new.run(simulator, new.sample(4), level="coarse").columns.tolist()
    ['k', 'depth', 'rate', 'pressure']
    """

    def __init__(
        self,
        inputs: TableLike | Inputs,
        outputs: TableLike | Iterable[str] | None = None,
        *,
        seed: int = 0,
        levels: Sequence[str] = ("coarse", "fine"),
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        self.inputs = inputs if isinstance(inputs, Inputs) else Inputs.read(inputs)
        self.levels = tuple(as_names(levels))
        self.seed = chosen_seed(seed, int(np.random.SeedSequence().generate_state(1)[0]))
        if not 1 <= len(self.levels) <= MAX_LEVELS:
            raise ArgumentError(f"A study has from 1 to {MAX_LEVELS} levels, not {len(self.levels)}.")
        described = {} if outputs is None else read_outputs(outputs)
        for name in described.keys() & set(self.inputs.names):
            raise DataError(f"{name!r} is an input, so it cannot be an output too.")
        self.ledger = Ledger(self.inputs, self.levels, Catalogue(described, self.levels[-1]))
        self._identity = uuid.uuid4().hex
        if path is not None:
            self._settle_in(Folder.at(path))

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, recover: bool = False) -> Self:
        """The study in a folder.

        A corrupt file raises `DataError`. With `recover`, it is moved to the subdirectory `corrupt` and restored from
        its backup, and a warning names each such file.
        """
        folder = Folder.at(path)
        if recover:
            recover_definition(folder)
        found = folder.definition()
        study = cls(_read_stored_inputs(found), seed=found["seed"], levels=found["levels"])
        study.ledger.catalogue.described = {name: Output(**own) for name, own in found["outputs"].items()}
        if recover:
            recover_batches(folder, study.ledger)
        study._settle_in(folder)
        return study

    def _settle_in(self, folder: Folder) -> None:
        outputs = {name: asdict(own) for name, own in self.ledger.catalogue.described.items()}
        ours = {"seed": self.seed, "levels": list(self.levels), "outputs": outputs}
        if not folder.exists:
            folder.create({"identity": self._identity, "inputs": self.inputs.to_frame().to_dict("records"), **ours})
        theirs = folder.definition()
        differing = [key for key, own in ours.items() if own != theirs[key]]
        if differing := differing + ["inputs"] * (not self.inputs.same_as(_read_stored_inputs(theirs))):
            raise DataError(
                f"{folder.path}: a study is here already, which differs in its {' and '.join(differing)}. "
                "Open it as it is, or give a new name."
            )
        self._identity, self.ledger.folder = theirs["identity"], folder
        self.ledger.refresh()
        if missing_names := [path.name for path in folder.find_missing_batches()]:
            say(
                f"{folder.path}: the runs and corrections of {listed(missing_names)} are missing. {RECOVERY_ADVICE} "
                "If you deleted them on purpose, delete their copies in backup/ too."
            )

    @property
    def path(self) -> Path | None:
        return self.ledger.folder.path if self.ledger.folder else None

    def __repr__(self) -> str:
        counts = ", ".join(counted(len(self.runs(level)), f"{level} run") for level in self.levels)
        return f"<Study: {counted(len(self.inputs.names), 'input')}, {counted(len(self.outputs), 'output')}, {counts}>"

    @property
    def card(self) -> Card:
        log, title = (
            self.log(),
            f"Study of {counted(len(self.inputs.names), 'input')} and {counted(len(self.outputs), 'output')}",
        )
        counts = {status: (log["status"] == status).groupby("level").sum() for status in (OK, FAILED, PENDING)}
        table = pd.DataFrame(counts).reindex(self.levels, fill_value=0).astype(int)
        return Card(
            title, [f"Inputs: {listed(self.inputs.names)}.", f"Outputs: {listed(self.outputs) or 'none yet'}."], table
        )

    @property
    def outputs(self) -> dict[str, Output]:
        """Every output that was described or has a column at some level."""
        seen = dict.fromkeys(name for level in self.levels for batch in self.batches(level) for name in batch.outputs)
        return self.ledger.catalogue.about(seen)

    def batches(self, level: str) -> list[Runs]:
        """A level's finished runs as they were added, repeats included."""
        require_known("level", [level], self.levels)
        return [Runs.none(self.inputs), *(batch.finished for batch in self.ledger.at(level) if batch.runs.outputs)]

    def distinct_runs(self, level: str) -> Runs:
        return Runs.join(self.batches(level)).counted_once(self.inputs)

    def with_levels(self, levels: str | Iterable[str]) -> Study:
        """A view of the same runs, at only some of the levels."""
        other, names = copy(self), as_names(levels)
        require_known("level", names, self.levels)
        if not names:
            raise DataError("levels= must name at least one level.")
        other.levels = tuple(level for level in self.levels if level in names)
        return other

    def only(self, test: Callable[[Floats], Bools]) -> Study:
        """A copy with the runs whose points, in the user's units, pass a test."""
        return self.mapped(lambda _, runs: runs.take(test(runs.points)))

    def mapped(self, change: Callable[[str, Runs], Runs]) -> Study:
        """A copy in memory, with each batch of finished runs changed."""
        other = copy(self)
        own = {name: own for name, own in self.ledger.current.items() if own.runs.outputs and own.level in self.levels}
        batches = {name: Batch.of(batch.level, change(batch.level, batch.finished)) for name, batch in own.items()}
        other.ledger = replace(self.ledger, folder=None, batches=batches)
        return other

    def runs(self, level: str) -> pd.DataFrame:
        """A level's runs: inputs, then outputs. A run that was added twice stands once."""
        self.ledger.refresh()
        return self.distinct_runs(level).to_frame(self.inputs)

    def add_runs(
        self,
        runs: TableLike,
        level: str,
        *,
        outputs: str | Iterable[str] | None = None,
        ignore: str | Iterable[str] = (),
        replace: bool = False,
        replicates: bool = False,
        sheet: str | None = None,
    ) -> None:
        """Add a table of runs at one level. If the table is rejected, the study stays as it was.

        A run that the study has is not added twice, and new columns are merged into it.

        Parameters
        ----------
        outputs, ignore : names
            The output columns; or columns to skip. By default every numeric column is an output, except the inputs,
            `run_id`, `status`, `cost` and `seed`.
        replace : bool
            Supersede the earlier values of the table's outputs at its points. The log keeps them.
        replicates : bool
            Confirm that rows with other values than the stored ones are further runs of a random simulator.
        sheet : str
            The sheet of an xlsx workbook. By default the one named after the level, or the only one with the inputs.

        Raises
        ------
        DataError
            If the table cannot be read, or restates runs with changed values and neither `replace` nor `replicates`
            is given.
        """
        require_known("level", [level], self.levels)
        if replace and replicates:
            raise ArgumentError("replace=True and replicates=True exclude each other.")
        self.ledger.refresh()
        output_names = None if outputs is None else as_names(outputs)
        options = ImportOptions(level, output_names, as_names(ignore), replace, replicates, sheet)
        import_runs(self.ledger, self.outputs, runs, options)

    def remove_runs(self, points: TableLike, level: str, outputs: str | Iterable[str] | None = None) -> pd.DataFrame:
        """Withdraw the runs at these points, with their replicates. The log keeps the record.

        Parameters
        ----------
        points : table
            A column for each input. The values may be rounded.
        outputs : names
            Withdraw only these outputs' values. A field's name stands for all its cells.

        Returns
        -------
        DataFrame
            The inputs and the withdrawn values of each run. `add_runs` restores them.

        Raises
        ------
        DataError
            If a point has never had a run at this level. Nothing is removed then.

        Examples
        --------
        >>> new = fc.Study({"k": (0, 1)})
        >>> new.add_runs({"k": [0.1, 0.5, 0.9], "rate": [1.0, -999.0, 3.0]}, "fine")
        >>> new.remove_runs({"k": 0.5}, "fine")["rate"].tolist()
        [-999.0]
        """
        require_known("level", [level], self.levels)
        self.ledger.refresh()
        known_names = list(
            dict.fromkeys([*self.outputs, *(n for b in self.ledger.batches.values() for n in b.runs.outputs)])
        )
        output_names = None if outputs is None else expanded(as_names(outputs), known_names, known_names)
        require_known("output", output_names or (), set(known_names))
        table, values = read_point_table(points, self.inputs, known_names)
        with self.ledger.lock():
            removals = plan_removal(self.ledger, level, table, values, output_names)
            self.ledger.add(removals)
        return removals.runs.to_frame(self.inputs)

    def sample(
        self, n: int, method: str = "lhs", *, within: Constraint | Boundary | None = None, seed: int | None = None
    ) -> pd.DataFrame:
        """`n` space-filling points that are new to the study: a Latin hypercube, or "sobol".

        The points follow the inputs' distribution, and change as the study gains runs or plans. `within` is a match
        or a constraint, inside which they are an even sample under either method.
        """
        require_count("n", n, MAX_RUNS)
        check_sample_size(n, len(self.inputs.names))
        require_option("method", method, SAMPLERS)
        self.ledger.refresh()
        made = self.inputs.encode(np.vstack([self.ledger.log(level)[0] for level in self.levels]))
        rng = np.random.default_rng([chosen_seed(seed, self.seed), len(made)])
        if within is not None:
            with single_threaded_blas():
                return self.inputs.frame(self.inputs.decode(Region(self.inputs, within).sample(n, rng)))
        while True:
            points = self.inputs.place(SAMPLERS[method](n, made.shape[1], rng))
            # Among very many runs of one input, some point will always fall on a run by chance.
            if (twins(points, made) >= 0).mean() < 0.5:
                return self.inputs.frame(self.inputs.decode(points))

    def plan(self, points: TableLike, level: str | Sequence[str]) -> None:
        """Record points as pending, until runs at them are made or added. Those that have a run are left out."""
        require_known("level", as_names(level), self.levels)
        values = read_point_table(points, self.inputs, self.outputs)[1]
        with self.ledger.lock():
            for name in as_names(level):
                is_new = pair(self.inputs, values, self.pending(name).to_numpy(), strict=True) < 0
                is_new &= finished_at(self.ledger, name, values) == 0
                self.ledger.add(Batch.marking(name, values[is_new], PENDING))

    def pending(self, level: str) -> pd.DataFrame:
        """The points that were planned or begun at a level, and have not ended since."""
        require_known("level", [level], self.levels)
        self.ledger.refresh()
        points, about = self.ledger.log(level)
        return self.inputs.frame(points[about["status"] == PENDING])

    def cancel(self, level: str | Sequence[str]) -> None:
        """Drop the pending points. It stops no run that is under way."""
        with self.ledger.lock():
            for name in as_names(level):
                self.ledger.add(Batch.marking(name, self.pending(name).to_numpy(), CANCELLED))

    def log(self) -> pd.DataFrame:
        """Every run, indexed by level: its inputs, `status`, `cause` of failure, `cost`, `seed` and `run_id`.

        A withdrawn run or value has the status `removed`. An input that has one of those names gains `input `
        before it.
        """
        self.ledger.refresh()
        names, found = [f"input {name}" if name in LOG_COLUMNS else name for name in self.inputs.names], {}
        for level in self.levels:
            points, about = self.ledger.log(level)
            found[level] = pd.DataFrame(points, columns=names).join(about.astype({"seed": "Int64"}))
        return pd.concat(found, names=["level"]).droplevel(1)

    def costs(self) -> dict[str, float]:
        """The median cost of a finished run, at each level where some have one."""
        self.ledger.refresh()
        logs = {level: self.ledger.log(level)[1] for level in self.levels}
        found = {level: about["cost"][about["status"] == OK].dropna() for level, about in logs.items()}
        return {level: float(own.median()) for level, own in found.items() if len(own)}

    def run(
        self,
        simulator: Simulator,
        points: TableLike | None = None,
        level: str | Sequence[str] | None = None,
        *,
        executor: Any = None,
        workers: int | None = None,
        repeats: int = 1,
        again: bool = False,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Run `simulator(inputs: dict, level: str)` at each point that lacks its runs, and return the new ones.

        The simulator returns a dict of numbers or DataArrays. If it takes `seed=`, a point gets the same one at
        each level. Each run is recorded as it ends. One that fails is named, and can be asked for again.
        With several levels, the result is indexed by level and then by point.

        Parameters
        ----------
        points : table
            By default the pending ones.
        executor : a `concurrent.futures` executor, or a Dask client
            Make the runs there.
        workers : int
            How many runs are made at once on this machine. By default a Python simulator gets one call at a time,
            since it may keep state or write fixed file names, and a `Program` gets one run for each core.
        repeats : int
            The number of runs that each point is to have. With `again`, it is to have so many more.
        """
        if points is not None and level is None:
            raise TypeError(f"run needs the level= at which to run these points: {listed(self.levels)}, or a list.")
        levels = as_names(self.levels if level is None else level)
        require_known("level", levels, self.levels)
        require_count("repeats", repeats, MAX_RUNS)
        require_count("workers", 1 if workers is None else workers, MAX_WORKERS)
        self.ledger.refresh()
        requested = None if points is None else read_point_table(points, self.inputs, self.outputs)
        create_order = partial(
            Order.of,
            self.ledger,
            requested,
            levels,
            Repeats(repeats, again, points is None),
            chosen_seed(seed, self.seed),
        )
        if isinstance(simulator, External):
            simulator = simulator.for_study(self._identity, self.path and self.path / "work")
        new = execute_order(self.ledger, create_order, levels, simulator, executor, workers)
        return new[level] if isinstance(level, str) else pd.concat(new, names=["level"])

    def keep(self, result: Any) -> Path:
        """Save a fit, a match, a posterior or a forecast in the study's folder, beside the earlier ones."""
        kind = identify_result(result, self.inputs)
        return self._folder.keep(kind, result.save if kind in ("fit", "match") else partial(write_netcdf, data=result))

    def kept(self, kind: str) -> list[Path]:
        """The files of a kind, the latest last. `fc.load` opens a "fit" or a "match", and xarray the others."""
        require_option("kind", kind, KINDS)
        return self._folder.kept(kind)

    @property
    def _folder(self) -> Folder:
        if self.ledger.folder is None:
            raise DataError("This study lives in memory. Make it with path= to keep results in it.")
        return self.ledger.folder


def _read_stored_inputs(definition: dict[str, Any]) -> Inputs:
    return Inputs.read(pd.DataFrame(definition["inputs"]), has_summary_rows=False)
