"""A group's level: what the model says about that group, as an expression of the variables.

A mean uses the group's own values of covariates that are constant within it, and the table's means
of the others. A slope is the derivative of the group's own predictor there. Effects that vary
within the group are averaged over.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayes_ladder.expressions.tree import Const, Expr, Is, Lookup, exp, product, total, walk
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.design.covariates import (
    Covariates,
    Move,
    by_source,
    factors_of,
    moves_along,
)
from bayes_ladder.model.frames import By, ByLevel, Frame
from bayes_ladder.model.values import Computed, Values
from bayes_ladder.numerics.gauss import gauss_rule
from bayes_ladder.spec.algebra import (
    HYPER,
    PARAM,
    Element,
    Link,
    Monomial,
    content,
    expand,
    link,
    term,
    weights,
)
from bayes_ladder.spec.formulas.functions import is_test

_NODES = 10
# On a log or logit, an effect beyond this stands for infinity.
_INFINITE = 100.0


@dataclass(frozen=True)
class Level:
    """`meaning` says in words what the number is."""

    expr: Expr
    meaning: str


@dataclass(frozen=True, eq=False)
class _Home:
    """Where a scalar enters a likelihood: its own linear predictor, and those that multiply it."""

    own: Link
    others: list[Link]
    rows: Frame
    parameter: str


def level(bound: Bound, part: Element, finer: By | None = None) -> Level:
    """A Param centred on zero is an offset, so add what it is an offset from.

    With `finer`, the level also has the effects of that grouping, and is given for each of its
    groups.
    """
    prior = bound.priors.get(part)
    home = _home(bound, part) if prior is not None and prior.centre == Const(0.0) else None
    if home is None:
        return Level(bound.coordinates.expr(part), "each group's value")
    covariates = Covariates(home.rows, part.by, bound.level_frame(part.by))
    columns = {key.rest[0]: key.column for key in expand(home.own.predictor) if key.rest}
    beside = [column for other, column in columns.items() if other.by == part.by]  # type: ignore[attr-defined]
    moves = moves_along(covariates, columns[part], beside)
    builder = _Builder(bound, finer or part.by, covariates, moves)
    if not all(move.is_cell for move in moves):
        scale = {"exp": " on the log scale", "invlogit": " in log odds"}.get(home.own.inverse or "")
        kind = "difference" if all(move.is_category for move in moves) else "slope"
        return Level(builder.linear(home.own.predictor), f"each group's own {kind}{scale or ''}")
    mean = product(builder.mean(parts) for parts in (*home.others, home.own))
    at = ", at typical covariates" * any(key.data for key in expand(home.own.predictor))
    return Level(mean, f"each group's {home.parameter}{at}")


def categories(bound: Bound, parts: list[Element]) -> dict[Any, Expr] | None:
    """For a category's coefficients, the predictor in each cell, the baseline included, with other
    covariates at their means. If the term also has a covariate, the slope in each cell."""
    home = _home(bound, parts[0])
    column = home and weights(home.own.predictor).get(parts[0])
    if not (home and column):
        return None
    covariates = Covariates(home.rows, (), bound.level_frame(()))
    cells: dict[tuple[Any, ...], list[Move]] = {(): []}
    for factor in by_source(column).values():
        choices = _choices(covariates, factor)
        cells = {
            (*labels, *label): [*moves, move]
            for labels, moves in cells.items()
            for label, move in choices
        }
    found = {
        labels[0] if len(labels) == 1 else labels: _Builder(bound, (), covariates, moves).linear(
            home.own.predictor
        )
        for labels, moves in cells.items()
        if _occurs(moves)
    }
    return found if len(found) > 1 else None


def _choices(covariates: Covariates, factor: Expr) -> list[tuple[tuple[Any, ...], Move]]:
    """A move to each of a category's cells, with its label; or the one move along a covariate."""
    sample = next((part for part in walk(factor) if isinstance(part, Is)), None)
    if is_test(factor) or (isinstance(factor, Lookup) and set(factor.values) <= {0, 1}):
        sides = [1 - factor, factor]
        return [((bool(at),), Move(covariates, side, sides)) for at, side in enumerate(sides)]
    if sample is None:
        return [((), Move(covariates, factor, [factor]))]
    cells = [Is(sample.column, label, sample.levels) for label in sample.levels]
    return [((cell.level,), Move(covariates, cell, cells)) for cell in cells]


def _occurs(moves: list[Move]) -> bool:
    inside = [move.design[:, move.place] > 0 for move in moves if move.is_cell]
    return bool(np.logical_and.reduce(inside).any())


def _home(bound: Bound, part: Element) -> _Home | None:
    for like, frame in zip(bound.likelihoods, bound.frames):
        for name, expr in ({"mean": like.mean} | like.usual).items() if like else ():
            for links in _readings(expr) if expr is not None else ():
                own = [parts for parts in links if _enters_once(part, parts.predictor)]
                if len(own) == 1 and all(_is_plain(parts.predictor) for parts in links):
                    others = [parts for parts in links if parts is not own[0]]
                    return _Home(own[0], others, frame if frame.size else bound.everything, name)
    return None


