"""Find which axes of each variable are groups, from how the rows index it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.bridge.cells import Cells, Pick, Source, positions_in, random_picks
from bayes_ladder.bridge.columns import Column, Columns
from bayes_ladder.bridge.sites import Site
from bayes_ladder.expressions.tree import Expr, walk

_NO_ROWS = np.empty(0, int)


class Place(NamedTuple):
    """Where a tensor meets the table: `positions[i]` are its cells that belong to `rows[i]`.

    A tensor that belongs to no row has one entry, with all of its cells.
    """

    rows: np.ndarray
    positions: np.ndarray

    def of(self, shape: tuple[int, ...], expr: Expr) -> Expr:
        return Cells(shape, expr).taken(self.positions).expr

    def split(self, pick: Pick) -> list[np.ndarray]:
        """For each cell of a row, what a placed leaf reads down the rows, or in all of them."""
        positions = np.broadcast_to(pick.positions, self.positions.shape)
        found = positions.reshape(len(positions), -1).T
        return [x[:1] if (x == x[0]).all() else x for x in found]


@dataclass(frozen=True)
class Use:
    """The element that each row reads: an index for each axis, of length 1 if it is fixed."""

    rows: np.ndarray
    index: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, source: Source, rows: np.ndarray, positions: np.ndarray) -> "Use":
        index = np.unravel_index(positions, source.shape) if source.shape else ()
        return cls(rows, tuple(x[:1] if (x == x[0]).all() else x for x in index))

    @property
    def varying(self) -> tuple[int, ...]:
        return tuple(axis for axis, codes in enumerate(self.index) if len(codes) > 1)


@dataclass(frozen=True)
class Grouping:
    """The column of labels for each axis that is a group. There are none for a plain array.

    Where several columns name the levels of one axis, `dimension` stands for them all.
    """

    axes: tuple[int, ...] = ()
    columns: tuple[Column, ...] = ()
    dimension: str | None = None

    @property
    def by(self) -> tuple[str, ...]:
        return (self.dimension,) if self.dimension else tuple(c.name for c in self.columns)

    def place(self, shape: tuple[int, ...]) -> Place:
        if not self.axes:
            return Place(_NO_ROWS, positions_in(shape)[None])
        if self.dimension:  # any level speaks for all
            return Place(_NO_ROWS, self.groups_first(shape)[:1])
        codes = np.array([column.values for column in self.columns])
        rows = np.flatnonzero(~np.isnan(codes).any(axis=0))
        return Place(rows, self.groups_first(shape)[tuple(codes[:, rows].astype(int))])

    def groups_first(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.moveaxis(positions_in(shape), self.axes, range(len(self.axes)))


class Groupings:
    """`params` names the variables that may have groups; None allows all."""

    def __init__(self, model: Any, sites: list[Site], params: Collection[str] | None) -> None:
        self._rows = _rows_by_size([site for site in sites if site.is_observed])
        self.columns = Columns(model, sum(self._rows))
        self.found: dict[Source, Grouping] = {}
        #: The variables of which different rows read different elements.
        self.indexed: set[Source] = set()
        self._in_priors = {x for site in sites if not site.is_observed for x in site.parents}
        self._uses: dict[Source, list[Use]] = {site.source: [] for site in sites}
        for site in (site for site in sites if site.is_observed):
            self._note_uses(site)
        for site in (site for site in reversed(sites) if not site.is_observed):
            self.found[site.source] = self._grouping(site, params is None or site.name in params)
            self._note_uses(site)
        self.columns.name_labels()

    def place(self, site: Site) -> Place:
        if not site.is_observed:
            return self.found[site.source].place(site.source.shape)
        size = math.prod(site.source.shape)
        return Place(self._rows[size], np.arange(size))

    def labels(self, source: Source, use: Use) -> tuple[Column, ...]:
        return tuple(self.columns.labels(source, k, use.rows, use.index[k]) for k in use.varying)

    def _note_uses(self, site: Site) -> None:
        place = self.place(site)
        for pick in random_picks(*(place.of(site.source.shape, arg) for arg in site.args)):
            self._uses[pick.source] += [
                Use.of(pick.source, place.rows, positions) for positions in place.split(pick)
            ]

    def _grouping(self, site: Site, may_have_groups: bool) -> Grouping:
        """A variable that is also read at a fixed level, as by its own mean, stays an array."""
        uses = self._uses[site.source]
        choices = list(dict.fromkeys(self.labels(site.source, use) for use in uses))
        if any(choices):
            self.indexed.add(site.source)
        if not may_have_groups or site.basis is not None or len({use.varying for use in uses}) != 1:
            return Grouping()
        if len(choices) == 1:
            return Grouping(uses[0].varying, choices[0])
        axis, *others = uses[0].varying
        if others or site.source in self._in_priors or not _has_one_prior(site, axis):
            return Grouping()
        return Grouping((axis,), (), self.columns.dimension(self.columns.axis(site.source, axis)))


def _has_one_prior(site: Site, axis: int) -> bool:
    """Whether all levels along an axis have the same prior, as `at` requires."""
    picks = (x for x in walk(*site.args) if isinstance(x, Pick))
    spread = (np.broadcast_to(pick.positions, site.source.shape) for pick in picks)
    return not any(np.diff(positions, axis=axis).any() for positions in spread)


def _rows_by_size(observed: list[Site]) -> dict[int, np.ndarray]:
    """Observed variables of one size lie side by side, and those of another size below them."""
    sizes = list(dict.fromkeys(math.prod(site.source.shape) for site in observed))
    return {size: np.arange(end - size, end) for size, end in zip(sizes, np.cumsum(sizes))}
