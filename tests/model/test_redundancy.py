"""Redundant columns are dropped, and nothing else is. All tables but sleepstudy are simulated."""

import warnings
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayes_ladder as bl
from bayes_ladder.numerics.rank import dependences
from bayes_ladder.reduction.sources import bind_source

pytestmark = pytest.mark.filterwarnings("ignore:Redundant columns")

SLEEP = pd.read_csv(Path(__file__).parents[1] / "data" / "sleepstudy.csv").assign(
    a=lambda rows: np.array(list("pqr"))[rows.Days.astype(int) // 4],
    b=lambda rows: np.array(list("uv"))[rows.Days.astype(int) % 2],
)
GAPPED, GAP = SLEEP[SLEEP.Days != 9], SLEEP[SLEEP.Days == 9]
ENGINES = {
    "pandas": lambda rows: rows,
    "polars": lambda rows: pl.from_pandas(rows).lazy(),
    "duckdb": duckdb.from_df,
}


def simulated(size):
    rng = np.random.default_rng(size)
    g, wave = rng.integers(0, 8, size), rng.integers(0, 4, size)
    x, z, clock = *rng.normal(size=(2, size)), 1.7e9 + rng.uniform(-3000, 3000, size)
    return pd.DataFrame({
        "g": g, "arm": np.array(list("ab"))[np.sign(g)], "x": x, "z": z, "zero": 0.0, "one": 3.3,
        "clock": clock, "hours": (clock - 1.7e9) / 3600, "year": rng.integers(2008, 2020, size),
        "wave": wave, "time": np.sqrt(wave + 0.1), "dose": np.sign(g) * np.exp(z),
        "age": np.sin(g) + x, "born": np.sin(g), "tiny": 1e-30 * z, "huge": 1e30 * x,
        "mix": x / 3 - 0.7 * z + 11, "y": x + rng.normal(size=8)[g] + rng.normal(size=size),
    })  # fmt: skip


ROWS = simulated(20_000)


def dropped(bound):
    return [alias.name for alias in bound.spec.observed[0].aliases]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("arm * clock", []),
        ("0 + arm + clock", []),
        ("year + I(year^2) + I(year^3)", []),
        ("tiny + huge", []),
        ("x + z + mix + year", ["mix"]),
        ("0 + x + z + mix", []),
        ("mix + huge + tiny", ["tiny"]),
        ("clock + hours + x", ["hours"]),
        ("hours + clock", ["clock"]),
        ("time + C(wave)", ["C(wave)[3]"]),
        ("x + born + age", ["age"]),
        ("x + arm / dose", ["arm:dose[a]"]),
        ("arm * dose", ["arm:dose[b]"]),
        ("zero + one + x + I(x > 99)", ["zero", "one", "I(x > 99)[True]"]),
        ("poly(year, 3, raw=TRUE) + I((year - 2013)^3) + x", ["I((year-2013)^3)"]),
    ],
)
def test_exactly_the_later_redundant_columns_go(engine, text, names):
    bound = bind_source(bl.formula(f"y ~ {text} + (1 | g)"), ENGINES[engine](ROWS))
    assert dropped(bound) == names
    assert (bound.table.frequency is None) == (engine == "pandas")


@pytest.mark.parametrize("length", [12, 50_000])
def test_dependences_agree_with_the_rank_of_each_prefix(length):
    rng = np.random.default_rng(length)
    for _ in range(8):
        columns = [np.ones(length)]
        for kind in rng.integers(0, 4, 14):
            rare = np.arange(length) == rng.integers(length)
            mixed = rng.integers(-2, 3, len(columns)) @ np.array(columns)
            columns.append([rng.integers(0, 3, length), rare, mixed, mixed + rare][kind] * 1.0)
        triangle = np.linalg.qr(np.array(columns).T, mode="r")
        ranks = [0, *(np.linalg.matrix_rank(triangle[:, : j + 1], rtol=1e-13) for j in range(15))]
        units = 10.0 ** rng.uniform(-8, 8, 15)
        found = dependences([column * unit for column, unit in zip(columns, units)])
        assert [each.column for each in found] == np.flatnonzero(np.diff(ranks) == 0).tolist()


