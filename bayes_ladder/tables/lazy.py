"""Open a lazy frame of Polars, DuckDB or Dask as an `Engine`."""

import re
from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError
from bayes_ladder.tables.arrow import sorted_categorical
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.engine import Engine, first_rows, own_names
from bayes_ladder.tables.kinds import Reading, judge
from bayes_ladder.tables.memory import read_memory
from bayes_ladder.tables.names import match_columns
from bayes_ladder.tables.needs import Needs


def open_frame(frame: Any, needs: Needs) -> Engine:
    """From a lazy frame of Narwhals."""
    owns = {name: f"cell{place}" for place, name in enumerate(needs.names)}
    frame = _renamed(frame, owns)
    schema = frame.collect_schema()
    kinds = {name: schema[own] for name, own in owns.items()}
    for name, kind in kinds.items():
        if kind.is_nested():
            raise DataError(f"Column {name!r} holds {kind}. Give each cell a single value.")
    reading = _reading(frame, needs, owns, kinds)
    declared = frozenset(name for name, kind in kinds.items() if kind in (nw.Categorical, nw.Enum))
    restore: dict[str, Callable[[Any], Any]] = {
        name: sorted_categorical for name in declared if _has_unknown_categories(frame, owns[name])
    }
    if reading.written or declared.intersection(reading.numbers):
        # Engines do not share our rules for numbers in text, so the cells come to memory.
        return Engine(frame, needs, {}, owns, restore=restore, reducible=False)
    numbers, labels = own_names(needs, reading)
    columns = [nw.col(owns[name]).cast(nw.Float64).alias(own) for name, own in numbers.items()]
    columns += [nw.col(owns[name]).alias(own) for name, own in labels.items()]
    chosen = frame.select(columns) if columns else frame
    return Engine(chosen, needs, numbers, labels, reading.categories, restore, declared)


def _renamed(frame: Any, owns: dict[str, str]) -> Any:
    """Only the needed columns, under our names."""
    is_duckdb = frame.implementation.is_duckdb()
    available = frame.to_native().columns if is_duckdb else frame.collect_schema().names()
    stored = match_columns(owns, available)
    if not stored:
        return frame.select(available[:1])
    if not is_duckdb:
        return frame.select(nw.col(stored[name]).alias(own) for name, own in owns.items())
    for name, column in stored.items():
        _refuse_renamed_twin(name, column, available)
    # By place, since DuckDB ignores the case of names.
    places = (f"#{available.index(stored[name]) + 1} AS {own}" for name, own in owns.items())
    return nw.from_native(frame.to_native().project(", ".join(places)))


def _refuse_renamed_twin(name: str, column: str, available: list[str]) -> None:
    twins = [other for other in available if re.fullmatch(rf"{re.escape(name)}(_\d+)+", other)]
    if column != name and twins:
        raise DataError(
            f"Column {name!r} could be {column!r} or {twins[0]!r}, since DuckDB renames a column "
            "that differs from another only in case. Use one of those two names."
        )


def _reading(frame: Any, needs: Needs, owns: dict[str, str], kinds: dict[str, Any]) -> Reading:
    """The types say what numbers and booleans are. Other columns are judged by their first rows."""
    judged = [name for name in needs.names if name in needs.numbers + needs.either]
    columns: dict[str, Any] = {
        name: np.zeros(0, bool if kinds[name] == nw.Boolean else float)
        for name in judged
        if kinds[name].is_numeric() or kinds[name] == nw.Boolean
    }
    lines = pd.RangeIndex(0)
    if others := [name for name in judged if name not in columns]:
        rows = first_rows(frame.select(owns[name] for name in others)).collect()
        head, _ = read_memory({name: rows[owns[name]].to_native() for name in others}, others)
        columns, lines = columns | head.columns, pd.RangeIndex(len(rows))
    return judge(Cells(columns, lines), needs)


def _has_unknown_categories(frame: Any, own: str) -> bool:
    """Dask then joins its partitions' categories in the order in which it meets them."""
    native = frame.to_native()
    return hasattr(native, "partitions") and not native[own].cat.known
