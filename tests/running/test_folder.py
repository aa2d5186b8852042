import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import finecast as fc
from durability import killed
from examples import BOX, box_points, box_runs, box_simulator, said

FIXTURE = Path(__file__).parent / "formats" / "1.study"


@pytest.fixture
def study(tmp_path):
    return fc.Study(BOX, seed=3, path=tmp_path / "box.study")


def test_a_study_comes_back_whole(tmp_path):
    inputs = {"k/x": (0.5, 2, "log"), "Δp": stats.norm(1, 2), "NA": (3, 3), "cost": (0, 1)}
    outputs = pd.DataFrame({"name": ["=1+1", "head"], "unit": ["m", ""], "transform": ["log", ""]})

    def simulator(inputs, level, seed):
        head = xr.DataArray([inputs["Δp"], np.nan], {"x": [0.5, 1.5]}, attrs={"units": "bar"})
        return {"=1+1": inputs["k/x"] / (inputs["cost"] > 0.3), "head": head}

    study = fc.Study(inputs, outputs, seed=5, levels=("wake", "LES"), path=tmp_path / "s")
    with said():
        study.run(simulator, study.sample(6), study.levels)
    study.plan(study.sample(2), "LES")
    for other in (
        fc.Study.open(tmp_path / "s"),
        fc.Study(inputs, outputs, seed=5, levels=study.levels, path=study.path),
    ):
        assert other.outputs == study.outputs and other.outputs["head[x=0.5]"].unit == "bar"
        for method, arguments in {"log": (), "runs": ("LES",), "pending": ("LES",), "sample": (3,)}.items():
            pd.testing.assert_frame_equal(getattr(other, method)(*arguments), getattr(study, method)(*arguments))
    failed = study.log().query("status == 'failed'")
    assert len(failed) and (failed["input cost"] <= 0.3).all() and failed["cause"].str.contains("ZeroDivision").all()


def test_format_1_still_opens_whole(tmp_path):
    study = fc.Study.open(shutil.copytree(FIXTURE, tmp_path / "copy"))
    assert study.log().groupby(["level", "status"]).size().to_dict() == {
        ("coarse", "failed"): 1,
        ("coarse", "ok"): 20,
        ("fine", "ok"): 3,
        ("fine", "pending"): 2,
    }
    for level in study.levels:
        runs = study.runs(level)
        np.testing.assert_allclose(runs, box_runs(runs[list(BOX)], level))
    assert study.seed == 7 and study.outputs["p"].unit == "bar" and study.log()["run_id"].iloc[0] == "job-0"
    runs = study.runs("fine")
    np.testing.assert_allclose(fc.load(study.kept("fit")[-1]).predict(runs)["mean"], runs[["p", "q", "r"]], atol=1e-3)
    assert len(study.run(box_simulator)) == 2


def test_format_2_still_opens_whole(tmp_path):
    study = fc.Study.open(shutil.copytree(FIXTURE.with_name("2.study"), tmp_path / "copy"))
    counts = study.log().loc["fine", "status"].value_counts().to_dict()
    assert counts == {"ok": 7, "removed": 2, "pending": 1} and study.inputs.units == ("m", "", "")
    for level in study.levels:
        runs = study.runs(level)
        np.testing.assert_allclose(runs, box_runs(runs[list(BOX)], level))
    assert fc.load(study.kept("fit")[-1]).data_version.count_changed_runs(study) == 0


def test_the_files_are_read_without_finecast(study):
    def simulator(inputs, level):
        journals = list(study.path.glob("runs/*.jsonl"))
        seen.append(pd.read_json(journals[0], lines=True))
        return box_simulator(inputs, level)

    seen = []
    new = study.run(simulator, box_points(3, 0), "fine", workers=1)
    np.testing.assert_allclose(pd.json_normalize(seen[-1]["outputs"]), new[["p", "q", "r"]][:2])
    batch = xr.load_dataset(max(study.path.glob("runs/*.nc")))
    np.testing.assert_array_equal(batch["outputs"].to_pandas(), new[["p", "q", "r"]])
    assert json.loads((study.path / "study.json").read_text())["inputs"][1]["scale"] == "log"


def test_other_folders_are_refused_and_left_alone(study, tmp_path):
    with pytest.raises(fc.DataError, match="differs in its seed and inputs"):
        fc.Study({"a": (0, 1)}, path=study.path)
    with pytest.raises(fc.DataError, match="not an empty folder"):
        fc.Study(BOX, path=tmp_path)
    with pytest.raises(fc.DataError, match="no study here"):
        fc.Study.open(tmp_path / "other")
    definition = study.path / "study.json"
    definition.write_text(definition.read_text().replace('_format": 2', '_format": 99'))
    with pytest.raises(fc.DataError, match="newer format"):
        fc.Study.open(study.path)
    assert [path.name for path in tmp_path.iterdir()] == ["box.study"]


def test_writers_at_once_lose_nothing(study):
    def write(seed):
        own = fc.Study.open(study.path)
        own.run(box_simulator, box_points(10, seed), "coarse")
        own.add_runs(box_runs(box_points(5, seed + 10), "coarse"), "coarse")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    assert len(study.runs("coarse")) == 60 and study.pending("coarse").empty


def test_kills_lose_no_finished_run(tmp_path):
    assert killed(tmp_path, 6) > 0


def test_a_full_disk_stops_the_work_and_keeps_the_run_that_met_it(study, monkeypatch):
    made, sync = [], os.fsync

    def full(handle):
        if (study.path / ".reserve").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(handle)

    def simulator(inputs, level):
        made.append(inputs["a"])
        monkeypatch.setattr(os, "fsync", full if len(made) == 3 else sync)
        return box_simulator(inputs, level)

    with pytest.raises(OSError, match="No space left on device, so no more runs were started"):
        study.run(simulator, box_points(6, 0), "fine", workers=1)
    monkeypatch.undo()
    assert fc.Study.open(study.path).runs("fine")["a"].tolist() == made and len(made) == 3
    fc.Study.open(study.path).run(simulator, workers=1)
    assert study.runs("fine")["a"].tolist() == made == box_points(6, 0)["a"].tolist()


@given(digits=st.integers(4, 15), seed=st.integers(0, 100))
def test_results_answer_a_plan_in_any_order_and_rounding(digits, seed):
    study, points = fc.Study(BOX), box_points(6, seed)
    study.plan(points, study.levels)
    results = box_runs(points, "fine").round(digits).assign(status=["ok"] * 3 + ["timeout", "running", "ok"], cost=2.5)
    with said():
        study.add_runs(results[:5].sample(frac=1, random_state=seed), "fine")
    np.testing.assert_allclose(study.pending("fine").sort_values("a"), points[4:].sort_values("a"), atol=1e-4)
    assert (
        len(study.pending("coarse")) == 6
        and study.log().loc["fine"].query("status == 'failed'")["cause"].item() == "timeout"
    )
    assert len(study.run(box_simulator, points[:3], "fine")) == 0
    study.cancel(study.levels)
    assert study.run(box_simulator).empty


def test_a_refused_table_leaves_the_folder_as_it_was(study):
    with pytest.raises(fc.DataError):
        study.add_runs(box_runs(box_points(3, 0), "fine").assign(p=[1, "high", 2]), "fine")
    assert [path.name for path in study.path.iterdir()] == ["study.json"]
