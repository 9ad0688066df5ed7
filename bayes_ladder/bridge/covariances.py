"""`pm.LKJCholeskyCov` as a vector of spreads and a correlation matrix, independent a priori."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_ladder.bridge.cells import Source, Unreadable
from bayes_ladder.bridge.graph import Graphs
from bayes_ladder.families.distributions import distribution
from bayes_ladder.internals.pytensor import ancestors, op_name
from bayes_ladder.spec.nodes import Hyper

MISUSED = (
    "is an LKJCholeskyCov that is not the covariance of one array of group effects, as in "
    "pm.MvNormal(chol=chol) or chol @ z for a standard normal z"
)


def is_covariance(rv: Any) -> bool:
    return op_name(rv.owner.op) == "_LKJCholeskyCovRV"


class Covariance:
    """Its functions are known by their values at one arbitrary factor, however they are spelt."""

    def __init__(self, model: Any, rv: Any, graphs: Graphs) -> None:
        self.model, self.rv = model, rv
        size, eta, self.spread_prior = rv.owner.inputs[1:]
        if rv.ndim != 1 or not graphs.is_known(eta):
            raise Unreadable("is an LKJCholeskyCov with a random eta, or several of them")
        self.size = int(graphs.value(size))
        self.spreads = Source(f"{rv.name}_stds", (self.size,), is_positive=True)
        prior = distribution("LKJCorr", eta=float(graphs.value(eta)))
        self.correlation = Hyper(f"{rv.name}_corr", prior)
        self.lower = np.tril(np.random.default_rng(0).uniform(1, 2, (self.size, self.size)))

    def _at(self, lower: np.ndarray, tensor: Any) -> np.ndarray:
        graphs = Graphs(set(), lambda _: None)
        graphs.assume(self.rv, lower[np.tril_indices(self.size)])
        return np.asarray(graphs.value(tensor))

    def value(self, tensor: Any) -> np.ndarray | None:
        """At the factor `lower`; None unless that is all that is random in the tensor."""
        spreads = self.model.named_vars.get(self.spreads.name)
        used = ancestors([tensor], [] if spreads is None else [spreads])
        if spreads in used or used & set(self.model.basic_RVs) != {self.rv}:
            return None
        return self._at(self.lower, tensor)

    def is_constant(self, tensor: Any) -> bool:
        """As a mean is that PyMC has broadcast against the covariance."""
        return np.array_equal(self._at(self.lower, tensor), self._at(self.lower**2, tensor))

    def equals(self, tensor: Any, matrix: np.ndarray) -> bool:
        value = self.value(tensor)
        if value is None or value.shape[-2:] != matrix.shape or value.size != matrix.size:
            return False
        return np.allclose(value, matrix, 1e-12, 1e-12)

    def tensors(self) -> tuple[Any, Any]:
        """The spreads and the correlation matrix, as graphs of the model."""
        lower = pm.math.expand_packed_triangular(self.size, self.rv)
        spreads = pt.sqrt((lower**2).sum(axis=1))
        unit = lower / spreads[:, None]
        return spreads.copy(self.spreads.name), (unit @ unit.T).copy(self.correlation.name)
