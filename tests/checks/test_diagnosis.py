import numpy as np
import pytest

import finecast as fc
from examples import BOX, box_points, box_runs, box_simulator, box_study, said

STUDY, TEST = box_study(fine=20), box_runs(box_points(60, 5), "fine")
FIT = fc.fit(STUDY)


def test_scores_are_those_of_the_predictions():
    scores, prediction, actual = (
        fc.diagnose(FIT, TEST, prob=0.5),
        FIT.predict(TEST, prob=0.5),
        TEST[["p", "q", "r"]].values,
    )
    rmse = np.sqrt(((prediction["mean"].values - actual) ** 2).mean(0))
    np.testing.assert_allclose(scores["nrmse"], rmse / actual.std(0))
    np.testing.assert_allclose(
        scores["coverage"], ((prediction["lower"] <= actual) & (actual <= prediction["upper"])).mean("point")
    )
    draws = FIT.draw(TEST, 2000).values
    energy = abs(draws - actual).mean((0, 1)) - abs(draws[:1000] - draws[1000:]).mean((0, 1)) / 2
    np.testing.assert_allclose(scores["crps"], energy, rtol=0.05)


def test_leave_one_out_is_close_to_fitting_again():
    refitted = fc.cross_validate(STUDY, folds=10)
    scores = fc.diagnose(FIT)
    assert scores.attrs["kind"] == "leave-one-out"
    np.testing.assert_allclose(scores["rmse"], refitted["rmse"], rtol=0.25)
    study = box_study(fine=0)
    study.add_runs(STUDY.runs("coarse")[80:], "coarse")
    study.add_runs(fine := STUDY.runs("fine").drop([3, 13]), "fine")
    by_hand = fc.fit(study).predict(STUDY.runs("fine").drop(fine.index))
    assert (abs(refitted["mean"].values[[3, 13]] - by_hand["mean"]) < 0.3 * by_hand["sd"]).all()


def test_verdicts():
    assert set(fc.diagnose(FIT, TEST)["verdict"].values) == {"good"}
    assert fc.diagnose(FIT, TEST.assign(q=TEST["q"] + 2))["verdict"].values.tolist() == [
        "good",
        "overconfident",
        "good",
    ]
    assert set(fc.diagnose(fc.fit(box_study(fine=1)))["verdict"].values) == {"too few runs to tell"}
    partial = fc.diagnose(FIT, TEST.drop(columns="r"))
    assert partial["runs"].values.tolist() == [60, 60, 0] and np.isnan(partial["nrmse"][2])


def test_runs_that_are_not_a_fair_test_are_caught():
    with pytest.warns(fc.FinecastWarning, match="the fit was made from these runs"):
        fc.diagnose(FIT, STUDY.runs("fine")[:2])
    both = fc.Study(BOX).run(box_simulator, TEST[list(BOX)], ("coarse", "fine"))
    for table in (both, both.reset_index(level=0)):
        with pytest.raises(fc.DataError, match="Give one level's rows"):
            fc.diagnose(FIT, table)


def test_compare_uses_the_outputs_that_the_fits_share():
    with said():
        single = fc.fit(STUDY, link="single", outputs=["q"])
    table = fc.compare([FIT, single], TEST)
    assert table.index.tolist() == ["Bayes linear", "Bayes linear, single link"]
    assert table["nrmse"].iloc[0] == pytest.approx(fc.diagnose(FIT, TEST)["nrmse"].sel(output="q").item())
    with pytest.raises(fc.DataError, match="no output in common"):
        fc.compare([single, fc.fit(STUDY, outputs="p")])
    with pytest.raises(fc.DataError, match="none of the fit's outputs"):
        fc.diagnose(FIT, box_points(3, 0))
    with pytest.warns(fc.FinecastWarning, match="different fine runs"):
        fc.compare([FIT, fc.fit(box_study(fine=9))])
