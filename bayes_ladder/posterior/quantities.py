"""What people ask about: each group's level or effect, and each ungrouped scalar."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError, listed, nearest
from bayes_ladder.expressions.tree import Const, Expr
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.derived import Reported
from bayes_ladder.model.frames import By
from bayes_ladder.model.values import Quantity
from bayes_ladder.posterior.levels import Level, categories, level
from bayes_ladder.spec.algebra import Element, element
from bayes_ladder.spec.nodes import At, Variable, substitute, uses_in, variables_in
from bayes_ladder.tables.labels import locate

KINDS = ("level", "effect")


@dataclass(frozen=True, eq=False)
class Target:
    """A variable as a user sees it: a quantity for each scalar, and a label for each row."""

    variable: Variable | Reported
    parts: list[Element]
    quantities: list[Quantity]
    index: pd.Index
    meaning: str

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
    name, layout = default_name(bound) if name is None else name, bound.layout
    if name not in layout.named:
        raise SpecError(
            f"The model has no variable {name!r}. It has {nearest(name, layout.named)}."
        )
    variable = layout.named[name]
    parts = variable.elements if isinstance(variable, Reported) else layout.elements(variable)
    by = parts[0].by
    if isinstance(variable, Reported):
        found = _derived_levels(bound, variable, kind)
    elif by:
        found = [(level if kind == "level" else _effect)(bound, part) for part in parts]
    else:
        found = [Level(bound.coordinates.expr(part), "its value") for part in parts]
    names = pd.Index([layout.name(part) for part in parts])
    index = layout.groupings[by].levels if by else names
    if by and len(parts) > 1:
        cells = index.repeat(len(parts)).to_frame(index=False)
        cells[layout.names[variable.name, 0]] = np.tile(
            [n[len(variable.name) + 1 : -1] for n in names], len(index)
        )
        index = pd.MultiIndex.from_frame(cells)
    quantities = [Quantity(item.expr, bound.level_frame(by)) for item in found]
    return Target(variable, parts, quantities, index, found[0].meaning)


def _derived_levels(bound: Bound, derived: Reported, kind: str) -> list[Level]:
    if derived.by and kind != "level":
        raise SpecError(f"{derived.name!r} is Derived, so it has no population to differ from.")
    typed = {
        part: bound.coordinates.expr(part) for part in bound.layout.elements(*derived.variables)
    }
    return [Level(substitute(part, typed), str(derived.expression)) for part in derived.parts]


def _effect(bound: Bound, part: Element) -> Level:
    prior, own = bound.priors.get(part), bound.coordinates.expr(part)
    centre = None if prior is None else prior.centre
    expr = own if centre is None or centre == Const(0.0) else own - centre
    return Level(expr, "each group's difference from the population")


def with_baseline(bound: Bound, found: Target) -> Target:
    """A category's coefficients as its cells, so that the baseline is among them."""
    is_category = not found.parts[0].by and found.variable.shape
    cells = categories(bound, found.parts) if is_category else None
    if cells is None:
        return found
    quantities, index = [Quantity(expr) for expr in cells.values()], pd.Index(list(cells))
    return replace(found, parts=found.parts[:1] * len(cells), quantities=quantities, index=index)


def sizes(bound: Bound, part: Element) -> np.ndarray:
    """Each level's number of rows, or of trials."""
    if derived := bound.layout.derived.get(part.name):
        own = [element(variable) for variable in derived.variables if variable.key == part.by]
        return np.max([sizes(bound, each) for each in own], axis=0)
    count, found = bound.layout.levels(part.by), 0.0
    for item, like, frame in zip(bound.spec.observed, bound.likelihoods, bound.frames):
        for key in _keys_reaching(part, item.likelihood.args):
            rows = (
                frame.take(np.flatnonzero(frame.codes[key] >= 0))
                if key and len(bound.frames) > 1
                else frame
            )
            trials = rows.data(like.usual["n"]) if like and like.family.support[1] == "n" else None
            found = found + rows.sums(key, count, trials)
    return np.round(found).astype(np.int64)


def _keys_reaching(part: Element, exprs: tuple[Expr, ...]) -> set[By]:
    """The codes by which a likelihood's rows name the levels of a scalar."""
    if not part.by:
        return {()}
    uses = [use for use in uses_in(*exprs) if part.name in _reached((use,))]
    return {use.key if isinstance(use, At) else part.by for use in uses}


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
