"""Log densities for the families whose PyMC forms cancel at a large shape, or lack a derivative.

They equal PyMC's elsewhere. Each keeps both branches finite, so that gradients stay so.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

_LARGE = 1e3
# A narrower density could not be told from a point in double precision.
_LARGEST = 1e15


def _rising(k: Any, x: Any) -> Any:
    """log Γ(x + k) − log Γ(x) − k log x."""
    far = (x + k - 0.5) * pt.log1p(k / x) - k + (1 / (x + k) - 1 / x) / 12
    return pt.where(x > _LARGE, far, pt.gammaln(x + k) - pt.gammaln(x) - k * pt.log(x))


def _shortfall(ratio: Any) -> Any:
    """log r − (r − 1)."""
    u = ratio - 1
    series = u * u * (-1 / 2 + u * (1 / 3 + u * (-1 / 4 + u / 5)))
    return pt.where(abs(u) < 1e-3, series, pt.log(ratio) - u)


def _positive(density: Any, *parameters: Any) -> Any:
    for parameter in parameters:
        density = pt.where(parameter > 0, density, -np.inf)
    return density


def _negative_binomial(y: Any, mu: Any, alpha: Any) -> Any:
    counted = y * pt.log(mu) - (alpha + y) * pt.log1p(mu / alpha)
    return _positive(counted + (_rising(y, alpha) - pt.gammaln(y + 1)), mu, alpha)


def _beta_binomial(y: Any, alpha: Any, beta: Any, n: Any) -> Any:
    total, misses = alpha + beta, n - y
    choose = pt.gammaln(n + 1) - pt.gammaln(y + 1) - pt.gammaln(misses + 1)
    risings = _rising(y, alpha) + _rising(misses, beta) - _rising(n, total)
    return _positive(
        choose + risings + y * pt.log(alpha / total) + misses * pt.log(beta / total), alpha, beta
    )


def _gamma(x: Any, alpha: Any, beta: Any) -> Any:
    shrink = pt.where(alpha > _LARGEST, _LARGEST / alpha, 1.0)
    alpha, beta = alpha * shrink, beta * shrink
    large = alpha > _LARGE
    ratio = pt.where(large, x * (beta / alpha), 1.0)
    far = alpha * _shortfall(ratio) + pt.log(alpha / (2 * np.pi)) / 2 - 1 / (12 * alpha)
    near = alpha * (pt.log(beta) + pt.log(x)) - beta * x - pt.gammaln(alpha)
    return _positive(pt.where(large, far, near) - pt.log(x), alpha, beta)


def _beta(x: Any, alpha: Any, beta: Any) -> Any:
    smaller = pt.where(alpha < beta, alpha, beta)
    shrink = pt.where(smaller > _LARGEST, _LARGEST / smaller, 1.0)
    alpha, beta = alpha * shrink, beta * shrink
    total, ordered = alpha + beta, alpha < beta
    least, most = pt.where(ordered, alpha, beta), pt.where(ordered, beta, alpha)
    large = least > _LARGE
    up, down = (
        pt.where(large, share * total / shape, 1.0) for share, shape in ((x, alpha), (1 - x, beta))
    )
    far = (
        alpha * _shortfall(up)
        + beta * _shortfall(down)
        + pt.log(least * (most / total) / (2 * np.pi)) / 2
    )
    far += (1 / total - 1 / alpha - 1 / beta) / 12
    normaliser = _rising(least, most) + least * pt.log(most) - pt.gammaln(least)
    near = alpha * pt.log(x) + beta * pt.log1p(-x) + normaliser
    return _positive(pt.where(large, far, near) - pt.log(x) - pt.log1p(-x), alpha, beta)


def _student(x: Any, nu: Any, mu: Any, sigma: Any) -> Any:
    z = (x - mu) / sigma
    tails = _rising(0.5, nu / 2) - (nu + 1) / 2 * pt.log1p(z * z / nu)
    return _positive(tails - pt.log(sigma * np.sqrt(2 * np.pi)), nu, sigma)


def _rice(x: Any, nu: Any, sigma: Any) -> Any:
    bessel = pt.log(pt.ive(0, x * nu / sigma**2))
    return _positive(pt.log(x / sigma**2) - ((x - nu) / sigma) ** 2 / 2 + bessel, sigma)


def _skew_normal(x: Any, alpha: Any, mu: Any, sigma: Any) -> Any:
    z = (x - mu) / sigma
    t = -alpha * z / np.sqrt(2)
    tail = pt.where(t > 0, t, 0.0)
    skew = pt.where(t > 0, pt.log(pt.erfcx(tail)) - tail**2, pt.log1p(pt.erf(tail - t)))
    return _positive(skew - z**2 / 2 - pt.log(sigma * np.sqrt(2 * np.pi)), sigma)


DENSITIES: dict[str, Callable[..., Any]] = {
    "NegativeBinomial": _negative_binomial,
    "BetaBinomial": _beta_binomial,
    "Gamma": _gamma,
    "Beta": _beta,
    "StudentT": _student,
    "Rice": _rice,
    "SkewNormal": _skew_normal,
}
