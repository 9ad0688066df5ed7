"""Formulas mean what they mean in R, in every use of a fit."""

import re
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayes_ladder as bl

pytestmark = pytest.mark.filterwarnings("ignore:Redundant columns")

ROW = np.arange(180)
TABLE = pd.read_csv(Path(__file__).parents[1] / "data" / "sleepstudy.csv").assign(
    a=lambda rows: np.array(list("pqr"))[rows.Days.astype(int) // 4],
    b=lambda rows: np.array(list("uv"))[rows.Days.astype(int) % 2],
    late=lambda rows: rows.Days >= 5,
    z=np.cos(ROW) + 2,
    block=ROW // 30,
    k=ROW % 7,
    **{"log.dose": np.sin(ROW)},
)
# From lme4 2.0.6 on R 4.5.3, with the formula that `spec_of` completes and the same table:
#   m <- lmer(f, d, REML = FALSE)  # or glmer(f, d, binomial, nAGQ = 25)
#   c(length(fixef(m)), logLik(m), fitted(m)[48])
LME4 = {
    "(0 + Days) * z": (3, -930.9520, 338.785),
    "z / (Days - 1)": (2, -944.7010, 319.407),
    "(Days + z + log.dose - 1)^2": (6, -929.2169, 338.710),
    "0 + Days - (z - 1)": (2, -897.0393, 334.855),
    "Days + -1": (1, -931.5420, 335.724),
    "Days + z + -z": (3, -896.9606, 335.933),
    "Days + offset(30 * z) + offset(30*z)": (2, -932.8454, 309.642),
    "(Days + offset(30 * z) + (1 | Subject))": (2, -932.8454, 309.642),
    "a + z %in% a": (6, -903.4310, 314.279),
    "a:b": (6, -900.2004, 323.784),
    "z:a:b + a": (9, -900.4006, 316.396),
    "z:I(z)": (2, -955.1831, 309.305),
    "log(z) + I(log(z))": (2, -955.1822, 309.873),
    "Days + (1 | Subject) + (1 | Subject)": (2, -897.0393, 334.855),
    "Days + (1 | factor(block)) + (1 | block:Subject)": (2, -897.0393, 334.855),
    "Days + (1 | block/Subject/a)": (2, -880.7622, 325.305),
    "Days + (Days | Subject) + (1 | Subject:b)": (2, -875.9697, 325.614),
    "0 + I(Days > 2)": (2, -923.9131, 323.965),
    "z:(Days >= 5)": (3, -919.2755, 323.046),
    "I(Days > 2) + (I(Days > 2) | Subject)": (2, -914.8529, 320.757),
    "I((Days > 2) * (Days - 2))": (2, -897.1230, 335.323),
    "I(a == \"q\") + I('u' != b)": (3, -950.9248, 323.109),
    "I(k %in% c(1, 3:4)) + I(k %% 2)": (3, -955.1760, 306.764),
    "I(late == TRUE) + I(!late & z > 2)": (3, -912.5602, 335.437),
    'ifelse(a == "p", z, -Days)': (2, -904.0573, 333.242),
    "sin(2 * pi * Days / 7)": (2, -955.2696, 307.935),
    "pmax(Days - 3, 0) + pmin(Days, 3 * z, 7)": (3, -899.6470, 330.241),
    "ave(z, Subject) + I(z - ave(z, Subject))": (3, -954.9193, 310.490),
    "ave(z, block, a)": (2, -954.9156, 309.156),
    "as.numeric(a) + as.numeric(z > 2)": (3, -904.0902, 316.795),
    "0 + scale(Days, center = 2, scale = FALSE)": (1, -932.9766, 335.507),
    "0 + I((Days - mean(Days)) / sd(z) + max(z))": (1, -933.2267, 335.471),
    "0 + poly(Days, 2, raw = T)": (2, -931.2223, 335.214),
    'relevel(a, ref = "q") * C(b, contr.sum)': (6, -900.2004, 323.784),
    "I(Reaction > 300) ~ Days": (2, -86.9904, 0.796),
    'I(b == "v" & Reaction > 260) ~ z': (2, -118.7163, 0.399),
    'relevel(factor(Reaction > 300), ref = "TRUE") ~ Days': (2, -86.9904, 0.204),
}


def spec_of(text, **options):
    grouped = text if re.search(r"\| \S*Subject", text) else f"{text} + (1 | Subject)"
    if "~" in text:
        return bl.formula(grouped, "bernoulli", **options)
    return bl.formula(f"Reaction ~ {grouped}", **options)


def fitted(text, table=TABLE, **options):
    return bl.fit(spec_of(text, **options), table, 3)


def means(fit, rows):
    return fit.predict(rows, target="mean", plug_in=True)["mean"].to_numpy()


def coefficients(fit):
    names = [name for name in fit.point if not re.search(r"sigma$|\|\S|_corr$", name)]
    return np.hstack([fit.point[name] for name in names])


@pytest.mark.parametrize("text", LME4)
def test_a_formula_gives_lme4s_model(text):
    fit, (count, height, value) = fitted(text), LME4[text]
    assert len(coefficients(fit)) == count
    assert fit.log_evidence == pytest.approx(height, abs=2e-4)
    assert means(fit, TABLE.iloc[[47]])[0] == pytest.approx(value, abs=5e-3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("C(a, sum)", [306.0466370, -38.6712690, 0.9775421]),
        ("C(a, Sum)", [306.0466370, -38.6712690, 0.9775421]),
        ("poly(Days, 2, raw=TRUE)", [255.4493728, 7.4340850, 0.3370223]),
        ("scale(Days, center=FALSE) + scale(z, 2, 4)", [251.42323, 56.01489, -5.22174]),
    ],
)
def test_coefficients_are_lme4s(text, expected):
    """From fixef(lmer(f, d))."""
    found = fitted(text, reml=True).summary().estimate.drop(["sigma", "1|Subject_sigma"])
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("I(Days>2)", ["I(Days > 2)[True]"]),
        ("relevel(a, ref='q')", ["relevel(a, ref='q')[p]", "relevel(a, ref='q')[r]"]),
        ("relevel(a, 3)", ["relevel(a, 3)[p]", "relevel(a, 3)[q]"]),
        ("factor(b, levels=c('v', 'w', 'u'))", ["factor(b, levels=c('v', 'w', 'u'))[u]"]),
    ],
)
def test_names_and_baselines(text, names):
    fit = bl.fit(bl.formula(f"Reaction ~ {text}"), TABLE, 1)
    assert list(fit.summary().index) == ["Intercept", *names, "sigma"]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (
            'I(a %in% c("p", "r") & !(z < 2) | Days == 9)',
            TABLE.a.isin(["p", "r"]) & (TABLE.z >= 2) | (TABLE.Days == 9),
        ),
        ('I(a >= "q")', TABLE.a >= "q"),
        ('I("q" > a)', TABLE.a < "q"),
        ('I(k == "3")', TABLE.k == 3),
        ("I(a == twin)", TABLE.a == "p"),
        ("I(late == (z > 2))", TABLE.late == (TABLE.z > 2)),
        ("I(late != 1)", ~TABLE.late),
        ("I(k <= Days)", TABLE.k <= TABLE.Days),
        ("I(pi * z)", TABLE.k * TABLE.z),
        ("I(-pi * z)", -TABLE.k * TABLE.z),
        ("I(np.pi * z)", np.pi * TABLE.z),
        ("I(`pi` * z)", TABLE.k * TABLE.z),
        ("log1p(pi)", np.log1p(TABLE.k)),
        ("log(.z, base = 3)", np.log(TABLE.z) / np.log(3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_expression_is_the_column_that_pandas_computes(text, column):
    table = TABLE.assign(twin=TABLE.a.where(TABLE.a == "p", "s"), pi=TABLE.k, **{".z": TABLE.z})
    expected = coefficients(fitted("x", TABLE.assign(x=column * 1.0)))
    np.testing.assert_allclose(coefficients(fitted(text, table)), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["pi", "PI"])
@pytest.mark.parametrize("kind", ["dict", "csv", "parquet", "pattern", "lazy"])
def test_a_column_called_pi_hides_the_number_in_any_source(name, kind, tmp_path):
    table = pd.DataFrame({"y": [1.0, 3, 2, 6, 4], "x": [1.0, 2, 3, 4, 5], name: [2.0, 7, 1, 8, 3]})
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")
    sources = {
        "dict": lambda: table.to_dict("list"),
        "csv": lambda: tmp_path / "rows.csv",
        "parquet": lambda: tmp_path / "rows.parquet",
        "pattern": lambda: tmp_path / "*.parquet",
        "lazy": lambda: pytest.importorskip("polars").from_pandas(table).lazy(),
    }
    fit = bl.fit(bl.formula("y ~ I(pi * x)"), sources[kind](), 1)
    slope = np.polyfit(table.get("pi", np.pi) * table.x, table.y, 1)[0]
    assert coefficients(fit)[1] == pytest.approx(slope, rel=1e-5)


def test_terms_span_the_same_columns_in_any_order():
    """R would leave b's baseline without a slope in the first of these."""
    first, second = (fitted(text) for text in ("z:Days + z:b", "z:b + z:Days"))
    assert len(coefficients(first)) == 4
    assert first.log_evidence == pytest.approx(second.log_evidence)


def test_factors_with_the_same_labels_interact_without_margins():
    tests = "I(z > 2):I(k > 3):I(Days > 4)"
    table = TABLE.assign(cell=(TABLE.z > 2) + 2 * (TABLE.k > 3) + 4 * (TABLE.Days > 4))
    assert fitted(tests).log_evidence == pytest.approx(fitted("C(cell)", table).log_evidence)


def test_a_boolean_column_is_a_category():
    for text in ("0 + {}", "Days:{}"):
        assert fitted(text.format("late")).log_evidence == pytest.approx(
            fitted(text.format("I(Days >= 5)")).log_evidence
        )


def test_a_label_that_the_fit_never_saw_fails_a_comparison():
    fit, rows = fitted('I(a == "q")'), TABLE.head(3).assign(a=["p", "new", "q"])
    found = means(fit, rows)
    assert found[0] == found[1] != found[2]
    with pytest.raises(bl.DataError, match=r"as.numeric\(a\) has no value for 'new' in row 1"):
        fitted("as.numeric(a)").predict(rows)


def test_ave_keeps_known_groups_means_and_takes_new_ones_from_the_new_rows(monkeypatch):
    fit = fitted("ave(z, Subject)")
    intercept, slope = coefficients(fit)
    assert means(fit, TABLE.head(1).assign(z=99)) == pytest.approx(means(fit, TABLE)[0])
    new = pd.DataFrame({"Subject": ["m", "n", "m", "n"], "z": [1.0, 5, 3, 7]})
    monkeypatch.setattr("bayes_ladder.budgets.BATCH_VALUES", 1)
    np.testing.assert_allclose(means(fit, new), intercept + slope * np.array([2, 6, 2, 6]))


@pytest.mark.parametrize("reml", [False, True])
def test_update_gives_new_groups_their_own_ave(reml):
    ready = TABLE.assign(m=TABLE.groupby("Subject").z.transform("mean"), q=TABLE.a == "q")
    found, expected = (
        bl.update(fitted(text, ready[:170], reml=reml), ready[170:])
        for text in ('ave(z, Subject) + I(a == "q")', "m + q")
    )
    np.testing.assert_allclose(means(found, ready[-1:]), means(expected, ready[-1:]), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        'I(a %in% c("p", "q")) * pmax(z, 2) + (!late) + ave(z, block, b) + C(b, sum)',
        'I(b == "v") ~ poly(z, 2, raw=TRUE) + relevel(a, "q") + ifelse(k > 2, k, pi)',
    ],
)
def test_a_saved_fit_predicts_the_same(text, tmp_path):
    fit = bl.fit(spec_of(text), TABLE, 3, draws=20)
    bl.save(fit, tmp_path / "fit.nc")
    loaded, rows = bl.load(tmp_path / "fit.nc"), TABLE[::7].assign(block=lambda d: d.block + 2)
    assert (loaded.spec, loaded.bound.declared) == (fit.spec, fit.bound.declared)
    np.testing.assert_array_equal(means(loaded, rows), means(fit, rows))


ENGINES = {"polars": lambda rows: pl.from_pandas(rows).lazy(), "duckdb": duckdb.from_df}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("text", "is_reduced"),
    [
        ("0 + I(Days > 2 & z <= 2.5 | !late) * z + I(k %in% 1:3)", True),
        ("pmax(1, 2, z) + pmin(Days, k) + ifelse(z > 2, log(z - 2), 0) + I(z^2 - mean(z))", True),
        ('I(a == "q") * z + C(b, sum):Days + as.numeric(a)', True),
        (f"I({' | '.join(f'k == {2 * i}' for i in range(12))}) + pmax(z{', k' * 7})", True),
        ('I(a == "q" & z > 2)', False),
        ("ave(z, Subject)", False),
        ("round(z) + offset(z - median(z))", False),
    ],
)
def test_an_engine_gives_the_answer_of_memory(engine, text, is_reduced):
    found, expected = fitted(text, ENGINES[engine](TABLE)), fitted(text)
    assert (found.bound.table.frequency is not None) == is_reduced
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-6)
    np.testing.assert_allclose(means(found, TABLE), means(expected, TABLE), rtol=1e-6)


