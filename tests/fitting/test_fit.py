import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import finecast as fc
from examples import BOX, DENSE, box_points, box_runs, box_study, line_study, said
from finecast.emulation import emulator

STUDY, POINTS = box_study(), box_points(100, 5)
TEST = box_runs(POINTS, "fine")
FIT = fc.fit(STUDY)


def test_two_levels_beat_one():
    alone = fc.Study(BOX)
    alone.add_runs(STUDY.runs("fine"), "fine")
    table = fc.compare({"two": FIT, "one": fc.fit(alone)}, TEST)
    assert table.loc["two", "nrmse"] < 0.6 * table.loc["one", "nrmse"]


@pytest.mark.parametrize("link", ["auto", "independent", "terms", "single", "varying"])
def test_intervals_hold_over_repeated_designs(link):
    with said():
        fits = [fc.fit(box_study(fine=16, paired=seed % 2, seed=seed), link=link) for seed in range(6)]
    assert 0.9 < fc.compare(fits, TEST)["coverage"].mean() < 0.998


def test_a_known_coarse_value_narrows_the_interval():
    fit = fc.fit(box_study(coarse=25))
    coarse = box_runs(POINTS, "coarse").round(5).sample(frac=1, random_state=0)
    with_it, without = fc.diagnose(fit, TEST, coarse=coarse), fc.diagnose(fit, TEST)
    assert (with_it["width"] < without["width"]).all() and with_it["nrmse"].mean() < without["nrmse"].mean()
    with pytest.warns(fc.FinecastWarning, match="no coarse run has these inputs"):
        partly = fit.predict(POINTS, coarse.drop(7))
    np.testing.assert_allclose(partly["sd"][7], without["sd"][7])
    with pytest.raises(fc.DataError, match="none of its rows"):
        fit.predict(POINTS, STUDY.runs("coarse"))


def test_the_coarse_emulator_is_learnt_once(monkeypatch):
    study, learnt, learn = box_study(), [], emulator.learn
    monkeypatch.setattr(emulator, "learn", lambda *arguments: learnt.append(1) or learn(*arguments))
    first = fc.fit(study)
    assert len(learnt) == 3
    second = fc.fit(study, link="terms", outputs=["q"])
    assert second.emulators()[0][0] is first.emulators()[1][0]
    point = box_points(1, 77)
    for level in study.levels:
        study.add_runs(box_runs(point, level), level)
    third = fc.fit(study)
    assert len(learnt) == 3 and len(third.emulators()[0][0].y) == 93
    assert len(first.fine_runs) == 12
    study.add_runs(box_runs(box_points(20, 78), "coarse"), "coarse")
    fc.fit(study)
    assert len(learnt) == 6


def test_the_summary_reads_like_table_2():
    summary = FIT.summary()
    assert summary.loc["q", "trend_r2"] > 0.9 and summary.index.tolist() == ["p", "q", "r"]
    assert summary.loc["p", "active_inputs"].startswith("a, b")
    trend = FIT.trend("p")
    assert summary.loc["p", "terms"] == len(trend) - 3
    # 3a on [0, 1] is 1.5 times a on [-1, 1], and the fine level makes it 4a.
    assert trend.loc["a", "coefficient"] == pytest.approx(1.5, abs=0.1)
    assert abs(trend.loc["a", "rho"] - 4 / 3) < 2.5 * trend.loc["a", "rho_sd"] < 0.6


def test_only_some_inputs():
    fit = fc.fit(STUDY, inputs=["a", "b"], outputs="q")
    moved = fit.predict(POINTS.assign(c=-POINTS["c"]))
    xr.testing.assert_allclose(moved, fit.predict(POINTS))
    assert fc.diagnose(fit, TEST)["coverage"] > 0.85


def test_draws_are_joint_and_agree_with_predictions():
    fit = fc.fit(box_study(coarse=30, paired=False), tails="gaussian")
    points = pd.concat([box_points(700, 6), STUDY.runs("fine")[:1][list(BOX)]], ignore_index=True)
    points.loc[1] = points.loc[0] * 1.002
    with said():
        draws, prediction = fit.draw(points, 1500), fit.predict(points)
    z = ((draws - prediction["mean"]) / prediction["sd"]).isel(point=slice(700))
    np.testing.assert_allclose(z.mean("draw"), 0, atol=0.13)
    np.testing.assert_allclose(z.std("draw"), 1, atol=0.1)
    assert (xr.corr(z[:, 0], z[:, 1], "draw") > 0.5).all()
    assert (draws[:, -1].std("draw") < 1e-3 * prediction["sd"].mean("point")).all()


