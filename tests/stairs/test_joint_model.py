"""PyMC's own functions work on stair 5's models with our draws."""

import functools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayes_ladder as bl
from bayes_ladder.decisions.forward import draw_vectors
from bayes_ladder.density.hyper_prior import HyperPrior
from bayes_ladder.density.joint import Joint
from bayes_ladder.inference.problem import Problem
from bayes_ladder.model.bound import bind
from bayes_ladder.stairs.builders import emit
from bayes_ladder.stairs.emitted import Emitted
from bayes_ladder.stairs.record import BAYES

QUICK = {"mode": "FAST_COMPILE"}
QUIET = {"progressbar": False, "compile_kwargs": QUICK}
SLOPES = bl.formula("Reaction ~ Days + (Days | Subject)")


def simulated():
    rng = np.random.default_rng(3)
    g, year = np.repeat(range(6), 9), np.tile(np.arange(2010.0, 2019), 6)
    f, x = rng.choice(list("abc"), 54), rng.uniform(1, 4, 54)
    y = 1000 + rng.normal(0, 2, 6)[g] + 0.5 * (year - 2014) + rng.normal(size=54)
    return pd.DataFrame(
        {"g": g, "h": g // 2, "year": year, "f": f, "x": x, "y": y, "k": rng.poisson(3 * x)}
    )


def log_normal_rates():
    mu, tau = bl.Hyper("mu", bl.Normal(0, 2)), bl.Hyper("tau", bl.HalfNormal(1))
    rate = bl.Param("rate", bl.LogNormal(mu, tau), by="g")
    return bl.Spec(bl.Observed("k", bl.Poisson(rate * bl.col("x"))))


TABLE = simulated()
SPECS = {
    "a calendar year": bl.formula("y ~ f * year + (year | g)"),
    "a factor's effects": bl.formula("y ~ log(x) + (x + f | g)"),
    "LKJ": bl.formula("y ~ x + (f | g)", priors={"g_corr": bl.LKJCorr(eta=2)}),
    "one own spread": bl.formula("y ~ x + (x | g)", priors={"x|g_sigma": bl.HalfNormal(1)}),
    "own coefficients": bl.formula("k ~ x + (1 | h/g)", "poisson", priors={"x": bl.Normal(0, 1)}),
    "log-normal": log_normal_rates(),
}


@functools.cache
def problem_of(case):
    return Problem(bind(SPECS[case], TABLE))


def coordinates(model, values):
    """The sampler's point, from each free variable's value by name."""
    given = {rv: np.asarray(values[rv.name]) for rv in model.free_RVs}
    with pm.pytensorf.pytensor.config.change_flags(**QUICK):
        return pm.initial_point.make_initial_point_fn(model=model, overrides=given)(0)


@pytest.mark.parametrize(
    ("case", "public"), [*((case, False) for case in SPECS), ("a calendar year", True)]
)
def test_the_joint_model_is_the_declared_one(case, public):
    """Its density, less the log Jacobian of the change of variables, is prior times likelihood."""
    problem = problem_of(case)
    emitted, layout = problem.emit(BAYES, None, public=public), problem.bound.layout
    model, vector = emitted.model, problem.pilot.vectors[1]
    point = coordinates(model, {rv.name: x for rv, x in emitted.values(vector).items()})
    (output,) = model.replace_rvs_by_values([emitted.vector()])
    function = model.compile_fn(output, inputs=model.value_vars, **QUICK)
    assert function(point) == pytest.approx(vector, rel=1e-7, abs=1e-8)

    def slope(key, place):
        step = np.zeros(point[key].shape)
        step[place] = 1e-4
        ends = [function(point | {key: point[key] + side * step}) for side in (1, -1)]
        return (ends[0] - ends[1]) / 2e-4

    jacobian = [slope(key, place) for key, x in point.items() for place in np.ndindex(x.shape)]
    joint = Joint(problem.bound, layout.theta, layout.theta, measure=False)
    declared = joint.at(joint.from_natural(vector), 0).value
    declared += HyperPrior(problem.bound, layout.eta, as_partials=True)(vector[: layout.n_eta])[0]
    sampled = model.compile_logp(**QUICK)(point)
    assert sampled - np.linalg.slogdet(jacobian)[1] == pytest.approx(declared, abs=1e-4)
    users = problem.emit(BAYES, None, public=True)
    point = coordinates(users.model, {rv.name: x for rv, x in users.values(vector).items()})
    assert users.model.compile_logp(**QUICK)(point) == pytest.approx(sampled, 1e-8)


@pytest.mark.parametrize("case", SPECS)
def test_pymc_draws_from_the_declared_prior(case):
    problem, count = problem_of(case), 400
    bound, model = problem.bound, problem.model(BAYES, None)
    assert not model.potentials
    names = [bound.layout.names[name] for name in bound.layout.spans]
    theirs = pm.draw([model[name] for name in names], count, random_seed=1, **QUICK)
    variables = list(bound.spec.variables.values())
    ours = draw_vectors(bound, variables, {}, 4000, np.random.default_rng(1))
    for name, draws in zip(bound.layout.spans, theirs):
        expected = bound.layout.array(name, bound.coordinates.typed(ours)).reshape(4000, -1)
        for a, b in list(zip(draws.reshape(count, -1).T, expected.T))[:4]:
            assert np.ptp(b) == 0 or stats.ks_2samp(a, b).pvalue > 1e-3, name


def test_a_block_that_needs_no_recentring_has_the_same_density():
    bound, densities = problem_of("a calendar year").bound, []
    vector = problem_of("a calendar year").pilot.vectors[1]
    for public in (False, True):
        emitted = emit(Emitted(bound, is_public=public), BAYES, None, {})
        values = {rv.name: x for rv, x in emitted.values(vector).items()}
        densities.append(emitted.model.compile_logp(**QUICK)(coordinates(emitted.model, values)))
    assert densities[0] == pytest.approx(densities[1], 1e-8)


def test_lkj_is_a_prior_that_pymc_draws_from():
    model = problem_of("LKJ").model(BAYES, None)
    draws = pm.draw(model["g_corr"], 3000, random_seed=1, **QUICK)
    # Each of three effects' correlations has the variance 1 / (2 eta + 2).
    assert draws[:, [1, 2, 2], [0, 0, 1]].std(axis=0) == pytest.approx(6**-0.5, abs=0.02)


@pytest.mark.parametrize("case", SPECS)
def test_idata_has_every_free_variable(case):
    fit, model = bl.fit(SPECS[case], TABLE, 4, draws=5), problem_of(case).model(BAYES, None)
    for rv in model.free_RVs:
        dims = tuple(model.named_vars_to_dims.get(rv.name, ()))
        assert fit.idata.posterior[rv.name].dims == ("chain", "draw", *dims)


@pytest.mark.filterwarnings("ignore:The fit on stair 5")
@pytest.mark.parametrize(
    ("case", "marginal"),
    [("a calendar year", "auto"), ("LKJ", "auto"), ("one own spread", "none")],
)
def test_lp_is_the_log_density_of_the_fits_model(case, marginal):
    fit = bl.fit(SPECS[case], TABLE, 5, marginal, draws=20, tune=60, chains=1, seed=1)
    density, posterior = fit.model.compile_logp(**QUICK), fit.idata.posterior
    for draw in (0, 7):
        point = coordinates(fit.model, posterior.isel(chain=0, draw=draw))
        assert density(point) == pytest.approx(float(fit.idata.sample_stats.lp[0, draw]), abs=1e-5)
    assert ("Intercept" in fit.model.named_vars) == (marginal == "none")


@pytest.fixture(scope="module")
def sleep(data):
    table = data("sleepstudy")
    return table, bl.fit(SLOPES, table, 4, seed=1, draws=100, chains=2)


def predicted(fit, model, name="Reaction"):
    found = pm.sample_posterior_predictive(
        fit.idata, model=model, random_seed=1, predictions=True, **QUIET
    )
    return found["predictions"][name].to_numpy().reshape(200, -1)


def means(fit, days, subjects):
    def draws(name):
        values = fit.idata.posterior[name].to_numpy()
        return values.reshape(200, -1)[:, subjects if values.ndim == 3 else [0]]

    return draws("Intercept") + draws("1|Subject") + (draws("Days") + draws("Days|Subject")) * days


def test_pymc_predicts_and_scores_with_our_draws(sleep):
    table, fit = sleep
    model, sigma = bl.build(SLOPES, table, 5), fit.idata.posterior["sigma"].values.reshape(-1, 1)
    mean = means(fit, table.Days.to_numpy(), pd.factorize(table.Subject, sort=True)[0])
    assert ((predicted(fit, model) - mean) / sigma).std() == pytest.approx(1, abs=0.02)
    rows = pm.compute_log_likelihood(fit.idata, model=model, extend_inferencedata=False, **QUIET)
    expected = stats.norm.logpdf(table.Reaction.to_numpy(), mean, sigma)
    assert rows["Reaction"].to_numpy().reshape(200, -1) == pytest.approx(expected)
    prior = pm.stats.compute_log_prior(fit.idata, model=model, extend_inferencedata=False, **QUIET)
    assert set(prior.data_vars) == {rv.name for rv in model.free_RVs}
    assert np.isfinite(prior.to_dataarray()).all()


def test_stair_two_predicts_with_its_own_model(data):
    fit = bl.fit(SLOPES, data("sleepstudy"), 2, seed=1, draws=100, chains=2)
    ours = bl.predictive(fit)["posterior_predictive"]["Reaction"].std(("chain", "draw")).mean()
    assert predicted(fit, fit.model).std(axis=0).mean() == pytest.approx(float(ours), rel=0.03)


def test_set_data_takes_new_rows(sleep):
    table, fit = sleep
    model, days, subjects = bl.build(SLOPES, table, 5), np.array([0.0, 20, 40]), [0, 0, 17]
    pm.set_data({"Days_data": days, "Subject_index": subjects}, model=model)
    errors = predicted(fit, model) - means(fit, days, subjects)
    assert errors.mean(axis=0) == pytest.approx(0, abs=6)
    assert errors.std(axis=0) == pytest.approx(26, abs=4)


@pytest.mark.filterwarnings("ignore:The following trace variables were implicitly frozen")
def test_do_reaches_columns_coefficients_and_spreads(sleep):
    table, fit = sleep
    model = bl.build(SLOPES, table, 5)
    mean = means(fit, 9.0, pd.factorize(table.Subject, sort=True)[0])
    later = predicted(fit, pm.do(model, {"Days_data": np.full(180, 9.0)}))
    assert (later - mean).std() == pytest.approx(26, abs=1)
    flat = predicted(fit, pm.do(model, {"Days": 0.0})).mean(axis=0).reshape(18, 10).mean(axis=0)
    assert flat == pytest.approx(251.4, abs=4)
    fixed = pm.do(model, {"1|Subject_sigma": 3.0, "Days|Subject_sigma": 0.5})
    effects = pm.draw([fixed["1|Subject"], fixed["Days|Subject"]], 200, random_seed=1, **QUICK)
    assert [x.std() for x in effects] == pytest.approx([3, 0.5], rel=0.06)


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_a_collapsed_model_says_why_it_cannot_predict(sleep):
    _, fit = sleep
    with pytest.raises(bl.SpecError, match="integrated out"):
        predicted(fit, fit.model)


def test_counts_beyond_32_bits_reach_the_model_whole():
    table = pd.DataFrame({"g": range(4), "k": [3 * 10**9, 2, 5, 7], "n": 10**10})
    model = bl.build(bl.beta_binomial("k", "n", "g"), table, 5)
    assert model["k_observed"].get_value().tolist() == table.k.tolist()


@pytest.mark.parametrize("stair", [2, 5])
@pytest.mark.parametrize("trials", [bl.col("k") + 2, 40])
@pytest.mark.parametrize("inflated", [False, True])
def test_pymc_draws_successes_in_trials(stair, trials, inflated):
    p = bl.Param("p", bl.Beta(2, 2), by="g")
    likelihood = bl.ZeroInflatedBinomial(0.8, trials, p) if inflated else bl.Binomial(trials, p)
    model = bl.build(bl.Spec(bl.Observed("k", likelihood)), TABLE, stair)
    draws = pm.draw(pm.do(model, {"p": np.ones(6)})["k"], 20, random_seed=1, **QUICK)
    assert (draws.max(axis=0) == (40 if isinstance(trials, int) else TABLE.k + 2)).all()


def test_any_column_name_becomes_data():
    table = TABLE.rename(columns={"x": "km/h", "g": "a/b", "f": ":f"})
    model = bl.build(bl.formula("y ~ `km/h` + `:f` + (1 | `a/b`)"), table, 5)
    assert {"km_h_data", "a_b_index", "f_category"} <= set(model.named_vars)


@pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
def test_a_later_response_prefixes_its_columns_but_not_itself():
    mean = bl.Hyper("slope", bl.Normal(0, 1)) * bl.col("x")
    spec = bl.Spec(*(bl.Observed(name, bl.Normal(mean, 1)) for name in "yk"))
    model = bl.build(spec, TABLE.assign(k=TABLE.k.where(TABLE.g > 0)), 5)
    assert {x.name for x in model.data_vars} == {"y_observed", "x_data", "k_observed", "k_x_data"}


@pytest.mark.parametrize(
    "spreads", [(2, 0, 0), (0, 1, 0), (0, 1, 3), (0, 0, 3), (2, 0, 3), (0, 0, 0)]
)
def test_do_can_switch_off_correlated_effects(spreads):
    names = ["1|g", "x|g", "k|g"]
    model = bl.build(bl.formula("y ~ x + k + (x + k | g)"), TABLE, 5)
    fixed = pm.do(model, {f"{name}_sigma": float(x) for name, x in zip(names, spreads)})
    effects = pm.draw([fixed[name] for name in names], 100, random_seed=1, **QUICK)
    assert [x.std() for x in effects] == pytest.approx(spreads, rel=0.1, abs=1e-5)


def angles():
    theta = bl.Param("theta", bl.Normal(bl.Hyper("angle", bl.VonMises(0, 1)), 1), by="g")
    return bl.Spec(bl.Observed("x", bl.Normal(theta, 1)))


@pytest.mark.filterwarnings("ignore:The fit on stair 5")
@pytest.mark.parametrize("spec", [bl.beta_binomial("k", "n", "g"), angles()])
def test_lp_has_the_jacobian_of_a_proportion_or_an_angle(spec):
    fit = bl.fit(spec, TABLE.assign(n=40), 5, draws=20, tune=60, chains=1, seed=1)
    point = coordinates(fit.model, fit.idata.posterior.isel(chain=0, draw=3))
    expected = float(fit.idata.sample_stats.lp[0, 3])
    assert fit.model.compile_logp(**QUICK)(point) == pytest.approx(expected, abs=1e-5)


def test_a_sampler_cannot_leave_a_logit_normal_prior():
    model = bl.build(bl.beta_binomial("k", "n", "g"), TABLE.assign(n=40), 5)
    point = {value.name: np.full(6 if value.ndim else (), -3.0) for value in model.value_vars}
    assert np.isfinite(model.compile_logp(**QUICK)(point))
