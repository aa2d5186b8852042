import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import finecast as fc
from examples import METHODS, box_points, box_runs, box_study, known_fit, observe, observed, said

MIXING = np.array([[1, 0.5, -1, 2], [0.5, 0.1, 1, -1]])
PRIOR_MEAN, PRIOR_SD = np.array([1, -2]), np.array([0.5, 2])
PRIORS = {name: stats.norm(mean, sd) for name, mean, sd in zip("uv", PRIOR_MEAN, PRIOR_SD, strict=True)}
PAST, VALUES = ["y0", "y1", "y2"], np.array([0.9, 0.2, -2.5])
NAMES = [*PAST, "y3"]
DISCREPANCY = pd.DataFrame(0.3**2 * (0.8 + 0.2 * np.eye(4)), NAMES, NAMES)
SEEN = observed(dict(zip(PAST, VALUES, strict=True)), 0.2)


def linear_fit(method="bayes_linear"):
    return known_fit(PRIORS, lambda at: (at @ MIXING).add_prefix("y"), method=method)


def draws_of(posterior):
    return posterior["posterior"]["inputs"].values.reshape(-1, posterior["posterior"].sizes["input"])


def closed_form():
    """The joint mean and covariance of the inputs and the real `y3`, given the observations; and their log density."""
    loads = np.c_[np.eye(2), MIXING]
    mean, joint = PRIOR_MEAN @ loads, loads.T * PRIOR_SD**2 @ loads
    joint[2:, 2:] += DISCREPANCY.values + np.diag([0.04, 0.04, 0.04, 0])
    wanted, past = [0, 1, 5], [2, 3, 4]
    among, across = joint[np.ix_(past, past)], joint[np.ix_(past, wanted)]
    gain, density = np.linalg.solve(among, across), stats.multivariate_normal(mean[past], among).logpdf(VALUES)
    return mean[wanted] + (VALUES - mean[past]) @ gain, joint[np.ix_(wanted, wanted)] - across.T @ gain, density


@pytest.mark.parametrize("method", METHODS)
def test_a_linear_gaussian_calibration_and_forecast_match_their_closed_form(method):
    fit, (mean, covariance, density) = linear_fit(method), closed_form()
    posterior, sd = fc.calibrate(fit, SEEN, discrepancy=DISCREPANCY, draws=1000), np.sqrt(np.diag(covariance))
    assert posterior["posterior"]["inputs"].dims == ("chain", "draw", "input") and posterior.attrs["ess"] > 1000
    assert np.abs((draws_of(posterior).mean(axis=0) - mean[:2]) / sd[:2]).max() < 0.07
    assert np.abs((np.cov(draws_of(posterior).T) - covariance[:2, :2]) / np.outer(sd[:2], sd[:2])).max() < 0.08
    assert posterior["sample_stats"]["log_evidence"].mean() == pytest.approx(density, abs=0.2)

    found = fc.forecast(fit, "y3", over=posterior, discrepancy=DISCREPANCY).isel(output=0)
    assert found["interval"].values == pytest.approx(stats.norm.interval(0.95, mean[2], sd[2]), abs=0.12 * sd[2])
    assert found["adjusted_mean"] == pytest.approx(mean[2], abs=0.05 * sd[2])
    assert found["adjusted_variance"] == pytest.approx(sd[2] ** 2, rel=0.1)
    assert found.attrs["describes"] == "the real system"


def test_the_pymc_model_has_the_same_posterior_and_can_be_sampled():
    import pymc as pm

    (mean, covariance, _), model = closed_form(), fc.calibration_model(linear_fit(), SEEN, discrepancy=DISCREPANCY)
    exact, density = stats.multivariate_normal(mean[:2], covariance[:2, :2]), model.compile_logp()
    points = exact.rvs(5, random_state=0)
    found = [density({"scores": np.append((point - PRIOR_MEAN) / PRIOR_SD, 0)}) for point in points]
    assert np.ptp(found - exact.logpdf(points)) < 0.01
    with model:
        options = {"progressbar": False, "compute_convergence_checks": False}
        drawn = pm.sample(40, tune=10, chains=1, step=pm.Slice(), random_seed=0, **options)
    assert np.abs(draws_of(drawn).mean(axis=0) - mean[:2]).max() < np.sqrt(np.diag(covariance)).max()


