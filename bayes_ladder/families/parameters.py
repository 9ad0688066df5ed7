"""A family's parameters: the range of each, and the links through which it can be predicted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayes_ladder.expressions.tree import Expr, call
from bayes_ladder.numerics.ranges import POSITIVE, REAL, UNIT, Range


@dataclass(frozen=True)
class LinkFunction:
    """`inverse` names the operation that takes a predictor to the parameter, if one is needed."""

    name: str
    inverse: str | None

    def parameter(self, predictor: Expr) -> Expr:
        return predictor if self.inverse is None else call(self.inverse, predictor)


IDENTITY = LinkFunction("identity", None)
LOG = LinkFunction("log", "exp")
LOGIT = LinkFunction("logit", "invlogit")
USUAL_LINKS = (IDENTITY, LOG, LOGIT)


@dataclass(frozen=True)
class Parameter:
    """A formula uses the first of `links`; a hand-written expression is matched against them all.

    A constant may lie on an end of `range` only if the parameter is `closed`.
    """

    name: str
    range: Range
    links: tuple[LinkFunction, ...]
    default: float | None = None
    closed: bool = False
    whole: bool = False


def real(name: str, default: float | None = None, closed: bool = False) -> Parameter:
    return Parameter(name, REAL, USUAL_LINKS, default, closed)


def positive(name: str, default: float | None = None) -> Parameter:
    return Parameter(name, POSITIVE, (LOG, IDENTITY, LOGIT), default)


def probability(name: str, closed: bool = True) -> Parameter:
    return Parameter(name, UNIT, (LOGIT, IDENTITY, LOG), closed=closed)


def count(name: str) -> Parameter:
    return Parameter(name, POSITIVE, (), closed=True, whole=True)


@dataclass(frozen=True)
class Parametrisation:
    """One way to write a family's parameters, and the map from them to the usual ones."""

    parameters: tuple[Parameter, ...]
    to_usual: Callable[..., tuple[Any, ...]] = lambda *usual: usual

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)


MU, SIGMA = real("mu", 0.0), positive("sigma", 1.0)
BY_PRECISION = Parametrisation((MU, positive("tau")), lambda mu, tau: (mu, tau**-0.5))
