"""A table that stays in its engine (lazy Polars, DuckDB or Dask) and answers queries there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import psutil

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Col
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.coding import code_labels
from bayes_ladder.tables.columns import to_table
from bayes_ladder.tables.kinds import Reading, confirm_category, stored_numbers
from bayes_ladder.tables.labels import is_text
from bayes_ladder.tables.memory import read_memory
from bayes_ladder.tables.needs import Needs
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
    """`numbers` and `labels` map the model's names to the columns of `frame`.

    Those columns have names of our own, so that no name of the user's can clash with a query's.
    `categories` are the labels that a bare term takes as such. `restore` gives labels back what
    the engine dropped, such as an order or a time zone; those in `declared` have a category's type.
    `files` gives each file's rows with their number in "row", when the table is a scan.
    A table that is not `reducible` has its cells in `labels`, to be judged in memory.
    """

    frame: Any
    needs: Needs
    numbers: dict[str, str]
    labels: dict[str, str]
    categories: tuple[str, ...] = ()
    restore: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    declared: frozenset[str] = frozenset()
    padded: bool = False
    reducible: bool = True
    files: Callable[[], Iterable[tuple[Path, Any]]] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.needs.names

    def is_number(self, name: str) -> bool:
        return name in self.numbers and name not in self.categories

    def run(self, query: Any) -> Any:
        options = {"engine": "streaming"} if query.implementation.is_polars() else {}
        return query.collect(**options)

    def table(self, rows: Any) -> Table:
        """The model's columns among some rows that have come back."""
        numbers, labels = (
            self._cells(rows, self.numbers, {}),
            self._cells(rows, self.labels, self.restore),
        )
        if not self.reducible:
            return to_table(labels, self.needs, None)
        return Table(
            len(rows),
            {Col(name): stored_numbers(column) for name, column in numbers.columns.items()},
            {name: code_labels(labels, name, self.needs) for name in labels.columns},
        )

    def confirmed(self, table: Table) -> Table:
        """A table with all the levels, if they bear out the categories of the first rows."""
        for name in set(self.categories) - self.declared:
            if is_text(levels := table.labels[name].levels):
                confirm_category(name, levels)
        return table

    def _cells(self, rows: Any, owns: dict[str, str], restore: Mapping[str, Any]) -> Cells:
        found = {name: rows[own].to_native() for name, own in owns.items() if own in rows.columns}
        found |= {name: restore[name](found[name]) for name in found.keys() & restore.keys()}
        return replace(read_memory(found, list(found))[0], padded=self.padded)

    @cached_property
    def head(self) -> Table:
        """The first rows, or fewer."""
        return self.table(self.run(first_rows(self.frame)))

    def is_missing(self, own: str) -> Any:
        column, kind = nw.col(own), self._schema[own]
        if kind not in (nw.String, nw.Categorical, nw.Enum):
            return is_nan(column) if kind.is_float() else column.is_null()
        name = next((name for name, mine in self.labels.items() if mine == own), own)
        words = self.needs.missing_words(name, name in self.declared)
        text = column.cast(nw.String).str.strip_chars()
        return column.is_null() | text.is_in(words) if words else column.is_null()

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
            return self.confirmed(self.table(self.run(self.frame)))
        # One file at a time, since a union returns its parts in whatever order they finish.
        parts = [self.run(frame).drop("row") for _, frame in self.files()]
        return replace(
            self.confirmed(self.table(nw.concat(parts))), index=pd.RangeIndex(1, rows + 1)
        )


def is_nan(values: Any) -> Any:
    """Engines differ on whether NaN is null, and on whether it equals itself."""
    return values.is_null() | values.is_nan()


def any_of(conditions: Sequence[Any]) -> Any:
    """Joined as a balanced tree, since engines limit the depth of an expression."""
    middle = len(conditions) // 2
    return any_of(conditions[:middle]) | any_of(conditions[middle:]) if middle else conditions[0]


def first_rows(frame: Any) -> Any:
    native = frame.to_native()
    if hasattr(native, "partitions"):  # Dask's head would visit every partition
        frame = nw.from_native(native.partitions[0])
    return frame.head(HEAD_ROWS)


def own_names(needs: Needs, reading: Reading) -> tuple[dict[str, str], dict[str, str]]:
    """Our names for the columns that are read as numbers, and for those read as labels."""
    places = list(enumerate(sorted(needs.names)))
    return (
        {name: f"number{place}" for place, name in places if name in reading.numbers},
        {name: f"label{place}" for place, name in places if name in reading.labels},
    )
