"""Newton's method on a joint density, damped where it is not concave."""

from dataclasses import dataclass, field

import numpy as np

from bayes_ladder.density.joint import Joint, Point
from bayes_ladder.solvers.solver import Factor, NotPositiveDefinite

_IMMOVABLE = 1e150


@dataclass
class Ascent:
    """Where the ascent ended. `step` is the Newton step not yet taken, and `factor` is that of the
    negative Hessian; `is_peak` says that it needed no damping."""

    point: Point
    factor: Factor
    step: np.ndarray
    decrement: float
    is_peak: bool


@dataclass
class Newton:
    """Over the unknowns of `joint`: `ridge` is added to the diagonal to choose among equal optima,
    `penalty` multiplies each absolute value, and `fixed` ones stay where they are."""

    joint: Joint
    tolerance: float
    iterations: int = 200
    ridge: np.ndarray | None = None
    penalty: np.ndarray | None = None
    fixed: np.ndarray | None = None
    _damping: float = field(default=0.0, init=False)

    def height(self, point: Point) -> float:
        if self.penalty is None:
            return point.value
        return point.value - float(self.penalty @ np.abs(point.vector[self.joint.positions]))

    def factor(
        self, precision: np.ndarray, held: np.ndarray | None, damping: float = 0.0
    ) -> Factor:
        values, diagonal = precision.copy(), self.joint.pattern.diagonal
        if damping:
            sizes = np.abs(values[diagonal])
            values[diagonal] += damping * np.where(sizes > 0, sizes, 1.0) + damping * self._least(
                sizes
            )
        if self.ridge is not None:
            values[diagonal] += self.ridge
        if held is not None:
            values[diagonal[held]] = _IMMOVABLE
        return self.joint.pattern.factor(values)

    def _least(self, sizes: np.ndarray) -> float:
        """In a dense model a diagonal entry can vanish while its row does not."""
        return 0.0 if self.joint.row_terms else 1e-2 * float(np.median(sizes))

    def _damped(
        self, precision: np.ndarray, held: np.ndarray | None
    ) -> tuple[Factor, float] | None:
        damping = 0.0
        while damping < 1e12:
            try:
                return self.factor(precision, held, damping), damping
            except NotPositiveDefinite:
                damping = 4 * damping if damping else max(self._damping / 4, 1e-6)
        return None

    def __call__(self, vector: np.ndarray, along: np.ndarray | None = None) -> Ascent | None:
        """Ascend from `vector`, keeping `along` · unknowns unchanged. None if it is not finite."""
        joint, positions = self.joint, self.joint.positions
        point, top = joint.at(vector), None
        for _ in range(self.iterations + 1):
            slope, held, signs = joint.gradient(point, True), self.fixed, None
            if not (np.isfinite(point.value) and np.isfinite(slope).all()):
                return top
            if self.penalty is not None:
                z = point.vector[positions]
                signs = np.where(z != 0, np.sign(z), np.sign(slope)) * (self.penalty > 0)
                stuck = (z == 0) & (np.abs(slope) <= self.penalty) & (self.penalty > 0)
                held = stuck if held is None else held | stuck
                slope = slope - self.penalty * signs
            precision = joint.precision(point)
            while True:
                if held is not None:
                    slope[held] = 0.0
                found = self._damped(precision, held)
                if found is None:
                    return top
                factor, self._damping = found[0], found[1] or self._damping / 4
                step = factor.solve(slope)
                if along is not None:
                    pushed = factor.solve(along)
                    step -= pushed * (along @ step) / (along @ pushed)
                if held is not None:
                    step[held] = 0.0
                # A zero that would leave in the wrong direction stays a zero.
                if signs is None or not (backward := (z == 0) & (step * signs < 0)).any():
                    break
                held = held | backward
            top = Ascent(point, factor, step, float((slope * step).sum()), not found[1])
            if top.decrement < self.tolerance:
                return top
            moved = self._line_search(point, step, top.decrement, signs)
            if moved is None:
                return top
            point = moved
        return top

    def _line_search(
        self, point: Point, step: np.ndarray, gain: float, signs: np.ndarray | None
    ) -> Point | None:
        positions, height = self.joint.positions, self.height(point)
        z, length = point.vector[positions], 1.0
        noise = 1e-13 * sum(map(abs, point.values)) + 1e-12
        crossing = np.inf
        if signs is not None:
            crossing = np.min(
                -z / np.where(step * signs < 0, step, 1.0), where=step * signs < 0, initial=np.inf
            )
        for _ in range(60):
            moved = z + length * step
            if signs is not None:
                moved[(signs != 0) & (moved * signs <= 1e-12 * np.abs(z))] = 0.0
            if np.array_equal(moved, z):
                return None
            vector = point.vector.copy()
            vector[positions] = moved
            trial = self.joint.at(vector)
            rise = self.height(trial) - height
            if rise < np.inf and (
                rise >= 1e-4 * length * gain
                or (rise > -noise and length * gain > noise * 1e-9 and gain < 1e3 * noise)
            ):
                return trial
            if gain < noise:
                return None
            shorter = length * (0.5 if rise > -10 * gain else 0.1)
            length = crossing if shorter < crossing < length else shorter
        return None
