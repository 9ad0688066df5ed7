"""When two labels are the same, how they sort, and what is said of lookalikes. Made-up data."""

import datetime
import uuid
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl
from bayes_ladder.tables.labels import locate, natural_order

MEANS = bl.normal_normal("y", "g")
PARIS = pd.date_range("2024-01-01", periods=3, freq="h", tz="Europe/Paris")
MONTHS = pd.period_range("2024-01", periods=2, freq="M")


def table_of(labels):
    rows = pd.DataFrame({"g": labels, "y": 10.0 * np.arange(len(labels))})
    return pd.concat([rows, rows.assign(y=rows.y + 1)], ignore_index=True)


def fitted(labels):
    return bl.climb(MEANS, table_of(labels), 3, seed=1, through_pymc=False)["ml2"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 100_000], ["1.0", "1e+05"]),
        ([1.0, 2.5], ["001", "2,50"]),
        (["1", "2"], ["01", " 2.0"]),
        ([2**60, 2**60 + 1], [str(2**60), f"0{2**60 + 1}"]),
        ([False, True], ["FALSE", "true"]),
        ([False, True], [0, 1]),
        (np.float32([0.1, 0.7]), [0.1, 0.7]),
        ([Decimal("0.10"), Decimal(3)], [0.1, 3]),
        (["é ", "b"], ["e\u0301", b"b"]),
        ([datetime.date(2024, 1, 2)], pd.to_datetime(["2024-01-02"])),
        ([datetime.date(2024, 1, 2)], ["2024/01/02 00:00"]),
        (PARIS, PARIS.tz_convert("Asia/Tokyo")),
        (PARIS, PARIS.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ")),
        (PARIS, PARIS.tz_localize(None)),
        (PARIS, PARIS.tz_convert(None)),
        (MONTHS, ["2024-01", "2024-02"]),
        (MONTHS, MONTHS.to_timestamp()),
        (MONTHS, MONTHS.asi8),
        (pd.to_datetime(["2024-02-01", "2024-01-31"]), ["01/02/2024", "31/01/2024"]),
        (["2024-02-01", "2024-01-31"], ["2/1/2024", "1/31/2024"]),
        (["01.02.2024"], ["1 Feb 2024"]),
        ([uuid.UUID(int=5)], [str(uuid.UUID(int=5))]),
    ],
)
def test_one_label_in_two_forms(first, second):
    first, second = pd.Index(first), pd.Index(second)
    for levels, wanted in ((first, second), (second, first)):
        assert locate(levels, wanted[::-1]).tolist() == [*range(len(first))][::-1]


@pytest.mark.parametrize(
    ("levels", "wanted", "places"),
    [
        (["010", "10"], [10.0], [1]),
        (["1", "01"], ["01", "001", "1"], [1, -1, 0]),
        (["01", "001"], [1], [-1]),
        ([1, 2], ["1", "01"], [0, -1]),
        ([1, 2], ["01", "001"], [-1, -1]),
        (["a", "a "], ["a ", "a", " a", "a"], [1, 0, -1, 0]),
        (["a", "b"], ["A"], [-1]),
        ([2**60, 5], [str(2**60 + 1)], [-1]),
        ([12000, 1234, 1.234], ["12E3", "1,234"], [-1, -1]),
        (MONTHS, pd.period_range("2024Q1", periods=1, freq="Q"), [-1]),
    ],
)
def test_distinct_labels_stay_distinct(levels, wanted, places):
    assert locate(pd.Index(levels), pd.Index(wanted)).tolist() == places


def test_a_time_without_a_zone_is_refused_where_it_could_mean_two_groups():
    with pytest.raises(bl.DataError, match="only one of the two tables gives its times a zone"):
        locate(PARIS, PARIS.tz_localize(None)[:1])


def test_dates_that_could_have_day_or_month_first_are_not_guessed():
    written = pd.Index(["01/02/2024", "02/01/2024"])
    with pytest.raises(bl.DataError, match="day or the month first"):
        locate(pd.to_datetime(["2024-01-02", "2024-02-01"]), written)
    assert locate(written, pd.Index(["02/01/2024", "13/01/2024"])).tolist() == [1, -1]


def test_dates_in_text_sort_as_dates():
    assert natural_order(pd.Index(["01/02/2024", "31/01/2024"])).tolist() == [1, 0]


def test_a_row_of_totals_is_pointed_out():
    with pytest.warns(bl.LadderWarning, match="'Total:'.*counted twice"):
        fitted(["a", "b", "Total:"])


def test_numbers_in_text_sort_as_numbers():
    labels = pd.Index(["b", "10", " c", "-1", "2,5", "A", "02", "1e+01"])
    assert [*labels[natural_order(labels)]] == ["-1", "02", "2,5", "10", "1e+01", "A", "b", " c"]


