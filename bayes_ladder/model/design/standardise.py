"""Put a formula in standard coordinates, so that its answer does not depend on its spelling.

Gram–Schmidt replaces each column by the part of it that earlier columns do not explain. Two
spellings of one model then differ by a rotation and by units, which the default priors do not see.
The map has determinant one, so densities and REML's evidence need no correction. A variable whose
prior the user chose keeps its meaning.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtpqrt

from bayes_ladder.expressions.bases import Basis, StandardColumn
from bayes_ladder.expressions.tree import Const, Expr, Matrix, is_op
from bayes_ladder.model.design.default_priors import Scales, correlated_params, has_default_spread
from bayes_ladder.model.frames import Frame
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.spec.algebra import Element, element
from bayes_ladder.spec.nodes import Variable
from bayes_ladder.spec.whole import Spec

Design = dict[Element, Expr]
_ONE = Const(1.0)
# A column that keeps less of its length than this is a combination of the others.
_ROUNDING = 1e-13
# Leaving out so small a part of a column costs only that much orthogonality.
_NEGLIGIBLE = 1e-10


def standardise(spec: Spec, scales: Scales) -> Spec:
    """The spec with standard columns in its linear predictor."""
    design = dict(_typed_columns(scales.link.predictor))
    bases = [_coefficient_basis(spec, design, scales), *_effect_bases(spec, design, scales)]
    columns = {
        member: StandardColumn((basis.columns[place],), basis, place)
        for basis in filter(None, bases)
        for place, member in enumerate(basis.members)
        if any(row[place] for row in basis.mixing[:place])
    }
    return spec.revised(lambda x: x, lambda x: _swapped(x, columns)) if columns else spec


def with_last(spec: Spec, basis: Basis, place: int, frame: Frame) -> Spec:
    """The same likelihood with one member of `basis` orthogonalised last, so that its variable is
    the user's own. Priors are not carried over."""
    mixing, size = np.array(basis.mixing), len(basis.members)
    order = [*range(place), *range(place + 1, size), place]
    typed = np.linalg.qr(frame.data(basis).T, mode="r") @ np.linalg.inv(mixing)
    triangle = np.linalg.qr(typed[:, order], mode="r")
    mixing[np.ix_(order, order)] = solve_triangular(
        triangle / np.diag(triangle)[:, None], np.eye(size), unit_diagonal=True
    )
    fresh = replace(basis, mixing=tuple(map(tuple, mixing.tolist())))
    # Even the constant's column now varies by row, so each depends on all the typed ones.
    columns = {x: StandardColumn(basis.columns, fresh, at) for at, x in enumerate(basis.members)}

    def term(expr: Expr) -> Expr:
        is_intercept = isinstance(expr, Variable) and (expr.name, 0) in columns
        return columns[expr.name, 0] * expr if is_intercept else expr  # type: ignore[attr-defined]

    def swap(expr: Expr) -> Expr | None:
        if is_op(expr, "add"):
            return expr.with_children(tuple(map(term, expr.children)))
        return _swapped(expr, columns)

    return spec.revised(lambda variable: variable, swap)


def _swapped(expr: Expr, columns: Mapping[tuple[str, int], Expr]) -> Expr | None:
    """A formula's term with those of its columns that are in `columns` replaced."""
    found = _product(expr)
    if found is None:
        return None
    variable, typed = found
    standard = tuple(columns.get((variable.name, at), x) for at, x in enumerate(typed))
    left = expr.children[0]
    left = replace(left, args=standard) if isinstance(left, Matrix) else standard[0]
    return expr.with_children((left, variable))


def _product(expr: Expr) -> tuple[Variable, tuple[Expr, ...]] | None:
    """The variable and the columns of one of a formula's terms."""
    if not (is_op(expr, "mul") or is_op(expr, "matmul")) or len(expr.children) != 2:
        return None
    left, right = expr.children
    if not isinstance(right, Variable):
        return None
    return right, left.args if isinstance(left, Matrix) else (left,)


def _typed_columns(predictor: Expr) -> Iterator[tuple[Element, Expr]]:
    for part in predictor.children if is_op(predictor, "add") else (predictor,):
        if isinstance(part, Variable):
            yield element(part), _ONE
        elif found := _product(part):
            yield from ((element(found[0], at), column) for at, column in enumerate(found[1]))


def _coefficient_basis(spec: Spec, design: Design, scales: Scales) -> Basis | None:
    """The constant comes first, then default priors, flat priors and the user's own."""

    def rank(part: Element) -> int:
        prior = spec.variables[part.name].prior
        is_flat = not prior.family.proper and spec.supports[part.name] == REAL
        return 0 if prior.is_default else 1 if is_flat else 2

    parts = [part for part in design if not part.by]
    parts.sort(key=lambda part: (design[part] != _ONE, rank(part)))
    movable = np.array([rank(part) < 2 for part in parts])
    if len(parts) < 2 or not movable.any():
        return None
    # An intercept with the user's prior still centres the others' priors, but does not move.
    explaining = movable | (np.arange(len(parts)) == 0) & (design[parts[0]] == _ONE)
    return _basis(parts, design, scales, explaining, movable)


def _effect_bases(spec: Spec, design: Design, scales: Scales) -> Iterator[Basis | None]:
    """A correlated block has the same span in any coordinates. If only slopes' spreads have the
    user's priors, the slopes can still be centred."""
    for correlation, params in correlated_params(spec).items():
        parts = [part for part in design if part.name in {param.name for param in params}]
        movable = np.array([has_default_spread(spec.variables[part.name]) for part in parts])
        if not movable.all():
            movable &= [design[part] == _ONE for part in parts]
        if correlation.prior.is_default and movable.any():
            yield _basis(parts, design, scales, movable, movable)


def _basis(
    parts: list[Element],
    design: Design,
    scales: Scales,
    explaining: np.ndarray,
    movable: np.ndarray,
) -> Basis | None:
    """Each column less its projection on the `explaining` ones before it, which come first.

    Only `movable` variables take up the difference. None if those columns are collinear.
    """
    columns = tuple(design[part] for part in parts)
    triangle = _triangle(columns, scales)
    lengths, kept = np.linalg.norm(triangle, axis=0), np.abs(np.diag(triangle))
    if (kept <= _ROUNDING * lengths)[explaining].any():
        return None
    identity = np.eye(len(parts))
    loadings = identity.copy()
    loadings[explaining] = triangle[explaining] / np.diag(triangle)[explaining, None]
    mixing = solve_triangular(loadings, identity, unit_diagonal=True)
    matters = np.abs(mixing) * lengths[:, None] > _NEGLIGIBLE * kept
    mixing = np.where(matters & movable[:, None], mixing, identity)
    members = tuple((part.name, part.index) for part in parts)
    return Basis(members, columns, tuple(map(tuple, mixing.tolist())))


def _triangle(columns: tuple[Expr, ...], scales: Scales) -> np.ndarray:
    """R of the weighted columns' QR decomposition."""
    triangle, weights = np.zeros((len(columns),) * 2), scales.row_weights
    for rows, piece in scales.frame.pieces(columns):
        if weights is not None:
            piece *= np.sqrt(weights[rows])
        # LAPACK's update of a triangle by further rows.
        triangle = dtpqrt(0, min(len(columns), 8), triangle, piece.T, overwrite_b=True)[0]
    return triangle
