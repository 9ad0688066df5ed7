"""Patterns and large files are read as a small file is. All data are made up."""

import gzip
import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl
from bayes_ladder.reduction.sources import bind_source
from bayes_ladder.tables import delimited, load
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.scan import scan

MEANS = bl.normal_normal("y", "g")
ROWS = pd.DataFrame({"g": ["a", "b"] * 10, "y": np.arange(20.0)})


@pytest.fixture
def scan_everything(monkeypatch):
    monkeypatch.setattr(load, "_SMALL_BYTES", 0)
    monkeypatch.setattr(load, "_SMALL_ROWS", 0)


def outcome(path, **options):
    """Each group's size and total, and the warnings; or the error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            bound = bind_source(MEANS, path, **options)
        except bl.DataError as error:
            return str(error)
    frame, levels = bound.everything, bound.table.labels["g"].levels
    sums = [frame.sums(("g",), len(levels), x) for x in (None, frame.data(bl.col("y")))]
    return list(levels), np.round(sums, 6).tolist(), [str(w.message) for w in caught]


PADDING = "a;1\nb;2\n" * 1100  # so that what follows lies beyond the first block
TEXTS = {
    "labels stay text": "g,y\n007,1\n7,2\nNA,3\n 7\t,4\n,5\n7,n/a\n",
    "title and blanks": 'Report\r\n\r\n G ,Y,note\r\na,1.5,"x\r\ny"\r\n\r\n,,\r\nb,2,\r\n',
    "decimal commas": "g;y\na;1,5\nb;2,25\n" + PADDING + "b;1,234\n",
    "late comma": "g;y\n" + PADDING + "a;1,5\nb;1.234,5\nb;−3\na;TRUE\n",
    "thousands": 'g,y\na,"1,234.5"\nb,2\nb,"1 000"\n',
    "ambiguous": "g;y\n" + PADDING + "a;1.234\n",
    "two marks": "g;y\na;1,5\na;2,5\n" + PADDING + "a;1.5\n",
    "stray": "g;y\n" + PADDING + "a;12 kg\n",
    "underscore": "g;y\n" + PADDING + "a;1_000\n",
    "ragged": "g;y\n" + PADDING + "a;1;2\n",
    "short": "g;y\n" + PADDING + "a\n",
    "open quote": "g;y\n" + PADDING + '"a;1\nb;2\n',
    "trailing separators": "g,y\na,1,\nb,2,\n",
    "space before a quote": 'y, g\n1, "a, b"\n2, "c"\n',
    "marked": "\ufeffsep=;\ng;y\na;1\nb;2\n",
    "no rows": "g,y\n",
    "a line of spaces": "g,y\na,1\n  \nb,2\n",
    "mixed line ends": "g,y\r\na,1\nb,2\r\nb,3\r",
    "late proof": "g;y\na;1,234\n" + PADDING + "a;0,5\n",
    "late doubt": "g,y\na,1.234\n" + PADDING.replace(";", ",") + 'a,"0,5"\n',
}


@pytest.mark.parametrize("text", TEXTS)
def test_scanned_text_follows_the_rules_of_a_small_file(text, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_bytes(TEXTS[text].encode())
    wanted = outcome(tmp_path / "rows.csv")
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 3000)
    assert outcome(tmp_path / "*.csv") == wanted


def test_encodings_and_compression(tmp_path):
    (tmp_path / "a.csv").write_bytes("g,y\n€,1\né,2\n".encode("cp1252"))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress("g,y\n€,1\né,2\n".encode()))
    wanted = ["é", "€"], [[1, 1], [2, 1]], []
    assert outcome(tmp_path / "*.csv", encoding="cp1252") == outcome(tmp_path / "*.gz") == wanted


def test_files_may_differ_in_layout_and_type(tmp_path):
    for site, y in (("a", [1, 2]), ("b", [0.25, 0.5])):
        (tmp_path / f"g={site}").mkdir()
        pd.DataFrame({"y": y}).to_parquet(tmp_path / f"g={site}" / "rows.parquet")
    (tmp_path / "1.csv").write_text("g,y\na,1\na,2\n")
    (tmp_path / "2.csv").write_text("Y\tg\n0.25\tb\n0.5\tb\n")
    wanted = ["a", "b"], [[2, 2], [3, 0.75]], []
    assert outcome(tmp_path / "**/*.parquet") == outcome(tmp_path / "*.csv") == wanted
    with pytest.raises(bl.DataError, match="No file matches"):
        bind_source(MEANS, tmp_path / "*.tsv")


@pytest.mark.parametrize("kind", ["csv", "parquet", "duckdb"])
def test_names_and_paths_stay_text(kind, tmp_path, scan_everything):
    y, g = 'y"); SELECT 1; --', "it's.g"
    rows = ROWS[["y", "g"]].set_axis([y, g], axis=1)
    path = tmp_path / f"it's [a]*.{kind}"
    if kind != "duckdb":
        getattr(rows, f"to_{kind}")(path, index=False)
        getattr(rows, f"to_{kind}")(tmp_path / f"it's a.{kind}", index=False)
    table = duckdb.connect().from_df(rows) if kind == "duckdb" else path
    bound = bind_source(bl.normal_normal(y, g), table)
    assert (bound.table.size, bound.table.count) == (4, 20)


def test_a_scan_loads_no_extension(tmp_path):
    def settings(opened):
        names = ("autoinstall_known_extensions", "autoload_known_extensions")
        asked = ", ".join(f"current_setting('{name}')" for name in names)
        return opened.frame.to_native().project(asked).fetchall()[0]

    ROWS.to_parquet(tmp_path / "a.parquet")
    assert scan([tmp_path / "a.parquet"], Needs(("y",)), None, settings) == (False, False)


def test_rows_of_files_with_alternating_layouts_keep_the_order_of_their_paths(tmp_path):
    for part in range(6):
        lines = ["g,x,hit", *(f"g{row % 3},{4 * part + row},{row % 2}" for row in range(4))]
        text = "\n".join(lines).replace(",", ",;"[part % 2])
        (tmp_path / f"part{part}.csv").write_text(text + "\n")
    spec = bl.formula("hit ~ x + (1 | g)", "bernoulli")
    table = bind_source(spec, str(tmp_path / "part*.csv")).table
    np.testing.assert_array_equal(table.numbers[bl.col("x")], np.arange(24))


@pytest.mark.parametrize("stored", ["y", "Y", "file_index"])
def test_a_folder_only_supplies_a_column_that_the_file_lacks(stored, tmp_path):
    for site, y in (("01", 1.0), ("1", 2.0), ("a%2Fb", 3.0), ("__HIVE_DEFAULT_PARTITION__", 4.0)):
        (folder := tmp_path / "y=9" / f"g={site}").mkdir(parents=True)
        columns = {"y": [y], stored: [y]} if stored == "file_index" else {stored: [y]}
        pd.DataFrame(columns).to_parquet(folder / "rows.parquet")
    levels, sums, (missing, alike) = outcome(tmp_path / "**/*.parquet")
    assert (levels, sums[1]) == (["01", "1", "a/b"], [1, 2, 3])
    assert "1 in 'g'" in missing
    assert "'01' and '1'" in alike


@pytest.mark.parametrize(
    ("kind", "first", "second", "levels"),
    [
        ("csv", [1, 2], [2.0, 1.0], ["1", "2"]),
        ("csv", ["1", "1.0"], ["1.0", "1"], ["1", "1.0"]),
        ("parquet", np.float32([0.1, 0.2]), [0.2, 0.1], [0.1, 0.2]),
        ("parquet", pd.Categorical([*"bc"]), pd.Categorical([*"ab"]), [*"abc"]),
        ("parquet", pd.Categorical([*"ma"], [*"ma"]), pd.Categorical([*"zm"], [*"zm"]), [*"zma"]),
    ],
)
def test_files_that_were_written_apart_share_their_labels(kind, first, second, levels, tmp_path):
    for part, labels in enumerate((first, second)):
        write = getattr(pd.DataFrame({"g": labels, "y": [1.0, 2.0]}), f"to_{kind}")
        write(tmp_path / f"{part}.{kind}", index=False)
    assert outcome(tmp_path / f"*.{kind}")[0] == levels
