"""Read Deterministics as `Derived` quantities. One that cannot be read changes no fit."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.bridge.arrays import element_of
from bayes_ladder.bridge.cells import Cells, Pick, Source, Unreadable, random_picks
from bayes_ladder.bridge.graph import MOST_TERMS
from bayes_ladder.bridge.groupings import Grouping, Place, Use
from bayes_ladder.bridge.sites import Site, Sites
from bayes_ladder.bridge.translation import Translation, written
from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.spec.nodes import Derived


class Named(NamedTuple):
    derived: Derived
    tensor: Any
    source: Source
    grouping: Grouping


def deterministics(
    reader: Sites, sites: list[Site], translation: Translation
) -> tuple[list[Named], list[str]]:
    """Those that were read, and the names of those left out.

    One with a value for each row is in neither list, since `predict` gives such values.
    """
    by_row = {site.source.shape for site in sites if site.is_observed} - {()}
    taken = {site.name for site in sites}
    taken |= {site.covariance.correlation.name for site in sites if site.covariance}
    taken |= {site.name.removesuffix("_observed") for site in sites if site.is_observed}
    found, left_out = [], []
    for tensor in (x for x in reader.model.deterministics if x.name not in taken):
        try:
            cells = reader.graphs.cells(tensor)
            grouping = _grouping(cells, translation)
            if grouping.axes or cells.shape not in by_row:
                derived = Derived(tensor.name, _expression(cells, grouping, translation))
                found.append(Named(derived, tensor, Source(tensor.name, cells.shape), grouping))
        except (Unreadable, SpecError):
            left_out.append(tensor.name)
    return found, left_out


def _grouping(cells: Cells, translation: Translation) -> Grouping:
    """That of a Param whose levels run, in their order, along an axis."""
    for pick in random_picks(cells.expr):
        own = translation.groupings.found.get(pick.source)
        if own is not None and len(own.axes) == 1:
            for axis in range(len(cells.shape)):
                if _runs_along(pick, own.axes[0], cells.shape, axis):
                    return Grouping((axis,), own.columns, own.dimension)
    return Grouping()


def _runs_along(pick: Pick, own: int, shape: tuple[int, ...], axis: int) -> bool:
    levels = np.unravel_index(np.broadcast_to(pick.positions, shape), pick.source.shape)[own]
    in_order = np.moveaxis(levels, axis, -1) == np.arange(shape[axis])
    return shape[axis] == pick.source.shape[own] and bool(in_order.all())


def _expression(cells: Cells, grouping: Grouping, translation: Translation) -> Expr:
    place = grouping.place(cells.shape)
    if grouping.dimension:  # no row belongs to one level, so the levels stand in for rows
        positions = grouping.groups_first(cells.shape)
        place = Place(np.arange(len(positions)), positions)
    if math.prod(place.positions.shape[1:]) > MOST_TERMS:
        raise Unreadable("has too many elements")
    return written(place.of(*cells), place, functools.partial(_leaf, translation, grouping))


def _leaf(
    translation: Translation, grouping: Grouping, source: Source, rows: np.ndarray, at: np.ndarray
) -> Expr:
    use = Use.of(source, rows, at)
    if source.values is not None:
        if use.varying and grouping.dimension:
            raise Unreadable("uses data that no column can hold")
        return translation.leaf("x", source, rows, at)
    if source not in translation.variables:
        raise Unreadable("uses a variable that the spec does not have")
    variable, own = translation.variables[source], translation.groupings.found[source]
    if use.varying != own.axes or not _is_at_own_level(use, own, grouping):
        raise Unreadable("mixes the levels of a group")
    index = tuple(int(codes[0]) for codes in use.index if len(codes) == 1)
    lengths = tuple(n for axis, n in enumerate(source.shape) if axis not in own.axes)
    return element_of(variable, lengths, index)


def _is_at_own_level(use: Use, own: Grouping, grouping: Grouping) -> bool:
    if own.axes and own.dimension != grouping.dimension:
        return False
    levels = [use.rows] if own.dimension else [column.values[use.rows] for column in own.columns]
    return all(np.array_equal(use.index[axis], codes) for axis, codes in zip(own.axes, levels))