def test_outputs_that_share_an_error_are_drawn_together():
    study = fc.Study(BOX)
    for level in study.levels:
        study.add_runs(STUDY.runs(level).assign(minus_p=lambda runs: -runs["p"]), level)
    draws = fc.fit(study).draw(POINTS[:5], 1000)
    assert (xr.corr(draws.sel(output="p"), draws.sel(output="minus_p"), "draw") < -0.9).all()


def test_outputs_at_one_level_only():
    study = fc.Study(BOX)
    study.add_runs(STUDY.runs("coarse").drop(columns="p"), "coarse")
    study.add_runs(STUDY.runs("fine").drop(columns="r"), "fine")
    with said() as messages:
        fit = fc.fit(study)
    assert "fine runs alone: 'p'" in messages[0] and "the prior's: 'r'" in messages[1]
    scores = fc.diagnose(fit, TEST)
    assert scores["nrmse"].sel(output="p") < 0.5 and scores["verdict"].sel(output="r") == "prior"
    assert np.isfinite(fit.draw(POINTS, 3)).all() and fit.idata["adjusted"]["output"].values.tolist() == ["q", "r"]


def test_a_transform_keeps_predictions_in_range():
    study = fc.Study(BOX, pd.DataFrame({"name": ["q"], "transform": ["log"], "unit": ["m"]}))
    plain = fc.Study(BOX, ["q"])
    for level in study.levels:
        study.add_runs(STUDY.runs(level).assign(q=lambda runs: np.exp(runs["q"])), level, outputs="q")
        plain.add_runs(STUDY.runs(level), level, outputs="q")
    found, logged = fc.fit(study, tails="gaussian").predict(POINTS), fc.fit(plain, tails="gaussian").predict(POINTS)
    np.testing.assert_allclose(found["lower"], np.exp(logged["lower"]), rtol=1e-4)
    np.testing.assert_allclose(found["mean"], np.exp(logged["mean"] + logged["sd"] ** 2 / 2), rtol=1e-3)
    with pytest.raises(fc.DataError, match="log transform cannot take -1"):
        study.add_runs(TEST.assign(q=-1), "fine", outputs="q")


def test_tails_set_only_the_interval():
    student, gaussian, bound = (fc.fit(STUDY, tails=t).predict(POINTS) for t in ("student", "gaussian", "three_sigma"))
    np.testing.assert_array_equal(student["sd"], gaussian["sd"])
    assert (student["upper"] > gaussian["upper"]).all()
    np.testing.assert_allclose((bound["upper"] - bound["mean"]) / bound["sd"], 2.98, atol=0.01)


def test_prior_moments_do_not_look_at_the_runs():
    fits = [fc.fit(box_study(fine=n), moments="prior") for n in (4, 12)]
    np.testing.assert_array_equal(*(fit.idata["adjusted"]["theta"] for fit in fits))
    assert "prior variances" in repr(fits[0]) and "learnt from the same runs" in repr(FIT)


def test_bayes_linear_does_not_import_pymc():
    program = (
        "import sys, finecast as fc, numpy as np; s = fc.Study({'x': (0, 1)}); x = np.linspace(0, 1, 9)\n"
        "s.add_runs({'x': x, 'y': x**3}, 'coarse'); s.add_runs({'x': x[::3], 'y': x[::3]**2}, 'fine')\n"
        "f = fc.fit(s); f.idata; fc.diagnose(f); assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.fit(STUDY, "bayes"), "method must be one of"),
        (lambda: fc.fit(STUDY, link="linear"), "link must be one of"),
        (lambda: fc.fit(STUDY, outputs=["pp"]), "no output 'pp'. The nearest name is 'p'"),
        (lambda: fc.fit(STUDY, inputs=["z"]), "no input 'z'"),
        (lambda: fc.fit(STUDY, moments=FIT), "must be a full-Bayes fit"),
        (lambda: fc.fit(STUDY, "full_bayes", draws=0), "draws must be a whole number"),
        (lambda: fc.fit(fc.Study(BOX)), "has no runs"),
        (lambda: fc.fit(line_study(coarse_x=[], fine_x=[0.1, 0.2])), "at least 3 runs"),
        (
            lambda: fc.fit(line_study(coarse_x=np.linspace(0, 1, 600), fine_x=np.linspace(0, 1, 1001))),
            "at most 1,000 fine runs",
        ),
        (lambda: FIT.predict(POINTS, prob=95), "between 0 and 1"),
        (lambda: FIT.predict(POINTS.values), "so that its columns have names"),
        (lambda: FIT.predict(POINTS.assign(a=np.nan)), "row 0, column 'a'"),
        (lambda: FIT.draw(POINTS, 10**6), "limit of 100,000,000"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_no_points_give_an_empty_result():
    assert FIT.predict(POINTS[:0]).sizes == {"point": 0, "output": 3}
    assert fc.fit(line_study()).draw({"x": DENSE[:0]}, 2).shape == (2, 0, 1)
