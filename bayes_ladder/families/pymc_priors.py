"""Read a prior that was written with PyMC, such as `pm.Normal.dist(0, 1)`."""

from typing import Any

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Const, Expr, as_expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.libraries import np, pm, pt
from bayes_ladder.families.pymc_ops import reading_of

_OURS = "Write it with this package's distributions, such as bl.Normal(mu=..., sigma=...)."
_ARITHMETIC = {"mul": "multiply", "div": "divide"}


def is_pymc(prior: Any) -> bool:
    """Told without importing PyMC."""
    return any(kind.__module__.startswith("pytensor.") for kind in type(prior).__mro__)


def read_prior(rv: Any, name: str, lengths: tuple[int, ...]) -> Distribution:
    """The prior of the variable `name`, which has the shape `lengths` in each group."""
    subject = f"The prior of {name!r}"
    found = reading_of(rv) if getattr(rv, "owner", None) else None
    if found is None:
        raise SpecError(f"{subject} is not a PyMC distribution that can be read. {_OURS}")
    if rv.name is not None:
        raise SpecError(
            f"{subject} is the variable {rv.name!r} of a PyMC model. Use .dist() for a prior, or "
            "bl.from_pymc for a whole model."
        )
    read, graphs = found
    values = [_constant(graph, subject) for graph in graphs]
    shape = tuple(_value(rv.shape).tolist())
    if shape not in ((), lengths):
        raise SpecError(
            f"{subject} has the shape {shape}. Give the variable shape={shape}, or for a value in "
            "each group give it `by` and leave the prior's shape out."
        )
    prior = read(*(_as_constant(value, shape) for value in values))
    prior = prior.map(lambda arg: as_expr(_numbers(arg)))
    if not _has_same_density(prior, rv, shape):
        raise SpecError(f"{subject} has a setting that bl.{prior.name} does not have. {_OURS}")
    return prior


def _value(graph: Any) -> Any:
    return np.asarray(graph.eval(mode="FAST_COMPILE"))


def _constant(graph: Any, subject: str) -> Any:
    """A random parameter has a generator among its inputs, and `pm.Data` can change later."""
    from pytensor.graph.basic import Constant
    from pytensor.graph.traversal import graph_inputs

    if not all(isinstance(leaf, Constant) for leaf in graph_inputs([graph])):
        raise SpecError(
            f"{subject} is a PyMC distribution whose parameters are not all numbers. {_OURS} "
            "Those take a Hyper or a Param as a parameter."
        )
    return _value(graph).astype(float)


def _as_constant(value: Any, shape: tuple[int, ...]) -> Expr:
    is_one = (value == value.flat[0]).all()
    return as_expr(value.flat[0] if is_one else np.broadcast_to(value, shape))


def _numbers(expr: Any) -> Any:
    """The value of the arithmetic by which one form of constant parameters gives another."""
    if isinstance(expr, Const):
        return np.asarray(expr.value)
    return getattr(np, _ARITHMETIC[expr.name])(*map(_numbers, expr.args))


def _has_same_density(prior: Distribution, rv: Any, shape: tuple[int, ...]) -> bool:
    """PyMC's operations hold parameters in forms of their own, which a release may change."""
    steps = np.array([0.2, 0.5, 0.9]).reshape(-1, *(1,) * len(shape)) + np.zeros(shape)
    points = pm.draw(rv, 3, random_seed=0, mode="FAST_COMPILE") if prior.family.proper else steps
    x = pt.as_tensor(points)

    def build(expr: Expr) -> Any:
        return pt.as_tensor(_numbers(expr))

    ours, theirs = _value(prior.family.log_density(prior, x, build)), _value(pm.logp(rv, x))
    return bool(np.allclose(ours, theirs, rtol=1e-5, atol=1e-5))  # PyMC may keep single precision
