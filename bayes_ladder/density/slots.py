"""Make the terms of a joint density from expressions, by finding their linear parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.density.row_densities import Form, Slot, density_of
from bayes_ladder.density.row_terms import Predictor, RowTerm
from bayes_ladder.expressions.tree import (
    Const,
    Expr,
    Matrix,
    is_op,
    number,
    rewrite,
    total,
)
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.layout import Layout
from bayes_ladder.spec.algebra import (
    Element,
    is_known,
    is_linear,
    link_of,
    weights,
)

# The kinds of slot, in their order.
_LATENT, _VARYING, _DATA = range(3)


class TooManySlots(Exception):
    """Row-by-row derivatives would be slower than one dense graph."""


def slot_rank(linear: Expr, latent: set[Element]) -> int:
    """Whether an expression has a latent variable, only other variables, or only data."""
    parts = set() if is_known(linear) else {part.plain for part in weights(linear) if part}
    return _LATENT if parts & latent else _VARYING if parts else _DATA


def slotted(
    used: Distribution | None, exprs: list[Any], latent: set[Element]
) -> tuple[Form, list[Expr]]:
    """Replace each largest linear part by a slot. `exprs` are the value and the extra term."""

    def convert(expr: Expr, slot: Callable[[Expr], Expr]) -> Expr:
        def rule(part: Expr) -> Expr | None:
            if isinstance(part, Matrix) or abs(number(part) or 0) == np.inf:
                return None
            if is_known(part) or is_linear(part):
                return slot(part)
            if is_op(part, "pow") and number(part.children[1]) is not None:
                return part.with_children((convert(part.children[0], slot), part.children[1]))
            if is_op(part, "add"):
                linear = [arg for arg in part.children if is_linear(arg)]
                curved = [convert(arg, slot) for arg in part.children if not is_linear(arg)]
                return total(curved + ([slot(total(linear))] if linear else []))
            return None

        return rewrite(expr, rule)

    found: dict[Expr, Expr] = {}
    for expr in (*(used.args if used else ()), *filter(None, exprs)):
        convert(expr, lambda part: found.setdefault(part, part))
    ranks = {part: slot_rank(part, latent) for part in found}
    ordered = sorted(found, key=ranks.__getitem__)
    slots = {part: Slot(place) for place, part in enumerate(ordered)}
    value, extra = (expr and convert(expr, slots.__getitem__) for expr in exprs)
    counts = [sum(rank <= most for rank in ranks.values()) for most in (_LATENT, _VARYING, _DATA)]
    return Form(
        used and used.map(lambda arg: convert(arg, slots.__getitem__)), value, extra, *counts
    ), ordered


@dataclass(frozen=True)
class _Term:
    """What a family may ask before it offers a kernel; see `families.kernels.Term`."""

    used: Distribution
    value: Expr
    latent: set[Element]

    @property
    def is_plain_prior(self) -> bool:
        is_free = isinstance(self.value, Element) and self.value not in self.latent
        return is_free and all(map(is_known, self.used.args))

    def is_known(self, expr: Expr) -> bool:
        return is_known(expr)

    def is_latent(self, linear: Expr) -> bool:
        return slot_rank(linear, self.latent) == _LATENT

    def can_be_slots(self, *exprs: Expr) -> bool:
        if not all(map(is_linear, exprs)):
            return False
        ranks = [slot_rank(expr, self.latent) for expr in exprs]
        return ranks[0] != _DATA and ranks == sorted(ranks)

    def regression(self, inverse: str) -> tuple[Expr, Expr | None] | None:
        link = link_of(self.used) if is_known(self.value) else None
        if link is None or link.inverse != inverse or not self.can_be_slots(link.predictor):
            return None
        return link.predictor, link.exposure


def row_term(
    used: Distribution | None,
    value: Expr,
    extra: Expr | None,
    frame: Frame,
    layout: Layout,
    latent: set[Element],
) -> RowTerm:
    kernel, constant = None, frame.table.constant
    offered = used and extra is None and used.family.row_kernel(used, _Term(used, value, latent))
    if used and offered:
        kernel, exprs, left_out = offered
        constant += 0.0 if left_out is None else frame.sums((), 1, frame.data(left_out))[0]
        ranks = [slot_rank(expr, latent) for expr in exprs]
        counts = ranks.count(_LATENT), len(ranks) - ranks.count(_DATA), len(ranks)
        form = Form(Distribution(used.name), Slot(0), None, *counts)
    else:
        form, exprs = slotted(used, [value, extra], latent)
        if form.latent > 8:
            raise TooManySlots
    predictors = [Predictor.of(expr, frame, layout, latent) for expr in exprs[: form.varying]]
    data = [
        frame.data(e if is_known(e) else weights(e).get(None, Const(0.0)))
        for e in exprs[form.varying :]
    ]
    density = density_of(form, kernel)  # type: ignore[arg-type]
    return RowTerm(density, predictors, data, frame.size, frame.frequency, constant)


def merged(terms: Sequence[RowTerm]) -> list[RowTerm]:
    """Stack the one-row terms that have the same form, such as the priors of many coefficients."""
    kinds: dict[Any, list[RowTerm]] = {}
    for term in terms:
        simple = term.size == 1 and all(
            len(p.shared) == 1 and not p.columns for p in term.predictors
        )
        kinds.setdefault(term.density if simple and term.frequency is None else term, []).append(
            term
        )
    return [group[0] if len(group) == 1 else _stacked(group) for group in kinds.values()]


def _stacked(terms: list[RowTerm]) -> RowTerm:
    def joined(values: Any) -> np.ndarray:
        return np.concatenate([np.ravel(value) for value in values])

    predictors = [
        Predictor(
            joined(p.offset for p in same),
            (
                (
                    joined(p.shared for p in same),
                    joined(p.design for p in same),
                    bool(same[0].latent),
                ),
            ),
            np.empty(0, int),
            np.empty((0, 1)),
            0,
        )
        for same in zip(*(term.predictors for term in terms))
    ]
    data = [joined(values) for values in zip(*(term.data for term in terms))]
    return RowTerm(
        terms[0].density, predictors, data, len(terms), None, sum(t.constant for t in terms)
    )