@pytest.mark.parametrize("engine", [None, *ENGINES])
@pytest.mark.parametrize(
    "text", ["I(log(z - 2) > 0)", "pmin(sqrt(z - 2), 1)", 'I(z / (a == "q"))', 'log(a == "q")']
)
def test_an_undefined_value_is_not_hidden(engine, text):
    with pytest.raises(bl.DataError, match="must be finite"):
        fitted(text, ENGINES[engine](TABLE) if engine else TABLE)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("Days > 2", bl.SpecError, r"go in I\(\.\.\.\)"),
        ("I(1 < Days < 5)", bl.SpecError, "join them with &"),
        ('"a"', bl.SpecError, "backquotes"),
        ('I(z + "a")', bl.SpecError, "can only be compared"),
        ("log(factor(k))", bl.SpecError, "a number is needed"),
        ("I(k %in% z)", bl.SpecError, "come values"),
        ("scale(z, centre=1)", bl.SpecError, r"scale\(x, center, scale\)"),
        ("C(a, helmert)", bl.SpecError, r"C\(f, sum\)"),
        (".", bl.SpecError, "name them"),
        ("z * offset(k)", bl.SpecError, "can only be added"),
        ("(1 | log(k))", bl.SpecError, "compute that column"),
        ('I(a == "Q")', bl.DataError, "no level 'Q'. The nearest are 'q'"),
        ("I(a == z)", bl.DataError, "'a' holds labels"),
        ("relevel(factor(k), ref=0)", bl.DataError, 'use quotes: ref="0"'),
        ("factor(a, levels=c('p', 'q'))", bl.DataError, "also holds 'r'"),
    ],
)
def test_a_mistake_is_named(text, error, message):
    with pytest.raises(error, match=message):
        fitted(text)


def test_dask_takes_numbers_beside_columns():
    text = "pmax(1, 2, z) + pmin(k, Days, 4) + I(k > 2 | !late)"
    found = fitted(text, dd.from_pandas(TABLE, npartitions=2))
    assert found.log_evidence == pytest.approx(fitted(text).log_evidence, abs=1e-6)
