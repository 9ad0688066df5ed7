"""Run `pm.find_MAP` on an emitted model, from and to the flat vector of its variables."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter, node_rewriter

from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.stairs.emitted import Emitted

_MOST_OPERANDS = 30


@node_rewriter([pt.add, pt.mul])
def _in_halves(_: Any, node: Any) -> Any:
    """PyMC flattens sums and products, and PyTensor's Python mode refuses long ones."""
    if len(node.inputs) <= _MOST_OPERANDS:
        return None
    half = len(node.inputs) // 2
    return [node.op(node.op(*node.inputs[:half]), node.op(*node.inputs[half:]))]


# A graph that is run a few times repays neither compiling nor rewriting.
_AS_WRITTEN = Mode("py", None).register(
    (EquilibriumGraphRewriter([_in_halves], max_use_ratio=10), 1)
)


def find_map(
    emitted: Emitted, vector: np.ndarray, covariance: np.ndarray | None = None
) -> np.ndarray:
    """A few steps from a start that is already near the top.

    `covariance` is the inverse Hessian over the free variables' unconstrained values, in the
    layout's order. It gives PyMC's optimiser the scaling that it lacks.
    """
    layout = emitted.bound.layout
    if not emitted.free:
        return vector
    start = {variable.name: layout.held(name, vector) for name, variable in emitted.free.items()}
    search: dict[str, Any] = {"method": "L-BFGS-B", "maxiter": 1, "maxls": 2}
    if covariance is not None:
        search = {
            "method": "BFGS",
            "maxiter": 1,
            "hess_inv0": covariance,
            "gtol": 1e-12,
            "c1": 1e-8,
            "c2": 0.999,
        }
    # Its warnings are about stopping early, which is asked of it: the caller polishes and audits.
    with GRAPH_LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = pm.find_MAP(
            model=emitted.model, initvals=start, jitter=False, return_inferencedata=False,
            progressbar=False, compile_kwargs={"mode": _AS_WRITTEN}, **search,
        )  # fmt: skip
    result = vector.copy()
    for name, variable in emitted.free.items():
        result[layout.spans[name]] = np.ravel(found[variable.name])
    return result
