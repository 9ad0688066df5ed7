"""Settle the functions whose meaning depends on the table: statistics, and tests of labels."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Col, Const, Expr, Label, Lookup, Op, call, is_op, walk
from bayes_ladder.model.design.categories import Category, as_label, is_boolean
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.lookups import groups_in, looked_up
from bayes_ladder.spec.formulas.functions import CODINGS, ORDERINGS, is_test, is_text, numeric
from bayes_ladder.tables.labels import meaning
from bayes_ladder.tables.table import Table


class Source(Protocol):
    """What settling asks of a table, wherever it lives. An engine may decline to give `rows`."""

    def is_number(self, column: str) -> bool: ...
    def levels(self, column: str) -> tuple[Any, ...]: ...
    def mean(self, expr: Expr) -> float: ...
    def count(self) -> int: ...
    def rows(self) -> Frame: ...


def needs_table(expr: Expr) -> bool:
    if isinstance(expr, Lookup):
        return bool(expr.args)
    if is_op(expr, *ORDERINGS.values()):
        return any(map(is_text, expr.children))
    return isinstance(expr, Op) and expr.name in _RULES


def fitted(expr: Expr, source: Source) -> Expr:
    if not any(map(needs_table, walk(expr))):
        return expr
    inner = expr.with_children(tuple(fitted(child, source) for child in expr.children))
    return fitted_node(inner, source) or inner


def fitted_node(expr: Expr, source: Source) -> Expr | None:
    """The plain form of a node whose children are settled, or None if it is plain already."""
    if not needs_table(expr):
        return None
    if isinstance(expr, Lookup):
        return _with_new_groups(expr, source.rows())
    assert isinstance(expr, Op)
    return _RULES[expr.name](expr, source)


def category_of(expr: Expr, source: Source) -> Category | None:
    """The category that a term's factor is, or None if it is numeric."""
    if isinstance(expr, Col):
        return None if source.is_number(expr.name) else _column(expr, source)
    if is_test(expr):
        return _outcomes(expr, source)
    if is_op(expr, "as_is"):
        return category_of(expr.children[0], source)
    if not is_op(expr, *CODINGS):
        return None
    inner, *given = expr.children
    if is_op(expr, "category"):
        return _column(inner, source) if isinstance(inner, Col) else _outcomes(inner, source)
    category = category_of(inner, source)
    assert category is not None
    if is_op(expr, "sum_coded"):
        return replace(category, sums_to_zero=True)
    if is_op(expr, "relevel"):
        return category.with_baseline(given[0])
    return category.in_order(_values(given))


def _column(column: Col, source: Source) -> Category:
    return Category(column.name, source.levels(column.name))


def _outcomes(test: Expr, source: Source) -> Category:
    settled = fitted(numeric(test), source)
    return Category(str(settled), (False, True), settled)


def _values(literals: Iterable[Any]) -> list[Any]:
    return [literal.value for literal in literals]


def finite_mean(expr: Expr, source: Source) -> float:
    return _finite(source.mean(expr), expr)


def _finite(statistic: float, expr: Expr) -> float:
    if not math.isfinite(statistic):
        raise DataError(f"{expr} is infinite or undefined in some rows. Correct or remove them.")
    return statistic


def _root_mean_square(expr: Expr, source: Source) -> float:
    """With R's divisor, n − 1."""
    rows = source.count()
    return math.sqrt(finite_mean(expr**2, source) * rows / max(rows - 1, 1))


def _center(expr: Op, source: Source) -> Expr:
    return expr.args[0] - finite_mean(expr.args[0], source)


def _scale(expr: Op, source: Source) -> Expr:
    centred = _center(expr, source)
    if not (spread := _root_mean_square(centred, source)):
        raise DataError(f"{expr} is undefined, because {expr.args[0]} is the same in every row.")
    return centred / spread


def _order_statistic(expr: Op, source: Source) -> Expr:
    values = source.rows().column(expr.args[0])
    return Const(_finite(float(getattr(np, expr.name)(values)), expr.args[0]))


def _ave(expr: Op, source: Source) -> Expr:
    by = tuple(map(str, expr.args[1:]))
    return _with_new_groups(Lookup(str(expr), by, (), (), None, expr.args[:1]), source.rows())


def _with_new_groups(lookup: Lookup, frame: Frame) -> Lookup:
    """Known groups keep their means, and each other group takes that of its rows in `frame`."""
    groups, places = groups_in(lookup, frame.table)
    new = np.flatnonzero(places < 0)
    if not len(new):
        return lookup
    values, count = frame.column(lookup.args[0]), len(groups.levels)
    # About a value of the group's own, so that a constant's mean is exactly that constant.
    origins = values[groups.first_rows()]
    with np.errstate(invalid="ignore"):
        sums = np.bincount(groups.codes, values - origins[groups.codes], count)
        means = (origins + sums / np.bincount(groups.codes, minlength=count))[new]
    _finite(means.sum(), lookup.args[0])
    labels = (*lookup.labels, *groups.levels[new].tolist())
    return replace(lookup, labels=labels, values=(*lookup.values, *means.tolist()))


