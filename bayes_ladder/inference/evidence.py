"""Stairs 3 and 4: maximise over η with θ integrated out, then audit and explain the optimum."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayes_ladder.density.hyper_prior import HyperPrior
from bayes_ladder.errors import FitError, listed
from bayes_ladder.families import scipy_forms
from bayes_ladder.inference import degenerate
from bayes_ladder.inference.objective import Objective
from bayes_ladder.inference.search import Handover, maximise, unidentified
from bayes_ladder.inference.separation import refuse_separation
from bayes_ladder.inference.solution import Solution, exactly
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.optimise import Search
from bayes_ladder.numerics.pareto import LARGEST_K
from bayes_ladder.numerics.space import FAR
from bayes_ladder.routes.guess import data_guesses, neutral
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.roles import evidence_hypers

# Laplace's error matters once it moves the spreads by this many standard errors.
_LARGEST_SHIFT = 0.5


def objective_of(route: Route, stair: str, held: Sequence[Element] = ()) -> Objective:
    bound, layout = route.bound, route.layout
    parts = evidence_hypers(bound) if stair == "ml2" else layout.eta
    parts = [part for part in parts if part not in held]
    weight = None if stair == "ml2" or not parts else HyperPrior(bound, parts, as_partials=False)
    return Objective(route, neutral(bound), list(map(layout.start, parts)), weight, measure=False)


def _through_pymc(objective: Objective, emit: Callable[[], Any]) -> Handover:
    def handover(search: Search) -> None:
        from bayes_ladder.inference.find_map import find_map

        unshear = np.eye(len(search.x)) + (
            0 if objective.space.shear is None else objective.space.shear
        )
        covariance = unshear @ search.covariance @ unshear.T
        covariance = (covariance + covariance.T) / 2 + np.diag(1e-9 * np.diag(covariance) + 1e-200)
        eta = find_map(emit(), objective.eta(search.x), covariance)
        search.accept(np.where(search.active, objective.coordinates(eta), search.x))

    return handover


def solve(
    route: Route,
    stair: str,
    steps: int,
    emit: Callable[[], Any] | None,
    held: Sequence[Element] = (),
) -> Solution:
    """`emit` gives the stair's PyMC model; without it the same objective is searched directly."""
    bound, layout = route.bound, route.layout
    objective = objective_of(route, stair, held)
    flat = [
        p for p in layout.eta + layout.theta if not bound.spec.variables[p.name].prior.family.proper
    ]
    refuse_separation(bound, [part for part in flat if part.is_param or stair != "ml2"])
    notes = []
    if reason := degenerate.too_little(bound, objective.spreads):
        if stair == "ml2":
            raise FitError(
                f"{reason} Fix it with priors=, or use stair 4 or 5, where a prior decides."
            )
        notes.append(f"{reason} The priors decide it.")
    side = degenerate.unanimous(bound)
    if stair == "ml2" and side and (solution := _without_events(objective, side)):
        return solution
    if not objective.parts:
        return _result(
            objective,
            stair,
            np.empty(0),
            None,
            [*notes, "With no Hyper there is nothing to maximise: this is the posterior."],
        )
    search = maximise(objective, steps, emit and _through_pymc(objective, emit))
    # On the Laplace route a search can also end at a kink, which is reported as unreliable.
    ran_out = search.steps_left <= 0 and search.decrement > search.tolerance
    if ran_out or not (search.converged or route.name == "laplace"):
        raise FitError(
            f"The search stopped about {np.sqrt(abs(search.decrement)):.2g} standard errors short "
            "of a maximum. Raise max_iterations, give `nominal` values near the answer, or use "
            "stair 5."
        )
    limits = _explain(objective, search, stair, notes)
    return _result(objective, stair, search.x, search, notes, limits)


