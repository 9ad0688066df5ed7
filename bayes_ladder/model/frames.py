"""Rows on which expressions are evaluated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError, listed
from bayes_ladder.expressions.bases import Basis, StandardColumn
from bayes_ladder.expressions.tree import Expr, Is, Lookup
from bayes_ladder.model.lookups import looked_up
from bayes_ladder.spec.algebra import DATA, fold
from bayes_ladder.spec.nodes import grouping_of
from bayes_ladder.tables.labels import locate
from bayes_ladder.tables.table import Labels, Table

By = tuple[str, ...]
_VALUES_AT_ONCE = 2**16


class ByLevel(Expr):
    """Data with one value for each level of a grouping."""

    def __init__(self, by: By, values: np.ndarray) -> None:
        self.by, self.values, self._content = by, values, DATA

    def __str__(self) -> str:
        return f"values by {':'.join(self.by)}"


@dataclass(frozen=True, eq=False)
class Frame:
    """A table, and for each grouping the group of each row."""

    table: Table
    codes: dict[By, np.ndarray] = field(default_factory=dict)
    _known: dict[Expr, Any] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    @property
    def size(self) -> int:
        return self.table.size

    @property
    def frequency(self) -> np.ndarray | None:
        return self.table.frequency

    def data(self, expr: Expr) -> Any:
        """The value of a scalar expression without variables: an array by row, or a number."""
        if expr not in self._known:
            with np.errstate(all="ignore"):
                self._known[expr] = fold(expr, self._leaf)
        return self._known[expr]

    def column(self, expr: Expr) -> np.ndarray:
        values = self.data(expr)
        return values if np.ndim(values) else np.full(self.size, values)

    def _leaf(self, expr: Expr) -> Any:
        if isinstance(expr, ByLevel):
            return expr.values[self.codes[expr.by]]
        if isinstance(expr, StandardColumn):
            return self.data(expr.basis)[expr.place]
        if isinstance(expr, Basis):
            # Coefficients and effects often have the same columns, which are then made once.
            return self.data(replace(expr, members=())) if expr.members else self._mixed(expr)
        stored = self.table.numbers.get(expr)
        if stored is None and isinstance(expr, Lookup):
            return looked_up(expr, self.table)
        if stored is not None or not isinstance(expr, Is):
            return stored
        labels = self.table.labels[expr.column]
        return (category_codes(labels, expr, self.table) == expr.levels.index(expr.level)) * 1.0

    def pieces(self, columns: Sequence[Expr]) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows by (column, row), short enough to stay in the processor's cache."""
        values = [np.broadcast_to(self.data(column), self.size) for column in columns]
        step = max(_VALUES_AT_ONCE // len(columns), 4 * len(columns))
        for rows in (slice(start, start + step) for start in range(0, self.size, step)):
            yield rows, np.array([column[rows] for column in values], float)

    def _mixed(self, basis: Basis) -> np.ndarray:
        weights, mixed = np.array(basis.mixing).T, np.empty((len(basis.columns), self.size))
        for rows, piece in self.pieces(basis.columns):
            np.matmul(weights, piece, out=mixed[:, rows])
        return mixed

    def take(self, rows: np.ndarray) -> Frame:
        return Frame(self.table.take(rows), {by: codes[rows] for by, codes in self.codes.items()})

    def mean(self, expr: Expr, weights: np.ndarray | None = None) -> float:
        values = self.data(expr)
        weights = self.frequency if weights is None else weights
        return float(np.average(values, weights=weights) if np.ndim(values) else values)

    def codes_of(self, by: By) -> dict[By, np.ndarray]:
        """Every set of codes that names levels of a grouping."""
        return {key: codes for key, codes in self.codes.items() if grouping_of(key) == by}

    def rows_naming(self, by: By, groups: int) -> np.ndarray:
        """Each group's number of rows, in whichever column they name it."""
        if not by:
            return self.sums((), 1)
        counts, earlier = np.zeros(groups + 1), list[np.ndarray]()
        for codes in self.codes_of(by).values():
            fresh = np.where(np.any([codes == other for other in earlier], axis=0), -1, codes)
            counts += np.bincount(fresh + 1, self.frequency, groups + 1)
            earlier.append(codes)
        return counts[1:]

    def sums(self, by: By, groups: int, values: Any = None) -> np.ndarray:
        """Each group's sum of `values`, or its number of rows."""
        if np.ndim(values) == 0 and values is not None:
            return values * self.sums(by, groups)
        if self.frequency is not None:
            values = self.frequency if values is None else values * self.frequency
        if not by:
            return np.array([self.size if values is None else values.sum()], float)
        return np.bincount(self.codes[by], values, groups).astype(float, copy=False)


def category_codes(labels: Labels, indicator: Is, table: Table) -> np.ndarray:
    """Each row's place among the categories that the model was settled with."""
    places = locate(pd.Index(indicator.levels, tupleize_cols=False), labels.levels)
    codes = np.append(places, -2)[labels.codes]
    if (codes == -1).any():
        row = int(np.argmax(codes == -1))
        raise DataError(
            f"Column {indicator.column!r} has the category {labels.levels[labels.codes[row]]!r} in "
            f"{table.place(row)}, which the fitted rows did not have ({listed(indicator.levels)}). "
            "Recode it, or refit with rows that include it."
        )
    return codes


ONE_ROW = Frame(Table(1))
