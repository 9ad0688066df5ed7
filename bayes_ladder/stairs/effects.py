"""Variables that keep the user's name and meaning, while a sampler moves better coordinates.

Two maps lie between them. The value is T γ for the standard γ, and each scalar of γ is

    γ = location + stretch × (coordinate − weight × (location + shift)),

with stretch = (scale / spread)^(1 − weight), which is partial non-centring (Papaspiliopoulos,
Roberts and Sköld, 2007). Both are PyMC transforms, so neither shows in a variable's name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point

from bayes_ladder.density.linked import ends_of, entry_density, entry_frame
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.tensors import Tensors, log_density, pymc_form
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable
from bayes_ladder.stairs.emitted import Emitted
from bayes_ladder.stairs.forms import Form


@dataclass(frozen=True)
class Centring:
    """How far to centre each level of one scalar: 1 is centred and 0 non-centred.

    `shift` is what the data cannot tell from it, such as the intercept, and `spread` is the
    scale at which the sampled coordinate has the original's units.
    """

    weight: np.ndarray | float = 1.0
    shift: Expr | None = None
    spread: np.ndarray | float = 1.0


@dataclass(frozen=True, eq=False)
class _Piece:
    """Scalars that are independent given the pieces before them."""

    prior: Distribution
    centring: Centring
    shape: tuple[int, ...]
    build: Callable[[Expr], Any]
    constant: Callable[[Any], Any]
    #: The scale that the stretch follows, where that is not the prior's own.
    scale: Any = None

    def log_density(self, value: Any) -> Any:
        if not self.prior.family.proper:
            return pt.constant(0.0, dtype="float64")
        return log_density(self.prior, value, self.build).sum()

    def draw(self) -> Any:
        family, args = pymc_form(self.prior, self.build)
        with pm.Model(model=None):
            return family("draw", **args, shape=self.shape)

    def _line(self) -> tuple[Any, Any]:
        """The intercept and slope from the coordinate to the value, or to a log-normal's log."""
        family, weight = self.prior.family, self.centring.weight
        shift = 0.0 if self.centring.shift is None else self.build(self.centring.shift)
        if np.all(weight == 1):
            return -shift, pt.constant(1.0, dtype="float64")
        args, weight = pymc_form(self.prior, self.build)[1], self.constant(weight)
        location, scale = args[family.location or "mu"], args[family.scale or "sigma"]
        scale = scale if self.scale is None else self.scale
        stretch = pt.exp((1 - weight) * pt.log(scale / self.constant(self.centring.spread)))
        return location - stretch * weight * (location + shift), stretch

    @property
    def _is_log(self) -> bool:
        return self.prior.family.from_normal is not None

    def forward(self, value: Any) -> Any:
        origin, stretch = self._line()
        return ((pt.log(value) if self._is_log else value) - origin) / stretch

    def backward(self, coordinate: Any) -> tuple[Any, Any]:
        origin, stretch = self._line()
        value, jacobian = origin + stretch * coordinate, pt.log(stretch) + pt.zeros(self.shape)
        return (pt.exp(value), jacobian + value) if self._is_log else (value, jacobian)


