"""The function of η that stairs 3 to 5 maximise or sample, in unconstrained coordinates."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bayes_ladder.model.spreads import saturates
from bayes_ladder.numerics.ranges import POSITIVE
from bayes_ladder.numerics.space import Space
from bayes_ladder.routes.route import Route


class Weight(Protocol):
    """A log density over η, up to a constant."""

    def __call__(self, eta: np.ndarray) -> tuple[float, np.ndarray]: ...
    def many(self, etas: np.ndarray) -> np.ndarray: ...


class Objective:
    """log p(D | η) + weight(η) over the places in `moving`; the others keep their values in `base`.

    With `measure` it is the density of the coordinates, for integration and sampling. Without,
    its maximum is the mode in the parameters as they were named.
    """

    def __init__(
        self,
        route: Route,
        base: np.ndarray,
        moving: Sequence[int],
        weight: Weight | None,
        measure: bool,
    ) -> None:
        self.route, self.base, self.weight, self.measure = route, base, weight, measure
        self.moving = np.array(
            [place for place in moving if place not in route.traits.absorbed], int
        )
        bound = route.bound
        self.parts = [bound.layout.eta[place] for place in self.moving]
        #: The coordinate of each place in η that moves.
        self.place = {index: at for at, index in enumerate(self.moving.tolist())}
        self.spreads = [spread for spread in route.guide.spreads if spread.index in self.place]
        supports = np.array([bound.spec.supports[part.name] for part in self.parts]).reshape(-1, 2)
        self.space = Space(supports[:, 0], supports[:, 1], self._shear(supports))
        self.floor, self.ceiling = self._edges(supports)
        #: Where a coordinate that changes nothing is left: complete pooling, or no correlation.
        self.resting = np.zeros(len(self.place))
        self.is_spread = np.zeros(len(self.place), bool)
        for spread in self.spreads:
            at = self.place[spread.index]
            self.resting[at], self.is_spread[at] = -np.inf * spread.power, True

    def _shear(self, supports: np.ndarray) -> np.ndarray | None:
        """An intercept is measured at the covariates' means, and a Beta's second shape as a
        multiple of its first."""
        bound, place = self.route.bound, self.place
        start, shear = bound.layout.start, np.zeros((len(place), len(place)))
        if bound.centring and start(bound.centring[0]) in place:
            intercept, means = bound.centring
            for part, mean in means.items():
                if start(part) in place:
                    shear[place[start(intercept)], place[start(part)]] = -mean
        for spread in (spread for spread in self.spreads if spread.partner in place):
            own, partner = place[spread.index], place[spread.partner]
            if (supports[[own, partner]] == POSITIVE).all():
                shear[partner, own] = 1.0
        return shear if shear.any() else None

    def _edges(self, supports: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each range, as near as the route's arithmetic can come to them."""
        route, (floor, ceiling) = self.route, self.space.edges()
        for at, part in enumerate(self.parts):
            if part.name in route.bound.layout.matrices:
                floor[at], ceiling[at] = (
                    np.log(route.traits.least_slack),
                    -np.log(route.traits.least_slack),
                )
            elif tuple(supports[at]) == POSITIVE:
                floor[at] = max(floor[at], np.log(route.guide.floor(self.moving[at]) + 1e-300))
                if route.traits.largest < np.inf and saturates(
                    route.bound, route.guide.spreads, part
                ):
                    ceiling[at] = min(ceiling[at], np.log(route.traits.largest))
        return floor, ceiling

    def eta(self, x: np.ndarray) -> np.ndarray:
        return self._filled(self.space.natural(x))

    def _filled(self, values: np.ndarray) -> np.ndarray:
        if len(self.moving) == len(self.base):
            return values
        eta = np.empty((*values.shape[:-1], len(self.base)))
        eta[:] = self.base
        eta[..., self.moving] = values
        return eta

    def coordinates(self, eta: np.ndarray) -> np.ndarray:
        return np.clip(self.space.free(eta[..., self.moving]), self.floor, self.ceiling)

    def tangents(self, x: np.ndarray) -> np.ndarray:
        """∂η/∂x."""
        slopes, size = self.space.expand(x)[1], len(x)
        tangents = np.zeros((len(self.base), size))
        tangents[self.moving] = slopes[:, None] * (
            np.eye(size) + (0 if self.space.shear is None else self.space.shear)
        )
        return tangents

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            values, slopes, bends = self.space.expand(x)
            eta = self._filled(values)
            value, gradient = self.route.evaluate(eta)
            if self.weight is not None:
                extra, by_weight = self.weight(eta)
                value, gradient = value + extra, gradient + by_weight
            gradient = gradient[self.moving] * slopes
            if self.measure:
                value += np.log(np.abs(slopes)).sum()
                gradient += bends
            return (float(value) if value == value else -np.inf), self.space.unshear(gradient)

    def many(self, xs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values, slopes, _ = self.space.expand(np.clip(xs, self.floor, self.ceiling))
            etas = self._filled(values)
            result = self.route.log_marginals(etas)
            if self.weight is not None:
                result = result + self.weight.many(etas)
            return result + np.log(np.abs(slopes)).sum(axis=1) if self.measure else result
