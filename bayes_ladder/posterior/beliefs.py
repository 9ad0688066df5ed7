"""What a stair believes, as something to ask for marginals and for joint draws."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.expressions.tree import is_op, walk
from bayes_ladder.inference.averaging import Average, affordable_nodes
from bayes_ladder.inference.solution import Solution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Chance, Quantity, Values
from bayes_ladder.numerics.normal_rules import stratified
from bayes_ladder.numerics.space import Space
from bayes_ladder.posterior.marginal import Marginal, Mixture, Sample
from bayes_ladder.routes.route import IndependentGroups, Route
from bayes_ladder.spec.algebra import Element

Interval = tuple[np.ndarray, np.ndarray, np.ndarray]


def chance_for(bound: Bound, count: int, seed: int = 0) -> Chance:
    """Quantiles for unseen groups; rows with the same new label share them."""

    def chance(part: Element, codes: np.ndarray) -> np.ndarray:
        distinct, place = np.unique(codes, return_inverse=True)
        rng = np.random.default_rng([seed, bound.layout.start(part)])
        return stratified(rng, count, len(distinct))[:, place]

    return chance


class Posterior(ABC):
    #: How many draws `batches` gives when they are a sampler's own; None if it can give any number.
    count: int | None = None

    def __init__(self, bound: Bound) -> None:
        self.bound, self.layout = bound, bound.layout

    @abstractmethod
    def batches(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Joint draws as whole vectors, a few million values at a time."""

    def chosen(
        self, count: int, rng: np.random.Generator, positions: np.ndarray | slice
    ) -> Iterator[np.ndarray]:
        """The same at some positions only."""
        return (batch[:, positions] for batch in self.batches(count, rng))

    def _slices(self, count: int) -> Iterator[slice]:
        step = max(1, budgets.BATCH_VALUES // self.layout.size)
        return (slice(start, min(start + step, count)) for start in range(0, count, step))

    @property
    def sample_size(self) -> int:
        return int(np.clip(budgets.SAMPLE_VALUES // self.layout.size, 200, self.count or 8000))

    @cached_property
    def sample(self) -> np.ndarray:
        """Fixed draws, for whatever has no closed form."""
        return np.concatenate(list(self.batches(self.sample_size, np.random.default_rng(0))))

    def sampled(self, quantity: Quantity) -> Sample:
        chance = chance_for(self.bound, len(self.sample))
        return Sample(Values(self.bound, self.sample, quantity.frame, chance).full(quantity.expr))

    def closed_forms(self, quantities: list[Quantity]) -> list[Marginal | None]:
        """Each quantity's marginal where that needs no draws of θ."""
        return [None] * len(quantities)

    def marginals(self, quantities: list[Quantity]) -> list[Marginal]:
        with np.errstate(all="ignore"):
            return [
                found or self.sampled(q)
                for q, found in zip(quantities, self.closed_forms(quantities))
            ]

    def intervals(self, quantities: list[Quantity], prob: float) -> list[Interval]:
        """The standard deviation and the ends of the interval, for each quantity."""
        with np.errstate(all="ignore"):
            return [marginal.interval(prob) for marginal in self.marginals(quantities)]


def spaced(total: int, count: int) -> np.ndarray:
    return (np.arange(count) * total) // count


class Sampled(Posterior):
    """Draws of everything."""

    def __init__(self, bound: Bound, draws: np.ndarray) -> None:
        super().__init__(bound)
        self.draws = draws.reshape(-1, draws.shape[-1])
        self.count = len(self.draws)

    @cached_property
    def sample(self) -> np.ndarray:
        return self.draws

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        chosen = spaced(len(self.draws), count)
        return (self.draws[chosen[rows]] for rows in self._slices(count))


class Conditional(Posterior):
    """θ given η from a route, mixed over weighted values of η."""

    def __init__(self, route: Route, etas: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(route.bound)
        self.route, self._nodes = route, (etas, weights)

    @property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Few values of η and their weights, for averages of what depends smoothly on it."""
        return self._nodes

    @property
    def cloud(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Many values of η and their weights, for its own quantiles."""
        return self.nodes

    def etas(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return resample(*self.nodes, count, rng)

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return self._draw(self.etas(count, rng), rng)

    def chosen(
        self, count: int, rng: np.random.Generator, positions: np.ndarray | slice
    ) -> Iterator[np.ndarray]:
        """Conjugate groups are independent given η, so a few of very many are drawn alone."""
        places = np.arange(self.layout.size)[positions]
        if (
            not isinstance(self.route.theta, IndependentGroups)
            or (self.layout.size - len(places)) * count < 5 * budgets.BATCH_VALUES
        ):
            return super().chosen(count, rng, positions)
        etas, is_eta = self.etas(count, rng), places < self.layout.n_eta
        draws = np.empty((count, len(places)))
        draws[:, is_eta] = etas[:, places[is_eta]]
        draws[:, ~is_eta] = self.route.theta.draw_groups(
            etas, rng, places[~is_eta] - self.layout.n_eta
        )
        return iter([draws])

    def _draw(self, etas: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for rows in self._slices(len(etas)):
            with np.errstate(all="ignore"):
                batch = self.route.theta.draw(etas[rows], rng)
            yield batch

    @cached_property
    def sample(self) -> np.ndarray:
        rng = np.random.default_rng(0)
        return np.concatenate(list(self._draw(resample(*self.nodes, self.sample_size, rng), rng)))

    def is_of_eta(self, quantity: Quantity) -> bool:
        parts = [part for part in walk(quantity.expr) if isinstance(part, Element)]
        return all(
            not p.is_param and self.layout.start(p) not in self.route.traits.absorbed for p in parts
        )

    def closed_forms(self, quantities: list[Quantity]) -> list[Marginal | None]:
        found: list[Marginal | None] = [None] * len(quantities)
        others = [at for at, quantity in enumerate(quantities) if not self.is_of_eta(quantity)]
        for at in set(range(len(quantities))) - set(others):
            etas, weights = self.cloud if quantities[at].frame.size < 100 else self.nodes
            found[at] = Sample(
                Values(self.bound, etas, quantities[at].frame).full(quantities[at].expr), weights
            )
        if others:
            etas, weights = self.nodes
            for at, law in zip(
                others, self.route.theta.laws(etas, [quantities[at] for at in others])
            ):
                found[at] = None if law is None else Mixture(law, weights)
        return found

    def means(self) -> np.ndarray:
        """The posterior mean of the whole vector."""
        if not self.route.traits.is_closed:
            return self.sample.mean(axis=0)
        with np.errstate(all="ignore"):
            terms = (weight * self.route.theta.centre(eta) for eta, weight in zip(*self.nodes))
            return sum(terms, np.zeros(self.layout.size))


class Frozen(Conditional):
    """An updated fit: η keeps the distribution that it had."""

    def __init__(self, route: Route, solution: Solution) -> None:
        assert solution.nodes is not None and solution.weights is not None
        super().__init__(route, solution.nodes, solution.weights)
        self.solution = solution

    @property
    def cloud(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.solution.cloud, self.solution.cloud_weights  # type: ignore[return-value]

    def etas(self, count: int, rng: np.random.Generator) -> np.ndarray:
        etas, weights = self.cloud
        if count * self.route.traits.cost.draw > budgets.DRAWING:
            return super().etas(count, rng)
        return resample(
            etas, np.full(len(etas), 1 / len(etas)) if weights is None else weights, count, rng
        )


def resample(
    etas: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Systematic resampling, which keeps equal values adjacent."""
    chosen = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
    return etas[np.minimum(chosen, len(etas) - 1)]


class Averaged(Conditional):
    """Stairs 3 and 4: η by deterministic integration."""

    def __init__(self, average: Average) -> None:
        Posterior.__init__(self, average.route.bound)
        self.route, self.average = average.route, average

    @property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.average.rule

    @property
    def cloud(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.average.cloud.etas, self.average.cloud.weights

    def etas(self, count: int, rng: np.random.Generator) -> np.ndarray:
        cloud = self.average.cloud
        distinct = 2 ** int(
            np.log2(np.clip(budgets.DRAWING / self.route.traits.cost.draw, 64, 2**15))
        )
        weights = cloud.weights[:distinct]
        return resample(cloud.etas[:distinct], weights / weights.sum(), count, rng)

    def intervals(self, quantities: list[Quantity], prob: float) -> list[Interval]:
        found = super().intervals(quantities, prob)
        for at, quantity in enumerate(quantities):
            # A spread in the user's coordinates is the length of a vector of standard ones.
            expr = quantity.expr
            parts = [
                p for p in (walk(expr) if is_op(expr, "sqrt") else [expr]) if isinstance(p, Element)
            ]
            if not all(self.average.has_variance(self.layout.start(part)) for part in parts):
                found[at] = (np.full(1, np.inf), *found[at][1:])
        return found


class Collapsed(Conditional):
    """Stair 5 on a route: the sampler's draws of η, and θ given each."""

    def __init__(self, route: Route, draws: np.ndarray) -> None:
        Posterior.__init__(self, route.bound)
        self.route, self.draws = route, draws.reshape(draws.shape[0] * draws.shape[1], -1)
        self.count = len(self.draws)

    @property
    def cloud(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.draws, None

    def etas(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.draws[spaced(len(self.draws), count)]

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return thinned(self.route, self.draws, affordable_nodes(self.route))


def thinned(route: Route, etas: np.ndarray, affordable: float) -> tuple[np.ndarray, np.ndarray]:
    """A few of the draws, spread along the first spread and moved to have the mean and covariance
    of them all on the unconstrained scale, with their weights."""
    moving = np.flatnonzero(np.ptp(etas, axis=0) > 0)
    count = (
        int(min(np.clip(affordable, 32 + 4 * len(moving), 1000), len(etas))) if len(moving) else 1
    )
    if count in (1, len(etas)):
        return etas[:count], np.full(count, 1 / count)
    supports = [route.bound.spec.supports[route.bound.layout.eta[place].name] for place in moving]
    space = Space(*np.array(supports).T)
    points = space.free(etas[:, moving])
    leading = etas[:, route.guide.spreads[0].index if route.guide.spreads else moving[0]]
    chosen = np.argsort(leading)[spaced(len(etas), count) + len(etas) // (2 * count)]
    (scores, own), (_, wanted) = (
        np.linalg.qr(x - x.mean(axis=0)) for x in (points[chosen], points)
    )
    scores *= np.sign(np.diag(own) * np.diag(wanted)) * np.sqrt(count / len(etas))
    nodes = etas[chosen]
    nodes[:, moving] = space.natural(points.mean(axis=0) + scores @ wanted)
    return nodes, np.full(count, 1 / count)
