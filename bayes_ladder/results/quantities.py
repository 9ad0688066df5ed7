"""What people ask about: each group's level or effect, and each ungrouped scalar."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.bind.algebra import Element, Monomial, expand, term
from bayes_ladder.bind.bound import Bound
from bayes_ladder.bind.frames import By
from bayes_ladder.bind.values import Quantity
from bayes_ladder.errors import SpecError, listed, nearest
from bayes_ladder.spec.expressions import Const, Expr, total
from bayes_ladder.spec.nodes import Param, Variable, variables_in
from bayes_ladder.tables.labels import locate

KINDS = ("level", "effect")


@dataclass(frozen=True, eq=False)
class Target:
    """A variable as a user sees it: a quantity for each scalar, and a label for each row."""

    variable: Variable
    parts: list[Element]
    quantities: list[Quantity]
    index: pd.Index

    @staticmethod
    def rows(columns: list[np.ndarray]) -> np.ndarray:
        """One result for each quantity, interleaved into the order of `index`."""
        return np.stack(columns, axis=-1).reshape(*np.shape(columns[0])[:-1], -1)


def default_name(bound: Bound) -> str:
    names = [param.name for param in bound.spec.params if param.by]
    names = names or [param.name for param in bound.spec.params]
    if len(names) == 1:
        return names[0]
    if not any(param.by for param in bound.spec.params):
        raise SpecError("This model has no groups. Its estimates are in summary().")
    raise SpecError(
        f"This model has several grouped Params. Choose one with name=: {listed(names, 20)}."
    )


def target(bound: Bound, name: str | None, kind: str = "level") -> Target:
    if kind not in KINDS:
        raise SpecError(f"kind must be 'level' or 'effect', not {kind!r}.")
    variable, layout = (
        bound.spec.variable(default_name(bound) if name is None else name),
        bound.layout,
    )
    parts, by = layout.elements(variable), getattr(variable, "by", ())
    if variable.name in layout.matrices:
        exprs = [_correlation(bound, part) for part in parts]
    elif isinstance(variable, Param) and by:
        exprs = [(_level if kind == "level" else _effect)(bound, part) for part in parts]
    else:
        exprs = list(parts)
    names = pd.Index([layout.name(part) for part in parts])
    index = layout.groupings[by].levels if by else names
    if by and len(parts) > 1:
        cells = index.repeat(len(parts)).to_frame(index=False)
        cells[layout.names[variable.name, 0]] = np.tile(
            [n[len(variable.name) + 1 : -1] for n in names], len(index)
        )
        index = pd.MultiIndex.from_frame(cells)
    return Target(variable, parts, [Quantity(expr, bound.level_frame(by)) for expr in exprs], index)


def _correlation(bound: Bound, part: Element) -> Expr:
    rows = bound.layout.matrices[part.name].factor()
    i, j = (axis[part.index] for axis in np.tril_indices(len(rows), -1))
    return part if j == 0 else total(a * b for a, b in zip(rows[i], rows[j]))


def _centre(bound: Bound, part: Element) -> Expr | None:
    prior = bound.priors.get(part)
    return None if prior is None else prior.centre


def _effect(bound: Bound, part: Element) -> Expr:
    centre = _centre(bound, part)
    return part if centre in (None, Const(0.0)) else part - centre


def _level(bound: Bound, part: Element) -> Expr:
    """A Param centred on zero is an offset, so add what it is an offset from."""
    if _centre(bound, part) != Const(0.0):
        return part
    for link, frame in zip(bound.links, bound.frames):
        terms = expand(link.predictor) if link else {}
        own = [key for key in terms if key.rest == (part,)]
        if (
            not link
            or len(own) != 1
            or not all(isinstance(r, Element) for key in terms for r in key.rest)
        ):
            continue
        rows = frame if frame.size else bound.everything
        shared = {
            key: coefficient
            for key, coefficient in terms.items()
            if all(bound.is_within(part.by, other.by) for other in key.rest)  # type: ignore[attr-defined]
        }
        if own[0].data:
            return total(
                term(key._replace(data=()), c)
                for key, c in shared.items()
                if key.data == own[0].data and key.variables
            )
        return link.mean(
            total(
                term(Monomial((), key.hypers, key.rest), c * rows.mean(key.column))
                for key, c in shared.items()
                if key.variables or not key.data  # an offset is left out
            )
        )
    return part


def sizes(bound: Bound, part: Element) -> np.ndarray:
    """Each level's number of rows, or of trials."""
    count, found = bound.layout.levels(part.by), 0.0
    for item, like, frame in zip(bound.spec.observed, bound.likelihoods, bound.frames):
        if part.by and len(bound.frames) > 1:
            if part.name not in _reached(item.likelihood.args):
                continue
            frame = frame.take(np.flatnonzero(frame.codes[part.by] >= 0))
        trials = frame.data(like.usual["n"]) if like and like.family.support[1] == "n" else None
        found = found + frame.sums(part.by, count, trials)
    return np.round(found).astype(np.int64)


def _reached(exprs: tuple[Expr, ...]) -> set[str]:
    return {name for v in variables_in(*exprs) for name in (v.name, *_reached(v.parents))}


def find_labels(bound: Bound, by: By, labels: Sequence[Any]) -> np.ndarray:
    """The places of some groups' labels."""
    levels, labels = (
        bound.layout.groupings[by].levels,
        [labels] if isinstance(labels, str) else list(labels),
    )
    if len(by) > 1 and not all(
        isinstance(label, tuple) and len(label) == len(by) for label in labels
    ):
        raise SpecError(f"A group of {listed(by)} is named by a tuple of {len(by)} labels.")
    places = locate(levels, pd.MultiIndex.from_tuples(labels) if len(by) > 1 else pd.Index(labels))
    if (places < 0).any():
        label = labels[int(np.argmax(places < 0))]
        raise SpecError(
            f"There is no group {label!r}. The nearest labels are {nearest(label, levels[:2000])}."
        )
    return places
