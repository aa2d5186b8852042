"""Fields and series as outputs."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import finecast as fc
from examples import coverage, observed, said

INPUTS = {"a": (0, 1), "b": (0, 1), "c": (0, 1)}


def plume(inputs, level, coarse_grid=(7, 5)):
    """A bump that moves and widens, on a grid of each level's own; with a short series and a scalar."""
    a, b, c, fine = *(inputs[name] for name in "abc"), level == "fine"
    rows, columns = (14, 12) if fine else coarse_grid
    y, x = (xr.DataArray(along := (np.arange(n) + 0.5) / n, {dim: along}) for dim, n in (("y", rows), ("x", columns)))
    bump = (1 + c) * np.exp(-((y - 0.3 - 0.4 * a) ** 2 + (x - 0.3 - 0.4 * b) ** 2) / (0.06 if fine else 0.08))
    time = xr.DataArray([1, 2, 5], {"time": [1, 2, 5]})
    return {"head": (bump + 1).assign_attrs(units="m"), "rate": a * time + (1 + fine) * b, "mass": c + 0.1 * fine * a}


def plume_study(coarse=60, fine=12, **options):
    study = fc.Study(INPUTS, **options)
    if coarse:
        study.run(plume, study.sample(coarse), "coarse")
    if fine:
        study.run(plume, study.sample(fine), study.levels if coarse else "fine")
    return study


STUDY, UNSEEN = plume_study(), fc.Study(INPUTS, seed=5)
FIT, TEST = fc.fit(STUDY), UNSEEN.run(plume, UNSEEN.sample(60), "fine")
HEAD = [name for name in TEST if name.startswith("head[")]


def scores(fit):
    predicted, actual = fit.predict(TEST).sel(output=HEAD), TEST[HEAD].values
    return np.sqrt(((predicted["mean"].values - actual) ** 2).mean() / actual.var(axis=0).mean()), coverage(
        predicted, actual
    )


def test_a_coarse_grid_helps_and_the_intervals_hold():
    (error, covered), (alone, covered_alone) = scores(FIT), scores(fc.fit(plume_study(0)))
    assert error < 0.75 * alone < 0.2 and 0.92 < covered < 0.999 and covered_alone > 0.9


@pytest.mark.whole
def test_full_bayes_samples_the_link_of_the_scores(tmp_path):
    with said():
        fc.fit(STUDY, "full_bayes", outputs="head", draws=100, tune=100, chains=2).save(tmp_path / "fit.nc")
    fit = fc.load(tmp_path / "fit.nc")
    assert scores(fit) == pytest.approx(scores(fc.fit(STUDY, outputs="head")), abs=0.03)
    assert fit.idata["posterior"]["rho"].sizes["draw"] == 100 and "variances sampled" in fit.description


@pytest.mark.parametrize("fine", [0, 1, 3])
def test_few_fine_runs_never_give_confidence(fine):
    one_grid = partial(plume, coarse_grid=(14, 12))
    study = fc.Study(INPUTS)
    study.run(one_grid, study.sample(40), "coarse")
    if fine:
        study.run(one_grid, study.sample(fine), study.levels)
    assert scores(fc.fit(study))[1] > 0.9


def test_results_come_back_on_the_fine_grid_with_their_units():
    point, predicted = TEST.iloc[0], FIT.predict(TEST[:2])
    truth, found = plume(point, "fine"), fc.unstack(predicted)
    assert found["head"].dims == ("statistic", "point", "y", "x") and found["head"].attrs["units"] == "m"
    for name, actual in truth.items():
        gap = found[name].sel(statistic="mean", point=0) - actual
        assert gap.shape == np.shape(actual) and abs(gap).max() < 0.15
    xr.testing.assert_equal(fc.unstack(predicted, "head")["sd"], found["head"].sel(statistic="sd", drop=True))
    assert fc.unstack(FIT.draw(TEST[:2], 3))["rate"].dims == ("draw", "point", "time")
    assert fc.unstack(fc.diagnose(FIT, TEST), "head")["verdict"].dims == ("y", "x")


