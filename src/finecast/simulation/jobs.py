"""One call of a simulator, and what came of it."""

import inspect
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

type Simulator = Callable[..., Mapping[str, Any]]
type ClaimJob = Callable[[int], bool]
type RecordOutcome = Callable[[int, Outcome], bool]


@runtime_checkable
class External(Protocol):
    """A simulator that does its work in processes and folders of its own."""

    def for_study(self, identity: str, folder: Path | None) -> Simulator: ...


class RunLostError(RuntimeError):
    """The process that was making a run ended from outside, which says nothing about the simulator."""


class Job(NamedTuple):
    """`revision` counts the earlier runs with this seed that were removed, whose files must not be read again."""

    inputs: dict[str, float]
    level: str
    seed: int
    revision: int = 0


class Outcome(NamedTuple):
    """A `result`, or else the `cause` of there being none. `cost` is in seconds. Any process can unpickle it.

    A lost run is still pending.
    """

    result: Any
    cost: float
    cause: str = ""
    details: str = ""
    is_lost: bool = False

    @classmethod
    def of(cls, error: BaseException, cost: float = float("nan")) -> Outcome:
        return cls(None, cost, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Attempt:
    """Runs a job, and has `read` take in its outputs where they were made."""

    simulator: Simulator
    read: Callable[[object], Any]
    seeded: bool

    @classmethod
    def of(cls, simulator: Simulator, read: Callable[[object], Any]) -> Attempt:
        return cls(simulator, read, "seed" in inspect.signature(simulator).parameters)

    def __call__(self, job: Job) -> Outcome:
        start = time.perf_counter()
        options = {"seed": job.seed} if self.seeded else {}
        if job.revision and isinstance(self.simulator, External):
            options["revision"] = job.revision
        try:
            outputs = self.simulator(dict(job.inputs), job.level, **options)
            return Outcome(self.read(outputs), time.perf_counter() - start)
        except RunLostError as error:
            return Outcome(None, float("nan"), str(error), is_lost=True)
        except (Exception, SystemExit) as error:
            return Outcome.of(error, time.perf_counter() - start)


def as_executor(executor: Any) -> Executor:
    # Dask would take two tasks with equal arguments for one.
    found = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    if not hasattr(found, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    return found
