"""A `pm.Model` under construction, and the ways in which a variable can enter it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_ladder.density.covariances import root_wisharts
from bayes_ladder.density.hyper_prior import lkj_terms
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.internals.pymc import is_flat
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.coordinates import Block
from bayes_ladder.model.derived import Reported
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.tensors import Tensors, log_density, pymc_form
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.nodes import Variable
from bayes_ladder.spec.whole import Observed
from bayes_ladder.stairs.columns import Columns, ColumnTensors
from bayes_ladder.stairs.correlations import (
    correlation_factor,
    correlation_matrix,
    root_wishart_density,
    symmetric,
)
from bayes_ladder.stairs.forms import Form, Recipe, declare_form, observe_total
from bayes_ladder.stairs.op import LogMarginal
from bayes_ladder.stairs.standard_variables import is_standard_covariance, standard_name


@dataclass
class Emitted:
    """A model, and each variable's tensor in it, in standard coordinates. `free` has the random
    variables by name, and `blocks` those that stand for several places of η.

    With `data`, every number from the table is a shared variable, and is listed there by name. In
    a model that `is_public`, the columns are `pm.Data` and coefficients and effects are the user's
    own. Our solvers take the same density with constant columns, in standard coordinates.
    """

    bound: Bound
    data: dict[str, np.ndarray] | None = None
    is_public: bool = False
    model: Any = field(default_factory=lambda: pm.Model(model=None))
    tensors: dict[Any, Any] = field(default_factory=dict)
    free: dict[str, Any] = field(default_factory=dict)
    blocks: dict[Any, np.ndarray] = field(default_factory=dict)
    recipes: dict[Any, Recipe] = field(default_factory=dict)
    _mapped: dict[tuple[Block, bool], Any] = field(default_factory=dict)
    _columns: dict[Frame, Columns] = field(default_factory=dict)

    def constant(self, value: Any) -> Any:
        if self.data is None:
            return pt.as_tensor(value)
        name = f"data {len(self.data)}"
        self.data[name] = value = np.array(value, order="C")
        return pytensor.shared(value, name, shape=value.shape)

    def _shaped(self, name: str) -> dict[str, Any]:
        axes = self.bound.layout.axes(name)
        self.model.add_coords(
            {dim: labels for dim, labels in axes.items() if dim not in self.model.coords}
        )
        return {"dims": tuple(axes)} if axes else {}

    def builder(
        self, variable: Variable | Reported, axes: int, known: dict[Any, Any] | None = None
    ) -> Callable[[Expr], Any]:
        """Builds expressions on a variable's levels, with the `known` tensors in place of ours."""
        by, tensors = getattr(variable, "by", ()), self.tensors | (known or {})
        frame = self.bound.level_frame(by)
        if not (self.is_public and by):
            return functools.partial(Tensors(frame, tensors, by, self.constant), axes=axes)
        dim = self._shaped(variable.name)["dims"][0]
        return functools.partial(
            ColumnTensors(self._columns_of(frame, dim, f"{dim}_"), tensors, by), axes=axes
        )

    def _columns_of(self, frame: Frame, dim: str, prefix: str) -> Columns:
        fresh = Columns(self.model, self.bound.layout, frame, dim, prefix)
        return self._columns.setdefault(frame, fresh)

    def _potential(self, name: str, value: Any) -> None:
        pm.Potential(self.bound.layout.spare_name(name), pt.as_tensor(value))

    def name(self, variable: Variable) -> str:
        """A variable in standard coordinates leaves its own name to `name_typed_variables`."""
        layout, moved = self.bound.layout, variable.name in self.bound.coordinates.moved
        return standard_name(layout, variable.name) if moved else layout.names[variable.name]

    def name_typed_variables(self) -> None:
        """Derive the variables that the user named from their standard coordinates."""
        for name, variable in self.bound.spec.variables.items():
            tensor = self.tensors.get(name)
            is_held = tensor is None or isinstance(tensor, pt.TensorConstant)
            if name in self.bound.coordinates.moved and not is_held:
                self.name_typed(variable)

    def name_derived(self) -> None:
        """Built on the variables that the user named, so that `pm.do` reaches them."""
        layout = self.bound.layout
        for name, derived in layout.derived.items() if self.is_public else ():
            named = {v.name: self.model[layout.names[v.name]] for v in derived.variables}
            value = self.builder(derived, len(derived.shape), named)(derived.expression)
            pm.Deterministic(layout.names[name], value, **self._shaped(name))

    def name_typed(self, variable: Variable) -> Any:
        layout, name = self.bound.layout, variable.name
        value, shape = self._typed(variable), layout.shape(name)
        value = symmetric(value, shape[0]) if name in layout.matrices else value.reshape(shape)
        return pm.Deterministic(layout.names[name], value, **self._shaped(name))

    def _typed(self, variable: Variable) -> Any:
        """A moved variable's scalars in the user's coordinates, on the last axis."""
        parts = self.bound.layout.elements(variable)
        block = self.bound.coordinates.home_of(parts[0])
        if block is None:
            build = self.builder(variable, 0)
            return pt.stack([build(self.bound.coordinates.expr(part)) for part in parts], axis=-1)
        is_member = parts[0] in block.members
        if (block, is_member) not in self._mapped:
            mapping = self._typed_members if is_member else self._typed_covariance
            self._mapped[block, is_member] = mapping(block, self.builder(variable, 0))
        order = block.members if is_member else block.covariance
        first = order.index(parts[0])
        return self._mapped[block, is_member][..., first : first + len(parts)]

    def _typed_members(self, block: Block, build: Callable[[Expr], Any]) -> Any:
        standard = pt.stack(list(map(build, block.members)), axis=-1)
        return pt.dot(standard, self.constant(block.mixing.T))

    def _typed_covariance(self, block: Block, build: Callable[[Expr], Any]) -> Any:
        """The spreads and then the correlations of T Σ T′."""
        assert block.correlated is not None
        size, partials = len(block.members), self.tensors[block.correlated.partials[0].name]  # type: ignore[attr-defined]
        scaled = self.constant(block.mixing) * pt.stack(list(map(build, block.spreads)))
        root = pt.dot(scaled, correlation_factor(partials, size))
        spreads, (rows, columns) = pt.sqrt((root**2).sum(axis=1)), np.tril_indices(size, -1)
        unit = root / spreads[:, None]
        return pt.concatenate([spreads, pt.dot(unit, unit.T)[rows, columns]])

    def _keep(self, variable: Variable, tensor: Any) -> None:
        self.tensors[variable.name] = self.free[variable.name] = tensor

    def hold(self, variable: Variable, eta: np.ndarray) -> None:
        self.tensors[variable.name] = pt.as_tensor(self.bound.layout.held(variable.name, eta))

    def flat(self, variable: Variable) -> None:
        """A variable whose log density is 0 on its prior's support."""
        layout = self.bound.layout
        name, (lower, upper) = self.name(variable), self.bound.spec.supports[variable.name]
        is_matrix = variable.name in layout.matrices
        if is_matrix:
            name, shaped = (
                layout.spare_name(f"{name}_partials"),
                {"shape": layout.widths[variable.name]},
            )
        else:
            shaped = self._shaped(variable.name)
        if math.isfinite(upper - lower):
            tensor = pm.Uniform(name, lower, upper, **shaped)
            span = layout.spans[variable.name]
            if upper - lower != 1:
                self._potential(f"{name}_width", (span.stop - span.start) * math.log(upper - lower))
        elif upper == math.inf and lower in (0, -math.inf):
            tensor = (pm.HalfFlat if lower == 0 else pm.Flat)(name, **shaped)
        else:
            ends = [None if math.isinf(end) else end for end in (lower, upper)]
            start = np.full(
                layout.shape(variable.name), lower + 1 if ends[1] is None else upper - 1
            )
            tensor = pm.Flat(
                name, transform=pm.distributions.transforms.Interval(*ends), initval=start, **shaped
            )
        self._keep(variable, tensor)
        if is_matrix:
            self._correlations(variable, tensor)

    def _correlations(self, variable: Variable, partials: Any) -> None:
        matrix = correlation_matrix(partials, self.bound.layout.shape(variable.name)[0])
        pm.Deterministic(self.name(variable), matrix, **self._shaped(variable.name))

    def joint_priors(self) -> None:
        """For a mode: each block's default prior, less the Gamma that its spreads were given."""
        layout = self.bound.layout
        for name, prior in root_wisharts(self.bound, measure=False).items():
            build = self.builder(self.bound.spec.variables[name], 0)
            spreads = pt.stack([build(layout.eta[place]) for place in prior.places.spreads])
            density = root_wishart_density(prior, spreads, self.tensors[name], self.constant)
            declared = pm.logp(pm.Gamma.dist(2.0, np.diag(prior.units)), spreads).sum()
            self._potential(f"{layout.names[name]}_prior", density - declared)

    def add_form(self, name: str, form: Form, shape: tuple[int, ...], **dims: Any) -> Any:
        variable, recipe = declare_form(name, form, shape, **dims)
        self.recipes[variable] = recipe
        return variable

    def is_typed(self, name: str) -> bool:
        """Whether a variable that standard coordinates move is declared in the user's."""
        moved = self.is_public and name in self.bound.coordinates.moved
        return moved and not is_standard_covariance(self.bound, name)

    def with_form(self, variable: Variable, form: Form) -> Any:
        layout, name = self.bound.layout, variable.name
        label = layout.names[name] if self.is_typed(name) else self.name(variable)
        self.free[name] = self.add_form(label, form, layout.shape(name), **self._shaped(name))
        return self.free[name]

    def values(self, vectors: np.ndarray) -> dict[Any, np.ndarray]:
        """Stair 5's free variables at some flat vectors, where those are finite."""
        bound, typed = self.bound, self.bound.coordinates.typed(vectors)
        found = {rv: vectors[..., places] for rv, places in self.blocks.items()}
        for name, rv in self.free.items():
            source = typed if self.is_typed(name) else vectors
            found[rv] = bound.layout.array(name, source)
        return {rv: values for rv, values in found.items() if np.isfinite(values).all()}

    def is_flat(self, rv: Any) -> bool:
        return not self.recipes[rv].is_proper if rv in self.recipes else is_flat(rv)

    def vector(self) -> Any:
        """Every variable in standard coordinates, in the layout's order."""
        return pt.concatenate([self.tensors[name].ravel() for name in self.bound.layout.spans])

    def with_prior(self, variable: Variable, wraps: bool = False) -> None:
        """If it `wraps`, an angle may pass from π to −π."""
        layout = self.bound.layout
        name, parts = self.name(variable), layout.elements(variable)
        chained = [self.bound.chained_priors.get(part) for part in parts]
        correlated = chained != [self.bound.priors.get(part) for part in parts]
        if (
            not variable.prior.family.proper
            or variable.name in layout.matrices
            or (correlated and variable.shape)
        ):
            self.flat(variable)
        else:
            prior = chained[0] if correlated else variable.prior
            family, args = pymc_form(prior, self.builder(variable, len(variable.shape)))  # type: ignore[arg-type]
            args |= self._shaped(variable.name) | _transform(family, wraps)
            return self._keep(variable, family(name, **args))
        if variable.prior.family.is_correlation and not variable.prior.family.is_joint:
            exponents, constant = lkj_terms(
                variable.prior, len(layout.matrices[variable.name].members), as_partials=False
            )
            partials = self.tensors[variable.name]
            self._potential(
                f"{name}_prior", (exponents * pt.log1p(-(partials**2))).sum() + constant
            )
        elif correlated:
            build = self.builder(variable, 0)
            densities = [
                log_density(prior, build(part), build).sum()
                for part, prior in zip(parts, filter(None, chained))
            ]
            self._potential(f"{name}_prior", pt.add(*densities))
        return None

    def observe(self) -> None:
        for item, frame in zip(self.bound.spec.observed, self.bound.frames):
            name = self.bound.layout.names[item]
            if frame.frequency is None:
                self._observe_rows(item, frame)
            else:
                by_row = _by_row(Tensors(frame, self.tensors, None, self.constant))
                y = self.constant(frame.column(item.response))
                rows = self.constant(frame.frequency) * log_density(item.likelihood, y, by_row)
                observe_total(name, rows.sum(), "the table was reduced, and has no rows")
            if frame.table.constant:
                self._potential(f"{name}_constant", frame.table.constant)

    def _observe_rows(self, item: Observed, frame: Frame) -> None:
        layout, y = self.bound.layout, frame.column(item.response)
        name, dims = layout.names[item], {}
        # PyMC would wrap larger whole numbers round at 32 bits.
        is_small = item.likelihood.family.discrete and np.abs(y).max(initial=0) < 2**31
        y = y.astype(np.int64) if is_small else y
        if self.is_public:
            dims["dims"] = dim = layout.row_dimension(item)
            prefix = "" if frame is self.bound.frames[0] else f"{name}_"
            columns = self._columns_of(frame, dim, prefix)
            self.model.add_coord(dim, length=self.model.dim_lengths.get(columns.dim, frame.size))
            build: Tensors = ColumnTensors(columns, self.tensors, None)
            y = columns.response(name, y)
        else:
            build = Tensors(frame, self.tensors, None, self.constant)
            y = y if self.data is None else self.constant(y)
        family, args = pymc_form(item.likelihood, _by_row(build))
        if (trials := item.likelihood.family.trials) and isinstance(family, type):
            args[trials] = pt.round(args[trials]).astype("int64")  # NumPy draws with no floats
        family(name, **args, observed=y, **dims)

    def integrate(self, route: Route) -> None:
        eta = [pt.atleast_1d(self.tensors[hyper.name]).ravel() for hyper in self.bound.spec.hypers]
        total = LogMarginal(route)(pt.concatenate(eta) if eta else np.empty(0))[0]
        name = self.bound.layout.spare_name("log_marginal")
        observe_total(name, total, "its group effects are integrated out")


def _transform(family: Any, wraps: bool) -> dict[str, Any]:
    """The logit that our solvers move, where PyMC has another transform or none."""
    if family is pm.LogitNormal:
        return {"default_transform": pm.distributions.transforms.logodds}
    if family is pm.VonMises and not wraps:
        return {"default_transform": pm.distributions.transforms.Interval(-math.pi, math.pi)}
    return {}


def _by_row(build: Tensors) -> Callable[[Expr], Any]:
    def column(expr: Expr) -> Any:
        value = build(expr)
        return value[:, 0] if value.ndim == 2 else value

    return column
