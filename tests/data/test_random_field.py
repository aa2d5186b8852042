import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.gaussian_process.kernels import RBF, Matern

import finecast as fc

KERNELS = {
    "exponential": lambda scale: Matern(scale, nu=0.5),
    "matern": lambda scale: Matern(scale, nu=1.5),
    "gaussian": RBF,
}


def dense(field):
    """The covariance between all the cells, from scikit-learn."""
    centres = (np.indices(field.shape).reshape(len(field.shape), -1).T + 0.5) * field.extent / field.shape
    return field.sd**2 * KERNELS[field.covariance](field.length_scale)(centres)


def test_eigenvalues_match_the_exponential_covariances_closed_form():
    scale, length = 0.6, 2.0

    def equation(w):
        return (scale**2 * w**2 - 1) * np.sin(w * length) - 2 * scale * w * np.cos(w * length)

    roots = np.array([brentq(equation, (k + 1e-9) * np.pi / length, (k + 1) * np.pi / length) for k in range(20)])
    expected = 1.5**2 * 2 * scale / (1 + (scale * roots) ** 2)
    field = fc.RandomField(4000, length_scale=scale, sd=1.5, terms=20, extent=length)
    np.testing.assert_allclose(field.eigenvalues, expected, rtol=1e-4)
    assert field.explained == pytest.approx(expected.sum() / (1.5**2 * length), rel=1e-5)


@given(st.lists(st.integers(2, 9), min_size=1, max_size=3), st.sampled_from(list(KERNELS)), st.floats(0.1, 1))
def test_modes_are_those_of_the_dense_covariance(shape, covariance, scale):
    terms, scales = min(np.prod(shape), 6), scale * np.array([1, 0.6, 1.5])[: len(shape)]
    field = fc.RandomField(shape, covariance, scales, sd=2, terms=terms, mean=3)
    expected = np.linalg.eigvalsh(dense(field))[::-1][:terms]
    np.testing.assert_allclose(field.eigenvalues * np.prod(shape), expected, rtol=1e-4, atol=1e-9)
    modes = (field.realise(np.eye(terms)) - 3).reshape(terms, -1)
    np.testing.assert_allclose(modes @ dense(field), modes * expected[:, None], atol=1e-4 * expected[0] ** 1.5)
    np.testing.assert_allclose((modes**2).sum(axis=1), expected, rtol=1e-4, atol=1e-9)


def test_many_modes_of_a_square_agree_with_the_dense_ones():
    field = fc.RandomField((40, 40), terms=30)
    np.testing.assert_allclose(field.eigenvalues * 1600, np.linalg.eigvalsh(dense(field))[::-1][:30], rtol=1e-3)


@pytest.mark.parametrize("covariance", KERNELS)
def test_with_the_omitted_modes_a_field_has_the_whole_covariance(covariance):
    field = fc.RandomField((6, 5), covariance, (0.7, 0.3), sd=2, terms=3)
    xi = np.random.default_rng(0).standard_normal((4000, 3))
    whole, kept = field.realise(xi, seed=1), field.realise(np.eye(3)).reshape(3, -1)
    omitted = whole.reshape(len(xi), -1) - xi @ kept
    expected = dense(field) - kept.T @ kept
    np.testing.assert_allclose(np.cov(omitted.T), expected, atol=0.1 * expected.max())
    np.testing.assert_allclose(field.project(whole[:5]), xi[:5], atol=1e-4)


def test_a_coarse_grid_sees_the_same_field():
    field = fc.RandomField((12, 20), terms=8, mean=np.linspace(0, 1, 240).reshape(12, 20), name="k")
    xi = fc.Study(field.inputs | {"other": (0, 1)}).sample(1).iloc[0]
    fine = field.realise(dict(xi), seed=3)
    np.testing.assert_allclose(field.realise(xi, (3, 4), seed=3), fine.reshape(3, 4, 4, 5).mean(axis=(1, 3)))
    assert field.realise(xi, (5, 7), seed=3).mean() == pytest.approx(fine.mean())
    pd.testing.assert_series_equal(field.project(np.exp(fine), logged=False), xi[:8].rename(None), atol=1e-4)


@pytest.mark.parametrize("covariance", KERNELS)
def test_a_coefficient_means_the_same_when_rounding_or_the_number_of_terms_differs(covariance):
    xi, first = np.random.default_rng(0).standard_normal(14), fc.RandomField((30, 30), covariance, 0.3, terms=14)
    nearly = fc.RandomField((30, 30), covariance, (0.3, 0.3 + 1e-14), terms=25)
    np.testing.assert_allclose(nearly.realise(np.pad(xi, (0, 11))), first.realise(xi), atol=0.02)


def test_mistakes_are_named():
    field = fc.RandomField((4, 5), terms=3)
    for call, message in (
        (lambda: field.project(np.ones((5, 4))), r"shape \(4, 5\).*\(5, 4\)"),
        (lambda: field.project(np.eye(4, 5), logged=False), r"positive, but its cell \(0, 1\) is 0"),
        (lambda: field.realise([1, 2]), "xi must hold 3"),
        (lambda: field.realise({"xi1": 0, "xi2": 0}), "'xi3'"),
        (lambda: field.realise([0, 0, 0], shape=7), "2 axes"),
        (lambda: fc.RandomField((4, 5), terms=21), "terms"),
        (lambda: fc.RandomField((4, 5), length_scale=(1, 2, 3)), "length_scale"),
        (lambda: fc.RandomField((4, 5), sd=-1), "sd must"),
        (lambda: fc.RandomField((4, 5), mean=np.ones(5)), "mean must"),
        (lambda: fc.RandomField((4, 5), "spherical"), "covariance"),
        (lambda: fc.RandomField((10**4, 10**4)), "limit"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
