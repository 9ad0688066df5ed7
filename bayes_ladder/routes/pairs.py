"""The three conjugate pairs, on each group's sufficient statistics.

A pair's inputs are the population's mean, its spread (tau, concentration or shape) and the noise
sigma, each a column with a row for each η. Groups with equal statistics are counted, not repeated.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayes_ladder.numerics import laws
from bayes_ladder.numerics.special import (
    LOG_2PI,
    log_poisson_peak,
    log_ratio,
    stirling_error,
    stirling_slope,
)

Sums = Callable[[Any], np.ndarray]


class Pair(ABC):
    """`amount` is each group's information (precision, trials or exposure), and `raw` its own
    estimate, which is 0 where it has no information."""

    amount: np.ndarray
    raw: np.ndarray
    distinct: int

    @abstractmethod
    def log_marginal(
        self, mean: Any, spread: Any, sigma: Any, slopes: bool
    ) -> tuple[np.ndarray, ...]:
        """The value and, with `slopes`, its derivatives by the three inputs."""

    @abstractmethod
    def posterior(self, mean: Any, spread: Any, sigma: Any, groups: np.ndarray) -> laws.Law:
        """θ | η, D for those groups; one past the last is a group without data."""

    @abstractmethod
    def shrinkage(self, mean: float, spread: float, sigma: float) -> np.ndarray: ...

    @abstractmethod
    def noise(self, mean: Any, sigma: Any, amount: Any) -> Any:
        """The sampling variance of a group with that much information, on the scale of τ²."""

    @abstractmethod
    def scan(self, mean: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """Spreads from far below the noise to far above it, and a good mean for each."""

    @abstractmethod
    def log_likelihood(self, theta: np.ndarray, sigma: float) -> float: ...

    @abstractmethod
    def for_tables(self, sums: np.ndarray, within: np.ndarray) -> Self:
        """A copy good only for `log_marginal`, up to a constant, on many tables with these amounts.

        `sums` ends in the groups with data: their events, or their precision-weighted totals.
        `within` is the weighted scatter of the rows about their groups' means.
        """

    def typical_noise(self, mean: float, sigma: float) -> float:
        known = self.amount[self.amount > 0]
        return float(self.noise(mean, sigma, np.median(known))) if known.size else 1.0


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the distinct ones, and those in sorted order."""
    if len(values) < 2000:
        return np.unique(values, return_inverse=True)[::-1]
    return pd.factorize(values, sort=True)


