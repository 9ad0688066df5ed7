"""Rough values of η, good enough to start a search from."""

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr, number
from bayes_ladder.families.parameters import LOG
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.design.default_priors import Scales
from bayes_ladder.model.spreads import direct, spreads_of
from bayes_ladder.model.values import typical
from bayes_ladder.spec.algebra import Element, NotScalar


def neutral(bound: Bound) -> np.ndarray:
    """0 on the line, 1 from a single bound, and the middle of an interval."""

    def middle(lower: float, upper: float) -> float:
        if np.isfinite(lower):
            return (lower + upper) / 2 if np.isfinite(upper) else lower + 1
        return min(upper - 1, 0.0)

    return np.array([middle(*bound.spec.supports[part.name]) for part in bound.layout.eta], float)


def scales_of(bound: Bound) -> Scales | None:
    try:
        scales = Scales(bound.leading.observed, bound.leading.frame, bound.layout.groupings)
    except (NotScalar, SpecError):
        return None
    return scales if bound.leading.frame.size else None


def data_guesses(bound: Bound) -> dict[Element, float]:
    """Values in the data's own units, for the variables whose part in the model is plain."""
    scales, like = scales_of(bound), bound.leading.likelihood
    if scales is None or like is None:
        return {}
    centre, size = scales.response
    if scales.link.inverse is None and not scales.is_plain:
        centre = scales.rate
    found: dict[Element, float] = {}

    def note(expr: Expr | None, value: float) -> None:
        if isinstance(expr, Element):
            lower, upper = bound.spec.supports[expr.name]
            if lower < value < upper:
                found.setdefault(expr, value)

    levels = [part for part, column in scales.columns.items() if part and number(column) == 1]
    if scales.link.inverse is None and not scales.is_plain:
        levels = [part for part in scales.columns if part]
    part: Expr | None = min(levels, key=lambda part: bool(part.by), default=None)
    while isinstance(part, Element):  # the intercept, or the mean of a Param and so on upwards
        note(part, centre)
        prior = bound.priors.get(part) if part.is_param else None
        if prior is not None and prior.family.from_normal == LOG and centre > 0:
            note(prior.usual["mu"], float(np.log(centre)))
        part = prior.centre if prior else None
    spans_level = any(not level.by for level in levels)
    is_orthogonal = not bound.declared.is_settled
    for other, column in scales.columns.items():
        if other and not other.by and number(column) is None:
            # Without an intercept, the standard columns share the response's level.
            mean = 0.0 if spans_level or not is_orthogonal else scales.moments(column)[0]
            note(other, centre * mean / scales.length(other) ** 2 if mean else 0.0)
    note(like.scale, 0.7 * size)
    for spread in spreads_of(bound):
        member = spread.members[0]
        if member in scales.columns and bound.priors[member].family.scale:
            note(
                bound.layout.eta[spread.index],
                (0.7 * size / scales.size(member)) ** (2 / spread.power),
            )
    for parameter, start in like.family.starts.items():
        note(direct(like.usual[parameter]), start)
    return found


def rough_guess(bound: Bound) -> np.ndarray:
    """From the data where that is clear, else the nominal value or the prior's median."""
    eta, plain = typical(bound), neutral(bound)
    lower, upper = (
        np.array([bound.spec.supports[p.name] for p in bound.layout.eta]).reshape(-1, 2).T
    )
    eta = np.where((eta > lower + 1e-50) & (eta < upper), eta, plain)
    for part, value in data_guesses(bound).items():
        if not part.is_param:
            eta[bound.layout.start(part)] = value
    return eta
