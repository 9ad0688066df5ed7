"""Find the highest point of an objective over η: starts, charts, edges and the audit."""

from collections.abc import Callable

import numpy as np

from bayes_ladder.errors import FitError
from bayes_ladder.inference.objective import Objective
from bayes_ladder.model.layout import correlation_matrix
from bayes_ladder.model.rules import known_error
from bayes_ladder.numerics.optimise import Search

# Below this cost of one evaluation, every optimum is confirmed with a measured Hessian.
CHEAP = 3e6
_NEARLY_THERE = 1e-4
Handover = Callable[[Search], None]


def _begin(objective: Objective, x: np.ndarray, steps: int) -> Search:
    search = Search(objective, x, objective.floor, objective.ceiling, steps, _NEARLY_THERE)
    if not search.is_finite:
        return search
    information = objective.route.information(objective.eta(search.x), objective.tangents(search.x))
    try:
        if information is None or not (np.diag(information) > 0).all():
            raise np.linalg.LinAlgError
        units = np.diag(information) ** -0.5
        root = np.linalg.inv(np.linalg.cholesky(information * np.outer(units, units))) * units
        search.covariance = root.T @ root
    except np.linalg.LinAlgError:
        search.measure()
    return search


class _CholeskyChart:
    """Each correlated block's spreads and correlations, as the Cholesky factor of its covariance.

    In those coordinates a singular covariance is an ordinary stationary point, and a spread at
    zero cannot trap the search with the wrong sign of a correlation.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective, self.blocks = objective, []
        layout, place = objective.route.layout, objective.place
        owners = {
            spread.members[0]: place[spread.index]
            for spread in objective.spreads
            if spread.power == 2 and len(spread.members) == 1
            and objective.space.lower[place[spread.index]] == 0
            and objective.space.upper[place[spread.index]] == np.inf
        }  # fmt: skip
        for name, block in layout.matrices.items():
            partials = [place.get(index) for index in range(layout.n_eta)[layout.spans[name]]]
            if set(block.members) <= owners.keys() and None not in partials:
                places = np.diag([owners[member] for member in block.members])
                places[np.tril_indices(len(places), -1)] = partials
                self.blocks.append(places)

    def enter(self, x: np.ndarray) -> np.ndarray:
        y = x.copy()
        for places in self.blocks:
            below, lower = np.tril_indices(len(places), -1), np.tril_indices(len(places))
            matrix = correlation_matrix(np.tanh(x[places[below]] / 2), len(places))
            factor = np.linalg.cholesky(matrix + 1e-14 * np.eye(len(places)))
            y[places[lower]] = (np.exp(x[np.diag(places)])[:, None] * factor)[lower]
        return y

    def leave(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The objective's coordinates, and their Jacobian by complex steps."""
        step = 1e-20 * (np.abs(y) + 1e-100)
        x = y + 1j * np.diag(step)
        for places in self.blocks:
            below = np.tril_indices(len(places), -1)
            factor = np.tril(x[:, places]) * np.where(y[np.diag(places)] < 0, -1.0, 1.0)
            remaining = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=-1)[..., ::-1] + 1e-250)
            x[:, np.diag(places)] = np.log(remaining[..., 0])
            x[:, places[below]] = 2 * np.arcsinh(
                factor[:, below[0], below[1]] / remaining[:, below[0], below[1] + 1]
            )
        return np.clip(x[0].real, self.objective.floor, self.objective.ceiling), x.imag.T / step

    def __call__(self, y: np.ndarray) -> tuple[float, np.ndarray]:
        x, jacobian = self.leave(y)
        value, gradient = self.objective(x)
        return value, gradient @ jacobian

    def climb(self, search: Search) -> Search:
        """Carry a search to the top in this chart, and hand it back there."""
        floor, ceiling = self.objective.floor.copy(), self.objective.ceiling.copy()
        for places in self.blocks:
            inside = places[np.tril_indices(len(places))]
            floor[inside], ceiling[inside] = -np.inf, np.inf
        y = self.enter(search.x)
        inner = Search(self, y, floor, ceiling, search.steps_left, 1e-10)
        inverse = np.linalg.inv(self.leave(y)[1])
        inner.covariance = inverse @ search.covariance @ inverse.T
        inner.finish(self.objective.resting, self.objective.route.work < CHEAP)
        outer = Search(
            self.objective,
            self.leave(inner.x)[0],
            search.floor,
            search.ceiling,
            inner.steps_left,
            search.tolerance,
        )
        outer.began = search.began
        outer.covariance = np.diag(np.where(outer.bounded, 1.0, inner.units**2))
        outer.measure()
        return outer if outer.value >= search.value else search