class NormalPair(Pair):
    """ȳ ~ Normal(ν, τ² + σ²/w) for each group, times the density of the rows about ȳ."""

    def __init__(
        self, y: np.ndarray, precision: Any, codes: Any, sums: Sums, constant: float
    ) -> None:
        counts = sums(None)
        self.rows, self.amount = (
            float(counts.sum()),
            sums(precision) if np.ndim(precision) else counts * precision,
        )
        known = self.amount > 0
        origin = y[0] if len(y) else 0.0
        shifted = y - origin
        means = sums(
            shifted * precision if np.ndim(precision) or precision != 1 else shifted
        ) / np.where(known, self.amount, 1.0)
        shifted -= means[codes]
        shifted *= shifted
        self.within: Any = float(
            sums(shifted * precision).sum()
            if np.ndim(precision)
            else precision * sums(shifted).sum()
        )
        self.raw = np.where(known, means + origin, 0.0)
        self.groups = int(known.sum())
        self.constant = constant + 0.5 * (
            float(sums(np.log(precision)).sum()) - self.rows * LOG_2PI
        )
        place, self.weight = _distinct(self.amount[known])
        self.count = np.bincount(place).astype(float)
        centre = np.bincount(place, means[known]) / self.count
        self.scatter = np.bincount(place, (means[known] - centre[place]) ** 2)
        self.centre, self.distinct = centre + origin, len(self.count)
        self._marginal_constant = self.constant - 0.5 * float(self.count @ np.log(self.weight))

    def log_marginal(
        self, mean: Any, spread: Any, sigma: Any, slopes: bool
    ) -> tuple[np.ndarray, ...]:
        noise = sigma * sigma / self.weight
        precision = 1 / (noise + spread * spread)
        gap = self.centre - mean
        squares = (self.scatter + self.count * gap * gap) * precision
        spare, within = self.rows - self.groups, self.within / (sigma * sigma)
        between = (squares - self.count * np.log(precision)).sum(axis=-1, keepdims=True)
        value = self._marginal_constant - 0.5 * (between + within) - spare * np.log(sigma)
        if not slopes:
            return (value,)
        excess = (squares - self.count) * precision
        by_sigma = (excess @ noise + within - spare) / sigma
        return value, (gap * precision) @ self.count, spread * excess.sum(), by_sigma

    def posterior(self, mean: Any, spread: Any, sigma: Any, groups: np.ndarray) -> laws.Law:
        amount, raw = np.append(self.amount, 0.0)[groups], np.append(self.raw, 0.0)[groups]
        odds = amount * (spread / sigma) ** 2
        weight = 1 / (1 + odds)
        centre = np.where(
            odds > 1, raw + weight * (mean - raw), mean + odds * weight * (raw - mean)
        )
        return laws.Normal(centre, weight * spread**2)

    def shrinkage(self, mean: float, spread: float, sigma: float) -> np.ndarray:
        return 1 / (1 + self.amount * (spread / sigma) ** 2)

    def noise(self, mean: Any, sigma: Any, amount: Any) -> Any:
        return sigma**2 / amount

    def scan(self, mean: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        low = sigma / np.sqrt(self.weight[-1] * self.groups**0.5) / 4
        high = max(np.ptp(self.raw[self.amount > 0]), np.abs(self.centre - mean).max(), 8 * low)
        spreads = _ladder(low, high)
        weights = self.count / (sigma**2 / self.weight + spreads[:, None] ** 2)
        return self.centre[0] + weights @ (self.centre - self.centre[0]) / weights.sum(
            axis=1
        ), spreads

    def log_likelihood(self, theta: np.ndarray, sigma: float) -> float:
        return self.constant - self.rows * np.log(sigma) - self.squares(theta) / (2 * sigma**2)

    def for_tables(self, sums: np.ndarray, within: np.ndarray) -> Self:
        pair = copy.copy(self)
        pair.weight = self.amount[self.amount > 0]
        pair.count, pair.centre = np.ones(len(pair.weight)), sums / pair.weight
        pair.scatter, pair.within = np.zeros(()), within
        return pair

    def squares(self, theta: np.ndarray) -> float:
        known = self.amount > 0
        return self.within + float(self.amount[known] @ (self.raw - theta)[known] ** 2)


def _ladder(low: float, high: float) -> np.ndarray:
    """Steps of at most a factor 1.6, within reason."""
    span = np.log(high / low)
    return low * np.exp(np.linspace(0, span, min(int(span / 0.47) + 3, 80)))


class _Rising:
    """Σ of log Γ(x + k) − log Γ(x) less its Stirling terms, over the counts k of all groups."""

    def __init__(self, counts: np.ndarray, repeats: np.ndarray) -> None:
        if counts.ndim == 1:  # equal counts can be merged only for a single table
            place, counts = _distinct(counts)
            repeats = np.bincount(place, repeats)
        self.counts = np.concatenate([counts, np.zeros((*counts.shape[:-1], 1))], axis=-1)
        self.repeats = np.append(repeats, -repeats.sum())

    def value(self, x: Any) -> np.ndarray:
        terms = stirling_error(x + self.counts) - 0.5 * np.log1p(self.counts / x)
        return (terms @ self.repeats)[..., None]

    def log_slope(self, x: float) -> float:
        """The derivative by log x."""
        shifted = x + self.counts
        return (0.5 * self.counts / shifted + x * stirling_slope(shifted)) @ self.repeats


class CountPair(Pair):
    """What the binomial and the Poisson share. Their marginals are written as deviances from the
    posterior mean, which stay accurate for any concentration and any count."""

    def __init__(
        self, k: np.ndarray, amounts: Any, codes: Any, sums: Sums, constant: float
    ) -> None:
        self.events, self.amount = sums(k), sums(amounts)
        known = self.amount > 0
        self.raw = self.events / np.where(known, self.amount, 1.0)
        first, events = _distinct(self.events)
        second, amount = _distinct(self.amount)
        self.place, keys = _distinct(first * len(amount) + second)
        self.kinds = events[keys // len(amount)], amount[keys % len(amount)]
        informed = self.kinds[1] > 0
        self.k, self.n = self.kinds[0][informed], self.kinds[1][informed]
        self.count = np.bincount(self.place).astype(float)[informed]
        self.distinct = len(self.count)
        self._k_or_one = np.maximum(self.k, 1.0)
        self._rising_k = _Rising(self.k, self.count)
        # The log likelihood with every group at its own rate.
        if len(k) == known.sum() == sums(None).sum():
            self.peak = constant + float(self.count @ self._row_peaks(self.k, self.n))
        else:
            self.peak = constant + self._pooled_peak(k, amounts, self.raw[codes], sums)

    @abstractmethod
    def _row_peaks(self, k: np.ndarray, n: Any) -> np.ndarray: ...

    @abstractmethod
    def _pooled_peak(self, k: np.ndarray, n: Any, rate: Any, sums: Sums) -> float: ...

    @abstractmethod
    def deviance(self, theta: np.ndarray) -> np.ndarray:
        """How far each group's log likelihood at θ lies below its peak."""

    def log_likelihood(self, theta: np.ndarray, sigma: float) -> float:
        return self.peak - float(self.deviance(theta)[self.amount > 0].sum())

    def for_tables(self, sums: np.ndarray, within: np.ndarray) -> Self:
        pair = copy.copy(self)
        pair.k, pair.n, pair.peak = sums, self.amount[self.amount > 0], 0.0
        pair.count = np.ones(len(pair.n))
        pair._k_or_one, pair._rising_k = np.maximum(sums, 1.0), _Rising(sums, pair.count)
        vars(pair).pop("_risings", None)  # cached for the old counts
        return pair

    def statistics(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct events and amounts among those groups, and each group's place in them."""
        index, kinds = _distinct(np.append(self.place, len(self.kinds[0]))[groups])
        return np.append(self.kinds[0], 0.0)[kinds], np.append(self.kinds[1], 0.0)[kinds], index

    def scan(self, mean: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        pooled = (self.count @ self.k + 0.5) / (self.count @ self.n + isinstance(self, BetaPair))
        noise = self.noise(pooled, sigma, self.n)
        spreads = (
            _ladder(1e-2, max(10 * self.count.sum() ** 0.5 / noise.min(), 1.0) ** 0.5) ** 2 * 10
        )
        spreads = np.append(spreads, spreads[-1] * 100)
        weights = self.count / (noise + 1 / spreads[:, None])
        means = weights @ (self.k / self.n) / weights.sum(axis=1)
        return np.where((means > 0) & (means != 1), means, pooled), spreads


def _drop(k: Any, expected: Any) -> np.ndarray:
    """log Poisson(k | k) − log Poisson(k | expected)."""
    safe = np.where(k > 0, k, 1.0)
    with np.errstate(all="ignore"):
        logs = np.where(k > 0, log_ratio(expected / safe, (expected - k) / safe), 0.0)
    return expected - k - k * logs


class BetaPair(CountPair):
    @cached_property
    def _risings(self) -> tuple[_Rising, _Rising, _Rising]:
        return self._rising_k, _Rising(self.n - self.k, self.count), _Rising(self.n, self.count)

    def _row_peaks(self, k: np.ndarray, n: Any) -> np.ndarray:
        return log_poisson_peak(k) + log_poisson_peak(n - k) - log_poisson_peak(n + 0 * k)

    def _pooled_peak(self, k: np.ndarray, n: Any, rate: Any, sums: Sums) -> float:
        if np.ndim(n) == 0 and n == 1:
            return float(
                (xlogy(self.k, self.k / self.n) + xlogy(self.n - self.k, 1 - self.k / self.n))
                @ self.count
            )
        return float(
            sums(self._row_peaks(k, n) - _drop(k, n * rate) - _drop(n - k, n * (1 - rate))).sum()
        )

    def deviance(self, theta: np.ndarray) -> np.ndarray:
        n = self.amount
        return _drop(self.events, n * theta) + _drop(n - self.events, n * (1 - theta))

    def log_marginal(
        self, mean: Any, spread: Any, sigma: Any, slopes: bool
    ) -> tuple[np.ndarray, ...]:
        k, n, count = self.k, self.n, self.count
        alpha, beta, failures = mean * spread, (1 - mean) * spread, n - k
        scale = 1 / (n + spread)
        p, q, shift = (k + alpha) * scale, (failures + beta) * scale, (k - n * mean) * scale
        up, down = log_ratio(p / mean, shift / mean), log_ratio(q / (1 - mean), -shift / (1 - mean))
        moved, f_or_one = spread * shift, np.maximum(failures, 1.0)
        own = k * log_ratio(n * p / self._k_or_one, -moved / self._k_or_one)
        own += failures * log_ratio(n * q / f_or_one, moved / f_or_one)
        pulled = ((alpha * up + beta * down) @ count)[..., None]
        events, misses, trials = self._risings
        rest = events.value(alpha) + misses.value(beta) - trials.value(spread)
        value = self.peak + (own @ count)[..., None] + pulled + rest
        if not slopes:
            return (value,)
        by_alpha, by_beta = events.log_slope(alpha), misses.log_slope(beta)
        by_mean = spread * ((up - down) @ count) + by_alpha / mean - by_beta / (1 - mean)
        return (
            value,
            by_mean,
            (pulled[0] + by_alpha + by_beta - trials.log_slope(spread)) / spread,
            0.0,
        )  # type: ignore[return-value]

    def posterior(self, mean: Any, spread: Any, sigma: Any, groups: np.ndarray) -> laws.Law:
        k, n, index = self.statistics(groups)
        return laws.Beta(mean * spread + k, (1 - mean) * spread + (n - k), index)

    def shrinkage(self, mean: float, spread: float, sigma: float) -> np.ndarray:
        return spread / (spread + self.amount)

    def noise(self, mean: Any, sigma: Any, amount: Any) -> Any:
        return 1 / amount


class GammaPair(CountPair):
    def _row_peaks(self, k: np.ndarray, n: Any) -> np.ndarray:
        return log_poisson_peak(k)

    def _pooled_peak(self, k: np.ndarray, n: Any, rate: Any, sums: Sums) -> float:
        return float(sums(log_poisson_peak(k) - _drop(k, n * rate)).sum())

    def deviance(self, theta: np.ndarray) -> np.ndarray:
        return _drop(self.events, self.amount * theta)

    def log_marginal(
        self, mean: Any, spread: Any, sigma: Any, slopes: bool
    ) -> tuple[np.ndarray, ...]:
        k, count = self.k, self.count
        expected = self.n * mean
        scale = 1 / (spread + expected)
        ratio, excess = (k + spread) * scale, (k - expected) * scale
        moved = spread * excess
        own = k * log_ratio(expected * ratio / self._k_or_one, -moved / self._k_or_one)
        pulled = (spread * log_ratio(ratio, excess)) @ count
        value = self.peak + (own @ count + pulled)[..., None] + self._rising_k.value(spread)
        if not slopes:
            return (value,)
        by_mean = moved @ count
        return (
            value,
            by_mean / mean,
            (pulled - by_mean + self._rising_k.log_slope(spread)) / spread,
            0.0,
        )  # type: ignore[return-value]

    def posterior(self, mean: Any, spread: Any, sigma: Any, groups: np.ndarray) -> laws.Law:
        k, n, index = self.statistics(groups)
        return laws.Gamma(spread + k, spread / mean + n, index)

    def shrinkage(self, mean: float, spread: float, sigma: float) -> np.ndarray:
        return spread / (spread + self.amount * mean)

    def noise(self, mean: Any, sigma: Any, amount: Any) -> Any:
        return 1 / (amount * mean)
