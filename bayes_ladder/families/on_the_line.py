"""Further families on the whole line."""

from typing import Any

from bayes_ladder.families.family import Family
from bayes_ladder.families.libraries import np, pt
from bayes_ladder.families.parameters import MU, SIGMA, positive, real
from bayes_ladder.families.stable import where_positive


class Cauchy(Family):
    parameters = (real("alpha"), positive("beta"))
    location, scale = "alpha", "beta"

    def scipy(self, alpha: Any, beta: Any) -> tuple[Any, ...]:
        return "cauchy", alpha, beta


class Laplace(Family):
    parameters = (real("mu"), positive("b"))
    location, scale, predicted = "mu", "b", "mu"
    has_kink = True

    def scipy(self, mu: Any, b: Any) -> tuple[Any, ...]:
        return "laplace", mu, b


class Logistic(Family):
    parameters = (MU, positive("s", 1.0))
    location, scale, predicted = "mu", "s", "mu"
    log_concave = True

    def scipy(self, mu: Any, s: Any) -> tuple[Any, ...]:
        return "logistic", mu, s


class Gumbel(Family):
    parameters = (real("mu"), positive("beta"))
    location, scale = "mu", "beta"

    def scipy(self, mu: Any, beta: Any) -> tuple[Any, ...]:
        return "gumbel_r", mu, beta


class Moyal(Family):
    parameters = (MU, SIGMA)
    location, scale = "mu", "sigma"

    def scipy(self, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "moyal", mu, sigma


class SkewNormal(Family):
    parameters = (real("alpha", 1.0), MU, SIGMA)
    location, scale = "mu", "sigma"

    def scipy(self, alpha: Any, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "skewnorm", alpha, mu, sigma

    def logp(self, value: Any, alpha: Any, mu: Any, sigma: Any) -> Any:
        """Through erfcx in the thin tail, where 1 + erf underflows."""
        z = (value - mu) / sigma
        t = -alpha * z / np.sqrt(2)
        tail = pt.where(t > 0, t, 0.0)
        skew = pt.where(t > 0, pt.log(pt.erfcx(tail)) - tail**2, pt.log1p(pt.erf(tail - t)))
        return where_positive(skew - z**2 / 2 - pt.log(sigma * np.sqrt(2 * np.pi)), sigma)


class SkewStudentT(Family):
    parameters = (positive("a"), positive("b"), MU, SIGMA)
    location, scale = "mu", "sigma"

    def scipy(self, a: Any, b: Any, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "jf_skew_t", a, b, mu, sigma


class ExGaussian(Family):
    parameters = (MU, SIGMA, positive("nu"))
    location = "mu"

    def scipy(self, mu: Any, sigma: Any, nu: Any) -> tuple[Any, ...]:
        return "exponnorm", nu / sigma, mu, sigma


class AsymmetricLaplace(Family):
    parameters = (positive("kappa"), real("mu"), positive("b"))
    location = "mu"

    def scipy(self, kappa: Any, mu: Any, b: Any) -> tuple[Any, ...]:
        return "laplace_asymmetric", kappa, mu, 1 / b
