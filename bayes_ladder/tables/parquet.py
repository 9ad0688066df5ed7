"""Read columns of a Parquet file, each in its own type."""

from pathlib import Path

import pandas as pd
import pandas.core.arrays.arrow.extension_types  # or periods would be read as their ordinals
import pyarrow as pa
import pyarrow.parquet

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.header import Wanted


def read_parquet(path: Path, wanted: Wanted) -> Cells:
    """The wanted columns. Messages count the rows from 1."""
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            header = file.schema_arrow.names
            stored = {name: header[at] for name, at in wanted.positions(header).items()}
            table = file.read(sorted(set(stored.values())))
            rows = file.metadata.num_rows
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error} Write the file again.") from error
    columns = {name: _plain(name, table[column]) for name, column in stored.items()}
    return Cells(columns, pd.RangeIndex(1, rows + 1), f"{path}, row")


def _plain(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same values without the encodings that only concern storage."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise DataError(f"Column {name!r} holds {column.type}. Give each cell a single value.")
    if pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column
