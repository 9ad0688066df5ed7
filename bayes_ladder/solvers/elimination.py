"""The kernels of a Cholesky factor M = L L′ with sparse leading columns and a dense tail.

A matrix is one flat array. Sparse column j is at `starts[j] : starts[j + 1]`, where `rows` has its
sorted rows, diagonal first. The tail follows as `dense` rows of `dense` numbers, of which the lower
triangle is used. The kernels hold for any pattern that `symbolic.fill` has completed.
"""

from typing import Any

import numpy as np
from numba import njit

from bayes_ladder.numerics.kernels import kernel


# Its callers stay in this file, because Numba's cache does not see changes in another.
@njit(inline="always")
def _place(starts: np.ndarray, rows: np.ndarray, dense: int, first: int, second: int) -> int:
    """Where an entry is stored, by bisection in a sparse column; −1 if it is not."""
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
def places(
    starts: np.ndarray, rows: np.ndarray, dense: int, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """Where each entry (i, j) is stored."""
    found = np.empty(len(i), np.int64)
    for k in range(len(i)):
        found[k] = _place(starts, rows, dense, i[k], j[k])
    return found


@kernel
def eliminate(starts: np.ndarray, rows: np.ndarray, dense: int, values: np.ndarray) -> bool:
    """Factor the sparse columns in place, and leave their Schur complement in the tail.

    Right-looking: Lⱼⱼ = √Mⱼⱼ and Lᵢⱼ = Mᵢⱼ / Lⱼⱼ, and then Mᵢₖ −= Lᵢⱼ Lₖⱼ for i ≥ k > j.
    False if a pivot is not positive.
    """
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
        while b < end and rows[b] < sparse:  # later sparse columns
            at = starts[rows[b]]
            for a in range(b, end):
                while rows[at] != rows[a]:
                    at += 1
                values[at] -= values[a] * values[b]
            b += 1
        for a in range(b, end):  # the tail
            base, entry = len(rows) + (rows[a] - sparse) * dense - sparse, values[a]
            # Unsigned indices spare the inner loops their test for counting from the end.
            for c in range(np.uint64(b), np.uint64(a + 1)):
                values[np.uint64(base + rows[c])] -= entry * values[c]
    return True


@kernel
def takahashi(
    starts: np.ndarray, rows: np.ndarray, dense: int, factor: np.ndarray, inverse: np.ndarray
) -> None:
    """Extend Z = M⁻¹ from the tail, which `inverse` holds, to the sparse columns, last first.

    L′ Z = L⁻¹ gives Zᵢⱼ = (δᵢⱼ / Lⱼⱼ − Σₖ Zᵢₖ Lₖⱼ) / Lⱼⱼ for i ≥ j, summed over k > j (Takahashi,
    Fagan and Chen, 1973). The rows of a column are all coupled in L, so the sum needs Z only where
    L has entries, and costs about as much as the factor.
    """
    sparse = len(starts) - 1
    for j in range(sparse - 1, -1, -1):
        first, end = starts[j], starts[j + 1]
        for a in range(first, end):
            inverse[a] = 0.0
        b = first + 1
        while b < end and rows[b] < sparse:  # Σₖ Zᵢₖ Lₖⱼ over later sparse columns
            at = starts[rows[b]]
            inverse[b] += inverse[at] * factor[b]
            for a in range(b + 1, end):
                while rows[at] != rows[a]:
                    at += 1
                inverse[a] += inverse[at] * factor[b]
                inverse[b] += inverse[at] * factor[a]
            b += 1
        for a in range(b, end):  # and over the tail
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
def forward(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, x: np.ndarray) -> None:
    """Forward substitution with the sparse columns of L, in place."""
    for j in range(len(starts) - 1):
        x[j] /= values[starts[j]]
        for a in range(starts[j] + 1, starts[j + 1]):
            x[rows[a]] -= values[a] * x[j]


@kernel
def backward(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, many: np.ndarray) -> None:
    """Back substitution with L′ in each row of `many`, in place, once its tail is solved."""
    for k in range(len(many)):
        for j in range(len(starts) - 2, -1, -1):
            running = many[k, j]
            for a in range(starts[j] + 1, starts[j + 1]):
                running -= values[a] * many[k, rows[a]]
            many[k, j] = running / values[starts[j]]


@kernel
def add_outer(
    starts: np.ndarray,
    rows: np.ndarray,
    dense: int,
    values: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = values + x x′ on the pattern."""
    sparse = len(starts) - 1
    for j in range(sparse):
        for at in range(starts[j], starts[j + 1]):
            out[at] = values[at] + x[rows[at]] * x[j]
    for i in range(dense):
        base = np.uint64(len(rows) + i * dense)
        for j in range(np.uint64(i + 1)):
            out[base + j] = values[base + j] + x[sparse + i] * x[np.uint64(sparse) + j]


@kernel
def variances(
    starts: np.ndarray,
    rows: np.ndarray,
    dense: int,
    factor: np.ndarray,
    inverse: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Σₐ Σᵦ wₐ wᵦ Zᵢⱼ for each row, where i and j are its indices a and b, and Z = M⁻¹.

    An entry off the pattern is Zᵢⱼ = −Σₖ Zᵢₖ Lₖⱼ / Lⱼⱼ, by Takahashi's recurrence. Its terms wait
    in `pending`, and each is in a later column, so all reach the pattern in the end.
    """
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
                    else:
                        i, j = max(i, j), min(i, j)
                        for c in range(starts[j] + 1, starts[j + 1]):
                            pending.append(
                                (i, np.int64(rows[c]), -weight * factor[c] / factor[starts[j]])
                            )
                    if not pending:
                        break
                    i, j, weight = pending.pop()
    return result
