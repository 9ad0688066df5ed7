"""`pm.LKJCholeskyCov` in the spellings that PyMC's users write, on simulated data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayes_ladder as bl
from bayes_ladder.bridge import covariances

CAFES = [f"c{i}" for i in range(15)][::-1]
RNG = np.random.default_rng(0)
CAFE, X = RNG.permutation(np.repeat(range(15), 8)), RNG.normal(size=120)
TRUE = RNG.multivariate_normal([3, -1], [[1, -0.5], [-0.5, 0.6]], 15)
Y = RNG.normal(TRUE[CAFE, 0] + TRUE[CAFE, 1] * X, 0.5)
DIMS = ("cafe", "term")


def scores(transposed=False):
    return pm.Normal("z", dims=DIMS[::-1] if transposed else DIMS)


SPELLINGS = {
    "chol": lambda m, chol: pm.MvNormal("b", m, chol=chol, dims=DIMS),
    "cov": lambda m, chol: pm.MvNormal("b", pt.stack([*m]), cov=chol.dot(chol.T), dims=DIMS),
    "zero mean": lambda m, chol: m + pm.MvNormal("b", 0, chol=chol, dims=DIMS),
    "named": lambda m, chol: pm.Deterministic("b", m + pt.dot(chol, scores(True)).T, dims=DIMS),
    "no dims": lambda m, chol: m + pm.Deterministic("b", (chol @ scores().T).T),
    "rows": lambda m, chol: pm.Deterministic("b", m + scores() @ chol.T, dims=DIMS),
    "inline": lambda m, chol: m + pt.dot(chol, scores(True)).T,
}


def cafes(effects, size=2, cafe=CAFE, sd_dist=None):
    with pm.Model(coords={"cafe": CAFES, "term": ["one", "x", "xx"][:size]}) as model:
        sd_dist = pm.Exponential.dist([1, 2, 3][:size]) if sd_dist is None else sd_dist
        chol, _, _ = pm.LKJCholeskyCov("chol", n=size, eta=3, sd_dist=sd_dist)
        b = effects(pm.Normal("m", 0, 5, shape=size), chol)
        mean = sum(b[cafe, k] * X**k for k in range(size))
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=Y)
    return model


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_the_formula(spelling):
    table = {"y": Y, "x": X, "cafe": CAFE}
    theirs = bl.fit(bl.formula("y ~ x + (x | cafe)"), table, 3, through_pymc=False)
    ours = bl.fit(*bl.from_pymc(cafes(SPELLINGS[spelling])), 3, through_pymc=False)
    assert ours.route == "gaussian"
    assert ours.log_evidence == pytest.approx(theirs.log_evidence, abs=1e-5)
    assert list(ours.point["chol_effects" if spelling == "inline" else "b"]["cafe"]) == CAFES


@pytest.mark.parametrize("spelling", ["chol", "named", "no dims", "inline"])
def test_three_effects_and_a_group_without_rows(spelling):
    spec, _ = bl.from_pymc(cafes(SPELLINGS[spelling], 3, np.where(CAFE == 4, 5, CAFE)))
    assert {x.name for x in spec.hypers} == {"m", "sigma", "chol_stds", "chol_corr"}


def test_centred_and_non_centred_are_one_spec():
    first, *others = (bl.from_pymc(cafes(SPELLINGS[x]))[0] for x in ("chol", "named", "rows"))
    assert others == [first, first]


MISUSES = {
    "the wrong side": lambda m, chol: scores() @ chol,
    "twice": lambda m, chol: scores() @ chol.T + pm.MvNormal("b", m, chol=chol, dims=DIMS),
    "an element": lambda m, chol: scores() @ chol.T + chol[1, 0],
    "scores used again": lambda m, chol: (z := scores()) @ chol.T + z,
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_other_uses_are_refused(misuse):
    with pytest.raises(bl.SpecError, match=r"'chol'.*LKJCholeskyCov"):
        bl.from_pymc(cafes(MISUSES[misuse]))


def test_spreads_that_may_be_negative_are_refused():
    with pytest.raises(bl.SpecError, match=r"'chol'.*negative"):
        bl.from_pymc(cafes(SPELLINGS["chol"], sd_dist=pm.Normal.dist(1, 1)))


def test_a_misread_eta_is_caught(monkeypatch):
    monkeypatch.setattr(covariances, "distribution", lambda _, eta: bl.LKJCorr(eta=eta + 0.01))
    with pytest.raises(bl.SpecError, match=r"'chol_stds'.*log density"):
        bl.from_pymc(cafes(SPELLINGS["chol"]))


def test_a_correlated_array_keeps_its_correlation_beside_a_matrix_product():
    b = bl.Param("b", bl.Normal(0, 1), "cafe", 2, bl.Hyper("r", bl.LKJCorr(eta=2)))
    spec = bl.Spec(bl.Observed("y", bl.Normal(b @ [1, 0] + (b @ [0, 1]) * bl.col("x"), 1)))
    assert "r" in bl.fit(spec, {"y": Y, "x": X, "cafe": CAFE}, 3, through_pymc=False).point
