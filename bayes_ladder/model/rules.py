"""What each row must satisfy, and which rows carry no information.

A rule's test uses only comparisons and `round`, so it runs on arrays and in query engines alike.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.bases import StandardColumn
from bayes_ladder.expressions.tree import Col, Const, Expr, Lookup, Matrix, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.frames import Frame
from bayes_ladder.numerics.ranges import POSITIVE, UNIT
from bayes_ladder.spec.algebra import DATA, content, is_known, link_of
from bayes_ladder.spec.whole import Observed


@dataclass(frozen=True)
class Rule:
    """`broken(*args)` marks the rows at fault; the message shows the first argument."""

    args: tuple[Expr, ...]
    broken: Callable[..., Any]
    need: str

    def error(self, place: str, values: list[float]) -> DataError:
        shown = self.args[0]
        name = f"Column {shown.name!r}" if isinstance(shown, Col) else f"The value of {shown}"
        others = [
            f"{arg} is {value:.15g}"
            for arg, value in zip(self.args[1:], values[1:])
            if content(arg)
        ]
        where = f" (where {', '.join(others)})" if others else ""
        return DataError(f"{name} is {values[0]:.15g} in {place}{where}. {self.need}")


def known_error(likelihood: Distribution) -> Expr | None:
    """The column of standard errors, if the likelihood's scale is one."""
    scale = likelihood.scale
    return scale if scale is not None and content(scale) == DATA else None


def _not_finite(x: Any, *columns: Any) -> Any:
    return (x != x) | (x == math.inf) | (x == -math.inf)


def _not_count(x: Any) -> Any:
    return (x < 0) | (x != x.round())


def _data_parts(expr: Expr) -> Iterator[Expr]:
    if content(expr) == DATA and not any(
        isinstance(part, Matrix | StandardColumn) for part in walk(expr)
    ):
        yield expr
    else:
        for child in expr.children:
            yield from _data_parts(child)


def finite_rules(*exprs: Expr) -> Iterator[Rule]:
    for part in dict.fromkeys(part for expr in exprs for part in _data_parts(expr)):
        columns = dict.fromkeys(c for c in walk(part) if isinstance(c, Col) and c != part)
        if any(isinstance(inner, Col | Lookup) for inner in walk(part)):
            yield Rule(
                (part, *columns), _not_finite, "It must be finite: correct the row or remove it."
            )


def parameter_rules(likelihood: Distribution) -> Iterator[Rule]:
    error = known_error(likelihood)
    yield from finite_rules(*(arg for arg in likelihood.args if arg != error))
    for parameter, arg in likelihood.arguments:
        key, allowed = parameter.name, parameter.range
        if content(arg) != DATA or isinstance(arg, Matrix):
            continue
        if parameter.whole:
            yield Rule(
                (arg,), _not_count, "Trials must be whole numbers, 0 or more: correct the row."
            )
        elif allowed == POSITIVE:
            need = f"It must be positive, as the {key} of a {likelihood.name}: correct the row."
            if arg == error:
                need = (
                    "A standard error must be positive, since 0 makes the likelihood unbounded: "
                    "correct the row."
                )
            yield Rule((arg,), lambda x: (x <= 0) | (x != x), need)
        elif allowed == UNIT:
            yield Rule((arg,), lambda x: (x < 0) | (x > 1), "A probability must lie in [0, 1].")
    yield from _exposure_rules(likelihood)


def _exposure_rules(likelihood: Distribution) -> Iterator[Rule]:
    parts = link_of(likelihood)
    if (
        parts
        and parts.exposure is not None
        and content(parts.exposure)
        and likelihood.support[0] == 0
    ):
        if likelihood.family.discrete:
            yield Rule(
                (parts.exposure,), lambda x: x < 0, "Exposure cannot be negative: correct the row."
            )
        else:
            yield Rule(
                (parts.exposure,), lambda x: x <= 0, "Exposure must be positive: correct the row."
            )


def rules(observed: Observed) -> Iterator[Rule]:
    y, likelihood = observed.response, observed.likelihood
    yield from finite_rules(y)
    yield from parameter_rules(likelihood)
    yield from _support_rules(y, likelihood)
    parts = link_of(likelihood)
    if likelihood.family.discrete and parts and parts.exposure is not None:
        need = "Events cannot occur without exposure: correct the row."
        yield Rule((y, parts.exposure), lambda x, exposure: (x > 0) & (exposure == 0), need)
    yield from (Rule(*rule) for rule in likelihood.family.row_rules(likelihood, y))


def _support_rules(y: Expr, likelihood: Distribution) -> Iterator[Rule]:
    discrete = likelihood.family.discrete
    if discrete:
        need = (
            "Counts must be whole numbers, 0 or more: give counts, not rates, or correct the row."
        )
        yield Rule((y,), _not_count, need)
    closed = discrete or likelihood.family.reaches_bounds
    lower, upper = likelihood.bounds
    if is_known(lower) and lower != Const(-math.inf) and not (discrete and lower == Const(0.0)):
        need = f"A {likelihood.name} must be {'at least' if closed else 'above'} {lower}"
        below = (lambda x, bound: x < bound) if closed else (lambda x, bound: x <= bound)
        yield Rule((y, lower), below, f"{need}: correct the row or choose another family.")
    if is_known(upper) and upper != Const(math.inf):
        need = (
            f"A {likelihood.name} must be {'at most' if closed else 'below'} {upper}: correct "
            "the row."
        )
        if likelihood.family.is_binary:
            need = (
                "Without trials each row must be 0 or 1: name the column of trials, or correct "
                "the row."
            )
        elif discrete:
            need = "Successes cannot exceed trials: correct the row, or swap the columns."
        above = (lambda x, bound: x > bound) if closed else (lambda x, bound: x >= bound)
        yield Rule((y, upper), above, need)


def enforce(checks: Iterator[Rule], frame: Frame) -> None:
    for rule in checks:
        broken = rule.broken(*map(frame.data, rule.args))
        if broken.any():
            row = int(np.argmax(broken))
            values = [frame.column(arg)[row] for arg in rule.args]
            raise rule.error(frame.table.place(row), values)


def silence(likelihood: Distribution) -> tuple[Expr, float] | None:
    """An expression, and the value at which it leaves a row with nothing to say."""
    error, parts = known_error(likelihood), link_of(likelihood)
    if error is not None:
        return error, math.inf
    if (trials := likelihood.trials) is not None:
        return (trials, 0.0) if content(trials) == DATA else None
    if likelihood.family.discrete and parts and parts.exposure is not None:
        return parts.exposure, 0.0
    return None
