"""The route for θ in independent blocks of one or two dimensions; `block_rules` has the method."""

from dataclasses import replace

import numpy as np

from bayes_ladder.density.joint import Joint
from bayes_ladder.density.newton import Ascent
from bayes_ladder.numerics.normal_rules import stratified
from bayes_ladder.routes.block_rules import BlockRules, cells_for
from bayes_ladder.routes.laplace import NUMERICAL, AroundTheMode, ModeGuide
from bayes_ladder.routes.route import Coefficients, Cost, Inaccuracy, Route, Traits

#: The error in the log marginal that the rules are held to.
TOLERANCE = 1e-3


class Quadrature(Route):
    name = "quadrature"

    def __init__(self, rules: BlockRules) -> None:
        self.rules, self.bound = rules, rules.joint.bound
        self.traits = Traits(_cost(rules), tolerance=TOLERANCE, **NUMERICAL)
        self.theta = _Tabulated(rules)
        self.guide = _Refiner(self)

    @classmethod
    def of(cls, joint: Joint) -> "Quadrature":
        return cls(BlockRules(joint))

    def copy(self, coefficients: Coefficients | None = None) -> Route:
        return Quadrature(self.rules.copy())

    def _value(self, eta: np.ndarray, gradient: np.ndarray | None) -> float:
        rules = self.rules
        return float(rules.block_values(eta, gradient).sum() + rules.outside(eta, gradient))

    def _log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.zeros(self.bound.layout.size)
        return self._value(eta, gradient), gradient[: len(eta)]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        return np.array([self._value(eta, None) for eta in etas])

    def error(self, eta: np.ndarray) -> Inaccuracy | None:
        return unsettled_error(self.rules.unsettled)


def unsettled_error(gap: float) -> Inaccuracy | None:
    doubt = (
        f"Quadrature did not settle: its last two rules differ by {gap:.2g} in log evidence. Use "
        "stair 5."
    )
    return Inaccuracy(gap, doubt=doubt) if gap > TOLERANCE else None


def _cost(rules: BlockRules) -> Cost:
    """Newton's steps to the mode, and the density at each node or, for draws, in each cell."""
    work, size = rules.joint.work, int(rules.sizes.max())
    usual = Cost.usual(
        5 * work + work * (100 if rules.lowest else 8) ** size / 3, rules.joint.bound
    )
    cells = len(rules.sizes) * 20 * 100.0**size + work * 20.0**size / 3
    return replace(usual, draw=2e6 + usual.evaluation + cells)


class _Refiner(ModeGuide):
    def __init__(self, route: Quadrature) -> None:
        super().__init__(route.rules.modes, route.theta)
        self.route = route

    def refine(self, eta: np.ndarray) -> bool:
        changed = self.route.rules.refine(eta)
        if changed:
            self.route._remembered = None, None
        return changed


class _Tabulated(AroundTheMode):
    def __init__(self, rules: BlockRules) -> None:
        super().__init__(rules.modes)
        self.rules = rules

    def _offsets(self, top: Ascent, count: int, rng: np.random.Generator) -> np.ndarray:
        """Invert each block's distribution function, tabulated on fine cells."""
        rules = self.rules
        if not rules.pieces:
            rules.refine(top.point.vector[: self.layout.n_eta])
        offsets = np.empty((count, len(top.step)))
        chances = stratified(rng, count, len(rules.sizes))
        across = rng.random(chances.shape) if rules.sizes.max() == 2 else chances
        for piece in rules.pieces:
            size, roots = piece.unknowns.shape[1], rules.roots(top, piece)
            cells = cells_for(size, piece.rung, rules.light)
            mass = cells.masses(rules.heights(top, piece, roots, cells.nodes, 0)[0])
            ends, wanted = np.cumsum(mass), chances[:, piece.blocks] + np.arange(len(mass))
            lowest = np.arange(len(mass)) * mass.shape[1]
            cell = np.clip(np.searchsorted(ends, wanted), lowest, lowest + mass.shape[1] - 1)
            along = np.clip(1 - (ends[cell] - wanted) / (mass.ravel()[cell] + 1e-300), 0, 1)
            within = np.array([across[:, piece.blocks], along][-size:])
            scores = cells.stretch(cells.centres[:, cell - lowest] + cells.width * (within - 0.5))
            offsets[:, piece.unknowns] = np.einsum("bkd,dnb->nbk", roots, scores)
        return offsets
