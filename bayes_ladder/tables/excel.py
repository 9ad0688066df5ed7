"""Read a sheet of an Excel workbook as text, so that its cells follow the rules for CSV."""

import datetime
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError, listed, warn
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.header import (
    SEARCHED_ROWS,
    filled,
    find_header,
    positions,
    refuse_data_above,
    score,
)

# What openpyxl lets through from a damaged workbook; XML errors are SyntaxErrors.
_DAMAGED = (OSError, BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, ValueError)


def read_excel(path: Path, names: Sequence[str]) -> Cells:
    """The wanted columns of the first visible sheet that has them."""
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            return _read_sheet(path, *_choose_sheet(path, book, names), names)
    except DataError:
        raise
    except _DAMAGED as error:
        raise DataError(
            f"Cannot read {path} as an Excel workbook: {error}. "
            "Save it again as .xlsx without a password, or as CSV."
        ) from error


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs record too small a size, which would hide rows
    return iter(sheet.iter_rows())


def _choose_sheet(path: Path, book: Any, names: Sequence[str]) -> tuple[Any, list[list[str]]]:
    """The sheet, and its rows down to the header."""
    found = []
    for sheet in book.worksheets:
        head = [[_text(cell.value) for cell in row] for row in islice(_rows(sheet), SEARCHED_ROWS)]
        if sheet.sheet_state == "visible" and any(map(filled, head)):
            at = find_header(head, names)
            found.append((score(head[at], names), sheet, head[: at + 1]))
    if not found:
        raise DataError(f"{path} is empty. It needs a header and a row for each observation.")
    best, sheet, head = max(found, key=lambda entry: entry[0])
    positions(head[-1], names)  # a missing name is the first thing to report
    others = [other.title for held, other, _ in found if held == best and other != sheet]
    if others and best:
        warn(
            f"Only sheet {sheet.title!r} of {path} was read, though the same columns are in "
            f"{listed(others)}. Put all the rows to be used in one sheet."
        )
    return sheet, head


def _read_sheet(path: Path, sheet: Any, head: list[list[str]], names: Sequence[str]) -> Cells:
    place = f"{path}, sheet {sheet.title!r}, row"
    wanted = positions(head[-1], names)
    refuse_data_above(head[:-1], head[-1], place)
    columns: dict[str, list[str]] = {name: [] for name in wanted}
    lines, doubtful, stale = [], {}, _awaits_calculation(path)
    for line, row in islice(enumerate(_rows(sheet), start=1), len(head), None):
        for name, at in wanted.items():
            if at < len(row) and row[at].data_type == "e":
                raise DataError(
                    f"{place} {line}, column {name!r}: cell {row[at].coordinate} holds the error "
                    f"{row[at].value}. Correct it, or empty the cell if the value is missing."
                )
            if at < len(row) and _may_lack_result(row[at], stale):
                doubtful[line, at] = name
        texts = [_text(cell.value) for cell in row]
        if filled(texts):
            lines.append(line)
            for name, at in wanted.items():
                columns[name].append(texts[at] if at < len(texts) else "")
    if doubtful:
        _refuse_uncalculated(path, sheet.title, doubtful, place)
    arrays = {name: pa.chunked_array([column], pa.string()) for name, column in columns.items()}
    return Cells(arrays, pd.Index(lines, dtype="int64"), place, padded=True)


def _awaits_calculation(path: Path) -> bool:
    """Programs that cannot compute formulas leave this mark. openpyxl reports it even if absent."""
    with ZipFile(path) as parts:
        books = [name for name in parts.namelist() if name.endswith("workbook.xml")]
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', parts.read(name)) for name in books)


def _may_lack_result(cell: Any, stale: bool) -> bool:
    """Such programs leave a formula's result empty, or put 0 in its place."""
    return (cell.value is None and cell.data_type == "n") or (stale and not cell.value)


def _refuse_uncalculated(
    path: Path, title: str, doubtful: Mapping[tuple[int, int], str], place: str
) -> None:
    """A formula that was saved without its result would otherwise pass for missing, or for 0."""
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        for line, row in enumerate(_rows(book[title]), start=1):
            for at, cell in enumerate(row):
                if cell.data_type == "f" and (line, at) in doubtful:
                    raise DataError(
                        f"{place} {line}, column {doubtful[line, at]!r}: the formula in "
                        f"{cell.coordinate} has no saved result. Open the workbook in a "
                        "spreadsheet, recalculate it, and save it again."
                    )
