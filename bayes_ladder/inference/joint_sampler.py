"""Stair 5 without an exact route: nutpie compiles and samples the emitted joint model."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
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
from bayes_ladder.internals.pymc import initial_point_fn, is_flat
from bayes_ladder.numerics.programs import GRAPH_LOCK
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
    names = [emitted.tensors[name].name for name in layout.spans]
    with progress("Compiling"), GRAPH_LOCK:
        compiled = started_unlabelled(_compiled(emitted, names), _starting(emitted, starts))

    def run(accept: float) -> tuple[np.ndarray, Stats]:
        values, stats = run_nuts(compiled, options, options.tune or 500, accept, names)
        return np.concatenate(values, axis=-1), stats

    draws, stats = with_smaller_steps(run, options, MOST_DIVERGENT / 5)
    return diagnosed_solution(
        "none", draws.mean(axis=(0, 1)), draws, draws, layout.n_eta, stats, cautions(emitted.bound)
    )


def _compiled(emitted: Emitted, names: list[str]) -> Any:
    model = emitted.model

    def compile_model() -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            return nutpie.compile_pymc_model(model, var_names=names)

    if emitted.data is None:
        return compile_model()
    graph = pytensor.dprint(model.basic_RVs + model.potentials + model.deterministics, file="str")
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
    bound, model = emitted.bound, emitted.model
    layout, owners = bound.layout, {rv: name for name, rv in emitted.free.items()}
    initial: dict[Any, Any] = {}
    scatter: list[Any] = []
    for rv in model.free_RVs:
        name = owners.get(rv)
        values = starts[:, layout.spans[name]] if name else np.full((1, 1), np.nan)
        if name and np.isfinite(values).all():
            initial[rv] = layout.held(name, starts[0])
            is_free = model.rvs_to_transforms.get(rv) is None
            scatter.append(2 * values.std(axis=0) if is_free and len(values) > 1 else 0.5)
            continue
        if not is_flat(rv) and (rv.ndim or len(starts) == 1):
            initial[rv] = "prior"
        scatter.append(0.0)
    if bound.centring and np.isfinite(starts[0]).all():
        intercept, means = bound.centring
        raw = model.named_vars.get(
            layout.spare_name(f"{emitted.name(bound.spec.variables[intercept.name])}_raw")
        )
        if raw is not None and raw.ndim == 0:
            shift = sum(mean * starts[0, layout.start(part)] for part, mean in means.items())
            initial[raw] = starts[0, layout.start(intercept)] + shift
    first = initial_point_fn(model=model, overrides=initial, return_transformed=True)

    def start(seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        with GRAPH_LOCK:
            parts = [np.ravel(value) for value in first(seed).values()]
        return np.concatenate(
            [x + size * rng.uniform(-1, 1, len(x)) for x, size in zip(parts, scatter)]
        )

    return start
