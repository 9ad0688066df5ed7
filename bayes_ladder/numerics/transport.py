"""Deterministic integration over a density in a few dimensions.

A triangular map takes standard normal scores to roughly that density. Each axis is warped to match
a tabulated section, and follows the spreads before it in position and width, which straightens the
funnel between a mean and its spread. Importance weights correct what is left.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, softmax

from bayes_ladder.numerics.optimise import Function
from bayes_ladder.numerics.splines import interpolate

_DROP = 15.0
_TABULATED = 4.0
_FARTHEST_LOG = 60.0
_FINEST_GRID = {1: (64,), 2: (24, 32), 3: (16, 8, 14)}


class Improper(ArithmeticError):
    """The density does not fall away along coordinate `args[0]`."""


@dataclass(frozen=True)
class _Axis:
    """A section along one axis, and where later axes centre and how wide they are along it."""

    knots: np.ndarray
    heights: np.ndarray
    shifts: np.ndarray
    log_widths: np.ndarray

    @functools.cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        grid = np.interp(
            np.linspace(0, len(self.knots) - 1, 1201), range(len(self.knots)), self.knots
        )
        has_cliff = np.ptp(self.heights) > 4 * _DROP
        heights = interpolate(self.knots, self.heights[:, None], grid, has_cliff)[:, 0]
        density = np.exp(heights - heights.max())
        mass = np.diff(grid) * (density[1:] + density[:-1]) / 2 + 1e-300
        below, above = np.append(0, np.cumsum(mass)), np.append(np.cumsum(mass[::-1])[::-1], 0)
        scores = np.where(below < above, ndtri(below / below[-1]), -ndtri(above / above[0]))
        return np.clip(scores, -40, 40), grid, heights

    def place(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Positions, their log density, and what later axes follow. Past `_TABULATED` the map
        goes on in a straight line."""
        known, grid, heights = self._table
        inner, follow = (
            np.clip(scores, -_TABULATED, _TABULATED),
            np.hstack([self.shifts, self.log_widths]),
        )
        positions = np.interp(inner, known, grid)
        followed = interpolate(self.knots, follow, positions, True) if follow.any() else 0.0
        height = np.interp(positions, grid, heights)
        mass = np.trapezoid(np.exp(heights - heights.max()), grid)
        slope = mass * np.exp(heights.max() - height - inner**2 / 2) / np.sqrt(2 * np.pi)
        return positions + slope * (scores - inner), height + (inner**2 - scores**2) / 2, followed


