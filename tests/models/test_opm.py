import shutil

import numpy as np
import pandas as pd
import pytest

import finecast as fc
from finecast.programs.loading import load_simulator
from finecast_models.opm import FOLDER, rock


def test_the_rock_files_are_current_and_the_levels_hold_the_same_pores():
    for level, layers in {"coarse": 2, "fine": 12}.items():
        assert (FOLDER / f"{level}.inc").read_text().endswith(rock.as_keywords(rock.rock(layers)))
    coarse, fine = (rock.rock(layers) for layers in (2, 12))
    np.testing.assert_allclose(*((own["PORO"] * own["DZ"]).sum(axis=0) for own in (coarse, fine)))


@pytest.mark.skipif(not shutil.which("flow"), reason="OPM Flow is not installed: apt-get install libopm-simulators-bin")
def test_flow_gives_the_observed_history_at_the_true_inputs(tmp_path):
    study, observed = fc.Study(FOLDER / "inputs.csv", path=tmp_path / "study"), pd.read_csv(FOLDER / "observed.csv")
    runs = study.run(load_simulator(str(FOLDER / "flow.toml")), FOLDER / "truth.csv", study.levels)
    coarse, fine = (runs.loc[level].iloc[0] for level in study.levels)
    assert (abs(fine[observed["output"]].to_numpy() - observed["value"]) < 4 * observed["sd"]).all()
    assert fine["field.oiltot"] == pytest.approx(sum(fine[f"W{i}.oiltot"] for i in range(1, 5)), rel=1e-4)
    assert fine["W1.oiltot"] + fine["W1.wattot"] <= 750 * 540 * 1.0001 and fine["G1.bhp"] <= 250.01
    assert 0 < abs(coarse["field.oiltot"] / fine["field.oiltot"] - 1) < 0.2
