"""The answer belongs to the model, not to its spelling. All tables are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayes_ladder as bl
from bayes_ladder.density.covariances import (
    InformationWeight,
    free_covariances,
    root_wisharts,
)
from bayes_ladder.model.bound import bind

ENDS = ["lower", "upper"]


def panel(seed=0, family="normal", groups=14):
    rng, g = np.random.default_rng(seed), np.repeat(range(groups), 12)
    x, z, a = rng.normal(size=g.size), rng.gamma(2, size=g.size), np.tile([0, 1, 2], g.size // 3)
    own = rng.normal(0, [0.8, 0.4, 0.4], (groups, 3))[g]
    mean = 0.4 * x * (1 + g % 2) - 0.2 * z + 0.3 * a + own[:, 0] + own[:, 1] * x + own[:, 2] * a
    y = {
        "normal": lambda: rng.normal(1000 + mean, 0.7),
        "poisson": lambda: rng.poisson(np.exp(mean / 2 + 1)),
        "bernoulli": lambda: rng.binomial(1, special.expit(mean)),
    }[family]()
    labels = {"a": np.array(list("pqr"))[a], "arm": np.where(g % 2, "new", "old")}
    return pd.DataFrame({"g": g, "x": x, "z": z, "y": y, **labels})


def respelt(table, rng):
    """Other origins and units, up to those of a clock, and another baseline."""
    moved = {
        name: 10 ** rng.uniform(-3, 3)
        * rng.choice([-1, 1])
        * (table[name] + 10 ** rng.uniform(1, 4))
        for name in "xz"
    }
    order = pd.CategoricalDtype(rng.permutation(list("pqr")))
    return table.assign(**moved).astype({"a": order})


def assert_same_rows(got, want, share):
    width = (want["upper"] - want["lower"]).to_numpy()[:, None]
    np.testing.assert_array_less(np.abs(got.to_numpy() - want.to_numpy()) / width, share)


# Each pair spans the same columns.
SPELLINGS = [
    ("normal", "arm * x + z + (1 | g)", "z + 0 + arm + arm:x + (1 | g)"),
    ("normal", "x + I(x^2) + (x | g)", "I(x^2) + x + (x | g)"),
    ("normal", "a * z + (a | g)", "0 + a + a:z + (0 + a | g)"),
    ("normal", "x + z + (x + z | g)", "z + x + (z + x | g)"),
    ("poisson", "a + x * z + (1 | g)", "0 + z * x + a + (1 | g)"),
    ("bernoulli", "arm * x + (1 | g)", "x * arm + (1 | g)"),
]


@pytest.mark.parametrize("seed", range(len(SPELLINGS)))
def test_random_models_have_one_answer_on_all_five_stairs(seed):
    (family, *texts), rng = SPELLINGS[seed], np.random.default_rng(seed)
    table = panel(seed, family)
    tables = table, respelt(table, rng)
    stairs = range(1, 6 if seed < 2 else 5)  # sampling the others would take a minute
    first, second = (
        bl.climb(bl.formula(f"y ~ {text}", family), rows, stairs, seed=1, through_pymc=False)
        for text, rows in zip(texts, tables)
    )
    assert list(first) == list(second)
    assert second[3].log_evidence == pytest.approx(first[3].log_evidence, abs=1e-4)
    for stair in first:
        pairs = list(zip((first[stair], second[stair]), tables))
        want, got = (fit.predict(rows[::17], target="mean") for fit, rows in pairs)
        assert_same_rows(got, want, 0.1 if stair == "bayes" else 0.03)
        if stair != "bayes":
            want, got = (fit.predict(rows[::17], plug_in=True)["mean"] for fit, rows in pairs)
            np.testing.assert_allclose(got, want, atol=1e-3)
        if "0 + a |" not in texts[1] and stair != "ml":
            want, got = (fit.groups("1|g")[["estimate", *ENDS]] for fit, _ in pairs)
            assert_same_rows(got, want, 0.1 if stair == "bayes" else 0.03)


@pytest.mark.parametrize("stair", [2, 3, 4])
def test_slopes_on_a_clock(stair):
    table = panel().assign(clock=lambda rows: 1.7e9 + 300 * rows.x)
    got, want = (bl.fit(bl.formula(f"y ~ {x} + ({x} | g)"), table, stair) for x in ("clock", "x"))
    columns = ["estimate", *ENDS]
    assert_same_rows(300 * got.groups("clock|g")[columns], want.groups("x|g")[columns], 1e-3)
    spreads = 300 * got.summary().loc["clock|g_sigma", columns]
    np.testing.assert_allclose(spreads, want.summary().loc["x|g_sigma", columns], rtol=1e-3)


def test_results_are_in_the_typed_coordinates():
    table = panel().assign(year=lambda rows: 2013 + rows.x)
    got, want = (
        bl.fit(bl.formula(f"y ~ {x} + ({x} | g)"), table, 4, seed=1) for x in ("year", "x")
    )
    shift = np.array([[1, -2013], [0, 1]])

    def covariance(values, x):
        spreads = np.stack([values["1|g_sigma"], values[f"{x}|g_sigma"]], -1)
        return values["g_corr"].to_numpy() * spreads[..., None] * spreads[..., None, :]

    for ours, theirs in ((got.point, want.point), (got.idata.posterior, want.idata.posterior)):
        np.testing.assert_allclose(
            covariance(ours, "year"), shift @ covariance(theirs, "x") @ shift.T, rtol=1e-3
        )
        np.testing.assert_allclose(ours["1|g"] + 2013 * ours["year|g"], theirs["1|g"], atol=1e-3)
        np.testing.assert_allclose(ours.Intercept + 2013 * ours.year, theirs.Intercept, atol=1e-3)
    np.testing.assert_array_equal(got.draws("1|g", [3])[..., 0], got.idata.posterior["1|g"][..., 3])


def test_stair_3_gives_the_paired_t_interval_in_any_coding():
    table = panel(groups=7).assign(y=lambda t: t.y + 8 * np.cos(7 * t.g * (1 + t.index % 3)))
    cells = table.pivot_table("y", "g", "a")
    exact = stats.ttest_rel(cells.r, cells.p).confidence_interval(0.9)
    for term in ("a", "0 + a"):
        row = bl.fit(bl.formula(f"y ~ a + ({term} | g)", reml=True), table, 3).summary().loc["a[r]"]
        np.testing.assert_allclose(row[ENDS], exact, atol=0.03 * (exact.high - exact.low))


def test_a_category_with_many_levels():
    table = panel().assign(day=lambda rows: rows.index % 41)
    fit = bl.fit(bl.formula("y ~ C(day) + (1 | g)"), table, 3)
    cells = bl.fit(bl.formula("y ~ 0 + C(day) + (1 | g)"), table, 3).point["C(day)"].to_numpy()
    np.testing.assert_allclose(fit.point["C(day)"], cells[1:] - cells[0], atol=1e-4)


def test_a_users_prior_is_on_the_typed_coefficient():
    table = panel().assign(year=lambda rows: 2013 + rows.x)
    priors = {"Intercept": bl.Normal(40, 1e-4), "z": bl.Normal(3, 1e-5)}
    for name, prior in priors.items():
        fit = bl.fit(bl.formula("y ~ year * z + (1 | g)", priors={name: prior}), table, 4)
        assert fit.point[name] == pytest.approx(prior.args[0].value, rel=1e-4)


def test_nominal_values_are_in_the_typed_coordinates():
    table, nominal = panel().assign(x=lambda t: t.x + 3), {"1|g_sigma": 2.0, "x|g_sigma": 0.5}
    point = bl.fit(bl.formula("y ~ x + (x | g)", nominal=nominal), table, 2).point
    found = [point["1|g_sigma"], point["x|g_sigma"], point["g_corr"][0, 1]]
    assert found == pytest.approx([2, 0.5, 0], abs=1e-9)


def test_a_fitted_spec_simulates_and_saves_in_the_typed_coordinates(tmp_path):
    table = panel().assign(x=lambda t: t.x + 30)
    fit = bl.fit(bl.formula("y ~ x + (x | g)"), table, 4)
    drawn, truth = bl.simulate(fit.spec, table, {"x": 5, "x|g_sigma": 0.1, "sigma": 1e-6}, seed=1)
    assert [truth.x, truth["x|g_sigma"]] == pytest.approx([5, 0.1])
    own = (truth[name].to_numpy()[table.g] for name in ("1|g", "x|g"))
    line = float(truth.Intercept) + next(own) + (5 + next(own)) * table.x
    np.testing.assert_allclose(drawn.y, line, atol=1e-4)
    bl.save(fit, tmp_path / "fit.nc")
    loaded = bl.load(tmp_path / "fit.nc")
    assert loaded.spec == fit.spec
    pd.testing.assert_frame_equal(loaded.predict(table[:5]), fit.predict(table[:5]), rtol=1e-6)


@pytest.fixture(scope="module")
def three_effects():
    return bind(bl.formula("y ~ (x + z | g)"), panel())


def test_gradients_of_the_densities_over_a_covariance(three_effects):
    rng, places = np.random.default_rng(0), free_covariances(three_effects)["g_corr"]
    noise = rng.normal(size=(3, 5))
    densities = [root_wisharts(three_effects, measure)["g_corr"] for measure in (False, True)]
    eta = rng.uniform(0.2, 0.8, three_effects.layout.n_eta)
    steps = 1e-6 * np.eye(len(eta))
    for density in (*densities, InformationWeight(places, noise @ noise.T)):
        gradient = np.zeros(len(eta))
        assert density.add(eta, gradient) == pytest.approx(density.many(eta))
        numerical = (density.many(eta + steps) - density.many(eta - steps)) / 2e-6
        np.testing.assert_allclose(gradient, numerical, rtol=1e-6, atol=1e-7)


def test_the_default_prior_of_a_block_is_a_density_and_is_what_is_drawn():
    bound = bind(bl.formula("y ~ (x | g)"), panel())
    prior = root_wisharts(bound, True)["g_corr"]

    def moments(points):
        etas = np.zeros((len(points), bound.layout.n_eta))
        etas[:, prior.places.all] = points
        return np.exp(prior.many(etas))[:, None] * np.c_[points[:, 0] ** 0, points**2]

    top = 25 / np.diag(prior.units)
    found = integrate.cubature(moments, [0, 0, -1], [*top, 1], rtol=1e-3).estimate
    assert found[0] == pytest.approx(1, abs=2e-3)
    draws = prior.draw(100_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.square(draws).mean(axis=0), found[1:], rtol=0.02)


@pytest.mark.parametrize("stair", [2, 4, 5])
def test_a_prior_that_overrules_the_data_gets_a_note(stair):
    def notes(prior):
        spec = bl.formula("y ~ x + (1 | g)", priors={"x": prior})
        return " ".join(bl.fit(spec, panel(), stair, seed=1, draws=500).notes)

    assert "The prior of 'x', Normal(mu=-1, sigma=0.01), overrules" in notes(bl.Normal(-1, 0.01))
    assert "overrules" not in notes(bl.Normal(0.9, 0.01))


def test_a_conflict_is_found_behind_a_spread_and_in_a_param():
    spec = bl.normal_normal("y", "g", priors={"nu": bl.Normal(0, 1), "tau": bl.HalfCauchy(500)})
    assert "'nu'" in bl.fit(spec, panel(), 4).notes[0]
    one = bl.beta_binomial("k", "n", priors={"theta": bl.Beta(900, 100)})
    assert "data alone give 0.1" in bl.fit(one, {"k": [10], "n": [100]}, 4).notes[-1]


def test_many_covariates_pass_through_pymc():
    terms = " + ".join(f"x{at}" for at in range(40))
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(3, 1, (400, 40))).add_prefix("x")
    table = table.assign(g=rng.integers(0, 8, 400))
    table["y"] = rng.normal(size=8)[table["g"]] + rng.normal(size=400)
    fit = bl.fit(bl.formula(f"y ~ {terms} + (1 | g)"), table, "map2")
    assert fit.status == "converged"


def _parallel_lines():
    g, year = np.repeat(np.arange(10), 4), np.tile(np.arange(2001.0, 2005), 10)
    rng = np.random.default_rng(1)
    y = rng.normal(size=10)[g] + np.tile([1, -1, -1, 1], 10) * rng.normal(0, 0.3, 10)[g]
    return pd.DataFrame({"g": g, "year": year, "y": y, "x": rng.normal(size=40) + year - 2000})


def test_a_singular_fit_has_its_spreads_inside_their_intervals():
    fit = bl.fit(bl.formula("y ~ year + (year | g)"), _parallel_lines(), "ml2")
    rows = fit.summary().filter(like="_sigma", axis=0)
    assert fit.status == "boundary"
    assert rows["estimate"].between(rows["lower"], rows["upper"]).all()


@pytest.mark.parametrize("terms", ["year + x", "x + year"])
def test_a_simulated_intercept_follows_a_slope_that_is_fixed(terms):
    table = _parallel_lines()
    spec = bl.fit(bl.formula(f"y ~ {terms} + (1 | g)"), table, "map2").spec
    drawn, truth = bl.simulate(spec, table, at={"year": 50.0}, seed=0)
    assert float(truth["year"]) == pytest.approx(50.0)
    assert abs(drawn["y"].mean()) < 5 * 5 * table["y"].std()  # five prior standard deviations
