"""The route for one Param that meets its own rows through a conjugate pair.

Exact. The rows are read once; each evaluation then costs in proportion to the number of groups
with distinct statistics.
"""

from functools import partial
from typing import Any

import numpy as np

from bayes_ladder.expressions.tree import Const, Expr
from bayes_ladder.families.family import Conjugacy
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Quantity, of_hypers
from bayes_ladder.numerics import laws
from bayes_ladder.routes.guess import neutral, rough_guess
from bayes_ladder.routes.pairs import BetaPair, GammaPair, NormalPair, Pair
from bayes_ladder.routes.route import DoesNotApply, HyperMap, Route, direct, highest_peaks
from bayes_ladder.spec.algebra import HYPER, Element, Monomial, content, expand, is_known, term
from bayes_ladder.tables.table import Table

_CHUNK = 500_000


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
        super().__init__(bound)
        only = bound.only
        if only is None or len(self.layout.theta) != 1:
            raise DoesNotApply("it needs one Observed and one Param with a single value a group")
        self.theta = self.layout.theta[0]
        prior, like, frame = bound.priors.get(self.theta), only.likelihood, only.frame
        if prior is None or like is None or any(content(arg) & ~HYPER for arg in prior.args):
            raise DoesNotApply(f"the prior of {self.theta.name!r} differs between groups")
        population = prior.family.population(prior)
        if population is None or population.conjugacy is not like.family.conjugacy:
            raise DoesNotApply(f"a {prior.name} prior is not conjugate to a {like.name}")
        self.conjugacy = population.conjugacy
        terms = expand(like.mean)  # type: ignore[arg-type]
        key, coefficient = next(iter(terms.items()))
        plain = self.conjugacy is Conjugacy.GAMMA_POISSON or (coefficient == 1 and not key.data)
        trials = like.trials or Const(1.0)
        if len(terms) != 1 or key.variables != (self.theta,) or not plain or not is_known(trials):
            raise DoesNotApply(f"the likelihood's mean is not {self.theta.name!r} itself")
        self.groups = self.layout.levels(self.theta.by)
        shared = (
            frame.codes.get(self.theta.by, 0),
            partial(frame.sums, self.theta.by, self.groups),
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
        self.inputs = HyperMap(self.exprs, self.layout)
        self.work = 3e4 + self.pair.distinct * (
            10 if self.conjugacy is Conjugacy.NORMAL_NORMAL else 80
        )

    @property
    def everyone(self) -> Quantity:
        """θ in every group."""
        return Quantity(
            self.theta, Frame(Table(self.groups), {self.theta.by: np.arange(self.groups)})
        )

    @property
    def batch_work(self) -> float:
        return self.work - 2.7e4

    @property
    def draw_work(self) -> float:
        return 1.0  # every draw has its own η at no extra cost

    @property
    def law_work(self) -> float:
        return super().law_work if isinstance(self.pair, NormalPair) else 6e3 * self.pair.distinct

    def log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        inputs, jacobian = self.inputs(eta)
        value, *slopes = self.pair.log_marginal(*inputs, True)  # type: ignore[call-arg]
        return float(value[0]), np.array(slopes) @ jacobian

    def _columns(self, etas: np.ndarray) -> Any:
        return self.inputs.many(etas).T[:, :, None]

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        step = max(1, _CHUNK // max(self.pair.distinct, 1))
        chunks = (self._columns(etas[at : at + step]) for at in range(0, len(etas), step))
        return np.concatenate([self.pair.log_marginal(*chunk, False)[0][:, 0] for chunk in chunks])  # type: ignore[call-arg]

    def _posterior(self, etas: np.ndarray, groups: np.ndarray | None = None) -> laws.Law:
        mean, spread, sigma = self._columns(etas)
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

    def law(self, etas: np.ndarray, quantity: Quantity) -> laws.Law | None:
        frame = quantity.frame
        codes = frame.codes.get(self.theta.by, np.zeros(frame.size, np.intp))
        if quantity.expr == self.theta:
            return self._posterior(etas, np.minimum(codes, self.groups))
        terms = expand(quantity.expr)
        linear = all(key.rest in ((), (self.theta,)) for key in terms) and any(
            key.rest for key in terms
        )
        if not linear or not isinstance(self.pair, NormalPair):
            return None
        law = self._posterior(etas, np.minimum(codes, self.groups))
        parts: list[Any] = [0.0, 0.0]
        for key, coefficient in terms.items():
            factor = of_hypers(term(Monomial(hypers=key.hypers), coefficient), self.layout, etas)
            parts[len(key.rest)] = parts[len(key.rest)] + factor * frame.data(key.column)
        return laws.Normal(parts[0] + parts[1] * law.mean, parts[1] ** 2 * law.variance)

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        return self.pair.shrinkage(*self.inputs(eta)[0])

    def sampling_variance(self, eta: np.ndarray, part: Element) -> float:
        mean, _, sigma = self.inputs(eta)[0]
        return self.pair.typical_noise(mean, sigma)

    def starts(self) -> list[np.ndarray]:
        """Every local maximum of a scan over the spread."""
        mean, spread, sigma = (direct(expr) for expr in self.exprs)
        scanned = self.pair.distinct and set(self.layout.eta) <= {mean, spread, sigma}
        eta = neutral(self.bound) if scanned else rough_guess(self.bound)
        if not self.pair.distinct or not len(eta):
            return [eta]
        if sigma and isinstance(self.pair, NormalPair):
            within = self.pair.within / max(self.pair.rows - self.pair.groups, 1)
            eta[self.layout.start(sigma)] = np.sqrt(within or np.var(self.pair.raw) / 2 or 1.0)
        inputs = self.inputs(eta)[0]
        means, spreads = self.pair.scan(inputs[0], inputs[2])
        settings = [(mean, means), (spread, spreads)]
        if self.prior.parametrisation.names == self.prior.family.shapes:
            is_beta = self.conjugacy is Conjugacy.BETA_BINOMIAL
            shapes = (
                (means * spreads, (1 - means) * spreads) if is_beta else (spreads, spreads / means)
            )
            settings += zip(map(direct, self.prior.args), shapes)
        etas = np.tile(eta, (len(spreads), 1))
        for part, values in settings:
            if part is not None:
                etas[:, self.layout.start(part)] = np.clip(
                    values, *self.bound.spec.supports[part.name]
                )
        if sigma and isinstance(self.pair, NormalPair):
            # A small tau leaves more to sigma, so each spread takes the sigma that suits their
            # ratio.
            pair, ratios = self.pair, (spreads / inputs[2])[:, None] ** 2
            between = (pair.scatter + pair.count * (pair.centre - means[:, None]) ** 2) / (
                1 / pair.weight + ratios
            )
            growth = np.sqrt((pair.within + between.sum(axis=1)) / pair.rows) / inputs[2]
            for part in (sigma, spread) if spread and mean and growth.all() else ():
                place = self.layout.start(part)
                etas[:, place] = np.clip(
                    etas[:, place] * growth, *self.bound.spec.supports[part.name]
                )
        return highest_peaks(etas, self.log_marginals(etas)) or [eta]
