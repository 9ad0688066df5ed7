import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayes_ladder as bl
from bayes_ladder.decisions.simulation import Simulator

MANY = pd.DataFrame({"g": np.arange(5000), "n": 12, "se": 2.0})


def follows(values, law):
    return stats.kstest(np.ravel(values), law.cdf).pvalue > 1e-3


def test_templates_follow_their_marginals():
    table, truth = bl.simulate(bl.normal_normal("y", "g", "se"), MANY, {"nu": 5, "tau": 3}, 1)
    assert follows(truth["theta"], stats.norm(5, 3))
    assert follows(table.y - truth["theta"].values, stats.norm(0, 2))
    assert list(table) == ["g", "n", "se", "y"] and list(MANY) == ["g", "n", "se"]
    for spec, at, law in [
        (
            bl.beta_binomial("k", "n", "g"),
            {"mean": 0.2, "concentration": 5},
            stats.betabinom(12, 1, 4),
        ),
        (
            bl.beta_binomial("k", "n", "g"),
            {"mean": 0.2, "concentration": np.inf},
            stats.binom(12, 0.2),
        ),
        (bl.gamma_poisson("k", "n", "g"), {"mean": 0.25, "shape": 2}, stats.nbinom(2, 0.4)),
    ]:
        table, truth = bl.simulate(spec, MANY, at, 2)
        assert table.k.dtype == np.int64
        assert {name: truth[name].item() for name in at} == at
        shares = np.bincount(table.k, minlength=10)[:10] / len(table)
        np.testing.assert_allclose(shares, law.pmf(range(10)), atol=0.02)


def test_truth_is_like_point_and_can_be_given_back():
    design = {"g": ["z", "a", "m"] * 4}
    spec = bl.normal_normal("y", "g")
    table, truth = bl.simulate(spec, design, {"nu": 0, "tau": 50, "sigma": 0.01}, 3)
    point = bl.fit(spec, table, 3).point
    assert set(truth) == set(point)
    xr.testing.assert_allclose(truth["theta"], point["theta"], atol=0.03)
    again, same = bl.simulate(spec, design, truth.isel(g=[2, 0, 1]), 4)
    xr.testing.assert_identical(same, truth)
    assert not again.equals(table)
    assert again.equals(bl.simulate(spec, design, truth, 4)[0])


def test_fixing_theta_needs_no_population():
    design = {"g": ["b", "a", "c"], "n": [7, 9, 0]}
    at = {"theta": {"b": 1, "c": 0.5, "a": 0}}
    table, truth = bl.simulate(bl.beta_binomial("k", "n", "g"), design, at, 1)
    assert table.k.tolist() == [7, 0, 0]
    assert list(truth) == ["theta"]
    assert truth["theta"].values.tolist() == [0, 1, 0.5]


