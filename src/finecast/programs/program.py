"""`fc.Program`: someone else's program as a simulator."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from finecast.arrays import digest
from finecast.data.durable import write_whole
from finecast.data.results import read_result
from finecast.messages import DataError, listed
from finecast.programs import supervisor
from finecast.programs.outputs import read_outputs
from finecast.programs.supervisor import LOG
from finecast.simulation.jobs import RunLostError

INPUTS_FILE, LOG_ENDING = "inputs.json", 300

type PathLike = str | os.PathLike[str]


class ProgramError(RuntimeError):
    """A run of an external program that gave no result."""


@lru_cache(maxsize=64)
def _template(text: str) -> Template:
    # Scripts are full of "{#", so nothing marks a comment.
    marks: dict[str, Any] = {"comment_start_string": "\0#", "newline_sequence": "\r\n" if "\r\n" in text else "\n"}
    return SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, **marks).from_string(text)


class Program:
    """A simulator that runs a command in a new folder for each run. No shell is involved.

    The command's words and the templates are Jinja text, in which `{{ kx }}` is an input, as are `{{ inputs["k/x"] }}`,
    and `{{ level }}` and `{{ seed }}` are the run's. `{{ here }}` is `base`. Each folder also gets `inputs.json`.

    Parameters
    ----------
    command : list of words
    templates : paths, or a dict of them by the name to write in the run's folder
    outputs : a file's name, or a function from the run's folder to a dict of outputs
        The file is a JSON object, a table of one row, or a table with the columns `output` and `value`.
    time_limit : seconds, for each attempt
    retries : how many more times a failed run is tried
    folder : where the runs' folders go. By default `work` in the study's folder, or else a temporary one.
    base : what relative paths start from, by default the present folder
    """

    def __init__(
        self,
        command: Sequence[PathLike],
        *,
        templates: Sequence[PathLike] | Mapping[str, PathLike] = (),
        outputs: PathLike | Callable[[Path], Mapping[str, Any]] = "outputs.json",
        time_limit: float | None = None,
        retries: int = 0,
        folder: PathLike | None = None,
        base: PathLike = ".",
    ) -> None:
        if isinstance(command, str | os.PathLike) or not command:
            raise DataError(f"command must be a list of words, such as ['flow', 'CASE.DATA'], not {command!r}.")
        if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
            raise DataError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
        if not isinstance(retries, int) or retries < 0:
            raise DataError(f"retries must be a whole number that is not negative, not {retries!r}.")
        self.base, self.outputs, self.time_limit, self.retries = Path(base).absolute(), outputs, time_limit, retries
        self.folder, self.identity = None if folder is None else self.base / folder, uuid.uuid4().hex
        self.command = [str(word) for word in command]
        if "{" not in (first := self.command[0]):
            found = shutil.which(self.base / first if os.sep in first else first)
            if found is None:
                raise DataError(
                    f"There is no program {first!r}, or it may not be run. For one in this folder, put ./ before it."
                )
            self.command[0] = found
        templates = [templates] if isinstance(templates, str | os.PathLike) else templates
        named = templates if isinstance(templates, Mapping) else {Path(path).name: path for path in templates}
        self.templates = {name: self._read(name, self.base / path) for name, path in named.items()}
        for what, text in ({f"The word {word!r}": word for word in self.command} | self.templates).items():
            try:
                _template(text)
            except TemplateError as error:
                raise DataError(f"{what}, line {getattr(error, 'lineno', 1)}: {error}") from None

    @staticmethod
    def _read(name: str, path: Path) -> str:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise DataError(f"A template is written inside the run's folder, so it cannot be named {name!r}.")
        if not path.is_file():
            raise DataError(f"{path}: there is no such template.")
        return path.read_bytes().decode(errors="surrogateescape")

    def __repr__(self) -> str:
        return f"<Program: {' '.join(self.command)}>"

    def for_study(self, identity: str, folder: Path | None) -> Self:
        """A copy that finds again the runs that it began for this study, and no others."""
        own = copy(self)
        own.identity, own.folder = identity, self.folder or folder or Path(tempfile.mkdtemp(prefix="finecast-"))
        return own

    def __call__(self, inputs: Mapping[str, float], level: str, seed: int = 0, revision: int = 0) -> Mapping[str, Any]:
        if self.folder is None:
            return self.for_study(self.identity, None)(inputs, level, seed, revision)
        given = {"inputs": {name: float(value) for name, value in inputs.items()}, "level": level, "seed": seed}
        values = given["inputs"] | given | {"here": str(self.base)}  # type: ignore[operator]

        def filled(what: str, text: str) -> str:
            try:
                return _template(text).render(values)
            except TemplateError as error:
                raise DataError(f"{what}: {error}. The inputs are {listed(inputs)}.") from None

        files = {name: filled(name, text) for name, text in self.templates.items()}
        files.setdefault(INPUTS_FILE, json.dumps(given))
        order = {"command": [filled("the command", word) for word in self.command], "files": files}
        self.folder.mkdir(parents=True, exist_ok=True)
        folder = self.folder / digest(self.identity, order, *[revision] * bool(revision))[:16]
        write_whole(folder.with_suffix(".json"), json.dumps(order | {"time_limit": self.time_limit}).encode())
        # What an earlier process left is looked at first, and is no attempt of this one's.
        for _ in range(self.retries + folder.with_suffix(".ended").exists()):
            try:
                return self._attempt(folder)
            except ProgramError:
                folder.with_suffix(".ended").unlink(missing_ok=True)
        return self._attempt(folder)

    def _attempt(self, folder: Path) -> Mapping[str, Any]:
        # It is waited for and never killed: if this process is stopped, it finishes the run for the next one to find.
        exit_code = subprocess.Popen([sys.executable, "-P", supervisor.__file__, folder]).wait()
        if exit_code == supervisor.INTERRUPTED:
            raise KeyboardInterrupt
        if not (ended := folder.with_suffix(".ended")).exists():
            if exit_code < 0:
                raise RunLostError(f"the supervisor of {folder} was killed by signal {-exit_code}")
            raise ProgramError(f"the run in {folder} was cut off")
        if fault := ended.read_text(encoding="utf-8"):
            ending = " ".join((folder / LOG).read_bytes()[-LOG_ENDING:].decode(errors="replace").split())
            raise ProgramError(f"{Path(self.command[0]).name} {fault}. {folder / LOG} ends: {ending!r}")
        try:
            outputs = self.outputs(folder) if callable(self.outputs) else read_outputs(folder / self.outputs)
            # Outputs that a study would refuse must fail here, or they would be read again at every try.
            read_result(outputs)
        except Exception as error:
            raise ProgramError(f"the outputs in {folder} cannot be read: {error}") from error
        return outputs
