"""Quantiles of a new observation, from the distribution function of the whole mixture.

Far quantiles are then as accurate as near ones, which those of simulated observations are not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_ladder.families import scipy_forms
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.numerics import laws
from bayes_ladder.posterior.marginal import Mixture

# Beyond this many possible counts, a continuous law with the same moments is as good.
_MOST_COUNTS = 20_000


def invert(
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray],
    q: float,
    centre: np.ndarray,
    step: np.ndarray,
    discrete: bool,
) -> np.ndarray:
    """The smallest x with cdf(x, rows) ≥ q in each row, by a bracket that widens and closes."""
    count, score = len(centre), special.ndtri(q)
    x, step = (np.round(centre), np.ceil(step)) if discrete else (centre.copy(), step.copy())
    ends, gaps = np.array([[-np.inf], [np.inf]]).repeat(count, axis=1), np.zeros((2, count))
    pending = np.flatnonzero(np.isfinite(centre) & np.isfinite(step))
    for turn in range(400):
        if not len(pending):
            break
        chance = cdf(x[pending], pending)
        side = (chance >= q - 1e-14) * 1
        ends[side, pending], gaps[side, pending] = x[pending], special.ndtri(chance) - score
        low, high = ends[:, pending]
        share = np.nan_to_num(gaps[0, pending] / (gaps[0, pending] - gaps[1, pending]), nan=0.5)
        inner = low + (high - low) * (0.5 if turn % 4 == 3 else np.clip(share, 1e-6, 1 - 1e-6))
        inner = np.clip(np.round(inner), low + 1, high - 1) if discrete else inner
        outer = x[pending] + (1 - 2 * side) * step[pending]
        step[pending] *= 2
        close = np.abs(gaps[side, pending]) < 1e-7
        done = (
            high - low <= 1
            if discrete
            else close | (inner <= low) & (inner >= high - np.spacing(np.abs(high)))
        )
        x[pending] = np.where(
            done, high if discrete else x[pending], np.where(np.isfinite(high - low), inner, outer)
        )
        pending = pending[~done & ~np.isnan(chance)]
    return x


def mixed_quantile(
    like: Distribution, parameters: list[Any], shape: tuple[int, int], q: float
) -> np.ndarray:
    """For a likelihood whose parameters are given by (draw, row)."""

    def taken(value: Any, index: Any) -> Any:
        return (
            [taken(v, index) for v in value]
            if isinstance(value, list)
            else np.broadcast_to(value, shape)[index]
        )

    def own(chance: float, draws: Any) -> np.ndarray:
        return np.broadcast_to(
            scipy_forms.function(like, "ppf", chance, taken(parameters, draws)),
            (len(draws), shape[1]),
        )

    if shape[0] == 1:
        return own(q, [0])[0] * 1.0
    few = np.linspace(0, shape[0] - 1, 5).astype(int)
    guesses = own(q, few)
    step = np.ptp(guesses, axis=0) + np.abs(own(0.6, few[:1]) - own(0.4, few[:1]))[0]

    def cdf(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        inside = np.maximum(x, -0.5) if like.family.discrete else x
        return scipy_forms.function(like, "cdf", inside, taken(parameters, np.s_[:, rows])).mean(
            axis=0
        )

    floor = 1.0 if like.family.discrete else 1e-300
    return invert(cdf, q, np.median(guesses, axis=0), np.maximum(step, floor), like.family.discrete)


def count_quantiles(
    law: laws.Law, weights: np.ndarray, amounts: np.ndarray, levels: list[float]
) -> np.ndarray:
    """By (level, row), for binomial or Poisson counts over a mixture of Beta or Gamma laws."""
    assert law.index is not None
    kinds, distinct = pd.factorize(amounts)
    place, keys = pd.factorize(law.index * len(distinct) + kinds)
    law, amounts = law.take(keys // len(distinct)), distinct[keys % len(distinct)]
    mixture = Mixture(law, weights)
    mean = amounts * mixture.mean
    sd = np.sqrt(mean + (amounts * mixture.sd) ** 2)
    if isinstance(law, laws.Beta):
        return _beta_binomial(law, weights, amounts, mean, sd, levels)[:, place]

    def cdf(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        size = np.minimum(law.first[:, rows], 1e9)
        expected = law.mean[:, rows] * amounts[rows]
        chance = special.betainc(size, np.maximum(x, 0) + 1, size / (size + expected))
        return np.where(x < 0, 0.0, weights @ chance)

    starts = [np.maximum(mean + special.ndtri(q) * sd, 0) for q in levels]
    return np.array([invert(cdf, q, start, 1 + sd / 8, True) for q, start in zip(levels, starts)])[
        :, place
    ]


def _beta_binomial(
    law: laws.Beta,
    weights: np.ndarray,
    trials: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    levels: list[float],
) -> np.ndarray:
    """Add up the probabilities of the counts, each found from the one before."""
    result = np.zeros((len(levels), len(trials)))
    first, last = (
        np.maximum(np.floor(mean - 12 * sd), 0),
        np.minimum(np.ceil(mean + 20 * sd + 40 * sd**2 / (mean + 1e-300) + 20), trials),
    )
    width = (last - first + 1).astype(np.int64)
    wide = np.flatnonzero(width > _MOST_COUNTS)
    if len(wide):
        part, count = law.take(wide), trials[wide]
        noise = (part.mean * (1 - part.mean) - part.variance) / count
        shares = Mixture(laws.Beta.matching(part.mean, part.variance + noise), weights)
        result[:, wide] = [np.round(count * shares.quantile(q)) for q in levels]
    classes = np.where(width > _MOST_COUNTS, -1, np.ceil(2 * np.log2(width)))
    for size in np.unique(classes[classes >= 0]):
        same = np.flatnonzero(classes == size)
        steps = np.arange(width[same].max() - 1)
        for rows in np.array_split(same, 1 + len(same) * len(steps) * len(weights) // 500_000):
            a, b, n = law.first[:, rows, None], law.second[:, rows, None], trials[rows, None]
            k = first[rows, None] + steps
            ratios = np.where(
                k < n, (n - k) / (k + 1) * (k + a) / (np.maximum(n - k - 1, 0) + b), 0.0
            )
            logs = np.concatenate([np.zeros(a.shape), np.cumsum(np.log(ratios), axis=-1)], axis=-1)
            chances = np.exp(logs - logs.max(axis=-1, keepdims=True))
            mixed = np.einsum("sr,srk->rk", weights[:, None] / chances.sum(axis=-1), chances)
            totals = np.cumsum(mixed, axis=-1)
            result[:, rows] = [
                np.minimum(first[rows] + (totals < q - 1e-12).sum(axis=-1), last[rows])
                for q in levels
            ]
    return result


def link_average(inverse: str | None, centres: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The mean over draws of E inverse(centre + spread × a standard normal)."""
    if inverse is None:
        return centres.mean(axis=0)
    if inverse == "exp":
        return np.exp(centres + spread**2 / 2).mean(axis=0)
    scores = np.arange(-9, 9, 0.6 / max(1.0, min(float(spread.max()), 60.0)))
    weights = np.exp(-(scores**2) / 2)
    means = [special.expit(centres + spread * z).mean(axis=0) for z in scores]
    return weights @ means / weights.sum()
