"""Read the named columns of a file: delimited text, Parquet or Excel."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells, to_labels, to_numbers
from bayes_ladder.tables.delimited import Dialect, find_dialect, read_delimited
from bayes_ladder.tables.header import Wanted

__all__ = ["Dialect", "covariate_key", "find_dialect", "read_file"]

_PARQUET = {".parquet", ".parq", ".pq"}
_EXCEL = {".xlsx", ".xlsm"}
_UNSUPPORTED = {".xls", ".xlsb", ".ods", ".numbers", ".zip", ".xz"}


def covariate_key(name: str) -> str:
    """Where `read_file` puts the covariate when the same column is also read as labels."""
    return f"{name}\0number"


def read_file(
    path: str | PathLike[str],
    *,
    numbers: Collection[str] = (),
    labels: Collection[str] = (),
    either: Collection[str] = (),
    optional: Collection[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read the named columns, matching names whatever their case and outer spaces.

    `numbers` become float64, with NaN for missing. `labels` become categories, in which only an
    empty cell is missing. `either` become numbers, or labels if they are mostly text. Names in
    `optional` may be absent. A name in `labels` and in another list gives two columns: the
    labels under the name, and the other under `covariate_key(name)`.

    The suffix gives the format; any but Parquet's and Excel's means delimited text, in UTF-8
    unless `encoding` is given. The index, "line", is each row's line or sheet row, from 1;
    for Parquet it is a plain range. Only empty rows are skipped.
    """
    file = Path(path).expanduser()
    wanted = Wanted(tuple(dict.fromkeys([*numbers, *labels, *either])), frozenset(optional))
    cells = _read_cells(file, wanted, encoding)
    if not len(cells.lines):
        raise DataError(f"{file} has a header but no rows. Add a row for each observation.")
    with ThreadPoolExecutor(1) as pool:  # Arrow releases the GIL, so the two jobs overlap
        pending = pool.submit(to_numbers, cells, numbers, either)
        coded = {name: to_labels(cells.columns[name]) for name in labels if name in cells.columns}
        values = pending.result()
    columns: dict[str, np.ndarray | pd.Categorical] = {}
    for name, column in cells.columns.items():
        if name in labels:
            columns[name] = coded[name]
        if name in numbers or name in either:
            key = covariate_key(name) if name in labels else name
            columns[key] = values[name] if name in values else to_labels(column)
    if file.suffix.lower() in _PARQUET:
        return pd.DataFrame(columns, pd.RangeIndex(len(cells.lines)), copy=False)
    return pd.DataFrame(columns, cells.lines.rename("line"), copy=False)


def _read_cells(file: Path, wanted: Wanted, encoding: str | None) -> Cells:
    try:
        file.stat()
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if not file.is_file():
        kind = "a directory" if file.is_dir() else "a pipe or device"
        raise DataError(f"{file} is {kind}. Give the path of a CSV, Parquet or Excel file.")
    suffix = file.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise DataError(f"Cannot read {suffix} files. Save {file} as CSV, Parquet or .xlsx.")
    # These two are imported late, so that reading CSV does not pay for them.
    if suffix in _PARQUET:
        from bayes_ladder.tables.parquet import read_parquet

        return read_parquet(file, wanted)
    if suffix in _EXCEL:
        from bayes_ladder.tables.excel import read_excel

        return read_excel(file, wanted)
    return read_delimited(file, wanted, encoding)
