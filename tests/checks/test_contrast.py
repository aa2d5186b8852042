import numpy as np
import pytest

import finecast as fc
from examples import BOX, box_points, box_runs, box_study, observed

POINTS = box_points(60, 4)


def study_with(multipliers):
    def simulator(inputs, level):
        first, second = multipliers if level == "fine" else (1, 1)
        return {
            "y": first * 2 * inputs["a"] + second * inputs["c"] + 0.03 * np.sin(40 * inputs["b"]) * (level == "fine")
        }

    study = fc.Study(BOX)
    study.run(simulator, study.sample(30), "coarse")
    study.run(simulator, study.sample(8), study.levels)
    return study, POINTS.assign(**simulator(POINTS, "fine"))


@pytest.mark.parametrize(("multipliers", "words"), [((2, 0.5), "were needed"), ((1.5, 1.5), "no need of separate")])
def test_links_show_whether_separate_multipliers_were_needed(multipliers, words):
    study, test = study_with(multipliers)
    found = fc.contrast({link: fc.fit(study, link=link) for link in ("single", "terms")}, test, runs=2)
    assert words in found.statement
    np.testing.assert_allclose(found.multipliers.loc["y", ("terms", "rho")][["a", "c"]], multipliers, atol=0.1)


def test_a_fit_differs_from_itself_in_nothing_and_from_a_wider_one_in_its_widths():
    fit, test = fc.fit(box_study(fine=20)), box_runs(POINTS, "fine")
    same = fc.contrast([fit, fit], test, runs=2).table.drop("seconds")
    assert not same["matters"].any() and same["gap"].abs().max() < 1e-6
    wider = fc.contrast({"a": fit, "b": fit.widened(4)}, test, observed=observed({"p": 13}, 0.05), runs=2)
    assert wider.table.loc["interval widths", "b"] == pytest.approx(4) and "Prefer 'a'" in wider.statement
    assert wider.table["matters"][["regions kept", "CRPS"]].all() and not wider.table["matters"]["predictions"]


def test_standard_errors_are_those_of_resampling_the_runs():
    fit, test = fc.fit(box_study()), box_runs(POINTS, "fine")
    found, table = fc.diagnose(fit, test), fc.compare(fit, test).iloc[0]
    rows, sd = np.random.default_rng(0).integers(60, size=(2000, 60)), found["actual"].std("run").values
    squares = ((found["mean"] - found["actual"]) ** 2).values
    assert table["nrmse_se"] == pytest.approx((np.sqrt(squares[rows].mean(1)) / sd).mean(1).std(), rel=0.15)
    assert table["crps_se"] == pytest.approx((found["run_crps"].values[rows] / sd).mean((1, 2)).std(), rel=0.1)
