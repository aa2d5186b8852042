from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc
from examples import box_points, box_runs, box_study, line_study, rough_forrester, said
from families import INPUTS, Family
from finecast.designs.tuning import variance_ratio
from textbook import STUDY, TERMS, Textbook

METHODS = ["wls", "bayes_linear"]
STATED = fc.Beliefs(terms=INPUTS, u=0.1, v=0.25, c=0.125)


def fitted(family, points, differences):
    with said():
        return fc.fit(family.study(points, differences), beliefs=STATED, tails="gaussian")


def with_differences(fit, family, points, differences):
    """The same fit for other fine values, without the cost of fitting."""
    y = fit.output_map.encode(family.runs(points, differences)[family.names].to_numpy())
    linked = replace(fit.linked, evidence=replace(fit.linked.evidence, y=y))
    return replace(fit, linked=linked, uninformed=fit.uninformed[:0])


def means(tuned):
    return tuned[["u", "v", "c"]].mean().to_dataarray().values


@pytest.mark.parametrize("truth", [(0.3, 0.1, 0.02), (0.1, 0.08, -0.01), (0.15, 0.15, 0.12)])
def test_many_outputs_give_back_known_values(truth):
    family, rng = Family(250), np.random.default_rng(1)
    points = family.empty().sample(12)
    fit = fitted(family, points, family.differences(points, *truth, rng))
    for method in METHODS:
        np.testing.assert_allclose(means(fc.tune(fit, method)), truth, rtol=0.2, atol=0.02)


def test_each_output_keeps_the_size_of_its_own_differences():
    family, rng = Family(60), np.random.default_rng(2)
    points, sizes = family.empty().sample(12), np.repeat([1, 0.01], 30)
    v = fc.tune(fitted(family, points, family.differences(points, 0.02, 0.05, 0.02, rng) * sizes))["v"].values
    np.testing.assert_allclose([v[:30].mean(), v[30:].mean()], [0.05, 0.05e-4], rtol=0.45)


@pytest.mark.whole
def test_a_tuning_design_gives_less_variable_estimates_than_hypercubes():
    family, truth = Family(12), (0.1, 0.25, 0.125)

    def squared_error(points, repeats):
        rng, fit = np.random.default_rng(3), fitted(family, points, 1e-9)
        fits = (with_differences(fit, family, points, family.differences(points, *truth, rng)) for _ in range(repeats))
        return np.mean([((means(fc.tune(each)) - truth) ** 2).sum() for each in fits])

    designed = fc.design(fc.fit(family.study(), beliefs=STATED), 6, "tuning")
    assert squared_error(designed, 150) < np.mean(
        [squared_error(family.empty().sample(6, seed=s), 150) for s in (0, 1)]
    )


class TestOneOutputAlone:
    """The paper's estimates, densely, for differences whose estimates are valid as they stand."""

    def setup_method(self):
        beliefs = fc.Beliefs(terms=TERMS, u=0.09, v=0.2, c=0.07)
        fit = fc.fit(STUDY, link="terms", outputs=["p"], beliefs=beliefs)
        self.book = book = Textbook(fit, 0.09, 0.13 * np.eye(7) + 0.07)
        self.X = np.c_[np.ones(9), (book.G**2).sum(1), book.G.sum(1) ** 2 - (book.G**2).sum(1)]
        self.w = self.X @ [0.3, 0.3, 0.1] * (1 + 0.05 * np.cos(np.arange(9)))
        y = book.standard(book.runs) + np.sqrt(self.w) * (-1) ** np.arange(9)
        self.fit = replace(fit, linked=replace(fit.linked, evidence=replace(fit.linked.evidence, y=y[:, None])))

    def test_least_squares(self):
        root_weights = 1 / np.diag(self.book.K)
        expected = np.linalg.lstsq(self.X * root_weights[:, None], self.w * root_weights)[0]
        np.testing.assert_allclose(means(fc.tune(self.fit, pool=False)), expected * [self.book.scale**2, 1, 1], 1e-4)

    def test_bayes_linear(self):
        book, X, together, apart = self.book, self.X, 0.07 + 0.13 / 7, 0.13
        G, prior = book.G, np.array([book.u, 0.2, 0.07])
        pieces = [book.residual(book.runs, book.runs), together * np.outer(G.sum(1), G.sum(1))]
        pieces.append(book.K - sum(pieces))
        moves = np.array([[book.u, 0, 0], [0, together, apart * 6 / 7], [0, together, -apart / 7]])
        of_v = moves @ moves.T
        gain = of_v @ X.T @ np.linalg.inv(X @ of_v @ X.T + 2 * (book.K**2 + sum(piece**2 for piece in pieces)))
        tuned, units = fc.tune(self.fit, "bayes_linear"), [book.scale**2, 1, 1]
        np.testing.assert_allclose(means(tuned), (prior + gain @ (self.w - X @ prior)) * units, 1e-4)
        sds = tuned[["u_sd", "v_sd", "c_sd"]].to_dataarray().values[:, 0]
        np.testing.assert_allclose(sds, np.sqrt(np.diag(of_v - gain @ X @ of_v)) * units, 1e-4)


