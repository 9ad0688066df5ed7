"""A spec bound to a table: everything that the routes and builders start from."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError, SpecError, listed, warn
from bayes_ladder.expressions.tree import Col, Expr, Is, Lookup, Matrix, number, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.coordinates import Coordinates
from bayes_ladder.model.derived import Reported
from bayes_ladder.model.design.default_priors import Scales, settle_priors
from bayes_ladder.model.design.redundancy import dropped_notes, without_redundancy
from bayes_ladder.model.design.standardise import standardise
from bayes_ladder.model.design.terms import settle_terms
from bayes_ladder.model.frames import ONE_ROW, By, Frame
from bayes_ladder.model.groupings import groupings_of
from bayes_ladder.model.layout import Layout
from bayes_ladder.model.needs import complete_rows, needs_of, observed_needs, with_pi_column
from bayes_ladder.model.rules import enforce, finite_rules, rules, silence
from bayes_ladder.spec.algebra import Element, Link, NotScalar, link_of, scalar, scalars, weights
from bayes_ladder.spec.nodes import Param, Variable, grouping_of, variables_in
from bayes_ladder.spec.whole import Observed, Spec
from bayes_ladder.tables.labels import locate
from bayes_ladder.tables.load import load
from bayes_ladder.tables.table import Labels, Table


@dataclass(frozen=True, eq=False)
class Observation:
    """One `Observed` with the rows that carry information about it.

    `likelihood` is over scalars, or None where it cannot be taken row by row.
    """

    observed: Observed
    frame: Frame
    likelihood: Distribution | None

    @cached_property
    def link(self) -> Link | None:
        """The predictor of the mean."""
        return link_of(self.likelihood) if self.likelihood else None

    @cached_property
    def links(self) -> dict[str, Link]:
        """The predictor of each parameter, as it was given, that can have one."""
        if self.likelihood is None:
            return {}
        names = [parameter.name for parameter, _ in self.likelihood.arguments if parameter.links]
        return {name: found for name in names if (found := link_of(self.likelihood, name))}


@dataclass(frozen=True, eq=False)
class Bound:
    """`declared` is the spec as written and `spec` as settled. `everything` has every complete
    row; `frames` has, for each `Observed`, the rows that carry information."""

    declared: Spec
    spec: Spec
    everything: Frame
    frames: tuple[Frame, ...]
    layout: Layout
    notes: tuple[str, ...] = ()
    #: The values of η in an updated fit, which no stair may move.
    frozen: np.ndarray | None = None
    _level_frames: dict[By, Frame] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out everything that is cached.
        public = (item.name for item in fields(self) if not item.name.startswith("_"))
        return type(self), tuple(getattr(self, name) for name in public)

    @property
    def table(self) -> Table:
        return self.everything.table

    def level_frame(self, by: By) -> Frame:
        """One row for each level of a grouping. A level without rows has NaN in its columns."""
        if not by:
            return ONE_ROW
        if by not in self._level_frames:
            rows = self.everything.take(self.layout.groupings[by].first_rows())
            numbers, codes = rows.table.numbers, rows.codes | {by: np.arange(rows.size)}
            if (is_empty := self.has_no_rows(by)).any():
                numbers = {key: np.where(is_empty, np.nan, x) for key, x in numbers.items()}
                codes = {
                    k: np.where(is_empty, self._by_label(by, grouping_of(k)), x)
                    for k, x in codes.items()
                }
            self._level_frames[by] = Frame(Table(rows.size, numbers, rows.table.labels), codes)
        return self._level_frames[by]

    def has_no_rows(self, by: By) -> np.ndarray:
        """By level. Only a structure can have such levels."""
        count = self.layout.levels(by)
        if all(param.structure is None for param in self.spec.params if param.by == by):
            return np.zeros(count, bool)
        return self.everything.rows_naming(by, count) == 0

    def _by_label(self, inner: By, outer: By) -> np.ndarray:
        """The level of `outer` that each label of `inner` names, or else an unseen one."""
        labels, known = (self.layout.groupings[by].levels for by in (inner, outer))
        places = np.full(len(labels), -1)
        if set(outer) <= set(inner):
            columns = [labels.get_level_values(inner.index(name)) for name in outer]
            places = locate(known, pd.MultiIndex.from_arrays(columns) if outer[1:] else columns[0])
        return np.where(places < 0, len(known) + np.arange(len(labels)), places)

    def is_within(self, inner: By, outer: By) -> bool:
        """Whether each level of `inner` lies in one level of `outer`."""
        if self.spec.is_indexed(inner):
            return outer in ((), inner)
        if self.spec.is_indexed(outer) and not set(outer) <= self.table.labels.keys():
            return False
        if set(outer) <= set(inner):
            return True
        if not inner or np.count_nonzero(~self.has_no_rows(outer)) > self.layout.levels(inner):
            return False
        codes = self.everything.codes
        return np.array_equal(self.level_frame(inner).codes[outer][codes[inner]], codes[outer])

    @cached_property
    def priors(self) -> dict[Element, Distribution]:
        """Each scalar's prior, without correlations; absent where it cannot be taken apart."""
        found: dict[Element, Distribution] = {}
        for variable in self.spec.variables.values():
            try:
                found |= zip(self.layout.elements(variable), self._split_prior(variable))
            except NotScalar:
                continue
        return found

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.layout, self.priors)

    @cached_property
    def chained_priors(self) -> dict[Element, Distribution]:
        """Each scalar's prior given the scalars before it. Linked effects have none."""
        found = {part: prior for part, prior in self.priors.items() if not part.is_param}
        for latent in dict.fromkeys(self.layout.latents.values()):
            found |= latent.conditional(self.priors)
        return found

    def _split_prior(self, variable: Variable) -> list[Distribution]:
        prior, count = variable.prior, self.layout.widths[variable.name]
        if prior.custom is not None:
            return prior.custom.split(scalar_form(prior), self.layout.elements(variable))
        if prior.family.takes_lists or not variable.shape:
            return [scalar_form(prior)] * count
        try:
            args = {
                arg: np.broadcast_to(scalars(arg), variable.lengths).ravel() for arg in prior.args
            }
        except ValueError as error:
            if isinstance(error, SpecError):
                raise
            raise SpecError(
                f"The prior {prior} does not fit the shape {variable.lengths} of "
                f"{variable.name!r}. Set `shape=` to match it."
            ) from None
        return [prior.map(lambda arg, i=i: args[arg][i % len(args[arg])]) for i in range(count)]  # type: ignore[misc]

    @cached_property
    def observations(self) -> tuple[Observation, ...]:
        def attempt(item: Observed) -> Distribution | None:
            try:
                return scalar_form(item.likelihood)
            except NotScalar:
                return None

        pairs = zip(self.spec.observed, self.frames)
        return tuple(Observation(item, frame, attempt(item)) for item, frame in pairs)

    @property
    def only(self) -> Observation | None:
        """The only observation, or None if there are several."""
        return self.observations[0] if len(self.observations) == 1 else None

    @property
    def leading(self) -> Observation:
        """The observation that starts and centring are taken from, where any one would do."""
        return self.observations[0]

    @cached_property
    def likelihoods(self) -> tuple[Distribution | None, ...]:
        return tuple(observation.likelihood for observation in self.observations)

    @cached_property
    def links(self) -> tuple[Link | None, ...]:
        return tuple(observation.link for observation in self.observations)

    @cached_property
    def centring(self) -> tuple[Element, dict[Element, float]] | None:
        """The intercept, and the mean of each coefficient's column.

        Solvers work with the intercept at those means, which a covariate far from 0 requires.
        """
        parts, frame = self.leading.link, self.leading.frame
        columns = weights(parts.predictor) if parts and frame.size else {}
        free = {
            part: column
            for part, column in columns.items()
            if part and not part.by and self.spec.supports[part.name] == (-np.inf, np.inf)
        }
        intercept = next((part for part, column in free.items() if number(column) == 1), None)
        means = {p: frame.mean(c) for p, c in free.items() if number(c) is None}
        # A standard column is centred already, to rounding.
        means = {p: m for p, m in means.items() if abs(m) > 1e-6 * abs(frame.data(free[p])[0])}
        return (intercept, means) if intercept and means else None


