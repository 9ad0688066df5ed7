"""Pieces of the log densities whose PyMC forms cancel at a large shape, or lack a derivative.

Each keeps both of its branches finite, so that gradients stay so.
"""

import math
from typing import Any

from bayes_ladder.families.libraries import pt

#: The shape from which Stirling's series replaces log Γ.
LARGE = 1e3
#: A narrower density could not be told from a point in double precision.
LARGEST = 1e15


def log_rising(k: Any, x: Any) -> Any:
    """log Γ(x + k) − log Γ(x) − k log x."""
    far = (x + k - 0.5) * pt.log1p(k / x) - k + (1 / (x + k) - 1 / x) / 12
    return pt.where(x > LARGE, far, pt.gammaln(x + k) - pt.gammaln(x) - k * pt.log(x))


def shortfall(ratio: Any) -> Any:
    """log r − (r − 1)."""
    u = ratio - 1
    series = u * u * (-1 / 2 + u * (1 / 3 + u * (-1 / 4 + u / 5)))
    return pt.where(abs(u) < 1e-3, series, pt.log(ratio) - u)


def where_positive(density: Any, *parameters: Any) -> Any:
    """The log density, or −∞ where a parameter is not positive."""
    for parameter in parameters:
        density = pt.where(parameter > 0, density, -math.inf)
    return density


def log_add(a: Any, b: Any) -> Any:
    """log(exp a + exp b)."""
    return pt.where(
        a > b, a + pt.softplus(-pt.maximum(a - b, 0)), b + pt.softplus(pt.minimum(a - b, 0))
    )
