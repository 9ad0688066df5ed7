"""Numbers written as text, read in DuckDB's SQL as `cells` reads them in memory.

`cells` does all the judging, on a sample. A first scan accepts only plain numbers with the decimal
mark of the first rows. Any other cell stops it, and the sample gains a row of each kind of cell.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError
from bayes_ladder.tables import cells
from bayes_ladder.tables.load import Needs

NOT_PLAIN = "a cell is not a plain number"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def trimmed(column: str) -> str:
    # Plain trim() is much the faster, but leaves tabs and line ends.
    controls = " OR ".join(f"contains({column}, chr({code}))" for code in (9, 10, 13))
    thorough = rf"regexp_replace({column}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')"
    return f"(CASE WHEN {controls} THEN {thorough} ELSE trim({column}) END)"


def _tidied(column: str) -> str:
    text = f"replace(lower({trimmed(column)}), '−', '-')"
    missing = ", ".join(map(_quoted, cells._MISSING))
    return (
        f"(CASE WHEN {text} IN ({missing}) THEN NULL WHEN {text} = 'true' THEN '1' "
        f"WHEN {text} = 'false' THEN '0' ELSE {text} END)"
    )


def witnesses(rows: Any, columns: Sequence[str]) -> Any:
    """For each column, the first row with each kind of cell that the rules tell apart."""
    patterns = [*map(cells._numeral, ".,"), "[.]", ",", r"^[-+]?[1-9]\d{0,2}[.,]\d{3}(e.*)?$"]
    tidy = ", ".join(f"{_tidied(column)} AS tidy_{column}" for column in columns)
    kinds = ", ".join(
        f"[{', '.join(f'regexp_matches(tidy_{x}, {_quoted(p)})' for p in patterns)}] AS kind_{x}"
        for x in columns
    )
    firsts = ", ".join(f"arg_min_null({column}, row) AS {column}" for column in rows.columns)
    sets = ", ".join(f"(kind_{column})" for column in columns)
    classified = rows.project(f"*, {tidy}").project(f"*, {kinds}")
    return classified.aggregate(firsts, f"GROUPING SETS ({sets})").order("row")


class Reading:
    """Which columns hold numbers, and their decimal marks, as far as the samples show."""

    def __init__(
        self,
        samples: Sequence[tuple[Path, pa.Table]],
        columns: Mapping[str, str],
        needs: Needs,
        point_is_usual: bool,
    ) -> None:
        rows = pa.concat_tables(sample for _, sample in samples)
        if not len(rows):
            raise DataError(f"{samples[0][0]} has no rows. Add a row for each observation.")
        places = [f"{row} of {path}" for path, x in samples for row in x["row"].to_pylist()]
        stored = {name: rows[own] for name, own in columns.items()}
        sample = cells.Cells(stored, pd.Index(places), "Row", point_is_usual)
        self.numeric = set(cells.to_numbers(sample, needs.numbers, needs.either))
        written = {
            name: cells._Numerals(column)
            for name, column in stored.items()
            if name in self.numeric and cells.is_text(column)
        }
        self.marks = cells._decimal_marks(sample, written)
        proven = {name: cells._proven_mark(sample, name, x) for name, x in written.items()}
        in_file = set(filter(None, proven.values())) or ({"."} if point_is_usual else set())
        self.certain = {name for name in written if proven[name] or len(in_file) == 1}

    def plain_number(self, name: str, column: str) -> str:
        mark = self.marks[name]
        barred = {"_", ".", ","} - ({mark} if name in self.certain else set())
        clean = " AND ".join(f"NOT contains({column}, '{sign}')" for sign in sorted(barred))
        text = column if mark == "." else f"replace({column}, ',', '.')"
        return (
            f"coalesce(CASE WHEN {clean} THEN try_cast({text} AS DOUBLE) END, "
            f"CASE WHEN {_tidied(column)} IS NOT NULL THEN error('{NOT_PLAIN}') END)"
        )

    def any_number(self, name: str, column: str) -> str:
        grouping = _quoted(f"[{cells._OTHER[self.marks[name]]}]|{cells._GAP}")
        return f"replace(regexp_replace({_tidied(column)}, {grouping}, '', 'g'), ',', '.')::DOUBLE"
