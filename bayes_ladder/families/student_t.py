"""Student's t distribution."""

from typing import Any

from bayes_ladder.expressions.tree import Const
from bayes_ladder.families.distributions import Distribution, default
from bayes_ladder.families.family import Family, Role
from bayes_ladder.families.libraries import np, pt
from bayes_ladder.families.parameters import MU, SIGMA, Parametrisation, positive
from bayes_ladder.families.stable import log_rising, where_positive


class StudentT(Family):
    parameters = (positive("nu"), MU, SIGMA)
    alternatives = (
        Parametrisation(
            (positive("nu"), MU, positive("lam")), lambda nu, mu, lam: (nu, mu, lam**-0.5)
        ),
    )
    location, scale, predicted = "mu", "sigma", "mu"
    formula_names, formula_columns = ("student_t", "t"), ("se",)
    # The prior on the tails is that of Juárez and Steel (2010).
    own_priors = {
        "nu": Distribution("Gamma", (("alpha", Const(2.0)), ("beta", Const(0.1)))),
        "sigma": default(Role.NOISE),
    }

    def logp(self, value: Any, nu: Any, mu: Any, sigma: Any) -> Any:
        """Accurate however large nu is."""
        z = (value - mu) / sigma
        tails = log_rising(0.5, nu / 2) - (nu + 1) / 2 * pt.log1p(z * z / nu)
        return where_positive(tails - pt.log(sigma * np.sqrt(2 * np.pi)), nu, sigma)

    def scipy(self, nu: Any, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return "t", nu, mu, sigma

    def draw(self, rng: Any, size: tuple[int, ...], nu: Any, mu: Any, sigma: Any) -> Any:
        return mu + sigma * rng.standard_t(nu, size)
