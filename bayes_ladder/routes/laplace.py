"""Laplace's method over θ, on the unconstrained scale and with the observed Hessian.

With f the joint log density and H = −∇²f at the conditional mode,

    log p(D | η) ≈ f + (n/2) log 2π − ½ log |H|.

The gradient goes through the mode by the implicit function theorem, never through the iterations.
Approximate: `error` measures by how much.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtri

from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Ascent, Newton
from bayes_ladder.errors import FitError
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.normal_rules import hermite, stratified
from bayes_ladder.numerics.pareto import smooth
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.routes.guess import data_guesses, rough_guess
from bayes_ladder.routes.route import Route, runs, spread_information, spreads_of
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Hyper


@dataclass(frozen=True)
class Error:
    """The true log marginal less the approximation, and for importance sampling its Pareto k."""

    gap: float
    pareto_k: float | None = None


def first_vector(joint: Joint, eta: np.ndarray) -> np.ndarray:
    """Coordinates to start from: priors' centres, or the data's level where there is no centre."""
    layout = joint.layout
    vector = np.append(eta, np.full(layout.size - layout.n_eta, np.nan))
    for part, value in data_guesses(joint.bound).items():
        if part.is_param and part not in joint.centred:
            vector[layout.positions(part)] = value
    vector = joint.from_natural(vector)
    if joint.row_terms is None:  # equal weights are a saddle of a neural network
        thetas = joint.positions[joint.positions >= layout.n_eta]
        vector[thetas] += 0.5 * np.random.default_rng(0).standard_normal(len(thetas))
    return vector


def widened_start(bound: Bound, eta: np.ndarray) -> np.ndarray:
    """Wider spreads and less noise. A network that starts by calling everything noise stays so."""
    eta = eta.copy()
    for spread in spreads_of(bound):
        eta[spread.index] *= 3 ** (2 / spread.power)
    for like in (item.likelihood for item in bound.spec.observed):
        noise = like.scale
        if isinstance(noise, Hyper):
            eta[bound.layout.spans[noise.name]] /= 4
    return eta


def best_of_many(joint: Joint, vector: np.ndarray) -> np.ndarray:
    """For a dense model, the highest of the peaks in θ above scattered starts, with η held."""
    is_theta, rng = joint.positions >= joint.layout.n_eta, np.random.default_rng(0)
    newton = Newton(joint, 1e-3, 40, fixed=None if is_theta.all() else ~is_theta)
    best, height = vector, -np.inf
    for size in (0.0, 1.0, 2.0, 0.5, 1.0, 2.0, 1.0, 3.0)[: int(np.clip(1e8 / joint.work, 1, 8))]:
        start = vector.copy()
        start[joint.positions[is_theta]] += size * rng.standard_normal(is_theta.sum())
        with np.errstate(all="ignore"):
            top = newton(start)
        if top is not None and top.point.value > height + 1e-3:
            best, height = top.point.vector, top.point.value
    return best


class Laplace(Route):
    name = "laplace"
    exact = False
    largest = 1e11
    least_slack = 1e-8

    def __init__(self, bound: Bound, joint: Joint | None = None) -> None:
        super().__init__(bound)
        self.joint = joint or Joint(bound, self.layout.theta, self.layout.theta, measure=True)
        self.newton = Newton(self.joint, 1e-9)
        self.exact = self.exact or not self.layout.theta  # with nothing to integrate
        self.work = 5 * self.joint.work
        self._guess = rough_guess(bound)
        self._cold = first_vector(self.joint, self._guess)
        if self.joint.row_terms is None:
            self._guess = widened_start(bound, self._guess)
            self._cold = best_of_many(self.joint, first_vector(self.joint, self._guess))
        self._last: Ascent | None = None

    def starts(self) -> list[np.ndarray]:
        return [self._guess.copy()]

    def fresh(self) -> Route:
        route = copy.copy(self)
        route.newton, route._last, route._remembered = Newton(self.joint, 1e-9), None, (None, None)
        return route

    def mode(self, eta: np.ndarray) -> Ascent | None:
        """The conditional mode, found from the last one unless the first start is higher."""
        last, count = self._last, self.layout.n_eta
        if last is not None and np.array_equal(last.point.vector[:count], eta):
            return last
        starts = [np.append(eta, self._cold[count:])]
        if last is not None:
            before = last.point.vector[:count]
            starts.insert(0, np.append(eta, last.point.vector[count:]))
            starts[0][self.joint.positions] += last.step
            leapt = any(not 0.05 < eta[s.index] / before[s.index] < 20 for s in self.spreads)
            if self.joint.row_terms is None:  # a network's dead units never revive by themselves
                tops = filter(None, map(self.newton, starts))
                starts = [t.point.vector for t in sorted(tops, key=lambda t: -t.point.value)]
            elif leapt or self.layout.matrices:
                starts.sort(key=lambda vector: -self.joint.at(vector, 0).value)
        for vector in starts:
            top = self.newton(vector)
            # Quadrature only needs somewhere to put its nodes, so a kink will do.
            if top is not None and (self.exact or (top.is_peak and top.decrement < 1e-3)):
                self._last = top
                return top
        return None

    def _height(self, top: Ascent) -> float:
        normaliser = (len(top.step) * LOG_2PI - top.factor.log_determinant) / 2
        return top.point.value + top.decrement / 2 + normaliser

    def log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        top, joint = self.mode(eta), self.joint
        if top is None:
            return -np.inf, np.zeros(len(eta))
        by_determinant = joint.third(top.point, top.factor.inverse) / 2
        through_mode = by_determinant[joint.positions]
        direction = np.zeros(self.layout.size)
        direction[joint.positions] = top.step + top.factor.solve(through_mode)
        gradient = (
            joint.gradient(top.point) + by_determinant + joint.hessian_times(top.point, direction)
        )
        return self._height(top) + float((through_mode * top.step).sum()), gradient[: len(eta)]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        return np.array(
            [-np.inf if (top := self.mode(eta)) is None else self._height(top) for eta in etas]
        )

    def required_mode(self, eta: np.ndarray) -> Ascent:
        top = self.mode(eta)
        if top is None:
            raise FitError(
                "θ has no single peak given η, so it cannot be integrated around one. "
                "Give every Param a proper prior, or sample on stair 5."
            )
        return top

    def centre(self, eta: np.ndarray) -> np.ndarray:
        top = self.required_mode(eta)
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
            top = self.required_mode(etas[rows.start])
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
        variance, prior, _ = self._diagonals(self.required_mode(eta), part)
        return np.clip(variance / self._prior_variance(eta, part, prior), 0, 1)

    def sampling_variance(self, eta: np.ndarray, part: Element) -> float:
        top, joint = self.required_mode(eta), self.joint
        places = joint.pattern.diagonal[joint.index[self.layout.positions(part)]]
        own = joint.precision(top.point, slice(joint.likelihoods))[places]
        if part in self.bound.priors and self.bound.priors[part].family.spread_saturates:
            rates = self.centre(eta)[self.layout.positions(part)]
            own = own / (rates * (1 - rates))  # from the logit's scale to that of 1 / concentration
        if not (own > 0).any():  # a parent of other Params: it learns from their priors
            _, _, own = self._diagonals(top, part)
        return float(1 / np.median(own[own > 0])) if (own > 0).any() else 1.0

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        top, joint = self.required_mode(eta), self.joint
        unknowns = np.column_stack([joint.index[self.layout.positions(part)] for part in members])
        places = joint.pattern.places(unknowns[:, :, None], unknowns[:, None, :])
        return joint.precision(top.point, slice(joint.likelihoods))[places]

    def information(self, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray | None:
        top, joint = self.mode(eta), self.joint
        if top is None or joint.row_terms is None:
            return None
        diagonal = spread_information(self, eta, lambda part: 1 - self.shrinkage(eta, part))
        information = tangents.T @ (diagonal[:, None] * tangents)
        others = np.flatnonzero(~tangents[diagonal > 0].any(axis=0))
        for column in others:  # the Hessian of the joint density, with θ following its mode
            direction = np.zeros(self.layout.size)
            direction[: len(eta)] = tangents[:, column]
            direction[joint.positions] = top.factor.solve(
                joint.hessian_times(top.point, direction)[joint.positions]
            )
            bend = joint.hessian_times(top.point, direction)[: len(eta)]
            information[others, column] = -bend @ tangents[:, others]
        return (information + information.T) / 2

    def error(self, eta: np.ndarray) -> Error:
        """By quadrature along each grouped effect with the others held at the mode, which is exact
        for one effect a group; by importance sampling where the effects are not grouped."""
        top, joint = self.required_mode(eta), self.joint
        grouped = [part for part in self.layout.theta if part.by]
        if not grouped or joint.row_terms is None:
            return self._sampled_error(top)
        nodes, weights = hermite(5 if self.work > 2e7 else 21)
        precision, gap = joint.precision(top.point)[joint.pattern.diagonal], 0.0
        for part in grouped:
            at = self.layout.positions(part)
            vectors = np.tile(top.point.vector, (len(nodes), 1))
            vectors[:, at] += nodes[:, None] / np.sqrt(precision[joint.index[at]])
            heights = joint.by_level(part, vectors)
            assert heights is not None
            heights[np.isnan(heights)] = -np.inf
            ratios = heights - heights[len(nodes) // 2] + nodes[:, None] ** 2 / 2
            gap += logsumexp(ratios, axis=0, b=weights[:, None]).sum()
        return Error(float(gap))

    def _sampled_error(self, top: Ascent) -> Error:
        noise = np.random.default_rng(0).standard_normal((1000, len(top.step)))
        vectors = np.tile(top.point.vector, (len(noise), 1))
        vectors[:, self.joint.positions] += top.factor.colour(noise)
        heights = np.array([self.joint.at(vector, 0).value for vector in vectors])
        ratios = heights - top.point.value + np.square(noise).sum(axis=1) / 2
        return Error(float(logsumexp(ratios) - np.log(len(ratios))), smooth(ratios)[1])
