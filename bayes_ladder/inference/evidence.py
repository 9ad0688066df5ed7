"""Stairs 3 and 4: maximise over η with θ integrated out, then audit and explain the optimum."""

from collections.abc import Callable, Sequence

import numpy as np

from bayes_ladder.density.hyper_prior import HyperPrior
from bayes_ladder.errors import FitError
from bayes_ladder.inference import degenerate
from bayes_ladder.inference.boundaries import Boundaries, without_events
from bayes_ladder.inference.objective import Objective
from bayes_ladder.inference.search import maximise
from bayes_ladder.inference.separation import refuse_separation
from bayes_ladder.inference.solution import Solution
from bayes_ladder.inference.summit import RISING, Summit
from bayes_ladder.numerics.optimise import Search
from bayes_ladder.numerics.pareto import LARGEST_K
from bayes_ladder.routes.guess import neutral
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.roles import maximised_hypers

# Laplace's error matters once it moves the spreads by this many standard errors.
_LARGEST_SHIFT = 0.5
_NEGLIGIBLE_GAP = 0.02


def objective_of(route: Route, stair: Stair, held: Sequence[Element] = ()) -> Objective:
    bound = route.bound
    parts = [part for part in maximised_hypers(bound, stair) if part not in held]
    weight = HyperPrior(bound, parts, False) if stair.uses_hyper_priors and parts else None
    places = list(map(bound.layout.start, parts))
    return Objective(route, neutral(bound), places, weight, measure=False)


def _summit(objective: Objective, search: Search) -> Summit:
    """The search's curvature and slope, taken out of its sheared coordinates."""
    space, active, eta = objective.space, search.active, objective.eta(search.x)
    shear = (np.eye(len(active)) - (0 if space.shear is None else space.shear))[active][:, active]
    covariance = search.covariance[active][:, active]
    units = np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    precision = np.linalg.pinv(covariance / units, rcond=1e-15, hermitian=True) / units
    errors = np.abs(np.diag(shear.T @ precision @ shear)) ** -0.5
    scale = np.zeros(len(eta))
    scale[objective.moving[active]] = errors * np.abs(space.expand(search.x)[1][active])

    def height(other: np.ndarray) -> float:
        prior = 0.0 if objective.weight is None else objective.weight(other)[0]
        return objective.route.evaluate(other)[0] + prior

    value, gradient = objective(search.x)  # a rival search may since have refined the route
    is_endless = (search.pinned * gradient > RISING).any()
    slope = float(np.linalg.norm(gradient[active] @ shear * errors))
    return Summit(eta, scale, np.inf if is_endless else value, height, slope)


def solve(
    route: Route,
    stair: Stair,
    steps: int,
    find_map: Callable[[Summit], np.ndarray] | None,
    held: Sequence[Element] = (),
) -> Solution:
    """`find_map` goes on from the search to the estimate; without it the search's end is that."""
    objective = objective_of(route, stair, held)
    notes = _cautions(objective, stair)
    side = degenerate.unanimous(route.bound)
    if stair.maximises_evidence and side and (found := without_events(objective, stair, side)):
        return found
    if not objective.parts:
        notes.append("With no Hyper there is nothing to maximise: this is the posterior.")
        return _result(objective, stair, np.empty(0), None, notes)
    search = maximise(objective, steps)
    _refuse_unfinished(route, search)
    edges = Boundaries(objective, search, stair)
    x = search.x
    if find_map is not None and search.converged:
        summit = _summit(objective, search)
        if (eta := find_map(summit)) is not summit.vector:
            x = np.where(search.active, objective.coordinates(eta), x)
    return _result(objective, stair, x, search, notes + edges.notes, edges.limits)


def _cautions(objective: Objective, stair: Stair) -> list[str]:
    """Refuse what has no maximum on this stair, and say where the priors alone decide."""
    bound = objective.route.bound
    flat = degenerate.with_flat_priors(bound)
    refuse_separation(bound, [part for part in flat if part.is_param or stair.uses_hyper_priors])
    reason = degenerate.too_little(bound, objective.spreads)
    if reason and stair.maximises_evidence:
        raise FitError(f"{reason} Fix it with priors=, or use stair 4 or 5, where a prior decides.")
    return [f"{reason} The priors decide it."] if reason else []


def _refuse_unfinished(route: Route, search: Search) -> None:
    # On a route that is not smooth a search can end at a kink, which is reported as unreliable.
    ran_out = search.steps_left <= 0 and search.decrement > search.tolerance
    if ran_out or not (search.converged or not route.traits.is_smooth):
        raise FitError(
            f"The search stopped about {np.sqrt(abs(search.decrement)):.2g} standard errors short "
            "of a maximum. Raise max_iterations, give `nominal` values near the answer, or use "
            "stair 5."
        )


def _result(
    objective: Objective,
    stair: Stair,
    x: np.ndarray,
    search: Search | None,
    notes: list[str],
    limits: dict[int, float] | None = None,
) -> Solution:
    route, eta = objective.route, objective.eta(x)
    with np.errstate(all="ignore"):
        route.guide.refine(eta)
        is_known = search is not None and x is search.x and objective.weight is None
        evidence = search.value if search and is_known else route.evaluate(eta)[0]
        if not np.isfinite(evidence):
            raise FitError(
                "The evidence is not finite. Give every Param a proper prior, or data in every "
                "group."
            )
        vector = route.theta.centre(eta)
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
    error = objective.route.error(objective.eta(x))
    if error is None:
        return [], {}
    if error.doubt is not None:
        return [error.doubt], {}
    spreads = objective.is_spread & search.active if search else np.zeros(0, bool)
    diagnostics = {"laplace_error": error.gap, "laplace_shift": 0.0}
    text = f"Laplace's approximation is off by about {abs(error.gap):.2g} in log evidence"
    if error.pareto_k is not None:
        diagnostics["pareto_k"] = error.pareto_k
        text += f" (importance sampling, Pareto k = {error.pareto_k:.2f})"
        matters = abs(error.gap) > 1 or (error.pareto_k > LARGEST_K and abs(error.gap) > 0.2)
    elif search and spreads.any():
        shift = diagnostics["laplace_shift"] = _shift(objective, search, spreads, error.gap)
        text += f" and {shift:.2g} standard errors in the spreads" * bool(shift)
        matters = shift > _LARGEST_SHIFT
    else:
        matters = abs(error.gap) > 1
    if matters:
        return [f"{text}. Use {error.remedy}."], diagnostics
    notes.append(f"{text}.")
    return [], diagnostics


def _shift(objective: Objective, search: Search, spreads: np.ndarray, gap: float) -> float:
    """The error's slope as all spreads grow together, which is its bias in standard errors."""
    if abs(gap) <= _NEGLIGIBLE_GAP:
        return 0.0
    step = search.covariance @ spreads / np.sqrt(spreads @ search.covariance @ spreads)
    length = min(1.0, 0.2 / np.abs(step[spreads]).max())
    moved = objective.route.error(objective.eta(search.x + length * step))
    return abs((moved.gap if moved else 0.0) - gap) / length
