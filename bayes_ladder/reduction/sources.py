"""Bind a spec to a table, wherever the table lives."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from bayes_ladder.errors import warn
from bayes_ladder.expressions.tree import Is, walk
from bayes_ladder.model.bound import Bound, assemble, bind
from bayes_ladder.model.design.redundancy import is_nearly_redundant
from bayes_ladder.model.design.terms import settle_terms
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.needs import observed_needs, with_pi_column
from bayes_ladder.spec.whole import Spec
from bayes_ladder.tables.load import in_engine, load
from bayes_ladder.tables.lookalikes import review_further_labels, review_labels
from bayes_ladder.tables.table import Table, stack


def bind_source(spec: Spec, source: Any, encoding: str | None = None) -> Bound:
    """A table in an engine is reduced there if the model allows, and else collected."""
    bound = _bound(spec, source, encoding)
    review_labels(bound.table)
    return bound


def _bound(spec: Spec, source: Any, encoding: str | None) -> Bound:
    if not isinstance(spec, Spec):
        return bind(spec, source, encoding)  # which says what is wrong
    spec = with_pi_column(spec, source, encoding)
    found = in_engine(source, observed_needs(*spec.observed), encoding, lambda x: _fetch(spec, x))
    if found is None:
        return bind(spec, source, encoding)
    settled, table, notes = found
    if table.frequency is None:
        return bind(spec, table)
    if notes:
        warn(" ".join(notes))
    return assemble(spec, settled, table, [None], notes)


def _fetch(declared: Spec, engine: Any) -> tuple[Spec, Table, list[str]]:
    # Imported here so that a table in memory does not pay for them.
    from bayes_ladder.reduction.equivalent_rows import reduce_rows
    from bayes_ladder.reduction.plan import may_reduce, plan_for
    from bayes_ladder.reduction.queries import NeedsRows, Queries

    if engine.reducible and may_reduce(declared):
        with suppress(NeedsRows):
            queries = Queries(engine)
            spec = settle_terms(declared, queries)
            plan = plan_for(spec)
            if plan is not None:
                table, notes = reduce_rows(queries, plan, partial(is_nearly_redundant, spec))
                return spec, engine.confirmed(table), notes
    return declared, engine.collect(), []


def extended(old: Bound, source: Any, encoding: str | None = None) -> tuple[Table, tuple[str, ...]]:
    """The fitted rows with further ones, which are checked first, and the notes on both."""
    needs = observed_needs(*old.spec.observed).after(old.table)
    found = in_engine(source, needs, encoding, lambda engine: _fetch(old.spec, engine))
    _, fresh, notes = found or (old.spec, load(source, needs, encoding), [])
    if not fresh.size:
        return old.table, old.notes
    if notes:
        warn(" ".join(notes))
    checked = bind(old.spec, fresh)  # so that an error names a row of the new table
    exprs = [x for item in old.spec.observed for x in (item.response, *item.likelihood.args)]
    for part in walk(*exprs):
        if isinstance(part, Is) and fresh.frequency is not None:
            checked.everything.data(part)  # refuses a category that the fit has not seen
    review_further_labels(old.table, checked.table)
    tables = [old.table, checked.table]
    # A reduced table holds expressions, such as log(x), in place of their columns.
    held = next((table.numbers for table in tables if table.frequency is not None), None)
    if held is not None:
        tables = [replace(t, numbers={key: Frame(t).column(key) for key in held}) for t in tables]
    return stack(*tables), (*old.notes, *notes, *checked.notes)
