"""Where two ways to compute one density are compared, and how far rounding may part them."""

from collections.abc import Callable

import numpy as np

from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import typical
from bayes_ladder.numerics.space import Space
from bayes_ladder.posterior.fit import Fit

# A log density, for a whole vector in each row.
Height = Callable[[np.ndarray], np.ndarray]
#: A log or a logit beyond this is taken to be on its boundary.
EDGE = 16


def whole_space(bound: Bound) -> Space:
    spans = bound.layout.spans
    supports = np.array([bound.spec.supports[name] for name in spans], float).reshape(-1, 2)
    return Space(*np.repeat(supports, [span.stop - span.start for span in spans.values()], 0).T)


def interior(fit: Fit) -> np.ndarray:
    """The estimate, with ordinary values for those that are unknown or on a boundary."""
    space, layout = whole_space(fit.bound), fit.bound.layout
    usual = space.natural(np.zeros(layout.size))
    eta = typical(fit.bound, use_nominal=False)
    usual[: layout.n_eta] = np.where(np.isfinite(eta), eta, usual[: layout.n_eta])
    is_odd = ~np.isfinite(fit.vector)
    is_odd[list(fit.solution.limits)] = True
    if fit.status != "converged" or fit.step.maximises_theta:
        is_odd |= space.bounded & (np.abs(space.free(fit.vector)) > EDGE)
    return np.where(is_odd, usual, fit.vector)


def probe(fit: Fit) -> np.ndarray:
    """Near the estimate, but with θ scattered, so that no group can stand in for another."""
    space, layout = whole_space(fit.bound), fit.bound.layout
    x, rng = space.free(interior(fit)), np.random.default_rng(0)
    for part in layout.theta:
        own = layout.positions(part)
        spread = x[own].std()
        x[own] += rng.normal(size=len(own)) * (spread if spread > 1e-30 else 0.2) / 2
    return space.natural(x)


def with_rounding(bound: Bound, height: Height, vector: np.ndarray) -> tuple[float, float]:
    """The height at a vector, and a bound on its rounding, from moving the vector's last digits."""
    nudges = 1e-15 * np.random.default_rng(0).normal(size=(4, len(vector)))
    value, *nudged = height(np.vstack([vector, vector * (1 - np.abs(nudges))]))
    # The log Γ of a large count is far larger than the density that it is part of.
    counts = sum(
        np.abs(frame.column(item.response)).sum()
        for item, frame in zip(bound.spec.observed, bound.frames)
        if item.likelihood.family.discrete
    )
    moved = np.abs(np.array(nudged) - value).max()
    return float(value), float(1e-8 + 1e-9 * abs(value) + 1e-13 * counts + 30 * moved)
