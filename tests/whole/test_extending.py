"""A family and a structure that are defined here, and nowhere else, work throughout the package.

The oracle is dense algebra on the series' covariance, which the package never forms.
"""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import bayes_ladder as bl
from bayes_ladder.decisions.simulation import Simulator
from bayes_ladder.expressions.tree import node
from bayes_ladder.families.family import Family
from bayes_ladder.families.parameters import positive, real
from bayes_ladder.latents.latent import Precision
from bayes_ladder.latents.linked import Structure
from bayes_ladder.model.bound import bind
from bayes_ladder.routes.choose import Routes

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")


class Champernowne(Family):
    """A density proportional to 1 / (1 + cosh z), which is the logistic under a name of its own."""

    parameters = (real("mu"), positive("width"))
    location, scale, predicted = "mu", "width", "mu"

    def logp(self, value, mu, width):
        z = (value - mu) / width
        return z - 2 * pt.softplus(z) - pt.log(width)

    def scipy(self, mu, width):
        return "logistic", mu, width


@node
class Daily(Structure):
    """A stationary AR(1) series with unit variance, on the days from 0 to `days` − 1."""

    days: int

    def levels(self, seen):
        return pd.RangeIndex(self.days)

    def precision(self, levels):
        (rho,), day = self.args, np.arange(len(levels))
        rows, columns = np.append(day, day[1:]), np.append(day, day[:-1])
        own = rows == columns
        data = {"own": own, "inner": own & (rows > 0) & (rows < day[-1]), "link": ~own}
        own, inner, link = map(bl.col, data)
        entries = (own + inner * rho**2 - link * rho) / (1 - rho**2)
        return Precision(rows, columns, entries, -link * bl.log(1 - rho**2), data)


DAYS, EMPTY = 16, [0, 6, 7, 15]
TRUTH = {"mu": 1.0, "slope": 0.5, "tau": 1.5, "rho": 0.7, "sigma": 0.6}


def correlation(rho):
    return rho ** np.abs(np.subtract.outer(np.arange(DAYS), np.arange(DAYS)))


def make_table():
    rng = np.random.default_rng(3)
    day = rng.permutation(np.delete(np.arange(DAYS), EMPTY).repeat(4))
    series = 1.5 * np.linalg.cholesky(correlation(0.7)) @ rng.standard_normal(DAYS)
    x, noise = rng.standard_normal((2, len(day)))
    return pd.DataFrame({"day": day, "x": x, "y": 1 + series[day] + 0.5 * x + 0.6 * noise})


TABLE = make_table()
DESIGN = np.eye(DAYS)[TABLE.day]
MU, SLOPE = (bl.Hyper(name, bl.Normal(0, 3), nominal=TRUTH[name]) for name in ("mu", "slope"))
TAU, SIGMA = (bl.Hyper(name, bl.HalfNormal(2), nominal=TRUTH[name]) for name in ("tau", "sigma"))
RHO = bl.Hyper("rho", bl.Uniform(-0.95, 0.95), nominal=0.7)


def series(family=bl.Normal, mean=MU, rho=RHO):
    level = bl.Param("level", bl.Normal(mean, TAU), by="day", structure=Daily((rho,), DAYS))
    return bl.Spec(bl.Observed("y", family(level + SLOPE * bl.col("x"), SIGMA)))


def dense(mu, slope, tau, rho, sigma):
    """The log evidence, and the mean and covariance of the levels given the rows."""
    prior, residual = tau**2 * correlation(rho), (TABLE.y - mu - slope * TABLE.x).to_numpy()
    rows = DESIGN @ prior @ DESIGN.T + sigma**2 * np.eye(len(TABLE))
    gain = np.linalg.solve(rows, DESIGN @ prior).T
    evidence = stats.multivariate_normal(cov=rows).logpdf(residual)
    return evidence, mu + gain @ residual, prior - gain @ DESIGN @ prior


def route_at_truth(spec, marginal):
    bound = bind(spec, TABLE)
    names = [part.name for part in bound.layout.eta]
    return Routes(bound).get(marginal), names, np.array([TRUTH[name] for name in names])


def slopes(function, at):
    steps = 1e-5 * np.eye(len(at))
    return [(function(at + step) - function(at - step)) / 2e-5 for step in steps]


@pytest.mark.parametrize("marginal", ["gaussian", "laplace"])
@pytest.mark.parametrize("rho", [RHO, 0.7], ids=["estimated", "known"])
def test_a_route_equals_dense_algebra(marginal, rho):
    route, names, eta = route_at_truth(series(rho=rho), marginal)
    evidence, mean, covariance = dense(**TRUTH)
    value, gradient = route.evaluate(eta)
    assert value == pytest.approx(evidence, abs=1e-8)
    expected = slopes(lambda at: dense(**TRUTH | dict(zip(names, at)))[0], eta)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    np.testing.assert_allclose(route.theta.centre(eta)[len(eta) :], mean, atol=1e-8)
    draws = route.theta.draw(np.tile(eta, (4000, 1)), np.random.default_rng(0))[:, len(eta) :]
    scores = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    np.testing.assert_allclose(np.cov(scores), np.eye(DAYS), atol=5 * np.sqrt(2 / 4000))


