import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest
from matplotlib import pyplot

import finecast as fc
from examples import box_points, box_runs, box_study, observed, said

ROOT = Path(__file__).parent.parent


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readme_runs():
    study = box_study()
    tables = {level: study.runs(level) for level in study.levels}
    tables |= {"inputs": study.inputs.to_frame(), "points": box_runs(box_points(4, 9), "fine")}
    tables["observed"] = observed({"p": 13}, 0.2)
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    names = run(examples_in("README.md")[:1])
    assert names["prediction"].sizes == {"point": 4, "output": 3} and Path("report.html").exists()


def run(examples):
    names = {}
    for example in examples:
        exec(example, names)
    pyplot.close("all")
    return names


@pytest.mark.whole
def test_the_guide_runs():
    # The later examples of beliefs.md only sample, as tests/fitting/test_full_bayes.py does.
    with said():
        names = run(
            [
                *examples_in("docs/guide.md"),
                examples_in("docs/beliefs.md")[0],
                *examples_in("docs/checks.md"),
                *examples_in("docs/reports.md"),
            ]
        )
    assert names["scores"]["nrmse"].max() < 0.1 and names["again"].method == "full_bayes"
    assert names["stated"].summary().loc["rate", "terms"] == 4
    assert "'Bayes linear' and 'full Bayes'" in names["found"].statement


def test_the_examples_in_docstrings_hold():
    names = run(examples_in("docs/api.md"))
    with said():
        results = [
            doctest.testmod(import_module(f"finecast.{home}"), extraglobs=names) for home in {*fc._HOMES.values()}
        ]
    assert not sum(own.failed for own in results) and sum(own.attempted for own in results) > 25


def test_the_page_on_designs_runs():
    names = run(examples_in("docs/design.md"))
    assert names["split"].border == ["k"] and len(names["paper"].fine_runs) == 16
    assert "10 runs for forecast" in Path("report.html").read_text()


@pytest.mark.whole
def test_the_page_on_inference_runs():
    names = run(examples_in("docs/inference.md"))
    assert names["after"]["sd"] < names["system"]["sd"] < names["before"]["sd"] / 2
    assert "After 2 waves" in Path("report.html").read_text()


def test_the_page_on_emulators_runs():
    with said():
        names = run(example for example in examples_in("docs/emulators.md") if "full_bayes" not in example)
    checks = names["checks"]
    assert [own["verdict"].item() for own in checks.values()] == ["weak", "good", "good"]
    assert checks[10]["nrmse"] > 0.9 and checks[20]["nrmse"] < checks[15]["nrmse"] / 2
    assert names["chances"][1].round(1).tolist()[::2] == [0, 1]


def test_the_page_on_studies_runs():
    names = run(examples_in("docs/studies.md"))
    assert len(names["study"].pending("fine")) == 1 and len(names["later"].runs("fine")) == 3
    assert len(names["removed"]) == 2 and len(names["later"].runs("coarse")) == 30
    assert names["runs"]["rate"].tolist() == pytest.approx(100 * names["points"]["k"])


def test_the_page_on_levels_runs():
    with said():
        names = run(examples_in("docs/levels.md"))
    assert names["advice"].table["spent"].sum() == 300
    assert names["prediction"]["noise_sd"].mean() == pytest.approx(0.1, rel=0.4)


@pytest.mark.whole
def test_the_page_on_fields_runs():
    with said():
        names = run(examples_in("docs/fields.md"))
    assert names["prediction"]["mean"].dims == ("point", "depth", "x") and names["draws"]["stream"].shape == (
        20,
        8,
        24,
        24,
    )
    assert abs(names["estimate"]["mean"] - names["cdf"]["mean"]) < 3 * names["estimate"]["mean_se"]
