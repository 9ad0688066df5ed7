"""Settle a formula's terms against a table: categories, contrasts and fitted transformations.

The result is a spec of plain expressions, so new rows are coded exactly as the fitted ones were.
"""

import functools
import itertools
import math
from collections import Counter
from dataclasses import replace
from typing import Any, Protocol

from bayes_ladder.errors import DataError, listed
from bayes_ladder.spec.expressions import (
    Col,
    Const,
    Expr,
    Is,
    Matrix,
    Term,
    is_op,
    number,
    product,
    total,
    walk,
)
from bayes_ladder.spec.nodes import Hyper, Observed, Param, Spec, Variable, variables_in

MAX_COLUMNS = 5_000
Columns = list[tuple[str | None, Expr]]


class Source(Protocol):
    """What settling asks of a table, wherever it lives."""

    def is_number(self, column: str) -> bool: ...
    def levels(self, column: str) -> tuple[Any, ...]: ...
    def mean(self, expr: Expr) -> float: ...
    def count(self) -> int: ...


def settle_terms(spec: Spec, source: Source) -> Spec:
    parts = [part for used in spec.distributions for part in walk(*used.args)]
    products = [part.children for part in parts if is_op(part, "matmul")]
    observed = [_response(item, source) for item in spec.observed]
    if observed != list(spec.observed):
        spec = Spec(*observed)
    spanned: dict[str, set[Any]] = {}
    terms = {left: _code(left, source, spanned) for left, _ in products if isinstance(left, Term)}
    if products:
        spec = _multiplied(spec, tuple(products), tuple(terms.items()))
    if any(is_op(part, "center") or is_op(part, "scale") for part in parts):
        return spec.revised(lambda variable: variable, lambda expr: _standardise(expr, source))
    return spec


@functools.lru_cache(maxsize=16)
def _multiplied(
    spec: Spec, products: tuple[tuple[Expr, ...], ...], coded: tuple[tuple[Expr, Expr], ...]
) -> Spec:
    """Put each term's columns in its place, and shape the variables that they multiply."""
    terms = dict(coded)
    shapes: dict[str, Any] = {}
    for left, right in products:
        matrix = terms.get(left, left)
        if isinstance(matrix, Matrix) and isinstance(right, Variable):
            if right.lengths in ((), (len(matrix.labels),)) and len(set(matrix.labels)) == len(
                matrix.labels
            ):
                shapes[right.name] = (matrix.labels,)
            if isinstance(left, Term):  # each column of a group term has its own spread
                shapes |= {
                    v.name: (matrix.labels,)
                    for v in variables_in(*right.prior.args)
                    if v.name == f"{right.name}_sigma"
                }
    widths: Counter[Expr | None] = Counter()
    for param in spec.params:
        widths[param.correlation] += len(shapes.get(param.name, [[0]])[0])

    def reshape(variable: Any) -> Expr:
        variable = replace(variable, shape=shapes.get(variable.name, variable.shape))
        if isinstance(variable, Param) and isinstance(variable.correlation, Hyper):
            alone = widths[spec.variables[variable.name].correlation] == 1  # type: ignore[attr-defined]
            return replace(variable, correlation=None) if alone else variable
        return variable

    def multiply(expr: Expr) -> Expr | None:
        if not (is_op(expr, "matmul") and isinstance(expr.children[0], Term)):
            return None
        columns, right = terms[expr.children[0]], expr.children[1]
        if not isinstance(columns, Matrix):
            return columns * right
        return total(columns.args) * right if isinstance(right, Const) else columns @ right

    return spec.revised(reshape, multiply)


def _response(item: Observed, source: Source) -> Observed:
    if isinstance(item.column, str) and not source.is_number(item.column):
        levels = source.levels(item.column)
        if len(levels) != 2:
            raise DataError(
                f"Column {item.column!r} must hold 0 and 1, or exactly two labels, but it has "
                f"{listed(levels)}. Recode it as 0 and 1."
            )
        return Observed(Is(item.column, levels[1], levels), item.likelihood)
    settled = _fitted(item.response, source)
    return item if settled == item.response else Observed(settled, item.likelihood)


def _fitted(expr: Expr, source: Source) -> Expr:
    inner = expr.with_children(tuple(_fitted(child, source) for child in expr.children))
    return _standardise(inner, source) or inner


