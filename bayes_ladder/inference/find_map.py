"""Run `pm.find_MAP` to convergence on an emitted model, and hold it to what the search found.

The method is SciPy's truncated Newton (TNC), the only one that takes a scale for each coordinate,
holds single elements of a variable, and needs no dense matrix. At the top it stops at once.
"""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter, node_rewriter
from pytensor.graph.traversal import ancestors
from scipy.optimize import Bounds

from bayes_ladder.errors import FitError
from bayes_ladder.inference.edges import space_of
from bayes_ladder.inference.summit import Summit
from bayes_ladder.internals.pymc import initial_point_fn
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.stairs.emitted import Emitted

# In standard errors: the gradient at which find_MAP has converged, and how far its answer may lie
# from the search's. That distance costs `_SAME_HEIGHT` in log density.
_LEVEL, _SAME_PLACE = 1e-5, 0.01
_SAME_HEIGHT = _SAME_PLACE**2 / 2
_MOST_EVALUATIONS = 500
_EPSILON = float(np.finfo(float).eps)
_MOST_OPERANDS = 30


@node_rewriter([pt.add, pt.mul])
def _in_halves(_: Any, node: Any) -> Any:
    """PyMC flattens sums and products, and PyTensor's Python mode refuses long ones."""
    if len(node.inputs) <= _MOST_OPERANDS:
        return None
    half = len(node.inputs) // 2
    return [node.op(node.op(*node.inputs[:half]), node.op(*node.inputs[half:]))]


def _as_written() -> Mode:
    """A graph that is run a few times repays neither compiling nor rewriting.

    It is made afresh because a rewriter remembers each operation, and ours hold a whole table.
    """
    return Mode("py", None).register((EquilibriumGraphRewriter([_in_halves], max_use_ratio=10), 1))


def find_map(emitted: Emitted, summit: Summit) -> np.ndarray:
    """The emitted model's maximum, which is `summit.vector` itself if PyMC stays there.

    Raises `FitError` unless the model and the search agree on its place and on its height.
    """
    if not emitted.free:
        return summit.vector
    # PyMC warns of its changing defaults, and of a failure that is read from the result below.
    with GRAPH_LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        point, result = _run(emitted, summit)
        vector = _estimate(emitted, summit, point)
        cause = _disagreement(emitted, summit, vector, point, -float(result.fun))
    if cause := cause or _failure(result, summit):
        raise _refusal(cause)
    return vector


def _refusal(cause: str) -> FitError:
    return FitError(
        f"The emitted PyMC model does not confirm the search: {cause}. One of them is wrong or has "
        "lost its digits. Rescale extreme data; through_pymc=False gives the search's answer "
        "unconfirmed."
    )


def _run(emitted: Emitted, summit: Summit) -> tuple[dict[str, np.ndarray], Any]:
    layout, model = emitted.bound.layout, emitted.model
    start = {rv.name: layout.held(name, summit.vector) for name, rv in emitted.free.items()}
    scale = _unconstrained_scale(emitted, summit)
    try:
        return pm.find_MAP(
            model=model, method="TNC", initvals=start, jitter=False, progressbar=False,
            return_inferencedata=False, return_raw=True, compile_kwargs={"mode": _as_written()},
            bounds=_holding(model, start, scale == 0),
            scale=scale[scale > 0],  # SciPy drops what is held before TNC sees it
            gtol=max(_LEVEL, 2 * summit.slope, _grain(summit)), xtol=_LEVEL / 10, ftol=0.0,
            accuracy=1e-4,  # the step of its differences, here in standard errors
            maxfun=_MOST_EVALUATIONS,
        )  # fmt: skip
    except pm.exceptions.SamplingError as error:
        raise _refusal("its log density is not finite at the search's maximum") from error


def _unconstrained_scale(emitted: Emitted, summit: Summit) -> np.ndarray:
    """The scale of PyMC's logs and logits, in its order."""
    names = {rv: name for name, rv in emitted.free.items()}
    scales = []
    for name in (names[rv] for rv in emitted.model.free_RVs):
        span, space = emitted.bound.layout.spans[name], space_of(emitted.bound, name)
        slopes = space.expand(space.free(summit.vector[span, None]))[1][:, 0]
        scales.append(summit.scale[span] / np.abs(slopes))
    return np.concatenate(scales)


