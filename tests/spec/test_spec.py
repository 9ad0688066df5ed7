"""Declaring a model: specs are inert, comparable, and checked when they are made."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl

NU, TAU = bl.Hyper("nu", bl.Normal(mu=50, sigma=20), nominal=48), bl.Hyper("tau", bl.HalfNormal(10))
MU = bl.Param("mu", bl.Normal(mu=NU, sigma=TAU), by="customer")
SPEC = bl.Spec(bl.Observed("power", bl.Normal(mu=MU, sigma=5)))


def test_declaring_imports_nothing_heavy():
    code = (
        "import sys, bayes_ladder as bl; bl.formula('y ~ x + (x | g)'); bl.beta_binomial('k', "
        "by='g');"
        "assert not {'pymc', 'pytensor', 'pandas', 'numpy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_specs_print_compare_pickle_and_stay_frozen():
    assert repr(SPEC).splitlines() == [
        "Hyper    nu ~ Normal(mu=50, sigma=20), nominal 48",
        "Hyper    tau ~ HalfNormal(sigma=10)",
        "Param    mu[customer] ~ Normal(mu=nu, sigma=tau)",
        "Observed power ~ Normal(mu=mu, sigma=5)",
    ]
    copy = pickle.loads(pickle.dumps(SPEC))
    assert (copy, hash(copy)) == (SPEC, hash(SPEC))
    assert bl.Spec(bl.Observed("power", bl.Normal(mu=MU, sigma=6))) != SPEC
    with pytest.raises(AttributeError):
        NU.nominal = 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bl.Normal(mu=0, sd=1), r"Write Normal\(mu=, sigma=\)"),
        (lambda: bl.Normal(0, -1), "sigma must be positive"),
        (lambda: bl.Normal("x", 1), r"write col\('x'\)"),
        (lambda: bl.Normal(float("nan")), "cannot be part of a model"),
        (lambda: bl.Normal(bl.Normal()), "needs a Hyper or a Param around it"),
        (lambda: bl.Binomial(2.5, 0.5), "whole number"),
        (lambda: bl.Uniform(2, 1), "below its upper"),
        (lambda: bl.Beta(mu=0.5, sigma=0.6), "impossible"),
        (lambda: bl.NormalMixture([0.5, 0.6], [0, 1], 1), "add up to 1"),
        (lambda: bl.Hyper("a", 3), "must be a distribution"),
        (lambda: bl.Hyper("a", bl.HalfNormal(1), nominal=-1), "nominal"),
        (lambda: bl.Hyper("a", bl.Normal(MU, 1)), "declare 'a' as a Param"),
        (lambda: bl.Param("a", bl.Poisson(2)), "discrete"),
        (lambda: bl.Param("a", bl.Normal(MU, 1)), "Give 'a' a `by`"),
        (lambda: bl.Param("a", bl.Normal(), shape=0), "shape"),
        (lambda: bl.Observed("y", bl.Flat()), "proper distribution"),
        (lambda: bl.Spec(), "one or more"),
        (lambda: bl.Spec(bl.Observed("y", bl.Normal())), "nothing to estimate"),
        (
            lambda: bl.Spec(bl.Observed("y", bl.Normal(NU, bl.Hyper("nu", bl.HalfNormal())))),
            "named 'nu'",
        ),
        (lambda: bl.Spec(bl.Observed("y", bl.Normal(0, NU))), "reaches outside"),
        (lambda: bl.normal_normal("y", "g", priors={"tua": 1}), "It has 'tau'"),
        (lambda: bl.normal_normal("y", "g", priors={"tau": -1}), "between 0 and inf"),
        (lambda: bl.normal_normal("y", "g", nominal={"theta": 1}), "the Hypers are"),
        (lambda: bl.formula("y ~ x", "poison"), "Choose from"),
        (lambda: bl.formula("y ~ x", exposure="t"), "goes with family 'poisson'"),
    ],
)
def test_a_wrong_spec_is_refused_when_it_is_made(make, message):
    with pytest.raises(bl.SpecError, match=message):
        make()


TABLE = pd.DataFrame(
    {"customer": list("aabbcc"), "power": [40, 44, 50, 53, 61, 58.0], "x": range(6)}
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.fit(SPEC, TABLE, 6), "no stair 6"),
        (lambda: bl.fit(SPEC, TABLE, 5, drwas=5), "nearest are 'draws'"),
        (lambda: bl.fit(SPEC, TABLE, 5, chains=0), "whole number from 1"),
        (lambda: bl.fit(SPEC, TABLE, 3, method="advi"), "belongs to stair 5"),
        (lambda: bl.fit("y ~ x", TABLE, 3), "must be a Spec"),
        (lambda: bl.fit(SPEC, TABLE, 3).summary(90), "between 0 and 1"),
        (lambda: bl.fit(SPEC, TABLE, 3).groups("tau"), "is a Hyper"),
        (
            lambda: bl.fit(
                bl.normal_normal("power", "customer", priors={"nu": bl.Flat()}), TABLE, 2
            ),
            "nominal",
        ),
        (
            lambda: bl.fit(
                bl.Spec(
                    bl.Observed(
                        "power", bl.Normal(bl.col(["x", "x"]) @ bl.Param("b", bl.Normal(), shape=3))
                    )
                ),
                TABLE,
                2,
            ),
            "do not fit",
        ),
    ],
)
def test_a_wrong_request_names_the_way_forward(call, message):
    with pytest.raises(bl.SpecError, match=message):
        call()


def test_stair_2_holds_nominal_values_or_medians_and_estimates_the_rest():
    sigma = bl.Hyper("sigma", bl.Gamma(3, 1))
    fit = bl.fit(bl.Spec(bl.Observed("power", bl.Normal(MU, sigma))), TABLE, 2)
    assert (float(fit.point.nu), float(fit.point.tau)) == pytest.approx((48, 6.744897502))
    residual, found = TABLE.power - fit.point.mu.values.repeat(2), float(fit.point.sigma)
    assert np.square(residual).sum() / found**3 - 6 / found + 2 / found - 1 == pytest.approx(
        0, abs=1e-7
    )
    assert "'nu', 'tau'" in repr(fit)
    assert set(fit.idata["posterior"]) == {"mu", "sigma"}


def test_dropping_a_prior_keeps_its_support():
    bounded = bl.Param("mu", bl.Uniform(45, 55), by="customer")
    fit = bl.fit(bl.Spec(bl.Observed("power", bl.Normal(bounded, 5))), TABLE, 1)
    assert fit.point.mu.values.tolist() == pytest.approx([45, 51.5, 55], abs=1e-9)
    assert (fit.status, fit.groups().lower.min(), fit.groups().upper.max()) == ("boundary", 45, 55)


def test_default_priors_are_settled_printed_and_settled_again_by_refit():
    fit = bl.fit(bl.normal_normal("power", "customer"), TABLE, 4)
    prior = fit.spec.variables["nu"].prior
    assert prior == bl.Normal(TABLE.power.mean(), 5 * TABLE.power.std(ddof=0))
    assert str(prior) in repr(fit)
    larger = TABLE.assign(power=1000 * TABLE.power)
    assert float(bl.refit(fit, larger).point.tau) == pytest.approx(1000 * float(fit.point.tau))
    assert bl.update(fit, larger).spec == fit.spec


def test_what_a_groups_prior_uses_must_be_constant_within_it():
    def spec(mean):
        return bl.Spec(
            bl.Observed("power", bl.Normal(bl.Param("mu", bl.Normal(mean, TAU), "customer"), 5))
        )

    with pytest.raises(bl.DataError, match="'x' is in the prior of 'mu'"):
        bl.fit(spec(NU * bl.col("x")), TABLE, 3)
    with pytest.raises(bl.DataError, match=r"use by=\['side', 'customer'\]"):
        bl.fit(spec(bl.Param("s", bl.Normal(NU, 1), "side")), TABLE.assign(side=[0, 1] * 3), 3)
