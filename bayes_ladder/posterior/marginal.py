"""The posterior of each of several numbers, taken one at a time."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayes_ladder.numerics import laws
from bayes_ladder.numerics.roots import bracketed_newton


class Marginal(ABC):
    """Every result has one entry for each number."""

    @property
    @abstractmethod
    def mean(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def sd(self) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, q: float) -> np.ndarray: ...

    @abstractmethod
    def above(self, threshold: Any) -> np.ndarray:
        """The probability of exceeding a threshold."""

    def interval(self, prob: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The standard deviation and the equal-tailed interval."""
        return self.sd, self.quantile((1 - prob) / 2), self.quantile((1 + prob) / 2)


class Sample(Marginal):
    """Draws by (draw, number), with optional weights."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.values, self.weights = values, weights

    def average(self, values: np.ndarray) -> np.ndarray:
        return values.mean(axis=0) if self.weights is None else self.weights @ values

    @cached_property
    def mean(self) -> np.ndarray:
        return self.values[0] + self.average(self.values - self.values[0])

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.average((self.values - self.mean) ** 2))

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.values.T, axis=1)

    def quantile(self, q: float) -> np.ndarray:
        """Hazen's rule: each draw stands at the middle of its share of the probability."""
        if self.weights is None:
            count = len(self.values)
            place = min(max(q * count - 0.5, 0), count - 1)
            low, high = self._sorted[:, int(place)], self._sorted[:, min(int(place) + 1, count - 1)]
            return np.where(low == high, low, low + (place % 1) * (high - low))
        shares = self.weights[np.argsort(self.values.T, axis=1)]
        middles = np.cumsum(shares, axis=1) - shares / 2
        return np.array([np.interp(q, *pair) for pair in zip(middles, self._sorted)])

    def above(self, threshold: Any) -> np.ndarray:
        return self.average((self.values > threshold) * 1.0)


class Mixture(Marginal):
    """A closed-form law at each of several values of η, and the weights of those."""

    def __init__(self, law: laws.Law, weights: np.ndarray) -> None:
        self.law, self.weights = law, weights

    def spread(self, distinct: np.ndarray) -> np.ndarray:
        """From the law's distinct columns to every number."""
        return distinct if self.law.index is None else distinct[self.law.index]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean, taken about the first node's to keep its digits, and the total variance."""
        means = self.law.mean
        mean = means[0] + self.weights @ (means - means[0])
        return mean, self.weights @ (self.law.variance + (means - mean) ** 2)

    @property
    def mean(self) -> np.ndarray:
        return self.spread(self._moments[0])

    @property
    def sd(self) -> np.ndarray:
        return self.spread(np.sqrt(self._moments[1]))

    def above(self, threshold: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            if np.ndim(threshold) and self.law.index is not None:
                return self.weights @ self.law.take(self.law.index).sf(threshold)
            return self.spread(self.weights @ self.law.sf(threshold))

    def quantile(self, q: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            if len(self.weights) == 1:
                return self.spread(self.law.at_score(special.ndtri(q))[0])
            return self.spread(self._solve(q))

    def _solve(self, q: float) -> np.ndarray:
        """Solve Φ⁻¹(F(x)) = Φ⁻¹(q) in the law's unbounded coordinate, where it is nearly linear.

        The start is the quantile of one law with the mixture's moments. Chebyshev's inequality
        gives the bracket: the quantile is within sd / √min(q, 1 − q) of the mean.
        """
        (mean, variance), law, score = self._moments, self.law, special.ndtri(q)
        start = law.matching(mean[None], variance[None]).at_score(score)[0]
        reach = np.sqrt(variance / min(q, 1 - q))
        ends = np.clip([mean - reach, mean + reach], law.lower, law.upper)
        low, high = np.clip(law.unbounded(ends), *law.farthest)

        def score_and_slope(u: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            part, x = law if len(columns) == len(mean) else law.take(columns), law.bounded(u)
            if q < 0.5:  # the nearer tail has the digits
                reached = special.ndtri(self.weights @ part.cdf(x))
            else:
                reached = -special.ndtri(self.weights @ part.sf(x))
            density = self.weights @ part.pdf(x) * law.stretch(x)
            return reached, density * np.exp(reached**2 / 2) * np.sqrt(2 * np.pi)

        u = bracketed_newton(score_and_slope, score, np.nan_to_num(law.unbounded(start)), low, high)
        return np.where(np.isnan(variance), np.nan, law.bounded(u))
