"""Events whose rate is gamma distributed: the variance is mu + mu² / alpha."""

from typing import Any

from bayes_ladder.families.distributions import default
from bayes_ladder.families.family import Family, Role
from bayes_ladder.families.libraries import np, pt
from bayes_ladder.families.parameters import Parametrisation, positive, probability
from bayes_ladder.families.poisson import poisson_draws
from bayes_ladder.families.stable import log_rising, where_positive
from bayes_ladder.numerics.ranges import POSITIVE

# SciPy's form loses its digits at a larger shape, where the distribution is Poisson anyway.
_POISSON_FROM = 1e10


class NegativeBinomial(Family):
    parameters = (positive("mu"), positive("alpha"))
    alternatives = (
        Parametrisation((probability("p"), positive("n")), lambda p, n: (n * (1 - p) / p, n)),
    )
    support, predicted = POSITIVE, "mu"
    formula_names, formula_columns = ("negative_binomial", "negativebinomial"), ("exposure",)
    own_priors = {"alpha": default(Role.SHAPE)}
    starts = {"alpha": 2.0}
    discrete = counts_events = log_concave = True

    def logp(self, value: Any, mu: Any, alpha: Any) -> Any:
        """Accurate however large alpha is."""
        counted = value * pt.log(mu) - (alpha + value) * pt.log1p(mu / alpha)
        return where_positive(
            counted + (log_rising(value, alpha) - pt.gammaln(value + 1)), mu, alpha
        )

    def scipy(self, mu: Any, alpha: Any) -> tuple[Any, ...]:
        size = np.minimum(alpha, _POISSON_FROM)
        return "nbinom", size, size / (size + mu)

    def draw(self, rng: Any, size: tuple[int, ...], mu: Any, alpha: Any) -> Any:
        return poisson_draws(rng, mu * (rng.standard_gamma(alpha, size) / alpha))
