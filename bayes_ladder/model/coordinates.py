"""The map between the standard coordinates that a model is solved in and the user's variables.

Both use one layout. Coefficients and effects are β = T γ, and a block's covariance is T Σ T′.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_ladder.expressions.bases import Basis, StandardColumn
from bayes_ladder.expressions.tree import Const, Expr, call, total, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.latents.correlated import Correlated, correlation_factor, partial_correlations
from bayes_ladder.model.layout import Layout
from bayes_ladder.spec.algebra import Element, element, fold


@dataclass(frozen=True, eq=False)
class Block:
    """The scalars of one `Basis`. Group effects also have `spreads` and `correlated`."""

    basis: Basis
    members: list[Element]
    mixing: np.ndarray
    spreads: list[Expr]
    correlated: Correlated | None

    @property
    def moved(self) -> np.ndarray:
        """Which members differ from their standard coordinate."""
        return np.count_nonzero(self.mixing, axis=1) > 1

    @property
    def covariance(self) -> list[Expr]:
        return [*self.spreads, *self.correlated.partials] if self.correlated else []

    @property
    def scalars(self) -> list[Expr]:
        return [*self.members, *self.covariance]

    def mixed_into(self, parts: list[Element]) -> list[Element]:
        """The other members that the user's values of these depend on."""
        used = self.mixing[[self.members.index(part) for part in parts]].any(axis=0)
        return [x for x, is_used in zip(self.members, used) if is_used and x not in parts]

    def combination(self, row: int, parts: list[Expr]) -> Expr:
        weights = self.mixing[row].tolist()
        return total(x if w == 1 else Const(w) * x for w, x in zip(weights, parts) if w)

    def typed_factor(self) -> list[list[Expr]]:
        """The rows of a square root of the effects' covariance, in the user's coordinates."""
        assert self.correlated is not None
        rows = self.correlated.factor()
        columns = [
            [s * row[at] if at < len(row) else Const(0.0) for s, row in zip(self.spreads, rows)]
            for at in range(len(rows))
        ]
        return [[self.combination(row, column) for column in columns] for row in range(len(rows))]


