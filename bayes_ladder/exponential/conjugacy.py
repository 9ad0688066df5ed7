"""Any exponential family, and the conjugate prior that comes with it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.errors import DataError, SpecError
from bayes_ladder.exponential.forms import DataDensity, Parts, PriorDensity, improper
from bayes_ladder.exponential.tracing import Traced, program
from bayes_ladder.expressions.tree import Const, Expr, Matrix, as_expr, number
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.numerics.ranges import POSITIVE, REAL, Range
from bayes_ladder.spec.algebra import NotScalar, scalars

Function = Callable[..., Any]


class ExponentialFamily:
    """p(x | θ) = h(x) exp(η(θ) · T(x) − A(θ)), for a scalar x and a scalar or vector θ.

    `statistic` is T, `log_partition` is A and `log_base_measure` is log h. θ is the natural
    parameter η itself, unless `natural` maps it to that. `support` is θ's range, or one for each
    element; `data_support` and `discrete` describe x. `sampler(theta, rng)` draws an x for each θ.

    The conjugate prior is c(θ) exp(strength (mean · η(θ) − A(θ))) / Z, where `log_carrier` is
    log c. Z is integrated numerically unless `log_normaliser(mean, strength)` gives its log.

    Write the functions for one x or one θ, with NumPy and scipy.special or with PyTensor.
    """

    def __init__(
        self, statistic: Function, log_partition: Function,
        log_base_measure: Function | None = None, sampler: Function | None = None, *,
        log_carrier: Function | None = None, support: Any = REAL, natural: Function | None = None,
        log_normaliser: Function | None = None, discrete: bool = False,
        data_support: Range | None = None,
    ) -> None:  # fmt: skip
        traced = Traced("statistic", statistic, [None])
        self.size = size = len(traced.outputs)
        length = size if traced.is_vector else None

        def trace(role: str, function: Any, lengths: list[int | None], wanted: int = 1) -> Traced:
            found = Traced(role, function, lengths)
            if len(found.outputs) != wanted:
                raise SpecError(
                    f"`{role}` gives {len(found.outputs)} values, but must give {wanted} for a "
                    f"statistic with {size}."
                )
            return found

        def optional(role: str, function: Any, lengths: list[int | None]) -> Traced | None:
            return None if function is None else trace(role, function, lengths)

        if sampler is not None and not callable(sampler):
            raise SpecError(f"`sampler` must be a function of (theta, rng), not {sampler!r}.")
        usual = POSITIVE if discrete else REAL
        (data_range,) = _ranges("data_support", usual if data_support is None else data_support, 1)
        if discrete and not (data_range[0] >= 0 and data_range[0].is_integer()):
            raise SpecError(
                "Discrete data are counts: start `data_support` at a whole number, 0 or more."
            )
        self._parts = Parts(
            traced,
            trace("natural", natural or (lambda theta: theta), [length], size),
            trace("log_partition", log_partition, [length]),
            trace("log_carrier", log_carrier or (lambda theta: 0), [length]),
            optional("log_base_measure", log_base_measure, [None]),
            optional("log_normaliser", log_normaliser, [length, None]),
            sampler, _ranges("support", support, size), data_range, bool(discrete),
        )  # fmt: skip
        self._prior = PriorDensity(self._parts)
        self._statistic = program(traced, 1)

    @functools.cached_property
    def _data(self) -> DataDensity:
        return DataDensity(self._parts)

    def prior(self, mean: Any, strength: Any) -> ConjugatePrior:
        """The prior that is worth `strength` observations whose statistics average `mean`.

        As the prior of a Param, either may be an expression of Hypers.
        """
        means, (weight,) = _elements("mean", mean, self.size), _elements("strength", strength, 1)
        if (number(weight) or 0) < 0:
            raise SpecError(f"`strength` counts observations, so it cannot be {weight}.")
        return ConjugatePrior(self, (*means, weight))

    def likelihood(self, theta: Any) -> Distribution:
        """The distribution of an `Observed`. For a vector, give a Param with a shape, or a list."""
        return self._data.distribution(_elements("theta", theta, self.size))

    def _observations(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their statistics by (element, observation)."""
        try:
            values = np.atleast_1d(np.asarray(x, float))
        except (TypeError, ValueError) as error:
            raise DataError(f"Observations must be numbers ({error}).") from None
        if values.ndim > 1:
            raise DataError(
                f"Observations must be one number or one column, not shape {values.shape}."
            )
        with np.errstate(all="ignore"):
            statistics = np.array(
                [np.broadcast_to(t, values.shape) for t in self._statistic(values)]
            )
        (lower, upper), discrete = self._parts.data_range, self._parts.discrete
        good = (
            (values >= lower) & (values <= upper) & np.isfinite([values, *statistics]).all(axis=0)
        )
        good &= values == np.round(values) if discrete else True
        if not good.all():
            place = int(np.argmin(good))
            raise DataError(
                f"Observation {place + 1} is {values[place]:g}, but the family needs a "
                f"{'whole ' * discrete}number in [{lower:g}, {upper:g}] with a finite statistic. "
                "Correct it or remove it."
            )
        return values, statistics

    def __repr__(self) -> str:
        return f"<ExponentialFamily with {self.size} statistic{'s' * (self.size > 1)}>"


