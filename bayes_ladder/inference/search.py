"""Find the highest point of an objective over η: starts, charts, edges and the audit."""

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.errors import FitError
from bayes_ladder.inference.cholesky_chart import CholeskyChart
from bayes_ladder.inference.objective import Objective
from bayes_ladder.inference.ridges import measure_spreads
from bayes_ladder.model.rules import known_error
from bayes_ladder.numerics.optimise import Search

_NEARLY_THERE = 1e-4


def _begin(objective: Objective, x: np.ndarray, steps: int) -> Search:
    search = Search(objective, x, objective.floor, objective.ceiling, steps, _NEARLY_THERE)
    if not search.is_finite:
        return search
    information = objective.route.guide.information(
        objective.eta(search.x), objective.tangents(search.x)
    )
    try:
        if information is None or not (np.diag(information) > 0).all():
            raise np.linalg.LinAlgError
        units = np.diag(information) ** -0.5
        root = np.linalg.inv(np.linalg.cholesky(information * np.outer(units, units))) * units
        search.covariance = root.T @ root
    except np.linalg.LinAlgError:
        search.measure()
    return search


def _finish(objective: Objective, search: Search) -> Search:
    """Carry a search to its top, and leave it with a measured curvature."""
    is_cheap = objective.route.traits.cost.evaluation < budgets.CHEAP_EVALUATION
    search.ascend()
    if not is_cheap:
        measure_spreads(search)
    search.tolerance = 1e-13 if is_cheap else 2e-7
    search.finish(objective.resting, is_cheap)
    search = _past_singularities(objective, search, is_cheap)
    while objective.route.guide.refine(objective.eta(search.x)):
        search.value, search.gradient = objective(search.x)
        search.finish(objective.resting, False)
    return search


def _past_singularities(objective: Objective, search: Search, is_cheap: bool) -> Search:
    """Search again in the Cholesky chart if a covariance ended on or near an edge."""
    chart = CholeskyChart(objective)
    inside = [at for places in chart.blocks for at in places[np.tril_indices(len(places))]]
    is_loose = not search.active[inside].all() or (np.diag(search.covariance)[inside] > 4).any()
    is_doubtful = is_loose or not search.converged
    if not (inside and is_doubtful) or objective.measure or search.steps_left <= 0:
        return search
    x = objective.coordinates(objective.route.guide.starts()[0])
    rival = chart.climb(_begin(objective, x, search.steps_left))
    rival.tolerance = search.tolerance
    rival.finish(objective.resting, is_cheap)
    return rival if _is_higher(rival, search) else search


def _is_higher(rival: Search, best: Search) -> bool:
    return rival.value > best.value + 100 * best.noise or not best.converged


def _other_starts(objective: Objective, search: Search, start: np.ndarray) -> list[np.ndarray]:
    """Far smaller and larger spreads, where few or uneven data could make a second peak."""
    like = objective.route.bound.likelihoods[0]
    loose = (np.diag(search.covariance) > 0.1) | ~search.active
    uneven = like is not None and known_error(like) is not None
    if (
        objective.route.traits.cost.evaluation > budgets.CHEAP_EVALUATION
        or objective.measure
        or not (uneven or (loose & objective.is_spread).any())
    ):
        return []
    if objective.route.guide.starts_cover_all_peaks and objective.weight is None:
        return []
    return (
        [start + shift * objective.is_spread for shift in (-3.5, 2.5)]
        if objective.is_spread.any()
        else []
    )


def maximise(
    objective: Objective, steps: int = 500, starts: list[np.ndarray] | None = None
) -> Search:
    points = [objective.coordinates(eta) for eta in starts or objective.route.guide.starts()]
    with np.errstate(all="ignore"):
        searches = [search for x in points if (search := _begin(objective, x, steps)).is_finite]
        if not searches:
            raise FitError(
                "The objective or its gradient is not finite where the search starts. Look for a "
                "log, square root or division that fails at typical values, or set `nominal`."
            )
        best = _finish(objective, searches[0])
        others = [_begin(objective, x, steps) for x in _other_starts(objective, best, points[0])]
        for search in searches[1:] + [other for other in others if other.is_finite]:
            best = _better(objective, search, best)
    return best


def _better(objective: Objective, search: Search, best: Search) -> Search:
    """Finish another search only if it leads somewhere else."""
    search.ascend()
    is_elsewhere = search.value > best.value + 1e-6 or np.abs(search.x - best.x).max() > 0.5
    if best.converged and not is_elsewhere:
        return best
    rival = _finish(objective, search)
    return rival if rival.converged and _is_higher(rival, best) else best
