"""Default priors, set from the data so that they follow its units.

Each prior on a spread τ vanishes linearly at τ = 0. For counts, τ² is 1/concentration or 1/shape,
and an InverseGamma(1, b) on those is an exponential on τ².
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_ladder.errors import DataError, SpecError
from bayes_ladder.expressions.tree import Const, Expr, as_expr, number
from bayes_ladder.families.distributions import Distribution, distribution
from bayes_ladder.families.family import Role
from bayes_ladder.model.frames import By, Frame
from bayes_ladder.model.rules import known_error
from bayes_ladder.spec.algebra import Element, element, link_of, scalar, scalars, weights
from bayes_ladder.spec.nodes import Hyper, Param, Variable, variables_in
from bayes_ladder.spec.whole import Observed, Spec
from bayes_ladder.tables.table import Labels

# The default for a correlation whose spreads do not all have default priors.
_PLAIN_CORRELATION = distribution("LKJCorr", eta=2)


class Scales:
    """The location and size of a response and of its covariates, on the link's scale."""

    def __init__(self, observed: Observed, frame: Frame, groupings: dict[By, Labels]) -> None:
        parts = link_of(observed.likelihood)
        if parts is None:
            raise SpecError(f"There are no default priors for a {observed.likelihood.name}.")
        self.observed, self.frame, self.groupings, self.link = observed, frame, groupings, parts
        self.columns = weights(scalar(parts.predictor))
        self.offset = self.columns.pop(None, Const(0.0))
        self.is_binomial = observed.likelihood.family.counts_successes
        self.is_plain = parts.inverse is None and not observed.likelihood.family.discrete

    @cached_property
    def finest(self) -> tuple[By, int]:
        sizes = [(by, len(labels.levels)) for by, labels in self.groupings.items()]
        return max(sizes, key=lambda item: item[1], default=((), 1))

    @cached_property
    def row_weights(self) -> np.ndarray | None:
        """A row counts once for each trial. With known errors each group counts once, and its
        rows by their precision."""
        error, frequency = known_error(self.observed.likelihood), self.frame.frequency
        if self.is_binomial and np.ndim(self.amounts):
            return self.amounts if frequency is None else self.amounts * frequency
        if error is None:
            return frequency
        precision = self.frame.column(error) ** -2.0
        by, groups = self.finest
        share = precision / self.frame.sums(by, groups, precision)[self.frame.codes.get(by, 0)]
        return share if self.frame.frequency is None else share * self.frame.frequency

    def moments(self, expr: Expr) -> tuple[float, float]:
        values = self.frame.data(expr)
        if not np.ndim(values):
            return float(values), 0.0
        mean = self.frame.mean(expr, self.row_weights)
        centred = values - mean
        weighted = centred if self.row_weights is None else centred * self.row_weights
        count = len(values) if self.row_weights is None else self.row_weights.sum()
        return mean, math.sqrt(np.einsum("i,i", weighted, centred) / count)

    @cached_property
    def amounts(self) -> Any:
        """Each row's trials or exposure."""
        amount = self.observed.likelihood.trials or self.link.exposure
        return 1.0 if amount is None else self.frame.data(amount)

    @cached_property
    def rate(self) -> float:
        """The pooled rate, kept off its bounds by half an event."""
        events = self.frame.sums((), 1, self.frame.column(self.observed.response))[0]
        amounts = (
            self.amounts
            if self.is_binomial
            else self.amounts * np.exp(self.frame.data(self.offset))
        )
        half = 0.5 * self.observed.likelihood.family.discrete
        return float((events + half) / (self.frame.sums((), 1, amounts)[0] + self.is_binomial))

    @cached_property
    def response(self) -> tuple[float, float]:
        """Where the linear predictor lies, and its scale."""
        if self.is_binomial:
            return math.log(self.rate / (1 - self.rate)) - self.moments(self.offset)[0], 1.0
        if not self.is_plain:
            return math.log(self.rate), 1.0
        y = self.observed.response
        centre, spread = self.moments(y if self.offset == Const(0.0) else y - self.offset)
        error = known_error(self.observed.likelihood)
        if error is not None:
            precision = self.frame.sums(*self.finest, self.frame.column(error) ** -2.0)
            spread = math.hypot(spread, np.median(precision[precision > 0]) ** -0.5)
        return centre, spread or abs(centre) or 1.0

    def size(self, part: Element) -> float:
        """How far a column moves the predictor when its coefficient is 1."""
        mean, spread = self.moments(self.columns.get(part, Const(1.0)))
        return spread or abs(mean) or 1.0

    def length(self, part: Element) -> float:
        """The root mean square of a column."""
        return math.hypot(*self.moments(self.columns.get(part, Const(1.0)))) or 1.0

    def scatter(self) -> float:
        """A generous τ²: the moment estimate, plus a typical group's noise up to a spread that
        is as large as the rate itself."""
        amounts = self.frame.sums(*self.finest, self.amounts)
        events = self.frame.sums(*self.finest, self.frame.column(self.observed.response))
        events, amounts, rate = events[amounts > 0], amounts[amounts > 0], self.rate
        unit = rate * (1 - rate) if self.is_binomial else rate**2
        noise = 1 / amounts / (1.0 if self.is_binomial else rate)
        typical = float(np.median(noise))
        excess = np.average(
            (events / amounts - rate) ** 2 / unit - noise, weights=1 / (noise + typical)
        )
        most = min(rate, 1 - rate) ** 2 / unit if self.is_binomial else 1.0
        relative = max(float(excess), 0.0) + min(typical, most)
        return min(relative, 0.9) / (1 - min(relative, 0.9)) if self.is_binomial else relative