@dataclass(frozen=True, repr=False)
class ConjugatePrior:
    """Made by `ExponentialFamily.prior`. `args` are the elements of the mean, then the strength."""

    family: ExponentialFamily
    args: tuple[Expr, ...]

    @property
    def mean(self) -> Any:
        """The pseudo-data's average statistic, which need not be a posterior mean."""
        means = [_plain(arg) for arg in self.args[:-1]]
        if not self.family._parts.statistic.is_vector:
            return means[0]
        return means if any(isinstance(mean, Expr) for mean in means) else np.array(means)

    @property
    def strength(self) -> Any:
        return _plain(self.args[-1])

    @property
    def _numbers(self) -> np.ndarray:
        if None in map(number, self.args):
            raise SpecError(f"{self} depends on variables. Fit it in a Spec, or give it numbers.")
        return np.array([number(arg) for arg in self.args])

    @property
    def distribution(self) -> Distribution:
        """The record that a Param keeps."""
        if None not in map(number, self.args):
            self.log_normaliser  # noqa: B018  (refuses an improper prior)
        return self.family._prior.distribution(self.args)

    def update(self, x: Any) -> ConjugatePrior:
        """The posterior: n is added to the strength, and the means are averaged."""
        (values, statistics), numbers = self.family._observations(x), self._numbers
        if not len(values):
            return self
        strength = numbers[-1] + len(values)
        return self.family.prior(
            (numbers[-1] * numbers[:-1] + statistics.sum(axis=1)) / strength, strength
        )

    @functools.cached_property
    def log_normaliser(self) -> float:
        with np.errstate(all="ignore"):
            found = float(self.family._prior.log_normaliser(*self._numbers)[0])
        if not math.isfinite(found):
            raise improper()
        return found

    def log_evidence(self, x: Any) -> float:
        """log p(x), with θ integrated over this prior."""
        values = self.family._observations(x)[0]
        base = np.broadcast_to(self.family._data.base_on_arrays(values)[0], values.shape).sum()
        return float(self.update(values).log_normaliser - self.log_normaliser + base)

    def log_density(self, theta: Any) -> Any:
        """At one θ or an array of them; a vector's elements are on the last axis."""
        theta, size = np.asarray(theta, float), self.family.size
        theta = theta if self.family._parts.statistic.is_vector else theta[..., None]
        if theta.shape[-1:] != (size,):
            raise SpecError(
                f"θ needs {size} elements on its last axis, but has shape {theta.shape}."
            )
        self.log_normaliser  # noqa: B018  (refuses an improper prior)
        with np.errstate(all="ignore"):
            return self.family._prior.on_arrays(*np.moveaxis(theta, -1, 0), *self._numbers)[0][()]

    def expect(self, of: Function | None = None) -> Any:
        """The mean of θ, or of a smooth NumPy function of it."""
        density = self.family._prior
        with np.errstate(all="ignore"):
            for _, grid, _, weights in density.integral.tables(
                np.array([density.tilts(list(self._numbers))])
            ):
                held = weights[0] > 0
                theta = density.integral.nodes(grid)[:, held]
                theta = theta if self.family._parts.statistic.is_vector else theta[0]
                terms = np.asarray(theta if of is None else of(theta), float) * weights[0, held]
                sizes = np.abs(terms)
                outer = sizes[..., weights[0, held] < 1e-12 * weights.max()].sum(axis=-1)
                if not (np.isfinite(terms).all() and np.all(outer <= 1e-3 * sizes.sum(axis=-1))):
                    raise SpecError(
                        "That mean is infinite, or lies too far in the tails to be found. "
                        "Use a function that grows more slowly, or `quantile`."
                    )
                return terms.sum(axis=-1)[()]
        raise improper()

    def quantile(self, q: Any) -> Any:
        """Of a scalar θ."""
        if self.family.size > 1:
            raise SpecError("A vector has no quantiles. Use `expect`, or fit it in a Spec.")
        if not np.all((np.asarray(q) > 0) & (np.asarray(q) < 1)):
            raise SpecError(f"A probability must lie between 0 and 1, not {q!r}.")
        return self.family._prior.function("", "ppf", q, list(self._numbers))[()]

    def __repr__(self) -> str:
        mean = self.args[0] if len(self.args) == 2 else f"[{', '.join(map(str, self.args[:-1]))}]"
        return (
            f"<conjugate prior worth {self.args[-1]} observations with a mean statistic of {mean}>"
        )


def _plain(expr: Expr) -> Any:
    return expr if number(expr) is None else number(expr)


def _elements(role: str, value: Any, count: int) -> list[Expr]:
    """A scalar expression for each element."""
    expr = as_expr(value)
    try:
        items = scalars(expr)
    except NotScalar:  # an array function, whose shape shows only when it meets a table
        items = np.full(() if count == 1 else count, None)
    if items.size != count or items.ndim > 1:
        raise SpecError(
            f"`{role}` must have {count} element{'s' * (count > 1)}, "
            f"but {expr} has shape {items.shape}."
        )
    if isinstance(expr, Const):
        if not np.isfinite(expr.value).all():
            raise SpecError(f"`{role}` must be finite, not {expr}.")
        return list(items.flat)
    if isinstance(expr, Matrix):
        return list(expr.args)
    return [expr @ row for row in np.eye(count)] if items.ndim else [expr]


def _ranges(role: str, given: Any, count: int) -> tuple[Range, ...]:
    try:
        ends = np.broadcast_to(np.array(given, float), (count, 2))
    except (TypeError, ValueError):
        ends = np.full((1, 2), np.nan)
    if not (ends[:, 0] < ends[:, 1]).all():
        each = f", or a list of {count} such pairs" * (count > 1)
        raise SpecError(
            f"`{role}` must be (lower, upper) with lower < upper{each}, not {given!r}. "
            "Use inf for no bound."
        )
    return tuple((lower, upper) for lower, upper in ends.tolist())
