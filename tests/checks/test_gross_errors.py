import re

import numpy as np
import pandas as pd
import pytest

import finecast as fc
import gross_errors
from examples import BOX, box_points, box_runs, said

COARSE = box_runs(box_points(50, 0), "coarse").assign(p=lambda runs: runs["p"] + 30)
FINE = box_runs(box_points(12, 1), "fine").assign(p=lambda runs: runs["p"] + 30)


def create_study(coarse=COARSE, fine=FINE):
    study = fc.Study(BOX)
    study.add_runs(coarse, "coarse")
    study.add_runs(fine, "fine")
    return study


def corrupt_study(level, rows, value, fine_count=12):
    tables = {"coarse": COARSE.copy(), "fine": FINE[:fine_count].copy()}
    tables[level].loc[rows, "p"] = value
    return create_study(**tables)


@pytest.mark.parametrize("value", [-999, 9999, 1e30, -1.7e308, 0, 4.3e4])
@pytest.mark.parametrize(("level", "fine_count"), [("coarse", 12), ("fine", 12), ("fine", 3)])
def test_gross_error_stops_a_fit_and_names_the_run_output_and_remedies(level, fine_count, value):
    study = corrupt_study(level, 2, value, fine_count)
    point = study.runs(level)["a"][2]
    with pytest.raises(
        fc.DataError, match=rf"{level} run at a = {point:.6g}.*'p' is.*remove_runs.*allow_outliers=True"
    ):
        fc.fit(study)


def test_quoted_call_removes_the_value():
    study = corrupt_study("fine", 4, -999)
    with pytest.raises(fc.DataError) as error:
        fc.fit(study, outputs="p")
    eval(re.search(r"study\.remove_runs\(.*\)", str(error.value))[0])
    prediction = fc.fit(study, outputs="p").predict(FINE[4:5])
    assert prediction["lower"].item() < FINE["p"][4] < prediction["upper"].item()


def test_outlier_can_be_confirmed_or_left_unfitted():
    study = corrupt_study("fine", 4, 4.3e4)
    with said():
        assert fc.fit(study, outputs="p", allow_outliers=True).fine_runs.values.max() == 4.3e4
    assert fc.fit(study, outputs="q").outputs == ("q",)


@pytest.mark.parametrize("estimate", [fc.fit, fc.polynomial_chaos, fc.monte_carlo, fc.cross_validate])
def test_every_estimate_rejects_repeated_sentinels(estimate):
    with pytest.raises(fc.DataError, match="have 5 values"):
        estimate(corrupt_study("coarse", [1, 8, 20, 21, 40], -9999))


@pytest.mark.parametrize("name", [name for name in gross_errors.SOUND_OUTPUTS if "%" not in name or "30%" in name])
def test_heavy_tails_and_regimes_are_accepted(name):
    function = gross_errors.SOUND_OUTPUTS[name]
    assert gross_errors.measure_false_alarms(function, 50, 100) == 0
    assert gross_errors.measure_false_alarms(function, 6, 100, coarse_count=100) == 0


def test_repeated_round_code_is_rejected():
    with pytest.raises(fc.DataError, match="have 3 values"):
        fc.fit(corrupt_study("coarse", [1, 8, 20], 1e10))


def test_one_fine_run_in_a_regime_that_the_coarse_runs_show_is_accepted():
    threshold = FINE["a"].nlargest(2).mean()
    coarse, fine = (runs.assign(p=runs["p"] + 1e6 * (runs["a"] > threshold)) for runs in (COARSE, FINE))
    study = create_study(coarse, fine)
    assert not gross_errors.find_errors({level: study.distinct_runs(level) for level in study.levels})


def test_front_that_reaches_a_cell_in_one_run_is_accepted():
    arrival = np.where(np.arange(50) == 20, 1, 1e-3 * (1 + COARSE["a"]))
    study = fc.Study(BOX)
    study.add_runs(COARSE[list(BOX)].assign(**{"s[x=0]": COARSE["a"], "s[x=1]": arrival, "plain": arrival}), "fine")
    assert [error.output for error in gross_errors.find_errors({"fine": study.distinct_runs("fine")})] == ["plain"]


def test_identical_tables_at_two_levels_are_rejected():
    with pytest.raises(fc.DataError, match=r"identical table.*study\.remove_runs"):
        fc.fit(create_study(FINE[::-1], FINE), allow_outliers=True)
    study = create_study()
    study.add_runs(FINE, "coarse")
    with pytest.raises(fc.DataError, match="identical table"):
        fc.fit(study)
    study.remove_runs(FINE, "coarse")
    assert fc.fit(study, outputs="q").data_digest == fc.fit(create_study(), outputs="q").data_digest


@pytest.mark.parametrize(
    ("coarse", "fine", "evidence"),
    [
        (FINE, COARSE, "50 fine runs but only 12 coarse runs"),
        (COARSE.assign(cost=600), FINE.assign(cost=2), "a coarse run costs 600"),
    ],
)
def test_swapped_levels_are_reported(coarse, fine, evidence):
    with said():
        fit = fc.fit(create_study(pd.DataFrame(coarse), fine), outputs="q")
    assert "may be swapped" in fit.notes[0] and evidence in fit.notes[0]
