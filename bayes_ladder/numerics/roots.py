"""Invert many distribution functions at once, each in a column of its own.

Both methods work on the normal score Φ⁻¹(F(x)), which is nearly a straight line, and evaluate only
the columns that are still open. scipy.optimize.elementwise takes neither a derivative nor whole
numbers, and on thousands of columns it takes 1.5 to 2 times as long.
"""

from collections.abc import Callable

import numpy as np
from scipy import special


def bracketed_newton(
    fn: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    target: float,
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> np.ndarray:
    """Where an increasing score meets `target`; fn(u, columns) gives the score and its slope.

    Each value narrows the bracket, and a step that would leave it becomes a bisection. The last
    step starts within 1e-4 of the target, so it ends within about the square of that.
    """
    u, low, high = np.clip(start, low, high), low.copy(), high.copy()
    pending = np.flatnonzero(high > low)
    for _ in range(100):
        if not len(pending):
            break
        here = u[pending]
        reached, slope = fn(here, pending)
        below = low[pending] = np.where(reached < target, here, low[pending])
        above = high[pending] = np.where(reached < target, high[pending], here)
        moved = here + (target - reached) / slope
        inside = (moved >= below) & (moved <= above)
        moved = np.where(inside, moved, (below + above) / 2)
        done = (inside & (np.abs(target - reached) < 1e-4)) | (moved == here)
        u[pending], pending = moved, pending[~done]
    return u


def invert(
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray],
    q: float,
    centre: np.ndarray,
    step: np.ndarray,
    discrete: bool,
) -> np.ndarray:
    """The smallest x with cdf(x, columns) ≥ q in each column, a whole number if `discrete`.

    Steps from `centre` double until they bracket it. False position then closes the bracket, with
    a bisection every fourth turn so that neither end can stick.
    """
    count, score = len(centre), special.ndtri(q)
    x, step = (np.round(centre), np.ceil(step)) if discrete else (centre.copy(), step.copy())
    # By (side, column): the ends of the bracket, and their scores less the target.
    ends, gaps = np.array([[-np.inf], [np.inf]]).repeat(count, axis=1), np.zeros((2, count))
    pending = np.flatnonzero(np.isfinite(centre) & np.isfinite(step))
    for turn in range(400):
        if not len(pending):
            break
        here = x[pending]
        chance = cdf(here, pending)
        side = (chance >= q - 1e-14) * 1
        ends[side, pending], gaps[side, pending] = here, special.ndtri(chance) - score
        low, high = ends[:, pending]
        inner = low + (high - low) * (0.5 if turn % 4 == 3 else _crossing(*gaps[:, pending]))
        if discrete:
            inner = np.clip(np.round(inner), low + 1, high - 1)
            done, answer = high - low <= 1, high
        else:
            is_closed = (inner <= low) & (inner >= high - np.spacing(np.abs(high)))
            done, answer = (np.abs(gaps[side, pending]) < 1e-7) | is_closed, here
        outer = here + (1 - 2 * side) * step[pending]
        step[pending] *= 2
        x[pending] = np.where(done, answer, np.where(np.isfinite(high - low), inner, outer))
        pending = pending[~done & ~np.isnan(chance)]
    return x


def _crossing(at_low: np.ndarray, at_high: np.ndarray) -> np.ndarray:
    """The share of the way across a bracket at which the chord is 0, kept off its ends."""
    return np.clip(np.nan_to_num(at_low / (at_low - at_high), nan=0.5), 1e-6, 1 - 1e-6)
