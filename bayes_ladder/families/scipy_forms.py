"""A family's distribution functions, by the method's name."""

from typing import Any

from bayes_ladder.families.distributions import Distribution


def function(used: Distribution, method: str, x: Any, values: list[Any]) -> Any:
    """`cdf`, `sf` or `ppf` at x, or `mean`, given the values of the usual parameters."""
    if method == "mean":
        return used.family.expectation(*values)
    return getattr(used.family, method)(x, *values)
