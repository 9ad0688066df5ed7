"""Further families on an interval."""

import math
from typing import Any

from bayes_ladder.expressions.tree import Const
from bayes_ladder.families.family import Conjugacy, Family, Population, Use
from bayes_ladder.families.libraries import np, special, stats
from bayes_ladder.families.parameters import MU, SIGMA, positive, real
from bayes_ladder.numerics.ranges import UNIT


class Uniform(Family):
    parameters = (real("lower", 0.0), real("upper", 1.0))
    support = ("lower", "upper")
    reaches_bounds = is_constant = True

    def scipy(self, lower: Any, upper: Any) -> tuple[Any, ...]:
        return "uniform", lower, upper - lower

    def population(self, used: Use) -> Population | None:
        """On the unit interval it is Beta(1, 1)."""
        is_beta = used.support == UNIT
        return Population(Conjugacy.BETA_BINOMIAL, Const(0.5), Const(2.0)) if is_beta else None

    def as_textbook(self, *values: Any) -> tuple[Any, ...]:
        return 1.0, 1.0


class Triangular(Family):
    parameters = (real("lower", 0.0), real("upper", 1.0), real("c", 0.5))
    support = ("lower", "upper")

    def scipy(self, lower: Any, upper: Any, c: Any) -> tuple[Any, ...]:
        return "triang", (c - lower) / (upper - lower), lower, upper - lower


class TruncatedNormal(Family):
    parameters = (
        MU,
        SIGMA,
        real("lower", -math.inf, closed=True),
        real("upper", math.inf, closed=True),
    )
    support = ("lower", "upper")
    reaches_bounds = True

    def scipy(self, mu: Any, sigma: Any, lower: Any, upper: Any) -> tuple[Any, ...]:
        return "truncnorm", (lower - mu) / sigma, (upper - mu) / sigma, mu, sigma


class Kumaraswamy(Family):
    parameters = (positive("a"), positive("b"))
    support = UNIT

    def cdf(self, x: Any, a: Any, b: Any) -> Any:
        """x to the power a is Beta(1, b)."""
        return stats.beta.cdf(np.clip(x, 0, 1) ** a, 1, b)

    def sf(self, x: Any, a: Any, b: Any) -> Any:
        return stats.beta.sf(np.clip(x, 0, 1) ** a, 1, b)

    def ppf(self, q: Any, a: Any, b: Any) -> Any:
        return stats.beta.ppf(q, 1, b) ** (1 / a)

    def expectation(self, a: Any, b: Any) -> Any:
        return b * special.beta(1 + 1 / a, b)


class VonMises(Family):
    parameters = (MU, positive("kappa", 1.0))
    support = (-math.pi, math.pi)
    reaches_bounds = True

    def cdf(self, x: Any, mu: Any, kappa: Any) -> Any:
        """SciPy's circle starts opposite the mean, and PyMC's at −π."""
        start = stats.vonmises.cdf(-np.pi, kappa, mu)
        return np.clip(stats.vonmises.cdf(x, kappa, mu) - start, 0, 1)

    def ppf(self, q: Any, mu: Any, kappa: Any) -> Any:
        start = stats.vonmises.cdf(-np.pi, kappa, mu)
        return (stats.vonmises.ppf((q + start) % 1, kappa, mu) + np.pi) % (2 * np.pi) - np.pi

    def expectation(self, mu: Any, kappa: Any) -> Any:
        return stats.vonmises.mean(kappa, mu)

    def draw(self, rng: Any, size: tuple[int, ...], mu: Any, kappa: Any) -> Any:
        return rng.vonmises(mu, kappa, size)
