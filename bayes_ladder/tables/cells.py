"""The needed columns as a source holds them, before they are read as numbers or labels."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from bayes_ladder.errors import DataError


@dataclass(frozen=True)
class Cells:
    """Each column is an Arrow `ChunkedArray`, or a NumPy or pandas array or Series."""

    columns: dict[str, Any]
    lines: pd.Index  # what a message calls each row
    place: str = "Row"  # what precedes that
    point_is_usual: bool = True  # whether 1.234 is a decimal when nothing says otherwise
    padded: bool = False  # whether spaces around a cell are layout, as in a text file or a sheet

    def error(self, name: str, row: int, problem: str) -> DataError:
        column = self.columns[name]
        cell = column[row].as_py() if is_arrow(column) else pd.Series(column).iloc[row]
        value = str(cell).strip()
        shown = value if len(value) <= 60 else value[:60] + "…"
        where = f"{self.place} {self.lines[row]}".lstrip()
        return DataError(f"{where}, column {name!r}: {shown!r} {problem}")


def is_arrow(column: Any) -> bool:
    return isinstance(column, pa.ChunkedArray)


def is_arrow_text(column: Any) -> bool:
    return is_arrow(column) and column.type in (pa.string(), pa.large_string())
