"""Pieces of log Γ that stay accurate where differences of log Γ itself cancel.

Stirling's formula is log Γ(x) = (x − ½) log x − x + ½ log 2π + δ(x). The large terms are combined
by hand in the callers, and only the small δ is computed.
"""

import numpy as np
from scipy.special import digamma, gammaln

LOG_2PI = float(np.log(2 * np.pi))
_SERIES_FROM = 20.0


def stirling_error(x: np.ndarray) -> np.ndarray:
    """δ(x)."""
    inverse = 1 / np.maximum(x, _SERIES_FROM)
    z = inverse * inverse
    result = np.array(
        inverse * (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z / 1188))))
    )
    small = x < _SERIES_FROM
    near = x[small]
    result[small] = gammaln(near) - (near - 0.5) * np.log(near) + near - LOG_2PI / 2
    return result


def stirling_slope(x: np.ndarray) -> np.ndarray:
    """δ′(x)."""
    z = np.maximum(x, _SERIES_FROM) ** -2.0
    result = -z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z / 132))))
    small = x < _SERIES_FROM
    near = x[small]
    result[small] = digamma(near) - np.log(near) + 0.5 / near
    return result


def log_ratio(ratio: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """log(ratio), given also ratio − 1, from whichever of the two has kept its digits."""
    return np.where(excess > -0.5, np.log1p(np.maximum(excess, -0.5)), np.log(ratio))


def log_poisson_peak(k: np.ndarray) -> np.ndarray:
    """log Poisson(k | k), which is 0 at k = 0."""
    safe = np.where(k > 0, k, 1.0)
    return np.where(k > 0, -0.5 * (LOG_2PI + np.log(safe)) - stirling_error(safe), 0.0)
