"""Sharing the outputs' work among this machine's cores, or among an executor's workers."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from finecast.arrays import single_threaded_blas
from finecast.simulation.jobs import as_executor

THREADED_FROM_RUNS = 150

_EXECUTOR: ContextVar[Executor | None] = ContextVar("executor", default=None)


def map_outputs[A, B](function: Callable[[A], B], items: Collection[A], runs: int) -> Iterable[B]:
    """One output to a core. Small problems are bound by the interpreter, so threads only slow them."""
    with single_threaded_blas():
        if runs < THREADED_FROM_RUNS or len(items) == 1:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8))
        try:
            yield from pool.map(function, items)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def sharing(executor: Any) -> Iterator[None]:
    """Inside this, `shared_out` uses the executor, if there is one."""
    token = _EXECUTOR.set(None if executor is None else as_executor(executor))
    try:
        yield
    except CancelledError as error:
        raise ConnectionError(f"The executor's scheduler was lost or cancelled the work ({error}).") from error
    finally:
        _EXECUTOR.reset(token)


def shared_out[B](tasks: Collection[partial[B]], runs: int) -> Iterable[B]:
    """The results of tasks that can be pickled, in order."""
    executor = _EXECUTOR.get()
    return map_outputs(partial.__call__, tasks, runs) if executor is None else executor.map(_alone, tasks)


def _alone[B](task: partial[B]) -> B:
    with single_threaded_blas():
        return task()
