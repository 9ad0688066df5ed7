"""Correlation matrices and covariances as PyTensor graphs, and as variables with real priors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_ladder.density.covariances import RootWishart, pair_trace
from bayes_ladder.density.hyper_prior import lkj_terms
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.stairs.forms import Form


def correlation_factor(partials: Any, size: int) -> Any:
    if size == 2:  # the usual case, in a third of the operations
        rest = pt.sqrt((1 - partials) * (1 + partials))
        return pt.concatenate([np.array([1.0, 0.0]), partials, rest]).reshape((2, 2))
    matrix = pt.as_tensor(np.eye(size))[np.tril_indices(size, -1)].set(partials)
    slack = pt.log1p(-((matrix - np.eye(size)) ** 2))
    return matrix * pt.exp(pt.dot(slack, np.triu(np.full((size, size), 0.5), 1)))


def symmetric(correlations: Any, size: int) -> Any:
    """The matrix with a unit diagonal and these entries below it."""
    half = pt.as_tensor(np.eye(size) / 2)[np.tril_indices(size, -1)].set(correlations)
    return half + half.T


def correlation_matrix(partials: Any, size: int) -> Any:
    if size == 2:
        return symmetric(partials, size)
    factor = correlation_factor(partials, size)
    return symmetric(pt.dot(factor, factor.T)[np.tril_indices(size, -1)], size)


def partial_correlations(covariance: Any, size: int) -> Any:
    """Each column holds the correlations that are left once the earlier effects are known."""
    found: dict[tuple[int, int], Any] = {}
    for column in range(size - 1):
        first, variances = covariance[1:, 0], pt.diagonal(covariance)
        correlations = first / pt.sqrt(variances[0] * variances[1:])
        found |= {(column + 1 + at, column): correlations[at] for at in range(size - column - 1)}
        covariance = covariance[1:, 1:] - first[:, None] * first / variances[0]
    return pt.stack([found[place] for place in sorted(found)])


def _logit(partials: Any) -> Any:
    return pt.log1p(partials) - pt.log1p(-partials)


def _from_logit(logits: Any) -> tuple[Any, Any]:
    """Partial correlations p, and log(1 − p²), which is log(2 ∂p/∂logit)."""
    return pt.tanh(logits / 2), np.log(4) - pt.softplus(logits) - pt.softplus(-logits)


def lkj_form(prior: Distribution, size: int) -> Form:
    """A matrix whose partial correlations are independent Betas on (−1, 1) (Lewandowski,
    Kurowicka and Joe, 2009). A sampler moves their logits."""
    exponents, constant = lkj_terms(prior, size, as_partials=False)
    of_partials = lkj_terms(prior, size, as_partials=True)[0]

    def log_density(matrix: Any) -> Any:
        return (exponents * pt.log1p(-(partial_correlations(matrix, size) ** 2))).sum() + constant

    def backward(logits: Any) -> tuple[Any, Any]:
        partials, slack = _from_logit(logits)
        jacobian = ((of_partials - exponents + 1) * slack - np.log(2)).sum()
        return correlation_matrix(partials, size), jacobian

    return Form(
        draw=correlation_matrix(2 * pm.Beta.dist(of_partials + 1, of_partials + 1) - 1, size),
        start=pt.as_tensor(np.eye(size)),
        log_density=log_density,
        forward=lambda matrix: _logit(partial_correlations(matrix, size)),
        backward=backward,
    )


def root_wishart_density(
    prior: RootWishart, spreads: Any, partials: Any, constant: Callable[[Any], Any]
) -> Any:
    scaled = constant(np.diag(prior.units)) * spreads
    if prior.size == 2:
        s = pt.stack([pair_trace(scaled[0], scaled[1], pt.sqrt(1 - partials[0] ** 2)), 0.0])
    else:
        root = scaled[:, None] * correlation_factor(partials, prior.size)
        s = pt.linalg.svd(root, full_matrices=False, compute_uv=False)
    return prior.log_density(spreads, partials, s, pt, constant(prior.constant))


def root_wishart_form(prior: RootWishart, constant: Callable[[Any], Any]) -> Form:
    """A vector of a block's spreads and then its partial correlations."""
    size, rates = prior.size, constant(np.diag(prior.units))
    noise = pm.Normal.dist(shape=(size, size + 3))
    root = pt.dot(noise, noise.T) / (2 * prior.rate) / rates[:, None]
    covariance = pt.dot(root, root.T)

    def backward(x: Any) -> tuple[Any, Any]:
        partials, slack = _from_logit(x[size:])
        value = pt.concatenate([pt.exp(x[:size]), partials])
        return value, x[:size].sum() + (slack - np.log(2)).sum()

    return Form(
        draw=pt.concatenate(
            [pt.sqrt(pt.diagonal(covariance)), partial_correlations(covariance, size)]
        ),
        start=pt.concatenate([2 / rates, np.zeros(len(prior.exponents))]),
        log_density=lambda x: root_wishart_density(prior, x[:size], x[size:], constant),
        forward=lambda x: pt.concatenate([pt.log(x[:size]), _logit(x[size:])]),
        backward=backward,
    )