def test_fine_runs_are_reproduced_and_leave_one_out_does_not_flatter():
    runs = STUDY.runs("fine")
    np.testing.assert_allclose(FIT.predict(runs)["upper"], runs[list(FIT.outputs)], atol=1e-4)
    alone = fc.fit(plume_study(0, 25))
    left_out, held_out = (
        np.sqrt((fc.diagnose(alone, test)["rmse"].sel(output=HEAD) ** 2).mean()) for test in (None, TEST)
    )
    assert 0.7 < left_out / held_out < 1.6


def test_draws_have_the_predictions_intervals_and_are_smooth():
    predicted, drawn = FIT.predict(TEST[:3]), FIT.draw(TEST[:3], 3000)
    inside = ((predicted["lower"] < drawn) & (drawn < predicted["upper"])).mean("draw")
    assert inside.min() > 0.92 and inside.sel(output=HEAD).max() < 0.975
    errors = fc.unstack(drawn - predicted["mean"], "head")
    assert xr.corr(errors.isel(y=slice(1, None)), errors.shift(y=1).isel(y=slice(1, None)), "draw").mean() > 0.6


def test_what_no_pattern_holds_is_in_the_intervals():
    rng, study = np.random.default_rng(0), fc.Study(INPUTS)
    points, slopes = study.sample(130), rng.normal(size=(3, 1200))
    runs = points.join(pd.DataFrame(points.values @ slopes + rng.normal(0, 0.1, (130, 1200))).add_prefix("y"))
    study.add_runs(runs[:30], "fine")
    fit = fc.fit(study)
    predicted = fit.predict(runs[30:])
    assert len(fit.reduced.fields[0].scores) == 3 and 0.94 < coverage(predicted, runs.values[30:, 3:]) < 0.98
    assert float(predicted["sd"].median()) == pytest.approx(0.11, abs=0.02)


def test_runs_as_a_dataset_or_a_file_give_the_same_fit(tmp_path):
    study = fc.Study(INPUTS)
    STUDY.runs("coarse")[:60].to_csv(tmp_path / "coarse.csv", index=False)
    study.add_runs(tmp_path / "coarse.csv", "coarse")
    points = STUDY.runs("fine")[list(INPUTS)]
    for level in study.levels:
        study.add_runs(xr.concat([xr.Dataset(dict(p) | plume(p, level)) for _, p in points.iterrows()], "run"), level)
    xr.testing.assert_allclose(fc.fit(study).predict(TEST)["mean"], FIT.predict(TEST)["mean"], atol=1e-3)


def test_the_coarse_field_at_the_points_narrows_the_intervals():
    def runs(points, gain):
        wave = np.sin(9 * points["a"] * points["b"] + 7 * points["c"])
        return points.join(
            pd.DataFrame({f"u[t={t}]": gain * (wave * np.cos(t / 40) + points["a"] * t / 99) for t in range(120)})
        )

    study, points = fc.Study(INPUTS), TEST[list(INPUTS)]
    study.add_runs(runs(made := study.sample(25), 1), "coarse")
    study.add_runs(runs(made[:8], 1.5), "fine")
    np.testing.assert_allclose(
        fc.fit(study).predict(points, runs(points, 1))["lower"], runs(points, 1.5).values[:, 3:], atol=0.02
    )


def test_a_transform_holes_and_missing_runs():
    runs, study = STUDY.runs("fine"), fc.Study(INPUTS, pd.DataFrame({"name": ["head"], "transform": ["log"]}))
    runs[HEAD[0]], runs.loc[3, HEAD[5:9]], runs.loc[4, HEAD] = np.nan, np.nan, np.nan
    with said():
        study.add_runs(runs, "fine")
        predicted = fc.fit(study).predict(TEST)
    assert predicted["output"].values.tolist() == HEAD[1:] and predicted["lower"].min() > 0
    assert coverage(predicted, TEST[HEAD[1:]].values) > 0.9
    assert fc.unstack(predicted, "head")["mean"].isnull().sum() == len(TEST)


