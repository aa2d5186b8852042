"""Input past a limit is rejected before it is parsed or allocated."""

import gzip
import tracemalloc

import numpy as np
import openpyxl
import pytest

import finecast as fc
from examples import BOX, box_points, box_simulator, box_study


def assert_rejected_within(megabytes, pattern, function, *arguments, **options):
    tracemalloc.start()
    try:
        with pytest.raises(fc.DataError, match=pattern):
            function(*arguments, **options)
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("header", "row", "row_count", "pattern"),
    [
        ("a,b,c,y", "0,1,0,1", 10_000_000, "row count exceeds the limit of 1,000,000"),
        ("a,b,c," + ",".join(f"y{index}" for index in range(97)), "1," * 99 + "1", 500_000, "limit of 25,000,000"),
    ],
    ids=["long", "wide"],
)
def test_oversized_text_file_is_rejected_unparsed(tmp_path, header, row, row_count, pattern):
    (tmp_path / "runs.csv.gz").write_bytes(gzip.compress(f"{header}\n{f'{row}\n' * row_count}".encode(), 1))
    assert_rejected_within(100, pattern, fc.Study(BOX).add_runs, tmp_path / "runs.csv.gz", "fine")


def test_stray_cell_in_the_corner_of_a_sheet_is_named(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["a", "b", "c", "y"], [0, 1, 0, 1]):
        workbook.active.append(row)
    workbook.active["XFD1048576"] = "x"
    workbook.save(tmp_path / "runs.xlsx")
    assert_rejected_within(50, "row 1048576", fc.Study(BOX).add_runs, tmp_path / "runs.xlsx", "fine")


def test_products_of_sizes_are_limited():
    study = fc.Study(BOX)
    assert_rejected_within(
        20, "limit of 1,000,000", study.run, box_simulator, box_points(1000, 0), "fine", repeats=10**6
    )
    assert study.log().empty
    wide = fc.Study({f"x{index}": (0, 1) for index in range(1000)})
    assert_rejected_within(20, "1,000,000 points × 1,000 inputs", wide.sample, 10**6)
    study = box_study(20, 3)
    assert_rejected_within(20, "limit of 100,000,000", fc.fit(study).draw, box_points(66, 0), 10**6)
    with pytest.raises(fc.DataError, match="limit of 250,000,000"):
        fc.fit(study, "full_bayes", draws=10**6, chains=64)


def test_tables_with_disjoint_outputs_are_limited_together():
    study = fc.Study({"x": (0, 1)})
    study.add_runs({"x": np.linspace(0, 1, 40_000), "y": 1.0}, "fine")
    wide = {"x": 0.123456} | {f"z{index}": 1.0 for index in range(4000)}
    assert_rejected_within(50, "limit of 150,000,000", study.add_runs, wide, "fine")


@pytest.mark.parametrize("formula", [f"matern32({'+'.join('a' * 400)})", "+".join(["linear"] * 280), "-" * 1500 + "a"])
def test_deeply_nested_formula_is_rejected(formula):
    with pytest.raises(fc.DataError, match="formula"):
        fc.fit(box_study(20, 3), covariance=formula)
