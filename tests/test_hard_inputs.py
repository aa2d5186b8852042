"""Inputs that break emulator libraries, each with its right result, under both methods."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import finecast as fc
from examples import (
    BOX,
    DENSE,
    GRID,
    box_points,
    box_runs,
    box_study,
    coverage,
    error,
    forrester,
    line_study,
    predict_line,
    rough_forrester,
    said,
)  # fmt: skip

TRUTH = forrester(DENSE)
FIFTY = np.linspace(0, 1, 50)
BRIEF = {"draws": 150, "tune": 150, "chains": 2}


@pytest.fixture(scope="module")
def base(method):
    return fc.fit(line_study(), method)


def assert_same(found, expected, sds=1e-3):
    for name in ("mean", "lower", "upper"):
        assert (abs(found[name].values - expected[name].values) <= sds * expected["sd"].values).all(), name


@pytest.mark.parametrize("fine_x", [[0.5], [0.1], [0.2, 0.8], [0.0, 1.0], [0.1, 0.5, 0.9], [0, 0.4, 0.6]])
def test_few_runs_never_give_confidence(method, fine_x):
    fit = fc.fit(line_study(coarse_x=FIFTY, fine_x=fine_x), method)
    assert coverage(predict_line(fit), TRUTH) >= 0.9


def test_no_fine_runs_give_wide_intervals_marked_as_prior(method):
    fit = fc.fit(line_study(coarse_x=FIFTY, fine_x=[]), method)
    prediction = predict_line(fit)
    assert coverage(prediction, TRUTH) == 1
    assert (prediction["sd"] > TRUTH.std()).all()
    assert prediction["prior"] and "prior" in repr(fit)
    assert fc.diagnose(fit)["verdict"].item() == "prior"


def test_base_case_is_accurate_and_covered(base):
    assert error(predict_line(base), TRUTH) < 0.05
    assert coverage(predict_line(base), TRUTH) >= 0.95
    assert not predict_line(base)["prior"]


@pytest.mark.whole
def test_the_seed_hardly_matters(method, base):
    expected = predict_line(base)
    for seed in range(1, 10):
        found = predict_line(fc.fit(line_study(seed=seed), method))
        assert (abs(found["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()
        np.testing.assert_allclose(found["upper"] - found["lower"], expected["upper"] - expected["lower"], rtol=0.25)


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_of_outputs(method, base, factor, shift):
    study = line_study(lambda x: rough_forrester(x) * factor + shift, lambda x: forrester(x) * factor + shift)
    assert_same((predict_line(fc.fit(study, method)) - shift) / factor, predict_line(base))


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1, 1e6)])
def test_units_of_inputs(method, base, factor, shift):
    study = fc.Study({"x": (shift, factor + shift)})
    for level in study.levels:
        study.add_runs(line_study().runs(level).assign(x=lambda runs: runs["x"] * factor + shift), level)
    assert_same(predict_line(fc.fit(study, method), DENSE * factor + shift), predict_line(base))


def test_a_constant_bias_costs_nothing(method, base):
    biased = fc.fit(line_study(lambda x: rough_forrester(x) - 100), method)
    assert_same(predict_line(biased), predict_line(base))


@pytest.mark.parametrize("factor", [2, -1])
def test_fine_is_a_multiple_of_coarse(method, factor):
    prediction = predict_line(fc.fit(line_study(fine=lambda x: factor * rough_forrester(x)), method))
    assert error(prediction, factor * rough_forrester(DENSE)) < 2e-3


@pytest.mark.parametrize("fine_x", [GRID[::4], GRID[::2]])
@pytest.mark.parametrize("coarse", [lambda x: np.random.default_rng(0).normal(size=len(x)), lambda x: np.cos(31 * x)])
def test_an_unrelated_coarse_simulator_does_no_harm(method, coarse, fine_x):
    with said() as messages:
        fit, alone = (
            fc.fit(line_study(coarse, coarse_x=x, fine_x=fine_x), method, draws=500, tune=200, chains=2)
            for x in (GRID, [])
        )
    assert "coarse simulator does not help" in messages[0]
    # Two samplers differ by their own noise.
    slack = 1.02 if method == "bayes_linear" else 1.2
    assert error(predict_line(fit), TRUTH) <= slack * error(predict_line(alone), TRUTH)
    assert fc.diagnose(fit)["verdict"].item() == "coarse does not help"


@pytest.mark.parametrize("coarse_x", [np.linspace(0, 1, 8), np.linspace(0, 0.8, 12)])
def test_fine_runs_away_from_coarse_ones_carry_the_coarse_error(method, coarse_x):
    fine_x = np.array([0.05, 0.23, 0.41, 0.59, 0.77, 0.95])
    apart = fc.fit(line_study(coarse_x=coarse_x, fine_x=fine_x), method)
    assert coverage(predict_line(apart), TRUTH) >= 0.9
    if coarse_x[-1] == 1:
        paired = fc.fit(line_study(coarse_x=np.append(FIFTY, fine_x), fine_x=fine_x), method)
        assert predict_line(apart)["sd"].mean() > 2 * predict_line(paired)["sd"].mean()
    else:
        sd = predict_line(apart)["sd"].values
        assert sd[coarse_x[-1] < DENSE].mean() > 1.5 * sd[coarse_x[-1] > DENSE].mean()
    np.testing.assert_allclose(predict_line(apart, fine_x)["mean"], forrester(fine_x), atol=1e-4)
    assert predict_line(apart, fine_x)["sd"].max() < 1e-2


def test_a_fine_run_is_reproduced(base):
    prediction = predict_line(base, GRID[::4])
    np.testing.assert_allclose(prediction["mean"], forrester(GRID[::4]), atol=1e-5)
    assert 0 < prediction["sd"].min() <= prediction["sd"].max() < 1e-3


@pytest.mark.parametrize("levels", [("fine",), ("coarse", "fine")])
def test_a_fine_grid_and_a_tight_cluster(method, levels):
    rng, side = np.random.default_rng(0), np.linspace(0, 1, 29)
    x = np.vstack([np.stack(np.meshgrid(side, side), -1).reshape(-1, 2), 0.3 + 1e-8 * rng.random((30, 2))])
    runs = pd.DataFrame({"u": x[:, 0], "w": x[:, 1], "y": x[:, 0] + x[:, 1] ** 2})
    study = fc.Study({"u": (0, 1), "w": (0, 1)})
    study.add_runs(runs, levels[0])
    if len(levels) == 2:
        study.add_runs(pd.concat([runs[:841:97], runs[841:]]), "fine")
    points = pd.DataFrame(rng.random((50, 2)), columns=["u", "w"])
    prediction = fc.fit(study, method).predict(points).sel(output="y")
    assert error(prediction, (points["u"] + points["w"] ** 2).values) < 1e-4
    assert (prediction["sd"] > 0).all()


def test_a_repeated_row_counts_once(method, base):
    study = line_study()
    for level in study.levels:
        study.add_runs(study.runs(level)[2:3], level)
    assert len(study.runs("fine")) == 6
    assert_same(predict_line(fc.fit(study, method)), predict_line(base))


def test_a_repeat_that_differs_is_noise(method):
    study = line_study()
    with pytest.warns(fc.FinecastWarning, match="count as replicates.*replace=True"):
        study.add_runs({"x": [0.4], "y": [forrester(0.4) + 1]}, "fine")
    with pytest.warns(fc.FinecastWarning, match="treated as simulator noise"):
        prediction = predict_line(fc.fit(study, method), [0.4])
    assert prediction["lower"] < forrester(0.4) < prediction["mean"] < forrester(0.4) + 1 < prediction["upper"]


@pytest.mark.parametrize("two_levels", [False, True])
def test_the_nugget_is_part_of_the_error(method, two_levels):
    def rough(x):
        return np.sin(6 * x) + 0.1 * np.sin(500 * x)

    covered = []
    for seed in range(4):
        x = np.random.default_rng(seed).random(40)
        study = line_study(lambda x: np.sin(6 * x), rough, GRID if two_levels else [], x)
        with said():
            covered.append(coverage(predict_line(fc.fit(study, method, **BRIEF)), rough(DENSE)))
    assert np.mean(covered) >= 0.92 and min(covered) > 0.85


def many_outputs(points, level):
    a, c, gain = points["a"], points["c"], 1 + 0.2 * (level == "fine")
    columns = {f"y{k}": np.sin(gain * (1 + k / 12) * a + k) + c * np.cos(k) for k in range(47)}
    return points.assign(**columns, constant=7.5, empty=np.nan, mostly_zero=np.maximum(gain * a + c / 2 - 0.95, 0))


def test_constant_empty_and_mostly_zero_outputs(method):
    study, points = fc.Study(BOX), box_points(10, 1)
    study.add_runs(many_outputs(pd.concat([box_points(120, 0), points]), "coarse"), "coarse")
    study.add_runs(many_outputs(points, "fine"), "fine")
    with said() as messages:
        fit = fc.fit(study, method, draws=200, tune=200, chains=2)
    assert "empty in every run" in messages[0] and "'empty'" in messages[0]
    test = many_outputs(box_points(200, 2), "fine")
    scores = fc.diagnose(fit, test)
    assert "empty" not in fit.outputs and len(fit.outputs) == 49
    assert (scores["mean"].sel(output="constant") == 7.5).all()
    assert scores["verdict"].sel(output="constant") == "constant"
    assert scores["coverage"].mean() > 0.9
    assert scores["coverage"].sel(output="mostly_zero") > 0.9
    active = test["mostly_zero"].values > 0
    assert coverage(scores.sel(output="mostly_zero").isel(run=active), test["mostly_zero"].values[active]) > 0.7


def test_only_the_missing_values_are_left_out(method):
    study, points = fc.Study(BOX), box_points(14, 1)
    study.add_runs(box_runs(pd.concat([box_points(80, 0), points], ignore_index=True), "coarse"), "coarse")
    whole = box_runs(points, "fine")
    fine = whole.copy()
    fine.loc[3, "p"], fine.loc[11, "q"] = np.nan, np.inf
    with pytest.warns(fc.FinecastWarning, match="rows 3, 11"):
        study.add_runs(fine, "fine")
    prediction = fc.fit(study, method).predict(points)
    missing = ~np.isfinite(fine[["p", "q", "r"]].values)
    np.testing.assert_allclose(prediction["mean"].values[~missing], whole[["p", "q", "r"]].values[~missing], atol=1e-4)
    assert (prediction["sd"].values[missing] > 1e-2).all()


def test_a_fixed_input_is_held(method, base):
    study = fc.Study({"x": (0, 1), "g": (9.81, 9.81)})
    for level in study.levels:
        study.add_runs(line_study().runs(level).assign(g=9.81), level)
    assert (study.sample(5)["g"] == 9.81).all()
    assert_same(predict_line(fc.fit(study, method)), predict_line(base))


@pytest.mark.parametrize("limits", [(2, 1), (0, 1, "log"), (-1, 1, "log")])
def test_an_impossible_range_is_refused_by_name(limits):
    with pytest.raises(fc.DataError, match="input 'depth'"):
        fc.Study({"x": (0, 1), "depth": limits})


def test_runs_and_predictions_outside_the_ranges(method):
    with said() as messages:
        study = line_study(fine_x=[*GRID[::4], 1.1])
        fit = fc.fit(study, method)
    assert len(messages) == 1 and "outside the stated range of 'x'" in messages[0]
    with said() as messages:
        prediction = predict_line(fit, [1.1, 1.2, 1.4, 1.8, 3])
    assert len(messages) == 1 and "extrapolations" in messages[0]
    assert prediction["mean"][0] == pytest.approx(forrester(1.1), abs=1e-3)
    assert (np.diff(prediction["sd"]) > 0).all()


def test_columns_are_matched_by_name(method):
    study, shuffled, points = box_study(), fc.Study(BOX, ["p", "q", "r"]), box_points(5, 9)
    for level in study.levels:
        for batch in study.batches(level)[1:]:
            shuffled.add_runs(batch.to_frame(study.inputs)[["r", "c", "p", "a", "q", "b"]], level)
    assert_same(fc.fit(shuffled, method).predict(points[["c", "a", "b"]]), fc.fit(study, method).predict(points))


def test_a_misspelt_input_never_becomes_an_output():
    study = fc.Study({"porosity": (0, 1), "depth": (0, 1)})
    with pytest.raises(fc.DataError, match=r"no column 'porosity'.*nearest name is 'porosty'"):
        study.add_runs({"porosty": [0.1], "depth": [0.2], "y": [1]}, "coarse")
    assert not study.outputs and study.runs("coarse").empty


def test_one_point_is_a_batch_of_one(base):
    batch, one = base.predict({"x": DENSE}), base.predict({"x": DENSE[17]})
    assert dict(one.sizes) == {"point": 1, "output": 1}
    assert base.draw({"x": 0.3}, 1).sizes == {"draw": 1, "point": 1, "output": 1}
    for name in batch:
        np.testing.assert_allclose(one[name][0], batch[name][17], rtol=1e-5)


def test_copies_of_an_output_are_not_new_evidence(method):
    study, copied, points = box_study(fine=5), fc.Study(BOX), box_points(30, 9)
    for level in study.levels:
        for batch in study.batches(level)[1:]:
            runs = batch.to_frame(study.inputs)
            copied.add_runs(runs.assign(**{f"p{k}": (k - 24.5) * runs["p"] + k for k in range(50)}), level)
    found, expected = (
        fc.fit(copied, method).predict(points).sel(output=["q", "r"]),
        fc.fit(study, method).predict(points),
    )
    expected = expected.sel(output=["q", "r"])
    assert (abs(found["mean"] - expected["mean"]) < 0.15 * expected["sd"]).all()
    widths = (found["upper"] - found["lower"]) / (expected["upper"] - expected["lower"])
    np.testing.assert_allclose(widths.mean("point"), 1, atol=0.2)


def test_a_million_points_need_a_bounded_work_space(base):
    # Unchunked, even the smaller number would take gigabytes under full Bayes.
    count = 1_000_000 if base.method == "bayes_linear" else 150_000
    points = pd.DataFrame({"x": np.random.default_rng(0).random(count)})
    tracemalloc.start()
    prediction = base.predict(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < prediction.nbytes + 300e6
    assert error(prediction.sel(output="y"), forrester(points["x"].values)) < 0.05


def test_a_seed_repeats_and_leaves_the_global_state_alone(method):
    def everything(seed):
        study = line_study(seed=seed)
        fit = fc.fit(study, method)
        group = fit.idata["posterior" if method == "full_bayes" else "adjusted"]
        return study.sample(4).values, fit.draw({"x": DENSE}, 5).values, group["rho"].values

    before = np.random.get_state()  # noqa: NPY002
    first, again, other = everything(3), everything(3), everything(4)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0]) and not np.array_equal(first[1], other[1])


def test_awkward_names_stay_text(method, tmp_path):
    names = {"a": "k/x", "b": "term", "c": "$\\c^{$:", "p": "Δp [bar]", "q": "<b>", "r": "=1+1"}
    source, study = box_study(), fc.Study({names[name]: limits for name, limits in BOX.items()})
    for level in source.levels:
        runs = source.runs(level).assign(output=lambda runs: runs["p"] * runs["q"]).rename(columns=names)
        runs.to_csv(tmp_path / "runs.csv", index=False)
        study.add_runs(tmp_path / "runs.csv", level)
    fc.fit(study, method).save(tmp_path / "fit.nc")
    fit = fc.load(tmp_path / "fit.nc")
    assert fit.predict(study.sample(2))["output"].values.tolist() == ["Δp [bar]", "<b>", "=1+1", "output"]
    assert "k/x" in fit.idata["posterior" if method == "full_bayes" else "adjusted"]["term"]
    page = fc.report(fit, tmp_path / "report.html", title="<script>").read_text(encoding="utf-8")
    assert "<h3>&lt;b&gt;</h3>" in page and "<h3>Δp [bar]</h3>" in page and "<h3>=1+1</h3>" in page
    assert "<script>" not in page
