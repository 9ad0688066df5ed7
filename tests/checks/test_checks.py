"""`check` passes right fits, and fails wrong ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from independent import A, B, counts, estimates
from pytest import approx
from scipy import stats

import bayes_ladder as bl
from bayes_ladder.checks.check import exact_density
from bayes_ladder.expressions.tree import Col
from bayes_ladder.routes.gaussian import Gaussian
from bayes_ladder.routes.pairs import BetaPair, GammaPair, NormalPair
from bayes_ladder.tables.table import Labels, Table

META = bl.normal_normal("y", "g", "se")
RATES = bl.beta_binomial("k", "n", "g")
EVENTS = bl.gamma_poisson("k", "n", "g")
COUNTS = counts([1, 9, 20, 4, 0, 0], [20, 30, 25, 40, 0, 12])
SLOPES = bl.formula("y ~ x + (x | g)")


def simulated():
    rng, g = np.random.default_rng(0), np.repeat(range(8), 5)
    x, (a, b) = rng.normal(size=40), rng.normal(size=(2, 8))
    return pd.DataFrame(
        {"g": g, "site": g // 3, "x": x, "y": a[g] + (1 + b[g]) * x + rng.normal(0, 0.5, 40)}
    )


def by_hand(prior, likelihood, column="k"):
    return bl.Spec(bl.Observed(column, likelihood(bl.Param("theta", prior, "g"))))


def positive(name):
    return bl.Hyper(name, bl.Gamma(2, 0.5))


def nested():
    site = bl.Param(
        "region", bl.Normal(bl.Hyper("nu", bl.Normal(0, 5)), positive("between")), "site"
    )
    return by_hand(
        bl.Normal(site, positive("within")), lambda t: bl.Normal(t, positive("sigma")), "y"
    )


ROWS, N = simulated(), bl.col("n")
RIGHT = {
    "known errors": (META, A),
    "unknown noise": (bl.normal_normal("y", "g"), B),
    "far from zero": (bl.normal_normal("y", "g"), B.assign(y=B.y + 1e9)),
    "tiny units": (bl.normal_normal("y", "g"), B.assign(y=B.y * 1e-8)),
    "zero spread": (META, estimates([0.9, 1, 1.1, 1.05, 0.95], 0.5)),
    "precisions": (
        by_hand(
            bl.Normal(mu=1, tau=positive("p")),
            lambda t: bl.Normal(t, positive("s") * bl.col("se")),
            "y",
        ),
        pd.concat([A, A.assign(y=A.y / 2, se=2)]),
    ),
    "rates": (RATES, COUNTS),
    "alpha and beta": (
        by_hand(bl.Beta(positive("a"), positive("b")), lambda p: bl.Binomial(N, p)),
        COUNTS,
    ),
    "complete pooling": (RATES, counts([10] * 8, 50)),
    "all successes": (RATES, counts([15, 40], [15, 40])),
    "huge counts": (RATES, counts([10**9, 2 * 10**9, 14 * 10**8], 3 * 10**9)),
    "one rate": (bl.beta_binomial("k", "n"), COUNTS),
    "events": (EVENTS, COUNTS),
    "no events": (EVENTS, counts([0] * 4, [15, 40, 90, 200])),
    "exponential": (
        by_hand(bl.Exponential(positive("lam")), lambda t: bl.Poisson(2 * t * N)),
        COUNTS,
    ),
    "slopes": (SLOPES, ROWS),
    "reml": (bl.formula("y ~ x + (1 | g)", reml=True), ROWS),
    "nested": (nested(), ROWS),
    "regression": (bl.formula("y ~ x"), ROWS),
    "meta-analysis at zero": (bl.formula("y ~ 1 + (1 | g)", se="se"), A.assign(se=3)),
}


def failures(fit):
    found = bl.check(fit)
    assert not found.ok and "FAILS" in repr(found)
    return " ".join(found.table.index[~found.table.ok])


def altered(fit, **changes):
    return bl.Fit(fit.problem, replace(fit.solution, **changes), fit.options)


@pytest.fixture(scope="module")
def sampled():
    return bl.fit(META, A, 5, seed=1)


@pytest.mark.parametrize("case", RIGHT)
def test_right_fits_pass(case):
    for fit in bl.climb(*RIGHT[case], stairs=[1, 2, 3, 4]).values():
        found = bl.check(fit)
        assert found.ok and found.closed_form and len(found.table) > 2, found


@pytest.mark.parametrize("case", ["rates", "no events", "slopes", "regression"])
def test_right_draws_pass(case):
    found = bl.check(bl.fit(*RIGHT[case], 5, seed=1))
    assert found.ok and (found.table.unit == "MC errors").sum() >= 6, found


def test_other_routes_meet_the_same_closed_form():
    found = bl.check(bl.fit(META, A, 3, marginal="quadrature"))
    assert found.ok and found.closed_form


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "spec", [RATES, EVENTS, bl.normal_normal("k", "g"), bl.formula("k ~ n + (1 | g)")]
)
def test_rows_with_frequencies(spec, stair):
    k, n, g = np.array([[1.0, 3, 9, 7, 0, 2], [9, 8, 10, 9, 7, 9], [0, 0, 1, 1, 2, 2]])
    repeats = np.array([3, 1, 2, 5, 1, 4])
    labels = {"g": Labels(g.astype(int), pd.Index([0, 1, 2]))}
    reduced = Table(6, {Col("k"): k, Col("n"): n}, labels, frequency=repeats * 1.0)
    whole = pd.DataFrame({"k": k, "n": n, "g": g}).iloc[np.repeat(range(6), repeats)]
    found, expected = (bl.check(bl.fit(spec, table, stair)) for table in (reduced, whole))
    name = "log likelihood" if stair < 3 else "log evidence"
    assert found.ok and found.table.exact[name] == approx(expected.table.exact[name]), found


@pytest.mark.parametrize(
    ("kind", "case"), [(NormalPair, "known errors"), (BetaPair, "rates"), (GammaPair, "events")]
)
def test_a_wrong_marginal_fails(kind, case, monkeypatch):
    right = kind.log_marginal

    def wrong(self, mean, spread, sigma, slopes):
        value, *rest = right(self, mean, 1.2 * spread, sigma, slopes)
        return (value, rest[0], 1.2 * rest[1], rest[2]) if slopes else (value,)

    monkeypatch.setattr(kind, "log_marginal", wrong)
    failed = failures(bl.fit(*RIGHT[case], 3))
    assert "PyMC's densities" in failed and "scan" in failed


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
@pytest.mark.parametrize("spec", [RATES, EVENTS, META, bl.formula("y ~ x + (1 | g)")])
def test_tables_reduced_by_an_engine(spec, stair):
    table = ROWS.assign(k=ROWS.g + ROWS.index % 3, n=10 + ROWS.index % 4, se=1 + ROWS.index % 2)
    fit = bl.fit(spec, pl.LazyFrame(table.to_dict("list")), stair)
    assert fit.bound.table.frequency is not None
    found, expected = bl.check(fit), bl.check(bl.fit(spec, table, stair))
    name = "log likelihood" if stair < 3 else "log evidence"
    assert found.ok and found.table.exact[name] == approx(expected.table.exact[name]), found


def test_a_lost_constant_fails_on_the_gaussian_route(monkeypatch):
    right = Gaussian.evaluate
    monkeypatch.setattr(
        Gaussian, "evaluate", lambda *args: (right(*args)[0] + 1e-3, right(*args)[1])
    )
    assert failures(bl.fit(SLOPES, ROWS, 3)) == "log evidence"


@pytest.mark.parametrize("case", ["unknown noise", "rates", "events", "slopes"])
@pytest.mark.parametrize("stair", [1, 2, 3])
def test_a_wrong_theta_fails(case, stair):
    fit = bl.fit(*RIGHT[case], stair)
    vector = fit.vector.copy()
    vector[-1] += 0.02
    assert ("mode" in (failed := failures(altered(fit, vector=vector)))) or "mean" in failed


def test_a_plain_mean_in_place_of_the_weighted_one_fails():
    table = A.assign(se=[0.3, 1, 1, 1, 2])
    fit = bl.fit(META, table, 3)
    vector = fit.integrator.theta.centre(np.array([table.y.mean(), fit.eta[1]]))
    assert "precision-weighted" in failures(altered(fit, vector=vector))


def test_a_local_optimum_fails():
    fit = bl.fit(META, estimates([7, 0, 1, -1, 0.5, -0.5, 0.2], [0.001, *[2] * 6]), 3)
    eta = np.array([7 - 42 / 4e6, 1e-100])
    route = fit.integrator
    local = altered(
        fit, vector=route.theta.centre(eta), log_evidence=route.evaluate(eta)[0], status="boundary"
    )
    assert failures(local) == "objective, against a scan over η"


@pytest.mark.parametrize(
    ("name", "change", "line"),
    [
        ("theta", lambda x: x + 0.15 * np.eye(5)[2], "mean of theta[2]"),
        ("tau", lambda x: x * 1.15, "mean of log tau"),
        ("tau", lambda x: x * 50, "mean of log tau"),
        ("nu", lambda x: x * 1.3, "sd of nu"),
    ],
)
def test_shifted_draws_fail(sampled, name, change, line):
    fit = altered(sampled)
    assert bl.check(fit).ok
    fit.idata["posterior"][name].values[:] = change(fit.idata["posterior"][name].values)
    assert line in failures(fit)


def test_a_chain_that_has_not_mixed_fails(sampled):
    draws = sampled.solution.draws.copy()
    draws[0] = draws[0, 0] + draws[0] / 100
    assert "R-hat" in failures(altered(sampled, draws=draws))
    sticky = np.repeat(sampled.solution.draws[:, ::50], 50, axis=1)
    assert "ESS" in failures(altered(sampled, draws=sticky))


def test_divergences_fail(sampled):
    diverging = np.arange(4000).reshape(4, 1000) < 40
    assert failures(altered(sampled, sample_stats={"diverging": diverging})) == "divergences"


def test_without_a_closed_form_it_says_so():
    fit = bl.fit(bl.formula("k ~ 1 + (1 | g)", "binomial", "n"), COUNTS, 3)
    found = bl.check(fit)
    assert found.ok and not found.closed_form and "no closed form" in repr(found)
    assert "status" in failures(altered(fit, status="unreliable", notes=("Doubtful.",)))


def test_large_fits():
    rng = np.random.default_rng(0)
    table = counts(rng.binomial(30, rng.beta(4, 9, 20_000)), 30)
    assert bl.check(bl.fit(RATES, table, 3)).ok
    found = bl.check(bl.fit(RATES, table, 5, seed=1))
    assert found.ok and found.closed_form and "only what the sampler moved" in repr(found)
    found = bl.check(
        bl.fit(bl.formula("k ~ 1 + (1 | g)"), pd.concat([table, table.assign(k=table.k + 1)]), 3)
    )
    assert not found.closed_form and "too many for dense algebra" in repr(found)


def test_updated_and_loaded_fits(sampled, tmp_path):
    more = {"y": [9.0], "se": [1.0], "g": [7]}
    for fit in (*bl.climb(META, A, [1, 2, 3, 4]).values(), sampled):
        bl.save(fit, tmp_path / f"{fit.stair}.nc")
        found = bl.check(bl.load(tmp_path / f"{fit.stair}.nc"))
        assert found.ok and found.closed_form
        assert bl.check(bl.update(fit, more)).ok


def test_labels_stay_text():
    found = bl.check(bl.fit(META, A.assign(g=[f"<b>{i}\x1b" for i in range(5)]), 3))
    assert "&lt;b&gt;" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert "\x1b" not in repr(found)
    with pytest.raises(bl.SpecError, match=r"ladder\[stair\]"):
        bl.check(bl.climb(META, A, [1]))


def test_the_exact_density_against_a_grid():
    spec = bl.normal_normal("y", "g", "se", priors={"nu": 0, "tau": bl.HalfCauchy(2)})
    x, tau = np.linspace(-3, 6, 19), np.geomspace(1e-4, 1e3, 3000)[:, None]
    weights = (
        stats.norm.pdf(A.y, 0, np.hypot(1, tau)).prod(axis=1)
        * (stats.cauchy.pdf(tau / 2) * tau)[:, 0]
    )
    share = tau**2 / (1 + tau**2)
    expected = weights @ stats.norm.pdf(x + 0.1, 2.4 * share, share**0.5) / weights.sum()
    assert exact_density(bl.fit(spec, A, 4, seed=1), 4)(x + 0.1) == approx(expected, rel=2e-3)
    one = bl.fit(bl.beta_binomial("k", "n"), counts([3], [10]), 3)
    assert exact_density(one)(0.4) == approx(stats.beta.pdf(0.4, 4, 8))


def test_the_exact_density_is_smooth_where_the_spread_may_vanish():
    table = estimates([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18])
    spec = bl.normal_normal("y", "g", "se", priors={"nu": bl.Flat(), "tau": bl.HalfCauchy(5)})
    x, tau = np.linspace(-10, 25, 71), np.geomspace(1e-3, 1e3, 3000)[:, None]
    y, precision = table.y.to_numpy(), 1 / (table.se.to_numpy() ** 2 + tau**2)
    total = precision.sum(axis=1, keepdims=True)
    nu = precision @ y[:, None] / total
    weights = stats.norm.pdf(y, nu, precision**-0.5).prod(axis=1)
    weights *= (stats.cauchy.pdf(tau / 5) * tau / total**0.5)[:, 0]
    b = 81 / (81 + tau**2)
    given = stats.norm.pdf(x, b * nu + (1 - b) * y[4], np.sqrt((1 - b) * 81 + b**2 / total))
    expected = weights @ given / weights.sum()
    found = exact_density(bl.fit(spec, table, 4, seed=1), 4)(x)
    assert found == approx(expected, abs=0.03 * expected.max())
