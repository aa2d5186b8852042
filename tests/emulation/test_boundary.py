import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from finecast.emulation.joint import Noise
from finecast.emulation.kernels import Kernel
from finecast.emulation.regimes.boundary import Boundary
from finecast.emulation.regimes.division import Pair
from finecast.emulation.regimes.steps import Steps

KERNEL = Kernel("gaussian", np.array([1.5]), 0.01)
X, SIDES = np.array([[-0.9], [-0.5], [-0.1], [0.4], [0.8]]), np.array([False, False, False, True, True])
AT = np.array([[-0.7], [0.05], [0.2], [0.6]])


def test_chances_and_evidence_match_rejection_sampling():
    boundary = Boundary.through(X, SIDES, KERNEL)
    boundary = Boundary(X, SIDES, boundary.moved, KERNEL, shift=0.3)
    everywhere, rng = np.vstack([X, AT, AT]), np.random.default_rng(0)
    moved, smooth = np.arange(13) >= 9, KERNEL(everywhere, everywhere) + 1
    covariance = smooth * (1 + 0.15 * np.outer(moved, moved)) + 0.01 * np.eye(13)
    above = rng.multivariate_normal(np.zeros(13), covariance, 400_000) > 0
    kept = above[(above[:, :5] == SIDES).all(axis=1)]
    assert boundary.sites.log_evidence == pytest.approx(np.log(len(kept) / len(above)), abs=0.05)
    np.testing.assert_allclose(boundary.chances(AT), kept[:, 5:9].mean(axis=0), atol=0.04)
    np.testing.assert_allclose(boundary.chances(AT, moved=True), kept[:, 9:].mean(axis=0), atol=0.04)
    for side in (False, True):
        expected = [kept[kept[:, 5 + i] == side, 9 + i].mean() for i in (1, 2)]
        np.testing.assert_allclose(boundary.moved_chances(AT[1:3], side), expected, atol=0.04)
    drawn = boundary.draw(AT, Noise(20_000, 4, rng, rng)) < boundary.chances(AT, moved=True)
    assert (drawn[:, 1] & ~drawn[:, 2]).mean() == pytest.approx((kept[:, 10] & ~kept[:, 11]).mean(), abs=0.02)
    assert (drawn[:, 1] & drawn[:, 2]).mean() == pytest.approx((kept[:, 10] & kept[:, 11]).mean(), abs=0.03)


@given(seed=st.integers(0, 1000), height=st.sampled_from([-1.0, 0.7, 3.0]))
def test_a_planted_step_is_found_with_its_height(seed, height):
    x = np.sort(np.random.default_rng(seed).uniform(-1, 1, (40, 1)), axis=0)
    sides = np.arange(40) >= 10 + seed % 20
    steps = Steps.of(
        x, np.sin(3 * x[:, 0]) + height * sides, np.ones((40, 1)), Kernel("gaussian", np.array([2.0]), 1e-4)
    )
    assert len(set(steps.best() == sides)) == 1 and steps.height(sides) == pytest.approx(height, rel=0.05)


def test_a_mixtures_crps_is_its_integral():
    moments, grid = np.array([[[0.0], [0.25]], [[2.0], [1.0]]]), np.linspace(-8, 10, 200_001)
    cdf = 0.7 * stats.norm.cdf(grid, 0, 0.5) + 0.3 * stats.norm.cdf(grid, 2, 1)
    expected = np.trapezoid((cdf - (grid >= 1.2)) ** 2, grid)
    assert Pair((), moments).crps(np.array([1.2]), np.array([0.3])) == pytest.approx(expected, rel=1e-3)
