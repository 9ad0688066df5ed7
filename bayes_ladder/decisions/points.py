"""A posterior as weighted points, from draws or from quadrature of a closed form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_ladder.numerics.law_grids import grid, overlap
from bayes_ladder.posterior.marginal import Mixture

# Less probability than this cannot spoil an expectation by being outside a function's domain.
NEGLIGIBLE = 1e-12
_HEAVIEST_TAIL = 0.9
# The most values that are held at once, and that all of a quantity's grids should add up to.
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
        """Hazen's rule: each point stands at the middle of its share of the probability."""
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
        refuse(self._heavy_tailed(size) if self.edge is None else self._lopsided(size, total))

    def _lopsided(self, size: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Whether a grid's ends, or a spike far above its neighbours, carry a part of `total`."""
        assert self.edge is not None
        pole = np.zeros(size.shape, bool)
        pole[2:-2] = size[2:-2] > 2.5 * np.maximum(size[:-4], size[4:])
        in_tails = self.average(size * self.edge) > total * (1e-3 + 10 * self.average(self.edge))
        return in_tails | (self.average(size * (pole & ~self.edge)) > 1e-3 * total)

    def _heavy_tailed(self, size: np.ndarray) -> np.ndarray:
        """A mean needs a Pareto tail index below 1. Hill's estimate picks the columns to test.

        That estimate is the mean of log(x / threshold) over the draws beyond a high threshold.
        """
        threshold = replace(self, values=size).quantile(1 - min(0.2, 3 / np.sqrt(len(size))))
        beyond = size > threshold
        hill = self.average(np.log(np.where(beyond, size / threshold, 1.0))) / self.average(beyond)
        heavy = np.zeros(len(threshold), bool)
        suspects = np.flatnonzero(hill > _HEAVIEST_TAIL)
        for column in suspects[np.argsort(-hill[suspects])][:20]:
            tail = beyond[:, column]
            excess = size[tail, column] - threshold[column]
            heavy[column] = _tail_index(excess, self.weights[tail, column]) > _HEAVIEST_TAIL
        return heavy


def _tail_index(excess: np.ndarray, weights: np.ndarray) -> float:
    """The shape of a generalised Pareto fit to an even resample; 0 if too few values differ."""
    from scipy.stats import genpareto

    shares = np.cumsum(weights)
    even = (np.arange(len(excess)) + 0.5) / len(excess) * shares[-1]
    excess = excess[np.searchsorted(shares, even)]
    if len(np.unique(excess)) < 20:
        return 0.0
    return genpareto.fit(excess / np.median(excess), floc=0)[0]


def quadrature(mixture: Mixture, smooth: bool) -> Iterator[tuple[slice, Points]]:
    """The law's distinct columns as points, a few columns at a time; more for a kink."""
    law, weights = mixture.law, mixture.weights
    nodes, columns = law.first.shape
    shared = overlap(law)
    least = 129 if shared and not smooth else 65
    count = int(np.clip(_EFFORT // (nodes * columns), least, 20_001))
    for part in slices(columns, nodes * count):
        values, shares, edge = grid(law.take(part), count, weights if shared else None)
        shares *= weights[:, None, None]
        shares = shares.sum(axis=0) if shared else shares
        yield part, Points(*(x.reshape(-1, x.shape[-1]) for x in (values, shares, edge)))


def slices(columns: int, points: int) -> Iterator[slice]:
    """Runs of columns that are small enough to hold at once."""
    step = max(1, _AT_ONCE // points)
    return (slice(start, start + step) for start in range(0, columns, step))
