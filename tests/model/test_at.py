"""`theta.at(column)`, against dense algebra and hand-written densities."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayes_ladder as bl

TEAMS = list("abcdefg")
NOISE = 0.7


@pytest.fixture(scope="module")
def games():
    """Team g only ever plays away, and team a only at home."""
    rng = np.random.default_rng(1)
    home, away = rng.integers(0, 6, 90), rng.integers(1, 7, 90)
    skill = rng.normal(0, 1, 7)
    table = pd.DataFrame({"home": np.take(TEAMS, home), "away": np.take(TEAMS, away)})
    table["margin"] = rng.normal(0.4 + skill[home] - 0.5 * skill[away], NOISE)
    table["scored"] = rng.poisson(np.exp(2 + 0.3 * skill[home] - 0.2 * skill[::-1][away]))
    table["conceded"] = rng.poisson(np.exp(2 + 0.3 * skill[away] - 0.2 * skill[::-1][home]))
    return table


def indicators(labels):
    return (np.asarray(labels)[:, None] == np.array(TEAMS)) * 1.0


def design(table):
    return indicators(table["home"]) - 0.5 * indicators(table["away"])


def margins(by="team", combine=lambda home, away: home - 0.5 * away):
    tau = bl.Hyper("tau", bl.Gamma(alpha=2, beta=1), nominal=0.8)
    skill = bl.Param("skill", bl.Normal(mu=0.3, sigma=tau), by=by)
    mean = combine(skill.at("home"), skill.at("away"))
    return bl.Spec(bl.Observed("margin", bl.Normal(mu=mean, sigma=NOISE)))


def evidence(table, tau):
    x = design(table)
    covariance = tau**2 * x @ x.T + NOISE**2 * np.eye(len(x))
    return stats.multivariate_normal(0.3 * x.sum(axis=1), covariance).logpdf(table["margin"])


def given(table, tau):
    x = design(table)
    covariance = np.linalg.inv(x.T @ x / NOISE**2 + np.eye(7) / tau**2)
    return covariance @ (x.T @ table["margin"] / NOISE**2 + 0.3 / tau**2), covariance


@pytest.mark.parametrize("by", ["team", "home"])
def test_stairs_1_and_2_are_least_squares_and_ridge(games, by):
    ml, ridge = (bl.fit(margins(by), games, stair) for stair in ("ml", "map"))
    assert list(ml.point["skill"][by].values) == TEAMS
    assert np.allclose(ml.point["skill"], np.linalg.lstsq(design(games), games["margin"])[0])
    mean, covariance = given(games, 0.8)
    groups = ridge.groups("skill")
    assert np.allclose(groups["estimate"], mean)
    assert np.allclose(groups["sd"], np.sqrt(np.diag(covariance)))
    assert np.allclose(groups["raw"], ml.point["skill"])
    assert list(groups["n"]) == list((indicators(games.home) + indicators(games.away)).sum(axis=0))
    rows = games.head(5)
    found = ridge.predict(rows, target="mean")
    spread = np.sqrt(np.diag(design(rows) @ covariance @ design(rows).T))
    assert np.allclose(
        found["upper"], design(rows) @ mean + stats.norm.ppf(0.95) * spread, atol=0.02
    )  # by draws


@pytest.mark.parametrize("by", ["team", "home"])
@pytest.mark.parametrize("stair", ["ml2", "map2"])
def test_stairs_3_and_4_maximise_the_dense_evidence(games, stair, by):
    def loss(tau):
        return -evidence(games, tau) - (stair == "map2") * stats.gamma(2).logpdf(tau)

    tau = optimize.minimize_scalar(loss, bounds=(0.05, 5), options={"xatol": 1e-9}).x
    fit = bl.fit(margins(by), games, stair)
    assert fit.status == "converged"
    assert float(fit.point["tau"]) == pytest.approx(tau, rel=1e-4)
    assert fit.log_evidence == pytest.approx(evidence(games, tau), abs=1e-4)
    assert np.allclose(fit.point["skill"], given(games, tau)[0], atol=1e-4)


def test_stair_5_has_the_exact_posterior_means(games):
    taus = np.linspace(0.1, 5, 200)
    logs = np.array([evidence(games, tau) for tau in taus]) + stats.gamma(2).logpdf(taus)
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    fit = bl.fit(margins(), games, "bayes", seed=1)
    assert float(fit.point["tau"]) == pytest.approx(weights @ taus, abs=0.03)
    assert np.allclose(fit.point["skill"], weights @ [given(games, t)[0] for t in taus], atol=0.02)


@pytest.mark.parametrize("route", ["conjugate", "gaussian", "quadrature"])
def test_routes_that_need_one_level_a_row_decline(games, route):
    with pytest.raises(bl.SpecError, match="does not apply"):
        bl.fit(margins(), games, "ml2", marginal=route)


def test_quadrature_takes_teams_that_meet_in_separate_pairs(games):
    pairs = games.head(30).assign(home=list("ace") * 10, away=list("bdf") * 10)
    fit = bl.fit(margins(), pairs, "map2", marginal="quadrature")
    assert fit.log_evidence == pytest.approx(evidence(pairs, float(fit.point["tau"])), abs=1e-6)


def test_a_new_team_is_one_draw_in_whichever_column_names_it(games):
    fit = bl.fit(margins(), games, "map2")
    tau = float(fit.point["tau"])
    rows = {"home": ["x", "x", "b"], "away": ["x", "y", "y"]}
    found = fit.predict(rows, target="mean", plug_in=True)
    spreads = (found["upper"] - found["lower"]) / (2 * stats.norm.ppf(0.95))
    assert np.allclose(spreads, tau * np.array([0.5, 1.25**0.5, 0.5]), rtol=0.03)
    assert np.allclose(found["mean"], [0.15, 0.15, fit.point["skill"][1] - 0.15], atol=0.005)
    with pytest.raises(bl.DataError, match="no group 'x'"):
        fit.predict(rows, unseen="raise")


def test_a_new_teams_correlated_effects_stay_correlated(games):
    first, second = (
        bl.Param(name, bl.Normal(mu=0, sigma=1), by="team", correlation=0.8)
        for name in ("attack", "defence")
    )
    mean = first.at("home") - second.at("away")
    fit = bl.fit(bl.Spec(bl.Observed("margin", bl.Normal(mu=mean, sigma=NOISE))), games, "map")
    found = fit.predict({"home": ["x", "x"], "away": ["x", "y"]}, target="mean", plug_in=True)
    spreads = (found["upper"] - found["lower"]) / (2 * stats.norm.ppf(0.95))
    assert np.allclose(spreads, np.sqrt([2 - 2 * 0.8, 2]), rtol=0.04)


def rugby():
    level = bl.Hyper("level", bl.Normal(mu=2, sigma=3))
    tau = bl.Hyper("tau", bl.Gamma(alpha=2, beta=4), nominal=0.3)
    strength = bl.Param("strength", bl.Normal(mu=0, sigma=0.1), by="team")
    attack = bl.Param("attack", bl.Normal(mu=strength, sigma=tau), by="team")
    defence = bl.Param("defence", bl.Normal(mu=0, sigma=tau), by="team")
    ground = bl.Param("ground", bl.Normal(mu=0, sigma=0.2), by="home")
    scored = bl.exp(level + ground + attack.at("home") - defence.at("away"))
    conceded = bl.exp(level + attack.at("away") - defence.at("home"))
    return bl.Spec(
        bl.Observed("scored", bl.Poisson(mu=scored)),
        bl.Observed("conceded", bl.Poisson(mu=conceded)),
    )


def test_rugby_has_the_mode_of_a_hand_written_density(games):
    home, away = indicators(games["home"]), indicators(games["away"])

    def loss(x):
        level, strength, attack, defence, ground = np.split(x, [1, 8, 15, 22])
        first = level + home[:, :6] @ ground + home @ attack - away @ defence
        second = level + away @ attack - home @ defence
        like = stats.poisson.logpmf([games.scored, games.conceded], np.exp([first, second])).sum()
        scores = [
            strength / 0.1,
            (attack - strength) / 0.3,
            defence / 0.3,
            ground / 0.2,
            (level - 2) / 3,
        ]
        return np.sum(np.concatenate(scores) ** 2) / 2 - like

    best = optimize.minimize(loss, np.r_[2.0, np.zeros(27)], jac="3-point").x
    point = bl.fit(rugby(), games, "map").point
    names = ["level", "strength", "attack", "defence", "ground"]
    assert np.allclose(np.concatenate([np.ravel(point[n]) for n in names]), best, atol=1e-5)


def test_the_joint_model_has_data_for_each_column(games):
    model = bl.build(margins(), games, "bayes")
    assert list(np.take(TEAMS, model["team_at_away_index"].get_value())) == list(games["away"])


def test_a_fit_is_saved_updated_and_ranked(games, tmp_path):
    fit = bl.fit(rugby(), games, "map2")
    bl.save(fit, tmp_path / "fit.nc")
    again = bl.load(tmp_path / "fit.nc")
    assert again.spec == fit.spec
    rows = {"home": ["a", "new"], "away": ["g", "b"]}
    pd.testing.assert_frame_equal(*(x.predict(rows, observed="scored") for x in (fit, again)))
    more = bl.update(fit, games.head(3).assign(away="h"))
    assert list(more.groups("attack").index) == [*TEAMS, "h"]
    assert list(bl.rank(fit, "attack", best="high").index) == TEAMS


def test_simulation_uses_each_columns_team(games):
    skill = 100.0 * np.arange(7)
    table, _ = bl.simulate(margins(), games[["home", "away"]], at={"skill": skill}, seed=1)
    assert np.abs(table["margin"] - design(games) @ skill).max() < 5 * NOISE


def test_at_passes_through_apply(games):
    def combine(home, away):
        return bl.apply(lambda a, b: a[::-1][::-1] - 0.5 * b + 0 * a.sum(), home, away)

    fit = bl.fit(margins(combine=combine), games, "map")
    mean = given(games, 0.8)[0]
    assert np.allclose(fit.point["skill"], mean, atol=1e-6)
    assert np.allclose(fit.predict(games, plug_in=True)["mean"], design(games) @ mean, atol=1e-5)


def test_a_team_that_never_loses_has_no_maximum(games):
    skill = bl.Param("skill", bl.Normal(mu=0, sigma=1), by="team")
    chance = bl.invlogit(skill.at("home") - skill.at("away"))
    table = games.assign(won=((games.home == "a") | (np.arange(90) % 2 == 0)) * 1)
    with pytest.raises(bl.FitError, match="Separation: within 'a'"):
        bl.fit(bl.Spec(bl.Observed("won", bl.Bernoulli(p=chance))), table, "ml")


def test_what_at_cannot_mean_is_refused():
    skill = bl.Param("skill", bl.Normal(mu=bl.col("budget"), sigma=1), by="team")
    with pytest.raises(bl.SpecError, match="Move budget into the likelihood"):
        bl.Spec(bl.Observed("y", bl.Normal(mu=skill.at("home"), sigma=1)))
    with pytest.raises(bl.SpecError, match="belongs in a likelihood"):
        bl.Param("form", bl.Normal(mu=skill.at("home"), sigma=1), by="match")
    with pytest.raises(bl.SpecError, match="a column's name for each"):
        skill.at(["home", "season"])
    with pytest.raises(bl.SpecError, match="no levels"):
        bl.Param("one", bl.Normal(mu=0, sigma=1)).at("home")
    with pytest.raises(bl.SpecError, match="reaches outside"):
        bl.Spec(bl.Observed("y", bl.Normal(mu=0, sigma=skill.at("home"))))
