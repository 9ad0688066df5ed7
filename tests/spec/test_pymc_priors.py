"""Priors that are written with PyMC."""

import numpy as np
import pymc as pm
import pytest

import bayes_ladder as bl
from bayes_ladder.families import pymc_ops
from bayes_ladder.families.distributions import CONSTRUCTORS
from bayes_ladder.families.family import FAMILIES

NUMBERS = {"lower": 0.1, "upper": 3.0, "c": 1.0}
SCALAR = [n for n in CONSTRUCTORS if not FAMILIES[n].discrete and hasattr(pm, n)]
USUAL = [
    (name, {key: NUMBERS.get(key, 1.7 + at) for at, key in enumerate(FAMILIES[name].names)})
    for name in SCALAR
    if name not in ("NormalMixture", "LKJCorr", "Flat", "HalfFlat")
]
OTHER_FORMS = [
    ("Normal", {"mu": 1, "tau": 3}),
    ("HalfNormal", {"tau": 3}),
    ("StudentT", {"nu": 3, "lam": 7}),
    ("Gamma", {"alpha": 2, "beta": 3}),
    ("Gamma", {"mu": 2, "sigma": 0.7}),
    ("InverseGamma", {"mu": 2, "sigma": 0.7}),
    ("Exponential", {"lam": 3}),
    ("Exponential", {"scale": 3}),
    ("Beta", {"mu": 0.3, "nu": 7}),
    ("Wald", {"mu": 2, "phi": 3}),
    ("Rice", {"b": 2, "sigma": 3}),
    ("AsymmetricLaplace", {"q": 0.3, "mu": 1, "b": 2}),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "lower": 0}),
]


def quickly(graph):
    return graph.eval(mode="FAST_COMPILE")


@pytest.mark.parametrize(("name", "given"), USUAL + OTHER_FORMS)
def test_it_has_pymcs_log_density(name, given):
    """The slope of our distribution function, which is SciPy's and owes nothing to PyMC."""
    rv = getattr(pm, name).dist(**given)
    prior = bl.Hyper("x", rv).prior
    values = [arg.value for arg in prior.usual.values()]
    x = prior.family.ppf(np.array([0.15, 0.45, 0.8]), *values)
    rise = prior.family.cdf(x + 1e-5, *values) - prior.family.cdf(x - 1e-5, *values)
    assert np.allclose(np.log(rise / 2e-5), quickly(pm.logp(rv, x)), rtol=0, atol=1e-5)


def test_it_is_the_record_that_one_would_have_written():
    assert bl.Hyper("x", pm.Flat.dist()).prior == bl.Flat()
    assert bl.Hyper("x", pm.HalfFlat.dist()).prior == bl.HalfFlat()
    assert bl.Hyper("x", pm.Exponential.dist(3)).prior == bl.Exponential(3)
    assert bl.Param("x", pm.Normal.dist(0, 1, shape=3), shape=3).prior == bl.Normal(0, 1)
    assert bl.Param("x", pm.Gamma.dist(2, [1, 4]), shape=2).prior == bl.Gamma(2, [1, 4])
    ours, theirs = ({"tau": library(2, 0.5)} for library in (bl.Gamma, pm.Gamma.dist))
    assert bl.normal_normal("y", "g", priors=theirs) == bl.normal_normal("y", "g", priors=ours)


def in_a_model(make):
    with pm.Model():
        return make()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pm.Normal.dist(pm.Normal.dist(), 1), "not all numbers"),
        (lambda: pm.Normal.dist(pm.Data("d", 1.0), 1), "not all numbers"),
        (lambda: pm.Normal("a"), "variable 'a' of a PyMC model"),
        (lambda: 2 * pm.Normal.dist(), "can be read"),
        (lambda: pm.MvNormal.dist(np.zeros(2), np.eye(2)), "can be read"),
        (lambda: pm.Truncated.dist(pm.Cauchy.dist(0, 1), lower=0), "can be read"),
        (lambda: pm.Normal.dist(0, 1, shape=3), "has the shape"),
        (lambda: pm.Wald.dist(1, 2, alpha=0.5), "has a setting"),
        (lambda: pm.Poisson.dist(2), "discrete"),
    ],
)
def test_anything_else_is_refused(make, message):
    with pytest.raises(bl.SpecError, match=message):
        bl.Hyper("x", in_a_model(make))


def test_a_misread_parameter_is_caught(monkeypatch):
    monkeypatch.setitem(pymc_ops._WRITTEN, "Exponential", lambda scale: {"lam": scale})
    with pytest.raises(bl.SpecError):
        bl.Hyper("x", pm.Exponential.dist(3))
