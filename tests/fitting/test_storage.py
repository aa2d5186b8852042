from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import finecast as fc
from examples import box_points, box_study, line_study

FIXTURES = Path(__file__).parent / "formats"
POINTS = box_points(5, 3)


@pytest.mark.parametrize("options", [{}, {"fine": 0}, {"paired": False}])
def test_a_fit_comes_back_whole(tmp_path, options):
    fit = fc.fit(box_study(**options))
    fit.save(tmp_path / "fit.nc")
    loaded = fc.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.predict(POINTS), fit.predict(POINTS))
    xr.testing.assert_allclose(loaded.draw(POINTS, 3), fit.draw(POINTS, 3), rtol=1e-3)
    xr.testing.assert_allclose(loaded.idata["adjusted"].to_dataset(), fit.idata["adjusted"].to_dataset())
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert repr(loaded) == repr(fit)


def test_format_1_still_opens_and_predicts_the_same():
    fit, expected = fc.load(FIXTURES / "1.nc"), pd.read_csv(FIXTURES / "1.csv")
    found = fit.predict(expected[["a", "b", "c"]].drop_duplicates()).to_dataframe(["point", "output"])
    for name in ("mean", "sd", "lower", "upper"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)
    assert fit.idata["posterior"]["rho"].sizes["draw"] == 20


def test_format_2_still_opens_and_matches_the_same():
    match, expected = fc.load(FIXTURES / "2.nc"), pd.read_csv(FIXTURES / "2.csv")
    points = expected.drop(columns=["implausibility", "upper"])
    np.testing.assert_allclose(match.implausibility(points), expected["implausibility"], rtol=1e-3)
    np.testing.assert_allclose(match.wave.fit.predict(points)["upper"][:, 0], expected["upper"], rtol=1e-4)
    assert len(match.waves) == 2 and match.wave.sketch is not None


@pytest.mark.parametrize("version", [2, 3, 4, 5, 6])
def test_other_kinds_of_fit_still_predict_the_same(version):
    for file, expected in pd.read_csv(FIXTURES / f"{version}-fits.csv").groupby("file"):
        fit = fc.load(FIXTURES / file)
        found = fit.predict(expected[list(fit.inputs.names)])["upper"][:, 1]
        np.testing.assert_allclose(found, expected["upper"], rtol=1e-4)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    fit, path = fc.fit(line_study()), tmp_path / "fit.nc"
    fit.save(path)
    before = path.read_bytes()

    def run_out_of_space(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused_clearly(tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(FileNotFoundError):
        fc.load(path)
    path.write_text("x,y\n1,2\n")
    with pytest.raises(fc.DataError, match="not a file that finecast saved"):
        fc.load(path)
    fc.fit(line_study()).save(path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["finecast_format"] = 99
    with pytest.raises(fc.DataError, match="newer format"):
        fc.load(path)


def test_a_match_of_format_4_still_leaves_out_the_same():
    match = fc.load(FIXTURES / "4-match.nc")
    np.testing.assert_allclose(match.implausibility(box_points(3, 3)), [10.633, 12.627, 5.276], rtol=1e-3)
    assert match.left_out["verdict"].to_dict() == {"q": "suspect run"}
