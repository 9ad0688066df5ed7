"""Inert expression trees over columns, numbers and variables."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, dataclass_transform

from bayes_ladder.errors import SpecError

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}
_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "pow": "**",
    "or": "|", "and": "&", **_COMPARISONS,
}  # fmt: skip
_BINDING = {
    "or": -2, "and": -1, **dict.fromkeys(_COMPARISONS, 0),
    "add": 1, "sub": 1, "mul": 2, "div": 2, "matmul": 2, "neg": 3, "pow": 4,
}  # fmt: skip


class Expr:
    """A node of an expression. Arithmetic builds larger ones; `==` compares structure."""

    __array_ufunc__ = None  # so that `array * expr` reaches __rmul__

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return self

    def replaced_from(self, values: Mapping[Any, Expr]) -> Expr | None:
        """What a substitution puts in this node's place, if anything."""
        return values.get(self)

    @cached_property
    def _hash(self) -> int:
        return hash((type(self).__name__, *self.__getstate__().values()))

    def __getstate__(self) -> dict[str, Any]:
        # Leaves out the cached hash, which is only valid in this process.
        return {name: getattr(self, name) for name in self.__match_args__}  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return str(self)

    def __add__(self, other: Any) -> Expr:
        left = self.args if isinstance(self, Op) and self.name == "add" else (self,)
        return Op("add", (*left, as_expr(other)))

    def __radd__(self, other: Any) -> Expr:
        return as_expr(other) + self

    def __sub__(self, other: Any) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: Any) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: Any) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: Any) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: Any) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: Any) -> Expr:
        return call("div", other, self)

    def __pow__(self, other: Any) -> Expr:
        return call("pow", self, other)

    def __rpow__(self, other: Any) -> Expr:
        return call("pow", other, self)

    def __matmul__(self, other: Any) -> Expr:
        return call("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Expr:
        return call("matmul", other, self)

    def __neg__(self) -> Expr:
        return call("neg", self)


@dataclass_transform(frozen_default=True)
def node[T: Expr](cls: type[T]) -> type[T]:
    """Make a frozen record whose hash is computed once, since trees are hashed often."""
    record = dataclass(frozen=True, repr=False)(cls)
    record.__hash__ = lambda self: self._hash  # type: ignore[method-assign,attr-defined]
    return record


@node
class Const(Expr):
    """A number, or an array held as nested tuples."""

    value: Any

    def __str__(self) -> str:
        def text(value: Any) -> str:
            if isinstance(value, tuple):
                return f"[{', '.join(map(text, value[:6]))}{', …' * (len(value) > 6)}]"
            return f"{value:.4g}"

        return text(self.value)


class Pi(Const):
    """`pi` in a formula: the number, and equal to it, unless a table has a column of that name."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.value == other.value

    def __hash__(self) -> int:
        return hash(Const(self.value))


@node
class Col(Expr):
    """A numeric column."""

    name: str

    def __str__(self) -> str:
        return self.name


@node
class Label(Expr):
    """Quoted text, TRUE or FALSE in a formula that has not yet met a table."""

    value: str | bool

    def __str__(self) -> str:
        return repr(self.value)


@node
class Is(Expr):
    """1 where a categorical column holds `level`; `levels` are all that it may hold."""

    column: str
    level: Any
    levels: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.column}[{self.level}]"


class Compound(Expr):
    """A node with arguments."""

    args: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return type(self)(**self.__getstate__() | {"args": children})


@node
class Op(Compound):
    """Arithmetic, or one of the listed functions."""

    name: str
    args: tuple[Expr, ...]

    def __str__(self) -> str:
        if self.name not in _BINDING:
            return f"{self.name}({', '.join(map(str, self.args))})"

        def text(place: int, arg: Expr) -> str:
            inner = _BINDING.get(arg.name, 9) if isinstance(arg, Op) else 9
            strict = self.name == "pow" or (place > 0 and self.name in ("sub", "div"))
            return f"({arg})" if inner < _BINDING[self.name] + strict else str(arg)

        parts = [text(place, arg) for place, arg in enumerate(self.args)]
        return f"-{parts[0]}" if self.name == "neg" else f" {_SYMBOLS[self.name]} ".join(parts)


@node
class Matrix(Compound):
    """Labelled columns side by side."""

    args: tuple[Expr, ...]
    labels: tuple[str, ...]

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.args[:6]))}{', …' * (len(self.args) > 6)}]"


@node
class Lookup(Compound):
    """A number for each label of the columns `by`; with several columns, a label is a tuple.

    Any other label has the value `default`. If `args` holds an expression, it has that one's mean
    over the label's rows instead. With neither, it is refused.
    """

    text: str
    by: tuple[str, ...]
    labels: tuple[Any, ...]
    values: tuple[float, ...]
    default: float | None = None
    args: tuple[Expr, ...] = ()

    def __str__(self) -> str:
        return self.text


@node
class Term(Compound):
    """A formula's term, whose columns are not known until it meets a table.

    Terms of one `block` (the coefficients, or one bar) are coded together.
    """

    args: tuple[Expr, ...]
    block: str
    intercept: bool

    def __str__(self) -> str:
        return ":".join(map(str, self.args))


@node
class Apply(Compound):
    """A PyTensor function of expressions."""

    fn: Callable[..., Any]
    args: tuple[Expr, ...]

    def __str__(self) -> str:
        return f"{getattr(self.fn, '__name__', 'apply')}({', '.join(map(str, self.args))})"


def as_expr(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, str):
        raise SpecError(f"{value!r} is text. To use a column of the table, write col({value!r}).")
    plain = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(plain, list | tuple) and any(isinstance(item, Expr) for item in plain):
        return Matrix(tuple(map(as_expr, plain)), tuple(map(str, plain)))
    return Const(_frozen(plain))


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple) and value:
        return tuple(map(_frozen, value))
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value)
    raise SpecError(
        f"{value!r} cannot be part of a model. Use a number, col(...), a Hyper or a Param; "
        "a distribution needs a Hyper or a Param around it."
    )


def call(name: str, *args: Any) -> Expr:
    return Op(name, tuple(map(as_expr, args)))


def total(parts: Iterable[Expr]) -> Expr:
    terms = tuple(parts)
    return Op("add", terms) if len(terms) > 1 else terms[0] if terms else Const(0.0)


def product(parts: Iterable[Expr]) -> Expr:
    factors = tuple(parts)
    return Op("mul", factors) if len(factors) > 1 else factors[0] if factors else Const(1.0)


def col(name: str | Sequence[str]) -> Expr:
    """A column of the table, or for a list of names the matrix of those columns."""
    if isinstance(name, str):
        return Col(name)
    names = tuple(name) if isinstance(name, Iterable) else ()
    if not names or not all(isinstance(item, str) for item in names):
        raise SpecError(f"col() takes a column's name or a list of names, not {name!r}.")
    return Matrix(tuple(map(Col, names)), names)


def exp(x: Any) -> Expr:
    """The exponential of an expression."""
    return call("exp", x)


def log(x: Any) -> Expr:
    """The natural logarithm of an expression."""
    return call("log", x)


def invlogit(x: Any) -> Expr:
    """1 / (1 + exp(−x))."""
    return call("invlogit", x)


def tanh(x: Any) -> Expr:
    """The hyperbolic tangent of an expression."""
    return call("tanh", x)


def apply(fn: Callable[..., Any], *args: Any) -> Expr:
    """`fn(*args)` for any differentiable PyTensor function. Rows come first in each argument."""
    if not callable(fn) or not args:
        raise SpecError("apply() takes a PyTensor function and then its arguments.")
    return Apply(fn, tuple(map(as_expr, args)))


def is_op(expr: Expr | None, *names: str) -> bool:
    return isinstance(expr, Op) and expr.name in names


def number(expr: Expr | None) -> float | None:
    """The value of a scalar constant, else None."""
    return expr.value if isinstance(expr, Const) and isinstance(expr.value, float) else None


def walk(*exprs: Expr) -> Iterator[Expr]:
    """Every node, parents first. It does not enter a variable's prior."""
    pending = list(reversed(exprs))
    while pending:
        expr = pending.pop()
        yield expr
        if children := expr.children:
            pending += children[::-1]


def rewrite(expr: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Replace each outermost node for which `rule` returns something."""
    replaced = rule(expr)
    if replaced is not None:
        return replaced
    children = tuple(rewrite(child, rule) for child in expr.children)
    unchanged = all(new is old for new, old in zip(children, expr.children))
    return expr if unchanged else expr.with_children(children)
