"""Query large local files, or many, with DuckDB. It reads only Parquet: text is copied to that."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.dataset import Dataset, read_parts
from bayes_ladder.tables.engine import HEAD_ROWS, Engine, own_names
from bayes_ladder.tables.files import PARQUET, text_blocks
from bayes_ladder.tables.kinds import Reading, judge
from bayes_ladder.tables.memory import read_memory
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.spool import Blocks, Spool, spool

_BLOCK_ROWS = 500_000


def scan[T](
    paths: Sequence[Path], needs: Needs, encoding: str | None, job: Callable[[Engine], T]
) -> T:
    """Run a job on the files as one table."""
    is_parquet = {path.suffix.lower() in PARQUET for path in paths}
    if len(is_parquet) > 1:
        raise DataError("The pattern matches Parquet files and others. End it with a suffix.")
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(config={**settings, "temp_directory": scratch}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        try:
            if is_parquet == {True}:
                return job(_parquet(Dataset(connection, paths, needs.names), needs, Path(scratch)))
            return job(_text(connection, paths, needs, encoding, Path(scratch)))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            cause = " ".join(str(error).partition("Possible")[0].split())
            raise DataError(
                f"Cannot read {paths[0]}{others}: {cause} Write the file again, or if "
                f"{tempfile.gettempdir()} is full, set TMPDIR to a folder with more room."
            ) from error


def _text(
    connection: Any, paths: Sequence[Path], needs: Needs, encoding: str | None, scratch: Path
) -> Engine:
    def blocks() -> Blocks:
        return ((path, x) for path in paths for x in text_blocks(path, needs.names, encoding))

    copy = spool(blocks, needs, scratch)
    restore = {name: _without_point for name in copy.styles if copy.has_spare_points(name)}
    return replace(_spooled(connection, copy, needs), restore=restore, padded=True)


def _without_point(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(labels, r"\.0\s*$", "")


def _spooled(connection: Any, copy: Spool, needs: Needs) -> Engine:
    whole = read_parts(connection, [part for parts in copy.parts.values() for part in parts])
    return _engine(
        whole,
        list(copy.parts),
        lambda x: read_parts(connection, copy.parts[x]),
        needs,
        copy.reading,
    )


def _engine(
    whole: Any,
    paths: Sequence[Path],
    of_file: Callable[[Path], Any],
    needs: Needs,
    reading: Reading,
) -> Engine:
    def files() -> Iterator[tuple[Path, Any]]:
        for path in paths:
            yield path, nw.from_native(of_file(path).project("*, row_number() OVER () AS row"))

    numbers, labels = own_names(needs, reading)
    return Engine(nw.from_native(whole), needs, numbers, labels, reading.categories, files=files)


def _parquet(dataset: Dataset, needs: Needs, scratch: Path) -> Engine:
    restore = dataset.restorers()
    reading = judge(_first_cells(dataset, needs, restore), needs)
    if reading.written:
        # The copy sees columns without their restored types, so it is told which are labels.
        either = tuple(name for name in needs.either if name in reading.numbers)
        narrowed = replace(needs, labels=reading.labels, either=either)
        copy = spool(lambda: _parquet_blocks(dataset), narrowed, scratch)
        engine = _spooled(dataset.connection, copy, needs)
        engine = replace(engine, categories=(*reading.categories, *engine.categories))
    else:
        engine = _as_stored(dataset, needs, reading)
    return replace(engine, restore=restore, declared=frozenset(dataset.declared))


def _as_stored(dataset: Dataset, needs: Needs, reading: Reading) -> Engine:
    stored = {name: f"c{place}" for place, name in enumerate(needs.names)}
    numbers, labels = own_names(needs, reading)
    columns = [f"{stored[name]}::DOUBLE AS {own}" for name, own in numbers.items()]
    columns += [f"{stored[name]} AS {own}" for name, own in labels.items()]
    chosen = ", ".join(columns) or "c0"
    whole = dataset.whole.project(chosen)
    return _engine(
        whole, dataset.paths, lambda x: dataset.of_file(x).project(chosen), needs, reading
    )


def _first_cells(dataset: Dataset, needs: Needs, restore: dict[str, Any]) -> Cells:
    for path in dataset.paths:
        rows = dataset.of_file(path).limit(HEAD_ROWS).to_arrow_table()
        if len(rows):
            columns = dict(zip(needs.names, rows.columns))
            columns |= {name: restorer(columns[name]) for name, restorer in restore.items()}
            cells, _ = read_memory(columns, needs.names)
            return replace(cells, lines=pd.RangeIndex(1, len(rows) + 1), place=f"{path}, row")
    raise DataError(f"{dataset.paths[0]} has no rows. Add a row for each observation.")


def _parquet_blocks(dataset: Dataset) -> Blocks:
    for path in dataset.paths:
        done = 0
        for batch in dataset.of_file(path).to_arrow_reader(_BLOCK_ROWS):
            columns = dict(zip(dataset.names, pa.table(batch).columns))
            lines = pd.RangeIndex(done + 1, (done := done + len(batch)) + 1)
            yield path, Cells(columns, lines, f"{path}, row")
