"""The draws of a saved result, for ArviZ. Loading does not read them."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from bayes_ladder import budgets
from bayes_ladder.errors import FitError
from bayes_ladder.latents.correlated import correlation_matrix
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.inference_data import tree
from bayes_ladder.posterior.printing import printable


def draw_groups(fits: Sequence[Fit]) -> Iterator[tuple[str, xr.Dataset]]:
    """netCDF groups by path: the highest stair's at the root, the others under their names.

    The stairs share the limit of `Fit.idata`, from the highest down.
    """
    room = budgets.MOST_VALUES
    for fit in reversed(fits):
        prefix = "" if fit is fits[-1] else f"/{fit.stair}"
        needed = int(np.prod(fit.draws_shape)) * fit.bound.layout.size
        try:
            draws = fit.bare_idata() if needed <= room else _ungrouped(fit)
        except FitError as error:  # a stair can have an estimate and no distribution around it
            draws = xr.DataTree(xr.Dataset(attrs={"omitted": printable(error)}))
        room -= needed * (needed <= room)
        for path, group in draws.to_dict().items():
            yield (prefix + path).rstrip("/") or "/", group


def _ungrouped(fit: Fit) -> xr.DataTree:
    layout, spec = fit.bound.layout, fit.spec
    names = [n for n in fit.drawn_names if not getattr(spec.variables[n], "by", ())]
    spans = [np.arange(layout.spans[name].start, layout.spans[name].stop) for name in names]
    draws = (
        fit.joint_draws(np.concatenate(spans), True) if names else np.empty((*fit.draws_shape, 0))
    )
    posterior = xr.Dataset(coords=dict(zip(("chain", "draw"), map(np.arange, fit.draws_shape))))
    for name, flat in zip(names, np.split(draws, np.cumsum(list(map(len, spans))), axis=-1)):
        axes = layout.axes(name)
        if name in layout.matrices:
            values = correlation_matrix(flat, len(layout.matrices[name].members))
        else:
            values = flat.reshape(*fit.draws_shape, *spec.variables[name].lengths)
        posterior[layout.names[name]] = xr.DataArray(values, axes, ("chain", "draw", *axes))
    posterior.attrs["omitted"] = "Grouped draws are too many to store. Use load(path).draws()."
    return tree(fit.bound, fit.step, fit.options.method, posterior, fit.solution.sample_stats)
