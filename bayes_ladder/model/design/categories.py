"""A category's levels, and the columns that code them."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayes_ladder.errors import DataError, listed, nearest
from bayes_ladder.expressions.tree import Expr, Is, number
from bayes_ladder.tables.labels import locate


@dataclass(frozen=True)
class Category:
    """The first level is the baseline. `name` is a column's, unless the levels are the outcomes of
    a `test`."""

    name: str
    levels: tuple[Any, ...]
    test: Expr | None = None
    sums_to_zero: bool = False

    @property
    def indicators(self) -> list[Expr]:
        if self.test is not None:
            return [self.test if level else 1 - self.test for level in self.levels]
        return [Is(self.name, level, self.levels) for level in self.levels]

    def columns(self, full: bool) -> list[tuple[str | None, Expr]]:
        """Labelled columns: one for each level if `full`, and else the contrasts."""
        if len(self.levels) < 2:
            raise DataError(
                f"Column {self.name!r} has one level, {self.levels[0]!r}, so its effect cannot be "
                "estimated. Remove it from the formula."
            )
        named: list[tuple[str | None, Expr]] = list(zip(map(str, self.levels), self.indicators))
        if full:
            return named
        if self.sums_to_zero:
            return [(label, indicator - named[-1][1]) for label, indicator in named[:-1]]
        return named[1:]

    def find(self, label: Any) -> int:
        """The place of the level that a formula's text, number or truth value means, or -1."""
        label = as_label(label, self.levels)
        return int(locate(pd.Index(self.levels, tupleize_cols=False), pd.Index([label]))[0])

    def place(self, label: Any) -> int:
        if (found := self.find(label)) < 0:
            raise DataError(
                f"Column {self.name!r} has no level {label!r}. The nearest are "
                f"{nearest(label, self.levels[:2000])}."
            )
        return found

    def with_baseline(self, ref: Any) -> "Category":
        """As in R, a number is a place among the levels, from 1."""
        position = number(ref)
        if position is not None and position not in range(1, len(self.levels) + 1):
            raise DataError(
                f"A number as the baseline of {self.name!r} is a place from 1 to "
                f'{len(self.levels)}. For a label, use quotes: ref="{position:.15g}".'
            )
        first = self.place(ref.value) if position is None else int(position) - 1
        others = self.levels[:first] + self.levels[first + 1 :]
        return replace(self, levels=(self.levels[first], *others))

    def in_order(self, labels: list[Any]) -> "Category":
        places = dict.fromkeys(place for place in map(self.find, labels) if place >= 0)
        if left_out := [level for at, level in enumerate(self.levels) if at not in places]:
            raise DataError(
                f"Column {self.name!r} also holds {listed(left_out)}. Add that to levels=, or "
                "remove those rows."
            )
        return replace(self, levels=tuple(self.levels[place] for place in places))


def is_boolean(levels: tuple[Any, ...]) -> bool:
    return all(isinstance(level, bool) for level in levels)


def as_label(value: Any, levels: tuple[Any, ...]) -> Any:
    """A formula's value in the kind of `levels`, by R's rules: TRUE equals both 1 and "TRUE"."""
    if is_boolean(levels):
        return {0: False, 1: True, "FALSE": False, "TRUE": True}.get(value, value)
    if isinstance(value, bool):
        spelt = [level for level in levels if str(level).lower() == str(value).lower()]
        return spelt[0] if spelt else int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
