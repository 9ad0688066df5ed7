"""Code a column of labels as integers, in their natural order unless the column declares one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.errors import DataError
from bayes_ladder.tables.arrow import as_index
from bayes_ladder.tables.cells import Cells, is_arrow
from bayes_ladder.tables.labels import BOOLEANS, as_arrow, is_among, is_sorted, is_text, meaning
from bayes_ladder.tables.needs import Needs
from bayes_ladder.tables.table import Labels

# Hashing text is most of the cost of a large conjugate fit, and Arrow does it without the GIL.
_ROWS_WORTH_TWO_THREADS = 200_000
_SPREADSHEET_ERRORS = (
    "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!",
)  # fmt: skip


def code_labels(cells: Cells, name: str, needs: Needs) -> Labels:
    values = cells.columns[name]
    declared = is_categorical(values)
    try:
        labels = _declared(pd.Categorical(values)) if declared else _distinct(values)
        if cells.padded and is_text(labels.levels):
            labels = _trimmed(labels)
            _refuse_spreadsheet_errors(name, labels)
        if (missing := is_among(labels.levels, needs.missing_words(name, declared))).any():
            labels = labels.with_levels(np.flatnonzero(~missing))
        if needs.is_covariate(name):
            labels = _named_alike(labels)
        return labels if declared else labels.in_natural_order()
    except (TypeError, UnicodeError, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"Column {name!r} cannot serve as labels ({error}). Make it text."
        ) from None


def is_categorical(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def _declared(values: pd.Categorical) -> Labels:
    # Categories that are merely sorted stay so when further rows add some.
    ordered = bool(values.ordered) or not is_sorted(values.categories)
    return Labels(values.codes.astype(np.intp), values.categories, ordered).compact()


def _distinct(values: Any) -> Labels:
    """In any order."""
    if is_arrow(values) and pa.types.is_floating(values.type):
        values = values.to_numpy()  # in which NaN is missing
    if is_arrow(values):
        encoded = pc.dictionary_encode(values).combine_chunks()
        codes = encoded.indices.fill_null(-1).to_numpy().astype(np.intp)
        return Labels(codes, as_index(encoded.dictionary))
    if np.ma.isMA(values):
        values = pd.Series(values.tolist(), dtype=object)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        distinct, codes = np.unique(values, return_inverse=True)
        return Labels(codes, pd.Index(distinct))
    if getattr(values.dtype, "storage", "") == "pyarrow" and len(values) > _ROWS_WORTH_TWO_THREADS:
        return _by_halves(pd.Series(values).array)
    codes, distinct = pd.factorize(values)
    return Labels(codes, pd.Index(distinct, tupleize_cols=False))


def _by_halves(values: Any) -> Labels:
    middle = len(values) // 2
    with ThreadPoolExecutor(2) as pool:
        halves = list(pool.map(pd.factorize, (values[:middle], values[middle:])))
    (first, first_levels), (second, second_levels) = halves
    order, levels = pd.factorize(pd.Index(first_levels).append(pd.Index(second_levels)))
    both = Labels(order, levels).in_natural_order()  # cheaper here than on every row
    split = len(first_levels)
    codes = np.empty(len(values), np.intp)
    np.append(both.codes[:split], -1).take(first, out=codes[:middle], mode="wrap")
    np.append(both.codes[split:], -1).take(second, out=codes[middle:], mode="wrap")
    return Labels(codes, both.levels)


def _renamed(labels: Labels, names: pd.Index) -> Labels:
    """Levels that get the same name become one."""
    if names.is_unique:
        return replace(labels, levels=names)
    places, levels = pd.factorize(names)
    return Labels(np.append(places, -1)[labels.codes], levels, labels.ordered)


def _trimmed(labels: Labels) -> Labels:
    text = as_arrow(labels.levels)
    trimmed = pc.utf8_trim_whitespace(text)
    return labels if trimmed.equals(text) else _renamed(labels, as_index(trimmed))


def _refuse_spreadsheet_errors(name: str, labels: Labels) -> None:
    errors = is_among(labels.levels, _SPREADSHEET_ERRORS)
    if errors.any():
        raise DataError(
            f"Column {name!r} holds {labels.levels[errors][0]!r}, which is a spreadsheet's error. "
            "Correct the formula behind it, or leave the cell empty if the value is missing."
        )


def _named_alike(labels: Labels) -> Labels:
    """A covariate's levels name its coefficients, so they take one form from every source."""
    levels = labels.levels
    if _is_boolean(levels):
        return _renamed(labels, pd.Index([bool(meaning(level)) for level in levels]))
    if levels.dtype.kind == "f" and levels.dtype.itemsize < 8:
        return _renamed(labels, pd.Index([float(str(x)) for x in levels.to_numpy()]))
    if isinstance(levels, pd.DatetimeIndex) and levels.tz is None and levels.is_normalized:
        return _renamed(labels, pd.Index(levels.date))
    return labels


def _is_boolean(levels: pd.Index) -> bool:
    if is_text(levels):
        return len(levels) > 0 and all(level.strip().lower() in BOOLEANS for level in levels)
    return bool(levels.inferred_type == "boolean")
