"""Stairs 1 and 2 for any model: Newton's method on the joint density, without a Jacobian."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Newton, Top
from bayes_ladder.errors import FitError, listed
from bayes_ladder.expressions.tree import number
from bayes_ladder.inference import degenerate
from bayes_ladder.inference.separation import Separation, refuse_separation
from bayes_ladder.inference.solution import Solution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.numerics.space import FAR, Space
from bayes_ladder.routes.guess import rough_guess
from bayes_ladder.routes.laplace import best_of_many, eager, first_vector
from bayes_ladder.solvers.cholesky import Factor, NotPositiveDefinite
from bayes_ladder.spec.algebra import Element, weights
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.roles import estimated_params, free_hypers, held_values

# Relative to the data's own curvature: small enough to converge in a step or two, and large
# enough to survive the arithmetic.
_RIDGE = 1e-7


def _rows_by_level(bound: Bound, part: Element) -> np.ndarray:
    count = bound.layout.levels(part.by) + 1
    return np.sum(
        [np.bincount(f.codes[part.by] + 1, f.frequency, count)[1:] for f in bound.frames], 0
    )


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
        """Equal for all effects that are intercepts, and in the units of its column for a slope."""
        joint, bound = self.joint, self.bound
        curvature = np.abs(
            joint.precision(joint.at(vector), slice(joint.likelihoods))[joint.pattern.diagonal]
        )
        columns = weights(bound.links[0].predictor) if bound.links[0] else {}
        curvature[self.pinned != 0] = 0.0
        ridge = np.zeros(len(curvature))
        loose = [
            p for p in self.parts if p in joint.kinks or (p in self.unpenalised and p.is_param)
        ]
        loose = [p for p in loose if p.by or bound.spec.variables[p.name].prior.family.proper]
        sizes = {
            p: bound.frames[0].mean(columns[p] ** 2) or 1.0
            for p in loose
            if p in columns and bound.frames[0].size
        }
        for name in {part.name for part in sizes if not part.by}:
            same = [part for part in sizes if part.name == name]
            sizes |= dict.fromkeys(same, float(np.mean([sizes[part] for part in same])))

        def typical(parts: list[Element]) -> float:
            known = np.concatenate([curvature[self.unknowns(p)] / sizes.get(p, 1.0) for p in parts])
            return float(np.quantile(known[known > 0], 0.25)) if (known > 0).any() else 1.0

        shared = typical(list(sizes)) if sizes else 1.0
        for part in loose:
            ridge[self.unknowns(part)] = _RIDGE * (
                shared * sizes[part] if part in sizes else typical([part])
            )
        return ridge

    def newton(
        self, ridge: np.ndarray, tolerance: float = 1e-16, fixed: np.ndarray | None = None
    ) -> Newton:
        held = self.held | (self.pinned != 0) | (False if fixed is None else fixed)
        return Newton(
            self.joint, tolerance, self.steps, ridge, self.penalty, held if held.any() else None
        )

    def _ascend(self, vector: np.ndarray, tolerance: float) -> Top:
        newton = self.newton(self.ridge, tolerance)
        newton.iterations = min(self.steps, 40)
        top = newton(vector)
        if top is None:
            raise FitError(
                "The objective or its gradient is not finite where the search starts. Look for a "
                "log, square root or division that fails at typical values."
            )
        return top

    def _edge(self, part: Element, side: int) -> float:
        lower, upper = self.bound.spec.supports[part.name]
        floor, ceiling = Space(np.array([lower]), np.array([upper])).edges()
        if part.is_param or side < 0 or upper < np.inf:
            return float(np.clip(side * FAR, floor[0], ceiling[0]))
        return float(np.log(1e11)) if lower > -np.inf else FAR

    def _pin_edges(self, top: Top) -> bool:
        """Pin whatever does at least as well at the end of its range, and was heading there."""
        joint, vector, changed = self.joint, top.point.vector, False
        columns = weights(self.bound.links[0].predictor) if self.bound.links[0] else {}
        on_link = bool(self.bound.links[0] and self.bound.links[0].inverse)
        for part in self.parts:
            is_level = on_link and part in self.unpenalised and number(columns.get(part)) == 1
            is_level |= part in self.unpenalised and any(
                like and like.custom and like.args == (part,) for like in self.bound.likelihoods
            )
            if self.bound.spec.supports[part.name] == REAL and not is_level:
                continue
            at, unknowns = self.layout.positions(part), self.unknowns(part)
            vectors = np.tile(vector, (5, 1))
            vectors[1, at], vectors[2, at] = self._edge(part, -1), self._edge(part, 1)
            vectors[3, at] -= np.maximum(np.abs(vector[at]), 3.0)
            vectors[4, at] += np.maximum(np.abs(vector[at]), 3.0)
            heights = joint.by_level(part, vectors)
            if heights is None:
                heights = np.array([[joint.at(v, 0).value] for v in vectors])
            gains = np.nan_to_num(heights[1:] - heights[0], nan=-np.inf)
            slack = 1e-9 + 1e-12 * np.abs(heights[0]) + 2 * top.decrement
            for side, edge, away in ((-1, 0, 3), (1, 1, 2)):
                chosen = (
                    (gains[edge] > -np.minimum(slack, 1e-6))
                    & (gains[away] < -1e-9)
                    & (self.pinned[unknowns] == 0)
                )
                chosen &= len(at) == 1 or joint.row_terms is not None
                self.pinned[unknowns[chosen]] = side
                self.start[at[chosen]] = self._edge(part, side)
                changed |= bool(chosen.any())
            if changed and not part.by:
                break  # an intercept at infinity explains every group
        return changed

    def _refuse_perfect_fit(self, top: Top) -> None:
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

    def _climb(self, vector: np.ndarray) -> Top:
        self.ridge = self._ridge(vector)
        top = self._ascend(vector, 1e-7)
        self._refuse_perfect_fit(top)
        if self._pin_edges(top):
            return self._climb(self.start.copy())
        for _ in range(max(1, self.steps // 40)):
            if top.decrement < 1e-7:
                break
            self.ridge = self._ridge(top.point.vector)
            top = self._ascend(top.point.vector, 1e-7)
            self._refuse_perfect_fit(top)
        vector = top.point.vector.copy()
        self.ridge = self._ridge(vector)
        if self.ridge.any() and self.penalty is None and self.joint.row_terms and top.is_peak:
            factor = self._factor(top, 1.0)
            z = np.where(
                self.pinned == 0,
                vector[self.joint.positions] - self.start[self.joint.positions],
                0.0,
            )
            tidy = vector.copy()
            tidy[self.joint.positions] -= factor.solve(self.ridge * z) if factor else 0.0
            vector = tidy if self.joint.at(tidy, 0).value > top.point.value - 1e-4 else vector
        return self._ascend(vector, 1e-18)

    def _factor(self, top: Top, ridges: float) -> Factor | None:
        ridge = ridges * self.ridge
        if self.penalty is not None:  # a normal with the variance of the Laplace prior
            ridge = np.where(self.penalty > 0, self.penalty**2 / 2, ridge)
        try:
            newton = self.newton(ridge)
            return newton.factor(self.joint.precision(top.point), newton.fixed)
        except NotPositiveDefinite:
            return None

    @cached_property
    def top(self) -> Top:
        self.first = self.start.copy()
        with np.errstate(all="ignore"):
            top = self._climb(self.start.copy())
            if self.joint.row_terms is None and self.stair.pools:  # a network has many peaks
                held, eta = (
                    held_values(self.bound, self.stair),
                    eager(self.bound, rough_guess(self.bound)),
                )
                start = np.nan_to_num(first_vector(self.joint, np.where(np.isnan(held), eta, held)))
                other = self._climb(best_of_many(self.joint, start))
                top = other if other.point.value > top.point.value + 1e-6 else top
        if top.decrement > 1e-5 and (self.joint.row_terms or self.steps < 40):
            raise FitError(
                f"The search stopped about {np.sqrt(top.decrement):.2g} standard errors short of a "
                "maximum. Raise max_iterations, or use a stair with priors."
            )
        return top

    @cached_property
    def factors(self) -> tuple[Factor, Factor]:
        """The curvature with the ridge and with twice the ridge, to extrapolate to none."""
        return self._factor(self.top, 1.0) or self.top.factor, self._factor(
            self.top, 2.0
        ) or self.top.factor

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
        top, joint, layout = self.top, self.joint, self.layout
        self._refuse_runaways(top)
        vector = joint.to_natural(top.point.vector[None])[0]
        vector[self.dropped] = np.nan
        limits: dict[int, float] = {}
        notes = []
        for part in self.parts:
            at, sides = layout.positions(part), self.pinned[self.unknowns(part)]
            ends = self.bound.spec.supports[part.name]
            if sides.any():
                space = Space(np.array(ends[:1]), np.array(ends[1:]))
                exact = {
                    side: space.limit(0, side) if ends != REAL else side * np.inf
                    for side in (-1, 1)
                }
                limits |= {int(place): exact[side] for place, side in zip(at, sides) if side}
                notes.append(degenerate.boundary_note(self.bound, part, sides != 0))
            if part.by and part in self.unpenalised:
                limits |= dict.fromkeys(at[self._silent(part)].tolist(), np.nan)
        status = "boundary" if notes else "converged"
        if notes and degenerate.unanimous(self.bound):  # nothing else has any bearing then
            rest = [
                p for p in self.unpenalised if not (p.by or self.pinned[self.unknowns(p)].any())
            ]
            limits |= dict.fromkeys(map(layout.start, rest), np.nan)
        elif not top.is_peak or top.decrement > 1e-5:
            if (
                joint.row_terms is not None
                and not top.is_peak
                and len(self.parts) > 1
                and top.decrement < 1e-9
            ):
                names = dict.fromkeys(p.name for p in self.unpenalised or self.parts)
                raise FitError(
                    f"The data cannot separate {listed(names)}: the objective has no "
                    "single peak. Remove a term, or use a stair with proper priors."
                )
            status = "unreliable"
            notes.insert(
                0,
                "The objective has no single peak here: other values fit as well or slightly "
                "better. Use a stair with priors, or stair 5.",
            )
        height = sum(top.point.values[: joint.likelihoods])
        found = Solution(self.stair, "none", vector, status, tuple(notes), limits, height)
        return found if self.separation is None else self.separation.at_limit(found)

    def _refuse_runaways(self, top: Top) -> None:
        """Slopes within groups can separate the outcomes too, and then have no finite maximum."""
        parts = self.bound.links[0]
        if not (
            parts
            and parts.inverse
            and self.unpenalised
            and self.joint.row_terms
            and self.bound.frames[0].size
        ):
            return
        columns = weights(parts.predictor)
        slopes = [
            p for p in self.unpenalised if p.by and p in columns and number(columns[p]) is None
        ]
        for part in slopes:
            reach = np.sqrt(self.bound.frames[0].mean(columns[part] ** 2))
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

    def audited(self, solution: Solution, find_map: Callable[[np.ndarray], np.ndarray]) -> Solution:
        """Let PyMC's optimiser go on from the answer, and follow it if it finds higher ground."""
        found = find_map(solution.vector)
        if np.allclose(found, solution.vector, rtol=1e-9, atol=0, equal_nan=True):
            return solution
        with np.errstate(all="ignore"):
            coordinates = self.joint.from_natural(np.nan_to_num(found))
            if not self.joint.at(coordinates, 0).value > self.top.point.value + 1e-6:
                return solution
            self.top = self._climb(coordinates)
        self.__dict__.pop("factors", None)
        return self.solution()
