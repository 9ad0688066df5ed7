"""Stair 5: the joint model, seeds, diagnostics and limits."""

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl
from bayes_ladder.inference.diagnostics import diagnose, doubts

COLUMNS = ["lower", "upper"]


def test_the_joint_model_gives_the_exact_posterior(data):
    table, spec = data("eight_schools"), bl.normal_normal("y", "school", "se")
    joint, exact = bl.fit(spec, table, 5, "none", seed=1), bl.fit(spec, table, 4).groups()
    assert (joint.route, joint.status) == ("none", "converged")
    assert joint.model["theta"] in joint.model.free_RVs
    assert (np.abs(joint.groups()[COLUMNS] - exact[COLUMNS]).max(axis=1) < 0.2 * exact.sd).all()
    np.testing.assert_allclose(
        joint.point.theta, joint.idata["posterior"]["theta"].mean(("chain", "draw"))
    )


def test_a_glmm_is_sampled_jointly_and_refit_reuses_the_compiled_model(data, monkeypatch):
    import nutpie

    table = data("cbpp")
    spec = bl.formula("incidence ~ period + (1 | herd)", "binomial", trials="size")
    fit, exact = bl.fit(spec, table, 5, seed=1), bl.fit(spec, table, 4)
    assert (fit.route, fit.status) == ("none", "converged")
    for mine, theirs in ((fit.summary(), exact.summary()), (fit.groups(), exact.groups())):
        assert (np.abs(mine[COLUMNS] - theirs[COLUMNS]).max(axis=1) < 0.3 * theirs.sd).all()
    mirrored = bl.refit(fit, table.assign(incidence=table["size"] - table.incidence))
    np.testing.assert_allclose(mirrored.point["period"], -fit.point["period"], atol=0.05)
    monkeypatch.setattr(nutpie, "compile_pymc_model", None)
    again = bl.refit(fit, table).summary()
    assert (np.abs(again.estimate - fit.summary().estimate) < 0.15 * again.sd).all()


def test_groups_are_centred_according_to_their_data():
    from bayes_ladder.inference.problem import Problem
    from bayes_ladder.model.bound import bind

    table = pd.DataFrame(
        {"g": range(40), "y": np.tile([-1, 1.0], 20), "se": np.repeat([0.01, 30], 20)}
    )
    (centring,) = Problem(bind(bl.normal_normal("y", "g", "se"), table)).pilot.centrings.values()
    np.testing.assert_allclose(centring.weight, np.repeat([1, 0], 20), atol=0.01)


def test_the_gaussian_route_samples_the_spreads_alone(data):
    spec, table = bl.formula("Reaction ~ Days + (Days | Subject)"), data("sleepstudy")
    fit, exact = bl.fit(spec, table, 5, seed=1), bl.fit(spec, table, 4).summary()
    assert (fit.route, fit.diagnostics["variables"]) == ("gaussian", 4)
    assert (np.abs(fit.summary()[COLUMNS] - exact[COLUMNS]).max(axis=1) < 0.2 * exact.sd).all()
    draws = fit.idata["posterior"]
    level = (draws["Days"] + draws["Days|Subject"]).std(("chain", "draw"))
    np.testing.assert_allclose(level, fit.groups("Days|Subject").sd, rtol=0.06)


def test_diagnostics_find_the_one_bad_variable_among_many():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4, 500, 900))
    assert not doubts(diagnose(draws, np.zeros((4, 500)), 2), 2000)
    assert "diverged" in doubts(diagnose(draws[..., :2], rng.random((4, 500)) < 0.02, 2), 2000)[0]
    draws[0, :, 700] += 1
    assert "disagree" in doubts(diagnose(draws, None, 2), 2000)[0]


def test_too_many_draws_are_refused_and_chosen_groups_are_drawn():
    rng = np.random.default_rng(0)
    table = {
        "g": np.arange(60_000),
        "k": rng.binomial(20, rng.beta(2, 8, 60_000)),
        "n": np.full(60_000, 20),
    }
    spec = bl.beta_binomial("k", "n", "g")
    fit = bl.fit(spec, table, 5, seed=1)
    with pytest.raises(bl.FitError, match=r"the limit is.*draws\(name, labels\)"):
        fit.idata  # noqa: B018
    draws, rows = fit.draws("theta", [7, 59_999]), fit.groups().loc[[7, 59_999]]
    np.testing.assert_allclose(draws.mean(("chain", "draw")), rows.estimate, atol=0.005)
    np.testing.assert_allclose(draws.std(("chain", "draw")), rows.sd, rtol=0.05)


def test_too_large_a_dense_block_is_refused_before_it_is_made():
    rng = np.random.default_rng(0)
    table = {
        "y": rng.normal(size=60_000),
        "a": rng.integers(0, 15_000, 60_000),
        "b": rng.integers(0, 14_000, 60_000),
    }
    with pytest.raises(bl.FitError, match="the limit is 12,000"):
        bl.fit(bl.formula("y ~ (1 | a) + (1 | b)"), table, 3)
