"""A file as people save it gives the same runs as a clean one, or a message that says why not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc

INPUTS = {"kx": (0, 2000), "well depth": (-5, 5)}
CLEAN = pd.DataFrame({"kx": [0.5, 1250.0], "well depth": [-1.25, 2.0], "rate": [3.5e-7, 4.0]})
SAVED = {
    "semicolons and decimal commas": "kx;well depth;rate\n0,5;-1,25;3,5E-07\n1250;2;4\n",
    "quoted decimal commas": 'kx,well depth,rate\n"0,5","-1,25","3,5e-7"\n1250,2,4\n',
    "tabs, a mark and Windows lines": "\ufeffkx\twell depth\trate\r\n0.5\t-1.25\t3.5e-7\r\n1250\t2\t4\r\n",
    "blank rows": ",,\nkx,well depth,rate\n\n0.5,-1.25,3.5e-7\n,,\n1250,2,4\n\n",
    "case and spaces": " KX , Well  Depth ,rate \n 0.5 , -1.25 , 3.5e-7\n1250,2,4\n",
    "pandas row names": ",kx,well depth,rate\n0,0.5,-1.25,3.5e-7\n1,1250,2,4\n",
    "R's write.table": '"kx" "well depth" "rate"\n"1" 0.5 -1.25 3.5e-07\n"2" 1250 2 4\n',
    "trailing separators": "kx,well depth,rate,\n0.5,-1.25,3.5e-7,\n1250,2,4,\n",
    "joined files and Fortran": "kx,well depth,rate\n0.5,−1.25,3.5D-07\nkx,well depth,rate\n1250,2,4\n",
    "bookkeeping": "run_id,kx,well depth,rate,status,cost\nA,0.5,-1.25,3.5e-7,ok,9\nB,1250,2,4,OK,8\n",
}
REFUSED = {
    'kx,well depth,rate\n"1,250",1,2\n': "row 2, column 'kx'.*decimals or thousands",
    "kx;well depth;rate\n1,5;1.5;2\n": "has a comma, but '1.5' has a point",
    "kx,well depth,rate\n1,1,2\n1,2,#DIV/0!\n": "row 3, column 'rate': '#DIV/0!' is not a number",
    "kx,well depth,rate\n1,1,2\n1,2\n": "row 3: it has 2 cells",
    "kx,well depth,rate\n1,1,2,5\n": "row 2: it has 4 cells",
    "kx,well depth,rate\n1,,2\n": "row 2, column 'well depth'.*empty",
    "kx,well depth,rate,rate\n1,1,2,3\n": "two columns are named 'rate'",
    "kx,well depth,,rate\n1,1,2,3\n": "column 3 has values but no name",
    "kx,well depth\n1,1\n": "no output columns",
    "kx,well depth,rate,status\n1,1,2,maybe\n": "'maybe' is not a status",
    "\n\n": "the file is empty",
}


def read(table, **options):
    study = fc.Study(INPUTS)
    study.add_runs(table, "coarse", **options)
    return study.runs("coarse")


@pytest.mark.parametrize("form", SAVED)
def test_text_files(tmp_path, form):
    (tmp_path / "runs.csv").write_bytes(SAVED[form].encode())
    pd.testing.assert_frame_equal(read(tmp_path / "runs.csv"), CLEAN)


@pytest.mark.parametrize("text", REFUSED)
def test_faults_name_their_place(tmp_path, text):
    (tmp_path / "runs.csv").write_text(text)
    with pytest.raises(fc.DataError, match=f"runs.csv.*{REFUSED[text]}"):
        read(tmp_path / "runs.csv")


def test_other_containers(tmp_path):
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as book:
        pd.DataFrame({"About": ["these runs"]}).to_excel(book, sheet_name="notes")
        CLEAN.to_excel(book, sheet_name="runs", startrow=2, startcol=1)
    CLEAN.to_parquet(tmp_path / "runs.parquet")
    dataset = CLEAN.rename_axis("run").to_xarray()
    with pytest.warns(fc.FinecastWarning, match="ignored sheet 'notes'"):
        pd.testing.assert_frame_equal(read(tmp_path / "runs.xlsx"), CLEAN)
    for table in (str(tmp_path / "runs.parquet"), dataset, CLEAN.set_index("kx")):
        pd.testing.assert_frame_equal(read(table), CLEAN)


def test_unreadable_files(tmp_path):
    (tmp_path / "latin.csv").write_bytes("kx,well depth,Δ\n".encode("utf-16"))
    (tmp_path / "broken.xlsx").write_text("kx")
    for name, message in (("latin.csv", "not UTF-8"), ("broken.xlsx", "cannot be read"), ("no.csv", "no such file")):
        with pytest.raises(fc.DataError, match=message):
            read(tmp_path / name)


def test_missing_values_and_failed_runs(tmp_path):
    (tmp_path / "runs.csv").write_text("kx,well depth,rate,status\n1,1,NA,ok\n2,2,5,ok\n3,3,0,failed\n")
    with pytest.warns(fc.FinecastWarning) as messages:
        runs = read(tmp_path / "runs.csv")
    assert "row 4: left out" in str(messages[0].message) and "row 2: empty" in str(messages[1].message)
    np.testing.assert_array_equal(runs["rate"], [np.nan, 5])


def test_outputs_can_be_chosen_or_ignored():
    noted = CLEAN.assign(note="text")
    with pytest.raises(fc.DataError, match="name it in ignore="):
        read(CLEAN.assign(note=["text", 2]))
    pd.testing.assert_frame_equal(read(noted, ignore="note"), CLEAN)
    pd.testing.assert_frame_equal(read(noted, outputs=["RATE"]), CLEAN.rename(columns={"rate": "RATE"}))


@given(
    values=st.lists(st.floats(-1e100, 1e100), min_size=2, max_size=2),
    form=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_numbers_survive_exactly(tmp_path_factory, values, form):
    path, runs = tmp_path_factory.mktemp("table") / "runs.csv", CLEAN.assign(rate=values)
    runs.to_csv(path, sep=form[0], decimal=form[1])
    pd.testing.assert_frame_equal(read(path), runs, check_exact=True)


def test_a_file_with_very_long_rows_is_read(tmp_path):
    runs = pd.DataFrame(np.random.default_rng(0).random((2, 8000))).add_prefix("y").rename(columns={"y0": "x"})
    runs.to_csv(tmp_path / "wide.csv", index=False)
    study = fc.Study({"x": (0, 1)})
    study.add_runs(tmp_path / "wide.csv", "fine")
    np.testing.assert_array_equal(study.runs("fine"), runs)


def test_a_row_of_totals_is_no_run():
    study = fc.Study({"x": (0, 9)})
    with pytest.warns(fc.FinecastWarning, match="summary of other rows"):
        study.add_runs({"run_id": ["a", "b", "Total"], "x": [1, 2, 3], "y": [4, 5, 9]}, "fine")
    assert study.runs("fine")["y"].tolist() == [4, 5]
