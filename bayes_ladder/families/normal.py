"""The normal distribution."""

from typing import Any

from bayes_ladder.expressions.tree import Expr, is_op
from bayes_ladder.families.distributions import Distribution, default
from bayes_ladder.families.family import Conjugacy, Family, Population, Role, Use
from bayes_ladder.families.kernels import LOG_2PI, KernelCall, RowKernel, Term
from bayes_ladder.families.libraries import np, special
from bayes_ladder.families.parameters import BY_PRECISION, MU, SIGMA


class NormalByScale(RowKernel):
    """−r² / 2σ² − log σ − ½ log 2π, for slots r (the value less the mean) and σ."""

    cost, overhead = 6.0, 2e4

    def scale(self, slot: Any) -> tuple[Any, Any, Any]:
        """log sigma, 1 / sigma², and the derivative of log sigma by the slot."""
        return np.log(slot), 1 / (slot * slot), 1 / slot

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        log_sigma, precision, rate = self.scale(args[1])
        slope = -precision * args[0]
        squares = slope * args[0]
        found = [squares / 2 - (log_sigma + LOG_2PI / 2)]
        if order:
            found += [slope, -rate * (squares + 1)] if self.varying > 1 else [slope]
        if order > 1:
            bends = {
                (0, 0): lambda: -precision,
                (0, 1): lambda: -2 * rate * slope,
                (1, 1): lambda: 2 * squares,
            }
            found += [bends[pair]() for pair in self.pairs]
        return found

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        r, (_, precision, rate) = args[0], self.scale(args[1])
        both, twice = weights[1:] or (0.0, 0.0)
        by_scale = rate * precision * (2 * weights[0] + 4 * r * (twice * r - both))
        return [precision * (2 * both - 4 * twice * r), by_scale][: self.varying]


class NormalByLogScale(NormalByScale):
    """The same with log sigma for the second slot, which alone may be latent."""

    def scale(self, slot: Any) -> tuple[Any, Any, Any]:
        return slot, np.exp(-2 * slot), 1.0


class Normal(Family):
    parameters = (MU, SIGMA)
    alternatives = (BY_PRECISION,)
    location, scale, predicted = "mu", "sigma", "mu"
    formula_names, formula_columns = ("normal", "gaussian"), ("se",)
    own_priors = {"sigma": default(Role.NOISE)}
    is_normal = log_concave = True
    conjugacy = Conjugacy.NORMAL_NORMAL

    def population(self, used: Use) -> Population:
        return Population(Conjugacy.NORMAL_NORMAL, *used.usual.values())

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        mean, sigma = used.usual.values()
        by_log = is_op(sigma, "exp") and not term.is_known(sigma)
        slots = [term.value - mean, sigma.children[0] if by_log else sigma]
        if not term.can_be_slots(*slots) or (not by_log and term.is_latent(sigma)):
            return None
        return KernelCall(NormalByLogScale if by_log else NormalByScale, slots)

    def scipy(self, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "norm", mu, sigma

    # These spare the usual fits the import of scipy.stats, and its checks on every call.
    def cdf(self, x: Any, mu: Any, sigma: Any) -> Any:
        return special.ndtr((x - mu) / sigma)

    def sf(self, x: Any, mu: Any, sigma: Any) -> Any:
        return special.ndtr((mu - x) / sigma)

    def ppf(self, q: Any, mu: Any, sigma: Any) -> Any:
        return mu + sigma * special.ndtri(q)

    def draw(self, rng: Any, size: tuple[int, ...], mu: Any, sigma: Any) -> Any:
        return rng.normal(mu, sigma, size)


def normal(mean: Expr, spread: Expr) -> Distribution:
    """A Normal of expressions that need no checks."""
    return Distribution(Normal.name, (("mu", mean), ("sigma", spread)))
