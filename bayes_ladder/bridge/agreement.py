"""Check that a spec and its table have the density of the model that they were read from."""

import math
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayes_ladder.bridge.cells import Source, Unreadable
from bayes_ladder.bridge.covariances import Covariance
from bayes_ladder.bridge.deterministics import Named
from bayes_ladder.bridge.groupings import Grouping, Groupings
from bayes_ladder.bridge.sites import Site, reading
from bayes_ladder.density.hyper_prior import lkj_terms
from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.internals.pymc import compile_graph, initial_point_fn, stabilised
from bayes_ladder.internals.pytensor import interpreted
from bayes_ladder.latents.correlated import partial_correlations
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values
from bayes_ladder.spec.algebra import fold, is_linear, scalars

POINTS = 4
# Points scatter around the model's initial point, as widely as leaves its density finite.
_SCATTERS = (0.5, 0.05, 0.005, 0.0005)
# PyTensor keeps some of a model's constants in single precision.
_TOLERANCE = 1e-6

Arrays = dict[str, np.ndarray]


def check_agreement(
    model: Any, sites: list[Site], named: list[Named], groupings: Groupings, bound: Bound
) -> None:
    """Variable by variable, so that a refusal can name the one that differs."""
    free = [site for site in sites if not site.is_observed]
    tensors = [site.tensor for site in free] + [item.tensor for item in named]
    matrices = [x.covariance.tensors()[1] for x in free if x.covariance and x.is_correlated]
    values, densities = _at_random_points(model, sites, tensors + matrices)
    kept = {x.name: _kept(x.source, groupings.found[x.source], groupings, bound) for x in free}
    kept |= {x.name: np.arange(x.basis.shape[1]) for x in free if x.basis is not None}
    vectors = np.empty((POINTS, bound.layout.size))
    for name, positions in kept.items():
        vectors[:, bound.layout.spans[name]] = values[name][:, positions]
    for name in (matrix.name for matrix in matrices):
        size = math.isqrt(values[name].shape[1])
        factors = np.linalg.cholesky(values[name].reshape(POINTS, size, size))
        vectors[:, bound.layout.spans[name]] = partial_correlations(factors)
    for site in sites:
        terms = kept.get(site.name, slice(None))
        if site.terms is not None:
            terms = np.unique(site.terms.ravel()[terms])
        theirs = densities[site.name][:, terms]
        gap = np.abs(_log_density(site, bound, vectors) - theirs.sum(axis=1))
        if not (gap <= _TOLERANCE * (1 + np.abs(theirs)).sum(axis=1)).all():
            with reading(site.name):
                raise Unreadable(f"has a log density {gap.max():.3g} away from that of its reading")
    for item in named:
        positions = _kept(item.source, item.grouping, groupings, bound)
        _check_derived(item, values[item.derived.name][:, positions], bound, vectors)


def _check_derived(item: Named, theirs: np.ndarray, bound: Bound, vectors: np.ndarray) -> None:
    values = Values(bound, vectors, bound.level_frame(item.grouping.by))
    inner = [n for axis, n in enumerate(item.source.shape) if axis not in item.grouping.axes]
    parts = np.broadcast_to(scalars(bound.layout.derived[item.derived.name].expression), inner)
    ours = np.stack([values.full(part) for part in parts.flat], axis=-1).reshape(POINTS, -1)
    if not np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE, equal_nan=True):
        with reading(item.derived.name):
            raise Unreadable("has other values than its reading")


def _at_random_points(model: Any, sites: list[Site], tensors: list[Any]) -> tuple[Arrays, Arrays]:
    """The tensors' values and the sites' log densities by PyMC, flat, with a row for each point."""
    outputs = model.replace_rvs_by_values(tensors)
    outputs += stabilised(model.logp([site.rv for site in sites], jacobian=False, sum=False))
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        start = initial_point_fn(model)(0)
        function = compile_graph(model.value_vars, outputs, on_unused_input="ignore")
    rng = np.random.default_rng(0)
    for scatter in _SCATTERS:
        points = [
            [_scattered(start[x.name], scatter, rng) for x in model.value_vars]
            for _ in range(POINTS)
        ]
        with np.errstate(all="ignore"):
            found = [np.reshape(x, (POINTS, -1)) for x in zip(*(function(*at) for at in points))]
        densities = {site.name: x for site, x in zip(sites, found[len(tensors) :])}
        impossible = [name for name, x in densities.items() if not np.isfinite(x).all()]
        if not impossible:
            return {tensor.name: x for tensor, x in zip(tensors, found)}, densities
    raise SpecError(
        f"from_pymc cannot check {impossible[0]!r}: its log density is not finite around the "
        "model's initial point. See model.debug(), and set `initval`."
    )