def with_group_means(table: Table, exprs: Iterable[Expr]) -> Table:
    """New rows with each `ave` as a column, taken over all of them before they are split up."""
    averages = [part for part in walk(*exprs) if isinstance(part, Lookup) and part.args]
    for lookup in dict.fromkeys(reversed(averages)):  # inner ones first
        values = looked_up(_with_new_groups(lookup, Frame(table)), table)
        table = replace(table, numbers=table.numbers | {lookup: values})
    return table


def _as_numeric(expr: Op, source: Source) -> Expr:
    """A category's place among its levels, from 1, as in R; but FALSE and TRUE are 0 and 1."""
    (inner,) = expr.args
    category = None if is_test(inner) else category_of(inner, source)
    if category is None:
        return inner
    if category.test is not None:
        return 1 + category.indicators[1]
    values = range(1, len(category.levels) + 1)
    is_truth = isinstance(inner, Col) and is_boolean(category.levels)
    return _each(f"as.numeric({category.name})", category, category.levels if is_truth else values)


def _each(text: str, category: Category, values: Iterable[Any]) -> Lookup:
    return Lookup(text, (category.name,), category.levels, tuple(map(float, values)))


def _membership(expr: Op, source: Source) -> Expr:
    left, *choices = expr.args
    columns = [side for side in expr.args if isinstance(side, Col)]
    labelled = [column for column in columns if not source.is_number(column.name)]
    if labelled or any(map(is_text, choices)):
        if isinstance(left, Col) and all(isinstance(c, Const | Label) for c in choices):
            return _has_label(_column(left, source), _values(choices))
        if len(labelled) == 2:
            return _same_label(*(_column(column, source) for column in labelled))
        if not is_boolean(source.levels(labelled[0].name)):
            raise DataError(
                f"Column {labelled[0].name!r} holds labels, so it can only be compared with a "
                "label in quotes, or with another column of labels."
            )
    sides = [_as_numeric(Op("", (x,)), source) if x in labelled else numeric(x) for x in expr.args]
    return call("eq" if len(choices) == 1 else "among", *sides)


def _has_label(category: Category, wanted: list[Any]) -> Expr:
    """Any other label is FALSE, even one that the fit has not seen."""
    places = list(map(category.find, wanted))
    if max(places) < 0:
        category.place(wanted[0])  # says which labels there are
    labels = dict.fromkeys(
        as_label(value, category.levels) if place < 0 else category.levels[place]
        for value, place in zip(wanted, places)
    )
    shown = ", ".join(map(repr, labels))
    text = f"{category.name} == {shown}" if len(labels) == 1 else f"{category.name} in [{shown}]"
    # A fitted "1" beside "01" is listed too, or in further rows it would be taken for "01".
    meant = set(map(meaning, labels))
    twins = [level for level in category.levels if level not in labels and meaning(level) in meant]
    values = (1.0,) * len(labels) + (0.0,) * len(twins)
    return Lookup(f"({text})", (category.name,), (*labels, *twins), values, 0.0)


def _same_label(first: Category, second: Category) -> Expr:
    """Both sides are numbered from one list of the labels that either has."""
    extra = [level for level in second.levels if first.find(level) < 0]
    levels = (*first.levels, *extra)
    sides = [
        _each(name, Category(name, levels), range(len(levels)))
        for name in (first.name, second.name)
    ]
    return call("eq", *sides)


def _ordering(expr: Op, source: Source) -> Expr:
    """A comparison with a label goes by the order of the column's levels."""
    column = next(side for side in expr.args if isinstance(side, Col))
    category = _column(column, source)
    edge = category.place(*_values(filter(is_text, expr.args)))
    places = np.arange(len(category.levels))
    sides = [places if side == column else edge for side in expr.args]
    return _each(f"({expr})", category, getattr(operator, expr.name)(*sides))


_RULES: dict[str, Callable[[Op, Source], Expr]] = {
    "center": _center,
    "scale": _scale,
    "mean": lambda expr, source: Const(finite_mean(expr.args[0], source)),
    "root_mean_square": lambda expr, source: Const(_root_mean_square(expr.args[0], source)),
    **dict.fromkeys(("median", "min", "max"), _order_statistic),
    "ave": _ave,
    "as_is": lambda expr, source: expr.args[0],
    "as_numeric": _as_numeric,
    "in": _membership,
    **dict.fromkeys(ORDERINGS.values(), _ordering),
}
