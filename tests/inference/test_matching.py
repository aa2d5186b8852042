import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import finecast as fc
from examples import box_points, box_runs, box_simulator, box_study, known_fit, observe, observed, said

FIT, POINTS = fc.fit(box_study(coarse=50)), box_points(300, 7)
TRUTHS = box_runs(box_points(60, 8), "fine")
SDS = 0.05 * TRUTHS[["p", "q", "r"]].std()
SEEN = observe(TRUTHS.iloc[0], SDS, np.random.default_rng(0))
MIXING = np.random.default_rng(0).normal(size=(3, 12))
LINEAR = known_fit(dict.fromkeys("abc", (0, 1)), lambda at: (at @ MIXING).add_prefix("y"))


def covariance(sds, correlation, names):
    return pd.DataFrame(np.outer(sds, sds) * (correlation + (1 - correlation) * np.eye(len(names))), names, names)


@pytest.mark.parametrize(("rule", "place"), [("largest", -1), ("second", -2), (3, -3)])
def test_the_users_rule_is_equation_29(rule, place):
    predicted, seen = FIT.predict(POINTS), SEEN.assign(discrepancy_sd=[0.1, 0, 2])
    variance = predicted["sd"].values ** 2 + (seen["sd"] ** 2 + seen["discrepancy_sd"] ** 2).values
    each = np.abs(predicted["mean"].values - seen["value"].values) / np.sqrt(variance)
    match = fc.history_match(FIT, seen, rule=rule, cutoff=3.5)
    np.testing.assert_allclose(match.implausibility(POINTS, by_output=True), each, rtol=1e-6)
    np.testing.assert_allclose(match.implausibility(POINTS), np.sort(each)[:, place], rtol=1e-6)
    assert np.array_equal(match.keeps(POINTS), np.sort(each)[:, place] <= 3.5)


def test_the_multivariate_rule_is_mahalanobis_with_the_chi_squared_cutoff():
    names, points = list(LINEAR.outputs), fc.Study(LINEAR.inputs.to_frame(), seed=3).sample(50)
    noise, discrepancy = covariance(np.full(12, 0.1), 0.3, names), covariance(np.linspace(0.1, 0.3, 12), 0.8, names)
    values = np.array([0.3, 0.6, 0.5]) @ MIXING
    seen = observed(dict(zip(names, values, strict=True)), 0.1)
    match = fc.history_match(LINEAR, seen, rule="multivariate", discrepancy=discrepancy, observation_covariance=noise)
    gaps = points.values @ MIXING - values
    expected = np.sqrt(np.vecdot(gaps, np.linalg.solve(noise + discrepancy, gaps.T).T))
    np.testing.assert_allclose(match.implausibility(points), expected, rtol=1e-3)
    assert match.cutoff == pytest.approx(stats.chi.ppf(0.99, 12), rel=0.02)


def test_a_rule_that_a_sketch_screens_is_still_obeyed_exactly():
    points = fc.Study(LINEAR.inputs.to_frame(), seed=3).sample(20_000, method="sobol")
    seen = observed(dict(zip(LINEAR.outputs, np.array([0.3, 0.6, 0.5]) @ MIXING, strict=True)), 0.1)
    match = fc.history_match(LINEAR, seen, cutoff=3)
    expected = match.implausibility(points, by_output=True).max(axis=1) <= 3
    assert match.wave.screens and expected.sum() > 100 and match.keeps(points).equals(expected)
    assert match.keep == pytest.approx((2 * stats.norm.cdf(3) - 1) ** 12, abs=0.006)


@pytest.mark.filterwarnings("ignore:The region is empty")
@pytest.mark.parametrize("keep", [0.8, 0.99])
@pytest.mark.whole
def test_the_truth_is_kept_as_often_as_stated_and_little_else(keep):
    rng, kept = np.random.default_rng(1), []
    for seed, rows in enumerate(np.split(np.arange(len(TRUTHS)), 10)):
        fit = fc.fit(box_study(coarse=50, seed=seed))
        kept += [fc.history_match(fit, observe(TRUTHS.iloc[i], SDS, rng), keep=keep).keeps(TRUTHS) for i in rows]
    least = stats.binom.ppf(0.005, len(TRUTHS), keep)
    assert least <= np.trace(kept) <= len(TRUTHS) * (keep + 0.16) and np.mean(kept) < 0.08


def test_chosen_outputs_are_the_only_ones_used():
    match = fc.history_match(FIT, SEEN.assign(value=[13, 1e6, 1e6]), outputs=["p"])
    assert match.outputs == ("p",) and not match.empty
    assert f"cutoff {match.cutoff:.3g}" in repr(match) and "no discrepancy" in repr(match)


def test_a_risky_cutoff_is_obeyed_and_remarked_on():
    with said() as messages:
        assert fc.history_match(FIT, SEEN, cutoff=1).cutoff == 1
    assert "probability of only about" in messages[0]


