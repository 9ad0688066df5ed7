"""The variables of a model: η (`Hyper`), θ (`Param`), and named functions of them (`Derived`)."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.expressions.tree import (
    Col,
    Compound,
    Expr,
    Is,
    Lookup,
    as_expr,
    node,
    rewrite,
    walk,
)
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.pymc_priors import is_pymc, read_prior

Shape = tuple[int | tuple[str, ...], ...]
# No column of a table can have this name.
_AT = "\0at"


class Variable(Expr):
    """What `Hyper` and `Param` share. An axis of `shape` is a length or a tuple of labels."""

    name: str
    prior: Distribution
    shape: Any

    def _check(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.name, str) or not self.name.strip():
            raise SpecError(f"A {kind} needs a name as its first argument, not {self.name!r}.")
        # The prior of an ExponentialFamily carries the record that a spec needs.
        object.__setattr__(self, "prior", getattr(self.prior, "distribution", self.prior))
        object.__setattr__(self, "shape", _shape(self.name, self.shape))
        if is_pymc(self.prior):
            object.__setattr__(self, "prior", read_prior(self.prior, self.name, self.lengths))
        if not isinstance(self.prior, Distribution):
            raise SpecError(
                f"The prior of {self.name!r} must be a distribution such as bl.Normal(mu=0, "
                f"sigma=1), not {self.prior!r}. To fix a value, use the number in its place."
            )
        if self.prior.family.discrete:
            raise SpecError(
                f"{self.name!r} has the discrete prior {self.prior.name}, but the stairs need "
                "gradients. Use a continuous prior; NormalMixture sums over a discrete choice."
            )
        for part in walk(*self.parents):
            if isinstance(part, At):
                raise SpecError(
                    f"The prior of {self.name!r} uses {part}, but at() belongs in a likelihood. "
                    "Move that term there."
                )

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else len(axis) for axis in self.shape or ())

    @property
    def parents(self) -> tuple[Expr, ...]:
        return self.prior.args

    @property
    def key(self) -> tuple[str, ...]:
        """Which of a frame's codes give each row's level."""
        return getattr(self, "by", ())

    def __str__(self) -> str:
        return self.name if self.name.isidentifier() else f"`{self.name}`"


@node
class Hyper(Variable):
    """Part of η. Stair 2 holds it at `nominal`, or else at its prior's median."""

    name: str
    prior: Distribution
    nominal: float | None = None
    shape: Any = None

    def __post_init__(self) -> None:
        self._check()
        for part in walk(*self.parents):
            if isinstance(part, Param | Col):
                raise SpecError(
                    f"The prior of Hyper {self.name!r} uses {part}. A Hyper may depend only on "
                    f"numbers and other Hypers: declare {self.name!r} as a Param."
                )
        if variables_in(*self.prior.bounds):
            raise SpecError(f"The bounds of Hyper {self.name!r} must be numbers.")
        if self.nominal is not None:
            lower, upper = self.prior.support
            real = isinstance(self.nominal, numbers.Real) and math.isfinite(self.nominal)
            if not (real and lower <= self.nominal <= upper):
                raise SpecError(
                    f"The nominal value of {self.name!r} must be a number in "
                    f"[{lower:g}, {upper:g}], not {self.nominal!r}."
                )
            object.__setattr__(self, "nominal", float(self.nominal))

    def __repr__(self) -> str:
        nominal = "" if self.nominal is None else f", nominal {self.nominal:g}"
        return f"{self.name} ~ {self.prior}{nominal}"


@node
class Param(Variable):
    """Part of θ: one value, or one array of `shape`, for each level of `by`.

    Normal Params with the same `by` and the same `correlation` (a Hyper with an LKJCorr prior,
    or a number) are jointly normal within each group. A `structure` links a normal Param's levels.
    """

    name: str
    prior: Distribution
    by: Any = None
    shape: Any = None
    correlation: Expr | None = None
    structure: Any = None

    def __post_init__(self) -> None:
        if self.correlation is not None:
            object.__setattr__(self, "correlation", as_expr(self.correlation))
        self._check()
        by = (self.by,) if isinstance(self.by, str) else () if self.by is None else self.by
        named = isinstance(by, Sequence) and all(isinstance(name, str) for name in by)
        if not named or len(set(by)) < len(by):
            raise SpecError(
                f"`by` of {self.name!r} must be a column's name or a list of distinct names, "
                f"not {self.by!r}."
            )
        object.__setattr__(self, "by", tuple(by))
        for part in walk(*self.parents):
            if not by and (isinstance(part, Col) or (isinstance(part, Param) and part.by)):
                raise SpecError(
                    f"{self.name!r} has one value, but its prior uses {part}, which has many. "
                    f"Give {self.name!r} a `by` column."
                )
        if self.correlation is not None and not self.prior.family.is_normal:
            raise SpecError(
                f"{self.name!r} is correlated with other effects, so its prior must be Normal. "
                "Write (x || g) for independent effects."
            )
        if self.structure is not None:
            self._check_structure()

    def at(self, column: str | Sequence[str]) -> Expr:
        """The value at the level that another column names, as in `attack.at("home")`."""
        if not self.by:
            raise SpecError(f"{self.name!r} has no levels for at() to choose from. Give it a `by`.")
        return _at(self, self.by, column)

    def _check_structure(self) -> None:
        spread = (
            walk(self.prior.scale) if self.prior.family.is_normal and self.prior.scale else None
        )
        is_plain = spread is not None and not any(isinstance(x, Param | Col) for x in spread)
        if not (isinstance(self.structure, Expr) and self.by and is_plain) or self.correlation:
            raise SpecError(
                f"With a `structure`, {self.name!r} needs a `by` column, no `correlation`, and a "
                "Normal prior whose sigma is the same for all levels."
            )

    @property
    def parents(self) -> tuple[Expr, ...]:
        return self.prior.args + tuple(
            x for x in (self.correlation, self.structure) if x is not None
        )

    def __repr__(self) -> str:
        by = f"[{', '.join(self.by)}]" if self.by else ""
        shape = f", shape {self.lengths}" if self.shape else ""
        joint = "" if self.correlation is None else f", correlation {self.correlation}"
        joint += "" if self.structure is None else f", structure {self.structure}"
        return f"{self.name}{by} ~ {self.prior}{shape}{joint}"


