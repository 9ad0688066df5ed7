"""What must not change the answer, on tables that Hypothesis makes up."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from independent import A
from pytest import approx

import bayes_ladder as bl

quick = settings(max_examples=6, derandomize=True, deadline=None, database=None)
SPECS = {
    "normal": bl.normal_normal("y", "g"),
    "errors": bl.normal_normal("y", "g", "se"),
    "binomial": bl.beta_binomial("k", "n", "g"),
    "poisson": bl.gamma_poisson("k", "n", "g"),
    "formula": bl.formula("y ~ x + (1 | g)"),
}
each_spec = pytest.mark.parametrize("name", SPECS)
stairs, seeds = st.integers(1, 4), st.integers(0, 2**32 - 1)


@st.composite
def tables(draw):
    """Simulated groups of uneven size, whose spread runs from nothing to ten times the noise."""
    sizes = draw(st.lists(st.integers(2, 6), min_size=4, max_size=9))
    spread, rng = draw(st.sampled_from([1.0, 0.0, 0.3, 10.0])), np.random.default_rng(draw(seeds))
    g = np.repeat(np.arange(len(sizes)), sizes)
    effects, n = spread * rng.normal(size=len(sizes))[g], rng.integers(1, 12, len(g))
    x, se = rng.normal(size=len(g)), rng.lognormal(0, 0.5, len(g))
    k = rng.binomial(n, 0.4 + 0.3 * np.tanh(effects))
    return pd.DataFrame(
        {"g": g, "x": x, "se": se, "y": effects + x + rng.normal(0, se), "k": k, "n": n}
    )


def objective(fit):
    return fit.log_evidence if fit.log_likelihood is None else fit.log_likelihood


def theta(fit):
    return fit.point[fit.spec.params[-1].name].to_series()


def assert_same(first, second):
    assert first.status == second.status
    assert objective(first) == approx(objective(second), abs=1e-6)
    assert theta(first).to_numpy() == approx(theta(second).to_numpy(), abs=1e-5)


@each_spec
@quick
@given(
    tables(),
    stairs,
    seeds,
    st.lists(st.text(min_size=1).map("·{}".format), min_size=9, max_size=9, unique=True),
)
def test_row_order_and_labels(name, table, stair, seed, labels):
    base = bl.fit(SPECS[name], table, stair)
    other = bl.refit(
        base, table.assign(g=[labels[g] for g in table.g]).sample(frac=1, random_state=seed)
    )
    assert objective(other) == approx(objective(base), abs=1e-6)
    expected = theta(base).to_numpy()
    assert theta(other)[labels[: len(expected)]].to_numpy() == approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["normal", "errors", "formula", "poisson"])
@quick
@given(tables(), stairs, st.integers(-12, 12), st.integers(-(10**6), 10**6))
def test_units(name, table, stair, power, shift):
    scale, base = 10.0**power, bl.fit(SPECS[name], table, stair)
    if name == "poisson":
        other, scale, shift, rows = bl.refit(base, table.assign(n=table.n / scale)), scale, 0, 0
    else:
        changed = table.assign(
            y=(table.y + shift) * scale, se=table.se * scale, x=(table.x - shift) / scale
        )
        other, rows = bl.refit(base, changed), len(table)
    assert other.status == base.status
    assert objective(other) + rows * np.log(scale) == approx(objective(base), abs=1e-4)
    found = theta(other).to_numpy() / scale - shift * (name != "formula")
    assert found == approx(theta(base).to_numpy(), abs=1e-4)


@each_spec
@settings(quick, max_examples=2)
@given(tables(), stairs)
def test_data_frame_library(name, table, stair):
    base, arrays = bl.fit(SPECS[name], table, stair), {c: table[c].to_numpy() for c in table}
    for other in (arrays, pl.DataFrame(arrays), pl.LazyFrame(arrays), pa.table(arrays)):
        assert_same(bl.refit(base, other), base)


@quick
@given(tables(), stairs)
def test_counts_split_into_rows(table, stair):
    rows = table.loc[table.index.repeat(table.n)]
    rows = rows.assign(k=rows.groupby(level=0).cumcount() < rows.k)
    together, apart = (
        bl.fit(SPECS["binomial"], table, stair),
        bl.fit(bl.beta_binomial("k", by="g"), rows, stair),
    )
    assert theta(apart).to_numpy() == approx(theta(together).to_numpy(), abs=1e-6)


FLAT = {
    "normal": bl.normal_normal(
        "y", "g", priors={"nu": bl.Flat(), "tau": bl.HalfFlat(), "sigma": bl.HalfFlat()}
    ),
    "binomial": bl.beta_binomial(
        "k", "n", "g", priors={"mean": bl.Uniform(), "concentration": bl.HalfFlat()}
    ),
    "poisson": bl.gamma_poisson(
        "k", "n", "g", priors={"mean": bl.HalfFlat(), "shape": bl.HalfFlat()}
    ),
    "formula": bl.formula(
        "y ~ x + (1 | g)", priors=dict.fromkeys(["Intercept", "x", "1|g_sigma", "sigma"], bl.Flat())
    ),
}


@pytest.mark.parametrize("name", FLAT)
@quick
@given(tables())
def test_flat_priors_make_stair_4_equal_stair_3(name, table):
    assert_same(*bl.climb(FLAT[name], table, [3, 4]).values())


@pytest.mark.parametrize(
    "spec",
    [
        bl.normal_normal("y", "g", priors={"theta": bl.Flat(), "sigma": bl.HalfFlat()}),
        bl.beta_binomial("k", "n", "g", priors={"theta": bl.Beta(1, 1)}),
        bl.gamma_poisson("k", "n", "g", priors={"theta": bl.HalfFlat()}),
    ],
)
@quick
@given(tables())
def test_flat_priors_make_stair_2_equal_stair_1(spec, table):
    assert_same(*bl.climb(spec, table, [1, 2]).values())


@pytest.mark.parametrize("name", ["normal", "errors"])
@settings(quick, max_examples=12)
@given(tables(), st.integers(3, 4))
def test_exact_routes_agree(name, table, stair):
    base = bl.fit(SPECS[name], table, stair, marginal="conjugate")
    assert_same(bl.refit(base, table, marginal="gaussian"), base)


@each_spec
@quick
@given(tables(), stairs)
def test_every_fit_meets_the_closed_form(name, table, stair):
    found = bl.check(bl.fit(SPECS[name], table, stair))
    assert found.ok and found.closed_form, found


def by_hand():
    nu, tau = bl.Hyper("nu", bl.Normal(0, 5)), bl.Hyper("tau", bl.HalfNormal(3))
    mean, size = bl.Hyper("mean", bl.Beta(2, 2)), bl.Hyper("size", bl.LogNormal(2, 1))

    def spec(column, prior, likelihood):
        return bl.Spec(bl.Observed(column, likelihood(bl.Param("own", prior, by="g"))))

    return [
        (
            bl.normal_normal("y", "g", "se", priors={"nu": nu.prior, "tau": tau.prior}),
            spec("y", bl.Normal(mu=nu, tau=tau**-2), lambda own: bl.Normal(own, bl.col("se"))),
        ),
        (
            bl.beta_binomial(
                "k", "n", "g", priors={"mean": mean.prior, "concentration": size.prior}
            ),
            spec(
                "k",
                bl.Beta(mean * size, size - size * mean),
                lambda own: bl.Binomial(bl.col("n"), own),
            ),
        ),
        (
            bl.gamma_poisson("k", "n", "g", priors={"mean": mean.prior, "shape": size.prior}),
            spec(
                "k",
                bl.Gamma(mu=mean, sigma=mean / size**0.5),
                lambda own: bl.Poisson(bl.col("n") * own),
            ),
        ),
    ]


@pytest.mark.parametrize(("template", "written"), by_hand(), ids=["normal", "binomial", "poisson"])
@settings(quick, max_examples=8)
@given(tables(), stairs)
def test_a_template_equals_the_spec_written_by_hand(template, written, table, stair):
    first, second = bl.fit(template, table, stair), bl.fit(written, table, stair)
    assert second.route == "conjugate"
    assert_same(first, second)


@each_spec
@settings(quick, max_examples=2)
@given(tables(), stairs)
def test_saving_and_loading(name, table, stair):
    fit = bl.fit(SPECS[name], table, stair, draws=20)
    with tempfile.TemporaryDirectory() as folder:
        bl.save(fit, Path(folder) / "fit.nc")
        loaded = bl.load(Path(folder) / "fit.nc")
    assert loaded.spec == fit.spec and objective(loaded) == objective(fit)
    pd.testing.assert_frame_equal(loaded.groups(), fit.groups())
    assert loaded.joint_draws() == approx(fit.joint_draws(), nan_ok=True)


@pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")  # the chains are short
def test_a_seed_gives_the_same_draws_on_any_number_of_cores():
    one = bl.fit(SPECS["errors"], A, 5, seed=7, draws=100, cores=1)
    assert np.array_equal(one.joint_draws(), bl.refit(one, A, cores=2).joint_draws())
    assert not np.array_equal(one.joint_draws(), bl.refit(one, A, seed=8).joint_draws())


PIECES = [
    *"yxg10~+-*/:|()^`,.' ",
    "||",
    "**",
    "log(",
    "C(",
    "I(",
    "offset(",
    "cbind(",
    "1e999",
    "(1 | g)",
    "(x | ",
]
fragments = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(quick, max_examples=800)
@given(
    st.one_of(st.text(), fragments, fragments.map("y ~ {}".format), fragments.map("{} ~ x".format))
)
def test_any_string_is_a_spec_or_a_spec_error(text):
    try:
        spec = bl.formula(text)
    except bl.SpecError as error:
        assert str(error)
    else:
        assert isinstance(spec, bl.Spec) and repr(spec)
