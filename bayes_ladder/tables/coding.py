"""Code a column of labels as integers, in sorted order unless the column declares one."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError
from bayes_ladder.tables.table import Labels

# Hashing text is most of the cost of a large conjugate fit, and Arrow does it without the GIL.
_ROWS_WORTH_TWO_THREADS = 200_000


def code_labels(name: str, values: Any) -> Labels:
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = pd.Categorical(values)
        labels = Labels(categories.codes.astype(np.intp), categories.categories, categories.ordered)
        return labels.compact() if labels.ordered else _sorted(labels.compact())
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        distinct, codes = np.unique(values, return_inverse=True)
        return Labels(codes, pd.Index(distinct))
    if getattr(values.dtype, "storage", "") == "pyarrow" and len(values) > _ROWS_WORTH_TWO_THREADS:
        return _by_halves(values.array)
    try:
        codes, distinct = pd.factorize(values)
        return _sorted(Labels(codes, pd.Index(distinct, tupleize_cols=False)))
    except TypeError as error:
        raise DataError(
            f"Column {name!r} cannot serve as labels ({error}). Make it text."
        ) from None


def _sorted(labels: Labels) -> Labels:
    if labels.levels.is_monotonic_increasing:
        return labels
    order, levels = pd.factorize(labels.levels, sort=True)
    return Labels(np.append(order, -1)[labels.codes], levels)


def _by_halves(values: Any) -> Labels:
    middle = len(values) // 2
    with ThreadPoolExecutor(2) as pool:
        halves = list(pool.map(pd.factorize, (values[:middle], values[middle:])))
    (first, first_levels), (second, second_levels) = halves
    order, levels = pd.factorize(pd.Index(first_levels).append(pd.Index(second_levels)), sort=True)
    split = len(first_levels)
    codes = np.empty(len(values), np.intp)
    np.append(order[:split], -1).take(first, out=codes[:middle], mode="wrap")
    np.append(order[split:], -1).take(second, out=codes[middle:], mode="wrap")
    return Labels(codes, levels)
