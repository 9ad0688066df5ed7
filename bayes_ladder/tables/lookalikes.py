"""Warn of labels that were probably meant to be one, or to be no label at all."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_ladder.errors import listed, warn
from bayes_ladder.tables.labels import MISSING_WORDS, as_arrow, is_text, locate, meaning, spelling
from bayes_ladder.tables.table import Table

_MOST_SHOWN = 4
_TOTALS = ("total", "totals", "subtotal", "grand total")


def review_labels(table: Table) -> None:
    for name, labels in table.labels.items():
        _review(name, labels.levels, labels.levels[:0])


def review_further_labels(fitted: Table, further: Table) -> None:
    """Only of the labels that a fit has not seen."""
    for name, labels in further.labels.items():
        if name in fitted.labels:
            known = fitted.labels[name].levels
            _review(name, labels.levels[locate(known, labels.levels) < 0], known)


def _review(name: str, fresh: pd.Index, known: pd.Index) -> None:
    if not len(fresh) or (fresh.dtype.kind != "O" and known.dtype.kind != "O"):
        return
    text = pc.utf8_trim_whitespace(pa.concat_arrays([_written(known), _written(fresh)]))
    if pc.is_in(text, pa.array(MISSING_WORDS, text.type))[len(known) :].true_count:
        words = [label for label in fresh if spelling(label) in MISSING_WORDS]
        warn(
            f"Column {name!r} has the label {listed(words)}, which is taken as a name like any "
            "other. If it means a missing value, leave those cells empty."
        )
    folded = _folded(text)
    totals = fresh[pc.is_in(folded, pa.array(_TOTALS, text.type)).to_numpy(False)[len(known) :]]
    if len(totals):
        warn(
            f"Column {name!r} has the label {listed(totals)}. If its rows sum the others, delete "
            "them, or they are counted twice."
        )
    if sets := _alike(folded, len(known)):
        labels = [*known.tolist(), *fresh.tolist()]
        shown = [" and ".join(_shown(labels[at]) for at in x[:3]) for x in sets[:_MOST_SHOWN]]
        more = f"; and {len(sets) - len(shown):,} more" if len(sets) > len(shown) else ""
        warn(
            f"Column {name!r} has labels that look alike but are kept apart: "
            f"{'; '.join(shown)}{more}. If they are the same, write them the same way."
        )


def _shown(label: object) -> str:
    """Accents that are not composed are spelt out, or the two labels would print alike."""
    hidden = isinstance(label, str) and spelling(label) != label.strip()
    return ascii(label) if hidden else repr(label)


def _written(labels: pd.Index) -> pa.Array:
    if is_text(labels):
        return as_arrow(labels)
    return pa.array(map(spelling, labels.tolist()), pa.large_string())


def _alike(folded: pa.Array, first_fresh: int) -> list[list[int]]:
    """The sets of places whose labels fold to the same text, if a fresh one is among them."""
    encoded = folded.dictionary_encode()
    if len(encoded.dictionary) == len(folded):
        return []
    codes = encoded.indices.to_numpy()
    suspect = (np.bincount(codes)[codes] > 1) & np.isin(codes, codes[first_fresh:])
    sets: dict[int, list[int]] = {}
    for at in np.flatnonzero(suspect).tolist():
        sets.setdefault(codes[at], []).append(at)
    return list(sets.values())


def _folded(text: pa.Array) -> pa.Array:
    """Without case, Latin accents, invisible marks, or spare spaces, full stops and zeros."""
    if pc.string_is_ascii(text).false_count:
        text = pc.utf8_normalize(text, "NFKD")
        text = pc.replace_substring_regex(text, r"[\x{300}-\x{36f}\p{Cf}]", "")
    text = pc.ascii_rtrim(pc.utf8_lower(text), ".,;:")
    odd = pc.match_substring_regex(text, r"^[-+0.]|^\d+[.,e]|\s\s|\t")
    if not odd.true_count:
        return text
    plain = [_plain(label) for label in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(plain, text.type))


def _plain(label: str) -> str:
    if label.isdigit():
        return label.lstrip("0") or "0"
    value = meaning(label)
    return str(value) if isinstance(value, int | float) else " ".join(label.split())
