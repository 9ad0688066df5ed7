"""Data that leave a stair without an answer, recognised and put into words."""

import numpy as np

from bayes_ladder.errors import listed
from bayes_ladder.expressions.tree import Const, number
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import Spread, direct
from bayes_ladder.spec.algebra import Element, weights


def with_flat_priors(bound: Bound) -> list[Element]:
    parts, variables = bound.layout.eta + bound.layout.theta, bound.spec.variables
    return [part for part in parts if not variables[part.name].prior.family.proper]


def informed_levels(bound: Bound, part: Element) -> int:
    by, count = part.by, bound.layout.levels(part.by)
    if not by or all(frame is bound.everything for frame in bound.frames):
        return count
    rows = sum(frame.rows_naming(by, count) for frame in bound.frames)
    return int(np.count_nonzero(rows))


def too_little(bound: Bound, spreads: list[Spread]) -> str | None:
    """Why the data alone cannot estimate some spread, if they cannot."""
    like, parts = bound.likelihoods[0], bound.links[0]
    for spread in spreads:
        name, member = bound.layout.name(bound.layout.eta[spread.index]), spread.members[0]
        groups = sum(informed_levels(bound, part) for part in spread.members)
        group = ":".join(member.by)
        prior = bound.priors[member]
        known_centre = number(prior.usual.get(prior.family.location or "")) not in (None, 0.0)
        if not groups:
            return f"No level of {group!r} has any information, so {name!r} cannot be estimated."
        if groups == 1 and not known_centre and (member.by or len(bound.layout.eta) > 1):
            where = (
                f"{group!r} has only one level with data" if group else "There is only one group"
            )
            return f"{where}, so the spread between groups, {name!r}, cannot be estimated."
        if like is None or parts is None or len(bound.frames) > 1 or not member.by:
            continue
        noise = direct(like.usual["sigma"]) if like.family.is_normal else None
        is_height = number(weights(parts.predictor).get(member)) is not None
        if noise and is_height and bound.frames[0].table.count == informed_levels(bound, member):
            return (
                f"Each level of {group!r} has one row, so the data cannot separate "
                f"{noise.name!r} from the spread between groups, {name!r}. Known standard errors "
                "(se=) would."
            )
    return None


def outcome_sides(bound: Bound) -> np.ndarray | None:
    """For each row of counts: −1 with no events, 1 with nothing else, and 0 in between."""
    like, frame = bound.likelihoods[0], bound.frames[0]
    if (
        like is None
        or len(bound.frames) > 1
        or not (like.family.counts_successes or like.family.counts_events)
    ):
        return None
    y = frame.column(bound.spec.observed[0].response)
    most = (
        np.inf if like.family.support[1] == np.inf else frame.data(like.usual.get("n", Const(1.0)))
    )
    return (y == most) * 1 - (y == 0)


def unanimous(bound: Bound) -> int:
    """−1 if there are no events at all, 1 if there are only successes, else 0."""
    sides = outcome_sides(bound)
    return int(sides[0]) if sides is not None and len(sides) and (sides == sides[0]).all() else 0


def boundary_note(bound: Bound, part: Element, on_edge: np.ndarray) -> str:
    if not part.by:
        return (
            f"{bound.layout.name(part)} is at the end of its range, where the objective is highest."
        )
    labels = bound.layout.groupings[part.by].levels[on_edge]
    return (
        f"{part.name} is at the end of its range in {len(labels):,} "
        f"group{'s' * (len(labels) > 1)} "
        f"({listed(labels[:4].tolist())}{', …' * (len(labels) > 4)}): with no events, or nothing "
        "else, and no prior to hold it back, that is the best fit. The intervals still have "
        "width."
    )