def test_a_match_cuts_the_posterior():
    fit = known_fit({"x": (-1, 1)}, lambda at: {"y": at["x"] ** 2, "sign": at["x"]})
    match = fc.history_match(fit, observed({"sign": 1}, 0.3), cutoff=3)
    x = draws_of(fc.calibrate(fit, observed({"y": 0}, 0.1), within=match))[:, 0]
    grid = np.linspace(0.1, 1, 2000)
    cdf = np.cumsum(stats.norm.pdf(grid**2, scale=0.1))
    assert x.min() >= 0.099 and stats.kstest(x, lambda at: np.interp(at, grid, cdf / cdf[-1])).statistic < 0.05


def test_the_discrepancys_size_is_learnt_as_quadrature_gives_it():
    slopes = np.linspace(1, 2, 5)
    fit = known_fit({"t": stats.norm()}, lambda at: {f"y{i}": slope * at["t"] for i, slope in enumerate(slopes)})
    values, prior = 0.4 * slopes + [0.5, -0.6, 0.3, 0.4, -0.5], stats.lognorm(1)
    seen = observed(dict(zip(fit.outputs, values, strict=True)), 0.05, discrepancy_sd=0.1)
    sizes = fc.calibrate(fit, seen, learn_discrepancy=prior)["posterior"]["discrepancy_size"]
    grid = prior.ppf(stats.norm.cdf(np.linspace(-4, 4.4, 400)))
    spreads = [np.outer(slopes, slopes) + (0.05**2 + (0.1 * size) ** 2) * np.eye(5) for size in grid]
    weights = stats.norm.pdf(np.log(grid)) * [stats.multivariate_normal(cov=each).pdf(values) for each in spreads]
    assert np.log(sizes).mean() == pytest.approx(np.average(np.log(grid), weights=weights), abs=0.05)


@pytest.mark.whole
def test_intervals_cover_the_true_inputs_and_future_under_a_rough_emulator():
    fit, truths = fc.fit(box_study(coarse=25, fine=7)), box_runs(box_points(20, 8), "fine")
    rng, inputs, future = np.random.default_rng(0), [], []
    for _, truth in truths.iterrows():
        posterior = fc.calibrate(fit, observe(truth, 0.02 * truths[["p", "r"]].std(), rng))
        low, high = np.quantile(draws_of(posterior), [0.025, 0.975], axis=0)
        inputs.append((low <= truth[:3]) & (truth[:3] <= high))
        low, high = fc.forecast(fit, "q", over=posterior, draws=2)["interval"].values[0]
        future.append(low <= truth["q"] <= high)
    assert np.mean(inputs) >= 0.88 and np.mean(future) >= 0.85


def test_a_saved_posterior_forecasts_the_same(tmp_path):
    fit = linear_fit()
    posterior = fc.calibrate(fit, SEEN, discrepancy=DISCREPANCY)
    posterior.to_netcdf(tmp_path / "posterior.nc")
    loaded = xr.load_datatree(tmp_path / "posterior.nc")
    xr.testing.assert_allclose(*(fc.forecast(fit, "y3", over=each, discrepancy=True) for each in (posterior, loaded)))


def test_a_discrepancy_is_not_taken_for_the_emulators_error():
    rng, study = np.random.default_rng(0), fc.Study({"a": (0, 1), "b": (0, 1)})
    slopes, ripples = rng.normal(size=(2, 24)), rng.normal(size=(2, 24)) * 300

    def runs(points, level):
        values = points.values @ slopes + 0.1 * (level == "fine") * np.sin(points.values @ ripples)
        return points.join(pd.DataFrame(values).add_prefix("y"))

    study.add_runs(runs(study.sample(40), "coarse"), "coarse")
    study.add_runs(runs(study.sample(16), "fine"), "fine")
    truth, planted = runs(study.sample(1), "fine").iloc[0][2:], rng.normal(size=24)
    seen = observed(dict(truth + 0.18 * planted / planted.std()), 0.005, discrepancy_sd=0.18)
    with said():
        posterior = fc.calibrate(fc.fit(study), seen, learn_discrepancy=True)
    assert 0.7 < posterior["posterior"]["discrepancy_size"].median() < 1.4


def test_a_match_that_allowed_less_error_is_doubted_by_all_that_rests_on_it(tmp_path):
    fit, looser = linear_fit(), SEEN.assign(discrepancy_sd=[0, 0.5, 0])
    match = fc.history_match(fit, SEEN)
    with said() as messages:
        assert np.isnan(fc.history_match(fit, looser, within=match).keep)
        forecast = fc.forecast(fit, "y3", over=fc.calibrate(fit, looser, within=match), draws=5)
    assert len(messages) == 3 and all("allowed less error or discrepancy for 'y1'," in each for each in messages)
    assert "allowed less error" in fc.report(fit, tmp_path / "report.html", forecast=forecast).read_text()
