"""Rewrite a model's expressions as scalars, and those as sums of products.

Routes are found from these forms, so it does not matter how a spec was written.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import (
    Apply,
    Col,
    Const,
    Expr,
    Is,
    Lookup,
    Matrix,
    Op,
    is_op,
    node,
    number,
    product,
    rewrite,
    total,
)
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.parameters import USUAL_LINKS, LinkFunction
from bayes_ladder.spec.nodes import At, Param, Variable

DATA, HYPER, PARAM = 1, 2, 4
_MOST_PRODUCTS = 10_000


@node
class Element(Expr):
    """One scalar of a variable; for a grouped Param, that of the row's group.

    With `at`, the group is the one that another grouping's codes name.
    """

    name: str
    index: int
    by: tuple[str, ...]
    is_param: bool
    at: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, ...]:
        """Which of a frame's codes give each row's level."""
        return self.at or self.by

    @property
    def plain(self) -> "Element":
        """The same scalar, without `at`."""
        return replace(self, at=()) if self.at else self

    def seen_here(self, expr: Expr) -> Expr:
        """An expression about one level of the grouping, for the level that this scalar takes."""

        def moved(part: Expr) -> Expr | None:
            is_beside = isinstance(part, Element) and part.key == self.by
            return replace(part, at=self.at) if is_beside else None  # type: ignore[type-var]

        return rewrite(expr, moved) if self.at else expr

    def replaced_from(self, values: Mapping[Any, Expr]) -> Expr | None:
        found = values.get(self)
        if found is None and self.at and self.plain in values:
            return self.seen_here(values[self.plain])
        return found

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]" + (f" at {self.at[-1]}" if self.at else "")


class NotScalar(Exception):
    """The expression passes arrays through `apply`, so it cannot be taken row by row."""


def element(variable: Variable, index: int = 0) -> Element:
    is_param = isinstance(variable, Param)
    return Element(variable.name, index, getattr(variable, "by", ()), is_param)


def content(expr: Expr) -> int:
    """Which of DATA, HYPER and PARAM occur in an expression, as bits."""
    found = expr.__dict__.get("_content")
    if found is None:
        if isinstance(expr, Element | Variable):
            found = PARAM if isinstance(expr, Param) or getattr(expr, "is_param", False) else HYPER
        else:
            found = DATA * isinstance(expr, Col | Is | Lookup)
            for child in expr.children:
                found |= content(child)
        expr.__dict__["_content"] = found
    return found


def is_known(expr: Expr) -> bool:
    """Whether an expression has only data and numbers."""
    return not content(expr) & (HYPER | PARAM)


def has_params(expr: Expr) -> bool:
    return bool(content(expr) & PARAM)


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda *args: functools.reduce(operator.add, args),
    "mul": lambda *args: functools.reduce(operator.mul, args),
    "sub": operator.sub,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
}


def _test(function: Callable[..., Any]) -> Callable[..., Any]:
    """1 or 0, but undefined where an argument is, so that a bad row cannot pass for FALSE."""

    def tested(*args: Any) -> Any:
        undefined = functools.reduce(operator.or_, map(np.isnan, args))
        return np.where(undefined, np.nan, function(*args))[()]

    return tested


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))[()]


def _round(x: Any, digits: Any) -> Any:
    return np.round(x, int(digits))


_NOT_IN_NUMPY: dict[str, Any] = {
    **{name: _test(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq")},
    **{name: _test(getattr(np, f"logical_{name}")) for name in ("and", "or", "not")},
    "among": _test(lambda x, *choices: np.isin(x, choices)),
    "ifelse": _ifelse,
    "maximum": lambda *args: functools.reduce(np.maximum, args),
    "minimum": lambda *args: functools.reduce(np.minimum, args),
    "round": _round,
    "invlogit": _special("expit"),
    "gammaln": _special("gammaln"),
    "erfcx": _special("erfcx"),
    "softplus": lambda x: np.logaddexp(0, x),
}


def _laplace_quantile(library: Any, z: Any) -> Any:
    """The quantile of a standard Laplace distribution at a normal score."""
    sign = library.where(z >= 0, 1.0, -1.0)
    return sign * (z * z / 2 - library.log(operation("erfcx", library)(sign * z / 2**0.5)))


def operation(name: str, library: Any = np) -> Callable[..., Any]:
    """The function behind an `Op`, in NumPy or in `pytensor.tensor`."""
    if name in _ARITHMETIC:
        return _ARITHMETIC[name]
    if name == "laplace_quantile":
        return functools.partial(_laplace_quantile, library)
    if library is np:
        return _NOT_IN_NUMPY.get(name) or getattr(np, name)
    return getattr(library, "sigmoid" if name == "invlogit" else name)


def fold(expr: Expr, leaf: Callable[[Expr], Any], library: Any = np) -> Any:
    """Evaluate a scalar expression. `leaf` gives a node's value, or None to look inside it."""
    value = leaf(expr)
    if value is not None:
        return value
    if isinstance(expr, Const):
        return (
            library.asarray(expr.value)[()]
            if library is np
            else library.constant(expr.value, dtype="float64")
        )
    args = [fold(child, leaf, library) for child in expr.children]
    if not isinstance(expr, Apply):
        return operation(expr.name, library)(*args)  # type: ignore[attr-defined]
    if library is not np:
        return library.cast(expr.fn(*args), "float64")
    from bayes_ladder.numerics.programs import elementwise

    return elementwise(expr.fn, len(args))(*args)[0]


