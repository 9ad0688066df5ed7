"""Deterministic integration over a density in a few dimensions.

A triangular map takes standard normal scores z to roughly that density. With x = mode + basis y,
where `basis` whitens the curvature at the mode and the spreads come first,

    yₐ = shiftₐ + widthₐ × Fₐ⁻¹(Φ(zₐ)).

Fₐ is the distribution function of a section of the density, tabulated along axis a. The shift and
the log width are sums of functions of the spreads before it, which straightens the funnel between
a mean and its spread. Importance weights correct what is left, so the map decides only how quickly
a rule converges. It suits a density with one mode.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from bayes_ladder.numerics.curvature import Function
from bayes_ladder.numerics.splines import interpolate

# A section is followed until its log density is this far below the mode's.
_DROP = 15.0
# Beyond this score the map goes on in a straight line.
_TABULATED = 4.0
# No walk goes further than this along a log or a logit.
_FARTHEST_LOG = 60.0


class Improper(ArithmeticError):
    """The density does not fall away along coordinate `args[0]`."""


class _Knot(NamedTuple):
    """A place on one axis, its log density below the mode's, and how later axes lie there."""

    position: float
    height: float
    shift: np.ndarray
    log_width: np.ndarray


@dataclass(frozen=True)
class _Section:
    """The density along one axis: the fields of its knots, each stacked in order of position."""

    knots: np.ndarray
    heights: np.ndarray
    shifts: np.ndarray
    log_widths: np.ndarray

    @functools.cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Φ⁻¹(F) by the trapezium rule on a fine grid, the grid, and the log density on it."""
        count = len(self.knots)
        grid = np.interp(np.linspace(0, count - 1, 1201), range(count), self.knots)
        has_cliff = np.ptp(self.heights) > 4 * _DROP  # at which a smooth spline would overshoot
        heights = interpolate(self.knots, self.heights[:, None], grid, monotone=has_cliff)[:, 0]
        density = np.exp(heights - heights.max())
        mass = np.diff(grid) * (density[1:] + density[:-1]) / 2 + 1e-300
        # Each tail is summed from its own end, which keeps its digits.
        below, above = np.append(0, np.cumsum(mass)), np.append(np.cumsum(mass[::-1])[::-1], 0)
        scores = np.where(below < above, ndtri(below / below[-1]), -ndtri(above / above[0]))
        return np.clip(scores, -40, 40), grid, heights

    def place(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """F⁻¹(Φ(z)), its log density, and the later axes' shifts beside their log widths."""
        tabulated, grid, heights = self._table
        inner = np.clip(scores, -_TABULATED, _TABULATED)
        positions = np.interp(inner, tabulated, grid)
        at_knots = np.hstack([self.shifts, self.log_widths])
        later = interpolate(self.knots, at_knots, positions, True) if at_knots.any() else 0.0
        height = np.interp(positions, grid, heights)
        mass = np.trapezoid(np.exp(heights - heights.max()), grid)
        # The map's slope is the normal density over the section's.
        slope = mass * np.exp(heights.max() - height - inner**2 / 2) / np.sqrt(2 * np.pi)
        return positions + slope * (scores - inner), height + (inner**2 - scores**2) / 2, later


