"""Stairs 1 and 2 of a conjugate pair: intervals from the profile, which is in closed form."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayes_ladder import budgets
from bayes_ladder.inference.pair_modes import PairModes, density_interval
from bayes_ladder.model.values import Quantity
from bayes_ladder.numerics import laws
from bayes_ladder.posterior.beliefs import Conditional, Interval
from bayes_ladder.posterior.crossing import crossing
from bayes_ladder.spec.algebra import Element

# How far the log of sigma is followed.
_FARTHEST = 300


class PairProfile(Conditional):
    """Draws and decisions use θ's objective as a density, which is a conjugate posterior."""

    def __init__(self, modes: PairModes) -> None:
        self.modes, search = modes, modes.search
        xs, self._sd = np.empty((1, 0)), 0.0
        if search is not None:
            self._sd = float(np.sqrt(search.covariance[0, 0]))
            xs = search.x + self._sd * ndtri((np.arange(self._count) + 0.5) / self._count)[:, None]
        super().__init__(
            modes.route, np.array([modes.eta(x) for x in xs]), np.full(len(xs), 1 / len(xs))
        )

    @property
    def _count(self) -> int:
        return int(np.clip(budgets.PROFILE_VALUES // self.modes.route.groups, 8, 256))

    def etas(self, count: int, rng: np.random.Generator) -> np.ndarray:
        etas, modes = np.tile(self.modes.best, (count, 1)), self.modes
        if modes.search is not None:
            etas[:, modes.noise] = modes.space.natural(
                modes.search.x + self._sd * rng.standard_normal((count, 1))
            )[:, 0]
        return etas

    def _silenced(self, values: np.ndarray) -> np.ndarray:
        silent = (self.modes.pair.amount == 0) & (not self.modes.stair.pools)
        values[:, self.layout.n_eta :][:, silent] = np.nan
        return values

    def _draw(self, etas: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return map(self._silenced, super()._draw(etas, rng))

    def _noise_range(self, z: float) -> np.ndarray:
        """Coordinates of sigma from one end of its profile interval to the other."""
        modes, search = self.modes, self.modes.search
        if search is None:
            return np.empty((1, 0))

        def drop(side: int, t: float) -> float:
            return search.value - modes.profile(search.x + side * t)[0]

        guess = z * self._sd or 1
        reach = [
            s * min(crossing(partial(drop, s), guess, z, _FARTHEST), _FARTHEST) for s in (-1, 1)
        ]
        shares = (1 - np.cos(np.linspace(0, np.pi, 2 * min(self._count, 128) + 1))) / 2
        return search.x + (reach[0] + (reach[1] - reach[0]) * shares)[:, None]

    def intervals(self, quantities: list[Quantity], prob: float) -> list[Interval]:
        z = float(ndtri((1 + prob) / 2))
        with np.errstate(all="ignore"):
            xs = self._noise_range(z)
            return [
                self._interval(quantity, xs, z) or super().intervals([quantity], prob)[0]
                for quantity in quantities
            ]

    def _interval(self, quantity: Quantity, xs: np.ndarray, z: float) -> Interval | None:
        """`xs` spans the profile interval of sigma."""
        etas = np.array([self.modes.eta(x) for x in xs])
        if isinstance(quantity.expr, Element) and self.is_of_eta(quantity):
            return self._of_hyper(self.layout.start(quantity.expr), etas)
        law = self.route.theta.law(self.modes.best[None], quantity)
        if law is None:
            return None
        if isinstance(law, laws.Normal):
            return np.sqrt(law.variance[0]), *self._union(quantity, xs, etas, z)
        return self._of_rate(law, z)

    def _of_hyper(self, place: int, etas: np.ndarray) -> Interval:
        modes, sd = self.modes, np.zeros(1)
        if modes.search and place == modes.noise:
            sd = self._sd * modes.space.expand(modes.search.x)[1]
        return sd, etas[:1, place], etas[-1:, place]

    def _of_rate(self, law: laws.Law, z: float) -> Interval:
        """A group without trials or exposure has a flat likelihood over the whole range."""
        sd, lower, upper = density_interval(law, z * z / 2)
        has_no_amount = law.second[0] == 1 if law.upper == 1 else law.second[0] < 1e-90
        silent = (law.first[0] == 1) & has_no_amount & (not self.modes.stair.pools)
        sd[silent], lower[silent], upper[silent] = np.nan, 0.0, law.upper
        index = slice(None) if law.index is None else law.index
        return sd[index], lower[index], upper[index]

    def _union(
        self, quantity: Quantity, xs: np.ndarray, etas: np.ndarray, z: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The profile interval is the union, over sigma, of those that each leaves room for."""
        search = self.modes.search
        spent = np.array([[search.value - self.modes.profile(x)[0] if search else 0.0] for x in xs])
        each: Any = self.route.theta.law(etas, quantity)
        half = np.sqrt(np.maximum(z * z - 2 * spent, 0) * each.variance)
        return (each.mean - half).min(axis=0), (each.mean + half).max(axis=0)
