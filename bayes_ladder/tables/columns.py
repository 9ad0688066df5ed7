"""Turn any source's cells into a table of numbers and coded labels."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from bayes_ladder.expressions.tree import Col, Expr
from bayes_ladder.tables.cells import Cells
from bayes_ladder.tables.coding import code_labels
from bayes_ladder.tables.kinds import judge
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.table import Table


def to_table(cells: Cells, needs: Needs, index: pd.Index | None) -> Table:
    if cells.padded:  # all text, and Arrow releases the GIL, so the two jobs overlap
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(judge, cells, needs)
            coded = {name: code_labels(cells, name, needs) for name in needs.labels}
            reading = pending.result()
    else:
        coded, reading = {}, judge(cells, needs)
    numbers: dict[Expr, Any] = {
        Col(name): reading.values(cells, name) for name in needs.names if name in reading.numbers
    }
    labels = {name: coded.get(name) or code_labels(cells, name, needs) for name in reading.labels}
    return Table(len(cells.lines), numbers, labels, index)
