"""`check` finds faults in the binding, and in fits that have no closed form."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayes_ladder as bl
from bayes_ladder.checks.check import Check
from bayes_ladder.model import bound as binding
from bayes_ladder.model.frames import Frame
from bayes_ladder.tables import columns


def simulated():
    rng, g = np.random.default_rng(0), np.repeat(range(8), 6)
    x, effects = rng.normal(3, 1, 48), rng.normal(0, 0.7, 8)
    return pd.DataFrame({
        "g": np.array(list("hgfedcba"))[g], "site": g // 3, "u": g % 4 * 1.0, "x": x,
        "arm": rng.choice(["p", "q", "r"], 48), "k": rng.poisson(np.exp(effects[g] + x / 2)),
        "y": effects[g] + x + rng.normal(0, 0.5, 48),
    })  # fmt: skip


ROWS = simulated()
LINEAR, COUNTS = bl.formula("y ~ x + arm + (1 | g)"), bl.formula("k ~ x + (1 | g)", "poisson")
FROM_TABLE = "log likelihood at a test point, from the table"


def failures(fit, table=None):
    found = bl.check(fit, table)
    assert fit.status != "unreliable" and "FAILS" in found.sentence
    return list(found.table.index[~found.table.ok])


def altered(fit, **changes):
    return bl.Fit(fit.problem, replace(fit.solution, **changes), fit.options)


@pytest.fixture(scope="module")
def ladder():
    return bl.climb(COUNTS, ROWS, seed=1)


@pytest.mark.parametrize("stair", [1, 2, 3, 4, 5])
def test_right_fits_pass_without_a_closed_form(ladder, stair):
    found = bl.check(ladder[stair], ROWS)
    assert found.ok and "agrees with the joint model" in found.sentence, found
    assert len(found.notes) == 1 and not any("status" in name for name in found.table.index)


def test_groups_that_were_bound_to_the_wrong_rows_fail(monkeypatch):
    right = binding.groupings_of

    def shifted(spec, table):
        groupings, codes = right(spec, table)
        return groupings, {key: np.roll(values, 1) for key, values in codes.items()}

    monkeypatch.setattr(binding, "groupings_of", shifted)
    assert failures(bl.fit(LINEAR, ROWS, 3)) == [FROM_TABLE]


def test_a_fault_in_the_standard_columns_fails(monkeypatch):
    right = Frame._leaf

    def stretched(self, expr):
        return right(self, expr) * 1.01 if type(expr).__name__ == "Basis" else right(self, expr)

    monkeypatch.setattr(Frame, "_leaf", stretched)
    assert FROM_TABLE in failures(bl.fit(LINEAR, ROWS, 3))


def test_a_fault_in_the_reader_fails_given_the_table(monkeypatch):
    right = columns.code_labels

    def reversed_labels(*args):
        labels = right(*args)
        return replace(labels, codes=labels.codes[::-1])

    monkeypatch.setattr(columns, "code_labels", reversed_labels)
    fit = bl.fit(LINEAR, ROWS, 3)
    assert "check(fit, table)" in repr(bl.check(fit))
    assert failures(fit, ROWS) == [FROM_TABLE]


def test_a_groups_covariate_from_the_wrong_row_fails(monkeypatch):
    mean = bl.Hyper("slope", bl.Normal(0, 2)) * bl.col("u")
    theta = bl.Param("theta", bl.Normal(mean, bl.Hyper("tau", bl.HalfNormal(3))), "g")
    spec = bl.Spec(bl.Observed("y", bl.Normal(theta, 1)))
    assert bl.check(bl.fit(spec, ROWS, 3), ROWS).ok
    right = binding.Bound.level_frame

    def rolled(self, by):
        frame = right(self, by)
        numbers = {key: np.roll(x, 1) for key, x in frame.table.numbers.items()}
        return Frame(replace(frame.table, numbers=numbers), frame.codes)

    monkeypatch.setattr(binding.Bound, "level_frame", rolled)
    monkeypatch.setattr(binding, "check_group_levels", lambda _: None)
    assert "log prior of theta at a test point, from the table" in failures(bl.fit(spec, ROWS, 3))


def test_another_table_fails(ladder):
    assert failures(ladder[2], ROWS.iloc[1:]) == [FROM_TABLE]
    assert failures(ladder[2], ROWS.replace({"g": {"a": "z"}})) == [
        "rows in groups that the fit lacks"
    ]
    with pytest.raises(bl.DataError, match="'x'"):
        bl.check(ladder[2], ROWS.drop(columns="x"))


@pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
def test_every_source_of_the_same_table_passes(tmp_path):
    table = ROWS.assign(x=ROWS.x.mask(ROWS.index == 3), arm=ROWS.arm.mask(ROWS.index == 9, "NA"))
    table.to_csv(tmp_path / "rows.csv", index=False)
    spec = bl.formula("y ~ poly(x, 2) + arm + I(u > 1) + (1 | site/g)")
    fit = bl.fit(spec, table, 3)
    for source in (table[::-1], table.to_dict("list"), tmp_path / "rows.csv"):
        found = bl.check(fit, source)
        assert found.ok and FROM_TABLE in found.table.index, found
    assert "the fit's own reader" in repr(found)


def test_an_engines_sums_meet_the_rows():
    fit = bl.fit(LINEAR, pl.LazyFrame(ROWS.to_dict("list")), 3)
    assert fit.bound.table.frequency is not None and bl.check(fit, ROWS).ok
    assert failures(fit, ROWS.assign(y=ROWS.y + 0.01 * (ROWS.index == 0))) == [FROM_TABLE]


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_a_wrong_theta_fails(ladder, stair):
    vector = ladder[stair].vector.copy()
    vector[-1] += 0.02
    assert any("at the mode" in name for name in failures(altered(ladder[stair], vector=vector)))


def test_a_wrong_evidence_fails(ladder):
    (name,) = failures(altered(ladder[3], log_evidence=ladder[3].log_evidence + 0.05))
    assert "importance sampling" in name


def test_a_search_that_stopped_early_fails(ladder):
    route, eta = ladder[4].integrator, ladder[4].eta * 1.1
    early = altered(ladder[4], vector=route.theta.centre(eta), log_evidence=route.evaluate(eta)[0])
    assert failures(early) == ["the route's objective, against moves of η"]


@pytest.mark.parametrize(
    ("name", "line", "change"),
    [
        ("x", "centre of x", lambda x: x + 0.3 * x.std()),
        ("x", "spread of x", lambda x: x.mean() + 1.2 * (x - x.mean())),
        ("1|g_sigma", "centre of 1|g_sigma", lambda x: 1.15 * x),
    ],
)
def test_wrong_draws_that_mix_well_fail(ladder, name, line, change):
    draws, span = ladder[5].solution.draws.copy(), ladder[5].bound.layout.spans[name]
    draws[..., span] = change(draws[..., span])
    assert f"{line}, by the joint model's slope" in failures(altered(ladder[5], draws=draws))


def test_no_comparison_is_no_pass():
    found = Check("ml", pd.DataFrame({"ok": []}), False)
    assert not found.ok and "could not be checked" in found.sentence
