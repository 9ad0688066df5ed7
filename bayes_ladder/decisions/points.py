"""A posterior as weighted points, from draws or from quadrature of a closed form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayes_ladder.numerics import laws
from bayes_ladder.posterior.marginal import Mixture

# A grid runs out until the density has fallen by this many e-folds, so that it sees any tail
# on which an integrand grows faster than the density falls.
_REACH = 297.0
# Less probability than this cannot spoil an expectation by being outside a function's domain.
NEGLIGIBLE = 1e-12
_AT_ONCE, _EFFORT = 500_000, 2_000_000


class Divergent(Exception):
    """An expectation does not exist; the argument marks the columns."""


def refuse(columns: np.ndarray) -> None:
    if columns.any():
        raise Divergent(columns)


@dataclass(frozen=True, eq=False)
class Points:
    """Values and weights by (point, column). On a grid, `edge` marks the points at its ends."""

    values: np.ndarray
    weights: np.ndarray
    edge: np.ndarray | None = None

    @classmethod
    def of_draws(cls, values: np.ndarray, weights: np.ndarray | None) -> "Points":
        weights = np.ones(len(values)) if weights is None else weights + 1e-300
        return cls(values, np.broadcast_to((weights / weights.sum())[:, None], values.shape))

    def average(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("pc,pc->c", self.weights, values)

    def patched(self, values: np.ndarray) -> np.ndarray:
        """`values` with 0 for NaN, in the columns where NaN has negligible probability."""
        undefined = np.isnan(values)
        if not undefined.any():
            return values
        return np.where(undefined & (self.average(undefined) < NEGLIGIBLE), 0.0, values)

    def moved(self, values: np.ndarray) -> "Points":
        """The same weights on other values. Negligible undefined points join the heaviest one."""
        undefined = np.isnan(values)
        heaviest = np.take_along_axis(values, self.weights.argmax(axis=0)[None], axis=0)
        undefined &= self.average(undefined) < NEGLIGIBLE
        return replace(self, values=np.where(undefined, heaviest, values))

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.values, axis=0)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        weights = np.take_along_axis(self.weights, self.order, axis=0)
        return np.take_along_axis(self.values, self.order, axis=0), weights.cumsum(0) - weights / 2

    def quantile(self, q: float) -> np.ndarray:
        values, middles = self._sorted
        place, columns = (middles < q).sum(axis=0), np.arange(values.shape[1])
        low, high = ((np.clip(place + side, 0, len(values) - 1), columns) for side in (-1, 0))
        share = np.clip((q - middles[low]) / (middles[high] - middles[low] + 1e-300), 0, 1)
        return values[low] + share * (values[high] - values[low])

    def require_finite(self, integrand: np.ndarray) -> None:
        """Refuse an expectation that is carried by a tail or a pole, where it diverges."""
        size = np.abs(integrand)
        total = self.average(size)
        refuse(~np.isfinite(total))
        if self.edge is None:
            refuse(self._heavy_tailed(size))
            return
        at_edge = self.average(size * self.edge)
        pole = np.zeros(size.shape, bool)
        pole[2:-2] = size[2:-2] > 2.5 * np.maximum(size[:-4], size[4:])
        refuse(
            (at_edge > total * (1e-3 + 10 * self.average(self.edge)))
            | (self.average(size * (pole & ~self.edge)) > 1e-3 * total)
        )

    def _heavy_tailed(self, size: np.ndarray) -> np.ndarray:
        """A mean needs a Pareto tail index below 1. Hill's estimate picks the columns to test."""
        from scipy.stats import genpareto

        start = replace(self, values=size).quantile(1 - min(0.2, 3 / np.sqrt(len(size))))
        beyond = size > start
        hill = self.average(np.log(np.where(beyond, size / start, 1.0))) / self.average(beyond)
        heavy = np.zeros(len(start), bool)
        suspects = np.flatnonzero(hill > 0.9)
        for column in suspects[np.argsort(-hill[suspects])][:20]:
            excess = size[beyond[:, column], column] - start[column]
            shares = np.cumsum(self.weights[beyond[:, column], column])
            even = (np.arange(len(excess)) + 0.5) / len(excess) * shares[-1]
            excess = excess[np.searchsorted(shares, even)]
            if len(np.unique(excess)) >= 20:
                heavy[column] = genpareto.fit(excess / np.median(excess), floc=0)[0] > 0.9
        return heavy


def _extent(law: laws.Law) -> tuple[np.ndarray, ...]:
    """The centre, the scale, and the reach on each side, on the log or logit scale if bounded."""
    a, b, normal_reach = law.first, law.second, np.sqrt(2 * _REACH)
    if not isinstance(law, laws.Beta | laws.Gamma):
        sd = np.sqrt(b) + 1e-150
        return a, sd, normal_reach * sd, normal_reach * sd
    is_beta = isinstance(law, laws.Beta)
    sd = np.sqrt(1 / a + (1 / b if is_beta else 0))
    scale = np.minimum(sd, 1.5)
    right = normal_reach * scale + _REACH / b if is_beta else np.log1p(_REACH / a + 25 * sd)
    return np.log(a / b), scale, normal_reach * scale + _REACH / a, right