def scalar_form(used: Distribution) -> Distribution:
    """The same distribution over scalar expressions; lists of parameters stay lists."""

    def items(arg: Expr) -> Expr:
        parts = tuple(scalars(arg).flat)
        return Matrix(parts, tuple(map(str, range(len(parts))))) if len(parts) > 1 else parts[0]

    return used.map(items if used.family.takes_lists else scalar)


@dataclass(frozen=True)
class InMemory:
    frame: Frame

    def is_number(self, column: str) -> bool:
        return self.frame.table.is_number(column)

    def levels(self, column: str) -> tuple[Any, ...]:
        return tuple(self.frame.table.labels[column].levels.tolist())

    def mean(self, expr: Expr) -> float:
        return self.frame.mean(expr)

    def count(self) -> int:
        return self.frame.table.count

    def rows(self) -> Frame:
        return self.frame


def bind(declared: Spec, source: Any, encoding: str | None = None, quiet: bool = False) -> Bound:
    """`quiet` is for rows whose missing values have been reported before."""
    if not isinstance(declared, Spec):
        raise SpecError(
            f"The first argument must be a Spec, not {type(declared).__name__}. "
            "Make one with bl.Spec, bl.formula or a template."
        )
    declared = with_pi_column(declared, source, encoding)
    table = load(source, observed_needs(*declared.observed), encoding)
    table, masks, notes = complete_rows(declared.observed, table)
    if notes and not quiet:
        warn(" ".join(notes))
    spec = settle_terms(declared, InMemory(Frame(table)))
    return assemble(declared, spec, table, masks, notes)


