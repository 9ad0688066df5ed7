"""Stair 5 without an exact route: nutpie compiles and samples the emitted joint model."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor

from bayes_ladder.inference.diagnostics import MOST_DIVERGENT
from bayes_ladder.inference.sampler import (
    Stats,
    cautions,
    diagnosed_solution,
    refuse_too_many,
    run_nuts,
    with_smaller_steps,
)
from bayes_ladder.inference.solution import Options, Solution
from bayes_ladder.internals.nutpie import data_names, started_unlabelled
from bayes_ladder.internals.pymc import initial_point_fn
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.progress import progress
from bayes_ladder.stairs.emitted import Emitted

# Compiled models whose data can be replaced, by their structure.
_reusable: OrderedDict[Any, Any] = OrderedDict()
_MOST_KEPT = 16


def sample_joint(emitted: Emitted, starts: np.ndarray, options: Options) -> Solution:
    """`starts` are plausible vectors, the first central."""
    layout = emitted.bound.layout
    refuse_too_many(
        options.chains * options.draws, layout.size, "Ask for fewer draws, or use stair 4."
    )
    names = [layout.spare_name("vector")]
    with progress("Compiling"), GRAPH_LOCK:
        compiled = started_unlabelled(_compiled(emitted, names[0]), _starting(emitted, starts))

    def run(accept: float) -> tuple[np.ndarray, Stats]:
        (vectors,), stats = run_nuts(compiled, options, options.tune or 500, accept, names)
        return vectors, stats

    draws, stats = with_smaller_steps(run, options, MOST_DIVERGENT / 5)
    return diagnosed_solution(
        "none", draws.mean(axis=(0, 1)), draws, draws, layout.n_eta, stats, cautions(emitted.bound)
    )


def _compiled(emitted: Emitted, name: str) -> Any:
    model = emitted.model
    if name not in model.named_vars:
        pm.Deterministic(name, emitted.vector(), model=model)

    def compile_model() -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            return nutpie.compile_pymc_model(model, var_names=[name])

    if emitted.data is None:
        return compile_model()
    hidden = [graph for recipe in emitted.recipes.values() for graph in recipe.graphs.values()]
    graph = pytensor.dprint([*model.named_vars.values(), *hidden], file="str")
    graph = graph.partition("Inner graphs")[0]  # these repeat the draws, under labels that vary
    sizes = [len(labels) for labels in model.coords.values()] + [
        x.shape for x in emitted.data.values()
    ]
    key = (emitted.bound.declared, graph, tuple(sizes))
    compiled = _reusable[key] = _reusable.pop(key, None) or compile_model()
    while len(_reusable) > _MOST_KEPT:
        _reusable.popitem(last=False)
    used = data_names(compiled)
    return compiled.with_data(**{name: x for name, x in emitted.data.items() if name in used})


def _starting(emitted: Emitted, starts: np.ndarray) -> Callable[[int], np.ndarray]:
    """Start near the pilot's values, scattered in their own units, or else from the priors."""
    model, known = emitted.model, emitted.values(starts[0])
    initial: dict[Any, Any] = {
        rv: "prior"
        for rv in model.free_RVs
        if not emitted.is_flat(rv) and (rv.ndim or len(starts) == 1)
    }
    initial |= known
    sizes = {rv: _scatter(emitted, name, starts) for name, rv in emitted.free.items()}
    scatter = [sizes.get(rv, 0.5) if rv in known else 0.0 for rv in model.free_RVs]
    first = initial_point_fn(model=model, overrides=initial, return_transformed=True)

    def start(seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        with GRAPH_LOCK:
            parts = [np.ravel(value) for value in first(seed).values()]
        return np.concatenate(
            [x + size * rng.uniform(-1, 1, len(x)) for x, size in zip(parts, scatter)]
        )

    return start


def _scatter(emitted: Emitted, name: str, starts: np.ndarray) -> Any:
    """How far from the pilot's centre a chain may start, in the sampler's coordinates."""
    bound = emitted.bound
    if bound.centring and bound.centring[0].name == name:
        return 0.0  # the sampler moves it at the covariates' means, where its spread is unknown
    spread = 2 * starts[:, bound.layout.spans[name]].std(axis=0)
    is_known = len(starts) > 1 and np.isfinite(spread).all()
    return spread if is_known and bound.spec.supports[name] == REAL else 0.5
