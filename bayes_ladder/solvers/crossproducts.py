"""A linear-Gaussian model reduced to cross-products, and its likelihood from those alone.

The weighted residual of a row is −Σ (columns) Λ u over blocks. Each grouping is a block with
latent u ~ Normal(0, I) in every level; the last block holds the response and the known part of
the mean, with u = 1. Then M = I + Λ′Z′ZΛ stays positive definite at zero variance, and

    −2 log p = log |M| + min over u of (|residual|² + |u|²) + constants.

Its derivative by Λ is tr((M⁻¹ + u u′) ∂M), which needs M⁻¹ only on the pattern of M.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_ladder.numerics.kernels import kernel
from bayes_ladder.solvers.choose import analyse
from bayes_ladder.solvers.solver import Factor


@dataclass(frozen=True, eq=False)
class Block:
    """`columns` are rows of the basis; `entries` are the (column, latent) places of Λ's entries."""

    codes: np.ndarray | None
    levels: int
    columns: np.ndarray
    width: int
    entries: np.ndarray


class Reduction:
    """Sums of products of basis columns, within groups and within cells of two groupings."""

    def __init__(self, basis: np.ndarray, weights: np.ndarray | None) -> None:
        self.basis, self.weights = basis, weights
        self.gram = (basis if weights is None else basis * weights) @ basis.T
        self._known: dict[tuple[int, int, bytes], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def with_basis(self, block: Block) -> np.ndarray:
        """The products of a block's columns with every column, by (column, column, level)."""
        if block.codes is None:
            return self.gram[block.columns, :, None]
        return self._sums(block, block, np.arange(len(self.basis)))[2]

    def cross(self, first: Block, second: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each cell its level in both blocks, and the products by (column, column, cell)."""
        if first.codes is None:
            zero = np.zeros(1, np.intp)
            return zero, zero, self.gram[first.columns][:, second.columns, None]
        if second.codes is None or second is first:
            levels = np.arange(first.levels)
            return levels, levels * (second is first), self.with_basis(first)[:, second.columns]
        return self._sums(first, second, second.columns)

    def _sums(
        self, first: Block, second: Block, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        key = (
            id(first.codes),
            id(second.codes),
            first.columns.tobytes() + b"|" + columns.tobytes(),
        )
        if key not in self._known:
            assert first.codes is not None and second.codes is not None
            cell, mine = first.codes, np.arange(first.levels)
            theirs = mine if second is first else _parents(first.codes, second.codes, first.levels)
            if theirs is None:
                cell, pairs = pd.factorize(first.codes * second.levels + second.codes, sort=True)
                mine, theirs = np.divmod(pairs, second.levels)
            weights = np.empty(0) if self.weights is None else self.weights
            products = _accumulate(cell, len(mine), self.basis, weights, first.columns, columns)
            self._known[key] = mine, theirs, np.moveaxis(products, 0, -1)
        return self._known[key]


class System:
    """`blocks` come largest first, then any ungrouped latents, then the known part.

    Latents have unit prior precision, except those that are `flat` and those in `links`. Each link
    has two rows, which list the entries of a precision matrix once each, its diagonal included.
    """

    def __init__(
        self, reduction: Reduction, blocks: list[Block], flat: np.ndarray, links: list[np.ndarray]
    ) -> None:
        self.reduction, self.blocks, self._links = reduction, blocks, links
        self._unpenalised = np.unique(np.concatenate([flat, *(pairs[0] for pairs in links)]))
        self.firsts = np.cumsum([0] + [block.levels * block.width for block in blocks])
        self.size = size = int(self.firsts[-2])
        self.entries = np.concatenate([block.entries for block in blocks])
        bounds = np.cumsum([0] + [len(block.entries) for block in blocks])
        table = []
        products, rows, columns = (list[np.ndarray]() for _ in range(3))
        used = placed = 0
        for a, first in enumerate(blocks):
            for b, second in enumerate(blocks[a:], a):
                mine, theirs, sums = reduction.cross(first, second)
                i = self.firsts[a] + mine * first.width + np.arange(first.width)[:, None, None]
                j = self.firsts[b] + theirs * second.width + np.arange(second.width)[:, None]
                i, j = np.broadcast_arrays(i, j)
                spans = (*bounds[a : a + 2], *bounds[b : b + 2])
                table.append((*spans, len(second.columns), second.width, len(mine), used, placed))
                for pieces, piece in ((products, sums), (rows, i), (columns, j)):
                    pieces.append(piece.ravel())
                used, placed = used + sums.size, placed + i.size
        self.table, self.products = np.array(table, np.int64), np.concatenate(products)
        i, j = np.concatenate(rows), np.concatenate(columns)
        inner = j < size
        owner = np.concatenate(
            [first + np.arange(b.levels).repeat(b.width) for first, b in zip(self.firsts, blocks)]
        )
        stages = [
            int(end) for end, block in zip(self.firsts[1:], blocks) if block.codes is not None
        ]
        pairs = np.hstack([(i[inner], j[inner]), *links]) if links else (i[inner], j[inner])
        self.pattern = analyse(pairs[0], pairs[1], owner[:size], stages)
        self._link_places = [self.pattern.places(*pairs) for pairs in links]
        # Products with the known part go after the matrix.
        self.places = (self.pattern.length + i).astype(np.uint32)
        self.places[inner] = self.pattern.places(i[inner], j[inner])
        self._unit = np.delete(self.pattern.diagonal, self._unpenalised)
        passes = np.diff(self.table[:, :2]) * np.diff(self.table[:, 2:4]) * (self.table[:, 6:7] + 3)
        self.work = self.pattern.work + 2.0 * float(passes.sum())

    def solve(
        self, scales: np.ndarray, links: list[np.ndarray]
    ) -> tuple[Factor, np.ndarray, float]:
        """M's factor, the best u, and the penalised sum of squares there.

        `links` has the values of each link's entries.
        """
        length = self.pattern.length
        values = np.zeros(length + self.size + 1)
        values[self._unit] = 1.0
        for places, entries in zip(self._link_places, links):
            values[places] = entries
        _assemble(self.table, self.entries, self.products, self.places, scales, values)
        factor = self.pattern.factor(values[:length])
        solution = factor.solve(-values[length:-1])
        # Not a dot product: BLAS would wake its threads for it, and wait on a busy machine.
        squares = values[-1] + (solution * values[length:-1]).sum()
        if values[-1] > 1e7 * (squares + self.reduction.basis.shape[1]):
            squares = self._squares_by_row(scales, solution)
            for (i, j), entries in zip(self._links, links):
                squares += ((2 - (i == j)) * entries * solution[i] * solution[j]).sum()
        return factor, solution, squares

    def _squares_by_row(self, scales: np.ndarray, solution: np.ndarray) -> float:
        """Slower, but with all its digits when the effects dwarf the noise."""
        basis, weights = self.reduction.basis, self.reduction.weights
        latents, residual, remaining = (
            np.append(solution, 1.0),
            np.zeros(basis.shape[1]),
            iter(scales),
        )
        for first, block in zip(self.firsts, self.blocks):
            places = first + (0 if block.codes is None else block.codes * block.width)
            for (column, latent), scale in zip(block.entries, remaining):
                residual += basis[block.columns[column]] * (scale * latents[places + latent])
        squares = np.square(residual) * (1.0 if weights is None else weights)
        return float(squares.sum() + np.square(np.delete(solution, self._unpenalised)).sum())

    def with_known_part(self, scales: np.ndarray) -> np.ndarray:
        """The products of each latent's column with the last block's."""
        values = np.zeros(self.pattern.length + self.size + 1)
        pairs = self.table[self.table[:, 3] == len(self.entries)]
        _assemble(pairs, self.entries, self.products, self.places, scales, values)
        return values[self.pattern.length : -1]

    def slopes(
        self, scales: np.ndarray, factor: Factor, solution: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The derivative of log |M| plus the penalised sum of squares, by each entry of Λ and
        by each entry of each link."""
        moments = np.empty(self.pattern.length + len(solution) + 1)
        factor.second_moments(solution, moments[: self.pattern.length])
        moments[self.pattern.length : -1], moments[-1] = solution, 1.0
        by_scale = _differentiate(
            self.table, self.entries, self.products, self.places, scales, moments
        )
        pairs = zip(self._links, self._link_places)
        return by_scale, [(2 - (i == j)) * moments[places] for (i, j), places in pairs]


@kernel
def _parents(inner: np.ndarray, outer: np.ndarray, levels: int) -> np.ndarray | None:
    parents = np.full(levels, -1)
    for child, parent in zip(inner, outer):
        if parents[child] != parent:
            if parents[child] >= 0:
                return None
            parents[child] = parent
    return np.maximum(parents, 0)


@kernel
def _accumulate(
    cell: np.ndarray,
    cells: int,
    basis: np.ndarray,
    weights: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    sums = np.zeros((cells, len(left), len(right)))
    for row in range(len(cell)):
        weight, at = weights[row] if len(weights) else 1.0, np.uint64(cell[row])
        for a in range(len(left)):
            value = weight * basis[np.uint64(left[a]), row]
            for b in range(len(right)):
                sums[at, a, b] += value * basis[np.uint64(right[b]), row]
    return sums


@kernel
def _assemble(
    table: np.ndarray,
    entries: np.ndarray,
    products: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray,
    values: np.ndarray,
) -> None:
    for first, first_end, second, second_end, columns, width, cells, used, placed in table:
        for p in range(first, first_end):
            for q in range(second, second_end):
                if first != second or entries[p, 1] >= entries[q, 1]:
                    source = np.uint64(used + (entries[p, 0] * columns + entries[q, 0]) * cells)
                    target = np.uint64(placed + (entries[p, 1] * width + entries[q, 1]) * cells)
                    scale = scales[p] * scales[q]
                    for cell in range(np.uint64(cells)):
                        values[places[target + cell]] += scale * products[source + cell]


@kernel
def _differentiate(
    table: np.ndarray,
    entries: np.ndarray,
    products: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray,
    moments: np.ndarray,
) -> np.ndarray:
    slopes = np.zeros(len(scales))
    for first, first_end, second, second_end, columns, width, cells, used, placed in table:
        for p in range(first, first_end):
            for q in range(second, p + 1 if first == second else second_end):
                source = np.uint64(used + (entries[p, 0] * columns + entries[q, 0]) * cells)
                target = np.uint64(placed + (entries[p, 1] * width + entries[q, 1]) * cells)
                running = 0.0
                for cell in range(np.uint64(cells)):
                    running += moments[places[target + cell]] * products[source + cell]
                running *= 1 if p == q else 2
                slopes[p] += running * scales[q]
                slopes[q] += running * scales[p]
    return slopes
