"""Densities over a block's covariance matrix that do not depend on how its effects are coded.

The matrix is held as spreads σ and partial correlations p, with Σ = F F′ for F = diag(σ) L(p).
Each density depends on Σ only through the singular values s of A F, where A puts the effects in
natural units, so a rotation of the effects leaves it alone.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import multigammaln

from bayes_ladder.expressions.tree import number
from bayes_ladder.latents.correlated import correlation_factor, partial_correlations
from bayes_ladder.model.bound import Bound
from bayes_ladder.numerics.ranges import POSITIVE
from bayes_ladder.spec.algebra import Element


@dataclass(frozen=True, eq=False)
class CovariancePlaces:
    """Where a block's spreads and partial correlations are in η."""

    members: tuple[Element, ...]
    spreads: np.ndarray
    partials: np.ndarray

    @property
    def all(self) -> np.ndarray:
        return np.append(self.spreads, self.partials)


def free_covariances(bound: Bound) -> dict[str, CovariancePlaces]:
    """By correlation, the blocks in which every effect has a spread of its own, free on (0, ∞)."""
    layout, found = bound.layout, {}
    used = [prior.usual.get("sigma") for prior in bound.priors.values()]
    for name, block in layout.matrices.items():
        spreads: list[Any] = [bound.priors[member].usual["sigma"] for member in block.members]
        if all(
            isinstance(spread, Element)
            and not spread.is_param
            and used.count(spread) == 1
            and bound.spec.supports[spread.name] == POSITIVE
            for spread in spreads
        ):
            places = np.array([layout.start(spread) for spread in spreads])
            partials = np.arange(layout.n_eta)[layout.spans[name]]
            found[name] = CovariancePlaces(block.members, places, partials)
    return found


class SpectralDensity(ABC):
    """log density = constant + f(s) + `power` Σ log σ + Σ `exponents` log(1 − p²).

    The defaults for the last two are the Jacobian from Σ to σ and p, up to a constant.
    """

    def __init__(self, places: CovariancePlaces, units: np.ndarray) -> None:
        self.places, self.units, self.size = places, units, len(units)
        self.below = np.tril_indices(self.size, -1)
        self.constant, self.power = 0.0, float(self.size)
        self.exponents = (self.size - 2 - self.below[1]) / 2

    @abstractmethod
    def of_spectrum(self, s: Any, library: Any = np) -> Any:
        """f, over the last axis, in NumPy or in `pytensor.tensor`."""

    @abstractmethod
    def slopes(self, s: np.ndarray) -> np.ndarray:
        """The gradient of f."""

    def log_density(
        self, spreads: Any, partials: Any, s: Any, library: Any = np, constant: Any = None
    ) -> Any:
        """`constant` stands in for our own, in a graph whose numbers can be replaced."""
        constant = self.constant if constant is None else constant
        slack = library.log((1 - partials) * (1 + partials))
        plain = self.power * library.log(spreads).sum(axis=-1) + (slack * self.exponents).sum(-1)
        return constant + plain + self.of_spectrum(s, library)

    def many(self, etas: np.ndarray) -> np.ndarray:
        spreads, partials = etas[..., self.places.spreads], etas[..., self.places.partials]
        root = self.units @ (spreads[..., None] * correlation_factor(partials, self.size))
        return self.log_density(spreads, partials, np.linalg.svdvals(np.nan_to_num(root)))

    def add(self, eta: np.ndarray, gradient: np.ndarray) -> float:
        """The log density at one η. Adds its gradient, by ∂s/∂(A F) = u v′."""
        spreads, partials = eta[self.places.spreads], eta[self.places.partials]
        slack = (1 - partials) * (1 + partials)
        matrix, reach = np.eye(self.size), np.ones((self.size, self.size))
        matrix[self.below] = partials
        reach[self.below[0], self.below[1] + 1] = np.sqrt(slack)
        reach = spreads[:, None] * reach.cumprod(axis=1)
        root = self.units @ (matrix * reach)
        if not np.isfinite(root).all():
            return -np.inf
        left, s, right = np.linalg.svd(root)
        by_partial = self.units.T @ (left * self.slopes(s)) @ right * reach
        onwards = (by_partial * matrix)[:, ::-1].cumsum(axis=1)[:, ::-1]
        later = onwards[self.below[0], self.below[1] + 1] + 2 * self.exponents
        gradient[self.places.spreads] += (onwards[:, 0] + self.power) / spreads
        gradient[self.places.partials] += by_partial[self.below] - partials / slack * later
        return float(self.log_density(spreads, partials, s))


