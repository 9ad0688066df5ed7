"""The gamma distribution, its reciprocal, and the exponential."""

from typing import Any

from bayes_ladder.expressions.tree import Const, Expr, is_op
from bayes_ladder.families.distributions import default
from bayes_ladder.families.family import Conjugacy, Family, Population, Role, Use
from bayes_ladder.families.kernels import KernelCall, RowKernel, Term, as_plain_prior
from bayes_ladder.families.libraries import np, pt, special
from bayes_ladder.families.parameters import Parametrisation, positive
from bayes_ladder.families.stable import LARGE, LARGEST, shortfall, where_positive
from bayes_ladder.numerics.ranges import POSITIVE

_MOMENTS = (positive("mu"), positive("sigma"))


class GammaPrior(RowKernel):
    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        x, a, b = args
        value = a * np.log(b) - special.gammaln(a) + (a - 1) * np.log(x) - b * x
        return [value, (a - b * x - 1) / x]


class InverseGammaPrior(RowKernel):
    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        x, a, b = args
        value = a * np.log(b) - special.gammaln(a) - (a + 1) * np.log(x) - b / x
        return [value, (b / x - a - 1) / x]


class Gamma(Family):
    parameters = (positive("alpha"), positive("beta"))
    alternatives = (
        Parametrisation(_MOMENTS, lambda mu, sigma: ((mu / sigma) ** 2, (mu / sigma) ** 2 / mu)),
    )
    support, predicted, rate = POSITIVE, "mu", "beta"
    formula_names, formula_columns = ("gamma",), ("exposure",)
    own_priors = {"alpha": default(Role.SHAPE)}
    starts = {"alpha": 2.0}
    shapes, concentration, deviation = ("alpha", "beta"), ("alpha",), "sigma"
    log_concave = True

    def mean(self, used: Use) -> Expr:
        shape, rate = used.usual.values()
        return (
            rate.children[1] if is_op(rate, "div") and rate.children[0] == shape else shape / rate
        )

    def formula_arguments(self, mean: Expr, others: dict[str, Expr]) -> dict[str, Expr]:
        return {**others, "beta": others["alpha"] / mean}

    def population(self, used: Use) -> Population:
        mean = dict(used.given).get("mu") or self.mean(used)
        return Population(Conjugacy.GAMMA_POISSON, mean, used.usual["alpha"])

    def logp(self, value: Any, alpha: Any, beta: Any) -> Any:
        """At a large shape, Stirling's series in the ratio of the value to the mean."""
        shrink = pt.where(alpha > LARGEST, LARGEST / alpha, 1.0)
        alpha, beta = alpha * shrink, beta * shrink
        large = alpha > LARGE
        ratio = pt.where(large, value * (beta / alpha), 1.0)
        far = alpha * shortfall(ratio) + pt.log(alpha / (2 * np.pi)) / 2 - 1 / (12 * alpha)
        near = alpha * (pt.log(beta) + pt.log(value)) - beta * value - pt.gammaln(alpha)
        return where_positive(pt.where(large, far, near) - pt.log(value), alpha, beta)

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        return as_plain_prior(GammaPrior, term, *used.usual.values())

    def scipy(self, alpha: Any, beta: Any) -> tuple[Any, ...]:
        return "gamma", alpha, 0, 1 / beta

    def ppf(self, q: Any, alpha: Any, beta: Any) -> Any:
        return 1 / beta * special.gammaincinv(alpha, q)

    def draw(self, rng: Any, size: tuple[int, ...], alpha: Any, beta: Any) -> Any:
        return rng.gamma(alpha, 1 / beta, size)


class InverseGamma(Family):
    parameters = (positive("alpha"), positive("beta", 1.0))
    alternatives = (
        Parametrisation(_MOMENTS, lambda mu, sigma: (2 + (mu / sigma) ** 2, mu + mu**3 / sigma**2)),
    )
    support = POSITIVE

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        return as_plain_prior(InverseGammaPrior, term, *used.usual.values())

    def scipy(self, alpha: Any, beta: Any) -> tuple[Any, ...]:
        return "invgamma", alpha, 0, beta


class Exponential(Family):
    parameters = (positive("lam", 1.0),)
    alternatives = (Parametrisation((positive("scale"),), lambda scale: (1 / scale,)),)
    support = POSITIVE
    reaches_bounds = log_concave = True

    def population(self, used: Use) -> Population:
        return Population(Conjugacy.GAMMA_POISSON, 1 / used.usual["lam"], Const(1.0))

    def as_textbook(self, *values: Any) -> tuple[Any, ...]:
        return 1.0, *values

    def scipy(self, lam: Any) -> tuple[Any, ...]:
        return "expon", 0, 1 / lam
