"""Quadrature under a normal-mixture prior, one component at a time.

A block's integral is the weighted sum of its integrals under each component. Each of those has one
peak, so a spike beside a slab, or a spread that goes to zero, is no harder than a normal.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayes_ladder.density.joint import Joint
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.normal import normal
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import Spread, direct
from bayes_ladder.numerics.normal_rules import stratified
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.routes.hyper_map import HyperMap
from bayes_ladder.routes.quadrature import Quadrature, unsettled_error
from bayes_ladder.routes.route import (
    Coefficients,
    Cost,
    Guide,
    Inaccuracy,
    Route,
    Theta,
    runs,
)
from bayes_ladder.spec.algebra import HYPER, Element, content


def mixed_part(bound: Bound) -> Element | None:
    """The one scalar with a mixture prior, if every block has it and its weights are Hypers."""
    parts = bound.layout.theta
    mixed = [p for p in parts if p in bound.priors and bound.priors[p].family.is_normal_mixture]
    if len(mixed) != 1 or bound.spec.indexed or any(part.by != mixed[0].by for part in parts):
        return None
    return None if content(bound.priors[mixed[0]].args[0]) & ~HYPER else mixed[0]


class Mixture(Route):
    name = Quadrature.name

    def __init__(self, bound: Bound, part: Element) -> None:
        self.bound, self.part, prior = bound, part, bound.priors[part]
        self.components = prior.family.components(prior)
        weights, means, spreads = zip(*self.components)
        self.routes = [_under(bound, part, normal(*pair)) for pair in zip(means, spreads)]
        self.weights = HyperMap(weights, bound.layout)
        costs = [route.traits.cost for route in self.routes]
        usual = Cost.usual(sum(cost.evaluation for cost in costs), bound)
        cost = replace(usual, draw=sum(cost.draw for cost in costs))
        self.traits = replace(self.routes[0].traits, cost=cost)
        self.theta, self.guide = _ByComponent(self), _Apart(self)

    def copy(self, coefficients: Coefficients | None = None) -> Route:
        return Mixture(self.bound, self.part)

    def shares(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By (component, block), its chance and that over its weight; and each log integral."""
        values = np.array([route.rules.block_values(eta) for route in self.routes])
        weights = self.weights(eta)[0][:, None]
        totals = logsumexp(values, axis=0, b=weights)
        ratios = np.exp(values - totals)
        return weights * ratios, ratios, totals

    def _log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        shares, ratios, totals = self.shares(eta)
        gradient = np.zeros(self.bound.layout.size)
        if not np.isfinite(totals).all():
            return -np.inf, gradient[: len(eta)]
        for route, chances in zip(self.routes, shares):
            route.rules.block_values(eta, gradient, chances)
        value = totals.sum() + self.routes[0].rules.outside(eta, gradient)
        return float(value), gradient[: len(eta)] + ratios.sum(axis=1) @ self.weights(eta)[1]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        outside = self.routes[0].rules.outside
        return np.array([self.shares(eta)[2].sum() + outside(eta, None) for eta in etas])

    def error(self, eta: np.ndarray) -> Inaccuracy | None:
        return unsettled_error(sum(route.rules.unsettled for route in self.routes))


def _under(bound: Bound, part: Element, component: Distribution) -> Quadrature:
    """The route for the model in which one component is the whole prior."""
    alone, theta = replace(bound), bound.layout.theta
    alone.__dict__["priors"] = bound.priors | {part: component}
    return Quadrature.of(Joint(alone, theta, theta, measure=True))


class _ByComponent(Theta):
    def __init__(self, mixture: Mixture) -> None:
        self.mixture, self.layout = mixture, mixture.bound.layout
        self.each = [route.theta for route in mixture.routes]
        rules = mixture.routes[0].rules
        #: The block of each position of θ. One without the mixture sums to its own integral.
        self._block = rules.block_of[rules.joint.index[self.layout.n_eta :]]

    def _pick(self, vectors: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """From vectors by (component, draw, position), with a component for each draw and block."""
        picked, count, chosen = vectors[0].copy(), self.layout.n_eta, choices[None, :, self._block]
        picked[:, count:] = np.take_along_axis(vectors[..., count:], chosen, 0)[0]
        return picked

    def centre(self, eta: np.ndarray) -> np.ndarray:
        """Each block's mode under its likeliest component."""
        modes = np.array([theta.centre(eta)[None] for theta in self.each])
        return self._pick(modes, self.mixture.shares(eta)[0].argmax(axis=0)[None])[0]

    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        vectors = np.empty((len(etas), self.layout.size))
        for rows in runs(etas):
            ends = np.cumsum(self.mixture.shares(etas[rows.start])[0], axis=0)[:-1]
            chances = stratified(rng, rows.stop - rows.start, ends.shape[1])
            draws = np.array([theta.draw(etas[rows], rng) for theta in self.each])
            vectors[rows] = self._pick(draws, (chances > ends[:, None]).sum(axis=0))
        return vectors

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        blocks = self._block[self.layout.positions(part) - self.layout.n_eta]
        each = [theta.shrinkage(eta, part) for theta in self.each]
        return (self.mixture.shares(eta)[0][:, blocks] * each).sum(axis=0)

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        return self.each[0].own_information(eta, members)


class _Apart(Guide):
    def __init__(self, mixture: Mixture) -> None:
        super().__init__(mixture.bound)
        self.mixture, self.each = mixture, [route.guide for route in mixture.routes]

    @cached_property
    def spreads(self) -> list[Spread]:
        return list({s.index: s for guide in self.each for s in guide.spreads}.values())

    def refine(self, eta: np.ndarray) -> bool:
        changed = [guide.refine(eta) for guide in self.each]
        self.mixture._remembered = None, None
        return any(changed)

    def starts(self) -> list[np.ndarray]:
        """Equal components are a saddle, so the first start spreads their means apart."""
        guesses, start = [guide.starts()[0] for guide in self.each], self.bound.layout.start
        apart = np.mean(guesses, axis=0)
        for rank, (guess, (_, mean, spread)) in enumerate(zip(guesses, self.mixture.components)):
            centre, width = direct(mean), direct(spread)
            if centre and self.bound.spec.supports[centre.name] == REAL:
                theta, side = self.mixture.routes[rank].theta, 2 * rank / (len(guesses) - 1) - 1
                noise = theta.sampling_variance(guess, self.mixture.part) ** 0.5
                step = guess[start(width)] if width else noise
                apart[start(centre)] = guess[start(centre)] + side * step
        return [apart, *guesses[:2]]
