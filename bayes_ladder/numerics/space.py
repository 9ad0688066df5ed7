"""Unconstrained coordinates for variables with bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_ladder.numerics.ranges import TINY

#: The size of the log or logit that stands for the end of a range.
FAR = -float(np.log(TINY))
# 1 − exp(−36) is the last double below 1.
_NEAR_ONE = 36.0


@dataclass(frozen=True, eq=False)
class Space:
    """value = t(x + shear x), where t is the identity, a logistic or an exponential.

    `shear` has a zero diagonal and determinant-one effect; it lets a coordinate stand for an
    intercept at the covariates' means, or for a ratio of two positive variables.
    """

    lower: np.ndarray
    upper: np.ndarray
    shear: np.ndarray | None = None

    @cached_property
    def bounded(self) -> np.ndarray:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    @cached_property
    def _one_sided(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where value = bound + sign × exp(x): the positions, their bounds and their signs."""
        at = np.flatnonzero(np.isfinite(self.lower) != np.isfinite(self.upper))
        above = np.isfinite(self.lower[at])
        return at, np.where(above, self.lower[at], self.upper[at]), np.where(above, 1.0, -1.0)

    @cached_property
    def _two_sided(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where value = lower + width × logistic(x): the positions, lower bounds and widths."""
        at = np.flatnonzero(np.isfinite(self.lower) & np.isfinite(self.upper))
        return at, self.lower[at], self.upper[at] - self.lower[at]

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates that stand for the two ends of each range."""
        floor = np.where(self.bounded, -FAR, -np.inf)
        ceiling = -floor
        at, lower, _ = self._two_sided
        ceiling[at], floor[at[lower != 0]] = _NEAR_ONE, -_NEAR_ONE
        return floor, ceiling

    def natural(self, x: np.ndarray) -> np.ndarray:
        """The values at some coordinates, which lie along the last axis."""
        return self.expand(x)[0]

    def expand(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values; t′; and the derivative of log |t′|."""
        values = x.copy() if self.shear is None else x + x @ self.shear.T
        slopes, bends = np.ones(x.shape), np.zeros(x.shape)
        at, origin, sign = self._one_sided
        if at.size:
            slopes[..., at] = step = sign * np.exp(values.take(at, axis=-1))
            values[..., at], bends[..., at] = origin + step, 1.0
        at, origin, width = self._two_sided
        if at.size:
            odds = np.exp(np.minimum(values.take(at, axis=-1), 700))
            rest = 1 / (1 + odds)
            share = odds * rest
            values[..., at], slopes[..., at] = origin + width * share, width * share * rest
            bends[..., at] = rest - share
        return values, slopes, bends

    def unshear(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient with respect to x, from one with respect to the argument of t."""
        return gradient if self.shear is None else gradient + gradient @ self.shear

    def free(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of some values, which is the inverse of `natural`."""
        x = np.array(values, float)
        with np.errstate(divide="ignore"):
            at, origin, sign = self._one_sided
            x[..., at] = np.clip(np.log(sign * (x[..., at] - origin)), -FAR, FAR)
            at, origin, width = self._two_sided
            share = (x[..., at] - origin) / width
            x[..., at] = np.clip(np.log(share) - np.log1p(-share), -FAR, _NEAR_ONE)
        return x if self.shear is None else x - x @ self.shear.T

    def limit(self, index: int, side: float) -> float:
        """The exact bound that a coordinate reaches by running far in one direction."""
        mirrored = not np.isfinite(self.lower[index])
        return float(self.upper[index] if (side > 0) != mirrored else self.lower[index])
