"""Several Parquet files as one DuckDB relation, with what DuckDB would drop or make up undone.

Paths and the user's names never enter SQL as code: paths are arguments, and columns go by place.
"""

import glob
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError
from bayes_ladder.tables.arrow import common_order, sorted_categorical
from bayes_ladder.tables.names import candidates, match_columns
from bayes_ladder.tables.parquet import declared_orders, declares_order, is_category, opened

_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")


def read_parts(connection: Any, paths: Sequence[Path]) -> Any:
    # An absolute path is never taken for a URL, nor an escaped one for a pattern.
    names = [glob.escape(str(path.absolute())) for path in paths]
    return connection.read_parquet(names, hive_partitioning=False)


class Dataset:
    """Each relation here holds the named columns as stored, called c0, c1 and so on."""

    def __init__(self, connection: Any, paths: Sequence[Path], names: Sequence[str]) -> None:
        self.connection, self.paths, self.names = connection, paths, names
        self.declared: set[str] = set()
        self._schemas: dict[Path, pa.Schema] = {}
        self._stored: dict[Path, dict[str, str]] = {}
        self._types: dict[str, list[pa.DataType]] = {name: [] for name in names}
        self._orders: dict[str, list[pd.Index]] = {name: [] for name in names}
        alike: dict[Any, list[Path]] = {}
        for path in paths:
            self._describe(path)
            schema = self._schemas[path]
            # A stored column of this name hides the one that tells DuckDB's files apart.
            alone = path if candidates("file_index", schema.names) else None
            alike.setdefault((*schema.names, *map(str, schema.types), alone), []).append(path)
        self._folders = {name: self._folder_values(name) for name in names}
        self.whole = reduce(lambda a, b: a.union(b), map(self._read, alike.values()))

    def _describe(self, path: Path) -> None:
        with opened(path) as file:
            schema = self._schemas[path] = file.schema_arrow
            # A folder such as site=3 gives a column only if the file lacks it.
            folders = [key for key in _folders_of(path) if not candidates(key, schema.names)]
            try:
                found = match_columns(self.names, [*schema.names, *folders])
            except DataError as error:
                error.args = (f"{path}: {error}",)
                raise
            self._stored[path] = found
            for name, column in found.items():
                if column in folders:
                    continue
                self._types[name].append(schema.field(column).type)
                if is_category(schema, column):
                    self.declared.add(name)
                if declares_order(schema.field(column)):
                    self._orders[name] += declared_orders(file, column)

    def _folder_values(self, name: str) -> dict[Path, Any]:
        values: dict[Path, Any] = {
            path: _folders_of(path)[stored[name]]
            for path, stored in self._stored.items()
            if stored[name] not in self._schemas[path].names
        }
        present = {path: value for path, value in values.items() if value not in _NO_VALUE}
        convert = int if all(map(_WHOLE_NUMBER.fullmatch, present.values())) else str
        return dict.fromkeys(values) | {path: convert(value) for path, value in present.items()}

    def _read(self, paths: list[Path]) -> Any:
        """Files of one layout."""
        header, columns = self._schemas[paths[0]].names, []
        for place, name in enumerate(self.names):
            column = self._stored[paths[0]][name]
            if column not in header:
                values = [duckdb.ConstantExpression(self._folders[name][path]) for path in paths]
                listed = duckdb.FunctionExpression("list_value", *values)
                file = duckdb.SQLExpression("file_index::BIGINT + 1" if len(paths) > 1 else "1")
                value = duckdb.FunctionExpression("list_extract", listed, file)
            else:
                # Beside float64 files, a float32's 0.1 must stay 0.1.
                widened = {pa.float32(), pa.float64()} <= set(map(_builtin, self._types[name]))
                cast = "::VARCHAR::DOUBLE" if widened else ""
                value = duckdb.SQLExpression(f"#{header.index(column) + 1}{cast}")
            columns.append(value.alias(f"c{place}"))
        rows = read_parts(self.connection, paths)
        return rows.select(*columns) if columns else rows.project("0 AS c0")

    def of_file(self, path: Path) -> Any:
        # The empty union gives one file's columns the types that they have among all files.
        return self._read([path]).union(self.whole.limit(0))

    def restorers(self) -> dict[str, Callable[[Any], Any]]:
        """For the columns that need it, a function from DuckDB's values to the files' own."""
        found: dict[str, Callable[[Any], Any]] = {}
        for name, types in self._types.items():
            if self._orders[name]:
                found[name] = partial(_in_order, common_order(self._orders[name]))
            elif name in self.declared:
                found[name] = sorted_categorical
            elif any(map(_is_read_as_storage, types)):
                if any(kind != types[0] for kind in types):
                    raise DataError(f"The files hold column {name!r} in different types. Use one.")
                found[name] = partial(_from_storage, types[0])
            elif types and all(getattr(kind, "tz", None) for kind in types):
                found[name] = partial(_in_zone, types[0].tz)
        return found


def _builtin(kind: pa.DataType) -> pa.DataType | None:
    return None if isinstance(kind, pa.BaseExtensionType) else kind  # which cannot be hashed


def _folders_of(path: Path) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in path.absolute().parent.parts)
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}


def _in_order(order: pd.Index, values: pa.ChunkedArray) -> pd.Categorical:
    """Files that declare no order may add categories, which come last."""
    found = sorted_categorical(values)
    return found.set_categories(order.append(found.categories).unique())


def _is_read_as_storage(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ExtensionType) or pa.types.is_duration(kind)


def _from_storage(kind: pa.DataType, values: pa.ChunkedArray) -> Any:
    if pa.types.is_duration(kind):
        return values.cast(kind)
    return kind.wrap_array(values.cast(kind.storage_type)).to_pandas().array


def _in_zone(zone: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    return values.cast(pa.timestamp(values.type.unit, zone))
