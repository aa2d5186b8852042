from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import finecast as fc
from examples import DENSE, coverage, predict_line, said

NOISE = 0.2


def mean(x, level):
    return np.sin(6 * x) * (1.3 if level == "fine" else 1)


def noisy_fit(plan, seed=0):
    """`plan` gives each level's points, repeats and sd."""
    study, rng = fc.Study({"x": (0, 1)}), np.random.default_rng(seed)
    for level, (points, repeats, sd) in plan.items():
        x = np.tile(np.linspace(0, 1, points), repeats)
        study.add_runs(pd.DataFrame({"x": x, "y": mean(x, level) + rng.normal(0, sd, len(x))}), level)
    with said():
        return fc.fit(study)


@pytest.mark.parametrize(
    "plan",
    [
        {"fine": (15, 4, NOISE)},
        {"coarse": (25, 1, 0), "fine": (7, 6, NOISE)},
        {"coarse": (25, 3, 2 * NOISE), "fine": (7, 6, NOISE)},
    ],
)
def test_noise_is_kept_apart_from_the_emulators_error(plan):
    fits = [noisy_fit(plan, seed) for seed in range(4)]
    runs, means = ([predict_line(own) for own in each] for each in (fits, map(fc.Fit.without_noise, fits)))
    assert np.mean([own["noise_sd"] for own in runs]) == pytest.approx(NOISE, rel=0.2)
    assert np.mean([fit.summary()["noise_sd"] for fit in fits]) == pytest.approx(NOISE, rel=0.15)
    assert np.mean([own["sd"] for own in means]) < 0.8 * NOISE
    assert np.mean([coverage(own, mean(DENSE, "fine")) for own in means]) > 0.88
    np.testing.assert_allclose(runs[0]["emulator_sd"], means[0]["sd"])
    quiet = fits[0].without_noise().without_tails()
    np.testing.assert_allclose(quiet.draw({"x": DENSE[::30]}, 3000).std("draw")[:, 0], means[0]["sd"][::30], rtol=0.07)


def test_detail_that_repeats_share_is_not_called_noise():
    plan = {"coarse": (41, 1, 0), "fine": (21, 3, 0.02)}
    study = fc.Study({"x": (0, 1)})
    for level, (points, repeats, sd) in plan.items():
        x = np.tile(np.linspace(0, 1, points), repeats)
        rough = 0.3 * np.sin(5000 * x**2) * (level == "fine") + np.random.default_rng(0).normal(0, sd, len(x))
        study.add_runs(pd.DataFrame({"x": x, "y": mean(x, level) + rough}), level)
    with said():
        found = predict_line(fc.fit(study))
    assert found["noise_sd"].mean() < 0.04 and found["emulator_sd"].mean() > 0.15


def test_a_deterministic_fit_has_no_noise():
    fit = noisy_fit({"fine": (12, 2, 0)})
    assert fit.without_noise() is fit and "noise_sd" not in predict_line(fit)


@pytest.mark.parametrize("plan", [{"fine": (6, 3, 0.02)}, {"coarse": (25, 1, 0), "fine": (5, 3, 0.02)}])
def test_leaving_out_drops_a_point_with_its_repeats(plan):
    fit = noisy_fit(plan)
    if fit.linked:
        conditional, own = next(fit.linked.conditionals()), np.arange(15) % 5 == 2
        covariance, values = conditional.covariance[0] + 1e4, conditional.difference.values
        expected = covariance[own][:, ~own] @ np.linalg.solve(covariance[~own][:, ~own], values[~own])
        np.testing.assert_allclose(conditional.held_out_by_point().mean[0, own], expected, atol=1e-4)
    else:
        assert np.ptp(fc.diagnose(fit)["mean"].values.reshape(3, -1), axis=0).max() < 1e-6
        process, own = fit.alone.emulator.processes[0], np.arange(18) % 6 == 2
        rest = replace(process, x=process.x[~own], y=process.y[~own])
        np.testing.assert_allclose(process.held_out()[0][own], rest.expect(process.x[own])[0], atol=1e-6)
