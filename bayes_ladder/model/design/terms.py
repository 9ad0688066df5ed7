"""Settle a formula's terms against a table: categories, contrasts and fitted transformations.

The result is a spec of plain expressions, so new rows are coded exactly as the fitted ones were.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bayes_ladder.errors import DataError, listed
from bayes_ladder.expressions.bases import Basis, StandardColumn
from bayes_ladder.expressions.tree import (
    Const,
    Expr,
    Matrix,
    Term,
    is_op,
    number,
    product,
    total,
    walk,
)
from bayes_ladder.model.design.transforms import (
    Source,
    category_of,
    finite_mean,
    fitted,
    fitted_node,
    needs_table,
)
from bayes_ladder.spec.formulas.functions import BASES, is_test
from bayes_ladder.spec.nodes import Hyper, Param, Variable, variables_in
from bayes_ladder.spec.whole import Observed, Spec

MAX_COLUMNS = 5_000
_ANY_LEVEL = "any"
Columns = list[tuple[str | None, Expr]]


def settle_terms(spec: Spec, source: Source) -> Spec:
    observed = [_with_response(item, source) for item in spec.observed]
    if observed != list(spec.observed):
        spec = Spec(*observed, *spec.derived)
    parts = [part for used in spec.distributions for part in walk(*used.args)]
    products = [part.children for part in parts if is_op(part, "matmul")]
    spanned: dict[str, set[Any]] = {}
    written = dict.fromkeys(left for left, _ in products if isinstance(left, Term))
    terms = {term: _code(term, source, spanned) for term in written}
    if products:
        spec = _multiplied(spec, tuple(products), tuple(terms.items()))
    if any(map(needs_table, parts)):
        spec = spec.revised(lambda variable: variable, _settler(source))
    return spec


def _settler(source: Source) -> Callable[[Expr], Expr | None]:
    @functools.cache
    def settled(basis: Basis) -> Basis:
        return replace(basis, columns=tuple(fitted(column, source) for column in basis.columns))

    def rule(expr: Expr) -> Expr | None:
        if isinstance(expr, StandardColumn):
            return replace(expr, basis=settled(expr.basis))
        return fitted_node(expr, source)

    return rule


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
        lengths = map(len, shapes[param.name]) if param.name in shapes else param.lengths
        widths[param.correlation] += math.prod(lengths)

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


def _with_response(item: Observed, source: Source) -> Observed:
    """With its response settled, and the groups of new rows known to its dropped columns."""
    aliases = tuple(
        replace(
            alias,
            column=fitted(alias.column, source),
            parts=tuple(fitted(part, source) for part in alias.parts),
        )
        for alias in item.aliases
    )
    return replace(item, column=_response(item.response, source), aliases=aliases)


def _response(response: Expr, source: Source) -> Expr:
    category = None if is_test(response) else category_of(response, source)
    if category is None:
        return fitted(response, source)
    if len(category.levels) != 2:
        raise DataError(
            f"Column {category.name!r} must hold 0 and 1, or exactly two labels, but it has "
            f"{listed(category.levels)}. Recode it as 0 and 1."
        )
    return category.indicators[1]


def _polynomials(x: Expr, degree: int, source: Source) -> Columns:
    """Orthonormal polynomials as R's poly() gives them, by the three-term recurrence."""
    x = x - finite_mean(x, source)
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


def _code(term: Term, source: Source, spanned: dict[str, set[Any]]) -> Expr:
    """The columns of a term that earlier terms of its block do not already span."""
    done = spanned.setdefault(term.block, {(frozenset(), frozenset())} if term.intercept else set())
    categories = {f: found for f in term.args if (found := category_of(f, source))}
    numeric = {f: _numeric_columns(f, source) for f in term.args if f not in categories}
    choices: list[Any] = []
    for piece in _pieces(term, list(categories), done):
        coded = numeric | {f: categories[f].columns(full) for f, full in piece.items()}
        parts = [coded.get(f, [(_ANY_LEVEL, None)]) for f in term.args]
        if len(choices) + math.prod(map(len, parts)) > MAX_COLUMNS:
            raise DataError(
                f"The term {term} has over {MAX_COLUMNS:,} columns. A category with so many "
                "levels belongs in a group term, such as (1 | g)."
            )
        choices += itertools.product(*parts)
    exprs = [product(expr for _, expr in choice if expr is not None) for choice in choices]
    if all(label is None for label, _ in choices[0]):
        return exprs[0]
    return Matrix(tuple(exprs), _labels(choices))


def _labels(choices: list[Any]) -> tuple[str, ...]:
    """The factors that a column does not involve are shown only if two labels would be alike."""
    shown = [[(label, expr) for label, expr in choice if label is not None] for choice in choices]
    short = tuple(", ".join(label for label, expr in row if expr is not None) for row in shown)
    if len(set(short)) == len(short):
        return short
    return tuple(", ".join(label for label, _ in row) for row in shown)


def _pieces(term: Term, categories: list[Expr], done: set[Any]) -> list[dict[Expr, bool]]:
    """Products of categories that complete the span, each with whether it keeps its baseline."""
    numeric = frozenset(Counter(f for f in term.args if f not in categories).items())
    pieces: list[dict[Expr, bool]] = []
    for size in range(len(categories) + 1):
        for subset in itertools.combinations(categories, size):
            if (numeric, frozenset(subset)) not in done:
                done.add((numeric, frozenset(subset)))
                _absorb(pieces, dict.fromkeys(subset, False))
    # The same term under another name leaves none; its columns are later dropped as redundant.
    return pieces or [dict.fromkeys(categories, False)]


def _absorb(pieces: list[dict[Expr, bool]], new: dict[Expr, bool]) -> None:
    """A piece, with the same piece times a factor's contrasts, is that factor in full."""
    for old in pieces:
        extra = [factor for factor in new if factor not in old]
        if len(extra) == 1 and not new[extra[0]] and old.items() <= new.items():
            pieces.remove(old)
            return _absorb(pieces, new | {extra[0]: True})
    return pieces.append(new)


def _numeric_columns(factor: Expr, source: Source) -> Columns:
    if not is_op(factor, *BASES):
        return [(None, fitted(factor, source))]
    x, degree = fitted(factor.children[0], source), int(number(factor.children[1]) or 1)
    if is_op(factor, "poly"):
        return _polynomials(x, degree, source)
    return [(str(power), x**power if power > 1 else x) for power in range(1, degree + 1)]
