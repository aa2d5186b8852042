import numpy as np
import pandas as pd
import pytest

import finecast as fc
from examples import box_study, said

STUDY = box_study()


def theta(fit):
    return fit.idata["adjusted"]["theta"].to_pandas()


def test_the_papers_priors():
    with said():
        fit = fc.fit(STUDY, beliefs=fc.Beliefs.paper())
    adjusted, summary = fit.idata["adjusted"].to_dataset(), fit.summary()
    prior = (adjusted["rho_variance"] / (1 - adjusted["rho_resolution"])).values
    np.testing.assert_allclose(prior[np.isfinite(prior)], 1 / 4, rtol=1e-6)
    u = (adjusted["r1_variance"] / (1 - adjusted["r1_resolution"])).mean("run")
    np.testing.assert_allclose(u, summary["residual_sd"] ** 2, rtol=1e-6)
    assert "stated variances" in repr(fit)


def test_beliefs_by_output_leave_the_others_to_be_learnt():
    fit = fc.fit(STUDY, beliefs={"p": fc.Beliefs(v=0.5, c=0.1, u=0.04)})
    assert theta(fit).loc["p", "apart"] == pytest.approx(0.4)
    assert theta(fit).loc["p", "short"] == 0 == theta(fit).loc["q", "apart"]
    assert theta(fit).loc["q", "short"] > 0


def test_an_uncertain_variance_has_its_stated_mean_and_is_updated():
    options = {"outputs": "p", "link": "independent", "beliefs": fc.Beliefs(v=2, v_sd=4, u=0.04)}
    assert theta(fc.fit(STUDY, moments="prior", **options)).loc["p", "independent"] == pytest.approx(2)
    assert theta(fc.fit(STUDY, **options)).loc["p", "independent"] < 1


def test_stated_active_inputs_and_terms():
    fit = fc.fit(STUDY, outputs="q", beliefs=fc.Beliefs(active=["a", "b"], terms=["b", "b:a", "a^2"]))
    assert fit.trend("q").index.tolist() == ["intercept", "offset", "b", "a:b", "a^2", "r0"]
    assert fit.emulators()[0][0].kernel.weights[2] == 0
    assert fit.summary().loc["q", "active_inputs"] == "a, b"


def test_stated_coefficients_are_adjusted_as_in_the_textbook():
    beliefs = fc.Beliefs(beta_mean={"a": 1.45, "intercept": 11.8}, beta_variance={"a": 0.002, "intercept": 0})
    trend = fc.fit(STUDY, outputs="p", beliefs=beliefs).trend("p")
    runs = STUDY.runs("coarse")[:80]
    a = 2 * runs["a"] - 1
    noise = np.polyfit(a, runs["p"], 1, full=True)[1][0] / 78
    precision = a @ a / noise + 1 / 0.002
    assert trend.loc["intercept", "coefficient"] == pytest.approx(11.8)
    assert trend.loc["a", "coefficient"] == pytest.approx((a @ (runs["p"] - 11.8) / noise + 1.45 / 0.002) / precision)
    assert trend.loc["a", "sd"] == pytest.approx(precision**-0.5)


@pytest.mark.parametrize(
    ("beliefs", "finding"),
    [
        (fc.Beliefs(v=1e-6, c=0, u=1e-6), "more than the stated beliefs allow"),
        (fc.Beliefs(beta_mean={"a": -40}, beta_variance={"a": 1e-4}), "far from its stated mean"),
        (fc.Beliefs(active=["b"]), "outside the stated active ones"),
    ],
)
def test_a_conflict_is_reported(beliefs, finding):
    with said() as messages:
        fit = fc.fit(STUDY, outputs="p", beliefs=beliefs)
    assert any(finding in message and "'p'" in message and message in fit.notes for message in messages)


@pytest.mark.parametrize(
    ("stated", "link", "message"),
    [
        ({"v": -1}, "auto", "not negative"),
        ({"v": 1, "c": 2}, "auto", "cannot exceed"),
        ({"v": 1, "c": -0.9}, "terms", "c must be at least"),
        ({"v": 1}, "terms", "State c along with v"),
        ({"c": 1}, "terms", "must state v"),
        ({"v": 1, "c": 0.5}, "independent", "means c = 0"),
        ({"u": {"p": 1}}, "auto", "use by_output"),
        ({"active": ["aa"]}, "auto", "nearest name is 'a'"),
        ({"active": ["a"], "terms": ["b"]}, "auto", "not among the active"),
        ({"terms": ["a^20"]}, "auto", "powers up to"),
        ({"beta_mean": {"a": 1}}, "auto", "same terms"),
        ({"terms": ["a"], "rho_mean": {"b": 1}}, "auto", "not among the terms"),
        ({"terms": ["a"], "rho_variance": {"a": 1}}, "auto", "must cover each"),
        (
            {"terms": [], "rho_variance": pd.DataFrame([[1, 2], [2, 1]], *[["offset", "r0"]] * 2)},
            "auto",
            "semidefinite",
        ),
        ({"by_output": {"z": fc.Beliefs()}}, "auto", "no output 'z'"),
    ],
)
def test_impossible_beliefs_are_refused(stated, link, message):
    with pytest.raises(fc.DataError, match=message):
        fc.fit(STUDY, link=link, beliefs=fc.Beliefs(**stated))
