"""The ends of a variable's range on stairs 1 and 2, such as the rate of a group without events."""

import numpy as np

from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Ascent
from bayes_ladder.expressions.tree import number
from bayes_ladder.model.bound import Bound
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.numerics.space import FAR, Space
from bayes_ladder.spec.algebra import Element, weights

# A larger shape or concentration cannot be told from an infinite one.
_LARGEST_HYPER = 1e11
_ROUNDING = 1e-9


def can_reach_an_edge(bound: Bound, part: Element, is_unpenalised: bool) -> bool:
    """It has a bounded range, or it is a level on a link's scale that no prior holds back."""
    if bound.spec.supports[part.name] != REAL:
        return True
    link = bound.links[0]
    is_level = bool(link and link.inverse and number(weights(link.predictor).get(part)) == 1)
    is_natural = any(like and like.custom and like.args == (part,) for like in bound.likelihoods)
    return is_unpenalised and (is_level or is_natural)


def space_of(bound: Bound, name: str) -> Space:
    """The log or logit of one of a variable's values."""
    return Space(*np.array(bound.spec.supports[name])[:, None])


def edge(bound: Bound, part: Element, side: int) -> float:
    """The coordinate that stands for one end."""
    space = space_of(bound, part.name)
    if part.is_param or side < 0 or space.upper[0] < np.inf:
        return float(np.clip(side * FAR, *space.edges())[0])
    return float(np.log(_LARGEST_HYPER)) if space.bounded[0] else FAR


def edge_value(bound: Bound, part: Element, side: int) -> float:
    space = space_of(bound, part.name)
    return space.limit(0, side) if space.bounded[0] else side * np.inf


def heading_for_edges(joint: Joint, part: Element, top: Ascent) -> dict[int, np.ndarray]:
    """By side, the levels that do as well on that edge, and worse on the way to the other."""
    vector, at = top.point.vector, joint.layout.positions(part)
    stride = np.maximum(np.abs(vector[at]), 3.0)
    vectors = np.tile(vector, (5, 1))
    vectors[1, at], vectors[2, at] = (edge(joint.bound, part, side) for side in (-1, 1))
    vectors[3, at], vectors[4, at] = vector[at] - stride, vector[at] + stride
    heights = joint.by_level(part, vectors)
    if heights is None:
        heights = np.array([[joint.at(each, 0).value] for each in vectors])
    at_floor, at_ceiling, below, above = np.nan_to_num(heights[1:] - heights[0], nan=-np.inf)
    slack = np.minimum(_ROUNDING + 1e-12 * np.abs(heights[0]) + 2 * top.decrement, 1e-6)
    is_separable = len(at) == 1 or joint.row_terms is not None
    return {
        side: (gain > -slack) & (away < -_ROUNDING) & is_separable
        for side, gain, away in ((-1, at_floor, above), (1, at_ceiling, below))
    }
