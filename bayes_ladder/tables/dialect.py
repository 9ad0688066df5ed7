"""Find how a delimited file is laid out, from its first lines and the names that are wanted."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, islice
from pathlib import Path

from bayes_ladder.errors import DataError
from bayes_ladder.tables.header import (
    SEARCHED_ROWS,
    filled,
    find_header,
    positions,
    refuse_data_above,
    score,
)

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(rb'"?sep=([\t!#-~])"?[,;\s]*', re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: tuple[str, ...]  # as written, so possibly blank, repeated or with stray spaces
    width: int  # cells in a row, which may differ from the header by separators at the end
    start: int  # the first byte after the header
    first_line: int  # and its line


@cache
def quoted_cell(separator: str, padding: str = " *") -> re.Pattern[bytes]:
    """A cell that opens with a quote: its text, whether it is closed, and what follows that."""
    other = rf"[^{re.escape(separator)}\n]"
    cell = rf'"(?P<inside>(?:[^"]++|"")*+)(?P<closed>"?)(?P<after>{other}*)'
    return re.compile(f"(?<!{other}){padding}{cell}".encode())


def find_dialect(path: Path, data: bytes, names: Sequence[str]) -> Dialect:
    """The layout under which the header holds the most of `names`."""
    lines = list(islice(io.BytesIO(data), SEARCHED_ROWS))
    head, starts = b"".join(lines), [0, *accumulate(map(len, lines))][:-1]
    declared = _DECLARED.fullmatch(lines[0]) if lines else None
    if not b"".join(lines[bool(declared) :]).strip():
        raise DataError(f"{path} is empty. It needs a header and a line for each observation.")
    found = []
    for separator in declared[1].decode() if declared else _SEPARATORS:
        # Any line may start a row, so that a stray quote in a title hides nothing.
        rows = [_row(head, start, separator)[0] for start in starts]
        rows[0] = [] if declared else rows[0]
        at = find_header(rows, names)
        held = score(rows[at], names)
        found.append(((held, -at if held else 0, len(rows[at])), separator, rows[: at + 1]))
    _, separator, rows = max(found, key=lambda entry: entry[0])
    header, start = _row(data, starts[len(rows) - 1], separator)
    positions(header, names)  # a missing name is the first thing to report
    refuse_data_above(rows[:-1], header, f"{path}, line")
    width = _width(data, start, separator, header)
    return Dialect(separator, tuple(header), width, start, data.count(b"\n", 0, start) + 1)


def _row(data: bytes, start: int, separator: str) -> tuple[list[str], int]:
    """The cells of the row that starts here, and where the next one starts."""
    cells: list[str] = []
    while True:
        end = data.index(b"\n", start)
        if data.find(b'"', start, end) < 0:
            return cells + data[start:end].decode().split(separator), end + 1
        if (quoted := quoted_cell(separator).match(data, start)) and quoted["closed"]:
            cell, end = quoted["inside"].replace(b'""', b'"') + quoted["after"], quoted.end()
        else:
            cell = data[start:end].partition(separator.encode())[0]
            end = start + len(cell)
        cells.append(cell.decode())
        start = end + 1
        if data[end] == ord("\n"):
            return cells, start


def _width(data: bytes, start: int, separator: str, header: Sequence[str]) -> int:
    """That of the first row, if it differs from the header only by blank cells at the end."""
    named = max((at + 1 for at, name in enumerate(header) if name.strip()), default=0)
    while start < len(data):
        row, start = _row(data, start, separator)
        if filled(row):
            return len(row) if len(row) >= named and not filled(row[named:]) else len(header)
    return len(header)
