"""Quadrature under a normal-mixture prior, one component at a time.

A block's integral is the weighted sum of its integrals under each component. Each of those has one
peak, so a spike beside a slab, or a spread that goes to zero, is no harder than a normal.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayes_ladder.density.joint import Joint
from bayes_ladder.families.normal import normal
from bayes_ladder.model.bound import Bound
from bayes_ladder.numerics.normal_rules import stratified
from bayes_ladder.routes.quadrature import Quadrature
from bayes_ladder.routes.route import HyperMap, Route, Spread, runs
from bayes_ladder.spec.algebra import HYPER, Element, content


def mixed_part(bound: Bound) -> Element | None:
    """The one scalar with a mixture prior, if every block has it and its weights are Hypers."""
    parts = bound.layout.theta
    mixed = [p for p in parts if p in bound.priors and bound.priors[p].family.is_normal_mixture]
    if len(mixed) != 1 or any(part.by != mixed[0].by for part in parts):
        return None
    return None if content(bound.priors[mixed[0]].args[0]) & ~HYPER else mixed[0]


class Mixture(Route):
    name = "quadrature"
    largest, least_slack = Quadrature.largest, Quadrature.least_slack

    def __init__(self, bound: Bound, part: Element) -> None:
        super().__init__(bound)
        self.part, self.parts = part, []
        prior = bound.priors[part]
        self._components = prior.family.components(prior)
        weights, means, spreads = zip(*self._components)
        for mean, spread in zip(means, spreads):
            alone = replace(bound)
            alone.__dict__["priors"] = bound.priors | {part: normal(mean, spread)}
            theta = self.layout.theta
            self.parts.append(Quadrature(alone, Joint(alone, theta, theta, measure=True)))
        self.weights = HyperMap(weights, self.layout)
        self.work = sum(route.work for route in self.parts)
        first = self.parts[0]
        #: The block of each position of θ. One without the mixture sums to its own integral.
        self._block = first.block_of[first.joint.index[self.layout.n_eta :]]

    @property
    def draw_work(self) -> float:
        return sum(route.draw_work for route in self.parts)

    @property
    def unsettled(self) -> float:
        return sum(route.unsettled for route in self.parts)

    @cached_property
    def spreads(self) -> list[Spread]:
        return list({s.index: s for route in self.parts for s in route.spreads}.values())

    def fresh(self) -> Route:
        return Mixture(self.bound, self.part)

    def refine(self, eta: np.ndarray) -> bool:
        changed = [route.refine(eta) for route in self.parts]
        self._remembered = (None, None)
        return any(changed)

    def starts(self) -> list[np.ndarray]:
        """Equal components are a saddle, so the second start spreads them apart."""
        guesses = [route.starts()[0] for route in self.parts]
        apart = np.mean(guesses, axis=0)
        for rank, (_, mean, spread) in enumerate(self._components):
            side = 2 * rank / (len(self.parts) - 1) - 1
            if (
                isinstance(mean, Element)
                and not mean.is_param
                and self.bound.spec.supports[mean.name] == (-np.inf, np.inf)
            ):
                noise = self.parts[rank].sampling_variance(guesses[rank], self.part) ** 0.5
                width = (
                    guesses[rank][self.layout.start(spread)]
                    if isinstance(spread, Element) and not spread.is_param
                    else noise
                )
                apart[self.layout.start(mean)] = (
                    guesses[rank][self.layout.start(mean)] + side * width
                )
        return [apart, *guesses[:2]]

    def _shares(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By (component, block), its chance and that over its weight; and each log integral."""
        values = np.array([route.block_values(eta) for route in self.parts])
        weights = self.weights(eta)[0][:, None]
        totals = logsumexp(values, axis=0, b=weights)
        ratios = np.exp(values - totals)
        return weights * ratios, ratios, totals

    def log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        shares, ratios, totals = self._shares(eta)
        gradient = np.zeros(self.layout.size)
        if not np.isfinite(totals).all():
            return -np.inf, gradient[: len(eta)]
        for route, chances in zip(self.parts, shares):
            route.block_values(eta, gradient, chances)
        value = totals.sum() + self.parts[0].outside(eta, gradient)
        return float(value), gradient[: len(eta)] + ratios.sum(axis=1) @ self.weights(eta)[1]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        return np.array(
            [self._shares(eta)[2].sum() + self.parts[0].outside(eta, None) for eta in etas]
        )

    def _pick(self, vectors: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """From vectors by (component, draw, position), with a component for each draw and block."""
        picked, count = vectors[0].copy(), self.layout.n_eta
        picked[:, count:] = np.take_along_axis(
            vectors[..., count:], choices[None, :, self._block], 0
        )[0]
        return picked

    def centre(self, eta: np.ndarray) -> np.ndarray:
        """Each block's mode under its likeliest component."""
        modes = np.array([route.centre(eta)[None] for route in self.parts])
        return self._pick(modes, self._shares(eta)[0].argmax(axis=0)[None])[0]

    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        vectors = np.empty((len(etas), self.layout.size))
        for rows in runs(etas):
            ends = np.cumsum(self._shares(etas[rows.start])[0], axis=0)[:-1]
            chances = stratified(rng, rows.stop - rows.start, ends.shape[1])
            draws = np.array([route.draw(etas[rows], rng) for route in self.parts])
            vectors[rows] = self._pick(draws, (chances > ends[:, None]).sum(axis=0))
        return vectors

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        blocks = self._block[self.layout.positions(part) - self.layout.n_eta]
        each = [route.shrinkage(eta, part) for route in self.parts]
        return (self._shares(eta)[0][:, blocks] * each).sum(axis=0)

    def sampling_variance(self, eta: np.ndarray, part: Element) -> float:
        return self.parts[0].sampling_variance(eta, part)
