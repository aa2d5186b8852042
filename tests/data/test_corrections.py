"""Correcting a study: tables that are added again, replaced values and removed runs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import finecast as fc
from examples import BOX, box_points, box_runs, box_simulator, said

POINTS = box_points(8, 0)
RUNS = box_runs(POINTS, "fine")


def change_cell(table, row, column, value):
    table = table.copy()
    table.loc[row, column] = value
    return table


def add_noise(seed):
    return POINTS.assign(y=POINTS["a"] + np.random.default_rng(seed).normal(0, 0.1, len(POINTS)))


def count_statuses(study):
    return study.log()["status"].value_counts().to_dict()


@pytest.fixture
def study(tmp_path):
    study = fc.Study(BOX, path=tmp_path / "study")
    study.add_runs(RUNS, "fine")
    return study


@pytest.mark.parametrize(
    "corrected",
    [
        change_cell(RUNS, 3, "q", 7.0),
        change_cell(RUNS, 3, "q", 7.0)[3:4],
        change_cell(RUNS, 3, "q", 7.0).round(6)[::-1],
        change_cell(RUNS, 3, "q", 7.0).drop(columns=["p", "r"]),
        RUNS.assign(q=RUNS["q"] + 1),
        POINTS.assign(q=RUNS["q"] * 1000),
    ],
)
def test_changed_value_needs_replace_and_then_supersedes(study, corrected):
    with pytest.raises(fc.DataError, match=r"'q' was .* and is now .*replace=True"):
        study.add_runs(corrected, "fine")
    assert study.runs("fine").equals(RUNS)
    files = {path: path.read_bytes() for path in study.path.glob("runs/*")}
    with said():
        study.add_runs(corrected, "fine", replace=True)
    expected = RUNS.copy()
    expected.update(corrected.drop(columns=list(BOX)))
    reopened = fc.Study.open(study.path)
    pd.testing.assert_frame_equal(reopened.runs("fine"), expected, check_exact=True)
    assert count_statuses(reopened)["ok"] == 8 and reopened.log()["cause"].str.startswith("replaced").any()
    assert all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.parametrize("corrected", [change_cell(RUNS, 3, "a", 0.5), RUNS.assign(c=-RUNS["c"])])
def test_changed_input_needs_replace_and_then_supersedes(study, corrected):
    with pytest.raises(fc.DataError, match=r"changed inputs.*replace=True"):
        study.add_runs(corrected, "fine")
    with pytest.warns(fc.FinecastWarning, match="same outputs at other inputs"):
        study.add_runs(corrected, "fine", replace=True)
    assert study.runs("fine").sort_values("p", ignore_index=True).equals(corrected.sort_values("p", ignore_index=True))


def test_cell_of_a_field_is_removed_replaced_and_restored_without_changing_the_grid():
    def create_runs(rows, times):
        return POINTS[rows].assign(**{f"s[time={time}]": time + POINTS["a"][rows] for time in times})

    study = fc.Study(BOX)
    study.add_runs(create_runs(slice(1), [1, 2, 3]), "fine")
    removed = study.remove_runs(POINTS[:1], "fine", "s[time=2]")
    study.add_runs(create_runs(slice(1, 8), [1, 2, 3]), "fine")
    study.add_runs(removed, "fine")
    assert study.runs("fine").equals(create_runs(slice(8), [1, 2, 3]))
    with said():
        study.add_runs(POINTS[:1].assign(**{"s[time=3]": 9.0}), "fine", replace=True)
    assert study.runs("fine").equals(change_cell(create_runs(slice(8), [1, 2, 3]), 0, "s[time=3]", 9.0))
    with pytest.raises(fc.DataError, match="wrong shape"):
        study.add_runs(create_runs(slice(8), [2, 4]), "fine")
    study.add_runs(create_runs(slice(8), [2, 4]), "fine", replace=True)
    assert study.runs("fine").equals(create_runs(slice(8), [2, 4]))


def test_same_run_id_with_another_value_is_a_correction():
    study = fc.Study(BOX)
    study.add_runs(add_noise(0).assign(run_id=range(8)), "fine")
    with pytest.raises(fc.DataError, match="replace=True"):
        study.add_runs(add_noise(1).assign(run_id=range(8))[:1], "fine")


@pytest.mark.parametrize(
    "table", [RUNS, RUNS[::-1], RUNS.round(5), RUNS[:1].round(3), RUNS.astype("float32").astype(float)]
)
def test_copy_adds_nothing(study, table):
    study.add_runs(table, "fine")
    assert study.runs("fine").equals(RUNS) and len(study.log()) == 8 and len(study.ledger.batches) == 1


@pytest.mark.parametrize("identifier", [None, "seed", "run_id"])
def test_replicates_are_kept(identifier):
    study = fc.Study(BOX)
    tables = [
        add_noise(seed).assign(**({identifier: 8 * seed + np.arange(8)} if identifier else {})) for seed in range(4)
    ]
    with said() as messages:
        study.add_runs(tables[0], "fine")
        study.add_runs(tables[1][:4], "fine")
        study.add_runs(tables[1], "fine")
        study.add_runs(pd.concat(tables[:3]), "fine")
        study.add_runs(tables[3], "fine", replicates=True)
    assert sorted(study.runs("fine")["y"]) == sorted(pd.concat(tables)["y"]) and len(study.log()) == 32
    assert bool(messages) == (identifier is None)
    with pytest.raises(fc.DataError, match="replace=True"):
        study.add_runs(change_cell(tables[1], 2, "y", 9.0), "fine")


def test_replicates_of_counts_are_kept_though_some_coincide():
    study = fc.Study(BOX)
    rng = np.random.default_rng(0)
    tables = [box_points(20, 0).assign(y=rng.poisson(2.0, 20).astype(float)) for _ in range(4)]
    with said():
        for table in tables:
            study.add_runs(table, "fine")
    assert study.runs("fine").equals(pd.concat(tables, ignore_index=True))


def test_equal_replicates_of_an_indicator_all_count():
    study = fc.Study(BOX)
    study.run(lambda inputs, level, seed: {"event": seed % 8 == 0}, POINTS, "fine", repeats=12)
    assert study.runs("fine")["event"].mean() == (study.log()["seed"] % 8 == 0).mean() > 0


def test_row_that_names_its_run_replaces_no_other_replicate():
    study = fc.Study(BOX)
    table = pd.concat([add_noise(seed).assign(seed=seed) for seed in range(3)], ignore_index=True)
    study.add_runs(table, "fine")
    corrected = change_cell(table, 9, "y", 5.0)
    study.add_runs(corrected[9:10], "fine", replace=True)
    assert study.runs("fine").equals(corrected.drop(columns="seed"))


def test_removed_column_stays_removed_when_its_table_is_added_again(study):
    study.remove_runs(POINTS, "fine", outputs="q")
    with pytest.warns(fc.FinecastWarning, match="stay removed"):
        study.add_runs(RUNS, "fine")
    assert study.runs("fine").equals(RUNS.drop(columns="q"))


def test_replicates_with_a_deterministic_output_are_confirmed_once():
    study = fc.Study(BOX)
    tables = [add_noise(seed).assign(mass=POINTS["b"]) for seed in range(3)]
    study.add_runs(tables[0], "fine")
    with pytest.raises(fc.DataError, match="replicates=True"):
        study.add_runs(tables[1], "fine")
    study.add_runs(tables[1], "fine", replicates=True)
    with said():
        study.add_runs(tables[2], "fine")
    assert len(study.runs("fine")) == 24


@pytest.mark.parametrize(
    ("table", "remaining_count"),
    [(RUNS[3:4].assign(status="failed"), 21), (change_cell(RUNS, 3, "q", np.nan), 23)],
)
def test_failed_or_emptied_row_says_that_the_earlier_value_stays(study, table, remaining_count):
    with said() as messages:
        study.add_runs(table, "fine")
    assert study.runs("fine").equals(RUNS) and len(messages) == 1
    assert "stay in use" in messages[0] and "study.remove_runs" in messages[0] and "left out" not in messages[0]
    with said() as messages:
        study.add_runs(table, "fine", replace=True)
    assert study.runs("fine")[["p", "q", "r"]].count().sum() == remaining_count and "left out" in messages[0]


def test_new_column_is_merged(study):
    extended = RUNS.assign(s=2 * RUNS["p"])
    with said():
        study.add_runs(extended.assign(cost=5.0), "fine")
    reopened = fc.Study.open(study.path)
    assert reopened.runs("fine").equals(extended) and len(reopened.log()) == 8 and reopened.costs() == {"fine": 5}
    assert len(reopened.run(lambda *_: dict.fromkeys("pqrs", 1.0), POINTS, "fine", repeats=2)) == 8


@pytest.mark.parametrize("points", [POINTS, box_points(3, 1)])
@pytest.mark.parametrize("new_name", ["q_total", "q[time=1]"])
def test_renamed_or_reshaped_output_is_named(study, points, new_name):
    with pytest.warns(fc.FinecastWarning, match=r"lacks 'q'.*adds 'q.*study\.remove_runs"):
        study.add_runs(box_runs(points, "fine").rename(columns={"q": new_name}), "fine")
    study.remove_runs(study.runs("fine"), "fine", outputs="q")
    assert list(study.outputs) == ["p", "r", new_name]


def test_renamed_output_is_named_when_outputs_are_described():
    with pytest.warns(fc.FinecastWarning, match="ignored column 'q_total'"):
        fc.Study(BOX, ["p", "q", "r"]).add_runs(RUNS.rename(columns={"q": "q_total"}), "fine")


def test_removed_runs_are_returned_logged_and_restorable(study):
    removed = study.remove_runs(POINTS.loc[[1, 5]].round(4), "fine")
    reopened = fc.Study.open(study.path)
    assert removed.equals(RUNS.loc[[1, 5]].reset_index(drop=True))
    assert reopened.runs("fine").equals(RUNS.drop([1, 5]).reset_index(drop=True))
    assert count_statuses(reopened) == {"ok": 6, "removed": 2} and reopened.remove_runs(removed, "fine").empty
    with pytest.warns(
        fc.FinecastWarning, match="rows 1, 5: these values were removed from the study, and stay removed"
    ):
        study.add_runs(RUNS, "fine")
    assert len(study.runs("fine")) == 6
    study.add_runs(removed, "fine")
    assert study.runs("fine").sort_values("a", ignore_index=True).equals(RUNS.sort_values("a", ignore_index=True))


def test_one_value_is_removed_and_restored(study):
    removed = study.remove_runs(POINTS[2:3], "fine", outputs="q")
    assert list(removed) == [*BOX, "q"] and study.runs("fine").equals(change_cell(RUNS, 2, "q", np.nan))
    assert study.log()["cause"].iloc[-1] == f"removed q = {RUNS['q'][2]:.6g}"
    study.add_runs(removed, "fine")
    assert study.runs("fine").equals(RUNS)


def test_removal_at_an_unknown_point_removes_nothing(study):
    with pytest.raises(fc.DataError, match="row 1: the study has no fine run at these inputs"):
        study.remove_runs(pd.concat([POINTS[:1], box_points(1, 9)], ignore_index=True), "fine")
    assert study.runs("fine").equals(RUNS)


def test_removed_run_is_made_again_and_a_failure_can_be_removed():
    study = fc.Study(BOX)
    with said():
        study.run(lambda inputs, level: {"p": 1 / (inputs["a"] != POINTS["a"][0])}, POINTS, "fine")
    study.remove_runs(POINTS[:2], "fine")
    assert count_statuses(study) == {"ok": 6, "removed": 2} and study.pending("fine").empty
    with said():
        assert len(study.run(box_simulator, POINTS, "fine")) == 2


def test_replacing_every_run_may_change_a_unit():
    study = fc.Study(BOX)
    datasets = {unit: RUNS.assign(p=factor * RUNS["p"]).to_xarray() for unit, factor in (("bar", 1), ("Pa", 1e5))}
    for unit, dataset in datasets.items():
        dataset["p"].attrs["units"] = unit
    study.add_runs(datasets["bar"], "fine")
    with pytest.raises(fc.DataError, match="unit 'Pa'"):
        study.add_runs(datasets["Pa"].isel(index=slice(4)), "fine", replace=True)
    study.add_runs(datasets["Pa"], "fine", replace=True)
    assert study.outputs["p"].unit == "Pa" and study.runs("fine")["p"].equals(1e5 * RUNS["p"])


OPERATIONS = st.tuples(
    st.sampled_from(["replace", "remove"]),
    st.lists(st.integers(0, 3), min_size=1, unique=True),
    st.lists(st.sampled_from(["y", "z"]), min_size=1, unique=True),
    st.integers(0, 2),
)


@settings(max_examples=12)
@given(operations=st.lists(OPERATIONS, max_size=6))
def test_any_sequence_of_edits_matches_a_dictionary(tmp_path_factory, operations):
    study = fc.Study({"x": (0, 3)}, path=tmp_path_factory.mktemp("edits"))
    study.add_runs({"x": range(4), "y": 0.5, "z": 0.5}, "fine")
    expected = {(x, name): 0.5 for x in range(4) for name in "yz"}
    for action, xs, names, value in operations:
        cells = [(x, name) for x in xs for name in names]
        with said():
            if action == "replace":
                study.add_runs({"x": xs} | dict.fromkeys(names, value), "fine", replace=True)
                expected |= dict.fromkeys(cells, value)
            else:
                study.remove_runs({"x": xs}, "fine", names)
                expected = {cell: value for cell, value in expected.items() if cell not in cells}
    for view in (study, fc.Study.open(study.path)):
        runs = view.runs("fine")
        assert runs.set_index("x").stack().dropna().to_dict() == expected and runs["x"].is_unique
        assert count_statuses(view).get("ok", 0) == len({x for x, _ in expected})
