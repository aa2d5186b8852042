"""Running many jobs, here or on an executor, and handing each over as it finishes."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from typing import Any

import cloudpickle
import loky
import psutil

from finecast.progress import progress
from finecast.simulation.executors import run_on_executor
from finecast.simulation.jobs import Attempt, ClaimJob, External, Job, Outcome, RecordOutcome

# Starting a process takes about this long, so quicker work is over before any is asked for.
HEAD_START_SECONDS = 1.0
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

WORKERS_HINT = "If calls of the simulator can safely overlap, workers={count} (or --workers) would use every core"


def run_jobs(
    attempt: Attempt, jobs: Sequence[Job], executor: Any, workers: int | None, claim: ClaimJob, record: RecordOutcome
) -> None:
    """Run each job that `claim` grants.

    `record` is given each job's position and outcome, one at a time, and says whether to start any more.
    """
    lock, done = threading.Lock(), 0
    is_program = isinstance(attempt.simulator, External)
    core_count = loky.cpu_count()
    could_be_parallel = executor is None and workers is None and not is_program and min(core_count, len(jobs)) > 1
    hint = WORKERS_HINT.format(count=core_count) if could_be_parallel else ""
    with progress("Running the simulator", len(jobs), hint=hint) as report:

        def start(position: int) -> bool:
            nonlocal done
            with lock:
                is_granted = claim(position)
                done += not is_granted
                return is_granted

        def finish(position: int, outcome: Outcome) -> bool:
            nonlocal done
            with lock:
                go_on = record(position, outcome)
                report(done := done + 1)
                return go_on

        if executor is None:
            _Lanes(attempt, jobs, start, finish).run(workers or (core_count if is_program else 1))
        else:
            run_on_executor(executor, attempt, jobs, start, finish)


class _Lanes:
    """This thread and some others take jobs from one queue. Each other thread has a process to do them in."""

    def __init__(self, attempt: Attempt, jobs: Sequence[Job], claim: ClaimJob, finish: RecordOutcome) -> None:
        self.claim = claim
        self.attempt, self.queue, self.finish = attempt, deque(enumerate(jobs)), finish
        self.over, self.abandoned = threading.Event(), False
        self.workers: list[_Worker] = []
        self.busy: set[threading.Thread] = set()
        self.errors: list[BaseException] = []

    def run(self, workers: int) -> None:
        for _ in range(min(workers, len(self.queue)) - 1):
            threading.Thread(target=self._help, daemon=True).start()
        try:
            self._work(self.attempt)
            self.over.set()
            for thread in list(self.busy):
                thread.join()
        finally:
            self.abandoned = True
            self.over.set()
            self.queue.clear()
            for worker in self.workers:
                worker.stop()
        for error in self.errors:
            raise error

    def _work(self, do: Callable[[Job], Outcome]) -> None:
        while self.queue:
            try:
                position, job = self.queue.popleft()
            except IndexError:
                return
            if not self.claim(position):
                continue
            outcome = do(job)
            if self.abandoned or not self.finish(position, outcome):
                self.queue.clear()

    def _help(self) -> None:
        if isinstance(self.attempt.simulator, External):
            do: Callable[[Job], Outcome] | None = self.attempt
        else:
            do = None if self.over.wait(HEAD_START_SECONDS) else self._in_process()
        if do:
            self.busy.add(threading.current_thread())
            try:
                self._work(do)
            except BaseException as error:
                self.queue.clear()
                self.errors.append(error)

    def _in_process(self) -> Callable[[Job], Outcome] | None:
        """None if the simulator cannot be sent to another process, which leaves its jobs to this one."""
        with suppress(Exception):
            self.workers.append(worker := _Worker(cloudpickle.dumps(self.attempt)))
            if not self.over.is_set():
                worker.start()
                return worker
        return None


class _Worker:
    """One process, so that a crash is known to be its own job's."""

    def __init__(self, attempt: bytes) -> None:
        self.attempt, self.stopped = attempt, False
        self.pool: loky.ProcessPoolExecutor | None = None

    def start(self) -> loky.ProcessPoolExecutor:
        self.pool = pool = loky.ProcessPoolExecutor(1, env=ONE_THREAD | dict(os.environ))
        if self.stopped:
            self.stop()
        pool.submit(_receive, self.attempt, os.getpid()).result()
        return pool

    def __call__(self, job: Job) -> Outcome:
        try:
            return (self.pool or self.start()).submit(_do, job).result()
        except BrokenExecutor:
            self.pool = None
            return Outcome(None, float("nan"), "a crash: its process died")

    def stop(self) -> None:
        self.stopped = True
        if self.pool:
            self.pool.shutdown(kill_workers=True)


_received: list[Attempt] = []


def _receive(sent: bytes, parent: int) -> None:
    def leave_with_parent() -> None:
        while psutil.Process().ppid() == first and psutil.pid_exists(parent):
            time.sleep(1)
        os._exit(1)

    first = psutil.Process().ppid()
    threading.Thread(target=leave_with_parent, daemon=True).start()
    _received.append(pickle.loads(sent))


def _do(job: Job) -> Outcome:
    return _received[-1](job)
