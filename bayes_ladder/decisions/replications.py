"""Stair 3 for a conjugate pair on many simulated tables at once.

A scan over the spread finds each table's peaks, and Newton's method climbs a lone one. Any table
with rival peaks or a doubtful climb is left for the ordinary solver.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, special

from bayes_ladder.model.spreads import direct
from bayes_ladder.numerics.ranges import TINY
from bayes_ladder.routes.conjugate import Conjugate, split_noise
from bayes_ladder.routes.pairs import BetaPair, NormalPair
from bayes_ladder.spec.algebra import content

_AT_ONCE = 250_000
_STEP = 1e-3


def applies(route: Conjugate) -> bool:
    """Whether the pair's inputs are numbers or distinct unrestricted Hypers, the spread a Hyper."""
    if route.pair.distinct == 0:
        return False
    widest = {NormalPair: (-np.inf, np.inf), BetaPair: (0, 1)}.get(type(route.pair), (0, np.inf))
    parts = [direct(expr) for expr in route.exprs]
    free = [part for part in parts if part]
    return (
        parts[1] is not None
        and len(set(free)) == len(free)
        and all(
            route.bound.spec.supports[part.name] == support if part else not content(expr)
            for part, expr, support in zip(parts, route.exprs, (widest, (0, np.inf), (0, np.inf)))
        )
    )


