"""A model's expressions, rules and sums as Narwhals queries, the same for every engine."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Col, Const, Expr, Is, Lookup, Op, call, is_op
from bayes_ladder.model.frames import ONE_ROW, Frame
from bayes_ladder.model.needs import left_out
from bayes_ladder.model.rules import rules, silence
from bayes_ladder.reduction.plan import Plan
from bayes_ladder.spec.algebra import DATA, content, operation
from bayes_ladder.tables.engine import Engine, any_of, is_nan, most_rows
from bayes_ladder.tables.table import Table


class NeedsRows(Exception):
    """No query gives this exactly as memory does, so the rows must be collected."""


def _unless_undefined(args: Sequence[Any], value: Any) -> Any:
    """Engines put NaN above every number, where memory leaves the result undefined."""
    undefined = [is_nan(arg) for arg in args if isinstance(arg, nw.Expr)]
    return nw.when(any_of(undefined)).then(math.nan).otherwise(value) if undefined else value


def _test(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _unless_undefined(args, function(*args).cast(nw.Float64))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    if not isinstance(test, nw.Expr):
        return yes if test else no
    return _unless_undefined([test], nw.when(test != 0).then(yes).otherwise(no))


def _extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def best(args: Sequence[Any]) -> Any:
        """By halves, since each round repeats its two sides in the query."""
        if not (middle := len(args) // 2):
            return args[0]
        a, b = best(args[:middle]), best(args[middle:])
        if not isinstance(wins := beats(a, b), nw.Expr):
            return a if wins else b
        return nw.when(wins).then(a).otherwise(b)

    return lambda *args: _unless_undefined(args, best(args))


def _truth(expr: Expr) -> Expr:
    return expr if is_op(expr, *_TESTS, *_LOGIC) else 1 - call("eq", expr, 0)


# As arithmetic on 0 and 1, which passes NaN on and uses each argument once, however long the chain.
_LOGIC: dict[str, Callable[..., Any]] = {
    "and": operator.mul,
    "or": lambda a, b: 1 - (1 - a) * (1 - b),
    "not": lambda x: 1 - x,
}
_TESTS = ("lt", "le", "gt", "ge", "eq", "among")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: operation(name) for name in ("add", "sub", "mul", "div", "pow")},
    **{name: _test(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq")},
    "among": _test(lambda x, *choices: any_of([x == choice for choice in choices])),
    "ifelse": _ifelse,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "log1p": lambda x: nw.when(x.abs() < 1e-5).then(x - x * x / 2).otherwise((x + 1).log()),
    "tanh": lambda x: nw.when(x.abs() < 1e-5).then(x).otherwise(1 - 2 / ((x * 2).exp() + 1)),
    "invlogit": lambda x: 1 / ((x * -1).exp() + 1),
    "neg": lambda x: x * -1,
}
_METHODS = ("log", "exp", "sqrt", "abs", "sin", "cos")
# Operations that give finite values from finite ones.
_HARMLESS = (
    "add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "and", "or", "not", "among",
    "ifelse", "maximum", "minimum",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Cells:
    """A row for each cell of complete rows: its keys, its size, and the sums that were asked for.

    The rows without information make cells of their own, which are `silent`.
    """

    keys: Table
    rows: np.ndarray
    silent: np.ndarray
    sums: dict[str, np.ndarray]
    notes: list[str]


class Queries:
    """Asks the engine about its complete rows. It is the `Source` that terms are settled on."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.complete = engine.frame.filter(engine.is_complete)
        self._levels: dict[str, tuple[Any, ...]] = {}
        self._means: dict[Expr, float] = {}

    def value(self, expr: Expr) -> Any:
        """A scalar expression of data, as a Narwhals expression or a number."""
        if not content(expr) & DATA:
            return float(ONE_ROW.data(expr))
        if isinstance(expr, Col):
            return nw.col(self.engine.numbers[expr.name])
        if isinstance(expr, Op) and expr.name in _LOGIC:
            return _LOGIC[expr.name](*(self.value(_truth(child)) for child in expr.children))
        if not is_op(expr, *_METHODS, *_FUNCTIONS):
            raise NeedsRows
        name, args = expr.name, [self.value(child) for child in expr.children]  # type: ignore[attr-defined]
        return getattr(args[0], name)() if name in _METHODS else _FUNCTIONS[name](*args)

    def rows(self) -> Frame:
        raise NeedsRows

    def origin(self, expr: Expr) -> float:
        """A typical value among the first rows. Sums taken about it keep their digits."""
        values = Frame(self.engine.head).column(expr)
        values = np.sort(values[np.isfinite(values)])
        return float(values[len(values) // 2]) if len(values) else 0.0

    def is_number(self, column: str) -> bool:
        return self.engine.is_number(column)

    def levels(self, column: str) -> tuple[Any, ...]:
        if column not in self._levels:
            query = self.complete.group_by(self.engine.labels[column]).agg(nw.len())
            found = self.engine.table(self._bounded(query, 1))
            self._levels[column] = tuple(found.labels[column].levels.tolist())
        return self._levels[column]

    def mean(self, expr: Expr) -> float:
        if expr not in self._means:
            origin, shifted = self.origin(expr), nw.col("shifted")
            rows = self.complete.with_columns(shifted=self.value(expr) - origin)
            # Dask's mean passes over NaN, so the undefined values are counted.
            query = rows.select(mean=shifted.mean(), bad=is_nan(shifted).cast(nw.Int64).sum())
            mean, bad = self.engine.run(query).row(0)
            self._means[expr] = math.nan if bad or mean is None else origin + float(mean)
        return self._means[expr]

    def count(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        return int(self.engine.run(self.complete.select(nw.len())).item())

    def _bounded(self, query: Any, width: int) -> Any:
        most = most_rows(width)
        found = self.engine.run(query.head(most + 1))
        if len(found) > most:
            raise DataError(
                f"The table has over {most:,} combinations of {', '.join(self.engine.labels)}, "
                "and memory does not hold the statistics of so many. Use fewer or coarser groups."
            )
        return found

    def _broken(self, plan: Plan) -> Any:
        tests = []
        for rule in rules(plan.observed):
            args = [self.value(_labels_as_one(arg)) for arg in rule.args]
            if isinstance(args[0], nw.Expr):
                tests += [rule.broken(*args), is_nan(args[0])]
        return any_of(tests) if tests else nw.lit(False)

    def _silent(self, plan: Plan) -> Any:
        silent = silence(plan.observed.likelihood)
        if silent is None or plan.amount is None:
            return None
        return self.value(silent[0]) == silent[1]

    def keys(self, plan: Plan) -> list[str]:
        fixed = sorted(self.engine.numbers[column.name] for column in plan.fixed)
        return [*self.engine.labels.values(), *fixed]

    def cells(
        self, plan: Plan, sums: dict[str, Any], frame: Any = None, kept_whole: Sequence[str] = ()
    ) -> Cells:
        """One pass, which also counts the missing values and checks the rules.

        What is wrong with a row is part of its key, so no faulty row spoils the sums of a cell.
        `kept_whole` names columns of `frame` with one value in a cell, which come back as they are.
        """
        engine, keys = self.engine, self.keys(plan)
        flags = {f"no_{own}": engine.is_missing(own) for own in engine.numbers.values()}
        flags["broken"] = self._broken(plan)
        if (silent := self._silent(plan)) is not None:
            flags["silent"] = silent
        rows = (engine.frame if frame is None else frame).with_columns(**flags, **sums)
        totals = [nw.len().alias("rows"), *(nw.col(name).sum() for name in sums)]
        totals += [nw.col(name).min() for name in kept_whole]
        query = rows.group_by(*keys, *flags).agg(*totals)
        found = self._bounded(query, 2 * (len(keys) + len(sums) + 1))
        if not len(found):
            raise DataError("The table has no rows. Check the filter or the file that produced it.")

        def flag(name: str) -> np.ndarray:
            return np.asarray(found[name].fill_null(False).to_numpy(), bool)

        table, sizes = engine.table(found.select(*keys, "rows")), found["rows"].to_numpy()
        gaps = {name: flag(f"no_{own}") for name, own in engine.numbers.items()}
        for name, labels in table.labels.items():
            gaps[name] = gaps.get(name, False) | (labels.codes < 0)
        incomplete = np.logical_or.reduce(list(gaps.values()))
        counts = {name: int(sizes[gaps[name]].sum()) for name in engine.names if gaps[name].any()}
        notes = [left_out(plan.observed.name, int(sizes[incomplete].sum()), counts)] * bool(counts)
        if incomplete.all():
            raise DataError(f"No complete row is left. {notes[0]} Fill or drop those columns.")
        if (flag("broken") & ~incomplete).any():
            raise self._fault(plan)
        # Engines return cells in any order, and a seed should give the same draws every time.
        quiet = flag("silent") if "silent" in flags else np.zeros(len(found), bool)
        order = np.lexsort(
            [quiet, *table.numbers.values(), *(x.codes for x in table.labels.values())]
        )
        kept = order[~incomplete[order]]
        values = {
            name: np.asarray(found[name].to_numpy(), float)[kept] for name in (*sums, *kept_whole)
        }
        return Cells(table.take(kept).compact(), sizes[kept] * 1.0, quiet[kept], values, notes)

    def _fault(self, plan: Plan) -> DataError:
        """Fetch one offending row, and let the rules speak as they do in memory."""
        table, place = self.engine.find(self.engine.is_complete & self._broken(plan))
        row = Frame(table)
        for rule in rules(plan.observed):
            if rule.broken(*map(row.column, rule.args)).any():
                return rule.error(place, [row.column(arg)[0] for arg in rule.args])
        return DataError(f"The model's values are undefined in {place}. Correct or remove it.")


def _labels_as_one(expr: Expr) -> Expr:
    """What a label stands for is finite, and 1 hides no fault in what it is added to or multiplies.

    Under a function that can fail the label stays, and no query can check the row.
    """
    if isinstance(expr, Is | Lookup):
        return Const(1.0)
    if is_op(expr, "div"):
        return _labels_as_one(expr.children[0]) / expr.children[1]
    if not is_op(expr, *_HARMLESS):
        return expr
    return expr.with_children(tuple(map(_labels_as_one, expr.children)))
