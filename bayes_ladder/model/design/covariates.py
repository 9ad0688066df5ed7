"""What a design's columns are for each group, and how they change along one of its effects.

Everything is read from the columns' values, so it does not matter how a term was spelt.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayes_ladder.expressions.bases import Basis, StandardColumn
from bayes_ladder.expressions.tree import Col, Const, Expr, Is, Op, is_op, product, walk
from bayes_ladder.model.frames import By, Frame
from bayes_ladder.model.needs import needs_of
from bayes_ladder.spec.algebra import content, fold, operation

# Values that differ by less than this share of their range are the same.
_SAME = 1e-8
_GLANCE = 2_000


def factors_of(expr: Expr) -> list[Expr]:
    """What a product multiplies, as the user typed it."""
    if isinstance(expr, StandardColumn):
        return factors_of(expr.args[0])
    if is_op(expr, "mul"):
        return [factor for child in expr.children for factor in factors_of(child)]
    return [] if expr == Const(1.0) else [expr]


def sources_of(expr: Expr) -> frozenset[str]:
    return frozenset(needs_of([expr]).names)


def by_source(column: Expr) -> dict[frozenset[str], Expr]:
    """A column as one factor for each of the table's columns that it comes from."""
    parts: dict[frozenset[str], list[Expr]] = {}
    for factor in filter(content, factors_of(column)):
        parts.setdefault(sources_of(factor), []).append(factor)
    return {source: product(factors) for source, factors in parts.items()}


class Covariates:
    """Columns at each level of `by`: its own value of whatever is constant within levels, and the
    table's mean of the rest. Results are numbers, or arrays by level."""

    def __init__(self, rows: Frame, by: By, levels: Frame) -> None:
        self.rows, self.by, self.levels = rows, by, levels
        self._own: dict[Expr, np.ndarray | None] = {}
        self._mixed: dict[Expr, bool] = {}

    def has(self, expr: Expr) -> bool:
        """Whether the rows can give its values; a table reduced in an engine keeps only some."""
        if expr in self.rows.table.numbers:
            return True
        return not isinstance(expr, Col) and all(map(self.has, expr.children))

    def factors(self, column: Expr) -> list[Expr]:
        factors = factors_of(column)
        return factors if all(map(self.has, factors)) else [column]

    def own(self, expr: Expr) -> np.ndarray | None:
        """Each level's value, if all of its rows agree."""
        if expr not in self._own:
            self._own[expr] = None
            if self.by and content(expr) and self.has(expr):
                values, codes = self.rows.column(expr), self.rows.codes[self.by]
                own, limit = np.array(self.levels.column(expr)), _SAME * np.ptp(values)
                own[codes] = values
                stretches = (slice(_GLANCE), slice(None))
                if all(np.abs(values[at] - own[codes[at]]).max() <= limit for at in stretches):
                    self._own[expr] = np.where(np.isfinite(own), own, self.rows.mean(expr))
        return self._own[expr]

    def _has_own_part(self, expr: Expr) -> bool:
        if expr not in self._mixed:
            inside = isinstance(expr, Op) and any(map(self._has_own_part, expr.children))
            self._mixed[expr] = inside or self.own(expr) is not None
        return self._mixed[expr]

    def typical(self, expr: Expr) -> Any:
        if (own := self.own(expr)) is not None:
            return own
        if not self._has_own_part(expr) or not all(map(self.has, expr.children)):
            return self.rows.mean(expr)
        if not is_op(expr, "mul"):
            return operation(expr.name)(*map(self.typical, expr.children))  # type: ignore[attr-defined]
        mixed = [factor for factor in self.factors(expr) if self._has_own_part(factor)]
        rest = product(factor for factor in self.factors(expr) if factor not in mixed)
        return math.prod(map(self.typical, mixed), start=self.rows.mean(rest))

    def weigher(self, moves: Sequence[Move] = ()) -> Callable[[Expr], Any]:
        """For any column, its typical value or, with `moves`, how it changes along them."""
        unit = math.prod(move.step for move in moves)
        typed: dict[Basis, np.ndarray] = {}

        def plain(column: Expr) -> Any:
            factors, weight = self.factors(column), 1.0
            for move in moves:
                moved = [factor for factor in factors if move.affects(factor)]
                weight = weight * (move.change(product(moved)) if moved else float(move.is_cell))
                factors = [factor for factor in factors if factor not in moved]
            return weight * self.typical(product(factors) if moves else column)

        def weigh(column: Expr) -> Any:
            inner = [part for part in walk(column) if isinstance(part, StandardColumn)]
            if not inner:
                return plain(column)
            (standard,) = inner
            basis = standard.basis
            if basis not in typed:
                typed[basis] = np.array(np.broadcast_arrays(*map(plain, basis.columns)))
            value = np.array([row[standard.place] for row in basis.mixing]) @ typed[basis]
            size = np.abs(self.rows.data(standard)[:_GLANCE]).max()
            return np.where(np.abs(value) * unit < _SAME * size, 0.0, value)[()]

        return weigh


