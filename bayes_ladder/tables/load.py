"""Take the columns that a model needs from a data frame, a dict of arrays or a file."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError
from bayes_ladder.spec.expressions import Col, Expr
from bayes_ladder.tables.coding import code_labels
from bayes_ladder.tables.names import candidates, match_column
from bayes_ladder.tables.table import Labels, Table

_NUMERIC = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
PARQUET = (".parquet", ".parq", ".pq")
# A file up to these sizes is read whole: that is quick, and keeps every row for the results.
_SMALL_BYTES, _SMALL_ROWS = 64 << 20, 1_000_000
_SCANNED_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".psv")
_COMPRESSED = (".gz", ".zst", ".bz2", ".lz4")


@dataclass(frozen=True)
class Needs:
    """Column names by kind. The table decides the kind of those in `either`."""

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    either: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.numbers + self.labels + self.either))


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
        from bayes_ladder.tables.scan import scan

        return scan(paths, needs, encoding, job)
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.LazyFrame):
        return None
    from bayes_ladder.tables.engine import open_frame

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
        import pyarrow.parquet

        try:
            return bool(pyarrow.parquet.read_metadata(file).num_rows > _SMALL_ROWS)
        except (OSError, pyarrow.ArrowException):
            return False  # the reader says what is wrong
    size = file.stat().st_size * (8 if suffix in _COMPRESSED else 1)
    return suffix in ("", *_SCANNED_TEXT, *_COMPRESSED) and size > _SMALL_BYTES


def load(source: Any, needs: Needs, encoding: str | None = None) -> Table:
    """Copy the needed columns, so that neither side can change the other's data."""
    if isinstance(source, Table):
        return source
    collected: Table | None = in_engine(source, needs, encoding, lambda engine: engine.collect())
    if collected is not None:
        return collected
    if isinstance(source, str | os.PathLike):
        from bayes_ladder.tables.files import read_file

        source = read_file(source, **vars(needs), encoding=encoding)
    available, fetch, index = _open(source, needs)
    numbers: dict[Expr, np.ndarray] = {}
    labels: dict[str, Labels] = {}
    sizes: dict[str, int] = {}
    for name in needs.names:
        if name in needs.optional and not candidates(name, available):
            continue
        values = fetch(match_column(name, available))
        if np.ndim(values) != 1:
            raise DataError(f"Column {name!r} must be one-dimensional, with a value for each row.")
        sizes[name] = len(values)
        # A file's reader gives a grouping column that is also a covariate a second time.
        twin = fetch(f"{name}\0number") if f"{name}\0number" in available else values
        numeric = name in needs.numbers or (name in needs.either and not _is_categorical(twin))
        if numeric:
            numbers[Col(name)] = _numbers(name, twin, Table(0, index=index).place)
        if name in needs.labels or not numeric:
            labels[name] = code_labels(name, values)
    if len(set(sizes.values())) > 1:
        raise DataError(f"The columns differ in length: {sizes}. Give each one value for each row.")
    size = next(iter(sizes.values()), None)
    if size is None:
        size = len(index) if index is not None else len(fetch(available[0])) if available else 1
    return Table(size, numbers, labels, index)


def _open(source: Any, needs: Needs) -> tuple[list[str], Callable[[str], Any], Any]:
    """The table's column names, a way to fetch one, and its index if it has one."""
    if isinstance(source, pd.DataFrame):
        return list(source.columns), source.__getitem__, source.index
    if isinstance(source, Mapping):

        def fetch(name: str) -> Any:
            values = source[name]
            # pandas keeps [1, "a", None] apart, where NumPy would make text of them.
            return pd.Series(values) if isinstance(values, list | tuple | range) else values

        return list(source), fetch, None
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            f"A table is a data frame, a dict of arrays or a file's path, "
            f"not {type(source).__name__}."
        )

    def convert(name: str) -> Any:
        column = frame[name]
        if not column.null_count():
            return column.to_pandas()
        if column.dtype.is_integer():
            # As floats, long identifiers would run together.
            return column.to_arrow().to_pandas(integer_object_nulls=True)
        # Arrow turns a null among unsigned category codes, as DuckDB's are, into a category.
        return column.to_pandas().mask(column.is_null().to_numpy())

    return frame.columns, convert, None


def _is_categorical(values: Any) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    kind = pd.api.types.infer_dtype(values, skipna=True)
    return kind in ("string", "bytes")


def _numbers(name: str, values: Any, place: Callable[[int], str]) -> np.ndarray:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        return (
            np.ma.filled(values.astype(float), np.nan)
            if np.ma.isMA(values)
            else np.array(values, float)
        )
    series = pd.Series(values).reset_index(drop=True)
    if not pd.api.types.is_numeric_dtype(series.dtype):
        series = series.astype(object)
        series = series.where(series.notna(), None)
    if pd.api.types.infer_dtype(series, skipna=True) in _NUMERIC:
        return series.to_numpy(float, na_value=np.nan, copy=True)
    present = series.dropna()
    unreadable = present[pd.to_numeric(present, errors="coerce").isna()]
    text = present[[isinstance(value, str) for value in present]]
    if not len(unreadable) and not len(text):
        return np.array(pd.to_numeric(series), float)
    row, value = next(iter((unreadable if len(unreadable) else text).items()))
    raise DataError(
        f"Column {name!r} must hold numbers, but {place(row)} holds {value!r}. Correct the value "
        "or convert the column (dates to days since a start, for example)."
    )
