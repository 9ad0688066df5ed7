"""The values of a `Lookup` in a table's rows."""

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError, listed
from bayes_ladder.expressions.tree import Lookup
from bayes_ladder.tables.labels import locate
from bayes_ladder.tables.table import Labels, Table, cells


def groups_in(lookup: Lookup, table: Table) -> tuple[Labels, np.ndarray]:
    """The table's labels, and the place of each among the lookup's, or -1."""
    groups = cells([table.labels[name] for name in lookup.by], lookup.by)
    if not lookup.labels:
        return groups, np.full(len(groups.levels), -1)
    known = pd.Index(lookup.labels, tupleize_cols=len(lookup.by) > 1)
    return groups, locate(known, groups.levels)


def looked_up(lookup: Lookup, table: Table) -> np.ndarray:
    groups, places = groups_in(lookup, table)
    unknown = np.append(places < 0, False)[groups.codes]
    if lookup.default is None and unknown.any():
        row = int(np.argmax(unknown))
        raise DataError(
            f"{lookup} has no value for {groups.levels.tolist()[groups.codes[row]]!r} in "
            f"{table.place(row)}, since the fitted rows had only {listed(lookup.labels)}. "
            "Recode it, or refit with rows that include it."
        )
    by_label = np.array([*lookup.values, lookup.default], float)[places]
    return np.append(by_label, np.nan)[groups.codes]
