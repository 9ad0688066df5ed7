"""Stair 5 by Laplace, ADVI, EP and SMC, against closed forms and sums over a fine grid."""

import logging

import numpy as np
import pytensor
import pytest
from scipy import special, stats

import bayes_ladder as bl
from bayes_ladder.inference.approximations import surface
from bayes_ladder.inference.approximations.adequacy import weigh

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
X = np.array([1.0, 2, 2.5, 3, 4, 4.5, 5, 6])
Y = np.array([1.9, 2.4, 4.1, 3.2, 5.6, 4.9, 6.8, 6.9])


def sample(spec, table, method, **options):
    fit = bl.fit(spec, table, 5, method=method, **{"seed": 1, "chains": 2} | options)
    return fit, fit.solution.draws.reshape(-1, len(fit.vector))


def moments(grid, log_density):
    weights = special.softmax(log_density, axis=-1)
    mean = weights @ grid
    return mean, np.sqrt(weights @ grid**2 - mean**2)


def line(unit=1.0, origin=0.0):
    a = bl.Param("a", bl.Normal(mu=origin, sigma=3 * unit))
    b = bl.Param("b", bl.Normal(mu=0, sigma=2 * unit))
    spec = bl.Spec(bl.Observed("y", bl.Normal(mu=a + b * bl.col("x"), sigma=0.5 * unit)))
    return spec, {"x": X, "y": origin + unit * Y}


@pytest.mark.parametrize(
    ("method", "unit", "origin"),
    [(m, 1, 0) for m in ("laplace", "ep")]
    + [
        (m, *units) for m in ("laplace", "advi", "smc") for units in [(1e-8, 0), (1e8, 0), (1, 1e9)]
    ],
)
def test_a_normal_posterior_is_recovered_in_any_units(method, unit, origin):
    design = np.column_stack([np.ones(8), X])
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.diag([1 / 9, 1 / 4]))
    fit, draws = sample(*line(unit, origin), method)
    errors = (draws - [origin, 0]) / unit - covariance @ design.T @ Y / 0.25
    scores = np.linalg.solve(np.linalg.cholesky(covariance), errors.T)
    assert (fit.status, fit.route, fit.solution.draws.shape) == ("converged", "none", (2, 1000, 2))
    assert scores.mean(axis=1) == pytest.approx(0, abs=0.1)
    assert np.cov(scores) == pytest.approx(np.eye(2), abs=0.15)
    assert ("pareto_k" in fit.diagnostics) == (method != "smc")


@pytest.mark.parametrize("method", ["advi", "smc"])
def test_the_seed_decides_and_nothing_is_printed_or_changed(method, capfd, caplog):
    def settings():
        logger = logging.getLogger("pymc.smc.sampling")
        return pytensor.config.mode, logger.getEffectiveLevel(), list(logger.filters)

    before = settings()
    first, again, other = (sample(*line(), method, seed=s, draws=100)[1] for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert (settings(), capfd.readouterr(), caplog.records) == (before, ("", ""), [])


def square(centre):
    theta = bl.Param("theta", bl.Normal(mu=centre, sigma=2))
    return bl.Spec(bl.Observed("y", bl.Normal(mu=theta**2, sigma=1))), {"y": Y}


@pytest.mark.parametrize("method", ["laplace", "advi", "ep"])
def test_a_missed_mode_is_reported(method):
    with pytest.warns(bl.LadderWarning, match="second mode.* 26% .*smc"):
        fit, draws = sample(*square(1), method)
    assert fit.status == "unreliable"
    assert (draws > 0).all()


def test_a_mode_without_mass_is_no_fault():
    assert sample(*square(8), "laplace")[0].status == "converged"


def test_smc_weighs_both_modes():
    grid = np.linspace(-4, 4, 4000)
    heights = stats.norm.logpdf(grid, 1, 2) + stats.norm.logpdf(Y[:, None], grid**2).sum(axis=0)
    fit, draws = sample(*square(1), "smc")
    assert fit.status == "converged"
    assert (draws < 0).mean() == pytest.approx(special.softmax(heights)[grid < 0].sum(), abs=0.03)


def test_laplace_is_taken_on_the_log_scale_and_knows_when_it_is_poor():
    rate = bl.Param("rate", bl.Gamma(alpha=0.5, beta=1))
    spec = bl.Spec(bl.Observed("y", bl.Poisson(mu=rate)))
    fit, draws = sample(spec, {"y": [40, 50]}, "laplace")
    assert fit.status == "converged"
    assert np.log(draws).mean() == pytest.approx(np.log(90.5 / 3))
    assert np.log(draws).std() == pytest.approx(90.5**-0.5, rel=0.06)
    fit, _ = sample(spec, {"y": [0, 0]}, "laplace")
    assert fit.status == "unreliable"
    assert "poor" in fit.notes[0]


def test_a_wide_approximation_is_poor_despite_its_pareto_k():
    xs = np.random.default_rng(0).normal(0, 3, (4000, 1))
    k, doubts = weigh(xs, stats.norm.logpdf(xs[:, 0]) - stats.norm.logpdf(xs[:, 0], 0, 3))
    assert k < 0.7
    assert "width" in doubts[0]


def test_advi_needs_no_dense_curvature(monkeypatch):
    monkeypatch.setattr(surface, "MAX_CURVED", 3)
    theta = bl.Param("theta", bl.Normal(mu=0, sigma=1e-3), by="g")
    spec = bl.Spec(bl.Observed("y", bl.Normal(mu=theta, sigma=5e-4)))
    table = {"g": np.arange(8), "y": Y / 3000}
    _, draws = sample(spec, table, "advi")
    sd = 1e-3 / np.sqrt(5)
    assert draws.mean(axis=0) == pytest.approx(0.8 * table["y"], abs=0.1 * sd)
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.12)
    with pytest.raises(bl.FitError, match="dense covariance"):
        sample(spec, table, "laplace")


