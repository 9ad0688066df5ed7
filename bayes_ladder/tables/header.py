"""Find the header among the first rows of a file, by the names that are wanted."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bayes_ladder.errors import DataError
from bayes_ladder.tables.names import candidates, match_column

SEARCHED_ROWS = 200
_NUMERAL = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Wanted:
    """The names to read, of which those in `optional` may be absent."""

    names: tuple[str, ...]
    optional: frozenset[str] = frozenset()

    def score(self, row: Sequence[str]) -> tuple[int, int]:
        """How many of the required names, and of all the names, the row holds."""
        found = {name for name in self.names if candidates(name, row)}
        return len(found - self.optional), len(found)

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        """The column that each name means, leaving out absent optional names."""
        return {
            name: header.index(match_column(name, header))
            for name in self.names
            if name not in self.optional or candidates(name, header)
        }


def filled(row: Sequence[str]) -> int:
    """The number of cells that are not blank."""
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> int:
    """The first row with the most wanted names; if none has any, the first of the fullest."""
    scores = [wanted.score(row) for row in rows]
    if max(scores) > (0, 0):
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
