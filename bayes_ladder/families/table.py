"""One table of what is known about each distribution, under PyMC's names."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bayes_ladder.expressions.tree import invlogit
from bayes_ladder.numerics.ranges import POSITIVE, REAL, UNIT, Range

_RANGES = {"+": POSITIVE, "%": UNIT, "#": POSITIVE}


@dataclass(frozen=True)
class Family:
    """`signature` lists the usual parameters, marked + (positive), % (in [0, 1]) or # (a count).

    `others` maps each alternative signature to the usual parameters. A bound of `support` may
    name a parameter. `scipy` gives the name and arguments of the same distribution in SciPy,
    and `mean` its mean, both from the usual parameters.
    """

    signature: str
    support: tuple[float | str, float | str] = REAL
    scipy: Callable[..., tuple[Any, ...]] | None = None
    mean: Callable[..., Any] | None = None
    defaults: Mapping[str, float] = field(default_factory=dict)
    others: Mapping[str, Callable[..., tuple[Any, ...]]] = field(default_factory=dict)
    location: str | None = None
    scale: str | None = None
    discrete: bool = False
    proper: bool = True

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(ranges(self.signature))


def ranges(signature: str) -> dict[str, Range]:
    return {word.rstrip("+%#"): _RANGES.get(word[-1], REAL) for word in signature.split()}


def _numpy(name: str, x: Any) -> Any:
    import numpy as np

    return getattr(np, name)(x)


def _shifted(
    signature: str, scipy: Any, location: str = "mu", scale: str = "sigma", **rest: Any
) -> Family:
    """A location-scale family on the whole line."""
    return Family(signature, REAL, scipy, location=location, scale=scale, **rest)


def _beta_from_sd(mu: Any, sigma: Any) -> tuple[Any, Any]:
    concentration = mu * (1 - mu) / sigma**2 - 1
    return mu * concentration, (1 - mu) * concentration


_STANDARD = {"mu": 0.0, "sigma": 1.0}
_PRECISION = {"mu tau+": lambda mu, tau: (mu, tau**-0.5)}

FAMILIES: dict[str, Family] = {
    "Flat": Family("", proper=False),
    "HalfFlat": Family("", POSITIVE, proper=False),
    "Normal": _shifted(
        "mu sigma+", lambda m, s: ("norm", m, s),
        mean=lambda m, s: m, defaults=_STANDARD, others=_PRECISION,
    ),
    "StudentT": _shifted(
        "nu+ mu sigma+", lambda n, m, s: ("t", n, m, s),
        mean=lambda n, m, s: m, defaults=_STANDARD,
        others={"nu+ mu lam+": lambda nu, mu, lam: (nu, mu, lam**-0.5)},
    ),
    "Cauchy": _shifted("alpha beta+", lambda a, b: ("cauchy", a, b), "alpha", "beta"),
    "Laplace": _shifted("mu b+", lambda m, b: ("laplace", m, b), scale="b", mean=lambda m, b: m),
    "Logistic": _shifted(
        "mu s+", lambda m, s: ("logistic", m, s), scale="s",
        mean=lambda m, s: m, defaults={"mu": 0.0, "s": 1.0},
    ),
    "Gumbel": _shifted("mu beta+", lambda m, b: ("gumbel_r", m, b), scale="beta"),
    "Moyal": _shifted("mu sigma+", lambda m, s: ("moyal", m, s), defaults=_STANDARD),
    "SkewNormal": _shifted(
        "alpha mu sigma+", lambda a, m, s: ("skewnorm", a, m, s),
        defaults={"alpha": 1.0, **_STANDARD},
    ),
    "SkewStudentT": _shifted(
        "a+ b+ mu sigma+", lambda a, b, m, s: ("jf_skew_t", a, b, m, s), defaults=_STANDARD
    ),
    "ExGaussian": Family(
        "mu sigma+ nu+", REAL, lambda m, s, n: ("exponnorm", n / s, m, s),
        defaults=_STANDARD, location="mu",
    ),
    "AsymmetricLaplace": Family(
        "kappa+ mu b+", REAL, lambda k, m, b: ("laplace_asymmetric", k, m, 1 / b), location="mu"
    ),
    "NormalMixture": Family("w% mu sigma+"),
    "HalfNormal": Family(
        "sigma+", POSITIVE, lambda s: ("halfnorm", 0, s),
        defaults={"sigma": 1.0}, others={"tau+": lambda tau: (tau**-0.5,)},
    ),
    "HalfCauchy": Family("beta+", POSITIVE, lambda b: ("halfcauchy", 0, b)),
    "HalfStudentT": Family(
        "nu+ sigma+", POSITIVE, lambda n, s: ("half t", n, s), defaults={"sigma": 1.0}
    ),
    "Exponential": Family(
        "lam+", POSITIVE, lambda lam: ("expon", 0, 1 / lam),
        defaults={"lam": 1.0}, others={"scale+": lambda scale: (1 / scale,)},
    ),
    "Gamma": Family(
        "alpha+ beta+", POSITIVE, lambda a, b: ("gamma", a, 0, 1 / b),
        mean=lambda a, b: a / b,
        others={"mu+ sigma+": lambda mu, sigma: ((mu / sigma) ** 2, (mu / sigma) ** 2 / mu)},
    ),
    "InverseGamma": Family(
        "alpha+ beta+", POSITIVE, lambda a, b: ("invgamma", a, 0, b), defaults={"beta": 1.0},
        others={"mu+ sigma+": lambda mu, sigma: (2 + (mu / sigma) ** 2, mu + mu**3 / sigma**2)},
    ),
    "ChiSquared": Family("nu+", POSITIVE, lambda n: ("chi2", n)),
    "LogNormal": Family(
        "mu sigma+", POSITIVE, lambda m, s: ("lognorm", s, 0, _numpy("exp", m)),
        defaults=_STANDARD, others=_PRECISION,
    ),
    "Weibull": Family("alpha+ beta+", POSITIVE, lambda a, b: ("weibull_min", a, 0, b)),
    "Wald": Family(
        "mu+ lam+", POSITIVE, lambda m, lam: ("invgauss", m / lam, 0, lam),
        mean=lambda m, lam: m, defaults={"lam": 1.0},
    ),
    "Rice": Family(
        "nu+ sigma+", POSITIVE, lambda n, s: ("rice", n / s, 0, s), defaults={"sigma": 1.0}
    ),
    "Pareto": Family("alpha+ m+", ("m", math.inf), lambda a, m: ("pareto", a, 0, m)),
    "Beta": Family(
        "alpha+ beta+", UNIT, lambda a, b: ("beta", a, b),
        others={
            "mu% nu+": lambda mu, nu: (mu * nu, (1 - mu) * nu),
            "mu% sigma+": _beta_from_sd,
        },
    ),
    "Kumaraswamy": Family("a+ b+", UNIT, lambda a, b: ("kumaraswamy", a, b)),
    "LogitNormal": Family(
        "mu sigma+", UNIT, lambda m, s: ("johnsonsb", -m / s, 1 / s),
        defaults=_STANDARD, others=_PRECISION,
    ),
    "Uniform": Family(
        "lower upper", ("lower", "upper"), lambda a, b: ("uniform", a, b - a),
        defaults={"lower": 0.0, "upper": 1.0},
    ),
    "Triangular": Family(
        "lower upper c", ("lower", "upper"),
        lambda a, b, c: ("triang", (c - a) / (b - a), a, b - a),
        defaults={"lower": 0.0, "upper": 1.0, "c": 0.5},
    ),
    "TruncatedNormal": Family(
        "mu sigma+ lower upper", ("lower", "upper"),
        lambda m, s, a, b: ("truncnorm", (a - m) / s, (b - m) / s, m, s),
        defaults={**_STANDARD, "lower": -math.inf, "upper": math.inf},
    ),
    "VonMises": Family(
        "mu kappa+", (-math.pi, math.pi), lambda m, k: ("vonmises", k, m),
        defaults={"mu": 0.0, "kappa": 1.0},
    ),
    "LKJCorr": Family("eta+", (-1.0, 1.0), others={"n# eta+": lambda n, eta: (eta,)}),
    "Bernoulli": Family(
        "p%", UNIT, lambda p: ("bernoulli", p), mean=lambda p: p, discrete=True,
        others={"logit_p": lambda logit_p: (invlogit(logit_p),)},
    ),
    # Means of the binomial kind are per trial.
    "Binomial": Family(
        "n# p%", (0.0, "n"), lambda n, p: ("binom", n, p), mean=lambda n, p: p, discrete=True,
        others={"n# logit_p": lambda n, logit_p: (n, invlogit(logit_p))},
    ),
    "BetaBinomial": Family(
        "alpha+ beta+ n#", (0.0, "n"), lambda a, b, n: ("betabinom", n, a, b),
        mean=lambda a, b, n: a / (a + b), discrete=True,
    ),
    "Poisson": Family("mu+", POSITIVE, lambda m: ("poisson", m), mean=lambda m: m, discrete=True),
    "NegativeBinomial": Family(
        "mu+ alpha+", POSITIVE, lambda m, a: ("negative binomial", m, a),
        mean=lambda m, a: m, discrete=True,
        others={"p% n+": lambda p, n: (n * (1 - p) / p, n)},
    ),
    "Geometric": Family(
        "p%", (1.0, math.inf), lambda p: ("geom", p), mean=lambda p: 1 / p, discrete=True
    ),
    "ZeroInflatedPoisson": Family(
        "psi% mu+", POSITIVE, lambda psi, m: ("inflated", psi, "poisson", m),
        mean=lambda psi, m: psi * m, discrete=True,
    ),
    "ZeroInflatedNegativeBinomial": Family(
        "psi% mu+ alpha+", POSITIVE, lambda psi, m, a: ("inflated", psi, "negative binomial", m, a),
        mean=lambda psi, m, a: psi * m, discrete=True,
    ),
    "ZeroInflatedBinomial": Family(
        "psi% n# p%", (0.0, "n"), lambda psi, n, p: ("inflated", psi, "binom", n, p),
        mean=lambda psi, n, p: psi * p, discrete=True,
    ),
}  # fmt: skip

# Priors that a table settles, by the part that the variable plays.
DEFAULTS: dict[str, Family] = {
    f"default {role}": Family("", support)
    for role, support in {
        "location": REAL, "coefficient": REAL, "spread": POSITIVE, "noise": POSITIVE,
        "proportion": UNIT, "rate": POSITIVE, "concentration": POSITIVE, "shape": POSITIVE,
        "single rate": POSITIVE, "correlation": (-1.0, 1.0),
    }.items()
}  # fmt: skip

# The spreads and the correlation of a block share one default prior. Stair 2 holds each spread at
# the median that it would have alone.
JOINT: dict[str, Family] = {
    "RootWishartSpread": Family("rate+", POSITIVE, lambda rate: ("gamma", 2.0, 0, 1 / rate)),
    "RootWishartCorr": Family("", (-1.0, 1.0)),
}
CORRELATIONS = ("LKJCorr", "RootWishartCorr", "default correlation")
