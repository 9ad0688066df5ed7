"""Stairs 1 and 2: intervals from the profile of the objective, and draws from its curvature."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayes_ladder import budgets
from bayes_ladder.density.row_terms import Predictor
from bayes_ladder.density.slots import slotted
from bayes_ladder.expressions.tree import Const, number, walk
from bayes_ladder.model.values import Computed, Quantity, Values
from bayes_ladder.numerics import laws
from bayes_ladder.posterior.beliefs import Interval, Posterior
from bayes_ladder.posterior.crossing import crossing
from bayes_ladder.posterior.marginal import Marginal, Mixture
from bayes_ladder.spec.algebra import PARAM, Element, content, fold, weights
from bayes_ladder.spec.nodes import substitute


class _Line:
    """A quantity that is a monotone function of one linear combination of the unknowns."""

    def __init__(self, modes: Any, quantity: Quantity, form: Any, exprs: list[Any]) -> None:
        joint, frame, vector = modes.joint, quantity.frame, modes.top.point.vector
        predictor = Predictor.of(exprs[0], frame, modes.layout, set(modes.parts))
        values = Values(modes.bound, vector[None], frame)
        self.others, self.form, self.expr = (
            [values.full(expr)[0] for expr in exprs[1:]],
            form,
            exprs[0],
        )
        self.centre = np.broadcast_to(predictor(vector), frame.size)
        pairs = [
            np.broadcast_arrays(joint.index[p], np.ones(frame.size) * (1.0 if w is None else w))
            for p, w in predictor.latent_parts(frame.size)
        ]
        self.indices, self.weights = (
            np.ascontiguousarray(np.vstack(side).T) for side in zip(*pairs)
        )
        near, far = (factor.variances(self.indices, self.weights) for factor in modes.factors)
        self.variance = np.maximum(2 * far - near, 0.0)
        self.identified = near - far < 1e-3 * near

    def value(self, t: np.ndarray) -> np.ndarray:
        args = [t, *self.others]
        return fold(
            self.form.value, lambda part: args[part.place] if hasattr(part, "place") else None
        )


class JointProfile(Posterior):
    """Draws come from the normal with the objective's curvature, on the unconstrained scale."""

    def __init__(self, modes: Any) -> None:
        super().__init__(modes.bound)
        self.modes, self.joint, self.top = modes, modes.joint, modes.top

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        factor, modes = self.modes.factors[0], self.modes
        for rows in self._slices(count):
            offsets = factor.colour(
                rng.standard_normal((rows.stop - rows.start, len(self.top.step)))
            )
            if modes.ridge.any() and modes.penalty is None and self.joint.row_terms:
                for offset in offsets:  # take out the directions that only the ridge holds
                    offset -= factor.solve(modes.ridge * offset)
            vectors = np.tile(self.top.point.vector, (len(offsets), 1))
            vectors[:, self.joint.positions] += offsets
            for places, anchors, sides in self._off_the_edge:
                vectors[:, places] = anchors - sides * np.log(
                    rng.exponential(size=(len(vectors), len(places)))
                )
            with np.errstate(all="ignore"):
                natural = self.joint.to_natural(vectors)
            natural[:, modes.dropped] = np.nan
            natural += modes.separation.direction if modes.separation else 0.0
            yield natural

    @cached_property
    def _off_the_edge(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """A Param on an edge has no curvature, but its objective falls off exponentially from
        there. For each: its places, where the objective is 1 lower, and its side."""
        found = []
        for part in self.modes.parts if self.joint.row_terms else ():
            sides = self.modes.pinned[self.modes.unknowns(part)]
            if sides.any():
                with np.errstate(all="ignore"):
                    reach = self._sections(part, np.zeros(len(sides)), np.sqrt(2), sides != 0)
                inward = np.where(sides < 0, reach[1], reach[0])
                chosen = (sides != 0) & np.isfinite(inward)
                places = self.layout.positions(part)[chosen]
                found.append(
                    (
                        places,
                        self.top.point.vector[places] - (sides * inward)[chosen],
                        sides[chosen],
                    )
                )
        return found

    def _line(self, quantity: Quantity) -> _Line | None:
        latent, frame = set(self.modes.parts), quantity.frame
        used = {p.by for p in walk(quantity.expr) if isinstance(p, Element) and p.by}
        if any(frame.codes[by].max(initial=0) >= self.layout.levels(by) for by in used):
            return None
        # An average over other groups' effects is held at the estimate.
        values = Values(self.bound, self.joint.to_natural(self.top.point.vector[None]))
        averages: dict[Any, Any] = {
            p: Const(values(p).item()) for p in walk(quantity.expr) if isinstance(p, Computed)
        }
        expr = substitute(substitute(quantity.expr, self.joint.natural), averages)
        form, exprs = slotted(None, [expr, None], latent)
        return _Line(self.modes, quantity, form, exprs) if form.latent == 1 else None

    def closed_forms(self, quantities: list[Quantity]) -> list[Marginal | None]:
        lines = [self._line(quantity) for quantity in quantities]
        return [
            Mixture(laws.Normal(line.centre[None], line.variance[None]), np.ones(1))
            if line and not line.form.value.children else None
            for line in lines
        ]  # fmt: skip

    def intervals(self, quantities: list[Quantity], prob: float) -> list[Interval]:
        z = float(ndtri((1 + prob) / 2))
        rows = sum(quantity.frame.size for quantity in quantities)
        exact = 12 * rows * (self.joint.work + 1e5) < budgets.PROFILING and self.top.is_peak
        with np.errstate(all="ignore"):
            return [
                self._interval(line, quantity, z, exact)
                if (line := self._line(quantity))
                else super().intervals([quantity], prob)[0]
                for quantity in quantities
            ]

    def _interval(self, line: _Line, quantity: Quantity, z: float, exact: bool) -> Interval:
        sd = np.sqrt(line.variance)
        on_edge = (self.modes.pinned[line.indices] * line.weights != 0).any(axis=1)
        reach = np.array([z * sd, z * sd])
        own = self._own(line, quantity)
        if own is not None and (on_edge.any() or not (exact or self._is_quadratic)):
            reach = self._sections(own, line.variance, z, on_edge)
        is_separated = self._is_separated(line)
        for row in np.flatnonzero(~on_edge & ~is_separated & (sd > 0)).tolist() if exact else ():
            reach[:, row] = self._profile(line, row, z, reach[:, row])
        if own is not None and own.by and not self.modes.stair.pools:
            reach[:, self.modes.undetermined(own)] = np.inf
        reach[:, is_separated] = np.inf
        ends = np.sort(
            [line.value(line.centre - reach[0]), line.value(line.centre + reach[1])], axis=0
        )
        step = np.maximum(1e-4 * sd, 1e-13 * np.abs(line.centre))
        slope = np.abs(line.value(line.centre + step) - line.value(line.centre - step)) / (
            2 * step + 1e-300
        )
        spread = sd * (slope if line.form.value.children else 1.0)
        # On an edge there is no curvature, so the interval's width stands in for it.
        return (
            np.where(on_edge | np.isinf(reach).all(axis=0), (ends[1] - ends[0]) / (2 * z), spread),
            ends[0],
            ends[1],
        )

    def _is_separated(self, line: _Line) -> np.ndarray:
        """The rows of a quantity that only separated outcomes have a bearing on."""
        found, joint = np.zeros(len(line.centre), bool), self.joint
        natural = joint.to_natural(self.top.point.vector[None])[0]
        for step in self.modes.separation.blind if self.modes.separation else ():
            moved = (joint.from_natural(natural + step) - joint.from_natural(natural))[
                joint.positions
            ]
            terms = line.weights * moved[line.indices]
            found |= np.abs(terms.sum(axis=1)) > 1e-7 * np.abs(terms).sum(axis=1) + 1e-12
        return found

    @cached_property
    def _is_quadratic(self) -> bool:
        like, link = self.bound.likelihoods[0], self.bound.links[0]
        plain = (
            like is not None and like.family.is_normal and not content(like.usual["sigma"]) & PARAM
        )
        return bool(plain and link and not link.inverse) and (
            not self.modes.stair.pools
            or all(p.family.is_normal for k, p in self.bound.priors.items() if k.is_param)
        )

    def _own(self, line: _Line, quantity: Quantity) -> Element | None:
        """The unknown of which each row has its own, with weight 1."""
        columns = weights(line.expr)
        parts = [p for p in self.modes.parts if number(columns.get(p, Const(0.0))) == 1]
        grouped = [p for p in parts if self.joint.has_separate_levels(p)]
        grouped = [p for p in grouped if quantity.frame is self.bound.level_frame(p.by)]
        pinned = [p for p in parts if not p.by and self.modes.pinned[self.modes.unknowns(p)].any()]
        return (
            next(iter(grouped or pinned * (quantity.frame.size == 1)), None)
            if self.joint.row_terms
            else None
        )

    def _sections(
        self, part: Element, variance: np.ndarray, z: float, on_edge: np.ndarray
    ) -> np.ndarray:
        """Move every level's own unknown at once, with the rest held, then allow for the rest."""
        at, vector, unknowns = (
            self.layout.positions(part),
            self.top.point.vector,
            self.modes.unknowns(part),
        )
        own = 1 / self.joint.precision(self.top.point)[self.joint.pattern.diagonal[unknowns]]

        def heights(moves: np.ndarray) -> np.ndarray:
            vectors = np.tile(vector, (len(moves), 1))
            vectors[:, at] += moves
            found = self.joint.by_level(part, vectors)
            found = (
                np.array([[self.joint.at(v, 0).value] for v in vectors]) if found is None else found
            )
            return (
                found
                if self.modes.penalty is None
                else found - self.modes.penalty[unknowns] * np.abs(vectors[:, at])
            )

        level, sides = heights(np.zeros((1, len(at)))) - z * z / 2, np.array([[-1.0], [1.0]])
        farthest = np.where(
            on_edge | ~(own > 0), 280.0, np.minimum(30 * np.sqrt(np.abs(own)), 1e300)
        )
        low, high = np.zeros((2, len(at))), np.tile(farthest, (2, 1))
        for _ in range(26 if on_edge.any() else 18):
            middle = (low + high) / 2
            inside = heights(sides * middle) >= level
            low, high = np.where(inside, middle, low), np.where(inside, high, middle)
        reach = np.where(high < farthest, (low + high) / 2, np.inf)
        return np.where(on_edge, reach, np.sqrt(reach**2 + z * z * np.maximum(variance - own, 0)))

    def _profile(self, line: _Line, row: int, z: float, guesses: np.ndarray) -> list[float]:
        modes, positions = self.modes, self.joint.positions
        along, factor = np.zeros(len(positions)), modes.factors[0]
        np.add.at(along, line.indices[row], line.weights[row])
        if not line.identified[row] and modes.penalty is None:
            along -= modes.ridge * factor.solve(along)  # what the smallest effects make of it
        alone = np.count_nonzero(along) == 1
        if modes.penalty is not None and not alone:
            return list(guesses)
        direction = factor.solve(along)
        direction /= along @ direction
        newton = modes.newton(modes.ridge, 1e-9, along != 0 if alone else None)
        newton.iterations, summit = 30, newton.height(self.top.point)

        def drop(side: int, t: float) -> float:
            vector = self.top.point.vector.copy()
            vector[positions] += side * t * direction
            top = newton(vector, None if alone else along)
            return np.inf if top is None else summit - newton.height(top.point) - top.decrement / 2

        return [
            crossing(partial(drop, side), guess, z, 300 * guess) if np.isfinite(guess) else guess
            for side, guess in zip((-1, 1), guesses)
        ]
