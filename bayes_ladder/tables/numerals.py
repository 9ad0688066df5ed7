"""Numbers written as text: which cells are numbers, and with which decimal mark."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.labels import MISSING_WORDS

# Among numbers, case does not matter and "none" names nothing.
_MISSING = sorted({"", "none", *map(str.lower, MISSING_WORDS)})
_GAP = "[ '’\u00a0\u2009\u202f]"  # thousands separators that are never a decimal mark
_UNIT = r"[\s\p{Zs}]*[%\p{Sc}]?[\s\p{Zs}]*"
_AMOUNT = rf"^[-+(]?{_UNIT}[-+]?[.,]?\d(?:[\d.,]|{_GAP})*{_UNIT}\)?$"  # 12%, $5, (3.50)
_OTHER = {".": ",", ",": "."}
_FIRST_CELLS = 64


def floats(column: pa.ChunkedArray) -> np.ndarray:
    return np.require(pc.cast(column, pa.float64(), safe=False).to_numpy(), requirements="W")


def _plain_floats(text: pa.ChunkedArray) -> np.ndarray | None:
    try:
        floats(text[:_FIRST_CELLS])  # Arrow goes through every cell before it reports a failure
        return floats(text)
    except pa.ArrowInvalid:
        return None


def tidied(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In lower case and trimmed, with booleans as digits and missing cells null."""
    text = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(column)), "−", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    return pc.if_else(pc.is_in(text, pa.array(_MISSING)), None, text)


def simple_floats(column: pa.ChunkedArray, mark: str | None) -> np.ndarray | None:
    """The numbers, if they hold no sign but this decimal mark, and so need no further proof."""
    for sign in {".", ","} - {mark} if mark != "." else ():
        if pc.any(pc.match_substring(column, sign)).as_py() and Numerals(column).holds(sign).any():
            return None
    return Numerals(pc.replace_substring(column, ",", ".") if mark == "," else column).plain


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


class Numerals:
    """A column of text, with the cells that are numbers under each decimal mark."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.text = column
        self._fits: dict[str, np.ndarray] = {}
        self.plain = _plain_floats(column)
        if self.plain is None:
            self.text = tidied(column)
            self.plain = _plain_floats(self.text)

    @cached_property
    def stray(self) -> np.ndarray:
        """Which cells are neither numbers nor missing."""
        if self.plain is not None:
            return np.zeros(len(self.text), dtype=bool)
        return self.text.is_valid().to_numpy() & ~self.fits(".") & ~self.fits(",")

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

    def holds(self, sign: str) -> np.ndarray:
        return pc.match_substring(self.text, sign).fill_null(False).to_numpy()

    def groups_with(self, sign: str) -> bool:
        """Whether some cell, like 1,234.5 or 1,234,567, proves that the sign marks thousands."""
        return bool((self.holds(sign) & self.proving(_OTHER[sign])).any())

    def mostly_numbers(self) -> bool:
        """By rows or by distinct values, so that a frequent word does not hide the numbers."""
        numeric = self.fits(".") | self.fits(",") | _matches(self.text, _AMOUNT)
        distinct = pc.count_distinct(self.text.filter(numeric)).as_py()
        return bool(
            2 * numeric.sum() >= pc.count(self.text).as_py()
            or 2 * distinct > pc.count_distinct(self.text).as_py()
        )

    def witnesses(self) -> np.ndarray:
        """The first row with each kind of cell that the rules tell apart."""
        tests = [self.text.is_valid().to_numpy(), *map(self.fits, ".,"), *map(self.ambiguous, ".,")]
        tests += map(self.holds, ".,")
        kinds = sum(test.astype(np.uint8) << bit for bit, test in enumerate(tests))
        return np.unique(kinds, return_index=True)[1]

    def read(self, mark: str | None) -> np.ndarray:
        mark = mark or "."
        if self.plain is not None and mark == ".":
            return self.plain
        digits = pc.replace_substring_regex(self.text, f"[{_OTHER[mark]}]|{_GAP}", "")
        return floats(pc.replace_substring(digits, ",", "."))


def decimal_marks(cells: Cells, written: Mapping[str, Numerals]) -> dict[str, str | None]:
    """Each column's mark, from its own cells or else the others'. None if nothing shows it."""
    if cells.point_is_usual and all(column.plain is not None for column in written.values()):
        return dict.fromkeys(written, ".")
    proven = {name: _proven_mark(cells, name, column) for name, column in written.items()}
    in_file = {mark for mark in proven.values() if mark} or ({"."} if cells.point_is_usual else {})
    marks = {}
    for name, column in written.items():
        mark = marks[name] = proven[name] or (next(iter(in_file)) if len(in_file) == 1 else None)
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
    return marks


def _proven_mark(cells: Cells, name: str, column: Numerals) -> str | None:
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
