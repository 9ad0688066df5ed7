"""Read delimited text, a block at a time: commas, semicolons, tabs or pipes, compressed or not.

Arrow parses every row, of a small file and of a large one.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.dialect import Dialect, find_dialect, quoted_cell
from bayes_ladder.tables.header import positions

_BLOCK_CHARACTERS = 1 << 23
_ENCODING_REMEDY = (
    'Save the file as UTF-8, or name its encoding, such as encoding="cp1252" or "utf-16" '
    "(--encoding on the command line)."
)


def read_delimited(path: Path, names: Sequence[str], encoding: str | None) -> Iterator[Cells]:
    """The named columns as text, without the empty rows. There is at least one block."""
    with closing(_Text(path, encoding)) as text:
        data = text.read(1).removeprefix("\ufeff".encode())
        dialect = find_dialect(path, data, names)
        wanted = positions(dialect.header, names)
        parser = _Parser(path, dialect, sorted(wanted.values()))
        line, data = dialect.first_line, data[dialect.start :]
        while True:
            table, lines, line, rest = parser.block(data, line, text.is_finished)
            columns = {name: table[str(at)] for name, at in wanted.items()}
            yield Cells(columns, lines, f"{path}, line", dialect.separator != ";", padded=True)
            if text.is_finished:
                return
            data = rest + text.read(line + rest.count(b"\n"))


class _Text:
    """A file as whole lines of UTF-8, each ending in \\n."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.encoding, self.is_finished = path, encoding or "utf-8", False
        try:
            # A wrong byte is let through as a surrogate, so that its line can be named.
            self.stream = io.TextIOWrapper(pa.input_stream(path), self.encoding, "surrogateescape")
        except LookupError:
            raise DataError(f"There is no encoding {encoding!r}. {_ENCODING_REMEDY}") from None
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from error

    def close(self) -> None:
        self.stream.close()

    def read(self, line: int) -> bytes:
        """The next block, which starts at this line."""
        try:
            text = self.stream.read(_BLOCK_CHARACTERS)
            self.is_finished = len(text) < _BLOCK_CHARACTERS
            text += self.stream.readline()
            data = text.encode()
        except UnicodeEncodeError as error:
            byte = ord(text[error.start]) & 0xFF
            line += text.count("\n", 0, error.start)
            raise self._wrong(line, f"byte {byte:#04x} is not {self.encoding.upper()}") from None
        except UnicodeError as error:
            raise DataError(f"Cannot read {self.path}: {error}. {_ENCODING_REMEDY}") from None
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from error
        if (zero := data.find(b"\0")) >= 0:
            raise self._wrong(line + data.count(b"\n", 0, zero), "a zero byte is not text")
        return data + b"\n" if data and not data.endswith(b"\n") else data

    def _wrong(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}, line {line}: {problem}. {_ENCODING_REMEDY}")

    def _unreadable(self, error: Exception) -> DataError:
        return DataError(f"Cannot read {self.path}: {error}. Check the path and the file.")


