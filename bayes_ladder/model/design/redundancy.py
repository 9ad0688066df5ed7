"""Drop a formula's coefficients whose columns the earlier ones reproduce, as lme4 does.

Each leaves an `Alias` in the spec: the relation that held in the fitted rows. A row that breaks it
would need the dropped coefficient, so the model says nothing about that row.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_ladder.errors import DataError, listed, warn
from bayes_ladder.expressions.tree import Const, Expr, Matrix, Term, is_op, number, total, walk
from bayes_ladder.families.family import Role
from bayes_ladder.model.design.default_priors import element_name
from bayes_ladder.model.frames import Frame
from bayes_ladder.numerics.rank import ROUNDING, Dependence, dependences
from bayes_ladder.spec.algebra import Element, NotScalar, link_of, scalar, weights
from bayes_ladder.spec.nodes import Alias, Variable
from bayes_ladder.spec.whole import Spec

# A new row may miss a relation by this share of the column's spread, as R's predict allows, and
# by this share of the terms' sizes, for rounding.
_SPREAD_SLACK, _ROUNDING_SLACK = 1e-6, 100 * ROUNDING
# Sums of squares blur a column by up to the root of their own rounding error.
_BLUR = 1e-3
_MOST_EXPLAINED = 8


def without_redundancy(declared: Spec, spec: Spec, frames: Sequence[Frame]) -> Spec:
    """`spec`, which was settled from `declared`, less the coefficients that no row can tell apart.

    A spec that was written by hand keeps its shapes, so there such columns are refused.
    """
    for item, frame in zip(spec.observed, frames):
        refuse_inestimable(item.aliases, frame)
    is_formula = any(isinstance(x, Term) for x in walk(*declared.observed[0].likelihood.args))
    # A spec that was settled before may now have only a batch of further rows.
    is_new = is_formula or spec.variables != declared.variables
    if not (is_new and frames[0].size and (columns := _loose_columns(spec))):
        return spec
    values = [frames[0].column(column) for column in columns.values()]
    if not (found := dependences(values)):
        return spec
    parts, exprs = list(columns), list(columns.values())
    names = [element_name(spec.variables[part.name], part.index) for part in parts]
    aliases = tuple(_alias(each, names, exprs, values[each.column]) for each in found)
    if not is_formula:
        raise DataError(
            f"The model has redundant columns: {_described(aliases)}. Remove them, or give their "
            "coefficients proper priors."
        )
    narrowed = _without(spec, {parts[each.column] for each in found})
    spec = Spec(replace(narrowed.observed[0], aliases=aliases), *narrowed.derived)
    warn(*dropped_notes(spec))
    return spec


def dropped_notes(spec: Spec) -> list[str]:
    return [
        f"Redundant columns were dropped: {_described(item.aliases)}. The other coefficients "
        "carry their effects, and a prediction that needs one of them is refused."
        for item in spec.observed
        if item.aliases
    ]


def refuse_inestimable(aliases: Iterable[Alias], frame: Frame) -> None:
    for alias in aliases:
        gaps, sizes = frame.column(alias.column), 0.0
        for weight, part in zip(alias.weights, alias.parts):
            term = weight * frame.data(part)
            gaps, sizes = gaps - term, sizes + np.abs(term)
        broken = ~(np.abs(gaps) <= alias.slack + _ROUNDING_SLACK * sizes)
        if broken.any():
            raise DataError(
                f"The model cannot estimate {frame.table.place(int(np.argmax(broken)))}: it needs "
                f"the coefficient {alias.name!r}, which was dropped because in the fitted rows "
                f"its column was {_cause(alias)}. Leave the row out, refit with rows like it, "
                "or give that term a prior with priors=."
            )


def is_nearly_redundant(spec: Spec, frame: Frame) -> bool:
    """Whether rows that were rebuilt from sums of squares may be too coarse to tell."""
    if any(item.aliases for item in spec.observed):
        return True
    columns = [x for x in _loose_columns(spec).values() if np.ndim(frame.data(x))]
    # The blur follows a covariate's size in the whole table, even in cells where it is 0.
    largest = {key: np.full(frame.size, np.abs(x).max()) for key, x in frame.table.numbers.items()}
    reach = Frame(replace(frame.table, numbers=largest))
    if any(np.abs(frame.data(x)).max() < _BLUR * np.abs(reach.data(x)).max() for x in columns):
        return True
    centred = [frame.data(x) - frame.data(x).mean() for x in columns]
    return bool(centred and dependences(centred, _BLUR))


@functools.lru_cache(maxsize=16)
def _loose_columns(spec: Spec) -> dict[Element, Expr]:
    """The column of each coefficient that no prior of the user's holds, the intercept's first."""
    loose = {
        name
        for name, variable in spec.variables.items()
        if (
            variable.prior.role in (Role.LOCATION, Role.COEFFICIENT)
            or not variable.prior.family.proper
        )
        and not getattr(variable, "by", ())
    }
    link = link_of(spec.observed[0].likelihood) if loose and len(spec.observed) == 1 else None
    try:
        columns = weights(scalar(link.predictor)) if link else {}
    except NotScalar:
        return {}
    found = [(part, column) for part, column in columns.items() if part and part.name in loose]
    if all(number(column) is not None for _, column in found):
        return {}
    return dict(sorted(found, key=lambda item: number(item[1]) is None))


def _alias(found: Dependence, names: list[str], exprs: list[Expr], values: np.ndarray) -> Alias:
    matters = found.shares > _SPREAD_SLACK * found.shares.max(initial=0.0)
    return Alias(
        names[found.column],
        exprs[found.column],
        tuple(exprs[other] for other in found.others),
        tuple(found.weights.tolist()),
        tuple(names[other] for other in found.others[matters]),
        float(_SPREAD_SLACK * values.std() + _ROUNDING_SLACK * found.size),
    )


def _cause(alias: Alias) -> str:
    return f"collinear with {listed(alias.partners, 4)}" if alias.parts else "always 0"


def _described(aliases: Sequence[Alias]) -> str:
    """Every name, with the cause for the first few."""
    explained = [f"{alias.name!r} ({_cause(alias)})" for alias in aliases[:_MOST_EXPLAINED]]
    return ", ".join(explained + [repr(alias.name) for alias in aliases[_MOST_EXPLAINED:]])


def _without(spec: Spec, dropped: set[Element]) -> Spec:
    """Each coefficient is in one summand: column × variable, or matrix @ variable."""
    gone = {(part.name, part.index) for part in dropped}
    kept = {
        name: [i for i in range(sum(spec.variables[name].lengths) or 1) if (name, i) not in gone]
        for name, _ in gone
    }

    def narrow(variable: Any) -> Expr:
        if not kept.get(variable.name):
            return variable
        return replace(variable, shape=(tuple(variable.shape[0][i] for i in kept[variable.name]),))

    def rule(expr: Expr) -> Expr | None:
        if is_op(expr, "add"):
            return total(part for part in expr.children if part is not nothing)
        if not is_op(expr, "mul", "matmul"):
            return None
        columns, variable = expr.children[0], expr.children[-1]
        if not isinstance(variable, Variable) or variable.name not in kept:
            return None
        if not kept[variable.name]:
            return nothing
        chosen = tuple(columns.children[i] for i in kept[variable.name])
        return Matrix(chosen, variable.shape[0]) @ variable

    nothing = Const(0.0)
    return spec.revised(narrow, rule)
