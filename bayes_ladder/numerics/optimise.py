"""Maximise a smooth function of a few unconstrained coordinates, whatever their units.

The ascent is BFGS with a backtracking line search (Nocedal and Wright, Numerical Optimization,
2006, chapters 3 and 6). The function is a log density, so its inverse negative Hessian is a
covariance, and every tolerance is in standard deviations.

A bounded coordinate is a log or a logit, whose floor and ceiling stand for the ends of its range.
The function levels off towards them, so a gradient cannot find a maximum there, and SciPy's
optimisers stop short of it. Here a coordinate that drifts towards an edge is tried there exactly,
and stays only if probes from inside agree.
"""

from dataclasses import dataclass, field

import numpy as np

from bayes_ladder.numerics.curvature import Function, curvature

_LONGEST_LOG_STEP = 2.5
# The Newton decrement below which a search has converged.
_SETTLED = 1e-5
# So many successive steps of this length, all one way, suggest a maximum at the edge.
_DRIFT_STEPS, _DRIFT_LENGTH = 4, 0.15
# A slope at an edge that is no rounding: a density that vanishes there has one of ½ or more.
_INWARD_SLOPE = 0.25


@dataclass
class Search:
    """One ascent from `x`, until the `decrement` is below `tolerance` or no steps are left."""

    fn: Function
    x: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    steps_left: int
    tolerance: float
    value: float = field(init=False)
    gradient: np.ndarray = field(init=False)
    #: The estimate of the inverse negative Hessian, which is 0 for coordinates that are held.
    covariance: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.x = self.began = self._clipped(self.x)
        self.value, self.gradient = self.fn(self.x)
        size = len(self.x)
        self.bounded = np.isfinite(self.floor)
        #: −1 for a coordinate that is held at its floor, 1 at its ceiling, and otherwise 0.
        self.pinned = np.zeros(size, int)
        #: Where each pinned coordinate last stood inside its range.
        self.left_from = np.zeros(size)
        #: Coordinates that are held because they change nothing.
        self.idle = np.zeros(size, bool)
        #: Coordinates that drifting does not send to an edge.
        self.barred = np.zeros(size, bool)
        self.covariance = np.diag(np.where(self.bounded, 1.0, np.maximum(np.abs(self.x), 1.0) ** 2))
        #: The last positive standard deviation of each coordinate.
        self.units = np.sqrt(np.diag(self.covariance))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())

    @property
    def active(self) -> np.ndarray:
        return (self.pinned == 0) & ~self.idle

    @property
    def decrement(self) -> float:
        """g′ H⁻¹ g, the squared distance to the optimum in standard deviations."""
        return float(self.gradient @ self.covariance @ self.gradient)

    @property
    def converged(self) -> bool:
        return self.decrement < _SETTLED

    @property
    def noise(self) -> float:
        """The rounding error of `value`."""
        return 1e-11 + 1e-13 * abs(self.value)

    def basis(self) -> np.ndarray:
        """A root of `covariance`, with a column for each active coordinate."""
        at = np.flatnonzero(self.active)
        block = self.covariance[at][:, at]
        self.units[at] = np.sqrt(np.where(np.diag(block) > 0, np.diag(block), self.units[at] ** 2))
        basis, scale = np.zeros((len(self.x), len(at))), self.units[at]
        try:
            basis[at] = scale[:, None] * np.linalg.cholesky(block / np.outer(scale, scale))
        except np.linalg.LinAlgError:
            basis[at] = np.diag(scale)
        return basis

    def measure(self, central: bool = False) -> np.ndarray | None:
        """Replace the running estimate of the curvature; return a way off a saddle, if on one."""
        found = curvature(self.fn, self.x, self.gradient, self.basis(), self.bounded, central)
        self.covariance = found.basis @ found.basis.T
        return found.escape

    def move(self, x: np.ndarray, slack: float = 0.0) -> bool:
        """Go to x unless it is more than `slack` lower. A negative slack demands a gain."""
        value, gradient = self.fn(x)
        if not (value >= self.value - slack and np.isfinite(gradient).all() and value < np.inf):
            return False
        self.x, self.value, self.gradient = x, value, gradient
        return True

    def accept(self, x: np.ndarray) -> None:
        """Take a point found elsewhere if it is higher, and learn from the step."""
        before, slope = self.x, self.gradient
        if not np.array_equal(x, before) and self.move(x):
            change = np.where(self.active, slope - self.gradient, 0.0)
            if (x - before) @ change > 1e-12:
                self._update_covariance(x - before, change)

    def ascend(self) -> None:
        """Take quasi-Newton steps, pinning coordinates that reach an edge or do better there."""
        drift = np.zeros(len(self.x))
        while self.steps_left > 0 and not self._arrived():
            self.steps_left -= 1
            before, slope, decrement = self.x, self.gradient, self.decrement
            if not self._line_search(self.covariance @ slope):
                return
            step = self.x - before
            self._update_covariance(step, np.where(self.active, slope - self.gradient, 0.0))
            if decrement < 1e-11 and self.decrement > decrement / 2:
                return  # rounding has taken over
            self._pin_arrivals(before)
            drift = self._follow_drift(drift, step)

    def finish(self, resting: np.ndarray, thorough: bool) -> None:
        """Ascend, settle the edges and, if `thorough`, confirm the top with a measured Hessian.

        A coordinate that changes nothing is left at its value in `resting`.
        """
        for _ in range(4 + 2 * len(self.x)):
            self.ascend()
            if self.steps_left <= 0:
                return
            if self._release() or self._settle_edges(resting):
                continue
            if self.converged and not thorough:
                return
            escape = self.measure()
            if escape is not None and self._leave_saddle(escape):
                continue
            if self.decrement < 1e-9:
                self.ascend()
                self._settle_edges(resting)
                return

    # Steps

    def _clipped(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, self.floor, self.ceiling)

    def _arrived(self) -> bool:
        """A final answer must also have four digits, however flat the top is."""
        if self.decrement > self.tolerance or self.tolerance > _SETTLED:
            return self.decrement <= self.tolerance
        return not (np.abs(self.covariance @ self.gradient)[self.bounded] > 2e-4).any()

    def _line_search(self, step: np.ndarray) -> bool:
        """Shorten a step to the top of a fitted parabola until it meets Armijo's condition."""
        reach = np.abs(step[self.bounded]).max(initial=0.0)
        length = min(1.0, _LONGEST_LOG_STEP / reach) if reach else 1.0
        slope = self.gradient @ step
        for _ in range(12 if slope < _SETTLED else 40):
            x = self._clipped(self.x + length * step)
            if np.array_equal(x, self.x):
                return False
            value, gradient = self.fn(x)
            gain, slope_there = value - self.value, gradient @ step
            if not (np.isfinite(gain) and np.isfinite(slope_there)):
                length *= 0.2
                continue
            # Near the top the gradient still has digits after the value has lost its own.
            has_levelled = gain > -1e-6 - 1e3 * self.noise and abs(slope_there) < 0.9 * slope
            if gain >= 1e-4 * length * slope or has_levelled:
                self.x, self.value, self.gradient = x, value, gradient
                return True
            length *= min(max(slope * length / (2 * (slope * length - gain)), 0.1), 0.5)
        return False

    def _update_covariance(self, step: np.ndarray, change: np.ndarray) -> None:
        """BFGS: C ← (I − s y′ / s′y) C (I − y s′ / s′y) + s s′ / s′y, where the gradient fell by y.

        That needs s′y > 0. Where the function is not concave, C grows along s instead.
        """
        bend = step @ change
        if not bend > 0:
            slope = max(abs(step @ self.gradient), 1e-300)
            self.covariance = self.covariance + 2 * np.outer(step, step) / slope
            return
        mapped = self.covariance @ change
        stretch = step * (1 + change @ mapped / bend) / 2 - mapped
        update = np.outer(stretch, step / bend)
        self.covariance = self.covariance + update + update.T

    def _leave_saddle(self, direction: np.ndarray) -> bool:
        reach = np.abs(direction[self.bounded]).max(initial=1.0)
        trials = (self.x + direction * length / reach for length in (1, -1, 0.1, -0.1))
        return any(self.move(self._clipped(x), -self.noise) for x in trials)

    # Edges

    def _hold(self, index: int) -> None:
        """Condition the covariance on a coordinate, so that no step moves it."""
        column = self.covariance[:, index].copy()
        if column[index] > 0:
            self.covariance = self.covariance - np.outer(column, column / column[index])
        self.covariance[index], self.covariance[:, index] = 0.0, 0.0

    def _pin(self, index: int, side: int, left_from: float) -> None:
        self.pinned[index], self.left_from[index] = side, left_from
        self._hold(index)

    def _with(self, index: int, value: float) -> np.ndarray:
        x = self.x.copy()
        x[index] = value
        return x

    def _edge(self, index: int, side: int) -> float:
        return float((self.ceiling if side > 0 else self.floor)[index])

    def _off_edge(self, index: int, value: float) -> float:
        """A start beyond the range was put on its edge, which tells nothing of the inside."""
        return value if self.floor[index] < value < self.ceiling[index] else 0.0

    def _try_edge(self, index: int, side: int) -> bool:
        """Pin a coordinate at an edge if the function is as high there, and does not rise inwards.

        From a very poor start even a poor edge is higher, with the peak somewhere in between.
        """
        x, value, gradient = self.x, self.value, self.gradient
        if not self.move(self._with(index, self._edge(index, side)), self.noise):
            return False
        if side * self.gradient[index] < -_INWARD_SLOPE:
            self.x, self.value, self.gradient = x, value, gradient
            return False
        self._pin(index, side, self._off_edge(index, x[index]))
        return True

    def _pin_arrivals(self, before: np.ndarray) -> None:
        at_edge = self.active & ((self.x <= self.floor) | (self.x >= self.ceiling))
        for index in np.flatnonzero(at_edge).tolist():
            side = 1 if self.x[index] >= self.ceiling[index] else -1
            self._pin(index, side, self._off_edge(index, before[index]))

    def _follow_drift(self, drift: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Count each coordinate's run of long steps, with its sign; try the edge after enough."""
        heading = np.sign(step) * (np.abs(step) > _DRIFT_LENGTH) * self.bounded * ~self.barred
        drift = np.where(heading * drift > 0, drift + heading, heading)
        for index in np.flatnonzero((np.abs(drift) >= _DRIFT_STEPS) & self.active).tolist():
            self._try_edge(index, int(heading[index]))
            drift[index] = 0
        return drift

    def _release(self) -> bool:
        """Free a pinned coordinate if the function rises on the way in from its edge."""
        for index in np.flatnonzero(self.pinned).tolist():
            side = self.pinned[index]
            for depth in (0.0, 1.5, 3.5, 6.0):
                probe = self.left_from[index] + side * depth
                is_inside = side * (self._edge(index, side) - probe) > 0
                if is_inside and self.move(self._with(index, probe), -10 * self.noise):
                    self.pinned[index], self.barred[index] = 0, True
                    self.covariance[index, index] = 1.0
                    self.measure()
                    return True
        return False

    def _changes_nothing(self, index: int) -> bool:
        """Anything is flat close to an edge, so look around where the search began."""
        began = self._off_edge(index, self.began[index])
        probes = (self._with(index, began + shift) for shift in (1.0, -3.0, 4.0))
        return all(abs(self.fn(x)[0] - self.value) < 100 * self.noise for x in probes)

    def _settle_edges(self, resting: np.ndarray) -> bool:
        """Try both edges of each loosely determined coordinate, and say whether any was pinned."""
        changed = False
        loose = (self.active & (np.diag(self.covariance) > 0.25)) | (self.pinned != 0)
        for index in np.flatnonzero(self.bounded & loose).tolist():
            if abs(self.gradient[index]) < 1e-7 and self._changes_nothing(index):
                self.idle[index], self.pinned[index] = True, 0
                rest = np.clip(resting[index], self.floor[index], self.ceiling[index])
                self.move(self._with(index, rest), 1e-6)
                self._hold(index)
            elif not self.pinned[index]:
                changed |= self._try_edge(index, -1) or self._try_edge(index, 1)
        return changed