@dataclass(frozen=True)
class _Parser:
    """Its tables name each column by its place in the row."""

    path: Path
    dialect: Dialect
    kept: Sequence[int]

    def block(self, data: bytes, line: int, is_last: bool) -> tuple[pa.Table, pd.Index, int, bytes]:
        """The rows, their lines, the next line, and the start of a row that the block cuts."""
        if (table := self._one_row_a_line(data)) is not None:
            lines, rest = pd.RangeIndex(line, line + len(table)), b""
            return *self._filled(table, lines, data), lines.stop, rest
        data, rest, starts = self._whole_rows(data, line, is_last)
        invalid: list[Any] = []
        table = self._parse(data, self._checked, lambda row: invalid.append(row) or "skip")  # type: ignore[func-returns-value]
        for row in invalid:
            if row.text.replace(self.dialect.separator, "").replace('""', "").strip():
                raise self._ragged(starts[row.number - 1], row.text, row.actual_columns)
        lines = pd.Index(np.delete(starts, [row.number - 1 for row in invalid]))
        return *self._filled(table, lines, data), line + data.count(b"\n"), rest

    @property
    def _checked(self) -> list[int]:
        """The wanted columns, and those past the header, which must be blank."""
        return [*(self.kept or [0]), *range(len(self.dialect.header), self.dialect.width)]

    def _parse(
        self, data: bytes, places: Sequence[int], on_invalid: Callable[[Any], str] | None = None
    ) -> pa.Table:
        names = [str(at) for at in range(self.dialect.width)]
        if not data:
            return pa.table({names[at]: pa.array([], pa.string()) for at in places})
        # Only a single thread knows an invalid row's number.
        alone = {"use_threads": False, "block_size": len(data) + 1} if on_invalid else {}
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, **alone),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[at] for at in places],
            ),
        )

    def _one_row_a_line(self, data: bytes) -> pa.Table | None:
        """The usual block, which needs no search for where its rows start."""
        quoted = b'"' in data
        last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
        if quoted and (self._has_padded_quote(data) or self._cells_over_lines(last_line)):
            return None
        with suppress(pa.ArrowInvalid):
            table = self._parse(data, self._checked)
            return table if not quoted or len(table) == data.count(b"\n") else None
        return None

    def _has_padded_quote(self, data: bytes) -> bool:
        return b' "' in data and bool(quoted_cell(self.dialect.separator, " +").search(data))

    def _cells_over_lines(self, data: bytes) -> list[re.Match[bytes]]:
        cells = quoted_cell(self.dialect.separator).finditer(data)
        return [cell for cell in cells if b"\n" in cell["inside"]]

    def _whole_rows(self, data: bytes, line: int, is_last: bool) -> tuple[bytes, bytes, np.ndarray]:
        """The complete rows, what follows them, and the line on which each starts."""
        if self._has_padded_quote(data):  # Arrow would take such a quote for text
            data = quoted_cell(self.dialect.separator).sub(lambda x: x[0].lstrip(b" "), data)
        breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        ends_row = np.ones(len(breaks), bool)
        for cell in self._cells_over_lines(data):
            first, last = np.searchsorted(breaks, cell.span())
            ends_row[first:last] = False
            may_go_on = not is_last and len(cell[0]) < _BLOCK_CHARACTERS
            if cell["after"].strip() or not (cell["closed"] or may_go_on):
                raise DataError(
                    f"{self.path}, line {line + first}: a quoted cell does not end properly. "
                    'Close the quote, and write a quote inside a cell as "".'
                )
        ends = np.flatnonzero(ends_row)
        cut = breaks[ends[-1]] + 1 if len(ends) else 0
        return data[:cut], data[cut:], line + np.append(0, ends + 1)[:-1]

    def _filled(self, table: pa.Table, lines: pd.Index, data: bytes) -> tuple[pa.Table, pd.Index]:
        """Without the rows in which every cell is blank."""
        spare = table.columns[len(self.kept or [0]) :]
        if spare and not (blank := _blank_rows(spare)).all():
            row = int(blank.argmin())
            cells = [str(column[row]) for column in self._everything(data).columns]
            raise self._ragged(lines[row], self.dialect.separator.join(cells), len(cells))
        empty = _blank_rows(table.columns)
        if empty.any() and table.num_columns < self.dialect.width:
            empty = _blank_rows(self._everything(data).columns)
        return (table.filter(~empty), lines[~empty]) if empty.any() else (table, lines)

    def _everything(self, data: bytes) -> pa.Table:
        return self._parse(data, range(self.dialect.width), lambda row: "skip")

    def _ragged(self, line: int, text: str, cells: int) -> DataError:
        header, separator = len(self.dialect.header), self.dialect.separator
        problem = f"has {cells} cell(s), but the header has {header}"
        if cells == header:
            problem = "has not as many cells as the first row"
        return DataError(
            f"{self.path}, line {line}: {text.strip()[:60]!r} {problem}. Give each row a cell for "
            f"each column, quote cells that hold {separator!r}, and delete notes and totals."
        )


def _blank_rows(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    blank = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        if blank.any():
            blank &= pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    return blank
