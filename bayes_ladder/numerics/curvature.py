"""Measure a function's Hessian from differences of its gradient, whatever its units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

#: From a point to the value and the gradient there.
Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
# A bounded coordinate is a log or a logit, along which curvature changes within a unit.
_LONGEST_LOG_PROBE = 0.02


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
    """The negative Hessian H at x, within the span of `basis`, which is a guess at its whitening.

    Steps S along the columns lower the gradient by Y ≈ H S, so S′Y ≈ S′H S. Forward differences
    take one call for each column if the guess is good; `central` ones take another, and are
    accurate to second order.
    """
    steps, changes = np.zeros(basis.shape), np.zeros(basis.shape)
    for column in range(basis.shape[1]):
        step, change = _probe(fn, x, gradient, 0.01 * basis[:, column], bounded)
        if central:
            value, behind = fn(x - step)
            if np.isfinite(value):
                change = (change + behind - gradient) / 2
        steps[:, column], changes[:, column] = step, change
    return _whiten(steps, changes)


def _probe(
    fn: Function, x: np.ndarray, gradient: np.ndarray, step: np.ndarray, bounded: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`step` rescaled to about 0.01 standard deviations, and the fall in the gradient along it."""
    for _ in range(12):
        reach = np.abs(step[bounded]).max(initial=0.0)
        if reach > _LONGEST_LOG_PROBE:
            step = step * (_LONGEST_LOG_PROBE / reach)
        taken = (x + step) - x  # what rounding leaves of the step
        value, moved = fn(x + taken)
        change = gradient - moved
        squared_length = abs(taken @ change)  # in standard deviations
        cannot_grow = reach >= 0.995 * _LONGEST_LOG_PROBE
        if not (np.isfinite(value) and np.isfinite(squared_length)):
            step, change = step * 1e-3, np.zeros(len(x))
        elif squared_length < 1e-2 and (squared_length > 1e-6 or cannot_grow):
            break
        else:
            step = step * min(max(np.sqrt(1e-4 / (squared_length + 1e-300)), 1e-5), 1e4)
    return taken, change


def _whiten(steps: np.ndarray, changes: np.ndarray) -> Curvature:
    """Diagonalise S′Y at unit diagonal. A negative eigenvalue counts by its size."""
    inner = steps.T @ changes
    norms = np.sqrt(np.maximum(np.abs(np.diag(inner)), 1e-16))
    values, vectors = np.linalg.eigh((inner + inner.T) / 2 / np.outer(norms, norms))
    basis = (steps / norms) @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))
    is_saddle = len(values) and values[0] < -1e-3
    return Curvature(basis, basis[:, 0] if is_saddle else None)
