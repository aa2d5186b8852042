"""With the variances fixed and Gaussian tails, both methods are one dense calculation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import finecast as fc
from examples import METHODS, box_points, box_runs, said
from textbook import STUDY, TERMS, Textbook

POINTS = box_points(7, 5)
COARSE_AT_POINTS = box_runs(POINTS, "coarse")
U = 0.09


def exchangeable(v, c):
    return (v - c) * np.eye(7) + c


def stated_fit(method="bayes_linear", link="terms", **beliefs):
    with said():
        return fc.fit(
            STUDY, method, link=link, outputs="p", tails="gaussian", beliefs=fc.Beliefs(terms=TERMS, **beliefs)
        )


def assert_predicts(fit, textbook):
    mean, covariance = textbook.fine(COARSE_AT_POINTS)
    found, sd = fit.predict(POINTS, COARSE_AT_POINTS).sel(output="p"), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(found["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(found["sd"], sd, rtol=1e-4)
    np.testing.assert_allclose(found["upper"], mean + stats.norm.ppf(0.975) * sd, atol=1e-4)


@pytest.fixture(scope="module")
def fits():
    return {method: stated_fit(method, v=0.25, c=-0.03, u=U) for method in METHODS}


@pytest.fixture(scope="module")
def textbook(fits):
    return Textbook(fits["bayes_linear"], U, exchangeable(0.25, -0.03))


@pytest.mark.parametrize("method", METHODS)
def test_predictions(fits, textbook, method):
    assert_predicts(fits[method], textbook)


@given(v=st.floats(0.01, 4), share=st.floats(-1 / 6, 1), u=st.floats(1e-3, 4), rho=st.floats(-1, 3))
def test_any_valid_specification(v, share, u, rho):
    fit = stated_fit(v=v, c=share * v, u=u, rho_mean=rho)
    assert_predicts(fit, Textbook(fit, u, exchangeable(v, share * v), (rho - 1) * (np.arange(7) > 0)))


def test_named_links_and_a_stated_matrix():
    single = np.ones((7, 7))
    single[0, 1:] = single[1:, 0] = 0
    root = np.random.default_rng(0).normal(size=(7, 7)) / 5
    labels = ["offset", *TERMS, "r0"]
    matrix = pd.DataFrame(root @ root.T, labels, labels)
    for link, beliefs, covariance in (
        ("independent", {"v": 0.3}, 0.3 * np.eye(7)),
        ("single", {"v": 0.3}, 0.3 * single),
        ("auto", {"rho_variance": matrix.iloc[::-1]}, matrix.values),
    ):
        fit = stated_fit(link=link, u=U, **beliefs)
        assert_predicts(fit, Textbook(fit, U, covariance))


def test_adjusted_multipliers_and_residuals(fits, textbook):
    adjusted = fits["bayes_linear"].idata["adjusted"].sel(output="p", term=["offset", *TERMS, "r0"])
    for name, (mean, covariance), before in (("rho", textbook.rho(), 0.25), ("r1", textbook.r1(), U)):
        np.testing.assert_allclose(adjusted[name], mean, atol=1e-5)
        np.testing.assert_allclose(adjusted[f"{name}_variance"], np.diag(covariance), rtol=1e-4)
        np.testing.assert_allclose(adjusted[f"{name}_resolution"], 1 - np.diag(covariance) / before, atol=1e-4)


def assert_sample_of(draws, mean, covariance):
    sd, tolerance = np.sqrt(np.diag(covariance)), 4.5 / np.sqrt(len(draws))
    np.testing.assert_allclose((draws.mean(0) - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=1.4 * tolerance)


def test_posterior_multipliers_and_residuals(fits, textbook):
    posterior = fits["full_bayes"].idata["posterior"].sel(output="p", term=["offset", *TERMS, "r0"])
    assert_sample_of(posterior["rho"].values.reshape(-1, 7), *textbook.rho())
    assert_sample_of(posterior["r1"].values.reshape(-1, 9), *textbook.r1())


@pytest.mark.parametrize("method", METHODS)
def test_joint_draws(fits, textbook, method):
    draws = fits[method].draw(POINTS, 5000, coarse=COARSE_AT_POINTS).sel(output="p").values
    assert_sample_of(draws, *textbook.fine(COARSE_AT_POINTS))


def test_leave_one_out_and_the_log_likelihood(fits, textbook):
    K, D = textbook.K, textbook.D
    scores = fc.diagnose(fits["bayes_linear"]).sel(output="p")
    log_likelihood = fits["full_bayes"].idata["log_likelihood"]["difference"][0, 0]
    for i in range(9):
        rest = np.arange(9) != i
        gain = np.linalg.solve(K[np.ix_(rest, rest)], K[i, rest])
        miss, sd = (D[i] - gain @ D[rest]) * textbook.scale, np.sqrt(K[i, i] - gain @ K[i, rest]) * textbook.scale
        assert scores["actual"][i] - scores["mean"][i] == pytest.approx(miss, abs=1e-4)
        assert scores["sd"][i] == pytest.approx(sd, rel=1e-4)
        assert log_likelihood[i] == pytest.approx(stats.norm.logpdf(miss, 0, sd), abs=1e-3)


def test_an_unknown_coarse_value_adds_its_variance_times_the_second_moment_of_rho(fits, textbook):
    fit = fits["bayes_linear"]
    mean, variance, _ = fit.linked.evidence.coarse.evaluate(textbook.scaled(POINTS))
    fine_mean, covariance = textbook.fine(POINTS.assign(p=mean[:, 0] * textbook.scale + textbook.centre))
    rho, rho_covariance = textbook.rho()
    expected = np.diag(covariance) + (rho[-1] ** 2 + rho_covariance[-1, -1]) * variance[:, 0] * textbook.scale**2
    found = fit.predict(POINTS).sel(output="p")
    np.testing.assert_allclose(found["mean"], fine_mean, atol=1e-4)
    np.testing.assert_allclose(found["sd"] ** 2, expected, rtol=1e-3)


def test_a_flat_offset_is_the_limit_of_a_wide_one():
    fit = fc.fit(STUDY, outputs="p", beliefs=fc.Beliefs(terms=TERMS, u=U), tails="gaussian")
    theta = fit.idata["adjusted"]["theta"].sel(output="p").to_series()
    covariance = np.zeros((7, 7))
    covariance[0, 0], covariance[1:, 1:] = 3e3, theta["common"] + theta["terms"] * np.eye(6)
    assert_predicts(fit, Textbook(fit, U, covariance))


def test_joint_checks_of_a_test_set(fits, textbook):
    test, (mean, covariance) = box_runs(POINTS, "fine"), textbook.fine(COARSE_AT_POINTS)
    found = fc.diagnose(fits["bayes_linear"], test, coarse=COARSE_AT_POINTS).sel(output="p")
    error, sd, order = test["p"].values - mean, np.sqrt(np.diag(covariance)), found["pivoted_run"].values.astype(int)
    distance = error @ np.linalg.solve(covariance, error)
    assert order[0] == sd.argmax() and found["mahalanobis"] == pytest.approx(distance, rel=1e-3)
    assert found["mahalanobis_p"] == pytest.approx(stats.chi2.sf(distance, 7), rel=1e-3)
    root = np.linalg.cholesky(covariance[np.ix_(order, order)])
    np.testing.assert_allclose(found["pivoted_error"], np.linalg.solve(root, error[order]), atol=1e-3)
    np.testing.assert_allclose(found["pit"], stats.norm.cdf(error / sd), atol=1e-3)
    np.testing.assert_allclose(found["run_log_score"], -stats.norm.logpdf(error, scale=sd), atol=1e-3)


def test_the_size_and_discrepancy_of_the_adjustment(fits, textbook):
    found, (mean, covariance) = fc.diagnose(fits["bayes_linear"]).sel(output="p"), textbook.rho()
    change, precision = mean - (np.arange(7) > 0), np.linalg.inv(textbook.V)
    size, resolved = change @ precision @ change, np.trace(precision @ (textbook.V - covariance))
    distance = textbook.D @ np.linalg.solve(textbook.K, textbook.D)
    names = "size", "size_ratio", "resolution", "discrepancy", "discrepancy_ratio", "mahalanobis"
    expected = size, size / resolved, resolved / 7, distance, distance / 9, distance
    np.testing.assert_allclose([found[name] for name in names], expected, rtol=1e-3)
