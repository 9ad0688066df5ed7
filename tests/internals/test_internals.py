"""Each undocumented name of another package still exists, and still means what we take it to."""

import dataclasses

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar
import pytensor.tensor as pt
import pytest
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from scipy import special

from bayes_ladder.internals import arviz, nutpie, pymc, pymc_smc
from bayes_ladder.internals.pytensor import constant_index, numpy_function, op_name, performer
from bayes_ladder.model.tensors import QUICK
from bayes_ladder.numerics import steps


def test_arviz_takes_draws_by_variable_chain_and_draw():
    draws = np.random.default_rng(0).normal(size=(2, 4, 500))
    draws[1, 0] += 3
    assert (arviz.rhat(draws) > 1.1).tolist() == [False, True]
    for method, prob in [("bulk", None), ("mean", None), ("tail", (0.05, 0.95))]:
        assert (arviz.ess(draws, method, prob) > 1000).tolist() == [True, False]


def test_arviz_gives_the_largest_ratio_the_largest_weight():
    ratios = -0.5 * np.log((np.arange(4000) + 0.5) / 4000)  # a Pareto tail with k = 0.5
    log_weights, k = arviz.smoothed_log_weights(ratios)
    assert np.exp(log_weights).sum() == pytest.approx(1)
    assert log_weights.argmax() == ratios.argmax()
    assert k == pytest.approx(0.5, abs=0.05)


def sampled(compiled):
    from nutpie import sample

    settings = {"progress_bar": False, "return_raw_trace": True, "blocking": False}
    return nutpie.raw_trace(
        sample(compiled, draws=50, tune=100, chains=2, cores=1, seed=1, **settings)
    )


def test_nutpie_samples_a_python_density_into_a_raw_trace():
    def density(z):
        return -((z - [5, -5]) ** 2).sum() / 2, [5, -5] - z

    draws, stats = sampled(nutpie.from_density(density, 2, lambda seed: np.zeros(2)))
    z = nutpie.gathered(draws, "z", 50)
    assert z.shape == (2, 50, 2)
    assert z.mean(axis=(0, 1)) == pytest.approx([5, -5], abs=0.6)
    names = ("diverging", "energy", "depth", "n_steps", "step_size", "logp", "mean_tree_accept")
    assert {nutpie.gathered(stats, name, 50).shape for name in names} == {(2, 50, 1)}


def test_nutpie_takes_our_starts_and_names_its_data():
    from nutpie import compile_pymc_model

    with pm.Model(coords={"g": ["a,b"]}) as model:
        pm.Data("unused", 1.0)
        pm.Normal("x", pm.Data("centre", 0.0), dims="g")
    seeds = []
    compiled = nutpie.started_unlabelled(
        compile_pymc_model(model), lambda seed: seeds.append(seed) or np.ones(1)
    )
    assert nutpie.data_names(compiled) == {"centre"}
    assert not compiled.coords and "_coords" in {f.name for f in dataclasses.fields(compiled)}
    draws, _ = sampled(compiled.with_data(centre=np.array(9.0)))
    assert len(seeds) >= 2
    assert nutpie.gathered(draws, "x", 50).mean() == pytest.approx(9, abs=0.6)


def test_pymc_names_flat_priors_and_gives_transformed_starts():
    with pm.Model() as model, pytensor.config.change_flags(**QUICK):
        variables = [pm.Flat("a"), pm.HalfFlat("b"), pm.Normal("c")]
        start = pymc.initial_point_fn(model, overrides={"b": np.e}, return_transformed=True)(0)
    assert [pymc.is_flat(rv) for rv in variables] == [True, True, False]
    assert list(start.values()) == pytest.approx([0, 1, 0])


def test_pymc_rewrites_densities():
    x = pt.dscalar()
    assert pymc.stabilised(pt.log(1 + pt.exp(x))).eval({x: 1000.0}, **QUICK) == 1000
    density = pm.logp(pm.Normal.dist(0, x), 0.0)
    rewritten = rewrite_graph(density, (), pymc.impossible_as_minus_infinity())
    with np.errstate(invalid="ignore"):
        assert rewritten.eval({x: -1.0}, **QUICK) == -np.inf
        assert pymc.compile_graph([x], [density], **QUICK)(-1.0) == [-np.inf]


def test_pymc_keeps_advis_means_and_softplus_widths():
    with pm.Model(), pytensor.config.change_flags(**QUICK):
        pm.Flat("z", shape=2)
        advi = pm.ADVI(start={"z": np.array([1.0, 2])}, start_sigma={"z": np.array([3.0, 4])})
    np.testing.assert_allclose(pymc.mean_field(advi.approx), [[1, 2], [3, 4]])


def test_pymc_calls_the_steps_of_its_smc_kernel_and_keeps_its_state():
    calls = []

    def recorded(name):
        def step(self):
            calls.append((name, all(hasattr(self, field) for field in pymc_smc.STATE)))
            return getattr(pymc_smc.IMH, name)(self)

        return step

    kernel = type("Kernel", (pymc_smc.IMH,), {name: recorded(name) for name in pymc_smc.STEPS})
    with pm.Model(), pytensor.config.change_flags(**QUICK):
        pm.Normal("y", pm.Normal("x"), observed=0.5)
        pm.sample_smc(
            30, kernel, chains=1, cores=1, random_seed=1, progressbar=False,
            compute_convergence_checks=False, return_inferencedata=False,
            compile_kwargs=dict(QUICK),
        )  # fmt: skip
    assert calls[-len(pymc_smc.STEPS) :] == [(name, True) for name in pymc_smc.STEPS]


def test_pytensor_has_every_scalar_operation_that_we_name():
    named = {*steps._COMPARISONS, *steps._ON_FLOATS, *steps._ON_BOOLEANS, *steps._CHOICES}
    assert {name for name in named if not hasattr(pytensor.scalar, name)} == set()


def test_pymcs_checks_are_made_of_operations_that_we_name():
    x = pt.dscalar()
    nodes = list(toposort([pm.logp(pm.Gamma.dist(x, x), x)], blockers=[x]))
    assert {"Elemwise", "CheckParameterValue", "All", "MakeVector"} <= {
        op_name(node.op) for node in nodes
    }
    assert all(steps.step_for(node) for node in nodes)


def test_pytensor_names_its_functions_and_runs_single_nodes():
    x = pt.dscalar()
    assert numpy_function(pt.exp(x).owner.op.scalar_op, 1) is np.exp
    assert numpy_function(pt.gammaln(x).owner.op.scalar_op, 1) is special.gammaln
    assert performer(x.astype("int64").owner)(np.array([1.7, -1.7])).tolist() == [1, -1]
    node = pt.dmatrix()[1, 2:4].owner
    assert constant_index(node.op, node.inputs) == (1, slice(2, 4))
