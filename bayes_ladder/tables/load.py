"""Take the columns that a model needs from a data frame, a dict of arrays, a file or an engine."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_ladder.errors import DataError
from bayes_ladder.tables.columns import to_table
from bayes_ladder.tables.files import PARQUET, read_file
from bayes_ladder.tables.memory import read_memory
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.parquet import count_rows
from bayes_ladder.tables.table import Table

# A file up to these sizes is read whole: that is quick, and keeps every row for the results.
_SMALL_BYTES, _SMALL_ROWS = 64 << 20, 1_000_000
_SCANNED_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".psv")
_COMPRESSED = (".gz", ".zst", ".bz2", ".lz4")


def load(source: Any, needs: Needs, encoding: str | None = None) -> Table:
    """Copy the needed columns, so that neither side can change the other's data."""
    if isinstance(source, Table):
        return source
    collected: Table | None = in_engine(source, needs, encoding, lambda engine: engine.collect())
    if collected is not None:
        return collected
    if isinstance(source, str | os.PathLike):
        cells, index = read_file(Path(source).expanduser(), needs.names, encoding)
    else:
        cells, index = read_memory(source, needs.names)
    return to_table(cells, needs, index)


def column_names(source: Any, needs: Needs, encoding: str | None = None) -> tuple[str, ...]:
    """The names of a table's columns, or none if it cannot be read. `needs` locate its header.

    Every reader matches names before it reads rows, so this asks for a column that cannot exist.
    """
    if isinstance(source, Table):
        return ()
    try:
        load(source, replace(needs, numbers=("\0", *needs.numbers)), encoding)
    except DataError as error:
        return getattr(error, "available", ())
    return ()


def in_engine[T](
    source: Any, needs: Needs, encoding: str | None, job: Callable[[Any], T]
) -> T | None:
    """The result of a job on the table's `Engine`, or None if the table belongs in memory."""
    if isinstance(source, Table | pd.DataFrame | Mapping):
        return None
    if isinstance(source, str | os.PathLike):
        paths = _to_scan(Path(source).expanduser())
        if not paths:
            return None
        from bayes_ladder.tables.scan import scan  # DuckDB is slow to import

        return scan(paths, needs, encoding, job)
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.LazyFrame):
        return None
    from bayes_ladder.tables.lazy import open_frame

    return job(open_frame(frame, needs))


def _to_scan(path: Path) -> list[Path]:
    """The files that a pattern matches, or the one file if it is large."""
    if os.path.isfile(path):  # noqa: PTH113  (which, unlike Path's, never raises)
        return [path] if _is_large(path) else []
    if glob.escape(str(path)) == str(path):
        return []
    found = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = [file for file in found if file.is_file()]
    if not files:
        raise DataError(f"No file matches {path}. Check the path; it must be on this machine.")
    return files


def _is_large(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in PARQUET:
        return count_rows(file) > _SMALL_ROWS
    size = file.stat().st_size * (8 if suffix in _COMPRESSED else 1)
    return suffix in ("", *_SCANNED_TEXT, *_COMPRESSED) and size > _SMALL_BYTES
