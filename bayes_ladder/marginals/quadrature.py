"""Adaptive quadrature, for θ in independent blocks of one or two dimensions.

Nodes are placed by each block's mode and curvature. A block climbs a ladder of rules until two
in a row agree: Gauss–Hermite first, then the trapezoid rule after a sinh map, which reaches heavy
tails, cliffs and second modes. The gradient is the posterior mean of the joint density's gradient.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.bind.algebra import is_linear
from bayes_ladder.bind.bound import Bound
from bayes_ladder.marginals.factors import RowTerm
from bayes_ladder.marginals.joint import Joint
from bayes_ladder.marginals.laplace import Laplace
from bayes_ladder.marginals.newton import Top
from bayes_ladder.marginals.route import DoesNotApply
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.numerics.transport import hermite, stratified

_HERMITE = (3, 5, 7, 11, 17, 27)
_STEPS = {
    1: (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128),
    2: (1 / 2, 1 / 3, 1 / 5, 1 / 8, 1 / 12),
}
_REACH = {1: 18.0, 2: 9.0}
_LOG_CONCAVE = {"Normal", "Flat", "Logistic", "Beta", "Gamma", "Exponential", "LogNormal", "LogitNormal",
                "Bernoulli", "Binomial", "Poisson", "NegativeBinomial"}  # fmt: skip
# Arrays of rows × nodes are made in pieces that stay in the processor's cache.
_PIECE = 40_000


def _grid(points: np.ndarray, log_weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    if size == 1:
        return points[None], log_weights
    return np.array(np.meshgrid(points, points, indexing="ij")).reshape(2, -1), np.add.outer(
        log_weights, log_weights
    ).ravel()


@functools.cache
def _rule(size: int, rung: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes by (dimension, node), and log weights for an integral over the whole space."""
    if rung < len(_HERMITE):
        nodes, weights = hermite(_HERMITE[rung])
        return _grid(nodes, np.log(weights) + (nodes**2 + LOG_2PI) / 2, size)
    step = _STEPS[size][rung - len(_HERMITE)]
    t = step * np.arange(-int(_REACH[size] / step), int(_REACH[size] / step) + 1)
    return _grid(np.sinh(t), np.log(step * np.cosh(t)), size)


@dataclass(frozen=True, eq=False)
class _Rows:
    """One term's rows within a piece, sorted by block. `loadings` say how each latent slot moves
    with the block's unknowns."""

    term: RowTerm
    block: np.ndarray
    starts: np.ndarray
    loadings: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class _Piece:
    """Blocks of one size on one rung."""

    blocks: np.ndarray
    unknowns: np.ndarray
    rung: int
    rows: list[_Rows]


