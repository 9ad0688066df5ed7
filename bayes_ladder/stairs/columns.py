"""Expressions built on `pm.Data`, so that `pm.set_data` reaches every use of a column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_ladder.expressions.bases import StandardColumn
from bayes_ladder.expressions.tree import Col, Const, Expr, Is, Lookup, total
from bayes_ladder.model.frames import By, Frame, category_codes
from bayes_ladder.model.layout import Layout, legal_name
from bayes_ladder.model.tensors import Tensors
from bayes_ladder.spec.algebra import content, fold
from bayes_ladder.spec.nodes import key_name


class Columns:
    """One frame's `pm.Data`, each made when it is first used. `dim` names the frame's rows."""

    def __init__(self, model: Any, layout: Layout, frame: Frame, dim: str, prefix: str) -> None:
        self.model, self.layout, self.frame = model, layout, frame
        self.dim, self.prefix = dim, prefix
        self._made: dict[Any, Any] = {}

    def _data(self, key: Any, wanted: str, values: np.ndarray) -> Any:
        if key not in self._made:
            name = self.layout.spare_name(legal_name(wanted))
            while name in self.model.named_vars:
                name += "_"
            self._made[key] = pm.Data(name, np.array(values), dims=self.dim, model=self.model)
        return self._made[key]

    def index(self, by: By) -> Any:
        return self._data(by, f"{self.prefix}{key_name(by)}_index", self.frame.codes[by])

    def response(self, name: str, values: np.ndarray) -> Any:
        return self._data(name, f"{name}_observed", values)

    def __call__(self, expr: Expr) -> Any:
        return fold(expr, self._leaf, pt)

    def _leaf(self, expr: Expr) -> Any:
        if isinstance(expr, StandardColumn):
            weights = [row[expr.place] for row in expr.basis.mixing]
            return self(total(Const(w) * x for w, x in zip(weights, expr.basis.columns) if w))
        if isinstance(expr, Is) and expr.column in self.frame.table.labels:
            codes = category_codes(self.frame.table.labels[expr.column], expr, self.frame.table)
            name = f"{self.prefix}{expr.column}_category"
            data = self._data((expr.column, expr.levels), name, codes)
            return pt.eq(data, expr.levels.index(expr.level)).astype("float64")
        if isinstance(expr, Col | Is | Lookup) or (content(expr) and not expr.children):
            name = self.prefix + (expr.name if isinstance(expr, Col) else str(expr))
            return self._data(expr, f"{name}_data", self.frame.column(expr).astype(float))
        return None


class ColumnTensors(Tensors):
    def __init__(self, columns: Columns, variables: Mapping[Any, Any], own: By | None) -> None:
        super().__init__(columns.frame, variables, own)
        self.columns = columns

    def index(self, by: By) -> Any:
        return self.columns.index(by)

    def by_row(self, parts: np.ndarray) -> Any:
        if not parts.ndim:
            return self.columns(parts.item())
        stacked = pt.stack(pt.broadcast_arrays(*map(self.columns, parts.flat)), axis=-1)
        return stacked if parts.ndim == 1 else stacked.reshape((-1, *parts.shape))
