"""Conjugate priors built from a statistic and a log partition, against closed forms and mpmath."""

import mpmath
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayes_ladder as bl

BERNOULLI = bl.ExponentialFamily(
    lambda x: x, lambda t: np.log(1 + np.exp(t)), lambda x: 0,
    lambda t, rng: rng.random(t.shape) < special.expit(t), discrete=True, data_support=(0, 1),
)  # fmt: skip
POISSON = bl.ExponentialFamily(
    lambda x: x, np.exp, lambda x: -special.gammaln(x + 1),
    lambda t, rng: rng.poisson(np.exp(t)), discrete=True,
)  # fmt: skip
NORMAL = bl.ExponentialFamily(
    lambda x: x, lambda t: t**2 / 2, lambda x: -(x**2) / 2 - np.log(2 * np.pi) / 2
)
# Beta(θ, 2) data: the prior is a power of θ(θ + 1) times an exponential, with no closed integral.
SHAPE = bl.ExponentialFamily(
    pt.log, lambda t: -pm.math.log(t * (t + 1)), lambda x: pt.log1p(-x) - pt.log(x),
    support=(0, np.inf), data_support=(0, 1),
)  # fmt: skip
# θ is a normal's mean and the log of its precision, so the prior is the normal-gamma.
NORMAL_GAMMA = bl.ExponentialFamily(
    lambda x: [x, x**2], lambda t: (np.exp(t[1]) * t[0] ** 2 - t[1]) / 2,
    lambda x: -np.log(2 * np.pi) / 2, lambda t, rng: rng.normal(t[0], np.exp(-t[1] / 2)),
    natural=lambda t: np.exp(t[1]) * np.array([t[0], -0.5]), log_carrier=lambda t: t[1] / 2,
)  # fmt: skip


def normal_gamma_evidence(x, centre, variance, strength):
    """λ ~ Gamma(ν/2, ν variance/2) and μ | λ ~ N(centre, 1/(νλ)) make the data multivariate t."""
    shape = variance * (np.eye(len(x)) + 1 / strength)
    return stats.multivariate_t(np.full(len(x), centre), shape, df=strength).logpdf(x)


@pytest.mark.parametrize(("mean", "strength"), [(0.1, 36), (0.02, 0.5), (0.999, 3), (0.3, 1e7)])
def test_bernoulli_gives_the_beta(mean, strength):
    x, a, b = [1, 0, 0, 0, 1, 0, 0], mean * strength, (1 - mean) * strength
    prior = BERNOULLI.prior(mean, strength)
    posterior = prior.update(x)
    assert posterior.strength == strength + 7
    assert posterior.mean == pytest.approx((a + 2) / (strength + 7))
    exact = mpmath.log(mpmath.rf(a, 2) * mpmath.rf(b, 5) / mpmath.rf(strength, 7))
    assert prior.log_normaliser == pytest.approx(special.betaln(a, b), rel=1e-9)
    assert prior.log_evidence(x) == pytest.approx(float(exact), abs=1e-7)
    beta = stats.beta(a + 2, b + 5)
    assert posterior.expect(special.expit) == pytest.approx(beta.mean())
    levels = [0.001, 0.3, 0.95]
    assert beta.cdf(special.expit(posterior.quantile(levels))) == pytest.approx(levels, rel=1e-3)


def test_poisson_gives_the_gamma():
    prior, x = POISSON.prior(2.5, 1.2), np.array([7, 0, 4])
    gamma, theta = stats.gamma(3 + 11, scale=1 / 4.2), np.array([0.3, 1.0, 2.0])
    assert prior.update(x).log_density(theta) == pytest.approx(gamma.logpdf(np.exp(theta)) + theta)
    exact = stats.nbinom.logpmf(11, 3, 1.2 / 4.2) + stats.multinomial.logpmf(x, 11, [1 / 3] * 3)
    assert prior.log_evidence(x) == pytest.approx(exact)
    assert prior.update(x[:1]).update(x[1:]).mean == pytest.approx(prior.update(x).mean)
    assert prior.update([]) == prior