class Transport:
    """The map for the log density `fn`, given its mode and its inverse negative Hessian there.

    `spreads` marks the coordinates that others may follow, and `bounded` the logs and logits.
    `evaluations` is about how many calls of `fn` can be afforded. Raises `Improper`.
    """

    def __init__(
        self,
        fn: Function,
        mode: np.ndarray,
        covariance: np.ndarray,
        spreads: np.ndarray,
        bounded: np.ndarray,
        evaluations: float,
    ) -> None:
        self.fn, self.mode, self.bounded, self.size = fn, mode, bounded, len(mode)
        units = np.sqrt(np.diag(covariance))
        #: The coordinate of each axis: spreads first, and the least certain first among them.
        self.order = np.lexsort((-units * bounded, ~spreads))
        correlation = (covariance / np.outer(units, units))[self.order][:, self.order]
        self.basis = np.zeros((self.size, self.size))
        self.basis[self.order] = units[self.order, None] * np.linalg.cholesky(correlation)
        self.top = fn(mode)[0]
        # A normal is good enough for a well-determined coordinate when calls are dear.
        is_normal = ((units < 0.1) | ~bounded) & (evaluations < 30 * self.size)
        leads = spreads & (units > 0.1) & (evaluations > 10 * self.size)
        self.sections = [
            self._normal_section() if is_normal[at] else self._walked_section(axis, leads[at])
            for axis, at in enumerate(self.order)
        ]

    def _normal_section(self) -> _Section:
        knots = np.linspace(-5.5, 5.5, 5)
        return _Section(knots, -(knots**2) / 2, *np.zeros((2, 5, self.size)))

    def _walked_section(self, axis: int, leads: bool) -> _Section:
        """If the axis `leads`, the later ones are integrated out, and follow it."""
        mode = _Knot(0.0, 0.0, np.zeros(self.size), np.zeros(self.size))
        left, right = (self._walk(mode, axis, side, leads) for side in (-1, 1))
        return _Section(*map(np.array, zip(*left[::-1], mode, *right)))

    def _walk(self, last: _Knot, axis: int, side: int, leads: bool) -> list[_Knot]:
        """Knots on one side of the mode. Strides grow on gentle slopes and shrink at a cliff."""
        knots: list[_Knot] = []
        stride, coordinate = 0.8, self.order[axis]
        logs_per_unit = abs(self.basis[coordinate, axis]) * self.bounded[coordinate]
        for _ in range(60):
            if last.height < -_DROP:
                return knots
            logs_covered = abs(last.position) * logs_per_unit
            if logs_covered > _FARTHEST_LOG or abs(last.position) > 1e7:
                break
            if logs_per_unit:
                stride = min(stride, max(1.0, logs_covered / 3) / logs_per_unit)
            knot = self._knot(last, axis, last.position + side * stride, leads)
            if not knot.height > last.height - 12 and stride > 1e-3:
                stride /= 3
                continue
            if not np.isfinite(knot.height):
                return knots
            if last.height - knot.height < 2.5:
                stride *= 1.5
            knots.append(last := knot)
        if last.height > -_DROP / 2:
            raise Improper(int(coordinate))
        return knots

    def _knot(self, last: _Knot, axis: int, position: float, leads: bool) -> _Knot:
        """The next knot. If the axis `leads`, each later one is integrated by Laplace's method.

        One Newton step from where they lay at the `last` knot finds their peaks and widths.
        """
        shift, log_width = last.shift.copy(), last.log_width.copy()
        shift[axis] = position
        x = self.mode + self.basis @ shift
        shift[axis] = 0.0
        value, gradient = self.fn(x)
        for later in range(axis + 1, self.size) if leads and np.isfinite(value) else ():
            width = np.exp(log_width[later])
            slope, bend = self._parabola(x, gradient, self.basis[:, later] * width)
            step = min(max(slope / bend, -3.0), 3.0)
            value += step * (slope - bend * step / 2)
            shift[later] += step * width
            log_width[later] -= np.log(bend) / 2
        return _Knot(position, value - self.top + log_width.sum(), shift, log_width)

    def _parabola(
        self, x: np.ndarray, gradient: np.ndarray, direction: np.ndarray
    ) -> tuple[float, float]:
        """The slope along a direction, and the negative second derivative, kept near 1."""
        slope = gradient @ direction
        probe = 0.5 if slope >= 0 else -0.5
        bend = (slope - self.fn(x + probe * direction)[1] @ direction) / probe
        return slope, min(max(bend, 0.02), 50.0) if bend > 0 else 1.0

    def push(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points that normal scores map to, and the map's unnormalised log density there."""
        y, log_density = np.empty(scores.shape), np.zeros(len(scores))
        followed = np.zeros((len(scores), 2 * self.size))  # each axis's shift, then its log width
        for axis, section in enumerate(self.sections):
            positions, heights, follow = section.place(scores[:, axis])
            log_width = followed[:, self.size + axis]
            y[:, axis] = followed[:, axis] + np.exp(log_width) * positions
            log_density += heights - log_width
            followed = followed + follow
        return self.mode + y @ self.basis.T, log_density

    def weigh(
        self, scores: np.ndarray, log_weights: Any, many: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points, their normalised weights and the log importance ratios.

        `scores` and `log_weights` are a rule for the standard normal, and `many` gives the log
        density at each row of an array.
        """
        points, log_density = self.push(scores)
        ratios = np.nan_to_num(many(points) - log_density, nan=-np.inf, posinf=-np.inf)
        return points, softmax(ratios + log_weights), ratios

    def tail_rate(self, index: int) -> float:
        """How fast the log density falls as a coordinate grows, far out."""
        axis = int(np.flatnonzero(self.order == index)[0])
        section = self.sections[axis]
        run = (section.knots[-1] - section.knots[-2]) * self.basis[index, axis]
        return float((section.heights[-2] - section.heights[-1]) / run)
