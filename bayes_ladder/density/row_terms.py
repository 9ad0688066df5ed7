"""One term of a joint log density, as a function of the flat vector of all variables."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bayes_ladder.density.row_densities import (
    Density,
)
from bayes_ladder.expressions.tree import (
    Const,
    Expr,
    number,
)
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.layout import Layout
from bayes_ladder.spec.algebra import Element, weights

if TYPE_CHECKING:  # it loads Numba, which the conjugate route does without
    from bayes_ladder.solvers.solver import Solver


class Term(Protocol):
    """`state` is what `evaluate` returned. `index` gives each position's place among the latent
    variables, or -1. Matrices are flat arrays on a `Solver`."""

    work: float

    def evaluate(self, vector: np.ndarray, order: int) -> tuple[float, Any]: ...
    def add_gradient(self, state: Any, out: np.ndarray, latent_only: bool) -> None: ...
    def couplings(self, index: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]: ...
    def attach(self, pattern: Solver, index: np.ndarray) -> None: ...
    def add_hessian(self, state: Any, out: np.ndarray) -> None:
        """Off the diagonal, each entry once; on it, half."""

    def add_hessian_times(self, state: Any, direction: np.ndarray, out: np.ndarray) -> None: ...
    def add_third(self, state: Any, covariance: np.ndarray, out: np.ndarray) -> None:
        """The gradient of tr(covariance × Hessian)."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """offset + Σ weight × vector[positions] + vector[shared] @ design, in each row.

    `shared` holds the ungrouped variables, the first `latent` of them latent.
    """

    offset: Any
    columns: tuple[tuple[np.ndarray, Any, bool], ...]
    shared: np.ndarray
    design: np.ndarray
    latent: int

    @classmethod
    def of(cls, expr: Expr, frame: Frame, layout: Layout, latent: set[Element]) -> Predictor:
        parts: dict[Any, Expr] = weights(expr)
        offset = frame.data(parts.pop(None, Const(0.0)))
        columns = tuple(
            (
                layout.locate(part, frame),
                None if number(w) == 1 else frame.data(w),
                part.plain in latent,
            )
            for part, w in parts.items()
            if part.by
        )
        shared = sorted(
            (part for part in parts if not part.by), key=lambda part: part not in latent
        )
        rows = np.broadcast_arrays(*(np.atleast_1d(frame.data(parts[part])) for part in shared))
        design = np.array(rows) if rows else np.empty((0, 1))
        return cls(
            offset,
            columns,
            np.array([layout.start(p) for p in shared], int),
            design,
            sum(p in latent for p in shared),
        )

    @property
    def is_identity(self) -> bool:
        """Whether it is one ungrouped variable, as it is."""
        return not self.columns and self.design.tolist() == [[1.0]] and not np.any(self.offset)

    def linear(self, vector: np.ndarray) -> Any:
        result = vector[..., self.shared] @ self.design if len(self.shared) else None
        for positions, weight, _ in self.columns:
            part = vector.take(positions, axis=-1)
            if weight is not None:
                part *= weight
            result = part if result is None else np.add(part, result, out=part)
        return result

    def __call__(self, vector: np.ndarray) -> Any:
        result = self.linear(vector)
        return result if np.ndim(self.offset) == 0 and not self.offset else result + self.offset

    def pull(
        self,
        slopes: np.ndarray,
        out: np.ndarray,
        latent_only: bool = False,
        known_only: bool = False,
    ) -> None:
        """Add the chain rule's result, for derivatives by this predictor in each row."""
        count = self.latent if latent_only else len(self.shared)
        if count:
            design = self.design[:count]
            out[self.shared[:count]] += (
                design @ slopes if design.shape[1] > 1 else design[:, 0] * slopes.sum()
            )
        for positions, weight, is_latent in self.columns:
            if not (known_only if is_latent else latent_only):
                out += np.bincount(
                    positions, slopes if weight is None else slopes * weight, len(out)
                )

    def take(self, rows: np.ndarray) -> Predictor:
        columns = tuple((p[rows], _take(w, rows), is_latent) for p, w, is_latent in self.columns)
        design = self.design.take(rows, axis=1) if self.design.shape[1] > 1 else self.design
        return replace(self, offset=_take(self.offset, rows), columns=columns, design=design)

    def latent_parts(self, size: int) -> list[tuple[np.ndarray, Any]]:
        """Positions and weights by (variable, row); ungrouped positions have one column."""
        parts = [
            (p[None], w if np.ndim(w) == 0 else w[None])
            for p, w, is_latent in self.columns
            if is_latent
        ]
        if self.latent:
            parts.append(
                (
                    self.shared[: self.latent, None],
                    np.broadcast_to(self.design[: self.latent], (self.latent, size)),
                )
            )
        return parts


def _take(values: Any, rows: np.ndarray) -> Any:
    return values[rows] if np.ndim(values) else values


def _times(values: Any, *factors: Any) -> Any:
    for factor in factors:
        values = values if factor is None else values * factor
    return values


