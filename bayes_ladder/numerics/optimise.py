"""Maximise a smooth function of a few unconstrained coordinates, whatever their units.

BFGS runs in a basis measured from the function. A coordinate that drifts towards the end of its
range is tried there exactly, and stays only if probes from inside agree.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
_LONGEST_LOG_STEP = 2.5
_SETTLED = 1e-5


@dataclass
class Curvature:
    """`basis` whitens the negative Hessian; along `escape`, if there is one, it is negative."""

    basis: np.ndarray
    escape: np.ndarray | None


def curvature(
    fn: Function,
    x: np.ndarray,
    gradient: np.ndarray,
    basis: np.ndarray,
    bounded: np.ndarray,
    central: bool = False,
) -> Curvature:
    """Difference the gradient along each column of `basis`, by about 0.01 standard deviations."""
    steps, changes = np.zeros(basis.shape), np.zeros(basis.shape)
    for column in range(basis.shape[1]):
        step = 0.01 * basis[:, column]
        for _ in range(12):
            reach = np.abs(step[bounded]).max(initial=0.0)
            step = step * (0.02 / reach) if reach > 0.02 else step
            taken = (x + step) - x
            value, moved = fn(x + taken)
            change = gradient - moved
            size = abs(taken @ change)
            if not (np.isfinite(value) and np.isfinite(size)):
                step, change = step * 1e-3, np.zeros(len(x))
            elif size < 1e-2 and (size > 1e-6 or reach >= 0.0199):
                break
            else:
                step = step * min(max(np.sqrt(1e-4 / (size + 1e-300)), 1e-5), 1e4)
        if central and np.isfinite((behind := fn(x - taken))[0]):
            change = (change + behind[1] - gradient) / 2
        steps[:, column], changes[:, column] = taken, change
    inner = steps.T @ changes
    norms = np.sqrt(np.maximum(np.abs(np.diag(inner)), 1e-16))
    values, vectors = np.linalg.eigh((inner + inner.T) / 2 / np.outer(norms, norms))
    whitened = (steps / norms) @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))
    return Curvature(whitened, whitened[:, 0] if len(values) and values[0] < -1e-3 else None)


@dataclass
class Search:
    """One ascent. `pinned` is −1 or 1 at an edge; `idle` coordinates change nothing."""

    fn: Function
    x: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    steps_left: int
    tolerance: float
    value: float = field(init=False)
    gradient: np.ndarray = field(init=False)
    covariance: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.x = np.clip(self.x, self.floor, self.ceiling)
        self.value, self.gradient = self.fn(self.x)
        size, self.began = len(self.x), self.x
        self.bounded = np.isfinite(self.floor)
        self.pinned, self.left_from = np.zeros(size, int), np.zeros(size)
        self.idle, self.barred = np.zeros((2, size), bool)
        self.covariance = np.diag(np.where(self.bounded, 1.0, np.maximum(np.abs(self.x), 1.0) ** 2))
        self.units = np.sqrt(np.diag(self.covariance))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())

    @property
    def active(self) -> np.ndarray:
        return (self.pinned == 0) & ~self.idle

    @property
    def decrement(self) -> float:
        """The squared distance to the optimum, in standard deviations."""
        return float(self.gradient @ self.covariance @ self.gradient)

    @property
    def converged(self) -> bool:
        return self.decrement < _SETTLED

    @property
    def noise(self) -> float:
        return 1e-11 + 1e-13 * abs(self.value)

    def basis(self) -> np.ndarray:
        at = np.flatnonzero(self.active)
        block = self.covariance[at][:, at]
        self.units[at] = np.sqrt(np.where(np.diag(block) > 0, np.diag(block), self.units[at] ** 2))
        basis = np.zeros((len(self.x), len(at)))
        try:
            scale = self.units[at]
            basis[at] = scale[:, None] * np.linalg.cholesky(block / np.outer(scale, scale))
        except np.linalg.LinAlgError:
            basis[at] = np.diag(self.units[at])
        return basis

    def measure(self, central: bool = False) -> np.ndarray | None:
        """Replace the running estimate of the curvature; return a way off a saddle, if on one."""
        found = curvature(self.fn, self.x, self.gradient, self.basis(), self.bounded, central)
        self.covariance = found.basis @ found.basis.T
        return found.escape

    def move(self, x: np.ndarray, slack: float = 0.0) -> bool:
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
                self._learn(x - before, change)

    def _arrived(self) -> bool:
        """A final answer must also have four digits, however flat the top is."""
        if self.decrement > self.tolerance or self.tolerance > _SETTLED:
            return self.decrement <= self.tolerance
        return not (np.abs(self.covariance @ self.gradient)[self.bounded] > 2e-4).any()

    def ascend(self) -> None:
        drift = np.zeros(len(self.x))
        while self.steps_left > 0 and not self._arrived():
            self.steps_left -= 1
            before, slope, decrement = self.x, self.gradient, self.decrement
            if not self._line_search(self.covariance @ slope):
                return
            step, change = self.x - before, np.where(self.active, slope - self.gradient, 0.0)
            self._learn(step, change)
            if decrement < 1e-11 and self.decrement > decrement / 2:
                return  # rounding has taken over
            for index in np.flatnonzero(
                self.active & ((self.x <= self.floor) | (self.x >= self.ceiling))
            ).tolist():
                self._pin(index, int(np.sign(self.x[index] - before[index])) or -1, before[index])
            heading = np.sign(step) * (np.abs(step) > 0.15) * self.bounded * ~self.barred
            drift = np.where(heading * drift > 0, drift + heading, heading)
            for index in np.flatnonzero((np.abs(drift) >= 4) & self.active).tolist():
                self._try_edge(index, int(heading[index]))
                drift[index] = 0

    def _line_search(self, step: np.ndarray) -> bool:
        reach = np.abs(step[self.bounded]).max(initial=0.0)
        length = min(1.0, _LONGEST_LOG_STEP / reach) if reach else 1.0
        slope = self.gradient @ step
        for _ in range(12 if slope < _SETTLED else 40):
            x = np.clip(self.x + length * step, self.floor, self.ceiling)
            if np.array_equal(x, self.x):
                return False
            value, gradient = self.fn(x)
            gain, ahead = value - self.value, gradient @ step
            if np.isfinite(gain) and np.isfinite(ahead):
                # Near the top the gradient still has digits after the value has lost its own.
                trusted = gain > -1e-6 - 1e3 * self.noise and abs(ahead) < 0.9 * slope
                if gain >= 1e-4 * length * slope or trusted:
                    self.x, self.value, self.gradient = x, value, gradient
                    return True
                length *= min(max(slope * length / (2 * (slope * length - gain)), 0.1), 0.5)
            else:
                length *= 0.2
        return False

    def _learn(self, step: np.ndarray, change: np.ndarray) -> None:
        bend = step @ change
        if not bend > 0:  # not concave here: stride on
            self.covariance = self.covariance + 2 * np.outer(step, step) / max(
                abs(step @ self.gradient), 1e-300
            )
            return
        mapped = self.covariance @ change
        stretch = step * (1 + change @ mapped / bend) / 2 - mapped
        update = np.outer(stretch, step / bend)
        self.covariance = self.covariance + update + update.T

    def _hold(self, index: int) -> None:
        column = self.covariance[:, index].copy()
        if column[index] > 0:
            self.covariance = self.covariance - np.outer(column, column / column[index])
        self.covariance[index], self.covariance[:, index] = 0.0, 0.0

    def _pin(self, index: int, side: int, left_from: float) -> None:
        self.pinned[index], self.left_from[index] = side, left_from
        self._hold(index)

    def _at(self, index: int, value: float) -> np.ndarray:
        x = self.x.copy()
        x[index] = value
        return x

    def _edge(self, index: int, side: int) -> float:
        return float((self.ceiling if side > 0 else self.floor)[index])

    def _try_edge(self, index: int, side: int) -> bool:
        left_from = self.x[index]
        moved = self.move(self._at(index, self._edge(index, side)), self.noise)
        if moved:
            self._pin(index, side, left_from)
        return moved

    def _release(self) -> bool:
        """Free a pinned coordinate if the function rises on the way in from its edge."""
        for index in np.flatnonzero(self.pinned).tolist():
            side, edge = self.pinned[index], self._edge(index, self.pinned[index])
            for depth in (0.0, 1.5, 3.5, 6.0):
                inside = self.left_from[index] + side * depth
                if side * (edge - inside) > 0 and self.move(
                    self._at(index, inside), -10 * self.noise
                ):
                    self.pinned[index], self.barred[index] = 0, True
                    self.covariance[index, index] = 1.0
                    self.measure()
                    return True
        return False

    def _changes_nothing(self, index: int) -> bool:
        """Anything is flat close to an edge, so look around where the search began."""
        probes = (self._at(index, self.began[index] + shift) for shift in (1.0, -3.0, 4.0))
        return all(abs(self.fn(x)[0] - self.value) < 100 * self.noise for x in probes)

    def _close_edges(self, resting: np.ndarray) -> bool:
        """Try both edges of each loosely determined coordinate."""
        changed = False
        loose = (self.active & (np.diag(self.covariance) > 0.25)) | (self.pinned != 0)
        for index in np.flatnonzero(self.bounded & loose).tolist():
            if abs(self.gradient[index]) < 1e-7 and self._changes_nothing(index):
                self.idle[index], self.pinned[index] = True, 0
                rest = np.clip(resting[index], self.floor[index], self.ceiling[index])
                self.move(self._at(index, rest), 1e-6)
                self._hold(index)
                continue
            if not self.pinned[index]:
                changed |= self._try_edge(index, -1) or self._try_edge(index, 1)
        return changed

    def finish(self, resting: np.ndarray, thorough: bool) -> None:
        """Ascend, settle the edges and, if `thorough`, confirm the top with a measured Hessian."""
        for _ in range(4 + 2 * len(self.x)):
            self.ascend()
            if self.steps_left <= 0:
                return
            if self._release() or self._close_edges(resting):
                continue
            if self.converged and not thorough:
                return
            escape = self.measure()
            if escape is not None:
                reach = np.abs(escape[self.bounded]).max(initial=1.0)
                trials = (self.x + escape * size / reach for size in (1, -1, 0.1, -0.1))
                if any(
                    self.move(np.clip(x, self.floor, self.ceiling), -self.noise) for x in trials
                ):
                    continue
            if self.decrement < 1e-9:
                self.ascend()
                self._close_edges(resting)
                return
