"""The table that a model's arrays make: a row for each observation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.bridge.cells import Source


@dataclass(frozen=True, eq=False)
class Axis:
    """A dimension. Without a name, those of one length are taken for the same."""

    name: str | None
    labels: pd.Index


@dataclass(eq=False)
class Column:
    """Numbers, or places on an `axis`. Rows that do not use it are NaN."""

    hint: str
    values: np.ndarray
    axis: Axis | None = None
    name: str = ""

    def agrees(self, rows: np.ndarray, values: np.ndarray) -> bool:
        mine = self.values[rows]
        return bool(((mine == values) | np.isnan(mine)).all())


class Columns:
    """Equal arrays share a column, which is named as in the model where the model names it."""

    def __init__(self, model: Any, size: int) -> None:
        self.model, self.size = model, size
        self.all: list[Column] = []
        self._axes: dict[Any, Axis] = {}
        self._dimensions: dict[Axis, str] = {}
        self._taken = {rv.name.casefold() for rv in model.basic_RVs + model.deterministics}

    def axis(self, source: Source, place: int) -> Axis:
        dims, length = dims_of(self.model, source), source.shape[place]
        dim = dims[place] if dims else None
        if (dim, length) not in self._axes:
            self._axes[dim, length] = Axis(dim, _labels(self.model.coords.get(dim), length))
        return self._axes[dim, length]

    def dimension(self, axis: Axis) -> str:
        """A name for the levels of an axis, which no column has."""
        if axis not in self._dimensions:
            self._dimensions[axis] = self._spare(axis.name or "group")
        return self._dimensions[axis]

    def response(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        self.all.append(Column("", np.full(self.size, np.nan), name=name))
        self.all[-1].values[rows] = values

    def numbers(self, hint: str, rows: np.ndarray, values: np.ndarray) -> str:
        column = self._shared(hint, None, rows, values)
        column.name = column.name or self._spare(hint)
        return column.name

    def labels(self, source: Source, place: int, rows: np.ndarray, codes: np.ndarray) -> Column:
        return self._shared(f"{source.name}_group", self.axis(source, place), rows, codes)

    def _shared(self, hint: str, axis: Axis | None, rows: np.ndarray, values: np.ndarray) -> Column:
        alike = (c for c in self.all if c.axis is axis and (axis is not None or c.hint == hint))
        column = next((c for c in alike if c.agrees(rows, values)), None)
        if column is None:
            column = Column(hint, np.full(self.size, np.nan), axis)
            self.all.append(column)
        column.values[rows] = values
        return column

    def name_labels(self) -> None:
        """A dimension names its only column. Several are told apart by their `pm.Data`."""
        for column in (c for c in self.all if c.axis and not c.name):
            dim = column.axis and column.axis.name
            is_only = sum(other.axis is column.axis for other in self.all) == 1
            wanted = dim if dim and is_only else self._data_like(column) or dim or column.hint
            column.name = self._spare(wanted)

    def _data_like(self, column: Column) -> str | None:
        filled = column.values[~np.isnan(column.values)]
        same = (x for x in self.model.data_vars if np.array_equal(np.ravel(x.get_value()), filled))
        return next((x.name for x in same), None)

    def _spare(self, wanted: str) -> str:
        name, count = wanted, 1
        while name.casefold() in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name.casefold())
        return name

    def table(self, names: Iterable[str]) -> pd.DataFrame:
        wanted = set(names)
        return pd.DataFrame({c.name: _stored(c) for c in self.all if c.name in wanted})


def dims_of(model: Any, source: Source) -> tuple[str | None, ...]:
    return tuple(model.named_vars_to_dims.get(source.name) or source.dims)


def _labels(coords: Any, length: int) -> pd.Index:
    """Positions stand in for coordinates that are absent or do not tell the levels apart."""
    given = () if coords is None else coords
    labels = pd.Index([":".join(map(str, x)) if isinstance(x, tuple) else x for x in given])
    is_usable = len(labels) == length and labels.is_unique and not labels.hasnans
    return labels if is_usable else pd.Index(np.arange(length))


def _stored(column: Column) -> Any:
    if column.axis is None:
        return column.values
    codes = np.nan_to_num(column.values, nan=-1).astype(int)
    return pd.Categorical.from_codes(codes, column.axis.labels)
