"""Emulators of a random field that leave some of its modes out."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import finecast as fc

FIELD = fc.RandomField(64, length_scale=0.5, terms=12)


def probe(inputs, level, seed):
    """The field at one cell is standard normal, and every mode moves it."""
    return {"y": FIELD.realise(inputs, seed=seed)[20]}


def test_omitted_modes_widen_the_cdf_and_not_its_band():
    study = fc.Study(FIELD.inputs)
    study.run(probe, study.sample(200), "fine")
    fit, at = fc.fit(study, inputs=FIELD.names[:1]), np.array([-1.5, -0.7, 0, 0.7, 1.5])
    found, omitted = fc.forecast(fit, at=at).isel(output=0), 1 - FIELD.realise(np.eye(12)[0])[20] ** 2
    assert float(fit.predict(study.sample(50))["sd"].median()) == pytest.approx(omitted**0.5, rel=0.2)
    assert np.abs(found["median"] - stats.norm.cdf(at)).max() < 0.05 and (found["upper"] - found["lower"]).max() < 0.2
    assert ((found["lower"] < stats.norm.cdf(at)) & (stats.norm.cdf(at) < found["upper"])).all()


def test_the_score_finds_the_modes_that_matter():
    study = fc.Study(FIELD.inputs | {"other": (0, 1)})
    study.run(
        lambda x, _, seed: {"y": x["xi1"] + x["xi3"] + x["other"] + np.random.default_rng(seed).normal(0, 0.2)},
        study.sample(30),
        "fine",
    )
    scores = fc.score_modes(study, FIELD, counts=[1, 3, 12])
    # Idle modes cost a sparse trend almost nothing, so 3 and 12 are all but tied.
    best = scores.attrs["best"]
    assert best >= 3 and scores.attrs["inputs"] == ["other", *FIELD.names[:best]]
    # No emulator could do better than 0.71 and 0.14.
    assert 0.6 < scores["nrmse"][0, 0] < 1 and 0.1 < scores["nrmse"][1, 0] < 0.3
    np.testing.assert_allclose(
        fc.plot_modes(scores, figure=Figure())[0, -1].lines[0].get_ydata(), scores["nrmse"][:, 0]
    )


def test_both_levels_of_a_point_get_one_seed():
    study = fc.Study(FIELD.inputs)
    runs = study.run(probe, study.sample(3), study.levels, repeats=2)["y"]
    assert runs["coarse"].equals(runs["fine"]) and runs["fine"].is_unique
