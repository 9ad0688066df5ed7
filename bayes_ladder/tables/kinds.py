"""Decide which columns hold numbers and which labels, by one rule for every source."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.errors import DataError, listed
from bayes_ladder.tables.cells import Cells, is_arrow, is_arrow_text
from bayes_ladder.tables.coding import is_categorical
from bayes_ladder.tables.labels import BOOLEANS, MISSING_WORDS, as_arrow
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.numerals import Numerals, decimal_marks, floats

type Kind = Literal["number", "boolean", "text", "time", "label", "other"]

_PANDAS_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("floating", "integer", "mixed-integer-float", "decimal", "empty"), "number"),
    **dict.fromkeys(("string", "mixed", "mixed-integer"), "text"),
    **dict.fromkeys(("datetime64", "datetime", "date", "time", "period"), "time"),
    **dict.fromkeys(("timedelta64", "timedelta"), "time"),
    **dict.fromkeys(("bytes", "interval"), "label"),
    "boolean": "boolean",
}
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|\d{4}-(?:0[1-9]|1[0-2])"
    rf"|\d\d?\.?[-/ ]?{_MONTH}[-/ ]?(?:\d\d){{1,2}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_TIME = rf"^(?:(?:[a-z]+, )?(?:{_DAY})(?:,?[ t]\d\d?:\d\d.*)?|(?:-?\d+ days? \+?)?\d+:\d\d:\d\d.*)$"
_FIRST_CELLS = 64


@dataclass(frozen=True)
class Reading:
    """The names to read as `numbers` and as `labels`; some are both.

    `categories` are the labels that a bare term takes as such. `written` are the numbers that
    are held as text, and `marks` their decimal marks.
    """

    numbers: tuple[str, ...]
    labels: tuple[str, ...]
    categories: tuple[str, ...]
    written: dict[str, Numerals]
    marks: dict[str, str | None]

    def values(self, cells: Cells, name: str) -> np.ndarray:
        """A column of the cells that were judged, as float64 with NaN for missing."""
        if name in self.written:
            return self.written[name].read(self.marks[name])
        return stored_numbers(cells.columns[name])


def judge(cells: Cells, needs: Needs) -> Reading:
    numbers, categories = [], []
    written: dict[str, Numerals] = {}
    for name in dict.fromkeys(needs.numbers + needs.either):
        required = name in needs.numbers
        kind, numerals = _content(cells, name, required)
        is_term = name in needs.either and name not in needs.binary
        if kind == "label" or (kind == "boolean" and is_term):
            categories.append(name)
        if required or name not in categories:
            numbers.append(name)
            written |= {} if numerals is None else {name: numerals}
    labels = tuple(dict.fromkeys([*needs.labels, *categories]))
    return Reading(
        tuple(numbers), labels, tuple(categories), written, decimal_marks(cells, written)
    )


def _content(cells: Cells, name: str, required: bool) -> tuple[Kind, Numerals | None]:
    """Whether a column holds numbers, booleans or labels, and its numerals if it is text."""
    column = cells.columns[name]
    column = _decoded(column) if required and is_categorical(column) else column
    kind = _kind(column)
    if kind == "time":
        raise _holds_times(name, required)
    if kind == "other" or (kind == "label" and required):
        raise DataError(f"Column {name!r} must hold numbers. Convert it to numbers first.")
    if kind != "text":
        return kind, None
    text = _as_text(column)
    numerals = _numerals(cells, name, text, required)
    return "label" if numerals is None else "boolean" if _is_boolean(text) else "number", numerals


def _decoded(column: Any) -> pd.Series:
    return pd.Series(np.asarray(column, object))


def _kind(column: Any) -> Kind:
    if is_categorical(column):
        return "label"
    if not is_arrow(column):
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
            return "number"
        return _PANDAS_KINDS.get(pd.api.types.infer_dtype(column, skipna=True), "other")
    if is_arrow_text(column):
        return "text"
    stored, types = column.type, pa.types
    if types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored):
        return "number"
    return (
        "boolean" if types.is_boolean(stored) else "time" if types.is_temporal(stored) else "label"
    )


def _as_text(column: Any) -> pa.ChunkedArray:
    """Cells of mixed types are judged by how a file would hold them."""
    if is_arrow(column):
        return column
    text = pa.array(pd.Series(column).astype("string[pyarrow]").array)
    return text if is_arrow(text) else pa.chunked_array([text])


def _is_boolean(text: pa.ChunkedArray) -> bool:
    for part in (text[:_FIRST_CELLS], text):
        words = pc.ascii_lower(pc.utf8_trim_whitespace(pc.unique(part).drop_null())).to_pylist()
        if not {*BOOLEANS, "", *map(str.lower, MISSING_WORDS)}.issuperset(words):
            return False
    return any(word in BOOLEANS for word in words)


def _numerals(cells: Cells, name: str, text: pa.ChunkedArray, required: bool) -> Numerals | None:
    """None if the text is a category. A few words among numbers are a fault, and not one."""
    if not required and _is_only_words(text):
        return None
    numerals = Numerals(text)
    if not numerals.stray.any():
        return numerals
    if _mostly_times(numerals.text):
        raise _holds_times(name, required)
    if not required and not numerals.mostly_numbers():
        return None
    remedy = "Write a plain number, or leave the cell empty if it is missing."
    if required:
        remedy = f"The column must hold numbers. {remedy}"
    else:
        remedy += f" If the column holds categories, write C({name})."
    raise cells.error(name, int(numerals.stray.argmax()), f"is not a number. {remedy}")


def _is_only_words(text: pa.ChunkedArray) -> bool:
    """The usual category, told from its few distinct cells."""

    def has_digits(part: Any) -> bool:
        return bool(pc.any(pc.match_substring_regex(part, r"\d")).as_py())

    if has_digits(text[:_FIRST_CELLS]):
        return False
    distinct = pa.chunked_array([pc.unique(text)])
    if has_digits(distinct):
        return False
    numerals = Numerals(distinct)
    has_truth = any(word in ("0", "1") for word in numerals.text.to_pylist())
    return bool(numerals.stray.any()) or (has_truth and not _is_boolean(distinct))


def confirm_category(name: str, levels: pd.Index) -> None:
    """For a column that was taken for a category from its first rows alone."""
    numerals = Numerals(pa.chunked_array([as_arrow(levels)]))
    if _mostly_times(numerals.text):
        raise _holds_times(name, required=False)
    has_digit = pc.match_substring_regex(as_arrow(levels), r"\d").to_numpy(False)
    if numerals.stray.any() and 2 * (has_digit & ~numerals.stray).sum() > len(levels):
        raise DataError(
            f"Column {name!r} holds mostly numbers, but also {listed(levels[numerals.stray])}. "
            f"Correct or empty those cells, or if it holds categories, write C({name})."
        )


def _mostly_times(tidy: pa.ChunkedArray) -> bool:
    distinct = pc.unique(tidy).drop_null()
    return bool(2 * pc.match_substring_regex(distinct, _TIME).true_count > len(distinct))


def _holds_times(name: str, required: bool) -> DataError:
    levels = "" if required else f", or write C({name}) for a level for each"
    return DataError(
        f"Column {name!r} holds dates or times, not numbers. Convert it to a number, such as days "
        f"since a start{levels}."
    )


def stored_numbers(column: Any) -> np.ndarray:
    """A copy of a column whose type is numeric, as float64."""
    if is_arrow(column):
        return floats(column)
    if np.ma.isMA(column):
        return np.ma.filled(column.astype(float), np.nan)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return np.array(column, float)
    series = _decoded(column) if is_categorical(column) else pd.Series(column)
    return series.to_numpy(float, na_value=np.nan, copy=True)
