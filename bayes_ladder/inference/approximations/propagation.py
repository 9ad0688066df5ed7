"""Expectation propagation for normal θ, where each row depends on one linear predictor.

Each row's likelihood is replaced by a Gaussian site in its predictor, chosen so that swapping the
site for the true likelihood leaves the predictor's mean and variance unchanged. All sites move
together, so a sweep costs one sparse factor and its inverse on the same pattern.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from bayes_ladder import budgets
from bayes_ladder.density.joint import Joint, Point
from bayes_ladder.density.newton import Ascent, Newton
from bayes_ladder.density.row_densities import Density
from bayes_ladder.density.row_terms import RowTerm
from bayes_ladder.errors import FitError, SpecError
from bayes_ladder.inference import evidence
from bayes_ladder.inference.approximations.adequacy import LEAST_DRAWS, Approximation, missed, weigh
from bayes_ladder.inference.averaging import posterior_average
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Options
from bayes_ladder.routes.laplace import Laplace
from bayes_ladder.solvers.solver import Factor, NotPositiveDefinite
from bayes_ladder.spec.algebra import PARAM, content, is_linear_in_params
from bayes_ladder.stairs.record import MAP2

# The trapezoid rule out to 13 standard deviations, since a row's own tail can be far from normal.
_STEPS = np.linspace(-2.6, 2.6, 53)[:, None]
_SCORES = 2 * np.sinh(_STEPS)
_LOG_WEIGHTS = np.log(np.cosh(_STEPS)) - _SCORES**2 / 2
_ROWS_AT_ONCE = 5_000


class Sites:
    """exp(slope × d − precision × d² / 2) in each row, where d is the predictor less `anchor`."""

    def __init__(self, term: RowTerm, state: Any) -> None:
        self.term, self._bend = term, 1 + len(term.predictors)
        self.anchor, self.slope, self.precision = (
            np.broadcast_to(values, term.size).astype(float)
            for values in (state[0][0], state[1][1], -state[1][self._bend])
        )

    def state(self, vector: np.ndarray) -> Any:
        """The sites' derivatives, in the form in which the term reports its own."""
        offset = self.term.predictors[0](vector) - self.anchor
        outputs: list[Any] = [0.0] * (self._bend + 1)
        outputs[1], outputs[self._bend] = self.slope - self.precision * offset, -self.precision
        return None, outputs

    def update(self, vector: np.ndarray, factor: Factor, share: float) -> float:
        """Move a share of the way to matching the moments. Returns the largest mismatch."""
        term, worst = self.term, 0.0
        args = term.arguments(vector)
        args[0] = np.broadcast_to(args[0], term.size)
        variances = np.broadcast_to(term.variances(factor.inverse)[0], term.size)
        # A row needs a predictor that varies, and a proper distribution without its site.
        usable = np.flatnonzero((variances > 0) & (self.precision * variances < 1 - 1e-9))
        for start in range(0, len(usable), _ROWS_AT_ONCE):
            rows = usable[start : start + _ROWS_AT_ONCE]
            own = [arg[rows] if np.size(arg) == term.size and np.ndim(arg) else arg for arg in args]
            sd, offset = np.sqrt(variances[rows]), own[0] - self.anchor[rows]
            moves = _SCORES * sd
            heights = term.density.evaluate(0, [own[0] + moves, *own[1:]])[0]
            local = self.slope[rows] - self.precision[rows] * offset
            sites = (local - self.precision[rows] * moves / 2) * moves
            weights = softmax(np.nan_to_num(heights - sites + _LOG_WEIGHTS, nan=-np.inf), axis=0)
            mean = (weights * _SCORES).sum(axis=0)
            variance = np.maximum((weights * (_SCORES - mean) ** 2).sum(axis=0), 0.01)
            sharper = share * (1 / variance - 1) / sd**2
            self.slope[rows] += share * mean / variance / sd + sharper * offset
            self.precision[rows] += sharper
            worst = max(worst, np.abs(mean).max(), np.abs(variance - 1).max())
        return worst