def _holding(model: Any, start: dict[str, Any], held: np.ndarray) -> Any:
    """Bounds that meet, because `vars=` holds only whole variables."""
    if not held.any():
        return None
    point = initial_point_fn(model, overrides=start, jitter_rvs=set())(0)
    x = np.concatenate([np.ravel(point[value.name]) for value in model.value_vars])
    return Bounds(np.where(held, x, -np.inf), np.where(held, x, np.inf))


def _grain(summit: Summit) -> float:
    """How finely doubles can place the maximum, in standard errors."""
    free = summit.scale > 0
    return 4 * _EPSILON * float(np.linalg.norm(summit.vector[free] / summit.scale[free]))


def _estimate(emitted: Emitted, summit: Summit, point: dict[str, np.ndarray]) -> np.ndarray:
    """What was held, or only passed through a transform and back, keeps its exact value."""
    found = summit.vector.copy()
    for name, rv in emitted.free.items():
        found[emitted.bound.layout.spans[name]] = np.ravel(point[rv.name])
    rounding = 1e-10 * summit.scale + 4 * _EPSILON * np.abs(found)
    moved = (summit.scale > 0) & ~(np.abs(found - summit.vector) <= rounding)
    return np.where(moved, found, summit.vector) if moved.any() else summit.vector


def _failure(result: Any, summit: Summit) -> str | None:
    """A line search that finds nothing higher has met rounding or a kink, and is no failure."""
    slopes = np.asarray(result.get("jac", ()), float)
    is_finite = np.isfinite(slopes).sum() >= np.count_nonzero(summit.scale)
    if not (np.isfinite(result.fun) and is_finite):
        return f"pm.find_MAP met a density or gradient that is not finite ({result.message})"
    if result.nfev >= _MOST_EVALUATIONS:
        return f"pm.find_MAP did not converge in {_MOST_EVALUATIONS} evaluations"
    return None


def _disagreement(
    emitted: Emitted, summit: Summit, vector: np.ndarray, point: dict[str, Any], height: float
) -> str | None:
    """Distance is measured by the objective's fall, so a step along a ridge is none."""
    stayed = vector is summit.vector
    fall = 0.0 if stayed else abs(summit.objective(summit.vector) - summit.objective(vector))
    gap = height - summit.height if np.isfinite([summit.height, height]).all() else 0.0
    allowed = _SAME_HEIGHT + 1e-12 * abs(np.nan_to_num(summit.height, posinf=0.0)) + _grain(summit)
    if not (fall <= allowed and abs(gap) <= allowed):
        allowed += _cancellation(emitted, point)
    if not fall <= allowed:
        return (
            f"pm.find_MAP went about {np.sqrt(2 * fall):.2g} standard errors from the search's "
            f"maximum, furthest in {_furthest(emitted, summit, vector)!r}"
        )
    if abs(gap) > allowed:
        return f"its log density at the maximum differs by {gap:.3g} from {summit.height:.8g}"
    return None


def _furthest(emitted: Emitted, summit: Summit, vector: np.ndarray) -> str:
    steps = np.abs(vector - summit.vector) / np.where(summit.scale > 0, summit.scale, np.inf)
    return max(emitted.free, key=lambda name: steps[emitted.bound.layout.spans[name]].max())


def _cancellation(emitted: Emitted, point: dict[str, Any]) -> float:
    """What PyMC's densities lose by subtracting the log-gammas of huge counts or shapes."""
    model = emitted.model
    terms = [
        pt.abs(variable).mean()
        for variable in ancestors([model.logp(jacobian=False)])
        if variable.owner and variable.owner.op == pt.gammaln
    ]
    if not terms:
        return 0.0
    sizes = model.compile_fn(
        terms, inputs=model.value_vars, on_unused_input="ignore", mode=_as_written()
    )({value.name: point[value.name] for value in model.value_vars})
    frames = emitted.bound.frames
    rows = sum(frame.size if frame.frequency is None else frame.frequency.sum() for frame in frames)
    return 2 * _EPSILON * float(rows * np.nan_to_num(sizes, posinf=0.0).sum())
