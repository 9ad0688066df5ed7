"""Write the elements of a spec's arrays, and put them together again where they make a whole."""

import numpy as np

from bayes_ladder.bridge.cells import ONE, ZERO, added, operands
from bayes_ladder.expressions.tree import Const, Expr, Matrix, as_expr, is_op, number, product
from bayes_ladder.spec.algebra import is_known


def element_of(array: Expr, lengths: tuple[int, ...], index: tuple[int, ...]) -> Expr:
    """A spec has no indexing, so this is a product with a unit vector for each axis."""
    for length, place in zip(lengths[::-1], index[::-1]):
        array = array @ Const(tuple(float(k == place) for k in range(length)))
    return array


def array_of(items: list[Expr], lengths: tuple[int, ...]) -> Expr:
    """An expression that broadcasts to `lengths`, with these elements."""
    if len(set(items)) == 1:
        return items[0]
    if all(number(item) is not None for item in items):
        return as_expr(np.reshape([number(item) for item in items], lengths))
    units = [_as_element(item) for item in items]
    last = lengths[-1]
    if units[0] and units == [(units[0][0], k % last, last) for k in range(len(items))]:
        return units[0][0]
    return _stacked(items, lengths)


def _stacked(items: list[Expr], lengths: tuple[int, ...]) -> Expr:
    if not lengths:
        return items[0]
    parts = tuple(_stacked(items[k :: lengths[-1]], lengths[:-1]) for k in range(lengths[-1]))
    return Matrix(parts, tuple(map(str, parts)))


def _as_element(expr: Expr) -> tuple[Expr, int, int] | None:
    """The vector that `expr` is an element of, its place there, and the vector's length."""
    if is_op(expr, "matmul") and isinstance(unit := expr.children[1], Const):
        length = len(unit.value)
        if unit.value.count(0) == length - 1 and 1 in unit.value:
            return expr.children[0], unit.value.index(1), length
    return None


def with_matrices(terms: list[Expr]) -> Expr:
    """A sum in which the elements of one vector, each times data, are one matrix product."""
    vectors: dict[Expr, list[Expr]] = {}
    others = []
    for term in terms:
        factors = operands(term, "mul")
        unknown = [factor for factor in factors if not is_known(factor)]
        if len(unknown) == 1 and (unit := _as_element(unknown[0])):
            vector, place, length = unit
            weights = vectors.setdefault(vector, [ZERO] * length)
            weights[place] = added([weights[place], product(filter(is_known, factors))])
        else:
            others.append(term)
    return added([*others, *(_weighted(*pair) for pair in vectors.items())])


def _weighted(vector: Expr, weights: list[Expr]) -> Expr:
    if set(weights) <= {ZERO, ONE}:
        return vector @ as_expr([number(weight) for weight in weights])
    # A product names the vector's elements after the matrix's columns, so those take its coords.
    (axis,) = getattr(vector, "shape", None) or (len(weights),)
    return (
        Matrix(tuple(weights), axis if isinstance(axis, tuple) else tuple(map(str, weights)))
        @ vector
    )