def _standardise(expr: Expr, source: Source) -> Expr | None:
    if not (is_op(expr, "center") or is_op(expr, "scale")):
        return None
    centred = expr.children[0] - _finite_mean(expr.children[0], source)
    if is_op(expr, "center"):
        return centred
    rows = source.count()
    variance = source.mean(centred**2) * rows / max(rows - 1, 1)
    if not variance:
        raise DataError(
            f"{expr} is undefined, because {expr.children[0]} is the same in every row."
        )
    return centred / math.sqrt(variance)


def _finite_mean(expr: Expr, source: Source) -> float:
    mean = source.mean(expr)
    if not math.isfinite(mean):
        raise DataError(f"{expr} is infinite or undefined in some rows. Correct or remove them.")
    return mean


def _polynomials(x: Expr, degree: int, source: Source) -> Columns:
    """Orthonormal polynomials as R's poly() gives them, by the three-term recurrence."""
    x = x - _finite_mean(x, source)
    rows, spread = source.count(), source.mean(x**2)
    before: Expr = Const(0.0)
    current: Expr = Const(1.0)
    norms, columns = [1.0, 1.0], []
    for power in range(1, degree + 1):
        centre = source.mean(x * current**2) / norms[-1]
        before, current = current, (x - centre) * current - norms[-1] / norms[-2] * before
        norms.append(source.mean(current**2))
        if not norms[-1] > 1e-16 * spread * norms[-2]:
            raise DataError(
                f"poly() of degree {degree} needs over {degree} distinct values. Lower it."
            )
        columns.append((str(power), current / math.sqrt(norms[-1] * rows)))
    return columns  # type: ignore[return-value]


def _category(factor: Expr, source: Source) -> str | None:
    if is_op(factor, "category"):
        return str(factor.children[0])
    return factor.name if isinstance(factor, Col) and not source.is_number(factor.name) else None


def _code(term: Term, source: Source, spanned: dict[str, set[Any]]) -> Expr:
    """The columns of a term that earlier terms of its block do not already span."""
    done = spanned.setdefault(term.block, {(frozenset(), frozenset())} if term.intercept else set())
    categories = [factor for factor in term.args if _category(factor, source)]
    numeric = frozenset(term.args) - set(categories)
    pieces: list[dict[Expr, bool]] = []  # each maps a factor to whether it keeps its baseline
    for size in range(len(categories) + 1):
        for subset in itertools.combinations(categories, size):
            if (numeric, frozenset(subset)) not in done:
                done.add((numeric, frozenset(subset)))
                _absorb(pieces, dict.fromkeys(subset, False))
    if not pieces:
        raise DataError(f"The term {term} adds nothing to the terms before it. Remove it.")
    columns: Columns = []
    for piece in pieces:
        parts = [_factor(f, piece.get(f), source) for f in term.args if f in piece or f in numeric]
        if len(columns) + math.prod(map(len, parts)) > MAX_COLUMNS:
            raise DataError(
                f"The term {term} has over {MAX_COLUMNS:,} columns. A category with so many "
                "levels belongs in a group term, such as (1 | g)."
            )
        for choice in itertools.product(*parts):
            labels, exprs = zip(*choice)
            named = [label for label in labels if label is not None]
            columns.append((", ".join(named) if named else None, product(exprs)))
    if len(columns) == 1 and columns[0][0] is None:
        return columns[0][1]
    return Matrix(tuple(expr for _, expr in columns), tuple(str(label) for label, _ in columns))


def _absorb(pieces: list[dict[Expr, bool]], new: dict[Expr, bool]) -> None:
    """A piece, with the same piece times a factor's contrasts, is that factor in full."""
    for old in pieces:
        extra = [factor for factor in new if factor not in old]
        if len(extra) == 1 and not new[extra[0]] and old.items() <= new.items():
            pieces.remove(old)
            return _absorb(pieces, new | {extra[0]: True})
    return pieces.append(new)


def _factor(factor: Expr, full: bool | None, source: Source) -> Columns:
    column = _category(factor, source)
    if column is not None:
        levels = source.levels(column)
        if len(levels) < 2:
            raise DataError(
                f"Column {column!r} has one level, {levels[0]!r}, so its effect cannot be "
                "estimated. Remove it from the formula."
            )
        return [(str(level), Is(column, level, levels)) for level in levels[0 if full else 1 :]]
    if is_op(factor, "poly"):
        x, degree = factor.children
        return _polynomials(_fitted(x, source), int(number(degree) or 1), source)
    return [(None, _fitted(factor, source))]
