"""A weighted sum of normals. Each parameter is a list, with an entry for each component."""

import functools
from collections.abc import Callable
from typing import Any

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Const, Expr, Matrix
from bayes_ladder.families.distributions import constants_in
from bayes_ladder.families.family import Build, Family, Use
from bayes_ladder.families.libraries import elementwise, np, pm, pt
from bayes_ladder.families.normal import Normal
from bayes_ladder.families.parameters import (
    positive,
    probability,
    real,
)
from bayes_ladder.families.stable import (
    log_add,
)

_NORMAL = Normal()


def _items(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Const) and isinstance(expr.value, tuple):
        return tuple(map(Const, expr.value))
    return expr.args if isinstance(expr, Matrix) else (expr,)


class NormalMixture(Family):
    parameters = (probability("w"), real("mu"), positive("sigma"))
    takes_lists = is_normal_mixture = True

    def check(self, used: Use) -> None:
        weights = used.args[0]
        if isinstance(weights, Const) and abs(sum(constants_in(weights)) - 1) > 1e-9:
            raise SpecError(f"NormalMixture's weights must add up to 1, in {used}.")
        self.components(used)

    def components(self, used: Use) -> list[tuple[Expr, ...]]:
        lists = [_items(arg) for arg in used.args]
        size = len(lists[0])
        if size < 2 or any(len(values) not in (1, size) for values in lists):
            raise SpecError(
                "NormalMixture takes a list of two or more weights, and as many means and sigmas."
            )
        return list(zip(*(values * (size // len(values)) for values in lists)))

    def pymc_form(self, used: Use, build: Build) -> tuple[Any, dict[str, Any]]:
        stacked = (pt.stack(pt.broadcast_arrays(*x), axis=-1) for x in self.values(used, build))
        return pm.NormalMixture, dict(zip(self.names, stacked))

    def log_density(self, used: Use, value: Any, build: Build) -> Any:
        """Written out, so that it stays elementwise."""
        terms = [
            pt.log(build(w)) + _NORMAL.logp(value, build(mu), build(sigma))
            for w, mu, sigma in self.components(used)
        ]
        return functools.reduce(log_add, terms)

    def values(self, used: Use, evaluate: Callable[[Expr], Any]) -> list[Any]:
        return [list(map(evaluate, parts)) for parts in zip(*self.components(used))]

    def cdf(self, x: Any, *lists: Any) -> Any:
        return sum(w * _NORMAL.cdf(x, mu, sigma) for w, mu, sigma in zip(*lists))

    def sf(self, x: Any, *lists: Any) -> Any:
        return sum(w * _NORMAL.sf(x, mu, sigma) for w, mu, sigma in zip(*lists))

    def expectation(self, weights: Any, means: Any, sigmas: Any) -> Any:
        return sum(w * mu for w, mu in zip(weights, means))

    def ppf(self, q: Any, weights: Any, means: Any, sigmas: Any) -> Any:
        """The root of cdf − q, which lies between the components' own quantiles."""
        size = len(weights)

        def excess(x: Any, q: Any, *flat: Any) -> Any:
            return self.cdf(x, flat[:size], flat[size:-size], flat[-size:]) - q

        ends = np.broadcast_arrays(*(_NORMAL.ppf(q, *normal) for normal in zip(means, sigmas)))
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        args = (q, *weights, *means, *sigmas)
        with np.errstate(all="ignore"):
            root = elementwise.find_root(excess, (low, high), args=args).x
            # Rounding can leave no change of sign, when the root is at an end.
            return np.where(np.isnan(root), np.where(excess(low, *args) < 0, high, low), root)
