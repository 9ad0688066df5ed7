"""What a label is: when two are the same, and in which order they come.

A table keeps its labels as they are stored, so those that differ there stay apart. Between two
tables, a label is first sought as it is, then as it is written, and then by what it stands for.
"""

import datetime
import graphlib
import heapq
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.errors import DataError

#: How programs write a missing text. "None" and "Na" are left out, since they name real things.
MISSING_WORDS = (
    "NA", "N/A", "n/a", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "\\N", ".",
)  # fmt: skip
BOOLEANS = {"false": False, "true": True}
# A comma before three digits may separate thousands, and 12E3 is more likely a code than 12000.
_NUMERAL = (
    r"^[-+]?(?:\d+\.?\d*|\.\d+|\d(?:[.,]\d+)?[eE][-+]?\d{1,3}"
    r"|0,\d+|\d+,(?:\d{1,2}|\d{4,})|[iI]nf)$"
)
_NUMBER = re.compile(_NUMERAL, re.ASCII)
_MOMENT = re.compile(
    r"\d{4}([-/])\d\d\1\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_DURATION = re.compile(r"-?\d+ days?(?:,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?)?")
_REGIONAL_DATE = re.compile(r"(?:\d\d?[-/. ]\w+[-/. ]|[A-Za-z]+ \d\d?, )\d{4}")
_DATE_STYLES = (
    "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip

type _Key = Callable[[Any], Hashable]


def is_text(levels: pd.Index) -> bool:
    return bool(levels.inferred_type == "string")


def spelling(label: Any) -> str:
    """A label as text, without outer spaces, and with accents composed."""
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label.strip())
    if isinstance(label, bytes):
        return spelling(label.decode(errors="backslashreplace"))
    if isinstance(label, float | np.floating):
        return str(_number(label))
    return str(label).removesuffix(" 00:00:00")


def meaning(label: Any) -> Hashable:
    """The number, moment or duration that a label stands for, or else its spelling."""
    if isinstance(label, str | bytes):
        return _parsed(spelling(label))
    if isinstance(label, int | np.integer | np.bool_):
        return int(label)
    if isinstance(label, float | np.floating | Decimal):
        return _number(label)
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label)
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(label)
    return spelling(label)


def _parsed(text: str) -> Hashable:
    if _NUMBER.match(text):
        return _number(Decimal(text.replace(",", ".")))
    with suppress(ValueError):  # such as a thirteenth month
        if _MOMENT.fullmatch(text):
            return pd.Timestamp(text)
        if _DURATION.fullmatch(text):
            return pd.Timedelta(text)
    return BOOLEANS.get(text.lower(), text)


def _number(value: Any) -> int | float:
    """Whole numbers exactly, and a float32 as the decimal that it was made from."""
    if math.isfinite(value) and value == int(value):
        return int(value)
    value = float(value)
    is_single = abs(value) < 2**24 and math.isclose(np.float32(value), value, rel_tol=1e-14)
    return float(str(np.float32(value))) if is_single else value


