"""A coefficient that predicts some outcomes perfectly is infinite, and the rest is estimated."""

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl

TABLE = pd.DataFrame({"g": range(6), "k": [0, 0, 0, 3, 9, 17], "n": 25, "x": [1, 1, 1, 0, 0, 0]})


def binomial(text, **options):
    return bl.formula(f"k ~ {text} + (1 | g)", "binomial", trials="n", **options)


@pytest.mark.parametrize("stair", [1, 3])
def test_the_other_rows_give_the_rest(stair):
    fit, rest = bl.fit(binomial("x"), TABLE, stair), bl.fit(binomial("1"), TABLE[3:], stair)
    assert fit.status == "boundary"
    assert "'x' predicts" in " ".join(fit.notes)
    row = fit.summary().loc["x"]
    assert row.estimate == row.lower == -np.inf
    for name in rest.summary().index:
        assert fit.point[name] == pytest.approx(float(rest.point[name]), rel=1e-4)
    heights = [f.log_likelihood if stair == 1 else f.log_evidence for f in (fit, rest)]
    assert heights[0] == pytest.approx(heights[1])
    want = [0, 0, 0, *rest.groups().estimate]
    np.testing.assert_allclose(fit.groups().estimate, want, atol=1e-4)
    assert fit.predict(TABLE[:1], plug_in=True)["mean"][0] == pytest.approx(0, abs=1e-50)


def test_priors_give_a_finite_answer_and_flat_ones_none():
    ladder = bl.climb(binomial("x"), TABLE, [1, 2, 3, 4])
    assert [np.isfinite(fit.point.x) for fit in ladder.values()] == [False, True, False, True]
    assert "No intervals" not in str(ladder)
    with pytest.raises(bl.FitError, match="Separation: 'x'"):
        bl.fit(binomial("x", reml=True), TABLE, 3)


def test_an_empty_baseline_among_counts_with_a_year(tmp_path):
    rng, g = np.random.default_rng(0), np.repeat(range(10), 9)
    table = pd.DataFrame({"g": g, "a": list("pqr") * 30, "year": rng.uniform(2000, 2020, 90)})
    table["k"] = rng.poisson(np.exp(1 + rng.normal(0, 0.5, 10)[g])) * (table.a != "p")
    spec = bl.formula("k ~ a + year + (1 | g)", "poisson")
    fit, rest = bl.fit(spec, table, 3), bl.fit(spec, table[table.a != "p"], 3)
    bl.save(fit, tmp_path / "fit.nc")
    for point in (fit.point, bl.load(tmp_path / "fit.nc").point):
        assert [point.Intercept, *point.a] == [-np.inf, np.inf, np.inf]
        for name in ("year", "1|g_sigma"):
            assert point[name] == pytest.approx(float(rest.point[name]), rel=1e-4)
    assert "Separation: 'a' predicts" in fit.notes[-1]
    columns = ["raw", "estimate"]
    np.testing.assert_allclose(fit.groups()[columns], rest.groups()[columns], rtol=1e-3)
    assert bl.fit(spec, table, 4).groups().raw.isna().all()
    want = bl.contrast(rest, "a", "r", "q").estimate
    assert bl.contrast(fit, "a", "r", "q").estimate == pytest.approx(want, abs=1e-4)


def test_complete_separation_leaves_nothing_else():
    table = pd.DataFrame({"g": [0, 1, 2] * 4, "x": np.arange(12.0), "y": [0] * 5 + [1] * 7})
    fit = bl.fit(bl.formula("y ~ x + (1 | g)", "bernoulli"), table, 3)
    assert (fit.status, fit.log_evidence, fit.point.x) == ("boundary", 0, np.inf)
    assert np.isnan(fit.point["1|g_sigma"])
    np.testing.assert_allclose(fit.predict(table, plug_in=True)["mean"], table.y, atol=1e-12)
    assert "Separation" in str(fit)
