"""Expressions and distributions as PyTensor graphs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Apply, Const, Expr, Matrix, is_op, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.layout import Layout
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.spec.algebra import Element, content, is_known, operation, scalars
from bayes_ladder.spec.nodes import At, Variable, uses_in

# Graphs that are run a few times are not worth compiling.
QUICK = {"mode": "FAST_COMPILE"}


class Tensors:
    """Builds expressions on a frame's rows. `variables` holds each variable whole, groups first.

    `constant` wraps each array of data, so that a caller can make it replaceable.
    """

    def __init__(
        self,
        frame: Frame,
        variables: Mapping[Any, Any],
        own: tuple[str, ...] | None = None,
        constant: Callable[[Any], Any] = pt.as_tensor,
    ) -> None:
        self.frame, self.variables, self.own, self.constant = frame, variables, own, constant

    def __call__(self, expr: Expr, axes: int = 0) -> Any:
        """The value, shaped to broadcast against rows that each hold an array with `axes` axes."""
        return self._aligned(*self.build(expr), axes)

    @staticmethod
    def _aligned(value: Any, by_row: bool, axes: int) -> Any:
        missing = axes + 1 - value.ndim
        return (
            pt.expand_dims(value, tuple(range(1, 1 + missing))) if by_row and missing > 0 else value
        )

    def build(self, expr: Expr) -> tuple[Any, bool]:
        """The value, and whether its first axis runs over rows."""
        if isinstance(expr, Const):
            return self.constant(np.array(expr.value, float)), False
        if isinstance(expr, Variable | At | Element):
            return self._variable(expr)
        if is_known(expr) and not any(isinstance(p, Apply) for p in walk(expr)):
            parts = scalars(expr)
            if content(expr):
                return self.by_row(parts), True
            return self.constant(
                np.reshape([*map(self.frame.data, parts.flat)], parts.shape)
            ), False
        args = [self.build(child) for child in expr.children]
        by_row = any(flag for _, flag in args)
        if isinstance(expr, Apply):
            return self._applied(expr, [value for value, _ in args]), by_row
        if is_op(expr, "matmul"):
            return self._matmul(*args), by_row
        axes = max(value.ndim - flag for value, flag in args)
        values = [self._aligned(value, flag, axes) for value, flag in args]
        if isinstance(expr, Matrix):
            return pt.stack(pt.broadcast_arrays(*values), axis=-1), by_row
        return operation(expr.name, pt)(*values), by_row  # type: ignore[attr-defined]

    def by_row(self, parts: np.ndarray) -> Any:
        """An array of expressions that have only data, with the rows first."""
        stacked = np.stack([self.frame.column(part) for part in parts.flat], axis=-1)
        return self.constant(stacked.reshape(stacked.shape[:-1] + parts.shape))

    def index(self, by: tuple[str, ...]) -> Any:
        """Each row's level."""
        return self.constant(self.frame.codes[by])

    def _variable(self, expr: Any) -> tuple[Any, bool]:
        by = getattr(expr, "by", ())
        value = self.variables[expr] if expr in self.variables else self.variables[expr.name]
        if isinstance(expr, Element) and expr not in self.variables and value.ndim > bool(by):
            value = (
                value.reshape((value.shape[0], -1))[:, expr.index]
                if by
                else value.ravel()[expr.index]
            )
        codes = expr.key
        if by and codes != self.own:
            value = value[self.index(codes)]
        return value, bool(by)

    @staticmethod
    def _applied(expr: Apply, values: list[Any]) -> Any:
        try:
            return pt.cast(expr.fn(*values), "float64")
        except Exception as error:
            raise SpecError(
                f"{expr} failed on PyTensor arguments ({type(error).__name__}: {error}). "
                "Write the function with pytensor.tensor or pymc.math."
            ) from error

    @staticmethod
    def _matmul(left: tuple[Any, bool], right: tuple[Any, bool]) -> Any:
        (a, a_by_row), (b, b_by_row) = left, right
        if not b_by_row:
            return pt.dot(a, b)
        a_is_vector, b_is_vector = a.ndim - a_by_row == 1, b.ndim == 2
        a, b = a[..., None, :] if a_is_vector else a, b[..., None] if b_is_vector else b
        result = (a[..., None] * b[:, None]).sum(axis=-2)
        result = result[..., 0] if b_is_vector else result
        return result[:, 0] if a_is_vector else result


def pymc_form(used: Distribution, build: Callable[[Expr], Any]) -> tuple[Any, dict[str, Any]]:
    """PyMC's class for a distribution, and its arguments."""
    return used.family.pymc_form(used, build)


def log_density(used: Distribution, value: Any, build: Callable[[Expr], Any]) -> Any:
    """An elementwise graph of a distribution's log density."""
    return used.family.log_density(used, value, build)


def unpack(layout: Layout, vector: Any) -> dict[str, Any]:
    """Each variable whole, from a symbolic flat vector."""
    variables = {}
    for name, span in layout.spans.items():
        flat = vector[span]
        variables[name] = flat if name in layout.matrices else flat.reshape(layout.shape(name))
    return variables


def evaluate_whole(expr: Expr, values: Any) -> np.ndarray:
    """`Values` for an expression that passes arrays through `apply`: one call for each vector."""
    frame, used = values.frame, uses_in(expr)
    by_row = Frame(frame.table, dict.fromkeys(frame.codes, np.arange(frame.size)))
    arrays = []
    for variable in used:
        parts = scalars(variable)
        stacked = np.stack([values(part) for part in parts.flat], axis=-1)
        rows = (frame.size,) if variable.key else ()
        arrays.append(stacked.reshape(len(stacked), *rows, *parts.shape))
    with GRAPH_LOCK:
        inputs = [pt.tensor(shape=array.shape[1:], dtype="float64") for array in arrays]
        output = Tensors(by_row, dict(zip(used, inputs)))(expr)
        function = pytensor.function(inputs, output, **QUICK)
    return np.array([function(*args) for args in zip(*arrays)]).reshape(len(values.vectors), -1)
