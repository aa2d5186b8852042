import sys

import numpy as np
import pandas as pd
import pytest

import finecast as fc
from examples import said

INPUTS, POINTS = {"k": (0, 1)}, {"k": [0.25, 0.5]}


def stopping_at(*calls, error=KeyboardInterrupt):
    made = []

    def simulator(inputs, level, seed):
        made.append(seed)
        if len(made) in calls:
            raise error
        return {"y": float(seed)}

    return simulator


def uninterrupted(repeats):
    return sorted(fc.Study(INPUTS).run(stopping_at(), POINTS, "fine", repeats=repeats)["y"])


@pytest.mark.parametrize("resumed", [{}, {"repeats": 3}])
def test_interrupted_repeats_are_finished(tmp_path, resumed):
    study = fc.Study(INPUTS, path=tmp_path / "s")
    with pytest.raises(KeyboardInterrupt):
        study.run(stopping_at(2), POINTS, "fine", repeats=3, workers=1)
    study = fc.Study.open(study.path)
    assert study.pending("fine")["k"].tolist() == [0.25, 0.25, 0.5, 0.5, 0.5]
    study.run(stopping_at(), workers=1, **resumed)
    assert sorted(study.runs("fine")["y"]) == uninterrupted(3) and study.log()["status"].tolist() == ["ok"] * 6


def test_interrupted_repeats_can_be_cancelled_or_answered_by_a_table():
    study = fc.Study(INPUTS)
    with pytest.raises(KeyboardInterrupt):
        study.run(stopping_at(2), POINTS, "fine", repeats=2, workers=1)
    study.add_runs({"k": [0.5], "y": [1.0]}, "fine")
    assert study.pending("fine")["k"].tolist() == [0.25]
    study.cancel("fine")
    assert study.pending("fine").empty


def test_a_failed_repeat_gets_its_own_seed_again():
    study = fc.Study(INPUTS)
    with said():
        study.run(stopping_at(1, error=RuntimeError), POINTS, "fine", repeats=3, workers=1)
    study.run(stopping_at(), POINTS, "fine", repeats=3, workers=1)
    assert sorted(study.runs("fine")["y"]) == uninterrupted(3)


def test_a_short_first_series_does_not_cost_the_others(tmp_path):
    study = fc.Study(INPUTS, path=tmp_path / "s")
    with said() as messages:
        new = study.run(
            lambda at, _: {"s": np.full(2 if at["k"] < 0.2 else 4, at["k"])}, {"k": [0.1, 0.5, 0.9]}, "fine"
        )
    assert new.index.tolist() == [1, 2] and new.shape[1] == 5 and "refused" in messages[0]
    log = fc.Study.open(study.path).log()
    assert log["status"].tolist() == ["failed", "ok", "ok"] and "2 cells" in log["cause"].iloc[0]
    saved = pd.read_json(next(study.path.glob("refused/*")), lines=True)
    assert sorted(map(len, saved["outputs"])) == [2, 4, 4]


def test_described_outputs_match_in_any_case_and_a_missing_one_is_named():
    study = fc.Study(INPUTS, ["y", "w"])
    assert list(study.run(lambda *_: {"Y": 1, "w": 2}, POINTS, "fine")) == ["k", "y", "w"]
    with pytest.warns(fc.FinecastWarning, match="coarse runs lack 'y'"):
        study.run(lambda *_: {"why": 1, "w": 2}, POINTS, "coarse")


def test_a_program_that_gave_nothing_usable_is_run_again(tmp_path):
    (model := tmp_path / "model.py").write_text("""open('outputs.json', 'w').write('{"y": NaN}')""")
    study, program = fc.Study(INPUTS, path=tmp_path / "s"), fc.Program([sys.executable, "-S", model])
    with pytest.raises(fc.DataError, match="empty or infinite"):
        study.run(program, POINTS, "fine")
    model.write_text(model.read_text().replace("NaN", "2"))
    assert study.run(program, POINTS, "fine")["y"].tolist() == [2, 2]


def test_a_failure_with_no_inputs_does_not_hide_the_others():
    study = fc.Study({"name": ["k"], "low": [0], "high": [1]})
    table = {"k": [0.1, None, 0.3], "y": [1, None, None], "status": ["ok", "failed", "failed"], "level": list("abc")}
    with said():
        study.add_runs(table, "fine", ignore="level")
    assert study.log()["status"].tolist() == ["ok", "failed"]