class Transport:
    def __init__(
        self,
        fn: Function,
        mode: np.ndarray,
        covariance: np.ndarray,
        spreads: np.ndarray,
        bounded: np.ndarray,
        evaluations: float,
    ) -> None:
        """`evaluations` is about how many calls of `fn` can be afforded."""
        self.fn, self.mode, self.bounded, self.size = fn, mode, bounded, len(mode)
        units = np.sqrt(np.diag(covariance))
        self.order = np.lexsort((-units * bounded, ~spreads))
        scaled = (covariance / np.outer(units, units))[self.order][:, self.order]
        self.basis = np.zeros((self.size, self.size))
        self.basis[self.order] = units[self.order, None] * np.linalg.cholesky(scaled)
        self.top = fn(mode)[0]
        # A normal is good enough for a well-determined coordinate when calls are dear.
        plain = (
            (units < 0.1) | ~bounded if evaluations < 30 * self.size else np.zeros(self.size, bool)
        )
        leads = spreads & (units > 0.1) & (evaluations > 10 * self.size)
        self.axes = [self._axis(a, plain[i], leads[i]) for a, i in enumerate(self.order)]

    def _axis(self, axis: int, plain: bool, leads: bool) -> _Axis:
        if plain:
            knots = np.linspace(-5.5, 5.5, 5)
            return _Axis(knots, -(knots**2) / 2, *np.zeros((2, 5, self.size)))
        centre = [(0.0, 0.0, np.zeros(self.size), np.zeros(self.size))]
        points = self._walk(axis, -1, leads)[::-1] + centre + self._walk(axis, 1, leads)
        return _Axis(*map(np.array, zip(*points)))

    def _walk(
        self, axis: int, side: int, leads: bool
    ) -> list[tuple[float, float, np.ndarray, np.ndarray]]:
        points: list[tuple[float, float, np.ndarray, np.ndarray]] = []
        position, height, stride = 0.0, 0.0, 0.8
        shift, log_width = np.zeros((2, self.size))
        reach = abs(self.basis[self.order[axis], axis]) * self.bounded[self.order[axis]]
        for _ in range(60):
            if height < -_DROP:
                return points
            if abs(position) * reach > _FARTHEST_LOG or abs(position) > 1e7:
                break
            stride = min(stride, max(1.0, abs(position) * reach / 3) / reach) if reach else stride
            y = shift.copy()
            y[axis] = position + side * stride
            found, new_shift, new_width = self._height(y, log_width, axis if leads else self.size)
            if not found > height - 12 and stride > 1e-3:
                stride /= 3
                continue
            if not np.isfinite(found):
                return points
            fall, position, height = height - found, y[axis], found
            shift, log_width = new_shift, new_width
            shift[axis] = 0.0
            points.append((position, height, shift, log_width))
            stride *= 1.5 if fall < 2.5 else 1.0
        if height > -_DROP / 2:
            raise Improper(int(self.order[axis]))
        return points

    def _height(
        self, y: np.ndarray, log_width: np.ndarray, leader: int
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log density with the axes after `leader` integrated by Laplace's method."""
        x = self.mode + self.basis @ y
        value, gradient = self.fn(x)
        shift, log_width = y.copy(), log_width.copy()
        for axis in range(leader + 1, self.size if np.isfinite(value) else 0):
            width = np.exp(log_width[axis])
            direction = self.basis[:, axis] * width
            slope = gradient @ direction
            probe = 0.5 if slope >= 0 else -0.5
            bend = (slope - self.fn(x + probe * direction)[1] @ direction) / probe
            bend = min(max(bend, 0.02), 50.0) if bend > 0 else 1.0
            step = min(max(slope / bend, -3.0), 3.0)
            value += step * (slope - bend * step / 2)
            shift[axis] += step * width
            log_width[axis] -= np.log(bend) / 2
        return value - self.top + log_width.sum(), shift, log_width

    def push(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points that normal scores map to, and the map's unnormalised log density there."""
        y, log_density = np.empty(scores.shape), np.zeros(len(scores))
        followed = np.zeros((len(scores), 2 * self.size))
        for axis, section in enumerate(self.axes):
            positions, heights, follow = section.place(scores[:, axis])
            log_width = followed[:, self.size + axis]
            y[:, axis] = followed[:, axis] + np.exp(log_width) * positions
            log_density += heights - log_width
            followed = followed + follow
        return self.mode + y @ self.basis.T, log_density

    def weigh(
        self, scores: np.ndarray, log_weights: Any, many: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points, their normalised weights and the log importance ratios."""
        points, log_density = self.push(scores)
        ratios = np.nan_to_num(many(points) - log_density, nan=-np.inf, posinf=-np.inf)
        return points, softmax(ratios + log_weights), ratios

    def tail_rate(self, index: int) -> float:
        """How fast the log density falls as a coordinate grows, far out."""
        axis = int(np.flatnonzero(self.order == index)[0])
        section = self.axes[axis]
        run = (section.knots[-1] - section.knots[-2]) * self.basis[index, axis]
        return float((section.heights[-2] - section.heights[-1]) / run)


@dataclass(frozen=True, eq=False)
class Student:
    """A heavy-tailed distribution of scores, fitted where the map alone falls short."""

    centre: np.ndarray
    root: np.ndarray
    degrees: float = 8.0

    @classmethod
    def fitted(cls, scores: np.ndarray, weights: np.ndarray) -> "Student":
        """To weighted points. The largest weights are capped, so that no few decide the shape."""
        weights = np.minimum(weights, np.sort(weights)[-max(len(weights) // 100, 1)])
        weights = weights / weights.sum()
        centre = weights @ scores
        scatter = (scores - centre).T * weights @ (scores - centre)
        trust = 1 / (1 + scores.shape[1] * (weights @ weights))
        return cls(centre, np.linalg.cholesky(trust * scatter + (1 - trust) * np.eye(len(centre))))

    def rule(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spread scores, and log weights that make them a standard normal."""
        size, even = len(self.centre), even_scores(count, len(self.centre) + 1)
        noise = even[:, 1:] / np.sqrt(chdtri(self.degrees, ndtr(even[:, :1])) / self.degrees)
        scores = self.centre + noise @ self.root.T
        own = -(self.degrees + size) / 2 * np.log1p(np.square(noise).sum(axis=1) / self.degrees)
        return scores, -np.square(scores).sum(axis=1) / 2 - own


def normal_rule(size: int, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Scores and weights that integrate against a standard normal, with about `most` points."""
    if size not in _FINEST_GRID:
        count = 2 ** int(np.log2(max(min(most, 1024), 4 * size, 16)))
        return matched_scores(count, size), np.full(count, 1 / count)
    finest = np.array(_FINEST_GRID[size])
    counts = np.maximum(3, (finest * min(1.0, most / finest.prod()) ** (1 / size)).astype(int))
    nodes, weights = zip(*(hermite(int(count)) for count in counts))
    scores = np.array(list(itertools.product(*nodes)))
    joint = functools.reduce(np.multiply.outer, weights).ravel()
    return scores[joint > 1e-9], joint[joint > 1e-9]


@functools.cache
def hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Hermite nodes and weights for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


@functools.lru_cache(maxsize=32)
def even_scores(count: int, size: int) -> np.ndarray:
    """A fixed, evenly spread sample of standard normals; `count` is a power of two."""
    if size > 4:
        from scipy.stats import qmc

        points = qmc.Sobol(size, rng=np.random.default_rng(0)).random(count)
    else:  # steps by powers of a generalised golden ratio do as well, and spare a slow import
        ratio = 2.0
        for _ in range(60):
            ratio = (1 + ratio) ** (1 / (size + 1))
        points = (0.5 + np.arange(1, count + 1)[:, None] / ratio ** np.arange(1, size + 1)) % 1
    return ndtri((np.argsort(np.argsort(points, axis=0), axis=0) + 0.5) / count)


def matched_scores(count: int, size: int) -> np.ndarray:
    """The same in opposite pairs, adjusted to have exactly unit covariance."""
    half = even_scores(count // 2, size)
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half])


def stratified(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Uniform draws, one in each of `count` equal strata, shuffled apart in each column.

    Very many strata are taken at their middles, which leaves no noise in a column's mean.
    """
    strata = rng.permuted(np.broadcast_to(np.arange(count, dtype=float), (size, count)), axis=1)
    return np.clip(
        (strata.T + (rng.random((count, size)) if count < 5000 else 0.5)) / count, 1e-16, ndtr(8.2)
    )
