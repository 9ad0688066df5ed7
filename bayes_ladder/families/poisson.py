"""Events at a constant rate."""

from typing import Any

from bayes_ladder.expressions.tree import call, log
from bayes_ladder.families.family import Conjugacy, Family, Use
from bayes_ladder.families.kernels import KernelCall, RowKernel, Term
from bayes_ladder.families.libraries import np, special
from bayes_ladder.families.parameters import positive
from bayes_ladder.numerics.ranges import POSITIVE


class LogLinearRows(RowKernel):
    """y a − exp(a), for slots a and y."""

    cost, overhead = 5.0, 2e4

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        a, y = args
        mean = np.exp(a)
        value = y * a - mean
        if not order:
            return [value]
        return [value, y - mean] if order < 2 else [value, y - mean, -mean]

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        return [weights[0] * known[2]]


def poisson_draws(rng: Any, mean: Any) -> Any:
    """A wide prior can give means beyond NumPy's range, where the noise no longer shows."""
    return np.where(mean > 1e18, mean, rng.poisson(np.minimum(mean, 1e18)))


class Poisson(Family):
    parameters = (positive("mu"),)
    support, predicted = POSITIVE, "mu"
    formula_names, formula_columns = ("poisson",), ("exposure",)
    discrete = counts_events = log_concave = True
    conjugacy = Conjugacy.GAMMA_POISSON

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        if (found := term.regression("exp")) is None:
            return None
        predictor, exposure = found
        slots = [predictor + log(exposure) if exposure else predictor, term.value]
        return KernelCall(LogLinearRows, slots, -call("gammaln", term.value + 1))

    def scipy(self, mu: Any) -> tuple[Any, ...]:
        return "poisson", mu

    def cdf(self, x: Any, mu: Any) -> Any:
        return special.gammaincc(np.floor(x) + 1, mu)

    def draw(self, rng: Any, size: tuple[int, ...], mu: Any) -> Any:
        return poisson_draws(rng, np.broadcast_to(mu, size))
