"""Lost schedulers and workers, on a local cluster."""

import os
import threading
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster

import finecast as fc
from examples import said
from finecast.simulation import executors

INPUTS = {"k": (0, 20)}
POINTS = {"k": list(range(20))}


@contextmanager
def start_cluster(directory, **options):
    defaults = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    defaults["protocol"] = "tcp"
    with (
        LocalCluster(local_directory=directory, silence_logs=50, **defaults | options) as cluster,
        Client(cluster, timeout=2) as client,
    ):
        yield cluster, client


def create_slow_simulator(seconds):
    def simulate(inputs, level):
        time.sleep(seconds)
        return {"y": inputs["k"]}

    return simulate


def call_after_first_run(study, action):
    def wait_and_call():
        deadline = time.monotonic() + 60
        while fc.Study.open(study.path).runs("fine").empty and time.monotonic() < deadline:
            time.sleep(0.05)
        action()

    thread = threading.Thread(target=wait_and_call)
    thread.start()
    return thread


def test_lost_scheduler_is_an_error_and_the_rest_stay_pending(tmp_path):
    study = fc.Study(INPUTS, path=tmp_path / "study")
    with start_cluster(tmp_path, processes=False) as (cluster, client):
        thread = call_after_first_run(study, lambda: cluster.sync(cluster.scheduler.close))
        with pytest.raises(ConnectionError, match="scheduler was lost"):
            study.run(create_slow_simulator(0.3), POINTS, "fine", executor=client)
        thread.join()
    counts = study.log()["status"].value_counts()
    assert set(counts.index) == {"ok", "pending"} and counts.sum() == 20
    assert len(study.run(create_slow_simulator(0))) == counts["pending"]


def test_run_that_loses_its_worker_is_pending_again(tmp_path):
    def simulate(inputs, level):
        if inputs["k"] == 1:
            os.kill(os.getpid(), 9)
        return {"y": inputs["k"]}

    study = fc.Study(INPUTS)
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), start_cluster(tmp_path) as (_, client):
        study.run(simulate, {"k": [0]}, "fine", executor=client)
        with pytest.warns(fc.FinecastWarning, match="lost a worker"):
            study.run(simulate, {"k": [1]}, "fine", executor=client)
    assert study.log()["status"].tolist() == ["ok", "pending"]


def test_cluster_without_workers_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "NO_WORKERS_WARNING_SECONDS", 0)
    with start_cluster(tmp_path, n_workers=0, processes=False) as (cluster, client), said() as messages:
        timer = threading.Timer(2.5, cluster.scale, [1])
        timer.start()
        runs = fc.Study(INPUTS).run(create_slow_simulator(0), POINTS, "fine", executor=client)
        timer.join()
    assert len(runs) == 20 and len(messages) == 1 and "cluster.adapt" in messages[0]


@pytest.mark.whole
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_job_queue_recipe_replaces_expired_jobs(tmp_path):
    # The recipe of docs/studies.md, with dask-jobqueue's local jobs in place of Slurm's.
    from dask_jobqueue.local import LocalCluster as JobCluster

    def simulate(inputs, level):
        time.sleep(0.5)
        return {"y": inputs["k"], "process": os.getpid()}

    scheduler_options = {"host": "127.0.0.1", "dashboard_address": None}
    worker_arguments = ["--lifetime", "4s", "--lifetime-stagger", "0s", "--host", "127.0.0.1", "--no-dashboard"]
    options = {
        "scheduler_options": scheduler_options,
        "worker_extra_args": worker_arguments,
        "local_directory": tmp_path,
    }
    study = fc.Study(INPUTS)
    with JobCluster(cores=1, memory="2GB", **options) as cluster, Client(cluster) as client, said():
        cluster.adapt(maximum_jobs=1)
        runs = study.run(simulate, POINTS, "fine", executor=client)
    assert runs["y"].tolist() == POINTS["k"] and runs["process"].nunique() > 1
