"""Pareto-smoothed importance sampling, through ArviZ."""

import numpy as np

#: Above this Pareto k, importance weights are too uneven to trust.
LARGEST_K = 0.7


def smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised, smoothed weights for draws with these log importance ratios, and Pareto k."""
    ratios = np.nan_to_num(log_ratios, nan=-np.inf)
    if not np.isfinite(ratios.max()):
        return np.full(len(ratios), 1 / len(ratios)), np.inf
    ratios = np.maximum(ratios - ratios.max(), -700)
    if np.quantile(ratios, 0.5) > -1e-3:  # the ratios are bounded and all but equal
        return np.exp(ratios) / np.exp(ratios).sum(), 0.0
    from arviz_stats.base import array_stats

    # ArviZ takes log likelihoods, whose negatives are the ratios of leave-one-out.
    log_weights, k = array_stats.psislw(-ratios)
    return np.exp(log_weights), float(k)
