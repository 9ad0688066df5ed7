"""A family that is defined here, and nowhere else, works throughout the package."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayes_ladder as bl
from bayes_ladder.families.distributions import default
from bayes_ladder.families.family import Family, Role
from bayes_ladder.families.normal import Normal
from bayes_ladder.families.parameters import positive, real


class Secant(Family):
    """The hyperbolic secant distribution, which PyMC does not have."""

    parameters = (real("mu"), positive("width"))
    location, scale, predicted = "mu", "width", "mu"
    formula_names = ("secant",)
    own_priors = {"width": default(Role.NOISE)}

    def logp(self, value, mu, width):
        z = (value - mu) / width
        return z - pt.softplus(2 * z) + pt.log(2 / (np.pi * width))

    def scipy(self, mu, width):
        return "hypsecant", mu, width


class WrappedNormal(Normal):
    def logp(self, value, mu, sigma):
        return Normal().logp(value, mu, sigma)


GROUPS = np.repeat(np.arange(6), 6)
NOISE = stats.hypsecant.rvs(size=36, random_state=1)
TABLE = pd.DataFrame({"g": GROUPS, "y": np.array([-3, -1, 0, 1, 2, 5])[GROUPS] + NOISE})
SPEC = bl.formula("y ~ (1 | g)", family="secant")


@pytest.mark.parametrize("stair", [1, 2, 3, 4, 5])
@pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
def test_a_new_family_climbs_every_stair_and_predicts(stair):
    options = {"draws": 200, "tune": 200, "chains": 2, "seed": 1} if stair == 5 else {}
    fit = bl.fit(SPEC, TABLE, stair, **options)
    predicted = fit.predict(pd.DataFrame({"g": np.arange(6)}))
    alone = [stats.hypsecant.fit(rows.y, fscale=1)[0] for _, rows in TABLE.groupby("g")]
    np.testing.assert_allclose(predicted["mean"], alone, atol=1.0)


def test_its_pymc_model_has_its_density():
    spec = bl.Spec(bl.Observed("y", bl.Secant(bl.Hyper("centre", bl.Flat()), 2)))
    found = bl.build(spec, TABLE, "ml").compile_logp(mode="FAST_COMPILE")({"centre": 0.5})
    assert found == pytest.approx(stats.hypsecant.logpdf(TABLE.y, 0.5, 2).sum())


def test_it_can_be_simulated():
    spec = bl.Spec(bl.Observed("y", bl.Secant(bl.Hyper("centre", bl.Normal(3, 1e-9)), 2)))
    drawn, _ = bl.simulate(spec, pd.DataFrame({"row": np.arange(500)}), seed=1)
    assert stats.kstest(drawn["y"], stats.hypsecant(3, 2).cdf).pvalue > 0.01


def test_a_subclass_does_not_inherit_an_exact_route():
    theta = bl.Param("theta", bl.Normal(0, 3), by="g")
    plain, wrapped = (
        bl.fit(bl.Spec(bl.Observed("y", family(theta, 1.5))), TABLE, 3)
        for family in (bl.Normal, bl.WrappedNormal)
    )
    assert (plain.route, wrapped.route) == ("conjugate", "quadrature")
    assert wrapped.log_evidence == pytest.approx(plain.log_evidence)


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(TypeError, match="already a family called 'Poisson'"):

        class Poisson(Family):
            pass
