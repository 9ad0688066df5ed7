"""A whole model: what is observed, and the `Spec` that gathers every variable from that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bayes_ladder.errors import SpecError, listed, nearest
from bayes_ladder.expressions.tree import (
    Col,
    Expr,
    Is,
    Lookup,
    Term,
    is_op,
    rewrite,
    walk,
)
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.numerics.ranges import Range
from bayes_ladder.spec.nodes import (
    Alias,
    At,
    Derived,
    Hyper,
    Param,
    Variable,
    variables_in,
)


@dataclass(frozen=True, repr=False)
class Observed:
    """A column of the table and its likelihood."""

    column: str | Expr
    likelihood: Distribution
    aliases: tuple[Alias, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.column, str | Expr) or variables_in(self.response):
            raise SpecError(f"Observed takes a column's name first, not {self.column!r}.")
        if isinstance(self.column, Col):
            object.__setattr__(self, "column", self.column.name)
        like = self.likelihood
        if (
            not isinstance(like, Distribution)
            or not like.family.proper
            or like.family.is_correlation
        ):
            raise SpecError(
                f"The likelihood of {self.name!r} must be a proper distribution such as "
                f"bl.Normal(mu=..., sigma=...), not {like!r}."
            )

    @property
    def response(self) -> Expr:
        return Col(self.column) if isinstance(self.column, str) else self.column

    @property
    def name(self) -> str:
        return self.column.column if isinstance(self.column, Is) else str(self.column)

    def __repr__(self) -> str:
        return f"{self.column} ~ {self.likelihood}"


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """A whole model, found by following each `Observed` back through its variables."""

    observed: tuple[Observed, ...]
    derived: tuple[Derived, ...]

    def __init__(self, *parts: Observed | Derived) -> None:
        items = [part for part in parts if isinstance(part, Observed)]
        given = [part for part in parts if isinstance(part, Derived)]
        if not items or len(items) + len(given) < len(parts):
            raise SpecError("Spec takes one or more Observed(column, likelihood), and any Derived.")
        observed, derived = _written_out(items, given)
        object.__setattr__(self, "observed", observed)
        object.__setattr__(self, "derived", derived)
        names = [item.name for item in observed]
        if len(set(names)) < len(names):
            raise SpecError(
                f"A column can be observed only once, but the spec has {listed(names)}."
            )
        if not self.variables:
            raise SpecError("The spec has nothing to estimate. Use a Param or a Hyper in it.")
        self.supports  # noqa: B018  (checks each prior against its use)
        self._check_indexed()
        for quantity in derived:
            self._check_derived(quantity)

    def _check_derived(self, derived: Derived) -> None:
        if derived.name in self.variables:
            raise SpecError(f"A Derived and a variable are named {derived.name!r}. Rename one.")
        for variable in variables_in(derived.expression):
            if self.variables.get(variable.name) != variable:
                raise SpecError(
                    f"Derived {derived.name!r} uses {variable.name!r}, on which no Observed "
                    "depends. Build it from the model's own variables."
                )

    def _check_indexed(self) -> None:
        """A row names several levels of these groupings, so its other cells describe none."""
        shared = {use.by: use for use in self.indexed}
        for param in (param for param in self.params if param.by in shared):
            for part in walk(*param.parents):
                is_foreign = isinstance(part, Param) and part.by not in ((), param.by)
                if is_foreign or isinstance(part, Col | Is | Lookup):
                    raise SpecError(
                        f"The prior of {param.name!r} uses {part}, but with {shared[param.by]} a "
                        f"row does not belong to one level of {':'.join(param.by)!r}. Move "
                        f"{part} into the likelihood."
                    )

    @cached_property
    def indexed(self) -> tuple[At, ...]:
        """Every use of `at`."""
        parts = walk(*(arg for item in self.observed for arg in item.likelihood.args))
        return tuple(dict.fromkeys(part for part in parts if isinstance(part, At)))

    def is_indexed(self, by: tuple[str, ...]) -> bool:
        """Whether `at` names the levels of a grouping by other columns."""
        return any(use.by == by for use in self.indexed)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Every variable by name, each after those that it depends on."""
        found: dict[str, Variable] = {}

        def visit(*exprs: Expr) -> None:
            for variable in variables_in(*exprs):
                if variable.name not in found:
                    visit(*variable.parents)
                if found.setdefault(variable.name, variable) != variable:
                    raise SpecError(
                        f"Two different variables are named {variable.name!r}. Rename one."
                    )

        for item in self.observed:
            visit(*item.likelihood.args)
        return found

    @cached_property
    def hypers(self) -> tuple[Hyper, ...]:
        return tuple(v for v in self.variables.values() if isinstance(v, Hyper))

    @cached_property
    def params(self) -> tuple[Param, ...]:
        return tuple(v for v in self.variables.values() if isinstance(v, Param))

    @property
    def distributions(self) -> list[Distribution]:
        return [v.prior for v in self.variables.values()] + [o.likelihood for o in self.observed]

    @cached_property
    def supports(self) -> dict[str, Range]:
        """Each variable's range. A flat prior takes the range that its use demands."""
        supports = {name: variable.prior.support for name, variable in self.variables.items()}
        for used, key, (lower, upper), variable in self._direct_uses():
            low, high = supports[variable.name]
            if variable.prior.family.proper and (low < lower or high > upper):
                raise SpecError(
                    f"{variable.name!r} is the {key} of a {used.name}, which must lie in "
                    f"[{lower:g}, {upper:g}], but its prior {variable.prior} reaches outside. "
                    "Choose a prior on that range, or pass it through exp() or invlogit()."
                )
            supports[variable.name] = max(low, lower), min(high, upper)
        return supports

    def _direct_uses(self) -> Iterator[tuple[Distribution, str, Range, Variable]]:
        for used in self.distributions:
            for parameter, expr in used.arguments:
                key, allowed = parameter.name, parameter.range
                if is_op(expr, "mul") and any(isinstance(part, Col) for part in expr.children):
                    factors = [part for part in expr.children if not isinstance(part, Col)]
                    if len(factors) == 1 and allowed == (0, math.inf):
                        expr = factors[0]  # a rate times an exposure
                if key == used.family.rate and used.mean is not None:
                    expr = used.mean if isinstance(used.mean, Variable | At) else expr
                expr = expr.param if isinstance(expr, At) else expr
                if isinstance(expr, Variable):
                    yield used, key, allowed, expr

    @cached_property
    def held(self) -> frozenset[str]:
        """The Hypers that enter a Param's prior or scale a Param: stair 2 holds them."""
        names = {v.name for param in self.params for v in variables_in(*param.parents)}
        for used in self.distributions:
            for part in walk(*used.args):
                if is_op(part, "mul") or is_op(part, "div"):
                    sides = [variables_in(side) for side in part.children]
                    pure = [s for s in sides if all(isinstance(v, Hyper) for v in s)]
                    if len(pure) < len(sides) and not _is_rate(used, part):
                        names |= {v.name for side in pure for v in side}
        return frozenset(names & {hyper.name for hyper in self.hypers})

    @property
    def is_settled(self) -> bool:
        parts = walk(*(arg for used in self.distributions for arg in used.args))
        return not any(v.prior.is_default for v in self.variables.values()) and not any(
            isinstance(part, Term) for part in parts
        )

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise SpecError(
                f"The model has no variable {name!r}. It has {nearest(name, self.variables)}."
            )
        return self.variables[name]

    def revised(
        self,
        change: Callable[[Variable], Expr],
        rule: Callable[[Expr], Expr | None] = lambda expr: None,
    ) -> Spec:
        """A copy with each variable passed through `change`, parents first, and then each other
        node through `rule`, children first."""
        convert = _converter(change, rule)
        observed = [replace(o, likelihood=o.likelihood.map(convert)) for o in self.observed]

        def renewed(part: Expr) -> Expr | None:  # a Derived is not a formula's term, for `rule`
            return convert(part) if isinstance(part, Variable) else None

        derived = (Derived(x.name, rewrite(x.expression, renewed)) for x in self.derived)
        return Spec(*observed, *derived)

    def __repr__(self) -> str:
        lines = [("Hyper", self.hypers), ("Param", self.params), ("Observed", self.observed)]
        rows = [f"{kind:<9}{item!r}" for kind, items in lines for item in items]
        return "\n".join(rows + [f"{'Derived':<9}{item!r}" for item in self.derived])


