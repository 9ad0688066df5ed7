"""What the package asks of a block of θ: a `Latent`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.spec.algebra import Element

#: Each scalar's prior as the spec declares it, with nothing said of the other scalars.
Priors = Mapping[Element, Distribution]


@dataclass(frozen=True, eq=False)
class Precision:
    """A sparse precision matrix Q between levels, as a small table with a row for each entry.

    `rows` and `columns` list each pair of levels once, and the whole diagonal. `entries` gives
    their values, and the sum of `log_determinant` over the table's rows is log |Q|. Both are
    expressions of Hypers and of `col(name)` for the arrays in `data`, so their derivatives come
    free.
    """

    rows: np.ndarray
    columns: np.ndarray
    entries: Expr
    log_determinant: Expr
    data: dict[str, np.ndarray]

    def lists_once(self, size: int) -> bool:
        """Whether the entries are those of one triangle of a matrix of this size."""
        low, high = np.sort([self.rows, self.columns], axis=0).astype(np.int64)
        is_inside = np.all((low >= 0) & (high < size))
        is_distinct = len(np.unique(low * size + high)) == len(low)
        return bool(is_inside and is_distinct and np.count_nonzero(low == high) == size)

    def dense(self, entries: np.ndarray) -> np.ndarray:
        """Q, from values of the entries on the last axis."""
        size = self.rows.max() + 1
        matrix = np.zeros((*entries.shape[:-1], size, size))
        matrix[..., self.rows, self.columns] = matrix[..., self.columns, self.rows] = entries
        return matrix

    def draw(self, entries: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """From N(0, Q⁻¹), for each set of entries. With Q = L L′, that is the u of L′ u = z."""
        factors = np.linalg.cholesky(self.dense(entries))
        return np.linalg.solve(factors.mT, rng.standard_normal((*factors.shape[:-1], 1)))[..., 0]


class Latent(ABC):
    """Scalars of one grouping that share a joint prior. Different latents are independent, given
    the variables in their priors.

    A latent has either a density for each level, through `conditional`, or a `precision` that
    links its levels. Routes, builders and predictions ask for nothing else.
    """

    members: tuple[Element, ...]
    #: How the levels are linked; None if they are independent.
    precision: Precision | None = None

    @abstractmethod
    def conditional(self, priors: Priors) -> dict[Element, Distribution]:
        """Within a level, each member's distribution given the members before it.

        Their product is the density, they are what PyMC is given, and an unseen level is drawn
        from them in turn. Empty if the levels are linked.
        """

    @abstractmethod
    def noise(self, part: Element) -> Expr:
        """For a normal prior, (member − mean) / sigma in terms of standard scores.

        A member stands for its own score. Scores have the `precision`, or are independent.
        """