def test_laplace_has_the_right_gradient_under_the_new_family():
    route, _, eta = route_at_truth(series(bl.Champernowne), "auto")
    assert route.name == "laplace"
    expected = slopes(lambda at: route.evaluate(at)[0], eta)
    np.testing.assert_allclose(route.evaluate(eta)[1], expected, atol=1e-5)


@pytest.fixture(scope="module")
def fitted():
    return bl.fit(series(), TABLE, 3, seed=1)


def estimates(fit):
    return {name: float(fit.point[name]) for name in TRUTH}


def test_the_estimate_and_every_day_s_interval_equal_dense_algebra(fitted):
    assert (fitted.route, fitted.status) == ("gaussian", "converged")
    best = optimize.minimize(
        lambda at: -dense(*at)[0],
        list(TRUTH.values()),
        bounds=[(None, None), (None, None), (0.1, 9), (-0.95, 0.95), (0.1, 9)],
    )
    assert fitted.log_evidence == pytest.approx(-best.fun, abs=1e-6)
    _, mean, covariance = dense(**estimates(fitted))
    ends = stats.norm.interval(0.9, mean, np.sqrt(np.diag(covariance)))
    groups = fitted.groups(prob=0.9, plug_in=True)
    assert list(groups.index) == list(range(DAYS))
    np.testing.assert_allclose(groups[["lower", "upper"]].T, ends, atol=1e-6)


def log_joint(level, slope, width, pooled):
    """Under the new family, with the Hypers of the series at their nominal values."""
    value = stats.logistic.logpdf(TABLE.y, level[TABLE.day] + slope * TABLE.x, width).sum()
    if pooled:
        value += stats.multivariate_normal(np.ones(DAYS), 1.5**2 * correlation(0.7)).logpdf(level)
        value += stats.norm.logpdf(slope, 0, 3) + stats.halfnorm.logpdf(width, 0, 2)
    return value


@functools.cache
def climbed(stair):
    options = {"draws": 1000, "tune": 300, "chains": 2} if stair == 5 else {}
    return bl.fit(series(bl.Champernowne), TABLE, stair, seed=1, **options)


@pytest.mark.parametrize("stair", [1, 2])
def test_the_joint_modes_are_those_of_the_dense_density(stair):
    fit = climbed(stair)
    assert fit.status == "converged"
    level = fit.groups()["estimate"].to_numpy()
    assert list(np.flatnonzero(np.isnan(level))) == (EMPTY if stair == 1 else [])
    at = np.append(np.nan_to_num(level), [fit.point["slope"], fit.point["sigma"]])
    gradient = slopes(lambda x: log_joint(x[:DAYS], *x[DAYS:], pooled=stair == 2), at)
    np.testing.assert_allclose(gradient, 0, atol=1e-4)


@pytest.mark.parametrize("stair", [3, 4])
def test_the_marginal_stairs_agree_with_the_sampler(stair):
    assert (climbed(stair).status, climbed(5).status) == ("converged", "converged")
    found, sampled = climbed(stair).groups(), climbed(5).groups()
    assert ((found["estimate"] - sampled["estimate"]).abs() < 0.3 * sampled["sd"]).all()
    np.testing.assert_allclose(found["sd"], sampled["sd"], rtol=0.25)


def test_the_pymc_model_has_the_dense_density():
    model = bl.build(series(bl.Champernowne), TABLE, "map")
    level = np.random.default_rng(0).standard_normal(DAYS)
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    found = logp({"level": level, "slope": 0.4, "sigma_log__": np.log(0.5)})
    assert found == pytest.approx(log_joint(level, 0.4, 0.5, pooled=True))


def test_simulated_series_have_the_structure():
    spec, design = series(bl.Champernowne), TABLE[["day", "x"]]
    simulator = Simulator(spec, design, TRUTH)
    levels = simulator.bound.layout.array(
        "level", simulator.draw(4000, np.random.default_rng(0))[0]
    )
    scores = np.linalg.solve(np.linalg.cholesky(correlation(0.7)), (levels.T - 1) / 1.5)
    np.testing.assert_allclose(scores @ scores.T / 4000, np.eye(DAYS), atol=5 * np.sqrt(2 / 4000))
    table, truth = bl.simulate(spec, design, TRUTH | {"sigma": 1e-6}, seed=1)
    means = truth["level"].to_numpy()[table.day] + 0.5 * table.x
    np.testing.assert_allclose(table.y, means, atol=1e-4)


def test_a_saved_fit_opens_where_its_structure_is_defined(fitted, tmp_path, monkeypatch):
    bl.save(fitted, tmp_path / "fit.nc")
    loaded = bl.load(tmp_path / "fit.nc")
    assert loaded.spec == fitted.spec
    pd.testing.assert_frame_equal(loaded.groups(), fitted.groups())
    monkeypatch.delitem(Structure.kinds, "Daily")
    with pytest.raises(bl.LadderError, match=r"structure 'Daily'\. Define it"):
        bl.load(tmp_path / "fit.nc")


