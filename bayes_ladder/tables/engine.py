"""A table that stays in its engine (lazy Polars, DuckDB or Dask) and answers queries there."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import psutil

from bayes_ladder.errors import DataError
from bayes_ladder.spec.expressions import Col
from bayes_ladder.tables.load import Needs, load
from bayes_ladder.tables.names import candidates, match_column
from bayes_ladder.tables.table import Table

HEAD_ROWS = 2048
# A value takes 8 bytes, and a fit keeps several working copies of each.
_BYTES_PER_VALUE = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    free = int(psutil.virtual_memory().available)
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def most_rows(width: int) -> int:
    """How many rows of so many values a fit has room for."""
    return max(free_memory(), 0) // (_BYTES_PER_VALUE * max(width, 1))


@dataclass(frozen=True, eq=False)
class Engine:
    """`numbers` and `labels` map the model's `names` to the columns of `frame`.

    Those columns have names of our own, so that no name of the user's can clash with a query's.
    `files` gives each file's rows with their number in "row", when the table is a scan.
    """

    frame: Any
    names: tuple[str, ...]
    numbers: dict[str, str]
    labels: dict[str, str]
    files: Callable[[], Iterable[tuple[Path, Any]]] | None = None

    def run(self, query: Any) -> Any:
        options = {"engine": "streaming"} if query.implementation.is_polars() else {}
        return query.collect(**options)

    def table(self, rows: Any) -> Table:
        """The model's columns among some rows that have come back."""
        numbers = {own: Col(name) for name, own in self.numbers.items() if own in rows.columns}
        labels = {name: own for name, own in self.labels.items() if own in rows.columns}
        found = load(rows, Needs(tuple(numbers), tuple(labels.values())))
        return Table(
            len(rows),
            {column: found.numbers[Col(own)] for own, column in numbers.items()},
            {name: found.labels[own] for name, own in labels.items()},
        )

    @cached_property
    def head(self) -> Table:
        """The first rows, or fewer."""
        return self.table(self.run(_start(self.frame)))

    def is_missing(self, own: str) -> Any:
        column = nw.col(own)
        return is_nan(column) if self._schema[own].is_float() else column.is_null()

    @cached_property
    def _schema(self) -> Any:
        return self.frame.collect_schema()

    @property
    def is_complete(self) -> Any:
        return ~any_of([self.is_missing(own) for own in self._schema])

    def find(self, condition: Any) -> tuple[Table, str]:
        """One row that meets a condition, and where its owner would look for it."""
        for path, frame in self.files() if self.files else [(None, self.frame)]:
            rows = self.run(frame.filter(condition).head(1))
            if not len(rows):
                continue
            table = self.table(rows)
            if path is not None:
                return table, f"row {rows['row'][0]} of {path}"
            labels = [f"{name} is {x.levels.tolist()[0]!r}" for name, x in table.labels.items()]
            return table, f"a row where {' and '.join(labels)}" if labels else "a row"
        raise DataError("The table changed while it was being read. Fit a copy that stays still.")

    def collect(self) -> Table:
        """Every row of the needed columns, if memory holds them."""
        rows = int(self.run(self.frame.select(nw.len())).item())
        width = len(self._schema)
        if rows > most_rows(width):
            raise DataError(
                f"This needs every row in memory: {rows:,} rows of {width} columns take about "
                f"{rows * width * _BYTES_PER_VALUE / 2**30:.3g} GiB to work on, and "
                f"{free_memory() / 2**30:.3g} GiB is free. Use fewer rows, or fit a model that is "
                "reduced where the table lives: a template, or a formula of the normal family."
            )
        if not self.files:
            return self.table(self.run(self.frame))
        # One file at a time, since a union returns its parts in whatever order they finish.
        parts = [self.run(frame).drop("row") for _, frame in self.files()]
        return replace(self.table(nw.concat(parts)), index=pd.RangeIndex(1, rows + 1))


def is_nan(values: Any) -> Any:
    """Engines differ on whether NaN is null, and on whether it equals itself."""
    return values.is_null() | values.is_nan()


def any_of(conditions: Sequence[Any]) -> Any:
    """Joined as a balanced tree, since engines limit the depth of an expression."""
    middle = len(conditions) // 2
    return any_of(conditions[:middle]) | any_of(conditions[middle:]) if middle else conditions[0]


def _start(frame: Any) -> Any:
    native = frame.to_native()
    if hasattr(native, "partitions"):  # Dask's head would visit every partition
        frame = nw.from_native(native.partitions[0])
    return frame.head(HEAD_ROWS)


def own_names(needs: Needs, names: Iterable[str], is_text: Callable[[str], bool]) -> Any:
    """Our names for the columns that are read as numbers, and for those read as labels."""
    numbers, labels = {}, {}
    for place, name in enumerate(names):
        if name in needs.numbers or (name in needs.either and not is_text(name)):
            numbers[name] = f"number{place}"
        if name in needs.labels or name not in numbers:
            labels[name] = f"label{place}"
    return numbers, labels


def open_frame(frame: Any, needs: Needs) -> Engine:
    """From a lazy frame of Narwhals."""
    schema = frame.collect_schema()
    stored = {
        name: match_column(name, schema.names())
        for name in needs.names
        if name not in needs.optional or candidates(name, schema.names())
    }
    texts = (nw.String, nw.Categorical, nw.Enum, nw.Binary)
    numbers, labels = own_names(needs, stored, lambda name: schema[stored[name]] in texts)
    for name in numbers:
        kind = schema[stored[name]]
        if not kind.is_numeric() and kind != nw.Boolean:
            # Memory's rules name an offending value, and let through objects that are numbers.
            load(_start(frame.select(stored[name])).collect(), Needs((name,)))
            if kind != nw.Object:
                raise DataError(f"Column {name!r} holds {kind}, not numbers. Convert it first.")
    for name in labels:
        if schema[stored[name]].is_nested():
            raise DataError(f"Column {name!r} cannot serve as labels. Make it text.")
    columns = [nw.col(stored[name]).cast(nw.Float64).alias(own) for name, own in numbers.items()]
    columns += [nw.col(stored[name]).alias(own) for name, own in labels.items()]
    return Engine(frame.select(columns or schema.names()[:1]), tuple(stored), numbers, labels)
