"""Turn columns of text into numbers or labels, a whole column at a time."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.errors import DataError

_MISSING = ["", ".", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "\\n"]
_GAP = "[ '’\u00a0\u2009\u202f]"  # thousands separators that are never a decimal mark
_UNIT = r"[\s\p{Zs}]*[%\p{Sc}]?[\s\p{Zs}]*"
_AMOUNT = rf"^[-+(]?{_UNIT}[-+]?[.,]?\d(?:[\d.,]|{_GAP})*{_UNIT}\)?$"  # 12%, $5, (3.50)
_OTHER = {".": ",", ",": "."}


@dataclass(frozen=True)
class Cells:
    """The wanted columns as the file holds them, and the place of each row."""

    columns: dict[str, pa.ChunkedArray]
    lines: pd.Index
    place: str  # what precedes a line's number in a message
    point_is_usual: bool = True  # whether 1.234 is a decimal when nothing says otherwise

    def error(self, name: str, row: int, problem: str) -> DataError:
        value = str(self.columns[name][row].as_py()).strip()
        shown = value if len(value) <= 60 else value[:60] + "…"
        return DataError(f"{self.place} {self.lines[row]}, column {name!r}: {shown!r} {problem}")


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def to_labels(column: pa.ChunkedArray) -> pd.Categorical:
    """Sorted categories. Text loses its outer spaces, and is missing only when empty."""
    if pa.types.is_floating(column.type):
        return pd.Categorical(_floats(column))
    if isinstance(column.type, pa.BaseExtensionType):  # such as pandas' periods and intervals
        return pd.Categorical(column.to_pandas())
    encoded = pc.dictionary_encode(column).combine_chunks()
    distinct = encoded.dictionary
    if is_text(column):
        distinct = pc.utf8_trim_whitespace(distinct)
        distinct = pc.if_else(pc.equal(distinct, ""), None, distinct)
    present = distinct.is_valid().to_numpy(zero_copy_only=False)
    ranks = pc.rank(distinct, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    example = np.empty(ranks[present].max(initial=-1) + 1, dtype=np.intp)
    example[ranks[present]] = np.flatnonzero(present)
    codes = pa.array(ranks, mask=~present).take(encoded.indices)
    if codes.null_count:
        codes = codes.fill_null(-1)
    categories = pd.Index(distinct.take(example).to_pandas())
    return pd.Categorical.from_codes(codes.to_numpy().copy(), categories, validate=False)


def to_numbers(
    cells: Cells, numbers: Collection[str], either: Collection[str]
) -> dict[str, np.ndarray]:
    """Read the columns as float64, leaving out those of `either` that hold labels."""
    values: dict[str, np.ndarray] = {}
    written: dict[str, _Numerals] = {}
    for name, column in cells.columns.items():
        if name not in numbers and name not in either:
            continue
        if is_text(column):
            numerals = _Numerals(column)
            stray = numerals.stray
            if not stray.any():
                written[name] = numerals
            elif name in numbers or numerals.mostly_numbers():
                remedy = "Write a plain number, or leave the cell empty if it is missing."
                if name not in numbers:
                    remedy += " If the column holds categories, start each with a letter."
                raise cells.error(name, int(stray.argmax()), f"is not a number. {remedy}")
        elif _is_numeric(column.type):
            values[name] = _floats(column)
        elif name in numbers:
            raise DataError(
                f"Column {name!r} holds {column.type}, not numbers. Convert it to numbers first."
            )
    marks = _decimal_marks(cells, written)
    return values | {name: numerals.read(marks[name]) for name, numerals in written.items()}


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return np.require(pc.cast(column, pa.float64(), safe=False).to_numpy(), requirements="W")


def _matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def _numeral(mark: str) -> str:
    """The pattern of a number with this decimal mark, grouped the Western or Indian way."""
    group = f"[{_OTHER[mark]}]"
    whole = (
        rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d{{0,2}}(?:{_GAP}\d{{3}})+"
        rf"|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    )
    return rf"^[-+]?(?:(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)$"


class _Numerals:
    """A column of text, with the cells that are numbers under each decimal mark."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.text = column
        self.plain: np.ndarray | None = None
        if not self._read_plain():
            self.text = self._tidied(column)
            self._read_plain()
        self.stray = np.zeros(len(column), dtype=bool)
        self._fits: dict[str, np.ndarray] = {}
        if self.plain is None:
            self.stray = self.text.is_valid().to_numpy() & ~self.fits(".") & ~self.fits(",")

    def _read_plain(self) -> bool:
        try:
            self.plain = _floats(self.text)
        except pa.ArrowInvalid:
            return False
        return True

    @staticmethod
    def _tidied(column: pa.ChunkedArray) -> pa.ChunkedArray:
        text = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(column)), "−", "-")
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        return pc.if_else(pc.is_in(text, pa.array(_MISSING)), None, text)

    def fits(self, mark: str) -> np.ndarray:
        """Which cells are numbers if this is the decimal mark."""
        if mark not in self._fits:
            self._fits[mark] = _matches(pc.ascii_lower(self.text), _numeral(mark))
        return self._fits[mark]

    def proving(self, mark: str) -> np.ndarray:
        """Which cells are numbers only if this is the decimal mark."""
        return self.fits(mark) & ~self.fits(_OTHER[mark])

    def ambiguous(self, sign: str) -> np.ndarray:
        """Which cells are like 1,234, where the sign may mark decimals or thousands."""
        return _matches(self.text, rf"^[-+]?[1-9]\d{{0,2}}[{sign}]\d{{3}}(?:[eE][-+]?\d+)?$")

    def groups_with(self, sign: str) -> bool:
        """Whether some cell, like 1,234.5 or 1,234,567, proves that the sign marks thousands."""
        holds_sign = pc.match_substring(self.text, sign).fill_null(False).to_numpy()
        return bool((holds_sign & self.proving(_OTHER[sign])).any())

    def mostly_numbers(self) -> bool:
        """By rows or by distinct values, so that a frequent word does not hide the numbers."""
        numeric = self.fits(".") | self.fits(",") | _matches(self.text, _AMOUNT)
        distinct = pc.count_distinct(self.text.filter(numeric)).as_py()
        return bool(
            2 * numeric.sum() >= pc.count(self.text).as_py()
            or 2 * distinct > pc.count_distinct(self.text).as_py()
        )

    def read(self, mark: str) -> np.ndarray:
        if self.plain is not None and mark == ".":
            return self.plain
        digits = pc.replace_substring_regex(self.text, f"[{_OTHER[mark]}]|{_GAP}", "")
        return _floats(pc.replace_substring(digits, ",", "."))


