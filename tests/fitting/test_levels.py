from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import finecast as fc
from examples import BOX, LEVELS, box_points, box_study, ladder_simulator, ladder_study, observed, said

POINTS = box_points(200, 7)
TEST = POINTS.assign(**ladder_simulator(POINTS, "fine"))


@pytest.fixture(scope="module")
def study():
    return ladder_study()


@pytest.fixture(scope="module")
def fit(study):
    return fc.fit(study)


def scores(fit, test=TEST):
    found = fc.diagnose(fit, test)
    return found["nrmse"].mean().item(), found["coverage"].mean().item()


def test_three_levels_beat_any_two_at_equal_cost():
    fit, costs = fc.fit(ladder_study(ours := (100, 25, 4))), np.array([1, 20, 200])
    error, coverage = scores(fit)
    assert coverage > 0.9 and "100 coarse, 25 medium and 4 fine runs" in fit.description
    for counts in [(200, 0, 6), (0, 30, 4), (0, 40, 3), (100, 65, 0)]:
        rival = fc.fit(ladder_study(counts), levels=compress(LEVELS, counts))
        assert costs @ counts == costs @ ours and error < scores(rival)[0], counts


def test_each_level_reproduces_its_runs(study, fit):
    for own in (fit, fc.fit(study, levels=LEVELS[:2]), fc.fit(study, levels="coarse")):
        runs = study.runs(own.levels[-1])
        found = own.predict(runs)
        np.testing.assert_allclose(found["mean"], runs[["p", "q"]], atol=1e-5)
        assert found["sd"].max() < 1e-3


def test_the_middle_emulator_is_the_fit_of_the_lower_levels(study, fit):
    lower, middle = fc.fit(study, levels=LEVELS[:2]).without_tails(), fit.linked.evidence.coarse
    x, expected = fit.inputs.encode(POINTS[:6].to_numpy()), lower.predict(POINTS[:6])
    mean, variance, _ = middle.evaluate(x)
    np.testing.assert_allclose(mean * fit.output_map.scale + fit.output_map.centre, expected["mean"], rtol=1e-6)
    sd = np.sqrt(variance[:, 0])
    covariance = middle.covariance(0, x, x[:4], (sd, sd[:4]))
    np.testing.assert_allclose(np.diag(covariance), variance[:4, 0], rtol=1e-5)
    drawn = np.corrcoef(lower.draw(POINTS[:6], 20_000).sel(output="p").T)
    np.testing.assert_allclose(covariance / np.outer(sd, sd[:4]), drawn[:, :4], atol=0.03)


def test_draws_have_the_predicted_spread_and_survive_saving(fit, tmp_path):
    plain = fit.without_tails()
    np.testing.assert_allclose(plain.draw(POINTS[:5], 4000).std("draw"), plain.predict(POINTS[:5])["sd"], rtol=0.06)
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(fc.load(tmp_path / "fit.nc").predict(POINTS), fit.predict(POINTS))


def test_values_at_the_points_must_name_their_level(fit):
    medium = POINTS.assign(**ladder_simulator(POINTS, "medium"))
    assert fc.diagnose(fit, TEST, coarse={"medium": medium})["nrmse"].mean() < scores(fit)[0]
    for given in (medium, {"coarse": medium}):
        with pytest.raises(fc.DataError, match="must name the one next below 'fine'"):
            fit.predict(POINTS, coarse=given)


def test_a_design_and_a_match(fit):
    assert fc.score_design(fit, fc.design(fit, 3, effort=0.2)) < fc.score_design(fit, POINTS[:3])
    match = fc.history_match(fit, observed(dict(TEST.loc[0, ["p", "q"]]), 0.05))
    assert match.keeps(POINTS[:1]).all() and match.keeps(POINTS).mean() < 0.2


def test_an_empty_level_is_left_out():
    study = ladder_study((40, 0, 5))
    with said() as messages:
        fit = fc.fit(study)
    assert "'medium' is left out" in messages[0]
    xr.testing.assert_allclose(fit.predict(POINTS), fc.fit(study, levels=LEVELS[::2]).predict(POINTS))