def test_a_formula_with_categories_and_correlated_effects():
    rng = np.random.default_rng(0)
    design = pd.DataFrame({"g": np.arange(9000) // 3, "x": rng.normal(size=9000)})
    design["kind"] = rng.choice(["p", "q", "r"], 9000)
    at = {"Intercept": 1, "x": 2, "kind": {"r": -4, "q": 3}, "sigma": 0.5}
    at |= {"1|g_sigma": 2, "x|g_sigma": 1, "g_corr": -0.6}
    table, truth = bl.simulate(bl.formula("log(y) ~ x + kind + (x | g)"), design, at, 1)
    u, v = truth["1|g"].values, truth["x|g"].values
    np.testing.assert_allclose(np.cov(u, v), [[4, -1.2], [-1.2, 1]], rtol=0.08)
    mean = 1 + u[table.g] + (2 + v[table.g]) * table.x + table.kind.map({"p": 0, "q": 3, "r": -4})
    assert follows(np.log(table.y) - mean, stats.norm(0, 0.5))
    np.testing.assert_allclose(truth["g_corr"], [[1, -0.6], [-0.6, 1]])


def test_correlations_follow_their_lkj_prior():
    spec = bl.formula("y ~ 0 + (x + z | g)")
    at = {"sigma": 1, "1|g_sigma": 1, "x|g_sigma": 1, "z|g_sigma": 1}
    simulator = Simulator(spec, {"g": [1, 2], "x": [0, 1], "z": [1, 3]}, at)
    vectors, _ = simulator.draw(4000, np.random.default_rng(0))
    matrices = simulator.bound.layout.array("g_corr", vectors)
    for i, j in [(1, 0), (2, 0), (2, 1)]:  # each is Beta(eta − 1 + 3/2) on (−1, 1)
        assert follows(matrices[:, i, j], stats.beta(2.5, 2.5, -1, 2))


def test_nested_params_group_covariates_and_two_responses():
    region = bl.Param("region", bl.Normal(0, 10), by="r")
    site = bl.Param("site", bl.Laplace(region + 3 * bl.col("u"), 1), by="s")
    spec = bl.Spec(
        bl.Observed("y", bl.StudentT(nu=4, mu=site, sigma=2)),
        bl.Observed("z", bl.Gumbel(mu=2 * bl.col("y"), beta=1)),
    )
    s = np.arange(3000)
    table, truth = bl.simulate(spec, {"s": s, "r": s // 3, "u": s % 5}, seed=1)
    sites = truth["site"].values
    assert follows(sites - truth["region"].values[s // 3] - 3 * (s % 5), stats.laplace())
    assert follows(table.y - sites, stats.t(4, scale=2))
    assert follows(table.z - 2 * table.y, stats.gumbel_r())


@pytest.mark.parametrize(
    ("family", "at", "mean", "variance"),
    [
        ("bernoulli", {}, 0.7311, 0.1966),
        ("poisson", {}, np.e, np.e),
        ("negative_binomial", {"alpha": 2}, np.e, np.e + np.e**2 / 2),
        ("gamma", {"alpha": 4}, np.e, np.e**2 / 4),
    ],
)
def test_formula_families(family, at, mean, variance):
    design = pd.DataFrame(index=range(40_000))
    y = bl.simulate(bl.formula("y ~ 1", family), design, {"Intercept": 1, **at}, 1)[0].y
    assert [y.mean(), y.var()] == pytest.approx([mean, variance], rel=0.04)


def test_designs_from_files_and_other_frames(tmp_path):
    import polars as pl

    design = pd.DataFrame({"g": list("abcd"), "se": [1, 2, np.inf, 1]})
    design.to_csv(tmp_path / "design.csv", index=False)
    spec, at = bl.normal_normal("y", "g", "se"), {"nu": 0, "tau": 1}
    expected = bl.simulate(spec, design, at, 1)[0]
    assert np.isfinite(expected.y).all()
    for source in (tmp_path / "design.csv", pl.DataFrame(design.to_dict("list"))):
        assert bl.simulate(spec, source, at, 1)[0].y.tolist() == expected.y.tolist()


@pytest.mark.parametrize(
    ("priors", "at", "message"),
    [
        ({}, {"nu": 0}, "'tau' from a default prior"),
        ({"nu": bl.Flat()}, {"tau": 1}, "'nu' from an improper prior"),
        ({}, {"nu": 0, "tau": -1}, "between 0 and inf"),
        ({}, {"nu": np.nan, "tau": 1}, "not nan"),
        ({}, {"mu": 0}, "no variable 'mu'"),
        ({}, {"theta": [1, 2]}, "shape"),
        ({}, {"theta": {0: 1.0}}, "no value for 1"),
        ({}, [1], "must map names"),
    ],
)
def test_what_cannot_be_drawn(priors, at, message):
    with pytest.raises(bl.SpecError, match=message):
        bl.simulate(bl.normal_normal("y", "g", "se", priors=priors), MANY[:3], at)


@pytest.mark.parametrize("n", [[1, -1], [1, 2.5], [1, None]])
def test_a_bad_design_names_its_row(n):
    with pytest.raises(bl.DataError, match="row 1"):
        bl.simulate(bl.beta_binomial("k", "n", "g"), {"g": [1, 2], "n": n}, {"theta": 0.5})


def test_an_exponential_family_uses_its_own_sampler():
    def spec(sampler):
        waits = bl.ExponentialFamily(
            lambda x: -x, lambda rate: -np.log(rate), lambda x: 0, sampler,
            support=(0, np.inf), data_support=(0, np.inf),
        )  # fmt: skip
        rate = bl.Param("rate", waits.prior(mean=-0.5, strength=4), by="g")
        return bl.Spec(bl.Observed("y", waits.likelihood(rate)))

    table, truth = bl.simulate(spec(lambda rate, rng: rng.exponential(1 / rate)), MANY, seed=1)
    assert follows(truth["rate"], stats.gamma(5, scale=1 / 2))
    assert follows(table.y * truth["rate"].values, stats.expon())
    table, truth = bl.simulate(spec(lambda rate, rng: 1 / rate), MANY[:3], seed=1)
    np.testing.assert_allclose(table.y, 1 / truth["rate"])
