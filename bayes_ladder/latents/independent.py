"""A scalar whose levels are independent draws from its prior, of any family."""

from dataclasses import dataclass

from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.latents.latent import Latent, Priors
from bayes_ladder.spec.algebra import Element


@dataclass(frozen=True)
class Independent(Latent):
    members: tuple[Element]

    def conditional(self, priors: Priors) -> dict[Element, Distribution]:
        return {part: priors[part] for part in self.members if part in priors}

    def noise(self, part: Element) -> Expr:
        return part
