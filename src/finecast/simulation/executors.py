"""Running jobs on a `concurrent.futures` executor or a Dask client."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from finecast.messages import counted, say
from finecast.simulation.jobs import Attempt, ClaimJob, Job, Outcome, RecordOutcome, as_executor

POLL_SECONDS = 1.0
NO_WORKERS_WARNING_SECONDS = 10.0


def run_on_executor(client: Any, attempt: Attempt, jobs: Sequence[Job], claim: ClaimJob, record: RecordOutcome) -> None:
    """Submit the jobs, and record each as it ends. Raises `ConnectionError` if the executor drops any."""
    executor = as_executor(client)
    monitor = _ClusterMonitor(client)
    waiting: dict[Future, int] = {}
    completed: SimpleQueue[Future] = SimpleQueue()
    is_stopping = False
    try:
        for position, job in enumerate(jobs):
            if claim(position):
                future = executor.submit(attempt, job)
                waiting[future] = position
                future.add_done_callback(completed.put)
        while waiting:
            try:
                future = completed.get(timeout=POLL_SECONDS)
            except Empty:
                monitor.check_cluster(len(waiting))
                continue
            # Dask reports a lost or restarted scheduler by cancelling every future.
            if future.cancelled() and not is_stopping:
                raise _create_connection_error(len(waiting))
            position = waiting.pop(future)
            if not future.cancelled() and not record(position, _get_outcome(future)):
                is_stopping = True
                for other in waiting:
                    other.cancel()
    finally:
        for future, position in waiting.items():
            if not future.cancel() and future.done() and not future.exception():
                record(position, future.result())


def _get_outcome(future: Future) -> Outcome:
    error = future.exception()
    if error is None:
        return future.result()
    # Dask gives up on a task after it has lost several workers, whatever ended them.
    if type(error).__name__ == "KilledWorker":
        return Outcome(None, float("nan"), "Dask lost every worker that started it", is_lost=True)
    error.add_note("This came from the executor. Without one, a simulator need not be picklable.")
    raise error


def _create_connection_error(waiting_count: int) -> ConnectionError:
    return ConnectionError(
        f"The executor's scheduler was lost or cancelled the work, with {counted(waiting_count, 'run')} outstanding. "
        "The finished runs are recorded, and the rest are pending. Connect again, and run the pending points."
    )


class _ClusterMonitor:
    """Detects the states in which a Dask client would block silently."""

    def __init__(self, client: Any) -> None:
        self.client = client if hasattr(client, "nthreads") else None
        self.last_worker_time = time.monotonic()
        self.has_warned = False

    def check_cluster(self, waiting_count: int) -> None:
        if self.client is None:
            return
        if self.client.status != "running":
            raise _create_connection_error(waiting_count)
        # If the scheduler has just gone, the futures report it.
        with suppress(OSError, AttributeError):
            if self.client.nthreads():
                self.last_worker_time = time.monotonic()
                self.has_warned = False
            elif time.monotonic() - self.last_worker_time > NO_WORKERS_WARNING_SECONDS and not self.has_warned:
                self.has_warned = True
                say(
                    f"The Dask cluster has no workers, and {counted(waiting_count, 'run')} wait for one. If its jobs "
                    "reached their walltime, use cluster.adapt, which replaces them; cluster.scale does not."
                )
