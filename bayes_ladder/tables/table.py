"""The columns that a model uses, as plain arrays, with labels coded as integers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Col, Expr
from bayes_ladder.tables.labels import appended, locate, merged_order, natural_order


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's place in `levels`, or -1 where its label is missing.

    `ordered` says that the levels are in an order that the column declared.
    """

    codes: np.ndarray
    levels: pd.Index
    ordered: bool = False

    def take(self, rows: np.ndarray) -> Labels:
        return replace(self, codes=self.codes[rows])

    def compact(self) -> Labels:
        """Without the levels that no row has."""
        used = np.zeros(len(self.levels) + 1, bool)
        used[self.codes] = True
        if used[:-1].all():
            return self
        recode = np.append(np.cumsum(used[:-1]) - 1, -1)
        return Labels(recode[self.codes], self.levels[used[:-1]], self.ordered)

    def with_levels(self, places: Any) -> Labels:
        """Only the levels at these places, in that order. Rows of the others become missing."""
        recode = np.full(len(self.levels) + 1, -1)
        recode[places] = np.arange(len(places))
        return Labels(recode[self.codes], self.levels[places], self.ordered)

    def in_natural_order(self) -> Labels:
        order = natural_order(self.levels)
        return self if (np.diff(order) > 0).all() else self.with_levels(order)

    def first_rows(self) -> np.ndarray:
        first = np.zeros(len(self.levels) + 1, np.intp)
        first[self.codes[::-1]] = np.arange(len(self.codes) - 1, -1, -1)
        return first[:-1]


def cells(parts: Sequence[Labels], names: Sequence[str]) -> Labels:
    """The combinations of several label columns that occur, in sorted order."""
    if len(parts) == 1:
        return Labels(parts[0].codes, parts[0].levels.rename(names[0]), parts[0].ordered)
    complete = np.logical_and.reduce([part.codes >= 0 for part in parts])
    joint = np.zeros(int(complete.sum()), np.intp)
    for part in parts:
        joint, distinct = pd.factorize(joint * len(part.levels) + part.codes[complete], sort=True)
    codes = np.full(len(complete), -1)
    codes[complete] = joint
    first = Labels(codes, pd.RangeIndex(len(distinct))).first_rows()
    levels = [part.levels for part in parts]
    return Labels(codes, pd.MultiIndex(levels, [p.codes[first] for p in parts], names=list(names)))


@dataclass(frozen=True, eq=False)
class Table:
    """`numbers` is keyed by expression: a `Col`, or anything that an engine has computed.

    A row may stand for `frequency` rows of a table that was reduced elsewhere. `constant` is then
    the part of the log likelihood that the reduction left out.
    """

    size: int
    numbers: dict[Expr, np.ndarray] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    index: Any = None
    frequency: np.ndarray | None = None
    constant: float = 0.0

    @property
    def count(self) -> int:
        """How many of the user's rows this stands for."""
        return self.size if self.frequency is None else round(float(self.frequency.sum()))

    def is_number(self, name: str) -> bool:
        """Whether the column is a number as a bare term. Booleans are so only in arithmetic."""
        labels = self.labels.get(name)
        return Col(name) in self.numbers and not (labels and labels.levels.dtype == bool)

    def take(self, rows: np.ndarray) -> Table:
        return Table(
            len(rows),
            {key: values[rows] for key, values in self.numbers.items()},
            {name: labels.take(rows) for name, labels in self.labels.items()},
            rows if self.index is None else self.index[rows],
            None if self.frequency is None else self.frequency[rows],
            self.constant,
        )

    def compact(self) -> Table:
        return replace(self, labels={name: col.compact() for name, col in self.labels.items()})

    def place(self, row: int) -> str:
        """A row as its owner would look it up: by line in a file, else by index."""
        if self.frequency is not None:
            return "a row"
        if self.index is None:
            return f"row {row}"
        kind = "line" if getattr(self.index, "name", None) == "line" else "row"
        return f"{kind} {self.index[row]}"


def stack(first: Table, second: Table) -> Table:
    """The rows of both. Labels are sorted afresh, so the order of batches leaves no trace."""
    if first.numbers.keys() != second.numbers.keys():
        raise DataError("The new rows must have the same columns as the fitted ones.")
    frequency = None
    if first.frequency is not None or second.frequency is not None:
        both = [np.ones(t.size) if t.frequency is None else t.frequency for t in (first, second)]
        frequency = np.concatenate(both)
    return Table(
        first.size + second.size,
        {key: np.concatenate([x, second.numbers[key]]) for key, x in first.numbers.items()},
        {name: stack_labels(x, second.labels[name]) for name, x in first.labels.items()},
        None,
        frequency,
        first.constant + second.constant,
    )


def stack_labels(first: Labels, second: Labels) -> Labels:
    places = locate(first.levels, second.levels)
    fresh = second.levels[places < 0]
    places[places < 0] = len(first.levels) + np.arange(len(fresh))
    codes = np.concatenate([first.codes, np.append(places, -1)[second.codes]])
    if not len(fresh):
        return replace(first, codes=codes)
    both = Labels(codes, appended(first.levels, fresh), first.ordered)
    if not first.ordered:
        return both.in_natural_order()
    declared = places.tolist() if second.ordered else []
    return both.with_levels(merged_order(len(both.levels), [range(len(first.levels)), declared]))
