"""ArviZ's diagnostics on plain arrays, which spare the labelled layer and its import."""

from typing import Any

import numpy as np


def _array_stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def rhat(draws: np.ndarray) -> np.ndarray:
    """Rank-normalised split R-hat of draws by (…, chain, draw)."""
    return _array_stats().rhat(draws)


def ess(draws: np.ndarray, method: str, prob: tuple[float, float] | None = None) -> np.ndarray:
    """The "bulk", "mean" or "tail" effective sample size of draws by (…, chain, draw)."""
    return _array_stats().ess(draws, method=method, prob=prob)


def smoothed_log_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised, Pareto-smoothed log weights, and Pareto k."""
    # ArviZ takes log likelihoods, whose negatives are the ratios of leave-one-out.
    log_weights, k = _array_stats().psislw(-log_ratios)
    return log_weights, float(k)
