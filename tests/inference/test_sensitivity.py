import numpy as np
import pytest
from scipy import stats

import finecast as fc
from examples import known_fit, said

# Ishigami and Homma (1990), with a = 7 and b = 0.1.
KNOWN = {"first": np.array([0.3139, 0.4424, 0]), "total": np.array([0.5576, 0.4424, 0.2437])}


def ishigami(inputs, level):
    a, b = (7, 0.1) if level == "fine" else (5, 0.04)
    return {"y": np.sin(inputs["x"]) * (1 + b * inputs["z"] ** 4) + a * np.sin(inputs["w"]) ** 2}


def ishigami_indices(coarse, fine, seed=0):
    study = fc.Study(dict.fromkeys("xwz", (-np.pi, np.pi)), seed=seed)
    study.run(ishigami, study.sample(coarse), "coarse")
    study.run(ishigami, study.sample(fine), study.levels)
    return fc.sensitivity(fc.fit(study)).sel(output="y")


def test_ishigamis_indices_are_found_and_few_runs_widen_their_intervals():
    sure, unsure = ishigami_indices(300, 60), [ishigami_indices(60, 12, seed) for seed in range(6)]
    for kind, known in KNOWN.items():
        np.testing.assert_allclose(sure[kind], known, atol=0.02)
        ends = np.array([[found[f"{kind}_{end}"] for end in ("lower", "upper")] for found in unsure])
        # No drawn function has an index of exactly zero.
        assert ((ends[:, 0] - 0.01 <= known) & (known <= ends[:, 1])).mean() >= 0.8
        assert np.ptp(ends, axis=1).mean() > 2 * (sure[f"{kind}_upper"] - sure[f"{kind}_lower"]).mean()


def test_indices_follow_the_inputs_distributions_and_a_fixed_input_has_none():
    inputs = {"x": stats.norm(0, 2), "k": (1, np.e**6, "log"), "held": (1, 1), "idle": (0, 1)}
    with said():
        fit = known_fit(inputs, lambda at: {"y": at["x"] + np.log(at["k"]), "flat": 0 * at["x"]})
    found = fc.sensitivity(fit)
    for kind in KNOWN:
        assert found[kind].sel(output="y").values == pytest.approx([4 / 7, 3 / 7, 0, 0], abs=0.01)
    assert found["first"].sel(output="flat", input="x").isnull()


def test_many_inputs_with_products_of_three_agree_with_scipy():
    def function(x):
        return x[0] + 2 * np.sin(3 * x[1]) + 6 * x[2] * x[3] * x[4]

    names = [f"x{i}" for i in range(8)]
    fit = known_fit(dict.fromkeys(names, (-1, 1)), lambda at: {"y": function(at.values.T)}, runs=250)
    expected = stats.sobol_indices(func=function, n=2**15, dists=[stats.uniform(-1, 2)] * 8, rng=0)
    found = fc.sensitivity(fit).sel(output="y")
    np.testing.assert_allclose(found["first"], expected.first_order, atol=0.03)
    np.testing.assert_allclose(found["total"], expected.total_order, atol=0.08)
    assert (found["total_lower"] - 0.01 <= expected.total_order).all()
    assert (expected.total_order <= found["total_upper"] + 0.01).all()


def test_noise_is_not_blamed_on_idle_inputs():
    study, rng = fc.Study(dict.fromkeys("abc", (0, 1))), np.random.default_rng(0)
    points = study.sample(20).loc[np.repeat(range(20), 3)].reset_index(drop=True)
    study.add_runs(points.assign(y=1.2 * points["a"] + rng.normal(0, 0.2, len(points))), "fine")
    with pytest.warns(fc.FinecastWarning, match="noise"):
        fit = fc.fit(study)
    total = fc.sensitivity(fit, draws=50)["total"].values[0]
    assert total[0] > 0.9 and total[1:].max() < 0.08