def _result(
    objective: Objective,
    stair: str,
    x: np.ndarray,
    search: Search | None,
    notes: list[str],
    limits: dict[int, float] | None = None,
) -> Solution:
    route, eta = objective.route, objective.eta(x)
    with np.errstate(all="ignore"):
        route.refine(eta)
        evidence = search.value if search and objective.weight is None else route.evaluate(eta)[0]
        if not np.isfinite(evidence):
            raise FitError(
                "The evidence is not finite. Give every Param a proper prior, or data in every "
                "group."
            )
        vector = route.centre(eta)
        doubts, diagnostics = _approximation(objective, x, search, notes)
    if search is not None and not search.converged:
        doubts.append(
            "The search ended where θ's peak splits or vanishes, not at a smooth maximum. Use "
            "stair 5."
        )
    status = "unreliable" if doubts else "boundary" if limits else "converged"
    return Solution(
        stair, route.name, vector, status, tuple(dict.fromkeys((*doubts, *notes))), limits or {},
        log_evidence=float(evidence), diagnostics=diagnostics,
    )  # fmt: skip


def _approximation(
    objective: Objective, x: np.ndarray, search: Search | None, notes: list[str]
) -> tuple[list[str], dict[str, float]]:
    """Reasons to doubt the integral over θ, and the measurements behind them."""
    route: Any = objective.route
    if route.name == "quadrature" and route.unsettled > 1e-3:
        return [
            f"Quadrature did not settle: its last two rules differ by {route.unsettled:.2g} in "
            "log evidence. Use stair 5."
        ], {}
    if route.exact:
        return [], {}
    error, shift = route.error(objective.eta(x)), 0.0
    spreads = objective.is_spread & search.active if search else np.zeros(0, bool)
    if search and spreads.any() and abs(error.gap) > 0.02 and error.pareto_k is None:
        step = search.covariance @ spreads / np.sqrt(spreads @ search.covariance @ spreads)
        length = min(1.0, 0.2 / np.abs(step[spreads]).max())
        shift = abs(route.error(objective.eta(x + length * step)).gap - error.gap) / length
    diagnostics = {"laplace_error": error.gap, "laplace_shift": shift}
    text = f"Laplace's approximation is off by about {abs(error.gap):.2g} in log evidence"
    if error.pareto_k is not None:
        diagnostics["pareto_k"] = error.pareto_k
        text += f" (importance sampling, Pareto k = {error.pareto_k:.2f})"
        matters = abs(error.gap) > 1 or (error.pareto_k > LARGEST_K and abs(error.gap) > 0.2)
    else:
        text += f" and {shift:.2g} standard errors in the spreads" * bool(shift)
        matters = shift > _LARGEST_SHIFT or (not spreads.any() and abs(error.gap) > 1)
    if matters:
        other = "marginal='quadrature' or " * (route.joint.partners() is not None)
        return [f"{text}. Use {other}stair 5."], diagnostics
    notes.append(f"{text}.")
    return [], diagnostics


def _no_events_note(side: int, names: list[str]) -> str:
    what = (
        "There are no events, so every rate is 0"
        if side < 0
        else "Every trial succeeded, so every rate is 1"
    )
    return (
        f"{what} and the spread between groups ({listed(names)}) is unidentified; complete "
        "pooling is shown."
    )


def _without_events(objective: Objective, side: int) -> Solution | None:
    """The top has the population's level, and every group's, at the end of its range."""
    bound, layout = objective.route.bound, objective.route.layout
    guesses, link = data_guesses(bound), bound.links[0]
    levels = [
        at
        for at, part in enumerate(objective.parts)
        if guesses.get(part) and not objective.is_spread[at]
    ]
    if not levels or link is None:
        return None
    level, x = levels[0], np.clip(objective.resting, objective.floor, objective.ceiling)
    x[level] = np.clip(side * FAR, objective.floor[level], objective.ceiling[level])
    limits = dict.fromkeys(objective.moving.tolist(), np.nan)
    for at in (level, *np.flatnonzero(objective.is_spread)):
        is_bounded = objective.space.bounded[at]
        limits[int(objective.moving[at])] = (
            objective.space.limit(at, x[at]) if is_bounded else side * np.inf
        )
    vector = np.append(objective.eta(x), np.zeros(layout.size - layout.n_eta))
    for part in layout.theta:  # each Param sits at its prior's centre
        prior, values = bound.priors[part], Values(bound, vector[None], bound.level_frame(part.by))
        centre = prior.centre
        found = (
            values(centre)
            if centre
            else scipy_forms.function(prior, "ppf", 0.5, values.parameters(prior))
            if prior.family.proper
            else 0.0
        )
        vector[layout.positions(part)] = found
    names = [
        layout.name(part) for at, part in enumerate(objective.parts) if objective.is_spread[at]
    ]
    notes = (_no_events_note(side, names),)
    return Solution(
        "ml2", objective.route.name, vector, "boundary", notes, limits, log_evidence=0.0
    )


