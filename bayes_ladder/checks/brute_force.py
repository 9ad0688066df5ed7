"""η by brute force, for checking: its prior from PyMC, a scan for maxima, and quadrature."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import special, stats

from bayes_ladder.checks.textbook import ClosedForm, Pair
from bayes_ladder.expressions.tree import Expr, number
from bayes_ladder.latents.correlated import Correlated
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.numerics.space import Space
from bayes_ladder.spec.algebra import Element, fold

# A log density, for a value of η in each row.
Height = Callable[[np.ndarray], np.ndarray]
FEWEST_NODES = 512


def space_of(bound: Bound) -> Space:
    supports = [bound.spec.supports[part.name] for part in bound.layout.eta]
    return Space(*np.array(supports, float).reshape(-1, 2).T)


def log_prior(bound: Bound, parts: Sequence[Element], of_partials: bool = False) -> Height:
    """The priors of some Hypers, up to a constant. Correlations are held as partial correlations,
    and `of_partials` asks for a density of those rather than of the matrix."""
    import pytensor
    import pytensor.tensor as pt

    from bayes_ladder.model.tensors import QUICK, log_density

    layout = bound.layout
    with GRAPH_LOCK:
        etas = pt.dmatrix()

        def leaf(expr: Expr) -> Any:
            return etas[:, layout.start(expr)] if isinstance(expr, Element) else None

        total = pt.zeros(etas.shape[:1])
        for part in parts:
            prior = bound.priors[part]
            if prior.family.is_joint:
                continue
            if part.name in layout.matrices:
                size = len(layout.matrices[part.name].members)
                column = np.tril_indices(size, -1)[1][part.index]
                power = (
                    (number(prior.usual["eta"]) or 1) - 1 + of_partials * (size - 2 - column) / 2
                )
                total += power * pt.log1p(-(leaf(part) ** 2)) if power else 0
            elif prior.family.proper:
                total += log_density(prior, leaf(part), lambda expr: fold(expr, leaf, pt))
        plain = pytensor.function([etas], total, **QUICK)
    joint = {part.name for part in parts if bound.priors[part].family.is_joint}
    blocks = [x for name, x in layout.matrices.items() if name in joint]
    return lambda etas: sum(
        (_root_wishart(bound, x, etas, of_partials) for x in blocks), plain(etas)
    )


def _root_wishart(bound: Bound, block: Correlated, etas: np.ndarray, of_partials: bool) -> Any:
    """A block's default prior up to a constant, from the eigenvalues of its covariance."""
    values, size = Values(bound, etas), len(block.members)
    spreads: list[Any] = [bound.priors[member].usual["sigma"] for member in block.members]
    scaled = np.hstack([values(x * bound.priors[x].args[0]) for x in spreads])
    name = block.partials[0].name  # type: ignore[attr-defined]
    covariance = bound.layout.array(name, etas) * scaled[:, :, None] * scaled[:, None, :]
    roots = np.sqrt(np.maximum(np.linalg.eigvalsh(np.nan_to_num(covariance)), 1e-300))
    density = np.log(roots).sum(axis=1) - (size + 3) / 4 * roots.sum(axis=1)
    if not of_partials:
        return density
    i, j = np.tril_indices(size)
    slack = np.log1p(-(etas[:, bound.layout.spans[name]] ** 2)) @ (size - 2 - j[i > j]) / 2
    return density + size * np.log(scaled).sum(1) + slack - np.log(roots[:, i] + roots[:, j]).sum(1)


def evidence_by_identity(form: Pair, eta: np.ndarray) -> tuple[float, float]:
    """log p(D | θ) p(θ | η) / p(θ | η, D), which is log p(D | η) at any θ, and its rounding.

    The joint density above the line is PyMC's own.
    """
    import pytensor.tensor as pt

    from bayes_ladder.model.tensors import QUICK, log_density

    posterior = form.posterior(eta[None])
    theta = posterior.mean()
    vector = np.append(eta, theta)[None]
    rows, population = Values(form.bound, vector, form.frame), Values(form.bound, vector)
    with GRAPH_LOCK:
        likelihood = log_density(
            form.likelihood, form.y, lambda expr: pt.as_tensor(rows(expr) * 1.0)
        )
        prior = log_density(form.prior, theta, lambda expr: pt.as_tensor(population(expr) * 1.0))
        joint = ((form.repeats * likelihood).sum() + prior.sum()).eval(**QUICK)
    # Both densities of θ lose digits as the prior narrows.
    sharpness = (theta / posterior.std()) ** (1 if form.prior.family.is_normal else 2)
    value = joint + form.frame.table.constant - posterior.logpdf(theta).sum()
    return float(value), form.rounding(eta) + 1e-13 * float(np.abs(sharpness).sum())


def _moves(form: ClosedForm, x: float, bounded: bool) -> np.ndarray:
    """Other values for one coordinate, from very near to very far."""
    thrifty = form.cost > 200_000
    steps = np.geomspace(1e-5, 1, 4 if thrifty else 11)
    if not bounded:
        steps = np.outer([abs(x), 10 * np.std(form.y) or 1.0], steps).ravel()
    near = x + np.concatenate([-steps, steps])
    if not bounded:
        return near
    # From a boundary no step is natural, so the data's own sizes and a wide ladder are tried.
    centres = [x] if abs(x) < 30 else [0.0, np.log(np.std(form.y) or 1.0)]
    far = np.add.outer(centres, np.linspace(-16, 16, 9 if thrifty else 33))
    return np.unique(np.append(near, far))


