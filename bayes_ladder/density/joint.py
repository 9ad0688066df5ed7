"""The joint log density in unconstrained coordinates, with its sparse Hessian.

Stairs 1 and 2 maximise it. The Laplace and quadrature routes integrate it over θ.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_ladder.density.linked import linked_density
from bayes_ladder.density.row_terms import RowTerm, Term
from bayes_ladder.density.slots import TooManySlots, merged, row_term
from bayes_ladder.expressions.tree import Const, Expr, call, exp, invlogit, log, number, total, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.normal import normal
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import By
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.ranges import REAL, TINY
from bayes_ladder.solvers.choose import analyse
from bayes_ladder.spec.algebra import Element, is_linear
from bayes_ladder.spec.nodes import substitute

_ZERO = Const(0.0)


@dataclass
class Point:
    """The density at one vector, with each term's derivatives."""

    vector: np.ndarray
    value: float
    values: list[float]
    states: list[Any]


class Joint:
    """The likelihood times the priors of `with_priors`, as a function of `latent`.

    A vector holds latent variables in their coordinates and the others in natural units. A
    coordinate is measured from its prior's centre, so that a spread can shrink to nothing without
    loss. With `measure`, the density is that of the coordinates, as integration needs; without, it
    is that of the variables as named, and Laplace priors are left to the caller as `kinks`.
    """

    def __init__(
        self, bound: Bound, latent: Sequence[Element], with_priors: Iterable[Element], measure: bool
    ) -> None:
        self.bound, self.layout, self.measure = bound, bound.layout, measure
        self.latent, self._is_latent = list(latent), set(latent)
        self.natural: dict[Any, Expr] = {}
        self.kinks: dict[Element, Expr] = {}
        #: The variables whose coordinate 0 is their prior's centre.
        self.centred: set[Element] = set()
        self._with_priors = set(with_priors)
        priors = [(part, *self._coordinate(part)) for part in self._in_order()]
        self.terms: list[Term] = [
            self._term(like, item.likelihood, item.response, frame)
            for like, item, frame in zip(bound.likelihoods, bound.spec.observed, bound.frames)
        ]
        self.likelihoods = len(self.terms)
        self.terms += merged([
            row_term(prior, value, extra, bound.level_frame(part.by), self.layout, self._is_latent)
            for part, prior, value, extra in priors
            if prior is not None or extra is not None
        ])  # fmt: skip
        for part in (p for p in self.latent if p in self._with_priors and self.layout.is_linked(p)):
            sigma = self._named(bound.priors[part].usual["sigma"])
            self.terms.append(linked_density(bound, part, sigma, self._is_latent))
        for name in dict.fromkeys(p.name for p in self._with_priors if p not in bound.priors):
            variable = bound.spec.variables[name]
            self.terms.append(
                self._term(
                    None, variable.prior, variable, bound.level_frame(getattr(variable, "by", ()))
                )
            )
        self._arrange()

    def _in_order(self) -> list[Element]:
        """Parents first; an intercept after the coefficients that it is centred on."""
        parts = [p for p in self.layout.eta + self.layout.theta if p in self._is_latent]
        centring = self.bound.centring
        if centring and centring[0] in parts:
            last = max((parts.index(p) for p in centring[1] if p in parts), default=0)
            if last > parts.index(centring[0]) and not self._is_parent(centring[0], parts[:last]):
                parts.remove(centring[0])
                parts.insert(last, centring[0])
        return parts

    def _is_parent(self, part: Element, others: list[Element]) -> bool:
        return any(
            part in set(walk(*self.bound.priors[p].args)) for p in others if p in self.bound.priors
        )

    def _named(self, expr: Expr) -> Expr:
        return substitute(expr, self.natural)

    def _coordinate(self, part: Element) -> tuple[Distribution | None, Expr, Expr | None]:
        """Record the variable in terms of its coordinate; return its prior, what that is a prior
        of, and any Jacobian."""
        declared = self.bound.priors.get(part)
        used = part in self._with_priors and declared is not None and declared.family.proper
        if used and declared and self.layout.is_linked(part):  # its term is made apart
            self.centred.add(part)
            self.natural[part] = self._named(declared.usual["mu"]) + part
            return None, part, None
        prior = self.bound.chained_priors[part].map(self._named) if used else None
        lower, upper = self.bound.spec.supports[part.name]
        if prior and declared and prior.family.from_normal and self.measure:
            self.centred.add(part)
            centre, spread = prior.usual.values()
            self.natural[part] = prior.family.from_normal.parameter(centre + part)
            return normal(_ZERO, spread), part, None
        if (lower, upper) != REAL:
            ends: list[Expr] = [Const(lower), Const(upper)]
            if prior is not None:
                ends = [
                    end if number(own) is not None else own for end, own in zip(ends, prior.bounds)
                ]
            self.natural[part], jacobian = _bounded(part, *ends)
            return prior, self.natural[part], jacobian if self.measure else None
        key = prior and prior.family.location
        if prior and declared and key and is_linear(centre := self._named(declared.usual[key])):
            self.centred.add(part)
            given = dict(prior.given)
            # What is left of a correlated effect's mean once the declared part is taken out.
            given[key] = _ZERO if given[key] == centre else given[key] - centre
            prior = replace(prior, given=tuple(given.items()))
            scale = given.get(prior.family.scale or "", _ZERO)
            if prior.family.has_kink and self.measure:
                self.natural[part] = centre + scale * call("laplace_quantile", part)
                return normal(_ZERO, Const(1.0)), part, None
            self.natural[part] = part if centre == _ZERO else centre + part
            if prior.family.has_kink and not self._is_latent & set(walk(scale)):
                self.kinks[part] = scale
                return None, part, None
            return prior, part, None
        self.natural[part] = part
        if self.bound.centring and part == self.bound.centring[0]:
            shifts = [
                -mean * self._named(p)
                for p, mean in self.bound.centring[1].items()
                if p in self.natural
            ]
            self.natural[part] = total([part, *shifts])
        return prior, self.natural[part], None

    def _term(
        self, scalar: Distribution | None, used: Distribution, value: Expr, frame: Any
    ) -> Term:
        if scalar is not None:
            try:
                return row_term(
                    scalar.map(self._named), value, None, frame, self.layout, self._is_latent
                )
            except TooManySlots:
                pass
        from bayes_ladder.density.dense_term import DenseTerm

        return DenseTerm(used, value, frame, self.bound, self.natural, self._is_latent)

    def _arrange(self) -> None:
        """Order the unknowns for elimination: the largest grouping first, level by level."""
        members: dict[By, list[Element]] = {}
        for part in self.latent:
            members.setdefault(part.by, []).append(part)
        order = sorted(members, key=lambda by: (not by, -self.layout.levels(by)))
        blocks = [np.column_stack([self.layout.positions(p) for p in members[by]]) for by in order]
        #: The position in a vector of each unknown, and the reverse.
        self.positions = np.concatenate([np.empty(0, int), *(block.ravel() for block in blocks)])
        self.index = np.full(self.layout.size, -1)
        self.index[self.positions] = np.arange(len(self.positions))
        owner = np.concatenate([np.empty(0, int), *(b[:, :1].repeat(b.shape[1]) for b in blocks)])
        ends = itertools.accumulate(block.size for by, block in zip(order, blocks) if by)
        pairs = [pair for term in self.terms for pair in term.couplings(self.index)]
        rows, columns = (
            np.concatenate([np.empty(0, int), *(pair[k] for pair in pairs)]) for k in (0, 1)
        )
        self._coupled = rows, columns
        self.pattern = analyse(rows, columns, owner, list(ends))
        for term in self.terms:
            term.attach(self.pattern, self.index)
        self.work = sum(term.work for term in self.terms) + self.pattern.work

    @property
    def row_terms(self) -> list[RowTerm] | None:
        terms = [term for term in self.terms if isinstance(term, RowTerm)]
        return terms if len(terms) == len(self.terms) else None

    def partners(self) -> np.ndarray | None:
        """Each unknown's one partner in the Hessian, or itself; None if any has more."""
        rows, columns = self._coupled
        rows, columns = np.append(rows, columns), np.append(columns, rows)
        rows, columns = rows[rows != columns], columns[rows != columns]
        partner = np.arange(len(self.positions))
        partner[rows] = columns
        return partner if np.array_equal(partner[rows], columns) else None

    def at(self, vector: np.ndarray, order: int = 2) -> Point:
        values, states = zip(*(term.evaluate(vector, order) for term in self.terms))
        value = sum(values)
        return Point(vector, -np.inf if np.isnan(value) else value, list(values), list(states))

    def gradient(self, point: Point, latent_only: bool = False) -> np.ndarray:
        out = np.zeros(self.layout.size)
        for term, state in zip(self.terms, point.states):
            term.add_gradient(state, out, latent_only)
        return out[self.positions] if latent_only else out

    def precision(self, point: Point, terms: slice = slice(None)) -> np.ndarray:
        """The negative Hessian over the unknowns, on the pattern."""
        out = np.zeros(self.pattern.length)
        for term, state in zip(self.terms[terms], point.states[terms]):
            term.add_hessian(state, out)
        out[self.pattern.diagonal] *= 2
        return np.negative(out, out=out)

    def hessian_times(self, point: Point, direction: np.ndarray) -> np.ndarray:
        out = np.zeros(self.layout.size)
        for term, state in zip(self.terms, point.states):
            term.add_hessian_times(state, direction, out)
        return out

    def third(self, point: Point, covariance: np.ndarray) -> np.ndarray:
        out = np.zeros(self.layout.size)
        for term, state in zip(self.terms, point.states):
            term.add_third(state, covariance, out)
        return out

    def by_level(self, part: Element, vectors: np.ndarray) -> np.ndarray | None:
        """For each level of a grouped element, the log density of the rows that it touches."""
        if not self.has_separate_levels(part):
            return None
        mine = self.layout.positions(part)
        level = np.full(self.layout.size, -1)
        level[mine] = np.arange(len(mine))
        sums = np.zeros((len(vectors), len(mine)))
        for term in self.row_terms or ():
            touched = (
                level[p[0]]
                for parts in term.latent_parts
                for p, _ in parts
                if p.shape[1] == term.size
            )
            levels = next((found for found in touched if len(found) and found.min() >= 0), None)
            if levels is not None:
                sums += [np.bincount(levels, term.rows(vector), len(mine)) for vector in vectors]
        return sums

    def has_separate_levels(self, part: Element) -> bool:
        """Whether no row of the density involves two levels of a grouped element."""
        is_linked = part in self._with_priors and self.layout.is_linked(part)
        return bool(self.row_terms and part.by) and not (
            is_linked or self.bound.spec.is_indexed(part.by)
        )

    def to_natural(self, vectors: np.ndarray) -> np.ndarray:
        result = vectors.copy()
        for part, expr in self.natural.items():
            if expr != part:
                values = Values(self.bound, vectors, self.bound.level_frame(part.by))
                result[:, self.layout.positions(part)] = values(expr)
        return result

    def from_natural(self, vector: np.ndarray) -> np.ndarray:
        """Coordinates that give these values; each is increasing in its own, so bisect.

        A NaN stands for the coordinate 0: its prior's centre, or the middle of its range.
        """
        result = vector.copy()
        result[self.positions] = 0.0
        for part, expr in self.natural.items():
            at, frame = self.layout.positions(part), self.bound.level_frame(part.by)
            wanted = vector[at]
            if np.isnan(wanted).all():
                continue

            def value(z: Any, at: np.ndarray = at, expr: Expr = expr, frame: Any = frame) -> Any:
                result[at] = z
                return Values(self.bound, result[None], frame).full(expr)[0]

            if is_linear(expr):
                found = wanted - value(0.0)
            elif expr == exp(part):
                found = np.log(np.maximum(wanted, TINY))
            else:
                sign = np.sign(value(1.0) - value(0.0))
                found = np.zeros(len(at))
                for width in 256 * 0.5 ** np.arange(1, 30):
                    found += np.where(sign * (value(found) - wanted) < 0, width, -width)
            result[at] = np.where(np.isnan(wanted), 0.0, found)
        return result


def _bounded(z: Expr, lower: Expr, upper: Expr) -> tuple[Expr, Expr]:
    """A value within bounds from a free coordinate, and the log of its derivative."""
    if upper == Const(np.inf):
        return exp(z) if lower == _ZERO else lower + exp(z), z
    if lower == Const(-np.inf):
        return upper - exp(z), z
    logistic = -call("softplus", z) - call("softplus", -z)
    if (lower, upper) == (_ZERO, Const(1.0)):
        return invlogit(z), logistic
    return lower + (upper - lower) * invlogit(z), log(upper - lower) + logistic
