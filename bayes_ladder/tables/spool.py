"""Copy blocks of text to temporary Parquet files, with their numbers read, for an engine to query.

The first block shows which columns hold numbers, and their decimal marks. A later cell that could
change that stops the copy. The judgement is then made on a row of each kind of cell in the table.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bayes_ladder.errors import DataError
from bayes_ladder.tables.cells import Cells, is_arrow_text
from bayes_ladder.tables.engine import HEAD_ROWS, own_names
from bayes_ladder.tables.kinds import Reading, judge
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.numerals import Numerals, floats, simple_floats

type Blocks = Iterator[tuple[Path, Cells]]

_WRITERS = 2
_WHOLE, _WITH_POINT = r"^\s*(-?\d+)?\s*$", r"^\s*(-?\d+\.0)?\s*$"


class _NeedsSurvey(Exception):
    """A cell's value may depend on cells that have not been seen."""


@dataclass(frozen=True)
class Spool:
    """`parts` are each file's copies. `styles` says how the blocks wrote each column's labels."""

    reading: Reading
    parts: dict[Path, list[Path]] = field(default_factory=dict)
    styles: dict[str, set[str | None]] = field(default_factory=dict)

    def has_spare_points(self, name: str) -> bool:
        """Whether some files write 1 and the others 1.0, as pandas does once a value is missing."""
        return len(self.parts) > 1 and self.styles.get(name) == {_WHOLE, _WITH_POINT}


def spool(blocks: Callable[[], Blocks], needs: Needs, folder: Path) -> Spool:
    stream = _with_rows(blocks())
    path, first = next(stream)
    with suppress(_NeedsSurvey):
        reading = _judged_early(first, needs)
        return _copy(chain([(path, first)], stream), needs, reading, folder, first.point_is_usual)
    reading = judge(_survey(_with_rows(blocks()), needs), needs)
    return _copy(_with_rows(blocks()), needs, reading, folder, None)


def _with_rows(blocks: Blocks) -> Blocks:
    any_rows = False
    for path, block in blocks:
        if len(block.lines):
            any_rows = True
            yield path, block
    if not any_rows:
        raise DataError(f"{path} has a header but no rows. Add a row for each observation.")


def _written(block: Cells, needs: Needs) -> list[pa.ChunkedArray]:
    columns = (block.columns[name] for name in dict.fromkeys(needs.numbers + needs.either))
    return list(filter(is_arrow_text, columns))


def _judged_early(first: Cells, needs: Needs) -> Reading:
    try:
        return judge(first, needs)
    except DataError:
        if any(Numerals(x).ambiguous(".,").any() for x in _written(first, needs)):
            raise _NeedsSurvey from None
        raise


def _survey(blocks: Blocks, needs: Needs) -> Cells:
    """The first rows, and from each block a row with each kind of cell."""
    tables: list[pa.Table] = []
    places: list[str] = []
    point_is_usual = True
    for _, block in blocks:
        first = np.arange(0 if tables else min(HEAD_ROWS, len(block.lines)))
        kinds = (Numerals(column).witnesses() for column in _written(block, needs))
        rows = np.unique(np.concatenate([first, *kinds]))
        tables.append(pa.table(block.columns).take(rows))
        places += [f"{block.place} {line}" for line in block.lines[rows]]
        point_is_usual &= block.point_is_usual
    sample = pa.concat_tables(tables)
    columns = dict(zip(sample.column_names, sample.columns))
    return replace(
        block, columns=columns, lines=pd.Index(places), place="", point_is_usual=point_is_usual
    )


def _copy(
    blocks: Iterable[tuple[Path, Cells]],
    needs: Needs,
    reading: Reading,
    folder: Path,
    assumed: bool | None,
) -> Spool:
    """`assumed` is the `point_is_usual` of an early reading, and None after a survey."""
    found = Spool(reading)
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_WRITERS) as pool:
        for number, (path, block) in enumerate(blocks):
            if reading.written and assumed not in (None, block.point_is_usual):
                raise _NeedsSurvey
            part = folder / f"{number}.parquet"
            found.parts.setdefault(path, []).append(part)
            for name in reading.labels:
                found.styles.setdefault(name, set()).add(_style(block.columns[name]))
            pending.append(pool.submit(_write, block, needs, reading, assumed is None, part))
            if len(pending) > _WRITERS:  # or the blocks would pile up in memory
                pending.popleft().result()
        for job in pending:
            job.result()
    return found


def _style(labels: pa.ChunkedArray) -> str | None:
    patterns = (_WHOLE, _WITH_POINT) if is_arrow_text(labels) else ()
    head = labels[:HEAD_ROWS]
    return next((x for x in patterns if pc.all(pc.match_substring_regex(head, x)).as_py()), None)


def _write(block: Cells, needs: Needs, reading: Reading, surveyed: bool, part: Path) -> None:
    numbers, labels = own_names(needs, reading)
    columns = {own: block.columns[name] for name, own in labels.items()}
    columns |= {own: _numbers(block, name, reading, surveyed) for name, own in numbers.items()}
    pyarrow.parquet.write_table(
        pa.table(columns or {"none": np.zeros(len(block.lines))}),
        part,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
    )


def _numbers(block: Cells, name: str, reading: Reading, surveyed: bool) -> np.ndarray:
    column = block.columns[name]
    if name not in reading.written:
        return floats(column)
    mark = reading.marks[name]
    values = Numerals(column).read(mark) if surveyed else simple_floats(column, mark)
    if values is None:
        raise _NeedsSurvey
    return values
