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
from bayes_ladder.density.linked import ends_of, entry_density, entry_frame
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.tensors import Tensors, log_density, pymc_form
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable
from bayes_ladder.stairs.op import LogMarginal


@dataclass(frozen=True)
class Centring:
    """How far to centre each level of one scalar: 1 is centred and 0 non-centred.

    `shift` is what the data cannot tell from it, such as the intercept, and `spread` is the
    scale at which the sampled variable has the original's units.
    """

    weight: np.ndarray | float
    shift: Expr | None = None
    spread: np.ndarray | float = 1.0


@dataclass
class Emitted:
    """A model, and each variable's tensor in it. `free` has those that are plain random variables.

    With `data`, every number from the table is a shared variable, and is listed there by name.
    """

    bound: Bound
    data: dict[str, np.ndarray] | None = None
    model: Any = field(default_factory=lambda: pm.Model(model=None))
    tensors: dict[Any, Any] = field(default_factory=dict)
    free: dict[str, Any] = field(default_factory=dict)

    def _constant(self, value: Any) -> Any:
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

    def _builder(self, variable: Variable, axes: int) -> Callable[[Expr], Any]:
        by = getattr(variable, "by", ())
        return functools.partial(
            Tensors(self.bound.level_frame(by), self.tensors, by, self._constant), axes=axes
        )

    def _potential(self, name: str, value: Any) -> None:
        pm.Potential(self.bound.layout.spare_name(name), pt.as_tensor(value))

    def name(self, variable: Variable) -> str:
        """A variable in standard coordinates leaves its own name to `name_typed_variables`."""
        layout = self.bound.layout
        name = layout.names[variable.name]
        moved = variable.name in self.bound.coordinates.moved
        return layout.spare_name(f"{name}_standard") if moved else name

    def name_typed_variables(self) -> None:
        """Derive the variables that the user named from their standard coordinates."""
        layout, coordinates = self.bound.layout, self.bound.coordinates
        for name, variable in self.bound.spec.variables.items():
            tensor = self.tensors.get(name)
            if (
                name not in coordinates.moved
                or tensor is None
                or isinstance(tensor, pt.TensorConstant)
            ):
                continue
            value = self._typed(variable)
            if name in layout.matrices:
                size = len(layout.matrices[name].members)
                half = pt.as_tensor(np.eye(size) / 2)[np.tril_indices(size, -1)].set(value)
                value = half + half.T
            value = value.reshape(layout.array(name, np.empty(layout.size)).shape)
            pm.Deterministic(layout.names[name], value, **self._shaped(name))

    def _typed(self, variable: Variable) -> Any:
        """A moved variable's scalars in the user's coordinates, on the last axis."""
        coordinates, build = self.bound.coordinates, self._builder(variable, 0)
        parts = self.bound.layout.elements(variable)
        block = next((block for block in coordinates.blocks if parts[0] in block.members), None)
        if block is None:
            return pt.stack([build(coordinates.expr(part)) for part in parts], axis=-1)
        rows = block.mixing[[block.members.index(part) for part in parts]]
        return pt.dot(pt.stack(list(map(build, block.members)), axis=-1), self._constant(rows.T))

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
                layout.array(variable.name, np.empty(layout.size)).shape,
                lower + 1 if ends[1] is None else upper - 1,
            )
            tensor = pm.Flat(
                name, transform=pm.distributions.transforms.Interval(*ends), initval=start, **shaped
            )
        self._keep(variable, tensor)
        if is_matrix:
            self._correlations(variable, tensor)

    def _correlations(self, variable: Variable, partials: Any) -> None:
        factor = _correlation_factor(
            partials, len(self.bound.layout.matrices[variable.name].members)
        )
        pm.Deterministic(
            self.name(variable), pt.dot(factor, factor.T), **self._shaped(variable.name)
        )

    def joint_priors(self, measure: bool) -> None:
        """Each block's default prior, less the Gamma that its spreads were declared with."""
        layout = self.bound.layout
        for name, prior in root_wisharts(self.bound, measure).items():
            build = self._builder(self.bound.spec.variables[name], 0)
            spreads = pt.stack([build(layout.eta[place]) for place in prior.places.spreads])
            partials, rates = self.tensors[name], self._constant(np.diag(prior.units))
            root = (rates * spreads)[:, None] * _correlation_factor(partials, prior.size)
            s = pt.linalg.svd(root, full_matrices=False, compute_uv=False)
            declared = pm.logp(pm.Gamma.dist(2.0, rates), spreads).sum()
            density = prior.log_density(spreads, partials, s, pt) - prior.constant - declared
            self._potential(f"{layout.names[name]}_prior", density + self._constant(prior.constant))

    def with_prior(self, variable: Variable, as_partials: bool = False) -> None:
        layout = self.bound.layout
        name, parts = self.name(variable), layout.elements(variable)
        if layout.is_linked(parts[0]):
            return self._linked(variable)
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
            family, args = pymc_form(prior, self._builder(variable, len(variable.shape)))  # type: ignore[arg-type]
            return self._keep(variable, family(name, **args, **self._shaped(variable.name)))
        if variable.prior.family.is_correlation and not variable.prior.family.is_joint:
            exponents, constant = lkj_terms(
                variable.prior, len(layout.matrices[variable.name].members), as_partials
            )
            partials = self.tensors[variable.name]
            self._potential(
                f"{name}_prior", (exponents * pt.log1p(-(partials**2))).sum() + constant
            )
        elif correlated:
            build = self._builder(variable, 0)
            densities = [
                log_density(prior, build(part), build).sum()
                for part, prior in zip(parts, filter(None, chained))
            ]
            self._potential(f"{name}_prior", pt.add(*densities))
        return None

    def _linked(self, variable: Variable) -> None:
        self.flat(variable)
        build, densities = self._builder(variable, 0), []
        for part in self.bound.layout.elements(variable):
            precision, prior = self.bound.layout.latents[part].precision, self.bound.priors[part]
            assert precision is not None
            sides = dict.fromkeys(ends_of(part), build(part - prior.usual["mu"]))
            by_entry = Tensors(entry_frame(precision), self.tensors | sides, None, self._constant)
            densities.append(by_entry(entry_density(part, precision, prior.usual["sigma"])).sum())
        self._potential(f"{self.name(variable)}_prior", pt.add(*densities))

    def recentred(self, variable: Variable, centrings: dict[Element, Centring]) -> None:
        """Sample a shifted and rescaled variable from the same family, and derive this one."""
        layout, parts = self.bound.layout, self.bound.layout.elements(variable)
        name, shaped = self.name(variable), self._shaped(variable.name)
        chained = self.bound.chained_priors
        if len(parts) > 1 and all(
            chained[p] == self.bound.priors[p] and centrings[p].shift is None for p in parts
        ):
            shape = layout.array(variable.name, np.empty(layout.size)).shape
            weights, spreads = (
                np.stack(
                    [
                        np.broadcast_to(getattr(centrings[p], key), layout.levels(p.by))
                        for p in parts
                    ],
                    -1,
                ).reshape(shape)
                for key in ("weight", "spread")
            )
            build = self._builder(variable, len(variable.shape))
            value = self._raw(
                f"{name}_raw", variable.prior, Centring(weights, None, spreads), build, shaped
            )
        else:
            by_level = {"dims": shaped["dims"][:1]} if parts[0].by else {}
            for part in parts:
                label = f"{name}_raw" + f"_{part.index}" * bool(variable.shape)
                self.tensors[part] = self._raw(
                    label, chained[part], centrings[part], self._builder(variable, 0), by_level
                )
            value = self.tensors[parts[0]]
            if variable.shape:
                value = pt.stack([self.tensors[part] for part in parts], -1).reshape(
                    (*value.shape, *variable.lengths)
                )
        self.tensors[variable.name] = pm.Deterministic(name, value, **shaped)

    def _raw(
        self, name: str, prior: Distribution, centring: Centring, build: Any, shaped: dict[str, Any]
    ) -> Any:
        name = self.bound.layout.spare_name(name)
        shift = 0.0 if centring.shift is None else build(centring.shift)
        if not prior.family.proper:
            return pm.Flat(name, **shaped) - shift
        family, args = pymc_form(prior, build)
        location, scale = prior.family.location or "mu", prior.family.scale or "sigma"
        is_log = prior.family.from_normal is not None
        weight, spread = map(self._constant, (centring.weight, centring.spread))
        centre, anchor = args[location], weight * (args[location] + shift)
        stretch = 1.0 if np.all(centring.weight == 1) else (args[scale] / spread) ** (1 - weight)
        raw = (pm.Normal if is_log else family)(
            name, **args | {location: anchor, scale: args[scale] / stretch}, **shaped
        )
        value = centre + stretch * (raw - anchor)
        return pt.exp(value) if is_log else value

    def observe(self) -> None:
        for item, frame in zip(self.bound.spec.observed, self.bound.frames):
            name, build = (
                self.bound.layout.names[item],
                Tensors(frame, self.tensors, None, self._constant),
            )
            y = frame.column(item.response)
            counts = item.likelihood.family.discrete and frame.frequency is None
            y = y.astype(np.int64) if counts else y
            y = y if self.data is None else self._constant(y)

            def by_row(expr: Expr, build: Tensors = build) -> Any:
                value = build(expr)
                return value[:, 0] if value.ndim == 2 else value

            if frame.frequency is None:
                family, args = pymc_form(item.likelihood, by_row)
                family(
                    name,
                    **args,
                    observed=y,
                )
            else:
                pm.Potential(
                    name, self._constant(frame.frequency) * log_density(item.likelihood, y, by_row)
                )
            if frame.table.constant:
                self._potential(f"{name}_constant", frame.table.constant)

    def integrate(self, route: Route) -> None:
        eta = [pt.atleast_1d(self.tensors[hyper.name]).ravel() for hyper in self.bound.spec.hypers]
        self._potential(
            "log_marginal", LogMarginal(route)(pt.concatenate(eta) if eta else np.empty(0))[0]
        )


def _correlation_factor(partials: Any, size: int) -> Any:
    matrix = pt.as_tensor(np.eye(size))[np.tril_indices(size, -1)].set(partials)
    slack = pt.log1p(-((matrix - np.eye(size)) ** 2))
    return matrix * pt.exp(pt.dot(slack, np.triu(np.full((size, size), 0.5), 1)))