def _converter(
    change: Callable[[Variable], Expr], rule: Callable[[Expr], Expr | None]
) -> Callable[[Expr], Expr]:
    """See `Spec.revised`."""
    done: dict[Variable, Expr] = {}

    def convert(expr: Expr) -> Expr:
        if not isinstance(expr, Variable):
            if expr.children:
                expr = expr.with_children(tuple(map(convert, expr.children)))
            return rule(expr) or expr
        if expr not in done:
            fresh: dict[str, Any] = {"prior": expr.prior.map(convert)}
            for key in ("correlation", "structure"):
                if getattr(expr, key, None) is not None:
                    fresh[key] = convert(getattr(expr, key))
            same = all(getattr(expr, key) == value for key, value in fresh.items())
            done[expr] = change(expr if same else replace(expr, **fresh))  # type: ignore[type-var]
        return done[expr]

    return convert


def _uses_derived(exprs: Sequence[Expr], seen: set[Variable]) -> bool:
    for part in walk(*exprs):
        if isinstance(part, Derived):
            return True
        if isinstance(part, Variable) and part not in seen:
            seen.add(part)
            if _uses_derived(part.parents, seen):
                return True
    return False


def _written_out(
    observed: Sequence[Observed], given: Sequence[Derived]
) -> tuple[tuple[Observed, ...], tuple[Derived, ...]]:
    """Each use of a Derived gives way to its expression, so that only results know of them."""
    args = [arg for item in observed for arg in item.likelihood.args]
    if not given and not _uses_derived(args, set()):
        return tuple(observed), ()
    found: dict[str, Derived] = {}

    def collect(part: Expr) -> Expr | None:
        if not isinstance(part, Derived):
            return None
        if found.setdefault(part.name, part) != part:
            raise SpecError(f"Two different quantities are named {part.name!r}. Rename one.")
        return part.expression

    convert = _converter(lambda variable: variable, collect)
    plain = [replace(item, likelihood=item.likelihood.map(convert)) for item in observed]
    for derived in given:
        convert(derived)
    return tuple(plain), tuple(found.values())


def _is_rate(used: Distribution, expr: Expr) -> bool:
    """Whether an expression stands in the place of a rate, where shape / mean scales nothing."""
    rate = used.family.rate
    return rate is not None and expr == used.args[used.family.names.index(rate)]
