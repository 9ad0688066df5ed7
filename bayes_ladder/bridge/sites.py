"""The random variables of a `pm.Model`, each with its distribution's parameters as `Cells`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from scipy.linalg import helmert

from bayes_ladder.bridge.cells import (
    ONE,
    ZERO,
    Cells,
    Pick,
    Source,
    Unreadable,
    added,
    is_positive,
    known,
    multiplied,
    operands,
    positions_in,
    random_picks,
)
from bayes_ladder.bridge.columns import dims_of
from bayes_ladder.bridge.covariances import MISUSED, Covariance, is_covariance
from bayes_ladder.bridge.graph import Graphs
from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.normal import normal
from bayes_ladder.families.pymc_ops import Reading, reading_of
from bayes_ladder.internals.pymc import has_usual_transform
from bayes_ladder.internals.pytensor import ancestors, op_name


@dataclass(frozen=True, eq=False)
class Site:
    """A variable of the spec to be. Each of `args` broadcasts to its shape.

    Its value is that of `tensor` and its density that of `rv`. They differ where a non-centred
    Deterministic takes the place of its standard normal. An observed one has `source.values`.

    The spreads of a `covariance` have it, and so do the effects that it correlates. `terms` says
    which element of the log density of `rv` covers each cell, if not the one in the same place.
    With a `basis`, the variable holds the coordinates in it of the vector that `source` stands for.
    """

    name: str
    source: Source
    tensor: Any
    rv: Any
    read: Reading
    args: tuple[Expr, ...]
    covariance: Covariance | None = None
    terms: np.ndarray | None = None
    basis: np.ndarray | None = None

    @property
    def is_correlated(self) -> bool:
        return self.covariance is not None and self.rv is not self.covariance.rv

    @property
    def is_observed(self) -> bool:
        return self.source.values is not None

    @property
    def parents(self) -> set[Source]:
        return {pick.source for pick in random_picks(*self.args)}


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as reason:
        raise SpecError(
            f"from_pymc cannot read {name!r}: it {reason}. Rewrite that part of the model, or "
            "declare the model with bl.Spec."
        ) from None


class Sites:
    """Variables in `kept` stay as they were written, centred or not."""

    def __init__(self, model: Any, kept: Collection[str]) -> None:
        self.model, self.kept = model, kept
        self.graphs = Graphs(set(model.basic_RVs), self._named)
        self._found: dict[Source, Site] = {}
        self._covariances: list[Covariance] = []
        # Functions of a covariance, which may give a shape but no value.
        self._opaque: dict[Source, Covariance] = {}

    def needed(self) -> list[Site]:
        """The observed variables and all that they depend on, parents first."""
        for potential in self.model.potentials:
            with reading(potential.name):
                raise Unreadable("is a Potential, which is neither a prior nor a likelihood")
        used = ancestors(self.model.observed_RVs)
        for rv in (rv for rv in self.model.free_RVs if rv in used):
            self.graphs.cells(rv)  # so that a refusal names the variable and not its use
        observed = [self._site(rv) for rv in self.model.observed_RVs]
        wanted = {source for site in observed for source in site.parents}
        for site in reversed(self._found.values()):
            if site.source in wanted:
                wanted |= site.parents
        free = [site for site in self._found.values() if site.source in wanted]
        self._check_covariances(free, wanted)
        return free + observed

    def _check_covariances(self, free: list[Site], wanted: set[Source]) -> None:
        for covariance in self._covariances:
            count = sum(site.is_correlated and site.covariance is covariance for site in free)
            if count != 1 or any(self._opaque.get(source) is covariance for source in wanted):
                with reading(covariance.rv.name):
                    raise Unreadable(MISUSED)

    def _named(self, tensor: Any) -> Cells | None:
        if tensor in self.model.free_RVs and is_covariance(tensor):
            with reading(tensor.name):
                self._covariances.append(Covariance(self.model, tensor, self.graphs))
                self._added(self._spreads(self._covariances[-1]))
        for covariance in self._covariances:
            if (cells := self._through(covariance, tensor)) is not None:
                return cells
        if tensor in self.model.observed_RVs:
            return known(self._observations(tensor))
        if tensor in self.model.free_RVs and isinstance(tensor.owner.op, pm.ZeroSumNormal):
            with reading(tensor.name):
                return self._added(self._zero_sum(tensor))
        if tensor in self.model.free_RVs:
            return self._added(self._site(tensor))
        if tensor in self.model.deterministics:
            with reading(tensor.name):
                cells = self.graphs.inside(tensor)
            centred = self._centred(tensor, cells) or self._shifted(tensor, cells)
            return cells if centred is None else self._added(centred)
        if tensor.owner is None and tensor.name is not None:
            return known(self.graphs.value(tensor), tensor.name)
        return None

    def _spreads(self, covariance: Covariance) -> Site:
        if (found := reading_of(covariance.spread_prior)) is None:
            raise Unreadable("has an sd_dist with no counterpart here")
        read, args = found[0], tuple(self.graphs.cells(x).expr for x in found[1])
        if read(*args).support[0] < 0:
            raise Unreadable("has an sd_dist that allows negative values")
        tensor, terms = covariance.tensors()[0], np.zeros(covariance.size, int)
        rv = covariance.rv
        return Site(tensor.name, covariance.spreads, tensor, rv, read, args, covariance, terms)

    def _through(self, covariance: Covariance, tensor: Any) -> Cells | None:
        """The cells of a function of a covariance, or of the effects that it correlates."""
        if tensor is self.model.named_vars.get(covariance.spreads.name):
            return covariance.spreads.whole()
        if tensor.owner is None or not isinstance(tensor.type, type(covariance.rv.type)):
            return None
        if (value := covariance.value(tensor)) is not None:
            if covariance.is_constant(tensor):
                return known(value)
            source = Source(covariance.rv.name, value.shape)
            self._opaque[source] = covariance
            return source.whole()
        site = self._joint(covariance, tensor) or self._mixed(covariance, tensor)
        return None if site is None else self._added(site)

    def _joint(self, covariance: Covariance, rv: Any) -> Site | None:
        if rv not in self.model.free_RVs or not isinstance(rv.owner.op, pm.MvNormal):
            return None
        mean, matrix = rv.owner.op.dist_params(rv.owner)
        if not covariance.equals(matrix, covariance.lower @ covariance.lower.T):
            return None
        with reading(rv.name):
            centre = self.graphs.cells(mean)
            groups = self._shape(rv, [centre.shape[:-1]])
            self._check_transform(rv)
        source = Source(rv.name, (*groups, covariance.size))
        terms = np.broadcast_to(positions_in(groups)[..., None], source.shape)
        args = centre.expr, covariance.spreads.whole().expr
        return Site(rv.name, source, rv, rv, normal, args, covariance, terms)

    def _mixed(self, covariance: Covariance, tensor: Any) -> Site | None:
        """`chol @ z` or `z @ chol.T`, as correlated normals in place of `z`."""
        node = tensor.owner
        if op_name(getattr(node.op, "core_op", node.op)) != "Dot" or tensor.ndim != 2:
            return None
        for axis, factor in enumerate([covariance.lower, covariance.lower.T]):
            if not covariance.equals(node.inputs[axis], factor):
                continue
            shape, z = self.graphs.cells(node.inputs[1 - axis])
            if isinstance(z, Pick) and _order(z, shape) and self._is_noise(z, tensor):
                name = f"{covariance.rv.name}_effects"
                site = self._in_place_of(z, tensor.copy(name), shape)
                spreads = np.expand_dims(np.arange(covariance.size), 1 - axis)
                args = ZERO, Pick(covariance.spreads, spreads)
                return replace(site, args=args, covariance=covariance)
        return None

    def _shifted(self, tensor: Any, cells: Cells) -> Site | None:
        """A Deterministic `centre + chol @ z` gives those effects its name and their mean."""
        terms = operands(cells.expr, "add")
        for z in (x for x in terms if isinstance(x, Pick) and x.source in self._found):
            site = self._found[z.source]
            is_mixed = site.is_correlated and site.name not in self.model.named_vars
            if is_mixed and _order(z, cells.shape) and self._is_only_use(z, tensor, cells):
                scale = Cells(z.source.shape, site.args[1]).taken(z.positions).expr
                args = added(x for x in terms if x is not z), scale
                return replace(self._in_place_of(z, tensor, cells.shape), args=args)
        return None

    def _in_place_of(self, z: Pick, tensor: Any, shape: tuple[int, ...]) -> Site:
        site, dims = self._found[z.source], dims_of(self.model, z.source)
        source = Source(tensor.name, shape, dims=dims[:: _order(z, shape)])
        terms = z.positions if site.terms is None else site.terms.ravel()[z.positions]
        return replace(site, name=tensor.name, source=source, tensor=tensor, terms=terms)

    def _added(self, site: Site) -> Cells:
        self._found[site.source] = site
        return site.source.whole()

    def _observations(self, rv: Any) -> np.ndarray:
        return np.asarray(self.graphs.value(self.model.rvs_to_values[rv]), float)

    def _site(self, rv: Any) -> Site:
        with reading(rv.name):
            if (found := reading_of(rv)) is None:
                kind = op_name(rv.owner.op).removesuffix("RV")
                raise Unreadable(f"has the distribution {kind}, which has no counterpart here")
            read, parameters = found
            args = [self.graphs.cells(x) for x in parameters]
            exprs = tuple(arg.expr for arg in args)
            if rv in self.model.observed_RVs:
                values = self._observations(rv)
                if not values.size:
                    raise Unreadable("has no observations")
                source = Source(rv.name, values.shape, values)
            else:
                shape = self._shape(rv, [arg.shape for arg in args])
                source = Source(rv.name, shape, None, read(*exprs).support[0] >= 0)
                self._check_transform(rv)
            return Site(rv.name, source, rv, rv, read, exprs)

    def _zero_sum(self, rv: Any) -> Site:
        """In any orthonormal basis of the vectors that sum to zero, these are plain normals."""
        sigma, lengths = rv.owner.op.dist_params(rv.owner)
        size = int(self.graphs.value(lengths)[0])
        if rv.ndim != 1 or size < 2:
            raise Unreadable("is a ZeroSumNormal that is not one vector of two or more values")
        self._check_transform(rv)
        name, basis = f"{rv.name}_contrasts", helmert(size).T
        args, terms = (ZERO, self.graphs.cells(sigma).expr), np.zeros(size, int)
        source, tensor = Source(rv.name, (size,)), (rv @ basis).copy(name)
        return Site(name, source, tensor, rv, normal, args, terms=terms, basis=basis)

    def _check_transform(self, rv: Any) -> None:
        if not has_usual_transform(self.model, rv):
            raise Unreadable("has a transform of its own, which may restrict its values")

    def _shape(self, rv: Any, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        size = rv.owner.op.size_param(rv.owner)
        lengths = None if size is None else self.graphs.value(size)
        if lengths is None:
            return np.broadcast_shapes(*shapes)
        return tuple(map(int, lengths))

    def _centred(self, tensor: Any, cells: Cells) -> Site | None:
        """`centre + scale * z` as Normal(centre, scale), so that both spellings are one model."""
        terms = operands(cells.expr, "add")
        for term in terms:
            factors = operands(term, "mul")
            for z in factors:
                if not (isinstance(z, Pick) and _order(z, cells.shape)):
                    continue
                scale = multiplied(x for x in factors if x is not z)
                is_noise = self._is_noise(z, tensor) and self._is_only_use(z, tensor, cells)
                if is_noise and is_positive(scale):
                    args = added(x for x in terms if x is not term), scale
                    return replace(self._in_place_of(z, tensor, cells.shape), args=args)
        return None

    def _is_noise(self, z: Pick, tensor: Any) -> bool:
        """Whether `z` is a standard normal that reaches the data only through `tensor`."""
        site = self._found.get(z.source)
        if site is None or site.name in self.kept or site.tensor is not site.rv:
            return False
        is_standard = site.read(*site.args) == normal(ZERO, ONE)
        return is_standard and site.rv not in ancestors(self.model.observed_RVs, [tensor])

    def _is_only_use(self, z: Pick, tensor: Any, cells: Cells) -> bool:
        count = sum(pick.source is z.source for pick in random_picks(cells.expr))
        rv = self._found[z.source].rv
        return count == 1 and rv not in ancestors(self.model.observed_RVs, [tensor])


def _order(z: Pick, shape: tuple[int, ...]) -> int:
    """1 if the cells of an array are all of `z` as it is, -1 if transposed, and otherwise 0."""
    own = positions_in(z.source.shape)
    for step, positions in ((1, own), (-1, own.T)):
        if shape and shape == positions.shape and np.array_equal(z.positions, positions):
            return step
    return 0