@pytest.mark.parametrize("text", ["a * b", "0 + a:b", "a / b", "a:b"])
def test_an_empty_cell_is_dropped_with_one_warning(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = bl.fit(bl.formula(f"Reaction ~ {text} + (1 | Subject)"), GAPPED, 3)
        shown = " ".join(repr(fit).split())
    assert fit.log_evidence == pytest.approx(-804.177, abs=1e-3)  # lme4's logLik
    (warning,) = caught
    assert "'a:b[r, v]' (always 0)" in str(warning.message)
    assert str(warning.message) in shown


def test_an_empty_baseline_cell_drops_the_column_that_lme4_drops():
    rows = SLEEP[~SLEEP.Days.isin([0, 2])]
    fit = bl.fit(bl.formula("Reaction ~ a * b + (1 | Subject)"), rows, 3)
    assert dropped(fit.bound) == ["a:b[r, v]"]  # attr(getME(m, "X"), "col.dropped")
    assert np.isfinite(fit.predict(rows, plug_in=True)["mean"]).all()
    with pytest.raises(bl.DataError, match=r"row 0.*'a:b\[r, v\]'"):
        fit.predict(SLEEP)


@pytest.mark.parametrize("engine", ["pandas", "duckdb"])
def test_a_row_that_needs_a_dropped_column_is_refused(engine, tmp_path):
    rows, held = ROWS[:300], ENGINES[engine]
    fit = bl.fit(bl.formula("y ~ clock + hours + x + z + mix + (1 | g)"), held(rows), 3, draws=20)
    plain = bl.fit(bl.formula("y ~ hours + x + z + (1 | g)"), rows, 3)
    bl.save(fit, tmp_path / "fit.nc")
    loaded = bl.load(tmp_path / "fit.nc")
    assert loaded.notes == fit.notes
    far = ROWS[-3:].assign(clock=1.8e9, hours=1e8 / 3600)
    for result in (fit, loaded):
        np.testing.assert_allclose(
            result.predict(far, plug_in=True)["mean"],
            plain.predict(far, plug_in=True)["mean"],
            rtol=1e-4,
        )
    later = bl.update(loaded, held(ROWS[300:303]))
    assert later.bound.table.count == 303
    for name in ("mix", "hours"):
        wrong = rows[:3].assign(**{name: rows[name][:3] + np.array([0, 0.01, 0])})
        for result in (fit, loaded, later):
            with pytest.raises(bl.DataError, match=f"row 1: it needs the coefficient '{name}'"):
                result.predict(wrong)
        with pytest.raises(bl.DataError, match=f"the coefficient '{name}'"):
            bl.update(fit, held(wrong))


def test_refit_restores_a_column_that_the_new_rows_can_estimate():
    fit = bl.fit(bl.formula("Reaction ~ a * b + (1 | Subject)"), GAPPED, 3)
    assert not dropped(bl.refit(fit, SLEEP).bound)


def test_a_column_with_a_proper_prior_is_kept():
    text = "Reaction ~ a * b + (1 | Subject)"
    fit = bl.fit(bl.formula(text, priors={"a:b": bl.Normal(0, 7)}), GAPPED, 4)
    assert fit.summary().loc["a:b[r, v]", "sd"] == pytest.approx(7, rel=1e-3)
    assert np.isfinite(fit.predict(GAP)["mean"]).all()
    assert dropped(bind_source(bl.formula(text, priors={"a:b": bl.Flat()}), GAPPED))


def test_rows_without_trials_do_not_fill_a_cell():
    rows = SLEEP.assign(n=(SLEEP.Days != 9) * 5, k=(SLEEP.Days != 9) * (SLEEP.index % 4))
    assert dropped(bind_source(bl.formula("k ~ a * b", "binomial", "n"), rows)) == ["a:b[r, v]"]


def test_a_spec_written_by_hand_keeps_its_shape_and_is_refused():
    mean = bl.col(["x", "z", "huge"]) @ bl.Param("beta", bl.Flat(), shape=3)
    with pytest.raises(bl.DataError, match=r"'beta\[huge\]' \(collinear with 'beta\[x\]'\)"):
        bl.fit(bl.Spec(bl.Observed("y", bl.Normal(mean, 1))), ROWS[:50], 1)
