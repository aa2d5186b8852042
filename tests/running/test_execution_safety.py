import errno
import fcntl
import multiprocessing
import os
import stat
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import finecast as fc
from examples import said
from finecast import progress
from finecast.simulation import runner

INPUTS = {"k": (0, 100)}
POINTS = {"k": np.arange(12) * 7.5}


def copy_input(inputs, level):
    return {"y": inputs["k"]}


def test_python_simulator_with_a_fixed_file_name_gets_one_call_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "HEAD_START_SECONDS", 0)
    monkeypatch.setattr(runner.loky, "cpu_count", lambda: 4)

    def simulate(inputs, level):
        (tmp_path / "case.in").write_text(repr(inputs["k"]))
        time.sleep(0.1)
        return {"y": float((tmp_path / "case.in").read_text()), "process": os.getpid()}

    runs = fc.Study(INPUTS).run(simulate, {"k": np.arange(40.0)}, "fine")
    assert runs["y"].equals(runs["k"]) and (runs["process"] == os.getpid()).all()


@pytest.mark.parametrize(("workers", "is_hinted"), [(None, True), (1, False)])
def test_progress_says_when_more_workers_would_help(capsys, monkeypatch, workers, is_hinted):
    monkeypatch.delenv("FINECAST_QUIET")
    monkeypatch.setattr(runner.loky, "cpu_count", lambda: 4)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "MIN_SECONDS_FOR_HINT", 0.05)
    fc.Study(INPUTS).run(lambda *_: time.sleep(0.02) or {"y": 1}, POINTS, "fine", workers=workers)
    assert ("workers=4" in capsys.readouterr().err) == is_hinted


def test_programs_overlap_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr(runner.loky, "cpu_count", lambda: 2)
    script = "import os, sys, time; os.mkdir(sys.argv[1] + '/{{ k }}')\n"
    script += "while len(os.listdir(sys.argv[1])) < 2: time.sleep(0.01)\n"
    script += "open('outputs.json', 'w').write('{\"y\": {{ k }} }')"
    program = fc.Program([sys.executable, "-S", "-c", script, tmp_path], time_limit=30)
    assert fc.Study(INPUTS).run(program, {"k": [1, 2]}, "fine")["y"].tolist() == [1, 2]


def test_removed_program_run_is_not_read_from_its_old_directory(tmp_path):
    (tmp_path / "value").write_text("-999")
    script = "import sys; open('outputs.json', 'w').write('{\"y\": %s}' % open(sys.argv[1]).read())"
    program = fc.Program([sys.executable, "-S", "-c", script, tmp_path / "value"])
    study = fc.Study(INPUTS, path=tmp_path / "study")
    study.run(program, {"k": 1}, "fine")
    study.remove_runs({"k": 1}, "fine")
    (tmp_path / "value").write_text("3")
    assert study.run(program, {"k": 1}, "fine")["y"].tolist() == [3] and study.log()["seed"].nunique() == 1


def test_program_whose_supervisor_is_killed_stays_pending(tmp_path):
    program = fc.Program([sys.executable, "-S", "-c", "import os; os.kill(os.getppid(), 15)"])
    study = fc.Study(INPUTS, path=tmp_path / "study")
    with pytest.warns(fc.FinecastWarning, match="does not count as a failure"):
        study.run(program, {"k": 1}, "fine")
    assert study.log()["status"].tolist() == ["pending"]


@pytest.mark.parametrize(
    ("stored", "requested", "is_skipped"),
    [
        (50, 50.4, False),
        (50.4, 50, False),
        (50, 50.004, False),
        (50.4, 50.44, False),
        (50, 50.4444444444, False),
        (0.1 + 0.2, 0.3, True),
        (50.4321987654, 50.4322, True),
        (50.4322, 50.4321987654, True),
    ],
)
def test_requested_point_is_skipped_only_if_it_is_the_same_point(stored, requested, is_skipped):
    study = fc.Study(INPUTS)
    study.add_runs({"k": stored, "y": 1}, "fine")
    study.plan({"k": requested}, "fine")
    assert study.pending("fine").empty == is_skipped
    assert study.run(copy_input, {"k": requested}, "fine").empty == is_skipped


def run_shared_points(path, calls_path, barrier, crash_point):
    def simulate(inputs, level):
        if inputs["k"] == crash_point:
            time.sleep(0.5)
            os._exit(1)
        with Path(calls_path).open("a") as file:
            file.write(f"{inputs['k']}\n")
        time.sleep(0.05)
        return {"y": inputs["k"]}

    study = fc.Study.open(path)
    barrier.wait(60)
    study.run(simulate, POINTS, "fine")
    assert len(study.runs("fine")) == 12


@pytest.mark.parametrize("crash_points", [(None, None, None), (0, None)])
def test_processes_never_make_the_same_run_and_take_over_from_one_that_dies(tmp_path, crash_points):
    study = fc.Study(INPUTS, path=tmp_path / "study")
    context = multiprocessing.get_context("spawn")
    barriers = [context.Barrier(len(crash_points))] * len(crash_points)
    if 0 in crash_points:
        barriers = [context.Barrier(1), context.Barrier(2)]
    script = "import runpy; runpy.run_path(path)['run_shared_points'](*arguments)"
    processes = [
        context.Process(
            target=exec, args=(script, {"path": __file__, "arguments": (study.path, tmp_path / "calls", *own)})
        )
        for own in zip(barriers, crash_points, strict=True)
    ]
    for process in processes:
        process.start()
    if 0 in crash_points:
        # The survivor starts once the other has claimed the first point.
        while processes[0].is_alive() and study.pending("fine").empty:
            time.sleep(0.01)
        barriers[1].wait(60)
    for process in processes:
        process.join(90)
    assert [process.exitcode for process in processes] == [int(point == 0) for point in crash_points]
    assert Counter(map(float, (tmp_path / "calls").read_text().split())) == Counter(POINTS["k"])
    assert study.log()["status"].tolist() == ["ok"] * 12


def test_callers_share_pending_repeats_and_do_not_retry_each_others_failures(tmp_path):
    study = fc.Study(INPUTS, path=tmp_path / "study")
    calls = []

    def simulate(inputs, level, seed):
        calls.append(seed)
        time.sleep(0.3 if inputs["k"] == 0 else 0.02)
        return {"y": seed / inputs["k"]}

    def run_points(_):
        return len(fc.Study.open(study.path).run(simulate, POINTS, "fine", repeats=2))

    with said(), ThreadPoolExecutor(2) as threads:
        counts = list(threads.map(run_points, range(2)))
    assert len(calls) == len(set(calls)) == 24 and sum(counts) == 22 and min(counts) > 0


def test_file_system_without_directory_fsync_or_flock_works(tmp_path, monkeypatch):
    sync = os.fsync

    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        sync(descriptor)

    def deny_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    monkeypatch.setattr(fcntl, "flock", deny_lock)
    study = fc.Study(INPUTS, path=tmp_path / "study")
    study.run(copy_input, POINTS, "fine")
    study.remove_runs({"k": 0}, "fine")
    study.keep(fc.fit(study))
    assert len(fc.Study.open(study.path).runs("fine")) == 11 and len(study.kept("fit")) == 1
