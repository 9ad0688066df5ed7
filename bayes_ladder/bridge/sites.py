"""The random variables of a `pm.Model`, each with its distribution's parameters as `Cells`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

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
    """

    name: str
    source: Source
    tensor: Any
    rv: Any
    read: Reading
    args: tuple[Expr, ...]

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
        return [site for site in self._found.values() if site.source in wanted] + observed

    def _named(self, tensor: Any) -> Cells | None:
        if tensor in self.model.observed_RVs:
            return known(self._observations(tensor))
        if tensor in self.model.free_RVs:
            return self._added(self._site(tensor))
        if tensor in self.model.deterministics:
            with reading(tensor.name):
                cells = self.graphs.inside(tensor)
            centred = self._centred(tensor, cells)
            return cells if centred is None else self._added(centred)
        if tensor.owner is None and tensor.name is not None:
            return known(self.graphs.value(tensor), tensor.name)
        return None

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
                source = Source(rv.name, self._shape(rv, args), None, read(*exprs).support[0] >= 0)
                if not has_usual_transform(self.model, rv):
                    raise Unreadable("has a transform of its own, which may restrict its values")
            return Site(rv.name, source, rv, rv, read, exprs)

    def _shape(self, rv: Any, args: list[Cells]) -> tuple[int, ...]:
        size = rv.owner.op.size_param(rv.owner)
        lengths = None if size is None else self.graphs.value(size)
        if lengths is None:
            return np.broadcast_shapes(*(arg.shape for arg in args))
        return tuple(map(int, lengths))

    def _centred(self, tensor: Any, cells: Cells) -> Site | None:
        """`centre + scale * z` as Normal(centre, scale), so that both spellings are one model."""
        terms = operands(cells.expr, "add")
        for term in terms:
            factors = operands(term, "mul")
            for z in factors:
                if not (isinstance(z, Pick) and self._is_noise_of(tensor, cells, z)):
                    continue
                scale = multiplied(x for x in factors if x is not z)
                if is_positive(scale):
                    args = added(x for x in terms if x is not term), scale
                    site, source = self._found[z.source], Source(tensor.name, cells.shape)
                    return replace(site, name=tensor.name, source=source, tensor=tensor, args=args)
        return None

    def _is_noise_of(self, tensor: Any, cells: Cells, z: Pick) -> bool:
        """Whether `z` is a standard normal for each cell, and reaches the data in no other way."""
        site = self._found.get(z.source)
        if site is None or site.name in self.kept or site.tensor is not site.rv:
            return False
        return (
            len(cells.shape) > 0
            and z.source.shape == cells.shape
            and np.array_equal(z.positions, positions_in(cells.shape))
            and site.read(*site.args) == normal(ZERO, ONE)
            and sum(pick.source is z.source for pick in random_picks(cells.expr)) == 1
            and site.rv not in ancestors(self.model.observed_RVs, [tensor])
        )