def correlated_params(spec: Spec) -> dict[Hyper, list[Param]]:
    """The Params of each block whose correlation is estimated."""
    blocks: dict[Hyper, list[Param]] = {}
    for param in spec.params:
        if isinstance(param.correlation, Hyper):
            blocks.setdefault(param.correlation, []).append(param)
    return blocks


def has_default_spread(param: Variable) -> bool:
    spread = param.prior.usual.get("sigma")
    return isinstance(spread, Hyper) and spread.prior.is_default


def with_plain_correlation(variable: Any) -> Any:
    """The one default prior that needs no data."""
    is_default = variable.prior.role is Role.CORRELATION
    return replace(variable, prior=_PLAIN_CORRELATION) if is_default else variable


def settle_priors(spec: Spec, scales: Scales) -> Spec:
    if not scales.frame.size:
        raise DataError(
            "No row carries information (no trials, no exposure or infinite errors), so default "
            "priors cannot be set. Give them with priors=."
        )
    defaults = _Defaults(spec, scales)

    def settled(variable: Any) -> Any:
        return (
            replace(variable, prior=defaults(variable)) if variable.prior.is_default else variable
        )

    return spec.revised(settled)


class _Defaults:
    """The priors of a spec in standard coordinates, whose columns are orthogonal."""

    def __init__(self, spec: Spec, scales: Scales) -> None:
        self.spec, self.scales = spec, scales
        self.centre, self.size = scales.response
        shared = [part for part in scales.columns if part and not part.by]
        constant = any(number(scales.columns[part]) is not None for part in shared)
        #: Without an intercept, each coefficient's share of the constant 1.
        self.shares: dict[Element, float] = {}
        if not constant and "Intercept" not in spec.variables and self._is_regression():
            means = {part: scales.moments(scales.columns[part])[0] for part in shared}
            self.shares = {p: mean / scales.length(p) ** 2 for p, mean in means.items()}
            # Effects and noise must take up as much of the response's level as the columns cannot.
            missed = max(1 - sum(means[part] * self.shares[part] for part in shared), 0.0)
            self.size = math.hypot(self.size, self.centre * math.sqrt(missed * (missed > 1e-12)))
        self.wide = (5.0 if scales.is_plain else 2.5) * self.size
        self.joint = {
            correlation
            for correlation, params in correlated_params(spec).items()
            if correlation.prior.is_default and all(map(has_default_spread, params))
        }

    def _is_regression(self) -> bool:
        """Whether the group effects are offsets, which carry no level of their own."""
        return all(p.prior.centre == Const(0.0) for p in self.spec.params if p.by) and not any(
            not p.by and p.prior.family.proper for p in self.spec.params
        )

    def __call__(self, variable: Variable) -> Distribution:
        match variable.prior.role:
            case Role.LOCATION:
                return distribution("Normal", mu=self.centre, sigma=self.wide)
            case Role.COEFFICIENT:
                return self._coefficient(variable)
            case Role.SPREAD:
                return self._spread(variable)
            case Role.CORRELATION if variable in self.joint:
                return Distribution("RootWishartCorr")
            case Role.CORRELATION:
                return _PLAIN_CORRELATION
            case Role.NOISE:
                return distribution("Gamma", alpha=2, beta=2 / self.size)
            case Role.PROPORTION:
                return distribution("LogitNormal", mu=self.centre, sigma=2)
            case Role.RATE:
                return distribution("LogNormal", mu=self.centre, sigma=2)
            case Role.SINGLE_RATE:
                return distribution("Gamma", alpha=1, beta=0.2 / self.scales.rate)
            case Role.CONCENTRATION:
                return distribution("InverseGamma", alpha=1, beta=0.5 / self.scales.scatter())
        return distribution("InverseGamma", alpha=1, beta=0.1)

    def _coefficient(self, variable: Variable) -> Distribution:
        """Zellner's g-prior: the predictor is the response's level, give or take `wide` along
        every direction that the columns span."""
        size = self.scales.length if self.shares else self.scales.size
        mean = _each(variable, lambda part: self.centre * self.shares[part]) if self.shares else 0
        spread = _each(variable, lambda part: self.wide / size(part))
        return distribution("Normal", mu=mean, sigma=spread)

    def _spread(self, hyper: Variable) -> Distribution:
        scales = self.scales
        owner = next(p for p in self.spec.params if hyper in variables_in(*p.prior.args))
        rate = 2.0 / self.size if scales.is_plain else 0.75
        if owner.correlation in self.joint:
            # The effects share the variance that one alone would have.
            partners = correlated_params(self.spec)[owner.correlation]
            rate *= math.sqrt(sum(math.prod(param.lengths) for param in partners))
            rates = _each(owner, lambda part: rate * scales.length(part))
            return Distribution("RootWishartSpread", (("rate", as_expr(rates)),))
        rate /= self._reach(owner)
        return distribution("Gamma", alpha=2, beta=_each(owner, lambda p: rate * scales.size(p)))

    def _reach(self, owner: Param) -> float:
        """An intercept beside uncentred slopes is a line's height at 0, far from the data."""
        scales = self.scales
        if owner.correlation is None or scales.columns.get(element(owner)) != Const(1.0):
            return 1.0
        partners = [p for p in self.spec.params if p.correlation == owner.correlation]
        slopes = [part for p in partners if p != owner for part in scalars(p).flat]
        means = (scales.moments(scales.columns[part])[0] / scales.size(part) for part in slopes)
        return math.hypot(1, *means)


def _each(variable: Variable, value: Callable[[Element], float]) -> Any:
    values = [value(part) for part in scalars(variable).flat]
    return values if variable.shape else values[0]


def element_name(variable: Variable, index: int) -> str:
    if not variable.shape:
        return variable.name
    places = np.unravel_index(index, variable.lengths)
    labels = [
        str(i) if isinstance(axis, int) else axis[i] for axis, i in zip(variable.shape, places)
    ]
    return f"{variable.name}[{', '.join(labels)}]"
