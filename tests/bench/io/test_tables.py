import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import delimited, frame_table, open_table

CLEAN = "label,mean,block\n1.5,2.25,a\n0,-3.5,b\n12.125,4,c\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = {"label": [1.5, 0, 12.125], "mean": [2.25, -3.5, 4], "block": ["a", "b", "c"]}


def saved(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(table, numbers=("label", "mean"), others=("block",)):
    return pa.Table.from_batches(table.batches(numbers, others)).to_pydict()


FORMS = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.replace("label,mean", "LABEL,Mean"),
    "padding": CLEAN.replace(",", " ,  "),
    "padded quotes": CLEAN.replace(",a", ', "a" ').replace(",c", ', "c" '),
    "empty rows": "\n;;\n" + SEMICOLONS.replace("a\n", "a\n;;\n\n  \n") + ";;\n",
    "title": "Plots, second survey\nExported 2024-05-01\n\n" + CLEAN,
    "title as wide as the table": "Plots, north, second survey\n" + CLEAN,
    "padded title": "Plots;;\nYear;2024;\n;;\n" + SEMICOLONS,
    "comments": "# a, b, c\n" + CLEAN.replace("a\n", "a\n# checked, twice, fine\n#again\n"),
    "numpy header": "# " + CLEAN,
    "r row names": '"label","mean","block"\n"1",1.5,2.25,"a"\n"2",0,-3.5,"b"\n"7",12.125,4,"c"\n',
    "r spaces": '"label" "mean" "block"\n"1" 1.5 2.25 "a"\n"2" 0 -3.5 "b"\n"3" 12.125 4 "c"\n',
    "index column": ",label,mean,block\n0,1.5,2.25,a\n1,0,-3.5,b\n2,12.125,4,c\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in rows": CLEAN.replace("\n", ",\n").replace("block,", "block"),
    "trailing separator in header": CLEAN.replace("block", "block,"),
    "quoted decimal commas": 'label,mean,block\n"1,5","2,25",a\n0,"-3,5",b\n"12,125",4,c\n',
    "joined files": CLEAN.replace("a\n", "a\nlabel,mean,block\n"),
    "cell of two lines": 'label,mean,block,note\n1.5,2.25,a,"x\ny"\n0,-3.5,b,\n12.125,4,c,5" wide\n',
    "title above numbers as names": "Plots\n\nlabel,mean,block,0.1,0.9\n1.5,2.25,a,1,2\n0,-3.5,b,1,2\n12.125,4,c,1,2\n",
    "some trailing separators": CLEAN.replace("a\n", "a,,\n"),
    "comment without a space": "#one, two\n" + CLEAN.replace("a\n", "a\n#three, four\n"),
    "number as a name": "label,mean,block,0.5\n1.5,2.25,a,1\n0,-3.5,b,1\n12.125,4,c,1\n",
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stretch", [12, 2**22])
def test_when_a_table_is_saved_another_way_then_it_reads_as_the_clean_one(tmp_path, monkeypatch, form, stretch):
    table = open_table(saved(tmp_path, FORMS[form]))
    monkeypatch.setattr(delimited, "STRETCH_CHARACTERS", stretch)
    assert table.columns[:3] == ["label", "mean", "block"]
    assert read(table) == read(table) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label;mean;block\n1,234;2;a\n5;6;b\n", r"'1,234' \(line 2, column 'label'\) may mark"),
        ("label;mean;block\n1,5;2;a\n5.5;6;b\n", r"mixes points and commas.*'5.5' \(line 3"),
        ("label;mean;block;x\n1.234;2;a;0,5\n", "mixes points and commas"),
        (CLEAN + "\n7 m,1,d\n", r"'7 m' \(line 6, column 'label'\) is not a number"),
        (CLEAN.replace("block\n", "block\nm,m,-\n"), r"'m' \(line 2"),
        ("site,label,mean,block\nx,1,2,a\nTotal,1,2,\n", "line 3, is a row of totals"),
        (CLEAN + "#DIV/0!,1,d\n", "'#DIV/0!'"),
        (CLEAN + '"1,234.5",1,d\n', "is not a number"),
        (CLEAN + "7,1", "line 5, has 2 cells but the header has 3"),
        (CLEAN + "7,1,5,d\n", "line 5, has 4 cells"),
        ("label,mean,block\n1,5,2,a\n2,5,3,b\n", "line 2, has 4 cells"),
        (CLEAN + "label,mean,block,sd\n1,2,d,3\n", "line 5, has 4 cells"),
        (CLEAN + '7,1,"d', "line 5, opens a quote"),
        (CLEAN.replace(",a", ',"a'), "line 2, opens a quote"),
        ("label,mean,block,Label\n1,2,a,3\n", "2 columns named 'label'"),
        ('"label","mean","block"\n"1",2,3,\n"2",3,4,\n', "row names or a trailing separator"),
        ("1.5,2,3\n4,5,6\n", "no header"),
        ("\n\n", "no header"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.replace(",a", ",é").encode("cp1252"), "not UTF-8"),
        (pickle.dumps(EXPECTED), "pickle.*to_parquet"),
        (b"PK\x03\x04rest", "workbook"),
        (b"II*\0rest", "raster"),
        (b"PAR1\0\0rest of a file", "truncated"),
    ],
)
def test_when_a_table_cannot_be_read_safely_then_the_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(open_table(saved(tmp_path, content)))
    assert "table.csv" in str(error.value)