def test_a_day_outside_the_structure_is_refused(fitted):
    with pytest.raises(bl.SpecError, match="unseen group"):
        fitted.predict(pd.DataFrame({"day": [3, DAYS], "x": 0.0}))
    with pytest.raises(bl.DataError, match="has no level"):
        bl.fit(series(), TABLE.assign(day=TABLE.day + 5), 3)


def test_stair_1_does_not_predict_a_day_without_rows():
    with pytest.raises(bl.SpecError, match="was not fitted"):
        climbed(1).predict(pd.DataFrame({"day": EMPTY, "x": 0.0}))


WEEKS = TABLE.assign(week=TABLE.day // 4)
WEEKLY = bl.Param("weekly", bl.Normal(0, 2), by="week")


@pytest.mark.parametrize("mean", [MU * bl.col("week"), WEEKLY], ids=["column", "parent"])
def test_a_prior_cannot_use_what_only_rows_would_tell(mean):
    with pytest.raises(bl.DataError, match="levels that have no rows"):
        bl.fit(series(mean=mean), WEEKS, 3)


def test_a_day_without_rows_lies_in_an_unknown_week():
    daily = bl.Param("daily", bl.Normal(0, 1.5), by="day", structure=Daily((0.7,), DAYS))
    spec = bl.Spec(bl.Observed("y", bl.Normal(MU + WEEKLY + daily, 0.6)))
    assert np.isinf(bl.fit(spec, WEEKS, 1).groups("daily").loc[EMPTY, "sd"]).all()
    fit = bl.fit(spec, WEEKS, 3)
    level, own = (fit.groups("daily", kind=kind, plug_in=True) for kind in ("level", "effect"))
    level, own = level.loc[EMPTY], own.loc[EMPTY]
    np.testing.assert_allclose(level["estimate"], own["estimate"] + float(fit.point["mu"]))
    np.testing.assert_allclose(level["sd"] ** 2, own["sd"] ** 2 + 2**2)


def test_a_crossed_factor_leaves_the_intervals_of_stair_2_exact():
    table = TABLE.assign(batch=np.arange(len(TABLE)) % 3)
    daily = bl.Param("daily", bl.Normal(1, 1.5), by="day", structure=Daily((0.7,), DAYS))
    batch = bl.Param("batch effect", bl.Normal(0, 1), by="batch")
    fit = bl.fit(bl.Spec(bl.Observed("y", bl.Normal(daily + batch, 0.6))), table, 2)
    noise = np.equal.outer(*[table.batch.to_numpy()] * 2) + 0.6**2 * np.eye(len(table))
    precision = np.linalg.inv(1.5**2 * correlation(0.7)) + DESIGN.T @ np.linalg.solve(noise, DESIGN)
    np.testing.assert_allclose(fit.groups("daily")["sd"] ** 2, np.diag(np.linalg.inv(precision)))


@node
class EveryCell(Daily):
    """One series through the days of one site and then those of the next."""

    def levels(self, seen):
        return pd.MultiIndex.from_product([seen.levels[0], range(self.days)])


def test_a_cell_without_rows_lies_in_the_group_that_its_label_names():
    table = TABLE.assign(site=np.where(TABLE.day < 8, "a", "b"), day=TABLE.day % 8)
    site = bl.Param("site mean", bl.Normal(0, 2), by="site")
    cell = bl.Param("cell", bl.Normal(site, 1.5), ["site", "day"], structure=EveryCell((0.7,), 8))
    spec = bl.Spec(bl.Observed("y", bl.Normal(cell, 0.6)))
    prior = 1.5**2 * correlation(0.7) + np.kron(np.eye(2), np.full((8, 8), 2**2))
    rows = DESIGN @ prior @ DESIGN.T + 0.6**2 * np.eye(len(table))
    expected = prior @ DESIGN.T @ np.linalg.solve(rows, table.y)
    for stair in (2, 3):
        found = bl.fit(spec, table, stair).groups("cell")["estimate"]
        np.testing.assert_allclose(found, expected, atol=1e-6)


@node
class BothTriangles(Daily):
    def precision(self, levels):
        found = super().precision(levels)
        rows, columns = np.append(found.rows, 0), np.append(found.columns, 1)
        return replace(found, rows=rows, columns=columns)


def test_a_structure_that_breaks_the_contract_is_refused():
    def fit(*structures):
        parts = [
            bl.Param(f"part {place}", bl.Normal(0, 1), by="day", structure=structure)
            for place, structure in enumerate(structures)
        ]
        bl.fit(bl.Spec(bl.Observed("y", bl.Normal(sum(parts), SIGMA))), TABLE, 3)

    with pytest.raises(bl.SpecError, match="no pair of its 16 levels twice"):
        fit(BothTriangles((RHO,), DAYS))
    with pytest.raises(bl.SpecError, match="disagree on the levels"):
        fit(Daily((RHO,), DAYS), Daily((RHO,), DAYS + 1))
    with pytest.raises(bl.SpecError, match="Use a Hyper or a number"):
        Daily((WEEKLY,), DAYS)
