"""Distributions as inert records, checked when they are made."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Const, Expr, Matrix, as_expr, number
from bayes_ladder.families.family import FAMILIES, Family, Role
from bayes_ladder.families.parameters import LinkFunction, Parameter, Parametrisation
from bayes_ladder.numerics.ranges import POSITIVE, UNIT, Range


@dataclass(frozen=True, repr=False)
class Distribution:
    """A family's name and its parameters as the user gave them.

    `custom` makes the family of an `ExponentialFamily`, which is not registered. `chosen_links`
    has the name of the link through which a formula predicted each parameter.
    """

    name: str
    given: tuple[tuple[str, Expr], ...] = ()
    custom: Any = None
    chosen_links: tuple[tuple[str, str], ...] = field(default=(), compare=False)

    @property
    def family(self) -> Family:
        return FAMILIES[self.name] if self.custom is None else self.custom.family(self.name)

    @property
    def role(self) -> Role | None:
        return self.family.role

    @property
    def is_default(self) -> bool:
        return self.role is not None

    @property
    def args(self) -> tuple[Expr, ...]:
        return tuple(value for _, value in self.given)

    @property
    def parametrisation(self) -> Parametrisation:
        names = tuple(name for name, _ in self.given)
        return next(form for form in self.family.parametrisations if form.names == names)

    @property
    def arguments(self) -> list[tuple[Parameter, Expr]]:
        """Each parameter as it was given, with its declaration."""
        return list(zip(self.parametrisation.parameters, self.args))

    @cached_property
    def usual(self) -> dict[str, Expr]:
        """The parameters in the family's usual form: a Beta's alpha and beta, for example."""
        return dict(zip(self.family.names, self.parametrisation.to_usual(*self.args)))

    @property
    def bounds(self) -> tuple[Expr, Expr]:
        lower, upper = (
            self.usual[bound] if isinstance(bound, str) else Const(bound)
            for bound in self.family.support
        )
        return lower, upper

    @property
    def support(self) -> Range:
        """The widest range that the value can take, whatever the variables are."""
        lower, upper = map(number, self.bounds)
        if lower is None:
            family = self.family
            lower = next(p.range[0] for p in family.parameters if p.name == family.support[0])
        return lower, math.inf if upper is None else upper

    @property
    def mean(self) -> Expr | None:
        """The mean (per trial for binomials), where the family has it as an expression."""
        return self.family.mean(self)

    @property
    def centre(self) -> Expr | None:
        """The location parameter, or else the mean."""
        return self.usual.get(self.family.location or "") or self.mean

    @property
    def scale(self) -> Expr | None:
        return self.usual.get(self.family.scale or "")

    @property
    def trials(self) -> Expr | None:
        return self.usual.get(self.family.trials or "")

    def links(self, parameter: str | None = None) -> tuple[LinkFunction, ...]:
        """The links that a parameter, or else the mean, may have been written with."""
        chosen = dict(self.chosen_links).get(parameter or self.family.predicted or "")
        return tuple(link for link in self.family.links(parameter) if chosen in (None, link.name))

    def map(self, change: Callable[[Expr], Expr]) -> Distribution:
        return replace(self, given=tuple((name, change(value)) for name, value in self.given))

    def __repr__(self) -> str:
        if self.is_default:
            return f"<{self.name} prior, set from the data>"
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self.given)})"


def default(role: Role) -> Distribution:
    """A placeholder for the prior that a table will settle."""
    return Distribution(f"default {role}")


def distribution(name: str, /, *args: Any, **kwargs: Any) -> Distribution:
    family = FAMILIES[name]
    given = dict(zip(family.names, args))
    clash = len(args) > len(given) or given.keys() & kwargs.keys()
    given |= {key: value for key, value in kwargs.items() if value is not None}
    for form in family.parametrisations:
        values = {p.name: given.get(p.name, p.default) for p in form.parameters}
        complete = all(p.name in given or p.default is not None for p in form.parameters)
        if not clash and complete and given.keys() <= values.keys():
            made = Distribution(name, tuple((key, as_expr(x)) for key, x in values.items()))
            _check_constants(made)
            return made
    choices = " or ".join(
        f"{name}({', '.join(f'{key}=' for key in form.names)})" for form in family.parametrisations
    )
    raise SpecError(f"{name} was given {', '.join(given) or 'nothing'}. Write {choices}.")


def constants_in(expr: Expr) -> list[float]:
    """The numbers in a constant, or among the items of a list."""
    if isinstance(expr, Matrix):
        return [value for item in expr.args for value in constants_in(item)]
    if not isinstance(expr, Const):
        return []
    if isinstance(expr.value, tuple):
        return [value for item in expr.value for value in constants_in(Const(item))]
    return [expr.value]


def _check_constants(made: Distribution) -> None:
    for parameter, expr in made.arguments:
        lower, upper = parameter.range
        for value in constants_in(expr):
            inside = lower <= value <= upper if parameter.closed else lower < value < upper
            if not inside or (parameter.whole and not value.is_integer()):
                wanted = {UNIT: "between 0 and 1", POSITIVE: "positive and finite"}
                need = (
                    "a whole number" if parameter.whole else wanted.get(parameter.range, "finite")
                )
                raise SpecError(f"{made.name}'s {parameter.name} must be {need}, not {value:g}.")
    lower, upper = made.support
    if not made.family.discrete and lower >= upper:
        raise SpecError(f"{made.name}'s lower bound must be below its upper bound, in {made}.")
    made.family.check(made)


@functools.cache
def _constructor(family: Family) -> Callable[..., Distribution]:
    def make(*args: Any, **kwargs: Any) -> Distribution:
        return distribution(family.name, *args, **kwargs)

    make.__name__ = make.__qualname__ = family.name
    make.__doc__ = f"PyMC's {family.name}({', '.join(family.names)}), as an inert record."
    return make


class _Constructors(Mapping[str, Callable[..., Distribution]]):
    """`bl.Normal` and the like, for the public families that are registered so far."""

    def __getitem__(self, name: str) -> Callable[..., Distribution]:
        if not FAMILIES[name].public:
            raise KeyError(name)
        return _constructor(FAMILIES[name])

    def __iter__(self) -> Iterator[str]:
        return (name for name, family in FAMILIES.items() if family.public)

    def __len__(self) -> int:
        return sum(1 for _ in self)


CONSTRUCTORS = _Constructors()
