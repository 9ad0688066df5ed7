"""A route's log marginal as a PyTensor operation, so that PyMC sees the very same function."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from bayes_ladder.routes.route import Route


class LogMarginal(Op):
    """η ↦ (log p(D | η), its gradient)."""

    def __init__(self, route: Route) -> None:
        self.route = route

    def make_node(self, eta: Any) -> Any:
        eta = pt.as_tensor(eta)
        return Apply(self, [eta], [pt.dscalar(), eta.type()])

    def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        value, gradient = self.route.evaluate(np.array(inputs[0]))
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient.copy()

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0], "a route has first derivatives only")]
        return [cotangents[0] * outputs[1]]

    def __str__(self) -> str:
        return f"LogMarginal{{{self.route.name}}}"
