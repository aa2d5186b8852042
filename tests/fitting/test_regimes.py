import numpy as np
import pandas as pd
import pytest
import xarray as xr

import finecast as fc
from examples import observed, said

SQUARE = {"u": (-1, 1), "v": (-1, 1)}
POINTS = pd.DataFrame(np.random.default_rng(9).uniform(-1, 1, (400, 2)), columns=["u", "v"])


def high(points, level="fine"):
    return points["u"] + points["v"] > (0.2 if level == "fine" else 0.3)


def runs(points, level="fine"):
    u, v, fine = points["u"], points["v"], level == "fine"
    y = np.sin(3 * u) + v**2 + 1.5 * high(points, level)
    return points.assign(
        y=(1 + 0.2 * fine) * y + 0.1 * fine * np.sin(2 * u + v), smooth=np.cos(2 * u * v) + 0.1 * fine * u
    )


def study_of(coarse, fine, seed=0, simulator=runs):
    study = fc.Study(SQUARE, seed=seed)
    points = study.sample(fine) if fine else POINTS[:0]
    if coarse:
        study.add_runs(simulator(pd.concat([study.sample(coarse, seed=seed + 100), points]), "coarse"), "coarse")
    if fine:
        study.add_runs(simulator(points, "fine"), "fine")
    return study


def fitted(study, **options):
    with said() as messages:
        fit = fc.fit(study, **options)
    assert any("regimes, between which" in message for message in messages)
    return fit


@pytest.fixture(scope="module")
def one_level():
    return fitted(study_of(0, 60))


@pytest.fixture(scope="module")
def two_levels():
    return fitted(study_of(120, 20))


@pytest.mark.parametrize("seed", range(3))
def test_a_jump_halves_the_crps_and_a_smooth_output_is_left_alone(seed):
    study = study_of(0, 60, seed)
    fit = fitted(study)
    mixed, single = (fc.diagnose(each, runs(POINTS)) for each in (fit, fc.fit(study, regimes=False)))
    assert mixed["crps"].sel(output="y") < 0.5 * single["crps"].sel(output="y") and mixed["coverage"][0] > 0.92
    assert "jump: 'y'." in fit.notes[-1] and fit.regimes("smooth") == [fit]
    xr.testing.assert_equal(mixed["upper"].sel(output="smooth"), single["upper"].sel(output="smooth"))


@pytest.mark.parametrize("count", [15, 80])
@pytest.mark.parametrize(
    "function",
    [
        lambda u, v: np.tanh(5 * u) + v,
        lambda u, v: np.maximum(u + v / 2 - 0.3, 0),
        lambda u, v: np.exp(3 * (u + v)),
        lambda u, v: np.sin(7 * u) * np.cos(5 * v),
        lambda u, v: u + 0.3 * np.sin(1e4 * v),
    ],
)
def test_steep_kinked_and_rough_simulators_have_one_regime(function, count):
    fit = fc.fit(study_of(0, count, simulator=lambda points, _: points.assign(y=function(points["u"], points["v"]))))
    assert fit.regimes() == [fit] and (fit.classify(POINTS[:3]) == 1).all(axis=None)


def test_a_limit_among_many_inputs_is_not_a_jump():
    study = fc.Study({f"x{i}": (-1, 1) for i in range(12)}, seed=1)
    x = (points := study.sample(300)).to_numpy()
    study.add_runs(points.assign(y=np.minimum(np.sin(2 * x).sum(axis=1) + 2 * x[:, 0] * x[:, 1], -1)), "fine")
    assert not fc.fit(study).splits


def test_runs_and_points_are_classified(one_level):
    low, upper = one_level.regimes()
    assert not high(one_level.inputs.frame(low.fine_runs.points)).any()
    assert high(one_level.inputs.frame(upper.fine_runs.points)).all()
    chances = one_level.classify(POINTS)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert ((chances[1] - high(POINTS)) ** 2).mean() < 0.03


@pytest.mark.parametrize("name", ["one_level", "two_levels"])
def test_runs_are_reproduced_and_draws_follow_the_mixture(name, request):
    fit = request.getfixturevalue(name)
    made = fit.fine_runs.to_frame(fit.inputs)
    np.testing.assert_allclose(fit.predict(made)["upper"], made[["y", "smooth"]], atol=1e-3)
    chances = fit.classify(POINTS)[1]
    doubtful = POINTS.loc[(chances - 0.5).abs().nsmallest(5).index]
    draws, prediction = fit.draw(doubtful, 4000).sel(output="y"), fit.predict(doubtful, prob=0.8).sel(output="y")
    np.testing.assert_allclose((draws > prediction["mean"]).mean("draw"), chances[doubtful.index], atol=0.05)
    np.testing.assert_allclose((draws < prediction["upper"]).mean("draw"), 0.9, atol=0.03)
    assert (abs(draws - prediction["mean"]) < 0.2).mean() < 0.02


def test_a_chain_keeps_the_mixture(two_levels):
    chained, points = fc.chain(two_levels, {"same": lambda run: run["y"]}), POINTS[:60]
    ours, theirs = chained.predict(points, prob=0.8).isel(output=0), two_levels.predict(points, prob=0.8).isel(output=0)
    for end in ("lower", "upper"):
        assert np.median(abs(ours[end] - theirs[end]) / (theirs["upper"] - theirs["lower"])) < 0.1


