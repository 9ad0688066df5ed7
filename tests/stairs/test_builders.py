"""The emitted PyMC model is the objective that `fit` solves."""

import gc
import weakref

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayes_ladder as bl

QUICK = {"mode": "FAST_COMPILE"}
A = pd.DataFrame({"g": list("abcde"), "y": [-2.4, -1.2, 0, 1.2, 2.4], "se": 1.0})
PRIORS = {"nu": bl.Normal(1, 3), "tau": bl.Gamma(2, 1)}


def log_density(model, values, jacobian=False):
    """At values in natural units, by name."""
    point = {}
    for rv in model.free_RVs:
        value, transform = np.asarray(values[rv.name], float), model.rvs_to_transforms[rv]
        if transform is not None:
            value = transform.forward(value, *rv.owner.inputs).eval(mode="FAST_COMPILE")
        point[model.rvs_to_values[rv].name] = value
    return float(model.compile_logp(jacobian=jacobian, **QUICK)(point))


def at_estimate(fit):
    values, layout = {name: array.values for name, array in fit.point.items()}, fit.bound.layout
    for name in fit.bound.coordinates.moved:
        values[f"{name}_standard"] = layout.array(name, fit.vector)
    for name in layout.matrices:
        values[f"{name}_standard_partials"] = fit.vector[layout.spans[name]]
    return values


def test_each_builder_emits_its_stairs_density():
    spec = bl.normal_normal("y", "g", "se", priors=PRIORS, nominal={"tau": 2})
    theta, nu, tau = np.array([-1, 0, 0.5, 1, 3]), 0.4, 1.7
    likelihood = stats.norm.logpdf(A.y, theta).sum()
    evidence = stats.norm.logpdf(A.y, nu, np.hypot(1, tau)).sum()
    hyper = stats.norm.logpdf(nu, 1, 3) + stats.gamma.logpdf(tau, 2)
    expected = {
        "ml": ({"theta"}, likelihood),
        "map": ({"theta"}, likelihood + stats.norm.logpdf(theta, 1, 2).sum()),
        "ml2": ({"nu", "tau"}, evidence),
        "map2": ({"nu", "tau"}, evidence + hyper),
        "bayes": ({"nu", "tau"}, evidence + hyper),
    }
    for stair, (names, density) in expected.items():
        model = bl.build(spec, A, stair, "conjugate")
        assert type(model) is pm.Model
        assert {rv.name for rv in model.free_RVs} == names
        assert log_density(model, {"theta": theta, "nu": nu, "tau": tau}) == pytest.approx(density)


CASES = [
    (bl.normal_normal("Yield", "Batch"), "dyestuff"),
    (bl.beta_binomial("hits", "at_bats", "player"), "efron_morris"),
    (bl.gamma_poisson("incidents", "service", "type"), "ships"),
    (bl.formula("Reaction ~ Days + (Days | Subject)"), "sleepstudy"),
    (bl.formula("incidence ~ period + (1 | herd)", "binomial", trials="size"), "cbpp"),
]


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
@pytest.mark.parametrize(("spec", "name"), CASES, ids=[name for _, name in CASES])
def test_the_estimate_is_the_top_of_the_models_density(data, spec, name, stair):
    fit = bl.fit(spec, data(name), stair)
    model, values = fit.model, at_estimate(fit)
    if stair in (1, 3):
        assert log_density(model, values) == pytest.approx(
            fit.log_likelihood or fit.log_evidence, abs=1e-7
        )
    point = {}
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        value = (
            transform.forward(values[rv.name], *rv.owner.inputs).eval(mode="FAST_COMPILE")
            if transform
            else values[rv.name]
        )
        point[model.rvs_to_values[rv].name] = value
    slopes = model.compile_dlogp(jacobian=False, **QUICK)(point)
    np.testing.assert_allclose(slopes, 0, atol=1e-5)


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_plain_find_map_agrees_with_fit(stair):
    spec = bl.normal_normal("y", "g", "se", priors=PRIORS)
    found = pm.find_MAP(
        model=bl.build(spec, A, stair), jitter=False, return_inferencedata=True,
        progressbar=False, compile_kwargs=QUICK,
    )["posterior"]  # fmt: skip
    point = bl.fit(spec, A, stair).point
    for name, value in found.items():
        np.testing.assert_allclose(value.squeeze(), point[name], atol=1e-3)


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_fit_runs_find_map_on_its_own_model_and_refit_does_not(monkeypatch, stair):
    models, original = [], pm.find_MAP
    monkeypatch.setattr(pm, "find_MAP", lambda **kw: models.append(kw["model"]) or original(**kw))
    fit = bl.fit(bl.normal_normal("y", "g", "se"), A, stair)
    again = bl.refit(fit, A)
    assert models == [fit.model]
    np.testing.assert_allclose(again.vector, fit.vector, atol=1e-7)


