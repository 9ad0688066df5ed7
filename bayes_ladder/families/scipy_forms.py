"""SciPy's distribution functions for each family: medians, draws and predictive quantiles."""

from typing import Any

import numpy as np
from scipy import special

from bayes_ladder.families.distributions import Distribution

_POISSON_FROM = 1e10


def function(used: Distribution, method: str, x: Any, values: list[Any]) -> np.ndarray:
    """`cdf`, `sf` or `ppf` at x, or `mean`, given the values of the usual parameters.

    For a NormalMixture each value is a list, with an entry for each component.
    """
    if used.custom is not None:
        return used.custom.function(used.name, method, x, values)
    if used.name == "NormalMixture":
        return _mixture(method, x, *values)
    assert used.family.scipy is not None, used.name
    return _standard(method, x, *used.family.scipy(*values))


def _standard(method: str, x: Any, name: str, *args: Any) -> np.ndarray:
    if name == "inflated":
        return _inflated(method, x, *args)
    if (name, method) in _QUICK:
        return _QUICK[name, method](x, *args)
    from scipy import stats

    if name == "negative binomial":
        mean, size = args[0], np.minimum(args[1], _POISSON_FROM)
        name, args = "nbinom", (size, size / (size + mean))
    elif name == "kumaraswamy":  # x**a is Beta(1, b)
        a, b = args
        if method == "mean":
            return b * special.beta(1 + 1 / a, b)
        if method == "ppf":
            return stats.beta.ppf(x, 1, b) ** (1 / a)
        name, args, x = "beta", (1, b), np.clip(x, 0, 1) ** a
    elif name == "vonmises":  # SciPy's circle starts opposite the mean, and PyMC's at −π
        start = stats.vonmises.cdf(-np.pi, *args)
        if method == "ppf":
            return (stats.vonmises.ppf((x + start) % 1, *args) + np.pi) % (2 * np.pi) - np.pi
        if method != "mean":
            below = np.clip(stats.vonmises.cdf(x, *args) - start, 0, 1)
            return below if method == "cdf" else 1 - below
    elif name == "half t":  # its square is F(1, nu)
        nu, scale = args
        if method == "mean":
            return scale * 2 * np.sqrt(nu) / ((nu - 1) * special.beta(nu / 2, 0.5))
        if method == "ppf":
            return scale * stats.t.ppf((1 + x) / 2, nu)
        name, args, x = "f", (1, nu), (np.maximum(x, 0) / scale) ** 2
    family = getattr(stats, name)
    return family.mean(*args) if method == "mean" else getattr(family, method)(x, *args)


# These spare the usual fits the import of scipy.stats and its checks on every call.
_QUICK: dict[tuple[str, str], Any] = {
    ("norm", "ppf"): lambda q, mean, sd: mean + sd * special.ndtri(q),
    ("norm", "cdf"): lambda x, mean, sd: special.ndtr((x - mean) / sd),
    ("norm", "sf"): lambda x, mean, sd: special.ndtr((mean - x) / sd),
    ("bernoulli", "cdf"): lambda x, p: np.where(x < 0, 0.0, np.where(x < 1, 1 - p, 1.0)),
    ("poisson", "cdf"): lambda x, mean: special.gammaincc(np.floor(x) + 1, mean),
    ("gamma", "ppf"): lambda q, shape, _, scale: scale * special.gammaincinv(shape, q),
}


def _inflated(method: str, x: Any, psi: Any, *base: Any) -> np.ndarray:
    if method == "ppf":
        return np.maximum(_standard("ppf", np.maximum(1 - (1 - x) / psi, 0), *base), 0)
    if method == "mean":
        return psi * _standard("mean", x, *base)
    above = np.where(x < 0, 1.0, psi * _standard("sf", x, *base))
    return above if method == "sf" else 1 - above


def _mixture(method: str, x: Any, weights: list[Any], means: list[Any], sds: list[Any]) -> Any:
    if method == "mean":
        return sum(w * m for w, m in zip(weights, means))
    if method != "ppf":
        return sum(w * _standard(method, x, "norm", m, s) for w, m, s in zip(weights, means, sds))
    ends = np.broadcast_arrays(*(_standard("ppf", x, "norm", m, s) for m, s in zip(means, sds)))
    low, high = np.min(ends, axis=0), np.max(ends, axis=0)
    for _ in range(60):
        middle = (low + high) / 2
        below = _mixture("cdf", middle, weights, means, sds) < x
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
