"""Which columns a spec uses, and which rows have them all."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Col, Expr, Is, Lookup, Pi, Term, is_op, rewrite, walk
from bayes_ladder.spec.formulas.functions import is_text
from bayes_ladder.spec.nodes import At, Param, Variable
from bayes_ladder.spec.whole import Observed, Spec
from bayes_ladder.tables.load import column_names
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.table import Table


def needs_of(exprs: Iterable[Expr], either: Iterable[str] = ()) -> Needs:
    """The columns behind expressions, and behind the priors of their variables."""
    found: dict[str, dict[str, None]] = {
        "numbers": {},
        "labels": {},
        "either": dict.fromkeys(either),
        "categories": {},
        "binary": dict.fromkeys(either),
    }
    seen: set[str] = set()

    def visit(expr: Expr, kind: str = "numbers") -> None:
        if isinstance(expr, Col):
            found[kind][expr.name] = None
        elif isinstance(expr, Is):
            found["categories"][expr.column] = None
        elif isinstance(expr, At):  # the priors behind it use no columns
            found["labels"] |= dict.fromkeys(expr.columns)
        elif isinstance(expr, Variable):
            if expr.name not in seen:
                seen.add(expr.name)
                found["labels"] |= dict.fromkeys(expr.by if isinstance(expr, Param) else ())
                for parent in expr.parents:
                    visit(parent)
        else:
            if isinstance(expr, Lookup):
                found["labels" if expr.args else "categories"] |= dict.fromkeys(expr.by)
            for place, child in enumerate(expr.children):
                visit(child, _kind_of_argument(expr, place))

    for expr in exprs:
        visit(expr)
    found["labels"] |= found["categories"]
    return Needs(**{kind: tuple(names) for kind, names in found.items()})  # type: ignore[arg-type]


def _kind_of_argument(expr: Expr, place: int) -> str:
    """How a column is read if it is this argument of `expr`."""
    if is_op(expr, "ave") and place > 0:
        return "labels"
    if is_op(expr, "category") or any(map(is_text, expr.children)):
        return "categories"
    is_open = isinstance(expr, Term) or is_op(expr, "as_is", "as_numeric", "in")
    return "either" if is_open else "numbers"


def observed_needs(*observed: Observed) -> Needs:
    binary = [o for o in observed if o.likelihood.family.is_binary and isinstance(o.column, str)]
    responses = [item.response for item in observed if item not in binary]
    args = [arg for item in observed for arg in item.likelihood.args]
    args += [part for item in observed for alias in item.aliases for part in alias.exprs]
    return needs_of(responses + args, [item.name for item in binary])


def with_pi_column(spec: Spec, source: Any, encoding: str | None = None) -> Spec:
    """As in R, a column called pi hides the number in a formula."""
    exprs = [x for item in spec.observed for x in (item.response, *item.likelihood.args)]
    if not any(isinstance(part, Pi) for part in walk(*exprs)):
        return spec
    if "pi" not in column_names(source, observed_needs(*spec.observed), encoding):
        return spec

    def column(expr: Expr) -> Expr:
        return rewrite(expr, lambda part: Col("pi") if isinstance(part, Pi) else None)

    return Spec(
        *(
            replace(item, column=column(item.response), likelihood=item.likelihood.map(column))
            for item in spec.observed
        ),
        *spec.derived,
    )


def gaps(table: Table, needs: Needs) -> dict[str, np.ndarray]:
    """For each column that has missing values, where they are."""
    found = {}
    for name in needs.names:
        if Col(name) in table.numbers:
            missing = np.isnan(table.numbers[Col(name)])
        elif name in table.labels:
            missing = table.labels[name].codes < 0
        else:
            continue
        if missing.any():
            found[name] = missing
    return found


def left_out(name: str, rows: int, counts: dict[str, int]) -> str:
    causes = ", ".join(f"{count:,} in {column!r}" for column, count in counts.items())
    return f"{rows:,} row{'s' * (rows > 1)} of {name!r} left out for missing values: {causes}."


def _meant_rows(observed: tuple[Observed, ...], table: Table) -> list[np.ndarray]:
    """All rows, unless responses are stacked one below another: those blanks are no loss."""
    every = np.ones(table.size, bool)
    if len(observed) == 1:
        return [every]
    blanks = [gaps(table, needs_of([item.response])).values() for item in observed]
    present = [~np.logical_or.reduce([~every, *blank]) for blank in blanks]
    pairs = itertools.combinations(present, 2)
    if not all(x.any() for x in present) or any((a & b).any() and (a != b).any() for a, b in pairs):
        return [every] * len(observed)
    return [rows | ~np.logical_or.reduce(present) for rows in present]


def complete_rows(
    observed: tuple[Observed, ...], table: Table
) -> tuple[Table, list[np.ndarray | None], list[str]]:
    """The rows that some `Observed` can use, each one's mask over them, and what was left out."""
    if not table.size:
        raise DataError("The table has no rows. Check the filter or the file that produced it.")
    masks: list[np.ndarray | None] = []
    notes = []
    for item, meant in zip(observed, _meant_rows(observed, table)):
        missing = gaps(table, observed_needs(item))
        masks.append(~np.logical_or.reduce(list(missing.values())) if missing else None)
        if (mask := masks[-1]) is not None and (lost := int((~mask & meant).sum())):
            counts = {name: n for name, where in missing.items() if (n := int(where[meant].sum()))}
            notes.append(left_out(item.name, lost, counts))
            if not mask.any():
                raise DataError(f"No complete row is left. {notes[-1]} Fill or drop those columns.")
    if any(mask is None for mask in masks):
        return table, masks, notes
    kept = np.flatnonzero(np.logical_or.reduce(masks))  # type: ignore[arg-type]
    narrowed = [None if mask is None or mask[kept].all() else mask[kept] for mask in masks]
    return table.take(kept).compact(), narrowed, notes
