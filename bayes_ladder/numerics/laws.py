"""The closed-form distributions that θ given η can have, with a row of parameters for each η."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

# Beyond this shape a Beta or Gamma is normal to three digits, and their own functions slow down.
_NORMAL_FROM = 1e7


@dataclass(frozen=True, eq=False)
class Law:
    """Parameters by (node, column). If elements share columns, `index` gives each its own."""

    first: np.ndarray
    second: np.ndarray
    index: np.ndarray | None = None
    lower = -np.inf
    upper = np.inf

    @property
    def mean(self) -> np.ndarray:
        return self.first

    @property
    def variance(self) -> np.ndarray:
        return self.second

    @classmethod
    def matching(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        return cls(mean, variance)

    def take(self, columns: Any) -> Self:
        return replace(
            self, first=self.first[:, columns], second=self.second[:, columns], index=None
        )

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr((x - self.mean) / np.sqrt(self.variance + 1e-300))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr((self.mean - x) / np.sqrt(self.variance + 1e-300))

    def pdf(self, x: np.ndarray) -> np.ndarray:
        variance = self.variance + 1e-300
        return np.exp(-((x - self.mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)

    def at_score(self, z: Any) -> np.ndarray:
        """The quantile that corresponds to a standard normal score."""
        return self.mean + np.sqrt(self.variance) * z

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.at_score(rng.standard_normal(self.first.shape))


class Normal(Law):
    """Mean and variance."""


class _Skewed(Law):
    @property
    def shape(self) -> np.ndarray:
        raise NotImplementedError

    def exact(self, name: str, first: np.ndarray, second: np.ndarray, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _either(self, name: str, x: Any) -> np.ndarray:
        large = self.shape > _NORMAL_FROM
        if not large.any():
            return self.exact(name, self.first, self.second, x)
        exact = self.exact(
            name, np.where(large, 1.0, self.first), np.where(large, 1.0, self.second), x
        )
        return np.where(large, getattr(Law, name)(self, x), exact)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._either("cdf", np.clip(x, self.lower, self.upper))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._either("sf", np.clip(x, self.lower, self.upper))

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self._either("pdf", x)

    def at_score(self, z: Any) -> np.ndarray:
        return self._either("at_score", z)


class Beta(_Skewed):
    """alpha and beta."""

    lower, upper = 0.0, 1.0

    @property
    def shape(self) -> np.ndarray:
        total = self.first + self.second
        return np.where(total > 1e30, np.inf, np.minimum(self.first, self.second))

    @property
    def mean(self) -> np.ndarray:
        return self.first / (self.first + self.second)

    @property
    def variance(self) -> np.ndarray:
        total = self.first + self.second
        return self.mean * (self.second / total) / (total + 1)

    @classmethod
    def matching(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        total = np.maximum(mean * (1 - mean) / (variance + 1e-300) - 1, 1e-3)
        return cls(mean * total, (1 - mean) * total)

    def exact(self, name: str, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        if name == "pdf":
            return np.exp(
                special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
            )
        if name == "at_score":
            return special.betaincinv(a, b, special.ndtr(x))
        if name == "cdf":
            return special.betainc(a, b, x)
        # 1 − x loses a rare rate's digits, but the function that avoids it is many times slower.
        return special.betainc(b, a, 1 - x) if np.min(x) > 1e-6 else special.betaincc(a, b, x)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.beta(self.first, self.second)


class Gamma(_Skewed):
    """Shape and rate."""

    lower = 0.0

    @property
    def shape(self) -> np.ndarray:
        return self.first

    @property
    def mean(self) -> np.ndarray:
        return self.first / self.second

    @property
    def variance(self) -> np.ndarray:
        return self.mean / self.second

    @classmethod
    def matching(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        rate = mean / (variance + 1e-300)
        return cls(mean * rate, rate)

    def exact(self, name: str, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        if name == "pdf":
            return b * np.exp(special.xlogy(a - 1, b * x) - b * x - special.gammaln(a))
        if name == "at_score":
            return special.gammaincinv(a, special.ndtr(x)) / b
        return (special.gammainc if name == "cdf" else special.gammaincc)(a, b * x)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_gamma(self.first) / self.second
