"""Intervals against brute force: grids over η on stairs 3 and 4, and profiles on stairs 1 and 2."""

import numpy as np
import pandas as pd
import pytest
from independent import A, B, counts, estimates
from pytest import approx
from scipy import optimize, special, stats

import bayes_ladder as bl

SCHOOLS = estimates([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18])
SPREAD_OUT = estimates([-30, 4, 5, 9, 41, 12], [8, 0.5, 1, 3, 20, 2])
RATES = counts([1, 9, 20, 4, 0, 7, 3, 11], [20, 30, 45, 40, 12, 70, 5, 50])
ALIKE = counts([10, 11, 9, 10, 12, 8], 50)
UNEVEN = B.drop([1, 6, 7]).assign(y=lambda t: t.y / np.where(t.g == "a", 1, 4))


def grid(*axes):
    return [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]


def mixture(law, log_weights, prob=0.9):
    """The sd and the interval of a mixture, whose members `law(kept)` gives."""
    weights = special.softmax(log_weights)
    kept = weights > 1e-9
    members, weights = law(kept), weights[kept] / weights[kept].sum()
    mean = weights @ members.mean()
    sd = np.sqrt(weights @ (members.var() + (members.mean() - mean) ** 2))
    ends = [
        optimize.brentq(
            lambda x, q=q: weights @ members.cdf(x) - q,
            mean - 40 * sd,
            mean + 40 * sd,
            xtol=1e-5 * sd,
        )
        for q in ((1 - prob) / 2, (1 + prob) / 2)
    ]
    return np.array([sd, *ends])


def quantiles(values, log_weights):
    distinct, place = np.unique(values, return_inverse=True)
    weights = np.bincount(place, special.softmax(log_weights))
    return np.interp([0.05, 0.95], np.cumsum(weights) - weights / 2, distinct)


def agree(row, expected, within=0.02):
    """To a share of the posterior standard deviation."""
    assert row[["sd", "lower", "upper"]].to_numpy(float) == approx(
        expected, abs=within * expected[0]
    )


def normal_grid(table, stair):
    """Nodes in tau, with nu integrated by formula: log weights, and nu's mean and variance."""
    tau = np.median(table.se) * np.exp(np.linspace(-9, 14, 2000))
    precision = 1 / (table.se.to_numpy() ** 2 + tau[:, None] ** 2)
    prior = 0.0 if stair == 3 else 1 / 20**2
    total = precision.sum(axis=1) + prior
    nu = precision @ table.y.to_numpy() / total
    squares = (precision * (table.y.to_numpy() - nu[:, None]) ** 2).sum(axis=1) + prior * nu**2
    likelihood = (np.log(precision).sum(axis=1) - np.log(total) - squares) / 2
    if stair == 3:
        weight = np.log(tau / (np.median(table.se**2) + tau**2))
    else:
        weight = stats.halfcauchy.logpdf(tau, 0, 5)
    return tau, likelihood + weight + np.log(tau), nu, 1 / total