SMALL = Family(3)
SMALL_POINTS = SMALL.empty().sample(4)
SMALL_FIT = fitted(SMALL, SMALL_POINTS, 1e-9)


@given(st.lists(st.sampled_from([0, 1e-9, -0.01, 0.3, -1, 50, 1e6]), min_size=12, max_size=12), st.booleans())
def test_any_differences_give_a_valid_specification(values, pool):
    fit = with_differences(SMALL_FIT, SMALL, SMALL_POINTS, np.reshape(values, (4, 3)))
    for method in METHODS:
        tuned = fc.tune(fit, method, pool=pool)
        assert (tuned["u"] > 0).all() and (-tuned["v"] / 5 <= tuned["c"]).all() and (tuned["c"] <= tuned["v"]).all()
        assert np.isfinite(tuned[["u", "v", "u_sd", "v_sd"]].to_dataarray()).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_next_fit_takes_the_tuned_values_and_its_intervals_hold(method, tmp_path):
    tuned, study = fc.tune(fc.fit(box_study(fine=6)), method), box_study(fine=14)
    tuned.to_netcdf(tmp_path / "tuned.nc", engine="h5netcdf")
    strict = fc.fit(study, beliefs=xr.load_dataset(tmp_path / "tuned.nc"), moments="prior")
    theta = strict.idata["adjusted"]["theta"].to_pandas()
    count = strict.summary()["terms"] + 2
    np.testing.assert_allclose(theta["residual"] * strict.output_map.scale**2, tuned["u"])
    np.testing.assert_allclose(theta["together"] - theta["apart"] / count, tuned["c"])
    np.testing.assert_allclose(theta["apart"], tuned["v"] - tuned["c"])
    scores = fc.diagnose(fc.fit(study, beliefs=tuned), box_runs(box_points(200, 7), "fine"))
    assert scores["coverage"].mean() > 0.9 and scores["nrmse"].max() < 0.25


def test_tuned_values_join_other_beliefs_and_yield_to_those_about_one_output():
    study = box_study(fine=8)
    tuned = fc.tune(fc.fit(study, outputs=["p", "q"]))
    beliefs = fc.Beliefs(terms=TERMS, tuned=tuned, by_output={"q": fc.Beliefs(u=0.04, u_sd=0)})
    fit = fc.fit(study, beliefs=beliefs, moments="prior")
    u = fit.idata["adjusted"]["theta"].sel(component="residual") * fit.output_map.scale**2
    np.testing.assert_allclose(u, [tuned["u"][0], 0.04, 0])
    assert (fit.summary()["terms"] == 5).all()


@pytest.mark.parametrize("link", ["auto", "terms", "independent", "single"])
def test_a_constant_bias_is_not_taken_for_variance(link):
    study = line_study(coarse=lambda x: rough_forrester(x) - 1000)
    tuned = fc.tune(fc.fit(study))
    assert tuned["centred"].item() and tuned["u"].item() < 100
    assert np.isfinite(fc.fit(study, link=link, beliefs=tuned).predict({"x": [0.3]})["sd"]).all()


