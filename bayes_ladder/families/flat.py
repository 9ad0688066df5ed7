"""Improper priors that are the same everywhere."""

from bayes_ladder.families.family import Family
from bayes_ladder.numerics.ranges import POSITIVE


class Flat(Family):
    proper = False
    is_constant = log_concave = True


class HalfFlat(Family):
    support = POSITIVE
    proper = False
    is_constant = reaches_bounds = True
