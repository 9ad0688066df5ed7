"""Several effects of one grouping that are jointly normal, such as an intercept and a slope."""

from dataclasses import dataclass

import numpy as np

from bayes_ladder.expressions.tree import Expr, call, product, total
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.normal import normal
from bayes_ladder.latents.latent import Latent, Priors
from bayes_ladder.spec.algebra import Element


@dataclass(frozen=True)
class Correlated(Latent):
    """Effects that are jointly normal within each group.

    Their correlation matrix is held as canonical partial correlations, row by row below the
    diagonal. Each is free in [−1, 1], so a singular matrix is an ordinary bound.
    """

    members: tuple[Element, ...]
    names: tuple[str, ...]
    partials: tuple[Expr, ...]

    def factor(self) -> list[list[Expr]]:
        """The rows of the correlation matrix's Cholesky factor."""
        rows, partials = [], iter(self.partials)
        for size in range(len(self.members)):
            row: list[Expr] = []
            remaining: list[Expr] = []
            for _ in range(size):
                partial = next(partials)
                row.append(product([partial, *remaining]))
                remaining.append(call("sqrt", (1 - partial) * (1 + partial)))
            rows.append([*row, product(remaining)])
        return rows

    def noise(self, part: Element) -> Expr:
        row = self.factor()[self.members.index(part)]
        return total(weight * member for weight, member in zip(row, self.members))

    def conditional(self, priors: Priors) -> dict[Element, Distribution]:
        found: dict[Element, Distribution] = {}
        scores: list[Expr] = []
        for member, row in zip(self.members, self.factor()):
            mean, spread = priors[member].usual.values()
            if scores:
                mean = mean + spread * total(a * b for a, b in zip(row, scores))
                spread = spread * row[-1]
            found[member] = normal(mean, spread)
            scores.append((member - mean) / spread)
        return found


def correlation_factor(partials: np.ndarray, size: int) -> np.ndarray:
    """The Cholesky factor of a correlation matrix, from partial correlations on the last axis."""
    matrix = np.zeros((*partials.shape[:-1], size, size)) + np.eye(size)
    matrix[(..., *np.tril_indices(size, -1))] = partials
    remaining = np.cumprod(np.sqrt((1 - matrix) * (1 + matrix)), axis=-1)
    matrix[..., 1:] *= remaining[..., :-1]
    return matrix


def correlation_matrix(partials: np.ndarray, size: int) -> np.ndarray:
    factor = correlation_factor(partials, size)
    return np.where(np.eye(size), 1.0, np.clip(factor @ factor.mT, -1, 1))


def partial_correlations(factor: np.ndarray) -> np.ndarray:
    """From any lower-triangular factor of a covariance matrix; 0 where one has no bearing."""
    remaining = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=-1))[..., ::-1]
    below = (..., *np.tril_indices(factor.shape[-1], -1))
    return factor[below] / np.where(remaining[below] == 0, 1.0, remaining[below])