def test_everything_else_takes_a_fit_with_fields(tmp_path):
    FIT.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(fc.load(tmp_path / "fit.nc").predict(TEST), FIT.predict(TEST))
    truth = TEST.iloc[0]
    seen = observed(dict(truth[[HEAD[40], HEAD[75], HEAD[125]]]), 0.02)
    match = fc.history_match(FIT, seen, outputs="head")
    assert match.keeps(TEST[:1]).item() and match.volume < 0.2
    assert match.keeps(fc.design(FIT, 2, purpose="calibration", observed=seen, within=match, effort=0.2)).all()
    low, high = fc.forecast(FIT, HEAD[80], over=fc.calibrate(FIT, seen), draws=10)["interval"].values[0]
    assert low < truth[HEAD[80]] < high < low + TEST[HEAD[80]].std()
    assert fc.unstack(fc.sensitivity(FIT, "rate", draws=5), "rate")["first"].sel(input="a", time=5) > 0.8
    assert "head score 1" in fc.fit(STUDY, beliefs=fc.tune(FIT)).summary().index
    assert fc.fit(STUDY, outputs="rate").outputs == ("rate[time=1]", "rate[time=2]", "rate[time=5]")


def test_an_outputs_table_gives_plain_names_their_places():
    outputs = pd.DataFrame({"name": ["early", "late", "total"], "variable": ["oil", "oil", ""], "year": [1, 4, None]})
    study = fc.Study(INPUTS, outputs)
    study.run(lambda x, _: {"early": x["a"], "late": x["b"], "total": x["c"]}, study.sample(12), "fine")
    found = fc.unstack(fc.fit(study).predict({"a": 0.2, "b": 0.7, "c": 0.5})["mean"])
    assert found["oil"].sel(year=4).item() == pytest.approx(0.7, abs=1e-3) and found["total"].dims == ("point",)


COORDINATES = st.one_of(
    *(
        st.lists(each, min_size=2, max_size=3, unique=True)
        for each in (
            st.integers(-99, 99),
            st.floats(-1e9, 1e9),
            st.dates().filter(lambda d: 1700 < d.year < 2200).map(pd.Timestamp),
        )
    ),
    st.sampled_from([["W1, [top]", "a=b%2C"], ["01", "1", "1e3"], ["2020-01-01", "'2'"]]),
)


@given(COORDINATES, COORDINATES)
def test_coordinates_of_any_kind_come_back_exactly(first, second):
    field = xr.DataArray(np.random.default_rng(0).random((len(first), len(second))), {"i": first, "j,k": second})
    study = fc.Study(INPUTS)
    run = study.run(lambda *_: {"Δp [bar]": field}, TEST[list(INPUTS)][:1], "fine").iloc[0, 3:]
    xr.testing.assert_equal(fc.unstack(xr.DataArray(run.values, {"output": list(run.index)}), "Δp [bar]"), field)


def test_a_field_of_the_wrong_shape_is_refused_by_name_and_the_rest_of_a_run_is_kept():
    study = plume_study(0, 3)
    with pytest.raises(fc.DataError, match="'head' has the wrong shape"):
        study.add_runs(STUDY.runs("coarse"), "fine")
    with pytest.raises(fc.DataError, match="'head' has the wrong shape"):
        study.run(lambda inputs, _: plume(inputs, "coarse"), TEST[:2], "fine")
    assert study.runs("fine")[["mass", HEAD[0]]].count().tolist() == [5, 3]
    study.run(lambda inputs, level: {"head": plume(inputs, level)["head"].mean("x")}, TEST[:4], "coarse")
    with pytest.raises(fc.DataError, match="'head' has the wrong shape: its dimensions"):
        fc.fit(study)


def test_the_plot_and_the_report_show_a_field_whole(tmp_path):
    scored = fc.diagnose(FIT, TEST)
    true, emulated, error, _ = (
        ax.collections[0].get_array() for ax in fc.plot_field(scored, "head", Figure(), run=2)[0]
    )
    np.testing.assert_allclose(true, plume(TEST.iloc[2], "fine")["head"])
    np.testing.assert_allclose(error, emulated - true)
    line = fc.plot_field(scored, "head", Figure(), run=2, where={"x": 0})[0, 0].lines[1]
    np.testing.assert_allclose(line.get_ydata(), true[:, 0])
    page = fc.report(FIT, tmp_path / "report.html", test=TEST).read_text()
    assert f'<td class="n">{scores(FIT)[0]:#.2g}</td>' in page and "<h3>head</h3>" in page and HEAD[0] not in page


