"""The tables of a fit: a row for each ungrouped scalar, or for each group."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_ladder.bind.algebra import Element
from bayes_ladder.bind.values import Quantity, Values
from bayes_ladder.errors import FitError
from bayes_ladder.results.posterior import Posterior
from bayes_ladder.results.quantities import Target, sizes, target
from bayes_ladder.stairs.solution import exactly

if TYPE_CHECKING:
    from bayes_ladder.results.fit import Fit

_COLUMNS = ("estimate", "sd", "lower", "upper")


def _values(fit: Fit, targets: list[Target], prob: float, posterior: Posterior) -> np.ndarray:
    """By (column, row). The posterior is asked once, since its work is shared."""
    intervals = iter(posterior.intervals([q for item in targets for q in item.quantities], prob))

    def columns(quantity: Quantity) -> np.ndarray:
        return np.vstack([fit.at_point(quantity), *exactly(np.broadcast_arrays(*next(intervals)))])

    blocks = [item.rows(list(map(columns, item.quantities))) for item in targets]
    return np.hstack([np.empty((len(_COLUMNS), 0)), *blocks])


def ungrouped(fit: Fit, prob: float, posterior: Posterior) -> pd.DataFrame:
    layout, variables = fit.bound.layout, fit.spec.variables
    targets = [target(fit.bound, n) for n in fit.names if not getattr(variables[n], "by", ())]
    estimate, _, lower, upper = values = _values(fit, targets, prob, posterior)
    for row, part in enumerate(part for item in targets for part in item.parts):
        if part.name in layout.matrices:
            matrix = fit.point[layout.names[part.name]].values
            estimate[row] = matrix[np.tril_indices(len(matrix), -1)][part.index]
        on_edge = layout.start(part) in fit.solution.limits or estimate[row] in (0, np.inf)
        if fit.status == "boundary" and on_edge:
            lower[row] = np.fmin(lower[row], estimate[row])
            upper[row] = np.fmax(upper[row], estimate[row])
    return pd.DataFrame(values.T, [label for item in targets for label in item.index], _COLUMNS)


def grouped(fit: Fit, item: Target, prob: float, posterior: Posterior) -> pd.DataFrame:
    counts = item.rows([sizes(fit.bound, part) for part in item.parts])
    columns = dict(zip(_COLUMNS, _values(fit, [item], prob, posterior)))
    return pd.DataFrame({"n": counts, **columns}, index=item.index)


def raw(fit: Fit, quantity: Quantity) -> np.ndarray:
    """The quantity on stair 1, with any Hyper that that stair drops taken from this one."""
    unpooled = fit.problem.unpooled
    if unpooled is None:
        return np.full(quantity.frame.size, np.nan)
    eta, theta = np.split(unpooled, [fit.bound.layout.n_eta])
    vector = np.append(np.where(np.isnan(eta), fit.eta, eta), theta)
    return exactly(Values(fit.bound, vector[None], quantity.frame).full(quantity.expr)[0])


def shrinkage(fit: Fit, part: Element) -> np.ndarray:
    count = fit.bound.layout.levels(part.by)
    if fit.stair == "ml":
        return np.zeros(count)
    route = fit.integrator or fit.problem.routes.first(("conjugate", "gaussian", "laplace"))
    assert route is not None
    try:
        return exactly(route.fresh().shrinkage(np.nan_to_num(fit.eta, nan=1.0), part))
    except FitError:
        return np.full(count, np.nan)
