"""Hard cases of optimisation and arithmetic, each with neighbours of the same kind."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from independent import (
    A,
    B,
    beta_binomial_mp,
    climb_to_top,
    counts,
    estimates,
    gamma_poisson_mp,
    logit_normal_evidence,
    normal_optimum,
)
from pytest import approx
from scipy import stats

import bayes_ladder as bl

ROUTES = ["conjugate", "gaussian", "quadrature", "laplace"]
META = bl.normal_normal("y", "g", "se")
RATES = bl.beta_binomial("k", "n", "g")
EVENTS = bl.gamma_poisson("k", "n", "g")
LOGIT = bl.formula("k ~ 1 + (1 | g)", "binomial", trials="n")


def non_centred():
    nu, tau = bl.Hyper("nu", bl.Normal(0, 10)), bl.Hyper("tau", bl.HalfNormal(5))
    z = bl.Param("z", bl.Normal(0, 1), by="g")
    return bl.Spec(bl.Observed("y", bl.Normal(mu=nu + tau * z, sigma=bl.col("se"))))


# Each way to write the normal model with known errors: the spec, its route and its spread's name.
NORMAL = {
    **{route: (META, route, "tau") for route in ROUTES},
    "formula": (bl.formula("y ~ 1 + (1 | g)", se="se"), "auto", "1|g_sigma"),
    "non-centred": (non_centred(), "auto", "tau"),
}


@pytest.fixture(params=NORMAL)
def normal(request):
    spec, route, spread = NORMAL[request.param]

    def fit(table):
        result = bl.fit(spec, table, 3, marginal=route, seed=1)
        return result, float(result.point[spread])

    return fit


def test_empirical_bayes_integrates_theta(normal):
    fit, tau = normal(A)
    assert tau == approx(1.371, abs=5e-4)
    assert fit.predict(A, target="mean", plug_in=True)["mean"].max() == approx(1.567, abs=5e-4)


@pytest.mark.parametrize("route", ["auto", "quadrature"])
@pytest.mark.parametrize(("k", "n", "a", "b"), [(1, 6, 2, 2), (9, 11, 1.5, 7), (1, 10**6, 3, 2)])
def test_modes_have_no_jacobian(route, k, n, a, b):
    spec = bl.beta_binomial("k", "n", priors={"theta": bl.Beta(a, b)})
    found = [float(bl.fit(spec, counts([k], [n]), s, marginal=route).point.theta) for s in (1, 2)]
    assert found == approx([k / n, (k + a - 1) / (n + a + b - 2)], rel=1e-7)


@pytest.mark.parametrize(
    ("prior", "mode"),
    [(bl.Kumaraswamy(2, 1), 2 / 7), (bl.Uniform(0.1, 0.9), 1 / 6), (bl.Uniform(0.3, 0.9), 0.3)],
)
def test_modes_have_no_jacobian_without_a_conjugate_pair(prior, mode):
    spec = bl.Spec(bl.Observed("k", bl.Binomial(n=bl.col("n"), p=bl.Param("p", prior))))
    assert float(bl.fit(spec, counts([1], [6]), 2).point.p) == approx(mode, rel=1e-6)


def test_stair_4_has_no_jacobian_on_the_spread():
    spec = bl.normal_normal("y", "g", "se", priors={"nu": 0, "tau": bl.LogNormal(0, 1)})
    top, _ = climb_to_top(
        lambda t: (
            stats.norm.logpdf(A.y, 0, np.hypot(1, t[0])).sum() + stats.lognorm.logpdf(t[0], 1)
        ),
        [1.0],
    )
    for route in ROUTES:
        assert float(bl.fit(spec, A, 4, marginal=route).point.tau) == approx(top[0], rel=1e-5)


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_a_gradient_that_is_nan_everywhere_is_an_error(stair):
    a = bl.Hyper("a", bl.Normal(0, 5))
    mean = bl.apply(lambda x: x + pt.sqrt(pt.maximum(-1 - x * x, 0)), a)  # the slope is 0 / 0
    theta = bl.Param("theta", bl.Normal(0, 1), by="g")
    spec = bl.Spec(bl.Observed("y", bl.Normal(mu=mean + theta, sigma=1)))
    with pytest.raises(bl.FitError):
        bl.fit(spec, B, stair)


@pytest.mark.parametrize(
    ("spec", "route", "stair"),
    [
        (RATES, "conjugate", 3),
        (RATES, "conjugate", 4),
        (LOGIT, "quadrature", 3),
        (LOGIT, "laplace", 3),
        (LOGIT, "auto", 1),
        (LOGIT, "auto", 2),
    ],
)
def test_one_iteration_is_an_error(spec, route, stair):
    table = counts([1, 2, 30, 4, 190, 7], [40, 9, 33, 400, 200, 21])
    with pytest.raises(bl.FitError, match="max_iterations"):
        bl.fit(spec, table, stair, marginal=route, max_iterations=1)


def test_a_local_optimum_is_passed_over(normal):
    fit, tau = normal(estimates([0, 3, -3, 3, -3], [0.01, 1, 1, 1, 1]))
    assert (tau, fit.log_evidence) == approx((2.44, -11.95), abs=5e-3)


@pytest.mark.parametrize(
    ("y", "se"),
    [
        ([0, 2.2, -2.2, 2.2, -2.2], [0.01, 1, 1, 1, 1]),  # the boundary wins narrowly
        ([0, 2.5, -2.5, 2.5, -2.5], [0.01, 1, 1, 1, 1]),  # and here loses narrowly
        ([5, 5.001, 900, -700, 1100, -850], [1e-4, 1e-4, 100, 100, 100, 100]),
        ([0, 0.05, -0.05, 0.04, 30, -30], [0.01, 0.01, 0.01, 0.01, 10, 10]),
        ([7, 0, 1, -1, 0.5, -0.5, 0.2], [0.001, 2, 2, 2, 2, 2, 2]),
    ],
)
def test_the_highest_of_several_optima_is_found(normal, y, se):
    _, expected, evidence = normal_optimum(y, se)
    fit, tau = normal(estimates(y, se))
    assert fit.log_evidence == approx(evidence, abs=1e-5)
    assert tau == approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("route", "groups"),
    [("conjugate", 500_000), ("gaussian", 100_000), ("quadrature", 5000), ("laplace", 20_000)],
)
@pytest.mark.parametrize("tau", [0.1, 0.01])
def test_a_weak_signal_in_very_many_groups(route, groups, tau):
    y = stats.zscore(np.random.default_rng(0).normal(size=groups)) * np.hypot(1, tau) + 3
    fit = bl.fit(META, estimates(y, 1.0), 3, marginal=route)
    assert (float(fit.point.nu), float(fit.point.tau)) == approx((3, tau), rel=1e-3)


@pytest.mark.parametrize(
    ("y", "se"), [([0.9, 1, 1.1, 1.05, 0.95], 0.5), ([4.0] * 6, 2.0), ([-1, 1, -1, 1], 1.001)]
)
def test_zero_spread_is_exact_and_intervals_stay_wide(normal, y, se):
    table = estimates(y, se)
    fit, tau = normal(table)
    assert (tau, fit.status) == (0, "boundary")
    assert fit.log_evidence == approx(normal_optimum(y, se)[2], abs=1e-8)
    spread = fit.summary().iloc[-1]
    assert spread.lower == 0 and 0.3 * se < spread.upper < 5 * se
    assert "pool" in " ".join(fit.notes)
    means = fit.predict(table, target="mean")
    assert (means.upper - means.lower > 2 * 1.645 * se / len(y) ** 0.5).all()


@pytest.mark.parametrize("route", ["conjugate", "quadrature", "laplace"])
@pytest.mark.parametrize(
    ("spec", "name", "k", "n"),
    [
        (RATES, "concentration", 10, 50),
        (RATES, "concentration", 1, 10**5),
        (EVENTS, "shape", 6, 3),
        (EVENTS, "shape", 4000, 0.01),
    ],
)
def test_complete_pooling_is_infinite_concentration(route, spec, name, k, n):
    fit = bl.fit(spec, counts([k] * 8, n), 3, marginal=route)
    pooled = stats.binom.logpmf(k, n, k / n) if spec is RATES else stats.poisson.logpmf(k, k)
    assert (float(fit.point[name]), fit.status) == (np.inf, "boundary")
    assert fit.log_evidence == approx(8 * pooled, abs=1e-5)
    groups = fit.groups()
    assert groups.estimate.to_numpy() == approx(k / n, rel=1e-5)
    assert (groups.lower < 0.995 * k / n).all() and (groups.upper > 1.005 * k / n).all()


@pytest.mark.parametrize(
    "spec", [LOGIT, bl.formula("k ~ 1 + (1 | g)", "poisson", exposure="n")], ids=["logit", "log"]
)
@pytest.mark.parametrize("route", ["quadrature", "laplace"])
def test_complete_pooling_in_a_formula(spec, route):
    fit = bl.fit(spec, counts([10] * 8, 50), 3, marginal=route)
    assert (float(fit.point["1|g_sigma"]), fit.status) == (0, "boundary")
    assert fit.groups().estimate.to_numpy() == approx(0.2, rel=1e-6)


def test_the_pinned_value_without_cancellation():
    spec = bl.beta_binomial("k", "n", "g", priors={"mean": 0.2, "concentration": 1e15})
    assert bl.fit(spec, counts([10], [50]), 3).log_evidence == approx(-1.967407, abs=1e-6)


@pytest.mark.parametrize("size", [1e4, 1e9, 1e12, 1e15, 1e30])
@pytest.mark.parametrize("route", ["conjugate", "quadrature", "laplace"])
def test_marginals_do_not_cancel(size, route):
    table = counts([10, 7], [50, 60])
    for spec, exact in [
        (
            bl.beta_binomial("k", "n", "g", priors={"mean": 0.2, "concentration": size}),
            beta_binomial_mp,
        ),
        (bl.gamma_poisson("k", "n", "g", priors={"mean": 0.2, "shape": size}), gamma_poisson_mp),
    ]:
        with mp.workdps(80):
            expected = float(exact(10, 50, 0.2, size) + exact(7, 60, 0.2, size))
        found = bl.fit(spec, table, 3, marginal=route).log_evidence
        assert found == approx(expected, abs=1e-3 if route == "laplace" else 1e-6)


@pytest.mark.parametrize("size", [1e4, 1e12, 1e15])
def test_overdispersed_likelihoods_do_not_cancel(size):
    mean, n = bl.Hyper("mean", bl.Uniform(0, 1)), bl.col("n")
    for likelihood, exact in [
        (bl.BetaBinomial(alpha=mean * size, beta=(1 - mean) * size, n=n), beta_binomial_mp),
        (bl.NegativeBinomial(mu=mean * n, alpha=size), gamma_poisson_mp),
    ]:
        fit = bl.fit(bl.Spec(bl.Observed("k", likelihood)), counts([10], [50]), 1)
        with mp.workdps(80):
            assert fit.log_likelihood == approx(float(exact(10, 50, 0.2, size)), abs=1e-6)
        assert (float(fit.point["mean"]), fit.status) == (approx(0.2, rel=1e-3), "converged")


def test_tiny_binary_groups_get_the_true_integral():
    table = counts(np.repeat([0, 1, 2], [45, 10, 45]), 2)
    fit = bl.fit(LOGIT, table, 3)
    assert (float(fit.point["1|g_sigma"]), fit.log_evidence) == approx((7.77, -94.89), abs=5e-3)
    with pytest.warns(bl.LadderWarning, match="unreliable"):
        rough = bl.fit(LOGIT, table, 3, marginal="laplace")
    assert (float(rough.point["1|g_sigma"]), rough.log_evidence) == approx(
        (4.65, -103.01), abs=6e-3
    )


@pytest.mark.parametrize("repeats", [(70, 4, 26), (49, 2, 49), (80, 6, 4, 10), (150, 30, 15, 5)])
def test_other_tiny_binary_groups(repeats):
    k, n = np.arange(len(repeats)), len(repeats) - 1
    top, evidence = climb_to_top(
        lambda x: logit_normal_evidence(k, n + 0 * k, repeats, *x), [0.1, 3.0]
    )
    fit = bl.fit(LOGIT, counts(np.repeat(k, repeats), n), 3)
    assert fit.log_evidence == approx(evidence, abs=1e-3)
    assert float(fit.point["1|g_sigma"]) == approx(abs(top[1]), rel=2e-3)


UNITS = [(1e-8, 0.0), (1e8, 0.0), (1.0, 1e9), (-1e-30, 0.0), (1e30, 0.0)]
NUMBERS = ["estimate", "lower", "upper"]
GROUPED = {"template": bl.normal_normal("y", "g"), "formula": bl.formula("y ~ 1 + (1 | g)")}


def in_old_units(frame, scale, shift):
    values = (frame[NUMBERS].to_numpy() - shift) / scale
    return values if scale > 0 else values[:, [0, 2, 1]]


@pytest.mark.parametrize(
    ("form", "stair", "route"),
    [(form, stair, "auto") for form in GROUPED for stair in (1, 2, 3, 4)]
    + [("template", 3, route) for route in ROUTES[1:]],
)
def test_units(form, stair, route):
    base = bl.fit(GROUPED[form], B, stair, marginal=route, seed=1)
    for scale, shift in UNITS if route == "auto" else UNITS[:3]:
        fit = bl.fit(GROUPED[form], B.assign(y=B.y * scale + shift), stair, marginal=route, seed=1)
        assert fit.status == base.status
        found, expected = (
            in_old_units(fit.groups(), scale, shift),
            base.groups()[NUMBERS].to_numpy(),
        )
        assert found[:, 0] == approx(expected[:, 0], abs=1e-4), (scale, shift)
        assert found == approx(expected, abs=0.01 if route in ("auto", "gaussian") else 0.1)
        assert float(fit.point.sigma) == approx(
            abs(scale) * float(base.point.sigma), rel=1e-4, abs=0
        )


@pytest.mark.parametrize(("scale", "shift"), UNITS[:3])
def test_units_on_stair_5(scale, shift):
    # Stair 4 averages over the same posterior, without Monte Carlo error.
    expected = bl.fit(GROUPED["template"], B, 4).groups()[NUMBERS].to_numpy()
    fit = bl.fit(GROUPED["template"], B.assign(y=B.y * scale + shift), 5, seed=1)
    assert fit.status == "converged"
    assert in_old_units(fit.groups(), scale, shift) == approx(expected, abs=0.06)


@pytest.mark.parametrize(
    ("family", "stair"),
    [*(("normal", s) for s in range(1, 6)), *(("poisson", s) for s in (1, 2, 3))],
)
def test_epoch_seconds_as_a_covariate(stair, family):
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"g": np.repeat(range(8), 6), "t": np.tile(np.arange(6.0), 8)})
    table["y"] = rng.poisson(np.exp(2 + 0.1 * table.t + rng.normal(0, 0.5, 8)[table.g]))
    spec = bl.formula("y ~ t + (1 | g)", family)
    base = bl.fit(spec, table, min(stair, 4))
    fit = bl.fit(spec, table.assign(t=1.7e9 + 60 * table.t), stair, seed=1)
    slope, expected = fit.summary().loc["t", NUMBERS] * 60, base.summary().loc["t"]
    slack = expected.sd * (0.3 if stair == 5 else 0.02)
    assert slope.to_numpy() == approx(expected[NUMBERS].to_numpy(), abs=slack)
    if stair < 5:
        assert fit.groups()[NUMBERS].to_numpy() == approx(
            base.groups()[NUMBERS].to_numpy(), rel=5e-3
        )


@pytest.mark.parametrize("seed", range(4))
def test_a_start_far_out_in_the_priors_tail_does_not_end_on_the_opposite_edge(seed):
    """Counts with too little dispersion put the start at a shape of about a million."""
    from scipy import optimize, stats

    exposure = np.abs(np.random.default_rng(seed).normal(1.5, 0.7, 120)) + 0.1
    table = pd.DataFrame({"g": np.arange(120) % 20, "y": (exposure - 0.1).round(), "e": exposure})
    shape, rate = bl.Hyper("a", bl.HalfNormal(5)), bl.Hyper("b", bl.HalfNormal(5))
    theta = bl.Param("r", bl.Gamma(shape, rate), by="g")
    fit = bl.fit(bl.Spec(bl.Observed("y", bl.Poisson(theta * bl.col("e")))), table, 4)
    sums = table.groupby("g").sum()

    def loss(x):
        evidence = stats.nbinom.logpmf(sums.y, x[0], x[1] / (x[1] + sums.e)).sum()
        return (x**2).sum() / 50 - evidence

    expected = optimize.minimize(loss, [5.0, 5.0], bounds=[(0.1, 50)] * 2, tol=1e-12).x
    assert fit.status == "converged"
    assert [float(fit.point["a"]), float(fit.point["b"])] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("stair", [3, 4])
@pytest.mark.parametrize(("spread", "expected"), [(5.0, 2.0), (0.0, 1.0)])
def test_a_spread_beyond_its_priors_range_ends_on_that_bound(stair, spread, expected):
    rng, g = np.random.default_rng(0), np.repeat(range(8), 9)
    table = {"g": g, "y": rng.normal(0, spread, 8)[g] + rng.normal(size=72)}
    level = bl.Param("a", bl.Normal(0, bl.Hyper("tau", bl.Uniform(1, 2))), by="g")
    noise = bl.Hyper("sigma", bl.HalfNormal(3))
    fit = bl.fit(bl.Spec(bl.Observed("y", bl.Normal(level, noise))), table, stair)
    assert (fit.status, float(fit.point["tau"])) == ("boundary", expected)


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_a_flat_prior_on_a_half_line_bounds_the_typed_intercept(stair):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 72)
    table = {"x": x, "y": 3 * x - 5 + rng.normal(size=72)}
    spec = bl.formula("y ~ x", priors={"Intercept": bl.HalfFlat(), "x": bl.Flat()})
    point = bl.fit(spec, table, stair).point
    assert float(point["Intercept"]) == 0
    assert float(point["x"]) == pytest.approx(x @ table["y"] / (x @ x), rel=1e-4)


def test_stair_three_has_intervals_under_a_mixture_prior():
    prior = bl.NormalMixture([0.5, 0.5], [0, bl.Hyper("far", bl.Normal(0, 10))], [1, 1])
    spec = bl.Spec(bl.Observed("y", bl.Normal(bl.Param("t", prior, "g"), 1)))
    y = np.random.default_rng(0).normal(np.tile([0, 9.0], 20), 2**0.5)
    row = bl.fit(spec, {"g": range(40), "y": y}, 3).summary().loc["far"]
    assert [row.estimate, row.sd] == pytest.approx([y[1::2].mean(), 0.1**0.5], rel=0.03)
