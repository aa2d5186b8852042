import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import erf
from sklearn.gaussian_process import kernels

import finecast as fc
from examples import BOX, box_points, box_runs, box_study, coverage, error, line_study, predict_line, said
from finecast.data.inputs import Inputs
from finecast.emulation.formulas import read_covariances
from finecast.emulation.kernels import Kernel
from finecast.emulation.likelihood import Restricted
from finecast.emulation.parameters import Parameters

INPUTS, WEIGHTS = Inputs.read(BOX), np.array([2.0, 0.7, 1.3])
FORMULAS = st.sampled_from(
    [
        *("squared_exponential", "exponential", "matern32", "matern52", "rational_quadratic", "neural_network"),
        "linear + matern32(a, c)",
        "(rational_quadratic(a) + linear(b)) * neural_network(sin(3 * c) / b, a^2)",
    ]
)


def points(seed, count=12):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3))


def drawn(formula, seed):
    """A kernel's parameters at some runs, and a position near their start."""
    parameters = Parameters.of(read_covariances(formula, INPUTS, np.arange(3))[formula], points(seed))
    return parameters, parameters.start + np.random.default_rng(seed).normal(0, 0.7, len(parameters.start))


@pytest.mark.parametrize(
    ("family", "theirs"),
    [
        ("gaussian", kernels.RBF()),
        ("matern12", kernels.Matern(nu=0.5)),
        ("matern32", kernels.Matern(nu=1.5)),
        ("matern52", kernels.Matern(nu=2.5)),
        ("rational_quadratic", kernels.RationalQuadratic(alpha=0.6)),
        ("linear", kernels.DotProduct(0)),
    ],
)
def test_families_match_scikit_learn(family, theirs):
    a, b = points(0), points(1)
    np.testing.assert_allclose(Kernel(family, WEIGHTS, 0, 0.6)(a, b), theirs(a * WEIGHTS, b * WEIGHTS), atol=1e-12)


def test_the_neural_network_is_a_wide_layer_of_error_functions():
    x, rng = points(0, 5), np.random.default_rng(0)
    units = erf(x * WEIGHTS @ rng.standard_normal((3, 400_000)) + rng.normal(0, 0.6**0.5, 400_000))
    np.testing.assert_allclose(Kernel("neural_network", WEIGHTS, 0, 0.6)(x, x), units @ units.T / 400_000, atol=5e-3)


def test_sums_products_and_transforms_match_scikit_learn():
    formula = "(matern32(a) + squared_exponential(c)) * exponential(b^2)"
    kernel, x = read_covariances(formula, INPUTS, np.arange(3))[formula], points(0)
    squares = INPUTS.decode(x)[:, [1]] ** 2 * 2 / np.ptp(kernel.factors[2].view.ends)
    assert np.ptp(kernel.factors[2].view.ends) == pytest.approx(4 - 0.25, rel=0.01)
    scale = 0.5**0.5
    either = kernels.Matern(scale, nu=1.5)(x[:, [0]]) + kernels.RBF(scale)(x[:, [2]])
    np.testing.assert_allclose(kernel(x, x), either / 2 * kernels.Matern(scale, nu=0.5)(squares), atol=1e-12)


@given(formula=FORMULAS, seed=st.integers(0, 1000))
def test_any_formula_is_a_covariance_with_its_slope(formula, seed):
    parameters, position = drawn(formula, seed)
    kernel, x, at, weights = parameters.kernel(position), points(seed), points(seed + 1, 1), np.arange(12.0) - 5
    assert np.linalg.eigvalsh(kernel(x, x))[0] > -1e-10
    np.testing.assert_allclose(kernel.variance(x), kernel(x, x).diagonal())
    np.testing.assert_allclose(parameters.covariance(position)[0], kernel(x, x) + kernel.nugget * np.eye(12))
    numeric = approx_fprime(at[0], lambda point: kernel(point[None], x)[0] @ weights, 1e-7)
    np.testing.assert_allclose(kernel.with_slope(at, x)[1](weights)[0], numeric, atol=1e-4)


@given(formula=FORMULAS, seed=st.integers(0, 1000))
def test_the_restricted_likelihood_is_that_of_contrasts_and_has_its_gradient(formula, seed):
    (parameters, position), x = drawn(formula, seed), points(seed)
    basis, y = np.column_stack([np.ones(12), x[:, 0]]), np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2]
    posterior, contrasts = Restricted.of(parameters.template, x, basis, y), np.linalg.svd(basis)[0][:, 2:]

    def gap(at):
        covariance, z = contrasts.T @ parameters.covariance(at)[0] @ contrasts, contrasts.T @ y
        best = stats.multivariate_normal(cov=covariance * (z @ np.linalg.solve(covariance, z)) / 10).logpdf(z)
        return posterior.loss(at)[0] - parameters.penalty(at)[0] + best

    assert gap(position) == pytest.approx(gap(parameters.start))
    numeric = approx_fprime(position, lambda at: posterior.loss(at)[0], 1e-7)
    np.testing.assert_allclose(posterior.loss(position)[1], numeric, atol=1e-3)


