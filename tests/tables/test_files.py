"""Files as people save them. All the data here are made up."""

import datetime
import gzip
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from bayes_ladder.errors import DataError, LadderWarning
from bayes_ladder.tables import delimited
from bayes_ladder.tables.load import load
from bayes_ladder.tables.needs import Needs

CLEAN = "g,y,note\n010,1.5,a\n10,-2.25,b\nNA,3,c\n"
NAN = np.nan


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return write


def read_file(path, numbers=(), labels=(), either=(), encoding=None):
    """As a frame. A column that is read in both ways has its numbers under "name as number"."""
    table = load(path, Needs(tuple(numbers), tuple(labels), tuple(either)), encoding)
    columns = {
        key.name + " as number" * (key.name in table.labels): values
        for key, values in table.numbers.items()
    }
    for name, coded in table.labels.items():
        columns[name] = pd.Categorical.from_codes(coded.codes, coded.levels, coded.ordered)
    return pd.DataFrame(columns, table.index)


def read(path, **options):
    return read_file(path, numbers=["y"], labels=["g"], **options)


def column(cells, separator=","):
    return f"g{separator}y\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (CLEAN, [2, 3, 4]),
        (CLEAN.rstrip(), [2, 3, 4]),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), [2, 3, 4]),
        (CLEAN.replace("\n", "\r"), [2, 3, 4]),
        (CLEAN.replace(",", "|"), [2, 3, 4]),
        (CLEAN.replace(",", "\t").replace(".", ","), [2, 3, 4]),
        ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ","), [3, 4, 5]),
        ('"Trial of y, spring\n\ny,,\n' + CLEAN, [5, 6, 7]),
        (CLEAN.replace("g,y", " G , Y"), [2, 3, 4]),
        (CLEAN.replace("note", '"two\nlines"'), [3, 4, 5]),
        (CLEAN.replace("a\n", "a\n\n,,\n") + "\n\n", [2, 5, 6]),
        (CLEAN.replace("a\n", "a\n  \n,\n"), [2, 5, 6]),
        (CLEAN.replace("a\n", '"a\n\nz"\n'), [2, 5, 6]),
        (CLEAN.replace("note", "note,"), [2, 3, 4]),
        ("g,y\n010,1.5,\n10,-2.25,\nNA,3,\n", [2, 3, 4]),
        ('y, g\n1.5, "010"\n-2.25, "10"\n3, "NA"\n', [2, 3, 4]),
        ("x,g,x,y\n1, 010 ,1, 1.5\n1,10,1,−2.25\n1,NA\u00a0,1,+3\n", [2, 3, 4]),
    ],
)
def test_layouts_give_the_same_table(save, text, lines):
    frame = read(save(text))
    assert list(frame) == ["y", "g"]
    assert frame["y"].tolist() == [1.5, -2.25, 3.0]
    assert frame["g"].tolist() == ["010", "10", "NA"]
    assert not frame["g"].cat.ordered
    assert (frame.index.name, frame.index.tolist()) == ("line", lines)


def test_gzip(save):
    assert read(save(gzip.compress(CLEAN.encode()), "t.csv.gz")).equals(read(save(CLEAN)))


def test_a_file_of_many_blocks_is_read_exactly(save):
    rng = np.random.default_rng(0)
    y, g = rng.normal(size=100_000).tolist(), rng.integers(5000, size=100_000).astype(str).tolist()
    frame = read(save("g,y\n" + "".join(f"{a},{b!r}\n" for a, b in zip(g, y))))
    assert (frame["y"].tolist(), frame["g"].tolist()) == (y, g)
    assert frame.index[-1] == 100_001


def test_a_row_with_only_other_columns_is_kept_as_missing(save):
    frame = read(save("g,y,note\na,1,\n,,\n ,,total\n a,2,\n"))
    assert frame.index.tolist() == [2, 4, 5]
    assert frame.loc[4].isna().all()
    assert frame["g"].cat.categories.tolist() == ["a"]


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["", "NA", "n/a", "NaN", "NULL", "#N/A", "1"], ",", [NAN] * 6 + [1]),
        (["inf", "-Inf", "1E3", ".5", "TRUE", "false"], ",", [np.inf, -np.inf, 1000, 0.5, 1, 0]),
        (["1.234", "5"], ",", [1.234, 5]),
        (["1.234", "5"], "\t", [1.234, 5]),
        (["1.234", "0.5"], ";", [1.234, 0.5]),
        (["1,234", "0,125", "1,5E-1", "NA", "-inf"], ";", [1.234, 0.125, 0.15, NAN, -np.inf]),
        (["1,234.5", "1,234", "12,34,567"], ",", [1234.5, 1234, 1234567]),
        (["1,234,567", "1,234"], ",", [1234567, 1234]),
        (["1.234,5", "1.234"], ";", [1234.5, 1234]),
        (["1 234,5", "1\u202f234", "1'234"], ";", [1234.5, 1234, 1234]),
    ],
)
def test_numbers(save, cells, separator, expected):
    y = read(save(column(cells, separator)))["y"]
    assert y.dtype == np.float64
    assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("cells", "separator", "problem"),
    [
        (["5", "1,234"], ",", "is ambiguous. Write 1234"),
        (["5", "1,234"], ";", "is ambiguous"),
        (["5", "1,234"], "\t", "is ambiguous"),
        (["5", "1.234"], ";", "is ambiguous"),
        (["2.5", "1,234"], ",", "is ambiguous"),
        (["2,5", "1.234"], ";", "is ambiguous"),
        (["2.5", "1,5", "3.5"], ";", "has another decimal mark"),
        *[(["5", text], ",", "is not a number") for text in ["x", "5%", "<3", "1,2,3", "1 2"]],
    ],
)
def test_doubtful_numbers_name_the_place(save, cells, separator, problem):
    with pytest.raises(DataError, match=re.escape(f"line 3, column 'y': {cells[1]!r} {problem}")):
        read(save(column(cells, separator)))