def test_a_log_outputs_moments_are_those_of_its_draws():
    study = fc.Study(SQUARE, pd.DataFrame({"name": ["y"], "transform": "log"}))
    study.add_runs(runs(study.sample(60)).assign(y=lambda table: np.exp(2 * table["y"])), "fine", outputs="y")
    fit = fitted(study)
    at = POINTS.loc[(fit.classify(POINTS)[1] - 0.1).abs().nsmallest(4).index]
    prediction, draws = fit.predict(at), fit.draw(at, 50_000)
    np.testing.assert_allclose(prediction["mean"], draws.mean("draw"), rtol=0.03)
    np.testing.assert_allclose(prediction["sd"], draws.std("draw"), rtol=0.05)


@pytest.mark.parametrize("count", [50, 150])
def test_parallel_jumps_are_cut_one_at_a_time(count):
    def simulator(points, _):
        return points.assign(y=2.0 * np.digitize(points["u"], [-0.3, 0.4]) + points["v"] / 2)

    fit = fitted(study_of(0, count, simulator=simulator))
    assert [np.ptp(regime.fine_runs.values) < 1 for regime in fit.regimes()] == [True] * 3


def test_a_forecast_has_the_jump_and_its_band_holds():
    fit = fitted(study_of(0, 50, simulator=lambda points, _: points.assign(y=points["v"] / 10 + high(points))))
    found = fc.forecast(fit, at=[0.2, 0.5, 0.8], draws=200, points=1024).isel(output=0)
    assert np.ptp(found["predictive"].values) < 1e-3
    assert found["lower"][1] < 1 - 1.8**2 / 8 < found["upper"][1] < found["lower"][1] + 0.15


def test_the_fine_boundary_may_lie_away_from_the_coarse_one(two_levels):
    single, coarse = fc.fit(study_of(120, 20), regimes=False), runs(POINTS, "coarse")
    without, given = (fc.diagnose(two_levels, runs(POINTS), coarse=own).sel(output="y") for own in (None, coarse))
    assert without["crps"] < 0.6 * fc.diagnose(single, runs(POINTS))["crps"].sel(output="y")
    assert min(without["coverage"], given["coverage"]) > 0.93 and given["crps"] < without["crps"]
    assert fc.diagnose(two_levels)["coverage"].min() >= 0.9


def test_a_jump_that_the_coarse_simulator_lacks():
    def simulator(points, level):
        return points.assign(y=np.sin(5 * points["u"]) * points["v"] + (level == "fine") * (points["u"] > 0.1))

    study = study_of(80, 30, simulator=simulator)
    mixed, single = (
        fc.diagnose(fit, simulator(POINTS, "fine")) for fit in (fitted(study), fc.fit(study, regimes=False))
    )
    assert mixed["crps"] < 0.5 * single["crps"] and mixed["coverage"] > 0.93


def test_three_regimes_of_constants():
    def simulator(points, _):
        return points.assign(y=(points["u"] > -0.2) * np.where(points["v"] > 0, 4.0, 1.0))

    fit, at = fitted(study_of(0, 60, simulator=simulator)), pd.DataFrame({"u": [-0.8, 0.6, 0.6], "v": [0, -0.7, 0.7]})
    assert "in 3 regimes" in repr(fit)
    order = np.argsort([regime.fine_runs.values[0, 0] for regime in fit.regimes()])
    np.testing.assert_allclose(fit.classify(at)[order], np.eye(3), atol=0.05)
    np.testing.assert_allclose(fit.predict(at, prob=0.9)["upper"][:, 0], [0, 1, 4], atol=1e-4)


def test_with_no_fine_runs_each_regime_has_its_prior():
    fit = fitted(study_of(80, 0))
    assert fc.diagnose(fit, runs(POINTS))["coverage"].min() == 1 and fc.diagnose(fit)["verdict"][0] == "prior"


def test_a_field_has_patterns_of_its_own_in_each_regime():
    def simulator(inputs, level):
        u, v, s = inputs["u"], inputs["v"], xr.DataArray(np.linspace(0, 1, 100), dims="s")
        return {"roll": np.sin((2 if u + v > 0.2 else 1) * np.pi * s + v / 3) * (2 + u)}

    study = fc.Study(SQUARE)
    study.run(simulator, study.sample(50), "fine")
    test = fc.Study(SQUARE).run(simulator, POINTS[:60], "fine")
    mixed, single = (fc.diagnose(fit, test) for fit in (fitted(study), fc.fit(study, regimes=False)))
    assert mixed["crps"].mean() < 0.5 * single["crps"].mean() and mixed["coverage"].mean() > 0.93


def test_later_stages_take_a_mixture(two_levels, tmp_path):
    truth = runs(pd.DataFrame({"u": [0.6], "v": [0.3]}))
    seen = observed(dict(truth[["y", "smooth"]].iloc[0]), 0.03)
    match = fc.history_match(two_levels, seen)
    assert match.keeps(truth).item() and match.volume < 0.2
    assert len(fc.design(two_levels, 2)) == 2
    page = fc.report(two_levels, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "fall into 2 regimes" in page and "each regime of y" in page and "each regime of smooth" not in page
    match.save(tmp_path / "match.nc")
    loaded = fc.load(tmp_path / "match.nc").wave.fit
    xr.testing.assert_allclose(loaded.predict(POINTS[:9]), two_levels.predict(POINTS[:9]))


def test_full_bayes_samples_each_regime(tmp_path):
    fit = fitted(study_of(0, 30), method="full_bayes", outputs="y", draws=50, tune=50, chains=1)
    fit.save(tmp_path / "fit.nc")
    loaded = fc.load(tmp_path / "fit.nc")
    for ours, theirs in zip(fit.regimes(), loaded.regimes(), strict=True):
        xr.testing.assert_equal(*(each.idata["posterior"]["length_scale"] for each in (ours, theirs)))
    assert fc.diagnose(loaded, runs(POINTS))["coverage"] > 0.93
