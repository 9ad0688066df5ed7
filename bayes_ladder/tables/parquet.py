"""Read columns of a Parquet file, each in its own type."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bayes_ladder.errors import DataError
from bayes_ladder.tables.arrow import as_index, plain_column, sorted_categorical
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.names import match_columns


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error} Write the file again.") from error


def count_rows(path: Path) -> int:
    with opened(path) as file:
        return int(file.metadata.num_rows)


def read_parquet(path: Path, names: Sequence[str]) -> Cells:
    """The named columns. Messages count the rows from 1."""
    with opened(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        stored = match_columns(names, schema.names)
        table = file.read(sorted(stored.values()))
    columns = {name: plain_column(name, table[column]) for name, column in stored.items()}
    for name, column in stored.items():
        if is_category(schema, column) and not declares_order(schema.field(column)):
            columns[name] = sorted_categorical(columns[name])
    return Cells(columns, pd.RangeIndex(1, rows + 1), f"{path}, row")


def is_category(schema: pa.Schema, column: str) -> bool:
    """Parquet keeps a dictionary only for text. Of other categories, pandas leaves a note."""
    notes = (schema.pandas_metadata or {}).get("columns", ())
    return pa.types.is_dictionary(schema.field(column).type) or any(
        note.get("field_name") == column and note.get("pandas_type") == "categorical"
        for note in notes
    )


def declares_order(field: pa.Field) -> bool:
    """Polars writes a Categorical's levels in the order in which it met them."""
    by_chance = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
    return pa.types.is_dictionary(field.type) and not by_chance


def declared_orders(file: Any, column: str) -> Iterator[pd.Index]:
    """Each row group's dictionary, which comes whole with its first row."""
    last = None
    for group in range(file.num_row_groups):
        first = next(file.iter_batches(1, [group], [column]), None)
        if first is not None and not (last and last.equals(first[column].dictionary)):
            last = first[column].dictionary
            yield as_index(last)
