"""Stair 3's weight on η, which stands in for a prior when its intervals average over η.

| Hyper | Weight |
|---|---|
| a spread τ | dτ² / (s² + τ²), where s² is the median sampling variance of a group |
| a block's covariance | `InformationWeight`, which extends that to several effects |
| a location, or another correlation | flat |
| a noise or a mean rate | flat in its log |
| any other | its own prior |

The first is Jeffreys's prior for τ² when all groups are equally precise. For counts, τ² is the
inverse of a concentration or a shape.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from bayes_ladder.density.covariances import InformationWeight, free_covariances
from bayes_ladder.density.hyper_prior import HyperPrior, lkj_terms
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import distribution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import Spread
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element, scalars, weights
from bayes_ladder.stairs.roles import evidence_hypers

# A spread that many scalars share takes its sampling variance from this many of them.
_MOST_MEMBERS = 50


class Reference:
    """A log density over η, up to a constant. `eta` is where sampling variances are taken."""

    def __init__(self, route: Route, eta: np.ndarray) -> None:
        bound, layout = route.bound, route.bound.layout
        self.blocks = list(_block_weights(route, eta))
        settled = {place for block in self.blocks for place in block.places.all.tolist()}
        spreads = [spread for spread in route.guide.spreads if spread.index not in settled]
        self.spreads = _SpreadWeight(route, eta, spreads)
        settled |= self.spreads.places
        rest = [part for part in evidence_hypers(bound) if layout.start(part) not in settled]
        self.partials, self.exponents = _uniform_correlations(bound, rest)
        rest = [part for part in rest if layout.start(part) not in self.partials]
        plain = _locations(bound) | _noises(bound)
        logarithmic = [part for part in rest if _is_scale(bound, part, plain)]
        self.logarithmic = np.array(list(map(layout.start, logarithmic)), int)
        flat = plain | {*logarithmic, *(layout.eta[place] for place in route.traits.absorbed)}
        self.prior = HyperPrior(bound, [p for p in rest if p not in flat], as_partials=True)

    def _flat_parts(self, etas: np.ndarray) -> np.ndarray:
        correlations = np.log1p(-(etas[..., self.partials] ** 2)) @ self.exponents
        return correlations - np.log(etas[..., self.logarithmic]).sum(axis=-1)

    def many(self, etas: np.ndarray) -> np.ndarray:
        value = self.prior.many(etas) + self.spreads.many(etas) + self._flat_parts(etas)
        return sum((block.many(etas) for block in self.blocks), value)

    def __call__(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.prior(eta)
        value += self.spreads.add(eta, gradient) + sum(x.add(eta, gradient) for x in self.blocks)
        partials = eta[self.partials]
        gradient[self.logarithmic] -= 1 / eta[self.logarithmic]
        gradient[self.partials] -= 2 * self.exponents * partials / (1 - partials**2)
        return value + self._flat_parts(eta), gradient


class _SpreadWeight:
    """dτ² / (s² + τ²) for τ² = value ** power. A Beta's two shapes a and b are weighted through
    their sum, and are flat in their mean a / (a + b)."""

    def __init__(self, route: Route, eta: np.ndarray, spreads: list[Spread]) -> None:
        priors = route.bound.priors
        self.at = np.array([spread.index for spread in spreads], int)
        self.power = np.array([spread.power for spread in spreads])
        self.log_noise = np.log([_sampling_variance(route, eta, spread) for spread in spreads])
        pairs = [spread for spread in spreads if spread.partner is not None]
        betas = [
            (s.index, s.partner) for s in pairs if priors[s.members[0]].family.spread_saturates
        ]
        self.first_shapes, self.second_shapes = np.array(betas, int).reshape(-1, 2).T
        self.places = {*self.at.tolist(), *(spread.partner or 0 for spread in pairs)}
        self._places = np.array(sorted(self.places), int)

    def _values(self, etas: np.ndarray) -> np.ndarray:
        summed = etas.copy()
        summed[..., self.first_shapes] += etas[..., self.second_shapes]
        return summed[..., self.at]

    def many(self, etas: np.ndarray) -> np.ndarray:
        a, b = etas[..., self.first_shapes], etas[..., self.second_shapes]
        log_ratios = self.log_noise - self.power * np.log(self._values(etas))
        return (
            np.log(a / (a + b) * b / (a + b)).sum(axis=-1)
            - np.logaddexp(0, log_ratios).sum(axis=-1)
            - np.log(etas[..., self._places]).sum(axis=-1)
        )

    def add(self, eta: np.ndarray, gradient: np.ndarray) -> float:
        values, own = self._values(eta), np.zeros(len(eta))
        pooled_share = 1 / (1 + np.exp(self.power * np.log(values) - self.log_noise))
        own[self.at] = self.power / values * pooled_share
        own[self.second_shapes] = own[self.first_shapes]
        for shapes in (self.first_shapes, self.second_shapes):
            own[shapes] += 1 / eta[shapes] - 2 / (eta[self.first_shapes] + eta[self.second_shapes])
        own[self._places] -= 1 / eta[self._places]
        gradient += own
        return float(self.many(eta))


def _sampling_variance(route: Route, eta: np.ndarray, spread: Spread) -> float:
    members = spread.members[:_MOST_MEMBERS]
    return float(np.median([route.theta.sampling_variance(eta, member) for member in members]))


def _block_weights(route: Route, eta: np.ndarray) -> Iterator[InformationWeight]:
    """A typical group has the mean group's kind of information, and the median amount of it."""
    for places in free_covariances(route.bound).values():
        own = route.theta.own_information(eta, places.members)
        mean = own.mean(axis=0)
        with contextlib.suppress(np.linalg.LinAlgError):  # some effect meets no row
            amounts = np.einsum("ab,cab->c", np.linalg.inv(mean), own) / len(mean)
            yield InformationWeight(places, mean * np.median(amounts[amounts > 0]))


def _uniform_correlations(bound: Bound, parts: list[Element]) -> tuple[np.ndarray, np.ndarray]:
    """The places of partial correlations p, and the powers of 1 − p² that make a matrix flat."""
    layout, uniform = bound.layout, distribution("LKJCorr", 1)
    partials = [part for part in parts if part.name in layout.matrices]
    sizes = [len(layout.matrices[part.name].members) for part in partials]
    exponents = [lkj_terms(uniform, size, True)[0][p.index] for p, size in zip(partials, sizes)]
    return np.array(list(map(layout.start, partials)), int), np.array(exponents)


def _locations(bound: Bound) -> set[Expr | None]:
    """The scalars that enter some mean or linear predictor linearly."""
    exprs = [link.predictor for link in bound.links if link]
    for used in (*(bound.priors.get(part) for part in bound.layout.theta), *bound.likelihoods):
        if used is not None:
            exprs += filter(None, [used.mean, used.usual.get(used.family.location or "mu")])
    items = (item for expr in exprs for item in scalars(expr).flat)  # a mixture has a list
    return {part for item in items for part in weights(item)}


def _noises(bound: Bound) -> set[Expr | None]:
    return {like.usual.get(like.family.scale or "") for like in bound.likelihoods if like}


def _is_scale(bound: Bound, part: Element, plain: set[Expr | None]) -> bool:
    """Whether a positive Hyper has a plain role, or no prior of its own to keep."""
    lower, upper = bound.spec.supports[part.name]
    is_improper = not bound.spec.variables[part.name].prior.family.proper
    return lower >= 0 and upper == np.inf and (part in plain or is_improper)
