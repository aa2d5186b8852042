import numpy as np
import pytest
from scipy import stats

import faults
import finecast as fc
from examples import BOX, box_points, box_runs, box_study, observed, said

RUNS = faults.runs_of("waves", 0)
POINTS = box_points(300, 3)


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("none", "good"),
        ("missing input", "unexplained"),
        ("jump", "jumps"),
        ("unrelated", "coarse does not help"),
        ("narrow", "overconfident"),
        ("corrupt fine run", "suspect run"),
        ("corrupt coarse run", "suspect run"),
    ],
)
def test_a_planted_fault_gets_its_verdict(fault, verdict):
    with said():
        assert fc.diagnose(faults.planted("waves", fault, RUNS, 0))["verdict"].item() == verdict


def corrupt_fit(runs, outputs=None, size=6, link="terms"):
    sound, study = box_study(fine=runs), fc.Study(BOX)
    study.add_runs(sound.runs("coarse"), "coarse")
    study.add_runs(sound.runs("fine").assign(q=lambda table: table["q"] + size * (table.index == 2)), "fine")
    with said():
        return fc.fit(study, outputs=outputs, link=link, allow_outliers=True)


def test_the_default_match_leaves_out_an_output_that_fails(tmp_path):
    fit, truth = corrupt_fit(20), box_runs(POINTS, "fine").iloc[0]
    table = observed({"p": truth["p"], "q": 50}, 0.1)
    with said() as messages:
        match = fc.history_match(fit, table)
    assert "'q' (suspect run; implausibility at least" in messages[0] and match.outputs == ("p",)
    assert f"a = {fit.fine_runs.points[2, 0]:.5g}" in match.left_out.loc["q", "advice"]
    assert match.keeps(POINTS).equals(fc.history_match(fit, table[:1]).keeps(POINTS))
    with said():
        own = fc.history_match(fit, table, cutoff=1000)
    each = own.implausibility(match.sample(200), by_output=True)["q"]
    assert own.left_out.empty and match.left_out.loc["q", "median"] == pytest.approx(each.median(), rel=0.15)
    match.save(tmp_path / "match.nc")
    assert fc.load(tmp_path / "match.nc").omissions == match.omissions


@pytest.mark.parametrize("runs", [6, 12])
def test_a_wild_value_is_named_and_leaves_the_other_outputs_alone(runs):
    sound, fit = (corrupt_fit(runs, size=size, link="auto") for size in (0, -999))
    before, after = (fc.diagnose(own, box_runs(POINTS, "fine")).sel(output=["p", "r"]) for own in (sound, fit))
    assert (after["width"] < 1.5 * before["width"]).all() and fc.diagnose(fit)["verdict"][1] == "suspect run"


def test_too_few_runs_exclude_nothing_and_a_wave_of_failures_rules_out_nothing():
    table = observed({"q": 2}, 0.1)
    assert fc.history_match(corrupt_fit(7), table).left_out.empty
    with said():
        match = fc.history_match(corrupt_fit(20, "q"), table)
    assert match.volume == 1 and "rule out nothing" in match.description
    later = fc.history_match(fc.fit(box_study()), table, within=match)
    assert later.keeps(POINTS).mean() < 0.4 and later.implausibility(POINTS).max() < 1e4


def test_the_coarse_level_is_checked_against_coarse_runs():
    fit = fc.fit(study := box_study(coarse=40, fine=3))
    own, tested = fc.diagnose(fit, level="coarse"), fc.diagnose(fit, box_runs(POINTS, "coarse"), level="coarse")
    np.testing.assert_allclose(own["actual"], study.runs("coarse")[["p", "q", "r"]], atol=1e-4)
    assert (
        tested["coverage"].mean() > 0.85 and tested["rmse"][0] < fc.diagnose(fit, box_runs(POINTS, "coarse"))["rmse"][0]
    )
    refitted = fc.cross_validate(study, level="coarse", folds=4, outputs="p")
    assert refitted["runs"] == 43 and 1 < refitted["rmse"].item() / own["rmse"][0] < 3


def test_the_log_score_is_in_the_outputs_own_units():
    study = fc.Study(BOX, {"name": ["p"], "transform": ["log"]})
    study.add_runs(box_runs(POINTS[:15], "fine"), "fine", outputs="p")
    fit = fc.fit(study, tails="gaussian")
    found = fc.diagnose(fit, box_runs(POINTS[15:20], "fine")[[*BOX, "p"]]).sel(output="p")
    lower, upper = np.log(found["lower"]), np.log(found["upper"])
    expected = stats.lognorm((upper - lower) / 2 / stats.norm.ppf(0.975), scale=np.exp((lower + upper) / 2))
    np.testing.assert_allclose(found["run_log_score"], -expected.logpdf(found["actual"]), atol=1e-6)
