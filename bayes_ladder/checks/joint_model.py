"""The emitted joint model's log density, asked for as any user of PyMC would ask."""

from typing import Any

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.inference.problem import Problem
from bayes_ladder.internals.pymc import impossible_as_minus_infinity, stabilised
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.stairs.record import BAYES


class JointModel:
    """Each method takes a whole vector in each row. PyMC gets them as `idata` would hold them."""

    def __init__(self, problem: Problem) -> None:
        from pymc.model.transform.conditioning import remove_value_transforms

        self.bound = bound = problem.bound
        #: About how many numbers one vector takes to evaluate.
        self.cost = bound.layout.size + sum(frame.size for frame in bound.frames)
        with GRAPH_LOCK:
            model = remove_value_transforms(_built(problem))
            self._names = [rv.name for rv in model.free_RVs]
            self._function = self._compiled(model)

    def _compiled(self, model: Any) -> Any:
        import pytensor
        import pytensor.tensor as pt
        from pytensor.graph.replace import vectorize_graph
        from pytensor.graph.rewriting.utils import rewrite_graph

        from bayes_ladder.model.tensors import QUICK

        params = {self.bound.layout.names[param.name] for param in self.bound.spec.params}
        factors = [
            model.observed_RVs + model.potentials,
            [rv for rv in model.free_RVs if rv.name in params],
            [rv for rv in model.free_RVs if rv.name not in params],
        ]
        terms = [stabilised(model.logp(x)) if x else pt.zeros(()) for x in factors]
        terms = rewrite_graph(terms, (), impossible_as_minus_infinity(), clone=False)
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        batches = {x: pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in values}
        outputs = rewrite_graph(vectorize_graph(terms, batches), (), _softplus_by_numpy())
        return pytensor.function([*batches.values()], outputs, on_unused_input="ignore", **QUICK)

    def _terms(self, vectors: np.ndarray) -> np.ndarray:
        """log p(D | θ, η), log p(θ | η) and log p(η), by (term, vector)."""
        from bayes_ladder.posterior.inference_data import posterior_dataset

        terms, step = np.empty((3, len(vectors))), max(1, budgets.BATCH_VALUES // 4 // self.cost)
        names = list(self.bound.layout.spans)
        for start in range(0, len(vectors), step):
            own = slice(start, start + step)
            named = posterior_dataset(self.bound, BAYES, vectors[None, own].copy(), names)
            found = self._function(*(named[name].to_numpy()[0] for name in self._names))
            terms[:, own] = np.broadcast_arrays(*found, terms[0, own])[:3]
        return terms

    def likelihood(self, vectors: np.ndarray) -> np.ndarray:
        return self._terms(vectors)[0]

    def given_eta(self, vectors: np.ndarray) -> np.ndarray:
        """log p(D, θ | η)."""
        return self._terms(vectors)[:2].sum(axis=0)

    def whole(self, vectors: np.ndarray) -> np.ndarray:
        """log p(D, θ, η)."""
        return self._terms(vectors).sum(axis=0)


def _built(problem: Problem) -> Any:
    """What `build` gives on stair 5. Made afresh, as the user may have changed `fit.model`."""
    from bayes_ladder.stairs.builders import emit
    from bayes_ladder.stairs.emitted import Emitted

    return emit(Emitted(problem.bound, None, True), BAYES, None, problem.pilot.centrings).model


def _softplus_by_numpy() -> Any:
    """Uncompiled, PyTensor's own softplus takes a Python call for each number."""
    import pytensor.tensor as pt
    from pytensor.graph.rewriting.basic import in2out, node_rewriter

    @node_rewriter([pt.softplus])
    def spelt_out(fgraph: Any, node: Any) -> list[Any]:
        (x,) = node.inputs
        return [pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x)))]

    return in2out(spelt_out)
