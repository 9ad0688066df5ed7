"""Counts with extra zeros: a row follows another family with chance psi, and is otherwise 0."""

from typing import Any

from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.binomial import Binomial
from bayes_ladder.families.family import Family, Use
from bayes_ladder.families.libraries import np, pt
from bayes_ladder.families.negative_binomial import NegativeBinomial
from bayes_ladder.families.parameters import probability
from bayes_ladder.families.poisson import Poisson
from bayes_ladder.families.stable import log_add


class ZeroInflated(Family, register=False):
    """Wraps any family of counts, and takes on none of its capabilities."""

    discrete = True

    def __init__(self, base: Family) -> None:
        self.base, self.name = base, f"ZeroInflated{base.name}"
        self.parameters = (probability("psi"), *base.parameters)
        self.support, self.trials = base.support, base.trials

    def mean(self, used: Use) -> Expr:
        return used.usual["psi"] * used.usual[self.base.predicted or ""]

    def logp(self, value: Any, psi: Any, *args: Any, **named: Any) -> Any:
        counted = pt.log(psi) + self.base.logp(value, *args, **named)
        return pt.where(pt.eq(value, 0), log_add(pt.log1p(-psi), counted), counted)

    def sf(self, x: Any, psi: Any, *values: Any) -> Any:
        return np.where(x < 0, 1.0, psi * self.base.sf(x, *values))

    def cdf(self, x: Any, *values: Any) -> Any:
        return 1 - self.sf(x, *values)

    def ppf(self, q: Any, psi: Any, *values: Any) -> Any:
        return np.maximum(self.base.ppf(np.maximum(1 - (1 - q) / psi, 0), *values), 0)

    def expectation(self, psi: Any, *values: Any) -> Any:
        return psi * self.base.expectation(*values)


for _base in (Poisson(), NegativeBinomial(), Binomial()):
    ZeroInflated(_base).register()