def _readings(expr: Expr) -> Iterator[list[Link]]:
    """As one linear predictor behind a link; or as several multiplied, as with zero inflation."""
    yield [link(expr)]
    links = [link(factor) for factor in factors_of(expr) if content(factor) & (HYPER | PARAM)]
    if all(parts.inverse or content(parts.predictor) == HYPER for parts in links):
        yield links


def _enters_once(part: Element, predictor: Expr) -> bool:
    return sum(key.variables[-1:] == (part,) for key in expand(predictor)) == 1


def _is_plain(predictor: Expr) -> bool:
    """With `at`, a row belongs to several groups, so no one group's level describes it."""
    if any(isinstance(part, Element) and part.at for part in walk(predictor)):
        return False
    keys = expand(predictor)
    return all(len(key.rest) < 2 and all(isinstance(x, Element) for x in key.rest) for key in keys)


class _Builder:
    """Writes predictors as they are for each level of `by`."""

    def __init__(self, bound: Bound, by: By, covariates: Covariates, moves: list[Move]) -> None:
        self.bound, self.by, self.covariates = bound, by, covariates
        self.weigh = covariates.weigher(moves)

    def _split(self, predictor: Expr) -> tuple[list[Expr], dict[By, list[Expr]]]:
        """The terms that have one value in a level, and by grouping those that vary within it."""
        shared: list[Expr] = []
        varying: dict[By, list[Expr]] = {}
        for key, coefficient in expand(predictor).items():
            if key.data and not key.variables:
                continue  # an offset
            weight, by = (
                coefficient * self.weigh(key.column),
                getattr(key.rest[:1] and key.rest[0], "by", ()),
            )
            if not np.any(weight):
                continue
            variables = Monomial((), key.hypers, key.rest)
            if not self.bound.is_within(self.by, by):
                varying.setdefault(by, []).append(term(variables, float(np.mean(weight))))
            elif np.ptp(weight) == 0:
                shared.append(term(variables, float(np.mean(weight))))
            else:
                shared.append(ByLevel(self.covariates.by, weight) * term(variables, 1.0))
        return shared, varying

    def _scatter(self, predictor: Expr) -> tuple[Expr, list[_Scatter]]:
        shared, varying = self._split(predictor)
        rows = self.covariates.rows
        scatters = [_Scatter(self.bound, rows, by, total(terms)) for by, terms in varying.items()]
        means = [Computed(x.mean, 0) for x in scatters if not x.is_centred]
        return total(shared + means), scatters

    def linear(self, predictor: Expr) -> Expr:
        return self._scatter(predictor)[0]

    def mean(self, parts: Link) -> Expr:
        centre, scatters = self._scatter(parts.predictor)
        if not (scatters and parts.inverse):
            return parts.mean(centre)
        if parts.inverse == "exp":
            return exp(total([centre, *(Computed(x.log_mean_exp, 0) for x in scatters)]))
        rule: Callable[..., np.ndarray] = functools.partial(_rule_of_sum, scatters)
        # Odds multiply, so that `centre` stays one linear form whose profile can be followed.
        odds_against = exp(-centre)
        return total(
            Computed(rule, _NODES + at) / (1 + odds_against * exp(-Computed(rule, at)))
            for at in range(_NODES)
        )


class _Scatter:
    """How one grouping's effects are spread over the table's rows, for each vector."""

    def __init__(self, bound: Bound, rows: Frame, by: By, effect: Expr) -> None:
        counts = rows.sums(by, bound.layout.levels(by))
        self.bound, self.effect = bound, effect
        self.frame = bound.level_frame(by).take(np.flatnonzero(counts))
        self.shares = counts[counts > 0] / counts.sum()
        priors = [bound.priors.get(p) for p in walk(effect) if isinstance(p, Element) and p.by]
        #: Whether the population's mean is zero, in which case the effects' own mean is left out.
        self.is_centred = all(prior and prior.centre == Const(0.0) for prior in priors)

    def _split(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = Values(self.bound, vectors, self.frame).full(self.effect)
        finite = np.abs(values) < _INFINITE if self.is_centred else ~np.isnan(values)
        mean = np.where(finite, values, 0.0) @ self.shares / (finite @ self.shares + 1e-300)
        return mean[:, None], np.nan_to_num(values - mean[:, None])

    def mean(self, vectors: np.ndarray) -> np.ndarray:
        return self._split(vectors)[0]

    def deviations(self, vectors: np.ndarray) -> np.ndarray:
        return self._split(vectors)[1]

    def log_mean_exp(self, vectors: np.ndarray) -> np.ndarray:
        return logsumexp(self.deviations(vectors), axis=1, b=self.shares, keepdims=True)


def _rule_of_sum(scatters: list[_Scatter], vectors: np.ndarray) -> np.ndarray:
    """Nodes and then weights, by vector, for the sum of independent groupings' effects."""
    nodes, shares = np.zeros((len(vectors), 1)), np.ones((len(vectors), 1))
    for scatter in scatters:
        own, own_shares = gauss_rule(
            scatter.deviations(vectors).clip(-30, 30), scatter.shares, _NODES
        )
        sums = (nodes[:, :, None] + own[:, None]).reshape(len(vectors), -1)
        products = (shares[:, :, None] * own_shares[:, None]).reshape(sums.shape)
        nodes, shares = gauss_rule(sums, products, _NODES)
    return np.hstack([nodes, shares])
