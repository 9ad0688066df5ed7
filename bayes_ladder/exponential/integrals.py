"""Integrals of exp(λ · S(v) + base(v)) over v, for many values of λ.

A conjugate prior has this form in θ, and a likelihood has it in the data. The rule is the trapezoid
on an unbounded scale, about the peak and stretched by sinh, which converges geometrically. A grid
is built for λ rounded to a few bits, so nearby λ share it and no result depends on earlier calls.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.interpolate import RegularGridInterpolator

from bayes_ladder.exponential.tracing import program, stable
from bayes_ladder.numerics.optimise import Search
from bayes_ladder.numerics.programs import gradients
from bayes_ladder.numerics.ranges import Range
from bayes_ladder.numerics.space import Space

MOST_DIMENSIONS = 3
# By dimension: the first step, the most nodes, and how far a rule with twice the step may differ,
# which is about the root of the error.
_RULES = {1: (1 / 16, 40_000, 1e-6), 2: (1 / 8, 600_000, 1e-4), 3: (1 / 4, 3_000_000, 3e-3)}
_BITS = (3, 6, 10, 16, 26, 53)
_NEGLIGIBLE = 1e-9
_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class Grid:
    """Nodes at centre + root sinh(t), for each t in `axis` along every dimension.

    The rows of `probes` give, from the nodes' weights: the error of a rule with twice the step,
    the weight on the rim, and the weight beside nodes where the arithmetic fails.
    """

    centre: np.ndarray
    root: np.ndarray
    axis: np.ndarray
    features: np.ndarray
    base: np.ndarray
    probes: np.ndarray

    def weigh(self, tilts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the log of the integral and the nodes' shares of it."""
        heights = tilts @ self.features + self.base
        top = heights.max(axis=1, keepdims=True)
        weights = np.exp(heights - top)
        total = weights.sum(axis=1, keepdims=True)
        return (top + np.log(total))[:, 0], weights / total


def within(u: Any, lower: float, upper: float) -> tuple[Any, Any]:
    """`Space.natural` as a graph, and the log of its derivative."""
    if math.isfinite(upper - lower):
        slope = math.log(upper - lower) - pt.softplus(u) - pt.softplus(-u)
        return lower + (upper - lower) * pt.sigmoid(u), slope
    if math.isfinite(lower):
        return lower + pt.exp(u), u
    return (upper - pt.exp(u), u) if math.isfinite(upper) else (u, 0.0)


def _rows(arrays: Sequence[Any]) -> tuple[np.ndarray, tuple[int, ...]]:
    spread = np.broadcast_arrays(*arrays)
    return np.stack([array.ravel() for array in spread], axis=1).astype(float), spread[0].shape


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(rows) == 1:
        return rows, np.zeros(1, int)
    return np.unique(rows, axis=0, return_inverse=True)


