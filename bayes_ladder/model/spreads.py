"""Which Hypers set how far groups differ."""

from __future__ import annotations

from dataclasses import dataclass

from bayes_ladder.expressions.tree import Expr, is_op, number
from bayes_ladder.model.bound import Bound
from bayes_ladder.spec.algebra import Element, expand


@dataclass(frozen=True)
class Spread:
    """A Hyper that sets how far groups differ, through τ² ∝ value ** power.

    `partner` is a second Hyper that must grow with it to keep the mean: a Beta's other shape.
    """

    index: int
    power: float
    members: tuple[Element, ...]
    partner: int | None = None


def direct(expr: Expr | None) -> Element | None:
    return expr if isinstance(expr, Element) and not expr.is_param else None


def _power_of_hyper(expr: Expr) -> tuple[Element, float] | None:
    """The Hyper and the exponent, if the expression is a power of one, perhaps times data."""
    if is_op(expr, "pow") and (exponent := number(expr.children[1])) is not None:
        inner = _power_of_hyper(expr.children[0])
        return inner and (inner[0], inner[1] * exponent)
    keys = list(expand(expr))
    part = direct(keys[0].variables[0]) if len(keys) == 1 and len(keys[0].variables) == 1 else None
    return None if part is None else (part, 1.0)


def spreads_of(bound: Bound) -> list[Spread]:
    found: dict[Element, tuple[float, Element | None]] = {}
    members: dict[Element, list[Element]] = {}

    def note(
        hyper: Element | None, power: float, member: Element, partner: Element | None = None
    ) -> None:
        if hyper is not None and bound.spec.supports[hyper.name][0] >= 0:
            found.setdefault(hyper, (power, partner))
            if member not in members.setdefault(hyper, []):
                members[hyper].append(member)

    for part in bound.layout.theta:
        prior = bound.priors.get(part)
        if prior is None:
            continue
        given = {key: direct(arg) for key, arg in prior.given}
        family = prior.family
        first, second = (given.get(shape) for shape in family.shapes or ("", ""))
        if family.spread and (power := _power_of_hyper(prior.usual[family.spread])):
            note(power[0], 2 * power[1], part)
        elif first and second:
            note(first, -1, part, second if second != first else None)
        elif family.deviation is not None and family.deviation in given:
            note(given[family.deviation], 2, part)
        elif len(family.concentration) == 1:
            note(given.get(family.concentration[0]), -1, part)
        elif family.concentration:
            alpha, beta = (dict(expand(prior.usual[name])) for name in family.concentration)
            whole = [key for key in alpha | beta if alpha.get(key, 0) + beta.get(key, 0)]
            if len(whole) == 1 and len(whole[0].variables) == 1:
                note(direct(whole[0].variables[0]), -1, part)
    for parts in bound.links:  # a spread written as tau * z
        for key in expand(parts.predictor) if parts else ():
            if len(key.hypers) == len(key.rest) == 1 and isinstance(key.rest[0], Element):
                note(direct(key.hypers[0]), 2, key.rest[0].plain)
    start = bound.layout.start
    return [
        Spread(
            start(hyper), power, tuple(members[hyper]), None if partner is None else start(partner)
        )
        for hyper, (power, partner) in found.items()
    ]


def saturates(bound: Bound, spreads: list[Spread], part: Element) -> bool:
    """Whether a Hyper is a concentration or shape, whose infinity is a simpler model."""
    if any(spread.power < 0 and spread.index == bound.layout.start(part) for spread in spreads):
        return True
    uses = filter(None, (*bound.likelihoods, *bound.priors.values()))
    return any(arg == part and key in ("alpha", "nu") for used in uses for key, arg in used.given)
