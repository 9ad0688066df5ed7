"""Coordinates in which a search can pass through a singular covariance, as lme4's does."""

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.inference.objective import Objective
from bayes_ladder.latents.correlated import correlation_matrix
from bayes_ladder.numerics.optimise import Search


class CholeskyChart:
    """Each correlated block's spreads and correlations, as the Cholesky factor of its covariance.

    In those coordinates a singular covariance is an ordinary stationary point, and a spread at
    zero cannot trap the search with the wrong sign of a correlation.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective, self.blocks = objective, []
        layout, place = objective.route.bound.layout, objective.place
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
        inner.finish(
            self.objective.resting,
            self.objective.route.traits.cost.evaluation < budgets.CHEAP_EVALUATION,
        )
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
