"""Priors for the correlations within a block of effects."""

from typing import Any

from bayes_ladder.expressions.tree import Const
from bayes_ladder.families.family import Build, Family, Use
from bayes_ladder.families.gamma import Gamma
from bayes_ladder.families.libraries import pm
from bayes_ladder.families.parameters import Parametrisation, count, positive
from bayes_ladder.numerics.ranges import POSITIVE, Range

CORRELATION: Range = (-1.0, 1.0)


class LKJCorr(Family):
    """det(R) to the power eta − 1 (Lewandowski, Kurowicka and Joe, 2009)."""

    parameters = (positive("eta"),)
    alternatives = (Parametrisation((count("n"), positive("eta")), lambda n, eta: (eta,)),)
    support = CORRELATION
    is_correlation = True


class RootWishartCorr(Family):
    """The correlation's part of the default prior that it shares with its block's spreads."""

    support = CORRELATION
    public = False
    is_correlation = is_joint = True


class RootWishartSpread(Family):
    """A spread's part of the same. Alone it would be Gamma(2, rate): stair 2 holds it at that
    median, and stair 4's model declares it so and adds the rest as a potential."""

    parameters = (positive("rate"),)
    support = POSITIVE
    public = False
    is_joint = True

    def pymc_form(self, used: Use, build: Build) -> tuple[Any, dict[str, Any]]:
        return pm.Gamma, {"alpha": build(Const(2.0)), "beta": build(used.args[0])}

    def scipy(self, rate: Any) -> tuple[Any, ...]:
        return Gamma().scipy(2.0, rate)

    def ppf(self, q: Any, rate: Any) -> Any:
        return Gamma().ppf(q, 2.0, rate)