def _finish(objective: Objective, search: Search, handover: Handover | None = None) -> Search:
    thorough = objective.route.work < CHEAP
    search.ascend()
    if handover is not None:
        handover(search)
    search.tolerance = 1e-13 if thorough else 2e-7
    search.finish(objective.resting, thorough)
    chart = _CholeskyChart(objective)
    inside = [at for places in chart.blocks for at in places[np.tril_indices(len(places))]]
    doubtful = (
        not search.converged
        or not search.active[inside].all()
        or (np.diag(search.covariance)[inside] > 4).any()
    )
    if inside and doubtful and not objective.measure and search.steps_left > 0:
        x = objective.coordinates(objective.route.starts()[0])
        rival = chart.climb(_begin(objective, x, search.steps_left))
        rival.tolerance = search.tolerance
        rival.finish(objective.resting, thorough)
        if rival.value > search.value + 100 * search.noise or not search.converged:
            search = rival
    while objective.route.refine(objective.eta(search.x)):
        search.value, search.gradient = objective(search.x)
        search.finish(objective.resting, False)
    return search


def _other_starts(objective: Objective, search: Search, start: np.ndarray) -> list[np.ndarray]:
    """Far smaller and larger spreads, where few or uneven data could make a second peak."""
    like = objective.route.bound.likelihoods[0]
    loose = (np.diag(search.covariance) > 0.1) | ~search.active
    uneven = like is not None and known_error(like) is not None
    if (
        objective.route.work > CHEAP
        or objective.measure
        or not (uneven or (loose & objective.is_spread).any())
    ):
        return []
    if objective.route.name == "conjugate" and objective.weight is None:
        return []  # its own starts come from a scan
    return (
        [start + shift * objective.is_spread for shift in (-3.5, 2.5)]
        if objective.is_spread.any()
        else []
    )


def maximise(
    objective: Objective,
    steps: int = 500,
    handover: Handover | None = None,
    starts: list[np.ndarray] | None = None,
) -> Search:
    """`handover` is called once, when the first search is near its top."""
    points = [objective.coordinates(eta) for eta in starts or objective.route.starts()]
    with np.errstate(all="ignore"):
        searches = [search for x in points if (search := _begin(objective, x, steps)).is_finite]
        if not searches:
            raise FitError(
                "The objective or its gradient is not finite where the search starts. Look for a "
                "log, square root or division that fails at typical values, or set `nominal`."
            )
        best = _finish(objective, searches[0], handover)
        searches = searches[1:] + [
            _begin(objective, x, steps) for x in _other_starts(objective, best, points[0])
        ]
        for search in searches:
            if search.is_finite:
                search.ascend()
                if (
                    search.value > best.value + 1e-6
                    or not best.converged
                    or np.abs(search.x - best.x).max() > 0.5
                ):
                    rival = _finish(objective, search)
                    if rival.converged and (
                        rival.value > best.value + 100 * best.noise or not best.converged
                    ):
                        best = rival
    return best


def unidentified(objective: Objective, search: Search) -> np.ndarray:
    """The coordinates that can move together along a ridge at no cost."""
    found = np.zeros(len(search.x), bool)
    active = np.flatnonzero(search.active)
    if len(active) < 2 or objective.route.work > CHEAP:
        return found
    variances = np.diag(search.covariance)[active]
    block = search.covariance[active][:, active] / np.sqrt(np.outer(variances, variances))
    tied = np.diag(np.linalg.pinv(block, rcond=1e-15, hermitian=True)) > 200
    for at in active[tied | (search.bounded[active] & (variances > 20))][:3]:
        x = search.x.copy()
        x[at] -= (
            0.5
            if search.bounded[at]
            else max(np.sqrt(search.covariance[at, at]) / 1e3, 1e-3 * abs(x[at]))
        )
        probe = Search(objective, x, search.floor, search.ceiling, 60, 1e-14)
        probe.covariance, probe.idle = search.covariance.copy(), ~search.active
        probe.idle[at] = True
        with np.errstate(all="ignore"):
            probe.measure()
            probe.ascend()
        if abs(probe.value - search.value) < 1e-9 + 10 * search.noise:
            return np.abs(probe.x - search.x) > 1e-3 * abs(x[at] - search.x[at])
    return found
