"""The functions and operators of formulas, with R's arguments, as expressions.

Each raises a `SpecError` without a full stop, to which the parser adds the place.
"""

import math
from collections.abc import Callable
from functools import partial

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Col, Const, Expr, Label, call, is_op, number

TRUE, FALSE = Label(True), Label(False)
_ZERO, _ONE, _TREATMENT = Const(0.0), Const(1.0), Label("treatment")
ORDERINGS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_TESTS = (*ORDERINGS.values(), "in", "and", "or", "not")
#: Operations that make or recode a category, and those that give several columns.
CODINGS = ("category", "relevel", "reorder", "sum_coded")
BASES = ("poly", "raw_poly")
_CONTRASTS = {"sum": True, "treatment": False}


def is_test(expr: Expr) -> bool:
    """Whether R would call the value logical."""
    return expr in (TRUE, FALSE) or is_op(expr, *_TESTS)


def is_text(expr: Expr) -> bool:
    return isinstance(expr, Label) and isinstance(expr.value, str)


def numeric(expr: Expr) -> Expr:
    """`expr` where a number is needed, in which TRUE counts as 1."""
    if is_text(expr):
        raise SpecError(
            f'The text {expr} can only be compared with a column, as in I(arm == "b"); '
            "a column's name goes in `backquotes`"
        )
    if is_op(expr, *CODINGS, *BASES, "c"):
        raise SpecError("A category, poly() or c() cannot be used here, where a number is needed")
    if is_op(expr, "as_is"):
        return expr.children[0]
    return Const(float(expr.value)) if isinstance(expr, Label) else expr


def arithmetic(name: str, *args: Expr) -> Expr:
    return call(name, *map(numeric, args))


def compare(symbol: str, left: Expr, right: Expr) -> Expr:
    """Equality is membership of a set of one, since the table may hold labels on either side."""
    if symbol == "%in%":
        choices = right.children if is_op(right, "c") else (right,)
        if not all(isinstance(choice, Const | Label) for choice in choices):
            raise SpecError('After %in% come values, as in c("a", "b") or 1:3')
    else:
        choices = (right,)
    if isinstance(left, Const | Label) and symbol in ("==", "!="):
        left, choices = right, (left,)
    sides = [_comparable(side) for side in (left, *choices)]
    if any(map(is_text, sides)) and not any(isinstance(side, Col) for side in sides):
        raise SpecError('Text can only be compared with a column, as in I(arm == "b")')
    if symbol in ORDERINGS:
        return call(ORDERINGS[symbol], *(x if is_text(x) else numeric(x) for x in sides))
    return call("not", call("in", *sides)) if symbol == "!=" else call("in", *sides)


def _comparable(expr: Expr) -> Expr:
    if is_op(expr, "category"):
        return _comparable(expr.children[0])
    return expr if isinstance(expr, Label) else numeric(expr)


def _unary(name: str) -> Callable[[Expr], Expr]:
    return lambda x: arithmetic(name, x)


def _log(x: Expr, base: Expr | None = None) -> Expr:
    return arithmetic("log", x) if base is None else _log(x) / _log(base)


def _round(x: Expr, digits: Expr = _ZERO) -> Expr:
    if number(digits) not in range(-15, 16):
        raise SpecError("round() takes a whole number of digits, up to 15")
    return arithmetic("round", x, digits)


def _extreme(name: str, first: Expr, *others: Expr) -> Expr:
    return arithmetic(name, first, *others) if others else numeric(first)


def _ifelse(test: Expr, yes: Expr, no: Expr) -> Expr:
    chosen = arithmetic("ifelse", test, yes, no)
    return compare("==", chosen, _ONE) if is_test(yes) and is_test(no) else chosen


def _centred(x: Expr) -> Expr:
    return arithmetic("center", x)


def _scale(x: Expr, center: Expr = TRUE, scale: Expr = TRUE) -> Expr:
    if center == scale == TRUE:
        return arithmetic("scale", x)
    moved = numeric(x)
    if center != FALSE:
        moved = _centred(x) if center == TRUE else moved - numeric(center)
    if scale == FALSE:
        return moved
    return moved / (call("root_mean_square", moved) if scale == TRUE else numeric(scale))


