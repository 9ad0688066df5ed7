"""Draw tables from a spec, on a design that gives everything but the responses."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_ladder.decisions.forward import draw_rows, draw_vectors, require_priors, to_draw
from bayes_ladder.decisions.subjects import by_label
from bayes_ladder.errors import DataError, SpecError, listed
from bayes_ladder.expressions.tree import Col, Expr, Is, Op, walk
from bayes_ladder.inference.solution import Options, exactly
from bayes_ladder.latents.correlated import partial_correlations
from bayes_ladder.model.bound import Bound, InMemory, check_group_levels
from bayes_ladder.model.design.default_priors import with_plain_correlation
from bayes_ladder.model.design.terms import settle_terms
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.groupings import groupings_of
from bayes_ladder.model.layout import Layout, flat_labels
from bayes_ladder.model.needs import gaps, needs_of, with_pi_column
from bayes_ladder.model.rules import enforce, parameter_rules, silence
from bayes_ladder.numerics.ranges import TINY
from bayes_ladder.posterior.inference_data import dataset
from bayes_ladder.spec.whole import Observed, Spec
from bayes_ladder.tables.load import load
from bayes_ladder.tables.memory import in_rows
from bayes_ladder.tables.table import Table

_INVERSES: dict[str, Any] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda x: 10.0**x,
    "neg": np.negative,
}


def simulate(
    spec: Spec, design: Any, at: Mapping[str, Any] | None = None, seed: int | None = None
) -> tuple[pd.DataFrame, xr.Dataset]:
    """The design with responses drawn from the model, and the true values behind them.

    `at` fixes variables by name; the others are drawn from their priors. A grouped variable takes
    one number, a Series or dict by label, or an array in the order of `fit.groups()`.
    """
    simulator = Simulator(spec, design, at)
    vectors, responses = simulator.draw(1, generator(seed))
    table = simulator.filled(as_pandas(design, simulator.design), responses, 0)
    truth = simulator.bound.coordinates.typed(vectors[0])
    return table, dataset(simulator.bound, exactly(truth), simulator.names)


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(Options(seed=seed).seed)


class Simulator:
    """A spec bound once to a design, from which any number of tables can be drawn at a time."""

    def __init__(self, declared: Spec, design: Any, at: Mapping[str, Any] | None) -> None:
        if not isinstance(declared, Spec):
            raise SpecError(
                f"The first argument must be a Spec, not {type(declared).__name__}. "
                "Make one with bl.Spec, bl.formula or a template."
            )
        declared = with_pi_column(declared, design)
        # A response of two labels is drawn as 0 and 1.
        declared = Spec(
            *(
                replace(item, column=item.name) if isinstance(item.column, Is) else item
                for item in declared.observed
            ),
            *declared.derived,
        )
        self.columns = [_source_column(item) for item in declared.observed]
        self.design = _load_design(declared, design, self.columns)
        self.bound = _bind_design(declared, self.design, self.columns)
        self.fixed = _fixed_values(self.bound, at)
        self.variables = to_draw(self.bound.spec, self.fixed)
        require_priors(self.variables, "Give proper priors with priors=, or values with at=.")
        known = {*self.fixed, *(variable.name for variable in self.variables)}
        self.names = [name for name in self.bound.layout.spans if name in known]
        self.names += [
            x.name
            for x in self.bound.layout.derived.values()
            if all(v.name in known for v in x.variables)
        ]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
        """True vectors, and each response's column by (replication, row)."""
        bound, responses = self.bound, []
        vectors = self._vectors(count, rng)
        frame = bound.everything
        for place, (item, column) in enumerate(zip(bound.spec.observed, self.columns)):
            drawn = draw_rows(bound, place, vectors, frame, rng)
            if (silent := silence(item.likelihood)) is not None:
                drawn = np.where(frame.data(silent[0]) == silent[1], 0.0, drawn)
            responses.append(_undone(item.response, drawn))
            if place + 1 < len(self.columns):  # a later Observed may use this column
                numbers = {**frame.table.numbers, Col(column): responses[-1]}
                frame = Frame(replace(frame.table, numbers=numbers), frame.codes)
        return vectors, responses

    def _vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """`at` is in the user's coordinates, and a fitted spec's priors in the standard ones."""
        bound, coordinates, spans = self.bound, self.bound.coordinates, self.bound.layout.spans
        if coordinates.moved.isdisjoint(self.fixed):
            return draw_vectors(bound, self.variables, self.fixed, count, rng)
        ungrouped = [v for v in bound.spec.variables.values() if not getattr(v, "by", ())]
        drawable = [v for v in ungrouped if v.prior.family.proper]
        drawn = np.nan_to_num(draw_vectors(bound, drawable, {}, count, rng))
        typed, held = coordinates.typed(drawn), np.zeros(bound.layout.size, bool)
        for name, flat in self.fixed.items():
            typed[:, spans[name]], held[spans[name]] = flat, True
        standard = coordinates.holding(drawn, typed, held)
        known = {
            name: standard[:, spans[name]] for name in (*self.fixed, *(v.name for v in ungrouped))
        }
        rest = [variable for variable in self.variables if variable.name not in known]
        return draw_vectors(bound, rest, known, count, rng)

    def filled(self, design: pd.DataFrame, responses: list[np.ndarray], row: int) -> pd.DataFrame:
        """A copy of the design with one replication's responses."""
        table = design.copy()
        for item, column, values in zip(self.bound.spec.observed, self.columns, responses):
            whole = item.likelihood.family.discrete and item.response == Col(column)
            fits = whole and values[row].max() < 2.0**63
            table[column] = values[row].astype(np.int64) if fits else values[row]
        return table