class Propagation:
    """`vector` is the mean in the joint density's coordinates; `factor` is the precision's."""

    def __init__(self, joint: Joint, top: Ascent) -> None:
        self.joint, self.vector, self.factor = joint, top.point.vector.copy(), top.factor
        self.sites = [
            Sites(term, state)
            for term, state in zip(joint.terms[: joint.likelihoods], top.point.states)
            if isinstance(term, RowTerm) and term.density.form.latent
        ]

    def _solve(self) -> None:
        joint = self.joint
        pairs = [(site.term, site.state(self.vector)) for site in self.sites]
        pairs += [(t, t.evaluate(self.vector, 2)[1]) for t in joint.terms[joint.likelihoods :]]  # type: ignore[misc]
        slope, bends = np.zeros(len(self.vector)), np.zeros(joint.pattern.length)
        for term, state in pairs:
            term.add_gradient(state, slope, True)
            term.add_hessian(state, bends)
        bends[joint.pattern.diagonal] *= 2
        self.factor = joint.pattern.factor(-bends)
        self.vector[joint.positions] += self.factor.solve(slope[joint.positions])

    def _solve_safely(self) -> None:
        """Heavy tails give sites negative precisions, which must not outweigh the rest."""
        for _ in range(60):
            try:
                return self._solve()
            except NotPositiveDefinite:
                for site in self.sites:
                    site.precision[site.precision < 0] /= 2
        raise FitError("Expectation propagation found no proper Gaussian. Use method='nuts'.")

    def run(self, eta: np.ndarray, tolerance: float, sweeps: int) -> bool:
        """Sweep from the present sites; say whether the moments came to match."""
        self.vector[: len(eta)] = eta
        self._solve_safely()
        share, last = 1.0, np.inf
        for _ in range(sweeps):
            worst = max((s.update(self.vector, self.factor, share) for s in self.sites), default=0)
            self._solve_safely()
            if worst < tolerance:
                return True
            share, last = (
                max(share / 2, 0.05) if worst > 0.9 * last else min(1.1 * share, 1.0),
                worst,
            )
        return False

    def draw(self, noise: np.ndarray) -> np.ndarray:
        vectors = np.tile(self.vector, (len(noise), 1))
        vectors[:, self.joint.positions] += self.factor.colour(noise)
        return vectors


def _applicable(problem: Problem) -> Laplace:
    bound = problem.bound

    def refuse(why: str) -> SpecError:
        return SpecError(
            f"method='ep' does not apply: {why}. Use method='nuts', 'advi' or 'laplace'."
        )

    if not bound.layout.theta:
        raise refuse("the model has no Param to integrate (a formula's coefficients are Hypers)")
    for part in bound.layout.theta:
        prior = bound.priors.get(part)
        if prior is None or not (prior.family.is_normal or prior.family.is_flat):
            name = bound.spec.variables[part.name].prior.name
            raise refuse(f"it needs normal Params, and the prior of {part.name!r} is {name}")
        if prior.args and (
            content(prior.usual["sigma"]) & PARAM or not is_linear_in_params(prior.usual["mu"])
        ):
            raise refuse(f"the prior of {part.name!r} is not jointly normal with the other Params")
    route = problem.routes.get("laplace")
    assert isinstance(route, Laplace)
    for item, term in zip(bound.spec.observed, route.modes.joint.terms):
        if not isinstance(term, RowTerm) or term.density.form.latent > 1:
            raise refuse(
                f"a row of {item.name!r} depends on θ through more than one linear predictor"
            )
    return route


@dataclass(frozen=True)
class _Mode:
    joint: Joint
    point: Point
    log_mass: float

    @property
    def height(self) -> float:
        return self.point.value

    def distances(self, xs: np.ndarray) -> np.ndarray:
        moves = xs - self.point.vector
        return np.array([-move @ self.joint.hessian_times(self.point, move) for move in moves])


