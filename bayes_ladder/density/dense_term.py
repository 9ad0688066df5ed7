"""A term of the joint density that cannot be taken row by row, such as a neural network's.

Every latent variable in it is taken to interact with every other.
"""

import functools
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph

from bayes_ladder.errors import FitError
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.internals.pymc import impossible_as_minus_infinity
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.tensors import QUICK, Tensors, log_density, unpack
from bayes_ladder.numerics.programs import GRAPH_LOCK, gradients
from bayes_ladder.solvers.solver import Solver
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable, variables_in

MAX_INTERACTING = 2_000


class DenseTerm:
    def __init__(
        self, used: Distribution, value: Expr, frame: Frame, bound: Bound,
        natural: dict[Any, Expr], latent: set[Element],
    ) -> None:  # fmt: skip
        layout, reached = bound.layout, variables_in(value, *used.args)
        for variable in reached:  # a variable's coordinates may be measured from its parents
            reached += [v for v in variables_in(*variable.parents) if v not in reached]
        places = [layout.positions(part) for part in layout.elements(*reached) if part in latent]
        self.positions = np.concatenate([np.empty(0, int), *places])
        if len(self.positions) > MAX_INTERACTING:
            raise FitError(
                f"apply() ties {len(self.positions):,} values together, and the limit is "
                f"{MAX_INTERACTING:,}. Keep group effects outside apply(), or sample on stair 5."
            )
        self.work = 1e6 + 300.0 * frame.size * len(self.positions)
        self._batch = max(1, 200_000 // max(frame.size, 1))
        with GRAPH_LOCK:
            self._vector = pt.tensor(shape=(layout.size,), dtype="float64")
            raw, vector = unpack(layout, self._vector), self._vector
            for part in layout.elements(*reached):
                if natural.get(part, part) != part:
                    moved = Tensors(bound.level_frame(part.by), raw, part.by)(natural[part])
                    vector = vector[layout.positions(part)].set(moved)
            is_prior = isinstance(value, Variable)
            tensors = Tensors(frame, unpack(layout, vector), getattr(value, "by", None))
            axes = len(value.lengths) if isinstance(value, Variable) else 0
            rows = log_density(used, tensors(value, axes), lambda expr: tensors(expr, axes))
            if frame.frequency is not None and not is_prior:
                rows = rows * frame.frequency
            self._density = rewrite_graph(
                rows.sum(),
                ("canonicalize", "stabilize"),
                impossible_as_minus_infinity(),
            )

    @functools.cached_property
    def _functions(self) -> list[Any]:
        with GRAPH_LOCK:
            x = self._vector
            (slope,) = gradients(self._density, [x])
            seed = pt.tensor(shape=x.type.shape, dtype="float64")
            seeds, weights = (
                pt.tensor(shape=(None, *x.type.shape), dtype="float64") for _ in range(2)
            )
            bends = vectorize_graph(gradients((slope * seed).sum(), [x])[0], {seed: seeds})
            graphs = [([x], [self._density]), ([x], [self._density, slope]), ([x, seeds], bends)]
            graphs.append(([x, seeds, weights], gradients((bends * weights).sum(), [x])[0]))
        return [functools.cache(functools.partial(_compile, *graph)) for graph in graphs]

    def evaluate(self, vector: np.ndarray, order: int) -> tuple[float, Any]:
        value, *slope = self._functions[min(order, 1)]()(vector)
        return float(value), (vector.copy(), *slope)

    def add_gradient(self, state: Any, out: np.ndarray, latent_only: bool) -> None:
        out += state[1]

    def couplings(self, index: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        rows, columns = np.tril_indices(len(self.positions), -1)
        return [(index[self.positions[rows]], index[self.positions[columns]])]

    def attach(self, pattern: Solver, index: np.ndarray) -> None:
        self._places = pattern.places(index[self.positions][:, None], index[self.positions])

    def _batches(self, size: int) -> Any:
        for start in range(0, len(self.positions), self._batch):
            rows = slice(start, start + self._batch)
            yield rows, (self.positions[rows, None] == np.arange(size)) * 1.0

    def add_hessian(self, state: Any, out: np.ndarray) -> None:
        for rows, seeds in self._batches(len(state[0])):
            np.add.at(
                out,
                self._places[rows],
                self._functions[2]()(state[0], seeds)[:, self.positions] / 2,
            )

    def add_hessian_times(self, state: Any, direction: np.ndarray, out: np.ndarray) -> None:
        out += self._functions[2]()(state[0], direction[None])[0]

    def add_third(self, state: Any, covariance: np.ndarray, out: np.ndarray) -> None:
        for rows, seeds in self._batches(len(out)):
            weights = np.zeros(seeds.shape)
            weights[:, self.positions] = covariance[self._places[rows]]
            out += self._functions[3]()(state[0], seeds, weights)


def _compile(inputs: list[Any], outputs: Any) -> Any:
    with GRAPH_LOCK:
        return pytensor.function(inputs, outputs, on_unused_input="ignore", **QUICK)
