"""`Derived`, against the same quantity written as a Param, and against arithmetic on draws."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_ladder as bl

STAIRS = ["ml", "map", "ml2", "map2", "bayes"]
LEVEL = bl.Hyper("level", bl.Normal(mu=0, sigma=10), nominal=1)
SLOPE = bl.Hyper("slope", bl.Normal(mu=0, sigma=10), nominal=0.5)
TAU = bl.Hyper("tau", bl.Gamma(alpha=2, beta=1), nominal=1.5)
Z = bl.Param("z", bl.Normal(mu=0, sigma=1), by="site")
THETA = bl.Derived("theta", LEVEL + SLOPE * bl.col("height") + TAU * Z)


def observed(mean):
    return bl.Observed("y", bl.Normal(mu=mean, sigma=1))


SPEC = bl.Spec(observed(THETA), bl.Derived("variance", TAU**2), bl.Derived("rate", bl.exp(THETA)))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(10), 4)
    height = rng.normal(size=10)
    y = rng.normal((1 + height + rng.normal(size=10))[site])
    return pd.DataFrame({"site": site, "height": height[site], "x": rng.normal(size=40), "y": y})


@pytest.fixture(scope="module")
def ladder(table):
    return bl.climb(SPEC, table, STAIRS[1:], seed=1)


def by_hand(values, table):
    height = values["z"].site.copy(data=table.groupby("site")["height"].first().to_numpy())
    return values["tau"] * values["z"] + values["level"] + values["slope"] * height


def test_a_derived_changes_no_model():
    assert SPEC.observed == bl.Spec(observed(THETA.expression)).observed
    assert [item.name for item in SPEC.derived] == ["theta", "variance", "rate"]
    assert "Derived  variance = tau ** 2" in repr(SPEC)


@pytest.mark.parametrize("stair", ["map", "ml2", "map2"])
def test_point_has_it_at_the_estimate(ladder, table, stair):
    point = ladder[stair].point
    assert np.allclose(point["theta"], by_hand(point, table))
    assert np.allclose(point["rate"], np.exp(point["theta"]))
    assert ladder[stair].summary().loc["variance", "estimate"] == pytest.approx(point["tau"] ** 2)


def test_stair_1_gives_what_needs_no_prior(table):
    theta = bl.Derived("theta", TAU * Z)
    fit = bl.fit(bl.Spec(observed(theta), bl.Derived("variance", TAU**2)), table, "ml")
    assert np.allclose(fit.groups("theta")["estimate"], table.groupby("site")["y"].mean())
    assert "variance" not in fit.point
    with pytest.raises(bl.SpecError, match="not estimated"):
        bl.estimate(fit, "variance", bl.loss.squared())


@pytest.mark.parametrize("stair", ["ml2", "map2", "bayes"])
def test_idata_has_it_draw_by_draw(ladder, table, stair):
    draws = ladder[stair].idata.posterior
    assert draws["theta"].dims == ("chain", "draw", "site")
    assert np.allclose(draws["theta"], by_hand(draws, table))
    assert np.allclose(draws["variance"], draws["tau"] ** 2)


def test_stair_5_gives_its_mean_and_not_its_value_at_the_means(ladder):
    fit = ladder["bayes"]
    means = fit.idata.posterior.mean(("chain", "draw"))
    assert float(fit.point["variance"]) == pytest.approx(float(means["variance"]), rel=0.01)
    assert np.allclose(fit.point["rate"], means["rate"], rtol=0.05)


def test_groups_and_decisions_match_the_centred_model(ladder, table):
    centred = bl.Param("theta", bl.Normal(mu=LEVEL + SLOPE * bl.col("height"), sigma=TAU), "site")
    ours, theirs = ladder["map2"], bl.fit(bl.Spec(observed(centred)), table, "map2", seed=1)
    for ask, tolerance in [
        (lambda fit: fit.groups("theta")[["n", "estimate", "sd", "lower", "upper"]], 1e-3),
        (lambda fit: bl.exceeds(fit, "theta", 1.0), 1e-3),
        (lambda fit: bl.contrast(fit, "theta", 0, 1), 1e-3),
        (lambda fit: bl.estimate(fit, "theta", bl.loss.absolute()), 1e-3),
        (lambda fit: bl.rank(fit, "theta", best="high").iloc[:, :1], 0.15),
    ]:
        assert np.allclose(ask(ours), ask(theirs), atol=tolerance)
    assert set(ladder.groups("rate").index.get_level_values("stair")) == set(STAIRS[1:])
    assert "variance" in repr(ladder)


def test_the_joint_model_has_it_as_a_deterministic(table):
    model = bl.build(SPEC, table, "bayes")
    assert {"theta", "variance", "rate"} <= {x.name for x in model.deterministics}
    assert model.named_vars_to_dims["theta"] == ("site",)
    names = ["level", "slope", "tau", "z", "theta"]
    level, slope, tau, z, theta = pm.draw(
        [model[x] for x in names], random_seed=1, mode="FAST_COMPILE"
    )
    assert np.allclose(theta, level + slope * table["height"][::4] + tau * z)


def test_it_is_saved_updated_and_simulated(ladder, table, tmp_path):
    fit = ladder["map2"]
    bl.save(fit, tmp_path / "fit.nc")
    again = bl.load(tmp_path / "fit.nc")
    assert again.spec == fit.spec
    pd.testing.assert_frame_equal(again.groups("rate"), fit.groups("rate"))
    assert len(bl.update(fit, table.head(4).assign(site=10)).groups("theta")) == 11
    _, truth = bl.simulate(SPEC, table.drop(columns="y"), seed=1)
    assert np.allclose(truth["theta"], by_hand(truth, table))


def test_the_risk_of_twice_a_param_is_four_times_its_own(table):
    theta = bl.Param("theta", bl.Normal(mu=LEVEL, sigma=TAU), by="site")
    spec, at = bl.Spec(observed(theta), bl.Derived("twice", 2 * theta)), {"level": 0, "tau": 1}
    once, twice = (
        bl.risk(
            spec, table[["site"]], "ml2", bl.loss.squared(), at=at, n=5, seed=1, name=name
        ).losses
        for name in ("theta", "twice")
    )
    assert np.allclose(twice, 4 * once, rtol=1e-4)


def test_beside_a_formula_it_is_in_the_users_coordinates(table):
    spec = bl.formula("y ~ x + (1 | site)")
    at_two = bl.Derived("at_two", spec.variables["Intercept"] + 2 * spec.variables["x"])
    fit = bl.fit(bl.Spec(*spec.observed, at_two), table.assign(x=table["x"] + 50), "map2", seed=1)
    for values in (fit.point, fit.idata.posterior):
        assert np.allclose(values["at_two"], values["Intercept"] + 2 * values["x"])


def test_it_can_have_a_shape_enter_a_prior_and_be_indexed(table):
    pair = bl.Param("pair", bl.Normal(mu=0, sigma=bl.Derived("spread", 2 * TAU)), "team", shape=2)
    scaled = bl.Derived("scaled", pair * np.array([1.0, 3.0]))
    spec = bl.Spec(observed(scaled.at("site") @ bl.col(["x", "height"])))
    fit = bl.fit(spec, table, "map")
    assert float(fit.point["spread"]) == 3
    assert np.allclose(fit.point["scaled"], fit.point["pair"].values * [1, 3])
    assert np.allclose(fit.groups("scaled")["estimate"], fit.point["scaled"].values.ravel())
    assert bl.build(spec, table, "bayes").named_vars_to_dims["scaled"] == ("team", "scaled_dim")


def test_what_has_no_value_for_each_group_is_refused(table):
    with pytest.raises(bl.DataError, match="uses x, but"):
        bl.fit(bl.Spec(observed(bl.Derived("mean", Z + bl.col("x")))), table, "map")
    other = bl.Param("other", bl.Normal(mu=0, sigma=1), by="day")
    with pytest.raises(bl.DataError, match="uses other, but"):
        crossed = table.assign(day=np.arange(40) % 3)
        bl.fit(bl.Spec(observed(bl.Derived("mean", Z + other))), crossed, "map")
    with pytest.raises(bl.SpecError, match="on which no Observed depends"):
        bl.Spec(observed(Z), bl.Derived("variance", TAU**2))
    with pytest.raises(bl.SpecError, match="Rename one"):
        bl.Spec(observed(Z), bl.Derived("z", 2 * Z))
    with pytest.raises(bl.SpecError, match="Rename one"):
        bl.Spec(observed(bl.Derived("a", Z)), bl.Derived("a", 2 * Z))
    with pytest.raises(bl.SpecError, match="for each row"):
        bl.Derived("a", Z.at("home"))