@pytest.mark.parametrize("strength", [1e-12, 0.25, 1e6])
def test_normal_gives_the_normal(strength):
    prior = NORMAL.prior(-3, strength)
    exact = stats.norm.logpdf(1.5, -3, np.sqrt(1 + 1 / strength))
    assert prior.log_evidence(1.5) == pytest.approx(exact)
    assert prior.update(1.5).expect() == pytest.approx((1.5 - 3 * strength) / (1 + strength))


def test_a_family_with_no_closed_normaliser():
    x, prior = [0.9, 0.6, 0.75], SHAPE.prior(-0.8, 1.7)

    def integral(f):
        return mpmath.quad(
            lambda t: f(t) * (t * (t + 1) * mpmath.exp(-0.8 * t)) ** 1.7, [0, 5, mpmath.inf]
        )

    def likelihood(t):
        return mpmath.fprod(t * (t + 1) * v ** (t - 1) * (1 - v) for v in x)

    evidence = integral(likelihood)
    assert prior.log_evidence(x) == pytest.approx(
        float(mpmath.log(evidence / integral(lambda t: 1)))
    )
    assert prior.update(x).expect() == pytest.approx(
        float(integral(lambda t: t * likelihood(t)) / evidence)
    )
    assert prior.log_density(-1.5) == -np.inf


def test_a_range_that_is_bounded_above():
    waits = bl.ExponentialFamily(lambda x: x, lambda t: -np.log(-t), support=(-np.inf, 0))
    rate = stats.gamma(4, scale=1 / 6)
    assert waits.prior(2, 3).quantile(0.1) == pytest.approx(-rate.ppf(0.9), rel=1e-4)
    assert waits.prior(2, 3).expect(lambda t: -1 / t) == pytest.approx(2)
    with pytest.raises(bl.SpecError, match="infinite"):
        waits.prior(2, 0.5).expect(lambda t: 1 / t**2)


def test_a_vector_statistic():
    x, prior = np.array([0.2, 2.9, 1.4, 5.0]), NORMAL_GAMMA.prior([1, 1 + 2], 5)
    assert prior.log_evidence(x) == pytest.approx(normal_gamma_evidence(x, 1, 2, 5))
    assert prior.update(x).mean == pytest.approx([(5 + x.sum()) / 9, (15 + x @ x) / 9])


@pytest.mark.parametrize(
    "log_partition",
    [
        lambda t: np.log1p(np.sum(np.exp(t))),
        lambda t: np.logaddexp(0, np.logaddexp(*t)),
        lambda t: pt.log(1 + pt.exp(t).sum()),
        lambda t: pm.math.log(1 + pt.dot(pt.exp(t), np.ones(2))),
        lambda t: pt.logsumexp(pt.concatenate([[0.0], t])),
    ],
)
def test_categories_give_the_dirichlet(log_partition):
    family = bl.ExponentialFamily(lambda x: [x == 1, x == 2], log_partition, discrete=True)
    counts = np.array([4 + 1, 1 + 0, 5 + 2])
    exact = special.gammaln(counts).sum() - special.gammaln(13)
    assert family.prior([0.4, 0.1], 10).update([0, 1, 0]).log_normaliser == pytest.approx(exact)


