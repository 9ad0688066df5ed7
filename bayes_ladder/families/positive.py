"""Further families of positive values."""

import math
from typing import Any

from bayes_ladder.families.family import Family
from bayes_ladder.families.libraries import np, pt, special, stats
from bayes_ladder.families.parameters import SIGMA, Parametrisation, positive
from bayes_ladder.families.stable import where_positive
from bayes_ladder.numerics.ranges import POSITIVE


class HalfNormal(Family):
    parameters = (SIGMA,)
    alternatives = (Parametrisation((positive("tau"),), lambda tau: (tau**-0.5,)),)
    support = POSITIVE
    reaches_bounds = True

    def scipy(self, sigma: Any) -> tuple[Any, ...]:
        return "halfnorm", 0, sigma

    def draw(self, rng: Any, size: tuple[int, ...], sigma: Any) -> Any:
        return np.abs(rng.normal(0, sigma, size))


class HalfCauchy(Family):
    parameters = (positive("beta"),)
    support = POSITIVE
    reaches_bounds = True

    def scipy(self, beta: Any) -> tuple[Any, ...]:
        return "halfcauchy", 0, beta


class HalfStudentT(Family):
    parameters = (positive("nu"), SIGMA)
    support = POSITIVE
    reaches_bounds = True

    def cdf(self, x: Any, nu: Any, sigma: Any) -> Any:
        """The square of x / sigma is F(1, nu)."""
        return stats.f.cdf((np.maximum(x, 0) / sigma) ** 2, 1, nu)

    def sf(self, x: Any, nu: Any, sigma: Any) -> Any:
        return stats.f.sf((np.maximum(x, 0) / sigma) ** 2, 1, nu)

    def ppf(self, q: Any, nu: Any, sigma: Any) -> Any:
        return sigma * stats.t.ppf((1 + q) / 2, nu)

    def expectation(self, nu: Any, sigma: Any) -> Any:
        return sigma * 2 * np.sqrt(nu) / ((nu - 1) * special.beta(nu / 2, 0.5))


class ChiSquared(Family):
    parameters = (positive("nu"),)
    support = POSITIVE

    def scipy(self, nu: Any) -> tuple[Any, ...]:
        return "chi2", nu


class Weibull(Family):
    parameters = (positive("alpha"), positive("beta"))
    support = POSITIVE

    def scipy(self, alpha: Any, beta: Any) -> tuple[Any, ...]:
        return "weibull_min", alpha, 0, beta


class Wald(Family):
    parameters = (positive("mu"), positive("lam", 1.0))
    support, predicted = POSITIVE, "mu"

    def scipy(self, mu: Any, lam: Any) -> tuple[Any, ...]:
        return "invgauss", mu / lam, 0, lam


class Rice(Family):
    parameters = (positive("nu"), SIGMA)
    support = POSITIVE

    def scipy(self, nu: Any, sigma: Any) -> tuple[Any, ...]:
        return "rice", nu / sigma, 0, sigma

    def logp(self, value: Any, nu: Any, sigma: Any) -> Any:
        """Through the scaled Bessel function, which has derivatives and does not overflow."""
        bessel = pt.log(pt.ive(0, value * nu / sigma**2))
        return where_positive(
            pt.log(value / sigma**2) - ((value - nu) / sigma) ** 2 / 2 + bessel, sigma
        )


class Pareto(Family):
    parameters = (positive("alpha"), positive("m"))
    support = ("m", math.inf)
    reaches_bounds = True

    def scipy(self, alpha: Any, m: Any) -> tuple[Any, ...]:
        return "pareto", alpha, 0, m