@pytest.mark.parametrize("stair", [3, 4])
@pytest.mark.parametrize(
    ("table", "route"),
    [
        (table, route)
        for table in (SCHOOLS, A, SPREAD_OUT, A[1:])
        for route in ("conjugate", "formula")
    ]
    + [(SCHOOLS, route) for route in ("gaussian", "quadrature", "laplace")],
)
def test_normal_groups_with_known_errors(table, route, stair):
    nu_prior, tau_prior = bl.Normal(0, 20), bl.HalfCauchy(5)
    spec, names = (
        bl.normal_normal("y", "g", "se", priors={"nu": nu_prior, "tau": tau_prior}),
        ["nu", "tau"],
    )
    if route == "formula":
        route, names = "auto", ["Intercept", "1|g_sigma"]
        spec = bl.formula(
            "y ~ 1 + (1 | g)", se="se", priors=dict(zip(names, (nu_prior, tau_prior)))
        )
    fit = bl.fit(spec, table, stair, marginal=route, seed=1)
    tau, logs, nu, doubt = normal_grid(table, stair)
    within = 0.02 if fit.route in ("conjugate", "gaussian") else 0.06
    for (y, se), (_, row) in zip(table[["y", "se"]].to_numpy(), fit.groups().iterrows()):
        b = se**2 / (se**2 + tau**2)
        mean, sd = b * nu + (1 - b) * y, np.sqrt((1 - b) * se**2 + b**2 * doubt)
        agree(row, mixture(lambda at, mean=mean, sd=sd: stats.norm(mean[at], sd[at]), logs), within)
    summary = fit.summary()
    expected = mixture(lambda at: stats.norm(nu[at], doubt[at] ** 0.5), logs)[1:]
    assert summary.loc[names[0], ["lower", "upper"]].tolist() == approx(
        expected, abs=0.01 * np.ptp(expected)
    )
    lower, upper = quantiles(tau, logs)
    at_zero = summary.estimate[names[1]] == 0
    assert summary.loc[names[1], ["lower", "upper"]].tolist() == approx(
        [0 if at_zero else lower, upper], rel=0.03
    )
    new = fit.predict({"g": [99]}, target="mean").iloc[0]
    expected = mixture(lambda at: stats.norm(nu[at], np.sqrt(doubt + tau**2)[at]), logs)[1:]
    assert [new.lower, new.upper] == approx(expected, abs=within * np.ptp(expected))


@pytest.mark.parametrize("prob", [0.5, 0.999])
def test_far_quantiles_of_a_group(prob):
    tau, logs, nu, doubt = normal_grid(SCHOOLS, 3)
    b = 15**2 / (15**2 + tau**2)
    mean, sd = b * nu + (1 - b) * 28, np.sqrt((1 - b) * 15**2 + b**2 * doubt)
    found = bl.fit(bl.normal_normal("y", "g", "se"), SCHOOLS, 3).groups(prob=prob).iloc[0]
    agree(found, mixture(lambda at: stats.norm(mean[at], sd[at]), logs, prob), 0.04)


@pytest.mark.parametrize("form", ["template", "formula"])
def test_normal_groups_with_unknown_noise_on_stair_4(form):
    priors = [bl.Normal(0, 20), bl.HalfNormal(10), bl.HalfNormal(3)]
    if form == "template":
        spec = bl.normal_normal("y", "g", priors=dict(zip(["nu", "tau", "sigma"], priors)))
    else:
        spec = bl.formula(
            "y ~ 1 + (1 | g)", priors=dict(zip(["Intercept", "1|g_sigma", "sigma"], priors))
        )
    fit = bl.fit(spec, UNEVEN, 4)
    tau, sigma = grid(np.geomspace(1e-3, 60, 150), np.geomspace(0.1, 10, 150))
    groups = UNEVEN.groupby("g").y
    means, noise = groups.mean().to_numpy(), sigma[:, None] ** 2 / groups.size().to_numpy()
    precision = 1 / (noise + tau[:, None] ** 2)
    total = precision.sum(axis=1) + 1 / 400
    nu = precision @ means / total
    squares = (precision * (means - nu[:, None]) ** 2).sum(axis=1) + nu**2 / 400
    squares += ((UNEVEN.y - groups.transform("mean")) ** 2).sum() / sigma**2
    logs = (np.log(precision).sum(axis=1) - np.log(total) - squares) / 2 - (
        len(UNEVEN) - 4
    ) * np.log(sigma)
    logs += np.log(tau * sigma) - (tau / 10) ** 2 / 2 - (sigma / 3) ** 2 / 2
    for at, (label, row) in enumerate(fit.groups().iterrows()):
        b = (noise * precision)[:, at]
        mean, variance = b * nu + (1 - b) * means[at], (1 - b) * noise[:, at] + b**2 / total
        agree(row, mixture(lambda i, m=mean, v=variance: stats.norm(m[i], v[i] ** 0.5), logs))
        expected = mixture(
            lambda i, m=mean, v=variance + sigma**2: stats.norm(m[i], v[i] ** 0.5), logs
        )
        found = fit.predict({"g": [label]}).iloc[0]
        assert [found.lower, found.upper] == approx(expected[1:], abs=0.02 * expected[0])
    found = fit.summary().loc["sigma", ["lower", "upper"]].tolist()
    assert found == approx(quantiles(sigma, logs), rel=0.01)