def test_smc_on_a_hierarchy_matches_integration():
    table = {
        "y": [28, 8, -3, 7, -1, 1, 18, 12],
        "se": [15, 10, 16, 11, 9, 11, 10, 18],
        "g": range(8),
    }
    spec = bl.normal_normal(y="y", by="g", se="se")
    exact = bl.fit(spec, table, 4).posterior.sample
    _, draws = sample(spec, table, "smc")
    assert (draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0) == pytest.approx(
        0, abs=0.12
    )
    assert draws.std(axis=0) == pytest.approx(exact.std(axis=0), rel=0.12)


def test_ep_matches_quadrature_where_the_mode_does_not():
    theta = bl.Param("theta", bl.Normal(mu=-1, sigma=3), by="g")
    spec = bl.Spec(bl.Observed("k", bl.Binomial(n=bl.col("n"), p=bl.invlogit(theta))))
    n, k = np.array([1, 1, 6, 40, 5000]), np.array([0, 1, 0, 39, 17])
    grid = np.linspace(-25, 25, 50_001)
    heights = (
        stats.norm.logpdf(grid, -1, 3) + k[:, None] * grid - n[:, None] * np.logaddexp(0, grid)
    )
    mean, sd = moments(grid, heights)
    fit, draws = sample(spec, {"g": range(5), "n": n, "k": k}, "ep", draws=20_000)
    assert fit.vector == pytest.approx(mean, abs=1e-3)  # one site for each θ makes EP exact
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.02)
    assert np.abs(grid[heights.argmax(axis=1)] - mean).max() > 0.5


def test_ep_with_heavy_tailed_rows():
    theta = bl.Param("theta", bl.Normal(mu=0, sigma=5))
    y, grid = np.append(Y, 14), np.linspace(-10, 20, 5000)
    mean, sd = moments(
        grid, stats.norm.logpdf(grid, 0, 5) + stats.t.logpdf(y[:, None], 4, grid, 2).sum(0)
    )
    _, draws = sample(
        bl.Spec(bl.Observed("y", bl.StudentT(nu=4, mu=theta, sigma=2))), {"y": y}, "ep"
    )
    assert draws.mean() == pytest.approx(mean, abs=0.02 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.06)


def test_ep_on_a_mixed_model_matches_the_quadrature_route():
    rng = np.random.default_rng(2)
    g, x = np.repeat(np.arange(15), 10), rng.normal(size=150)
    table = {
        "g": g,
        "x": x,
        "y": rng.binomial(1, special.expit(x - 1 + 1.5 * rng.normal(size=15)[g])),
    }
    spec = bl.formula("y ~ x + (1 | g)", family="bernoulli")
    exact = bl.fit(spec, table, 4, marginal="quadrature").posterior.sample
    fit, draws = sample(spec, table, "ep", chains=4)
    assert (fit.vector - exact.mean(axis=0)) / exact.std(axis=0) == pytest.approx(0, abs=0.08)
    assert draws.std(axis=0) == pytest.approx(exact.std(axis=0), rel=0.12)
    assert len(fit.groups()) == 15


def test_refusals_say_why():
    a, b = (bl.Param(name, bl.Normal(mu=0, sigma=1)) for name in "ab")
    for method, like, words in [
        ("ep", bl.Normal(mu=bl.Param("t", bl.StudentT(nu=3)), sigma=1), "'t' is StudentT"),
        ("ep", bl.Normal(mu=a, sigma=bl.exp(b)), "more than one linear predictor"),
        ("ep", bl.Normal(mu=bl.Param("c", bl.Normal(mu=a**2, sigma=1)), sigma=1), "jointly normal"),
        ("smc", bl.Normal(mu=bl.Param("f", bl.Flat()), sigma=1), "'f' is improper"),
    ]:
        with pytest.raises(bl.SpecError, match=words):
            sample(bl.Spec(bl.Observed("y", like)), {"y": Y}, method)
    with pytest.raises(bl.FitError, match="too few"):
        sample(*line(), "smc", draws=5)
    corner = bl.Param("m", bl.Laplace(mu=0, b=0.01))
    with pytest.raises(bl.FitError, match="no smooth peak"):
        sample(bl.Spec(bl.Observed("y", bl.Normal(mu=corner, sigma=1))), {"y": Y}, "laplace")
