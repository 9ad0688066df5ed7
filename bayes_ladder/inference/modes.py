"""Stairs 1 and 2 for any model: Newton's method on the joint density, without a Jacobian."""

from functools import cached_property
from typing import Any

import numpy as np

from bayes_ladder.density.joint import Joint, Point
from bayes_ladder.density.newton import Ascent, Newton
from bayes_ladder.errors import FitError, listed
from bayes_ladder.expressions.tree import Expr, number
from bayes_ladder.inference import degenerate
from bayes_ladder.inference.edges import (
    can_reach_an_edge,
    edge,
    edge_value,
    heading_for_edges,
    space_of,
)
from bayes_ladder.inference.separation import Separation, refuse_separation
from bayes_ladder.inference.solution import Solution
from bayes_ladder.inference.summit import RISING, Summit
from bayes_ladder.inference.ties import tie_breaker
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Values
from bayes_ladder.routes.conditional_modes import best_of_many, first_vector, widened_start
from bayes_ladder.routes.guess import rough_guess
from bayes_ladder.solvers.solver import Factor, NotPositiveDefinite
from bayes_ladder.spec.algebra import Element, weights
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.roles import estimated_params, free_hypers, held_values

# An ascent counts as there once its Newton decrement is below the first, and is refused as short
# above the second.
_NEARLY_THERE, _SHORT = 1e-7, 1e-5
# Newton steps between two looks at the edges and at the ridge.
_ROUND = 40
_NO_SINGLE_PEAK = (
    "The objective has no single peak here: other values fit as well or slightly better. Use a "
    "stair with priors, or stair 5."
)


def _rows_by_level(bound: Bound, part: Element) -> np.ndarray:
    count = bound.layout.levels(part.by)
    return np.sum([frame.rows_naming(part.by, count) for frame in bound.frames], 0)


