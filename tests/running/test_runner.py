import os
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

import finecast as fc
from examples import BOX, box_points, box_simulator, box_study, said
from finecast.simulation import runner

POINTS = box_points(6, 0)


def noisy(inputs, level, seed):
    return {"y": np.random.default_rng(seed).normal()}


def test_what_is_done_is_skipped_and_a_restart_keeps_the_seeds():
    whole, halting, calls = fc.Study(BOX), fc.Study(BOX), []

    def interrupted(inputs, level, seed):
        if len(calls) == 8:
            raise KeyboardInterrupt
        calls.append(level)
        return noisy(inputs, level, seed)

    whole.run(noisy, POINTS, whole.levels)
    with pytest.raises(KeyboardInterrupt):
        halting.run(interrupted, POINTS, whole.levels, workers=1)
    assert len(halting.pending("fine")) == 4 and len(halting.run(noisy, POINTS, whole.levels)) == 4
    assert halting.runs("fine").equals(whole.runs("fine")) and whole.runs("fine").equals(whole.runs("coarse"))


def test_a_run_with_no_value_has_failed_and_is_made_again():
    study = fc.Study(BOX)
    with pytest.raises(fc.DataError, match="every output is empty or infinite"):
        study.run(lambda inputs, level: {"y": np.nan}, POINTS, "fine")
    assert study.runs("fine").empty and len(study.run(noisy, POINTS, "fine")) == 6


def test_repeats_are_a_total_unless_asked_for_again():
    study = fc.Study(BOX)
    counts = [len(study.run(noisy, POINTS, "fine", **own)) for own in ({}, {}, {"repeats": 3}, {"again": True})]
    assert counts == [6, 0, 12, 6] and study.runs("fine")["y"].nunique() == 24


def test_slow_work_is_shared_with_a_process_whose_crash_fails_one_run(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "HEAD_START_SECONDS", 0)
    parent = os.getpid()

    def simulator(inputs, level):
        if os.getpid() == parent:
            deadline = time.monotonic() + 60
            while not (tmp_path / "second").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        elif not (tmp_path / "first").exists():
            (tmp_path / "first").touch()
            os._exit(1)
        else:
            (tmp_path / "second").touch()
        return {"process": os.getpid()}

    with pytest.warns(fc.FinecastWarning, match="1 of 6 runs failed.*its process died"):
        assert fc.Study(BOX).run(simulator, POINTS, "fine", workers=2)["process"].nunique() == 2


@pytest.mark.parametrize("later", [{"z": 1.0}, {"y": [1.0, 2.0]}])
def test_an_output_that_changes_is_named(later):
    study = fc.Study(BOX)
    study.run(lambda *_: {"y": 1.0}, POINTS[:2], "fine")
    with pytest.warns(fc.FinecastWarning, match="runs lack 'y', which others have"):
        study.run(lambda *_: later, POINTS[2:], "fine")


def test_a_simulator_that_cannot_be_sent_runs_here(monkeypatch):
    monkeypatch.setattr(runner, "HEAD_START_SECONDS", 0)
    lock = threading.Lock()

    def simulator(inputs, level):
        with lock:
            time.sleep(0.01)
            return box_simulator(inputs, level)

    assert len(fc.Study(BOX).run(simulator, POINTS, "fine", workers=2)) == 6


def test_a_dask_cluster_loses_no_run_with_a_worker(tmp_path):
    def simulator(inputs, level):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), 9)
        return {"y": 2 * inputs["a"]}

    study = fc.Study(BOX, path=tmp_path / "study")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        study.run(simulator, POINTS, "fine", executor=client)
        shared = fc.fit(box_study(20, 3), executor=client)
    assert (tmp_path / "killed").exists()
    assert shared.predict(POINTS).identical(fc.fit(box_study(20, 3)).predict(POINTS))
    np.testing.assert_allclose(fc.Study.open(study.path).runs("fine")["y"], 2 * POINTS["a"])


@pytest.mark.parametrize("clustered", [True, False])
def test_designs_avoid_failures_only_where_they_cluster(clustered):
    def simulator(inputs, level, seed):
        if inputs["a"] + inputs["c"] / 2 > 0.9 if clustered else seed % 5 == 0:
            raise RuntimeError("no convergence")
        return box_simulator(inputs, level)

    study = fc.Study(BOX)
    with said() as messages:
        study.run(simulator, study.sample(100), "coarse")
        points = fc.design(fc.fit(study), 12, effort=0.3)
    assert (
        any("cluster, mostly by 'a', 'c'" in text or "cluster, mostly by 'c', 'a'" in text for text in messages)
        == clustered
    )
    assert (points["a"] + points["c"] / 2 > 0.95).any() != clustered