def test_when_the_path_is_no_file_then_the_error_says_so(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        open_table(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("missing", ["", "NA", "NaN", "#N/A", "NULL", "None", " n/a "])
def test_when_a_cell_is_missing_then_its_row_stays(tmp_path, missing):
    table = open_table(saved(tmp_path, f"label,mean,block\n{missing},{missing},NA\n1,2, \n"))
    result = read(table)
    np.testing.assert_array_equal(np.array(result["label"], float), [np.nan, 1])
    assert result["block"] == ["NA", None]


def test_when_a_late_cell_shows_the_comma_to_be_decimal_then_earlier_ones_follow(tmp_path):
    table = open_table(saved(tmp_path, "label\n" + "1,234\n" * 70_000 + "2,5\n"))
    assert read(table, ["label"], [])["label"] == [1.234] * 70_000 + [2.5]


def test_when_a_column_is_misspelt_then_the_error_suggests_the_nearest(tmp_path):
    table = open_table(saved(tmp_path, CLEAN))
    assert table.find(" Label", "--label") == "label"
    with pytest.raises(InputError, match=r"Did you mean 'label'\?.*label, mean, block.*--label"):
        table.find("lable", "--label")


def test_when_parquet_or_a_frame_holds_other_types_then_numbers_are_float64(tmp_path):
    frame = pd.DataFrame(
        {
            "Label ": ["1.5", "0", "12.125"],
            "MEAN": np.float32([2.25, -3.5, 4]),
            "block": pd.Categorical([*"abc"]),
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    table = open_table(tmp_path / "t.parquet")
    assert b"pandas" in table.metadata
    assert read(table) == read(frame_table(frame)) == EXPECTED
    assert read(frame_table(frame.assign(MEAN=[2.25, "-3.5", 4]))) == EXPECTED
    with pytest.raises(InputError, match="'mean' holds timestamp"):
        read(frame_table(frame.assign(MEAN=pd.Timestamp("2020-01-01"))))


def test_when_parquet_is_large_then_batches_are_small_and_pandas_is_not_imported(tmp_path):
    pq.write_table(pa.table({"label": np.arange(150_000), "text": ["NA"] * 150_000}), tmp_path / "t.parquet")
    code = (
        "import sys, pathlib; from canopy_bench.io.tables import open_table;"
        "sizes = [len(b) for b in open_table(pathlib.Path(sys.argv[1])).batches(['label', 'text'])];"
        "print(max(sizes), sum(sizes), 'pandas' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "t.parquet"], text=True)
    assert output.split() == ["65536", "150000", "False"]


@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), max_size=8),
    style=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (",", ",")]),
    index=st.booleans(),
)
def test_when_pandas_saves_any_floats_then_they_read_back_exactly(tmp_path_factory, rows, style, index):
    frame = pd.DataFrame([*rows, (0.5, 1.0)], columns=["label", "mean"])
    path = tmp_path_factory.mktemp("table") / "t.csv"
    frame.to_csv(path, sep=style[0], decimal=style[1], index=index)
    assert read(open_table(path), others=[]) == frame.to_dict("list")


def test_when_another_separator_occurs_in_every_row_of_values_then_the_header_still_decides(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,b,kind\n" + "1.5,2,x|y;z\n" * 3)
    assert open_table(path).columns == ["a", "b", "kind"]