def locate(levels: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Where each wanted label is among `levels`, or -1. Distinct labels never share a place."""
    if isinstance(levels, pd.MultiIndex):
        levels, wanted = levels.remove_unused_levels(), wanted.remove_unused_levels()
        parts = [locate(a, b)[c] for a, b, c in zip(levels.levels, wanted.levels, wanted.codes)]
        known = pd.MultiIndex.from_arrays(levels.codes)
        return known.get_indexer(pd.MultiIndex.from_arrays(parts))
    if not wanted.is_unique:
        codes, distinct = pd.factorize(wanted, use_na_sentinel=False)
        return locate(levels, distinct)[codes]
    if levels.dtype != wanted.dtype:
        places = _matched(levels.tolist(), wanted.tolist(), np.full(len(wanted), -1), _itself)
    else:
        places = levels.get_indexer(wanted)
        if levels.dtype.kind in "iubmM":
            return places
    if (places >= 0).sum() in (len(wanted), len(levels)):
        return places
    return _by_meaning(levels, wanted, places)


def _itself(label: Hashable) -> Hashable:
    """In UTC, since the hour that repeats when clocks go back hashes like its first occurrence."""
    return label.tz_convert("UTC") if isinstance(label, pd.Timestamp) and label.tz else label


def _matched(levels: list[Any], wanted: list[Any], places: np.ndarray, key: _Key) -> np.ndarray:
    """Add to `places` the pairs of free labels whose key is unique on both sides."""
    level_keys, wanted_keys = list(map(key, levels)), list(map(key, wanted))
    among_levels, among_wanted = Counter(level_keys), Counter(wanted_keys)
    place_of = dict(zip(level_keys, range(len(levels))))
    places, taken = places.copy(), set(places.tolist())
    for at in np.flatnonzero(places < 0).tolist():
        found = wanted_keys[at]
        if among_levels[found] == among_wanted[found] == 1 and place_of[found] not in taken:
            places[at] = place_of[found]
    return places


def _by_meaning(levels: pd.Index, wanted: pd.Index, places: np.ndarray) -> np.ndarray:
    places = _matched(levels.tolist(), wanted.tolist(), places, spelling)
    if (places >= 0).all():
        return places
    known, sought = _meanings(levels, wanted), _meanings(wanted, levels)
    if _has_zone(known) == _has_zone(sought):
        return _matched(known, sought, places, _itself)
    return _across_zones(known, sought, places)


def _meanings(labels: pd.Index, others: pd.Index) -> list[Any]:
    """What labels stand for, where that depends on their column and on the one that it meets."""
    if isinstance(labels, pd.PeriodIndex) and not isinstance(others, pd.PeriodIndex):
        # A source without periods holds their ordinals, or their first moments.
        return (labels.asi8 if others.dtype.kind == "i" else labels.to_timestamp()).tolist()
    if isinstance(labels, pd.TimedeltaIndex) and others.dtype.kind == "i":
        return labels.asi8.tolist()  # Parquet stores a duration as a count of its unit
    readings = _as_dates(labels)
    if len(readings) > 1 and isinstance(meaning(others[0]), pd.Timestamp):
        raise DataError(
            f"Dates such as {labels[0]!r} may have the day or the month first, so they cannot be "
            "matched with those of the other table. Write them as YYYY-MM-DD."
        )
    is_dated = len(readings) == 1 and len(_as_dates(others)) < 2
    return readings[0].tolist() if is_dated else list(map(meaning, labels.tolist()))


def _as_dates(labels: pd.Index) -> list[pd.Index]:
    """Each way to read all the labels as dates in a regional style."""
    if not (len(labels) and is_text(labels) and _REGIONAL_DATE.fullmatch(labels[0].strip())):
        return []
    readings: list[pd.Index] = []
    for style in _DATE_STYLES:
        with suppress(ValueError):
            dates = pd.to_datetime(labels.str.strip(), format=style)
            readings += [] if any(map(dates.equals, readings)) else [dates]
    return readings


def _has_zone(meanings: list[Any]) -> bool:
    return any(isinstance(moment, pd.Timestamp) and moment.tz for moment in meanings)


def _across_zones(known: list[Any], sought: list[Any], places: np.ndarray) -> np.ndarray:
    """A time that lost its zone is the local one or UTC: whichever explains more labels."""

    def without_zone(method: str) -> np.ndarray:
        def key(moment: Any) -> Hashable:
            return getattr(moment, method)(None) if _has_zone([moment]) else moment

        return _matched(known, sought, places, key)

    local, utc = without_zone("tz_localize"), without_zone("tz_convert")
    lead = (local >= 0).sum() - (utc >= 0).sum()
    if lead == 0 and (local != utc).any():
        raise DataError(
            f"The label {sought[int(np.argmax(local != utc))]} is ambiguous, because only one of "
            "the two tables gives its times a zone. Give both a zone, or neither."
        )
    return local if lead >= 0 else utc


def natural_order(levels: pd.Index) -> np.ndarray:
    """The places that sort distinct labels. Numbers in text sort as numbers, before words."""
    if not is_text(levels):
        if levels.is_monotonic_increasing:
            return np.arange(len(levels))
        return np.argsort(pd.factorize(levels, sort=True)[0])
    if len(dates := _as_dates(levels)) == 1:
        return dates[0].argsort()
    stored = as_arrow(levels)
    keys = {"text": spellings(stored), "stored": stored}
    numeric = pc.match_substring_regex(keys["text"], _NUMERAL)
    if numeric.true_count:
        digits = pc.replace_substring(pc.if_else(numeric, keys["text"], None), ",", ".")
        keys = {"number": digits.cast(pa.float64()), **keys}
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    return order.to_numpy().astype(np.intp)


def as_arrow(text: pd.Index) -> pa.Array:
    array = pa.array(text.array, pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def spellings(text: pa.Array) -> pa.Array:
    """`spelling` for many labels at once."""
    if pc.string_is_ascii(text).false_count:
        return pa.array(map(spelling, text.to_pylist()), text.type)
    return pc.utf8_trim_whitespace(text)


def is_among(levels: pd.Index, words: Sequence[str]) -> np.ndarray:
    """Which labels are one of the words, outer spaces aside."""
    if is_text(levels):
        text = pc.utf8_trim_whitespace(as_arrow(levels))
        return pc.is_in(text, pa.array(words, text.type)).to_numpy(zero_copy_only=False)
    if levels.dtype != object:
        return np.zeros(len(levels), bool)
    return np.array([isinstance(label, str) and label.strip() in words for label in levels], bool)


def is_sorted(levels: pd.Index) -> bool:
    try:
        return bool((np.diff(natural_order(levels)) > 0).all())
    except TypeError:  # labels of kinds that cannot be compared
        return False


def merged_order(size: int, orders: Sequence[Sequence[int]]) -> list[int]:
    """One order of `range(size)` that keeps each of `orders`; if they conflict, 0, 1, 2 and on."""
    graph: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter(
        dict.fromkeys(range(size), ())
    )
    for order in orders:
        for before, after in pairwise(order):
            graph.add(after, before)
    try:
        graph.prepare()
    except graphlib.CycleError:
        return list(range(size))
    ready: list[int] = []
    merged = []
    while graph.is_active():
        for place in graph.get_ready():
            heapq.heappush(ready, place)
        merged.append(heapq.heappop(ready))
        graph.done(merged[-1])
    return merged


def appended(levels: pd.Index, fresh: pd.Index) -> pd.Index:
    """`levels` and then `fresh`, in the type of `levels` if that loses nothing, else as text."""
    if levels.dtype == fresh.dtype:
        return levels.append(fresh)
    if not is_text(levels):
        with suppress(TypeError, ValueError, OverflowError):
            converted = pd.Index(list(map(meaning, fresh))).astype(levels.dtype)
            both = levels.append(converted)
            if both.is_unique and (locate(converted, fresh) == np.arange(len(fresh))).all():
                return both
    labels = [*levels, *fresh]
    written = pd.Index([label if isinstance(label, str) else spelling(label) for label in labels])
    is_mixed = is_text(levels) or is_text(fresh)
    return written if is_mixed and written.is_unique else pd.Index(labels, tupleize_cols=False)