def _explain(
    objective: Objective, search: Search, stair: str, notes: list[str]
) -> dict[int, float]:
    """Say what each boundary means, refuse what has no answer, and give the exact values."""
    route, layout = objective.route, objective.route.layout
    names = [layout.name(part) for part in objective.parts]
    eta, side = objective.eta(search.x), degenerate.unanimous(route.bound)
    limits: dict[int, float] = {}
    if side and stair == "ml2":
        notes.append(_no_events_note(side, [n for n, s in zip(names, objective.is_spread) if s]))
    for at in np.flatnonzero(search.pinned).tolist():
        limit = limits[int(objective.moving[at])] = objective.space.limit(at, search.pinned[at])
        rising = search.pinned[at] * search.gradient[at] > 1e-2
        if (
            rising
            and search.pinned[at] * route.evaluate(eta)[1] @ objective.tangents(search.x)[:, at]
            > 0.25
        ):
            raise FitError(
                f"The likelihood grows without limit as {names[at]!r} goes to {limit:g}: the model "
                "reproduces the data exactly. Give known standard errors, or fix it with priors=."
            )
        if not (side and stair == "ml2"):
            notes += _in_typed_terms(objective, eta, at) or [
                _boundary_note(objective, at, names[at], limit, rising)
            ]
    for at in np.flatnonzero(search.idle).tolist():
        if not search.pinned.any() and not side and stair == "ml2":
            raise FitError(
                f"The data say nothing about {names[at]!r}: the evidence is the same for any value "
                "(as with one trial in each group). Fix it with priors=, or use stair 4 or 5."
            )
        if objective.is_spread[at]:
            limits[int(objective.moving[at])] = objective.space.limit(at, objective.resting[at])
        if not side:
            arbitrary = f"{names[at]} is unidentified here, so its value is arbitrary."
            notes += _in_typed_terms(objective, eta, at) or [arbitrary]
    ridge = unidentified(objective, search) if not side else np.zeros(0, bool)
    if ridge.any():
        raise FitError(
            f"The data cannot separate {listed(np.array(names)[ridge].tolist())}: many "
            "combinations fit equally well. Remove a term, fix one with priors=, or use proper "
            "priors on stair 4 or 5."
        )
    return limits


def _in_typed_terms(objective: Objective, eta: np.ndarray, at: int) -> list[str]:
    """A standard coordinate on its edge may make the user's covariance singular, and no more."""
    bound, part = objective.route.bound, objective.parts[at]
    for block in bound.coordinates.blocks:
        if block.correlated and part in (*block.spreads, *block.correlated.partials):
            typed = exactly(bound.coordinates.typed(eta))
            spreads = [part] if part in block.spreads else block.spreads
            if all(typed[bound.layout.start(x)] for x in spreads if isinstance(x, Element)):
                return [_singular_note(block.correlated.partials[0].name)]  # type: ignore[attr-defined]
    return []


def _singular_note(name: str) -> str:
    return (
        f"{name} is singular (a correlation of ±1): the groups vary in fewer directions than the "
        "model allows."
    )


def _boundary_note(objective: Objective, at: int, name: str, limit: float, by_prior: bool) -> str:
    value = "infinite" if np.isinf(limit) else f"exactly {limit:g}"
    spread = next((s for s in objective.spreads if s.index == objective.moving[at]), None)
    if by_prior:
        meaning = "its prior's density is infinite there"
    elif objective.parts[at].name in objective.route.layout.matrices:
        return _singular_note(objective.parts[at].name)
    elif spread and limit == (0 if spread.power > 0 else np.inf):
        meaning = (
            "the groups differ no more than chance would make them, so they are pooled completely. "
            "A real spread is not ruled out: the intervals allow for it"
        )
    elif spread and limit in (0, np.inf):
        meaning = "each group is all of one outcome, so nothing is pooled"
    elif np.isinf(limit):
        meaning = (
            "the data show no extra dispersion or heavy tails, so the simpler family fits best"
        )
    else:
        meaning = "the end of the range that its prior or its role allows"
    return f"{name} is {value}: {meaning}."
