"""The log density of one row, with derivatives by its arguments up to the third.

A density is a distribution over numbered `Slot`s, so models of the same shape share one. The
derivatives come from PyMC's own log densities, except for a few that benchmarks made worth writing.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayes_ladder.expressions.tree import Expr, node
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.numerics.programs import GRAPH_LOCK, Program, gradients, whole_powers_as_products
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.spec.algebra import fold


@node
class Slot(Expr):
    """An argument: first those with latent variables, then other variables, then data."""

    place: int

    def __str__(self) -> str:
        return f"#{self.place}"


@dataclass(frozen=True)
class Form:
    """log density of `value` under `used` (or 0 without one), plus `extra`."""

    used: Distribution | None
    value: Expr
    extra: Expr | None
    latent: int
    varying: int
    slots: int


class Density:
    """Each method takes the slots' values. Second derivatives are listed by (latent slot j,
    varying slot k ≥ j)."""

    #: Roughly the nanoseconds for each row, and for each call.
    cost, overhead = 200.0, 1e5

    def __init__(self, form: Form) -> None:
        self.form = form
        self.pairs = [(j, k) for j in range(form.latent) for k in range(j, form.varying)]

    @functools.cached_property
    def _graph(self) -> tuple[list[Any], Any]:
        import pytensor.tensor as pt
        from pymc.pytensorf import rewrite_pregrad

        from bayes_ladder.model.tensors import log_density

        inputs = [pt.dscalar() for _ in range(self.form.slots)]

        def build(expr: Expr) -> Any:
            return fold(
                expr, lambda part: inputs[part.place] if isinstance(part, Slot) else None, pt
            )

        density = (
            pt.constant(0.0, dtype="float64") if self.form.extra is None else build(self.form.extra)
        )
        if self.form.used is not None:
            density = density + log_density(self.form.used, build(self.form.value), build)
        return inputs, whole_powers_as_products(rewrite_pregrad(density))

    @functools.cache  # noqa: B019  (densities themselves are cached for good)
    def _program(self, order: int) -> Program:
        import pytensor.tensor as pt

        with GRAPH_LOCK:
            inputs, density = self._graph
            varying = inputs[: self.form.varying]
            outputs = [density, *(gradients(density, varying) if order and varying else ())]
            for j in range(self.form.latent if order > 1 else 0):
                outputs += gradients(outputs[1 + j], varying[j:])
            if order < 3:
                return Program(inputs, outputs)
            seconds = [
                h
                for (_, k), h in zip(self.pairs, outputs[1 + len(varying) :])
                if k < self.form.latent
            ]
            weights = [pt.dscalar() for _ in seconds]
            return Program(
                inputs + weights, gradients(sum(w * h for w, h in zip(weights, seconds)), varying)
            )

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        """The value, then the first derivatives from order 1, then the second from order 2."""
        return self._program(order)(*args)

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        """The gradient of a weighted sum of the latent second derivatives; `known` is order 2."""
        return self._program(3)(*args, *weights)


class Logistic(Density):
    """y a − n softplus(a), for slots a, y and n. NumPy's exp and log are vectorised where
    Numba's are not, so the work passes between the two."""

    cost, overhead = 8.0, 2e4

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        from bayes_ladder.density.logistic import logistic_terms

        return logistic_terms(order, *args)

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        result = np.tanh(args[0] * -0.5) * known[2]
        result *= weights[0]
        return [result]


class LogLinear(Density):
    """y a − exp(a), for slots a and y."""

    cost, overhead = 5.0, 2e4

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        a, y = args
        mean = np.exp(a)
        value = y * a - mean
        return (
            [value] if not order else [value, y - mean] if order < 2 else [value, y - mean, -mean]
        )

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        return [weights[0] * known[2]]


class NormalByScale(Density):
    """A normal's log density, for slots r (the value less the mean) and its standard deviation."""

    cost, overhead = 6.0, 2e4

    def scale(self, slot: Any) -> tuple[Any, Any, Any]:
        """log sigma, 1 / sigma², and the derivative of log sigma by the slot."""
        return np.log(slot), 1 / (slot * slot), 1 / slot

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        log_sigma, precision, rate = self.scale(args[1])
        slope = -precision * args[0]
        squares = slope * args[0]
        found = [squares / 2 - (log_sigma + LOG_2PI / 2)]
        if order:
            found += [slope, -rate * (squares + 1)] if self.form.varying > 1 else [slope]
        if order > 1:
            bends = {
                (0, 0): lambda: -precision,
                (0, 1): lambda: -2 * rate * slope,
                (1, 1): lambda: 2 * squares,
            }
            found += [bends[pair]() for pair in self.pairs]
        return found

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        r, (_, precision, rate) = args[0], self.scale(args[1])
        both, twice = weights[1:] or (0.0, 0.0)
        by_scale = rate * precision * (2 * weights[0] + 4 * r * (twice * r - both))
        return [precision * (2 * both - 4 * twice * r), by_scale][: self.form.varying]


class NormalByLogScale(NormalByScale):
    """The same with log sigma for the second slot, which alone may be latent."""

    def scale(self, slot: Any) -> tuple[Any, Any, Any]:
        return slot, np.exp(-2 * slot), 1.0


class DefaultPrior(Density):
    """The families of the default priors, with known parameters; value and first derivative.

    A sampler calls these at every step, and a fit on an exact route then needs no PyTensor.
    """

    NAMES = ("Gamma", "InverseGamma", "LogNormal", "LogitNormal")

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        x, a, b = args
        name, log_x = self.form.used.name, np.log(x)  # type: ignore[union-attr]
        if name.endswith("Gamma"):
            sign, scaled = (1, b * x) if name == "Gamma" else (-1, b / x)
            value = a * np.log(b) - gammaln(a) + (sign * a - 1) * log_x - scaled
            return [value, (sign * (a - scaled) - 1) / x]
        log_rest, rest = (np.log1p(-x), 1 - x) if name == "LogitNormal" else (0.0, 1.0)
        z = (log_x - log_rest - a) / b
        value = -z * z / 2 - np.log(b) - LOG_2PI / 2 - log_x - log_rest
        return [value, (1 - 2 * rest - z / b) / (x * rest)]


@functools.lru_cache(maxsize=512)
def density_of(form: Form, kind: type[Density] = Density) -> Density:
    return kind(form)
