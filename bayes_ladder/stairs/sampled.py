"""Stair 5's variables. Each free one has a prior that PyMC can draw from, and is in `idata`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayes_ladder.density.covariances import root_wisharts
from bayes_ladder.expressions.tree import Expr, walk
from bayes_ladder.model.coordinates import Block
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable
from bayes_ladder.stairs import correlations
from bayes_ladder.stairs.effects import Centring, Effect, linked_form
from bayes_ladder.stairs.emitted import Emitted
from bayes_ladder.stairs.standard_variables import block_axis, block_name

# Past this, the user's correlations are too near ±1 to give the standard ones back to 8 digits.
_MOST_SHEAR = 1e4
# `pm.do` may make a covariance singular, as with a spread of 0, and each effect's prior divides by
# what the others leave of it. These keep it just regular.
_LEAST_SPREAD, _LEAST_SLACK = 1e-60, 1e-14


def _regular(covariance: Any, size: int) -> Any:
    return covariance * (1 + _LEAST_SLACK * np.eye(size))


class Sampled:
    """Declares variables, each after those that its prior and its transform use."""

    def __init__(
        self,
        emitted: Emitted,
        variables: list[Variable],
        centrings: dict[Element, Centring],
        wraps: bool = False,
    ) -> None:
        self.emitted, self.bound, self.layout = emitted, emitted.bound, emitted.bound.layout
        self.pending, self.centrings, self.wraps = list(variables), centrings, wraps
        self.wisharts = root_wisharts(self.bound, measure=True)
        # The user's intercept is the standard one less the slopes, so it must follow them. Our
        # sampler keeps the standard order, in which the best-known effect leads: it mixes better.
        self.blocks = [
            x for x in self.bound.coordinates.blocks if x.correlated and emitted.is_public
        ]
        self.backward_partials: dict[Expr, Any] = {}
        self.priors = dict(self.bound.chained_priors)
        for block in self.blocks:
            assert block.correlated is not None
            backwards = replace(block.correlated, members=block.correlated.members[::-1])
            for part, prior in backwards.conditional(self.bound.priors).items():
                del self.priors[part]
                self.priors[part] = prior

    def declare_all(self) -> None:
        for name in self.wisharts:
            self._root_wishart(name)
        for block in self.blocks:
            self._standard_covariance(block)
        while self.pending:
            self._declare(self.pending[0])

    def _declare_used(self, *exprs: Expr) -> None:
        for other in walk(*exprs):
            if isinstance(other, Variable | Element):
                self._declare(self.bound.spec.variables[other.name])

    def _declare(self, variable: Variable) -> None:
        if variable not in self.pending:
            return
        self.pending.remove(variable)
        emitted, name, parts = self.emitted, variable.name, self.layout.elements(variable)
        block = self.bound.coordinates.block_of(parts[0])
        mixed = block.mixed_into(parts) if block and emitted.is_typed(name) else []
        shifts = (self.centrings[part].shift for part in parts if part in self.centrings)
        args = (arg for part in parts if part in self.priors for arg in self.priors[part].args)
        self._declare_used(*variable.parents, *args, *filter(None, shifts), *mixed)
        if name in self.layout.matrices:
            self._correlation(variable)
        elif self.layout.is_linked(parts[0]):
            emitted.tensors[name] = emitted.with_form(variable, linked_form(emitted, variable))
        elif (
            parts[0] in self.centrings
            or emitted.is_typed(name)
            or any(self._is_chained(part) for part in parts)
        ):
            effect = Effect(emitted, variable, self.priors, self.centrings, self.backward_partials)
            emitted.tensors[name] = effect.standard(emitted.with_form(variable, effect.form()))
        else:
            emitted.with_prior(variable, self.wraps)

    def _is_chained(self, part: Element) -> bool:
        """Whether another effect comes before it, in either order."""
        own = self.bound.priors.get(part)
        return self.priors.get(part) != own or self.bound.chained_priors.get(part) != own

    def _correlation(self, variable: Variable) -> None:
        size = len(self.layout.matrices[variable.name].members)
        matrix = self.emitted.with_form(variable, correlations.lkj_form(variable.prior, size))
        self.emitted.tensors[variable.name] = correlations.partial_correlations(matrix, size)

    def _root_wishart(self, name: str) -> None:
        """The default prior is joint, so a block's spreads and correlations are one variable."""
        emitted, layout, prior = self.emitted, self.layout, self.wisharts[name]
        places, axis = prior.places.all, block_axis(layout, name, prior.places.all)
        emitted.model.add_coords(axis)
        form = correlations.root_wishart_form(prior, emitted.constant)
        vector = emitted.add_form(block_name(layout, name), form, places.shape, dims=tuple(axis))
        emitted.blocks[vector] = places
        for member in dict.fromkeys(layout.eta[place].name for place in places):
            variable = self.bound.spec.variables[member]
            own = [places.tolist().index(layout.start(part)) for part in layout.elements(variable)]
            shape = (len(own),) if member == name else layout.shape(member)
            emitted.tensors[member] = vector[own].reshape(shape)
            self.pending.remove(variable)
        if emitted.is_public and name not in self.bound.coordinates.moved:
            self._name_covariance(name, places)

    def _name_covariance(self, name: str, places: np.ndarray) -> None:
        names = dict.fromkeys(self.layout.eta[place].name for place in places)
        named = {x: self.emitted.name_typed(self.bound.spec.variables[x]) for x in names}
        matrix, size = named.pop(name), self.layout.shape(name)[0]
        self.emitted.tensors |= {x: pt.maximum(named[x], _LEAST_SPREAD) for x in named}
        self.emitted.tensors[name] = correlations.partial_correlations(_regular(matrix, size), size)

    def _standard_covariance(self, block: Block) -> None:
        """Name the user's spreads and correlations, and give the effects the covariance that these
        imply in standard coordinates, so that `pm.do` on any of them has its effect."""
        assert block.correlated is not None
        emitted, partials, size = self.emitted, block.correlated.partials, len(block.members)
        self._declare_used(*block.spreads, *partials)
        correlation = self.bound.spec.variables[partials[0].name]  # type: ignore[attr-defined]
        matrix = correlations.correlation_matrix(emitted.tensors[correlation.name], size)
        if self._shear(block) < _MOST_SHEAR:
            matrix = self._through_named(block, correlation)
        backwards = correlations.partial_correlations(matrix[::-1, ::-1], size)
        self.backward_partials |= {part: backwards[at] for at, part in enumerate(partials)}

    def _through_named(self, block: Block, correlation: Variable) -> Any:
        emitted, variables = self.emitted, self.bound.spec.variables
        spreads = [x for x in block.spreads if isinstance(x, Element)]
        moved = self.bound.coordinates.moved
        names = [x.name for x in spreads if x.name in moved or correlation.name in self.wisharts]
        named = {name: emitted.name_typed(variables[name]) for name in dict.fromkeys(names)}
        typed = pt.stack(list(map(emitted.builder(correlation, 0, named), block.spreads)))
        unmixed = np.linalg.inv(block.mixing) * pt.maximum(typed, _LEAST_SPREAD)
        covariance = pt.dot(pt.dot(unmixed, emitted.name_typed(correlation)), unmixed.T)
        covariance = _regular(covariance, len(block.members))
        standard = pt.sqrt(pt.diagonal(covariance))
        for name in named:
            own = [block.spreads.index(part) for part in self.layout.elements(variables[name])]
            emitted.tensors[name] = standard[own].reshape(self.layout.shape(name))
        emitted.tensors[correlation.name] = correlations.partial_correlations(
            covariance, len(block.members)
        )
        return covariance

    def _shear(self, block: Block) -> float:
        """The largest share of a typed column that earlier ones explain, in its standard units."""
        lengths = np.linalg.norm(self.bound.leading.frame.data(block.basis), axis=1)
        return float(np.abs(lengths[:, None] * np.linalg.inv(block.mixing) / lengths).max())
