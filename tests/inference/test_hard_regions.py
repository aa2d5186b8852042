"""Regions and posteriors that break other libraries, each with its right result."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import finecast as fc
from examples import box_study, known_fit, observed, said

SQUARE = {"u": (-1, 1), "v": (-1, 1)}


@pytest.fixture(scope="module")
def parabola(method):
    return known_fit({"x": (-1, 1)}, lambda at: {"y": at["x"] ** 2}, method=method)


def draws_of(posterior, name):
    return posterior["posterior"]["inputs"].sel(input=name).values.ravel()


def test_the_textbook_rule_gives_the_textbook_region(method):
    fit = known_fit({"t": (0, 2)}, lambda at: {"once": at["t"], "twice": 2 * at["t"]}, method=method)
    match = fc.history_match(fit, observed({"once": 1, "twice": 2.4}, 0.1), rule="largest", cutoff=3)
    t = np.linspace(0, 2, 2001)
    kept = t[match.keeps({"t": t})]
    assert [kept.min(), kept.max()] == pytest.approx([1.05, 1.3], abs=0.002)
    assert match.volume == pytest.approx(0.125, rel=0.03) and match.cutoff == 3


def test_two_solutions_get_equal_shares_and_nothing_lies_between(parabola):
    seen = observed({"y": 0.64}, 0.01)
    match = fc.history_match(parabola, seen)
    found = {
        "sample": match.sample(1000)["x"].values,
        "design": fc.design(parabola, 6, within=match)["x"].values,
        "posterior": draws_of(fc.calibrate(parabola, seen), "x"),
    }
    for name, x in found.items():
        assert np.abs(np.abs(x) - 0.8).max() < 0.04, name
        assert (x > 0).mean() == pytest.approx(0.5, abs=0.06), name


def test_unequal_modes_get_their_own_shares():
    prior = stats.norm(0.3, 0.7)
    fit = known_fit({"x": prior}, lambda at: {"y": at["x"] ** 2})
    x = draws_of(fc.calibrate(fit, observed({"y": 0.64}, 0.01)), "x")
    assert (x > 0).mean() == pytest.approx(prior.pdf(0.8) / prior.pdf([-0.8, 0.8]).sum(), abs=0.05)


def test_an_output_out_of_reach_is_named_and_the_cutoff_stands(method):
    fit = known_fit({"x": (0, 1)}, lambda at: {"fine": at["x"], "far": at["x"] ** 2}, method=method)
    with said() as messages:
        match = fc.history_match(fit, observed({"fine": 0.5, "far": 5}, 0.1))
    assert match.empty and match.volume == 0 and match.faults == ("far",) and match.cutoff < 4
    assert "'far'" in messages[0]
    for call in (
        lambda: match.sample(3),
        lambda: fc.design(fit, 2, within=match),
        lambda: fc.forecast(fit, over=match),
    ):
        with pytest.raises(fc.DataError, match=r"empty.*'far'"):
            call()


def test_outputs_that_only_conflict_with_each_other_are_named_together():
    fit = known_fit(SQUARE, lambda at: {"up": at["u"], "down": -at["u"], "other": at["v"]})
    seen = observed({"up": 0.5, "down": 0.5, "other": 0}, 0.02)
    with said() as messages:
        assert set(fc.history_match(fit, seen).faults) == {"up", "down"}
        fc.calibrate(fit, seen)
    assert "Do not rely on this posterior" in messages[1] and "'other'" not in messages[1]


def test_a_thin_ring_is_sampled_evenly(method):
    fit = known_fit(SQUARE, lambda at: {"y": at["u"] ** 2 + at["v"] ** 2}, method=method)
    match = fc.history_match(fit, observed({"y": 0.5}, 0.0005), cutoff=3)
    points = match.sample(1500)
    assert match.volume == pytest.approx(np.pi * 0.003 / 4, rel=0.25) and match.keeps(points).all()
    assert stats.kstest(np.arctan2(points["u"], points["v"]), stats.uniform(-np.pi, 2 * np.pi).cdf).statistic < 0.07
    assert len(points.drop_duplicates()) > 1450


def test_a_millionth_of_the_space_is_found_and_measured(method):
    fit = known_fit(dict.fromkeys("abc", (0, 1)), lambda at: {name.upper(): at[name] for name in at}, method=method)
    match = fc.history_match(fit, observed({"A": 0.2, "B": 0.5, "C": 0.9}, 0.005 / 3), cutoff=3)
    assert 0.5e-6 < match.volume < 2e-6
    for place in ((match.sample(1000) - [0.195, 0.495, 0.895]) / 0.01).T.values:
        assert stats.kstest(place, "uniform").statistic < 0.08


@pytest.mark.whole
def test_copies_do_not_average_the_emulators_error_away(method):
    def spreads(copies):
        source, study = box_study(coarse=25, fine=6), fc.Study(box_study().inputs.to_frame())
        for level in study.levels:
            runs = source.runs(level)
            study.add_runs(runs[["a", "b", "c"]].assign(**{f"q{i}": runs["q"] for i in range(copies)}), level)
        fit = fc.fit(study, method)
        seen = observed(dict.fromkeys(fit.outputs, 2.0), 1e-4)
        drawn = fc.calibrate(fit, seen)["posterior"]["inputs"].stack(point=("chain", "draw")).T.to_pandas()
        predicted = fit.predict(drawn.reset_index(drop=True), prob=0.5)["mean"].sel(output="q0").values
        return stats.iqr(predicted), fc.history_match(fit, seen).volume

    assert spreads(50) == pytest.approx(spreads(1), rel=0.25)


def test_a_seed_repeats_and_leaves_the_global_state_alone():
    fit, seen = fc.fit(box_study()), observed({"p": 13}, 0.2)

    def everything(seed):
        match, posterior = fc.history_match(fit, seen, seed=seed), fc.calibrate(fit, seen, seed=seed)
        forecast, indices = fc.forecast(fit, "q", over=posterior, seed=seed), fc.sensitivity(fit, "q", seed=seed)
        return [match.sample(5).values, draws_of(posterior, "a"), forecast["upper"].values, indices["total"].values]

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    for first, again, other in zip(everything(1), everything(1), everything(2), strict=True):
        assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(before, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize("call", [fc.history_match, fc.calibrate])
def test_bad_observations_are_refused_by_name(call):
    fit, good = known_fit(SQUARE, lambda at: {"rate": at["u"], "head": at["v"]}), {"rate": 0, "head": 0}

    def covariance(values, names=("rate", "head")):
        return pd.DataFrame(values, names, names)

    for table, options, message in (
        (observed({"rat": 0}, 0.1), {}, r"no output 'rat'.*'rate'"),
        (observed(good, [0.1, -0.1]), {}, r"'sd'.*'head'.*not negative"),
        (observed(good, 0.1, discrepancy_sd=[-1, 0]), {}, r"'discrepancy_sd'.*'rate'"),
        (pd.concat([observed(good, 0), observed({"head": 1}, 0)]), {}, "'head' differ"),
        (observed(good, 0.1), {"outputs": ["hed"]}, "'hed'"),
        (observed(good, 0.1), {"discrepancy": covariance([[1, 2], [2, 1]])}, "correlation of 'rate' and 'head'"),
        (observed(good, 0.1), {"discrepancy": covariance([[1, 0], [0, -1]])}, "variance of 'head' is negative"),
        (observed(good, 0.1), {"observation_covariance": covariance([[1, 0.5], [0, 1]])}, "not symmetric in 'rate'"),
        (observed(good, 0.1), {"discrepancy": covariance(np.eye(2), ("rate", "tail"))}, "no output 'tail'"),
        (observed(good, 0.1), {"discrepancy": np.eye(2)}, "labelled by output"),
    ):
        with pytest.raises(fc.DataError, match=message):
            call(fit, table, **options)