@settings(max_examples=6)
@given(st.floats(11.5, 14), st.floats(1.5, 3), st.floats(0.05, 0.5))
def test_a_point_must_pass_every_wave(p, q, sd):
    with said():
        first, alone = (fc.history_match(FIT, observed(each, sd), cutoff=3) for each in ({"p": p}, {"q": q}))
        both = fc.history_match(FIT, observed({"q": q}, sd), cutoff=3, within=first)
    assert both.keeps(POINTS).equals(first.keeps(POINTS) & alone.keeps(POINTS))
    assert np.array_equal(both.keeps(POINTS), both.implausibility(POINTS) <= 3)
    assert both.keep == pytest.approx(first.keep + both.wave.keep - 1)


def test_the_volume_is_under_the_inputs_distribution():
    fit = known_fit({"x": stats.norm(), "k": (1, 100, "log")}, lambda at: {"y": at["x"], "z": np.log10(at["k"])})
    match = fc.history_match(fit, observed({"y": 1, "z": 0.5}, 0.1), cutoff=3)
    assert match.volume == pytest.approx((stats.norm.cdf(1.3) - stats.norm.cdf(0.7)) * 0.3, rel=0.05)
    assert stats.kstest(match.sample(1000)["x"], stats.truncnorm(0.7, 1.3).cdf).statistic < 0.04


def test_waves_are_refitted_saved_and_advised_on(tmp_path):
    study, seen = box_study(coarse=20, fine=5), observe(TRUTHS.iloc[0], SDS / 2, np.random.default_rng(0))
    first = fc.history_match(fc.fit(study), seen)
    assert "Another wave should help" in first.advice
    coarse, fine = study.sample(60, within=first), fc.design(fc.fit(study), 14, within=first)
    assert first.keeps(coarse).all() and first.keeps(fine).all()
    study.run(box_simulator, coarse, "coarse")
    study.run(box_simulator, fine, study.levels)
    fit = fc.fit(study, within=first)
    second = fc.history_match(fit, seen)
    assert second.volume < first.volume / 3 and second.keeps(TRUTHS[:1]).all()
    assert second.summary()["volume"].tolist() == [first.volume, second.volume]

    second.save(tmp_path / "match.nc")
    fit.save(tmp_path / "fit.nc")
    loaded, inside = fc.load(tmp_path / "match.nc"), first.sample(200)
    assert len(loaded.waves) == 2 and loaded.keeps(inside).equals(second.keeps(inside))
    assert loaded.volume == pytest.approx(second.volume) and len(fc.load(tmp_path / "fit.nc").within.waves) == 1


def test_a_good_emulator_needs_no_other_wave():
    assert "change little" in fc.history_match(LINEAR, observed({"y0": 0.1}, 0.1)).advice


def test_runs_outside_the_match_are_dropped_where_they_do_harm():
    def simulator(inputs, level):
        x, w = inputs["x"], inputs["w"]
        return {"place": x, "y": np.sin(3 * w) + x + (level == "fine") * (0.1 * w + 3 * (x > 0.5) * np.sin(40 * x * w))}

    study = fc.Study({"x": (0, 1), "w": (0, 1)})
    study.run(simulator, study.sample(100), "coarse")
    study.run(simulator, study.sample(30), study.levels)
    with said() as messages:
        whole = fc.fit(study)
        match = fc.history_match(whole, observed({"place": 0.2}, 0.08), cutoff=3)
        local, test = fc.fit(study, within=match), match.sample(100)
        mixed = pd.concat([test[:1], pd.DataFrame({"x": [0.9], "w": [0.5]})])
        prediction = local.predict(mixed)
    np.testing.assert_allclose(
        prediction["sd"], [local.predict(mixed[:1])["sd"][0], whole.predict(mixed[1:])["sd"][0]], rtol=1e-3
    )
    errors = [
        (fit.predict(test)["mean"].sel(output="y") - simulator(test, "fine")["y"].values).std()
        for fit in (local, whole)
    ]
    assert errors[0] < errors[1] / 5 and "outside the match" in messages[-1]
    # Beyond the match, the fit to all the runs takes over.
    np.testing.assert_allclose(*(fc.sensitivity(fit, draws=5)["total"] for fit in (local, whole)))
    np.testing.assert_allclose(*(fc.forecast(fit, over=test.assign(x=0.8), draws=5)["sd"] for fit in (local, whole)))


def test_many_points_are_tested_in_a_bounded_work_space():
    match = fc.history_match(LINEAR, observed(dict(zip(LINEAR.outputs, MIXING.mean(axis=0), strict=True)), 0.1))
    points = pd.DataFrame(np.random.default_rng(0).random((500_000, 3)), columns=list("abc"))
    tracemalloc.start()
    assert match.keeps(points).mean() == pytest.approx(match.volume, rel=0.2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * points.values.nbytes