def test_an_output_that_the_middle_level_lacks_is_linked_past_it():
    def simulator(inputs, level):
        return {name: own for name, own in ladder_simulator(inputs, level).items() if (name, level) != ("q", "medium")}

    study = ladder_study((70, 25, 8), simulator)
    with said() as messages:
        fit = fc.fit(study)
    assert "lower level than 'medium'" in messages[0]
    ours, two = (fc.diagnose(own, TEST).sel(output="q") for own in (fit, fc.fit(study, levels=LEVELS[::2])))
    assert ours["nrmse"] < 1.3 * two["nrmse"] and ours["coverage"] > 0.85
    given = fit.predict(POINTS, coarse={"medium": TEST.assign(q=99.0)})
    assert np.abs(given["mean"].sel(output="q") - TEST["q"].to_numpy()).max() < 2
    assert np.isfinite(fit.draw(POINTS[:3], 5)).all()


def test_four_levels_with_runs_that_are_not_nested():
    def simulator(inputs, level):
        return {"y": np.sin(5 * inputs["x"]) * (1 + int(level) / 5) + int(level) * inputs["x"] ** 2 / 3}

    study, x = fc.Study({"x": (0, 1)}, levels=["0", "1", "2", "3"]), pd.DataFrame({"x": np.linspace(0, 1, 50)})
    for level, count in zip(study.levels, (25, 12, 7, 5), strict=True):
        study.run(simulator, study.sample(count), level, workers=1)
    error, coverage = scores(fc.fit(study), x.assign(**simulator(x, "3")))
    assert error < 0.05 and coverage > 0.9


def test_a_field_on_three_grids():
    def simulator(inputs, level):
        depth = (np.arange(cells := 40 * 2 ** LEVELS.index(level)) + 0.5) / cells
        wave = np.sin(3 * depth + 2 * inputs["a"]) + (1 + 20 / cells) * inputs["c"] * depth
        return {"head": xr.DataArray(wave, {"depth": depth})}

    test = fc.Study(BOX).run(simulator, POINTS[:20], "fine", workers=1)
    error, coverage = scores(fit := fc.fit(ladder_study((40, 12, 5), simulator)), test)
    assert len(fit.outputs) == 160 and len(fit.levels) == 3 and error < 0.02 and coverage > 0.9


def test_a_jump_is_found_at_the_lowest_level_and_carried_up():
    def simulator(inputs, level):
        return {"y": (np.sin(3 * inputs["c"]) + 5.0 * (inputs["a"] > 0.5)) * (1 + 0.1 * LEVELS.index(level))}

    with said():
        fit = fc.fit(ladder_study((80, 24, 10), simulator))
    clear = POINTS[(POINTS["a"] - 0.5).abs() > 0.1]
    assert [own.levels for own in fit.regimes()] == [LEVELS] * 2
    assert scores(fit, clear.assign(**simulator(clear, "fine")))[0] < 0.02


def test_multilevel_monte_carlo_telescopes():
    study = ladder_study((400, 60, 12))
    table = {level: study.runs(level)["p"].to_numpy() for level in LEVELS}
    steps = (table["medium"] - table["coarse"][:60])[12:], table["fine"] - table["medium"][:12]
    found = fc.monte_carlo(study, "p")["mean"].item()
    assert found == pytest.approx(table["coarse"][60:].mean() + sum(step.mean() for step in steps))
    plan = fc.allocate(study, dict(zip(LEVELS, (1, 4, 40), strict=True)), 10_000)
    assert plan["cost"].tolist() == [1, 5, 44] and plan["runs"] @ plan["cost"] == 10_000
    ideal = np.sqrt(plan["variance"] / plan["cost"])
    np.testing.assert_allclose(plan["runs"], ideal * 10_000 / (ideal @ plan["cost"]), rtol=0.05)


def test_outputs_are_learnt_on_an_executor_to_the_same_fit():
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            return super().submit(*arguments)

    with Counting(2) as executor:
        shared = fc.fit(box_study(40, 4), executor=executor)
    assert executor.tasks == 3
    xr.testing.assert_identical(shared.predict(POINTS), fc.fit(box_study(40, 4)).predict(POINTS))
