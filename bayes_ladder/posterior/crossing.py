"""Where a profile has fallen far enough to end an interval."""

from collections.abc import Callable

import numpy as np


def crossing(drop: Callable[[float], float], guess: float, z: float, farthest: float) -> float:
    """The distance t at which `drop` is z²/2, or infinity if that is beyond `farthest`.

    The root of twice the drop is nearly straight in t, so secant steps from the origin take two or
    three evaluations. Each is a maximisation, and a general root finder would first need a bracket.
    """
    low, high, t, last = 0.0, np.inf, min(guess, farthest), (0.0, 0.0)
    for _ in range(40):
        root = np.sqrt(2 * max(drop(t), 0.0))
        if abs(root - z) < 1e-7 or (root < z and t >= farthest):
            return t if t < farthest else np.inf
        low, high = (t, high) if root < z else (low, t)
        secant = t + (z - root) * (t - last[0]) / (root - last[1]) if root != last[1] else np.inf
        if np.isfinite(root) and abs(root - z) < 1e-4:
            return secant
        last = (t, root) if np.isfinite(root) else last
        fallback = (low + high) / 2 if high < np.inf else 4 * t
        t = min(secant if low < secant < min(high, 4 * t) else fallback, farthest)
    return t
