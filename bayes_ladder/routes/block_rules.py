"""Adaptive quadrature, for θ in independent blocks of one or two dimensions.

Nodes are placed by each block's mode and curvature. A block climbs a ladder of rules until two
in a row agree: Gauss–Hermite first, then the trapezoid rule after a sinh map, which reaches heavy
tails, cliffs and second modes. The gradient is the posterior mean of the joint density's gradient.
"""

import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Ascent
from bayes_ladder.density.row_terms import RowTerm
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import spreads_of
from bayes_ladder.numerics.normal_rules import hermite
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.numerics.splines import interpolate
from bayes_ladder.routes.conditional_modes import ConditionalModes
from bayes_ladder.routes.route import DoesNotApply
from bayes_ladder.spec.algebra import is_linear

_HERMITE = (3, 5, 7, 11, 17, 27)
_STEPS = {
    1: (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128),
    2: (1 / 2, 1 / 3, 1 / 5, 1 / 8, 1 / 12),
}
# How far the sinh map goes, by whether the tails are a normal prior's and by the block's size.
_REACH = {False: {1: 18.0, 2: 9.0}, True: {1: 7.0, 2: 5.5}}
# Arrays of rows × nodes are made in pieces that stay in the processor's cache.
_PIECE = 40_000


def _grid(points: np.ndarray, log_weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    if size == 1:
        return points[None], log_weights
    return np.array(np.meshgrid(points, points, indexing="ij")).reshape(2, -1), np.add.outer(
        log_weights, log_weights
    ).ravel()


@functools.cache
def _rule(size: int, rung: int, light: bool) -> tuple[np.ndarray, np.ndarray]:
    """Nodes by (dimension, node), and log weights for an integral over the whole space."""
    if rung < len(_HERMITE):
        nodes, weights = hermite(_HERMITE[rung])
        return _grid(nodes, np.log(weights) + (nodes**2 + LOG_2PI) / 2, size)
    step = _STEPS[size][rung - len(_HERMITE)]
    t = step * np.arange(-int(_REACH[light][size] / step), int(_REACH[light][size] / step) + 1)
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


class BlockRules:
    """A rule for each block, and the integrals that they give."""

    def __init__(self, joint: Joint) -> None:
        terms, partner = _terms_and_partners(joint)
        bound, self.joint = joint.bound, joint
        # Quadrature only needs somewhere to put its nodes, so a kink will do for a mode.
        self.modes, self._spreads = ConditionalModes(joint, needs_peak=False), spreads_of(bound)
        leads = np.flatnonzero(partner >= np.arange(len(partner)))
        self._unknowns = np.column_stack([leads, partner[leads]])
        self.sizes = 1 + (partner[leads] != leads)
        self.block_of = np.empty(len(partner), np.intp)
        self.block_of[leads] = self.block_of[partner[leads]] = np.arange(len(leads))
        self._outside = [term for term in terms if not term.latent_parts]
        self._constant = sum(term.constant for term in terms if term.latent_parts)
        self._sorted = [self._by_block(term) for term in terms if term.latent_parts]
        self._counts = np.sum([counts for *_, counts in self._sorted], axis=0)
        #: The first rule to try, and whether the tails are a normal prior's.
        self.lowest = 0 if _is_log_concave(bound) else len(_HERMITE)
        is_normal = all(bound.priors[part].family.is_normal for part in bound.layout.theta)
        self.light = not self.lowest and is_normal
        count = len(leads)
        self._tolerance = 1e-7 / np.sqrt(count) if count < 1000 else 3e-8 * np.sqrt(count / 1000)
        self._forget()

    def _forget(self) -> None:
        self._rungs = np.full(len(self.sizes), self.lowest)
        self.pieces: list[_Piece] = []
        self._widest = np.zeros(len(self._spreads))
        self._checked = np.full(self.joint.layout.n_eta, np.nan)
        #: How far the last two rules still differ, summed over blocks that ran out of rules.
        self.unsettled = 0.0

    def copy(self) -> "BlockRules":
        rules = copy.copy(self)
        rules.modes = self.modes.copy()
        rules._forget()
        return rules

    def _by_block(self, term: RowTerm) -> tuple[RowTerm, np.ndarray, np.ndarray]:
        """The term's rows sorted by block, with each block's first row and its number of rows."""
        positions, count = term.latent_parts[0][0][0][0], len(self.sizes)
        block = np.broadcast_to(self.block_of[self.joint.index[positions]], term.size)
        counts = np.bincount(block, minlength=count)
        order = np.argsort(block.astype(np.uint16) if count < 2**16 else block, kind="stable")
        return term.take(order), np.cumsum(counts) - counts, counts

    def _cut(self, blocks: np.ndarray, rungs: np.ndarray) -> Iterator[_Piece]:
        for size, rung in sorted(set(zip(self.sizes[blocks].tolist(), rungs.tolist()))):
            same = blocks[(self.sizes[blocks] == size) & (rungs == rung)]
            load = (
                np.cumsum(self._counts[same]) * _rule(size, rung, self.light)[0].shape[1] // _PIECE
            )
            for chosen in np.split(same, np.flatnonzero(np.diff(load)) + 1):
                unknowns = self._unknowns[chosen, :size]
                rows = [self._rows(chosen, unknowns, *entry) for entry in self._sorted]
                yield _Piece(chosen, unknowns, rung, [found for found in rows if found])

    def _rows(
        self,
        blocks: np.ndarray,
        unknowns: np.ndarray,
        term: RowTerm,
        firsts: np.ndarray,
        counts: np.ndarray,
    ) -> _Rows | None:
        counts = counts[blocks]
        if not counts.any():
            return None
        starts, block = np.cumsum(counts) - counts, np.arange(len(blocks)).repeat(counts)
        term = term.take(np.arange(len(block)) + (firsts[blocks] - starts).repeat(counts))
        own, loadings = self.joint.positions[unknowns[block]].T, []
        for parts in term.latent_parts:
            loading = np.zeros(own.shape)
            for positions, weights in parts:
                weight = (
                    1.0 if weights is None else weights[:, None] if np.ndim(weights) else weights
                )
                loading += ((positions[:, None] == own) * weight).sum(axis=0)
            loadings.append(loading)
        return _Rows(term, block, starts[counts > 0], loadings)

    def roots(self, top: Ascent, piece: _Piece) -> np.ndarray:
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

    def heights(
        self, top: Ascent, piece: _Piece, roots: np.ndarray, nodes: np.ndarray, order: int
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

    def _integrate(
        self, top: Ascent, piece: _Piece, gradient: np.ndarray | None = None, share: Any = 1.0
    ) -> np.ndarray:
        nodes, log_weights = _rule(piece.unknowns.shape[1], piece.rung, self.light)
        roots = self.roots(top, piece)
        heights, slopes = self.heights(top, piece, roots, nodes, int(gradient is not None))
        heights += log_weights[:, None]
        peaks = heights.max(axis=0)
        shares = np.exp(heights - peaks)
        totals = shares.sum(axis=0)
        for rows, derivatives in zip(piece.rows if gradient is not None else (), slopes):
            weights = (shares * (share / totals)).take(rows.block, axis=1)
            for predictor, slope in zip(rows.term.predictors, derivatives):
                if len(predictor.shared) > predictor.latent or not all(
                    c[2] for c in predictor.columns
                ):
                    means = np.einsum("qr,qr->r", weights, np.broadcast_to(slope, weights.shape))
                    # Far nodes can overflow where they weigh nothing.
                    if not np.isfinite(means.sum()):
                        means = np.where(weights > 1e-30, weights * slope, 0.0).sum(axis=0)
                    predictor.pull(rows.term.by_row(means), gradient, known_only=True)  # type: ignore[arg-type]
        return peaks + np.log(totals) + np.log(np.einsum("bkk->bk", roots)).sum(axis=1)

    def _values(self, top: Ascent, pieces: Any) -> np.ndarray:
        values = np.full(len(self._rungs), np.nan)
        for piece in pieces:
            values[piece.blocks] = self._integrate(top, piece)
        return values

    def refine(self, eta: np.ndarray) -> bool:
        """Move each block to finer rules until two in a row agree; say whether any moved."""
        top = self.modes(eta)
        if top is None or (self.pieces and np.array_equal(eta, self._checked)):
            return False
        before, pending = self._rungs.copy(), np.arange(len(self._rungs))
        highest = len(_HERMITE) + np.where(self.sizes == 1, len(_STEPS[1]), len(_STEPS[2])) - 1
        values = self._values(top, self.pieces or self._cut(pending, self._rungs))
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
        changed = not self.pieces or not np.array_equal(before, self._rungs)
        if changed:
            self.pieces = list(self._cut(np.arange(len(self._rungs)), self._rungs))
        self._checked = eta.copy()
        return changed

    def block_values(
        self, eta: np.ndarray, gradient: np.ndarray | None = None, chances: np.ndarray | None = None
    ) -> np.ndarray:
        """Each block's log integral. Adds their gradients, times `chances`, to `gradient`."""
        variances = np.array([eta[s.index] ** s.power for s in self._spreads])
        # Wider priors need finer rules.
        if not self.pieces or (variances > 2 * self._widest).any():
            self._widest = np.maximum(self._widest, variances)
            self.refine(eta)
        top, values = self.modes(eta), np.full(len(self._rungs), -np.inf)
        for piece in self.pieces if top else ():
            share = 1.0 if chances is None else chances[piece.blocks]
            values[piece.blocks] = self._integrate(top, piece, gradient, share)  # type: ignore[arg-type]
        return values

    def outside(self, eta: np.ndarray, gradient: np.ndarray | None) -> float:
        """The part of the log marginal that no block holds."""
        value = self._constant
        for term in self._outside:
            part, state = term.evaluate(np.append(eta, self.modes.cold[len(eta) :]), 1)
            value += part
            if gradient is not None:
                term.add_gradient(state, gradient, False)
        return value


def _terms_and_partners(joint: Joint) -> tuple[list[RowTerm], np.ndarray]:
    terms, partner = joint.row_terms, joint.partners()
    if terms is None:
        raise DoesNotApply("apply() ties its Params together")
    if any(map(joint.layout.is_linked, joint.latent)):
        raise DoesNotApply("a structure links the levels of a Param")
    if partner is None:
        raise DoesNotApply("its Params are crossed, nested, shared or over two to a group")
    if not len(partner):
        raise DoesNotApply("it has no Params")
    return terms, partner


def _is_log_concave(bound: Bound) -> bool:
    uses = filter(None, (*(bound.priors[part] for part in bound.layout.theta), *bound.likelihoods))
    is_plain = all(link and is_linear(link.predictor) for link in bound.links)
    return is_plain and all(used.family.log_concave for used in uses)


@dataclass(frozen=True, eq=False)
class Cells:
    """Equal cells in t, for x = bend × sinh(t / bend). The density is evaluated at `nodes`;
    `spline`, if they are fewer than the cells, interpolates along each axis."""

    nodes: np.ndarray
    centres: np.ndarray
    width: float
    bend: float
    spline: np.ndarray | None

    def stretch(self, t: np.ndarray) -> np.ndarray:
        return self.bend * np.sinh(t / self.bend)

    def masses(self, heights: np.ndarray) -> np.ndarray:
        """By (block, cell), from log densities by (node, block)."""
        drops = np.minimum(heights.max(axis=0) - heights, 1e6).T
        if self.spline is not None:
            # A cliff would make the spline ring, so large drops are compressed on the way.
            soft = np.log1p(drops / 30).reshape(len(drops), *[len(self.spline)] * len(self.centres))
            soft = soft @ self.spline if soft.ndim == 2 else self.spline.T @ soft @ self.spline
            drops = 30 * np.expm1(soft.reshape(len(drops), -1))
        mass = np.exp(-drops) * np.cosh(self.centres / self.bend).prod(axis=0)
        return mass / mass.sum(axis=1, keepdims=True)


@functools.cache
def cells_for(size: int, rung: int, light: bool) -> Cells:
    if rung >= len(_HERMITE):
        step = _STEPS[size][max(rung - len(_HERMITE), 2)]
        t = np.arange(-_REACH[light][size], _REACH[light][size] + step / 2, step)
        centres = _grid(t, t, size)[0]
        return Cells(np.sinh(centres), centres, step, 1.0, None)
    reach = 5.0 if rung < 3 else 6.0
    coarse = np.linspace(-reach, reach, (13 if rung < 3 else 21) + 4 * (size == 1))
    fine = np.linspace(-reach, reach, 161 if size == 1 else 61)
    spline = interpolate(coarse, np.eye(len(coarse)), fine).T
    nodes = 3 * np.sinh(_grid(coarse, coarse, size)[0] / 3)
    return Cells(nodes, _grid(fine, fine, size)[0], float(fine[1] - fine[0]), 3.0, spline)
