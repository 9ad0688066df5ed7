"""A tensor as one expression that holds for all of its cells.

The leaves say which element of a variable or an array each cell reads. Indexing, broadcasting and
reshaping only move those positions, so every spelling of a group's effect ends in the same form.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.expressions.tree import Const, Expr, is_op, number, product, total, walk

ZERO, ONE = Const(0.0), Const(1.0)


class Unreadable(Exception):
    """Says what could not be read, as the rest of a sentence about a variable."""


@dataclass(frozen=True, eq=False)
class Source:
    """A random variable, or with `values` an array of data, which may have no name.

    `dims` are for one that takes the place of a variable, and count if it has none in the model.
    """

    name: str | None
    shape: tuple[int, ...]
    values: np.ndarray | None = None
    is_positive: bool = False
    dims: tuple[str | None, ...] = ()

    def whole(self) -> "Cells":
        return Cells(self.shape, pick(self, positions_in(self.shape)))


class Pick(Expr):
    """For each cell, the element of `source` at a flat position. `positions` broadcasts."""

    def __init__(self, source: Source, positions: np.ndarray) -> None:
        self.source, self.positions = source, positions

    def __str__(self) -> str:
        return self.source.name or "data"


class Cells(NamedTuple):
    shape: tuple[int, ...]
    expr: Expr

    def taken(self, positions: np.ndarray) -> "Cells":
        """The cells at these flat positions, in their shape."""

        def moved(expr: Expr) -> Expr:
            if isinstance(expr, Pick) and expr.positions.ndim:
                spread = np.broadcast_to(expr.positions, self.shape)
                return pick(expr.source, np.asarray(spread[index]))
            parts = tuple(map(moved, expr.children))
            if is_op(expr, "add", "mul"):
                return added(parts) if is_op(expr, "add") else multiplied(parts)
            return expr.with_children(parts)

        index = np.unravel_index(positions, self.shape) if self.shape else ()
        return Cells(positions.shape, moved(self.expr))

    def along(self, axis: int) -> Iterator["Cells"]:
        return map(self.taken, map(np.asarray, np.moveaxis(positions_in(self.shape), axis, 0)))


def positions_in(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def pick(source: Source, positions: np.ndarray) -> Expr:
    if not positions.size:
        raise Unreadable("uses an empty array")
    first = positions.flat[0]
    is_single = bool((positions == first).all())
    if source.values is not None and (is_single or source.name is None):
        values = source.values.ravel()[positions]
        if (values == values.flat[0]).all():
            return Const(float(values.flat[0]))
    return Pick(source, np.asarray(first) if is_single else positions)


def known(values: Any, name: str | None = None) -> Cells:
    array = np.asarray(values, float)
    return Source(name, array.shape, array).whole()


def operands(expr: Expr, name: str) -> list[Expr]:
    """The terms of a sum or the factors of a product, however they are bracketed."""
    return (
        [x for arg in expr.children for x in operands(arg, name)] if is_op(expr, name) else [expr]
    )


def added(parts: Iterable[Expr]) -> Expr:
    return total(term for part in parts for term in operands(part, "add") if term != ZERO)


def multiplied(parts: Iterable[Expr]) -> Expr:
    factors = [part for part in parts if part != ONE]
    return ZERO if ZERO in factors else product(factors)


def random_picks(*exprs: Expr) -> list[Pick]:
    return [x for x in walk(*exprs) if isinstance(x, Pick) and x.source.values is None]


def is_positive(expr: Expr) -> bool:
    """Whether its form shows that it is above zero."""
    if isinstance(expr, Pick):
        values = expr.source.values
        return expr.source.is_positive if values is None else bool((values > 0).all())
    if is_op(expr, "add", "mul", "div", "sqrt"):
        return all(map(is_positive, expr.children))
    if is_op(expr, "pow"):
        return is_positive(expr.children[0])
    return is_op(expr, "exp", "invlogit", "softplus") or (number(expr) or 0) > 0
