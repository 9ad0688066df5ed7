"""The levels of each grouping, and the level that each row names."""

import functools
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayes_ladder.errors import DataError, listed
from bayes_ladder.latents.linked import Structure
from bayes_ladder.model.frames import By
from bayes_ladder.spec.whole import Spec
from bayes_ladder.tables.labels import locate
from bayes_ladder.tables.table import Labels, Table, cells, stack_labels


def named_levels(spec: Spec, by: By, table: Table, among: Collection[str]) -> dict[By, Labels]:
    """A grouping's own columns and those given to `at`, coded by the union of their labels.

    The result has each under its key in a frame's codes, if its columns are `among` those given.
    """
    sources = {by: by} | {use.key: use.columns for use in spec.indexed if use.by == by}
    sources = {key: names for key, names in sources.items() if set(names) <= set(among)}
    if not sources:
        return {}
    stacked = [
        functools.reduce(stack_labels, (table.labels[name] for name in names))
        for names in zip(*sources.values())
    ]
    union = cells(stacked, by)
    codes = np.split(union.codes, len(sources))
    return {key: replace(union, codes=own) for key, own in zip(sources, codes)}


def groupings_of(spec: Spec, table: Table) -> tuple[dict[By, Labels], dict[By, np.ndarray]]:
    """Each grouping's labels, and a frame's codes.

    A grouping without a column of its own takes the codes of its first `at`, for rough starts.
    """
    groupings: dict[By, Labels] = {}
    codes: dict[By, np.ndarray] = {}
    for by in dict.fromkeys(param.by for param in spec.params if param.by):
        found = named_levels(spec, by, table, table.labels)
        for param in spec.params:
            if param.by == by and isinstance(param.structure, Structure):
                found = {k: _with_levels(x, param.structure, param.name) for k, x in found.items()}
        groupings[by] = next(iter(found.values()))
        codes |= {by: groupings[by].codes} | {key: labels.codes for key, labels in found.items()}
    return groupings, codes


def _with_levels(seen: Labels, structure: Structure, name: str) -> Labels:
    """A structure may order the levels, and may have some that no row has."""
    levels = structure.levels(seen.levels).set_names(seen.levels.names)
    places = locate(levels, seen.levels)
    if (places < 0).any():
        raise DataError(
            f"The structure of {name!r} has no level {listed(seen.levels[places < 0].tolist())}. "
            "Add it there, or leave its rows out."
        )
    return replace(seen, codes=np.append(places, -1)[seen.codes], levels=levels)
