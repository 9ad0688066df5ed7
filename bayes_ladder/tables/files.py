"""Read the named columns of a file: delimited text, Parquet or Excel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.delimited import read_delimited
from bayes_ladder.tables.parquet import read_parquet

PARQUET = (".parquet", ".parq", ".pq")
_EXCEL = (".xlsx", ".xlsm")
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".xz")


def read_file(file: Path, names: Sequence[str], encoding: str | None) -> tuple[Cells, pd.Index]:
    """The cells, and an index: each row's "line" in a text file or a sheet, else a plain range."""
    _refuse_other_than_a_file(file)
    if file.suffix.lower() in PARQUET:
        cells = read_parquet(file, names)
        index = pd.RangeIndex(len(cells.lines))
    else:
        cells = _joined(list(text_blocks(file, names, encoding)))
        index = cells.lines.rename("line")
    if not len(index):
        raise DataError(f"{file} has a header but no rows. Add a row for each observation.")
    return cells, index


def text_blocks(file: Path, names: Sequence[str], encoding: str | None) -> Iterator[Cells]:
    """A file other than Parquet, as text, in one or more blocks of rows."""
    suffix = file.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise DataError(f"Cannot read {suffix} files. Save {file} as CSV, Parquet or .xlsx.")
    if suffix not in _EXCEL:
        return read_delimited(file, names, encoding)
    from bayes_ladder.tables.excel import read_excel  # openpyxl is slow to import

    return iter([read_excel(file, names)])


def _refuse_other_than_a_file(file: Path) -> None:
    try:
        file.stat()
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if not file.is_file():
        kind = "a directory" if file.is_dir() else "a pipe or device"
        raise DataError(f"{file} is {kind}. Give the path of a CSV, Parquet or Excel file.")


def _joined(blocks: list[Cells]) -> Cells:
    columns = {
        name: pa.chunked_array([x for b in blocks for x in b.columns[name].chunks], column.type)
        for name, column in blocks[0].columns.items()
    }
    lines = blocks[0].lines.append([block.lines for block in blocks[1:]])
    return replace(blocks[0], columns=columns, lines=lines)
