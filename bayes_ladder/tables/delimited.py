"""Read delimited text: commas, semicolons, tabs or pipes, compressed or not."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.header import (
    SEARCHED_ROWS,
    Wanted,
    filled,
    find_header,
    refuse_data_above,
)

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 22
_ENCODING_REMEDY = (
    'Save the file as UTF-8, or name its encoding, such as encoding="cp1252" or "utf-16" '
    "(--encoding on the command line)."
)

type _Columns = tuple[dict[int, pa.ChunkedArray], pd.Index]


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is laid out. Cells are quoted with `"`."""

    separator: str
    lines_above: int
    header: tuple[str, ...]  # as written, so possibly blank, repeated or with stray spaces
    header_lines: int = 1  # more when a quoted name holds a line break


def find_dialect(
    path: str | PathLike[str],
    names: Iterable[str],
    *,
    optional: Collection[str] = (),
    encoding: str | None = None,
) -> Dialect:
    """The layout under which the header holds `names`. Only the start of the file is read."""
    file = Path(path).expanduser()
    wanted = Wanted(tuple(names), frozenset(optional))
    return _dialect(file, _utf8(file, encoding, _HEAD_BYTES), wanted)


def read_delimited(path: Path, wanted: Wanted, encoding: str | None) -> Cells:
    """The wanted columns as text, without the empty rows."""
    data = _utf8(path, encoding)
    dialect = _dialect(path, data, wanted)
    positions = wanted.positions(dialect.header)
    kept = sorted(set(positions.values()))
    columns, lines = _read_regular(data, dialect, kept) or _read_irregular(
        path, data, dialect, kept
    )
    named = {name: columns[at] for name, at in positions.items()}
    return Cells(named, lines, f"{path}, line", point_is_usual=dialect.separator != ";")


def _utf8(path: Path, encoding: str | None, most: int | None = None) -> bytes:
    """The text as UTF-8, with \\n for every line end and no byte-order mark."""
    try:
        with pa.input_stream(path) as stream:
            data: bytes = stream.read(most)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {path}: {error}. Check the path and the file.") from error
    if encoding or not data.isascii():
        data = _decoded(path, data, encoding or "utf-8", complete=len(data) != most).encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise DataError(f"{path}, line {line}: a zero byte is not text. {_ENCODING_REMEDY}")
    return data.removeprefix(codecs.BOM_UTF8)


def _decoded(path: Path, data: bytes, encoding: str, *, complete: bool) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise DataError(f"There is no encoding {encoding!r}. {_ENCODING_REMEDY}") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        if not complete and error.end == len(error.object):
            return before
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        raise DataError(
            f"{path}, line {line}: byte {error.object[error.start]:#04x} is not "
            f"{encoding.upper()}. {_ENCODING_REMEDY}"
        ) from None


def _record(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """The cells of the first record, and the number of lines that it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return next(reader, []), reader.line_num
    except csv.Error:
        return [], 1


def _dialect(path: Path, data: bytes, wanted: Wanted) -> Dialect:
    lines = [line.decode() for line in islice(io.BytesIO(data), SEARCHED_ROWS)]
    separators = _SEPARATORS
    if lines and (declared := re.fullmatch(r'"?sep=([\t!#-~])"?[,;\s]*', lines[0], re.IGNORECASE)):
        separators, lines[0] = declared[1], "\n"
    if not "".join(lines).strip():
        raise DataError(f"{path} is empty. It needs a header and a line for each observation.")
    found = []
    for separator in separators:
        # Any line may start a record, so that a stray quote in a title hides nothing.
        rows, spans = zip(*(_record(lines[at:], separator) for at in range(len(lines))))
        at = find_header(rows, wanted)
        score = wanted.score(rows[at])
        merit = (score, -at if any(score) else 0, len(rows[at]))
        found.append((merit, Dialect(separator, at, tuple(rows[at]), spans[at]), rows[:at]))
    _, dialect, above = max(found, key=lambda entry: entry[0])
    wanted.positions(dialect.header)  # a missing name is the first thing to report
    refuse_data_above(above, dialect.header, f"{path}, line")
    return dialect


def _read_regular(data: bytes, dialect: Dialect, kept: Sequence[int]) -> _Columns | None:
    """Read with Arrow, or return None unless each line is one full row or empty."""
    quoted = b'"' in data
    if quoted and f'{dialect.separator} "'.encode() in data:
        return None  # Arrow would keep a quote that follows a space
    skipped = dialect.lines_above + dialect.header_lines
    start = sum(map(len, islice(io.BytesIO(data), skipped)))
    names = [str(at) for at in range(len(dialect.header))]

    def parse(positions: Iterable[int]) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.py_buffer(data)[start:],
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=quoted, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[at] for at in positions],
            ),
        )

    try:
        table = parse(kept)
    except pa.ArrowInvalid:
        return None
    if quoted and len(table) != data.count(b"\n", start) + (not data.endswith(b"\n")):
        return None
    lines = pd.RangeIndex(skipped + 1, skipped + 1 + len(table))
    empty = _blank_rows(table)
    if empty.any():
        if table.num_columns < len(names):
            empty = _blank_rows(parse(range(len(names))))
        table, lines = table.filter(~empty), lines[~empty]
    return dict(zip(kept, table.columns)), lines


def _blank_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), dtype=bool)
    for column in table.columns:
        if blank.any():
            blank &= pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    return blank


def _read_irregular(path: Path, data: bytes, dialect: Dialect, kept: Sequence[int]) -> _Columns:
    """Read record by record, which knows the line even when cells hold line breaks."""
    skipped = dialect.lines_above + dialect.header_lines
    body = map(bytes.decode, islice(io.BytesIO(data), skipped, None))
    reader = csv.reader(body, delimiter=dialect.separator, skipinitialspace=True, strict=True)
    named = max((at + 1 for at, name in enumerate(dialect.header) if name.strip()), default=0)
    columns: dict[int, list[str]] = {at: [] for at in kept}
    lines: list[int] = []
    line, width = skipped + 1, len(dialect.header)
    try:
        for row in reader:
            if "".join(row).strip():
                # Rows may differ from the header by separators at the end, if they all do.
                if not lines and len(row) >= named and not filled(row[named:]):
                    width = len(row)
                if len(row) != width or filled(row[len(dialect.header) :]):
                    raise _ragged(path, line, row, dialect, lines[0] if lines else None)
                for at, column in columns.items():
                    column.append(row[at])
                lines.append(line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None
    arrays = {at: pa.chunked_array([column], pa.string()) for at, column in columns.items()}
    return arrays, pd.Index(lines, dtype=np.int64)


def _ragged(
    path: Path, line: int, row: Sequence[str], dialect: Dialect, first_line: int | None
) -> DataError:
    if len(row) == len(dialect.header):
        problem = f"has not as many cells as line {first_line}"
    else:
        problem = f"has {len(row)} cell(s), but the header has {len(dialect.header)}"
    return DataError(
        f"{path}, line {line}: {dialect.separator.join(row)[:60]!r} {problem}. Give each row a "
        f"cell for each column, quote cells that hold {dialect.separator!r}, and delete notes "
        "and totals."
    )
