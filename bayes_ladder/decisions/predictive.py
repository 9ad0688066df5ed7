"""Predictive draws and the pointwise log likelihood, for ArviZ's checks and comparisons."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayes_ladder import budgets
from bayes_ladder.decisions.forward import draw_rows, draw_vectors, require_priors
from bayes_ladder.decisions.subjects import require_fit
from bayes_ladder.density.row_densities import Form, Slot, density_of
from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Const, Expr, Matrix, is_op
from bayes_ladder.inference.sampler import refuse_too_many
from bayes_ladder.inference.solution import Options
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Values
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.inference_data import dataset, row_dimension

_LEADING = ("chain", "draw")


def predictive(
    fit: Fit,
    prior: bool = False,
    posterior: bool = True,
    log_likelihood: bool = True,
    seed: int | None = None,
) -> xr.DataTree:
    """A copy of `fit.idata` with the groups asked for, on the rows of its `observed_data`.

    `prior` adds `prior` and `prior_predictive`, from the priors in `fit.spec`. `posterior` adds
    `posterior_predictive`, and `log_likelihood` each row's log density, for the same draws as
    the `posterior` group.
    """
    require_fit(fit, "predictive")
    bound, (chains, draws) = fit.bound, fit.draws_shape
    entropy = [fit.options.seed or 0, 3] if seed is None else Options(seed=seed).seed
    before, after = np.random.default_rng(entropy).spawn(2)
    if any(frame.frequency is not None for frame in bound.frames):
        raise DataError(
            "This fit kept sums of its table, not the rows. Fit a table that is in memory."
        )
    variables = list(bound.spec.variables.values())
    if prior:
        require_priors(variables, "Give proper priors, or leave out prior=True.")
    rows = sum(frame.size for frame in bound.frames) * sum(
        map(bool, (prior, posterior, log_likelihood))
    )
    refuse_too_many(
        chains * draws,
        rows + bound.layout.size * (1 + bool(prior)),
        "Ask for fewer groups, refit with fewer `draws`, or use fit.predict.",
    )
    groups = {}
    if prior:
        vectors = draw_vectors(bound, variables, {}, chains * draws, before)[None]
        groups["prior"] = dataset(
            bound, bound.coordinates.typed(vectors), bound.layout.spans, _LEADING
        )
        groups["prior_predictive"] = _by_row(bound, vectors, partial(draw_rows, rng=before), True)
    if posterior or log_likelihood:
        vectors = fit.joint_draws()
    if posterior:
        groups["posterior_predictive"] = _by_row(
            bound, vectors, partial(draw_rows, rng=after), True
        )
    if log_likelihood:
        groups["log_likelihood"] = _by_row(bound, vectors, _log_densities, False)
    tree = fit.idata.copy(deep=True)
    for name, group in groups.items():
        tree[name] = group.assign_attrs(sample_dims=list(_LEADING))
    return tree


def _by_row(
    bound: Bound, vectors: np.ndarray, compute: Callable[..., np.ndarray], is_response: bool
) -> xr.Dataset:
    """`compute` for each `Observed`, by (chain, draw, row)."""
    shape, flat, arrays = vectors.shape[:2], vectors.reshape(-1, vectors.shape[-1]), {}
    for place, (item, frame) in enumerate(zip(bound.spec.observed, bound.frames)):
        values, step = (
            np.empty((len(flat), frame.size)),
            max(1, budgets.BATCH_VALUES // max(frame.size, 1)),
        )
        for start in range(0, len(flat), step):
            values[start : start + step] = compute(bound, place, flat[start : start + step], frame)
        if is_response and item.likelihood.family.discrete and values.max(initial=0) < 2.0**63:
            values = values.astype(np.int64)
        dims = (*_LEADING, row_dimension(bound, place))
        arrays[bound.layout.names[item]] = dims, values.reshape(*shape, frame.size)
    return xr.Dataset(arrays, {dim: np.arange(size) for dim, size in zip(_LEADING, shape)})


def _log_densities(bound: Bound, place: int, vectors: np.ndarray, frame: Frame) -> np.ndarray:
    """PyMC's own log density of each row, with every constant."""
    item, values = bound.spec.observed[place], Values(bound, vectors, frame)
    args: list[Any] = []

    def slot(expr: Expr) -> Expr:
        if isinstance(expr, Const):
            return expr
        # A link stays inside the density, which then keeps its digits in the far tails.
        if isinstance(expr, Matrix) or is_op(expr, "invlogit"):
            return expr.with_children(tuple(map(slot, expr.children)))
        args.append(values(expr))
        return Slot(len(args) - 1)

    like = (bound.likelihoods[place] or item.likelihood).map(slot)
    args.append(frame.column(item.response))
    density = density_of(Form(like, Slot(len(args) - 1), None, 0, 0, len(args)))
    with np.errstate(all="ignore"):
        return density.evaluate(0, args)[0]
