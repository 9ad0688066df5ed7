"""Quadrature grids for normal, Beta and Gamma laws, which reach far into both tails.

In the law's unbounded coordinate, u = centre + scale × sinh(t), and the trapezium rule is applied
in t. The integrand then falls doubly exponentially, so the error for a smooth function falls almost
exponentially with the number of points (Takahasi and Mori, 1974).
"""

import numpy as np
from scipy import special

from bayes_ladder.numerics import laws

# A grid runs out until the density has fallen by this many e-folds, so that it sees any tail
# on which an integrand grows faster than the density falls.
_REACH = 297.0


def _extent(law: laws.Law) -> tuple[np.ndarray, ...]:
    """The centre, the scale, and the reach on each side, on the log or logit scale if bounded."""
    a, b, normal_reach = law.first, law.second, np.sqrt(2 * _REACH)
    if not isinstance(law, laws.Beta | laws.Gamma):
        sd = np.sqrt(b) + 1e-150
        return a, sd, normal_reach * sd, normal_reach * sd
    is_beta = isinstance(law, laws.Beta)
    sd = np.sqrt(1 / a + (1 / b if is_beta else 0))
    scale = np.minimum(sd, 1.5)
    right = normal_reach * scale + _REACH / b if is_beta else np.log1p(_REACH / a + 25 * sd)
    return np.log(a / b), scale, normal_reach * scale + _REACH / a, right


def _log_density(law: laws.Law, offset: np.ndarray) -> np.ndarray:
    """Of the unbounded coordinate, by (node, point, column), relative to its peak at offset 0."""
    a, b = law.first[:, None], law.second[:, None]
    if not isinstance(law, laws.Beta | laws.Gamma):
        return -0.5 * offset**2 / (b + 1e-300)
    if isinstance(law, laws.Gamma):
        exact, precision = a * (offset - np.expm1(offset)), a
    else:  # written from the side of the smaller shape, which keeps the digits
        small, toward = np.minimum(a, b), np.where(a < b, offset, -offset)
        share, precision = small / (a + b), a / (a + b) * b
        grown = np.log1p(share * np.expm1(np.minimum(toward, 700))) + np.maximum(toward - 700, 0)
        exact = small * toward - (a + b) * grown
    return np.where(precision > 1e14, -0.5 * precision * offset**2, exact)


def grid(
    law: laws.Law, count: int, shared: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, weights and ends by (node, point, column): the trapezium rule after a sinh map.

    Given the nodes' weights as `shared`, they all use one set of values.
    """
    centres, *spans = _extent(law)
    centre, (scale, left, right) = centres, spans
    if shared is not None:
        centre, scale = (shared @ centres)[None], (shared @ scale)[None]
        left, right = left.max(axis=0)[None], right.max(axis=0)[None]
    low, high = -np.arcsinh(left / scale)[:, None], np.arcsinh(right / scale)[:, None]
    t = low + (high - low) * np.linspace(0, 1, count)[:, None]
    offset, stretch = scale[:, None] * np.sinh(t), np.cosh(t)
    weights = np.exp(_log_density(law, offset + (centre - centres)[:, None])) * stretch
    weights /= weights.sum(axis=1, keepdims=True)
    values = centre[:, None] + offset
    edge = (offset < -0.8 * left[:, None]) | (offset > 0.8 * right[:, None])
    if law.lower == 0:
        is_beta = law.upper == 1
        inside = np.clip(values, -700, 36 if is_beta else 700)
        edge |= inside != values
        values = special.expit(inside) if is_beta else np.exp(inside)
    return values, weights, edge


def overlap(law: laws.Law) -> bool:
    """Whether the nodes' laws are so alike that one grid resolves them all."""
    centre, scale = _extent(law)[:2]
    least = scale.min(axis=0)
    return bool(((scale.max(axis=0) < 3 * least) & (np.ptp(centre, axis=0) < 6 * least)).all())
