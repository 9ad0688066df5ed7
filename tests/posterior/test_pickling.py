"""Results cross to other processes and give the same answers there."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytensor.tensor as pt
import pytest
import xarray as xr
from independent import A
from scipy.special import gammaln

import bayes_ladder as bl

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"g": np.repeat(list("abcdef"), 6), "x": RNG.normal(3, 1, 36)})
ROWS["k"] = RNG.poisson(np.repeat([1, 2, 3, 5, 8, 13], 6))
COUNTS = bl.formula("k ~ x + (1 | g)", "poisson")
META = bl.normal_normal("y", "g", "se")
ROUTES = {
    "conjugate": (bl.gamma_poisson("k", "x", "g"), [1, 2, 3, 4, 5]),
    "gaussian": (bl.formula("k ~ x + (x | g)"), [1, 2, 3, 4, 5]),
    "quadrature": (COUNTS, [1, 2, 3, 4]),
    "laplace": (COUNTS, [3, 4]),
    "none": (COUNTS, [5]),
}


def round_trip(result):
    return pickle.loads(pickle.dumps(result))


def assert_same(found, expected, table):
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-6)
    pd.testing.assert_frame_equal(found.predict(table), expected.predict(table), rtol=1e-6)
    xr.testing.assert_allclose(found.idata, expected.idata, rtol=1e-6)
    assert (found.step, found.status, found.notes) == (
        expected.step,
        expected.status,
        expected.notes,
    )


@pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_and_stair(route):
    spec, stairs = ROUTES[route]
    ladder = bl.climb(spec, ROWS, stairs, route, seed=1, draws=50, chains=2)
    size = len(pickle.dumps(ladder))
    copied = round_trip(ladder)
    for stair in stairs:
        assert_same(copied[stair], ladder[stair], ROWS.head())
        assert copied[stair].model.named_vars.keys() == ladder[stair].model.named_vars.keys()
    assert len({id(fit.problem) for fit in copied.values()}) == 1
    assert len(pickle.dumps(ladder)) < 1.2 * size, "what was computed since is not carried"


def test_updated_reduced_and_loaded_fits(tmp_path):
    fit = bl.fit(META, A, 4, seed=1, draws=20)
    bl.save(fit, tmp_path / "fit.nc")
    for other in (
        bl.update(fit, {"y": [9.0], "se": [1.0], "g": [7]}),
        bl.fit(META, pl.LazyFrame(A.to_dict("list")), 3, seed=1, draws=20),
        bl.load(tmp_path / "fit.nc"),
    ):
        assert_same(round_trip(other), other, A)
    assert_same(copy.deepcopy(fit), fit, A)


def test_a_process_pool_returns_ladders_and_takes_fits():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        ladder = pool.submit(bl.climb, META, A, [2, 3], seed=1, through_pymc=False).result()
        there = pool.submit(bl.Fit.groups, ladder[3]).result()
    pd.testing.assert_frame_equal(there, bl.fit(META, A, 3, seed=1).groups(), rtol=1e-6)


def test_joblib_carries_a_lambda():
    effect = bl.Param("effect", bl.Normal(0, 2), "g")
    mean = bl.apply(lambda x: pt.exp(x) + 1, effect)
    fit = bl.fit(bl.Spec(bl.Observed("k", bl.Poisson(mean))), ROWS, 2, seed=1, draws=20)
    (back,) = joblib.Parallel(2)([joblib.delayed(copy.copy)(fit)])
    assert_same(back, fit, ROWS.head())


def itself(x):
    return x


def log_inverse_factorial(x):
    return -gammaln(x + 1)


def test_an_exponential_family():
    poisson = bl.ExponentialFamily(
        statistic=itself,
        log_partition=np.exp,
        log_base_measure=log_inverse_factorial,
        discrete=True,
    )
    theta = bl.Param("theta", poisson.prior(bl.Hyper("mean", bl.Gamma(4, 1)), 1), "g")
    fit = bl.fit(bl.Spec(bl.Observed("k", poisson.likelihood(theta))), ROWS, 3, seed=1, draws=20)
    assert fit.idata.log_prior["theta"].notnull().all()
    pd.testing.assert_frame_equal(round_trip(fit).groups(), fit.groups(), rtol=1e-6)
