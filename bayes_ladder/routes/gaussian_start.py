"""A start by the method of moments, and the expected information, for the Gaussian route.

Both only save evaluations: neither changes where the search ends.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_ladder.expressions.tree import Expr
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.layout import partial_correlations
from bayes_ladder.routes.guess import neutral, rough_guess
from bayes_ladder.routes.route import HyperMap, Route, direct, highest_peaks, spread_information
from bayes_ladder.solvers.crossproducts import Reduction, System
from bayes_ladder.solvers.solver import NotPositiveDefinite
from bayes_ladder.spec.algebra import Element


class LinearRoute(Route):
    """What these functions read of the Gaussian route, which sets and describes each part."""

    frame: Frame
    response: Expr
    error: Expr
    sigma: Expr
    rows: float
    absorbed: tuple[int, ...]
    flats: list[Element]
    indices: dict[Element, Any]
    keys: np.ndarray
    mixing: np.ndarray
    atoms: HyperMap
    reduction: Reduction
    system: System
    solve: Callable[..., Any]
    unit_column: Callable[..., Any]
    coefficients: Any


def _known_part(route: LinearRoute) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last block's rows among Λ's entries, its mixing of the atoms, and its Gram matrix."""
    rows = route.keys[:, 0] == len(route.system.blocks) - 1
    columns = route.system.blocks[-1].columns
    return rows, route.mixing[rows], route.reduction.gram[columns][:, columns]


def _least_squares(route: LinearRoute, eta: np.ndarray) -> tuple[np.ndarray, float]:
    """Set the coefficients in `eta`; return the residual by basis column, and its mean square."""
    gram, free = route.reduction.gram, [route.layout.start(part) for part in route.coefficients]
    eta[free] = 0.0
    atoms, jacobian = route.atoms(eta)
    rows, mixing, _ = _known_part(route)
    residual, design = np.zeros(len(gram)), np.zeros((len(gram), len(free) + len(route.flats)))
    residual[route.keys[rows, 2]] = mixing @ atoms
    design[route.keys[rows, 2], : len(free)] = mixing @ jacobian[:, free]
    for column, part in zip(design.T[len(free) :], route.flats):
        if not part.by:
            block, values = route.unit_column(eta, part)
            column[block.columns] = values
    sizes = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * sizes
    norms = np.linalg.norm(root @ design, axis=0) + 1e-100
    step = np.linalg.lstsq(root @ design / norms, -root @ residual)[0] / norms
    eta[free] = step[: len(free)]
    residual += design @ step
    return residual, float(np.square(root @ residual).sum() / max(route.rows, 1))


