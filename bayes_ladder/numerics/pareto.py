"""Pareto-smoothed importance sampling, through ArviZ.

The largest ratios are replaced by quantiles of a generalised Pareto distribution fitted to them,
whose shape k says how far the estimate can be trusted (Vehtari, Simpson, Gelman, Yao and Gabry,
2024).
"""

import numpy as np

from bayes_ladder.internals.arviz import smoothed_log_weights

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
    log_weights, k = smoothed_log_weights(ratios)
    return np.exp(log_weights), k
