"""Find the header among the first rows of a file, by the names that are wanted."""

import re
from collections.abc import Iterable, Sequence

from bayes_ladder.errors import DataError
from bayes_ladder.tables.names import candidates, match_columns

SEARCHED_ROWS = 200
_NUMERAL = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")


def score(row: Sequence[str], names: Sequence[str]) -> int:
    """How many of the names the row holds."""
    return sum(bool(candidates(name, row)) for name in names)


def positions(header: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The column that each name means."""
    return {name: header.index(column) for name, column in match_columns(names, header).items()}


def filled(row: Sequence[str]) -> int:
    """The number of cells that are not blank."""
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], names: Sequence[str]) -> int:
    """The first row with most of the names; if none has any, the first of the fullest."""
    scores = [score(row, names) for row in rows]
    if max(scores):
        return scores.index(max(scores))
    widths = [filled(row) for row in rows]
    # One short of the fullest will do: the column of row names often has no heading.
    enough = max(max(widths) - 1, min(max(widths), 2))
    return next(at for at, width in enumerate(widths) if width >= enough)


def refuse_data_above(above: Iterable[Sequence[str]], header: Sequence[str], place: str) -> None:
    """A title may be skipped, but not data, as when a sheet was sorted with its header."""
    for line, row in enumerate(above, start=1):
        if filled(row) >= filled(header) and any(_NUMERAL.fullmatch(cell) for cell in row):
            raise DataError(
                f"{place} {line} looks like data, but is above the header. "
                "Move the header to the top, or delete what is above it."
            )