@pytest.mark.parametrize("table", [RATES, ALIKE], ids=["apart", "alike"])
@pytest.mark.parametrize(
    ("stair", "form"), [(3, "template"), (3, "alpha and beta"), (4, "template"), (3, "quadrature")]
)
def test_binomial_groups(table, stair, form):
    priors = {"mean": bl.Beta(2, 3), "concentration": bl.LogNormal(3, 1.5)}
    spec = bl.beta_binomial("k", "n", "g", priors=priors)
    if form == "alpha and beta":
        shapes = (bl.Hyper(name, bl.Exponential(0.1)) for name in "ab")
        spec = bl.Spec(
            bl.Observed("k", bl.Binomial(n=bl.col("n"), p=bl.Param("p", bl.Beta(*shapes), "g")))
        )
    mean, size = grid(special.expit(np.linspace(-6, 4, 160)), np.geomspace(0.02, 1e7, 90))
    a, b = mean * size, (1 - mean) * size
    logs = sum(stats.betabinom.logpmf(k, n, a, b) for k, n in zip(table.k, table.n))
    logs += np.log(mean * (1 - mean))
    if stair == 3:
        logs += np.log(1 / size / (1 / np.median(table.n) + 1 / size))
    else:
        logs += stats.beta.logpdf(mean, 2, 3) + stats.norm.logpdf(np.log(size), 3, 1.5)
    fit = bl.fit(spec, table, stair, marginal=form if form == "quadrature" else "auto", seed=1)
    for at in (0, 2, 4):
        k, n = table.k[at], table.n[at]
        expected = mixture(lambda i, k=k, n=n: stats.beta(a[i] + k, b[i] + n - k), logs)
        agree(fit.groups().iloc[at], expected, 0.06 if form == "quadrature" else 0.02)


@pytest.mark.parametrize("table", [RATES, ALIKE], ids=["apart", "alike"])
@pytest.mark.parametrize("stair", [3, 4])
def test_poisson_groups(table, stair):
    priors = {"mean": bl.Exponential(2), "shape": bl.LogNormal(1, 1.5)}
    fit = bl.fit(bl.gamma_poisson("k", "n", "g", priors=priors), table, stair)
    mean, shape = grid(np.geomspace(0.01, 30, 200), np.geomspace(0.02, 1e7, 90))
    logs = sum(
        stats.nbinom.logpmf(k, shape, shape / (shape + mean * n)) for k, n in zip(table.k, table.n)
    )
    if stair == 3:  # flat in the log of the mean
        noise = 1 / (np.median(table.n) * float(fit.point["mean"]))
        logs += np.log(1 / shape / (noise + 1 / shape))
    else:
        logs += np.log(mean) - 2 * mean + stats.norm.logpdf(np.log(shape), 1, 1.5)
    for at in (0, 2, 4):
        a, b = shape + table.k[at], shape / mean + table.n[at]
        agree(
            fit.groups().iloc[at],
            mixture(lambda i, a=a, b=b: stats.gamma(a[i], scale=1 / b[i]), logs),
        )


def test_logistic_groups_on_stair_4():
    priors = {"Intercept": bl.Normal(0, 2), "1|g_sigma": bl.HalfNormal(1.5)}
    fit = bl.fit(bl.formula("k ~ 1 + (1 | g)", "binomial", "n", priors=priors), RATES, 4, seed=1)
    centre, spread = grid(np.linspace(-5, 2, 50), np.linspace(0.03, 5, 84))
    logit = np.linspace(-12, 6, 901)
    population = stats.norm.pdf(logit, centre[:, None], spread[:, None])
    own = stats.binom.pmf(np.c_[RATES.k], np.c_[RATES.n], special.expit(logit))
    each = population @ own.T
    weights = special.softmax(np.log(each).sum(axis=1) - centre**2 / 8 - (spread / 1.5) ** 2 / 2)
    for at, (_, row) in enumerate(fit.groups().iterrows()):
        density, rate = weights / each[:, at] @ population * own[at], special.expit(logit)
        sd = np.sqrt(np.cov(rate, aweights=density, ddof=0))
        agree(row, np.append(sd, quantiles(rate, np.log(density + 1e-300))), 0.06)


