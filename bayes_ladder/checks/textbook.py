"""The textbook formulas of the three conjugate pairs, taken from the rows.

`check` sets fits beside these, so nothing here may use the routes or the stairs. Arguments called
`etas` have a value of η in each row.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gammaln, xlog1py, xlogy

from bayes_ladder.families.family import Conjugacy
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values

_EPSILON = float(np.finfo(float).eps)


class ClosedForm(ABC):
    """A model in which θ can be integrated, or maximised, by formula."""

    #: About how many numbers one value of η takes to evaluate.
    cost: int

    def __init__(self, bound: Bound) -> None:
        self.bound, self.frame = bound, bound.frames[0]
        likelihood = bound.likelihoods[0]
        assert likelihood is not None
        self.likelihood = likelihood
        self.y = np.asarray(self.frame.column(bound.spec.observed[0].response), float)
        frequency = self.frame.frequency
        self.repeats = np.ones(len(self.y)) if frequency is None else frequency

    def log_evidence(self, etas: np.ndarray) -> np.ndarray:
        """log p(D | η)."""
        step = max(1, 1_000_000 // max(self.cost, 1))
        chunks = (etas[at : at + step] for at in range(0, len(etas), step))
        return np.concatenate([self._log_evidence(chunk) for chunk in chunks])

    @abstractmethod
    def _log_evidence(self, etas: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def posterior(self, etas: np.ndarray, chosen: Any = slice(None)) -> Any:
        """θ | η, D as a frozen SciPy distribution, by (η, chosen scalar of θ)."""

    @abstractmethod
    def mode(self, eta: np.ndarray, with_prior: bool) -> tuple[np.ndarray, float, float]:
        """The best θ, its log likelihood, and the part of its log prior that varies with θ."""

    @abstractmethod
    def rounding(self, eta: np.ndarray) -> float:
        """How far rounding alone may move a log likelihood."""


class Pair(ClosedForm):
    """Each group has a `total` and an `amount`, whose ratio is its own estimate."""

    total: np.ndarray
    amount: np.ndarray

    def __init__(self, bound: Bound) -> None:
        super().__init__(bound)
        self.theta = bound.layout.theta[0]
        self.prior, self.groups = bound.priors[self.theta], bound.layout.levels(self.theta.by)
        self.codes = self.frame.codes.get(self.theta.by, np.zeros(len(self.y), int))
        self.unit = Values(bound, np.ones((1, bound.layout.size)), self.frame)

    def sums(self, values: Any) -> np.ndarray:
        return np.bincount(self.codes, self.repeats * values, self.groups).astype(float)

    def parameters(self, etas: np.ndarray) -> list[np.ndarray]:
        """The prior's two usual parameters, as columns."""
        values = self.prior.family.as_textbook(*Values(self.bound, etas).parameters(self.prior))
        return [value + np.zeros((len(etas), 1)) for value in values]


class NormalNormal(Pair):
    def __init__(self, bound: Bound) -> None:
        super().__init__(bound)
        # Each row's sigma is a fixed multiple of the first row's, whatever η is.
        errors = self.unit.full(self.likelihood.usual["sigma"])[0]
        self.first = self.frame.take(np.arange(1))
        precision = (errors[:1] / errors) ** 2
        self.amount = self.sums(precision)
        self.known = self.amount > 0
        self.origin = float(np.median(self.y))
        self.offsets = self.sums(precision * (self.y - self.origin)) / (self.amount + ~self.known)
        residuals = self.y - self.origin - self.offsets[self.codes]
        self.within = float(self.sums(precision * residuals**2).sum())
        self.rows, self.cost = float(self.repeats.sum()), self.groups
        self.constant = self.frame.table.constant + self.repeats @ np.log(precision / 2 / np.pi) / 2

    def sigma(self, etas: np.ndarray) -> np.ndarray:
        return Values(self.bound, etas, self.first).full(self.likelihood.usual["sigma"])

    def _at_group_means(self, sigma: Any) -> Any:
        return self.constant - self.rows * np.log(sigma) - self.within / sigma**2 / 2

    def _log_evidence(self, etas: np.ndarray) -> np.ndarray:
        (nu, tau), sigma = self.parameters(etas), self.sigma(etas)
        noise, gaps = (
            sigma**2 / self.amount[self.known],
            self.offsets[self.known] - (nu - self.origin),
        )
        between = np.log1p(tau**2 / noise) + gaps**2 / (noise + tau**2)
        return self._at_group_means(sigma[:, 0]) - between.sum(axis=1) / 2

    def posterior(self, etas: np.ndarray, chosen: Any = slice(None)) -> Any:
        (nu, tau), data = self.parameters(etas), self.amount[chosen] / self.sigma(etas) ** 2
        variance = 1 / (data + tau**-2.0)
        gaps = self.offsets[chosen] - (nu - self.origin)
        return stats.norm(nu + variance * data * gaps, np.sqrt(variance))

    def mode(self, eta: np.ndarray, with_prior: bool) -> tuple[np.ndarray, float, float]:
        sigma = self.sigma(eta[None]).item()
        if not with_prior:
            theta = np.where(self.known, self.origin + self.offsets, np.nan)
            return theta, float(self._at_group_means(sigma)), 0.0
        nu, tau = (value.item() for value in self.parameters(eta[None]))
        data, gaps = self.amount / sigma**2, self.offsets - (nu - self.origin)
        shrinkage = 1 / (1 + data * tau**2)
        likelihood = self._at_group_means(sigma) - data @ (shrinkage * gaps) ** 2 / 2
        scores = data * tau * shrinkage * gaps
        return nu + tau * scores, float(likelihood), float(-scores @ scores / 2)

    def best_centre(self, eta: np.ndarray, mean: float, sd: float) -> tuple[float, float]:
        """The groups' precision-weighted mean, drawn toward a Normal(mean, sd), and its error."""
        tau = self.parameters(eta[None])[1].item()
        weights = self.amount / (self.sigma(eta[None]).item() ** 2 + self.amount * tau**2)
        precision = weights.sum() + sd**-2
        offset = (weights @ self.offsets + (mean - self.origin) / sd**2) / precision
        return self.origin + offset, precision**-0.5

    def rounding(self, eta: np.ndarray) -> float:
        size = np.abs(self.y).max() / self.sigma(eta[None]).item() * np.sqrt(self.amount.sum())
        return 8 * _EPSILON * (size + 30 * self.rows)


