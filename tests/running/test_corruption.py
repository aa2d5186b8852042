import json
import shutil
from pathlib import Path

import pytest
import xarray as xr

import corruption
import finecast as fc
from examples import BOX, box_points, box_runs, said
from finecast.data import hdf5_probe

FORMATS = Path(__file__).parent / "formats"
RUNS = box_runs(box_points(6, 0), "fine")


@pytest.fixture
def study(tmp_path):
    study = fc.Study(BOX, path=tmp_path / "study")
    study.add_runs(RUNS[:3], "fine")
    study.add_runs(RUNS[3:], "fine")
    return study


def zero_block(path, start):
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(512) + content[start + 512 :])


def edit_definition(study, change, keep_checksum=False):
    definition = json.loads((study.path / "study.json").read_text())
    change(definition)
    if not keep_checksum:
        del definition["checksum"]
    (study.path / "study.json").write_text(json.dumps(definition))


def test_random_corruptions_lose_no_intact_run(tmp_path):
    outcomes, _ = corruption.run_trials(tmp_path, 10)
    assert outcomes["named and recovered"] >= 5


def test_batch_without_a_backup_is_quarantined_and_the_others_recovered(study):
    path = min(study.path.glob("runs/*.nc"))
    zero_block(path, 100)
    shutil.rmtree(study.path / "backup")
    with pytest.raises(fc.DataError, match=rf"{path.name}.*recover=True"):
        fc.Study.open(study.path)
    with pytest.warns(fc.FinecastWarning, match="no intact backup"):
        assert fc.Study.open(study.path, recover=True).runs("fine").equals(RUNS[3:].reset_index(drop=True))
    assert len(list(study.path.glob(f"corrupt/*{path.name}"))) == 1


def test_deleted_batch_is_named_and_restored(study):
    min(study.path.glob("runs/*.nc")).unlink()
    with pytest.warns(fc.FinecastWarning, match="are missing"):
        assert len(fc.Study.open(study.path).runs("fine")) == 3
    with pytest.warns(fc.FinecastWarning, match="restored from its backup"):
        assert fc.Study.open(study.path, recover=True).runs("fine").equals(RUNS)


def test_batch_from_a_study_with_another_input_order_is_matched_by_name(study, tmp_path):
    other = fc.Study(dict(reversed(BOX.items())), path=tmp_path / "other")
    shutil.copytree(study.path / "runs", other.path / "runs")
    assert other.runs("fine")[list(RUNS)].equals(RUNS)
    renamed = fc.Study({"a": (0, 1), "b": (0.5, 2), "d": (-1, 1)}, path=tmp_path / "renamed")
    shutil.copytree(study.path / "runs", renamed.path / "runs")
    with pytest.raises(fc.DataError, match="inputs differ from the study's in 'c', 'd'"):
        renamed.runs("fine")


def test_edited_definition_is_rejected_or_matched_by_name(study):
    edit_definition(study, lambda definition: definition["inputs"].reverse(), keep_checksum=True)
    with pytest.raises(fc.DataError, match=r"study\.json: the file is corrupt or was edited"):
        fc.Study.open(study.path)
    edit_definition(study, lambda definition: None)
    assert fc.Study.open(study.path).runs("fine")[list(RUNS)].equals(RUNS)


def test_renamed_level_is_rejected(study):
    edit_definition(study, lambda definition: definition.update(levels=["coarse", "LES"]))
    with pytest.raises(fc.DataError, match="its level is 'fine', but the study's are 'coarse', 'LES'"):
        fc.Study.open(study.path)


def test_checksummed_files_open_in_xarray(study):
    assert xr.load_dataset(max(study.path.glob("runs/*.nc")))["outputs"].values.tolist() == RUNS.values[3:, 3:].tolist()


def test_format_1_is_upgraded_by_a_write_and_verified_from_then_on(tmp_path):
    study = fc.Study.open(shutil.copytree(FORMATS / "1.study", tmp_path / "copy"))
    before = {level: study.runs(level) for level in study.levels}
    assert json.loads((study.path / "study.json").read_text())["finecast_study_format"] == 1
    for level in study.levels:
        study.remove_runs(before[level][:1], level)
    assert json.loads((study.path / "study.json").read_text())["finecast_study_format"] == 2
    zero_block(path := min(study.path.glob("runs/*.nc")), 9000)
    with pytest.raises(fc.DataError, match=path.name):
        fc.Study.open(study.path)
    with said():
        recovered = fc.Study.open(study.path, recover=True)
    assert all(recovered.runs(level).equals(runs[1:].reset_index(drop=True)) for level, runs in before.items())


def test_file_without_a_checksum_cannot_hang_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_probe, "TIMEOUT_SECONDS", 1)
    path = Path(shutil.copy(next(FORMATS.glob("1.study/fit/*.nc")), tmp_path))
    # HDF5 loops forever on a global heap whose first object is zeroed.
    zero_block(path, path.read_bytes().index(b"GCOL") + 16)
    with pytest.raises(fc.DataError, match=f"{path.name}: the netCDF file is corrupt"):
        fc.load(path)
