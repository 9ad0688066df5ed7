"""Write tables as CSV in which no text runs as a formula when a spreadsheet opens it."""

import csv
import re
from contextlib import nullcontext
from os import PathLike
from typing import TextIO

import pandas as pd

from bayes_ladder.tables.atomic import replacing

# Spreadsheets may also start a cell at a semicolon or a tab, depending on the locale.
_FORMULA = re.compile(r'(?:^|(?<=[;\t]))(?=[\s"]*[-=+@＝＋－＠])|^(?=[\t\r])')


def write_csv(frame: pd.DataFrame, path_or_stream: str | PathLike[str] | TextIO) -> None:
    """Write UTF-8 CSV, atomically when given a path.

    Text that a spreadsheet would run, in a cell or a header, gets an apostrophe in front.
    Numbers are written in full. The index is written unless it is unnamed integers.
    """
    if frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    safe = pd.DataFrame({at: _inert_column(cells) for at, (_, cells) in enumerate(frame.items())})
    safe.columns = frame.columns.map(_inert)
    # Python 3.12 leaves a lone carriage return unquoted, which would start a new row.
    texts = (*safe.columns, *safe.select_dtypes(object).to_numpy().ravel())
    quoting = csv.QUOTE_NONNUMERIC if "\r" in "".join(map(str, texts)) else csv.QUOTE_MINIMAL
    is_path = isinstance(path_or_stream, str | PathLike)
    with replacing(path_or_stream) if is_path else nullcontext(path_or_stream) as target:  # type: ignore[arg-type]
        safe.to_csv(target, index=False, lineterminator="\n", quoting=quoting)


def _inert(value: object) -> object:
    if isinstance(value, tuple):  # a heading with several levels
        return tuple(map(_inert, value))
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


def _inert_column(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "biufcmM":
        return cells.reset_index(drop=True)
    return pd.Series([_inert(value) for value in cells.astype(object)], dtype=object)