def _log_rising(x: np.ndarray, k: np.ndarray) -> np.ndarray:
    """log of x (x + 1) … (x + k − 1) / xᵏ. For large x the log Γ cancel, so Stirling stands in."""
    stirling = (x + k - 0.5) * np.log1p(k / x) - k - k / (x + k) / x / 12
    if (x > 1e3).all():
        return stirling
    return np.where(x > 1e3, stirling, gammaln(x + k) - gammaln(x) - k * np.log(x))


class Counts(Pair):
    constant: float

    def tally(self, amounts: np.ndarray) -> None:
        self.total, self.amount = self.sums(self.y), self.sums(amounts)
        kinds, self.alike = np.unique(self.total + 1j * self.amount, return_counts=True)
        self.k, self.n, self.cost = kinds.real, kinds.imag, 10 * len(kinds)


class BetaBinomial(Counts):
    def __init__(self, bound: Bound) -> None:
        super().__init__(bound)
        trials = self.likelihood.usual.get("n")
        n = np.ones(len(self.y)) if trials is None else np.asarray(self.frame.column(trials), float)
        choose = gammaln(n + 1) - gammaln(self.y + 1) - gammaln(n - self.y + 1)
        self.constant = self.frame.table.constant + self.repeats @ choose
        self.tally(n)

    def _log_evidence(self, etas: np.ndarray) -> np.ndarray:
        (a, b), k, n = self.parameters(etas), self.k, self.n
        binomial = xlogy(k, a / (a + b)) + xlogy(n - k, b / (a + b))
        excess = _log_rising(a, k) + _log_rising(b, n - k) - _log_rising(a + b, n)
        return self.constant + (binomial + excess) @ self.alike

    def posterior(self, etas: np.ndarray, chosen: Any = slice(None)) -> Any:
        a, b = self.parameters(etas)
        return stats.beta(a + self.total[chosen], b + (self.amount - self.total)[chosen])

    def mode(self, eta: np.ndarray, with_prior: bool) -> tuple[np.ndarray, float, float]:
        a, b = (value.item() for value in self.parameters(eta[None])) if with_prior else (1, 1)
        k, failures = self.total, self.amount - self.total
        up, down = k + (a - 1), failures + (b - 1)
        theta = np.where((up < 0) | (down < 0), up > down, up / (up + down))
        likelihood = np.nansum(xlogy(k, theta) + xlog1py(failures, -theta))
        return theta, self.constant + likelihood, 0.0

    def rounding(self, eta: np.ndarray) -> float:
        return 8 * _EPSILON * float(gammaln(self.amount + 1e3).sum())


class GammaPoisson(Counts):
    def __init__(self, bound: Bound) -> None:
        super().__init__(bound)
        exposure = self.unit.full(self.likelihood.usual["mu"])[0]
        terms = xlogy(self.y, exposure) - gammaln(self.y + 1)
        self.constant = self.frame.table.constant + self.repeats @ terms
        self.tally(exposure)

    def _log_evidence(self, etas: np.ndarray) -> np.ndarray:
        (a, b), k, n = self.parameters(etas), self.k, self.n
        terms = xlogy(k, a / b) + _log_rising(a, k) - (a + k) * np.log1p(n / b)
        return self.constant + terms @ self.alike

    def posterior(self, etas: np.ndarray, chosen: Any = slice(None)) -> Any:
        a, b = self.parameters(etas)
        return stats.gamma(a + self.total[chosen], scale=1 / (b + self.amount[chosen]))

    def mode(self, eta: np.ndarray, with_prior: bool) -> tuple[np.ndarray, float, float]:
        a, b = (value.item() for value in self.parameters(eta[None])) if with_prior else (1, 0)
        theta = np.maximum(self.total + (a - 1), 0) / (self.amount + b)
        return theta, self.constant + np.nansum(xlogy(self.total, theta) - self.amount * theta), 0.0

    def rounding(self, eta: np.ndarray) -> float:
        return 8 * _EPSILON * float(gammaln(self.total + 1e3).sum() + abs(self.constant))


def pair(bound: Bound) -> Pair:
    """The formulas for a model that is known to be one conjugate pair."""
    kinds: dict[Any, Any] = {
        Conjugacy.NORMAL_NORMAL: NormalNormal,
        Conjugacy.GAMMA_POISSON: GammaPoisson,
    }
    return kinds.get(bound.spec.observed[0].likelihood.family.conjugacy, BetaBinomial)(bound)