def test_the_lkj_density_is_pymcs():
    from bayes_ladder.density.hyper_prior import lkj_terms
    from bayes_ladder.latents.correlated import correlation_matrix, partial_correlations

    partials = np.array([0.3, -0.5, 0.2, 0.6, 0.1, -0.7])
    matrix = correlation_matrix(partials, 4)
    factor = np.linalg.cholesky(matrix)
    np.testing.assert_allclose(partial_correlations(factor), partials)
    exponents, constant = lkj_terms(bl.LKJCorr(eta=3), 4, as_partials=False)
    of_factor = pm.logp(pm.LKJCorr.dist(4, 3), factor).eval(mode="FAST_COMPILE")
    of_matrix = of_factor - np.log(np.diag(factor)) @ [3, 2, 1, 0]
    assert exponents @ np.log1p(-(partials**2)) + constant == pytest.approx(of_matrix)
    below, steps = np.tril_indices(4, -1), 1e-6 * np.eye(6)
    jacobian = (correlation_matrix(partials + steps, 4) - matrix)[:, below[0], below[1]] / 1e-6
    sampled = lkj_terms(bl.LKJCorr(eta=3), 4, as_partials=True)[0] - exponents
    assert sampled @ np.log1p(-(partials**2)) == pytest.approx(
        np.linalg.slogdet(jacobian)[1], abs=1e-4
    )


def test_a_built_model_can_be_cloned_and_extended():
    from pymc.model.fgraph import clone_model

    model = clone_model(bl.build(bl.normal_normal("y", "g", "se"), A, "bayes"))
    with model:
        pm.Deterministic("gap", model["theta"][4] - model["theta"][0])
        draws = pm.sample_prior_predictive(5, random_seed=1, compile_kwargs=QUICK)
    assert draws["prior"]["theta"].coords["g"].values.tolist() == list("abcde")
    assert draws["prior_predictive"]["y"].shape == (1, 5, 5)


def test_building_inside_another_model_leaves_it_alone():
    with pm.Model() as outer:
        bl.fit(bl.normal_normal("y", "g", "se"), A, 3)
    assert not outer.named_vars


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_a_forgotten_fit_frees_its_table(data, stair):
    fit = bl.fit(bl.formula("Reaction ~ Days + (Days | Subject)"), data("sleepstudy"), stair)
    table = weakref.ref(fit.bound.table)
    del fit
    gc.collect()
    assert table() is None


def test_a_collapsed_model_outlives_its_builder_and_pickles():
    import cloudpickle

    model = bl.build(bl.normal_normal("y", "g", "se"), A, 3)
    model = cloudpickle.loads(cloudpickle.dumps(model.copy()))
    gc.collect()
    expected = stats.norm.logpdf(A.y, 0.4, np.hypot(1, 1.7)).sum()
    assert log_density(model, {"nu": 0.4, "tau": 1.7}) == pytest.approx(expected)
