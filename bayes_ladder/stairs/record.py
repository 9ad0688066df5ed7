"""The five stairs, each as a record of what it does with θ and η.

Builders, solvers and results all read these records. Nothing else compares a stair's name.
"""

import numbers
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from bayes_ladder.errors import SpecError, listed


class Treatment(Enum):
    DROPPED = auto()
    HELD = auto()
    MAXIMISED = auto()
    INTEGRATED = auto()
    SAMPLED = auto()


@dataclass(frozen=True)
class Stair:
    """`eta` treats the Hypers that describe θ's population. Any other Hyper, such as a residual
    sigma, is estimated on every stair, with its prior if `uses_hyper_priors`.

    `draws` says what its draws come from, where they are not a sampler's.
    """

    number: int
    name: str
    label: str
    theta: Treatment
    eta: Treatment
    uses_hyper_priors: bool
    draws: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return stair_of, (self.name,)

    @property
    def title(self) -> str:
        return f"stair {self.number} ({self.label})"

    @property
    def heading(self) -> str:
        return f"Stair {self.number} ({self.label})"

    @property
    def caption(self) -> str:
        return f"{self.number} {self.label}"

    @property
    def pools(self) -> bool:
        """Whether θ has its prior, and so a population that unseen groups can come from."""
        return self.eta is not Treatment.DROPPED

    @property
    def holds_eta(self) -> bool:
        return self.eta is Treatment.HELD

    @property
    def maximises_theta(self) -> bool:
        return self.theta is Treatment.MAXIMISED

    @property
    def maximises_eta(self) -> bool:
        return self.eta is Treatment.MAXIMISED

    @property
    def samples(self) -> bool:
        return self.theta is Treatment.SAMPLED

    @property
    def maximises_evidence(self) -> bool:
        """Whether its objective is p(D | η) alone."""
        return self.maximises_eta and not self.uses_hyper_priors

    @property
    def describes_posterior(self) -> bool:
        """Whether its intervals are those of p(θ, η | D)."""
        return self.uses_hyper_priors and not self.maximises_theta


ML = Stair(
    1, "ml", "ML", Treatment.MAXIMISED, Treatment.DROPPED, False,
    "the likelihood alone, around its maximum",
)  # fmt: skip
MAP = Stair(
    2, "map", "MAP", Treatment.MAXIMISED, Treatment.HELD, True,
    "the posterior with the Hypers held at their nominal values",
)  # fmt: skip
ML2 = Stair(
    3, "ml2", "ML-II", Treatment.INTEGRATED, Treatment.MAXIMISED, False,
    "θ given η, with η weighted by its likelihood",
)  # fmt: skip
MAP2 = Stair(
    4, "map2", "MAP-II", Treatment.INTEGRATED, Treatment.MAXIMISED, True,
    "θ given η, with η weighted by its posterior",
)  # fmt: skip
BAYES = Stair(5, "bayes", "full Bayes", Treatment.SAMPLED, Treatment.SAMPLED, True)

STAIRS = {stair.name: stair for stair in (ML, MAP, ML2, MAP2, BAYES)}


def is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def stair_of(key: Stair | str | int) -> Stair:
    """The stair that a user names by its number or its name."""
    for stair in STAIRS.values():
        is_named = isinstance(key, str) and key.strip().lower() == stair.name
        if key is stair or is_named or (is_whole(key) and key == stair.number):
            return stair
    raise SpecError(f"There is no stair {key!r}. Use 1 to 5, or {listed(STAIRS)}.")