def as_pandas(design: Any, loaded: Table) -> pd.DataFrame:
    """The whole design; of a file, the columns that the model uses."""
    if isinstance(design, pd.DataFrame):
        return design
    if isinstance(design, Mapping):
        rows = pd.RangeIndex(loaded.size) if loaded.index is None else loaded.index
        return pd.DataFrame({key: in_rows(values, rows) for key, values in design.items()}, rows)
    if isinstance(design, str | os.PathLike):
        labels = {name: coded.levels[coded.codes] for name, coded in loaded.labels.items()}
        return pd.DataFrame(labels | {key.name: x for key, x in loaded.numbers.items()})  # type: ignore[attr-defined]
    import narwhals as nw

    frame = nw.from_native(design)
    return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_pandas()


def _source_column(item: Observed) -> str:
    expr = item.response
    while isinstance(expr, Op) and expr.name in _INVERSES:
        expr = expr.children[0]
    if not isinstance(expr, Col):
        raise SpecError(
            f"The response {item.name} cannot be turned back into a column. Simulate a plain "
            "column in its place, or its log."
        )
    return expr.name


def _undone(response: Expr, values: np.ndarray) -> np.ndarray:
    if not isinstance(response, Op):
        return values
    return _undone(response.children[0], _INVERSES[response.name](values))


def _load_design(spec: Spec, design: Any, responses: list[str]) -> Table:
    in_priors = needs_of(parent for param in spec.params for parent in param.parents).names
    for place, item in enumerate(spec.observed):
        used = needs_of(item.likelihood.args).names
        early = [name for name in responses[place:] if name in used]
        if early := early or [name for name in responses if name in in_priors]:
            raise SpecError(
                f"The model uses {early[0]!r} before it has been drawn. List that Observed first, "
                "keep it out of priors, and give binomial trials as a column of their own."
            )
    needs = needs_of(arg for item in spec.observed for arg in item.likelihood.args)
    needs = replace(needs, numbers=tuple(n for n in needs.numbers if n not in responses))
    table = load(design, needs)
    if not table.size:
        raise DataError("The design has no rows. Give it one for each observation to draw.")
    for name, missing in gaps(table, needs).items():
        raise DataError(
            f"Column {name!r} of the design is missing in {table.place(int(np.argmax(missing)))}. "
            "Fill it in or drop the row."
        )
    return table


