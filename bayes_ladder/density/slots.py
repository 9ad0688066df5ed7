"""Make the terms of a joint density from expressions, by finding their linear parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayes_ladder.density.row_densities import (
    DefaultPrior,
    Density,
    Form,
    Logistic,
    LogLinear,
    NormalByLogScale,
    NormalByScale,
    Slot,
    density_of,
)
from bayes_ladder.density.row_terms import Predictor, RowTerm
from bayes_ladder.expressions.tree import (
    Const,
    Expr,
    Matrix,
    call,
    is_op,
    log,
    number,
    rewrite,
    total,
)
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.layout import Layout
from bayes_ladder.spec.algebra import HYPER, PARAM, Element, content, is_linear, link, weights


class TooManySlots(Exception):
    """Row-by-row derivatives would be slower than one dense graph."""


def _is_data(expr: Expr) -> bool:
    return not content(expr) & (HYPER | PARAM)


def slot_rank(linear: Expr, latent: set[Element]) -> int:
    """0 with a latent variable, 1 with any other, and 2 for data."""
    parts = set() if _is_data(linear) else weights(linear).keys() - {None}
    return 0 if parts & latent else 1 if parts else 2


def slotted(
    used: Distribution | None, exprs: list[Any], latent: set[Element]
) -> tuple[Form, list[Expr]]:
    """Replace each largest linear part by a slot. `exprs` are the value and the extra term."""

    def convert(expr: Expr, slot: Callable[[Expr], Expr]) -> Expr:
        def rule(part: Expr) -> Expr | None:
            if isinstance(part, Matrix) or abs(number(part) or 0) == np.inf:
                return None
            if _is_data(part) or is_linear(part):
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
    counts = [sum(rank <= most for rank in ranks.values()) for most in (0, 1, 2)]
    return Form(
        used and used.map(lambda arg: convert(arg, slots.__getitem__)), value, extra, *counts
    ), ordered


def _log_choose(n: Expr, k: Expr) -> Expr:
    return call("gammaln", n + 1) - call("gammaln", k + 1) - call("gammaln", n - k + 1)


def _special(
    used: Distribution, value: Expr, rank: Callable[[Expr], int]
) -> tuple[type[Density], list[Expr], Expr | None] | None:
    """A hand-written density that fits, its slots, and the constant that it leaves out."""
    if used.name == "Normal":
        mean, sigma = used.usual.values()
        by_log = is_op(sigma, "exp") and not _is_data(sigma)
        slots = [value - mean, sigma.children[0] if by_log else sigma]
        if (
            all(map(is_linear, slots))
            and rank(slots[0]) <= min(rank(slots[1]), 1)
            and (by_log or rank(sigma))
        ):
            return NormalByLogScale if by_log else NormalByScale, slots, None
    elif used.name in DefaultPrior.NAMES:
        if isinstance(value, Element) and rank(value) == 1 and all(map(_is_data, used.args)):
            return DefaultPrior, [value, *used.usual.values()], None
    elif used.mean is not None and _is_data(value):
        inverse, predictor, exposure = link(used.mean, counts=True)
        if not is_linear(predictor) or rank(predictor) == 2:
            return None
        if (used.name, inverse) == ("Poisson", "exp"):
            slots = [predictor + log(exposure) if exposure else predictor, value]
            return LogLinear, slots, -call("gammaln", value + 1)
        trials = used.usual.get("n")
        if used.name in ("Bernoulli", "Binomial") and (inverse, exposure) == ("invlogit", None):
            return (
                Logistic,
                [predictor, value, trials or Const(1.0)],
                trials and _log_choose(trials, value),
            )
    return None


def row_term(
    used: Distribution | None,
    value: Expr,
    extra: Expr | None,
    frame: Frame,
    layout: Layout,
    latent: set[Element],
) -> RowTerm:
    def rank(expr: Expr) -> int:
        return slot_rank(expr, latent)

    kind, constant = Density, frame.table.constant
    if used is not None and extra is None and (special := _special(used, value, rank)):
        kind, exprs, left_out = special
        constant += 0.0 if left_out is None else frame.sums((), 1, frame.data(left_out))[0]
        ranks = list(map(rank, exprs))
        form = Form(
            Distribution(used.name),
            Slot(0),
            None,
            ranks.count(0),
            len(ranks) - ranks.count(2),
            len(ranks),
        )
    else:
        form, exprs = slotted(used, [value, extra], latent)
        if form.latent > 8:
            raise TooManySlots
    predictors = [Predictor.of(expr, frame, layout, latent) for expr in exprs[: form.varying]]
    data = [
        frame.data(e if _is_data(e) else weights(e).get(None, Const(0.0)))
        for e in exprs[form.varying :]
    ]
    return RowTerm(density_of(form, kind), predictors, data, frame.size, frame.frequency, constant)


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
