"""A group's level is what the model says about that group. All tables are simulated."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayes_ladder as bl
from bayes_ladder.numerics.gauss import gauss_rule


@pytest.fixture(scope="module")
def table():
    rng, g, t = (
        np.random.default_rng(0),
        np.repeat(range(16), 9),
        np.tile(np.arange(9.0) ** 1.5, 16),
    )
    a, z = np.tile([0, 1, 2], 48), t / 9 + rng.normal(size=g.size)
    own = rng.normal(0, [2, 0.2, 1], (16, 3))[g]
    y = 50 + own[:, 0] + (g % 2 + own[:, 1]) * t + (3 + own[:, 2]) * a + z + rng.normal(size=g.size)
    labels = {"a": np.array(list("pqr"))[a], "arm": np.where(g % 2, "new", "old")}
    return pd.DataFrame(
        {"g": g, "t": t, "z": z, "y": y, "year": 2010 + t, "age": 20 + g + t, **labels}
    )


def line(fit, table, **values):
    """Each group's prediction, with z at its mean and time moved by `step` from its own."""
    rows, step = table.groupby("g").head(1), values.pop("step", 0.0)
    times = {name: table[name].mean() + step for name in ("t", "year", "age")}
    rows = rows.assign(z=table.z.mean(), **times).assign(**values)
    return fit.predict(rows, plug_in=True)["mean"].to_numpy()


@pytest.mark.parametrize(
    "fixed",
    ["t + z", "scale(t)", "year", "age", "arm * year", "t * z", "poly(t, 3)", "year + I(year^2)"],
)
def test_a_slope_is_the_derivative_of_the_groups_own_predictor(table, fixed):
    fit = bl.fit(bl.formula(f"y ~ {fixed} + (t | g)"), table, 3)
    slope = (line(fit, table, step=1e-2) - line(fit, table, step=-1e-2)) / 2e-2
    np.testing.assert_allclose(fit.groups("t|g").estimate, slope, atol=1e-5)


def test_a_mean_has_the_groups_own_covariates_and_the_tables_others(table):
    fit = bl.fit(bl.formula("y ~ arm * year + z + (year | g)"), table, 3)
    np.testing.assert_allclose(fit.groups("1|g").estimate, line(fit, table), rtol=1e-9)
    assert "1|g: each group's mean, at typical covariates" in str(fit)
    assert "year|g: each group's own slope" in str(fit)


@pytest.mark.parametrize("fixed", ["a + t", "0 + a + t", "C(a, sum) + t", "a * t"])
def test_levels_of_a_categorys_effects(table, fixed):
    fit = bl.fit(bl.formula(f"y ~ {fixed} + (0 + a | g)"), table, 3)
    cells = np.column_stack([line(fit, table, a=label) for label in "pqr"])
    np.testing.assert_allclose(fit.groups("a|g").estimate, cells.ravel(), rtol=1e-9)
    steps = bl.fit(bl.formula(f"y ~ {fixed} + (a | g)"), table, 3).groups("a|g").estimate
    np.testing.assert_allclose(steps, (cells[:, 1:] - cells[:, :1]).ravel(), atol=1e-3)


