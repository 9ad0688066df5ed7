"""A start by the method of moments, and the expected information, for the Gaussian route.

Both only save evaluations: neither changes where the search ends.
"""

from __future__ import annotations

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.latents.correlated import partial_correlations
from bayes_ladder.model.spreads import Spread, direct
from bayes_ladder.routes.guess import neutral, rough_guess
from bayes_ladder.routes.linear_model import LinearModel
from bayes_ladder.routes.route import (
    Coefficients,
    Guide,
    Route,
    highest_peaks,
    spread_information,
)
from bayes_ladder.solvers.crossproducts import Block
from bayes_ladder.solvers.solver import NotPositiveDefinite
from bayes_ladder.spec.algebra import Element


class MomentGuide(Guide):
    def __init__(self, model: LinearModel, route: Route) -> None:
        super().__init__(model.bound)
        self.model, self.route = model, route

    def starts(self) -> list[np.ndarray]:
        eta = moment_start(self.model)
        return [eta, *scanned_starts(self.model, self.route, eta)]

    def information(self, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        return expected_information(self.model, self, eta, tangents)

    def floor(self, index: int) -> float:
        """Sigma is lost in rounding at a share of the response's spread, in units of its errors."""
        model, sigma = self.model, direct(self.model.sigma)
        if sigma is None or model.layout.start(sigma) != index:
            return 0.0
        at = model.columns.index(model.response)
        size = float(np.sqrt(model.reduction.gram[at, at] / max(model.rows, 1))) or 1.0
        return size * (1e-7 if model.rows > model.system.size else 1e-4)


def _known_part(model: LinearModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last block's rows among Λ's entries, its mixing of the atoms, and its Gram matrix."""
    rows = model.keys[:, 0] == len(model.system.blocks) - 1
    columns = model.system.blocks[-1].columns
    return rows, model.mixing[rows], model.reduction.gram[columns][:, columns]


def _least_squares(model: LinearModel, eta: np.ndarray) -> tuple[np.ndarray, float]:
    """Set the coefficients in `eta`; return the residual by basis column, and its mean square."""
    gram, free = model.reduction.gram, [model.layout.start(part) for part in model.coefficients]
    eta[free] = 0.0
    atoms, jacobian = model.atoms(eta)
    rows, mixing, _ = _known_part(model)
    residual, design = np.zeros(len(gram)), np.zeros((len(gram), len(free) + len(model.flats)))
    residual[model.keys[rows, 2]] = mixing @ atoms
    design[model.keys[rows, 2], : len(free)] = mixing @ jacobian[:, free]
    for column, part in zip(design.T[len(free) :], model.flats):
        if not part.by:
            block, values = model.unit_column(eta, part)
            column[block.columns] = values
    sizes = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * sizes
    norms = np.linalg.norm(root @ design, axis=0) + 1e-100
    step = np.linalg.lstsq(root @ design / norms, -root @ residual)[0] / norms
    eta[free] = step[: len(free)]
    residual += design @ step
    return residual, float(np.square(root @ residual).sum() / max(model.rows, 1))


def moment_start(model: LinearModel) -> np.ndarray:
    """Least squares for the coefficients, and each spread from the scatter of its levels' means."""
    layout, sigma = model.layout, direct(model.sigma)
    scales = [spread for spread in model.spreads if spread.power == 2]
    eta = neutral(model.bound) if _are_all_plain(model, scales) else rough_guess(model.bound)
    moments = _Moments(model, eta, [member for spread in scales for member in spread.members])
    for spread in scales:
        eta[spread.index] = np.sqrt(np.mean([moments.variances[part] for part in spread.members]))
    if sigma:
        eta[layout.start(sigma)] = np.sqrt(
            max(moments.total - moments.explained, 0.1 * moments.total)
        )
    _tilt_blocks(model, eta, moments, {spread.members[0]: spread.index for spread in scales})
    supports = np.array([model.bound.spec.supports[part.name] for part in layout.eta])
    lower, upper = supports.reshape(-1, 2).T
    return np.where((eta > lower) & (eta < upper), eta, neutral(model.bound))


def _are_all_plain(model: LinearModel, scales: list[Spread]) -> bool:
    """Whether the moments settle every Hyper, so that no other guess is needed."""
    layout, settled = model.layout, (direct(model.sigma), *model.coefficients)
    plain = {layout.start(p) for p in layout.eta if p in settled or p.name in layout.matrices}
    return len(plain | {spread.index for spread in scales} | set(model.absorbed)) == layout.n_eta


class _Moments:
    """Each effect's variance from the residuals, the coarsest grouping first. Sets the
    coefficients in `eta`."""

    def __init__(self, model: LinearModel, eta: np.ndarray, members: list[Element]) -> None:
        self.model, self.has_sigma = model, bool(direct(model.sigma))
        self.residual, total = _least_squares(model, eta)
        self.noise = total if self.has_sigma else model.atoms(eta)[0][0] ** 2
        self.total, self.explained = max(total, self.noise) or 1.0, 0.0
        self.variances: dict[Element, float] = {}
        #: The mean of each slope's column, where it starts uncorrelated with the height there.
        self.tilts: dict[Element, float] = {}
        slopes = _slopes_beside_an_intercept(model, eta)
        for part in sorted(members, key=lambda part: model.layout.levels(part.by)):
            block, column = model.unit_column(eta, part)
            if part in slopes:
                self.tilts[part], column[0] = column[0], 0.0
            self._estimate(part, block, column, 1 if part.by else len(members))

    def _estimate(self, part: Element, block: Block, column: np.ndarray, rivals: int) -> None:
        model, products = self.model, self.model.reduction.with_basis(block)
        squares = np.einsum("i,ijc,j->c", column, products[:, block.columns], column)
        sums = np.einsum("i,ijc,j->c", column, products, self.residual)[squares > 0]
        squares = squares[squares > 0]
        size = squares.sum() / max(model.rows, 1) or 1.0
        # Levels are weighed as they would be if a quarter of the variance lay between them.
        weights = (squares / (squares + 3 * size)) ** 2
        excess = weights @ ((sums**2 - self.noise * squares) / squares**2)
        spare = weights @ (1 - self.has_sigma * size / squares)
        most = self.total / size
        estimate = excess / spare if spare > 0.05 * weights.sum() else most / 2
        if part.by and np.count_nonzero(column) == 1 and column[0]:  # an intercept
            outer = [p for p in self.variances if p.by and p.by != part.by]
            estimate -= sum(
                self.variances[p] for p in outer if model.bound.is_within(part.by, p.by)
            )
        self.variances[part] = float(np.clip(estimate, 0.002 * most, most / rivals))
        self.explained += self.variances[part] * size


def _slopes_beside_an_intercept(model: LinearModel, eta: np.ndarray) -> set[Element]:
    return {
        member
        for block in model.layout.matrices.values()
        for member in block.members[1:]
        if member.by and not model.unit_column(eta, block.members[0])[1][1:].any()
    }


def _tilt_blocks(
    model: LinearModel, eta: np.ndarray, moments: _Moments, owners: dict[Element, int]
) -> None:
    """Carry each block's covariance from its covariates' means back to zero."""
    for name, block in model.layout.matrices.items():
        if set(block.members) <= owners.keys() and block.members[-1] in moments.tilts:
            root = np.diag([np.sqrt(moments.variances[member]) for member in block.members])
            root[0] -= [moments.tilts.get(member, 0.0) for member in block.members] * np.diag(root)
            factor = np.linalg.qr(root.T, mode="r").T
            eta[[owners[member] for member in block.members]] = np.linalg.norm(factor, axis=1)
            eta[model.layout.spans[name]] = partial_correlations(factor * np.sign(np.diag(factor)))


def scanned_starts(model: LinearModel, route: Route, eta: np.ndarray) -> list[np.ndarray]:
    """Very unequal known errors can give the evidence several peaks, so scan the spreads."""
    places = [spread.index for spread in model.spreads if spread.power == 2]
    precision = model.reduction.weights
    if not places or precision is None or not len(precision):
        return []
    errors = model.frame.column(model.error) * model.atoms(eta)[0][0]
    if errors.max() < 3 * errors.min() or route.traits.cost.evaluation > budgets.CHEAP_EVALUATION:
        return []
    profile = route.copy(Coefficients.FLAT)
    unit = np.array(
        [route.theta.sampling_variance(eta, model.spreads[0].members[0])]
    ) ** 0.5 / np.median(errors)
    high = max(np.ptp(model.frame.column(model.response)), 4 * errors.min())
    etas = np.tile(eta, (min(int(np.log(4 * high / errors.min()) / 0.6) + 2, 50), 1))
    etas[:, places] = np.geomspace(errors.min() / 4, high, len(etas))[:, None] * unit
    upper = [model.bound.spec.supports[model.layout.eta[place].name][1] for place in places]
    etas[:, places] = np.minimum(etas[:, places], upper)
    try:
        etas = np.array([profile.theta.centre(row)[: len(eta)] for row in etas])
    except NotPositiveDefinite:
        return []
    return highest_peaks(etas, route.log_marginals(etas))


def expected_information(
    model: LinearModel, guide: Guide, eta: np.ndarray, tangents: np.ndarray
) -> np.ndarray:
    factor, _, _, scales, sigma, jacobian = model.solve(eta)
    learned = 1 - factor.inverse[model.system.pattern.diagonal]
    for part in model.flats:
        learned[model.indices[part]] = 1.0
    diagonal = spread_information(guide, eta, lambda part: learned[model.indices[part]])
    noise = direct(model.sigma)
    if noise is not None:
        spare = max(model.rows - learned @ (2 - learned), 1.0)
        diagonal[model.layout.start(noise)] = 2 * spare / sigma**2
    information = tangents.T @ (diagonal[:, None] * tangents)
    rows, mixing, gram = _known_part(model)
    moves = mixing @ jacobian @ tangents / sigma
    shifting = np.flatnonzero(moves.any(axis=0))
    crossed = np.empty((len(shifting), model.system.size))
    for row, column in zip(crossed, shifting):
        moved = scales.copy()
        moved[rows] = moves[:, column]
        row[:] = model.system.with_known_part(moved)
    solved = np.array([factor.solve(row) for row in crossed]).reshape(crossed.shape)
    information[np.ix_(shifting, shifting)] -= crossed @ solved.T
    return information + moves.T @ gram @ moves
