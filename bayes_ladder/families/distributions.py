"""Distributions as inert records, checked when they are made."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Const, Expr, Matrix, as_expr, is_op, number
from bayes_ladder.families.table import DEFAULTS, FAMILIES, JOINT, Family, ranges
from bayes_ladder.numerics.ranges import UNIT, Range


@dataclass(frozen=True, repr=False)
class Distribution:
    """A family's name and its parameters as the user gave them.

    `custom` is the `ExponentialFamily` behind a distribution that PyMC does not have.
    """

    name: str
    given: tuple[tuple[str, Expr], ...] = ()
    custom: Any = None

    @property
    def family(self) -> Family:
        if self.custom is not None:
            return self.custom.record(self.name)
        return FAMILIES.get(self.name) or DEFAULTS.get(self.name) or JOINT[self.name]

    @property
    def is_default(self) -> bool:
        return self.name in DEFAULTS

    @property
    def args(self) -> tuple[Expr, ...]:
        return tuple(value for _, value in self.given)

    @cached_property
    def signature(self) -> str:
        names = [name for name, _ in self.given]
        forms = (self.family.signature, *self.family.others)
        return next(form for form in forms if list(ranges(form)) == names)

    @cached_property
    def usual(self) -> dict[str, Expr]:
        """The parameters in the family's usual form: a Beta's alpha and beta, for example."""
        convert = self.family.others.get(self.signature)
        values = convert(*self.args) if convert else self.args
        return dict(zip(self.family.parameters, values))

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
        floor = 0.0 if self.name == "Pareto" else -math.inf
        return floor if lower is None else lower, math.inf if upper is None else upper

    @property
    def mean(self) -> Expr | None:
        """The mean (per trial for binomials), where the table has it as an expression."""
        if self.name == "Beta" and self.given[0][0] == "mu":
            return self.args[0]
        if self.name == "Gamma":
            shape, rate = self.usual.values()
            if is_op(rate, "div") and rate.children[0] == shape:
                return rate.children[1]
        return self.family.mean(*self.usual.values()) if self.family.mean else None

    @property
    def centre(self) -> Expr | None:
        """The location parameter, or else the mean."""
        return self.usual.get(self.family.location or "") or self.mean

    def map(self, change: Callable[[Expr], Expr]) -> Distribution:
        return replace(self, given=tuple((name, change(value)) for name, value in self.given))

    def __repr__(self) -> str:
        if self.is_default:
            return f"<{self.name} prior, set from the data>"
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self.given)})"


def default(role: str) -> Distribution:
    return Distribution(f"default {role}")


def distribution(name: str, /, *args: Any, **kwargs: Any) -> Distribution:
    family = FAMILIES[name]
    forms = [ranges(form) for form in (family.signature, *family.others)]
    given = dict(zip(family.parameters, args))
    clash = len(args) > len(given) or given.keys() & kwargs.keys()
    given |= {key: value for key, value in kwargs.items() if value is not None}
    for form in forms:
        if not clash and given.keys() <= form.keys() <= given.keys() | family.defaults.keys():
            values = {key: as_expr(given.get(key, family.defaults.get(key))) for key in form}
            made = Distribution(name, tuple(values.items()))
            _check_constants(made, form)
            return made
    choices = " or ".join(f"{name}({', '.join(f'{key}=' for key in form)})" for form in forms)
    raise SpecError(f"{name} was given {', '.join(given) or 'nothing'}. Write {choices}.")


def _numbers(expr: Expr) -> list[float]:
    if isinstance(expr, Matrix):
        return [value for item in expr.args for value in _numbers(item)]
    if not isinstance(expr, Const):
        return []
    if isinstance(expr.value, tuple):
        return [value for item in expr.value for value in _numbers(Const(item))]
    return [expr.value]


def _check_constants(made: Distribution, form: dict[str, Range]) -> None:
    for key, expr in made.given:
        lower, upper = form[key]
        is_count = f"{key}#" in made.signature.split()
        closed = is_count or (form[key] == UNIT and made.name != "Beta")
        closed |= made.name == "TruncatedNormal" and key in ("lower", "upper")
        for value in _numbers(expr):
            inside = lower <= value <= upper if closed else lower < value < upper
            if not inside or (is_count and not value.is_integer()):
                wanted = {UNIT: "between 0 and 1", (0, math.inf): "positive and finite"}
                need = "a whole number" if is_count else wanted.get(form[key], "finite")
                raise SpecError(f"{made.name}'s {key} must be {need}, not {value:g}.")
    lower, upper = made.support
    if not made.family.discrete and lower >= upper:
        raise SpecError(f"{made.name}'s lower bound must be below its upper bound, in {made}.")
    if made.signature == "mu% sigma+" and None not in map(number, made.args):
        mean, sd = (_numbers(arg)[0] for arg in made.args)
        if sd**2 >= mean * (1 - mean):
            raise SpecError(f"{made} is impossible: sigma² must be below mu (1 − mu).")
    if made.name == "NormalMixture":
        weights = made.args[0]
        if isinstance(weights, Const) and abs(sum(_numbers(weights)) - 1) > 1e-9:
            raise SpecError(f"NormalMixture's weights must add up to 1, in {made}.")
        components(made)


def components(mixture: Distribution) -> list[tuple[Expr, ...]]:
    """The weight, mean and standard deviation of each component of a NormalMixture."""

    def items(expr: Expr) -> tuple[Expr, ...]:
        if isinstance(expr, Const) and isinstance(expr.value, tuple):
            return tuple(map(Const, expr.value))
        return expr.args if isinstance(expr, Matrix) else (expr,)

    lists = [items(arg) for arg in mixture.args]
    count = len(lists[0])
    if count < 2 or any(len(values) not in (1, count) for values in lists):
        raise SpecError(
            "NormalMixture takes a list of two or more weights, and as many means and sigmas."
        )
    return list(zip(*(values * (count // len(values)) for values in lists)))


def _constructor(name: str) -> Callable[..., Distribution]:
    def make(*args: Any, **kwargs: Any) -> Distribution:
        return distribution(name, *args, **kwargs)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"PyMC's {name}({', '.join(FAMILIES[name].parameters)}), as an inert record."
    return make


CONSTRUCTORS = {name: _constructor(name) for name in FAMILIES}