def line(inputs, level):
    """Bare arrays, whose cells have the same names at other places."""
    cells = 12 if level == "fine" else 4
    return {"c": (10 + inputs["a"]) * (np.arange(cells) + 0.5) / cells + inputs["b"]}


def test_a_coarse_cell_is_never_taken_for_a_fine_one_of_the_same_name():
    study, points = fc.Study(INPUTS), TEST[list(INPUTS)][:5]
    study.run(line, study.sample(40), "coarse")
    study.run(line, study.sample(10), study.levels)
    fit, coarse = fc.fit(study), fc.Study(INPUTS).run(line, points, "coarse")
    xr.testing.assert_equal(fit.predict(points, coarse), fit.predict(points))
    assert fc.monte_carlo(study, "c[dim_0=11]")["mean"].item() == pytest.approx(10.5 * 11.5 / 12 + 0.5, abs=0.05)


def test_cells_that_are_often_dry_have_honest_intervals():
    def wetting(inputs, level):
        x = np.linspace(0, 1, 600)
        return {"c": np.where(x < 0.4 + 0.6 * inputs["a"], np.sin(4 * x * inputs["b"]) + inputs["a"], np.nan)}

    study = fc.Study(INPUTS)
    with said():
        study.run(wetting, study.sample(25), "fine")
        scored = fc.diagnose(fc.fit(study), fc.Study(INPUTS).run(wetting, TEST, "fine"))
    assert scored["coverage"].mean() > 0.93 and scored["coverage"].where(scored["runs"] > 15).min() > 0.7


def test_a_cell_may_be_named_by_rounded_coordinates():
    assert fc.history_match(FIT, observed({"head[x=0.125,y=0.0357]": 1}, 1)).outputs == (HEAD[1],)
    assert fc.forecast(FIT, "rate[time=2.0]", draws=2)["output"].item() == "rate[time=2]"
    with pytest.raises(fc.DataError, match=r"nearest is 'rate\[time=5\]'"):
        fc.forecast(FIT, "rate[time=4]")


def test_a_change_of_unit_is_refused():
    study = plume_study(0, 3)
    with pytest.raises(fc.DataError, match="'head' has the unit 'mm'"):
        study.run(lambda x, level: {"head": plume(x, level)["head"].assign_attrs(units="mm")}, TEST[:2], "fine")


def test_a_few_cells_that_are_sometimes_missing_do_the_rest_no_harm():
    runs, study = STUDY.runs("fine"), fc.Study(INPUTS)
    runs.loc[:3, HEAD[:3]] = np.nan
    with said():
        study.add_runs(runs, "fine")
    fit, without = fc.fit(study, outputs="head"), fc.fit(study, outputs=HEAD[3:])
    assert fit.outputs == tuple(HEAD)
    np.testing.assert_allclose(fit.predict(TEST)["mean"][:, 3:], without.predict(TEST)["mean"], atol=1e-3)


def test_a_moving_front_leaves_no_cell_badly_covered():
    def front(inputs, level):
        x, width = (np.linspace(0, 1, 200), 0.01) if level == "fine" else (np.linspace(0, 1, 50), 0.03)
        return {"c": xr.DataArray((1 + inputs["b"]) / (1 + np.exp((x - 0.2 - 0.6 * inputs["a"]) / width)), {"x": x})}

    study = fc.Study(INPUTS)
    study.run(front, study.sample(40), "coarse")
    study.run(front, study.sample(10), study.levels)
    covered = fc.diagnose(fc.fit(study), fc.Study(INPUTS).run(front, TEST[list(INPUTS)], "fine"))["coverage"]
    assert covered.mean() > 0.92 and covered.min() > 0.75
