"""Each row's log likelihood and each variable's log prior, for many vectors at once."""

from typing import Any

import numpy as np

from bayes_ladder.density.covariances import root_wisharts
from bayes_ladder.density.hyper_prior import lkj_terms
from bayes_ladder.density.linked import ends_of, entry_density, entry_frame
from bayes_ladder.density.row_densities import Form, Slot, density_of
from bayes_ladder.expressions.tree import Const, Expr, Matrix, is_op
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable


def log_likelihoods(bound: Bound, place: int, vectors: np.ndarray, frame: Frame) -> np.ndarray:
    """One `Observed`'s log density by (vector, row), with every constant."""
    item = bound.spec.observed[place]
    like = bound.likelihoods[place] or item.likelihood
    return _log_density(like, frame.column(item.response), Values(bound, vectors, frame))


def has_own_prior(variable: Variable) -> bool:
    """A block's default prior is one density, which goes by the name of its correlation."""
    return variable.prior.family.is_correlation or not variable.prior.family.is_joint


def log_priors(bound: Bound, variable: Variable, vectors: np.ndarray) -> np.ndarray:
    """A variable's log density given those before it, with the vectors on the first axis.

    It has the variable's shape, except that a correlation matrix, linked levels and a prior that
    passes arrays through `apply` have one number. Over all variables with their own priors,
    these add up to the log prior of standard coordinates, with correlations as partial ones.
    """
    layout, parts = bound.layout, bound.layout.elements(variable)
    if variable.name in layout.matrices:
        return _of_correlations(bound, variable, vectors)
    if layout.is_linked(parts[0]):
        return np.sum([_of_linked(bound, part, vectors) for part in parts], axis=0)
    if parts[0] not in bound.chained_priors:
        return _of_whole(bound, variable, vectors)
    by = parts[0].by
    values = Values(bound, vectors, bound.level_frame(by))
    scalars = [_of_scalar(bound.chained_priors[part], part, values) for part in parts]
    levels = (layout.levels(by),) if by else ()
    return np.stack(scalars, axis=-1).reshape(len(vectors), *levels, *variable.lengths)


def _log_density(used: Distribution, value: np.ndarray, values: Values) -> np.ndarray:
    """PyMC's own, by (vector, row)."""
    args: list[Any] = []

    def slot(expr: Expr) -> Expr:
        if isinstance(expr, Const):
            return expr
        # A link stays inside the density, which then keeps its digits in the far tails.
        if isinstance(expr, Matrix) or is_op(expr, "invlogit"):
            return expr.with_children(tuple(map(slot, expr.children)))
        args.append(values(expr))
        return Slot(len(args) - 1)

    form = Form(used.map(slot), Slot(len(args)), None, 0, 0, len(args) + 1)
    with np.errstate(all="ignore"):
        found = density_of(form).evaluate(0, [*args, value])[0]
    return np.broadcast_to(found, (len(values.vectors), values.frame.size))


def _of_scalar(prior: Distribution, part: Element, values: Values) -> np.ndarray:
    value = values.full(part)
    return _log_density(prior, value, values) if prior.family.proper else np.zeros(value.shape)


def _of_correlations(bound: Bound, variable: Variable, vectors: np.ndarray) -> np.ndarray:
    layout, name = bound.layout, variable.name
    if variable.prior.family.is_joint:
        return root_wisharts(bound, True)[name].many(vectors)
    exponents, constant = lkj_terms(variable.prior, len(layout.matrices[name].members), True)
    return constant + np.log1p(-(vectors[:, layout.spans[name]] ** 2)) @ exponents


def _of_linked(bound: Bound, part: Element, vectors: np.ndarray) -> np.ndarray:
    precision, prior = bound.layout.latents[part].precision, bound.priors[part].usual
    assert precision is not None
    centred, levels = vectors.copy(), Values(bound, vectors, bound.level_frame(part.by))
    centred[:, bound.layout.positions(part)] -= levels(prior["mu"])
    entries = entry_frame(precision)
    entries.codes[part.by] = entries.codes[ends_of(part)[0].at]
    density = entry_density(part, precision, prior["sigma"])
    return Values(bound, centred, entries).full(density).sum(axis=1)


def _of_whole(bound: Bound, variable: Variable, vectors: np.ndarray) -> np.ndarray:
    import pytensor
    import pytensor.tensor as pt

    from bayes_ladder.model.tensors import QUICK, Tensors, log_density, unpack

    by, vector = getattr(variable, "by", ()), pt.dvector()
    with GRAPH_LOCK:
        build = Tensors(bound.level_frame(by), unpack(bound.layout, vector), by)
        density = log_density(
            variable.prior, build(variable), lambda expr: build(expr, len(variable.shape))
        )
        function = pytensor.function([vector], density.sum(), **QUICK)
    return np.array([function(each) for each in vectors])
