"""Which groups and stairs a picture shows."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import FitError, SpecError
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder
from bayes_ladder.posterior.quantities import find_labels


def representative(groups: pd.DataFrame, count: int) -> np.ndarray:
    """The rows of at most `count` groups, spread from the smallest to the largest."""
    order = np.lexsort((groups["estimate"], groups["n"]))
    if len(order) <= count:
        return order
    # Half by rank and half by log size, so that a crowd of tiny groups leaves room for the rest.
    sizes = np.log1p(groups["n"].to_numpy()[order])
    progress = np.linspace(0, 1, len(order)) + (sizes - sizes[0]) / (np.ptp(sizes) or 1.0)
    places = np.searchsorted(progress, np.linspace(0, progress[-1], count))
    steps = np.arange(count)  # no group twice
    return order[np.minimum(np.maximum.accumulate(places - steps), len(order) - count) + steps]


def labelled(fit: Fit, name: str | None, labels: Sequence[Any]) -> np.ndarray:
    """The rows of `fit.groups(name)` that belong to those groups."""
    found = fit.target(name)
    by, width = getattr(found.variable, "by", ()), len(found.parts)
    if not by:
        raise SpecError(f"{found.variable.name!r} has no groups to choose from. Leave out labels.")
    if not len(labels):
        raise SpecError("`labels` is empty. Name at least one group, or leave it out.")
    return (find_labels(fit.bound, by, labels)[:, None] * width + np.arange(width)).ravel()


def by_stair(
    ladder: Ladder, table: Callable[[Fit], pd.DataFrame], name: str | None = None
) -> dict[str, pd.DataFrame]:
    """A table from each stair that estimates `name` and has intervals."""
    tables = {}
    for stair, fit in ladder.items():
        if name is None or name in fit.names:
            with contextlib.suppress(FitError):
                tables[stair] = table(fit)
    return tables
