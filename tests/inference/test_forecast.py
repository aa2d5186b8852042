import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import finecast as fc
from examples import BOX, box_points, box_runs, box_study, known_fit, observe, observed

FIT = fc.fit(box_study(coarse=40, fine=8))
NORMAL = known_fit({"x": stats.norm(), "w": stats.norm()}, lambda at: {"y": 5 + 3 * at["x"] + 4 * at["w"]})


def test_a_known_distribution_comes_back():
    found, exact = fc.forecast(NORMAL, "y", at=[-5, 5, 12], quantiles=[0.1, 0.5]).isel(output=0), stats.norm(5, 5)
    for name in ("median", "predictive"):
        np.testing.assert_allclose(found[name], exact.cdf([-5, 5, 12]), atol=0.005)
    np.testing.assert_allclose(found["exceedance"], exact.sf([-5, 5, 12]), atol=0.005)
    np.testing.assert_allclose(found["quantile"], exact.ppf([0.1, 0.5]), atol=0.1)
    np.testing.assert_allclose(found["interval"], exact.interval(0.95), atol=0.15)
    np.testing.assert_allclose([found["adjusted_mean"], found["adjusted_variance"]], [5, 25], rtol=0.01)
    assert (found["upper"] - found["lower"]).max() < 0.05 and "not the real system" in found.attrs["describes"]


def test_the_band_is_that_of_the_cdfs_of_whole_drawn_functions():
    points = box_points(200, 4)
    found = fc.forecast(FIT, "r", over=points, draws=2000, prob=0.8).isel(output=0)
    cdfs = (FIT.draw(points, 2000, seed=9).sel(output="r").values[:, :, None] <= found["value"].values).mean(axis=1)
    for name, chance in (("lower", 0.1), ("median", 0.5), ("upper", 0.9)):
        np.testing.assert_allclose(found[name], np.quantile(cdfs, chance, axis=0), atol=0.011)
    np.testing.assert_allclose(found["predictive"], cdfs.mean(axis=0), atol=0.006)


def test_one_point_gives_its_prediction():
    point = box_points(1, 2)
    predicted = FIT.predict(point).isel(point=0)
    gaps = fc.forecast(FIT, over=point)["interval"].values - np.c_[predicted["lower"], predicted["upper"]]
    assert (0.05 * predicted["sd"].values > np.abs(gaps).T).all()


def test_bands_cover_the_simulators_cdf_and_quantiles():
    truth, cdfs, quantiles = box_runs(fc.Study(BOX).sample(2**15, method="sobol"), "fine")[["p", "q", "r"]], [], []
    for seed in range(8):
        found = fc.forecast(fc.fit(box_study(coarse=40, fine=8, seed=seed)), points=1024, draws=200)
        cdf = (truth.values[:, :, None] <= found["value"].values).mean(axis=0)
        cdfs.append((found["lower"] <= cdf) & (cdf <= found["upper"]))
        actual = truth.quantile(found["probability"].values).values.T
        quantiles.append((found["quantile_lower"] <= actual) & (actual <= found["quantile_upper"]))
    assert np.mean(cdfs) > 0.9 and np.mean(quantiles) > 0.9


@given(st.integers(1, 30), st.floats(0.5, 0.99), st.integers(0, 99))
def test_every_curve_is_a_cdf_and_the_band_holds_the_median(count, prob, seed):
    found = fc.forecast(FIT, "q", over=box_points(count, seed), prob=prob, draws=40, seed=seed)
    curves = np.array([found[name].values[0] for name in ("lower", "median", "upper")])
    assert curves.min() >= 0 and curves.max() <= 1 and min(np.diff(curves, axis=axis).min() for axis in (0, 1)) >= 0


def test_an_output_that_rests_on_a_limit_has_a_jump_there():
    fit = known_fit({"x": (0, 1), "w": (0, 1)}, lambda at: {"y": np.maximum(at["x"] + at["w"] - 1, 0)})
    found = fc.forecast(fit, at=[-1e-6, 0]).isel(output=0)
    assert found["upper"][0] < 0.01 and found["lower"][1] <= 0.5 <= found["upper"][1]


