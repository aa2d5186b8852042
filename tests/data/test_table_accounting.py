"""Every non-blank row, column and sheet is used or named as ignored, or the file is rejected with the cause."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import finecast as fc
from examples import said

INPUTS = {"u": (0, 1), "w": (0, 1)}
EXPECTED = pd.DataFrame({"u": [0.125, 0.5, 0.75], "w": [0.25, 0.375, 1.0], "z": [1400.0, 23500.0, 870.0]})
BODY = "0.125,0.25,1400\n0.5,0.375,23500\n0.75,1,870\n"
SPACED_BODY = BODY.replace(",", " ")
# The text, and a pattern for each warning.
ACCEPTED = {
    "concatenated, with a new column": (
        "u,w,z\n0.125,0.25,1400\n0.5,0.375,23500\nu,w,z,cost\n0.75,1,870,12\n",
        ["'cost' is read as the cost"],
    ),
    "concatenated, in another order": ("u,w,z\n0.125,0.25,1400\nZ,W,U\n23500,0.375,0.5\n870,1,0.75\n", []),
    "thousands points": ("u;w;z\n0,125;0,25;1.400\n0,5;0,375;23.500\n0,75;1;870\n", ["'1.400' is read as 1400"]),
    "thousands points and decimals": ("u;w;z\n0,125;0,25;1.400,0\n0,5;0,375;23.500,00\n0,75;1;870,0\n", []),
    "thousands commas": ('u,w,z\n0.125,0.25,"1,400.0"\n0.5,0.375,"23,500.0"\n0.75,1,870\n', []),
    "thousands spaces": ("u;w;z\n0,125;0,25;1\u00a0400\n0,5;0,375;23 500\n0,75;1;870\n", []),
    "summary rows": (
        "run_id,u,w,z\na,0.125,0.25,1400\nb,0.5,0.375,23500\nc,0.75,1,870\nMean,0.46,0.54,8590\nStd,0.31,0.4,12915\n",
        [r"rows 5, 6 \(summary"],
    ),
    "a total under an input": (f"u,w,z\n{BODY}Total,,25770\n", [r"row 5 \(summary"]),
    "a run at the mean inputs": ("run_id,u,w,z\nmean,0.125,0.25,1400\nb,0.5,0.375,23500\nc,0.75,1,870\n", []),
    "run_ids that start with a hash": (
        "run_id,u,w,z\n# 7,0.125,0.25,1400\n# 8,0.5,0.375,23500\n9,0.75,1,870\n",
        ["rows 2, 3: read as runs"],
    ),
    "a title that names the inputs": (f"Runs by u, w\n,,\nu,w,z\n{BODY}", [r"row 1 \(above the header"]),
    "units in the inputs' headings": (f"u [m],W [m/s],z\n{BODY}", []),
    "a percent header": (f"% u w z\n{SPACED_BODY}", []),
    "concatenated, with byte order marks": (
        "\ufeffu,w,z\n0.125,0.25,1400\n\ufeffu,w,z\n0.5,0.375,23500\n0.75,1,870\n",
        [],
    ),
    "row numbers": ("X,u,w,z\n1,0.125,0.25,1400\n2,0.5,0.375,23500\n3,0.75,1,870\n", ["'X' .row numbers"]),
    "a hash header": (f"# u w z\n{SPACED_BODY}", []),
    "a hash header with commas": (f"#u,w,z\n{BODY}", []),
    "comments": (
        f'# u and w against z, 5" pipe\n# u w z\n# restart\n{SPACED_BODY}# 0.9 0.9 1\n',
        [r"row 1 \(above the header\); rows 3, 7 \(comment\)"],
    ),
    "a trailing comment": ("u w z\n0.125 0.25 1400 # slow\n0.5 0.375 23500\n0.75 1 870\n", ["row 2 .only the"]),
    "mixed whitespace": ("  u\tw   z\n0.125 \t 0.25\t1400\n 0.5 0.375\t\t23500 \n0.75 1 870\n", []),
    "Fortran": ("u w z\n--- --- ---\n1.25D-01 .25 0.14+004\n0.5 0.375 2.35d4\n0.75 1. 870\n", ["horizontal rule"]),
    "a text column": (
        "Run Id,u,w,z,Comment\na,0.125,0.25,1400,fine\nb,0.5,0.375,23500,\nc,0.75,1,870,slow\n",
        [r"column 'Comment' \(no numbers\)"],
    ),
    "a quoted note of two lines": (
        'u,w,z,note\n0.125,0.25,1400,"first\nsecond"\n0.5,0.375,23500,\n0.75,1,870,\n',
        ["column 'note'"],
    ),
    "row names": (",u,w,z\na,0.125,0.25,1400\nb,0.5,0.375,23500\nc,0.75,1,870\n", [r"column 1 \(row names\)"]),
    "one level": ("level,u,w,z\nFine,0.125,0.25,1400\nfine,0.5,0.375,23500\nfine,0.75,1,870\n", []),
}
REJECTED = {
    "u,w,z\n0.1,1e30,1\n": "column 'w': 1e.30 is over 100 ranges outside",
    'u,w,z,note\n0.1,0.2,1,a\n0.3,0.4,2,"b\n0.5,0.6,3,c\n': "row 3: a quote is not closed",
    'u,w,z,note\n0.1,0.2,1,"a\n0.3,0.4,2,b\n0.5,0.6,3,"c\n': "row 2: a quote is not closed",
    "u w z\n0.15 0.2 0.3 7.5\n0.45 0.5 0.6 8.5\n": "4 cells but the header in row 1 has 3",
    "level,u,w,z\n1,0.1,0.2,5\n2,0.1,0.2,6\n": "column 'level' shows runs at the levels '1', '2'",
    "level,u,w,z\ncoarse,0.1,0.2,5\n": "column 'level' says 'coarse'",
    "u;w;z\n0;1;1.400\n1;0;870\n": "'1.400' is ambiguous",
    "0.1,0.2,1\nu,w,z\n0.3,0.4,2\n": "row 1: it looks like data",
    "u,w,z\nm,s,kg\n0.1,0.2,1\nu,w,z\nm,s,g\n0.3,0.4,2\n": "'z' has the unit 'g' here, but 'kg' above",
    "u,w,z\n0.1,0.2,1_0\n0.3,0.4,2\n": "'1_0' is not a number",
    "u w z\n0.1 0.2 1\n0.3 0.4 ******\n": r"row 3, column 'z': '\*+' is not a number",
}


def add_table(table, **options):
    study = fc.Study(INPUTS)
    with said() as messages:
        study.add_runs(table, "fine", **options)
    return study, messages


def write_text(directory, text, name="runs.csv"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


@pytest.mark.parametrize("name", ACCEPTED)
def test_dialect_gives_the_clean_runs_and_names_what_it_ignores(tmp_path, name):
    text, patterns = ACCEPTED[name]
    study, messages = add_table(write_text(tmp_path, text))
    pd.testing.assert_frame_equal(study.runs("fine"), EXPECTED)
    assert len(messages) == len(patterns), messages
    for pattern, message in zip(patterns, messages, strict=True):
        assert pd.Series([message]).str.contains(pattern).item(), message


@pytest.mark.parametrize("text", REJECTED)
def test_ambiguous_file_is_rejected_with_its_cause(tmp_path, text):
    with pytest.raises(fc.DataError, match=REJECTED[text]):
        add_table(write_text(tmp_path, text), ignore="note")


def test_units_row_is_kept_and_checked(tmp_path):
    study, messages = add_table(write_text(tmp_path, f"u,w,z\n[m],-,(kg/s)\n{BODY}"))
    assert study.runs("fine").equals(EXPECTED) and study.outputs["z"].unit == "kg/s" and not messages
    for header in ("u,w,z\nmm,-,kg/s", "u [mm],w,z"):
        with pytest.raises(fc.DataError, match="'u' has the unit 'mm', where earlier fine runs have 'm'"):
            study.add_runs(write_text(tmp_path, f"{header}\n0.3,0.3,1\n"), "fine")


def test_cost_column_is_announced_and_can_be_an_output(tmp_path):
    path = write_text(tmp_path, "u,w,profit,Cost\n0.1,0.2,1,4e6\n0.3,0.4,2,7e6\n")
    study, messages = add_table(path)
    assert (
        list(study.outputs) == ["profit"] and "'Cost' is read as the cost" in messages[0] and "outputs=" in messages[0]
    )
    study, messages = add_table(path, outputs=["profit", "Cost"])
    assert study.runs("fine")["Cost"].tolist() == [4e6, 7e6] and not messages and not study.costs()


def test_unreadable_cost_blanks_only_its_cell():
    study, messages = add_table(EXPECTED.assign(cost=["3.5", "1:20", "4"]))
    np.testing.assert_array_equal(study.log()["cost"], [3.5, np.nan, 4])
    assert "row 1: the cost cannot be read" in messages[0]


def test_water_level_is_an_output():
    assert list(add_table(EXPECTED.assign(level=[1.5, 2.25, 3.0]))[0].outputs) == ["z", "level"]


def write_workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False)
    return path


def test_sheet_is_selected_by_level_or_by_argument(tmp_path):
    other = EXPECTED.assign(z=1.0, run_id=[1, 2, 3])
    study, messages = add_table(write_workbook(tmp_path / "levels.xlsx", coarse=other, Fine=EXPECTED))
    assert study.runs("fine").equals(EXPECTED) and "ignored sheet 'coarse'" in messages[0]
    path = write_workbook(tmp_path / "months.xlsx", May=other, June=EXPECTED)
    assert add_table(path, sheet="june")[0].runs("fine").equals(EXPECTED)
    for ambiguous_path in (path, write_workbook(tmp_path / "coarse.xlsx", coarse=other)):
        with pytest.raises(fc.DataError, match="sheet="):
            add_table(ambiguous_path)
    with pytest.raises(fc.DataError, match="nearest name is 'June'"):
        add_table(path, sheet="Jun")


def test_formula_needs_a_cached_value(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["u", "w", "z"], [0.1, 0.2, 1], [0.3, 0.4, "=A3+B3"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "runs.xlsx")
    with pytest.raises(fc.DataError, match="cell C3: the xlsx workbook has a formula with no cached value"):
        add_table(tmp_path / "runs.xlsx")
    with zipfile.ZipFile(tmp_path / "runs.xlsx") as source, zipfile.ZipFile(tmp_path / "cached.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"<v />", b"<v/>").replace(b"<v/>", b"<v>0.7</v>"))
    assert add_table(tmp_path / "cached.xlsx")[0].runs("fine")["z"].tolist() == [1, 0.7]


def test_gzip_netcdf_and_parquet_directories_are_read(tmp_path):
    (tmp_path / "runs.txt.gz").write_bytes(gzip.compress(f"# u w z\n{SPACED_BODY}".encode()))
    dataset = EXPECTED.rename_axis("case").to_xarray()
    dataset["z"].attrs["units"] = "kg"
    dataset.to_netcdf(tmp_path / "runs.nc", engine="h5netcdf")
    dataset.to_netcdf(tmp_path / "classic.nc", engine="scipy")
    EXPECTED.to_parquet(tmp_path / "partitioned", partition_cols=["u"])
    for name in ("runs.txt.gz", "partitioned", "classic.nc", "runs.nc"):
        study, messages = add_table(tmp_path / name)
        assert study.runs("fine").equals(EXPECTED) and not messages, name
    assert study.outputs["z"].unit == "kg"


def test_column_of_a_later_parquet_part_is_read(tmp_path):
    EXPECTED[:2].to_parquet(tmp_path / "0.parquet")
    EXPECTED[2:].assign(late=5.0).to_parquet(tmp_path / "1.parquet")
    np.testing.assert_array_equal(add_table(tmp_path)[0].runs("fine")["late"], [np.nan, np.nan, 5])


def test_dataset_variable_without_the_row_dimension_is_named():
    dataset = EXPECTED.rename_axis("run").to_xarray().assign(mesh=xr.DataArray([1, 2], dims="node"))
    assert "ignored variable 'mesh'" in add_table(dataset)[1][0]


@pytest.mark.parametrize(
    ("suffix", "name"),
    [(".xls", "Excel 97"), (".mat", "MATLAB"), (".npy", "NumPy"), (".h5", "HDF5"), (".bin", "binary")],
)
def test_unsupported_format_is_named(tmp_path, suffix, name):
    (tmp_path / f"runs{suffix}").write_bytes(b"\x93\x00\xd0\xcf" * 50)
    with pytest.raises(fc.DataError, match=name):
        add_table(tmp_path / f"runs{suffix}")


@pytest.mark.parametrize(
    ("suffix", "name"), [(".xlsx", "xlsx"), (".parquet", "Parquet"), (".gz", "gzip"), (".nc", "netCDF")]
)
def test_corrupt_file_names_its_format(tmp_path, suffix, name):
    path = tmp_path / f"runs{suffix}"
    writers = {".xlsx": EXPECTED.to_excel, ".parquet": EXPECTED.to_parquet, ".gz": EXPECTED.to_csv}
    writers.get(suffix, lambda path: EXPECTED.to_xarray().to_netcdf(path, engine="h5netcdf"))(path)
    content = path.read_bytes()
    for corrupt_content in (content[: len(content) // 2], content[:20] + bytes(len(content) - 50) + content[-30:]):
        path.write_bytes(corrupt_content)
        with pytest.raises(fc.DataError, match=f"runs.*{name}"):
            add_table(path)


def test_dict_columns_may_be_column_vectors():
    columns = {name: EXPECTED[[name]].to_numpy() for name in EXPECTED}
    assert add_table(columns)[0].runs("fine").equals(EXPECTED)
    for values, pattern in (
        (np.ones((3, 2)), r"shape \(3, 2\)"),
        ([1, 2], "'z' has 2"),
        ([[1], [2, 3], []], "lengths"),
    ):
        with pytest.raises(fc.DataError, match=pattern):
            add_table(columns | {"z": values})


def test_points_table_names_unknown_columns_and_drops_summary_rows(tmp_path):
    study = fc.Study(INPUTS)
    with said() as messages:
        study.plan(write_text(tmp_path, "case,u,w\nA,0.2,0.4\nB,0.4,0.8\nAverage,0.3,0.6\n"), "fine")
        study.plan(pd.DataFrame({"u": [0, 0.5, 1], "w": 0.5}, ["min", "mean", "max"]), "coarse")
    assert len(study.pending("fine")) == 2 and len(study.pending("coarse")) == 3
    assert "row 4 (summary" in messages[0] and "column 'case' (not an input)" in messages[1] and len(messages) == 2


NUMBER_FORMATS = {
    "shortest": repr,
    "exponent": "{:.17e}".format,
    "Fortran": lambda value: f"{value:.17E}".replace("E", "D"),
    "three decimals": "{:.3f}".format,
    "grouped": "{:,.3f}".format,
    "grouped, shortest": lambda value: f"{value:,}".removesuffix(".0"),
}


@settings(max_examples=300)
@given(data=st.data())
def test_random_table_reads_back_equal_or_is_rejected(tmp_path_factory, data):
    def draw_flag():
        return data.draw(st.booleans())

    row_count = data.draw(st.integers(1, 5))
    number = st.integers(-(10**9), 10**9).map(lambda value: value / 1000) | st.integers(-(10**5), 10**5).map(float)
    output_names = data.draw(st.lists(st.sampled_from(["z", "Δp", "k/x", "a.b", "NA"]), min_size=1, unique=True))
    expected = pd.DataFrame({"u": np.arange(row_count) * 1125.0, "w": data.draw(st.sampled_from([1.0, 0.25, 1.125]))})
    for name in output_names:
        expected[name] = data.draw(st.lists(number, min_size=row_count, max_size=row_count))
    separator = data.draw(st.sampled_from(",;\t| "))
    format_number = NUMBER_FORMATS[data.draw(st.sampled_from(list(NUMBER_FORMATS)))]
    # With a decimal comma, a table whose numbers all look like 1.125 cannot be told from one with decimal points.
    has_decimal_comma = draw_flag() and expected["w"][0] != 1
    marks = str.maketrans(".,", ",.") if has_decimal_comma else {}
    columns = data.draw(st.permutations(list(expected)))
    rows = [[format_number(value).translate(marks) for value in row] for row in expected[columns].to_numpy().tolist()]
    header = [name.upper() if name in INPUTS and draw_flag() else name for name in columns]
    if draw_flag():
        header = ["Run ID", *header]
        rows = [[f"job-{index}", *row] for index, row in enumerate(rows)]
    units = [["" if name == "Run ID" and separator != " " else "m/s" for name in header]] * draw_flag()
    buffer = io.StringIO()
    quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerows([header, *units, *rows])
    lines = buffer.getvalue().splitlines()
    if draw_flag():
        lines.insert(
            data.draw(st.integers(1 + len(units), len(lines))), data.draw(st.sampled_from(["", "# restart", lines[0]]))
        )
    if quoting == csv.QUOTE_MINIMAL and draw_flag():
        lines[0] = f"# {lines[0]}"
    if separator == " " and quoting == csv.QUOTE_MINIMAL and header[0] != "Run ID":
        lines = [line.replace(" ", data.draw(st.sampled_from([" ", "\t", "  \t "]))) for line in lines]
    lines = data.draw(st.sampled_from([[], ["Runs of 3 May", ""], ["# u, w: inputs"]])) + lines
    content = (
        data.draw(st.sampled_from(["\n", "\r\n"]))
        .join(lines)
        .encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig"])))
    )
    path = tmp_path_factory.mktemp("table") / data.draw(st.sampled_from(["runs.csv", "runs.dat.gz"]))
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    study = fc.Study({"u": (0, 5000), "w": (0, 2)})
    try:
        with said():
            study.add_runs(path, "fine")
    except fc.DataError as error:
        assert "is ambiguous" in str(error), content
    else:
        pd.testing.assert_frame_equal(study.runs("fine")[list(expected)], expected, check_exact=True, obj=content)
        assert set(study.outputs) == set(output_names)
