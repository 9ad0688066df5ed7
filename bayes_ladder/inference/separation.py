"""Covariates that predict some outcomes perfectly, so that their coefficients are infinite.

The likelihood then rises towards that of the other rows alone (Albert and Anderson, 1984). Those
rows give the rest of the estimate, and a linear program gives the direction to infinity.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from bayes_ladder.errors import FitError, listed
from bayes_ladder.expressions.tree import number
from bayes_ladder.inference.degenerate import outcome_sides, unanimous
from bayes_ladder.inference.solution import Solution
from bayes_ladder.model.bound import Bound
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.numerics.space import FAR
from bayes_ladder.spec.algebra import Element, weights

_SAMPLE = 1500
_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Separation:
    """`rest` is the model on the rows that are not separated, which say nothing along the flat
    vectors in `blind`. Holding `held` removes that freedom. `direction` is a step that takes every
    separated row to its limit, and `limits` has the coefficients that end up infinite or unknown.
    """

    rest: Bound
    held: list[Element]
    blind: np.ndarray
    direction: np.ndarray
    limits: dict[int, float]
    names: list[str]

    @property
    def cause(self) -> str:
        verb = "predicts" if len(self.names) == 1 else "predict"
        return f"Separation: {listed(self.names)} {verb} some of the outcomes perfectly"

    def at_limit(self, solution: Solution) -> Solution:
        """The solution for all rows, from that for the rest."""
        note = (
            f"{self.cause}, so the likelihood is highest at infinity. The other rows estimate the "
            "rest. The priors of stairs 2, 4 and 5 give a finite answer."
        )
        return replace(
            solution,
            vector=solution.vector + self.direction,
            status="unreliable" if solution.status == "unreliable" else "boundary",
            notes=(*solution.notes, note),
            limits=solution.limits | self.limits,
        )


def refuse_separation(bound: Bound, unpenalised: list[Element]) -> None:
    """Where a flat prior would leave no answer."""
    found = find_separation(bound, unpenalised)
    if found is not None:
        raise FitError(
            f"{found.cause}, so the likelihood rises without end as the coefficient grows. A "
            "proper prior gives an answer: use stair 2, 4 or 5 with one, or drop the covariate."
        )


def find_separation(bound: Bound, unpenalised: list[Element]) -> Separation | None:
    link, frame = bound.links[0], bound.frames[0]
    columns = weights(link.predictor) if link and link.inverse else {}
    parts = [p for p in unpenalised if p in columns and not p.by]
    parts = [p for p in parts if bound.spec.supports[p.name] == REAL]
    varying = np.array([number(columns[part]) is None for part in parts], bool)
    sides = outcome_sides(bound) if varying.any() else None
    if sides is None or not sides.any() or (unanimous(bound) and not varying.all()):
        return None

    def design(stride: int) -> np.ndarray:
        return np.column_stack([frame.column(columns[part])[::stride] for part in parts])

    stride = frame.size // _SAMPLE
    if stride > 1 and _clears(design(stride), sides[::stride]):
        return None
    rows = _Rows(design(1), sides)
    separated = rows.separated()
    return _described(bound, parts, varying, rows, separated) if separated.any() else None


def _clears(design: np.ndarray, sides: np.ndarray) -> bool:
    """Whether a sample of the rows already pins every coefficient down."""
    rows = _Rows(design, sides)
    return rows.design.shape[1] == design.shape[1] and not rows.separated().any()


class _Rows:
    """The distinct rows, in orthonormal coordinates. `back` leads from those to coefficients."""

    def __init__(self, design: np.ndarray, sides: np.ndarray) -> None:
        both, self.place = np.unique(np.column_stack([design, sides]), axis=0, return_inverse=True)
        self.sizes, self.sides = np.abs(design).max(axis=0) + 1e-300, both[:, -1]
        _, values, vectors = np.linalg.svd(both[:, :-1] / self.sizes, full_matrices=False)
        kept = values > 1e-13 * values[0]
        self.back = (vectors[kept].T / values[kept] / self.sizes[:, None]) * np.sqrt(len(both))
        self.design = both[:, :-1] @ self.back

    def _shortest(
        self, at_least: np.ndarray, least: np.ndarray, still: np.ndarray
    ) -> np.ndarray | None:
        """The shortest direction d with `at_least` d ≥ `least`, which moves no row of `still`."""
        from scipy.optimize import linprog

        bounded, fixed = (np.hstack([x, -x]) for x in (at_least, self.design[still]))
        found = linprog(np.ones(bounded.shape[1]), -bounded, -least, fixed, np.zeros(len(fixed)))
        return np.subtract(*np.split(found.x, 2)) if found.status == 0 else None

    def separated(self) -> np.ndarray:
        """All the rows whose fit can improve for ever at no cost to another's."""
        signed, found = self.design * self.sides[:, None], np.zeros(len(self.sides), bool)
        while (pending := (self.sides != 0) & ~found).any():
            least = np.append(np.zeros(pending.sum()), pending.sum())
            rows = np.vstack([signed[pending], signed[pending].sum(axis=0)])
            direction = self._shortest(rows, least, self.sides == 0)
            if direction is None:
                break
            found |= pending & (signed @ direction > 1e-5)
        return found

    def direction(self, separated: np.ndarray) -> np.ndarray | None:
        """Coefficients that move each separated row by at least 1, and no other row."""
        signed = (self.design * self.sides[:, None])[separated]
        found = self._shortest(signed, np.ones(len(signed)), ~separated)
        if found is None:
            return None
        blind = self._blind(separated)  # to undo the linear program's tolerance
        return self.back @ blind.T @ (blind @ found)

    def _blind(self, separated: np.ndarray) -> np.ndarray:
        rest = self.design[~separated]
        values, vectors = np.linalg.eigh(rest.T @ rest)
        return vectors.T[values < 1e-11 * len(self.design)]

    def blind(self, separated: np.ndarray) -> np.ndarray:
        """By row, the changes of the coefficients that only separated rows see."""
        return self._blind(separated) @ self.back.T


def _described(
    bound: Bound, parts: list[Element], varying: np.ndarray, rows: _Rows, separated: np.ndarray
) -> Separation | None:
    direction, layout = rows.direction(separated), bound.layout
    if direction is None:
        return None
    steps = np.vstack([direction, rows.blind(separated)])
    effects = np.abs(steps) * rows.sizes
    steps[effects < 1e-10 * effects.max(axis=1, keepdims=True)] = 0.0
    # An intercept is held last, since solvers measure it at the covariates' means.
    order = qr(steps[1:] * rows.sizes * np.where(varying, 1, 1e-6), mode="r", pivoting=True)[1]
    places = [layout.start(part) for part in parts]
    vectors = np.zeros((len(steps), layout.size))
    vectors[:, places] = steps
    signs = np.sign(bound.coordinates.typed_steps(vectors, _ROUNDING)[:, places])
    limits = {
        place: sign[0] * np.inf if sign[0] else np.nan
        for place, sign in zip(places, signs.T)
        if sign.any()
    }
    names = [layout.name(p) for p, sign, x in zip(parts, signs[0], varying) if sign and x]
    if signs[0, ~varying].any():  # the baseline is separated, so every other level differs from it
        names = list(dict.fromkeys(p.name for p, s, x in zip(parts, signs[0], varying) if s and x))
    rest = bound.frames[0].take(np.flatnonzero(~separated[rows.place]))
    held = [parts[at] for at in order[: len(steps) - 1]]
    return Separation(
        replace(bound, frames=(rest,)), held, vectors[1:], FAR * vectors[0], limits, names
    )
