"""What the package asks of a way to integrate θ out: a `Route`, with its `Theta` and its `Guide`.

All vectors follow the bound model's layout, in natural units.
"""

from __future__ import annotations

import enum
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import Spread, spreads_of
from bayes_ladder.model.values import Quantity
from bayes_ladder.numerics.laws import Law
from bayes_ladder.routes.guess import rough_guess
from bayes_ladder.spec.algebra import Element


class DoesNotApply(Exception):
    """The route cannot take this model; the message says why."""


class Route(ABC):
    """Its constructor takes a bound model and raises `DoesNotApply`, or sets the attributes."""

    #: What `marginal=` calls it.
    name: ClassVar[str]
    bound: Bound
    traits: Traits
    theta: Theta
    guide: Guide
    _remembered: tuple[Any, Any] = (None, None)

    @abstractmethod
    def _log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]: ...

    def evaluate(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        """log p(D | η) with every constant, and its gradient; −∞ where there is none."""
        key, result = self._remembered
        is_dear = self.traits.cost.evaluation >= budgets.FORGETTABLE_EVALUATION
        if not is_dear or key is None or not np.allclose(key, eta, rtol=1e-14, atol=0):
            with np.errstate(all="ignore"):  # searches stray far, and test what they get
                result = self._log_marginal(eta)
            self._remembered = eta.copy(), result
        return result

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        """The values alone, for many η."""
        return np.array([self._log_marginal(eta)[0] for eta in etas])

    def error(self, eta: np.ndarray) -> Inaccuracy | None:
        """How wrong `evaluate` may be here; None if it is exact, or within its tolerance."""
        return None

    def copy(self, coefficients: Coefficients | None = None) -> Route:
        """The route with no memory of what it has evaluated. If its traits allow, it integrates
        the `coefficients` out as well."""
        return self


class Coefficients(enum.Enum):
    """The weight under which a route integrates the coefficients."""

    WITH_PRIORS = enum.auto()
    FLAT = enum.auto()


@dataclass(frozen=True)
class Cost:
    """Rough nanoseconds, by which effort is budgeted: for one `evaluation`, for one `value` among
    many, for each distinct η of a `draw`, and for all groups' `quantiles` at one η."""

    evaluation: float
    value: float
    draw: float
    quantiles: float

    @classmethod
    def usual(cls, evaluation: float, bound: Bound) -> Cost:
        return cls(evaluation, evaluation / 2, evaluation, 200.0 * bound.layout.size)


@dataclass(frozen=True)
class Traits:
    """What callers may rely on, so that none needs to ask which route it holds."""

    cost: Cost
    #: Its value can stand for the true one, to within `tolerance` in the log.
    exact: bool = True
    tolerance: float = 1e-6
    #: θ given η has a closed form, so `centre` is a mean and a sampler may move η alone.
    is_closed: bool = False
    #: Its value has a gradient everywhere.
    is_smooth: bool = True
    #: Its work is done in kernels that let other threads run.
    releases_the_interpreter: bool = False
    #: `copy` can integrate coefficients out; `absorbed` has the places of those that it has.
    integrates_coefficients: bool = False
    absorbed: tuple[int, ...] = ()
    #: The largest concentration, and the nearest a correlation comes to ±1, that stay accurate.
    largest: float = np.inf
    least_slack: float = 1e-13


@dataclass(frozen=True)
class Inaccuracy:
    """`gap` is the true log marginal less the route's, with a Pareto k if importance sampling
    measured it. `doubt` is set where the route knows that it cannot be trusted."""

    gap: float
    pareto_k: float | None = None
    doubt: str | None = None
    remedy: str = "stair 5"


class Theta(ABC):
    """θ given η."""

    @abstractmethod
    def centre(self, eta: np.ndarray) -> np.ndarray:
        """The whole vector, with θ at its conditional mean if that is closed, else its mode."""

    @abstractmethod
    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A whole vector for each η, with θ drawn given it. Equal η should be adjacent."""

    @abstractmethod
    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        """For each level, the weight on the population."""

    @abstractmethod
    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        """By (level, member, member), the precision that each level's own rows give, on the scale
        of 1/τ². One typical level may stand for them all."""

    def laws(self, etas: np.ndarray, quantities: list[Quantity]) -> list[Law | None]:
        """Each quantity's distribution given each η, where that has a closed form."""
        return [None] * len(quantities)

    def law(self, etas: np.ndarray, quantity: Quantity) -> Law | None:
        return self.laws(etas, [quantity])[0]

    def sampling_variance(self, eta: np.ndarray, part: Element) -> float:
        """The variance of a median level's own estimate."""
        own = self.own_information(eta, [part]).ravel()
        return float(1 / np.median(own[own > 0])) if (own > 0).any() else 1.0


class IndependentGroups(Theta):
    """θ whose groups are independent given η, so that a few can be drawn without the rest."""

    @abstractmethod
    def draw_groups(
        self, etas: np.ndarray, rng: np.random.Generator, groups: np.ndarray
    ) -> np.ndarray:
        """By (η, group)."""


class Guide:
    """Help for a search over η. The defaults suit any route; better ones only save evaluations."""

    #: Whether `starts` has a point near every peak of the evidence.
    starts_cover_all_peaks = False

    def __init__(self, bound: Bound) -> None:
        self.bound = bound

    @cached_property
    def spreads(self) -> list[Spread]:
        return spreads_of(self.bound)

    def starts(self) -> list[np.ndarray]:
        """Values of η to start from, the likeliest first."""
        return [rough_guess(self.bound)]

    def information(self, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray | None:
        """A cheap stand-in for the negative Hessian along the columns of `tangents`."""
        return None

    def floor(self, index: int) -> float:
        """The smallest value of a positive Hyper that the arithmetic can tell from zero."""
        return 0.0

    def refine(self, eta: np.ndarray) -> bool:
        """Adapt any numerical rule to this η; say whether it changed."""
        return False


def runs(etas: np.ndarray) -> list[slice]:
    """The stretches of rows that are equal."""
    ends = [0, *(np.flatnonzero((etas[1:] != etas[:-1]).any(axis=1)) + 1), len(etas)]
    return [slice(start, end) for start, end in itertools.pairwise(ends)]


def spread_information(
    guide: Guide, eta: np.ndarray, learned: Callable[[Element], np.ndarray]
) -> np.ndarray:
    """The expected information on each spread and correlation, taken one at a time.

    `learned` gives, for each level, the share of its prior variance that the data remove.
    """
    diagonal = np.zeros(len(eta))
    for spread in guide.spreads:
        count = sum(np.square(learned(member)).sum() for member in spread.members)
        diagonal[spread.index] = max(count, 0.5) * spread.power**2 / 2 / eta[spread.index] ** 2
    for name, block in guide.bound.layout.matrices.items():
        shares = [learned(member) for member in block.members]
        pairs = np.array([shares[i] @ shares[j] for i, j in zip(*np.tril_indices(len(shares), -1))])
        span = guide.bound.layout.spans[name]
        diagonal[span] = np.maximum(pairs, 0.5) / (1 - eta[span] ** 2) ** 2
    return diagonal


def highest_peaks(etas: np.ndarray, heights: np.ndarray) -> list[np.ndarray]:
    """The best few local maxima of a scan."""
    padded = np.concatenate([[-np.inf], np.where(np.isnan(heights), -np.inf, heights), [-np.inf]])
    peaks = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    return list(etas[peaks[np.argsort(-heights[peaks])][:3]])
