"""What a decision is about: a fit's variable, its labels, and the error of answers from draws."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.model.values import Quantity, Values
from bayes_ladder.posterior.beliefs import Collapsed, Sampled
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.tables.labels import locate

_SECTIONS = 20


def require_fit(fit: Any, caller: str) -> None:
    if not isinstance(fit, Fit):
        raise SpecError(
            f"{caller} takes a Fit, not {type(fit).__name__}. From a Ladder, use ladder[stair]."
        )


def is_known(fit: Fit, quantity: Quantity) -> np.ndarray:
    """False for the groups that stair 1 knows nothing about, whose answers are NaN."""
    if fit.step.pools:
        return np.ones(quantity.frame.size, bool)
    return ~np.isnan(fit.at_point(quantity))


def is_chain(fit: Fit, quantity: Quantity | None = None) -> bool:
    """Whether the quantity's sample, or else `batches`, is in a sampler's order."""
    posterior = fit.posterior
    if isinstance(posterior, Collapsed):
        return quantity is None or posterior.is_of_eta(quantity)
    return isinstance(posterior, Sampled)


def monte_carlo_error(
    statistic: Callable[[np.ndarray], np.ndarray], count: int, chain: bool
) -> np.ndarray:
    """The standard error of a statistic of `count` draws, from its scatter over sections of them.

    A chain's sections are unbroken stretches, so that its autocorrelation counts.
    """
    order = np.arange(count) if chain else np.random.default_rng(0).permutation(count)
    found = np.array([statistic(rows) for rows in np.array_split(order, min(_SECTIONS, count))])
    return found.std(axis=0, ddof=min(len(found) - 1, 1)) / np.sqrt(len(found))


def joint_values(
    fit: Fit, quantities: list[Quantity], count: int, seed: int | None = None
) -> Iterator[list[np.ndarray]]:
    """Batches of joint draws of the quantities, each by (draw, row)."""
    rng = np.random.default_rng([fit.options.seed or 0, 2] if seed is None else seed)
    for batch in fit.posterior.batches(count, rng):
        yield [Values(fit.bound, batch, q.frame).full(q.expr) for q in quantities]


def by_label(values: pd.Series, index: pd.Index, role: str) -> np.ndarray:
    """A Series' values in the order of `index`, every label of which it must have once."""
    if values.index.nlevels != index.nlevels or not values.index.is_unique:
        raise SpecError(f"{role} must have one value for each label, such as {index[0]!r}.")
    if index.nlevels > 1 and set(values.index.names) == set(index.names):
        values = values.reorder_levels(index.names)
    places = locate(values.index, index)
    if (places < 0).any():
        raise SpecError(
            f"{role} has no value for {listed(index[places < 0][:1000].tolist())}. "
            "Give one for each label."
        )
    return values.to_numpy()[places]