def test_outputs_are_grouped_only_as_far_as_six_runs_can_show():
    def simulator(inputs, level):
        a, b = inputs.values()
        gains = {"same": 1, "slightly": 1.25, "more": 3, "less": 0.3} if level == "fine" else {}
        outputs = {
            name: gains.get(name, 1) * (a + k * b**2) for k, name in enumerate(("same", "slightly", "more", "less"))
        }
        return outputs | {"unsure": a + (level == "fine") * 0.8 * np.sin(40 * b)}

    study = fc.Study({"a": (0, 1), "b": (0, 1)})
    study.run(simulator, study.sample(40), "coarse")
    study.run(simulator, study.sample(6), study.levels)
    with said():
        tuned = fc.tune(fc.fit(study))
    groups = ["well-behaved", "well-behaved", "more variable", "less variable", "well-behaved"]
    assert tuned["group"].values.tolist() == groups and tuned["variance_ratio"].sel(output="unsure") > 2
    np.testing.assert_allclose(tuned["variance_ratio"][:4], [1, 1.25**2, 9, 0.09], rtol=1e-5)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_the_interval_for_a_ratio_of_variances_covers(correlation):
    between = correlation * np.sqrt(3)
    samples = np.random.default_rng(0).multivariate_normal([0, 5], [[1, between], [between, 3]], (1500, 6))
    intervals = pd.DataFrame([variance_ratio(*sample.T)[1:] for sample in samples], columns=["lower", "upper"])
    assert ((intervals["lower"] < 3) & (intervals["upper"] > 3)).mean() == pytest.approx(0.9, abs=0.025)


def test_too_little_to_tune_is_refused():
    with pytest.raises(fc.DataError, match="Tuning needs fine runs"):
        fc.tune(fc.fit(box_study(fine=0)))
    two = fc.fit(line_study(fine_x=[0.2, 0.7]))
    with pytest.raises(fc.DataError, match="at least 3 distinct differences"):
        fc.tune(two)
    assert fc.tune(two, "bayes_linear")["group"].item() == "too few runs to tell"
    with pytest.raises(fc.DataError, match="one level"):
        fc.tune(fc.fit(line_study(coarse_x=[])))
    with pytest.raises(fc.DataError, match="must be a Dataset with u, v and c"):
        fc.fit(box_study(), beliefs=xr.Dataset())


@pytest.mark.parametrize("bias", [0, 100])
def test_outputs_with_no_difference_and_the_size_of_a_bias_leave_the_estimates_alone(bias):
    family, truth = Family(120), (0.3, 0.15, 0.08)
    points = family.empty().sample(12)
    fit, differences = fitted(family, points, 1e-9), family.differences(points, *truth, np.random.default_rng(0))
    differing = np.arange(120) < 80
    alone = fc.tune(with_differences(fit, family, points, np.where(differing, differences + 10 * bias, np.nan)))
    tuned = fc.tune(with_differences(fit, family, points, differences * differing + bias))
    np.testing.assert_allclose(means(tuned.isel(output=differing)), means(alone), rtol=0.02)
    assert (tuned["centred"][differing] == bool(bias)).all()
    assert tuned["v"][~differing].max() < 1e-9


def test_simulator_noise_is_not_taken_for_u():
    family, rng = Family(1), np.random.default_rng(0)
    points = pd.concat(3 * [family.empty().sample(10)])
    with said():
        fit = fc.fit(family.study(points, 0.2 * rng.standard_normal((30, 1))), beliefs=replace(STATED, u=0.001))
    assert fc.tune(fit, "bayes_linear")["u"].item() < 0.003


def test_tuned_values_in_another_form_or_other_units_are_refused():
    study = box_study()
    tuned, logged = fc.tune(fc.fit(study)), fc.Study(study.inputs.to_frame(), {"name": ["p"], "transform": ["log"]})
    with pytest.raises(TypeError, match="not a DataFrame"):
        fc.fit(study, beliefs=tuned.to_dataframe())
    with pytest.raises(fc.DataError, match="select it in a list"):
        fc.fit(study, beliefs=tuned.sel(output="p"))
    with pytest.raises(fc.DataError, match="'p' was tuned under another transform"):
        fc.fit(logged, beliefs=tuned.sel(output=["p"]))