def _decimal_marks(cells: Cells, written: Mapping[str, _Numerals]) -> dict[str, str]:
    """Each column's decimal mark, from its own cells or else from the other columns."""
    if cells.point_is_usual and all(column.plain is not None for column in written.values()):
        return dict.fromkeys(written, ".")
    proven = {name: _proven_mark(cells, name, column) for name, column in written.items()}
    in_file = {mark for mark in proven.values() if mark} or ({"."} if cells.point_is_usual else {})
    marks = {}
    for name, column in written.items():
        mark = proven[name] or (next(iter(in_file)) if len(in_file) == 1 else None)
        for sign in ",.":
            doubtful = column.ambiguous(sign)
            if sign == mark or not doubtful.any():
                continue
            # Reading 1,234 as thousands takes proof: among decimal points it may be a slip.
            if mark is None or not any(other.groups_with(sign) for other in written.values()):
                row = int(doubtful.argmax())
                value = column.text[row].as_py()
                raise cells.error(
                    name,
                    row,
                    f"is ambiguous. Write {value.replace(sign, '')} if {sign!r} separates "
                    f"thousands, or {value.replace(sign, mark or sign)}0 if it marks decimals.",
                )
        marks[name] = mark or "."
    return marks


def _proven_mark(cells: Cells, name: str, column: _Numerals) -> str | None:
    proofs = {mark: rows for mark in ".," if (rows := column.proving(mark)).any()}
    if len(proofs) == 2:
        odd, usual = (int(rows.argmax()) for rows in sorted(proofs.values(), key=np.sum))
        raise cells.error(
            name,
            odd,
            f"has another decimal mark than {column.text[usual].as_py()!r} in the same column. "
            "Use one decimal mark throughout.",
        )
    return next(iter(proofs), None)