def test_a_closed_normaliser_serves_any_length():
    def closed(mean, strength):
        rest = special.gammaln(strength * (1 - mean.sum())) - special.gammaln(strength)
        return np.sum(special.gammaln(strength * mean)) + rest

    def dice(**more):
        return bl.ExponentialFamily(
            lambda x: x == np.arange(1, 6), lambda t: np.log1p(np.exp(t).sum()), lambda x: 0, **more
        ).prior([0.1] * 5, 10)

    assert dice(log_normaliser=closed).log_evidence([0, 3]) == pytest.approx(np.log(5 / 10 / 11))
    with pytest.raises(bl.SpecError, match="closed-form"):
        dice().log_evidence([0, 3])


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda: BERNOULLI.prior(1.2, 3).log_normaliser, bl.SpecError, "strictly inside"),
        (lambda: bl.Param("t", POISSON.prior(0, 3)), bl.SpecError, "strictly inside"),
        (lambda: NORMAL.prior(0, 0).log_normaliser, bl.SpecError, "positive"),
        (lambda: NORMAL.prior(0, -1), bl.SpecError, "counts observations"),
        (lambda: NORMAL_GAMMA.prior(0, 1), bl.SpecError, "2 elements"),
        (lambda: BERNOULLI.prior(0.5, 2).update([0, 2]), bl.DataError, "Observation 2 is 2"),
        (lambda: POISSON.prior(1, 2).update([0.5]), bl.DataError, "whole number"),
        (lambda: NORMAL.prior(1, 2).update([np.nan]), bl.DataError, "nan"),
        (lambda: NORMAL.prior(1, 2).quantile(1), bl.SpecError, "between 0 and 1"),
        (
            lambda: bl.ExponentialFamily(np.sqrt, np.exp).prior(1, 1).log_evidence(1),
            bl.SpecError,
            "log_base_measure",
        ),
        (lambda: bl.ExponentialFamily(np.sqrt, lambda t: float(t)), bl.SpecError, "log_partition"),
        (
            lambda: bl.ExponentialFamily(np.sqrt, lambda t: t if t > 0 else 0),
            bl.SpecError,
            "in place of `if`",
        ),
        (lambda: bl.ExponentialFamily(lambda x: [x, x**2], np.exp), bl.SpecError, "must give 1"),
        (
            lambda: bl.ExponentialFamily(np.sqrt, np.exp, support=(1, 0)),
            bl.SpecError,
            "lower < upper",
        ),
    ],
)
def test_bad_input(act, error, words):
    with pytest.raises(error, match=words):
        act()


def test_an_improper_prior_can_be_updated():
    assert NORMAL.prior(0, 0).update([1, 5]).expect() == pytest.approx(3)


MEAN = bl.Hyper("mean", bl.Gamma(alpha=4, beta=1), nominal=4)
STRENGTH = bl.Hyper("strength", bl.Gamma(alpha=2, beta=1), nominal=2)
THETA = bl.Param("theta", POISSON.prior(MEAN, STRENGTH), by="g")
SPEC = bl.Spec(bl.Observed("y", POISSON.likelihood(THETA)))
RATE = bl.Param("theta", bl.Gamma(alpha=MEAN * STRENGTH, beta=STRENGTH), by="g")
BUILT_IN = bl.Spec(bl.Observed("y", bl.Poisson(mu=RATE)))
COUNTS = {"g": np.repeat(np.arange(6), 2), "y": [1, 0, 3, 5, 9, 12, 2, 2, 6, 4, 1, 3]}
TOTALS = np.add.reduceat(COUNTS["y"], np.arange(0, 12, 2))


def test_modes_are_in_the_natural_parameter():
    first, second = (bl.fit(SPEC, COUNTS, stair) for stair in (1, 2))
    assert np.exp(first.point["theta"].values) == pytest.approx(TOTALS / 2)
    assert first.log_likelihood == pytest.approx(
        stats.poisson.logpmf(COUNTS["y"], TOTALS.repeat(2) / 2).sum()
    )
    assert np.exp(second.point["theta"].values) == pytest.approx((8 + TOTALS) / 4)


@pytest.mark.parametrize("stair", [3, 4])
def test_evidence_matches_the_built_in_pair(stair):
    ours, theirs = (bl.fit(spec, COUNTS, stair) for spec in (SPEC, BUILT_IN))
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=1e-4)
    assert ours.eta == pytest.approx(theirs.eta, rel=1e-3)


def test_a_group_without_events_is_on_the_boundary():
    fit = bl.fit(SPEC, {"g": [0, 0, 1, 1], "y": [0, 0, 3, 5]}, 1)
    assert fit.status == "boundary"
    assert fit.point["theta"].values == pytest.approx([-np.inf, np.log(4)])
    # The likelihood exp(−2 rate) has fallen by half a chi-square at the interval's end.
    assert np.exp(fit.groups()["upper"].iloc[0]) == pytest.approx(
        stats.chi2.ppf(0.9, 1) / 4, rel=1e-3
    )


def test_groups_that_agree_are_pooled_completely():
    fit = bl.fit(SPEC, {"g": np.repeat(np.arange(4), 2), "y": [3, 4] * 4}, 3)
    assert (fit.status, float(fit.point["strength"])) == ("boundary", np.inf)
    assert fit.log_evidence == pytest.approx(4 * stats.poisson.logpmf([3, 4], 3.5).sum(), abs=1e-4)


