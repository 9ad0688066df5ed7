"""The family of an `ExponentialFamily`, whose functions come from the user."""

from collections.abc import Iterable
from typing import Any

from bayes_ladder.families.family import Build, Family, Use
from bayes_ladder.families.libraries import np
from bayes_ladder.families.parameters import Parameter
from bayes_ladder.numerics.ranges import Range


class Custom(Family, register=False):
    """Passes each question to `source`, which is one of the densities in `exponential/`."""

    takes_lists = True

    def __init__(
        self,
        source: Any,
        name: str,
        parameters: Iterable[Parameter],
        support: Range,
        discrete: bool = False,
    ) -> None:
        self.source, self.name, self.parameters = source, name, tuple(parameters)
        self.support, self.discrete = support, discrete
        self.concentration = ("strength",) if "strength" in self.names else ()

    def pymc_form(self, used: Use, build: Build) -> tuple[Any, dict[str, Any]]:
        return self.source.pymc_form(used, build)

    def log_density(self, used: Use, value: Any, build: Build) -> Any:
        return self.source.log_density(used, value, build)

    def cdf(self, x: Any, *values: Any) -> Any:
        return self.source.function(self.name, "cdf", x, list(values))

    def ppf(self, q: Any, *values: Any) -> Any:
        return self.source.function(self.name, "ppf", q, list(values))

    def expectation(self, *values: Any) -> Any:
        return self.source.function(self.name, "mean", None, list(values))

    def draw(self, rng: Any, size: tuple[int, ...], *values: Any) -> Any:
        if not hasattr(self.source, "sample"):
            return super().draw(rng, size, *values)
        return self.source.sample([np.broadcast_to(x, size) for x in values], rng)
