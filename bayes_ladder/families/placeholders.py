"""Priors that a table settles, by the part that the variable plays."""

from bayes_ladder.families.correlations import CORRELATION
from bayes_ladder.families.distributions import default
from bayes_ladder.families.family import Family, Role
from bayes_ladder.numerics.ranges import POSITIVE, REAL, UNIT

_NOT_POSITIVE = {
    Role.LOCATION: REAL,
    Role.COEFFICIENT: REAL,
    Role.PROPORTION: UNIT,
    Role.CORRELATION: CORRELATION,
}


class Placeholder(Family, register=False):
    public = False

    def __init__(self, role: Role) -> None:
        self.name, self.role = default(role).name, role
        self.support = _NOT_POSITIVE.get(role, POSITIVE)
        self.is_correlation = role is Role.CORRELATION


for _role in Role:
    Placeholder(_role).register()
