"""Evaluate expressions on rows, for many values of the variables at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import ONE_ROW, Frame
from bayes_ladder.model.layout import Layout
from bayes_ladder.numerics.ranges import TINY
from bayes_ladder.spec.algebra import (
    PARAM,
    Element,
    NotScalar,
    fold,
    is_known,
    scalar,
)

# For an element and the codes of groups that the fit never saw: uniforms by draw and row.
Chance = Callable[[Element, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Quantity:
    """A scalar expression in each row of a frame. Codes past a grouping's end are unseen groups."""

    expr: Expr
    frame: Frame = ONE_ROW


class Computed(Expr):
    """Column `place` of what `source` makes of whole vectors, such as a mean over groups."""

    def __init__(self, source: Callable[[np.ndarray], np.ndarray], place: int) -> None:
        self.source, self.place, self._content = source, place, PARAM

    def __str__(self) -> str:
        return "an average over groups"


class Values:
    """`vectors` has a flat vector in each row. Results broadcast to (vectors, the frame's rows).

    An unseen group takes the quantiles of its prior that `chance` picks, or else the median.
    """

    def __init__(
        self,
        bound: Bound,
        vectors: np.ndarray,
        frame: Frame = ONE_ROW,
        chance: Chance | None = None,
    ) -> None:
        self.bound, self.vectors, self.frame, self.chance = bound, vectors, frame, chance
        self._elements: dict[Element, np.ndarray] = {}
        self._computed: dict[Any, np.ndarray] = {}

    def __call__(self, expr: Expr) -> Any:
        try:
            with np.errstate(all="ignore"):
                return fold(expr if is_scalar(expr) else scalar(expr), self._leaf)
        except NotScalar:
            from bayes_ladder.model.tensors import evaluate_whole

            return evaluate_whole(expr, self)

    def full(self, expr: Expr) -> np.ndarray:
        return np.broadcast_to(self(expr), (len(self.vectors), self.frame.size))

    def parameters(self, used: Distribution) -> list[Any]:
        """The usual parameters of a scalar distribution, as its family's methods take them."""
        return used.family.values(used, self)

    def _leaf(self, expr: Expr) -> Any:
        if is_known(expr):
            return self.frame.data(expr)
        if isinstance(expr, Computed):
            if expr.source not in self._computed:
                self._computed[expr.source] = expr.source(self.vectors)
            return self._computed[expr.source][:, expr.place, None]
        if not isinstance(expr, Element):
            return None
        if expr not in self._elements:
            self._elements[expr] = self._gather(expr)
        return self._elements[expr]

    def _gather(self, part: Element) -> np.ndarray:
        layout = self.bound.layout
        if not part.by:
            return self.vectors[:, layout.start(part), None]
        unseen = self.frame.codes[part.key] >= layout.levels(part.by)
        values = self.vectors[:, np.where(unseen, 0, layout.locate(part, self.frame))]
        if not unseen.any():
            return values
        prior = self.bound.chained_priors.get(part.plain)
        if prior is None or not prior.family.proper:
            raise SpecError(
                f"{part.name!r} has no population to draw an unseen group from. Give it a proper "
                "prior of independent levels, or keep to the groups that were fitted."
            )
        parameters = self.parameters(prior.map(part.seen_here))
        return np.where(unseen, prior.family.ppf(self._chances(part), *parameters), values)

    def _chances(self, part: Element) -> Any:
        """Drawn for all columns at once, so that a new group is the same whichever names it."""
        if self.chance is None:
            return 0.5
        named = self.frame.codes_of(part.by)
        codes = np.concatenate(list(named.values()))
        unseen = codes >= self.bound.layout.levels(part.by)
        chances = self.chance(part.plain, np.where(unseen, codes, codes.max()))
        if not np.ndim(chances):
            return chances
        return np.split(chances, len(named), axis=-1)[list(named).index(part.key)]


def derived_array(bound: Bound, name: str, typed: np.ndarray) -> np.ndarray:
    """A Derived in its own shape, from vectors in the user's coordinates on the last axis."""
    derived = bound.layout.derived[name]
    values = Values(bound, typed.reshape(-1, typed.shape[-1]), bound.level_frame(derived.by))
    stacked = np.stack([values.full(part) for part in derived.parts], axis=-1)
    levels = (values.frame.size,) if derived.by else ()
    return stacked.reshape((*typed.shape[:-1], *levels, *derived.lengths))


def is_scalar(expr: Expr) -> bool:
    """Whether `scalars` has already been applied: only its results contain `Element`s."""
    return isinstance(expr, Element) or any(map(is_scalar, expr.children))


def of_hypers(expr: Expr, layout: Layout, etas: np.ndarray) -> np.ndarray:
    """An expression of Hypers alone, as a column with a row for each η."""

    def leaf(part: Expr) -> Any:
        return etas[:, layout.start(part), None] if isinstance(part, Element) else None

    return fold(expr, leaf) + np.zeros((len(etas), 1))


def typical(bound: Bound, use_nominal: bool = True) -> np.ndarray:
    """Each Hyper's nominal value, else its prior's median; NaN where it has neither."""
    eta = _medians(bound, use_nominal)
    return _with_typed_nominals(bound, eta) if use_nominal and len(eta) else eta


def _medians(bound: Bound, use_nominal: bool) -> np.ndarray:
    layout = bound.layout
    eta = np.full(layout.n_eta, np.nan)
    for place, part in enumerate(layout.eta):
        prior, nominal = bound.priors.get(part), bound.spec.variables[part.name].nominal  # type: ignore[attr-defined]
        if nominal is not None and use_nominal:
            on_bound = nominal == 0 and bound.spec.supports[part.name][0] == 0
            eta[place] = TINY if on_bound else nominal
        elif part.name in layout.matrices:
            eta[place] = 0.0
        elif prior is not None and prior.family.proper:
            values = Values(bound, eta[None]).parameters(prior)
            eta[place] = np.ravel(prior.family.ppf(0.5, *values))[0]
    return eta


def _with_typed_nominals(bound: Bound, eta: np.ndarray) -> np.ndarray:
    """Nominal values are in the user's coordinates, and the medians in the standard ones."""
    layout, coordinates = bound.layout, bound.coordinates
    named = np.array([bound.spec.variables[p.name].nominal is not None for p in layout.eta])  # type: ignore[attr-defined]
    moved = {part for part, given in zip(layout.eta, named) if given and coordinates.is_moved(part)}
    if not moved:
        return eta
    typed = coordinates.typed(np.where(named, _medians(bound, False), eta))
    typed[named] = eta[named]
    result = eta.copy()
    for block in coordinates.blocks:
        hypers = block.covariance or block.members
        if moved.intersection(hypers):
            places = [layout.start(p) for p in hypers if isinstance(p, Element) and not p.is_param]
            if block.spreads and block.spreads[0] in moved:  # spreads alone mean no correlation
                partials = places[-len(block.correlated.partials) :]  # type: ignore[union-attr]
                typed[partials] = eta[partials]
            result[places] = coordinates.standard(typed)[places]
    return result