class JointModes:
    """Where only sums are identified, a slight ridge on the effects picks the smallest ones."""

    def __init__(
        self, bound: Bound, stair: Stair, steps: int, separation: Separation | None = None
    ) -> None:
        self.whole, self.separation = bound, separation
        bound = bound if separation is None else separation.rest
        self.bound, self.layout, self.stair, self.steps = bound, bound.layout, stair, steps
        self.parts = free_hypers(bound) + estimated_params(bound, stair)
        self.unpenalised = [
            p
            for p in self.parts
            if not stair.pools or not bound.spec.variables[p.name].prior.family.proper
        ]
        if stair.pools or not bound.frames[0].size:
            refuse_separation(self.whole, self.unpenalised)
        self.joint = joint = Joint(
            bound, self.parts, self.parts if stair.pools else (), measure=False
        )
        held, eta = held_values(bound, stair), rough_guess(bound)
        self.dropped = np.ones(self.layout.size, bool)
        self.dropped[joint.positions] = self.dropped[np.flatnonzero(~np.isnan(held))] = False
        self.start = np.nan_to_num(first_vector(joint, np.where(np.isnan(held), eta, held)))
        self.pinned = np.zeros(len(joint.positions), int)
        self.held = np.zeros(len(joint.positions), bool)
        for part in separation.held if separation else ():
            self.held[self.unknowns(part)] = True
        self.penalty = None
        if joint.kinks:
            self.penalty = np.zeros(len(joint.positions))
            for part, scale in joint.kinks.items():
                values = Values(bound, self.start[None], bound.level_frame(part.by))
                self.penalty[self.unknowns(part)] = 1 / values.full(scale)[0]

    def unknowns(self, part: Element) -> np.ndarray:
        return self.joint.index[self.layout.positions(part)]

    def _ridge(self, vector: np.ndarray) -> np.ndarray:
        return tie_breaker(self.joint, self.unpenalised, vector, self.pinned != 0)

    def newton(
        self, ridge: np.ndarray, tolerance: float = 1e-16, fixed: np.ndarray | None = None
    ) -> Newton:
        held = self.held | (self.pinned != 0) | (False if fixed is None else fixed)
        return Newton(
            self.joint, tolerance, self.steps, ridge, self.penalty, held if held.any() else None
        )

    def _ascend(self, vector: np.ndarray, tolerance: float) -> Ascent:
        newton = self.newton(self.ridge, tolerance)
        newton.iterations = min(self.steps, _ROUND)
        top = newton(vector)
        if top is None:
            raise FitError(
                "The objective or its gradient is not finite where the search starts. Look for a "
                "log, square root or division that fails at typical values."
            )
        return top

    def _pin_edges(self, top: Ascent) -> bool:
        """Pin whatever does at least as well at the end of its range, and was heading there."""
        changed = False
        for part in self.parts:
            if not can_reach_an_edge(self.bound, part, part in self.unpenalised):
                continue
            at, unknowns = self.layout.positions(part), self.unknowns(part)
            for side, heads_there in heading_for_edges(self.joint, part, top).items():
                chosen = heads_there & (self.pinned[unknowns] == 0)
                self.pinned[unknowns[chosen]] = side
                self.start[at[chosen]] = edge(self.bound, part, side)
                changed |= bool(chosen.any())
            if changed and not part.by:
                break  # an intercept at infinity explains every group
        return changed

    def _refuse_perfect_fit(self, top: Ascent) -> None:
        """A noise that heads for zero."""
        natural = self.joint.to_natural(np.array([top.point.vector, self.first]))
        for like in filter(None, self.bound.likelihoods):
            noises = weights(like.usual[like.family.scale]) if like.family.scale else {}
            for part in (part for part in noises if part in self.parts):
                at = self.layout.positions(part)
                if (natural[0, at] < 1e-9 * natural[1, at]).any():
                    raise FitError(
                        f"The model reproduces the data exactly, so {part.name!r} can shrink to 0 "
                        "and the likelihood has no maximum. Give known standard errors, fix it "
                        "with priors=, or use stair 3, 4 or 5."
                    )

    def _climb(self, vector: np.ndarray) -> Ascent:
        top = self._round(vector)
        if self._pin_edges(top):
            return self._climb(self.start.copy())
        for _ in range(max(1, self.steps // _ROUND)):
            if top.decrement < _NEARLY_THERE:
                break
            top = self._round(top.point.vector)
        self.ridge = self._ridge(top.point.vector)
        return self._ascend(self._with_smallest_effects(top), 1e-18)

    def _round(self, vector: np.ndarray) -> Ascent:
        self.ridge = self._ridge(vector)
        top = self._ascend(vector, _NEARLY_THERE)
        self._refuse_perfect_fit(top)
        return top

    def _with_smallest_effects(self, top: Ascent) -> np.ndarray:
        """Undo any drift along the directions that only the ridge holds."""
        vector, positions = top.point.vector, self.joint.positions
        has_ties = self.ridge.any() and self.penalty is None and self.joint.row_terms
        factor = self._factor(top, 1.0) if has_ties and top.is_peak else None
        if factor is None:
            return vector.copy()
        drift = np.where(self.pinned == 0, vector[positions] - self.start[positions], 0.0)
        tidy = vector.copy()
        tidy[positions] -= factor.solve(self.ridge * drift)
        return tidy if self.joint.at(tidy, 0).value > top.point.value - 1e-4 else vector.copy()

    def _factor(self, top: Ascent, ridges: float) -> Factor | None:
        ridge = ridges * self.ridge
        if self.penalty is not None:  # a normal with the variance of the Laplace prior
            ridge = np.where(self.penalty > 0, self.penalty**2 / 2, ridge)
        try:
            newton = self.newton(ridge)
            return newton.factor(self.joint.precision(top.point), newton.fixed)
        except NotPositiveDefinite:
            return None

    @cached_property
    def top(self) -> Ascent:
        self.first = self.start.copy()
        with np.errstate(all="ignore"):
            top = self._climb(self.start.copy())
            if self.joint.row_terms is None and self.stair.pools:  # a network has many peaks
                held, eta = (
                    held_values(self.bound, self.stair),
                    widened_start(self.bound, rough_guess(self.bound)),
                )
                start = np.nan_to_num(first_vector(self.joint, np.where(np.isnan(held), eta, held)))
                other = self._climb(best_of_many(self.joint, start))
                top = other if other.point.value > top.point.value + 1e-6 else top
        if top.decrement > _SHORT and (self.joint.row_terms or self.steps < _ROUND):
            raise FitError(
                f"The search stopped about {np.sqrt(top.decrement):.2g} standard errors short of a "
                "maximum. Raise max_iterations, or use a stair with priors."
            )
        return top

    @cached_property
    def factors(self) -> tuple[Factor, Factor]:
        """The curvature with the ridge and with twice the ridge, to extrapolate to none."""
        near, far = (self._factor(self.top, ridges) or self.top.factor for ridges in (1.0, 2.0))
        return near, far

    def undetermined(self, part: Element) -> np.ndarray:
        """The levels with fewer rows than effects, or with no information on this one."""
        few = _rows_by_level(self.whole, part) < sum(other.by == part.by for other in self.parts)
        return (few & (self.pinned[self.unknowns(part)] == 0)) | self._silent(part)

    def _silent(self, part: Element) -> np.ndarray:
        """A level whose rows are all separated is not silent: they are at their limit."""
        unknowns = self.unknowns(part)
        curvature = self.joint.precision(self.top.point)[self.joint.pattern.diagonal[unknowns]]
        intact = _rows_by_level(self.bound, part) == _rows_by_level(self.whole, part)
        return (curvature == 0) & (self.pinned[unknowns] == 0) & intact

    def solution(self) -> Solution:
        top, joint = self.top, self.joint
        self._refuse_runaways(top)
        vector = joint.to_natural(top.point.vector[None])[0]
        vector[self.dropped] = np.nan
        limits, notes = self._boundaries()
        status = "boundary" if notes else "converged"
        if notes and degenerate.unanimous(self.bound):  # nothing else has any bearing then
            rest = [p for p in self.unpenalised if not (p.by or self._sides(p).any())]
            limits |= dict.fromkeys(map(self.layout.start, rest), np.nan)
        elif not top.is_peak or top.decrement > _SHORT:
            self._refuse_ridge(top)
            status, notes = "unreliable", [_NO_SINGLE_PEAK, *notes]
        height = sum(top.point.values[: joint.likelihoods])
        found = Solution(self.stair, "none", vector, status, tuple(notes), limits, height)
        return found if self.separation is None else self.separation.at_limit(found)

    def _sides(self, part: Element) -> np.ndarray:
        """By level, −1 or 1 where it is pinned to an edge."""
        return self.pinned[self.unknowns(part)]

    def _boundaries(self) -> tuple[dict[int, float], list[str]]:
        """The exact value of everything that is pinned or unknown, and a note for each variable."""
        limits: dict[int, float] = {}
        notes = []
        for part in self.parts:
            at, sides = self.layout.positions(part), self._sides(part)
            if sides.any():
                ends = {side: edge_value(self.bound, part, side) for side in (-1, 1)}
                limits |= {int(place): ends[side] for place, side in zip(at, sides) if side}
                notes.append(degenerate.boundary_note(self.bound, part, sides != 0))
            if part.by and part in self.unpenalised:
                limits |= dict.fromkeys(at[self._silent(part)].tolist(), np.nan)
        return limits, notes

    def _refuse_ridge(self, top: Ascent) -> None:
        is_level = not top.is_peak and top.decrement < 1e-9
        if is_level and self.joint.row_terms is not None and len(self.parts) > 1:
            names = dict.fromkeys(part.name for part in self.unpenalised or self.parts)
            raise FitError(
                f"The data cannot separate {listed(names)}: the objective has no single peak. "
                "Remove a term, or use a stair with proper priors."
            )

    def _refuse_runaways(self, top: Ascent) -> None:
        """Slopes within groups can separate the outcomes too, and then have no finite maximum."""
        for link, frame in zip(self.bound.links, self.bound.frames):
            if link and link.inverse and self.joint.row_terms and frame.size:
                self._refuse_runaways_in(top, weights(link.predictor), frame)

    def _refuse_runaways_in(self, top: Ascent, columns: dict[Any, Expr], frame: Frame) -> None:
        """Levels that share rows, through `at`, are not pinned to an edge, so they count too."""
        slopes = {
            p.plain: column
            for p, column in columns.items()
            if p and p.by and p.plain in self.unpenalised
            if number(column) is None or self.bound.spec.is_indexed(p.by)
        }
        for part, column in slopes.items():
            reach = np.sqrt(frame.mean(column**2))
            variance = self.factors[0].inverse[self.joint.pattern.diagonal[self.unknowns(part)]]
            wild = (np.abs(top.point.vector[self.layout.positions(part)]) * reach > 8) & (
                variance * reach**2 > 1e4
            )
            if wild.any():
                labels = self.layout.groupings[part.by].levels[wild]
                raise FitError(
                    f"Separation: within {listed(labels, 4)}, {part.name!r} predicts the outcomes "
                    "perfectly, so it has no finite maximum. Use a stair with priors."
                )

    def summit(self) -> Summit:
        """Whatever is on an edge, on a kink or without information is held."""
        joint, point = self.joint, self.top.point
        curvature = joint.precision(point)[joint.pattern.diagonal]
        held = self.held | (self.pinned != 0) | ~(curvature > 0)
        if self.penalty is not None:
            held |= (self.penalty > 0) & (point.vector[joint.positions] == 0)
        scale = np.zeros(self.layout.size)
        scale[joint.positions[~held]] = curvature[~held] ** -0.5
        for part in self.parts:
            at = self.layout.positions(part)
            space = space_of(self.bound, part.name)
            scale[at] *= np.abs(space.expand(point.vector[at, None])[1][:, 0])
        is_endless = (self.pinned * joint.gradient(point, True) > RISING).any()
        return Summit(
            joint.to_natural(point.vector[None])[0],
            scale,
            np.inf if is_endless else self._height(point),
            lambda vector: self._height(self._near_top(vector)),
        )

    def _height(self, point: Point) -> float:
        """With the Laplace priors, which `Joint` leaves to its caller."""
        if self.penalty is None:
            return point.value
        constant = np.log(self.penalty[self.penalty > 0] / 2).sum()
        return self.newton(self.ridge).height(point) + float(constant)

    def _near_top(self, vector: np.ndarray) -> Point:
        """The density at natural values, with the edges' stand-ins as they were."""
        coordinates = self.joint.from_natural(vector)
        pinned = self.joint.positions[self.pinned != 0]
        coordinates[pinned] = self.top.point.vector[pinned]
        return self.joint.at(coordinates, 0)

    def log_likelihood(self, vector: np.ndarray) -> float:
        return sum(self._near_top(vector).values[: self.joint.likelihoods])
