"""Run scalar PyTensor graphs over NumPy arrays.

A graph over scalars is a list of ufunc calls, so it works unchanged on rows, on quadrature nodes
and on batches of η. Nothing is compiled, which spares each new model several seconds.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# PyTensor switches global flags while it builds and rewrites graphs.
GRAPH_LOCK = threading.RLock()


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _where(condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(condition, np.ndarray):
        return yes if condition else no
    return np.where(condition, yes, no)


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.logical_and(first, second)
    return first and second


def _chained(function: Callable[[Any, Any], Any], count: int) -> Callable[..., Any]:
    return function if count == 2 else lambda *args: functools.reduce(function, args)


# Operators are several times quicker than ufuncs on scalars.
_VARIADIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "AND": _both,
    "OR": np.logical_or,
}
_DIRECT: dict[str, Callable[..., Any]] = {
    "Sub": operator.sub,
    "TrueDiv": operator.truediv,
    "Neg": operator.neg,
    "Pow": operator.pow,
    "GT": operator.gt,
    "GE": operator.ge,
    "LT": operator.lt,
    "LE": operator.le,
    "EQ": operator.eq,
    "Invert": np.logical_not,
    "Switch": _where,
    "Second": lambda like, value: value,
    "Identity": lambda x: x,
    "Cast": lambda x: x * 1.0,
    "Clip": np.clip,
    "Softplus": _softplus,
    "Log1mexp": lambda x: np.where(x < -0.69, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    # PyMC's checks on parameters: an impossible value has no density.
    "MakeVector": lambda *conditions: conditions,
    "All": lambda parts: functools.reduce(_both, parts) if isinstance(parts, tuple) else parts,
    "ScalarFromTensor": lambda x: x,
    "CheckParameterValue": lambda value, ok: _where(ok, value, np.float64(-np.inf)),
}


def _function(node: Any) -> Callable[..., Any]:
    op = getattr(node.op, "scalar_op", node.op) if type(node.op).__name__ == "Elemwise" else node.op
    name = type(op).__name__
    if name in _VARIADIC:
        function = _chained(_VARIADIC[name], len(node.inputs))
    elif name in _DIRECT:
        function = _DIRECT[name]
    elif getattr(op, "nfunc_spec", None):
        import scipy.special

        path = op.nfunc_spec[0]
        function = getattr(scipy.special if "scipy" in path else np, path.rsplit(".")[-1])
    elif hasattr(op, "on_arrays"):
        function = op.on_arrays
    else:
        function = np.vectorize(op.impl, otypes=[float])
    if name in ("Add", "Sub", "Neg") and any(x.dtype == "bool" for x in node.inputs):
        return lambda *args: function(*(arg * 1.0 for arg in args))
    return function


class Program:
    """A function of arrays that broadcast together. Outputs may be smaller than that shape."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        from pytensor.graph.traversal import toposort

        slots = {variable: place for place, variable in enumerate(inputs)}
        self._memory: list[Any] = [None] * len(inputs)
        known: dict[Any, int] = {}

        def slot(key: Any, value: Any = None) -> int:
            if key not in known:
                known[key] = len(self._memory)
                self._memory.append(value)
            return known[key]

        def find(variable: Any) -> int:
            if variable in slots:
                return slots[variable]
            data = np.asarray(variable.data)
            value = (data if data.dtype == bool else data.astype(float))[()]
            return slot(repr(value), tuple(value) if data.ndim else value)

        steps = []
        for node in toposort(outputs, blockers=inputs):
            key = (node.op, tuple(map(find, node.inputs)))
            if key not in known:
                steps.append((_function(node), key[1], slot(key)))
            slots[node.outputs[0]] = known[key]
        self._outputs = [find(variable) for variable in outputs]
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
        return {type(node.op).__name__ for node in toposort([fn(*inputs)])}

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
        return Program(inputs, [fn(*inputs)])
