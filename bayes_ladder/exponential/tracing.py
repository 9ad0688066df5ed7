"""Turn a function written with NumPy or PyTensor into scalar graphs, to differentiate it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from bayes_ladder.errors import SpecError
from bayes_ladder.internals.pytensor import constant_index
from bayes_ladder.numerics.programs import GRAPH_LOCK, Program

_RENAMED: dict[str, Any] = {
    "multiply": pt.mul, "subtract": pt.sub, "divide": pt.true_div, "negative": pt.neg,
    "absolute": pt.abs, "positive": lambda x: x, "less": pt.lt, "less_equal": pt.le,
    "greater": pt.gt, "greater_equal": pt.ge, "equal": pt.eq, "not_equal": pt.neq,
    "log_expit": lambda x: -pt.softplus(-x), "expit": pt.sigmoid, "loggamma": pt.gammaln,
    "logit": lambda p: pt.log(p) - pt.log1p(-p), "matmul": pt.dot,
    "logaddexp": lambda a, b: a + pt.softplus(b - a),
    "betaln": lambda a, b: pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b),
}  # fmt: skip


class _LikeAnArray(NDArrayOperatorsMixin):
    """Answers NumPy's and SciPy's functions with PyTensor's."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "reduce":
            return functools.reduce(ufunc, args[0])
        return self.__array_function__(ufunc, (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        same = _RENAMED.get(function.__name__) or getattr(pt, function.__name__)
        return _LikeAnArray(same(*map(_tensor, args), **kwargs))

    def __len__(self) -> int:
        return int(self.tensor.type.shape[0])

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return _LikeAnArray(self.tensor[index])

    def sum(self) -> Any:
        return _LikeAnArray(self.tensor.sum())


def _tensor(value: Any) -> Any:
    if isinstance(value, _LikeAnArray):
        return value.tensor
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return pt.stack([_tensor(item) for item in value])
    return pt.constant(value, dtype="float64") if np.isscalar(value) else value


def _boxed(items: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _scalars(variable: Any, known: dict[Any, np.ndarray]) -> np.ndarray:
    """An array of scalar graphs with the value of a graph over small arrays."""
    if variable in known:
        return known[variable]
    if isinstance(variable, Constant):
        data = np.asarray(variable.data)
        return _boxed([pt.constant(item) for item in data.flat], data.shape)
    op, inputs = variable.owner.op, variable.owner.inputs
    kind = type(op).__name__
    if kind == "Subtensor":
        found = _scalars(inputs[0], known)[(*constant_index(op, inputs), ...)]
    elif kind == "Join":
        found = np.concatenate([_scalars(x, known) for x in inputs if x.ndim])
    else:
        args = [_scalars(x, known) for x in inputs]
        if isinstance(op, Elemwise):
            args = list(np.broadcast_arrays(*args))
            found = _boxed([op(*items) for items in zip(*(a.flat for a in args))], args[0].shape)
        elif isinstance(op, DimShuffle):
            found = args[0].reshape([1 if a == "x" else args[0].shape[a] for a in op.new_order])
        elif isinstance(op, CAReduce) and not variable.ndim:
            found = _boxed([functools.reduce(Elemwise(op.scalar_op), args[0].flat)], ())
        elif kind == "LogSumExp" and not variable.ndim:
            found = _boxed([functools.reduce(_RENAMED["logaddexp"], args[0].flat)], ())
        elif kind == "Dot":
            found = args[0] @ args[1]
        elif kind == "MakeVector":
            found = np.stack(args)
        elif kind in ("SpecifyShape", "ViewOp"):
            found = args[0]
        else:
            raise TypeError(f"{op} is not arithmetic, indexing or a sum")
    known[variable] = found
    return found


class Traced:
    """`lengths` has None for each scalar argument. Calls take every scalar in turn, as tensors of
    any shape, and give a list."""

    def __init__(
        self, role: str, function: Callable[..., Any], lengths: Sequence[int | None]
    ) -> None:
        if not callable(function):
            raise SpecError(f"`{role}` must be a function, not {function!r}.")
        failures = []
        with GRAPH_LOCK:
            wholes = [pt.tensor(shape=() if n is None else (n,), dtype="float64") for n in lengths]
            known = {
                x: _boxed([pt.dscalar() for _ in range(n or 1)], x.type.shape)
                for x, n in zip(wholes, lengths)
            }
            self.inputs = [item for x in wholes for item in known[x].flat]
            for args in (map(_LikeAnArray, wholes), wholes):
                try:
                    found = _scalars(_tensor(function(*args)), known)
                except Exception as error:  # whatever the function raises, it needs the other kind
                    failures.append(f"{type(error).__name__}: {str(error)[:150]}")
                else:
                    self.is_vector = found.ndim > 0
                    self.outputs = [item.astype("float64") for item in found.flat]
                    return
        raise SpecError(
            f"`{role}` failed both as NumPy ({failures[0]}) and as PyTensor ({failures[1]}). Write "
            "it with NumPy's and scipy.special's elementwise functions, or with pytensor.tensor "
            "alone; use `where` in place of `if`."
        )

    def __call__(self, *args: Any) -> list[Any]:
        tensors = [pt.as_tensor(arg).astype("float64") for arg in args]
        return list(vectorize_graph(self.outputs, dict(zip(self.inputs, tensors, strict=True))))


def stable(outputs: list[Any]) -> list[Any]:
    """The same values, in forms that do not overflow: log(1 + exp(x)) becomes a softplus."""
    return list(rewrite_graph(outputs, ("canonicalize", "stabilize"), clone=False))


def program(graph: Callable[..., list[Any]], count: int) -> Program:
    """A function of `count` scalars, run on arrays."""
    with GRAPH_LOCK:
        inputs = [pt.dscalar() for _ in range(count)]
        return Program(inputs, stable(graph(*inputs)))
