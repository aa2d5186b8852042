"""The inputs, outputs and observed tables, whose columns are fixed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import finecast as fc
from examples import said
from finecast.data.observed import read_observed

RANGES = {"name": ["k", "depth"], "low": [0, 10], "high": [1, 30]}
OBSERVED = {"output": ["y"], "value": [1.0], "sd": [0.1]}


@pytest.mark.parametrize("column", ["transform", "dist", "default"])
def test_unknown_inputs_column_is_rejected_by_name(column):
    with pytest.raises(fc.DataError, match=f"column '{column}' is unknown"):
        fc.Study(RANGES | {column: ["log", ""]})


@pytest.mark.parametrize("other_columns", [{}, {"variable": ["y"], "time": [1]}])
def test_bounds_in_the_outputs_table_are_rejected_by_name(other_columns):
    with pytest.raises(fc.DataError, match="column 'low' is unknown"):
        fc.Study(RANGES, {"name": ["y"], "low": [0]} | other_columns)


def test_names_may_be_row_names_and_settings_may_be_na(tmp_path):
    (tmp_path / "inputs.csv").write_text('"","low","high","scale"\n"k",0,1,NA\n"depth",10,30,NA\n')
    assert fc.Study(tmp_path / "inputs.csv").inputs.same_as(fc.Study(RANGES).inputs)


def test_remarks_column_is_ignored_and_named():
    with pytest.warns(fc.FinecastWarning, match="ignored column 'Notes'"):
        assert fc.Study(RANGES | {"Notes": ["from the core", ""]}).inputs.same_as(fc.Study(RANGES).inputs)


def test_outputs_column_that_is_no_coordinate_is_named():
    with pytest.warns(fc.FinecastWarning, match="ignored column 'owner'"):
        study = fc.Study(RANGES, {"name": ["y1", "y2"], "variable": "y", "time": [1, 2], "owner": "lab"})
    assert study.outputs["y2"].place == "y[time=2]"


@pytest.mark.parametrize("column", ["model_error", "k"])
def test_unknown_observed_column_is_rejected_by_name(column):
    with pytest.raises(fc.DataError, match=f"column '{column}' is unknown"):
        read_observed(OBSERVED | {column: [0.5]}, {"y": ""})


def test_stated_units_must_agree():
    assert read_observed(OBSERVED | {"unit": ["bar"], "description": ["gauge 2"]}, {"y": "bar"}).value == [1]
    with pytest.raises(fc.DataError, match="'y' has the unit 'Pa', but the study has 'bar'"):
        read_observed(OBSERVED | {"unit": ["Pa"]}, {"y": "bar"})
    runs = pd.DataFrame({"k": [0.5], "depth": [20.0], "y": [1.0]}).to_xarray()
    runs["depth"].attrs["units"] = "ft"
    with pytest.raises(fc.DataError, match="'depth' has the unit 'ft', but the study has 'm'"):
        fc.Study(RANGES | {"unit": ["", "m"]}).add_runs(runs, "fine")


@pytest.mark.parametrize(
    ("last_row", "is_input"),
    [("Total,10,31", False), ("mean,5,15.5", False), ("Total,,", False), ("mean,-1,1", True), ("sd,0.1,2", True)],
)
def test_inputs_summary_row_is_told_from_an_input_of_that_name(tmp_path, last_row, is_input):
    (tmp_path / "inputs.csv").write_text(f"name,low,high\nk,0,1\ndepth,10,30\n{last_row}\n")
    with said() as messages:
        study = fc.Study(tmp_path / "inputs.csv")
    assert len(study.inputs.names) == 2 + is_input and len(messages) == (not is_input)


def test_observed_output_named_total_is_kept():
    table = {"output": ["a", "b", "total"], "value": [1, 2, 3], "sd": [1, 1, 2]}
    assert read_observed(table, dict.fromkeys(table["output"], "")).outputs == ("a", "b", "total")
    with pytest.warns(fc.FinecastWarning, match="summary"):
        assert read_observed(table, {"a": "", "b": ""}).outputs == ("a", "b")


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, np.nan), (0.1, 0.25), (1.4, 2)])
def test_range_truncates_a_distribution_also_on_disk(tmp_path, low, high):
    table = {"name": ["k"], "low": [low], "high": [high], "distribution": ["norm(0.2, 0.15)"]}
    fc.Study(table, path=tmp_path / "study")
    points = fc.Study.open(tmp_path / "study").sample(2000)["k"]
    expected = stats.truncnorm((low - 0.2) / 0.15, (np.nan_to_num(high, nan=np.inf) - 0.2) / 0.15, 0.2, 0.15)
    assert points.min() >= low and stats.kstest(points, expected.cdf).statistic < 0.001


def test_exported_default_range_truncates_nothing():
    exported = fc.Study({"k": stats.norm(), "m": stats.lognorm(1)}).inputs.to_frame().round(5)
    assert not fc.Study(exported).inputs.bounded.any()


@pytest.mark.parametrize(
    ("columns", "pattern"),
    [({"low": [2], "high": [3]}, "no probability between"), ({"low": [0.1], "high": [1], "scale": ["log"]}, "lognorm")],
)
def test_range_or_scale_that_contradicts_a_distribution_is_rejected(columns, pattern):
    with pytest.raises(fc.DataError, match=pattern):
        fc.Study({"name": ["k"], "distribution": ["beta(2, 2)"]} | columns)
