"""Normal effects whose levels are linked, as days in a series or areas on a map are.

    θ ~ Normal(mean, sigma² Q⁻¹)

A `Structure` supplies Q. Defining one is all that a new kind of effect needs.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Compound, Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.latents.latent import Latent, Precision, Priors
from bayes_ladder.spec.algebra import Element, scalar


class Structure(Compound):
    """The inert part of a linked effect, given as `Param(…, structure=)`.

    A subclass is a `@node` whose `args` are the Hypers that Q depends on. Any other fields must be
    numbers, text or tuples of them, so that it can be saved. Q should give the scores a variance
    of about 1, so that `sigma` keeps its meaning.
    """

    #: Every subclass by its name, which is how a saved spec refers to it.
    kinds: ClassVar[dict[str, type["Structure"]]] = {}

    def __init_subclass__(cls) -> None:
        Structure.kinds[cls.__name__] = cls

    def levels(self, seen: pd.Index) -> pd.Index:
        """All the levels, given those that have rows. The others get estimates too."""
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
        found = structure.precision(levels)
        if np.count_nonzero(found.rows == found.columns) != len(levels):
            raise SpecError(f"The precision of {structure} must list its whole diagonal once.")
        entries, log_determinant = scalar(found.entries), scalar(found.log_determinant)
        return cls((part,), replace(found, entries=entries, log_determinant=log_determinant))

    def conditional(self, priors: Priors) -> dict[Element, Distribution]:
        return {}

    def noise(self, part: Element) -> Expr:
        return part
