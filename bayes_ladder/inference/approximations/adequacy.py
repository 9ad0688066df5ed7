"""Whether draws from an approximation can stand for the posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.special import softmax

from bayes_ladder.numerics.pareto import LARGEST_K, smooth

#: Pareto k is too noisy with fewer draws than this.
LEAST_DRAWS = 2_000
# The least share of the posterior that counts as real mass.
_REAL_MASS = 0.02
# How far reweighting may move a mean, in standard deviations, or the log of one of those.
_LARGEST_SHIFT = 0.3


@dataclass
class Approximation:
    """Whole natural vectors, a row for each draw, and what is known of their quality."""

    vectors: np.ndarray
    diagnostics: dict[str, float] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Mode(Protocol):
    @property
    def height(self) -> float: ...
    @property
    def log_mass(self) -> float: ...
    def distances(self, xs: np.ndarray) -> np.ndarray: ...


def weigh(xs: np.ndarray, log_ratios: np.ndarray) -> tuple[float, list[str]]:
    """Pareto k, and any doubt. A small k says only that reweighting works: see what it does."""
    weights, k = smooth(log_ratios)
    advice = "Use method='nuts'."
    raw = softmax(np.nan_to_num(log_ratios, nan=-np.inf))
    # k describes the shape of the ratios' tail and not its size, so it can be large when they
    # are all but equal.
    if not (k <= LARGEST_K or len(raw) * (raw @ raw) < 1.02):
        return k, [f"The approximation is poor: Pareto k is {k:.2f}, above {LARGEST_K}. {advice}"]
    scores = (xs - xs.mean(axis=0)) / xs.std(axis=0)
    means = weights @ scores
    widths = np.log(weights @ np.square(scores - means)) / 2
    noise = np.sqrt(weights @ weights * 2 * np.log(2 * xs.shape[1]))
    shift, stretch = np.abs(means).max(), np.abs(widths).max()
    if max(shift, stretch) < _LARGEST_SHIFT + noise:
        return k, []
    return k, [
        f"The approximation is poor: importance sampling moves a mean by {shift:.2f} standard "
        f"deviations and changes a width by a factor of {np.exp(stretch):.2f}. {advice}"
    ]


def missed(modes: Sequence[Mode], xs: np.ndarray, advice: str) -> list[str]:
    """A doubt if modes with real mass have far fewer draws than they should.

    Importance ratios cannot show this, since no draw goes near a far mode.
    """
    if len(modes) < 2:
        return []
    masses = softmax([mode.log_mass for mode in modes])
    nearest = np.argmax([mode.height - mode.distances(xs) / 2 for mode in modes], axis=0)
    shares = np.bincount(nearest, minlength=len(modes)) / len(xs)
    lost = masses[shares < masses / 4]
    if lost.sum() < _REAL_MASS:
        return []
    which = "a second mode" if len(lost) == 1 else f"{len(lost)} other modes"
    return [f"The draws miss {which}, with about {lost.sum():.0%} of the posterior. {advice}"]