def test_stair_five_and_its_predictions_match_the_built_in_pair():
    ours = bl.fit(SPEC, COUNTS, 5, seed=1, chains=2, draws=600, tune=300)
    theirs = bl.fit(BUILT_IN, COUNTS, 4)
    means, sds = theirs.posterior.sample.mean(axis=0), theirs.posterior.sample.std(axis=0)
    draws = ours.solution.draws.reshape(-1, 8)
    found = np.append(draws[:, :2].mean(axis=0), np.exp(draws[:, 2:]).mean(axis=0))
    assert np.abs((found - means) / sds).max() < 0.15
    rows = {"g": [2, 99]}
    assert ours.predict(rows).to_numpy() == pytest.approx(theirs.predict(rows).to_numpy(), rel=0.1)


def vector_spec():
    theta = bl.Param("theta", NORMAL_GAMMA.prior([1, 3], 8), by="g", shape=2)
    return bl.Spec(bl.Observed("y", NORMAL_GAMMA.likelihood(theta)))


def test_a_vector_in_a_spec():
    y = np.array([[0.2, 2.9, 1.4, 5.0], [-1.0, 0.3, 0.1, 0.8]])
    table = {"g": np.repeat([0, 1], 4), "y": y.ravel()}
    exact = sum(normal_gamma_evidence(row, 1, 2, 8) for row in y)
    assert bl.fit(vector_spec(), table, 3).log_evidence == pytest.approx(exact, abs=1e-3)
    model, theta = bl.build(vector_spec(), table, 5), np.array([[1.5, -1.0], [0.4, 0.2]])
    mu, precision = theta[:, :1], np.exp(theta[:, 1:])
    prior = (
        stats.gamma.logpdf(precision, 4, scale=1 / 8)
        + np.log(precision)
        + stats.norm.logpdf(mu, 1, (8 * precision) ** -0.5)
    )
    joint = prior.sum() + stats.norm.logpdf(y, mu, precision**-0.5).sum()
    assert model.compile_logp(mode="FAST_COMPILE")({"theta": theta}) == pytest.approx(joint)


def test_predictions_of_continuous_data():
    spec = bl.Spec(
        bl.Observed("y", NORMAL.likelihood(bl.Param("theta", NORMAL.prior(0, 1), by="g")))
    )
    fit = bl.fit(spec, {"g": [0, 0], "y": [2.0, 4.0]}, 2)
    found = fit.predict({"g": [0]}, plug_in=True).to_numpy()[0]
    assert found == pytest.approx(stats.norm.ppf([0.5, 0.05, 0.95], 2), abs=1e-3)


def test_simulation():
    design = {"g": np.arange(4000)}
    table, _ = bl.simulate(SPEC, design, at={"mean": 3, "strength": 0.5}, seed=1)
    chances = stats.nbinom.cdf([0, 2, 8], 1.5, 0.5 / 1.5)
    assert (np.asarray(table["y"])[:, None] <= [0, 2, 8]).mean(axis=0) == pytest.approx(
        chances, abs=0.02
    )
    table, _ = bl.simulate(vector_spec(), design, seed=1)
    assert stats.kstest(table["y"], stats.t(8, 1, np.sqrt(2 * 9 / 8)).cdf).pvalue > 0.01


def test_simulation_uses_the_sampler_or_else_the_density():
    def simulated(family):
        theta = bl.Param("t", family.prior(1, 4), by="g")
        spec = bl.Spec(bl.Observed("y", family.likelihood(theta)))
        return bl.simulate(spec, {"g": np.arange(1000)}, seed=1)[0]["y"]

    assert stats.kstest(simulated(NORMAL), stats.norm(1, 1.25**0.5).cdf).pvalue > 0.01
    careless = bl.ExponentialFamily(lambda x: x, np.exp, lambda x: 0, lambda t, rng: rng.normal())
    with pytest.raises(bl.SpecError, match="one observation for each"):
        simulated(careless)


def test_a_saved_fit_loads_with_its_spec(tmp_path):
    fit = bl.fit(SPEC, COUNTS, 2)
    bl.save(fit, tmp_path / "fit.nc")
    loaded, rows = bl.load(tmp_path / "fit.nc", spec=SPEC), {"g": [2, 99]}
    assert loaded.predict(rows, plug_in=True).equals(fit.predict(rows, plug_in=True))
