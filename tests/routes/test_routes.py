"""Every route against answers found without it: value, gradient and θ given η."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import integrate, optimize, special, stats

import bayes_ladder as bl
from bayes_ladder.model.bound import bind
from bayes_ladder.routes.choose import Routes
from bayes_ladder.routes.route import Coefficients

RNG = np.random.default_rng(3)
G = RNG.integers(0, 9, 70)
TABLE = pd.DataFrame(
    {"g": G, "a": G // 3, "h": RNG.integers(0, 5, 70), "x": RNG.normal(2, 1, 70),
     "z": RNG.normal(size=70), "c": RNG.choice(list("pqr"), 70), "n": RNG.integers(1, 9, 70),
     "se": RNG.uniform(0.5, 2, 70), "u": np.linspace(-1, 1, 9)[G]}
)  # fmt: skip
EFFECT = RNG.normal(size=9)[G]
TABLE["y"] = 1 + EFFECT + TABLE.x * RNG.normal(0.5, 0.5, 9)[G] + RNG.normal(size=70)
TABLE["k"] = RNG.binomial(TABLE.n, special.expit(EFFECT))
TABLE["w"] = RNG.gamma(3, np.exp(EFFECT / 2))


def route_of(spec, name="auto", table=TABLE):
    return Routes(bind(spec, table)).get(name)


def somewhere(route):
    """A point that is neither the start nor the optimum."""
    eta = route.guide.starts()[0].copy()
    for place, part in enumerate(route.bound.layout.eta):
        lower, upper = route.bound.spec.supports[part.name]
        step = 0.1 + 0.07 * place
        eta[place] = np.clip(
            eta[place] + step
            if lower == -np.inf or lower == -1
            else min(eta[place], 20) * (1 + step),
            lower + 0.2,
            upper - 0.2,
        )
    return eta


def hand(prior, likelihood, column="y", by="g"):
    return bl.Spec(bl.Observed(column, likelihood(bl.Param("theta", prior, by=by))))


NU, TAU = bl.Hyper("nu", bl.Normal(0, 5)), bl.Hyper("tau", bl.HalfNormal(2))
SIGMA, A, B = (bl.Hyper(name, bl.HalfNormal(3)) for name in ("sigma", "a", "b"))
REGION = bl.Param("region", bl.Normal(NU + bl.Hyper("slope", bl.Normal(0, 1)), A), by="a")
NOISE = bl.Param("noise", bl.LogNormal(bl.Hyper("m", bl.Normal(0, 1)), A), by="g")


def normal(theta):
    return bl.Normal(theta, SIGMA)


def binomial(theta):
    return bl.Binomial(bl.col("n"), theta)


def poisson(theta):
    return bl.Poisson(theta * bl.col("n"))


MODELS = {
    "normal": (bl.normal_normal("y", "g"), "conjugate"),
    "known errors": (bl.normal_normal("y", "g", "se"), "conjugate"),
    "precision": (
        hand(bl.Normal(NU, tau=A), lambda t: bl.Normal(t, SIGMA * bl.col("se"))),
        "conjugate",
    ),
    "applied": (hand(bl.Normal(NU, bl.apply(pt.sqrt, A)), normal), "conjugate"),
    "binomial": (bl.beta_binomial("k", "n", "g"), "conjugate"),
    "two shapes": (hand(bl.Beta(A, B), binomial, "k"), "conjugate"),
    "poisson": (bl.gamma_poisson("k", "n", "g"), "conjugate"),
    "shape and rate": (hand(bl.Gamma(A, B), poisson, "k"), "conjugate"),
    "slopes": (bl.formula("y ~ x + c + (x | g)"), "gaussian"),
    "three slopes": (bl.formula("y ~ x + (x + z | g)", reml=True), "gaussian"),
    "category slopes": (bl.formula("y ~ c + (0 + c | g)"), "gaussian"),
    "nested": (bl.formula("y ~ x + (1 | a/g)", se="se"), "gaussian"),
    "crossed": (bl.formula("y ~ x + (x || g) + (1 | h) + (1 | a)"), "gaussian"),
    "param of param": (hand(bl.Normal(REGION + B * bl.col("u"), TAU), normal), "gaussian"),
    "non-centred": (hand(bl.Normal(0, 1), lambda z: normal(NU + TAU * z)), "gaussian"),
    "logistic": (bl.formula("k ~ x + (1 | g)", "binomial", trials="n"), "quadrature"),
    "logistic slopes": (bl.formula("k ~ z + (z | g)", "binomial", trials="n"), "quadrature"),
    "negative binomial": (
        bl.formula("k ~ z + (1 | g)", "negative_binomial", exposure="n"),
        "quadrature",
    ),
    "student rows": (bl.formula("y ~ z + (1 | g)", "student_t"), "quadrature"),
    "student groups": (hand(bl.StudentT(3, NU, TAU), normal), "quadrature"),
    "laplace groups": (hand(bl.Laplace(NU, TAU), normal), "quadrature"),
    "log-normal rates": (hand(bl.LogNormal(NU, TAU), poisson, "k"), "quadrature"),
    "mixture": (hand(bl.NormalMixture([0.7, 0.3], [NU, 4], [TAU, 0.5]), normal), "quadrature"),
    "pooled noise": (hand(bl.Normal(NU, TAU), lambda t: bl.Normal(t, NOISE)), "quadrature"),
    "crossed counts": (bl.formula("k ~ x + (1 | g) + (1 | h)", "poisson"), "laplace"),
    "nested gamma": (bl.formula("w ~ x + (1 | a/g)", "gamma"), "laplace"),
    "flat coefficients": (bl.formula("k ~ x + (z | g)", "poisson", reml=True), "laplace"),
}


@pytest.mark.parametrize("name", MODELS)
def test_route_is_found_from_structure_and_its_gradient_is_right(name):
    spec, expected = MODELS[name]
    route = route_of(spec)
    assert route.name == expected
    eta = somewhere(route)
    gradient = route.evaluate(eta)[1].copy()
    steps = 1e-4 * np.eye(len(eta))
    numeric = [(route.evaluate(eta + h)[0] - route.evaluate(eta - h)[0]) / 2e-4 for h in steps]
    np.testing.assert_allclose(gradient, numeric, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    "name", [n for n, (_, route) in MODELS.items() if route in ("conjugate", "gaussian")]
)
def test_numerical_routes_agree_with_exact_ones(name):
    exact = route_of(MODELS[name][0])
    eta, is_normal = somewhere(exact), exact.bound.likelihoods[0].name == "Normal"
    others = ["quadrature"] * (exact.name == "conjugate") + ["gaussian", "laplace"] * is_normal
    value, gradient = exact.evaluate(eta)
    for other in others:
        route = route_of(MODELS[name][0], other)
        assert route.evaluate(eta)[0] == pytest.approx(value, abs=1e-6)
        np.testing.assert_allclose(route.evaluate(eta)[1], gradient, rtol=1e-4, atol=1e-5)
        if is_normal:
            np.testing.assert_allclose(route.theta.centre(eta), exact.theta.centre(eta), atol=1e-6)


@pytest.mark.parametrize("name", ["normal", "binomial", "poisson", "shape and rate"])
def test_forced_routes_reach_the_closed_form_optimum(name):
    spec = MODELS[name][0]
    exact = bl.fit(spec, TABLE, 3)
    for marginal in ["quadrature"] + ["gaussian", "laplace"] * (name == "normal"):
        forced = bl.fit(spec, TABLE, 3, marginal)
        assert (forced.route, forced.status) == (marginal, "converged")
        assert forced.log_evidence == pytest.approx(exact.log_evidence, abs=1e-6)
        np.testing.assert_allclose(forced.eta, exact.eta, rtol=1e-4)


def test_gaussian_route_equals_dense_algebra():
    fit = bl.fit(bl.formula("y ~ x + (x | g) + (1 | h)"), TABLE, 3)
    point, x = fit.point, TABLE.x.to_numpy()
    spreads = np.array([point["1|g_sigma"], point["x|g_sigma"]])
    within = np.kron(np.outer(spreads, spreads) * point["g_corr"].values, np.eye(9))
    member = np.eye(9)[TABLE.g]
    z, other = np.hstack([member, member * x[:, None]]), np.eye(5)[TABLE.h]
    cov = (
        z @ within @ z.T
        + float(point["1|h_sigma"]) ** 2 * other @ other.T
        + float(point.sigma) ** 2 * np.eye(70)
    )
    residual = TABLE.y - float(point.Intercept) - float(point.x) * x
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(residual))
    gain = within @ z.T @ np.linalg.inv(cov)
    slopes = fit.groups("x|g", plug_in=True)
    np.testing.assert_allclose(slopes.estimate, float(point.x) + (gain @ residual)[9:])
    np.testing.assert_allclose(slopes.sd**2, np.diag(within - gain @ z @ within)[9:], rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("student groups", lambda t, nu, tau: stats.t.pdf(t, 3, nu, tau)),
        ("laplace groups", lambda t, nu, tau: stats.laplace.pdf(t, nu, tau)),
        (
            "mixture",
            lambda t, nu, tau: 0.7 * stats.norm.pdf(t, nu, tau) + 0.3 * stats.norm.pdf(t, 4, 0.5),
        ),
    ],
)
def test_quadrature_equals_brute_force(name, prior):
    fit = bl.fit(MODELS[name][0], TABLE, 3)
    point, grid = fit.point, np.linspace(-15, 20, 70_001)
    evidence, groups = 0.0, fit.groups(plug_in=True)
    for label, rows in TABLE.groupby("g"):
        density = stats.norm.pdf(rows.y.to_numpy()[:, None], grid, float(point.sigma)).prod(axis=0)
        density *= prior(grid, float(point.nu), float(point.tau))
        cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
        evidence += np.log(cdf[-1])
        ends = np.interp([0.05, 0.95], cdf / cdf[-1], grid)
        np.testing.assert_allclose(groups.loc[label, ["lower", "upper"]], ends, atol=0.01)
        if name == "student groups":  # the others take their modes otherwise; see docs/limits.md
            assert groups.estimate[label] == pytest.approx(grid[density.argmax()], abs=0.002)
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-5)


def test_a_spike_beside_a_slab_equals_its_closed_form():
    rng = np.random.default_rng(2)
    y = rng.normal(size=200) + (rng.random(200) < 0.2) * rng.normal(0, 5, 200)
    share = bl.Hyper("share", bl.Beta(2, 2))
    prior = bl.NormalMixture([1 - share, share], 0, [1e-6, TAU])
    fit = bl.fit(hand(prior, lambda theta: bl.Normal(theta, 1)), {"g": range(200), "y": y}, 3)

    def parts(share, tau):
        return (1 - share) * stats.norm.pdf(y), share * stats.norm.pdf(y, 0, np.hypot(1, tau))

    best = optimize.minimize(
        lambda x: -np.log(sum(parts(*x))).sum(), [0.3, 3], method="Nelder-Mead", tol=1e-9
    )
    assert fit.log_evidence == pytest.approx(-best.fun, abs=1e-6)
    assert [fit.point.share, fit.point.tau] == pytest.approx(best.x, rel=1e-4)
    (spike, slab), kept = parts(*best.x), best.x[1] ** 2 / (1 + best.x[1] ** 2)
    chance = slab / (spike + slab)
    sd = np.sqrt(chance * (kept + (kept * y) ** 2) - (chance * kept * y) ** 2)
    np.testing.assert_allclose(fit.groups(plug_in=True).sd, sd, atol=0.04)


def by_name(route, eta):
    return {
        part.name: x for part, x in zip(route.bound.layout.eta, route.bound.coordinates.typed(eta))
    }


def test_two_dimensional_quadrature_equals_brute_force():
    route = route_of(MODELS["logistic slopes"][0])
    eta = somewhere(route)
    at = by_name(route, eta)
    spreads, rho = np.array([at["1|g_sigma"], at["z|g_sigma"]]), at["g_corr"]
    axis = np.linspace(-7, 7, 141)
    scores = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    effects = np.linalg.cholesky(np.outer(spreads, spreads) * [[1, rho], [rho, 1]]) @ scores
    total = 0.0
    for _, rows in TABLE.groupby("g"):
        k, n, z = (rows[name].to_numpy()[:, None] for name in "knz")
        chance = special.expit(at["Intercept"] + effects[0] + (at["z"] + effects[1]) * z)
        total += np.log(
            stats.binom.pmf(k, n, chance).prod(axis=0) @ stats.norm.pdf(scores).prod(axis=0) * 0.01
        )
    assert route.evaluate(eta)[0] == pytest.approx(total, abs=1e-6)


def test_laplace_equals_its_dense_definition():
    route = route_of(MODELS["crossed counts"][0])
    eta = somewhere(route)
    at = by_name(route, eta)
    z = np.hstack([np.eye(9)[TABLE.g], np.eye(5)[TABLE.h]])
    spreads, fixed = (
        np.repeat([at["1|g_sigma"], at["1|h_sigma"]], [9, 5]),
        at["Intercept"] + at["x"] * TABLE.x.to_numpy(),
    )

    def joint(b):
        return (
            stats.poisson.logpmf(TABLE.k, np.exp(fixed + z @ b)).sum()
            + stats.norm.logpdf(b, 0, spreads).sum()
        )

    mode = optimize.root(
        lambda b: z.T @ (TABLE.k - np.exp(fixed + z @ b)) - b / spreads**2, np.zeros(14), tol=1e-12
    ).x
    hessian = z.T * np.exp(fixed + z @ mode) @ z + np.diag(spreads**-2.0)
    expected = joint(mode) - np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2
    assert route.evaluate(eta)[0] == pytest.approx(expected, abs=1e-7)


def test_laplace_measures_its_own_error():
    spec = MODELS["logistic"][0]
    fit = bl.fit(spec, TABLE, 3, "laplace")
    truth = route_of(spec).evaluate(fit.eta)[0] - fit.log_evidence
    assert abs(truth) > 0.01
    assert fit.diagnostics["laplace_error"] == pytest.approx(truth, rel=0.01)


def test_draws_of_theta_have_the_joint_covariance():
    route = route_of(MODELS["crossed"][0]).copy(Coefficients.FLAT)
    eta = somewhere(route)
    at = by_name(route, eta)
    draws = route.theta.draw(np.tile(eta, (40_000, 1)), np.random.default_rng(0))
    draws = route.bound.coordinates.typed(draws)
    x, member = TABLE.x.to_numpy()[:, None], np.eye(9)[TABLE.g]
    columns = {
        "Intercept": x**0,
        "x": x,
        "1|g": member,
        "x|g": member * x,
        "1|h": np.eye(5)[TABLE.h],
        "1|a": np.eye(3)[TABLE.a],
    }
    prior = np.concatenate(
        [[at.get(f"{name}_sigma", np.inf) ** -2.0] * c.shape[1] for name, c in columns.items()]
    )
    design = np.hstack(list(columns.values())) / at["sigma"]
    covariance = np.linalg.inv(design.T @ design + np.diag(prior))
    found, sd = (
        np.hstack([draws[:, route.bound.layout.spans[name]] for name in columns]),
        np.sqrt(np.diag(covariance)),
    )
    np.testing.assert_allclose(
        found.mean(axis=0) / sd, covariance @ design.T @ TABLE.y / at["sigma"] / sd, atol=0.025
    )
    np.testing.assert_allclose(
        np.cov(found.T) / np.outer(sd, sd), covariance / np.outer(sd, sd), atol=0.03
    )


def test_a_route_that_does_not_apply_says_why_and_which_does():
    with pytest.raises(
        bl.SpecError, match=r"quadrature route does not apply.*crossed.*marginal='laplace'"
    ):
        bl.fit(MODELS["crossed counts"][0], TABLE, 3, "quadrature")
    with pytest.raises(bl.SpecError, match=r"StudentT prior is not conjugate.*'quadrature'"):
        bl.fit(MODELS["student groups"][0], TABLE, 4, "conjugate")
    with pytest.raises(bl.SpecError, match="'none' on stair 5"):
        bl.fit(MODELS["normal"][0], TABLE, 3, "none")


PRIORS = [
    bl.Normal(NU, TAU),
    bl.StudentT(4, NU, TAU),
    bl.Cauchy(NU, TAU),
    bl.Logistic(NU, TAU),
    bl.Gumbel(NU, TAU),
    bl.Moyal(NU, TAU),
    bl.SkewNormal(2, NU, TAU),
    bl.SkewStudentT(3, 5, NU, TAU),
    bl.ExGaussian(NU, TAU, 1.5),
    bl.HalfNormal(TAU),
    bl.HalfCauchy(TAU),
    bl.HalfStudentT(3, TAU),
    bl.Exponential(TAU),
    bl.InverseGamma(3, TAU),
    bl.ChiSquared(2 + TAU),
    bl.Weibull(2, TAU),
    bl.Wald(TAU, 2),
    bl.Rice(TAU, 1),
    bl.Pareto(2, TAU),
    bl.Kumaraswamy(2, TAU),
    bl.LogitNormal(NU, TAU),
    bl.Uniform(-2, 1 + TAU),
    bl.TruncatedNormal(NU, TAU, lower=0),
    bl.VonMises(0.5, TAU),
    bl.Triangular(-3, 3 + TAU, 1),
    bl.AsymmetricLaplace(2, NU, TAU),
]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: prior.name)
def test_any_continuous_prior_is_integrated_as_scipy_would(prior):
    """This also checks each family's translation to SciPy against PyMC's density."""
    from bayes_ladder.model.values import Values

    table = pd.DataFrame({"g": [0, 1, 2], "y": [0.4, 1.5, 2.2]})
    route = route_of(hand(prior, lambda theta: bl.Normal(theta, 1)), "quadrature", table)
    eta = np.array([{"nu": 0.3, "tau": 1.2}[part.name] for part in route.bound.layout.eta])
    scalar = route.bound.priors[route.bound.layout.theta[0]]
    edges = np.linspace(-14, 16, 6001)
    parameters = [np.ravel(value)[0] for value in Values(route.bound, eta[None]).parameters(scalar)]
    mass = np.diff(np.clip(scalar.family.cdf(edges, *parameters), 0, 1))
    expected = np.log(
        stats.norm.pdf(table.y.to_numpy()[:, None], (edges[1:] + edges[:-1]) / 2) @ mass
    ).sum()
    assert route.evaluate(eta)[0] == pytest.approx(expected, abs=2e-3)
    median = scalar.family.ppf(0.5, *parameters)
    assert scalar.family.cdf(median, *parameters) == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda p: bl.Geometric(p),
        lambda p: bl.BetaBinomial(4 * p, 4 - 4 * p, 20),
        lambda p: bl.NegativeBinomial(p=p, n=3),
        lambda p: bl.ZeroInflatedPoisson(0.8, 9 * p),
        lambda p: bl.ZeroInflatedBinomial(0.8, 20, p),
        lambda p: bl.ZeroInflatedNegativeBinomial(0.8, 9 * p, 2),
    ],
)
def test_discrete_likelihoods_are_integrated_as_scipy_would(likelihood):
    from bayes_ladder.model.values import Values

    spec = hand(bl.Beta(2, 3), likelihood, by=None)
    counts = np.array([0, 0, 4, 7]) + (spec.observed[0].likelihood.name == "Geometric")
    fit, grid = bl.fit(spec, {"y": counts}, 3), (np.arange(4000) + 0.5) / 4000
    like = fit.bound.likelihoods[0]
    parameters = Values(fit.bound, grid[:, None]).parameters(like)
    upto, below = (like.family.cdf(k, *parameters) for k in (counts, counts - 1))
    assert fit.log_evidence == pytest.approx(
        np.log(np.mean((upto - below).prod(axis=1) * stats.beta.pdf(grid, 2, 3))), abs=1e-5
    )
