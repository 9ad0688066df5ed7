"""The emitted joint model as a function of one unconstrained vector, and the peaks of that."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from bayes_ladder.errors import FitError
from bayes_ladder.internals.pymc import compile_graph, initial_point_fn, stabilised
from bayes_ladder.model.tensors import QUICK
from bayes_ladder.numerics.optimise import Search
from bayes_ladder.numerics.programs import GRAPH_LOCK, gradients
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.numerics.space import FAR
from bayes_ladder.stairs.emitted import Emitted

#: The most values whose curvature is held as a dense matrix.
MAX_CURVED = 1_500
_LOGGERS = ("pymc", "pymc.smc.sampling", "pymc.variational.inference")


@contextlib.contextmanager
def inside_pymc() -> Iterator[None]:
    """Hold the graph lock, and drop this thread's log lines from PyMC meanwhile."""
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with GRAPH_LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Numba will use object mode")
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(keep)
        try:
            yield
        finally:
            for name in _LOGGERS:
                logging.getLogger(name).removeFilter(keep)


@dataclass(frozen=True, eq=False)
class Peak:
    """A local maximum. `root` is the Cholesky factor of the inverse curvature there."""

    x: np.ndarray
    height: float
    root: np.ndarray

    @property
    def log_mass(self) -> float:
        """By Laplace's method, up to a constant."""
        return self.height + float(np.log(np.diag(self.root)).sum())

    def distances(self, xs: np.ndarray) -> np.ndarray:
        """Squared, in standard deviations."""
        from scipy.linalg import solve_triangular

        return np.square(solve_triangular(self.root, (xs - self.x).T, lower=True)).sum(axis=0)