def test_a_forecast_over_a_match_keeps_to_it():
    match = fc.history_match(NORMAL, observed({"y": 10}, 0.5), cutoff=3)
    expected = stats.truncnorm(0.7, 1.3, 5, 5).interval(0.95)
    np.testing.assert_allclose(fc.forecast(NORMAL, "y", over=match)["interval"][0], expected, atol=0.03)


@pytest.mark.whole
def test_history_corrects_a_planted_discrepancy():
    fit, truths, names = fc.fit(box_study()), box_runs(box_points(24, 8), "fine"), ["p", "r", "q"]
    rng, sds = np.random.default_rng(0), truths[names].std()
    discrepancy = pd.DataFrame(np.outer(sds, sds) * (0.9 + 0.1 * np.eye(3)), names, names)
    covered, linear, widths = [], [], []
    for _, truth in truths.iterrows():
        real = truth[names] + rng.multivariate_normal(np.zeros(3), discrepancy)
        posterior = fc.calibrate(fit, observe(real, 0.05 * sds[:2], rng), discrepancy=discrepancy)
        found = fc.forecast(fit, "q", over=posterior, discrepancy=discrepancy, draws=2).isel(output=0)
        covered.append(found["interval"][0] <= real["q"] <= found["interval"][1])
        linear.append((real["q"] - found["adjusted_mean"]) ** 2 / found["adjusted_variance"])
        widths.append(np.ptp(found["interval"].values))
    before = np.ptp(fc.forecast(fit, "q", discrepancy=discrepancy)["interval"].values)
    # Sound intervals miss 5 or more of 24 less than once in 100.
    assert np.sum(covered) >= 20 and np.mean(widths) < 0.8 * before and 0.5 < np.mean(linear) < 1.6


def test_mistakes_are_named():
    for options, error, message in (
        ({"outputs": "s"}, fc.DataError, "'s'"),
        ({"at": "high"}, fc.DataError, "at= must hold"),
        ({"discrepancy": True}, fc.DataError, "made with one"),
        ({"quantiles": [50]}, ValueError, "quantiles"),
        ({"over": box_points(3, 0)[:0]}, fc.DataError, "no points"),
    ):
        with pytest.raises(error, match=message):
            fc.forecast(FIT, **options)


def test_a_useless_observation_changes_nothing():
    point, posterior = box_points(1, 2), fc.calibrate(FIT, observed({"p": 13}, 1e4))
    posterior["posterior"]["inputs"].values[:] = point.values[0]
    before, after = (
        np.ptp(fc.forecast(FIT, "q", over=each, draws=2)["interval"].values) for each in (point, posterior)
    )
    assert after == pytest.approx(before, rel=0.05)


def test_outputs_that_are_observed_precisely_are_forecast_as_observed():
    truth, sds = box_runs(box_points(1, 2), "fine").iloc[0][3:], np.array([1e-3, 1e-3, 5e-2])
    found = fc.forecast(FIT, over=fc.calibrate(FIT, observed(dict(truth), sds)), draws=2)
    assert np.abs((found["mean"].values - truth) / sds).max() < 0.2
    assert found["sd"].values == pytest.approx(sds, rel=0.1)


def test_the_bayes_linear_forecast_does_not_use_a_matchs_observations_twice():
    seen = observed({"y": 10}, 0.1)
    match = fc.history_match(NORMAL, seen)
    for over in (match, fc.calibrate(NORMAL, seen, within=match)):
        assert fc.forecast(NORMAL, over=over, draws=2)["adjusted_variance"].item() == pytest.approx(0.01, rel=0.02)


def test_steps_may_differ_in_number_by_output():
    found = fc.forecast(FIT, ["p", "q"], at=[[1, 2], [3]], draws=2, points=64)
    np.testing.assert_array_equal(found["value"], [[1, 2], [3, np.nan]])


def test_an_unstated_discrepancy_is_kept_as_variances_and_widens_a_forecast_from_one_chain():
    posterior = fc.calibrate(
        FIT, observed({"p": FIT.predict(box_points(1, 2))["mean"][0, 0].item()}, 0.1), learn_discrepancy=True
    )
    np.testing.assert_allclose(posterior["constant_data"]["discrepancy"], FIT.output_map.scale**2)
    plain, system = (
        fc.forecast(FIT, "r", over=posterior.sel(chain=0), discrepancy=own, draws=2) for own in (None, True)
    )
    assert system["sd"] > plain["sd"]
