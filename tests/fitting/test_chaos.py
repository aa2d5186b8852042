import numpy as np
import pytest
import xarray as xr
from scipy import stats

import finecast as fc
from examples import BOX, box_points, box_runs, box_study


def study_of(inputs, function, runs):
    study = fc.Study(inputs)
    study.run(lambda x, _: {"y": function(**x)}, study.sample(runs), "fine")
    return study


def test_a_polynomials_moments_and_indices_are_exact():
    inputs = {"z": stats.norm(1, 2), "u": (-1, 1), "held": (3, 3), "idle": (1, 9, "log")}
    found = fc.polynomial_chaos(study_of(inputs, lambda z, u, **_: (z - 1) ** 2 + 3 * u * (z - 1), 40)).expansion()
    # The square has mean 4 and variance 32, and the product has variance 9 × 4 / 3.
    np.testing.assert_allclose([found["mean"], found["variance"], found["terms"]], [[4], [44], [2]], rtol=1e-4)
    np.testing.assert_allclose(found["first"][0], [32 / 44, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(found["total"][0], [1, 12 / 44, 0, 0], atol=1e-4)


def test_ishigamis_known_values_are_found():
    study = study_of(
        dict.fromkeys("abc", (-np.pi, np.pi)), lambda a, b, c: np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2, 150
    )
    found = fc.polynomial_chaos(study).expansion().sel(output="y")
    np.testing.assert_allclose([found["mean"], found["variance"]], [3.5, 13.8446], rtol=0.005)
    np.testing.assert_allclose(found["total"], [0.5576, 0.4424, 0.2437], atol=0.005)


def test_it_is_compared_drawn_saved_and_reported_like_any_fit(tmp_path):
    test, rows = box_runs(box_points(200, 5), "fine"), []
    for seed in range(4):
        study, fine_only = box_study(seed=seed), fc.Study(BOX)
        fine_only.add_runs(study.runs("fine"), "fine")
        chaos, alone = fc.polynomial_chaos(study), fc.polynomial_chaos(fine_only)
        rows.append(fc.compare([chaos, alone], test)[["nrmse", "coverage"]].values)
    (error, covered), (error_alone, covered_alone) = np.mean(rows, axis=0)
    assert error < 0.7 * error_alone and min(covered, covered_alone) > 0.9
    predicted, drawn = chaos.predict(test[:4]), chaos.draw(test[:4], 4000)
    assert ((predicted["lower"] < drawn) & (drawn < predicted["upper"])).mean() == pytest.approx(0.95, abs=0.01)
    chaos.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(fc.load(tmp_path / "fit.nc").predict(test[:4]), predicted)
    assert (
        "Polynomial chaos" in fc.report([fc.fit(box_study()), chaos], tmp_path / "report.html", test=test).read_text()
    )


def test_too_few_fine_runs_are_refused_by_name():
    with pytest.raises(fc.DataError, match="3 fine values of 'p'"):
        fc.polynomial_chaos(box_study(fine=2))