def solve(route: Conjugate, responses: np.ndarray) -> np.ndarray:
    """θ by (replication, group), from responses on the route's rows; NaN where it is unsure."""
    step = max(1, _AT_ONCE // (40 * route.groups))
    with np.errstate(all="ignore"):
        return np.concatenate(
            [
                _Batch(route, responses[at : at + step]).solve()
                for at in range(0, len(responses), step)
            ]
        )


class _Batch:
    """Inputs are by (replication, trial value, 1), and statistics by (replication, 1, group)."""

    def __init__(self, route: Conjugate, responses: np.ndarray) -> None:
        self.pair: Any = route.pair
        self.is_normal = isinstance(self.pair, NormalPair)
        self.known = self.pair.amount > 0
        self.amount = self.pair.amount[self.known]
        self.free = np.array([direct(expr) is not None for expr in route.exprs])
        self.fixed = route.inputs.base
        frame, like = route.bound.frames[0], route.bound.likelihoods[0]
        assert like is not None
        codes = np.broadcast_to(frame.codes.get(route.part.by, 0), frame.size)
        shares = np.ones(frame.size)
        if self.is_normal:
            shares = frame.column(split_noise(like.usual["sigma"])[0]) ** -2.0
        members = sparse.csr_array(
            (shares, (codes, np.arange(frame.size))), (route.groups, frame.size)
        )
        sums = (members @ responses.T).T
        self.raw = sums / np.where(self.known, self.pair.amount, 1.0)
        self.sums = sums[:, None, self.known]
        self.within = (np.square(responses - self.raw[:, codes]) @ shares)[:, None, None]

    def evidence(self, rows: Any, mean: Any, spread: Any, sigma: Any) -> np.ndarray:
        """The pair's own formula on these tables' statistics, up to a constant for each table."""
        pair = self.pair.for_tables(self.sums[rows], self.within[rows])
        return pair.log_marginal(mean, spread, sigma, False)[0][..., 0]

    def scan(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The inputs from complete pooling to none, and the unit of the mean's coordinate."""
        raw, (mean, _, sigma) = self.sums / self.amount, self.fixed
        if self.free[0]:
            mean = (self.sums.sum(axis=-1) / self.amount.sum())[..., None]
        if self.free[2]:
            sigma = np.sqrt(self.within / max(self.pair.rows - len(self.amount), 1))
        noise = self.pair.noise(mean, sigma, self.amount) + 0 * raw
        most = np.square(raw - mean).max(axis=-1, keepdims=True) if self.is_normal else 100.0
        # τ², or for counts 1 / spread
        variance = _trial_variances(
            noise.min(axis=-1, keepdims=True) / np.sqrt(raw.shape[-1]), most
        )
        precision = 1 / (noise + variance)
        information = precision.sum(axis=-1, keepdims=True)
        if self.free[0]:
            mean = (precision * raw).sum(axis=-1, keepdims=True) / information
        scale = 1.0
        if self.free[2]:  # the best sigma for this ratio of tau to sigma
            between = (precision * np.square(raw - mean)).sum(axis=-1, keepdims=True)
            scale = np.sqrt((self.within / sigma**2 + between) / self.pair.rows)
        spread = np.sqrt(variance) * scale if self.is_normal else 1 / variance
        unit = information**-0.5 if self.is_normal else np.minimum(information**-0.5, 1.0)
        return list(np.broadcast_arrays(mean, spread, sigma * scale)), unit

    def _moved(self, start: list[np.ndarray], unit: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        """The inputs at offsets from the start, in coordinates without bounds."""
        offsets = np.zeros((*x.shape[:-1], 3))
        offsets[..., self.free] = x
        mean, shift = start[0], unit * offsets[..., :1]
        if self.is_normal:
            mean = mean + shift
        elif isinstance(self.pair, BetaPair):
            mean = special.expit(special.logit(mean) + shift)
        else:
            mean = mean * np.exp(shift)
        return [mean, start[1] * np.exp(offsets[..., 1:2]), start[2] * np.exp(offsets[..., 2:])]

    def solve(self) -> np.ndarray:
        inputs, units = self.scan()
        heights = self.evidence(slice(None), *inputs)
        top, everyone = heights.argmax(axis=1), np.arange(len(heights))
        sure = _has_one_peak(heights, top)
        if not self.is_normal:  # the scan's means are approximate, and might hide a second peak
            sure &= ~_has_shoulder(heights, top)
        best = [values[everyone, top][:, None] for values in inputs]
        rows = np.flatnonzero(sure & (top > 0))
        start, unit = [values[rows] for values in best], units[rows, top[rows]][:, None]

        def height(some: np.ndarray, x: np.ndarray) -> np.ndarray:
            return self.evidence(rows[some], *self._moved([v[some] for v in start], unit[some], x))

        x = _newton(height, len(rows), int(self.free.sum()))
        for values, found in zip(best, self._moved(start, unit, x[:, None])):
            values[rows] = found
        sure &= self.evidence(slice(None), *best)[:, 0] >= heights.max(axis=1) - 1e-10
        mean, spread, sigma = (values[:, 0] for values in best)
        theta = self.raw + self.pair.shrinkage(mean, spread, sigma) * (mean - self.raw)
        return np.where(sure[:, None], theta, np.nan)


def _trial_variances(least: np.ndarray, most: Any) -> np.ndarray:
    """By (replication, trial, 1): 0, a few values far below `least`, then doublings past `most`.

    `least` is about the smallest variance between groups that the table can detect.
    """
    span = np.maximum(8 * most / least, 100.0) / 0.02
    steps = int(np.clip(np.log2(np.max(span[np.isfinite(span)], initial=2.0)), 12, 100))
    near_zero = np.array([[TINY], [1e-6], [1e-4], [2e-3]]) + 0 * span
    geometric = 0.02 * span ** np.linspace(0, 1, steps + 1)[:, None]
    return least * np.concatenate([near_zero, geometric], axis=1)


def _has_one_peak(heights: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Whether each row rises to `top` and then falls, before the scan ends."""
    rises = np.diff(heights, axis=1)
    before = np.arange(rises.shape[1]) < top[:, None]
    return np.where(before, rises > 1e-12, rises < -1e-12).all(axis=1) & (top < rises.shape[1])


def _has_shoulder(heights: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Whether the evidence levels off again beyond its peak while it is still near it."""
    beyond = np.arange(1, heights.shape[1] - 1) > np.maximum(top, 4)[:, None]
    near = heights[:, 1:-1] > heights.max(axis=1, keepdims=True) - 1
    return (beyond & near & (np.diff(heights, 2, axis=1) > 0)).any(axis=1)


def _newton(
    height: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int, size: int
) -> np.ndarray:
    """Each row's maximum near 0, by differences; NaN where it is not concave or does not settle.

    height(rows, points) takes points by (row, point, coordinate). No step is longer than ½.
    """
    axes, pairs = np.eye(size), list(itertools.combinations(range(size), 2))
    stencil = _STEP * np.vstack(
        [np.zeros(size), axes, -axes, *(axes[i] + axes[j] for i, j in pairs)]
    )
    x, pending = np.zeros((count, size)), np.arange(count)
    for _ in range(12):
        if not len(pending):
            break
        found = height(pending, x[pending, None] + stencil)
        gradient, hessian = _differences(found, size, pairs)
        concave = np.linalg.eigvalsh(np.nan_to_num(hessian, posinf=0, neginf=0))[:, -1] < -1e-13
        concave &= np.isfinite(found).all(axis=1)
        hessian[~concave] = -axes
        step = -_STEP * np.linalg.solve(hessian, gradient[..., None])[..., 0]
        length = np.abs(step).max(axis=1)
        x[pending] += np.where(concave[:, None], step / np.maximum(2 * length, 1)[:, None], np.nan)
        pending = pending[concave & (length > 1e-5)]
    x[pending] = np.nan
    return x


def _differences(
    found: np.ndarray, size: int, pairs: list[tuple[int, int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's gradient and Hessian, in units of the step, from its heights on the stencil."""
    _, up, down, across = np.split(found - found[:, :1], [1, 1 + size, 1 + 2 * size], axis=1)
    hessian = (up + down)[..., None] * np.eye(size)
    for at, (i, j) in enumerate(pairs):
        hessian[:, i, j] = hessian[:, j, i] = across[:, at] - up[:, i] - up[:, j]
    return (up - down) / 2, hessian
