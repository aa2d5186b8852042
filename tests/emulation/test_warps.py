import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import finecast as fc
from examples import coverage, error
from finecast.emulation.learning import NO_TERMS, Lesson
from finecast.emulation.likelihood import Restricted
from finecast.emulation.newton import Search, State
from finecast.emulation.parameters import untrained

SQUARE = dict.fromkeys("uvw", (-1, 1))


def somewhere(seed, family, warped):
    """A random state of a search over 25 runs, of whose four inputs the second is not free."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (25, 4))
    y = np.sin(3 * x @ rng.normal(size=4) / 2)
    posterior = Restricted.of(untrained(family, 4, np.array([0, 2, 3])), x, np.ones((25, 1)), y)
    search = Search(posterior, np.array(warped, dtype=int))
    own = posterior.parameters.start + rng.normal(0, 0.5, 4)
    return State(search, np.append(rng.normal(0, search.warp_sds), own)), x, y


ANY = st.integers(0, 1000), st.sampled_from(["matern52", "gaussian"]), st.sampled_from([[], [1], [0, 2], [0, 1, 2]])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(*ANY)
def test_the_gradient_is_that_of_the_loss(seed, family, warped):
    state = somewhere(seed, family, warped)[0]
    numeric = approx_fprime(state.position, lambda position: State(state.search, position).loss, 1e-7)
    np.testing.assert_allclose(state.gradient, numeric, rtol=1e-3, atol=1e-3)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(*ANY)
def test_the_kernel_that_is_kept_is_the_one_that_was_scored(seed, family, warped):
    state, x, y = somewhere(seed, family, warped)
    np.testing.assert_allclose(state.kernel(x, x), state.signal, atol=1e-10)
    process, at = Lesson(NO_TERMS, NO_TERMS, state.kernel).process(x, y), np.array([0.3, -0.2, 1.2, -0.7])
    numeric = approx_fprime(at, lambda point: process.evaluate(point[None])[0].item(), 1e-7)
    np.testing.assert_allclose(process.evaluate(at[None])[2][0], numeric, atol=1e-4)


def test_newtons_method_finds_the_mode_that_l_bfgs_finds():
    for seed in range(5):
        state, x, y = somewhere(seed, "matern52", [])
        posterior = state.search.posterior
        other = Restricted.of(posterior.mode(), x, np.ones((25, 1)), y)
        assert state.search.mode().loss < posterior.loss(other.parameters.start)[0] + 1


@pytest.mark.parametrize(
    ("function", "gain"),
    [
        pytest.param(lambda u, v, w: np.sin(3 * u + 2.5 * v - w) + 0.3 * w, 2, id="oblique"),
        pytest.param(lambda u, v, w: np.exp(1.5 * u) * np.tanh(2 * v + w), 1.1, id="growing"),
    ],
)
def test_a_warp_beats_a_stationary_kernel_and_its_intervals_hold(function, gain):
    points, errors, covered = fc.Study(SQUARE, seed=99).sample(300), [], []
    truth = function(*points.to_numpy().T)
    for seed in range(5):
        study = fc.Study(SQUARE, seed=seed)
        runs = study.sample(50)
        study.add_runs(runs.assign(y=function(*runs.to_numpy().T)), "fine")
        fits = [fc.fit(study, covariance=own, regimes=False) for own in ("auto", "matern52")]
        assert fits[0].summary()["warped"].all() and not fits[1].summary()["warped"].any()
        predictions = [fit.predict(points).sel(output="y") for fit in fits]
        errors.append([error(own, truth) for own in predictions])
        covered.append(coverage(predictions[0], truth))
    warped, stationary = np.mean(errors, axis=0)
    assert warped < stationary / gain and np.mean(covered) > 0.9


def test_intervals_hold_for_a_very_smooth_output_from_few_random_runs():
    covered = []
    for seed in range(6):
        rng, study = np.random.default_rng(seed), fc.Study(dict.fromkeys("uv", (-1, 1)))
        (u, v), (at_u, at_v) = rng.uniform(-1, 1, (22, 2)).T, rng.uniform(-1, 1, (300, 2)).T
        study.add_runs({"u": u, "v": v, "y": np.exp(u) + u * v**2}, "fine")
        prediction = fc.fit(study, regimes=False).predict({"u": at_u, "v": at_v}).sel(output="y")
        covered.append(coverage(prediction, np.exp(at_u) + at_u * at_v**2))
    assert np.mean(covered) > 0.93


def test_the_nugget_is_a_share_of_what_the_trend_leaves():
    study = fc.Study(SQUARE)
    runs = study.sample(80)
    study.add_runs(runs.assign(y=10 * runs["u"] + np.random.default_rng(0).normal(0, 0.1, 80)), "fine")
    assert fc.fit(study).summary()["nugget_share"].item() > 0.7
