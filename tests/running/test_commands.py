import io
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import finecast as fc
from examples import BOX, box_points, box_runs, observed
from finecast.cli import app
from finecast.commands.tables import write_table

pytestmark = pytest.mark.filterwarnings("default::finecast.FinecastWarning")
SIMULATOR = "--simulator examples:box_simulator"


@pytest.fixture(autouse=True)
def in_a_folder_with_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    fc.Study(BOX).inputs.to_frame().to_csv("inputs.csv", index=False)
    box_points(3, 9).to_csv("points.csv", index=False)
    box_points(3, 9).assign(note="new").to_csv("notes.csv", index=False)
    finecast("init s --inputs inputs.csv")


def finecast(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def table(line):
    return pd.read_csv(io.StringIO(finecast(line).stdout))


def advice():
    return finecast("status s").stdout.splitlines()[-1]


@pytest.mark.whole
def test_the_papers_stages_by_following_status():
    truth = box_runs(box_points(1, 4), "fine").iloc[0]
    observed(dict(truth[["p", "r"]]), [0.1, 3]).to_csv("observed.csv", index=False)
    assert "--sample 60" in advice()
    finecast(f"run s {SIMULATOR} --level coarse --sample 60")
    assert "finecast fit" in advice() and set(table("fit s --principal --output q")["verdict"]) == {"prior"}
    assert "--purpose tuning" in advice()
    planned = table("design s 6 --purpose tuning")
    assert "pending" in advice() and len(table("status s --table pending")) == 12
    finecast(f"run s {SIMULATOR}")
    assert "not seen 6 fine runs: numbers 1, 2" in finecast("status s").stdout
    np.testing.assert_allclose(table("status s --table unseen").query("level == 'fine'")[list(BOX)], planned)
    assert "not seen 6 coarse runs and 6 fine runs" in finecast("predict s points.csv").stderr
    assert "terms link" in finecast("fit s --tuned --link terms").stderr
    finecast("design s 6 --even")
    finecast(f"run s {SIMULATOR}")
    finecast("fit s")
    assert "finecast match" in advice() and len(table("match s observed.csv")) == 1
    assert "finecast calibrate" in advice()
    inputs = table("calibrate s observed.csv").set_index("input")
    assert ((inputs["lower"] < truth[list(BOX)]) & (truth[list(BOX)] < inputs["upper"])).all()
    assert "finecast forecast" in advice()
    future = table("forecast s q").iloc[0]
    assert future["lower"] < truth["q"] < future["upper"] and "finecast report" in advice()
    finecast("report s")
    assert "<h2>Calibration" in Path("report.html").read_text(encoding="utf-8")
    study = fc.Study.open("s")
    study.keep(xr.load_datatree(study.kept("posterior")[-1]))
    assert "finecast forecast" in advice()
    assert (
        "for the latest match" in finecast("fit s").stderr and "older than the fit" in finecast("forecast s", 1).stderr
    )


def test_predictions_are_those_of_python_and_names_stay_text():
    for level, count in (("coarse", 30), ("fine", 6)):
        box_runs(box_points(count, 0), level).rename(columns={"p": "=1+1"}).to_csv("runs.csv", sep=";", decimal=",")
        assert f"{count} new {level} runs" in finecast(f"add s runs.csv --level {level}").stderr
    found, expected = table("predict s points.csv"), fc.fit(fc.Study.open("s")).predict("points.csv")
    np.testing.assert_allclose(found["upper"], expected["upper"].values.ravel())
    finecast("predict s points.csv --out p.xlsx")
    cell = openpyxl.load_workbook("p.xlsx").active["B2"]
    assert found["output"][0] == "'=1+1" and (cell.value, cell.data_type) == ("=1+1", "s")
    finecast("status s --table fine --out fine.csv")
    assert "0 new fine runs" in finecast("add s fine.csv --level fine").stderr and len(fc.Study.open("s").outputs) == 3
    assert "fine: 6 ok" in finecast("status s").stdout


def test_a_program_from_a_file_and_the_code_for_failures(tmp_path):
    (tmp_path / "model.py").write_text("import sys; assert float(sys.argv[1]) < 0.5; print(sys.argv[1])")
    (tmp_path / "last_line.py").write_text("def read(folder): return {'y': float((folder / 'log.txt').read_text())}")
    command = [sys.executable, "-S", "{{ here }}/model.py", "{{ a }}"]
    (tmp_path / "model.toml").write_text(f"command = {command}\nreader = 'last_line.py:read'")
    finecast("run s --simulator model.toml --level fine --sample 4 --out new.csv", 3)
    new = pd.read_csv("new.csv")
    assert len(new) == 2 and new["a"].equals(new["y"]) and "2 ok, 2 failed" in finecast("status s").stdout


@pytest.mark.parametrize(
    ("line", "message", "code"),
    [
        ("status absent", "no study here", 1),
        ("init s --inputs inputs.csv --seed 2", "differs in its seed", 1),
        ("add s absent.csv --level fine", "no such file", 1),
        ("add s points.csv --level fien", "nearest name is 'fine'", 1),
        ("add s notes.csv --level fine", "'note' (no numbers)", 1),
        ("run s --simulator model", "must be a .toml file", 2),
        ("run s --simulator examples:box_simulate", "nearest name is 'box_simulator'", 1),
        (f"run s {SIMULATOR} --sample 3", "which --level", 2),
        (f"run s {SIMULATOR} --sample 3 --level fine --in-match", "no match yet", 1),
        ("fit s", "no runs", 1),
        ("fit s --method bayes", "must be one of", 2),
        ("design s", "number of runs", 2),
        ("predict s points.csv --out points.csv", "will not write over", 1),
        ("predict s points.csv --out p.txt", "must end in", 2),
        ("status s --table all", "must be log", 2),
    ],
)
def test_a_mistake_gets_one_line(line, message, code):
    last = finecast(line, code).stderr.splitlines()[-1]
    assert last.startswith("Error: ") and message in last


def test_a_budget_over_three_levels():
    simulator = "--simulator examples:ladder_simulator"
    finecast("init t --inputs inputs.csv --levels coarse,medium,fine")
    finecast(f"run t {simulator} --level coarse --sample 30")
    finecast(f"run t {simulator} --level coarse --level medium --level fine --sample 4")
    assert "like fine=3600" in finecast("design t --budget 60 --cost fine", 2).stderr
    counts = table("design t --budget 60 --cost coarse=1 --cost medium=4 --cost fine=40")["level"].value_counts()
    assert counts.reindex(["coarse", "medium", "fine"], fill_value=0) @ [1, 4, 40] == 60
    finecast(f"run t {simulator}")
    assert f"not seen {counts['medium']} medium runs" in finecast("status t").stdout


def test_design_refuses_options_that_it_would_ignore():
    finecast("design s 2 --even --level coarse,fine")
    for options in ("--cancel --dry-run", "2 --even --candidates points.csv", "--budget 9 --purpose calibration"):
        finecast(f"design s {options}", 2)
    assert len(table("status s --table pending")) == 4
    assert "will not write over" in finecast("report s --out points.csv --test points.csv", 1).stderr


def test_fitting_everywhere_drops_the_match():
    study = fc.Study.open("s")
    study.add_runs(box_runs(box_points(40, 1), "fine"), "fine", outputs="p")
    truth = study.runs("fine")["p"].median()
    observed({"p": truth}, [0.01]).to_csv("observed.csv", index=False)
    finecast("match s observed.csv")

    def spread():
        return box_runs(table("design s 30 --even --dry-run"), "fine")["p"].std()

    inside = spread()
    finecast("fit s --everywhere")
    assert spread() > 3 * inside and "Match" not in finecast("status s").stdout


def test_correction_and_gross_error_messages_name_the_options():
    runs = box_runs(box_points(30, 0), "fine")
    runs.assign(q=runs["q"].mask(runs.index == 4, -999)).to_csv("wrong.csv", index=False)
    runs.to_csv("right.csv", index=False)
    finecast("add s wrong.csv --level fine")
    assert "withdraw it, with finecast remove, or add" in finecast("fit s", 1).stderr
    assert "--allow-outliers" in finecast("predict s points.csv", 1).stderr
    assert "--replace" in finecast("add s right.csv --level fine", 1).stderr
    assert "0 new fine runs, 1 changed" in finecast("add s right.csv --level fine --replace").stderr
    assert len(table("remove s right.csv --level fine")) == 30


def test_corrupt_study_is_recovered():
    finecast(f"run s {SIMULATOR} --level fine --sample 4")
    path = max(Path("s/runs").glob("*.nc"))
    path.write_bytes(path.read_bytes()[:-2000])
    assert "run finecast recover" in finecast("status s", 1).stderr
    assert "restored from its backup" in finecast("recover s").stderr and "fine: 4 ok" in finecast("status s").stdout


@pytest.mark.parametrize("error", [KeyError("slot"), np.linalg.LinAlgError("singular")])
def test_internal_error_has_its_own_exit_code(monkeypatch, error):
    monkeypatch.setattr(fc.Study, "log", Mock(side_effect=error))
    assert "Internal error" in finecast("status s", 70).stderr


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_exported_names_are_imported_unchanged(suffix):
    names = ["-dp", "#N/A", "=1+1", "'+q", "NA"]
    fc.Study.open("s").add_runs(box_points(2, 0).assign(**dict.fromkeys(names, 1.5)), "fine")
    finecast(f"status s --table fine --out runs{suffix}")
    write_table(pd.DataFrame({"name": names, "unit": "m"}), Path(f"outputs{suffix}"))
    study = fc.Study(BOX)
    study.add_runs(f"runs{suffix}", "fine")
    assert list(study.outputs) == list(fc.Study(BOX, f"outputs{suffix}").outputs) == names


def test_control_character_is_rejected_for_xlsx():
    fc.Study.open("s").add_runs(box_points(2, 0).assign(**{"a\x07b": 1.5}), "fine")
    assert "control character" in finecast("status s --table fine --out runs.xlsx", 1).stderr