def pair_trace(first: Any, second: Any, cosine: Any) -> Any:
    """s₁ + s₂ for two effects with these spreads, where `cosine` is √(1 − ρ²).

    Its square is s₁² + s₂² + 2 s₁ s₂, or tr Σ + 2 √det Σ.
    """
    return (first * first + second * second + 2 * first * second * cosine) ** 0.5


class RootWishart(SpectralDensity):
    """The default prior. S, the symmetric square root of A Σ A, has the Wishart density

        p(S) = det(S) exp(−κ tr S) κ^(q a) / Γ_q(a),   a = (q + 3) / 2,   κ = a / 2,

    so each diagonal entry has mean 2, and for one effect S is Gamma(2, 1). A mode is taken in S.
    With `measure` it is the density of σ and p, by dΣ ∝ Π_{i ≤ j} (sᵢ + sⱼ) dS.
    """

    def __init__(self, places: CovariancePlaces, rates: np.ndarray, measure: bool) -> None:
        super().__init__(places, np.diag(rates))
        self.measure, self.shape = measure, (self.size + 3) / 2
        self.rate = self.shape / 2
        if not measure:  # what is left is det(S)
            self.power, self.exponents = 1.0, np.full(len(self.exponents), 0.5)
        self.constant = float(
            self.size * self.shape * np.log(self.rate)
            - multigammaln(self.shape, self.size)
            + (self.power + 1) * np.log(rates).sum()
        )

    def of_spectrum(self, s: Any, library: Any = np) -> Any:
        value = -self.rate * s.sum(axis=-1)
        if not self.measure:
            return value
        return value - library.log(s[..., self.below[0]] + s[..., self.below[1]]).sum(axis=-1)

    def slopes(self, s: np.ndarray) -> np.ndarray:
        if not self.measure:
            return np.full(self.size, -self.rate)
        inverses = 1 / np.add.outer(s, s)
        np.fill_diagonal(inverses, 0.0)
        return -self.rate - inverses.sum(axis=1)

    def add(self, eta: np.ndarray, gradient: np.ndarray) -> float:
        """Two effects need only s₁ + s₂. A sampler would spend half its time on their SVD."""
        if self.size > 2:
            return super().add(eta, gradient)
        places, (rate, other_rate) = self._pair
        first, second, partial = eta[places].tolist()
        slack = (1 - partial) * (1 + partial)
        if not (slack > 0 and min(first, second) > 0 and max(first, second) < 1e100):
            return super().add(eta, gradient)
        a, b, cosine = rate * first, other_rate * second, math.sqrt(slack)
        trace, exponent = pair_trace(a, b, cosine), float(self.exponents[0])
        pull = -(self.rate + self.measure / trace) / trace
        gradient[places] += (
            (pull * a * (a + b * cosine) + self.power) / first,
            (pull * b * (b + a * cosine) + self.power) / second,
            -partial * (pull * a * b / cosine + 2 * exponent / slack),
        )
        plain = self.power * (math.log(first) + math.log(second)) + exponent * math.log(slack)
        return self.constant + plain - self.rate * trace - self.measure * math.log(trace)

    @cached_property
    def _pair(self) -> tuple[np.ndarray, list[float]]:
        return self.places.all, np.diag(self.units).tolist()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Spreads and then partial correlations, by draw. A Wishart is a sum of outer products."""
        noise = rng.standard_normal((count, self.size, self.size + 3))
        root = noise @ noise.mT / (2 * self.rate) / np.diag(self.units)[:, None]
        factor = np.linalg.cholesky(root @ root.mT)
        return np.hstack([np.linalg.norm(root, axis=-1), partial_correlations(factor)])


class InformationWeight(SpectralDensity):
    """Stair 3's weight, det(V + Σ)^(−q) dΣ, where V is a typical group's sampling covariance.

    Where V is small this is the prior of Geisser and Cornfield (1963), under which every contrast
    has its paired t interval. For one effect it is dτ² / (v + τ²).
    """

    def __init__(self, places: CovariancePlaces, information: np.ndarray) -> None:
        super().__init__(places, np.linalg.cholesky(information).T)

    def of_spectrum(self, s: Any, library: Any = np) -> Any:
        return -self.size * library.log1p(s * s).sum(axis=-1)

    def slopes(self, s: np.ndarray) -> np.ndarray:
        return -2 * self.size * s / (1 + s * s)


def root_wisharts(bound: Bound, measure: bool) -> dict[str, RootWishart]:
    """The blocks that have the default prior, by the name of their correlation."""
    layout, found = bound.layout, {}
    if any(bound.spec.variables[name].prior.family.is_joint for name in layout.matrices):
        for name, places in free_covariances(bound).items():
            if bound.spec.variables[name].prior.family.is_joint:
                rates = [number(bound.priors[layout.eta[at]].args[0]) for at in places.spreads]
                found[name] = RootWishart(places, np.array(rates), measure)
    return found
