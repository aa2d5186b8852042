"""A simulator from its name on the command line."""

import importlib
import inspect
import sys
import tomllib
from pathlib import Path
from typing import Any

from finecast.messages import ArgumentError, DataError, require_known
from finecast.programs.program import Program
from finecast.simulation.jobs import Simulator


def load_simulator(name: str) -> Simulator:
    """From a TOML file of `Program`'s arguments, or from `module:function`."""
    if not name.lower().endswith(".toml"):
        return _named(name, Path.cwd())
    path = Path(name).absolute()
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DataError(f"{name}: {error}") from None
    require_known(
        f"setting in {name} called", settings, [*inspect.signature(Program).parameters.keys() - {"base"}, "reader"]
    )
    if "command" not in settings:
        raise DataError(f'{name}: it needs a command, such as command = ["flow", "CASE.DATA"].')
    if "reader" in settings:
        settings["outputs"] = _named(settings.pop("reader"), path.parent)
    return Program(**settings, base=path.parent)


def _named(name: str, base: Path) -> Any:
    source, _, function = name.rpartition(":")
    if not source:
        raise ArgumentError(
            f"{name!r} must be a .toml file, or name a function, as model.py:simulate or package:simulate."
        )
    if source.endswith(".py"):
        if not (base / source).is_file():
            raise DataError(f"{source}: there is no such file.")
        base, source = (base / source).parent, Path(source).stem
    sys.path.insert(0, str(base))
    try:
        module = importlib.import_module(source)
    except Exception as error:
        raise DataError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    require_known(
        f"function in {source} called", [function], [key for key, own in vars(module).items() if callable(own)]
    )
    return getattr(module, function)
