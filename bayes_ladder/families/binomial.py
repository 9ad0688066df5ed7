"""Successes in trials. The mean is per trial."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

from bayes_ladder.expressions.tree import Const, Expr, call, invlogit, is_op
from bayes_ladder.families.family import Conjugacy, Family, Use
from bayes_ladder.families.kernels import KernelCall, RowKernel, Term
from bayes_ladder.families.libraries import np, pt
from bayes_ladder.families.parameters import (
    Parametrisation,
    count,
    positive,
    probability,
    real,
)
from bayes_ladder.families.stable import (
    log_rising,
    where_positive,
)
from bayes_ladder.numerics.ranges import UNIT


@functools.cache
def _compiled_terms() -> Callable[..., list[Any]]:
    from bayes_ladder.families.logistic_rows import logistic_terms  # loads Numba

    return logistic_terms


class LogisticRows(RowKernel):
    """y a − n softplus(a), for slots a, y and n. NumPy's exp and log are vectorised where
    Numba's are not, so the work passes between the two."""

    cost, overhead = 8.0, 2e4

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        return _compiled_terms()(order, *args)

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        result = np.tanh(args[0] * -0.5) * known[2]
        result *= weights[0]
        return [result]


def _log_choose(n: Expr, k: Expr) -> Expr:
    return call("gammaln", n + 1) - call("gammaln", k + 1) - call("gammaln", n - k + 1)


def _logistic_rows(term: Term, trials: Expr | None) -> KernelCall | None:
    found = term.regression("invlogit")
    if found is None or found[1] is not None:
        return None
    slots = [found[0], term.value, trials or Const(1.0)]
    return KernelCall(LogisticRows, slots, trials and _log_choose(trials, term.value))


class _Successes(Family, register=False):
    predicted = "p"
    discrete = counts_successes = True

    def formula_arguments(self, mean: Expr, others: dict[str, Expr]) -> dict[str, Expr]:
        return (
            {"logit_p": mean.children[0], **others}
            if is_op(mean, "invlogit")
            else {"p": mean, **others}
        )


class Bernoulli(_Successes):
    parameters = (probability("p"),)
    alternatives = (Parametrisation((real("logit_p"),), lambda logit_p: (invlogit(logit_p),)),)
    support = UNIT
    formula_names = ("bernoulli",)
    is_binary = log_concave = True
    conjugacy = Conjugacy.BETA_BINOMIAL

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        return _logistic_rows(term, None)

    def scipy(self, p: Any) -> tuple[Any, ...]:
        return "bernoulli", p

    def cdf(self, x: Any, p: Any) -> Any:
        return np.where(x < 0, 0.0, np.where(x < 1, 1 - p, 1.0))

    def draw(self, rng: Any, size: tuple[int, ...], p: Any) -> Any:
        return rng.binomial(1, p, size)


class Binomial(_Successes):
    parameters = (count("n"), probability("p"))
    alternatives = (
        Parametrisation((count("n"), real("logit_p")), lambda n, logit_p: (n, invlogit(logit_p))),
    )
    support, trials = (0.0, "n"), "n"
    formula_names, formula_columns = ("binomial",), ("trials",)
    log_concave = True
    conjugacy = Conjugacy.BETA_BINOMIAL

    def for_columns(self, columns: Iterable[str]) -> Family:
        return self if "trials" in columns or type(self) is not Binomial else Bernoulli()

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        return _logistic_rows(term, used.usual["n"])

    def scipy(self, n: Any, p: Any) -> tuple[Any, ...]:
        return "binom", n, p

    def draw(self, rng: Any, size: tuple[int, ...], n: Any, p: Any) -> Any:
        return rng.binomial(np.asarray(n, np.int64), p, size)


class BetaBinomial(Family):
    parameters = (positive("alpha"), positive("beta"), count("n"))
    support, trials = (0.0, "n"), "n"
    discrete = True

    def mean(self, used: Use) -> Expr:
        alpha, beta, _ = used.usual.values()
        return alpha / (alpha + beta)

    def logp(self, value: Any, alpha: Any, beta: Any, n: Any) -> Any:
        """The binomial's, plus terms that vanish as the concentration grows."""
        total, misses = alpha + beta, n - value
        choose = pt.gammaln(n + 1) - pt.gammaln(value + 1) - pt.gammaln(misses + 1)
        risings = log_rising(value, alpha) + log_rising(misses, beta) - log_rising(n, total)
        density = choose + risings + value * pt.log(alpha / total) + misses * pt.log(beta / total)
        return where_positive(density, alpha, beta)

    def scipy(self, alpha: Any, beta: Any, n: Any) -> tuple[Any, ...]:
        return "betabinom", n, alpha, beta

    def draw(self, rng: Any, size: tuple[int, ...], alpha: Any, beta: Any, n: Any) -> Any:
        return rng.binomial(np.asarray(n, np.int64), rng.beta(alpha, beta, size))


class Geometric(Family):
    """The trials up to and including the first success."""

    parameters = (probability("p"),)
    support = (1.0, math.inf)
    discrete = True

    def mean(self, used: Use) -> Expr:
        return 1 / used.usual["p"]

    def scipy(self, p: Any) -> tuple[Any, ...]:
        return "geom", p
