"""Read PyTensor graphs as `Cells`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_ladder.bridge.cells import (
    ONE,
    Cells,
    Unreadable,
    added,
    is_positive,
    known,
    multiplied,
    positions_in,
)
from bayes_ladder.expressions.tree import Expr, apply, call
from bayes_ladder.families.pymc_ops import reciprocal
from bayes_ladder.internals.pytensor import is_constant, op_name, run_node

#: A sum is written out term by term.
MOST_TERMS = 1000


def _sign(x: Expr) -> Expr:
    """PyMC multiplies by a sign to keep an impossible precision or deviation impossible."""
    if not is_positive(x):
        raise Unreadable(f"uses the sign of {x}, which may be negative")
    return ONE


_SAME_NAME = ("Sub", "Neg", "Pow", "Exp", "Log", "Tanh", "Sqrt", "Log1p", "Expm1", "Sin", "Cos")
_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(call, name.lower()) for name in (*_SAME_NAME, "Softplus")},
    "Add": lambda *terms: added(terms),
    "Mul": lambda *factors: multiplied(factors),
    "TrueDiv": functools.partial(call, "div"),
    "Sigmoid": functools.partial(call, "invlogit"),
    "Reciprocal": reciprocal,
    "Sqr": lambda x: x**2,
    "Abs": lambda x: x if is_positive(x) else call("abs", x),
    "Sign": _sign,
    "Erf": functools.partial(apply, pt.erf),
    "Erfc": functools.partial(apply, pt.erfc),
    "Maximum": functools.partial(apply, pt.maximum),
    "Minimum": functools.partial(apply, pt.minimum),
    "Clip": lambda x, lower, upper: apply(pt.minimum, apply(pt.maximum, x, lower), upper),
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
}
# These move the cells of their first input, and those below join the cells of several.
_MOVES = (
    "DimShuffle", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "Alloc",
    "SpecifyShape", "Repeat", "JoinDims", "SplitDims",
)  # fmt: skip
_JOINS = ("Join", "MakeVector")
_WRITES = ("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
_COPIES = ("ViewOp", "DeepCopyOp", "TypeCastingOp", "Assert", "CheckAndRaise")
_SHAPES = ("Shape", "Shape_i")


class Graphs:
    """`named` gives the cells of a variable that the model names, or None to look inside it."""

    def __init__(self, random: set[Any], named: Callable[[Any], Cells | None]) -> None:
        self.random, self.named = random, named
        self._cells: dict[Any, Cells] = {}
        self._values: dict[Any, Any] = {}
        self._is_known: dict[Any, bool] = {}

    def cells(self, tensor: Any) -> Cells:
        if tensor not in self._cells:
            self._cells[tensor] = self.named(tensor) or self.inside(tensor)
        return self._cells[tensor]

    def assume(self, tensor: Any, value: np.ndarray) -> None:
        self._values[tensor], self._is_known[tensor] = value, True

    def is_known(self, tensor: Any) -> bool:
        if tensor not in self._is_known:
            node = tensor.owner
            self._is_known[tensor] = tensor not in self.random and (
                node is None or op_name(node.op) in _SHAPES or all(map(self.is_known, node.inputs))
            )
        return self._is_known[tensor]

    def value(self, tensor: Any) -> Any:
        if not self.is_known(tensor):
            raise Unreadable("has an index, a size or a condition that is random")
        if tensor not in self._values:
            self._values[tensor] = self._computed(tensor)
        return self._values[tensor]

    def _computed(self, tensor: Any) -> Any:
        node = tensor.owner
        if node is None:
            if is_constant(tensor):
                return tensor.data
            if isinstance(tensor.type, pt.TensorType) and hasattr(tensor, "get_value"):
                return tensor.get_value()
            raise Unreadable("uses a random or symbolic input that is no variable of the model")
        if op_name(node.op) in _SHAPES and not self.is_known(node.inputs[0]):
            values = [np.empty(self.cells(node.inputs[0]).shape, node.inputs[0].dtype)]
        else:
            values = [self.value(x) for x in node.inputs]
        return run_node(node, values)[node.outputs.index(tensor)]

    def inside(self, tensor: Any) -> Cells:
        """Arithmetic on `pm.Data` stays an expression, so that new rows can be given as it was."""
        if self.is_known(tensor) and not self._is_made_of_columns(tensor):
            return known(self.value(tensor))
        node = tensor.owner
        name = op_name(getattr(node.op, "core_op", node.op))
        if name == "Elemwise":
            return self._elementwise(node)
        if name in _COPIES:
            return self.cells(node.inputs[0])
        if name in _MOVES:
            return self._moved(node)
        if name in _JOINS:
            return self._joined(node)
        if name in _WRITES and node.op.set_instead_of_inc:
            return self._overwritten(node)
        if name == "Sum":
            return _summed(self.cells(node.inputs[0]), node.op.axis)
        if name == "Dot":
            return _matrix_product(*map(self.cells, node.inputs))
        raise Unreadable(f"uses the operation {name}")

    def _is_made_of_columns(self, tensor: Any) -> bool:
        node = tensor.owner
        if node is None:
            return tensor.name is not None and not is_constant(tensor)
        if op_name(node.op) == "Elemwise":
            name = op_name(node.op.scalar_op)
            is_read = _is_widening(node) or (name in _ELEMENTWISE and name != "Sign")
            return is_read and any(map(self._is_made_of_columns, node.inputs))
        return op_name(node.op) in _MOVES + _COPIES and self._is_made_of_columns(node.inputs[0])

    def _elementwise(self, node: Any) -> Cells:
        name = op_name(node.op.scalar_op)
        if _is_widening(node):
            return self.cells(node.inputs[0])
        if name == "Switch":
            test = np.asarray(self.value(node.inputs[0]), bool)
            return _chosen(
                [(test, self.cells(node.inputs[1])), (~test, self.cells(node.inputs[2]))]
            )
        if name not in _ELEMENTWISE:
            raise Unreadable(f"uses the function {name}")
        shapes, exprs = zip(*map(self.cells, node.inputs))
        return Cells(np.broadcast_shapes(*shapes), _ELEMENTWISE[name](*exprs))

    def _moved(self, node: Any) -> Cells:
        cells = self.cells(node.inputs[0])
        values = [positions_in(cells.shape), *map(self.value, node.inputs[1:])]
        return cells.taken(np.asarray(run_node(node, values, range(1))[0]))

    def _joined(self, node: Any) -> Cells:
        rank = node.outputs[0].ndim if op_name(node.op) == "Join" else 0
        settings = [self.value(x) for x in node.inputs if x.ndim != rank]
        parts = [self.cells(x) for x in node.inputs[len(settings) :]]
        return _gathered(node, settings, parts, [])

    def _overwritten(self, node: Any) -> Cells:
        parts = [self.cells(x) for x in node.inputs[:2]]
        return _gathered(node, [], parts, [self.value(x) for x in node.inputs[2:]])


def _gathered(node: Any, before: list[Any], parts: list[Cells], after: list[Any]) -> Cells:
    """The result of an operation that takes each cell from one of `parts`, among its inputs."""
    starts = np.cumsum([0, *(math.prod(part.shape) for part in parts)])
    values = [np.asarray(positions_in(part.shape) + at) for part, at in zip(parts, starts)]
    where = run_node(node, before + values + after, range(len(before), len(before + values)))[0]
    masks = [(start <= where) & (where < end) for start, end in itertools.pairwise(starts)]
    return _chosen([
        (mask, part.taken(np.where(mask, where - start, 0)))
        for mask, part, start in zip(masks, parts, starts)
    ])  # fmt: skip


def _is_widening(node: Any) -> bool:
    return op_name(node.op.scalar_op) == "Cast" and (
        node.outputs[0].dtype == "float64" or node.inputs[0].dtype.startswith("int")
    )


def _chosen(cases: list[tuple[np.ndarray, Cells]]) -> Cells:
    shape = np.broadcast_shapes(*(x.shape for case in cases for x in case))
    return Cells(shape, added(multiplied([known(mask).expr, part.expr]) for mask, part in cases))


def _check_terms(count: int) -> None:
    if count > MOST_TERMS:
        raise Unreadable(f"has a sum of {count:,} terms, where {MOST_TERMS:,} can be read")


def _summed(cells: Cells, axes: tuple[int, ...] | None) -> Cells:
    axes = tuple(range(len(cells.shape))) if axes is None else axes
    _check_terms(math.prod(cells.shape[axis] for axis in axes))
    for axis in sorted(axes, reverse=True):
        shapes, terms = zip(*cells.along(axis))
        cells = Cells(shapes[0], added(terms))
    return cells


def _matrix_product(left: Cells, right: Cells) -> Cells:
    """Of the last two axes, which is the only form that PyTensor's `Dot` has."""
    _check_terms(left.shape[-1])
    rows, columns = positions_in(left.shape), positions_in(right.shape)
    terms = (
        multiplied([left.taken(rows[..., [k]]).expr, right.taken(columns[..., [k], :]).expr])
        for k in range(left.shape[-1])
    )
    return Cells(np.broadcast_shapes(rows[..., :1].shape, columns[..., :1, :].shape), added(terms))
