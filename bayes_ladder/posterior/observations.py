"""Quantiles of a new observation, from the distribution function of the whole mixture.

Far quantiles are then as accurate as near ones, which those of simulated observations are not.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_ladder.families.distributions import Distribution
from bayes_ladder.numerics import laws
from bayes_ladder.numerics.roots import invert
from bayes_ladder.posterior.marginal import Mixture

# Beyond this many possible counts, a continuous law with the same moments is as good.
_MOST_COUNTS = 20_000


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
            like.family.ppf(chance, *taken(parameters, draws)),
            (len(draws), shape[1]),
        )

    if shape[0] == 1:
        return own(q, [0])[0] * 1.0
    # The quantiles of a few draws place the first bracket.
    few = np.linspace(0, shape[0] - 1, 5).astype(int)
    guesses = own(q, few)
    step = np.ptp(guesses, axis=0) + np.abs(own(0.6, few[:1]) - own(0.4, few[:1]))[0]

    def cdf(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        inside = np.maximum(x, -0.5) if like.family.discrete else x
        return like.family.cdf(inside, *taken(parameters, np.s_[:, rows])).mean(axis=0)

    floor = 1.0 if like.family.discrete else 1e-300
    return invert(cdf, q, np.median(guesses, axis=0), np.maximum(step, floor), like.family.discrete)


def count_quantiles(
    law: laws.Law, weights: np.ndarray, amounts: np.ndarray, levels: list[float]
) -> np.ndarray:
    """By (level, row), for binomial or Poisson counts over a mixture of Beta or Gamma laws."""
    assert law.index is not None
    # Rows with the same law and the same trials or exposure are solved once.
    kinds, distinct = pd.factorize(amounts)
    place, keys = pd.factorize(law.index * len(distinct) + kinds)
    law, amounts = law.take(keys // len(distinct)), distinct[keys % len(distinct)]
    mixture = Mixture(law, weights)
    mean = amounts * mixture.mean
    sd = np.sqrt(mean + (amounts * mixture.sd) ** 2)
    if isinstance(law, laws.Beta):
        return _beta_binomial(law, weights, amounts, mean, sd, levels)[:, place]
    return _negative_binomial(law, weights, amounts, mean, sd, levels)[:, place]


def _negative_binomial(
    law: laws.Law,
    weights: np.ndarray,
    exposures: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    levels: list[float],
) -> np.ndarray:
    """A Poisson count with mean μ over a Gamma of shape a has F(x) = I(a / (a + μ); a, x + 1)."""

    def cdf(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shape = np.minimum(law.first[:, rows], 1e9)
        expected = law.mean[:, rows] * exposures[rows]
        chance = special.betainc(shape, np.maximum(x, 0) + 1, shape / (shape + expected))
        return np.where(x < 0, 0.0, weights @ chance)

    starts = [np.maximum(mean + special.ndtri(q) * sd, 0) for q in levels]
    return np.array([invert(cdf, q, start, 1 + sd / 8, True) for q, start in zip(levels, starts)])


def _beta_binomial(
    law: laws.Beta,
    weights: np.ndarray,
    trials: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    levels: list[float],
) -> np.ndarray:
    """Add up the probabilities of each row's plausible counts, in batches of a similar width."""
    result = np.zeros((len(levels), len(trials)))
    first = np.maximum(np.floor(mean - 12 * sd), 0)
    last = np.minimum(np.ceil(mean + 20 * sd + 40 * sd**2 / (mean + 1e-300) + 20), trials)
    width = (last - first + 1).astype(np.int64)
    wide = np.flatnonzero(width > _MOST_COUNTS)
    if len(wide):
        shares = Mixture(_observed_share(law.take(wide), trials[wide]), weights)
        result[:, wide] = [np.round(trials[wide] * shares.quantile(q)) for q in levels]
    classes = np.where(width > _MOST_COUNTS, -1, np.ceil(2 * np.log2(width)))
    for size in np.unique(classes[classes >= 0]):
        same = np.flatnonzero(classes == size)
        steps = np.arange(width[same].max() - 1)
        for rows in np.array_split(same, 1 + len(same) * len(steps) * len(weights) // 500_000):
            totals = _cumulative(law.take(rows), weights, trials[rows], first[rows, None] + steps)
            result[:, rows] = [
                np.minimum(first[rows] + (totals < q - 1e-12).sum(axis=-1), last[rows])
                for q in levels
            ]
    return result


def _observed_share(law: laws.Beta, trials: np.ndarray) -> laws.Beta:
    """The Beta law with the mean and variance of successes / trials."""
    noise = (law.mean * (1 - law.mean) - law.variance) / trials
    return laws.Beta.matching(law.mean, law.variance + noise)


def _cumulative(
    law: laws.Beta, weights: np.ndarray, trials: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """The mixture's distribution function at each row's run of counts `k`, and at one more.

    P(k + 1) / P(k) = (n − k) (k + α) / ((k + 1) (n − k − 1 + β)), which needs no Beta function.
    The run must hold all but a negligible part of the probability.
    """
    a, b, n = law.first[..., None], law.second[..., None], trials[:, None]
    ratios = np.where(k < n, (n - k) / (k + 1) * (k + a) / (np.maximum(n - k - 1, 0) + b), 0.0)
    logs = np.concatenate([np.zeros(a.shape), np.cumsum(np.log(ratios), axis=-1)], axis=-1)
    chances = np.exp(logs - logs.max(axis=-1, keepdims=True))
    mixed = np.einsum("sr,srk->rk", weights[:, None] / chances.sum(axis=-1), chances)
    return np.cumsum(mixed, axis=-1)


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