def assemble(
    declared: Spec, spec: Spec, table: Table, masks: list[np.ndarray | None], notes: list[str]
) -> Bound:
    """Bind a spec whose terms are settled to complete rows, settling any default priors."""
    groupings, codes = groupings_of(spec, table)
    everything = Frame(table, codes)
    frames = tuple(
        _informative(item, everything if mask is None else everything.take(np.flatnonzero(mask)))
        for item, mask in zip(spec.observed, masks)
    )
    spec = without_redundancy(declared, spec, frames)
    notes = [*notes, *dropped_notes(spec)]
    if not declared.is_settled:
        spec = _with_defaults(spec, frames[0], groupings)
    for item in spec.observed:
        if isinstance(item.column, Is):
            notes = [*notes, f"In {item.name!r}, {item.column.level!r} counts as success."]
    layout = Layout(spec, groupings)
    bound = Bound(declared, spec, everything, frames, layout, tuple(dict.fromkeys(notes)))
    check_group_levels(bound)
    return bound


def _with_defaults(spec: Spec, frame: Frame, groupings: dict[By, Labels]) -> Spec:
    """In standard coordinates, on which the default priors are then set."""
    defaults = any(variable.prior.is_default for variable in spec.variables.values())
    try:
        if frame.size:
            spec = standardise(spec, Scales(spec.observed[0], frame, groupings))
        return settle_priors(spec, Scales(spec.observed[0], frame, groupings)) if defaults else spec
    except NotScalar:
        raise SpecError("Default priors do not reach through apply(). Give priors.") from None


def _informative(observed: Observed, frame: Frame) -> Frame:
    if frame.frequency is None:  # a reduced table was checked where it was reduced
        enforce(rules(observed), frame)
    silent = silence(observed.likelihood)
    if silent is None:
        return frame
    speaks = frame.column(silent[0]) != silent[1]
    return frame if speaks.all() else frame.take(np.flatnonzero(speaks))


def check_group_levels(bound: Bound) -> None:
    for param in bound.spec.params:
        _check_group_level(bound, param)
    for derived in bound.layout.derived.values():
        if varying := _varying_part(bound, derived):
            where = f"level of {':'.join(derived.by)!r}" if derived.by else "table"
            raise DataError(
                f"Derived {derived.name!r} uses {varying}, but the model does not give that one "
                f"value for each {where}. Leave it unnamed, and get values by row from "
                'predict(target="mean").'
            )


def _varying_part(bound: Bound, derived: Reported) -> Expr | None:
    """The first variable or column that a level of the grouping does not settle."""
    by, rows = derived.by, bound.everything
    for part in walk(derived.expression):
        if isinstance(part, Param) and not bound.is_within(by, part.by):
            return part
        if not isinstance(part, Col | Is | Lookup):
            continue
        if not by or bound.spec.is_indexed(by) or part not in rows.table.numbers:
            return part
        own, codes = bound.level_frame(by).data(part), rows.codes[by]
        if np.isnan(own).any() or ((rows.data(part) != own[codes]) & (codes >= 0)).any():
            return part
    return None


def _check_group_level(bound: Bound, param: Param) -> None:
    """Whatever a group's prior uses must have one value in that group."""
    group = ", ".join(param.by)
    for parent in variables_in(*param.parents):
        if isinstance(parent, Param) and not bound.is_within(param.by, parent.by):
            raise DataError(
                f"{param.name!r} depends on {parent.name!r}, but some level of {group!r} lies in "
                f"more than one level of {', '.join(parent.by)!r}. If labels repeat between "
                f"them, use by={[*parent.by, *param.by]}."
            )
    _check_levels_without_rows(bound, param)
    needs = needs_of(param.parents)
    if not needs.numbers or not param.by:
        return
    codes = bound.everything.codes[param.by]
    enforce(finite_rules(*param.parents), bound.everything)
    for name in needs.numbers:
        values = bound.everything.data(Col(name))
        differs = (values != bound.level_frame(param.by).data(Col(name))[codes]) & (codes >= 0)
        if differs.any():
            row = int(np.argmax(differs))
            raise DataError(
                f"Column {name!r} is in the prior of {param.name!r}, so it needs one value in "
                f"each level of {group!r}, but {bound.table.place(row)} differs ({values[row]:g}). "
                "Use a group's summary, or move the column into the likelihood."
            )


def _check_levels_without_rows(bound: Bound, param: Param) -> None:
    """Only rows say what a level's covariates are, and which coarser group it lies in."""
    if not param.by or not (is_empty := bound.has_no_rows(param.by)).any():
        return
    codes, layout = bound.level_frame(param.by).codes, bound.layout
    for part in walk(*param.parents):
        by = part.by if isinstance(part, Param) else ()
        if isinstance(part, Col | Is | Lookup) or (by and codes[by].max() >= layout.levels(by)):
            empty = listed(layout.groupings[param.by].levels[is_empty].tolist())
            raise DataError(
                f"The prior of {param.name!r} uses {part}, which is unknown for the levels that "
                f"have no rows ({empty}). Move it into the likelihood."
            )