def scan(form: ClosedForm, height: Height, eta: np.ndarray, places: Sequence[int]) -> float:
    """The greatest height found by moving each of some Hypers in turn, and by climbing on from any
    second peak that this shows."""
    space = space_of(form.bound)

    def sweep(start: np.ndarray, rivals: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """One round of coordinate ascent. Peaks far from `start` are added to `rivals`."""
        best = float(height(start[None])[0])
        for place in places:
            x = space.free(start)
            xs = np.tile(x, (len(moves := _moves(form, x[place], space.bounded[place])), 1))
            xs[:, place] = np.clip(moves, *(edge[place] for edge in space.edges()))
            etas = np.where(np.arange(len(x)) == place, space.natural(xs), start)
            heights = np.nan_to_num(height(etas), nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
            peaks = 1 + np.flatnonzero(np.diff(np.sign(np.diff(heights).round(6))) == -2)
            if space.bounded[place]:
                rivals += [etas[peak] for peak in peaks if abs(moves[peak] - x[place]) > 1]
            if heights.max() > best:
                start, best = etas[np.argmax(heights)], float(heights.max())
        return start, best

    rivals: list[np.ndarray] = []
    best = sweep(eta, rivals)[1]
    for rival in rivals[:3] if form.cost < 200_000 else ():
        for _ in range(4):
            rival, reached = sweep(rival, [])
            best = max(best, reached)
    return best


def _student_rule(size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sobol points of a t with 4 degrees of freedom, and their log volumes, −log density."""
    uniform = stats.qmc.Sobol(size + 1, rng=0).random_base2(int(np.log2(count)))
    radius = np.sqrt(4 / stats.chi2.ppf(uniform[:, :1], 4))
    nodes = special.ndtri(uniform[:, 1:]) * radius
    return nodes, (4 + size) / 2 * np.log1p((nodes**2).sum(axis=1) / 4)


def _sinh_grid(size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """An even grid in u, mapped far into the tails by 2 sinh(u / 2), and its log volumes."""
    side = min(int(min(count, 20_000) ** (1 / size) + 1e-9), 61)
    u = np.linspace(-1, 1, side) * min(7, (side - 1) / 3)
    nodes = np.stack(np.meshgrid(*[2 * np.sinh(u / 2)] * size, indexing="ij"), axis=-1)
    return nodes.reshape(-1, size), reduce(np.add.outer, [np.log(np.cosh(u / 2))] * size).ravel()


def affordable_nodes(form: ClosedForm) -> int:
    """How many values of η a posterior may be evaluated at; 0 if too few to integrate it."""
    size = form.bound.layout.n_eta
    count = min(int(4e7 // max(form.cost, 1)), 2**15)
    if isinstance(form, Pair) and size <= 3:
        return max(count, 11**size)
    return count if count >= (FEWEST_NODES if size else 1) and size <= 12 else 0


def integrate(
    form: ClosedForm, near: np.ndarray, smooth: bool = False
) -> tuple[np.ndarray, np.ndarray, float]:
    """p(η | D) as nodes and weights, and the number of independent draws that they are worth.

    `near` is a rough sample of η. It only places the first grid, which then follows the posterior.
    A grid is best for moments, but its rows show as spikes in a density of θ; `smooth` does not.
    """
    bound, size = form.bound, form.bound.layout.n_eta
    if not size:
        return np.empty((1, 0)), np.ones(1), np.inf
    space, prior = space_of(bound), log_prior(bound, bound.layout.eta, of_partials=True)
    count = affordable_nodes(form)
    is_grid = size <= 3 and count >= 11**size and not (smooth and size > 1 and count > 4096)
    rule = _sinh_grid if is_grid else _student_rule
    nodes, volumes = rule(size, count if is_grid or smooth else min(count, 4096))
    xs = space.free(near)
    centre, deviations = xs.mean(axis=0), xs - xs.mean(axis=0)
    # QR keeps the digits that a covariance matrix would lose to a covariate far from 0.
    root = np.linalg.qr(deviations / np.sqrt(len(xs)), "r")
    for _ in range(12):
        etas, slopes, _ = space.expand(np.clip(centre + nodes @ root, *space.edges()))
        logs = form.log_evidence(etas) + prior(etas) + np.log(np.abs(slopes)).sum(axis=1) + volumes
        weights = special.softmax(np.where(np.isfinite(logs), logs, -np.inf))
        # Move the nodes to the posterior's mean and covariance, until those are near 0 and I.
        shift = weights @ nodes
        stretch = (weights * (nodes - shift).T) @ (nodes - shift)
        if np.linalg.norm(shift) < 0.4 and np.abs(np.log(np.linalg.eigvalsh(stretch))).max() < 0.7:
            break
        centre = centre + shift @ root
        root = np.linalg.cholesky(stretch + 0.05 * np.eye(size)).T @ root
    kept = weights > 1e-12
    return etas[kept], weights[kept], np.inf if is_grid else 1 / (weights @ weights)
