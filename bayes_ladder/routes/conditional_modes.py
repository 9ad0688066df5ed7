"""The mode of θ given η, around which the numerical routes integrate."""

import copy

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Ascent, Newton
from bayes_ladder.errors import FitError
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import spreads_of
from bayes_ladder.routes.guess import data_guesses, rough_guess
from bayes_ladder.spec.nodes import Hyper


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
    for size in (0.0, 1.0, 2.0, 0.5, 1.0, 2.0, 1.0, 3.0)[
        : int(np.clip(budgets.RESTARTING / joint.work, 1, 8))
    ]:
        start = vector.copy()
        start[joint.positions[is_theta]] += size * rng.standard_normal(is_theta.sum())
        with np.errstate(all="ignore"):
            top = newton(start)
        if top is not None and top.point.value > height + 1e-3:
            best, height = top.point.vector, top.point.value
    return best


class ConditionalModes:
    """Each search starts from the last mode. With `needs_peak`, only a smooth maximum counts."""

    def __init__(self, joint: Joint, needs_peak: bool) -> None:
        self.joint, self.needs_peak, bound = joint, needs_peak, joint.bound
        self._spreads = spreads_of(bound)
        #: A rough η, and a whole vector to start from.
        self.guess = rough_guess(bound)
        self.cold = first_vector(joint, self.guess)
        if joint.row_terms is None:
            self.guess = widened_start(bound, self.guess)
            self.cold = best_of_many(joint, first_vector(joint, self.guess))
        self._newton = Newton(joint, 1e-9)
        self._last: Ascent | None = None

    def copy(self) -> "ConditionalModes":
        modes = copy.copy(self)
        modes._newton, modes._last = Newton(self.joint, 1e-9), None
        return modes

    def __call__(self, eta: np.ndarray) -> Ascent | None:
        last = self._last
        if last is not None and np.array_equal(last.point.vector[: len(eta)], eta):
            return last
        for vector in self._starts(eta):
            top = self._newton(vector)
            if top is not None and (not self.needs_peak or (top.is_peak and top.decrement < 1e-3)):
                self._last = top
                return top
        return None

    def _starts(self, eta: np.ndarray) -> list[np.ndarray]:
        """The last mode and the cold start; after a leap, the higher of them first."""
        joint, last, count = self.joint, self._last, len(eta)
        cold = np.append(eta, self.cold[count:])
        if last is None:
            return [cold]
        before, warm = last.point.vector[:count], np.append(eta, last.point.vector[count:])
        warm[joint.positions] += last.step
        if joint.row_terms is None:  # a network's dead units never revive by themselves
            tops = filter(None, map(self._newton, [warm, cold]))
            return [top.point.vector for top in sorted(tops, key=lambda top: -top.point.value)]
        leapt = any(not 0.05 < eta[s.index] / before[s.index] < 20 for s in self._spreads)
        if leapt or joint.layout.matrices:
            return sorted([warm, cold], key=lambda vector: -joint.at(vector, 0).value)
        return [warm, cold]

    def required(self, eta: np.ndarray) -> Ascent:
        top = self(eta)
        if top is None:
            raise FitError(
                "θ has no single peak given η, so it cannot be integrated around one. "
                "Give every Param a proper prior, or sample on stair 5."
            )
        return top
