import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from finecast.data.outputs import OutputMap
from finecast.emulation.predictive import Predictive
from finecast.emulation.tails import Tail

UNIT = OutputMap(("y",), ("",), ("",), np.zeros(1), np.ones(1))


@given(seed=st.integers(0, 1000), degrees=st.sampled_from([3, 8, np.inf]), spread=st.floats(0, 3))
def test_mixture_quantiles_invert_the_mixture(seed, degrees, spread):
    rng, p = np.random.default_rng(seed), np.array([0.005, 0.3, 0.975])
    means, sds = spread * rng.normal(size=(20, 4)), rng.lognormal(0, spread, (20, 4))
    quantiles = Predictive(means, sds**2, Tail(degrees, 1.2), UNIT, 0, False).quantiles(p)
    found = stats.t.cdf(quantiles[:, None], degrees, means, 1.2 * sds).mean(axis=1)
    np.testing.assert_allclose(found, np.tile(p[:, None], 4), rtol=1e-3)


def test_crps_of_a_normal():
    z = np.array([0, 0.7, -2, 5])
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)
    found = Predictive(np.zeros((1, 4)), np.full((1, 4), 9.0), Tail(), UNIT, 0, True).crps(3 * z)
    np.testing.assert_allclose(found, 3 * exact, rtol=0.005)


def test_the_tail_recovers_a_known_t():
    errors = 1.5 * stats.t.rvs(4, size=20_000, random_state=0)
    tail = Tail.learn("student", errors, np.ones(len(errors)))
    assert tail.degrees == pytest.approx(4, rel=0.2) and tail.scale == pytest.approx(1.5, rel=0.07)


def test_the_tail_never_narrows_the_interval():
    assert Tail.learn("student", np.full(500, 0.01), np.ones(500)).quantile(0.975) >= 1.959
