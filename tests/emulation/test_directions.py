import numpy as np
import pandas as pd
import pytest
from scipy import stats

import finecast as fc
from examples import box_study

NAMES = [f"xi{i + 1}" for i in range(60)]
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((60, 2)) / np.arange(1, 61)[:, None] ** 0.5)[0]


def runs(count, seed, level):
    x = np.random.default_rng(seed).standard_normal((count, 60))
    u, v = (x @ AXES).T
    y = np.exp(u / 2) + np.sin(v)
    return pd.DataFrame(x, columns=NAMES).assign(y=y if level == "coarse" else 1.2 * y + 0.1 * np.cos(u))


def study_of(coarse, fine):
    study = fc.Study(dict.fromkeys(NAMES, stats.norm()))
    study.add_runs(pd.concat([runs(coarse, 1, "coarse"), runs(fine, 2, "coarse")]), "coarse")
    study.add_runs(runs(fine, 2, "fine"), "fine")
    return study


def test_the_coarse_runs_show_the_directions_and_the_fit_uses_them(tmp_path):
    study, test = study_of(300, 10), runs(400, 3, "fine")
    fit = fc.fit(study)
    found = fit.directions().sel(output="y")
    assert np.linalg.svd(AXES.T @ found["direction"].values[:2].T)[1].min() > 0.98
    assert found["share"][:2].sum() > 0.98
    ours, plain = (fc.diagnose(each, test) for each in (fit, fc.fit(study, emulator="processes")))
    assert ours["nrmse"] < 0.5 * plain["nrmse"] and ours["coverage"] > 0.92
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(fc.load(tmp_path / "fit.nc").predict(test)["upper"], ours["upper"])


def test_directions_that_only_fit_noise_give_no_confidence():
    study, noise = fc.Study(dict.fromkeys(NAMES, stats.norm())), np.random.default_rng(5).standard_normal(480)
    table = runs(480, 1, "fine").assign(y=noise)
    study.add_runs(table[:80], "fine")
    fit = fc.fit(study, emulator="directions")
    assert fc.diagnose(fit, table[80:])["coverage"] > 0.9 and fc.diagnose(fit)["nrmse"] > 0.9


@pytest.mark.parametrize("sparse", [False, True])
def test_with_fewer_runs_than_inputs_only_unmistakable_terms_are_used(sparse):
    study, table = fc.Study(dict.fromkeys(NAMES, stats.norm())), runs(220, 4, "fine")
    table["y"] = 3 * table["xi17"] + table["xi40"] if sparse else table[NAMES] @ np.arange(1.0, 61) ** -1.3
    study.add_runs(table[:20], "fine")
    fit = fc.fit(study)
    assert len(fit.alone.emulator.processes[0].terms) == 2 * sparse and fit.summary()["terms"].item()
    scores = fc.diagnose(fit, table[20:])
    assert scores["nrmse"] < (1e-4 if sparse else 0.5) and scores["coverage"] > 0.9


def test_directions_that_cannot_be_had_are_refused():
    with pytest.raises(fc.DataError, match="has 30 runs and needs 40"):
        fc.fit(box_study(coarse=30, fine=0), emulator="directions")
    with pytest.raises(fc.DataError, match="emulator='directions'"):
        fc.fit(box_study()).directions()