def test_another_column_can_settle_the_decimal_mark(save):
    assert read_file(save("x;y\n0,5;1,234\n"), numbers=["x", "y"])["y"].tolist() == [1.234]
    with pytest.raises(DataError, match="ambiguous"):
        read_file(save("x\ty\n0,5\t1.234\n"), numbers=["x", "y"])


def test_a_covariate_is_a_number_or_a_category(save):
    path = save("g,x,arm\n01,1,low\n1,NA,None\n2,3,0\n2,4,high\n")
    frame = read_file(path, labels=["g"], either=["g", "x", "arm"])
    assert list(frame) == ["g as number", "x", "g", "arm"]
    assert frame["g"].tolist() == ["01", "1", "2", "2"]
    assert frame["g as number"].tolist() == [1, 1, 2, 2]
    assert_array_equal(frame["x"], [1, NAN, 3, 4])
    assert frame["arm"].cat.categories.tolist() == ["0", "None", "high", "low"]


def test_rows_are_counted_when_no_column_is_needed(save):
    assert read_file(save(CLEAN)).index.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "cells", [["1", "oops", "1"], ["1", "?", "?", "?", "?", "2", "3"], ["", "5%", "$6"]]
)
def test_a_stray_word_does_not_make_a_category(save, cells):
    with pytest.raises(DataError, match=r"line 3, column 'y'.*not a number"):
        read_file(save(column(cells)), either=["y"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Source: made up\n", "line 5.*1 cell"),
        (CLEAN + "a,1,5,\n", "line 5.*4 cell"),
        ("g,y\na,1,5\nb,2,5\n", "line 2.*3 cell"),
        ("g,y\na,1,\nb,2,5\n", "line 3.*3 cell"),
        (CLEAN.replace(",b", ',"b'), "line 3.*quote"),
        (CLEAN.replace(",a", ',"a').replace(",c", ',"c'), "line 2.*quote"),
        (CLEAN + CLEAN, "line 5.*not a number"),
        ("a,1\ng,y\nz,2\n", "line 1 looks like data"),
        ("g,y,y\na,1,2\n", "distinct names"),
        ("Title\ngroup;yy\na;1\n", "no column 'y'.*'yy'"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("g,y", "no rows"),
        ("g,y\n,\n", "no rows"),
        (b"g,y\na,1\nZ\xfcrich,2\n", "line 3.*0xfc.*UTF-8.*--encoding"),
        (CLEAN.encode("utf-16"), "line 1.*--encoding"),
        (CLEAN.encode("utf-16-le"), "line 1.*--encoding"),
    ],
)
def test_faulty_files(save, content, message):
    with pytest.raises(DataError, match=message):
        read(save(content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_named_encoding(save, encoding):
    path = save("g,y\nZürich,2\n".encode(encoding))
    assert read(path, encoding=encoding)["g"].tolist() == ["Zürich"]
    with pytest.raises(DataError, match="no encoding 'latin-99'"):
        read(path, encoding="latin-99")


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.xls"])
def test_unreadable_files(save, tmp_path, name):
    with pytest.raises(DataError, match="Check the path"):
        read(tmp_path / name)
    for content in ("", CLEAN):
        with pytest.raises(DataError, match=name):
            read(save(content, name))
    with pytest.raises(DataError, match="directory"):
        read(tmp_path)


@pytest.mark.parametrize("size", range(24, 40))
def test_blocks_may_end_anywhere(save, monkeypatch, size):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", size)
    rows = "".join(f'{y}, "é\r\n""{y}""\r\n,"\r\n\r\n' for y in range(12))
    frame = read(save("y,g\r\n" + rows))
    assert frame["g"].tolist() == [f'é\n"{y}"\n,' for y in range(12)]
    assert (frame["y"].tolist(), frame.index.tolist()) == ([*range(12)], [*range(2, 50, 4)])
    for ending, message in [
        (b"1,\xff", "byte 0xff"),
        (b'1,"a\n2,b', "a quoted"),
        (b"1", "'1' has"),
    ]:
        with pytest.raises(DataError, match=f"line 50: {message}"):
            read(save(f"y,g\n{rows}".encode() + ending))


def test_parquet_keeps_the_types_of_labels(tmp_path):
    days = [datetime.date(2020, 1, day) for day in (2, 1, 2)]
    table = {
        "G ": [2**60 + 1, None, 2**60],
        "y": [Decimal("1.5"), None, Decimal(2)],
        "day": days,
        "arm": pa.array(["b ", "", "a"]),
        "won": [True, False, None],
        "dose": [0.5, NAN, None],
        "text": ["1", None, "x"],
    }
    pq.write_table(pa.table(table), path := tmp_path / "t.parquet")
    frame = read_file(path, numbers=["y"], labels=["g", "day", "dose"], either=["arm", "won"])
    pd.testing.assert_index_equal(frame.index, pd.RangeIndex(3), exact=True)
    assert frame["g"].cat.categories.tolist() == [2**60, 2**60 + 1]
    assert frame["g"].cat.codes.tolist() == frame["arm"].cat.codes.tolist() == [1, -1, 0]
    assert frame["day"].tolist() == days
    assert frame["dose"].cat.codes.tolist() == [0, -1, -1]
    assert_array_equal(frame["y"], [1.5, NAN, 2])
    assert frame["won"].cat.codes.tolist() == [1, 0, -1]
    with pytest.raises(DataError, match="row 3, column 'text'"):
        read_file(path, numbers=["text"])
    with pytest.raises(DataError, match="not numbers"):
        read_file(path, numbers=["day"])


def test_excel(workbook):
    rows = [["Title"], [], [None, " G", "Y"], [None, 10, 0.125], [], [None, "010", "2"]]
    rows += [[None, datetime.datetime(2020, 1, 2), True], [None, "NA"]]
    frame = read(workbook(notes=[["Read me"]], data=rows))
    assert frame.index.tolist() == [4, 6, 7, 8]
    assert frame["g"].tolist() == ["10", "010", "2020-01-02", "NA"]
    assert_array_equal(frame["y"], [0.125, 2, 1, NAN])


@pytest.mark.parametrize("kind", ["numbers", "labels", "either"])
@pytest.mark.parametrize(
    ("cell", "message"),
    [("#DIV/0!", "B3.*#DIV/0!"), ("#N/A", "B3.*#N/A"), ("=1+1", "B3 has no saved")],
)
def test_excel_cells_without_a_value(workbook, kind, cell, message):
    path = workbook(data=[["other", "y"], [cell, 1], ["b", cell]])
    with pytest.raises(DataError, match=f"sheet 'data', row 3, column 'y'.*{message}"):
        read_file(path, **{kind: ["y"]})


def rewritten(path, *changes):
    """A copy of a workbook with some of its XML replaced."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_stem("new"), "w") as new:
        for name in old.namelist():
            content = old.read(name)
            for pattern, replacement in changes:
                content = re.sub(pattern, replacement, content)
            new.writestr(name, content)
    return path.with_stem("new")


def test_excel_zero_is_a_result_only_in_a_calculated_workbook(workbook):
    path, zero = (
        workbook(data=[["g", "y"], ["a", 0], ["b", "=B2"]]),
        (rb"<v ?/>|<v></v>", b"<v>0</v>"),
    )
    with pytest.raises(DataError, match="B3 has no saved"):
        read(rewritten(path, zero))
    assert read(rewritten(path, zero, (b'fullCalcOnLoad="1"', b"")))["y"].tolist() == [0, 0]


def test_a_spreadsheet_error_in_text_is_no_label(save):
    with pytest.raises(DataError, match="'g' holds '#REF!'"):
        read(save("g,y\na,1\n#REF!,2\n"))


def test_excel_says_when_another_sheet_has_rows(workbook):
    path = workbook(one=[["g", "y"], ["a", 1]], two=[["g", "y"], ["b", 2]])
    with pytest.warns(LadderWarning, match="'one'.*'two'"):
        assert read(path)["g"].tolist() == ["a"]


def test_excel_rows_beyond_the_recorded_size(workbook):
    path = workbook(data=[["g", "y"], ["a", 1], ["b", 2]])
    assert read(rewritten(path, (b"A1:B3", b"A1:B2")))["y"].tolist() == [1, 2]


def test_empty_columns(save):
    frame = read(save("g,y,note\n,,a\n,,b\n"))
    assert frame.shape == (2, 2)
    assert frame.isna().all(axis=None)


def test_parquet_periods_and_intervals_are_labels(tmp_path):
    saved = pd.DataFrame(
        {"month": pd.period_range("2020", periods=2, freq="M"), "band": pd.interval_range(0, 2)}
    )
    saved.to_parquet(path := tmp_path / "t.parquet")
    assert read_file(path, labels=["month"], either=["band"]).to_dict() == saved.to_dict()
