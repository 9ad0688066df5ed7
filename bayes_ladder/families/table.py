"""The names of the two parts of a block's joint prior."""

from bayes_ladder.families.family import FAMILIES

JOINT = tuple(name for name, family in FAMILIES.items() if family.is_joint)
