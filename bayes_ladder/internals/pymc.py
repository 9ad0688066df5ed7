"""PyMC's initial points, its rewrites of log densities, and the state of its ADVI."""

from collections.abc import Callable
from typing import Any

import numpy as np


def is_flat(rv: Any) -> bool:
    """Whether a variable is `pm.Flat` or `pm.HalfFlat`, from which nothing can be drawn."""
    return type(rv.owner.op).__name__ in ("FlatRV", "HalfFlatRV")


def initial_point_fn(model: Any, **settings: Any) -> Callable[[Any], dict[str, np.ndarray]]:
    """From a seed to a start for each free variable, in the model's order."""
    from pymc.initial_point import make_initial_point_fn

    return make_initial_point_fn(model=model, **settings)


def stabilised(density: Any) -> Any:
    """A log density rewritten as PyMC rewrites it before it takes a gradient."""
    from pymc.pytensorf import rewrite_pregrad

    return rewrite_pregrad(density)


def impossible_as_minus_infinity() -> Any:
    """The rewrite by which a failed check on parameters gives −∞ rather than raising."""
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pytensor.graph.rewriting.basic import in2out

    return in2out(local_check_parameter_to_ninf_switch)


def compile_graph(inputs: list[Any], outputs: list[Any], **settings: Any) -> Any:
    """`pytensor.function` with PyMC's own rewrites."""
    from pymc.pytensorf import compile as compile_with_rewrites

    return compile_with_rewrites(inputs, outputs, **settings)


def mean_field(approximation: Any) -> tuple[np.ndarray, np.ndarray]:
    """ADVI's current means, not copied, and its standard deviations, which are softplus(ρ)."""
    values = approximation.groups[0].params_dict
    mu, rho = (values[name].get_value(borrow=True) for name in ("mu", "rho"))
    return mu, np.logaddexp(0, rho)


def has_usual_transform(model: Any, rv: Any) -> bool:
    """Whether a free variable has its distribution's own transform, or none."""
    from pymc import LogitNormal
    from pymc.distributions.transforms import _default_transform, logodds
    from pytensor.graph.basic import equal_computations

    given, usual = model.rvs_to_transforms.get(rv), _default_transform(rv.owner.op, rv)
    if usual is None and rv.owner.op.name == LogitNormal.dist().owner.op.name:
        return given in (None, logodds)  # PyMC gives it none, so careful models add this
    if given is None or usual is None:
        return given is None
    value = rv.type()
    ours, theirs = ([way.backward(value, *rv.owner.inputs)] for way in (given, usual))
    return equal_computations(ours, theirs)
