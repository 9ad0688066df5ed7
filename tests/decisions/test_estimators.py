import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import bayes_ladder as bl
from bayes_ladder import loss

# Lopsided posteriors that are known exactly: three groups under a fixed prior.
LAWS = {
    "beta": [stats.beta(3, 17), stats.beta(12, 9), stats.beta(3, 17)],
    "gamma": [
        stats.gamma(3, scale=1 / 4),
        stats.gamma(12, scale=1 / 11),
        stats.gamma(3, scale=1 / 4),
    ],
    "normal": [stats.norm(m, 0.5**0.5) for m in (20, 24, 20)],
}


def fitted(family, stair=3, **options):
    table = {"g": ["a", "b", "c"], "k": [1, 10, 1], "n": [10, 11, 10], "t": [3, 10, 3]}
    table |= {"y": [20.0, 28.0, 20.0], "se": [1.0] * 3}
    spec = {
        "beta": bl.beta_binomial("k", "n", "g", priors={"mean": 0.2, "concentration": 10}),
        "gamma": bl.gamma_poisson("k", "t", "g", priors={"mean": 2, "shape": 2}),
        "normal": bl.normal_normal("y", "g", "se", priors={"nu": 20, "tau": 1}),
    }[family]
    return bl.fit(spec, table, stair, seed=1, **options)


def brute_force(law, cost, of=lambda x: x):
    low, high = law.ppf(1e-40) if law.a == 0 else law.ppf(1e-25), law.isf(1e-25)

    def expected(d):
        kink = [d] if low < d < high else None
        return integrate.quad(lambda x: cost(of(x), d) * law.pdf(x), low, high, points=kink)[0]

    best = optimize.minimize_scalar(
        expected, sorted([of(law.ppf(0.3)), of(law.ppf(0.6))]), tol=1e-7
    )
    return best.x, best.fun


LOSSES = [
    (loss.squared(), lambda t, d: (t - d) ** 2),
    (loss.absolute(), lambda t, d: abs(t - d)),
    (loss.quantile(0.9), lambda t, d: np.where(t > d, 0.9 * (t - d), 0.1 * (d - t))),
    (loss.weighted(np.sqrt), lambda t, d: np.sqrt(t) * (t - d) ** 2),
    (loss.relative(), lambda t, d: (1 - d / t) ** 2),
    (loss.linex(2), lambda t, d: np.exp(2 * (d - t)) - 2 * (d - t) - 1),
    (loss.linex(-1.5), lambda t, d: np.exp(1.5 * (t - d)) - 1.5 * (t - d) - 1),
]


@pytest.mark.parametrize("family", LAWS)
@pytest.mark.parametrize(("named", "written"), LOSSES, ids=lambda x: getattr(x, "name", ""))
def test_every_loss_matches_brute_force_integration(family, named, written):
    fit = fitted(family)
    expected = brute_force(LAWS[family][0], written)
    closed, searched = (bl.estimate(fit, "theta", cost) for cost in (named, written))
    assert list(closed.columns) == ["estimate", "expected_loss"]
    assert closed.loc["a"].tolist() == pytest.approx(expected, rel=1e-5)
    assert closed.loc["c"].tolist() == closed.loc["a"].tolist()
    # A kink in a callable is located to the spacing of the grid.
    np.testing.assert_allclose(
        searched.estimate, closed.estimate, atol=1e-3 * LAWS[family][0].std()
    )
    np.testing.assert_allclose(searched.expected_loss, closed.expected_loss, rtol=1e-5)


def test_functions_of_theta():
    fit = fitted("beta")
    logit = bl.estimate(fit, "theta", loss.squared(), of=special.logit).loc["a"]
    assert logit.estimate == pytest.approx(special.digamma(3) - special.digamma(17))
    assert logit.expected_loss == pytest.approx(special.polygamma(1, [3, 17]).sum())
    waits = bl.estimate(fit, "theta", loss.quantile(0.9), of=lambda p: 1 / p)
    assert waits.estimate["b"] == pytest.approx(1 / LAWS["beta"][1].ppf(0.1))
    distance = bl.estimate(fitted("normal"), "theta", loss.absolute(), of=lambda x: (x - 20) ** 2)
    assert distance.estimate["a"] == pytest.approx(stats.chi2.median(1) / 2, rel=2e-3)


@pytest.mark.parametrize("a", [-3000, -40, 40, 3000])
def test_steep_linex_on_rates(a):
    found = bl.estimate(fitted("beta"), "theta", loss.linex(a)).estimate["a"]
    assert found == pytest.approx(float(-mpmath.log(mpmath.hyp1f1(3, 20, -a)) / a))


def test_a_minimum_far_outside_the_posterior_and_a_step_loss():
    fit = fitted("gamma")
    far = bl.estimate(fit, "theta", lambda t, d: (1000 * t + d) ** 2)
    assert far.estimate["a"] == pytest.approx(-750)
    window = bl.estimate(fit, "theta", lambda t, d: np.abs(t - d) > 0.25).estimate["a"]
    law = LAWS["gamma"][0]
    exact = optimize.brentq(lambda d: law.pdf(d + 0.25) - law.pdf(d - 0.25), 0.3, 1)
    assert window == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("stair", [3, 4])
