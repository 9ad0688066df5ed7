"""Scan local Parquet or delimited files with DuckDB, by the rules that `files` follows in memory.

Paths and the user's names never enter SQL as code: paths are arguments, and columns are renamed.
"""

import glob
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import pyarrow as pa
import pyarrow.parquet

from bayes_ladder.errors import DataError
from bayes_ladder.tables.delimited import Dialect, find_dialect
from bayes_ladder.tables.engine import HEAD_ROWS, Engine, own_names
from bayes_ladder.tables.header import Wanted
from bayes_ladder.tables.load import PARQUET, Needs
from bayes_ladder.tables.names import candidates
from bayes_ladder.tables.numerals import NOT_PLAIN, Reading, trimmed, witnesses


def scan[T](
    paths: Sequence[Path], needs: Needs, encoding: str | None, job: Callable[[Engine], T]
) -> T:
    """Run a job on the files as one table."""
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(config={**settings, "temp_directory": scratch}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        try:
            files = _Files(connection, paths, needs, encoding, Path(scratch))
            try:
                return job(files.engine(surveyed=False))
            except duckdb.Error as error:
                if NOT_PLAIN not in str(error):
                    raise
            return job(files.engine(surveyed=True))
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            cause = " ".join(str(error).partition("Possible")[0].split())
            raise DataError(
                f"Cannot read {paths[0]}{others}: {cause} Correct the file or write it again. "
                "Text needs a cell for each column in each line, one kind of line end, and "
                "encoding= unless it is UTF-8."
            ) from error


class _Files:
    """Each relation here holds the wanted columns as stored, named c0, c1 and so on."""

    def __init__(
        self,
        connection: Any,
        paths: Sequence[Path],
        needs: Needs,
        encoding: str | None,
        scratch: Path,
    ) -> None:
        self.connection, self.paths, self.needs = connection, paths, needs
        self.is_parquet = paths[0].suffix.lower() in PARQUET
        if any((path.suffix.lower() in PARQUET) != self.is_parquet for path in paths):
            raise DataError("The pattern matches Parquet files and others. End it with a suffix.")
        self.readable = {path: path for path in paths}
        self.layouts: dict[Path, Any] = {}
        for place, path in enumerate(paths):
            if self.is_parquet:
                self.layouts[path] = pyarrow.parquet.read_schema(path).remove_metadata()
                continue
            self.layouts[path] = find_dialect(
                path, needs.names, optional=needs.optional, encoding=encoding
            )
            if encoding or path.suffix.lower() in (".bz2", ".lz4"):
                self.readable[path] = _as_utf8(path, encoding, scratch / f"{place}.csv")
        self.names: Sequence[str] = needs.names
        alike: dict[Any, list[Path]] = {}
        for path, layout in self.layouts.items():
            alike.setdefault(layout, []).append(path)
        parts = [self._read(group) for group in alike.values()]
        self.whole = reduce(lambda first, second: first.union(second), parts)

    def _read(self, paths: list[Path]) -> Any:
        """Files of one layout. Only the first call may find an optional column absent."""
        layout = self.layouts[paths[0]]
        # An absolute path is never taken for a URL, nor an escaped one for a pattern.
        names = [glob.escape(str(self.readable[path].absolute())) for path in paths]
        if self.is_parquet:
            # Folders such as site=3 give a column only if the files lack one.
            lacking = not all(candidates(name, layout.names) for name in self.names)
            rows = self.connection.read_parquet(names, hive_partitioning=lacking)
            header = [*layout.names, *rows.columns[len(layout.names) :]]
        else:
            rows, header = self._read_delimited(names, layout), list(layout.header)
        optional = self.needs.optional if paths[0] == self.paths[0] else ()
        try:
            positions = Wanted(tuple(self.names), frozenset(optional)).positions(header)
        except DataError as error:
            raise DataError(f"{paths[0]}: {error}") from None
        self.names = list(positions)
        kept = list(positions.values()) or [0]
        return rows.project(", ".join(f"#{at + 1} AS c{i}" for i, at in enumerate(kept)))

    def _read_delimited(self, names: list[str], dialect: Dialect) -> Any:
        columns = [f"cell{at}" for at in range(len(dialect.header))]
        rows = self.connection.read_csv(
            names, auto_detect=False, header=True, skiprows=dialect.lines_above,
            sep=dialect.separator, quotechar='"', escapechar='"', hive_partitioning=False,
            columns=dict.fromkeys(columns, "VARCHAR"),
        )  # fmt: skip
        filled = (f"nullif(trim({column}), '')" for column in columns)
        return rows.filter(f"coalesce({', '.join(filled)}) IS NOT NULL")

    def _numbered(self) -> Iterator[tuple[Path, Any]]:
        for path in self.paths:
            # The empty union gives one file's columns the types that they have among all files.
            rows = self._read([path]).union(self.whole.limit(0))
            yield path, rows.project("*, row_number() OVER () AS row")

    def engine(self, surveyed: bool) -> Engine:
        """Numbers written as text are judged by the first rows, or by a survey of them all."""
        needs, stored = self.needs, {name: f"c{i}" for i, name in enumerate(self.names)}
        texts = {
            own for own, kind in zip(self.whole.columns, self.whole.types) if kind == "VARCHAR"
        }
        judged = {name: own for name, own in stored.items() if name in needs.numbers + needs.either}
        written = [own for own in judged.values() if own in texts]
        samples: list[tuple[Path, pa.Table]] = []
        for path, rows in self._numbered():
            if not any(len(sample) for _, sample in samples):
                samples.append((path, rows.limit(HEAD_ROWS).to_arrow_table()))
            elif not surveyed:
                break
            if surveyed:
                samples.append((path, witnesses(rows, written).to_arrow_table()))
        usual = self.is_parquet or all(x.separator != ";" for x in self.layouts.values())
        reading = Reading(samples, judged, needs, usual)
        numbers, labels = own_names(needs, stored, lambda name: name not in reading.numeric)
        columns = []
        for name, own in stored.items():
            if name in numbers:
                parse = reading.any_number if surveyed else reading.plain_number
                value = parse(name, own) if own in texts else f"{own}::DOUBLE"
                columns.append(f"{value} AS {numbers[name]}")
            if name in labels:
                value = f"nullif({trimmed(own)}, '')" if own in texts else own
                columns.append(f"{value} AS {labels[name]}")
        chosen = ", ".join(columns) or "c0"

        def files() -> Iterator[tuple[Path, Any]]:
            for path, rows in self._numbered():
                yield path, nw.from_native(rows.project(f"{chosen}, row"))

        return Engine(
            nw.from_native(self.whole.project(chosen)), tuple(stored), numbers, labels, files
        )


def _as_utf8(path: Path, encoding: str | None, copy: Path) -> Path:
    """DuckDB would need an extension for most encodings, and for these compressions."""
    with (
        io.TextIOWrapper(pa.input_stream(path), encoding or "utf-8") as text,
        copy.open("w", encoding="utf-8") as out,
    ):
        shutil.copyfileobj(text, out)
    return copy