class Surface:
    """`guess` is a plausible whole vector in natural units, with NaN where nothing is known."""

    def __init__(self, emitted: Emitted, guess: np.ndarray) -> None:
        self.model = model = emitted.model
        self._known = emitted.values(guess)
        self._flat_rvs = list(filter(emitted.is_flat, model.free_RVs))
        with inside_pymc():
            point = self._points(self._known, "support_point")(0)
            self._shapes = {value.name: point[value.name].shape for value in model.value_vars}
            self.start = self._flat(point)
            self.size = len(self.start)
            self._function = self._compiled(emitted.vector())
        sizes = [point[value.name].size for value in model.value_vars]
        rvs = [model.values_to_rvs[value] for value in model.value_vars]
        self._is_known = np.repeat([rv in self._known for rv in rvs], sizes)
        self._is_flat = np.repeat([rv in self._flat_rvs for rv in rvs], sizes)
        supports = emitted.bound.spec.supports
        real = {rv for name, rv in emitted.free.items() if supports[name] == REAL}
        self._is_bounded = np.repeat([rv not in real for rv in rvs], sizes)

    def _points(self, given: dict[Any, Any], strategy: str) -> Any:
        with pytensor.config.change_flags(**QUICK):
            return initial_point_fn(
                model=self.model, overrides=given, default_strategy=strategy, jitter_rvs=set()
            )

    def _flat(self, point: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(point[name]) for name in self._shapes]).astype(float)

    def named(self, xs: Any) -> dict[str, Any]:
        """Each of the model's value variables, from one vector or from a row for each."""
        found, start = {}, 0
        for name, shape in self._shapes.items():
            end = start + int(np.prod(shape))
            found[name] = xs[..., start:end].reshape((-1,) * (xs.ndim - 1) + shape)
            start = end
        return found

    def _compiled(self, vector: Any) -> Any:
        x = pt.tensor(shape=(self.size,), dtype="float64")
        (natural,) = self.model.replace_rvs_by_values([vector])
        parts = self.named(x)
        density, natural = graph_replace(
            [self.model.logp(), natural],
            {value: parts[value.name] for value in self.model.value_vars},
            strict=False,
        )
        density = stabilised(density)
        return compile_graph([x], [density, *gradients(density, [x]), natural], trust_input=True)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, _ = self._function(np.ascontiguousarray(x))
        return (float(value) if value == value else -np.inf), gradient

    def many(self, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density of each vector, and the vector in natural units."""
        heights, vectors = zip(*(self._function(x.copy())[::2] for x in xs))
        return np.array(heights), np.array(vectors)

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A variable with a flat prior stays where it starts."""
        flat = {rv: self._known.get(rv, "support_point") for rv in self._flat_rvs}
        with inside_pymc():
            draw = self._points(flat, "prior")
            return np.array(
                [self._flat(draw(int(seed))) for seed in rng.integers(2**30, size=count)]
            )

    def units(self, draws: np.ndarray) -> np.ndarray:
        """A first idea of each coordinate's scale, from draws of the prior."""
        spread = np.subtract(*np.nanquantile(draws, [0.84, 0.16], axis=0)) / 2
        spread = np.where(self._is_bounded, np.minimum(spread, 1.0), spread)
        return np.where((spread > 0) & np.isfinite(spread), spread, 1.0)

    def _search(self, x: np.ndarray, units: np.ndarray, free: np.ndarray) -> Search | None:
        def restricted(part: np.ndarray) -> tuple[float, np.ndarray]:
            whole = x.copy()
            whole[free] = part
            value, gradient = self(whole)
            return value, gradient[free]

        reach = np.where(self._is_bounded[free], FAR, np.inf)
        search = Search(restricted, x[free], -reach, reach, 400, 1e-9)
        if not search.is_finite:
            return None
        search.barred[:] = True  # a funnel's neck rises for ever, and holds no mass
        search.covariance = np.diag(units[free] ** 2)
        for turn in range(5):
            escape = search.measure(central=turn > 0)
            if search.converged and turn:
                if escape is None:
                    return search
                if not any(search.move(search.x + step * escape) for step in (1, -1, 0.1, -0.1)):
                    break
            search.ascend()
            if search.pinned.any() or search.steps_left <= 0:
                break
        return None

    def climb(self, x: np.ndarray, units: np.ndarray) -> Peak | None:
        """The peak above `x`, or None if the way up leads to none."""
        try:
            search = self._search(x, units, np.ones(self.size, bool))
        except np.linalg.LinAlgError:  # the curvature overflowed, far down a funnel
            return None
        if search is None:
            return None
        peak = Peak(search.x, search.value, search.basis())
        # Half a standard deviation out, a normal falls by 1/8. A corner or a ridge does not.
        drops = [
            search.value - (self(peak.x + step)[0] + self(peak.x - step)[0]) / 2
            for step in peak.root.T / 2
        ]
        return peak if min(drops) > 0.05 and max(drops) < 1e3 else None

    def peaks(self, rng: np.random.Generator) -> list[Peak]:
        """Those found from the guess and from draws of the prior, the heaviest first."""
        draws = self.prior_draws(40, rng)
        units, start = self.units(draws), self.start.copy()
        with np.errstate(all="ignore"):
            # The groups settle first, or their spread would collapse on them.
            loose = ~self._is_known
            if 0 < loose.sum() < self.size and (settled := self._search(start, units, loose)):
                start[loose] = settled.x
            found = list(filter(None, [self.climb(start, units)]))
            if found:
                units = np.linalg.norm(found[0].root, axis=1)
            # With no prior to draw from, look about the first peak at many distances.
            reach = np.geomspace(3, 300, len(draws))[rng.permutation(len(draws)), None] * units
            around = (found[0].x if found else start) + reach * rng.standard_normal(draws.shape)
            starts = np.where(self._is_flat, around, draws)
            for x in starts[: max(2, 600 // self.size)]:
                peak = self.climb(x, units)
                if peak and all(other.distances(peak.x[None])[0] > 0.25 for other in found):
                    found.append(peak)
        if not found and not np.isfinite(self(start)[0]):
            raise FitError(
                "The posterior density is not finite where the search starts. Look for a log, "
                "square root or division that fails at typical values."
            )
        # Of mirror images, the first found stays first in any units.
        return sorted(found, key=lambda peak: -round(peak.log_mass - found[0].log_mass, 1))
