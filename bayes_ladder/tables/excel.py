"""Read a sheet of an Excel workbook as text, so that its cells follow the rules for CSV."""

import datetime
import warnings
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl
import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError, LadderWarning, listed
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.header import (
    SEARCHED_ROWS,
    Wanted,
    filled,
    find_header,
    refuse_data_above,
)

# What openpyxl lets through from a damaged workbook; XML errors are SyntaxErrors.
_DAMAGED = (OSError, BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, ValueError)


def read_excel(path: Path, wanted: Wanted) -> Cells:
    """The wanted columns of the first visible sheet that has them."""
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            return _read_sheet(path, *_choose_sheet(path, book, wanted), wanted)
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


def _choose_sheet(path: Path, book: Any, wanted: Wanted) -> tuple[Any, list[list[str]]]:
    """The sheet, and its rows down to the header."""
    found = []
    for sheet in book.worksheets:
        head = [[_text(cell.value) for cell in row] for row in islice(_rows(sheet), SEARCHED_ROWS)]
        if sheet.sheet_state == "visible" and any(map(filled, head)):
            at = find_header(head, wanted)
            found.append((wanted.score(head[at]), sheet, head[: at + 1]))
    if not found:
        raise DataError(f"{path} is empty. It needs a header and a row for each observation.")
    best, sheet, head = max(found, key=lambda entry: entry[0])
    wanted.positions(head[-1])  # a missing name is the first thing to report
    others = [other.title for score, other, _ in found if score[0] == best[0] and other != sheet]
    if others and best[0]:
        warnings.warn(
            f"Only sheet {sheet.title!r} of {path} was read, though the same columns are in "
            f"{listed(others)}. Put all the rows to be used in one sheet.",
            LadderWarning,
            stacklevel=2,
        )
    return sheet, head


def _read_sheet(path: Path, sheet: Any, head: list[list[str]], wanted: Wanted) -> Cells:
    place = f"{path}, sheet {sheet.title!r}, row"
    positions = wanted.positions(head[-1])
    refuse_data_above(head[:-1], head[-1], place)
    columns: dict[str, list[str]] = {name: [] for name in positions}
    lines = []
    valueless = set()
    for line, row in islice(enumerate(_rows(sheet), start=1), len(head), None):
        texts = [_text(cell.value) for cell in row]
        valueless |= {
            (line, at)
            for at in positions.values()
            if at < len(row) and row[at].value is None and row[at].data_type == "n"
        }
        if filled(texts):
            lines.append(line)
            for name, at in positions.items():
                columns[name].append(texts[at] if at < len(texts) else "")
    if valueless:
        _refuse_uncalculated(path, sheet.title, valueless, place)
    arrays = {name: pa.chunked_array([column], pa.string()) for name, column in columns.items()}
    return Cells(arrays, pd.Index(lines, dtype="int64"), place)


def _refuse_uncalculated(
    path: Path, title: str, valueless: Collection[tuple[int, int]], place: str
) -> None:
    """A formula that was saved without its result would otherwise pass for a missing value."""
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        for line, row in enumerate(_rows(book[title]), start=1):
            for at, cell in enumerate(row):
                if cell.data_type == "f" and (line, at) in valueless:
                    raise DataError(
                        f"{place} {line}: the formula in {cell.coordinate} has no saved result. "
                        "Open the workbook in a spreadsheet and save it again."
                    )
