"""ArviZ's `log_likelihood` and `log_prior` groups, and which of them `idata` can afford."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from bayes_ladder import budgets
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.posterior.estimate import Estimate
from bayes_ladder.posterior.inference_data import with_storable_labels
from bayes_ladder.posterior.pointwise import has_own_prior, log_likelihoods, log_priors
from bayes_ladder.spec.nodes import Param, Variable

LEADING = ("chain", "draw")
#: From vectors by (chain, draw, position) to one of ArviZ's groups.
Maker = Callable[[np.ndarray], xr.Dataset]


def affordable_groups(fit: Estimate) -> tuple[dict[str, Maker], str]:
    """The groups that `idata` holds, and what it says of the others."""
    bound, count = fit.bound, int(np.prod(fit.draws_shape))
    makers: dict[str, Maker] = {}
    omitted: list[str] = []

    def offer(name: str, width: int, make: Maker, remedy: str) -> None:
        if count * width <= budgets.DENSITY_VALUES:
            makers[name] = make
        else:
            omitted.append(
                f"{name} would have {count * width:,} values, and idata holds up to "
                f"{budgets.DENSITY_VALUES:,}. Use bl.predictive(fit, posterior=False), {remedy}."
            )

    if any(frame.frequency is not None for frame in bound.frames):
        omitted.append("log_likelihood needs the rows. Fit a table that is in memory.")
    else:
        rows = sum(frame.size for frame in bound.frames)
        make = partial(by_row, bound, bound.frames, log_likelihoods)
        offer("log_likelihood", rows, make, "with rows= or draws= for a subset")
    if variables := with_priors(fit):
        make = partial(log_prior_group, bound, variables)
        offer("log_prior", bound.layout.size, make, "with draws= for a subset")
    return makers, " ".join(omitted)


def with_priors(fit: Estimate) -> list[Variable]:
    """The variables that have draws, and whose priors the stair uses."""
    return [
        variable
        for variable in (fit.spec.variables[name] for name in fit.drawn_names)
        if has_own_prior(variable)
        if (fit.step.pools if isinstance(variable, Param) else fit.step.uses_hyper_priors)
    ]


def log_prior_group(bound: Bound, variables: list[Variable], vectors: np.ndarray) -> xr.Dataset:
    layout, shape = bound.layout, vectors.shape[:2]
    group = _empty(shape)
    for variable in variables:
        with np.errstate(all="ignore"):
            values = log_priors(bound, variable, vectors.reshape(-1, layout.size))
        axes = layout.axes(variable.name) if values.ndim > 1 else {}
        group[layout.names[variable.name]] = xr.DataArray(
            values.reshape(*shape, *values.shape[1:]),
            {dim: np.asarray(labels) for dim, labels in axes.items()},
            (*LEADING, *axes),
        )
    return with_storable_labels(group)


def by_row(
    bound: Bound,
    frames: Sequence[Frame],
    compute: Callable[[Bound, int, np.ndarray, Frame], np.ndarray],
    vectors: np.ndarray,
) -> xr.Dataset:
    """`compute` on each `Observed`'s frame, by (chain, draw, row)."""
    shape, flat = vectors.shape[:2], vectors.reshape(-1, vectors.shape[-1])
    group = _empty(shape)
    for place, (item, frame) in enumerate(zip(bound.spec.observed, frames)):
        values = np.empty((len(flat), frame.size))
        step = max(1, budgets.BATCH_VALUES // max(frame.size, 1))
        for start in range(0, len(flat), step):
            values[start : start + step] = compute(bound, place, flat[start : start + step], frame)
        dims = (*LEADING, bound.layout.row_dimension(item))
        group[bound.layout.names[item]] = dims, values.reshape(*shape, frame.size)
    return group


def _empty(shape: tuple[int, ...]) -> xr.Dataset:
    coords = {dim: np.arange(size) for dim, size in zip(LEADING, shape)}
    return xr.Dataset(coords=coords, attrs={"sample_dims": list(LEADING)})
