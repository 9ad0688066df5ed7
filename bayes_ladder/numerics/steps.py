"""One node of a scalar PyTensor graph as a function of arrays.

NumPy runs a node only if it is known to give what PyTensor would for those dtypes. Any other node,
such as a cast to integers or arithmetic in float32, is run by PyTensor's own implementation.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayes_ladder.internals.pytensor import numpy_function, op_name, performer

Step = Callable[..., Any]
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


def _checked(value: Any, *conditions: Any) -> Any:
    """PyMC's check on parameters: an impossible value has no density."""
    return _where(functools.reduce(_both, conditions), value, np.float64(-np.inf))


# Operators are several times quicker than ufuncs on scalars.
_COMPARISONS: dict[str, Step] = {
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}
_ON_FLOATS: dict[str, Step] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Sub": operator.sub,
    "TrueDiv": operator.truediv,
    "Neg": operator.neg,
    "Pow": operator.pow,
    "Cast": lambda x: x,
    # Unlike np.clip, this lets the lower bound win where the two cross.
    "Clip": lambda x, lower, upper: _where(x < lower, lower, _where(x > upper, upper, x)),
    "Softplus": _softplus,
    "Log1mexp": lambda x: np.where(x < -0.69, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}
_ON_BOOLEANS: dict[str, Step] = {
    "Mul": _both,
    "AND": _both,
    "OR": np.logical_or,
    "Invert": np.logical_not,
}
_VARIADIC = ("Add", "Mul", "Maximum", "Minimum", "AND", "OR")
# These pass one of their arguments on, whatever its dtype. The number is the first that they may.
_CHOICES: dict[str, tuple[Step, int]] = {
    "Switch": (_where, 1),
    "Second": (lambda like, value: value, 1),
    "Identity": (lambda x: x, 0),
}


def step_for(node: Any) -> tuple[Step, list[str]] | None:
    """A function, and the dtypes that it takes; None if the node is not taken scalar by scalar.

    A node with several outputs gives a list.
    """
    dtypes = [x.dtype for x in node.inputs]
    if op_name(node.op) != "Elemwise":
        check = _check(node)
        return None if check is None else (check, dtypes)
    if any(x.ndim for x in node.inputs):
        return None
    return _known(node) or (performer(node), dtypes)


def _check(node: Any) -> Step | None:
    """The parts of PyMC's checks, in which a tuple stands for a vector of conditions."""
    first = node.inputs[0] if node.inputs else None
    match op_name(node.op):
        case "MakeVector" if node.outputs[0].dtype == "bool":
            return lambda *conditions: conditions
        case "All" if first is not None and first.dtype == "bool" and first.ndim < 2:
            return (lambda parts: functools.reduce(_both, parts)) if first.ndim else lambda x: x
        case "ScalarFromTensor" | "TensorFromScalar":
            return lambda x: x
        case "CheckParameterValue":
            return _checked
    return None


def _known(node: Any) -> tuple[Step, list[str]] | None:
    """NumPy's function for an elementwise node and its dtypes, if it agrees with PyTensor's."""
    op, dtypes = node.op.scalar_op, [x.dtype for x in node.inputs]
    if hasattr(op, "on_arrays"):
        return op.on_arrays, ["float64"] * len(dtypes)
    is_own = type(op).__module__.startswith("pytensor.")
    if not is_own or len(node.outputs) > 1 or any("complex" in dtype for dtype in dtypes):
        return None
    name, result = op_name(op), node.outputs[0].dtype
    if name in _COMPARISONS:
        # A Python float would be compared with a float32 in single precision.
        return _COMPARISONS[name], ["float64"] * 2 if "float64" in dtypes else dtypes
    if name in _CHOICES:
        function, first = _CHOICES[name]
        return function, dtypes[:first] + [result] * (len(dtypes) - first)
    if result == "float64":
        found = _ON_FLOATS.get(name) or numpy_function(op, len(dtypes))
    else:
        found = _ON_BOOLEANS.get(name) if {result, *dtypes} == {"bool"} else None
    if found is None:
        return None
    return _chained(found, len(dtypes)) if name in _VARIADIC else found, [result] * len(dtypes)


def _chained(function: Step, count: int) -> Step:
    return function if count == 2 else lambda *args: functools.reduce(function, args)


def whole_graph(inputs: Sequence[Any], outputs: Sequence[Any]) -> Step:
    """PyTensor's function of the graph, called at each position. It gives a list."""
    import pytensor

    function = pytensor.function(
        list(inputs), list(outputs), mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def run(*args: Any) -> list[Any]:
        spread = np.broadcast(*args)
        with GRAPH_LOCK:  # a compiled function keeps its arguments in itself
            found = np.array([function(*position) for position in spread], float)
        return list(found.T.reshape(len(outputs), *spread.shape))

    return run
