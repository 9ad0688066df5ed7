"""Find the columns that earlier columns reproduce, whatever their origins and units.

Column j is a combination Σ cₖ xₖ of earlier ones if what a QR factorisation leaves of it is no
more than rounding could: a small multiple of ε (‖xⱼ‖ + Σ |cₖ| ‖xₖ‖). The bound grows with a
column's distance from 0 exactly as its rounding error does, and no product of columns is formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

#: About 450 ε: room for the factorisation, and for numbers that were written with 15 digits.
ROUNDING = 1e-13
_SAMPLE_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Dependence:
    """`column` = Σ `weights` × `others`. `shares` are the sizes of those terms relative to the
    column's, and `size` is the typical sum of all the sizes in a row."""

    column: int
    others: np.ndarray
    weights: np.ndarray
    shares: np.ndarray
    size: float


def dependences(columns: Sequence[np.ndarray], tolerance: float = ROUNDING) -> list[Dependence]:
    """Columns that are independent in some rows are so in all, so only a sample is factorised.

    Each dependence in the sample is tried on every row, and the row that breaks it most joins the
    sample. The cost in a long table is a few passes over the columns that are involved.
    """
    length = len(columns[0])
    count = _SAMPLE_ROWS + 2 * len(columns)
    # Steps of the golden ratio fall in with no period of the rows.
    spread = np.unique((np.arange(count) * (5**0.5 - 1) / 2 % 1 * length).astype(np.intp))
    rows = np.arange(length) if length <= count else spread
    while True:
        found = _in_order(np.array([column[rows] for column in columns]).T, tolerance)
        limit = tolerance * len(rows) ** 0.5
        breaches = [row for each in found for row in _breach(each, columns, limit)]
        if not len(new := np.setdiff1d(breaches, rows).astype(np.intp)):
            return found
        rows = np.append(rows, new)


def _breach(found: Dependence, columns: Sequence[np.ndarray], limit: float) -> list[int]:
    gaps = np.array(columns[found.column])
    for other, weight in zip(found.others, found.weights):
        gaps -= weight * columns[other]
    worst = int(np.argmax(np.abs(gaps)))
    return [worst] if abs(gaps[worst]) > limit * found.size else []


def _in_order(matrix: np.ndarray, tolerance: float) -> list[Dependence]:
    rows, width = matrix.shape
    largest = np.abs(matrix).max(axis=0)
    units = np.where(largest > 0, largest, 1.0)  # so that no square overflows
    norms = np.linalg.norm(matrix / units, axis=0) * units
    triangle = np.linalg.qr(matrix / np.where(norms > 0, norms, 1.0), mode="r")
    if rows >= width and _is_regular(triangle, tolerance):
        return []
    found = []
    for column, others, shares in _skipped(triangle, tolerance):
        size = norms[column] * (1 + np.abs(shares).sum()) / rows**0.5
        weights = shares * norms[column] / norms[others]
        found.append(Dependence(column, others, weights, np.abs(shares), float(size)))
    return found


def _is_regular(triangle: np.ndarray, tolerance: float) -> bool:
    """Column j of the inverse is (−c, 1) / pivot, so its sum is the bound over the pivot."""
    inverse, singular = lapack.dtrtri(triangle)
    with np.errstate(over="ignore"):
        return not singular and bool(np.abs(inverse).sum(axis=0).max() * tolerance < 1)


def _skipped(unit: np.ndarray, tolerance: float) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Gram–Schmidt that passes over dependent columns, which would spoil the later pivots."""
    height, width = unit.shape
    basis, inverse = np.zeros((height, height)), np.zeros((height, height))
    kept: list[int] = []
    skipped = []
    for column in range(width):
        rank, rest = len(kept), unit[:, column].copy()
        along = np.zeros(rank)
        for _ in range(2):  # the second pass removes the rounding error of the first
            step = basis[:rank] @ rest
            along, rest = along + step, rest - step @ basis[:rank]
        shares, pivot = inverse[:rank, :rank] @ along, np.linalg.norm(rest)
        bound = tolerance * (1 + np.abs(shares).sum())
        if pivot <= bound or rank == height:
            used = np.abs(shares) > bound / (10 * width)
            skipped.append((column, np.array(kept, np.intp)[used], shares[used]))
        else:
            basis[rank] = rest / pivot
            inverse[: rank + 1, rank] = np.append(-shares, 1.0) / pivot
            kept.append(column)
    return skipped