def _bind_design(declared: Spec, design: Table, responses: list[str]) -> Bound:
    """As `bind` does, but with no responses to check or to set default priors from."""
    drawn = {Col(name) for name in responses}
    blanks: dict[Expr, np.ndarray] = {column: np.ones(design.size) for column in drawn}
    table = replace(design, numbers=design.numbers | blanks)
    spec = settle_terms(declared, InMemory(Frame(table))).revised(with_plain_correlation)
    groupings, codes = groupings_of(spec, table)
    everything = Frame(table, codes)
    frames = []
    for item in spec.observed:
        rules = parameter_rules(item.likelihood)
        enforce((rule for rule in rules if drawn.isdisjoint(walk(*rule.args))), everything)
        silent = silence(item.likelihood)
        speaks = np.ones(1, bool) if silent is None else everything.column(silent[0]) != silent[1]
        frames.append(everything if speaks.all() else everything.take(np.flatnonzero(speaks)))
    bound = Bound(declared, spec, everything, tuple(frames), Layout(spec, groupings))
    check_group_levels(bound)
    return bound


def _fixed_values(bound: Bound, at: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
    """Each fixed variable as its stretch of a flat vector."""
    if at is not None and not isinstance(at, Mapping):
        raise SpecError(f"`at` must map names to values, as in {{'tau': 2}}, not be {at!r}.")
    layout, fixed = bound.layout, {}
    originals = {layout.names[name]: name for name in layout.spans}
    for key, value in ({} if at is None else at).items():
        name = bound.spec.variable(key if key in layout.spans else originals.get(key, key)).name
        values = _arranged(bound, name, value)
        is_matrix = name in layout.matrices
        fixed[name] = _partials(name, values) if is_matrix else _inside(bound, name, values.ravel())
    for block in layout.correlated:
        names = dict.fromkeys(member.name for member in block.members)
        if 0 < len(names.keys() & fixed.keys()) < len(names):
            raise SpecError(
                f"{listed(names)} are correlated, so `at` must fix all or none of them."
            )
    return fixed


def _arranged(bound: Bound, name: str, value: Any) -> np.ndarray:
    """A value in the variable's own shape, following any labels that it has."""
    layout, role = bound.layout, f"at[{name!r}]"
    axes, by = layout.axes(name), getattr(bound.spec.variables[name], "by", ())
    shape = tuple(map(len, axes.values()))
    if isinstance(value, xr.DataArray) and set(value.dims) == set(axes):
        for dim, labels in axes.items():
            if dim in value.indexes:
                places = pd.Series(np.arange(value.sizes[dim]), value.indexes[dim])
                value = value.isel({dim: by_label(places, pd.Index(labels), role)})
        value = value.transpose(*axes).values
    elif isinstance(value, Mapping | pd.Series | pd.DataFrame) and axes:
        value = pd.Series(value) if isinstance(value, Mapping) else value
        index = layout.groupings[by].levels if by else pd.Index(next(iter(axes.values())))
        index = flat_labels(index) if value.index.nlevels < index.nlevels else index
        rows = by_label(pd.Series(np.arange(len(value)), value.index), index, role)
        value = np.array(value.iloc[rows].to_numpy().tolist())
    try:
        values = np.asarray(value, float)
        if name in layout.matrices and not values.ndim:
            return np.where(np.eye(shape[0]), 1.0, values)
        if values.size == 1:
            return np.full(shape, values.item())
        return np.broadcast_to(values, shape)
    except (TypeError, ValueError):
        wanted = f" or an array of shape {shape}" if shape else ""
        raise SpecError(f"{role} must be a number{wanted}.") from None


def _inside(bound: Bound, name: str, values: np.ndarray) -> np.ndarray:
    """With the arithmetic's stand-ins for the ends of the variable's range."""
    lower, upper = bound.spec.supports[name]
    is_shape = lower == 0 and any(hyper.name == name for hyper in bound.spec.hypers)
    good = (values >= lower) & (values <= upper) & (np.isfinite(values) | is_shape)
    if not good.all():
        raise SpecError(
            f"at[{name!r}] must be a number between {lower:g} and {upper:g}, "
            f"not {values[~good][0]:g}."
        )
    return np.clip(values, lower or TINY, np.nextafter(1, 0) if upper == 1 else 1 / TINY)


def _partials(name: str, matrix: np.ndarray) -> np.ndarray:
    plain = np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)
    if not (plain and np.linalg.eigvalsh(matrix)[0] > -1e-13):
        raise SpecError(
            f"at[{name!r}] must be one correlation or a correlation matrix: symmetric, with ones "
            "on its diagonal and no negative eigenvalue."
        )
    return partial_correlations(np.linalg.cholesky(matrix + 2e-13 * np.eye(len(matrix))))
