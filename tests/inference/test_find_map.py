"""On stairs 1 to 4 the estimate is `pm.find_MAP`'s, on a model that must agree with the search."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayes_ladder as bl

STAIRS = [1, 2, 3, 4]
RNG = np.random.default_rng(7)
GROUP, X = np.repeat(np.arange(8), 10), np.tile(np.arange(10.0), 8)
ROWS = pd.DataFrame(
    {"g": GROUP, "x": X, "y": 2 * RNG.normal(size=8)[GROUP] + X / 2 + RNG.normal(size=80)}
)
ALIKE = ROWS.assign(y=ROWS.y - ROWS.groupby("g").y.transform("mean"))
TRIALS = pd.DataFrame({"g": range(6), "k": [0, 25, 6, 3, 9, 17], "n": 25, "x": [1, 0, 0, 0, 0, 0]})
HUGE = TRIALS.assign(k=[1e8, 2e8, 3e8, 2.5e8, 4e8, 1.5e8], n=1e9)
LINE, MEANS = bl.formula("y ~ x + (1 | g)"), bl.normal_normal("y", "g")
LOGIT = bl.formula("k ~ 1 + (1 | g)", "binomial", trials="n")
LASSO = bl.formula("y ~ x + z + (1 | g)", priors={"z": bl.Laplace(mu=0, b=0.01)})

CASES = {
    "a line": (LINE, ROWS),
    "a conjugate pair": (MEANS, ROWS),
    "no spread": (LINE, ALIKE),
    "correlated slopes": (bl.formula("y ~ x + (x | g)"), ROWS),
    "calendar years": (bl.formula("y ~ x + I(x^2) + (1 | g)"), ROWS.assign(x=X + 2000)),
    "a far origin": (LINE, ROWS.assign(y=ROWS.y + 1e9)),
    "tiny units": (MEANS, ROWS.assign(y=ROWS.y * 1e-9)),
    "a kink": (LASSO, ROWS.assign(z=RNG.normal(size=80))),
    "rates of 0 and 1": (bl.beta_binomial("k", "n", "g"), TRIALS),
    "infinite logits": (LOGIT, TRIALS),
    "separation": (bl.formula("k ~ x + (1 | g)", "binomial", trials="n"), TRIALS),
    "huge counts": (bl.beta_binomial("k", "n", "g"), HUGE),
    "huge counts on a link": (LOGIT, HUGE),
}


def on_each_stair(*cases):
    """The lasso's kink is stair 2's."""
    pairs = [(case, stair) for case in cases for stair in ([2] if case == "a kink" else STAIRS)]
    return pytest.mark.parametrize(("case", "stair"), pairs)


@pytest.fixture
def runs(monkeypatch):
    """Each call of `pm.find_MAP`, as its point and SciPy's result."""
    found, real = [], pm.find_MAP
    monkeypatch.setattr(pm, "find_MAP", lambda **kw: found.append(real(**kw)) or found[-1])
    return found


def plant(monkeypatch, term):
    """Add a function of sigma to the log density of every model that `pm.find_MAP` is given."""
    real = pm.find_MAP

    def planted(model, **options):
        with model:
            pm.Potential("planted", pt.as_tensor(term(model["sigma"])))
        return real(model=model, **options)

    monkeypatch.setattr(pm, "find_MAP", planted)


def sigma_of(spec, table, stair):
    """The search's estimate and, from the rows' number alone, roughly its standard error."""
    sigma = float(bl.fit(spec, table, stair, through_pymc=False).point["sigma"])
    return sigma, sigma / np.sqrt(2 * len(table))


@on_each_stair(*CASES)
def test_the_quick_way_gives_the_same_answer(runs, case, stair):
    spec, table = CASES[case]
    quick = bl.fit(spec, table, stair, through_pymc=False)
    again = bl.refit(quick, table)
    assert not runs
    fit = bl.fit(spec, table, stair)
    assert len(runs) == 1
    for other in (quick, again):
        assert (other.status, other.notes) == (fit.status, fit.notes)
        np.testing.assert_allclose(other.vector, fit.vector, rtol=1e-7)


@pytest.mark.parametrize("stair", STAIRS)
def test_a_start_at_the_top_costs_one_evaluation(runs, stair):
    bl.fit(LINE, ROWS, stair)
    [(_, result)] = runs
    assert (result.success, result.nfev) == (True, 1)


@on_each_stair("a line", "a conjugate pair", "no spread", "a kink")
class TestFalseTerms:
    @pytest.mark.parametrize("errors", [0.05, 5])
    def test_one_that_moves_the_maximum_is_refused(self, monkeypatch, case, stair, errors):
        sigma, error = sigma_of(*CASES[case], stair)
        plant(monkeypatch, lambda value: errors * pt.tanh((value - sigma) / error))
        with pytest.raises(bl.FitError, match=r"standard errors from the search's .* 'sigma'"):
            bl.fit(*CASES[case], stair)

    def test_a_constant_is_refused(self, monkeypatch, case, stair):
        plant(monkeypatch, lambda _: -0.001)
        with pytest.raises(bl.FitError, match=r"log density at the maximum differs by -0\.001 "):
            bl.fit(*CASES[case], stair)

    def test_the_estimate_follows_a_slight_one(self, monkeypatch, runs, case, stair):
        sigma, error = sigma_of(*CASES[case], stair)
        plant(monkeypatch, lambda value: 0.004 * (value - sigma) / error)
        fit = bl.fit(*CASES[case], stair)
        assert fit.point["sigma"] == pytest.approx(runs[0][0]["sigma"], rel=1e-12)
        assert (fit.point["sigma"] - sigma) / error == pytest.approx(0.004, rel=0.2)


@pytest.mark.parametrize(
    ("case", "stair", "name"), [("no spread", 3, "1|g_sigma"), ("a kink", 2, "z")]
)
def test_what_is_held_stays_exactly_zero_while_the_rest_moves(monkeypatch, case, stair, name):
    sigma, error = sigma_of(*CASES[case], stair)
    plant(monkeypatch, lambda value: 0.004 * (value - sigma) / error)
    point = bl.fit(*CASES[case], stair).point
    assert point[name] == 0
    assert point["sigma"] > sigma


@pytest.mark.parametrize("stair", STAIRS)
@pytest.mark.parametrize("term", [lambda _: -np.inf, lambda value: pt.sqrt(pt.maximum(-value, 0))])
def test_a_model_that_is_not_finite_is_refused(monkeypatch, stair, term):
    plant(monkeypatch, term)
    with pytest.raises(bl.FitError, match="not finite"):
        bl.fit(LINE, ROWS, stair)
