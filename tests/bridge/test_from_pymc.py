"""PyMC models, all on simulated data, against formulas, templates and hand-written specs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import bayes_ladder as bl
from bayes_ladder.bridge import graph

COUNTIES = [f"c{i}" for i in range(20)][::-1]
COUNTY = np.random.default_rng(0).permutation(np.repeat(range(20), 6))
X = np.random.default_rng(1).normal(size=120)
Y = np.random.default_rng(2).normal(X + np.random.default_rng(3).normal(size=20)[COUNTY])


def names(variables):
    return {variable.name for variable in variables}


def same_evidence(model, spec, table, route):
    ours, theirs = bl.fit(*bl.from_pymc(model), 3), bl.fit(spec, table, 3)
    assert ours.route == route
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=1e-5)
    return ours, theirs


def radon(spelling):
    rng = np.random.default_rng(4)
    floor, uranium = rng.integers(0, 2, 120), rng.normal(size=20)
    y = rng.normal(rng.normal(1.5 + 0.7 * uranium, 0.5)[COUNTY] - 0.6 * floor, 0.7)
    with pm.Model(coords={"county": COUNTIES}) as model:
        index, u = pm.Data("county_idx", COUNTY), pm.Data("uranium", uranium, dims="county")
        centre = pm.Normal("g0", 0, 10) + pm.Normal("g1", 0, 10) * u
        tau = pm.HalfNormal("tau", 1)
        if spelling == "centred":
            level = pm.Normal("level", centre, tau, dims="county")
        else:
            level = centre + pm.Normal("z", 0, 1, dims="county") * tau
        if spelling == "named":
            level = pm.Deterministic("level", level, dims="county")
        mean = level[index] + pm.Normal("beta", 0, 10) * pm.Data("floor", floor)
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=y)
    county = np.array(COUNTIES)[COUNTY]
    return model, pd.DataFrame(
        {"y": y, "floor": floor, "uranium": uranium[COUNTY], "county": county}
    )


@pytest.mark.parametrize("spelling", ["centred", "named", "inline"])
def test_radon(spelling):
    model, table = radon(spelling)
    formula = bl.formula("y ~ floor + uranium + (1 | county)")
    ours, theirs = same_evidence(model, formula, table, "gaussian")
    rows = table.head(9).drop(columns="y")
    np.testing.assert_allclose(
        ours.predict(rows, plug_in=True), theirs.predict(rows, plug_in=True), atol=1e-3
    )
    assert list(ours.groups().index) == COUNTIES


def test_centred_and_non_centred_are_one_spec():
    assert bl.from_pymc(radon("named")[0])[0] == bl.from_pymc(radon("centred")[0])[0]
    assert names(bl.from_pymc(radon("named")[0], params="z")[0].params) == {"z"}


@pytest.mark.parametrize("spelling", ["named", "inline"])
def test_all_five_stairs(spelling):
    model, table = radon(spelling)
    ladder = bl.climb(*bl.from_pymc(model), seed=1)
    assert [ladder[stair].status for stair in range(1, 6)] == ["converged"] * 5
    slopes = {stair: float(ladder[stair].point["beta"]) for stair in range(1, 6)}
    within = np.linalg.lstsq(np.column_stack([table["floor"], np.eye(20)[COUNTY]]), table["y"])
    assert slopes[1] == pytest.approx(within[0][0], abs=1e-5)
    assert [slopes[4], slopes[5]] == pytest.approx([slopes[3]] * 2, abs=0.02)


def rugby(sum_to_zero):
    rng = np.random.default_rng(5)
    home, away = np.tile(np.nonzero(1 - np.eye(6)), 2)
    attack, defence = rng.normal(0, 0.3, (2, 6))
    scored = rng.poisson(np.exp(3.2 + attack[home] + defence[away]))
    conceded = rng.poisson(np.exp(3 + attack[away] + defence[home]))
    with pm.Model(coords={"team": list("WFISEX")}) as model:
        h, a = pm.Data("home", home), pm.Data("away", away)
        base, edge = pm.Normal("base", 3, 1), pm.Normal("edge", 0, 1)
        att = pm.Normal("att", 0, pm.HalfNormal("sd_att", 1), dims="team")
        dfn = pm.Normal("dfn", 0, pm.HalfNormal("sd_dfn", 1), dims="team")
        if sum_to_zero:
            att, dfn = att - att.mean(), dfn - pt.mean(dfn)
        pm.Poisson("scored", pt.exp(base + edge + att[h] + dfn[a]), observed=scored)
        pm.Poisson("conceded", pt.exp(base + att[a] + dfn[h]), observed=conceded)
    long = {"y": [*scored, *conceded], "att": [*home, *away], "dfn": [*away, *home]}
    return model, pd.DataFrame(long | {"edge": np.repeat([1, 0], 60)})


def test_rugby():
    model, long = rugby(sum_to_zero=False)
    formula = bl.formula("y ~ edge + (1|att) + (1|dfn)", "poisson")
    ours, theirs = same_evidence(model, formula, long, "laplace")
    assert list(ours.groups("att").index) == list("WFISEX")
    np.testing.assert_allclose(ours.point["att"], theirs.point["1|att"], atol=1e-4)


def test_rugby_with_effects_that_sum_to_zero():
    model, long = rugby(sum_to_zero=True)
    att, dfn = (
        bl.Param(name, bl.Normal(0, bl.Hyper(f"sd_{name}", bl.HalfNormal(1))), shape=6)
        for name in ("att", "dfn")
    )
    columns = {f"{v}{k}": (long[v] == k) - 1 / 6 for v in ("att", "dfn") for k in range(6)}
    rate = bl.Hyper("base", bl.Normal(3, 1)) + bl.Hyper("e", bl.Normal(0, 1)) * bl.col("edge")
    rate += bl.col([*columns][:6]) @ att + bl.col([*columns][6:]) @ dfn
    spec = bl.Spec(bl.Observed("y", bl.Poisson(bl.exp(rate))))
    same_evidence(model, spec, long.assign(**columns), "laplace")


@pytest.mark.parametrize("sum_to_zero", [False, True])
def test_a_deterministic_of_teams(sum_to_zero):
    with rugby(sum_to_zero)[0] as model:
        att = model["att"] - (model["att"].mean() if sum_to_zero else 0)
        pm.Deterministic("strength", att - model["dfn"], dims="team")
    point = bl.fit(*bl.from_pymc(model), 2).point
    att, dfn = point["att"].to_numpy(), point["dfn"].to_numpy()
    np.testing.assert_allclose(point["strength"], att - sum_to_zero * att.mean() - dfn, atol=1e-9)


def test_deterministics_are_reported():
    with radon("named")[0] as model:
        level = model["level"]
        pm.Deterministic("variance", model["tau"] ** 2)
        pm.Deterministic("excess", pt.exp(level - model["g1"] * model["uranium"]), dims="county")
        pm.Deterministic("by_row", level[COUNTY])
        pm.Deterministic("average", level.mean())
        pm.Deterministic("mirrored", level - level[::-1])
    with pytest.warns(bl.LadderWarning, match="report 'average'.*'mirrored'"):
        spec, table = bl.from_pymc(model)
    assert names(spec.derived) == {"variance", "excess"}
    draws = bl.fit(spec, table, 5, seed=1).idata["posterior"]
    np.testing.assert_allclose(draws["variance"], draws["tau"] ** 2)
    trend = draws["g1"].to_numpy()[..., None] * model["uranium"].get_value()
    np.testing.assert_allclose(draws["excess"], np.exp(draws["level"] - trend))


def test_item_response_as_a_matrix():
    rng = np.random.default_rng(6)
    right = rng.binomial(1, special.expit(rng.normal(size=(60, 1)) - rng.normal(size=8)))
    with pm.Model(coords={"person": range(60), "item": list("abcdefgh")}) as model:
        ability = pm.Normal("ability", 0, pm.HalfNormal("spread", 2), dims="person")
        hardness = pm.Normal("hardness", 0, 3, dims="item")
        pm.Bernoulli("right", logit_p=ability[:, None] - hardness, observed=right)
    assert {p.by for p in bl.from_pymc(model)[0].params} == {("person",), ("item",)}
    fit = bl.fit(*bl.from_pymc(model, params=["ability"]), 3)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def deviance(x):
        p = special.expit(x[0] * nodes[:, None, None] - x[1:])
        return -np.log(weights @ np.where(right, p, 1 - p).prod(axis=2) / weights.sum()).sum()

    best = optimize.minimize(deviance, np.ones(9))
    assert fit.route == "quadrature"
    assert fit.log_evidence == pytest.approx(-best.fun, abs=1e-4)
    np.testing.assert_allclose(fit.point["hardness"], best.x[1:], atol=1e-3)


def test_beta_binomial():
    rng = np.random.default_rng(7)
    n = rng.integers(0, 60, 30)
    hits = rng.binomial(n, rng.beta(4, 9, 30))
    with pm.Model() as model:
        phi, kappa = pm.Uniform("phi", 0, 1), pm.Pareto("kappa", 1.5, 1)
        rate = pm.Beta("rate", phi * kappa, (1 - phi) * kappa, shape=30)
        pm.Binomial("hits", n, rate, observed=hits)
    fit = bl.fit(*bl.from_pymc(model), 3)
    best = optimize.minimize(lambda x: -stats.betabinom.logpmf(hits, n, *np.exp(x)).sum(), [1, 1])
    assert fit.route == "conjugate"
    assert fit.log_evidence == pytest.approx(-best.fun, abs=1e-5)


def test_growth_curve():
    rng = np.random.default_rng(8)
    tree, age = np.repeat(range(10), 7), np.tile(np.arange(7.0), 10)
    size = rng.normal(rng.normal(20, 3, 10)[tree] / (1 + np.exp(3 - age)), 0.5)
    with pm.Model() as model:
        top = pm.Normal("top", pm.Normal("mu", 20, 10), pm.HalfNormal("tau", 5), shape=10)
        rise = (age - pm.Normal("mid", 3, 2)) / pm.LogNormal("pace", 0, 1)
        pm.Normal("size", top[tree] / (1 + pt.exp(-rise)), pm.HalfNormal("s", 1), observed=size)
    fit = bl.fit(*bl.from_pymc(model), 3)
    at = {name: float(fit.point[name]) for name in ("mu", "tau", "mid", "pace", "s")}
    shape = special.expit((age[:7] - at["mid"]) / at["pace"])
    covariance = at["tau"] ** 2 * np.outer(shape, shape) + at["s"] ** 2 * np.eye(7)
    exact = stats.multivariate_normal(at["mu"] * shape, covariance).logpdf(size.reshape(10, 7))
    assert fit.status == "converged"
    assert fit.log_evidence == pytest.approx(exact.sum(), abs=1e-5)


@pytest.mark.parametrize("groups_first", [True, False])
def test_design_matrices_and_varying_slopes(groups_first):
    design = np.column_stack([np.ones(120), X])
    y = Y + np.random.default_rng(9).normal(size=20)[COUNTY] * X
    with pm.Model(coords={"county": COUNTIES, "term": ["one", "x"]}) as model:
        matrix = pm.Data("X", design, dims=(None, "term"))
        beta, sd = pm.Normal("beta", 0, [5, 2], dims="term"), pm.HalfNormal("sd", 1, dims="term")
        if groups_first:
            own = (pm.Normal("b", 0, sd, dims=("county", "term"))[COUNTY] * design).sum(axis=1)
        else:
            b = pm.Normal("b", 0, sd[:, None], dims=("term", "county"))
            own = b[0, COUNTY] + b[1][COUNTY] * X
        pm.Normal("y", matrix @ beta + own, tau=pm.Gamma("precision", 2, 1), observed=y)
    table = {"y": y, "x": X, "county": COUNTY}
    fit, _ = same_evidence(model, bl.formula("y ~ x + (x || county)"), table, "gaussian")
    assert list(fit.point["beta"]["beta_dim"]) == ["one", "x"]
    assert "X_x" in bl.from_pymc(model)[1]


def test_nested_groups_and_a_group_without_rows():
    state = np.arange(21) // 4
    y = Y + np.array([-2, 0, 3, 1, 5, 0])[state][COUNTY]
    with pm.Model(coords={"county": range(21), "state": range(6)}) as model:
        top = pm.Normal("top", pm.Flat("mu"), pm.HalfCauchy("s1", 1), dims="state")
        level = pm.Normal("level", top[state], pm.HalfCauchy("s2", 1), dims="county")
        pm.Normal("y", level[COUNTY], pm.HalfFlat("sigma"), observed=y)
    table = {"y": y, "county": COUNTY, "state": state[COUNTY]}
    same_evidence(model, bl.formula("y ~ (1 | state) + (1 | county)"), table, "gaussian")


def test_observed_variables_of_different_lengths():
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=20)
        sigma = pm.HalfNormal("sigma")
        pm.Normal("early", level[COUNTY[:50]], sigma, observed=Y[:50])
        pm.Normal("late", level[COUNTY[50:]], sigma, observed=Y[50:])
    assert not any("left out" in note for note in bl.fit(*bl.from_pymc(model), 2).notes)
    same_evidence(model, bl.formula("y ~ (1 | g)"), {"y": Y, "g": COUNTY}, "quadrature")


def test_effects_behind_a_matrix_of_indicators_are_params():
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=20)
        pm.Normal("y", pt.dot(np.eye(20)[COUNTY], level), pm.HalfNormal("sigma"), observed=Y)
    same_evidence(model, bl.formula("y ~ (1 | g)"), {"y": Y, "g": COUNTY}, "gaussian")


def test_zero_sum_normal():
    with pm.Model(coords={"county": COUNTIES}) as model:
        level = pm.ZeroSumNormal("level", pm.HalfNormal("tau"), dims="county")
        pm.Deterministic("factor", pt.exp(level))
        pm.Normal("y", pm.Normal("mu") + level[COUNTY], pm.HalfNormal("sigma"), observed=Y)
    fit = bl.fit(*bl.from_pymc(model), 3)
    mu, tau, sigma = (float(fit.point[name]) for name in ("mu", "tau", "sigma"))
    across = tau**2 * (np.eye(20) - 1 / 20)[:, COUNTY]
    covariance = across[COUNTY] + sigma**2 * np.eye(120)
    exact = stats.multivariate_normal(np.full(120, mu), covariance).logpdf(Y)
    assert fit.log_evidence == pytest.approx(exact, abs=1e-6)
    levels = across @ np.linalg.solve(covariance, Y - mu)
    np.testing.assert_allclose(fit.point["level"], levels, atol=1e-6)
    mean = fit.predict({"county": COUNTIES}, plug_in=True)["mean"]
    np.testing.assert_allclose(mean, mu + levels, atol=1e-6)


def test_effects_made_in_a_loop_are_params():
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma", pm.HalfNormal("scale"))
        for name, y in zip("abc", Y.reshape(3, -1)):
            pm.Normal(f"y_{name}", pm.Normal(name, mu), sigma, observed=y)
    assert names(bl.from_pymc(model)[0].params) == set("abc")


def test_a_deterministic_without_dims_has_the_labels_of_its_scores():
    with pm.Model(coords={"county": COUNTIES}) as model:
        level = pm.Deterministic("level", pm.HalfNormal("tau") * pm.Normal("z", dims="county"))
        pm.Normal("y", level[COUNTY], 1, observed=Y)
    assert list(bl.from_pymc(model)[1]["county"]) == [COUNTIES[k] for k in COUNTY]


@pytest.mark.filterwarnings("error::bayes_ladder.LadderWarning", "ignore:Data in y contains")
def test_missing_responses_are_left_out_quietly():
    y = np.where(X > 1, np.nan, Y)
    spec, table = bl.from_pymc(model_with(lambda m, s: pm.Normal("y", m, s, observed=y)))
    np.testing.assert_array_equal(table[spec.observed[0].name], Y[X <= 1])


COUNTS, SIZES = np.abs(Y).round(), np.abs(Y) + 0.1
LIKELIHOODS = {
    "negative binomial": lambda m, s: pm.NegativeBinomial("y", pt.exp(m), s, observed=COUNTS),
    "fixed dispersion": lambda m, s: pm.NegativeBinomial("y", pt.exp(m * s), 3, observed=COUNTS),
    "zero-inflated": lambda m, s: pm.ZeroInflatedPoisson("y", s / (1 + s), m**2, observed=COUNTS),
    "beta-binomial": lambda m, s: pm.BetaBinomial("y", pt.exp(m), s, 9, observed=COUNTS),
    "probit": lambda m, s: pm.Bernoulli("y", pm.math.invprobit(m / s), observed=Y > 0),
    "saturated": lambda m, s: pm.Bernoulli("y", logit_p=m + s * 90 * X, observed=Y > 0),
    "gamma": lambda m, s: pm.Gamma("y", mu=pt.exp(m), sigma=s, observed=SIZES),
    "wald": lambda m, s: pm.Wald("y", pt.exp(m), s, observed=SIZES),
    "student": lambda m, s: pm.StudentT("y", nu=4, mu=m, sigma=s, observed=Y),
    "skew": lambda m, s: pm.SkewNormal("y", alpha=2, mu=m, sigma=s, observed=Y),
    "truncated": lambda m, s: pm.TruncatedNormal("y", m, s, lower=0, observed=SIZES),
    "switch": lambda m, s: pm.Normal("y", pt.switch(X > 0, m, s), 1, observed=Y),
    "baseline": lambda m, s: pm.Normal("y", m + pt.stack([0, s])[COUNTY % 2], 1, observed=Y),
    "set": lambda m, s: pm.Normal("y", m + pt.zeros(3)[1:].set(s)[COUNTY % 3], 1, observed=Y),
    "set by index": lambda m, s: pm.Normal("y", m[np.flatnonzero(X > 0)].set(s), 1, observed=Y),
    "hinge": lambda m, s: pm.Normal("y", m + pt.maximum(X - s, 0), 1, observed=Y),
    "clipped": lambda m, s: pm.Bernoulli("y", pt.clip(pt.sigmoid(m / s), 0.3, 0.6), observed=Y > 0),
    "joined": lambda m, s: pm.Normal("y", pt.concatenate([m[:70], s * m[70:]]), 1, observed=Y),
    "cells": lambda m, s: pm.Normal(
        "y", m + pm.Normal("c", 0, s, shape=(4, 3))[COUNTY % 4, COUNTY % 3], 1, observed=Y
    ),
}


def model_with(likelihood):
    with pm.Model() as model:
        level = pm.Normal("level", 0, pm.HalfNormal("tau"), shape=20)
        likelihood(level[COUNTY], pm.Gamma("s", 2, 3))
    return model


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_spellings_pass_the_comparison_with_pymc(name):
    spec, table = bl.from_pymc(model_with(LIKELIHOODS[name]))
    assert names(spec.hypers) == {"tau", "s"}
    assert len(table) == 120


ORDERED = {"transform": pm.distributions.transforms.ordered, "initval": [0, 1]}
REFUSED = {
    "Potential": lambda: pm.Potential("odd", pm.Normal("a") ** 2),
    "Normal": lambda: pm.MvNormal("odd", np.zeros(2), np.eye(2))[0],
    "LKJ": lambda: pm.LKJCholeskyCov("odd", n=2, eta=2, sd_dist=pm.HalfNormal.dist())[0][1, 0],
    "discrete": lambda: pm.Poisson("odd", 3),
    "transform": lambda: pm.Normal("odd", shape=2, **ORDERED)[0],
    "Cum": lambda: pm.Deterministic("odd", pm.Normal("a", shape=3).cumsum())[2],
    "no variable of the model": lambda: pm.Normal("odd", pm.Normal.dist()),
    "log density": lambda: pm.Wald("odd", 1, 1, alpha=-0.5),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_variable(reason):
    model = model_with(lambda m, s: pm.Normal("y", m + REFUSED[reason](), s, observed=Y))
    with pytest.raises(bl.SpecError, match=f"'odd'.*{reason}"):
        bl.from_pymc(model)


def test_a_planted_misreading_is_caught(monkeypatch):
    monkeypatch.setitem(graph._ELEMENTWISE, "Exp", lambda x: bl.exp(1.001 * x))
    with pytest.raises(bl.SpecError, match=r"'y'.*log density"):
        bl.from_pymc(model_with(LIKELIHOODS["gamma"]))


def test_bad_arguments_and_unused_variables():
    model = model_with(LIKELIHOODS["student"])
    with pytest.raises(bl.SpecError, match=r"'levle'.*'level'"):
        bl.from_pymc(model, params=["levle"])
    with pytest.raises(bl.SpecError, match=r"takes a pm\.Model"):
        bl.from_pymc("y ~ x")
    with pytest.raises(bl.SpecError, match="no observed"):
        bl.from_pymc(pm.Model())
    with model:
        pm.Normal("next", 0, model["tau"])
    with pytest.warns(bl.LadderWarning, match="'next'"):
        bl.from_pymc(model)


def test_importing_the_package_does_not_import_pymc():
    code = "import sys, bayes_ladder; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