def _scattered(value: np.ndarray, scatter: float, rng: np.random.Generator) -> np.ndarray:
    if value.dtype.kind != "f":
        return value
    return np.asarray(value + rng.normal(0, scatter, value.shape), value.dtype)


def _kept(source: Source, grouping: Grouping, groupings: Groupings, bound: Bound) -> np.ndarray:
    """The model's flat position of each value in the spec, which has no group without rows."""
    positions = grouping.groups_first(source.shape)
    if not grouping.axes:
        return positions.ravel()
    levels = bound.layout.groupings[grouping.by].levels
    axes = [groupings.columns.axis(source, axis) for axis in grouping.axes]
    index = [axis.labels.get_indexer(levels.get_level_values(k)) for k, axis in enumerate(axes)]
    return positions[tuple(index)].ravel()


def _log_density(site: Site, bound: Bound, vectors: np.ndarray) -> np.ndarray:
    """By the scalar forms that the routes use, and of `site.rv` where that is a standard score."""
    if site.is_observed:
        item = next(x for x in bound.observations if x.observed.name == site.name)
        assert item.likelihood is not None
        values = Values(bound, vectors, item.frame)
        terms = [stabilised(_term(item.likelihood, item.observed.response, values))]
    else:
        parts = bound.layout.elements(bound.spec.variables[site.name])
        values = Values(bound, vectors, bound.level_frame(parts[0].by))
        terms = [_term(bound.priors[part], part, values) for part in parts]
        if site.covariance and site.is_correlated:
            terms = [pt.as_tensor(_correlated(site, site.covariance, bound, vectors, values))]
        elif site.covariance:
            terms += [pt.as_tensor(_of_factor(site.covariance, bound, vectors)[:, None])]
        elif site.tensor is not site.rv and site.basis is None:
            terms += [pt.log(values.full(bound.priors[part].usual["sigma"])) for part in parts]
    with np.errstate(all="ignore"):
        return np.sum([term.sum(axis=1) for term in interpreted([], terms)()], axis=0)


def _correlated(
    site: Site, covariance: Covariance, bound: Bound, vectors: np.ndarray, values: Values
) -> np.ndarray:
    """The log density of each group's effects, or of the standard scores that make them."""
    parts = bound.layout.elements(bound.spec.variables[site.name])
    effects, means, spreads = (
        np.stack([values.full(x) for x in exprs], axis=1)
        for exprs in (parts, *zip(*(bound.priors[part].args for part in parts)))
    )
    factor = np.linalg.cholesky(bound.layout.array(covariance.correlation.name, vectors))
    terms = -(np.linalg.solve(factor, (effects - means) / spreads) ** 2 + np.log(2 * np.pi)) / 2
    if site.tensor is site.rv:
        terms -= np.log(spreads * np.diagonal(factor, axis1=1, axis2=2)[..., None])
    return terms.sum(axis=1)


def _of_factor(covariance: Covariance, bound: Bound, vectors: np.ndarray) -> np.ndarray:
    """What turns the spreads' log density into the Cholesky factor's: the LKJ and a Jacobian."""
    name, place = covariance.correlation.name, np.arange(covariance.size)
    exponents, constant = lkj_terms(covariance.correlation.prior, covariance.size, False)
    lkj = (exponents * np.log1p(-(bound.layout.held(name, vectors) ** 2))).sum(axis=1) + constant
    diagonal = np.diagonal(np.linalg.cholesky(bound.layout.array(name, vectors)), axis1=1, axis2=2)
    spreads = bound.layout.array(str(covariance.spreads.name), vectors)
    return lkj + np.log(diagonal) @ (covariance.size - place) - np.log(spreads) @ place


def _term(used: Distribution, value: Expr, values: Values) -> Any:
    """Links stay in the graph, where PyMC's rewrites keep a saturated probability accurate."""

    def predictor(expr: Expr) -> Any:
        return pytensor.shared(np.array(values.full(expr), float)) if is_linear(expr) else None

    def build(expr: Expr) -> Any:
        return fold(expr, predictor, pt)

    return used.family.log_density(used, build(value), build)