@pytest.mark.parametrize(
    "pair",
    [
        ("Lyon", "lyon"),
        ("a", "a "),
        ("a b", "a  b"),
        ("7", "007"),
        ("7", "7.0"),
        ("Zürich", "Zurich"),
        ("Co", "Co."),
    ],
)
def test_lookalikes_are_pointed_out_and_kept_apart(pair):
    both = f"(?=.*{pair[0]!r})(?=.*{pair[1]!r})"
    with pytest.warns(bl.LadderWarning, match=both):
        assert len(fitted([*pair, "x", "z"]).groups()) == 4
    fit = fitted([pair[0], "x", "z"])
    with pytest.warns(bl.LadderWarning, match=both):
        assert fit.predict({"g": pair})["mean"].round().tolist() != [0, 0]
    with pytest.warns(bl.LadderWarning, match=both):
        assert len(bl.update(fit, table_of(pair)).groups()) == 4


def test_a_fit_warns_once_of_its_own_labels():
    with pytest.warns(bl.LadderWarning) as caught:
        fit = fitted(["NA", "a", "A", "1.5", "15"])
    assert ["'NA'" in str(warning.message) for warning in caught] == [True, False]
    assert "15" not in str(caught[1].message)
    with warnings.catch_warnings(action="error"):
        bl.update(fit, table_of(["NA", "a", "new"])).predict({"g": ["NA", "A", "other"]})


def test_unseen_groups_may_be_refused():
    table = table_of([1, 2, 3]).assign(h=[*"aabbab"])
    fit = bl.fit(
        bl.normal_normal("y", ["g", "h"]), pd.concat([table, table.assign(y=table.y + 1)]), 3
    )
    rows = {"g": ["01", "2"], "h": ["a", "b"]}
    with pytest.raises(bl.DataError, match=r"no group \('2', 'b'\) of 'g:h'"):
        fit.predict(rows, unseen="raise")
    assert np.isfinite(fit.predict(rows)).all(axis=None)
    pd.testing.assert_frame_equal(fit.predict(table, unseen="raise"), fit.predict(table))
    with pytest.raises(bl.SpecError, match="'population' or 'raise'"):
        fit.predict(table, unseen="error")


@pytest.mark.parametrize(
    ("first", "further", "wanted"),
    [
        ([1, 5, 10], ["05", "7.0"], [1, 5, 7, 10]),
        ([1, 5, 10], ["5", "x"], ["1", "5", "10", "x"]),
        ([1, 5, 10], [5.0, 7.5], [1, 5, 7.5, 10]),
        (["1", "5", "10"], [5.0, 7.0], ["1", "5", "7", "10"]),
        (MONTHS, ["2024-02", "2023-12"], [MONTHS[0] - 1, *MONTHS]),
        (pd.Categorical([*"za"], [*"zma"]), pd.Categorical([*"ma"], [*"zma"]), [*"zma"]),
    ],
)
def test_update_keeps_the_type_and_order_of_labels(first, further, wanted):
    assert bl.update(fitted(first), table_of(further)).groups().index.tolist() == wanted


def test_decisions_and_saved_fits_know_the_same_labels(tmp_path):
    bl.save(fitted(["001", "002", "010"]), tmp_path / "fit.nc")
    fit = bl.load(tmp_path / "fit.nc")
    assert fit.draws(labels=[10.0, 1]).g.values.tolist() == ["010", "001"]
    assert bl.exceeds(fit, None, {10: 100, 2: -100, 1: 100}).round().tolist() == [0, 1, 0]
    assert len(bl.compare(fit, fitted([1.0, 2.0, 10.0]))) == 2


def test_a_comparison_keeps_fitted_lookalikes_apart():
    with pytest.warns(bl.LadderWarning, match="look alike"):
        fit = bl.fit(bl.formula('y ~ I(g == "01")'), table_of(["01", "1"]), 1)
    found = [fit.predict({"g": [label]}, plug_in=True)["mean"][0] for label in ("01", "1")]
    assert found == pytest.approx([0.5, 10.5])


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2024-10-27 00:00", periods=5, freq="h", tz="Europe/Paris"),
        pd.to_timedelta(range(5), unit="h"),
    ],
    ids=["clocks go back", "durations"],
)
def test_times_are_found_in_an_engines_view_of_their_file(labels, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    table = pd.DataFrame({"g": labels.repeat(2), "y": [0.0, 1, 4, 6, 2, 3, 9, 8, 5, 7]})
    table.to_parquet(tmp_path / "table.parquet")
    view = duckdb.connect().read_parquet(str(tmp_path / "table.parquet"))
    fit = bl.fit(bl.normal_normal(y="y", by="g"), table, "ml2")
    np.testing.assert_allclose(fit.predict(view, unseen="raise"), fit.predict(table))
    assert len(bl.update(fit, view).groups()) == 5
