"""Laplace's method over θ, on the unconstrained scale and with the observed Hessian.

With f the joint log density and H = −∇²f at the conditional mode,

    log p(D | η) ≈ f + (n/2) log 2π − ½ log |H|.

The gradient goes through the mode by the implicit function theorem, never through the iterations.
Approximate: `error` measures by how much.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri

from bayes_ladder import budgets
from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Ascent
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.normal_rules import hermite, stratified
from bayes_ladder.numerics.pareto import smooth
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.routes.conditional_modes import ConditionalModes
from bayes_ladder.routes.route import (
    Coefficients,
    Cost,
    Guide,
    Inaccuracy,
    Route,
    Theta,
    Traits,
    runs,
    spread_information,
)
from bayes_ladder.spec.algebra import Element

#: The limits of any route that finds a mode numerically.
NUMERICAL: dict[str, Any] = {"largest": 1e11, "least_slack": 1e-8}


class Laplace(Route):
    name = "laplace"

    def __init__(self, modes: ConditionalModes) -> None:
        self.modes, self.bound = modes, modes.joint.bound
        cost = Cost.usual(5 * modes.joint.work, self.bound)
        has_nothing_to_integrate = not self.bound.layout.theta
        self.traits = Traits(cost, has_nothing_to_integrate, 0.05, is_smooth=False, **NUMERICAL)
        self.theta = AroundTheMode(modes)
        self.guide = ModeGuide(modes, self.theta)

    @classmethod
    def of(cls, joint: Joint) -> "Laplace":
        return cls(ConditionalModes(joint, needs_peak=bool(joint.layout.theta)))

    def copy(self, coefficients: Coefficients | None = None) -> Route:
        return Laplace(self.modes.copy())

    def _height(self, top: Ascent) -> float:
        normaliser = (len(top.step) * LOG_2PI - top.factor.log_determinant) / 2
        return top.point.value + top.decrement / 2 + normaliser

    def _log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        top, joint = self.modes(eta), self.modes.joint
        if top is None:
            return -np.inf, np.zeros(len(eta))
        by_determinant = joint.third(top.point, top.factor.inverse) / 2
        through_mode = by_determinant[joint.positions]
        direction = np.zeros(self.bound.layout.size)
        direction[joint.positions] = top.step + top.factor.solve(through_mode)
        gradient = (
            joint.gradient(top.point) + by_determinant + joint.hessian_times(top.point, direction)
        )
        return self._height(top) + float((through_mode * top.step).sum()), gradient[: len(eta)]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        return np.array(
            [-np.inf if (top := self.modes(eta)) is None else self._height(top) for eta in etas]
        )

    def error(self, eta: np.ndarray) -> Inaccuracy | None:
        if self.traits.exact:
            return None
        has_blocks = self.modes.joint.partners() is not None
        remedy = "marginal='quadrature' or stair 5" if has_blocks else "stair 5"
        return replace(self._measured_error(eta), remedy=remedy)

    def _measured_error(self, eta: np.ndarray) -> Inaccuracy:
        """By quadrature along each grouped effect with the others held at the mode, which is exact
        for one effect a group; by importance sampling where the effects are not grouped."""
        top, joint = self.modes.required(eta), self.modes.joint
        grouped = [part for part in self.bound.layout.theta if part.by]
        if not grouped or not all(map(joint.has_separate_levels, grouped)):
            return self._sampled_error(top)
        nodes, weights = hermite(
            5 if self.traits.cost.evaluation > budgets.FINELY_CHECKED_EVALUATION else 21
        )
        precision, gap = joint.precision(top.point)[joint.pattern.diagonal], 0.0
        for part in grouped:
            at = self.bound.layout.positions(part)
            vectors = np.tile(top.point.vector, (len(nodes), 1))
            vectors[:, at] += nodes[:, None] / np.sqrt(precision[joint.index[at]])
            heights = joint.by_level(part, vectors)
            assert heights is not None
            heights[np.isnan(heights)] = -np.inf
            ratios = heights - heights[len(nodes) // 2] + nodes[:, None] ** 2 / 2
            gap += logsumexp(ratios, axis=0, b=weights[:, None]).sum()
        return Inaccuracy(float(gap))

    def _sampled_error(self, top: Ascent) -> Inaccuracy:
        noise = np.random.default_rng(0).standard_normal((1000, len(top.step)))
        vectors = np.tile(top.point.vector, (len(noise), 1))
        vectors[:, self.modes.joint.positions] += top.factor.colour(noise)
        heights = np.array([self.modes.joint.at(vector, 0).value for vector in vectors])
        ratios = heights - top.point.value + np.square(noise).sum(axis=1) / 2
        return Inaccuracy(float(logsumexp(ratios) - np.log(len(ratios))), smooth(ratios)[1])


class AroundTheMode(Theta):
    """A normal with the curvature at the mode, on the unconstrained scale."""

    def __init__(self, modes: ConditionalModes) -> None:
        self.modes, self.joint = modes, modes.joint
        self.bound, self.layout = modes.joint.bound, modes.joint.layout

    def centre(self, eta: np.ndarray) -> np.ndarray:
        top = self.modes.required(eta)
        vector = top.point.vector.copy()
        vector[self.joint.positions] += top.step
        return self.joint.to_natural(vector[None])[0]

    def _offsets(self, top: Ascent, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the unknowns, measured from the mode. Their mean allows for skew to first
        order: it is −H⁻¹ ∇ ½ log |H|, as in Tierney and Kadane (1986)."""
        offsets = top.factor.colour(ndtri(stratified(rng, count, len(top.step))))
        if self.joint.row_terms is None:
            return offsets
        skew = self.joint.third(top.point, top.factor.inverse)[self.joint.positions] / 2
        return offsets + top.factor.solve(skew)

    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        vectors = np.empty((len(etas), self.layout.size))
        for rows in runs(etas):
            top = self.modes.required(etas[rows.start])
            vectors[rows] = top.point.vector
            vectors[rows, self.joint.positions] += self._offsets(top, rows.stop - rows.start, rng)
        return self.joint.to_natural(vectors)

    def _diagonals(self, top: Ascent, part: Element) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each level: its conditional variance, and its precision from the prior and in all."""
        joint = self.joint
        places = joint.pattern.diagonal[joint.index[self.layout.positions(part)]]
        prior = joint.precision(top.point, slice(joint.likelihoods, None))[places]
        return (
            top.factor.inverse[places],
            prior,
            prior + joint.precision(top.point, slice(joint.likelihoods))[places],
        )

    def _prior_variance(self, eta: np.ndarray, part: Element, curvature: np.ndarray) -> np.ndarray:
        prior = self.bound.priors.get(part)
        if prior is not None and prior.family.is_normal:
            values = Values(self.bound, self.centre(eta)[None], self.bound.level_frame(part.by))
            return values.full(prior.usual["sigma"])[0] ** 2
        return 1 / np.maximum(curvature, 1e-300)

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        variance, prior, _ = self._diagonals(self.modes.required(eta), part)
        return np.clip(variance / self._prior_variance(eta, part, prior), 0, 1)

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        top, joint = self.modes.required(eta), self.joint
        unknowns = np.column_stack([joint.index[self.layout.positions(part)] for part in members])
        places = joint.pattern.places(unknowns[:, :, None], unknowns[:, None, :])
        own, prior = (
            joint.precision(top.point, slice(joint.likelihoods))[places],
            self.bound.priors.get(members[0]),
        )
        if prior is not None and prior.family.spread_saturates:
            # From the logit's scale to that of 1 / concentration.
            rates = self.centre(eta)[self.layout.positions(members[0])]
            own /= (rates * (1 - rates))[:, None, None]
        if len(members) == 1 and not (own > 0).any():  # a parent learns from its children's priors
            return self._diagonals(top, members[0])[2][:, None, None]
        return own


class ModeGuide(Guide):
    def __init__(self, modes: ConditionalModes, theta: Theta) -> None:
        super().__init__(modes.joint.bound)
        self.modes, self.theta = modes, theta

    def starts(self) -> list[np.ndarray]:
        return [self.modes.guess.copy()]

    def information(self, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray | None:
        top, joint = self.modes(eta), self.modes.joint
        if top is None or joint.row_terms is None:
            return None
        diagonal = spread_information(self, eta, lambda part: 1 - self.theta.shrinkage(eta, part))
        information = tangents.T @ (diagonal[:, None] * tangents)
        others = np.flatnonzero(~tangents[diagonal > 0].any(axis=0))
        for column in others:  # the Hessian of the joint density, with θ following its mode
            direction = np.zeros(self.bound.layout.size)
            direction[: len(eta)] = tangents[:, column]
            direction[joint.positions] = top.factor.solve(
                joint.hessian_times(top.point, direction)[joint.positions]
            )
            bend = joint.hessian_times(top.point, direction)[: len(eta)]
            information[others, column] = -bend @ tangents[:, others]
        return (information + information.T) / 2
