"""One table has one answer, from any source. All tables are simulated."""

import warnings
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import bayes_ladder as bl

DAYS = pd.date_range("2024-03-29", periods=6)  # over a change to summer time
#: Six labels of each kind, in their natural order.
GROUPS = {
    "integers": [-3, 2, 9, 10, 11, 100],
    "padded": ["001", "002", "009", "010", "020", "100"],
    "floats": [0.1, 0.25, 2.0, 3.3, 10.0, 100.5],
    "singles": np.float32([0.1, 0.2, 0.7, 2.0, 3.3, 10.1]),
    "decimals": [Decimal(x) for x in ("0.10", "0.25", "2.00", "3.30", "10.00", "11.50")],
    "words": ["Bern ", "Gene\u0300ve", "Lyon, est", " Oslo", "Zürich", "東京"],
    "dates": DAYS.date,
    "moments": DAYS + pd.Timedelta(hours=6.5),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "months": pd.period_range("2020-10", periods=6, freq="M"),
    "durations": pd.to_timedelta(range(1, 7), "D"),
}
FILES = ["csv", "csv from R", "csv with commas", "excel", "csv pattern"]
TYPED = ["dict", "polars", "duckdb", "lazy", "arrow", "parquet", "dask", "parquet pattern"]
PRONE = {
    ("singles", "excel"), ("zoned", "duckdb"), ("zoned", "arrow"), ("months", "arrow"),
    *((kind, "parquet pattern") for kind in ("zoned", "months", "durations")),
    ("durations", "duckdb"),
}  # fmt: skip
FORMULA = "y ~ x + arm + flag + C(dose) + (1 | g)"


def random_table(kind, seed):
    rng, size = np.random.default_rng(seed), 90
    g, arm, dose = (rng.permutation(size) % count for count in (6, 3, 3))
    x, flag = rng.normal(size=size).round(4), rng.random(size) < 0.5
    arms = rng.permutation(["low", "None", "high"])
    return pd.DataFrame({
        "g": pd.Series(GROUPS[kind])[g].reset_index(drop=True),
        "x": np.where(rng.random(size) < 0.05, np.nan, x),
        "arm": pd.Series(arms[arm]).mask(rng.random(size) < 0.05),
        "flag": flag,
        "dose": np.array([5, 10, 20])[dose],
        "y": (3 * g + x + arm + flag + dose + rng.normal(size=size)).round(4),
    })  # fmt: skip


