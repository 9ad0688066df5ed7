"""A table read a second time, by label and in the user's own coordinates.

`check` sets the fit's binding beside this, so nothing here may use its frames, its codes of groups
or its standard columns.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.expressions.bases import StandardColumn
from bayes_ladder.expressions.tree import Col, Const, Expr, Is, Lookup
from bayes_ladder.spec.algebra import operation
from bayes_ladder.tables.labels import locate
from bayes_ladder.tables.load import load
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.table import Labels, Table


def read_again(source: Any, needs: Needs, encoding: str | None) -> tuple[Table, bool]:
    """The columns, and whether pandas alone could read them. If not, the fit's reader does."""
    if not _is_plain(source, needs):
        return load(source, needs, encoding), False
    columns = {name: pd.Series(source[name]) for name in needs.names}
    numbers: dict[Expr, np.ndarray] = {
        Col(name): x.to_numpy(float) for name, x in columns.items() if _is_number(x)
    }
    labels = {}
    for name in needs.labels + needs.either:
        column = columns[name]
        words = needs.missing_words(name, isinstance(column.dtype, pd.CategoricalDtype))
        codes, levels = pd.factorize(column.mask(column.astype(object).isin(words)))
        labels[name] = Labels(codes, pd.Index(np.asarray(levels), tupleize_cols=False))
    return Table(len(columns[needs.names[0]]), numbers, labels), True


def _is_number(column: Any) -> bool:
    return column.dtype in (np.float64, np.int64, np.int32, np.bool_)


def _is_plain(source: Any, needs: Needs) -> bool:
    """Whether the cells need no interpreting."""
    return (
        isinstance(source, pd.DataFrame | Mapping)
        and all(type(source.get(name)) in (list, np.ndarray, pd.Series) for name in needs.names)
        and all(np.ndim(source[name][:1]) == 1 for name in needs.numbers)
        and len({len(source[name]) for name in needs.names}) == 1
        and all(_is_number(pd.Series(source[name])) for name in needs.numbers)
    )


class OwnRows:
    """Some rows of a table. It stands in for a `Frame` where graphs are built."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        self.table, self.rows = table, rows
        self.codes: dict[tuple[str, ...], np.ndarray] = {}

    @classmethod
    def complete(cls, table: Table, needs: Needs) -> "OwnRows":
        kept = np.ones(table.size, bool)
        for name in needs.names:
            if Col(name) in table.numbers:
                kept &= ~np.isnan(table.numbers[Col(name)])
            elif name in table.labels:
                kept &= table.labels[name].codes >= 0
        return cls(table, np.flatnonzero(kept))

    def take(self, chosen: np.ndarray) -> "OwnRows":
        taken = OwnRows(self.table, self.rows[chosen])
        taken.codes = {by: codes[chosen] for by, codes in self.codes.items()}
        return taken

    def places(self, by: tuple[str, ...], known: pd.Index) -> np.ndarray:
        """Where each row's label is among the `known` ones, or -1."""
        columns = [self.table.labels[name] for name in by]
        if len(by) == 1:
            return locate(known, columns[0].levels)[columns[0].codes[self.rows]]
        codes = [column.codes[self.rows] for column in columns]
        return locate(known, pd.MultiIndex([column.levels for column in columns], codes))

    def column(self, expr: Expr) -> np.ndarray:
        return self.data(expr) + np.zeros(len(self.rows))

    def data(self, expr: Expr) -> Any:
        if isinstance(expr, StandardColumn):
            return self.data(expr.args[0])
        if expr in self.table.numbers:
            return self.table.numbers[expr][self.rows]
        if isinstance(expr, Const):
            return np.asarray(expr.value, float)
        if isinstance(expr, Is):
            known = pd.Index(expr.levels, tupleize_cols=False)
            places = self.places((expr.column,), known)
            return np.where(places < 0, np.nan, places == expr.levels.index(expr.level))
        if isinstance(expr, Lookup):
            known = pd.Index(expr.labels, tupleize_cols=len(expr.by) > 1)
            places = self.places(expr.by, known) if expr.labels else np.full(len(self.rows), -1)
            return np.array([*expr.values, expr.default], float)[places]
        return operation(expr.name)(*map(self.data, expr.children))  # type: ignore[attr-defined]