class Tilted:
    """`graph` gives the `count` entries of S and then the base, from the scalars of v.

    `finer` divides the step, for the sake of quantiles. Where the integral is infinite or the rule
    does not settle, its log is infinite and everything else is NaN.
    """

    def __init__(
        self, graph: Callable[..., list[Any]], count: int, ranges: Sequence[Range], finer: int = 1
    ) -> None:
        self.graph, self.count, self.ranges, self.size = graph, count, ranges, len(ranges)
        self.space = Space(*np.array(ranges, float).T)
        step, self._most, self._tolerance = _RULES[self.size]
        self._step = step / finer
        self._grid = functools.lru_cache(maxsize=4096 // 16 ** (self.size - 1))(self._build)
        self._remembered = functools.lru_cache(maxsize=8)(self._moments)

    def _free(self, *us: Any) -> list[Any]:
        values, slopes = zip(*(within(u, *ends) for u, ends in zip(us, self.ranges)))
        *features, base = self.graph(*values)
        return [*features, base + sum(slopes)]

    @functools.cached_property
    def _at_nodes(self) -> Any:
        return program(self._free, self.size)

    @functools.cached_property
    def _climbing(self) -> Any:
        def graph(*args: Any) -> list[Any]:
            *features, base = stable(self._free(*args[: self.size]))
            height = base + sum(a * b for a, b in zip(args[self.size :], features))
            return [height, *gradients(height, args[: self.size])]

        return program(graph, self.size + self.count)

    def _peak(self, tilt: np.ndarray) -> Search | None:
        def height(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, *slopes = self._climbing(*u, *tilt)
            return (float(value) if value == value else -np.inf), np.array(slopes, float)

        reach = np.where(self.space.bounded, 600, np.inf)
        search = Search(height, np.zeros(self.size), -reach, reach, 300, 1e-6)
        search.barred[:] = True
        for _ in range(4):
            if not (search.is_finite and abs(search.value) < 1e100) or search.pinned.any():
                return None
            try:
                search.measure()
            except np.linalg.LinAlgError:
                return None
            if search.decrement < 1e-3:
                return search
            search.ascend()
        return None

    def _assemble(
        self, outputs: list[Any], count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = np.array([np.broadcast_to(output, count) for output in outputs], float)
        fails = ~(np.abs(values) < 1e100).all(axis=0)
        return np.where(fails, 0.0, values[:-1]), np.where(fails, -np.inf, values[-1]), fails

    def _laid(self, centre: np.ndarray, root: np.ndarray, reach: int, step: float) -> Grid:
        from scipy.ndimage import binary_dilation

        axis = np.arange(-reach, reach + step / 2, step)
        shape = (len(axis),) * self.size
        places = np.indices(shape).reshape(self.size, -1)
        nodes = centre[:, None] + root @ np.sinh(axis)[places]
        features, base, fails = self._assemble(self._at_nodes(*nodes), places.shape[1])
        base += np.log(step * np.diag(root)).sum() + np.log(np.cosh(axis))[places].sum(axis=0)
        coarse = 2.0**self.size * (places % 2 == 0).all(axis=0) - 1
        rim = ((places == 0) | (places == len(axis) - 1)).any(axis=0)
        probes = np.array([coarse, rim, binary_dilation(fails.reshape(shape)).ravel()])
        return Grid(centre, root, axis, features, base, probes)

    def _faults(self, grid: Grid, weights: np.ndarray) -> np.ndarray:
        return ~(
            np.abs(weights @ grid.probes.T) < (self._tolerance, _NEGLIGIBLE, 100 * _NEGLIGIBLE)
        )

    def _build(self, tilt: tuple[float, ...]) -> Grid | None:
        peak, reach, step = self._peak(np.array(tilt)), 5, self._step
        while peak and reach < 40 and (2 * reach / step) ** self.size < self._most:
            grid = self._laid(peak.x, peak.basis(), reach, step)
            faults = self._faults(grid, grid.weigh(np.array([tilt]))[1])[0]
            if not faults.any():
                return grid
            reach, step = (reach + reach // 2, step) if faults[1] else (reach, step / 2)
        return None

    def tables(
        self, tilts: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Grid, np.ndarray, np.ndarray]]:
        """Some rows of `tilts`, a grid that suits them, and what `Grid.weigh` gives."""
        pending = np.flatnonzero(np.isfinite(tilts).all(axis=1))
        for bits in _BITS:
            if not len(pending):
                return
            fractions, powers = np.frexp(tilts[pending])
            keys, owners = _distinct(np.ldexp(np.round(fractions * 2.0**bits), powers - bits))
            solved = np.zeros(len(pending), bool)
            for place, key in enumerate(keys):
                grid, members = self._grid(tuple(key)), np.flatnonzero(owners == place)
                if grid is None:
                    continue
                step = max(1, _VALUES_AT_ONCE // len(grid.base))
                for some in (members[at : at + step] for at in range(0, len(members), step)):
                    logs, weights = grid.weigh(tilts[pending[some]])
                    solved[some] = good = ~self._faults(grid, weights).any(axis=1)
                    if good.any():
                        yield pending[some][good], grid, logs[good], weights[good]
            pending = pending[~solved]

    def _moments(self, packed: bytes, order: int) -> list[np.ndarray]:
        tilts, owners = _distinct(np.frombuffer(packed).reshape(-1, self.count))
        found = [np.full((len(tilts), *(self.count,) * n), np.nan) for n in range(order + 1)]
        found[0][:] = np.inf
        with np.errstate(all="ignore"):
            for rows, grid, logs, weights in self.tables(tilts):
                found[0][rows], found[1][rows] = logs, weights @ grid.features.T
                for n in range(2, order + 1):
                    about = grid.features - found[1][rows, :, None]
                    for index in itertools.product(range(self.count), repeat=n):
                        products = weights * about[:, index].prod(axis=1)
                        found[n].T[index][rows] = products.sum(axis=1)
        return [values[owners] for values in found]

    def derivative(self, index: tuple[int, ...], *tilts: Any) -> np.ndarray:
        """Of the log integral, by up to three entries of λ: it is a central moment of S."""
        assert len(index) <= 3
        if all(isinstance(tilt, float) for tilt in tilts):
            rows, shape = np.array(tilts), tuple[int, ...]()
        else:
            rows, shape = _rows(tilts)
        moments = self._remembered(rows.tobytes(), max(len(index), 1))
        return moments[len(index)].T[index].reshape(shape)[()]

    def nodes(self, grid: Grid) -> np.ndarray:
        """By (dimension, node), in natural units."""
        places = np.indices((len(grid.axis),) * self.size).reshape(self.size, -1)
        return self.space.natural(grid.centre + np.sinh(grid.axis)[places].T @ grid.root.T).T

    def function(
        self, method: str, x: Any, tilts: Sequence[Any], given: Sequence[Any] = ()
    ) -> np.ndarray:
        """`cdf`, `ppf` or `mean` of v's first scalar; or `ppf` of the one after those `given`."""
        rows, shape = _rows([0.0 if x is None else x, *given, *tilts])
        distinct, owners = _distinct(rows[:, -self.count :])
        result = np.full(len(rows), np.nan)
        with np.errstate(all="ignore"):
            for solved, grid, _, weights in self.tables(distinct):
                local = np.full(len(distinct), -1)
                local[solved] = np.arange(len(solved))
                at = np.flatnonzero(local[owners] >= 0)
                if method == "mean":
                    result[at] = (weights @ np.nan_to_num(self.nodes(grid)[0]))[local[owners[at]]]
                else:
                    result[at] = self._look_up(
                        method, grid, weights, local[owners[at]], rows[at, : -self.count]
                    )
        return result.reshape(shape)

    def _scores(self, grid: Grid, values: np.ndarray) -> np.ndarray:
        """sinh(t) for the leading scalars of v. The root is triangular, so they suffice."""
        count = values.shape[1]
        space = Space(self.space.lower[:count], self.space.upper[:count])
        free = space.free(np.clip(values, space.lower, space.upper))
        return np.linalg.solve(grid.root[:count, :count], (free - grid.centre[:count]).T).T

    def _look_up(
        self, method: str, grid: Grid, weights: np.ndarray, owners: np.ndarray, args: np.ndarray
    ) -> np.ndarray:
        x, place, axis = args[:, 0], args.shape[1] - 1, grid.axis
        lower, upper = self.ranges[place]
        mirrored = math.isinf(lower) and math.isfinite(upper)  # the value falls as t rises
        profiles = weights.reshape(len(weights), *(len(axis),) * (place + 1), -1).sum(axis=-1)
        scores = self._scores(grid, args[:, 1:]) if place else np.empty((len(x), 0))
        if place:
            sections, ts = (
                np.empty((len(x), len(axis))),
                np.clip(np.arcsinh(scores), axis[0], axis[-1]),
            )
            for owner in np.unique(owners):
                logs = np.log(profiles[owner] + 1e-300)
                sections[owners == owner] = RegularGridInterpolator((axis,) * place, logs)(
                    ts[owners == owner]
                )
            profiles, owners = np.exp(sections), np.arange(len(x))
        below = np.cumsum(profiles, axis=1) - (profiles + profiles[:, :1]) / 2
        # Rows are laid end to end, so that one interpolation serves them all.
        below = below / below[:, -1:] + 2 * np.arange(len(below))[:, None]
        ts = axis + 100 * np.arange(len(below))[:, None]
        if method == "cdf":
            t = np.clip(np.arcsinh(self._scores(grid, args)[:, 0]), axis[0], axis[-1])
            chance = np.interp(t + 100 * owners, ts.ravel(), below.ravel()) - 2 * owners
            return 1 - chance if mirrored else chance
        t = (
            np.interp((1 - x if mirrored else x) + 2 * owners, below.ravel(), ts.ravel())
            - 100 * owners
        )
        free = (
            grid.centre[place]
            + np.column_stack([scores, np.sinh(t)]) @ grid.root[place, : place + 1]
        )
        return Space(np.array([lower]), np.array([upper])).natural(free[:, None])[:, 0]


class Counted(Tilted):
    """The same, summed over whole numbers."""

    def _free(self, *us: Any) -> list[Any]:
        return self.graph(*us)

    def _build(self, tilt: tuple[float, ...]) -> Grid | None:
        lower, upper = self.ranges[0]
        for power in range(6, 23):
            axis = np.arange(lower, min(upper, lower + 2**power) + 1)
            features, base, _ = self._assemble(self._at_nodes(axis), len(axis))
            probes = np.outer([0, axis[-1] < upper, 0], axis >= axis[-1] - len(axis) // 4)
            grid = Grid(np.zeros(1), np.eye(1), axis, features, base, probes)
            if not self._faults(grid, grid.weigh(np.array([tilt]))[1]).any():
                return grid
        return None

    def nodes(self, grid: Grid) -> np.ndarray:
        return grid.axis[None]

    def _look_up(
        self, method: str, grid: Grid, weights: np.ndarray, owners: np.ndarray, args: np.ndarray
    ) -> np.ndarray:
        x, totals, count = args[:, 0], np.cumsum(weights, axis=1), len(grid.axis)
        if method == "cdf":
            places = np.searchsorted(grid.axis, x, side="right") - 1
            return np.where(places < 0, 0.0, totals[owners, places])
        laid = (totals + 2 * np.arange(len(totals))[:, None]).ravel()
        places = np.searchsorted(laid, x - 1e-12 + 2 * owners) - count * owners
        return grid.axis[np.clip(places, 0, count - 1)]
