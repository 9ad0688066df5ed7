"""Whether the fit's rows, groups and columns are those of the table."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bayes_ladder.checks.lines import Line, log_line
from bayes_ladder.checks.own_rows import OwnRows
from bayes_ladder.checks.probes import Height, with_rounding
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.internals.pymc import stabilised
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.needs import needs_of, observed_needs
from bayes_ladder.model.rules import silence
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.posterior.pointwise import log_likelihoods, log_priors
from bayes_ladder.spec.nodes import At, Param, grouping_of, uses_in, variables_in
from bayes_ladder.spec.whole import Observed
from bayes_ladder.tables.table import Table


def bound_likelihood(bound: Bound, vectors: np.ndarray) -> np.ndarray:
    """log p(D | θ, η) as the routes see it."""
    total = np.zeros(len(vectors))
    for place, frame in enumerate(bound.frames):
        weights = np.ones(frame.size) if frame.frequency is None else frame.frequency
        total += log_likelihoods(bound, place, vectors, frame) @ weights + frame.table.constant
    return total


def against_table(bound: Bound, table: Table, vector: np.ndarray) -> Iterator[Line]:
    """The fit's densities at `vector`, beside PyMC's on the table's own labels and columns."""
    rows = {item: _informative(bound, table, item) for item in bound.spec.observed}
    strangers = sum(int((~_is_known(own)).sum()) for own in rows.values())
    if strangers:
        yield Line("rows in groups that the fit lacks", strangers, 0, strangers, 0, "rows")
        return
    likelihood = _compiled(bound, partial(_likelihood, rows))
    exact, rounding = with_rounding(bound, lambda x: likelihood(bound.coordinates.typed(x)), vector)
    found = float(bound_likelihood(bound, vector[None])[0])
    yield log_line("log likelihood at a test point, from the table", found, exact, rounding)
    for param in (x for x in bound.spec.params if _prior_reads_the_table(bound, x)):
        own = _by_label(bound, OwnRows.complete(table, needs_of([param])), [param, *param.parents])
        own = own.take(_is_known(own))
        own = own.take(np.unique(own.codes[param.by], return_index=True)[1])
        exact, rounding = with_rounding(
            bound, _compiled(bound, partial(_prior, param, own)), vector
        )
        found = float(log_priors(bound, param, vector[None]).sum())
        name = f"log prior of {param.name} at a test point, from the table"
        yield log_line(name, found, exact, rounding)


def _informative(bound: Bound, table: Table, item: Observed) -> OwnRows:
    rows = OwnRows.complete(table, observed_needs(item))
    if (silent := silence(item.likelihood)) is not None:
        rows = rows.take(rows.column(silent[0]) != silent[1])
    return _by_label(bound, rows, list(item.likelihood.args))


def _by_label(bound: Bound, rows: OwnRows, exprs: list[Expr]) -> OwnRows:
    """Find each row's groups by their labels in the fit's results."""
    for use in (use for use in uses_in(*exprs) if use.key):
        by = grouping_of(use.key)
        columns = use.columns if isinstance(use, At) else by
        rows.codes[use.key] = rows.places(columns, bound.layout.groupings[by].levels)
    return rows


def _is_known(rows: OwnRows) -> np.ndarray:
    return np.all([rows.rows >= 0, *(codes >= 0 for codes in rows.codes.values())], axis=0)


def _prior_reads_the_table(bound: Bound, param: Param) -> bool:
    """Whether a group's prior uses its columns, or the group that it lies in."""
    nested = any(getattr(parent, "by", ()) for parent in variables_in(*param.parents))
    independent = param.correlation is None and param.structure is None
    if bound.spec.is_indexed(param.by):  # a row then belongs to no one level
        return False
    return bool(param.by and independent and (nested or needs_of(param.parents).names))


def _likelihood(rows: dict[Observed, OwnRows], variables: dict[str, Any]) -> Any:
    from bayes_ladder.model.tensors import Tensors, log_density

    total = 0.0
    for item, own in rows.items():
        build, table = Tensors(own, variables), own.table  # type: ignore[arg-type]

        def by_row(expr: Expr, build: Tensors = build) -> Any:
            value = build(expr)
            return value[:, 0] if value.ndim == 2 else value

        weights = 1.0 if table.frequency is None else table.frequency[own.rows]
        densities = log_density(item.likelihood, own.column(item.response), by_row)
        total += (densities * weights).sum() + table.constant
    return total


def _prior(param: Param, rows: OwnRows, variables: dict[str, Any]) -> Any:
    from bayes_ladder.model.tensors import Tensors, log_density

    build = Tensors(rows, variables)  # type: ignore[arg-type]
    return log_density(param.prior, build(param), partial(build, axes=len(param.shape))).sum()


def _compiled(bound: Bound, graph: Any) -> Height:
    import pytensor
    import pytensor.tensor as pt

    from bayes_ladder.model.tensors import QUICK, unpack

    with GRAPH_LOCK:
        vector = pt.dvector()
        output = stabilised(graph(unpack(bound.layout, vector)))
        function = pytensor.function([vector], output, on_unused_input="ignore", **QUICK)
    return lambda vectors: np.array([function(each) for each in vectors])