def held_by(source, table, folder):
    halves = table.iloc[: len(table) // 2], table.iloc[len(table) // 2 :]
    match source.split():
        case ["dict"]:
            return {name: x.sample(frac=1, random_state=len(name)) for name, x in table.items()}
        case ["polars" | "lazy"]:
            frame = pl.from_pandas(table)
            for name, x in table.select_dtypes("category").items():
                frame = frame.cast({name: pl.Enum(x.cat.categories)})
            return frame.lazy() if source == "lazy" else frame
        case ["arrow"]:
            return pa.Table.from_pandas(table)
        case ["duckdb"]:
            return duckdb.connect().from_df(table)
        case ["dask"]:
            return dd.from_pandas(table, npartitions=2)
        case [kind, "pattern"]:
            for part, rows in enumerate(halves):
                getattr(rows, f"to_{kind}")(folder / f"part{part}.{kind}", index=False)
            return folder / f"part*.{kind}"
        case ["parquet"]:
            table.to_parquet(path := folder / "rows.parquet", row_group_size=40)
        case ["excel"]:
            table.to_excel(path := folder / "rows.xlsx", index=False)
        case ["csv", "from", "R"]:
            written = table.assign(flag=table.flag.astype(str).str.upper())
            written.to_csv(path := folder / "rows.csv", na_rep="NA", quoting=2)
        case ["csv", "with", "commas"]:
            table.to_csv(path := folder / "rows.csv", sep=";", decimal=",", index=False)
        case _:
            table.to_csv(path := folder / "rows.csv", index=False)
    return path


@pytest.fixture(autouse=True)
def only_missing_values_are_warned_of():
    with warnings.catch_warnings():
        warnings.simplefilter("error", bl.LadderWarning)
        warnings.filterwarnings("ignore", ".*missing values")
        yield


def fitted(formula, table, family="normal"):
    return bl.climb(bl.formula(formula, family), table, 3, seed=1, through_pymc=False)["ml2"]


def assert_same_coefficients(found, wanted):
    for name in wanted.spec.variables:
        if "|" not in name:
            xr.testing.assert_allclose(found.point[name], wanted.point[name], atol=1e-5)


def means(fit, table):
    rows = fit.predict(table, target="mean", plug_in=True, unseen="raise")["mean"]
    return rows.sort_index().to_numpy()


# Each kind of label meets every fifth source, and those that tend to change it.
CASES = [
    (kind, source, 100 * i + j)
    for i, kind in enumerate(GROUPS)
    for j, source in enumerate(FILES + TYPED)
    if (i + j) % 5 == 0 or (kind, source) in PRONE
]


@pytest.mark.parametrize(("kind", "source", "seed"), CASES)
def test_a_random_table_has_one_answer(kind, source, seed, tmp_path):
    table = random_table(kind, seed)
    held = held_by(source, table, tmp_path)
    wanted = fitted(FORMULA, table)
    found = bl.refit(wanted, held)
    assert_same_coefficients(found, wanted)
    assert found.log_evidence == pytest.approx(wanted.log_evidence, abs=1e-6)
    np.testing.assert_allclose(found.point["1|g"], wanted.point["1|g"], atol=1e-4)
    np.testing.assert_allclose(means(found, table), means(wanted, table), atol=1e-4)
    np.testing.assert_allclose(means(wanted, held), means(wanted, table), atol=1e-8)
    assert len(bl.update(wanted, held).bound.table.labels["g"].levels) == 6


SMALL = random_table("integers", 0).dropna().reset_index(drop=True)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("source", TYPED)
def test_a_declared_order_holds(source, ordered, tmp_path):
    order = pd.CategoricalDtype(["low", "unused", "None", "high"], ordered)
    fit = fitted("y ~ arm + (1 | g)", held_by(source, SMALL.astype({"arm": order}), tmp_path))
    assert fit.spec.variables["arm"].shape == (("None", "high"),)


@pytest.mark.parametrize("source", ["polars", "lazy", "parquet", "pattern", "dask"])
def test_an_order_that_nobody_declared_is_sorted(source, tmp_path):
    rows = SMALL.sort_values("arm", ascending=False, ignore_index=True)
    frame = pl.from_pandas(rows).cast({"arm": pl.Categorical})
    frame.write_parquet(tmp_path / "rows.parquet")
    held = {
        "polars": frame,
        "lazy": frame.lazy(),
        "parquet": tmp_path / "rows.parquet",
        "pattern": tmp_path / "*.parquet",
        "dask": dd.from_pandas(rows, npartitions=3).astype({"arm": "category"}),
    }
    fit = fitted("y ~ arm + (1 | g)", held[source])
    assert fit.spec.variables["arm"].shape == (("high", "low"),)


@pytest.mark.parametrize("source", ["dict", "arrow", "dask", "parquet", "parquet pattern"])
def test_numbers_that_are_declared_a_category_stay_one(source, tmp_path):
    fit = fitted("y ~ dose", held_by(source, SMALL.astype({"dose": "category"}), tmp_path))
    assert fit.spec.variables["dose"].shape == (("10", "20"),)


@pytest.mark.parametrize("source", ["csv pattern", "dict", "lazy", "duckdb", "parquet pattern"])
def test_text_follows_one_rule(source, tmp_path):
    """Numbers are numbers, and NA and blanks are missing, also in the means of terms."""
    formula, gaps = "y ~ dose + scale(x) + arm + (1 | g)", SMALL.index % 9 == 0
    text = SMALL.assign(arm=SMALL.arm.mask(gaps, "NA").mask(SMALL.index == 1, " "))
    wanted = fitted(formula, SMALL[~gaps].drop(1))
    for table in (text, text.astype({"dose": str, "y": str})):
        found = bl.refit(wanted, held_by(source, table, tmp_path))
        assert_same_coefficients(found, wanted)
    assert np.isnan(means(wanted, held_by(source, text, tmp_path))[gaps]).all()


@pytest.mark.parametrize("source", ["csv", "csv pattern", "excel", *TYPED])
def test_dates_are_refused_as_a_term_and_named_alike_as_a_category(source, tmp_path):
    table = SMALL.assign(day=DAYS[0] + pd.to_timedelta(SMALL.dose, "D"))
    held = held_by(source, table, tmp_path)
    with pytest.raises(bl.DataError, match=r"'day' holds dates.*C\(day\)"):
        fitted("y ~ day", held)
    assert list(fitted("y ~ C(day)", held).summary().index[1:3]) == [
        "C(day)[2024-04-08]",
        "C(day)[2024-04-18]",
    ]


@pytest.mark.parametrize(
    "style",
    [
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m",
    ],
)
def test_dates_in_any_style_never_become_dummies(style):
    days = (DAYS[0] + pd.to_timedelta(10 * SMALL.dose, "D")).dt.strftime(style)
    with pytest.raises(bl.DataError, match="'day' holds dates"):
        fitted("y ~ day", SMALL.assign(day=days))


@pytest.mark.parametrize(
    "source", ["csv from R", "csv pattern", "excel", "dict", "arrow", "lazy", "parquet pattern"]
)
def test_booleans_are_a_category_only_as_a_bare_term(source, tmp_path):
    table = SMALL.assign(flag=SMALL.flag.astype("boolean").mask(SMALL.index == 2))
    held, digits = held_by(source, table, tmp_path), table.astype({"flag": float})
    found, wanted = (fitted("y ~ flag + I(flag * x) + (1 | g)", t) for t in (held, digits))
    assert found.summary().index[1] == "flag[True]"
    np.testing.assert_allclose(means(found, digits), means(wanted, held), atol=1e-4)
    found, wanted = (fitted("flag ~ x", t, "bernoulli") for t in (held, digits))
    assert_same_coefficients(found, wanted)
    assert found.notes == wanted.notes


@pytest.mark.parametrize("source", ["csv", "csv pattern", "excel", *TYPED])
def test_columns_that_differ_in_case_are_not_confused(source, tmp_path):
    table = SMALL.assign(X=SMALL.dose * 1.0)
    held = held_by(source, table, tmp_path)
    if source == "duckdb":
        with pytest.raises(bl.DataError, match="'X' could be 'x' or 'X_1'"):
            fitted("y ~ X", held)
        held = held.project('y, x, X_1 AS "X"')
    found, wanted = fitted("y ~ X + x", held), fitted("y ~ dose + x", table)
    assert float(found.point["X"]) == pytest.approx(float(wanted.point["dose"]))
    with pytest.raises(bl.DataError, match="uses both"):
        found.predict(held_by(source, SMALL, tmp_path))


def test_series_that_cannot_be_paired_are_refused():
    columns = {"y": SMALL.y, "x": SMALL.x.sort_values()}
    with pytest.raises(bl.DataError, match="'g' has none"):
        fitted("y ~ x + (1 | g)", columns | {"g": SMALL.g.to_numpy()})
    with pytest.raises(bl.DataError, match="repeated"):
        fitted("y ~ x", columns | {"x": SMALL.x.set_axis(SMALL.index // 2)})


def test_series_with_other_rows_leave_those_out():
    ids = pd.Series(2**60 + SMALL.index % 3)
    fit = fitted("y ~ x + (1 | g)", {"y": SMALL.y[5:], "x": SMALL.x[::-1], "g": ids[:-5]})
    assert_same_coefficients(fit, fitted("y ~ x + (1 | g)", SMALL.assign(g=ids)[5:-5]))


def test_a_design_of_series_is_simulated_in_aligned_rows():
    design = {"x": SMALL.x, "dose": SMALL.dose.sort_values()}
    at = {"Intercept": 0, "x": 1, "dose": 2, "sigma": 1e-9}
    rows, _ = bl.simulate(bl.formula("y ~ x + dose"), design, at, seed=1)
    np.testing.assert_allclose(rows.y.sort_index(), SMALL.x + 2 * SMALL.dose, atol=1e-6)
    np.testing.assert_allclose(rows.y, rows.x + 2 * rows.dose, atol=1e-6)


def test_a_declared_category_called_na_stays_one_in_further_rows():
    regions = SMALL.arm.replace("low", "NA")
    with pytest.warns(bl.LadderWarning, match="'arm' has the label 'NA'"):
        fit = fitted("y ~ arm + (1 | g)", SMALL.assign(arm=pd.Categorical(regions)))
    assert np.isfinite(means(fit, SMALL.assign(arm=regions))).all()
    assert bl.update(fit, SMALL.assign(arm=regions)).bound.table.size == 2 * len(SMALL)


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize(("late", "message"), [("{}", "mostly numbers"), ("2024-01-1{}", "dates")])
def test_words_in_the_first_rows_do_not_hide_numbers_or_dates(late, message, family):
    text = ["pending"] * 3000 + [late.format(row % 9) for row in range(90)]
    table = pl.LazyFrame({"x": text, "y": np.arange(len(text)) % 7})
    with pytest.raises(bl.DataError, match=f"'x' holds {message}"):
        fitted("y ~ x", table, family)


@pytest.mark.parametrize(
    "words", [["inf", "sup"], ["false", "maybe", "true"], ["False", "None", "True"]]
)
def test_words_that_could_be_numbers_are_a_category_among_others(words):
    fit = fitted("y ~ arm", SMALL.assign(arm=np.resize(words, len(SMALL))))
    assert fit.spec.variables["arm"].shape == (tuple(words[1:]),)
