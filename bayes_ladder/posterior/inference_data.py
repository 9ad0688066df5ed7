"""Estimates and draws as labelled arrays, for xarray and ArviZ."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import derived_array
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.standard_variables import standard_variables
from bayes_ladder.tables.storable import storable_labels


def dataset(
    bound: Bound, values: np.ndarray, names: Iterable[str], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """Flat vectors on the last axis of `values`, as the named variables."""
    layout, arrays = bound.layout, {}
    coords: dict[str, Any] = {dim: np.arange(size) for dim, size in zip(leading, values.shape)}
    for name in names:
        axes = layout.axes(name)
        coords |= axes
        array = (
            derived_array(bound, name, values)
            if name in layout.derived
            else layout.array(name, values)
        )
        arrays[layout.names[name]] = ((*leading, *axes), array)
    return xr.Dataset(arrays, {dim: _plain(labels) for dim, labels in coords.items()})


def posterior_dataset(
    bound: Bound, stair: Stair, draws: np.ndarray, names: list[str]
) -> xr.Dataset:
    """The user's variables and the emitted model's other free ones.

    `draws` come in standard coordinates. To save memory, they leave in the user's.
    """
    leading, extra = ("chain", "draw"), {}
    for name, axes, values in standard_variables(bound, stair, draws, names):
        coords = {dim: _plain(labels) for dim, labels in axes.items()}
        extra[name] = xr.DataArray(values.copy(), coords, (*leading, *axes))
    for chain in draws if bound.coordinates.blocks else ():
        chain[:] = bound.coordinates.typed(chain)
    return dataset(bound, draws, names, leading).assign(extra)


def _plain(labels: Any) -> Any:
    """Text as Python objects, which every ArviZ function and netCDF can take."""
    values = np.asarray(labels)
    return values.astype(object) if values.dtype.kind == "U" else values


def with_storable_labels(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: storable_labels(x) for dim, x in group.indexes.items()})


def observed_data(bound: Bound) -> xr.Dataset:
    layout = bound.layout
    return xr.Dataset(
        {
            layout.names[item]: (
                layout.row_dimension(item),
                frame.column(item.response).astype(
                    np.int64 if item.likelihood.family.discrete else float
                ),
            )
            for item, frame in zip(bound.spec.observed, bound.frames)
            if frame.frequency is None
        }
    )


def tree(
    bound: Bound, stair: Stair, method: str, posterior: xr.Dataset, stats: dict[str, np.ndarray]
) -> xr.DataTree:
    attrs = {
        "inference_library": "bayes_ladder",
        "stair": stair.name,
        "sample_dims": ["chain", "draw"],
    }
    if stair.draws:
        attrs["approximation"] = f"Independent draws from {stair.draws}; not from a sampler."
    elif method in ("laplace", "advi", "ep"):
        attrs["approximation"] = (
            f"Independent draws from the {method} approximation; not from a sampler."
        )
    posterior = with_storable_labels(posterior)
    groups = {"/": xr.Dataset(attrs=attrs), "posterior": posterior.assign_attrs(attrs)}
    if stats:
        coords = {dim: posterior[dim] for dim in ("chain", "draw")}
        groups["sample_stats"] = xr.Dataset(
            {name: (("chain", "draw"), values) for name, values in stats.items()}, coords
        )
    observed = observed_data(bound)
    return xr.DataTree.from_dict(
        groups | ({"observed_data": observed} if observed.data_vars else {})
    )