def _log_density(law: laws.Law, offset: np.ndarray) -> np.ndarray:
    """Of the unbounded coordinate, by (node, point, column), relative to its peak at offset 0."""
    a, b = law.first[:, None], law.second[:, None]
    if not isinstance(law, laws.Beta | laws.Gamma):
        return -0.5 * offset**2 / (b + 1e-300)
    if isinstance(law, laws.Gamma):
        exact, precision = a * (offset - np.expm1(offset)), a
    else:  # written from the side of the smaller shape, which keeps the digits
        small, toward = np.minimum(a, b), np.where(a < b, offset, -offset)
        share, precision = small / (a + b), a / (a + b) * b
        grown = np.log1p(share * np.expm1(np.minimum(toward, 700))) + np.maximum(toward - 700, 0)
        exact = small * toward - (a + b) * grown
    return np.where(precision > 1e14, -0.5 * precision * offset**2, exact)


def grid(
    law: laws.Law, count: int, shared: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, weights and ends by (node, point, column): the trapezium rule after a sinh map.

    Given the nodes' weights as `shared`, they all use one set of values.
    """
    centres, *spans = _extent(law)
    centre, (scale, left, right) = centres, spans
    if shared is not None:
        centre, scale = (shared @ centres)[None], (shared @ scale)[None]
        left, right = left.max(axis=0)[None], right.max(axis=0)[None]
    low, high = -np.arcsinh(left / scale)[:, None], np.arcsinh(right / scale)[:, None]
    t = low + (high - low) * np.linspace(0, 1, count)[:, None]
    offset, stretch = scale[:, None] * np.sinh(t), np.cosh(t)
    weights = np.exp(_log_density(law, offset + (centre - centres)[:, None])) * stretch
    weights /= weights.sum(axis=1, keepdims=True)
    values = centre[:, None] + offset
    edge = (offset < -0.8 * left[:, None]) | (offset > 0.8 * right[:, None])
    if law.lower == 0:
        is_beta = law.upper == 1
        inside = np.clip(values, -700, 36 if is_beta else 700)
        edge |= inside != values
        values = special.expit(inside) if is_beta else np.exp(inside)
    return values, weights, edge


def _overlap(law: laws.Law) -> bool:
    """Whether the nodes' laws are so alike that one grid resolves them all."""
    centre, scale = _extent(law)[:2]
    least = scale.min(axis=0)
    return bool(((scale.max(axis=0) < 3 * least) & (np.ptp(centre, axis=0) < 6 * least)).all())


def quadrature(mixture: Mixture, smooth: bool) -> Iterator[tuple[slice, Points]]:
    """The law's distinct columns as points, a few columns at a time; more for a kink."""
    law, weights = mixture.law, mixture.weights
    nodes, columns = law.first.shape
    shared = _overlap(law)
    least = 129 if shared and not smooth else 65
    count = int(np.clip(_EFFORT // (nodes * columns), least, 20_001))
    for part in slices(columns, nodes * count):
        values, shares, edge = grid(law.take(part), count, weights if shared else None)
        shares *= weights[:, None, None]
        shares = shares.sum(axis=0) if shared else shares
        yield part, Points(*(x.reshape(-1, x.shape[-1]) for x in (values, shares, edge)))


def slices(columns: int, points: int) -> Iterator[slice]:
    step = max(1, _AT_ONCE // points)
    return (slice(start, start + step) for start in range(0, columns, step))


def minimise(cost: Callable[[np.ndarray], np.ndarray], candidates: np.ndarray) -> np.ndarray:
    """Each column's minimiser: the best of its sorted candidates, refined by golden section.

    A best candidate at either end is followed outwards. NaN where the cost falls without end.
    """

    def height(x: np.ndarray) -> np.ndarray:
        found = cost(x)
        return np.where(np.isnan(found), np.inf, found)

    heights, columns = np.array([height(x) for x in candidates]), np.arange(candidates.shape[1])
    last = len(candidates) - 1
    from_middle = np.argsort(np.abs(np.arange(last + 1) - last / 2), kind="stable")
    place = from_middle[heights[from_middle].argmin(axis=0)]
    best, least = candidates[place, columns], heights[place, columns]
    step = np.ptp(candidates, axis=0) / 8 + 1e-9 * np.abs(best) + 1e-30
    ends = []
    for side in (-1, 1):
        end = candidates[np.clip(place + side, 0, last), columns]
        reach, moving = step, end == best
        for _ in range(160):
            if not moving.any():
                break
            end = np.where(moving, best + side * reach, end)
            found = height(end)
            moving &= found < least
            best, least = np.where(moving, end, best), np.where(moving, found, least)
            reach = 2 * reach
        ends.append(np.where(moving, np.nan, end))
    low, high = ends
    unbounded = np.isnan(low + high) | (least == -np.inf)
    for _ in range(40):
        upward = high - best > best - low
        trial = best + 0.381966 * np.where(upward, high - best, low - best)
        found = height(trial)
        better = found < least
        dropped = np.where(better, best, trial)
        low, high = np.where(better == upward, [dropped, high], [low, dropped])
        best, least = np.where(better, trial, best), np.where(better, found, least)
    return np.where(unbounded, np.nan, best)
