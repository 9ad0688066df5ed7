"""What it means when a search over η ends on the edge of a range, or on a ridge."""

import numpy as np

from bayes_ladder.errors import FitError, listed
from bayes_ladder.inference import degenerate
from bayes_ladder.inference.objective import Objective
from bayes_ladder.inference.ridges import unidentified
from bayes_ladder.inference.solution import Solution, exactly
from bayes_ladder.inference.summit import RISING
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.optimise import Search
from bayes_ladder.numerics.space import FAR
from bayes_ladder.routes.guess import data_guesses
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.record import Stair

# A likelihood with this slope by the log of a Hyper gains at least half a row's worth each time
# the Hyper shrinks.
_UNBOUNDED = 0.25


class Boundaries:
    """`notes` say what each boundary means, and `limits` has its exact value by place in η.

    Raises `FitError` where the end of the search is no answer.
    """

    def __init__(self, objective: Objective, search: Search, stair: Stair) -> None:
        self.objective, self.search, self.stair = objective, search, stair
        self.bound, self.eta = objective.route.bound, objective.eta(search.x)
        self.names = [self.bound.layout.name(part) for part in objective.parts]
        self.side = degenerate.unanimous(self.bound)
        self.is_explained = bool(self.side) and stair.maximises_evidence
        self.notes = [_no_events_note(objective, self.side)] if self.is_explained else []
        self.limits: dict[int, float] = {}
        for at in np.flatnonzero(search.pinned).tolist():
            self._explain_edge(at)
        for at in np.flatnonzero(search.idle).tolist():
            self._explain_idle(at)
        if not self.side:
            self._refuse_ridge()

    def _explain_edge(self, at: int) -> None:
        objective, side = self.objective, self.search.pinned[at]
        limit = self.limits[int(objective.moving[at])] = objective.space.limit(at, side)
        is_rising = side * self.search.gradient[at] > RISING
        if is_rising and side * self._likelihood_slope(at) > _UNBOUNDED:
            raise FitError(
                f"The likelihood grows without limit as {self.names[at]!r} goes to {limit:g}: the "
                "model reproduces the data exactly. Give known standard errors, or fix it with "
                "priors=."
            )
        if not self.is_explained:
            self.notes.append(self._singular_block(at) or self._edge_note(at, limit, is_rising))

    def _likelihood_slope(self, at: int) -> float:
        gradient = self.objective.route.evaluate(self.eta)[1]
        return float(gradient @ self.objective.tangents(self.search.x)[:, at])

    def _explain_idle(self, at: int) -> None:
        """A coordinate that changes nothing."""
        objective, name = self.objective, self.names[at]
        if self.stair.maximises_evidence and not (self.search.pinned.any() or self.side):
            raise FitError(
                f"The data say nothing about {name!r}: the evidence is the same for any value "
                "(as with one trial in each group). Fix it with priors=, or use stair 4 or 5."
            )
        if objective.is_spread[at]:
            self.limits[int(objective.moving[at])] = objective.space.limit(
                at, objective.resting[at]
            )
        if not self.side:
            arbitrary = f"{name} is unidentified here, so its value is arbitrary."
            self.notes.append(self._singular_block(at) or arbitrary)

    def _refuse_ridge(self) -> None:
        ridge = unidentified(self.objective, self.search)
        if ridge.any():
            raise FitError(
                f"The data cannot separate {listed(np.array(self.names)[ridge].tolist())}: many "
                "combinations fit equally well. Remove a term, fix one with priors=, or use proper "
                "priors on stair 4 or 5."
            )

    def _singular_block(self, at: int) -> str | None:
        """A standard coordinate on its edge may make the user's covariance singular, no more."""
        bound, part = self.bound, self.objective.parts[at]
        for block in bound.coordinates.blocks:
            if block.correlated and part in (*block.spreads, *block.correlated.partials):
                typed = exactly(bound.coordinates.typed(self.eta))
                spreads = [part] if part in block.spreads else block.spreads
                if all(typed[bound.layout.start(x)] for x in spreads if isinstance(x, Element)):
                    return _singular_note(block.correlated.partials[0].name)  # type: ignore[attr-defined]
        return None

    def _edge_note(self, at: int, limit: float, by_prior: bool) -> str:
        objective = self.objective
        spread = next((s for s in objective.spreads if s.index == objective.moving[at]), None)
        if by_prior:
            meaning = "its prior's density is infinite there"
        elif objective.parts[at].name in self.bound.layout.matrices:
            return _singular_note(objective.parts[at].name)
        elif spread and limit == (0 if spread.power > 0 else np.inf):
            meaning = (
                "the groups differ no more than chance would make them, so they are pooled "
                "completely. A real spread is not ruled out: the intervals allow for it"
            )
        elif spread and limit in (0, np.inf):
            meaning = "each group is all of one outcome, so nothing is pooled"
        elif np.isinf(limit):
            meaning = (
                "the data show no extra dispersion or heavy tails, so the simpler family fits best"
            )
        else:
            meaning = "the end of the range that its prior or its role allows"
        value = "infinite" if np.isinf(limit) else f"exactly {limit:g}"
        return f"{self.names[at]} is {value}: {meaning}."


def _singular_note(name: str) -> str:
    return (
        f"{name} is singular (a correlation of ±1): the groups vary in fewer directions than the "
        "model allows."
    )


def _no_events_note(objective: Objective, side: int) -> str:
    layout = objective.route.bound.layout
    names = [
        layout.name(p) for p, is_spread in zip(objective.parts, objective.is_spread) if is_spread
    ]
    what = "There are no events" if side < 0 else "Every trial succeeded"
    return (
        f"{what}, so every rate is {int(side > 0)} and the spread between groups "
        f"({listed(names)}) is unidentified; complete pooling is shown."
    )


def without_events(objective: Objective, stair: Stair, side: int) -> Solution | None:
    """With no events, or nothing else, the top has every level at the end of its range."""
    bound, space = objective.route.bound, objective.space
    guesses = data_guesses(bound)
    is_level = np.array([bool(guesses.get(part)) for part in objective.parts], bool)
    levels = np.flatnonzero(is_level & ~objective.is_spread).tolist()
    if not levels or bound.links[0] is None:
        return None
    x = objective.resting.copy()
    x[levels[0]] = side * FAR
    x = np.clip(x, objective.floor, objective.ceiling)
    limits = dict.fromkeys(objective.moving.tolist(), np.nan)
    for at in (levels[0], *np.flatnonzero(objective.is_spread)):
        limit = space.limit(at, x[at]) if space.bounded[at] else side * np.inf
        limits[int(objective.moving[at])] = limit
    vector, notes = _at_prior_centres(bound, objective.eta(x)), (_no_events_note(objective, side),)
    return Solution(
        stair, objective.route.name, vector, "boundary", notes, limits, log_evidence=0.0
    )


def _at_prior_centres(bound: Bound, eta: np.ndarray) -> np.ndarray:
    layout = bound.layout
    vector = np.append(eta, np.zeros(layout.size - layout.n_eta))
    for part in layout.theta:
        prior, values = bound.priors[part], Values(bound, vector[None], bound.level_frame(part.by))
        if prior.centre:
            vector[layout.positions(part)] = values(prior.centre)
        elif prior.family.proper:
            median = prior.family.ppf(0.5, *values.parameters(prior))
            vector[layout.positions(part)] = median
    return vector
