"""The route for one Param that meets its own rows through a conjugate pair.

Exact. The rows are read once; each evaluation then costs in proportion to the number of groups
with distinct statistics.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bayes_ladder.expressions.tree import Const, Expr
from bayes_ladder.families.family import Conjugacy
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.spreads import direct
from bayes_ladder.model.values import Quantity, of_hypers
from bayes_ladder.numerics.laws import Law, Normal
from bayes_ladder.routes.guess import neutral, rough_guess
from bayes_ladder.routes.hyper_map import HyperMap
from bayes_ladder.routes.pairs import BetaPair, GammaPair, NormalPair, Pair
from bayes_ladder.routes.route import (
    Cost,
    DoesNotApply,
    Guide,
    IndependentGroups,
    Route,
    Traits,
    highest_peaks,
)
from bayes_ladder.spec.algebra import HYPER, Element, Monomial, content, expand, is_known, term
from bayes_ladder.tables.table import Table

_CHUNK = 500_000
# The mean and spread that make each conjugate prior flat in θ.
_FLAT = {
    Conjugacy.NORMAL_NORMAL: (0.0, 1e100),
    Conjugacy.BETA_BINOMIAL: (0.5, 2.0),
    Conjugacy.GAMMA_POISSON: (1e100, 1.0),
}


def split_noise(sigma: Expr) -> tuple[Expr, Expr]:
    """A normal likelihood's sigma as data times an expression of Hypers."""
    terms = expand(sigma)
    if content(sigma) == HYPER:
        return Const(1.0), sigma
    if len(terms) != 1 or next(iter(terms)).rest:
        raise DoesNotApply("its sigma is not a column times a function of Hypers")
    ((key, coefficient),) = terms.items()
    return key.column, term(Monomial(hypers=key.hypers), coefficient)


