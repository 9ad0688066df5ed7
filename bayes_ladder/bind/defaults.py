"""Default priors, set from the data so that they follow its units.

Each prior on a spread τ vanishes linearly at τ = 0. For counts, τ² is 1/concentration or 1/shape,
and an InverseGamma(1, b) on those is an exponential on τ².
"""

import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayes_ladder.bind.algebra import Element, element, scalar, scalars, weights
from bayes_ladder.bind.frames import By, Frame
from bayes_ladder.bind.validate import known_error, link_of
from bayes_ladder.errors import DataError, SpecError
from bayes_ladder.spec.distributions import Distribution, distribution
from bayes_ladder.spec.expressions import Const, Expr, number, total
from bayes_ladder.spec.nodes import Observed, Spec, Variable, variables_in
from bayes_ladder.tables.table import Labels


class Scales:
    """The location and size of a response and of its covariates, on the link's scale."""

    def __init__(self, observed: Observed, frame: Frame, groupings: dict[By, Labels]) -> None:
        parts = link_of(observed.likelihood)
        if parts is None:
            raise SpecError(f"There are no default priors for a {observed.likelihood.name}.")
        self.observed, self.frame, self.groupings, self.link = observed, frame, groupings, parts
        self.columns = weights(scalar(parts.predictor))
        self.offset = self.columns.pop(None, Const(0.0))
        self.is_binomial = observed.likelihood.name in ("Bernoulli", "Binomial")
        self.is_plain = parts.inverse is None and not observed.likelihood.family.discrete

    @cached_property
    def finest(self) -> tuple[By, int]:
        sizes = [(by, len(labels.levels)) for by, labels in self.groupings.items()]
        return max(sizes, key=lambda item: item[1], default=((), 1))

    @cached_property
    def row_weights(self) -> np.ndarray | None:
        """With known errors each group counts once, and its rows by their precision."""
        error = known_error(self.observed.likelihood)
        if error is None:
            return self.frame.frequency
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
        amount = self.observed.likelihood.usual.get("n", self.link.exposure)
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


def settle_priors(spec: Spec, scales: Scales) -> Spec:
    if not scales.frame.size:
        raise DataError(
            "No row carries information (no trials, no exposure or infinite errors), so default "
            "priors cannot be set. Give them with priors=."
        )
    centre, size = scales.response
    wide = (5.0 if scales.is_plain else 2.5) * size

    def each(variable: Variable, value: Any) -> Any:
        values = [value(part) for part in scalars(variable).flat]
        return values if variable.shape else values[0]

    def spread(hyper: Variable) -> Distribution:
        owner = next(p for p in spec.params if hyper in variables_in(*p.prior.args))
        reach = 1.0
        if owner.correlation is not None and scales.columns.get(element(owner)) == Const(1.0):
            # The intercept is the line's height at 0, which may be far from the data.
            partners = [p for p in spec.params if p.correlation == owner.correlation and p != owner]
            slopes = [part for p in partners for part in scalars(p).flat]
            reach = math.hypot(
                1, *(scales.moments(scales.columns[s])[0] / scales.size(s) for s in slopes)
            )
        rate = (2.0 / size if scales.is_plain else 0.75) / reach
        return distribution(
            "Gamma", alpha=2, beta=each(owner, lambda part: rate * scales.size(part))
        )

    def prior(variable: Variable) -> Distribution:
        match variable.prior.name.removeprefix("default "):
            case "location":
                return distribution("Normal", mu=height(variable), sigma=wide)
            case "coefficient":
                return distribution(
                    "Normal", mu=0, sigma=each(variable, lambda part: wide / scales.size(part))
                )
            case "spread":
                return spread(variable)
            case "noise":
                return distribution("Gamma", alpha=2, beta=2 / size)
            case "proportion":
                return distribution("LogitNormal", mu=centre, sigma=2)
            case "rate":
                return distribution("LogNormal", mu=centre, sigma=2)
            case "single rate":
                return distribution("Gamma", alpha=1, beta=0.2 / scales.rate)
            case "concentration":
                return distribution("InverseGamma", alpha=1, beta=0.5 / scales.scatter())
        return distribution("InverseGamma", alpha=1, beta=0.1)

    @cache
    def settled(variable: Any) -> Any:
        return replace(variable, prior=prior(variable)) if variable.prior.is_default else variable

    def height(variable: Variable) -> Any:
        """An intercept's prior is on the prediction at the covariates' means, not at zero."""
        shifts = []
        for slope in coefficients(spec, scales) if variable.name == "Intercept" else ():
            means = each(slope, lambda part: scales.frame.mean(scales.columns[part]))
            shifts.append(means @ settled(slope) if slope.shape else means * settled(slope))
        return centre - total(shifts) if shifts else centre

    return spec.revised(settled)


def coefficients(spec: Spec, scales: Scales) -> list[Variable]:
    """The ungrouped variables that multiply a covariate."""
    names = {
        p.name for p, column in scales.columns.items() if p and not p.by and number(column) is None
    }
    return [variable for name, variable in spec.variables.items() if name in names]


def element_name(variable: Variable, index: int) -> str:
    if not variable.shape:
        return variable.name
    places = np.unravel_index(index, variable.lengths)
    labels = [
        str(i) if isinstance(axis, int) else axis[i] for axis, i in zip(variable.shape, places)
    ]
    return f"{variable.name}[{', '.join(labels)}]"
