"""The beta distribution."""

from typing import Any

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr, number
from bayes_ladder.families.family import Conjugacy, Family, Population, Use
from bayes_ladder.families.libraries import np, pt
from bayes_ladder.families.parameters import Parametrisation, positive, probability
from bayes_ladder.families.stable import LARGE, LARGEST, log_rising, shortfall, where_positive
from bayes_ladder.numerics.ranges import UNIT

_MEAN = probability("mu", closed=False)


def _from_deviation(mu: Any, sigma: Any) -> tuple[Any, Any]:
    concentration = mu * (1 - mu) / sigma**2 - 1
    return mu * concentration, (1 - mu) * concentration


class Beta(Family):
    parameters = (positive("alpha"), positive("beta"))
    alternatives = (
        Parametrisation((_MEAN, positive("nu")), lambda mu, nu: (mu * nu, (1 - mu) * nu)),
        Parametrisation((_MEAN, positive("sigma")), _from_deviation),
    )
    support, predicted = UNIT, "mu"
    shapes, concentration, deviation = ("alpha", "beta"), ("alpha", "beta"), "sigma"
    spread_saturates = log_concave = True

    def check(self, used: Use) -> None:
        given = dict(used.given)
        mean, sd = number(given.get("mu")), number(given.get("sigma"))
        if mean is not None and sd is not None and sd**2 >= mean * (1 - mean):
            raise SpecError(f"{used} is impossible: sigma² must be below mu (1 − mu).")

    def mean(self, used: Use) -> Expr | None:
        return dict(used.given).get("mu")

    def population(self, used: Use) -> Population:
        given, (alpha, beta) = dict(used.given), used.usual.values()
        mean = given.get("mu") or alpha / (alpha + beta)
        return Population(Conjugacy.BETA_BINOMIAL, mean, given.get("nu") or alpha + beta)

    def logp(self, value: Any, alpha: Any, beta: Any) -> Any:
        """Where both shapes are large, Stirling's series in the ratios of x and 1 − x to their
        means."""
        smaller = pt.where(alpha < beta, alpha, beta)
        shrink = pt.where(smaller > LARGEST, LARGEST / smaller, 1.0)
        alpha, beta = alpha * shrink, beta * shrink
        total, ordered = alpha + beta, alpha < beta
        least, most = pt.where(ordered, alpha, beta), pt.where(ordered, beta, alpha)
        large = least > LARGE
        up = pt.where(large, value * total / alpha, 1.0)
        down = pt.where(large, (1 - value) * total / beta, 1.0)
        far = alpha * shortfall(up) + beta * shortfall(down)
        far += pt.log(least * (most / total) / (2 * np.pi)) / 2
        far += (1 / total - 1 / alpha - 1 / beta) / 12
        normaliser = log_rising(least, most) + least * pt.log(most) - pt.gammaln(least)
        near = alpha * pt.log(value) + beta * pt.log1p(-value) + normaliser
        density = pt.where(large, far, near) - pt.log(value) - pt.log1p(-value)
        return where_positive(density, alpha, beta)

    def scipy(self, alpha: Any, beta: Any) -> tuple[Any, ...]:
        return "beta", alpha, beta

    def draw(self, rng: Any, size: tuple[int, ...], alpha: Any, beta: Any) -> Any:
        return rng.beta(alpha, beta, size)
