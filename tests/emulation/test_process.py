import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from finecast.emulation.emulator import Memory, emulate
from finecast.emulation.hyperparameters import by_likelihood, by_variogram
from finecast.emulation.kernels import Kernel
from finecast.emulation.learning import Form
from finecast.emulation.process import Process
from finecast.emulation.trends import CoefficientPrior, Terms, select_terms

NAMES = ["a", "b", "c"]
TERMS = Terms.parse(["a", "b^2", "a:c^3"], NAMES)
WEIGHTS = np.array([2.0, 0.7, 1.3])
FAMILIES = st.sampled_from(["gaussian", "matern52"])


def example(seed, family, runs=25, **options):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (runs, 3))
    y = np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, 0.05, runs)
    process = Process(
        x, y, TERMS, CoefficientPrior.flat(TERMS), Kernel(family, WEIGHTS, 0.01), **{"noisy": False} | options
    )
    return process, rng.uniform(-1, 1, (6, 3))


def scikit_kernel(family):
    smooth = kernels.RBF(1 / WEIGHTS) if family == "gaussian" else kernels.Matern(1 / WEIGHTS, nu=2.5)
    return smooth + kernels.WhiteKernel(0.01)


@given(seed=st.integers(0, 1000), family=FAMILIES, lean=st.booleans())
def test_moments_are_universal_kriging(seed, family, lean):
    process, points = example(seed, family, lean=lean)
    kernel, basis = scikit_kernel(family), TERMS.basis(process.x)
    system = np.block([[kernel(process.x), basis], [basis.T, np.zeros((4, 4))]])
    cross = np.hstack([kernel(points, process.x), TERMS.basis(points)])
    solved = np.linalg.solve(system, np.r_[process.y, np.zeros(4)])
    expected = (kernel(points) - cross @ np.linalg.solve(system, cross.T)) * (process.y @ solved[:25]) / 21
    mean, variance, _ = process.evaluate(points)
    np.testing.assert_allclose(mean, cross @ solved, atol=1e-8)
    widening = process._widening(mean)[0]
    assert widening > 1
    np.testing.assert_allclose(process.covariance(points, points) / widening, expected, atol=1e-8)
    np.testing.assert_allclose(variance / widening, np.diag(expected), atol=1e-8)


def test_known_coefficients_leave_an_ordinary_gaussian_process():
    process, points = example(0, "matern52")
    known = CoefficientPrior(np.zeros(4), np.full(4, 1e16))
    ours = Process(process.x, process.y, TERMS, known, process.kernel, False)
    mean, sd = (
        GaussianProcessRegressor(scikit_kernel("matern52"), optimizer=None).fit(ours.x, ours.y).predict(points, True)
    )
    np.testing.assert_allclose(ours.evaluate(points)[0], mean, atol=1e-6)
    ratio = ours.evaluate(points)[1] / sd**2
    assert np.ptp(ratio) < 1e-5 * ratio[0]


@given(seed=st.integers(0, 1000), family=FAMILIES)
def test_gradient_and_held_out_means(seed, family):
    process, points = example(seed, family)
    numeric = approx_fprime(points[0], lambda x: process.evaluate(x[None])[0][0])
    np.testing.assert_allclose(process.evaluate(points)[2][0], numeric, atol=1e-4)
    without = Process(process.x[1:], process.y[1:], TERMS, process.prior, process.kernel, False)
    assert process.held_out()[0][0] == pytest.approx(without.evaluate(process.x[:1])[0][0])


@pytest.mark.parametrize("noisy", [False, True])
def test_only_a_deterministic_simulator_is_reproduced(noisy):
    process, _ = example(0, "gaussian", noisy=noisy)
    mean, variance, _ = process.evaluate(process.x)
    assert np.allclose(mean, process.y) != noisy and (variance.max() < 1e-10) != noisy


@pytest.mark.parametrize(
    ("estimator", "truth", "tolerance"),
    [
        (lambda *given: by_likelihood(*given).kernel, kernels.Matern(0.2, nu=2.5), 0.2),
        (by_variogram, kernels.RBF(0.2), 0.25),
    ],
)
def test_a_known_correlation_and_nugget_are_recovered(estimator, truth, tolerance):
    found = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (350, 2))
        y = np.linalg.cholesky(truth(x) + 0.2 * np.eye(350)) @ rng.standard_normal(350)
        kernel = estimator(x, np.ones((350, 1)), y, np.arange(2))
        found.append([kernel(np.zeros((1, 2)), np.array([[0.2, 0]])).item(), kernel.nugget])
    np.testing.assert_allclose(np.median(found, axis=0), [truth([[0, 0]], [[0.2, 0]]).item(), 0.2], rtol=2 * tolerance)


@pytest.mark.parametrize("inputs", [8, 60])
def test_stepwise_selection_finds_a_planted_trend(inputs):
    rng, names = np.random.default_rng(1), [f"x{i}" for i in range(inputs)]
    x = rng.uniform(-1, 1, (300, inputs))
    y = 2 * x[:, 1] + x[:, 4] ** 2 + x[:, 1] * x[:, 4] + rng.normal(0, 0.1, 300)
    assert select_terms(x, y, np.arange(inputs)).labels(names) == ["x1", "x4^2", "x1:x4"]
    assert len(select_terms(x, rng.normal(size=300), np.arange(inputs))) == 0


def test_labels_parse_back_whatever_the_names():
    names = ["a:b", "r0", "x^2"]
    terms = Terms.of([[(0, 1)], [(1, 2), (2, 1)], [(1, 1)]])
    assert Terms.parse(terms.labels(names), names).labels(names) == ["`a:b`", "`r0`^2:`x^2`", "`r0`"]


@pytest.mark.parametrize(("runs", "residual"), [(15, "likelihood"), (150, "likelihood"), (150, "variogram")])
def test_intervals_hold_over_repeated_designs(runs, residual):
    def simulator(x):
        return np.c_[np.sin(3 * x[:, 0]) * x[:, 1] + x[:, 2], np.exp(x @ [1, 0.5, 0.2]), np.abs(x[:, 0] - x[:, 1])]

    covered = []
    for seed in range(6):
        x, points = np.split(np.random.default_rng(seed).uniform(-1, 1, (runs + 200, 3)), [runs])
        emulator, _ = emulate(x, simulator(x), [Form(np.arange(3), residual=residual)] * 3, runs, Memory(), "")
        mean, variance, _ = emulator.evaluate(points)
        covered.append(np.abs(mean - simulator(points)) < 1.96 * np.sqrt(variance))
    assert 0.9 < np.mean(covered) < 0.995