class RowTerm:
    """A sum over rows of a density whose arguments are linear predictors and data."""

    def __init__(
        self,
        density: Density,
        predictors: list[Predictor],
        data: list[Any],
        size: int,
        frequency: np.ndarray | None = None,
        constant: float = 0.0,
    ) -> None:
        self.density, self.predictors, self.data = density, predictors, data
        self.size, self.frequency, self.constant = size, frequency, constant
        self.work = density.overhead + size * (
            density.cost + sum(3 * len(p.columns) + len(p.shared) for p in predictors)
        )
        # For each second derivative: its places in the matrix, both weights, and its share.
        self._scatter: list[tuple[int, list[tuple[np.ndarray, Any, Any, float]]]] = []

    def take(self, rows: np.ndarray) -> RowTerm:
        predictors = [predictor.take(rows) for predictor in self.predictors]
        data = [_take(values, rows) for values in self.data]
        return RowTerm(self.density, predictors, data, len(rows), _take(self.frequency, rows))

    def by_row(self, values: Any) -> np.ndarray:
        if np.shape(values)[-1:] != (self.size,):
            values = np.broadcast_to(values, (*np.shape(values)[:-1], self.size))
        return values if self.frequency is None else values * self.frequency

    def arguments(self, vector: np.ndarray) -> list[Any]:
        return [predictor(vector) for predictor in self.predictors] + self.data

    def rows(self, vector: np.ndarray) -> np.ndarray:
        """Each row's log density, apart from `constant`; for one vector or several."""
        return self.by_row(self.density.evaluate(0, self.arguments(vector))[0])

    def evaluate(self, vector: np.ndarray, order: int) -> tuple[float, Any]:
        args = self.arguments(vector)
        outputs = self.density.evaluate(order, args)
        return float(self.by_row(outputs[0]).sum()) + self.constant, (args, outputs)

    def add_gradient(self, state: Any, out: np.ndarray, latent_only: bool) -> None:
        count = self.density.form.latent if latent_only else len(self.predictors)
        for predictor, slopes in zip(self.predictors[:count], state[1][1:]):
            predictor.pull(self.by_row(slopes), out, latent_only)

    @cached_property
    def latent_parts(self) -> list[list[tuple[np.ndarray, Any]]]:
        return [p.latent_parts(self.size) for p in self.predictors[: self.density.form.latent]]

    def couplings(self, index: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        places = [index[positions] for parts in self.latent_parts for positions, _ in parts]
        pairs = [(a, b) for at, a in enumerate(places) for b in places[at + (len(a) == 1) :]]
        grids = (np.broadcast_arrays(a[:, None], b[None]) for a, b in pairs)
        return [(rows.ravel(), columns.ravel()) for rows, columns in grids]

    def attach(self, pattern: Solver, index: np.ndarray) -> None:
        for at, (j, k) in enumerate(self.density.pairs, 1 + len(self.predictors)):
            if k < self.density.form.latent:
                blocks = []
                for a, (left, left_weights) in enumerate(self.latent_parts[j]):
                    for b, (right, right_weights) in enumerate(self.latent_parts[k]):
                        if j != k or a <= b:
                            same = j == k and a == b
                            places = (
                                pattern.diagonal[index[left]][None]
                                if same and len(left) == 1
                                else pattern.places(index[left][:, None], index[right][None])
                            )
                            blocks.append(
                                (places, left_weights, right_weights, 0.5 if same else 1.0)
                            )
                self._scatter.append((at, blocks))

    def add_hessian(self, state: Any, out: np.ndarray) -> None:
        for at, blocks in self._scatter:
            bends = self.by_row(state[1][at])
            for places, left, right, share in blocks:
                if places.shape[2] == 1 and np.ndim(left) == np.ndim(right) == 2:
                    np.add.at(out, places[..., 0], share * (left * bends) @ right.T)
                else:
                    entries = _times(bends, left[:, None] if np.ndim(left) else left, right)
                    entries = np.broadcast_to(entries, places.shape).ravel()
                    sums = np.bincount(places.ravel(), entries)
                    out[: len(sums)] += share * sums

    def add_hessian_times(self, state: Any, direction: np.ndarray, out: np.ndarray) -> None:
        moves = [predictor.linear(direction) for predictor in self.predictors]
        slopes: list[Any] = [0.0] * len(moves)
        for (j, k), bends in zip(self.density.pairs, state[1][1 + len(moves) :]):
            slopes[k] = slopes[k] + bends * moves[j]
            if j != k:
                slopes[j] = slopes[j] + bends * moves[k]
        for predictor, slope in zip(self.predictors, slopes):
            predictor.pull(self.by_row(slope), out)

    def variances(self, covariance: np.ndarray) -> list[Any]:
        """For each pair of latent slots, their covariance in each row; twice it for two slots."""
        found = []
        for _, blocks in self._scatter:
            running: Any = 0.0
            for places, left, right, share in blocks:
                if places.shape[2] == 1 and np.ndim(left) == np.ndim(right) == 2:
                    part = (left * (covariance[places[..., 0]] @ right)).sum(axis=0)
                else:
                    part = _times(
                        covariance.take(places), left[:, None] if np.ndim(left) else left, right
                    )
                    part = part[0, 0] if places.shape[:2] == (1, 1) else part.sum(axis=(0, 1))
                running = running + (part if share == 0.5 else 2 * part)
            found.append(running)
        return found

    def add_third(self, state: Any, covariance: np.ndarray, out: np.ndarray) -> None:
        if self._scatter:
            thirds = self.density.third(state[0], self.variances(covariance), state[1])
            for predictor, slopes in zip(self.predictors, thirds):
                predictor.pull(self.by_row(slopes), out)