class Effect:
    """One variable. `priors` has its scalars' priors, each given those before it.

    If they run backwards, `partials` has their block's partial correlations in that order. The
    stretches stay those of the forward order, so that the Jacobian is the same in both.
    """

    def __init__(
        self,
        emitted: Emitted,
        variable: Variable,
        priors: dict[Element, Distribution],
        centrings: dict[Element, Centring],
        partials: dict[Expr, Any],
    ) -> None:
        bound = emitted.bound
        self.emitted, self.variable, self.priors = emitted, variable, priors
        self.parts, self.partials = bound.layout.elements(variable), partials
        self.centrings = {part: centrings.get(part, Centring()) for part in self.parts}
        self.shape = bound.layout.shape(variable.name)
        self.levels = self.shape[: bool(self.parts[0].by)]
        self._is_whole = all(
            priors[part] == bound.priors[part] == bound.chained_priors[part]
            and self.centrings[part].shift is None
            for part in self.parts
        )

    def form(self) -> Form:
        def log_density(value: Any) -> Any:
            return pt.add(0.0, *self._given(value, _Piece.log_density))

        def forward(value: Any) -> Any:
            return self._joined(self._given(value, _Piece.forward))

        def backward(coordinates: Any) -> tuple[Any, Any]:
            split, jacobians = self._split(coordinates), []

            def step(piece: _Piece, at: int) -> Any:
                value, jacobian = piece.backward(split[at])
                jacobians.append(jacobian.sum())
                return value

            return self._in_turn(step), pt.add(0.0, *jacobians)

        return Form(
            draw=self._in_turn(lambda piece, _: piece.draw()),
            start=self._in_turn(lambda piece, _: support_point(piece.draw())),
            log_density=log_density,
            forward=forward,
            backward=backward,
            is_proper=self.variable.prior.family.proper,
        )

    def _split(self, value: Any) -> list[Any]:
        if self._is_whole or not self.variable.shape:
            return [value]
        flat = value.reshape((*self.levels, len(self.parts)))
        return [flat[..., at] for at in range(len(self.parts))]

    def _joined(self, values: list[Any]) -> Any:
        if self._is_whole or not self.variable.shape:
            return pt.specify_shape(values[0], self.shape)
        return pt.stack(values, axis=-1).reshape(self.shape)

    def _piece(self, at: int, known: dict[Any, Any]) -> _Piece:
        emitted, variable, part = self.emitted, self.variable, self.parts[at]
        if not self._is_whole:
            prior, forward = self.priors[part], emitted.bound.chained_priors[part]
            build, scale = emitted.builder(variable, 0, known | self.partials), None
            if prior != forward:
                scale = emitted.builder(variable, 0)(forward.usual["sigma"])
            return _Piece(prior, self.centrings[part], self.levels, build, emitted.constant, scale)
        weight, spread = (
            np.stack(
                [np.broadcast_to(getattr(x, key), self.levels) for x in self.centrings.values()], -1
            ).reshape(self.shape)
            for key in ("weight", "spread")
        )
        build = emitted.builder(variable, len(variable.shape))
        centring = Centring(weight, None, spread)
        return _Piece(variable.prior, centring, self.shape, build, emitted.constant)

    def _given(self, value: Any, function: Callable[[_Piece, Any], Any]) -> list[Any]:
        """A function of each piece, where the whole value is known."""
        split = self._split(self.standard(value))
        known = dict(zip(self.parts, split))
        return [function(self._piece(at, known), x) for at, x in enumerate(split)]

    def _in_turn(self, step: Callable[[_Piece, int], Any]) -> Any:
        """The value, where each piece must be made before the next one's prior is known."""
        known: dict[Element, Any] = {}
        chain = [part for part in self.priors if part in self.centrings]
        for part in self.parts[:1] if self._is_whole else chain:
            known[part] = step(self._piece(part.index, known), part.index)
        return self._typed(self._joined([known[part] for part in self.parts if part in known]))

    def _mixing(self) -> tuple[np.ndarray, Any]:
        """A and b of value = A γ + b, where b comes from the later variables of the basis."""
        block = self.emitted.bound.coordinates.block_of(self.parts[0])
        assert block is not None
        own = [block.members.index(part) for part in self.parts]
        others = block.mixed_into(self.parts)
        if not others:
            return block.mixing[np.ix_(own, own)], 0.0
        weights = block.mixing[np.ix_(own, [block.members.index(part) for part in others])]
        values = pt.stack(list(map(self.emitted.builder(self.variable, 0), others)), axis=-1)
        return block.mixing[np.ix_(own, own)], self._times(values, weights)

    def _times(self, values: Any, matrix: np.ndarray) -> Any:
        flat = values.reshape((*self.levels, 1, matrix.shape[1]))
        return (flat * self.emitted.constant(matrix)).sum(axis=-1).reshape(self.shape)

    def _typed(self, standard: Any) -> Any:
        if not self.emitted.is_typed(self.variable.name):
            return standard
        matrix, offset = self._mixing()
        return (self._times(standard, matrix) if len(matrix) > 1 else standard) + offset

    def standard(self, typed: Any) -> Any:
        if not self.emitted.is_typed(self.variable.name):
            return typed
        matrix, offset = self._mixing()
        own = typed - offset
        return self._times(own, np.linalg.inv(matrix)) if len(matrix) > 1 else own


def linked_form(emitted: Emitted, variable: Variable) -> Form:
    """Effects whose levels have a joint normal prior, with the precision Q / σ²."""
    bound, build = emitted.bound, emitted.builder(variable, 0)
    parts, shape = bound.layout.elements(variable), bound.layout.shape(variable.name)
    precision = bound.layout.latents[parts[0]].precision
    assert precision is not None
    frame, priors = entry_frame(precision), [bound.priors[part].usual for part in parts]
    centres = pt.stack([build(prior["mu"]) + pt.zeros(shape[0]) for prior in priors], axis=-1)

    def log_density(value: Any) -> Any:
        offsets, densities = value.reshape((shape[0], -1)) - centres, []
        for part, prior in zip(parts, priors):
            sides = dict.fromkeys(ends_of(part), offsets[:, part.index])
            by_entry = Tensors(frame, emitted.tensors | sides, None, emitted.constant)
            densities.append(by_entry(entry_density(part, precision, prior["sigma"])).sum())
        return pt.add(0.0, *densities)

    entries = Tensors(frame, emitted.tensors, None, emitted.constant)(precision.entries)
    rows, columns = map(emitted.constant, (precision.rows, precision.columns))
    matrix = pt.zeros((shape[0], shape[0]))[rows, columns].set(entries)[columns, rows].set(entries)
    noise = pm.Normal.dist(shape=(shape[0], len(parts)))
    scores = pt.linalg.solve_triangular(pt.linalg.cholesky(matrix).T, noise)
    draw = centres + scores * pt.stack([build(prior["sigma"]) for prior in priors])
    return Form(draw.reshape(shape), centres.reshape(shape), log_density)