class Coordinates:
    def __init__(self, layout: Layout, priors: dict[Element, Distribution]) -> None:
        self.layout = layout
        used = walk(*(arg for item in layout.spec.observed for arg in item.likelihood.args))
        bases = dict.fromkeys(part.basis for part in used if isinstance(part, StandardColumn))
        self.blocks = [self._block(basis, priors) for basis in bases]
        self._homes = {part: block for block in self.blocks for part in _moved_parts(block)}
        #: The variables whose values differ between the two coordinates.
        self.moved = frozenset(part.name for part in self._homes)

    def _block(self, basis: Basis, priors: dict[Element, Distribution]) -> Block:
        variables = self.layout.spec.variables
        members = [element(variables[name], index) for name, index in basis.members]
        correlated = next((b for b in self.layout.correlated if members[0] in b.members), None)
        spreads = [priors[member].usual["sigma"] for member in members] if correlated else []
        return Block(basis, members, np.array(basis.mixing), spreads, correlated)

    def block_of(self, part: Element) -> Block | None:
        """The block of a coefficient or an effect."""
        return next((block for block in self.blocks if part in block.members), None)

    def home_of(self, part: Element) -> Block | None:
        """The block that a coefficient, an effect, a spread or a correlation belongs to."""
        return next((block for block in self.blocks if part in block.scalars), None)

    def is_moved(self, part: Element) -> bool:
        return part in self._homes

    def expr(self, part: Element) -> Expr:
        """The user's scalar in terms of the standard ones. For a place in a correlation matrix it
        is that correlation, not the partial one."""
        block, matrix = self._homes.get(part), self.layout.matrices.get(part.name)
        if matrix is not None:
            i, j = (axis[part.index] for axis in np.tril_indices(len(matrix.members), -1))
            if block is None:
                rows = matrix.factor()
                return part if j == 0 else _dot(rows[i], rows[j])
            rows = block.typed_factor()
            return _dot(rows[i], rows[j]) / _length(rows[i]) / _length(rows[j])
        if block is None:
            return part
        if part in block.members:
            return block.combination(block.members.index(part), list(block.members))
        return _length(block.typed_factor()[block.spreads.index(part)])

    def typed(self, vectors: np.ndarray) -> np.ndarray:
        """Flat vectors, or their η alone, in the user's coordinates."""
        return self._mapped(vectors, [block.mixing for block in self.blocks])

    def standard(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse of `typed`."""
        return self._mapped(vectors, [np.linalg.inv(block.mixing) for block in self.blocks])

    def holding(self, vectors: np.ndarray, typed: np.ndarray, held: np.ndarray) -> np.ndarray:
        """The standard form of `typed`, except that coefficients which are not `held` keep the
        standard values in `vectors`. So a free intercept follows a held slope."""
        result = self.standard(typed)
        for block in (block for block in self.blocks if block.correlated is None):
            places = np.array([self.layout.start(part) for part in block.members])
            own, free = places[held[places]], places[~held[places]]
            rows = block.mixing[held[places]]
            rest = typed[:, own] - vectors[:, free] @ rows[:, ~held[places]].T
            result[:, own] = np.linalg.solve(rows[:, held[places]], rest.T).T
            result[:, free] = vectors[:, free]
        return result

    def typed_steps(self, steps: np.ndarray, rounding: float) -> np.ndarray:
        """Changes of the coefficients in the user's coordinates, with exact zeros where they
        cancel to within `rounding`."""
        result = steps.copy()
        for block in (block for block in self.blocks if block.correlated is None):
            places = [self.layout.start(part) for part in block.members]
            moved = steps[:, places] @ block.mixing.T
            sizes = np.abs(steps[:, places]) @ np.abs(block.mixing.T)
            result[:, places] = np.where(np.abs(moved) > rounding * sizes, moved, 0.0)
        return result

    def _mapped(self, vectors: np.ndarray, mixings: list[np.ndarray]) -> np.ndarray:
        result = vectors.copy() if self.blocks else vectors
        for block, mixing in zip(self.blocks, mixings):
            places = np.column_stack([self.layout.positions(part) for part in block.members])
            if places.max() < vectors.shape[-1]:
                result[..., places[:, block.moved]] = _mix(
                    vectors[..., places], mixing[block.moved]
                )
            if block.correlated is not None:
                with np.errstate(all="ignore"):
                    self._map_covariance(block, mixing, result)
        return result

    def _map_covariance(self, block: Block, mixing: np.ndarray, vectors: np.ndarray) -> None:
        assert block.correlated is not None
        layout = self.layout

        def leaf(expr: Expr) -> np.ndarray | None:
            return vectors[..., layout.start(expr)] if isinstance(expr, Element) else None

        span = layout.spans[block.correlated.partials[0].name]  # type: ignore[attr-defined]
        spreads = np.stack(np.broadcast_arrays(*(fold(x, leaf) for x in block.spreads)), axis=-1)
        root = mixing @ (spreads[..., None] * correlation_factor(vectors[..., span], len(mixing)))
        lengths = np.linalg.norm(root, axis=-1)
        for at in np.flatnonzero(block.moved).tolist():
            vectors[..., layout.start(block.spreads[at])] = lengths[..., at]  # type: ignore[arg-type]
        factor = np.linalg.qr((root / lengths[..., None]).mT, mode="r").mT
        signs = np.where(np.diagonal(factor, axis1=-2, axis2=-1) < 0, -1.0, 1.0)
        vectors[..., span] = partial_correlations(factor * signs[..., None, :])


def _mix(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """values @ rows′, in which an unknown value spoils only the results that use it."""
    unknown = np.isnan(values)
    if not unknown.any():
        return values @ rows.T
    return np.where(unknown @ (rows != 0).T, np.nan, np.where(unknown, 0.0, values) @ rows.T)


def _moved_parts(block: Block) -> Iterator[Element]:
    for at in np.flatnonzero(block.moved).tolist():
        yield block.members[at]
        yield from block.spreads[at : at + 1]  # type: ignore[misc]
    yield from block.correlated.partials if block.correlated else ()  # type: ignore[misc]


def _dot(first: list[Expr], second: list[Expr]) -> Expr:
    return total(a * b for a, b in zip(first, second))


def _length(row: list[Expr]) -> Expr:
    return call("sqrt", total(entry**2 for entry in row))
