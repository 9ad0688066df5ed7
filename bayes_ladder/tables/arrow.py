"""Arrow's columns without the encodings that only concern storage, and with declared orders."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # or periods would be read as their ordinals
import pyarrow as pa

from bayes_ladder.errors import DataError
from bayes_ladder.tables.labels import is_sorted, merged_order, natural_order


def plain_column(name: str, column: pa.ChunkedArray) -> Any:
    """A dictionary becomes a pandas categorical, whose categories are in its order."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _categorical(column)
    if pa.types.is_nested(kind):
        raise DataError(f"Column {name!r} holds {kind}. Give each cell a single value.")
    if pa.types.is_null(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.large_string())
    if pa.types.is_interval(kind):
        return _durations(column)
    return column.to_pandas() if isinstance(kind, pa.BaseExtensionType) else column


def _durations(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """DuckDB's intervals, in which a month counts as 30 days."""
    nanoseconds = [
        span and (30 * span.months + span.days) * 86_400 * 10**9 + span.nanoseconds
        for span in column.to_pylist()
    ]
    return pa.chunked_array([nanoseconds], pa.duration("ns"))


def as_index(values: pa.Array) -> pd.Index:
    return pd.Index(values.to_pandas(), tupleize_cols=False)


def _categorical(column: pa.ChunkedArray) -> pd.Categorical:
    chunks = column.chunks or [pa.array([], column.type)]
    orders, codes = [as_index(chunks[0].dictionary)], []
    places = [0]
    for before, chunk in pairwise(chunks):
        if not chunk.dictionary.equals(before.dictionary):
            orders.append(as_index(chunk.dictionary))
        places.append(len(orders) - 1)
    categories = common_order(orders)
    recodes = [np.append(categories.get_indexer(order), -1) for order in orders]
    for chunk, place in zip(chunks, places):
        codes.append(recodes[place][chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
    return pd.Categorical.from_codes(np.concatenate(codes), categories, column.type.ordered)


def common_order(orders: Sequence[pd.Index]) -> pd.Index:
    """The categories of a table's parts, each of which may declare only its own."""
    orders = [order.dropna().unique() for order in orders]
    union = orders[0].append(orders[1:]).unique()
    if all(order.equals(union) for order in orders):
        return union
    if all(map(is_sorted, orders)):
        return union[natural_order(union)]
    return union[merged_order(len(union), [union.get_indexer(x).tolist() for x in orders])]


def sorted_categorical(values: Any) -> pd.Categorical:
    """A column whose type says that it is a category, but gives it no order."""
    found = pd.Categorical(values.to_pandas() if isinstance(values, pa.ChunkedArray) else values)
    return found.reorder_categories(found.categories[natural_order(found.categories)])
