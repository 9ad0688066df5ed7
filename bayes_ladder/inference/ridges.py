"""Whether a maximum is a point, or a ridge along which the data cannot tell Hypers apart."""

import numpy as np

from bayes_ladder.inference.objective import Objective
from bayes_ladder.numerics.optimise import Search, curvature

# A coordinate is suspect above this variance inflation factor, or this variance of its log.
_TIED, _LOOSE = 200.0, 20.0
_MOST_PROBES = 3


def measure_spreads(search: Search) -> None:
    """Measure the curvature among the bounded coordinates, with the others following them.

    A route's own information is exact among coefficients, but takes spreads one at a time, so it
    cannot show a ridge between them. This costs one evaluation for each.
    """
    at = np.flatnonzero(search.active & search.bounded)
    if len(at) < 2:
        return
    values, vectors = np.linalg.eigh(search.covariance[np.ix_(at, at)])
    if not values[0] > 0:
        search.measure()
        return
    guessed = search.covariance[:, at] @ vectors / np.sqrt(values)
    measured = curvature(search.fn, search.x, search.gradient, guessed, search.bounded).basis
    search.covariance = search.covariance - guessed @ guessed.T + measured @ measured.T


def unidentified(objective: Objective, search: Search) -> np.ndarray:
    """The coordinates that can move together at no cost.

    The curvature names suspects. Each is moved and held while the others are maximised again; on
    a ridge, that regains the whole height.
    """
    for at in _suspects(search)[:_MOST_PROBES]:
        step = max(np.sqrt(search.covariance[at, at]) / 1e3, 1e-3 * abs(search.x[at]))
        step = 0.5 if search.bounded[at] else step
        probe = _profile(objective, search, at, search.x[at] - step)
        if abs(probe.value - search.value) < 1e-9 + 10 * search.noise + _shortfall(search):
            return np.abs(probe.x - search.x) > 1e-3 * step
    return np.zeros(len(search.x), bool)


def _shortfall(search: Search) -> float:
    """How far below its top the search may have stopped."""
    return max(search.decrement, 0.0)


def _suspects(search: Search) -> np.ndarray:
    active = np.flatnonzero(search.active)
    if len(active) < 2:
        return active[:0]
    variances = np.diag(search.covariance)[active]
    correlation = search.covariance[np.ix_(active, active)] / np.sqrt(
        np.outer(variances, variances)
    )
    inflation = np.diag(np.linalg.pinv(correlation, rcond=1e-15, hermitian=True))
    is_suspect = (inflation > _TIED) | (search.bounded[active] & (variances > _LOOSE))
    return active[is_suspect]


def _profile(objective: Objective, search: Search, at: int, value: float) -> Search:
    x = search.x.copy()
    x[at] = value
    probe = Search(objective, x, search.floor, search.ceiling, 60, 1e-14)
    probe.covariance, probe.idle = search.covariance.copy(), ~search.active
    probe.idle[at] = True
    with np.errstate(all="ignore"):
        probe.measure()
        probe.ascend()
    return probe
