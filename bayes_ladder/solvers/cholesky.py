"""Cholesky factors of matrices whose leading columns are sparse and whose tail is dense.

Grouped and nested effects are eliminated without fill, finest first. Crossed factors and ungrouped
terms form the tail, which goes to LAPACK. Takahashi's recurrence then gives the inverse wherever
the factor has an entry, for about the cost of the factor.

A matrix is one flat array: the sparse columns' lower entries, diagonal first, then the tail's rows.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numba import njit
from scipy.linalg import lapack

from bayes_ladder.errors import FitError
from bayes_ladder.numerics.kernels import kernel

MAX_DENSE = 12_000


class NotPositiveDefinite(ArithmeticError):
    pass


class Pattern:
    """The entries of a factor, given those of the matrix.

    `stages` are the ends of runs of columns, and `owner` numbers the small blocks (one group's
    effects). A run stays sparse while no earlier column ties two of its blocks together.
    """

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, owner: np.ndarray, stages: list[int]
    ) -> None:
        self.size = len(owner)
        starts, entries = _by_column(rows, columns, stages[-1] if stages else 0)
        self.sparse = 0
        for end in stages:
            if _ties_blocks(starts, entries, owner, self.sparse, end):
                break
            self.sparse = end
        self.dense = self.size - self.sparse
        if self.dense > MAX_DENSE:
            raise FitError(
                f"Crossed factors and ungrouped terms form a dense block of {self.dense:,} "
                f"effects, and the limit is {MAX_DENSE:,}. Merge rare levels of all but the "
                "largest factor, "
                'or sample with stair="bayes", marginal="none".'
            )
        self.starts, self.rows = _fill(starts, entries, self.sparse, self.size)
        self.length = len(self.rows) + self.dense**2
        self.arrays = (self.starts, self.rows, self.dense)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = np.broadcast_arrays(rows, columns)
        return _places(*self.arrays, rows.flatten(), columns.flatten()).reshape(rows.shape)

    @cached_property
    def diagonal(self) -> np.ndarray:
        return np.append(
            self.starts[:-1], len(self.rows) + np.arange(self.dense) * (self.dense + 1)
        )

    @cached_property
    def work(self) -> float:
        """Roughly the nanoseconds that a factor and its inverse take."""
        return float(
            np.sum(np.diff(self.starts) ** 2 + 20.0) + self.dense**3 / 50 + 3 * self.dense**2
        )

    def tail(self, values: np.ndarray) -> np.ndarray:
        """The dense part as LAPACK sees it: an upper triangle in column order."""
        return values[len(self.rows) :].reshape(self.dense, self.dense).T


class Factor:
    """L L′ of a symmetric positive-definite matrix, computed in place in `values`."""

    def __init__(self, pattern: Pattern, values: np.ndarray) -> None:
        self.pattern, self.values = pattern, values
        if not _eliminate(*pattern.arrays, values):
            raise NotPositiveDefinite
        self._tail = pattern.tail(values)
        if pattern.dense and lapack.dpotrf(self._tail, clean=0, overwrite_a=1)[1]:
            raise NotPositiveDefinite
        self.log_determinant = 2 * float(np.log(values[pattern.diagonal]).sum())
        if not np.isfinite(self.log_determinant):
            raise NotPositiveDefinite

    def solve(self, b: np.ndarray) -> np.ndarray:
        x, sparse = b.copy(), self.pattern.sparse
        _forward(self.pattern.starts, self.pattern.rows, self.values, x)
        if self.pattern.dense:
            x[sparse:] = lapack.dpotrs(self._tail, x[sparse:])[0]
        _backward(self.pattern.starts, self.pattern.rows, self.values, x[None])
        return x

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Turn rows of standard normals into draws whose covariance is the matrix's inverse."""
        x, sparse = noise.copy(), self.pattern.sparse
        if self.pattern.dense:
            x[:, sparse:] = lapack.dtrtrs(self._tail, x[:, sparse:].T)[0].T
        _backward(self.pattern.starts, self.pattern.rows, self.values, x)
        return x

    @cached_property
    def inverse(self) -> np.ndarray:
        """The inverse's entries on the pattern."""
        result = self.values.copy()
        if self.pattern.dense:
            lapack.dpotri(self.pattern.tail(result), overwrite_c=1)
        _takahashi(*self.pattern.arrays, self.values, result)
        return result

    def variances(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """w′ M⁻¹ w for each row's sparse vector w."""
        return _variances(*self.pattern.arrays, self.values, self.inverse, indices, weights)


@kernel
def _by_column(rows: np.ndarray, columns: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(count + 2, np.int64)
    for i, j in zip(rows, columns):
        if i != j and min(i, j) < count:
            starts[min(i, j) + 2] += 1
    starts = np.cumsum(starts)
    entries = np.empty(starts[-1], np.int64)
    for i, j in zip(rows, columns):
        if i != j and min(i, j) < count:
            entries[starts[min(i, j) + 1]] = max(i, j)
            starts[min(i, j) + 1] += 1
    return starts[:-1], entries


@kernel
def _ties_blocks(
    starts: np.ndarray, entries: np.ndarray, owner: np.ndarray, first: int, end: int
) -> bool:
    for j in range(end):
        seen = owner[j] if j >= first else -1
        for i in entries[starts[j] : starts[j + 1]]:
            if first <= i < end:
                if seen >= 0 and owner[i] != seen:
                    return True
                seen = owner[i]
    return False


@kernel
def _fill(
    starts: np.ndarray, entries: np.ndarray, sparse: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column inherits the rows of the columns whose first entry below the diagonal it is."""
    filled = np.zeros(sparse + 1, np.int64)
    rows = np.empty(2 * size + 16, np.int32)
    marked, child, sibling = np.full(size, -1), np.full(size, -1), np.full(size, -1)
    for j in range(sparse):
        end = filled[j]
        if end + size >= len(rows):
            rows = np.concatenate((rows, np.empty(len(rows), np.int32)))
        rows[end], marked[j] = j, j
        end += 1
        for i in entries[starts[j] : starts[j + 1]]:
            if marked[i] != j:
                rows[end], marked[i] = i, j
                end += 1
        c = child[j]
        while c >= 0:
            for i in rows[filled[c] + 1 : filled[c + 1]]:
                if marked[i] != j:
                    rows[end], marked[i] = i, j
                    end += 1
            c = sibling[c]
        if end - filled[j] > 2:
            rows[filled[j] : end].sort()
        if end - filled[j] > 1:
            parent = rows[filled[j] + 1]
            sibling[j], child[parent] = child[parent], j
        filled[j + 1] = end
    return filled, rows[: filled[-1]].copy()


@njit(inline="always")
def _place(starts: np.ndarray, rows: np.ndarray, dense: int, first: int, second: int) -> int:
    i, j, sparse = max(first, second), min(first, second), len(starts) - 1
    if j >= sparse:
        return len(rows) + (i - sparse) * dense + j - sparse
    low, high = starts[j], starts[j + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if rows[middle] < i:
            low = middle + 1
        else:
            high = middle
    return low if rows[low] == i else -1


@kernel
def _places(
    starts: np.ndarray, rows: np.ndarray, dense: int, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    places = np.empty(len(i), np.int64)
    for k in range(len(i)):
        places[k] = _place(starts, rows, dense, i[k], j[k])
    return places


@kernel
def _eliminate(starts: np.ndarray, rows: np.ndarray, dense: int, values: np.ndarray) -> bool:
    sparse = len(starts) - 1
    for j in range(sparse):
        first, end = starts[j], starts[j + 1]
        if not values[first] > 0:
            return False
        values[first] = np.sqrt(values[first])
        scale = 1 / values[first]
        for a in range(first + 1, end):
            values[a] *= scale
        b = first + 1
        while b < end and rows[b] < sparse:
            at = starts[rows[b]]
            for a in range(b, end):
                while rows[at] != rows[a]:
                    at += 1
                values[at] -= values[a] * values[b]
            b += 1
        for a in range(b, end):
            base, entry = len(rows) + (rows[a] - sparse) * dense - sparse, values[a]
            # Unsigned indices spare the inner loops their test for counting from the end.
            for c in range(np.uint64(b), np.uint64(a + 1)):
                values[np.uint64(base + rows[c])] -= entry * values[c]
    return True


@kernel
def _takahashi(
    starts: np.ndarray, rows: np.ndarray, dense: int, factor: np.ndarray, inverse: np.ndarray
) -> None:
    sparse = len(starts) - 1
    for j in range(sparse - 1, -1, -1):
        first, end = starts[j], starts[j + 1]
        for a in range(first, end):
            inverse[a] = 0.0
        b = first + 1
        while b < end and rows[b] < sparse:
            at = starts[rows[b]]
            inverse[b] += inverse[at] * factor[b]
            for a in range(b + 1, end):
                while rows[at] != rows[a]:
                    at += 1
                inverse[a] += inverse[at] * factor[b]
                inverse[b] += inverse[at] * factor[a]
            b += 1
        for a in range(b, end):
            base, entry = len(rows) + (rows[a] - sparse) * dense - sparse, factor[a]
            running = inverse[base + rows[a]] * entry
            for c in range(np.uint64(b), np.uint64(a)):
                known = inverse[np.uint64(base + rows[c])]
                running += known * factor[c]
                inverse[c] += known * entry
            inverse[a] += running
        scale = 1 / factor[first]
        running = scale
        for a in range(first + 1, end):
            inverse[a] *= -scale
            running -= inverse[a] * factor[a]
        inverse[first] = running * scale


@kernel
def _forward(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, x: np.ndarray) -> None:
    for j in range(len(starts) - 1):
        x[j] /= values[starts[j]]
        for a in range(starts[j] + 1, starts[j + 1]):
            x[rows[a]] -= values[a] * x[j]


@kernel
def _backward(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, many: np.ndarray) -> None:
    for k in range(len(many)):
        for j in range(len(starts) - 2, -1, -1):
            running = many[k, j]
            for a in range(starts[j] + 1, starts[j + 1]):
                running -= values[a] * many[k, rows[a]]
            many[k, j] = running / values[starts[j]]


@kernel
def _variances(
    starts: np.ndarray,
    rows: np.ndarray,
    dense: int,
    factor: np.ndarray,
    inverse: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    result = np.zeros(len(indices))
    pending: list[tuple[Any, Any, Any]] = [(0, 0, 0.0)][:0]  # typed, for Numba, and empty
    for k in range(len(indices)):
        for a in range(indices.shape[1]):
            for b in range(a + 1):
                i, j = indices[k, a], indices[k, b]
                weight = weights[k, a] * weights[k, b] * (1 if a == b else 2)
                while True:
                    at = _place(starts, rows, dense, i, j)
                    if at >= 0:
                        result[k] += weight * inverse[at]
                    else:  # off the pattern, the same recurrence leads back onto it
                        i, j = max(i, j), min(i, j)
                        for c in range(starts[j] + 1, starts[j + 1]):
                            pending.append(
                                (i, np.int64(rows[c]), -weight * factor[c] / factor[starts[j]])
                            )
                    if not pending:
                        break
                    i, j, weight = pending.pop()
    return result
