"""Results that were computed from other runs or observations are not used."""

import shlex

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import finecast as fc
from examples import box_study, observed, said
from finecast.cli import app

pytestmark = pytest.mark.filterwarnings("default::finecast.FinecastWarning")
X = np.linspace(0, 1, 12)


def run_command(line, exit_code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def get_interval(posterior):
    return np.quantile(posterior["posterior"]["inputs"], [0.025, 0.975])


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = fc.Study({"x": (0, 1)}, levels=["fine"], path="s")
    study.add_runs({"x": X, "y": 10.5 + X, "z": np.sin(X)}, "fine")
    observed({"y": 11.0}, 0.02).to_csv("old.csv", index=False)
    observed({"y": 11.09}, 0.02).to_csv("new.csv", index=False)
    return study


@pytest.mark.parametrize("refits", [False, True])
def test_calibrate_command_skips_a_match_of_other_observations(study, refits):
    run_command("match s old.csv")
    if refits:
        run_command("fit s")
    assert "'y' = 11, which is now 11.09" in run_command("calibrate s new.csv").stderr
    posterior = xr.load_datatree(study.kept("posterior")[-1])
    np.testing.assert_allclose(get_interval(posterior), [0.59 - 0.039, 0.59 + 0.039], atol=0.012)
    assert "Match:" not in run_command("status s").stdout
    assert "the posterior" in run_command("forecast s z").stderr
    run_command("forecast s z --over match", 1)
    assert "stale" not in run_command("calibrate s old.csv").stderr
    run_command("match s new.csv")
    assert "stale" not in run_command("calibrate s new.csv").stderr
    assert xr.load_datatree(study.kept("posterior")[-1]).attrs["prior"] == "match"


def test_calibrate_command_skips_a_match_of_a_deleted_observation(study):
    observed({"y": 11.0, "z": 0.48}, 0.02).to_csv("both.csv", index=False)
    run_command("match s both.csv")
    assert "observation of 'z', which old.csv lacks" in run_command("calibrate s old.csv").stderr


def test_commands_reject_results_of_corrected_runs(study):
    for line in ("match s old.csv", "calibrate s old.csv", "forecast s z"):
        run_command(line)
    study.add_runs({"x": [0.55], "y": [11.05], "z": [np.sin(0.55)]}, "fine")
    assert "Forecast: up to date" in run_command("status s").stdout
    study.runs("fine")[3:4].to_csv("wrong.csv", index=False)
    assert "Removed the values of 'y' in 1 fine run" in run_command("remove s wrong.csv --output y").stderr
    status = run_command("status s").stdout
    assert "It is stale" in status and "Forecast: out of date" in status and status.endswith("finecast fit s\n")
    for line in ("predict s wrong.csv", "calibrate s old.csv", "forecast s z", "report s", "design s 2"):
        assert "1 run that the study has since removed or changed" in run_command(line, 1).stderr
    assert "for the latest match" not in run_command("fit s").stderr
    assert "finecast match" in run_command("status s").stdout


def test_filled_gap_does_not_make_a_fit_stale(study):
    with said():
        study.add_runs({"x": [0.55, 0.65], "y": [11.05, 11.15], "z": [np.nan, np.sin(0.65)]}, "fine")
    run_command("fit s")
    study.add_runs({"x": [0.55], "z": [np.sin(0.55)]}, "fine")
    assert "stale" not in run_command("status s").stdout


def test_results_record_digests_and_a_stale_match_is_not_used(study):
    fit = fc.fit(study)
    match = fc.history_match(fit, "old.csv")
    with pytest.raises(fc.DataError, match=r"'y' = 11, which is now 11\.09"):
        fc.calibrate(fit, "new.csv", within=match)
    with said() as messages:
        posterior = fc.calibrate(fc.fit(study, within=match), "new.csv")
    assert "stale" in messages[0] and get_interval(posterior)[1] > 0.62
    forecast = fc.forecast(fit, "z", over=posterior, draws=20)
    assert match.data_digest == posterior.attrs["data_digest"] == forecast.attrs["data_digest"] == fit.data_digest
    assert match.observations_digest != posterior.attrs["observations_digest"] == forecast.attrs["observations_digest"]
    study.remove_runs({"x": 0}, "fine")
    assert fc.fit(study).data_digest != fit.data_digest
    with pytest.raises(fc.DataError, match="removed or replaced"):
        fc.history_match(fc.fit(study), "old.csv", within=match)


def test_study_keeps_only_its_own_kinds_of_result(study):
    fit = fc.fit(study)
    for result in (fit.predict({"x": [0.5]}), fc.diagnose(fit), fit.idata, fc.fit(box_study(10, 0), outputs="p")):
        with pytest.raises(fc.DataError):
            study.keep(result)
    assert not any(map(study.kept, ("fit", "posterior", "forecast")))
