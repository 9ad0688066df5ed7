"""Values whose log, or whose logit, is normal."""

from typing import Any

from bayes_ladder.families.family import Family, Use
from bayes_ladder.families.kernels import LOG_2PI, KernelCall, RowKernel, Term, as_plain_prior
from bayes_ladder.families.libraries import np
from bayes_ladder.families.parameters import BY_PRECISION, LOG, LOGIT, MU, SIGMA
from bayes_ladder.numerics.ranges import POSITIVE, UNIT


class LogNormalPrior(RowKernel):
    def rest(self, x: Any) -> tuple[Any, Any]:
        """The log of r, and r, where log(x / r) is normal."""
        return 0.0, 1.0

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        x, mu, sigma = args
        log_x, (log_rest, rest) = np.log(x), self.rest(x)
        z = (log_x - log_rest - mu) / sigma
        value = -z * z / 2 - np.log(sigma) - LOG_2PI / 2 - log_x - log_rest
        return [value, (1 - 2 * rest - z / sigma) / (x * rest)]


class LogitNormalPrior(LogNormalPrior):
    def rest(self, x: Any) -> tuple[Any, Any]:
        return np.log1p(-x), 1 - x


class LogNormal(Family):
    parameters, alternatives = (MU, SIGMA), (BY_PRECISION,)
    support, from_normal = POSITIVE, LOG
    log_concave = True

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        return as_plain_prior(LogNormalPrior, term, *used.usual.values())

    def scipy(self, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "lognorm", sigma, 0, np.exp(mu)


class LogitNormal(Family):
    parameters, alternatives = (MU, SIGMA), (BY_PRECISION,)
    support, from_normal = UNIT, LOGIT
    log_concave = True

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        return as_plain_prior(LogitNormalPrior, term, *used.usual.values())

    def scipy(self, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "johnsonsb", -mu / sigma, 1 / sigma