def _modes(joint: Joint, first: Ascent, rng: np.random.Generator) -> list[_Mode]:
    """From starts that are spread like the prior, unless the likelihood is known to be concave."""
    if all(type(term.density) is not Density for term in joint.terms[: joint.likelihoods]):  # type: ignore[attr-defined]
        return []
    precision = joint.precision(first.point, slice(joint.likelihoods, None))
    diagonal = joint.pattern.diagonal
    precision[diagonal] += np.where(
        precision[diagonal] > 0, 0, 1e-4 / first.factor.inverse[diagonal]
    )
    noise = rng.standard_normal(
        (int(np.clip(2 * budgets.RESTARTING / joint.work, 2, 24)), len(diagonal))
    )
    tops, found = [first], list[_Mode]()
    for start in joint.pattern.factor(precision).colour(noise):
        vector = first.point.vector.copy()
        vector[joint.positions] = start
        top = Newton(joint, 1e-9)(vector)
        tops += [top] if top and top.is_peak and top.decrement < 1e-3 else []
    for top in tops:
        if all(mode.distances(top.point.vector[None])[0] > 0.25 for mode in found):
            found.append(_Mode(joint, top.point, top.point.value - top.factor.log_determinant / 2))
    return found


def _mirrored(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    half = rng.standard_normal(((count + 1) // 2, size))
    return np.vstack([half, -half])[:count]


def propagate(problem: Problem, options: Options, rng: np.random.Generator) -> Approximation:
    """η is drawn from stair 4's distribution for it. The checks are made at stair 4's estimate."""
    laplace, count = _applicable(problem), options.chains * options.draws
    joint, n_eta = laplace.modes.joint, problem.bound.layout.n_eta
    route = problem.routes.get(options.marginal.replace("none", "auto"))
    etas, repeats, doubts, eta = np.empty((1, 0)), np.array([count]), [], np.empty(0)
    if n_eta:
        stair = evidence.solve(route, MAP2, options.max_iterations, None)
        doubts += (
            [f"η comes from stair 4. {stair.notes[0]}"] if stair.status == "unreliable" else []
        )
        average = posterior_average(route, stair.vector[:n_eta])
        # A mode on the boundary leaves θ no spread to check.
        eta = average.etas(average.mode) if stair.limits else stair.vector[:n_eta]
        most = (
            count
            if route.traits.is_closed
            else 2 ** int(np.log2(np.clip(budgets.PROPAGATING / joint.work, 64, 256)))
        )
        etas, weights = average.cloud.etas[:most], average.cloud.weights[:most]
        ends = np.floor(np.cumsum(weights) / weights.sum() * count + rng.uniform(0.01, 0.99))
        repeats, route = np.diff(ends, prepend=0).astype(int), average.route
    if route.traits.is_closed:
        note = "The likelihood is normal, so expectation propagation is exact."
        vectors = route.theta.draw(np.repeat(etas, repeats, axis=0), rng)
        return Approximation(rng.permutation(vectors), {"pareto_k": 0.0}, doubts, [note])
    top = laplace.modes.required(eta)
    ep, size = Propagation(joint, top), len(joint.positions)
    settled = ep.run(eta, 1e-5, options.max_iterations)
    noise = rng.standard_normal((LEAST_DRAWS, size))
    xs = ep.draw(noise)
    heights = np.array([joint.at(x, 0).value for x in xs])
    k, poor = weigh(xs[:, joint.positions], heights + np.square(noise).sum(axis=1) / 2)
    doubts = missed(_modes(joint, top, rng), xs[:100], "Use method='smc'.") + doubts
    batches, unsettled = [], 0
    for eta, repeat in zip(etas[repeats > 0], repeats[repeats > 0]):
        unsettled += repeat * (not ep.run(eta, 1e-3, options.max_iterations // 10 + 1))
        batches.append(joint.to_natural(ep.draw(_mirrored(repeat, size, rng))))
    if not settled or unsettled > 0.05 * count:
        doubts.append(
            "Expectation propagation did not settle. Raise max_iterations, or use method='nuts'."
        )
    return Approximation(rng.permutation(np.vstack(batches)), {"pareto_k": k}, doubts + poor)
