"""The closed-form distributions that θ given η can have, with a row of parameters for each η."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

# Beyond this shape a Beta or Gamma is normal to three digits, and their own functions slow down.
_NORMAL_FROM = 1e7


@dataclass(frozen=True, eq=False)
class Law:
    """Two parameters, each by (node, column), where a node is a value of η.

    If elements share columns, `index` gives each its own. The formulas here are those of a normal
    with the law's mean and variance, which is the limit of every law as it narrows.
    """

    first: np.ndarray
    second: np.ndarray
    index: np.ndarray | None = None
    lower = -np.inf
    upper = np.inf
    #: The range of the unbounded coordinate that doubles can tell from the ends of the support.
    farthest = (-np.inf, np.inf)

    @property
    def mean(self) -> np.ndarray:
        return self.first

    @property
    def variance(self) -> np.ndarray:
        return self.second

    @classmethod
    def matching(cls, mean: np.ndarray, variance: np.ndarray) -> Self:
        """The law of this kind that has these moments."""
        return cls(mean, variance)

    def take(self, columns: Any) -> Self:
        """Some of the columns, as a law of their own."""
        return replace(
            self, first=self.first[:, columns], second=self.second[:, columns], index=None
        )

    def unbounded(self, x: np.ndarray) -> np.ndarray:
        """A coordinate u that stretches the support over the whole line."""
        return np.array(x)

    def bounded(self, u: np.ndarray) -> np.ndarray:
        """The inverse of `unbounded`."""
        return np.array(u)

    def stretch(self, x: np.ndarray) -> np.ndarray | float:
        """dx/du."""
        return 1.0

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
    """`first` is the mean and `second` the variance."""


class _Skewed(Law, ABC):
    """A law with functions of its own, which give way to the normal's where `shape` is huge."""

    @property
    @abstractmethod
    def shape(self) -> np.ndarray:
        """A number that grows as the law approaches a normal."""

    @abstractmethod
    def _cdf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _sf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _pdf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _ppf(self, a: np.ndarray, b: np.ndarray, q: np.ndarray) -> np.ndarray: ...

    def _either(
        self, exact: Callable[..., np.ndarray], normal: Callable[..., np.ndarray], x: Any
    ) -> np.ndarray:
        large = self.shape > _NORMAL_FROM
        if not large.any():
            return exact(self.first, self.second, x)
        own = exact(np.where(large, 1.0, self.first), np.where(large, 1.0, self.second), x)
        return np.where(large, normal(x), own)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._either(self._cdf, super().cdf, np.clip(x, self.lower, self.upper))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._either(self._sf, super().sf, np.clip(x, self.lower, self.upper))

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self._either(self._pdf, super().pdf, x)

    def at_score(self, z: Any) -> np.ndarray:
        return self._either(lambda a, b, z: self._ppf(a, b, special.ndtr(z)), super().at_score, z)


class Beta(_Skewed):
    """`first` is α and `second` is β."""

    lower, upper = 0.0, 1.0
    farthest = (-700.0, 37.0)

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

    def unbounded(self, x: np.ndarray) -> np.ndarray:
        return special.logit(x)

    def bounded(self, u: np.ndarray) -> np.ndarray:
        return special.expit(u)

    def stretch(self, x: np.ndarray) -> np.ndarray:
        return x * (1 - x)

    def _cdf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return special.betainc(a, b, x)

    def _sf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        # 1 − x loses a rare rate's digits, but the function that avoids it is many times slower.
        return special.betainc(b, a, 1 - x) if np.min(x) > 1e-6 else special.betaincc(a, b, x)

    def _pdf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))

    def _ppf(self, a: np.ndarray, b: np.ndarray, q: np.ndarray) -> np.ndarray:
        return special.betaincinv(a, b, q)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.beta(self.first, self.second)


class Gamma(_Skewed):
    """`first` is the shape and `second` the rate."""

    lower = 0.0
    farthest = (-700.0, 700.0)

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

    def unbounded(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def bounded(self, u: np.ndarray) -> np.ndarray:
        return np.exp(u)

    def stretch(self, x: np.ndarray) -> np.ndarray:
        return x

    def _cdf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return special.gammainc(a, b * x)

    def _sf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return special.gammaincc(a, b * x)

    def _pdf(self, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return b * np.exp(special.xlogy(a - 1, b * x) - b * x - special.gammaln(a))

    def _ppf(self, a: np.ndarray, b: np.ndarray, q: np.ndarray) -> np.ndarray:
        return special.gammaincinv(a, q) / b

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_gamma(self.first) / self.second
