"""Where the coarse simulator has not been run, its emulator's error must reach the fine one by every route."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import finecast as fc
from examples import said

CUBE = dict.fromkeys("abc", (0, 1))


def cube(n, seed):
    return fc.Study(CUBE, seed=seed).sample(n)


def wavy(p):
    return np.sin(9 * p["a"] + 5 * p["b"] * p["c"]) + np.cos(8 * p["b"] + 3 * p["c"])


def fitted(coarse, fine, coarse_runs, fine_runs, **options):
    """`coarse` and `fine` give each output as a function of the points."""
    study, points = fc.Study(CUBE), cube(fine_runs, 1)
    with said():
        study.add_runs(pd.concat([cube(coarse_runs, 0), points], ignore_index=True).assign(**coarse), "coarse")
        study.add_runs(points.assign(**fine), "fine")
        return fc.fit(study, **options)


POINTS = cube(400, 2)


def test_through_another_output():
    coarse = {"y": lambda p: np.exp(p["a"]) + np.sin(2 * p["b"]), "z": wavy}
    fine = {"y": lambda p: coarse["y"](p) + 0.2 * wavy(p), "z": wavy}
    fit, test = fitted(coarse, fine, 40, 15), POINTS.assign(**fine)
    for known in (None, POINTS.assign(y=coarse["y"])):
        assert fc.diagnose(fit, test, coarse=known)["coverage"].sel(output="y") > 0.9
    assert fit.predict(POINTS, POINTS.assign(z=wavy))["sd"].sel(output="y").mean() < 0.01


def test_most_where_the_link_is_steep():
    fine = {"y": lambda p: wavy(p) * (0.2 + 3 * p["a"] ** 3)}
    fit, steep, flat = fitted({"y": wavy}, fine, 30, 25), POINTS[POINTS["a"] > 0.8], POINTS[POINTS["a"] < 0.2]
    assert fc.diagnose(fit, steep.assign(**fine))["coverage"] > 0.9
    assert fit.predict(steep)["sd"].mean() > 3 * fit.predict(flat)["sd"].mean()


def test_with_the_sign_of_the_multiplier():
    coarse = {"y": wavy, "z": lambda p: wavy(p) + p["a"]}
    draws = fitted(coarse, {"y": wavy, "z": lambda p: -coarse["z"](p)}, 40, 15).draw(POINTS[:20], 500)
    assert xr.corr(draws.sel(output="y"), draws.sel(output="z"), "draw").mean() < -0.8


@pytest.mark.parametrize("link", ["auto", "terms"])
def test_when_half_the_coarse_values_are_missing(link):
    gappy = {"y": lambda p: wavy(p).where((p.index % 2 == 1) | (p.index >= 84))}
    scores = fc.diagnose(fitted(gappy, {"y": wavy}, 84, 12, link=link), POINTS.assign(y=wavy))
    assert scores["coverage"] > 0.9 and scores["sd"].mean() < 2 * scores["rmse"]


def test_many_points_are_drawn_as_smooth_functions_in_any_order():
    fit, steps = fitted({"y": wavy}, {"y": lambda p: 2 * wavy(p) + p["a"]}, 60, 12), np.linspace(0, 1, 600)
    sweeps = pd.DataFrame({"a": np.repeat(steps, 2), "b": np.tile([0.2, 0.8], 600), "c": 0.5})
    among_many = fit.draw(pd.concat([sweeps, sweeps[:5]]), 400).values[..., 0]
    np.testing.assert_array_equal(among_many[:, :5], among_many[:, -5:])
    alone = fit.draw(sweeps[1::2], 400).values[..., 0]
    assert among_many[:, 1:1200:2].mean(axis=1).std() == pytest.approx(alone.mean(axis=1).std(), rel=0.2)
