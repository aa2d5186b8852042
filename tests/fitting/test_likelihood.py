import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import approx_fprime

import finecast as fc
from examples import box_study
from finecast.fitting.link.chain import Chain, Posterior
from finecast.fitting.link.components import COMPONENTS
from finecast.fitting.link.likelihood import Likelihood, log_density
from finecast.fitting.link.prior import VariancePrior

LINKED = fc.fit(box_study(fine=7, paired=False)).linked


@given(seed=st.integers(0, 10**6), runs=st.integers(1, 9), spare=st.integers(0, 3))
def test_density_and_gradients_match_scipy(seed, runs, spare):
    rng, size = np.random.default_rng(seed), runs + spare
    roots = rng.normal(size=(4, size, size))
    base, *parts = roots @ roots.mT + np.eye(size)
    theta, data, lower = rng.lognormal(size=3), rng.normal(size=size), np.tril_indices(size)

    def dense(values):
        covariance = (base + np.tensordot(values[:3], parts, 1))[:runs, :runs]
        return stats.multivariate_normal.logpdf(values[3 : 3 + runs], cov=covariance)

    packed = np.ascontiguousarray(np.array(parts)[None][..., *lower])
    density, by_theta, by_data = log_density(theta[None], data[None], packed, base[lower][None], np.array([runs]))
    assert density[0] == pytest.approx(dense(np.r_[theta, data]))
    np.testing.assert_allclose(np.r_[by_theta[0], by_data[0]], approx_fprime(np.r_[theta, data], dense), atol=1e-5)


@pytest.mark.parametrize("name", COMPONENTS)
def test_every_component_is_a_covariance(name):
    at = LINKED.evidence.differences[1].reference
    covariance = COMPONENTS[name].covariance(at, at)
    np.testing.assert_allclose(np.diag(covariance), COMPONENTS[name].paired(at, at))
    sides = LINKED.evidence.differences[1].runs.either_side
    np.testing.assert_allclose(np.diag(COMPONENTS[name].covariance(*sides)), COMPONENTS[name].paired(*sides))
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-12)
    assert np.linalg.eigvalsh(covariance)[0] > -1e-10


def test_the_chain_has_the_gradient_of_its_energy():
    prior = LINKED.prior
    grouped = VariancePrior(prior.components, prior.median, prior.pooled, prior.own_sd, np.array([0, 1, 0]))
    posterior = Posterior(grouped, Likelihood.of(LINKED.evidence.differences, 7, 7))
    position = np.random.default_rng(0).normal(size=posterior.size) / 2
    numeric = approx_fprime(position, lambda at: posterior.energy(at)[0], 1e-6)
    np.testing.assert_allclose(posterior.energy(position)[1], numeric, atol=1e-3)


def test_the_chain_finds_a_posterior_known_by_quadrature():
    data = np.array([0.3, -1.2, 0.8, 2.0, -0.4])
    identity = np.eye(5)[np.tril_indices(5)]
    likelihood = Likelihood(identity[None, None], np.zeros((1, 15)), data[None], np.array([5]), np.eye(5)[None])
    prior = VariancePrior(("nugget",), np.array([[0.1]]), np.array([[True]]), np.array([[1.0]]), np.array([0]))
    posterior = Posterior(prior, likelihood)
    draws = np.log([theta.item() for theta, _ in Chain.warmed_up(posterior).run(posterior, 4000)])
    grid = np.linspace(-8, 8, 2000)
    density = stats.norm.pdf(grid, np.log(0.1), np.sqrt(1 + 2.5**2 + 1.5**2 + 1))
    density *= stats.norm.pdf(data[:, None], 0, np.exp(grid / 2)).prod(0)
    mean = np.average(grid, weights=density)
    assert draws.mean() == pytest.approx(mean, abs=0.05)
    assert draws.std() == pytest.approx(np.sqrt(np.average((grid - mean) ** 2, weights=density)), rel=0.1)
