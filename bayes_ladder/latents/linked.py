"""Normal effects whose levels are linked, as days in a series or areas on a map are.

    θ ~ Normal(mean, sigma² Q⁻¹)

A `Structure` supplies Q. Defining one is all that a new kind of effect needs.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Col, Compound, Expr, as_expr, node, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.latents.latent import Latent, Precision, Priors
from bayes_ladder.spec.algebra import Element, scalar
from bayes_ladder.spec.nodes import Param


@node
class Structure(Compound):
    """The inert part of a linked effect, given as `Param(…, structure=)`.

    A subclass is a `@node` whose `args` are the Hypers that Q depends on. Any other fields must be
    numbers, text or tuples of them, so that it can be saved. Q should give the scores a variance
    of about 1, so that `sigma` keeps its meaning.
    """

    args: tuple[Expr, ...]
    #: Every subclass by its name, which is how a saved spec refers to it.
    kinds: ClassVar[dict[str, type["Structure"]]] = {}

    def __init_subclass__(cls) -> None:
        Structure.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", tuple(map(as_expr, self.args)))
        for part in walk(*self.args):
            if isinstance(part, Param | Col):
                raise SpecError(f"{self} cannot depend on {part}. Use a Hyper or a number.")

    def levels(self, seen: pd.Index) -> pd.Index:
        """All the levels, given those that have rows. The others get estimates too.

        Given its own result, it must return that again.
        """
        return seen

    def precision(self, levels: pd.Index) -> Precision:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.args))})"


@dataclass(frozen=True, eq=False)
class Linked(Latent):
    members: tuple[Element]
    precision: Precision

    @classmethod
    def of(cls, part: Element, structure: Structure, levels: pd.Index) -> "Linked":
        if not structure.levels(levels).equals(levels):
            raise SpecError(
                f"{structure} and another structure disagree on the levels of "
                f"{':'.join(part.by)!r}. Give one of them a copy of the column."
            )
        found = structure.precision(levels)
        if not found.lists_once(len(levels)):
            raise SpecError(
                f"The precision of {structure} must list its whole diagonal, and no pair of its "
                f"{len(levels):,} levels twice."
            )
        entries, log_determinant = scalar(found.entries), scalar(found.log_determinant)
        return cls((part,), replace(found, entries=entries, log_determinant=log_determinant))

    def conditional(self, priors: Priors) -> dict[Element, Distribution]:
        return {}

    def noise(self, part: Element) -> Expr:
        return part