class Conjugate(Route):
    name = "conjugate"

    def __init__(self, bound: Bound) -> None:
        self.bound, layout = bound, bound.layout
        only = bound.only
        if only is None or len(layout.theta) != 1:
            raise DoesNotApply("it needs one Observed and one Param with a single value a group")
        self.part = layout.theta[0]
        if layout.latents[self.part].precision is not None:
            raise DoesNotApply(f"the levels of {self.part.name!r} are not independent")
        prior, like, frame = bound.priors.get(self.part), only.likelihood, only.frame
        if prior is None or like is None or any(content(arg) & ~HYPER for arg in prior.args):
            raise DoesNotApply(f"the prior of {self.part.name!r} differs between groups")
        population = prior.family.population(prior)
        if population is None or population.conjugacy is not like.family.conjugacy:
            raise DoesNotApply(f"a {prior.name} prior is not conjugate to a {like.name}")
        self.conjugacy = population.conjugacy
        terms = expand(like.mean)  # type: ignore[arg-type]
        key, coefficient = next(iter(terms.items()))
        plain = self.conjugacy is Conjugacy.GAMMA_POISSON or (coefficient == 1 and not key.data)
        trials = like.trials or Const(1.0)
        if len(terms) != 1 or key.variables != (self.part,) or not plain or not is_known(trials):
            raise DoesNotApply(f"the likelihood's mean is not {self.part.name!r} itself")
        self.groups = layout.levels(self.part.by)
        shared = (
            frame.codes.get(self.part.by, 0),
            partial(frame.sums, self.part.by, self.groups),
            frame.table.constant,
        )
        y, sigma = frame.column(only.observed.response), Const(1.0)
        self.pair: Pair
        if self.conjugacy is Conjugacy.NORMAL_NORMAL:
            error, sigma = split_noise(like.usual["sigma"])  # type: ignore[assignment]
            self.pair = NormalPair(y, frame.data(error) ** -2.0, *shared)
        elif self.conjugacy is Conjugacy.GAMMA_POISSON:
            self.pair = GammaPair(y, frame.data(term(Monomial(key.data), coefficient)), *shared)
        else:
            self.pair = BetaPair(y, frame.data(trials), *shared)
        self.prior, self.exprs = prior, (population.mean, population.spread, sigma)
        self.inputs = HyperMap(self.exprs, layout)
        self._equip()

    def _equip(self) -> None:
        is_normal, distinct = self.conjugacy is Conjugacy.NORMAL_NORMAL, self.pair.distinct
        usual = Cost.usual(3e4 + distinct * (10 if is_normal else 80), self.bound)
        quantiles = usual.quantiles if is_normal else 6e3 * distinct
        # Every draw has its own η at no extra cost.
        cost = Cost(usual.evaluation, usual.evaluation - 2.7e4, 1.0, quantiles)
        self.traits = Traits(cost, is_closed=True)
        self.theta, self.guide = _Posteriors(self), _Scan(self)

    def without_population(self) -> "Conjugate":
        """The same with a prior that is flat in θ."""
        route = copy.copy(self)
        flat = map(Const, _FLAT[self.conjugacy])
        route.inputs = HyperMap([*flat, self.exprs[2]], self.bound.layout)
        route._remembered = None, None
        route._equip()
        return route

    @property
    def everyone(self) -> Quantity:
        """θ in every group."""
        return Quantity(
            self.part, Frame(Table(self.groups), {self.part.by: np.arange(self.groups)})
        )

    def _log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        inputs, jacobian = self.inputs(eta)
        value, *slopes = self.pair.log_marginal(*inputs, True)  # type: ignore[call-arg]
        return float(value[0]), np.array(slopes) @ jacobian

    def _columns(self, etas: np.ndarray) -> Any:
        return self.inputs.many(etas).T[:, :, None]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        step = max(1, _CHUNK // max(self.pair.distinct, 1))
        chunks = (self._columns(etas[at : at + step]) for at in range(0, len(etas), step))
        return np.concatenate([self.pair.log_marginal(*chunk, False)[0][:, 0] for chunk in chunks])  # type: ignore[call-arg]


class _Posteriors(IndependentGroups):
    def __init__(self, route: Conjugate) -> None:
        self.pair, self.inputs, self.layout = route.pair, route.inputs, route.bound.layout
        self.part, self.groups = route.part, route.groups

    def _posterior(self, etas: np.ndarray, groups: np.ndarray | None = None) -> Law:
        mean, spread, sigma = self.inputs.many(etas).T[:, :, None]
        return self.pair.posterior(
            mean, spread, sigma, np.arange(self.groups) if groups is None else groups
        )

    def centre(self, eta: np.ndarray) -> np.ndarray:
        law = self._posterior(eta[None])
        return np.append(eta, law.mean[0] if law.index is None else law.mean[0, law.index])

    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([etas, self.draw_groups(etas, rng, np.arange(self.groups))])

    def draw_groups(
        self, etas: np.ndarray, rng: np.random.Generator, groups: np.ndarray
    ) -> np.ndarray:
        law = self._posterior(etas, groups)
        return (law if law.index is None else law.take(law.index)).draw(rng)

    def laws(self, etas: np.ndarray, quantities: list[Quantity]) -> list[Law | None]:
        return [self._law(etas, quantity) for quantity in quantities]

    def _law(self, etas: np.ndarray, quantity: Quantity) -> Law | None:
        frame = quantity.frame
        codes = frame.codes.get(self.part.by, np.zeros(frame.size, np.intp))
        if quantity.expr == self.part:
            return self._posterior(etas, np.minimum(codes, self.groups))
        terms = expand(quantity.expr)
        linear = all(key.rest in ((), (self.part,)) for key in terms) and any(
            key.rest for key in terms
        )
        if not linear or not isinstance(self.pair, NormalPair):
            return None
        law = self._posterior(etas, np.minimum(codes, self.groups))
        parts: list[Any] = [0.0, 0.0]
        for key, coefficient in terms.items():
            factor = of_hypers(term(Monomial(hypers=key.hypers), coefficient), self.layout, etas)
            parts[len(key.rest)] = parts[len(key.rest)] + factor * frame.data(key.column)
        return Normal(parts[0] + parts[1] * law.mean, parts[1] ** 2 * law.variance)

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        return self.pair.shrinkage(*self.inputs(eta)[0])

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        mean, _, sigma = self.inputs(eta)[0]
        return 1 / np.full((1, 1, 1), self.pair.typical_noise(mean, sigma))


class _Scan(Guide):
    """Starts at every local maximum of a scan over the spread."""

    starts_cover_all_peaks = True

    def __init__(self, route: Conjugate) -> None:
        super().__init__(route.bound)
        self.route, self.pair = route, route.pair
        self.mean, self.spread, self.sigma = (direct(expr) for expr in route.exprs)

    def starts(self) -> list[np.ndarray]:
        eta, pair = self._first(), self.pair
        if not pair.distinct or not len(eta):
            return [eta]
        mean, _, sigma = self.route.inputs(eta)[0]
        means, spreads = pair.scan(mean, sigma)
        etas = np.tile(eta, (len(spreads), 1))
        for part, values in self._settings(means, spreads):
            self._set(etas, part, values)
        if self.sigma and self.spread and self.mean and isinstance(pair, NormalPair):
            self._share_variance(etas, pair, means, spreads / sigma, sigma)
        return highest_peaks(etas, self.route.log_marginals(etas)) or [eta]

    def _first(self) -> np.ndarray:
        pair, layout = self.pair, self.bound.layout
        is_all_scanned = pair.distinct and set(layout.eta) <= {self.mean, self.spread, self.sigma}
        eta = neutral(self.bound) if is_all_scanned else rough_guess(self.bound)
        if pair.distinct and self.sigma and isinstance(pair, NormalPair):
            within = pair.within / max(pair.rows - pair.groups, 1)
            eta[layout.start(self.sigma)] = np.sqrt(within or np.var(pair.raw) / 2 or 1.0)
        return eta

    def _settings(self, means: np.ndarray, spreads: np.ndarray) -> list[tuple[Any, np.ndarray]]:
        """The Hypers that give the population these means and spreads, with their values."""
        prior, settings = self.route.prior, [(self.mean, means), (self.spread, spreads)]
        if prior.parametrisation.names != prior.family.shapes:
            return settings
        if self.route.conjugacy is Conjugacy.BETA_BINOMIAL:
            shapes = means * spreads, (1 - means) * spreads
        else:
            shapes = spreads, spreads / means
        return [*settings, *zip(map(direct, prior.args), shapes)]

    def _set(self, etas: np.ndarray, part: Element | None, values: np.ndarray) -> None:
        if part is not None:
            support = self.bound.spec.supports[part.name]
            etas[:, self.bound.layout.start(part)] = np.clip(values, *support)

    def _share_variance(
        self,
        etas: np.ndarray,
        pair: NormalPair,
        means: np.ndarray,
        ratios: np.ndarray,
        sigma: float,
    ) -> None:
        """A small tau leaves more to sigma, so each ratio of them takes the size that suits it."""
        squares = pair.scatter + pair.count * (pair.centre - means[:, None]) ** 2
        between = (squares / (1 / pair.weight + ratios[:, None] ** 2)).sum(axis=1)
        growth = np.sqrt((pair.within + between) / pair.rows) / sigma
        for part in filter(None, (self.sigma, self.spread)) if growth.all() else ():
            self._set(etas, part, etas[:, self.bound.layout.start(part)] * growth)
