"""A route's log marginal as a PyTensor operation, so that PyMC sees the very same function."""

import weakref
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from bayes_ladder.routes.route import Route


class LogMarginal(Op):
    """η ↦ (log p(D | η), its gradient).

    PyMC's rewriters remember every operation that they meet, and a route holds a whole table. So
    the graph's nodes keep the route alive, and the operation does not.
    """

    def __init__(self, route: Route) -> None:
        self._route, self._name = weakref.ref(route), route.name

    def __reduce__(self) -> tuple[Any, ...]:
        return LogMarginal, (self._route(),)

    def make_node(self, eta: Any) -> Any:
        eta = pt.as_tensor(eta)
        node = Apply(self, [eta], [pt.dscalar(), eta.type()])
        node.tag.route = self._route()
        return node

    def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        value, gradient = node.tag.route.evaluate(np.array(inputs[0]))
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient.copy()

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0], "a route has first derivatives only")]
        return [cotangents[0] * outputs[1]]

    def __str__(self) -> str:
        return f"LogMarginal{{{self._name}}}"