def _poly(x: Expr, degree: Expr = _ONE, *, raw: Expr = FALSE) -> Expr:
    if number(degree) not in range(1, 11):
        raise SpecError("The degree of poly() is a whole number from 1 to 10")
    if raw not in (TRUE, FALSE):
        raise SpecError("Write raw=TRUE or raw=FALSE")
    return call("raw_poly" if raw == TRUE else "poly", numeric(x), degree)


def _ave(x: Expr, *groups: Expr) -> Expr:
    columns = [Col(grouping_column(group)) for group in groups]
    return call("ave", numeric(x), *dict.fromkeys(columns)) if groups else arithmetic("mean", x)


def grouping_column(expr: Expr) -> str:
    """The column whose labels are the groups that `expr` names."""
    if isinstance(expr, Col):
        return expr.name
    if not is_op(expr, *CODINGS, "as_is"):
        raise SpecError("Groups come from a column, as in g, a:b or a/b; compute that column first")
    return grouping_column(expr.children[0])


def _as_numeric(x: Expr) -> Expr:
    return call("as_numeric", x if is_op(x, *CODINGS) else numeric(x))


def _as_is(x: Expr) -> Expr:
    # A wrapper keeps x and I(x) apart, so that x:I(x) is a square, as in R.
    return call("as_is", x) if isinstance(x, Col) else x


def _factor(x: Expr, levels: Expr | None = None) -> Expr:
    if not is_op(x, *CODINGS):
        if not (isinstance(inner := numeric(x), Col) or is_test(inner)):
            raise SpecError("A category is made from one column or a comparison, as in C(x)")
        x = call("category", inner)
    if levels is None:
        return x
    if not is_op(levels, "c"):
        raise SpecError('The levels are a list of labels, as in levels=c("low", "high")')
    return call("reorder", x, *levels.children)


def _contrasts(x: Expr, contr: Expr = _TREATMENT) -> Expr:
    written = contr.name if isinstance(contr, Col) else getattr(contr, "value", "")
    name = str(written).removeprefix("contr.").lower()
    if name not in _CONTRASTS:
        raise SpecError("The codings are C(f, sum) and C(f, treatment); see also relevel()")
    return call("sum_coded", _factor(x)) if _CONTRASTS[name] else _factor(x)


def _relevel(x: Expr, ref: Expr) -> Expr:
    if not isinstance(ref, Const | Label):
        raise SpecError('The baseline is a label in quotes, as in relevel(f, ref="b")')
    return call("relevel", _factor(x), ref)


def _values(first: Expr, *others: Expr) -> Expr:
    items = [x for arg in (first, *others) for x in (arg.children if is_op(arg, "c") else (arg,))]
    if not all(isinstance(item, Const | Label) for item in items):
        raise SpecError('c() lists numbers or quoted labels, as in c("a", "b")')
    return call("c", *items)


_SAME_NAME = (
    "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor", "sin", "cos", "tan", "tanh",
    "center", "mean", "median", "min", "max",
)  # fmt: skip
FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: _unary(name) for name in _SAME_NAME},
    "ceiling": _unary("ceil"),
    "asin": _unary("arcsin"),
    "acos": _unary("arccos"),
    "atan": _unary("arctan"),
    "plogis": _unary("invlogit"),
    "qlogis": lambda p: _log(p) - call("log1p", -numeric(p)),
    "log": _log,
    "log2": lambda x: _log(x) / math.log(2),
    "log10": lambda x: _log(x) / math.log(10),
    "round": _round,
    "pmax": partial(_extreme, "maximum"),
    "pmin": partial(_extreme, "minimum"),
    "ifelse": _ifelse,
    "sd": lambda x: call("root_mean_square", _centred(x)),
    "scale": _scale,
    "standardize": _scale,
    "poly": _poly,
    "ave": _ave,
    "as.numeric": _as_numeric,
    "I": _as_is,
    "C": _contrasts,
    "factor": _factor,
    "as.factor": _factor,
    "ordered": _factor,
    "relevel": _relevel,
    "c": _values,
}
