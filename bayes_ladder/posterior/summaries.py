"""The tables of a fit: a row for each ungrouped scalar, or for each group."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayes_ladder.errors import FitError
from bayes_ladder.expressions.tree import walk
from bayes_ladder.inference.solution import exactly
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import By
from bayes_ladder.model.values import Quantity
from bayes_ladder.posterior.beliefs import Posterior
from bayes_ladder.posterior.estimate import Estimate, in_the_limit
from bayes_ladder.posterior.levels import level
from bayes_ladder.posterior.quantities import Target, sizes
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.record import ML
from bayes_ladder.stairs.roles import in_likelihood

_COLUMNS = ("estimate", "sd", "lower", "upper")


def _rows(
    targets: list[Target], estimates: list[np.ndarray], prob: float, posterior: Posterior
) -> np.ndarray:
    """By (column, row). The posterior is asked once, since its work is shared."""
    intervals = posterior.intervals([q for item in targets for q in item.quantities], prob)
    columns = (
        np.vstack([estimate, *exactly(np.broadcast_arrays(*interval))])
        for estimate, interval in zip(estimates, intervals)
    )
    blocks = [item.rows([next(columns) for _ in item.quantities]) for item in targets]
    return np.hstack([np.empty((len(_COLUMNS), 0)), *blocks])


def ungrouped(fit: Estimate, prob: float, posterior: Posterior) -> pd.DataFrame:
    layout, names = fit.bound.layout, fit.names + fit.derived_names
    targets = [fit.target(n) for n in names if not getattr(layout.named[n], "by", ())]
    parts = [part for item in targets for part in item.parts]
    estimates = [np.array([_scalar(fit, part)]) for part in parts]
    estimate, _, lower, upper = values = _rows(targets, estimates, prob, posterior)
    for row, part in enumerate(parts if fit.status == "boundary" else ()):
        is_extreme = estimate[row] in (0, np.inf, -np.inf) or part.name in layout.matrices
        if is_extreme or _is_on_edge(fit, part):
            lower[row] = np.fmin(lower[row], estimate[row])
            upper[row] = np.fmax(upper[row], estimate[row])
    return pd.DataFrame(values.T, [label for item in targets for label in item.index], _COLUMNS)


def _is_on_edge(fit: Estimate, part: Element) -> bool:
    """A spread in the user's coordinates is on the edge if its covariance matrix is singular."""
    coordinates, behind = fit.bound.coordinates, [part]
    if derived := fit.bound.layout.derived.get(part.name):
        return any(_is_on_edge(fit, x) for x in fit.bound.layout.elements(*derived.variables))
    if coordinates.is_moved(part):
        is_spread = any(part in block.spreads for block in coordinates.blocks)
        behind = [p for p in walk(coordinates.expr(part)) if isinstance(p, Element) and is_spread]
    return any(fit.bound.layout.start(p) in fit.solution.limits for p in behind)


def _scalar(fit: Estimate, part: Element) -> float:
    layout = fit.bound.layout
    if part.name in layout.derived:
        return fit.derived_point(part.name)[part.index]
    if part.name not in layout.matrices:
        return fit.reported[layout.start(part)]
    matrix = fit.point[layout.names[part.name]].values
    return matrix[np.tril_indices(len(matrix), -1)][part.index]


def grouped(fit: Estimate, item: Target, prob: float, plug_in: bool) -> pd.DataFrame:
    counts = item.rows([sizes(fit.bound, part) for part in item.parts])
    if plug_in:
        rows = _rows([item], list(map(fit.at_point, item.quantities)), prob, fit.plugged_in)
    else:
        rows = _rows([item], fit.estimates(item.quantities), prob, fit.posterior)
    if not fit.step.pools and (by := item.parts[0].by):
        is_empty = item.rows([fit.bound.has_no_rows(by)] * len(item.parts))
        rows[1:, is_empty] = [[np.inf], [-np.inf], [np.inf]]
    return pd.DataFrame({"n": counts, **dict(zip(_COLUMNS, rows))}, index=item.index)


def raw(fit: Estimate, part: Element, quantity: Quantity, kind: str) -> np.ndarray:
    """The quantity on stair 1, with any Hyper that that stair drops taken from this one.

    Stair 1 cannot tell a group from the groups nested in it, so their levels are averaged.
    """
    bound, unpooled = fit.bound, fit.problem.unpooled
    others = [by for by in _in_predictors(bound) if part.by and by != part.by]
    finer = [by for by in others if bound.is_within(by, part.by)]
    nested = finer or any(bound.is_within(part.by, by) for by in others)
    if (
        unpooled is None
        or (kind == "effect" and nested)
        or (finer and part.name in bound.layout.derived)
    ):
        return np.full(quantity.frame.size, np.nan)
    is_eta = np.arange(bound.layout.size) < bound.layout.n_eta
    vectors = np.where(np.isnan(unpooled) & is_eta, fit.vector, unpooled)
    if finer:
        values = _mean_of_finer(fit, part, vectors, max(finer, key=bound.layout.levels))
    else:
        values = in_the_limit(bound, vectors, quantity)
    return np.where(_only_seem_extreme(fit, part, values), np.nan, values)


def _mean_of_finer(fit: Estimate, part: Element, vectors: np.ndarray, finer: By) -> np.ndarray:
    bound = fit.finite_problem.bound
    inner = Quantity(level(bound, part, finer).expr, bound.level_frame(finer))
    values = pd.Series(in_the_limit(bound, vectors, inner)).groupby(inner.frame.codes[part.by])
    return values.mean().reindex(range(bound.layout.levels(part.by))).to_numpy()


def _only_seem_extreme(fit: Estimate, part: Element, values: np.ndarray) -> np.ndarray:
    """Where a covariate separates some rows, its mean puts every level at a limit on stair 1."""
    separation = fit.problem.separation(ML)
    if separation is None or fit.finite_problem is not fit.problem:
        return np.zeros(len(values), bool)
    has_other_rows = separation.rest.frames[0].rows_naming(part.by, len(values)) > 0
    return has_other_rows & (np.isin(values, (0, 1)) | np.isinf(values))


def _in_predictors(bound: Bound) -> list[By]:
    used = in_likelihood(bound.spec)
    return list(dict.fromkeys(p.by for p in bound.spec.params if p.by and p.name in used))


def shrinkage(fit: Estimate, part: Element) -> np.ndarray:
    count = fit.bound.layout.levels(part.by)
    if not fit.step.pools:
        return np.zeros(count)
    if part.name in fit.bound.layout.derived:  # it has no prior of its own to be shrunk towards
        return np.full(count, np.nan)
    routes = fit.finite_problem.routes
    route = routes.get(fit.route) if fit.integrator else routes.quickest
    try:
        return exactly(route.copy().theta.shrinkage(np.nan_to_num(fit.eta, nan=1.0), part))
    except FitError:
        return np.full(count, np.nan)
