import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayes_ladder as bl
from bayes_ladder import budgets

FLAT = {"mean": 0.5, "concentration": 2}
TABLE = {"g": ["sure", "vague", "poor"], "k": [600, 1, 3], "n": [1000, 2, 30]}
LAWS = {"sure": stats.beta(601, 401), "vague": stats.beta(2, 2), "poor": stats.beta(4, 28)}


@pytest.fixture(scope="module")
def fit():
    return bl.fit(bl.beta_binomial("k", "n", "g", priors=FLAT), TABLE, 3, seed=1)


@pytest.mark.parametrize(("best", "beaten"), [("high", "cdf"), ("low", "sf")])
def test_chances_and_regret_match_integration(fit, best, beaten):
    found, x = bl.rank(fit, "theta", best=best), np.linspace(0, 1, 4001)
    winning = {
        label: law.pdf(x)
        * np.prod([getattr(o, beaten)(x) for o in LAWS.values() if o is not law], 0)
        for label, law in LAWS.items()
    }
    top = integrate.simpson(x * sum(winning.values()), x=x)
    for label, row in found.iterrows():
        assert abs(row.p_best - integrate.simpson(winning[label], x=x)) < 4 * row.mcse + 1e-4
        assert row.regret == pytest.approx(abs(top - LAWS[label].mean()), abs=0.005)
    assert found.p_best.sum() == pytest.approx(1)
    assert found["rank"].idxmin() == {"high": "sure", "low": "poor"}[best]


def test_rank_intervals_and_seeds(fit):
    found = bl.rank(fit, "theta", best="high", prob=0.95)
    ranks = found[["rank", "rank_lower", "rank_upper"]]
    assert ranks.T.to_dict("list") == {"sure": [1, 1, 2], "vague": [2, 1, 3], "poor": [3, 2, 3]}
    pd.testing.assert_frame_equal(found, bl.rank(fit, "theta", best="high", prob=0.95))
    assert not found.equals(bl.rank(fit, "theta", best="high", prob=0.95, seed=2))


def test_within_holds_separate_contests():
    table = {
        "test": [2, 1, 1, 2, 2],
        "arm": list("aabbc"),
        "k": [90, 10, 30, 70, 50],
        "n": [100] * 5,
    }
    fit = bl.fit(bl.beta_binomial("k", "n", ["test", "arm"], priors=FLAT), table, 3, seed=1)
    found = bl.rank(fit, "theta", best="high", within="test")
    assert found["rank"].tolist() == [2, 1, 1, 2, 3]
    np.testing.assert_allclose(found.p_best.groupby("test").sum(), 1)
    np.testing.assert_allclose(found.regret, np.array([20, 0, 0, 20, 40]) / 102, atol=0.003)
    by_arm = bl.rank(fit, "theta", best="low", within={cell: cell[1] for cell in found.index})
    assert by_arm["rank"].tolist() == [1, 1, 2, 2, 1]


def test_ties_favour_no_label():
    spec = bl.normal_normal("y", "g", "se", priors={"nu": 1, "tau": 0})
    fit = bl.fit(spec, {"g": range(4), "y": [0, 1, 2, 3.0], "se": [1.0] * 4}, 3, seed=1)
    np.testing.assert_allclose(bl.rank(fit, "theta", best="low").p_best, 0.25, atol=0.015)


def test_a_group_unknown_to_stair_1_sits_out():
    table = {"g": list("abc"), "k": [1, 0, 9], "n": [10, 0, 10]}
    found = bl.rank(bl.fit(bl.beta_binomial("k", "n", "g"), table, 1), "theta", best="high")
    assert found.loc["b"].isna().all()
    assert found["rank"].dropna().tolist() == [2, 1]


def test_a_samplers_own_draws_are_ranked(data):
    spec = bl.formula("Reaction ~ Days + (Days | Subject)")
    fit = bl.fit(spec, data("sleepstudy"), 5, seed=1, draws=600, chains=2)
    found = bl.rank(fit, "Days|Subject", best="high")
    winners = fit.idata.posterior["Days|Subject"].values.argmax(axis=-1).ravel()
    np.testing.assert_allclose(found.p_best, np.bincount(winners, minlength=18) / 1200, atol=0.07)
    assert found.p_best.idxmax() in ("s308", "s337")


def test_draws_are_streamed(monkeypatch):
    monkeypatch.setattr(budgets, "BATCH_VALUES", 20_000)
    table = {"g": range(2000), "k": np.arange(2000) % 50, "n": [50] * 2000}
    fit = bl.fit(bl.beta_binomial("k", "n", "g", priors=FLAT), table, 3, seed=1)
    bl.rank(fit, "theta", best="high", draws=10)
    tracemalloc.start()
    bl.rank(fit, "theta", best="high", draws=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 2000 * 8 / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "best='high'"),
        ({"best": "top"}, "best='high'"),
        ({"best": "low", "within": "region"}, "`within` must name"),
        ({"best": "low", "within": {"sure": 1}}, "no value for"),
        ({"best": "low", "prob": 1}, "between 0 and 1"),
        ({"best": "low", "draws": 0}, "draws"),
    ],
)
def test_bad_requests(fit, options, message):
    with pytest.raises(bl.SpecError, match=message):
        bl.rank(fit, "theta", **options)