def moment_start(route: LinearRoute) -> np.ndarray:
    layout, sigma = route.layout, direct(route.sigma)
    scales = [spread for spread in route.spreads if spread.power == 2]
    plain = {
        layout.start(p)
        for p in layout.eta
        if p in (sigma, *route.coefficients) or p.name in layout.matrices
    }
    plain |= {spread.index for spread in scales} | set(route.absorbed)
    eta = neutral(route.bound) if len(plain) == layout.n_eta else rough_guess(route.bound)
    residual, total = _least_squares(route, eta)
    noise = total if sigma else route.atoms(eta)[0][0] ** 2
    total = max(total, noise) or 1.0
    tilted = {
        member
        for block in layout.matrices.values()
        for member in block.members[1:]
        if member.by and not route.unit_column(eta, block.members[0])[1][1:].any()
    }
    variances: dict[Element, float] = {}
    tilts: dict[Element, float] = {}
    explained = 0.0
    members = [member for spread in scales for member in spread.members]
    for part in sorted(members, key=lambda part: layout.levels(part.by)):
        block, column = route.unit_column(eta, part)
        if part in tilted:  # slopes start uncorrelated with the height at the covariate's mean
            tilts[part], column[0] = column[0], 0.0
        products = route.reduction.with_basis(block)
        squares = np.einsum("i,ijc,j->c", column, products[:, block.columns], column)
        sums = np.einsum("i,ijc,j->c", column, products, residual)[squares > 0]
        squares = squares[squares > 0]
        size = squares.sum() / max(route.rows, 1) or 1.0
        # Levels are weighed as they would be if a quarter of the variance lay between them.
        weights = (squares / (squares + 3 * size)) ** 2
        excess = weights @ ((sums**2 - noise * squares) / squares**2)
        spare = weights @ (1 - bool(sigma) * size / squares)
        estimate = excess / spare if spare > 0.05 * weights.sum() else total / size / 2
        is_height = part.by and np.count_nonzero(column) == 1 and column[0]
        if is_height:
            estimate -= sum(
                v
                for p, v in variances.items()
                if p.by and p.by != part.by and route.bound.is_within(part.by, p.by)
            )
        variances[part] = float(
            np.clip(estimate, 0.002 * total / size, total / size / (1 if part.by else len(members)))
        )
        explained += variances[part] * size
    for spread in scales:
        eta[spread.index] = np.sqrt(np.mean([variances[member] for member in spread.members]))
    if sigma:
        eta[layout.start(sigma)] = np.sqrt(max(total - explained, 0.1 * total))
    owners = {spread.members[0]: spread.index for spread in scales}
    for name, joint in layout.matrices.items():
        if set(joint.members) <= owners.keys() and joint.members[-1] in tilts:
            root = np.diag([np.sqrt(variances[member]) for member in joint.members])
            root[0] -= [
                tilts.get(member, 0.0) * root[k, k] for k, member in enumerate(joint.members)
            ]
            factor = np.linalg.qr(root.T, mode="r").T
            eta[[owners[member] for member in joint.members]] = np.linalg.norm(factor, axis=1)
            eta[layout.spans[name]] = partial_correlations(factor * np.sign(np.diag(factor)))
    lower, upper = (
        np.array([route.bound.spec.supports[p.name] for p in layout.eta]).reshape(-1, 2).T
    )
    return np.where((eta > lower) & (eta < upper), eta, neutral(route.bound))


def scanned_starts(route: LinearRoute, eta: np.ndarray) -> list[np.ndarray]:
    """Very unequal known errors can give the evidence several peaks, so scan the spreads."""
    places = [spread.index for spread in route.spreads if spread.power == 2]
    precision = route.reduction.weights
    if not places or precision is None or not len(precision) or route.work > 3e6:
        return []
    errors = route.frame.column(route.error) * route.atoms(eta)[0][0]
    if errors.max() < 3 * errors.min():
        return []
    profile = route.collapsed(flat=True)
    unit = np.array([route.sampling_variance(eta, route.spreads[0].members[0])]) ** 0.5 / np.median(
        errors
    )
    high = max(np.ptp(route.frame.column(route.response)), 4 * errors.min())
    etas = np.tile(eta, (min(int(np.log(4 * high / errors.min()) / 0.6) + 2, 50), 1))
    etas[:, places] = np.geomspace(errors.min() / 4, high, len(etas))[:, None] * unit
    upper = [route.bound.spec.supports[route.layout.eta[place].name][1] for place in places]
    etas[:, places] = np.minimum(etas[:, places], upper)
    try:
        etas = np.array([profile.centre(row)[: len(eta)] for row in etas])
    except NotPositiveDefinite:
        return []
    return highest_peaks(etas, route.log_marginals(etas))


def expected_information(route: LinearRoute, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    factor, _, _, scales, sigma, jacobian = route.solve(eta)
    learned = 1 - factor.inverse[route.system.pattern.diagonal]
    for part in route.flats:
        learned[route.indices[part]] = 1.0
    diagonal = spread_information(route, eta, lambda part: learned[route.indices[part]])
    noise = direct(route.sigma)
    if noise is not None:
        spare = max(route.rows - learned @ (2 - learned), 1.0)
        diagonal[route.layout.start(noise)] = 2 * spare / sigma**2
    information = tangents.T @ (diagonal[:, None] * tangents)
    rows, mixing, gram = _known_part(route)
    moves = mixing @ jacobian @ tangents / sigma
    shifting = np.flatnonzero(moves.any(axis=0))
    crossed = np.empty((len(shifting), route.system.size))
    for row, column in zip(crossed, shifting):
        moved = scales.copy()
        moved[rows] = moves[:, column]
        row[:] = route.system.with_known_part(moved)
    solved = np.array([factor.solve(row) for row in crossed]).reshape(crossed.shape)
    information[np.ix_(shifting, shifting)] -= crossed @ solved.T
    return information + moves.T @ gram @ moves