def _boxed(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def scalars(expr: Expr) -> np.ndarray:
    """An array of scalar expressions, with the shape that `expr` has in one row."""
    if isinstance(expr, Variable):
        return _boxed([element(expr, i) for i in range(math.prod(expr.lengths))], expr.lengths)
    if isinstance(expr, At):
        parts = [replace(part, at=expr.key) for part in scalars(expr.param).flat]
        return _boxed(parts, expr.param.lengths)
    if isinstance(expr, Const) and number(expr) is None:
        values = np.array(expr.value, float)
        return _boxed([Const(value) for value in values.ravel().tolist()], values.shape)
    if not expr.children:
        return _boxed([expr], ())
    args = [scalars(child) for child in expr.children]
    if isinstance(expr, Apply):
        from bayes_ladder.numerics.programs import is_elementwise

        if not is_elementwise(expr.fn, len(args)):
            raise NotScalar
    try:
        if isinstance(expr, Matrix):
            return np.stack(args, axis=-1)
        if is_op(expr, "matmul"):
            return _matmul(*args)
        spread = np.broadcast(*args) if len(args) > 1 and any(a.ndim for a in args) else None
    except (ValueError, IndexError):
        shapes = " and ".join(str(arg.shape) for arg in args)
        raise SpecError(f"In {expr}, the shapes {shapes} do not fit. Check `shape=`.") from None
    if spread is not None:
        return _boxed([expr.with_children(parts) for parts in spread], spread.shape)
    return _boxed(
        [expr.with_children(parts) for parts in zip(*(a.flat for a in args))], args[0].shape
    )


def _matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.shape[-1] != right.shape[0]:
        raise ValueError
    rows, columns = left.reshape(-1, len(right)), right.reshape(len(right), -1).T
    sums = [total(map(operator.mul, row, column)) for row in rows for column in columns]
    return _boxed(sums, left.shape[:-1] + right.shape[1:])


def scalar(expr: Expr) -> Expr:
    if isinstance(expr, Variable) and not expr.shape:
        return element(expr)
    if isinstance(expr, Col) or number(expr) is not None:
        return expr
    values = scalars(expr)
    if values.size != 1:
        raise SpecError(
            f"{expr} has shape {values.shape} in each row, where one number is needed. "
            "Combine its elements with @, or check `shape=`."
        )
    return values.flat[0]


class Monomial(NamedTuple):
    """Factors of data alone, of Hypers alone, and the rest."""

    data: tuple[Expr, ...] = ()
    hypers: tuple[Expr, ...] = ()
    rest: tuple[Expr, ...] = ()

    def times(self, other: "Monomial") -> "Monomial":
        return Monomial(
            *(tuple(sorted(a + b, key=str)) if a and b else a + b for a, b in zip(self, other))
        )

    @property
    def variables(self) -> tuple[Expr, ...]:
        return self.hypers + self.rest

    @property
    def column(self) -> Expr:
        return product(self.data)


Polynomial = dict[Monomial, float]


def expand(expr: Expr) -> Polynomial:
    """Multiply out a scalar expression. Anything that is not a sum or product is one factor."""
    found = expr.__dict__.get("_expanded")
    if found is None:
        found = expr.__dict__["_expanded"] = _expand(expr)
    return found


def _expand(expr: Expr) -> Polynomial:
    kinds = content(expr)
    if not kinds:
        with np.errstate(all="ignore"):
            value = float(fold(expr, lambda part: None))
        return {Monomial(): value} if value else {}
    if kinds == DATA:
        return {Monomial(data=(expr,)): 1.0}
    name, args = (expr.name, expr.args) if isinstance(expr, Op) else ("", ())
    if name in ("add", "sub", "neg"):
        signs = {"add": [1.0] * len(args), "sub": [1.0, -1.0], "neg": [-1.0]}[name]
        return _collect(
            [(key, sign * c) for sign, a in zip(signs, args) for key, c in expand(a).items()]
        )
    if name == "div" and content(args[1]) in (0, DATA, HYPER) and args[0] != Const(1.0):
        name, args = "mul", (args[0], 1 / args[1])
    if name == "mul" and math.prod(len(expand(arg)) for arg in args) <= _MOST_PRODUCTS:
        result = expand(args[0])
        for arg in args[1:]:
            pairs = expand(arg).items()
            result = _collect([(a.times(b), c * d) for a, c in result.items() for b, d in pairs])
        return result
    return {Monomial(hypers=(expr,)) if kinds == HYPER else Monomial(rest=(expr,)): 1.0}


def _collect(terms: list[tuple[Monomial, float]]) -> Polynomial:
    result: Polynomial = {}
    for key, coefficient in terms:
        result[key] = result.get(key, 0.0) + coefficient
    return {key: coefficient for key, coefficient in result.items() if coefficient}


def is_linear(expr: Expr) -> bool:
    """Whether the expression is data plus a data-weighted sum of variables."""
    return all(
        len(key.variables) < 2 and all(isinstance(v, Element) for v in key.variables)
        for key in expand(expr)
    )


def is_linear_in_params(expr: Expr) -> bool:
    """The same for Params alone; the weights may also have factors made of Hypers."""
    return all(
        len(key.rest) < 2 and all(isinstance(v, Element) for v in key.rest) for key in expand(expr)
    )


def term(key: Monomial, coefficient: float) -> Expr:
    return product(([] if coefficient == 1 else [Const(coefficient)]) + [*key.data, *key.variables])


def weights(expr: Expr) -> dict[Element | None, Expr]:
    """The data that multiply each variable which enters `expr` linearly; None has the offset."""
    parts: dict[Any, list[Expr]] = {}
    for key, coefficient in expand(expr).items():
        if len(key.variables) < 2 and all(isinstance(v, Element) for v in key.variables):
            variable = key.variables[0] if key.variables else None
            parts.setdefault(variable, []).append(term(Monomial(key.data), coefficient))
    return {variable: total(terms) for variable, terms in parts.items()}


class Link(NamedTuple):
    """mean = exposure × inverse(predictor), where `inverse` is "exp", "invlogit" or None."""

    inverse: str | None
    predictor: Expr
    exposure: Expr | None

    def mean(self, predictor: Expr) -> Expr:
        return predictor if self.inverse is None else Op(self.inverse, (predictor,))


def link(mean: Expr, counts: bool = False, links: Iterable[LinkFunction] = USUAL_LINKS) -> Link:
    """Match an expression against `links`. For `counts`, data that multiply a rate are an
    exposure; otherwise only those that multiply an exponential are."""

    def factors(expr: Expr) -> list[Expr]:
        return [f for arg in expr.children for f in factors(arg)] if is_op(expr, "mul") else [expr]

    inverses = [candidate.inverse for candidate in links if candidate.inverse]
    data = [factor for factor in factors(mean) if is_known(factor)]
    rest = product(factor for factor in factors(mean) if not is_known(factor))
    is_rate = counts or ("exp" in inverses and is_op(rest, "exp"))
    exposure = product(data) if data and is_rate else None
    inner = mean if exposure is None else rest
    if isinstance(inner, Op) and inner.name in inverses:
        return Link(inner.name, inner.args[0], exposure)
    return Link(None, inner, exposure)


def link_of(used: Distribution, parameter: str | None = None) -> Link | None:
    """The predictor of a parameter, or else of the mean, by the links that its family declares."""
    expr = used.mean if parameter is None else (used.usual | dict(used.given)).get(parameter)
    counts = used.family.counts_events and parameter in (None, used.family.predicted)
    return None if expr is None else link(expr, counts, used.links(parameter))
