"""Minimise many functions of one number at once, each in a column of its own.

An expected loss may have kinks and steps, so only its values are compared. The parabolas of
scipy.optimize.elementwise.find_minimum gain little on a smooth one, and lose more at a kink.
"""

from collections.abc import Callable

import numpy as np

#: From a trial value in each column to the cost in each.
Cost = Callable[[np.ndarray], np.ndarray]
_GOLDEN_SHARE = 0.381966  # (3 − √5) / 2


def minimise(cost: Cost, candidates: np.ndarray) -> np.ndarray:
    """Each column's minimiser: the best of its sorted candidates, refined by golden section.

    A best candidate at either end is followed outwards. NaN where the cost falls without end.
    """

    def height(x: np.ndarray) -> np.ndarray:
        found = cost(x)
        return np.where(np.isnan(found), np.inf, found)

    heights, columns = np.array([height(x) for x in candidates]), np.arange(candidates.shape[1])
    last = len(candidates) - 1
    from_middle = np.argsort(np.abs(np.arange(last + 1) - last / 2), kind="stable")
    place = from_middle[heights[from_middle].argmin(axis=0)]  # a tie goes to the most central
    best, least = candidates[place, columns], heights[place, columns]
    step = np.ptp(candidates, axis=0) / 8 + 1e-9 * np.abs(best) + 1e-30
    low, high = (candidates[np.clip(place + side, 0, last), columns] for side in (-1, 1))
    low, best, least = _widen(height, low, best, least, -step)
    high, best, least = _widen(height, high, best, least, step)
    is_unbounded = np.isnan(low + high) | (least == -np.inf)
    return np.where(is_unbounded, np.nan, _golden_section(height, low, high, best, least))


def _widen(
    height: Cost, end: np.ndarray, best: np.ndarray, least: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where an end of the bracket is its best point, take doubling steps until the cost rises.

    Returns that end, which is NaN if the cost never does, and the best point and its cost.
    """
    falling = end == best
    for _ in range(160):
        if not falling.any():
            break
        end = np.where(falling, best + step, end)
        found = height(end)
        falling &= found < least
        best, least = np.where(falling, end, best), np.where(falling, found, least)
        step = 2 * step
    return np.where(falling, np.nan, end), best, least


def _golden_section(
    height: Cost, low: np.ndarray, high: np.ndarray, best: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """Try a point in the wider side of each bracket, until it is about 1e-8 of its first width."""
    for _ in range(40):
        upward = high - best > best - low
        trial = best + _GOLDEN_SHARE * np.where(upward, high - best, low - best)
        found = height(trial)
        better = found < least
        dropped = np.where(better, best, trial)
        low, high = np.where(better == upward, [dropped, high], [low, dropped])
        best, least = np.where(better, trial, best), np.where(better, found, least)
    return best
