"""Run scalar PyTensor graphs over NumPy arrays.

A graph over scalars is a list of ufunc calls, so it works unchanged on rows, on quadrature nodes
and on batches of η. Nothing is compiled, which spares each new model several seconds.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayes_ladder.internals.pytensor import op_name
from bayes_ladder.numerics.steps import GRAPH_LOCK, Step, step_for, whole_graph

__all__ = [
    "GRAPH_LOCK",
    "Program",
    "elementwise",
    "gradients",
    "is_elementwise",
    "whole_powers_as_products",
]


class _NotScalars(Exception):
    """The graph has a node that cannot be taken scalar by scalar."""


class _Tape:
    """Steps over numbered slots: the inputs, then constants and results. No step is repeated."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.memory: list[Any] = [None] * len(inputs)
        self.steps: list[tuple[Step, tuple[int, ...], int]] = []
        self._slots = {variable: place for place, variable in enumerate(inputs)}
        self._known: dict[Any, int] = {}

    def _slot(self, key: Any, value: Any = None) -> int:
        if key not in self._known:
            self._known[key] = len(self.memory)
            self.memory.append(value)
        return self._known[key]

    def step(self, key: Any, function: Step, places: tuple[int, ...]) -> int:
        if (key, places) not in self._known:
            self.steps.append((function, places, self._slot((key, places))))
        return self._known[key, places]

    def find(self, variable: Any, dtype: str) -> int:
        """The slot of a variable's value in a dtype."""
        if variable in self._slots:
            place = self._slots[variable]
            if variable.dtype == dtype:
                return place
            return self.step(dtype, lambda x: np.asarray(x, dtype)[()], (place,))
        if not hasattr(variable, "data"):  # a shared variable, whose value may change
            raise _NotScalars
        data = np.asarray(variable.data).astype(dtype)
        key = (dtype, data.shape, data.tobytes())
        return self._slot(key, tuple(data) if data.ndim else data[()])

    def add(self, node: Any) -> None:
        if (found := step_for(node)) is None:
            raise _NotScalars
        function, dtypes = found
        key = (node.op, *(output.dtype for output in node.outputs))
        place = self.step(key, function, tuple(map(self.find, node.inputs, dtypes)))
        if len(node.outputs) == 1:
            self._slots[node.outputs[0]] = place
            return
        for at, output in enumerate(node.outputs):
            self._slots[output] = self.step(at, operator.itemgetter(at), (place,))


def _recorded(inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[_Tape, list[int]]:
    """A tape for the graph, and the slots of its outputs, which are floats unless boolean."""
    from pytensor.graph.traversal import toposort

    tape = _Tape(inputs)
    try:
        for node in toposort(outputs, blockers=inputs):
            tape.add(node)
        return tape, [tape.find(x, "bool" if x.dtype == "bool" else "float64") for x in outputs]
    except _NotScalars:
        tape = _Tape(inputs)
    whole = tape.step("whole", whole_graph(inputs, outputs), tuple(range(len(inputs))))
    return tape, [tape.step(at, operator.itemgetter(at), (whole,)) for at in range(len(outputs))]


class Program:
    """A function of arrays that broadcast together. Outputs may be smaller than that shape."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        tape, self._outputs = _recorded(inputs, outputs)
        self._memory, steps = tape.memory, tape.steps
        last_use = {place: step for step, (_, places, _) in enumerate(steps) for place in places}
        self._steps = [
            (*step, tuple(p for p in step[1] if last_use[p] == at and p not in self._outputs))
            for at, step in enumerate(steps)
        ]

    def __call__(self, *args: Any) -> list[Any]:
        memory = self._memory.copy()
        memory[: len(args)] = args
        fetch = memory.__getitem__
        for function, places, target, finished in self._steps:
            memory[target] = function(*map(fetch, places))
            if finished:
                for place in finished:
                    memory[place] = None
        return [memory[place] for place in self._outputs]


def gradients(cost: Any, inputs: Sequence[Any]) -> list[Any]:
    import pytensor

    return pytensor.grad(
        cost, list(inputs), disconnected_inputs="ignore", return_disconnected="zero"
    )


def whole_powers_as_products(graph: Any) -> Any:
    """Derivatives of x ** 2 reach 0 × x ** −1, which is NaN at 0; those of x * x do not."""
    import pytensor.tensor as pt
    from pytensor.graph.rewriting.basic import in2out, node_rewriter
    from pytensor.graph.rewriting.utils import rewrite_graph

    @node_rewriter([pt.pow])
    def multiply(fgraph: Any, node: Any) -> list[Any] | None:
        base, exponent = node.inputs
        values = np.unique(getattr(exponent, "data", ()))
        if len(values) != 1 or values[0] not in (2, 3, 4) or base.type != node.outputs[0].type:
            return None
        return [pt.mul(*[base] * int(values[0]))]

    return rewrite_graph(graph, include=(), custom_rewrite=in2out(multiply))


@functools.lru_cache(maxsize=256)
def is_elementwise(fn: Callable[..., Any], count: int) -> bool:
    """Whether a PyTensor function treats each position of its arguments alone."""
    import pytensor.tensor as pt
    from pytensor.graph.traversal import toposort

    def ops(inputs: list[Any]) -> set[str]:
        return {op_name(node.op) for node in toposort([fn(*inputs)])}

    with GRAPH_LOCK:
        try:
            on_vectors = ops([pt.dvector() for _ in range(count)])
            on_scalars = ops([pt.dscalar() for _ in range(count)])
        except Exception:  # whatever the function raises, it needs other shapes
            return False
    return on_vectors <= {"Elemwise", "DimShuffle"} and on_scalars <= {"Elemwise"}


@functools.lru_cache(maxsize=256)
def elementwise(fn: Callable[..., Any], count: int) -> Program:
    import pytensor.tensor as pt

    with GRAPH_LOCK:
        inputs = [pt.dscalar() for _ in range(count)]
        return Program(inputs, [pt.cast(fn(*inputs), "float64")])
