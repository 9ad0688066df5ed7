"""Scalar expressions of η as one function, with its Jacobian."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_ladder.expressions.tree import Expr, walk
from bayes_ladder.model.layout import Layout
from bayes_ladder.numerics.programs import GRAPH_LOCK, Program, gradients
from bayes_ladder.spec.algebra import HYPER, Element, content, fold


class HyperMap:
    """Scalar expressions of η, and the chain rule back through them."""

    def __init__(self, exprs: Sequence[Expr], layout: Layout) -> None:
        self.size = layout.n_eta
        self.base = np.array(
            [0.0 if content(e) else float(fold(e, lambda part: None)) for e in exprs]
        )
        self.jacobian = np.zeros((len(exprs), self.size))
        for row, expr in enumerate(exprs):
            if isinstance(expr, Element):
                self.jacobian[row, layout.start(expr)] = 1.0
        self.rows = [
            r for r, e in enumerate(exprs) if content(e) == HYPER and not isinstance(e, Element)
        ]
        if self.rows:
            self.program, inputs, entries = _compiled(tuple(exprs[row] for row in self.rows))
            self.inputs = [layout.start(part) for part in inputs]
            self.entries = (
                [self.rows[r] for r, _ in entries],
                [self.inputs[c] for _, c in entries],
            )

    def __call__(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at one η, and their Jacobian."""
        values = self.base + self.jacobian @ eta
        if not self.rows:
            return values, self.jacobian
        outputs = self.program(*eta[self.inputs])
        values[self.rows] = outputs[: len(self.rows)]
        jacobian = self.jacobian.copy()
        jacobian[self.entries] = outputs[len(self.rows) :]
        return values, jacobian

    def many(self, etas: np.ndarray) -> np.ndarray:
        values = self.base + etas @ self.jacobian.T
        for row, output in zip(self.rows, self.program(*etas.T[self.inputs]) if self.rows else ()):
            values[:, row] = output
        return values


@functools.lru_cache(maxsize=256)
def _compiled(exprs: tuple[Expr, ...]) -> tuple[Program, list[Element], list[tuple[int, int]]]:
    import pytensor.tensor as pt

    with GRAPH_LOCK:
        inputs: dict[Any, Any] = {p: pt.dscalar() for p in walk(*exprs) if isinstance(p, Element)}
        values = [fold(expr, inputs.get, pt) for expr in exprs]
        entries, partials = [], []
        for row, (expr, value) in enumerate(zip(exprs, values)):
            used = [column for column, part in enumerate(inputs) if part in set(walk(expr))]
            entries += [(row, column) for column in used]
            partials += gradients(value, [list(inputs.values())[column] for column in used])
        return Program(list(inputs.values()), values + partials), list(inputs), entries
