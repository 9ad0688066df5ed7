"""Symbolic analysis: which columns of a Cholesky factor stay sparse, and where it has entries.

Patterns are held by compressed columns: column j has the rows `entries[starts[j] : starts[j + 1]]`.
"""

import numpy as np

from bayes_ladder.numerics.kernels import kernel


@kernel
def by_column(rows: np.ndarray, columns: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The entries below the diagonal in the first `count` columns, by a counting sort.

    Repeats are kept, and a column's rows are in no order.
    """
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


def sparse_columns(
    starts: np.ndarray, entries: np.ndarray, owner: np.ndarray, stages: list[int]
) -> int:
    """How many columns lead up to the first grouping factor that elimination would fill in."""
    sparse = 0
    for end in stages:
        if _ties_groups(starts, entries, owner, sparse, end):
            break
        sparse = end
    return sparse


@kernel
def _ties_groups(
    starts: np.ndarray, entries: np.ndarray, owner: np.ndarray, first: int, end: int
) -> bool:
    """Whether a column before `end` reaches two groups among the unknowns from `first` to `end`.

    Eliminating a column couples all of its rows, so those groups would no longer be independent.
    """
    for j in range(end):
        seen = owner[j] if j >= first else -1
        for i in entries[starts[j] : starts[j + 1]]:
            if first <= i < end:
                if seen >= 0 and owner[i] != seen:
                    return True
                seen = owner[i]
    return False


@kernel
def fill(
    starts: np.ndarray, entries: np.ndarray, sparse: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The factor's first `sparse` columns: their starts, and their sorted rows, diagonal first.

    A column's parent in the elimination tree is its first row below the diagonal. The factor's
    column j has the rows of the matrix's, and those of j's children other than their diagonals
    (Davis, Direct Methods for Sparse Linear Systems, 2006, chapter 4). This holds for any pattern.
    """
    filled = np.zeros(sparse + 1, np.int64)
    rows = np.empty(2 * size + 16, np.int32)
    # The last column to take each row, and each column's children as a linked list.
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
