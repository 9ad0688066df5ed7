"""Take the needed columns from a table in memory: pandas, a dict of arrays, Polars or Arrow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError, listed
from bayes_ladder.tables.arrow import plain_column, sorted_categorical
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.names import match_columns


def read_memory(source: Any, names: Sequence[str]) -> tuple[Cells, pd.Index | None]:
    """The cells, and the table's index if it has one."""
    if isinstance(source, pd.DataFrame):
        stored = match_columns(names, list(source.columns))
        columns = {name: _column(name, source[column]) for name, column in stored.items()}
        return Cells(columns, source.index), source.index
    if isinstance(source, Mapping):
        return _read_mapping(source, names)
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            f"A table is a data frame, a dict of arrays or a file's path, "
            f"not {type(source).__name__}."
        )
    stored = match_columns(names, frame.columns)
    columns = {name: _from_narwhals(name, frame[column]) for name, column in stored.items()}
    return Cells(columns, pd.RangeIndex(len(frame))), None


def _column(name: str, values: Any) -> Any:
    if isinstance(values, list | tuple | range):
        return pd.Series(values).array  # keeps [1, "a", None] apart, where NumPy would make text
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(name, values)
    if np.ndim(values) != 1:
        raise DataError(f"Column {name!r} must be one-dimensional, with a value for each row.")
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        return _from_arrow(name, pa.array(values))
    if isinstance(values, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return values
    import narwhals as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    return _from_narwhals(name, series) if isinstance(series, nw.Series) else np.asarray(values)


def _from_arrow(name: str, values: Any) -> Any:
    column = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    if pa.types.is_date(column.type):  # as a frame's own to_pandas() gives them
        column = column.cast(pa.timestamp("ms"))
    return plain_column(name, column)


def _from_narwhals(name: str, series: Any) -> Any:
    import narwhals as nw

    if series.implementation.is_pyarrow():
        return _from_arrow(name, series.to_native())
    if not series.implementation.is_polars() or series.dtype == nw.Object:
        return _column(name, series.to_pandas())
    if series.dtype in (nw.Int128, nw.UInt128):  # which Arrow lacks
        series = series.cast(nw.String)
    column = _from_arrow(name, series.to_arrow())
    # Polars keeps a Categorical's levels in the order in which it met them; an Enum declares one.
    return sorted_categorical(column) if series.dtype == nw.Categorical else column


def _read_mapping(source: Mapping[str, Any], names: Sequence[str]) -> tuple[Cells, Any]:
    given = {name: source[column] for name, column in match_columns(names, list(source)).items()}
    if not given:
        first = next(iter(source.values()), [None])
        index = first.index if isinstance(first, pd.Series) else None
        return Cells({}, pd.RangeIndex(len(first))), index
    given, index = _aligned(given)
    columns = {name: _column(name, values) for name, values in given.items()}
    sizes = {name: len(values) for name, values in columns.items()}
    if len(set(sizes.values())) > 1:
        raise DataError(f"The columns differ in length: {sizes}. Give each one value for each row.")
    return Cells(columns, pd.RangeIndex(max(sizes.values())) if index is None else index), index


def _aligned(columns: dict[str, Any]) -> tuple[dict[str, Any], pd.Index | None]:
    """Series are paired by their index, as in a data frame, and not by position."""
    series = {name: values for name, values in columns.items() if isinstance(values, pd.Series)}
    indexes = [values.index for values in series.values()]
    if all(index.equals(indexes[0]) for index in indexes[1:]):
        return columns, indexes[0] if indexes else None
    if len(series) < len(columns) or not all(index.is_unique for index in indexes):
        cause = "a label is repeated in one"
        if len(series) < len(columns):
            cause = f"{listed(name for name in columns if name not in series)} has none"
        raise DataError(
            f"The Series {listed(series)} have different indexes, and {cause}, so their rows "
            "cannot be paired. Put the columns in one data frame, or pass arrays."
        )
    rows = indexes[0].append(indexes[1:]).unique()
    return {name: in_rows(values, rows) for name, values in series.items()}, rows


def in_rows(values: Any, rows: pd.Index) -> Any:
    """A Series in the order of `rows`. Other columns go by position."""
    if not isinstance(values, pd.Series) or values.index.equals(rows):
        return values
    has_gaps = len(rows) > len(values) and values.dtype.kind in "iub"
    # As floats, long identifiers would run together.
    return (values.convert_dtypes() if has_gaps else values).reindex(rows)