@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("dyestuff2", bl.normal_normal("Yield", "Batch")),
        ("cbpp", bl.beta_binomial("incidence", "size", "herd")),
        ("cbpp", bl.gamma_poisson("incidence", "size", "herd")),
        ("sleepstudy", bl.formula("Reaction ~ Days + (1 | Subject)")),
    ],
)
def test_mixtures_over_eta_agree_with_groups_and_with_quadrature(data, name, spec, stair):
    fit = bl.fit(spec, data(name), stair)
    groups = fit.groups()
    upper = bl.estimate(fit, None, loss.quantile(0.95))
    np.testing.assert_allclose(upper.estimate, groups.upper)
    closed = bl.estimate(fit, None, loss.squared())
    np.testing.assert_allclose(closed.expected_loss, groups.sd**2)
    np.testing.assert_allclose(bl.estimate(fit, None, loss.squared(), lambda x: x), closed, 1e-5)
    same = bl.estimate(fit, None, loss.quantile(0.95), lambda x: x)
    np.testing.assert_allclose(same, upper, 2e-3)


def test_levels_effects_and_ungrouped_variables(data):
    fit = bl.fit(bl.formula("Reaction ~ Days + (Days | Subject)"), data("sleepstudy"), 3)
    level, effect = (
        bl.estimate(fit, "Days|Subject", loss.squared(), kind=kind).estimate
        for kind in ("level", "effect")
    )
    slope = bl.estimate(fit, "Days", loss.squared()).estimate["Days"]
    assert slope == pytest.approx(10.467, abs=1e-3)  # lme4's estimate
    np.testing.assert_allclose(level - effect, slope)
    sigma = bl.estimate(fit, "sigma", loss.quantile(0.05))
    assert sigma.estimate["sigma"] == pytest.approx(fit.summary().lower["sigma"])


def test_draws_report_an_error_of_the_right_size():
    fit = fitted("beta", 5, marginal="none", draws=1000, chains=2)
    exact = fitted("beta")
    for cost in (loss.squared(), loss.quantile(0.8), loss.linex(5), lambda t, d: (t - d) ** 4):
        found = bl.estimate(fit, "theta", cost)
        gap = found.estimate - bl.estimate(exact, "theta", cost).estimate
        assert (gap.abs() < 4 * found.mcse).all()
        assert found.mcse.between(0.0008, 0.008).all()  # sd / √2000 is about 0.002
    with pytest.raises(bl.SpecError, match="does not exist"):
        bl.estimate(fit, "theta", loss.squared(), of=lambda p: p**-4)


def test_stair_1_reads_the_likelihood_as_a_density():
    table = {"g": ["a", "b"], "k": [3, 0], "t": [2.0, 0.0]}
    found = bl.estimate(bl.fit(bl.gamma_poisson("k", "t", "g"), table, 1), "theta", loss.linex(-1))
    assert found.estimate["a"] == pytest.approx(4 * np.log(2))
    assert found.loc["b"].isna().all()


def test_expectations_that_do_not_exist_are_refused(data):
    rare = bl.fit(
        bl.beta_binomial("k", "n", "g", priors={"mean": 0.5, "concentration": 2}),
        {"g": ["many", "one", "all"], "k": [5, 1, 9], "n": [9, 9, 9]},
        3,
    )
    for cost in (loss.relative(), loss.weighted(lambda p: p**-2.0), lambda t, d: (1 - d / t) ** 2):
        with pytest.raises(bl.SpecError, match="does not exist for 'theta' in 'one':"):
            bl.estimate(rare, "theta", cost)
    with pytest.raises(bl.SpecError, match="in 'all':"):
        bl.estimate(rare, "theta", loss.squared(), of=lambda p: p / (1 - p))
    with pytest.raises(bl.SpecError, match="in 'a', 'c':"):
        bl.estimate(fitted("gamma"), "theta", loss.linex(-5))
    schools = bl.fit(bl.normal_normal("y", "school", "se"), data("eight_schools"), 3)
    for name, cost, of in [
        ("theta", loss.relative(), None),
        ("nu", loss.relative(), None),
        ("theta", loss.squared(), np.reciprocal),
    ]:
        with pytest.raises(bl.SpecError, match="does not exist"):
            bl.estimate(schools, name, cost, of)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("theta", lambda t, d: np.log(t - 0.1) * d), "returned NaN"),
        (("theta", lambda t, d: np.mean((t - d) ** 2)), "returned shape"),
        (("theta", lambda t, d: t - d if t > d else 0), "element by element"),
        (("theta", lambda t, d: -((t - d) ** 2)), "no minimum"),
        (("theta", loss.squared), "call it"),
        (("theta", "squared"), "bl.loss"),
        (("theta", loss.weighted(lambda t: t - 0.2)), "negative"),
        (("theta", loss.squared(), lambda t: np.sqrt(t - 0.2)), "`of` returned NaN"),
        (("thetta", loss.squared()), "'theta'"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(bl.SpecError, match=message):
        bl.estimate(fitted("beta"), *arguments)


@pytest.mark.parametrize(
    ("maker", "value"),
    [(loss.quantile, 0), (loss.quantile, 95), (loss.linex, 0), (loss.weighted, 2)],
)
def test_bad_losses(maker, value):
    with pytest.raises(bl.SpecError):
        maker(value)


def test_james_stein():
    x = pd.Series([-2.4, -1.2, 0, 1.2, 2.4], list("abcde")) + 7
    shrunk = bl.james_stein(x, 1)
    assert shrunk["e"] == pytest.approx(7 + 2.4 * (1 - 2 / 14.4))
    np.testing.assert_allclose(bl.james_stein(x.to_numpy(), 10), 7)
    se = pd.Series([1, 2, 3, 4, 5.0], x.index)
    pd.testing.assert_series_equal(bl.james_stein(x, se[::-1]), bl.james_stein(x, se.to_numpy()))
    for bad in [(x[:3], 1), (x, 0), (x, [1, 2]), (x.where(x > 5), 1)]:
        with pytest.raises(bl.DataError):
            bl.james_stein(*bad)