def profile_interval(height, top, lowest, highest, prob=0.9):
    level = height(top) - stats.chi2.ppf(prob, 1) / 2
    return [
        end if height(end) >= level else optimize.brentq(lambda x: height(x) - level, top, end)
        for end in (lowest, highest)
    ]


@pytest.mark.parametrize("form", ["template", "formula", "prior"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_profiles_of_rates(form, family):
    table, is_binomial = counts([0, 1, 9, 12], [15, 6, 30, 12]), family == "binomial"
    prior = stats.beta(2, 5) if is_binomial else stats.gamma(2, scale=1 / 5)
    template, declared = (
        (bl.beta_binomial, bl.Beta) if is_binomial else (bl.gamma_poisson, bl.Gamma)
    )
    spec = template("k", "n", "g", priors={"theta": declared(2, 5)})
    if form == "formula":
        spec = bl.formula(
            "k ~ 1 + (1 | g)", family, **{"trials" if is_binomial else "exposure": "n"}
        )
    fit = bl.fit(spec, table, 2 if form == "prior" else 1)
    for (k, n, _), (_, row) in zip(table.to_numpy(), fit.groups(prob=0.95).iterrows()):

        def height(p, k=k, n=n):
            own = stats.binom.logpmf(k, n, p) if is_binomial else stats.poisson.logpmf(k, n * p)
            return max(own + (prior.logpdf(p) if form == "prior" else 0), -1e9)

        expected = profile_interval(height, row.estimate, 0, 1 if is_binomial else 9, 0.95)
        assert [row.lower, row.upper] == approx(expected, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("spec", [bl.normal_normal("y", "g"), bl.formula("y ~ 1 + (1 | g)")])
def test_profiles_of_means_let_sigma_move(spec):
    fit, groups = bl.fit(spec, UNEVEN, 1), UNEVEN.groupby("g").y
    rows, squares = len(UNEVEN), ((UNEVEN.y - groups.transform("mean")) ** 2).sum()
    half = np.sqrt(squares * np.expm1(stats.chi2.ppf(0.9, 1) / rows) / groups.size()).to_numpy()
    expected = groups.mean().to_numpy()[:, None] + np.outer(half, [-1, 1])
    assert fit.groups()[["lower", "upper"]].to_numpy() == approx(expected, abs=1e-3)
    expected = profile_interval(
        lambda s: -rows * np.log(s) - squares / s**2 / 2, (squares / rows) ** 0.5, 0.01, 99
    )
    assert fit.summary().loc["sigma", ["lower", "upper"]].tolist() == approx(expected, rel=1e-4)


@pytest.mark.parametrize("stair", [1, 2])
def test_profile_of_a_logistic_slope(stair):
    table = pd.DataFrame({"k": [0, 1, 3, 5], "n": 5, "x": [-0.86, -0.3, -0.05, 0.73]})
    priors = {"Intercept": bl.Normal(0, 3), "x": bl.Normal(0, 10)}
    found = (
        bl.fit(bl.formula("k ~ x", "binomial", "n", priors=priors), table, stair).summary().loc["x"]
    )

    def height(slope):
        def loss(a):
            logit = a + slope * table.x
            penalty = (stair == 2) * (a**2 / 18 + slope**2 / 200)
            return penalty - (table.k * logit - 5 * np.logaddexp(0, logit)).sum()

        return -optimize.minimize_scalar(loss).fun

    assert [found.lower, found.upper] == approx(
        profile_interval(height, found.estimate, -9, 99), rel=1e-4
    )