class Quadrature(Laplace):
    name = "quadrature"
    exact = True

    def __init__(self, bound: Bound, joint: Joint) -> None:
        terms, partner = joint.row_terms, joint.partners()
        if terms is None:
            raise DoesNotApply("apply() ties its Params together")
        if partner is None:
            raise DoesNotApply("its Params are crossed, nested, shared or over two to a group")
        if not len(partner):
            raise DoesNotApply("it has no Params")
        super().__init__(bound, joint)
        leads = np.flatnonzero(partner >= np.arange(len(partner)))
        self._unknowns = np.column_stack([leads, partner[leads]])
        self._sizes = 1 + (partner[leads] != leads)
        block_of = np.empty(len(partner), np.intp)
        block_of[leads] = block_of[partner[leads]] = np.arange(len(leads))
        self._outside = [term for term in terms if not term.latent_parts]
        self._constant = sum(term.constant for term in terms if term.latent_parts)
        self._sorted = []
        for term in (term for term in terms if term.latent_parts):
            block = np.broadcast_to(block_of[joint.index[term.latent_parts[0][0][0][0]]], term.size)
            counts = np.bincount(block, minlength=len(leads))
            order = np.argsort(
                block.astype(np.uint16) if len(leads) < 2**16 else block, kind="stable"
            )
            self._sorted.append((term, order, np.cumsum(counts) - counts, counts))
        self._counts = sum(counts for *_, counts in self._sorted)
        thetas = {bound.priors[part].name for part in self.layout.theta}
        likes = {like.name for like in bound.likelihoods if like}
        linear = all(parts and is_linear(parts.predictor) for parts in bound.links)
        self._lowest = 0 if (thetas | likes) <= _LOG_CONCAVE and linear else len(_HERMITE)
        self._rungs = np.full(len(leads), self._lowest)
        self._tolerance = (
            1e-7 / np.sqrt(len(leads)) if len(leads) < 1000 else 3e-8 * np.sqrt(len(leads) / 1000)
        )
        self._pieces: list[_Piece] = []
        self._checked = np.full(self.layout.n_eta, np.nan)
        #: How far the last two rules still differ, summed over blocks that ran out of rules.
        self.unsettled = 0.0
        self.work += joint.work * (8 if not self._lowest else 100) ** int(self._sizes.max()) / 3

    def _cut(
        self, blocks: np.ndarray, rungs: np.ndarray, nodes: int | None = None
    ) -> Iterator[_Piece]:
        for size, rung in sorted(set(zip(self._sizes[blocks].tolist(), rungs.tolist()))):
            same = blocks[(self._sizes[blocks] == size) & (rungs == rung)]
            load = (
                np.cumsum(self._counts[same]) * (nodes or _rule(size, rung)[0].shape[1]) // _PIECE
            )
            for chosen in np.split(same, np.flatnonzero(np.diff(load)) + 1):
                unknowns = self._unknowns[chosen, :size]
                rows = [self._rows(chosen, unknowns, *entry) for entry in self._sorted]
                yield _Piece(chosen, unknowns, rung, [found for found in rows if found])

    def _rows(
        self, blocks: np.ndarray, unknowns: np.ndarray, term: RowTerm, order: np.ndarray,
        firsts: np.ndarray, counts: np.ndarray,
    ) -> _Rows | None:  # fmt: skip
        counts = counts[blocks]
        if not counts.any():
            return None
        starts, block = np.cumsum(counts) - counts, np.arange(len(blocks)).repeat(counts)
        term = term.take(order[np.arange(len(block)) + (firsts[blocks] - starts).repeat(counts)])
        own, loadings = self.joint.positions[unknowns[block]].T, []
        for parts in term.latent_parts:
            loading = np.zeros(own.shape)
            for positions, weights in parts:
                loading += (
                    (positions[:, None] == own)
                    * (
                        1.0
                        if weights is None
                        else weights[:, None]
                        if np.ndim(weights)
                        else weights
                    )
                ).sum(axis=0)
            loadings.append(loading)
        return _Rows(term, block, starts[counts > 0], loadings)

    def _roots(self, top: Top, piece: _Piece) -> np.ndarray:
        """A square root of each block's covariance at the mode."""
        places = self.joint.pattern.places(piece.unknowns[:, :, None], piece.unknowns[:, None, :])
        covariance = top.factor.inverse[places]
        root = np.zeros(covariance.shape)
        root[:, :, 0] = covariance[:, :, 0] / np.sqrt(covariance[:, :1, 0])
        if root.shape[1] == 2:
            root[:, 1, 1] = np.sqrt(
                np.maximum(covariance[:, 1, 1] - root[:, 1, 0] ** 2, 1e-16 * covariance[:, 1, 1])
            )
        return root

    def _heights(
        self, top: Top, piece: _Piece, roots: np.ndarray, nodes: np.ndarray, order: int
    ) -> tuple[np.ndarray, list[Any]]:
        """The log density by (node, block), and each term's derivatives by (node, row)."""
        heights, slopes = np.zeros((nodes.shape[1], len(piece.blocks))), []
        for rows in piece.rows:
            term = rows.term
            args = term.arguments(top.point.vector)
            for slot, loading in enumerate(rows.loadings):
                moves = np.einsum("kr,rkd->dr", loading, roots[rows.block])
                args[slot] = args[slot] + (nodes.T * moves if len(nodes) == 1 else nodes.T @ moves)
            values, *derivatives = term.density.evaluate(order, args)
            values = np.broadcast_to(term.by_row(values), (len(heights), term.size))
            heights[:, rows.block[rows.starts]] += np.add.reduceat(values, rows.starts, axis=1)
            slopes.append(derivatives)
        heights[~(heights < np.inf)] = -np.inf
        return heights, slopes

    def _integrate(self, top: Top, piece: _Piece, gradient: np.ndarray | None = None) -> np.ndarray:
        nodes, log_weights = _rule(piece.unknowns.shape[1], piece.rung)
        roots = self._roots(top, piece)
        heights, slopes = self._heights(top, piece, roots, nodes, int(gradient is not None))
        heights += log_weights[:, None]
        peaks = heights.max(axis=0)
        shares = np.exp(heights - peaks)
        totals = shares.sum(axis=0)
        for rows, derivatives in zip(piece.rows if gradient is not None else (), slopes):
            weights = (shares / totals).take(rows.block, axis=1)
            for predictor, slope in zip(rows.term.predictors, derivatives):
                if len(predictor.shared) > predictor.latent or not all(
                    c[2] for c in predictor.columns
                ):
                    means = np.einsum("qr,qr->r", weights, np.broadcast_to(slope, weights.shape))
                    if not np.isfinite(
                        means.sum()
                    ):  # far nodes can overflow where they weigh nothing
                        means = np.where(weights > 1e-30, weights * slope, 0.0).sum(axis=0)
                    predictor.pull(rows.term.by_row(means), gradient, known_only=True)  # type: ignore[arg-type]
        return peaks + np.log(totals) + np.log(np.einsum("bkk->bk", roots)).sum(axis=1)

    def _values(self, top: Top, pieces: Any) -> np.ndarray:
        values = np.full(len(self._rungs), np.nan)
        for piece in pieces:
            values[piece.blocks] = self._integrate(top, piece)
        return values

    def refine(self, eta: np.ndarray) -> bool:
        top = self.mode(eta)
        if top is None or (self._pieces and np.array_equal(eta, self._checked)):
            return False
        before, pending = self._rungs.copy(), np.arange(len(self._rungs))
        highest = len(_HERMITE) + np.where(self._sizes == 1, len(_STEPS[1]), len(_STEPS[2])) - 1
        values = self._values(top, self._pieces or self._cut(pending, self._rungs))
        self.unsettled = 0.0
        while len(pending):
            finer = self._values(
                top, self._cut(pending, np.minimum(self._rungs + 1, highest)[pending])
            )
            moved = np.abs(finer - values)[pending]
            values = finer
            apart = ~(moved <= self._tolerance + 1e-14 * np.abs(finer[pending]))
            last = self._rungs[pending] + 1 >= highest[pending]
            self.unsettled += float(moved[apart & last].sum())
            pending = pending[apart & ~last]
            self._rungs[pending] += 1
        changed = not self._pieces or not np.array_equal(before, self._rungs)
        if changed:
            self._remembered = (None, None)
            self._pieces = list(self._cut(np.arange(len(self._rungs)), self._rungs))
        self._checked = eta.copy()
        return changed

    def _evaluate(self, eta: np.ndarray, gradient: np.ndarray | None) -> float:
        wider = any((eta[s.index] / self._checked[s.index]) ** s.power > 2.0 for s in self.spreads)
        if wider or not self._pieces:
            self.refine(eta)
        top = self.mode(eta)
        if top is None:
            return -np.inf
        value = self._constant + sum(
            self._integrate(top, piece, gradient).sum() for piece in self._pieces
        )
        for term in self._outside:
            part, state = term.evaluate(top.point.vector, 1)
            value += part
            if gradient is not None:
                term.add_gradient(state, gradient, False)
        return float(value)

    def log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.zeros(self.layout.size)
        return self._evaluate(eta, gradient), gradient[: len(eta)]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        return np.array([self._evaluate(eta, None) for eta in etas])

    def _offsets(self, top: Top, count: int, rng: np.random.Generator) -> np.ndarray:
        """Invert each block's distribution function, tabulated on fine cells."""
        if not self._pieces:
            self.refine(top.point.vector[: self.layout.n_eta])
        offsets = np.empty((count, len(top.step)))
        for piece in self._pieces:
            size = piece.unknowns.shape[1]
            nodes, upsample, centres, width, stretched = _cells(size, piece.rung)
            roots = self._roots(top, piece)
            heights = self._heights(top, piece, roots, nodes, 0)[0]
            heights -= heights.max(axis=0)
            heights = heights if upsample is None else upsample @ np.maximum(heights, -200)
            if stretched:
                heights += np.log(np.cosh(centres)).sum(axis=0)[:, None]
            mass = np.exp(heights - heights.max(axis=0)).T
            mass /= mass.sum(axis=1, keepdims=True)
            ends = np.cumsum(mass)
            wanted = stratified(rng, count, len(mass)) + np.arange(len(mass))
            lowest = np.arange(len(mass)) * mass.shape[1]
            cell = np.clip(np.searchsorted(ends, wanted), lowest, lowest + mass.shape[1] - 1)
            within = rng.random((size, *cell.shape))
            within[-1] = np.clip(1 - (ends[cell] - wanted) / (mass.ravel()[cell] + 1e-300), 0, 1)
            scores = centres[:, cell - lowest] + width * (within - 0.5)
            scores = np.sinh(scores) if stretched else scores
            offsets[:, piece.unknowns] = np.einsum("bkd,dnb->nbk", roots, scores)
        return offsets


@functools.cache
def _cells(size: int, rung: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, float, bool]:
    """Nodes to evaluate; a map from them to the cells, if they differ; the cells' centres and
    width; and whether those are before a sinh map."""
    if rung >= 3:
        step = _STEPS[size][max(rung - len(_HERMITE), 2 if size == 1 else 3)]
        reach = _REACH[size] if rung >= len(_HERMITE) else 4.0
        t = np.arange(-reach, reach + step / 2, step)
        centres = _grid(t, t, size)[0]
        return np.sinh(centres), None, centres, step, True
    # Nearly normal blocks are smooth enough to interpolate from a few nodes.
    coarse, fine = (
        6.5 * np.cos(np.pi * np.arange(11) / 10),
        np.linspace(-6.5, 6.5, 131 if size == 1 else 53),
    )
    vander = np.polynomial.chebyshev.chebvander
    upsample = vander(fine / 6.5, 10) @ np.linalg.inv(vander(coarse / 6.5, 10))
    upsample = upsample if size == 1 else np.kron(upsample, upsample)
    return (
        _grid(coarse, coarse, size)[0],
        upsample,
        _grid(fine, fine, size)[0],
        float(fine[1] - fine[0]),
        False,
    )