class Move:
    """A unit change in `column`, one of several `rivals` that code the same source.

    If the rivals are a category's cells, the move is to that cell. Otherwise it is a difference:
    from the baseline, or a derivative.
    """

    def __init__(self, covariates: Covariates, column: Expr, rivals: Sequence[Expr]) -> None:
        self.covariates, self.rows, self.column = covariates, covariates.rows, column
        self.source, self.place = sources_of(column), list(rivals).index(column)
        self.design = np.column_stack([self.rows.column(rival) for rival in rivals])
        self.is_category = self._is_step(column)
        self.is_cell = self.is_category and bool((self.design.sum(axis=1) == 1).all())
        self.is_between_groups = covariates.own(column) is not None
        self.step = float(self.design[:, self.place].std()) or 1.0
        self._exact: dict[Expr, float | None] = {}

    def _is_step(self, expr: Expr) -> bool:
        values = self.rows.column(expr)
        return bool((values * values == np.abs(values)).all())

    def _regression(self, expr: Expr, within: bool) -> tuple[float, bool]:
        """The coefficient of `column` in a regression on the rivals, and whether it is exact."""
        both = np.column_stack([self.design, self.rows.column(expr)])
        if within:
            codes = self.rows.codes[self.covariates.by]
            sizes = np.maximum(np.bincount(codes), 1)
            both -= np.column_stack([np.bincount(codes, x) / sizes for x in both.T])[codes]
        elif not self.is_cell:
            both -= np.average(both, axis=0, weights=self.rows.frequency)
        both *= 1.0 if self.rows.frequency is None else np.sqrt(self.rows.frequency)[:, None]
        lengths = np.linalg.norm(both, axis=0) + 1e-300
        both /= lengths
        found = np.linalg.lstsq(both[:, :-1], both[:, -1])[0]
        is_exact = np.linalg.norm(both[:, :-1] @ found - both[:, -1]) < 1e-6
        slope = float(found[self.place] * lengths[-1] / lengths[self.place])
        is_whole = abs(slope - round(slope)) * lengths[self.place] < 1e-10 * lengths[-1]
        return float(round(slope)) if is_whole else slope, bool(is_exact)

    def exact(self, expr: Expr) -> float | None:
        """The change in something that is a linear function of the rivals, such as a year of a
        centred year, or an age of the time since each group's start."""
        if expr not in self._exact:
            self._exact[expr] = None
            within = bool(self.covariates.by) and not (self.is_cell or self.is_between_groups)
            if self._may_move(expr) and self.covariates.has(expr):
                attempts = (self._regression(expr, flag) for flag in (False, True)[: 1 + within])
                self._exact[expr] = next((slope for slope, exact in attempts if exact), None)
        return self._exact[expr]

    def _may_move(self, expr: Expr) -> bool:
        return bool(content(expr)) and (self.is_between_groups or self.covariates.own(expr) is None)

    def _speeds(self, expr: Expr) -> dict[Expr, float]:
        """How fast each of the table's columns behind `expr` moves, if this move is a slope."""
        leaves = dict.fromkeys(part for part in walk(expr) if isinstance(part, Col))
        return {leaf: speed for leaf in leaves if (speed := self.exact(leaf))}

    def affects(self, factor: Expr) -> bool:
        if self.exact(factor) is not None:
            return True
        if self.is_category or not self._may_move(factor):
            return False
        if self._is_step(factor) and not any(isinstance(part, Is) for part in walk(factor)):
            return False  # a threshold has no slope
        same_source = len(self.source) == 1 and sources_of(factor) == self.source
        return same_source or bool(self._speeds(factor))

    def change(self, expr: Expr) -> Any:
        exact = self.exact(expr)
        if exact is not None:
            return exact
        speeds = self._speeds(expr)
        return self._derivative(expr, speeds) if speeds else self._regression(expr, False)[0]

    def _derivative(self, expr: Expr, speeds: dict[Expr, float]) -> Any:
        """At the typical values, by a five-point rule, which is exact for a quartic."""
        step = 0.02 * self.step

        def at(distance: float) -> Any:
            def leaf(part: Expr) -> Any:
                if part in speeds:
                    return self.covariates.typical(part) + speeds[part] * distance
                moves = isinstance(part, Op) and not speeds.keys().isdisjoint(walk(part))
                return None if moves and self._may_move(part) else self.covariates.typical(part)

            return fold(expr, leaf)

        return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def moves_along(covariates: Covariates, column: Expr, others: Sequence[Expr]) -> list[Move]:
    """The moves that one effect measures, given the columns of the effects beside it."""
    own, moves = by_source(column), []
    if not all(map(covariates.has, own.values())):
        return [Move(covariates, column, [column])]
    for source, factor in own.items():
        alike = [parts for parts in map(by_source, others) if parts | {source: factor} == own]
        rivals = dict.fromkeys([factor, *(parts[source] for parts in alike if source in parts)])
        moves.append(Move(covariates, factor, list(rivals)))
    return moves
