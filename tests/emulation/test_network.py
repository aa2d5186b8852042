import numpy as np
import pandas as pd
import pytest

import finecast as fc
from examples import box_study, coverage, error
from finecast.emulation import network

INPUTS = {f"x{i}": (-1, 1) for i in range(10)}
DIRECTIONS = np.random.default_rng(0).normal(size=(10, 2)) / 2


def runs(points, level):
    """Six outputs with kinks along the same two directions, which suits a network and not a process."""
    u, v = (points.values @ DIRECTIONS).T
    gain = 1.2 if level == "fine" else 1
    return points.assign(**{f"y{j}": gain * np.abs(u - j / 5) + np.tanh(3 * v + j - 3) * (j - 2.5) for j in range(6)})


def test_a_network_is_chosen_where_it_is_better_and_its_intervals_hold(tmp_path):
    study, test = fc.Study(INPUTS), runs(fc.Study(INPUTS, seed=9).sample(400), "fine")
    study.add_runs(runs(points := study.sample(320), "coarse"), "coarse")
    study.add_runs(runs(points[:12], "fine"), "fine")
    fit, actual = fc.fit(study), test.drop(columns=list(INPUTS)).values
    predicted = fit.predict(test)
    assert error(predicted, actual) < 0.7 * error(fc.fit(study, emulator="processes").predict(test), actual)
    assert 0.92 < coverage(predicted, actual) < 0.995
    at_runs = fit.predict(points[:12])
    np.testing.assert_allclose(at_runs["mean"], study.runs("fine").drop(columns=list(INPUTS)), atol=1e-3)
    spread = fit.draw(test[:5], 2000).quantile([0.025, 0.975], "draw").diff("quantile")[0]
    np.testing.assert_allclose(spread, (predicted["upper"] - predicted["lower"])[:5], rtol=0.2)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(fc.load(tmp_path / "fit.nc").predict(test).to_dataframe(), predicted.to_dataframe())


def test_one_member_that_loses_spares_training_the_rest(monkeypatch):
    study, trained, train = fc.Study(INPUTS), [], network.train
    monkeypatch.setattr(network, "train", lambda *given: trained.append(given[4]) or train(*given))
    points = study.sample(300)
    waves = {f"y{j}": np.sin(6 * points[f"x{j}"] * points["x8"]) * np.cos(4 * points["x9"]) for j in range(4)}
    study.add_runs(points.assign(**waves), "coarse")
    fc.fit(study, regimes=False)
    assert trained == [[0]]


def test_a_network_is_refused_with_too_few_runs():
    with pytest.raises(fc.DataError, match="100 coarse runs"):
        fc.fit(box_study(), emulator="network")