def test_an_engine_gives_the_same_levels(table):
    spec = bl.formula("y ~ arm:year + I(year^2) + (t | g)")
    want, got = (bl.fit(spec, rows, 3) for rows in (table, duckdb.from_df(table)))
    for name in ("1|g", "t|g"):
        np.testing.assert_allclose(got.groups(name), want.groups(name), rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_crossed_effects_are_averaged_over(family):
    rng, (g, h) = np.random.default_rng(0), np.divmod(np.arange(10 * 15), 15)
    predictor = rng.normal(0, 0.5, 10)[g] + rng.normal(0, 1.5, 15)[h]
    if family == "poisson":
        table = pd.DataFrame({"g": g, "h": h, "n": 1, "k": rng.poisson(np.exp(4 + predictor))})
    else:
        k = rng.binomial(500, special.expit(predictor - 2))
        table = pd.DataFrame({"g": g, "h": h, "n": 500, "k": k})
    options = {"trials": "n"} if family == "binomial" else {}
    groups = bl.fit(bl.formula("k ~ (1 | g) + (1 | h)", family, **options), table, 3).groups("1|g")
    own = (table.k / table.n).groupby(table.g).mean()
    np.testing.assert_allclose(groups.raw, own, rtol=2e-3)
    np.testing.assert_allclose(groups.estimate, own, rtol=0.03)


def test_a_gauss_rule_keeps_the_moments_of_its_points():
    rng = np.random.default_rng(0)
    points, shares = rng.gamma(2, size=(3, 50)), rng.dirichlet(np.ones(50))
    points[2] = np.round(points[2]) % 3  # fewer distinct values than nodes
    nodes, weights = gauss_rule(points, shares, 5)
    for power in range(10):
        np.testing.assert_allclose((weights * nodes**power).sum(1), points**power @ shares)


def test_the_estimate_is_a_mean_and_the_plug_in_a_mode():
    table = pd.DataFrame({"g": range(8), "k": [0, 0, 1, 1, 2, 4, 5, 6], "n": 6})
    fit = bl.fit(bl.formula("k ~ (1 | g)", "binomial", trials="n"), table, 3)
    centre, spread = float(fit.point.Intercept), float(fit.point["1|g_sigma"])

    def moment(power):
        def density(x):
            return stats.norm.pdf(x, centre, spread) * stats.binom.pmf(0, 6, special.expit(x))

        return integrate.quad(lambda x: special.expit(x) ** power * density(x), -20, 20)[0]

    assert fit.groups().estimate[0] == pytest.approx(moment(1) / moment(0), rel=2e-3)
    mode = special.expit(centre + float(fit.point["1|g"][0]))
    assert fit.groups(plug_in=True).estimate[0] == pytest.approx(mode)


def test_zero_inflation_keeps_the_responses_scale():
    rng, g = np.random.default_rng(0), np.repeat(range(10), 200)
    k = rng.poisson(np.exp(2 + rng.normal(0, 0.4, 10)[g])) * (rng.random(g.size) < 0.7)
    effect = bl.Param("u", bl.Normal(0, bl.Hyper("tau", bl.HalfNormal(2))), by="g")
    mu, psi = bl.exp(bl.Hyper("a", bl.Normal(0, 5)) + effect), bl.Hyper("psi", bl.Beta(1, 1))
    fit = bl.fit(bl.Spec(bl.Observed("k", bl.ZeroInflatedPoisson(psi, mu))), {"g": g, "k": k}, 3)
    want = float(fit.point.psi) * np.exp(fit.point.a + fit.point.u)
    np.testing.assert_allclose(fit.groups("u", plug_in=True).estimate, want)
    assert fit.groups("u").estimate.mean() == pytest.approx(k.mean(), rel=0.01)


def test_raw_of_a_parent_is_the_mean_of_its_children(data):
    table = data("pastes").iloc[3:]
    fit = bl.fit(bl.formula("strength ~ (1 | batch/cask)"), table, 3)
    own = table.groupby(["batch", "cask"]).strength.mean()
    np.testing.assert_allclose(fit.groups("1|batch:cask").raw, own, rtol=1e-6)
    np.testing.assert_allclose(fit.groups("1|batch").raw, own.groupby("batch").mean(), rtol=1e-6)
    assert fit.groups("1|batch", kind="effect").raw.isna().all()


def test_an_infinite_raw_effect_is_infinite():
    table = pd.DataFrame({"g": range(5), "k": [0, 3, 5, 8, 10], "n": 10})
    fit = bl.fit(bl.formula("k ~ (1 | g)", "binomial", trials="n"), table, 4)
    assert fit.groups(kind="effect").raw[[0, 4]].tolist() == [-np.inf, np.inf]
    np.testing.assert_allclose(fit.groups().raw, table.k / 10, atol=1e-6)


@pytest.mark.parametrize("fixed", ["a", "0 + a", "C(a, sum)", "a * year"])
def test_a_baseline_takes_part_in_ranks_and_contrasts(table, fixed):
    fit = bl.fit(bl.formula(f"y ~ {fixed} + arm * z + (1 | g)"), table, 3, seed=1)
    name = fixed.removeprefix("0 + ").removesuffix(" * year")
    ranks = bl.rank(fit, name, best="low")
    assert ranks["rank"].to_dict() == {"p": 1, "q": 2, "r": 3}
    gap = np.mean(line(fit, table, a="p") - line(fit, table, a="r"))
    assert bl.contrast(fit, name, "p", "r").estimate == pytest.approx(gap)