def test_a_periodic_transform_predicts_where_there_are_no_runs():
    def seasonal(x):
        return np.exp(np.sin(2 * np.pi * x / 0.2))

    study, later = line_study(coarse_x=[], fine=seasonal, fine_x=np.linspace(0, 0.47, 20)), np.linspace(0.6, 1, 50)
    fit = fc.fit(study, covariance="squared_exponential(sin(2*pi*x/0.2), cos(2*pi*x/0.2))")
    assert error(predict_line(fit, later), seasonal(later)) < 0.01
    assert error(predict_line(fc.fit(study), later), seasonal(later)) > 0.5


@pytest.mark.parametrize("runs", [30, 120])
def test_cross_validation_chooses_for_each_output(runs):
    study, x = fc.Study({"x": (0, 1)}), np.linspace(0, 1, runs)
    walk = np.random.default_rng(0).standard_normal(runs).cumsum()
    study.add_runs({"x": x, "smooth": np.sin(9 * x), "walk": walk}, "fine")
    fit = fc.fit(study, covariance=["squared_exponential", "exponential"], regimes=False)
    assert fit.summary()["covariance"].tolist() == ["squared_exponential", "matern12"]


def test_a_formula_serves_the_coarse_level_and_is_saved(tmp_path):
    study, test = box_study(), box_runs(box_points(100, 5), "fine")
    fit = fc.fit(study, covariance="linear + matern52 * rational_quadratic(`a` * c, log(b))")
    assert fc.diagnose(fit, test)["nrmse"].max() < 0.2
    assert fit.summary()["covariance"].iloc[0] == "linear + matern52 * rational_quadratic(`a` * c, log(b))"
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(fc.load(tmp_path / "fit.nc").predict(test)["upper"], fit.predict(test)["upper"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("matren32", "They are .*'matern32'"),
        ("matern32(aa)", "called 'aa'"),
        ("matern32(exp(b))", "in use, called 'b'"),
        ("2 * matern32", "'2' is not a covariance function"),
        ("matern32 - linear", "is not a covariance function"),
        ("matern32(a", "cannot be read"),
        ("matern32(log(c))", "no finite value where c = -"),
        ("matern32(a - a)", "does not vary"),
        ("matern32(a.real)", "not arithmetic"),
        ("matern32(open(a))", "no function 'open'"),
        (" + ".join(["linear"] * 9), "may have 8 parts"),
        ([], "must list 1 to"),
        (3, "must be a formula"),
    ],
)
def test_a_bad_formula_is_refused_by_name(formula, message):
    with pytest.raises(ValueError, match=message):
        fc.fit(box_study(), covariance=formula, inputs=["a", "c"])


def wiggly(x):
    return 1 + x + x * np.sin(4 * x)


def test_quick_wiggles_are_not_taken_for_noise():
    study, x, dense = fc.Study({"x": (0, 10)}), np.linspace(0, 10, 40), np.linspace(0.1, 9.9, 200)
    study.add_runs({"x": x, "y": wiggly(x)}, "fine")
    assert error(predict_line(fc.fit(study), dense), wiggly(dense)) < 0.01


def test_full_bayes_samples_the_posterior_of_length_scale_and_nugget(tmp_path):
    x = np.random.default_rng(0).random(14)
    study = line_study(coarse_x=[], fine=lambda x: np.sin(9 * x) + 0.2 * np.sin(300 * x), fine_x=x)
    with said():
        fit = fc.fit(study, "full_bayes", covariance="matern32", beliefs=fc.Beliefs(terms=[]), draws=600, chains=2)
    y, contrasts = study.runs("fine")["y"].to_numpy(), np.linalg.svd(np.ones((14, 1)))[0][:, 1:]
    # By quadrature: the inverse length scale in half ranges is exponential, and the nugget's log is uniform.
    log_scales, log_nuggets = np.meshgrid(np.linspace(-4, 5, 60), np.linspace(np.log(1e-9), np.log(100), 60))
    density = -0.5 / np.exp(log_scales) - log_scales
    for i in np.ndindex(density.shape):
        whole = kernels.Matern(np.exp(log_scales[i]), nu=1.5)(x[:, None]) + np.exp(log_nuggets[i]) * np.eye(14)
        covariance, z = contrasts.T @ whole @ contrasts, contrasts.T @ y
        density[i] -= (np.linalg.slogdet(covariance)[1] + 13 * np.log(z @ np.linalg.solve(covariance, z))) / 2
    weights, draws = np.exp(density - density.max()), fit.idata["posterior"]
    assert np.log(draws["length_scale"]).mean() == pytest.approx(np.average(log_scales, weights=weights), abs=0.1)
    shares = 1 / (1 + np.exp(-log_nuggets))
    assert draws["nugget_share"].mean() == pytest.approx(np.average(shares, weights=weights), abs=0.02)

    dense = np.linspace(0.01, 0.99, 100)
    prediction, functions = predict_line(fit, dense), fit.draw({"x": dense}, 2000).values[..., 0]
    assert coverage(prediction, np.sin(9 * dense) + 0.2 * np.sin(300 * dense)) > 0.9
    assert (functions < prediction["upper"].values).mean() == pytest.approx(0.975, abs=0.01)
    np.testing.assert_allclose(predict_line(fit, x)["mean"], y, atol=1e-5)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(predict_line(fc.load(tmp_path / "fit.nc"), dense)["upper"], prediction["upper"])
