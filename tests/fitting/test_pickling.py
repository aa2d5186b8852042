import pickle
from pathlib import Path

import pytest
import xarray as xr

import finecast as fc
from examples import box_points, box_study, observed

FORMATS = Path(__file__).parent / "formats"
POINTS = box_points(4, 3)


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", ["1", "2-chaos", "2-fields", "3-directions", "3-regimes", "4-levels", "4-noise"])
def test_every_kind_of_fit_pickles_after_use(name):
    fit = fc.load(FORMATS / f"{name}.nc")
    points = fc.Study(fit.inputs.to_frame()).sample(3)
    expected = fit.predict(points), fit.draw(points, 2)
    copied = copy_by_pickle(fit)
    xr.testing.assert_allclose(copied.predict(points), expected[0])
    xr.testing.assert_allclose(copied.draw(points, 2), expected[1], rtol=1e-3)


def test_match_chained_fit_and_fit_with_a_model_pickle():
    study = box_study(30, 6)
    fit = fc.fit(study)
    match = fc.history_match(fit, observed({"p": 13}, 0.2))
    assert fit.model.free_RVs and copy_by_pickle(match).volume == match.volume
    for original in (fit, fc.fit(study, within=match), fc.chain(fit, {"total": lambda run: run["p"] + run["q"]})):
        xr.testing.assert_allclose(copy_by_pickle(original).predict(POINTS), original.predict(POINTS))
    assert copy_by_pickle(study).runs("fine").equals(study.runs("fine"))