@node
class Derived(Expr):
    """A named function of variables, which results report and which changes no fit.

    Use it in a prior or a likelihood, or else give it to `Spec`.
    """

    name: str
    expression: Expr

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise SpecError(f"A Derived needs a name as its first argument, not {self.name!r}.")
        object.__setattr__(self, "expression", as_expr(self.expression))
        used = uses_in(self.expression)
        if not used:
            raise SpecError(f"Derived {self.name!r} must use a Param or a Hyper.")
        for part in used:
            if isinstance(part, At):
                raise SpecError(
                    f"Derived {self.name!r} uses {part}, which has a value for each row and not "
                    "for each group. Leave it unnamed, or name it before at() is applied."
                )
            if part.prior.family.is_correlation:
                raise SpecError(
                    f"Derived {self.name!r} uses the correlation {part.name!r}, which cannot "
                    "enter arithmetic. Compute it from idata."
                )

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.expression,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Derived(self.name, *children)

    def at(self, column: str | Sequence[str]) -> Expr:
        """As `Param.at`."""
        groupings = {variable.key for variable in variables_in(self) if variable.key}
        if len(groupings) != 1 or any(isinstance(x, Col | Is | Lookup) for x in walk(self)):
            raise SpecError(f"For at(), {self.name!r} must use one grouping and no columns.")
        return _at(self, groupings.pop(), column)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{self.name} = {self.expression}"


def _at(indexed: Any, by: tuple[str, ...], column: str | Sequence[str]) -> Expr:
    columns = (column,) if isinstance(column, str) else column
    named = isinstance(columns, Sequence) and all(isinstance(name, str) for name in columns)
    if not named or len(columns) != len(by):
        raise SpecError(
            f"{indexed}.at() takes a column's name for each of {listed(by)}, not {column!r}."
        )
    return indexed if tuple(columns) == by else At((indexed,), tuple(columns))


@node
class At(Compound):
    """A grouped Param, the one item of `args`, at the level that `columns` name in each row.

    Until a `Spec` has written it out, the item may be a `Derived`.
    """

    args: tuple[Param]
    columns: tuple[str, ...]

    @property
    def param(self) -> Param:
        return self.args[0]

    @property
    def name(self) -> str:
        return self.param.name

    @property
    def by(self) -> tuple[str, ...]:
        return self.param.by

    @property
    def key(self) -> tuple[str, ...]:
        """Not just the columns, which may be a grouping of their own with other levels."""
        return (*self.by, _AT, *self.columns)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        def indexed(part: Expr) -> Expr | None:
            is_grouped = isinstance(part, Derived) or (isinstance(part, Param) and part.by)
            return part.at(self.columns) if is_grouped else None  # type: ignore[attr-defined]

        return rewrite(children[0], indexed)

    def __str__(self) -> str:
        return f"{self.param}.at({', '.join(self.columns)})"


def grouping_of(key: tuple[str, ...]) -> tuple[str, ...]:
    """The grouping whose levels a frame's codes name."""
    return key[: key.index(_AT)] if _AT in key else key


def key_name(key: tuple[str, ...]) -> str:
    """A frame's codes in words: `team`, or `team_at_home`."""
    return ":".join(key).replace(f":{_AT}:", "_at_")


def uses_in(*exprs: Expr) -> list[Variable | At]:
    """As `variables_in`, but a Param with `at` counts apart from the Param itself."""
    found: list[Variable | At] = []
    for expr in exprs:
        found += [expr] if isinstance(expr, Variable | At) else uses_in(*expr.children)
    return list(dict.fromkeys(found))


def _shape(name: str, shape: Any) -> Shape:
    if shape is None:
        return ()
    axes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if all(isinstance(axis, numbers.Integral) and axis > 0 for axis in axes):  # type: ignore[operator]
        return tuple(map(int, axes))
    if all(isinstance(axis, tuple) and axis for axis in axes):
        return axes
    raise SpecError(f"The shape of {name!r} must be positive whole numbers, not {shape!r}.")


def variables_in(*exprs: Expr) -> list[Variable]:
    return list(dict.fromkeys(part for part in walk(*exprs) if isinstance(part, Variable)))


@dataclass(frozen=True)
class Alias:
    """A formula's column that was dropped: in the fitted rows it was a weighted sum of `parts`.

    The model speaks only of rows where that holds to within `slack`. `partners` names the
    parts that matter.
    """

    name: str
    column: Expr
    parts: tuple[Expr, ...]
    weights: tuple[float, ...]
    partners: tuple[str, ...]
    slack: float

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.column, *self.parts)


def substitute(expr: Expr, values: dict[Any, Expr]) -> Expr:
    return rewrite(expr, lambda part: part.replaced_from(values))
