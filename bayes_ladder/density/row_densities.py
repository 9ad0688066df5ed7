"""The log density of one row, with derivatives by its arguments up to the third.

A density is a distribution over numbered `Slot`s, so models of the same shape share one. The
derivatives come from PyMC's own log densities, unless the family offers a kernel of its own.
"""

import functools
from dataclasses import dataclass
from typing import Any

from bayes_ladder.expressions.tree import Expr, node
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.kernels import RowKernel
from bayes_ladder.internals.pymc import stabilised
from bayes_ladder.numerics.programs import GRAPH_LOCK, Program, gradients, whole_powers_as_products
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

        inputs = [pt.dscalar() for _ in range(self.form.slots)]

        def build(expr: Expr) -> Any:
            return fold(
                expr, lambda part: inputs[part.place] if isinstance(part, Slot) else None, pt
            )

        density = (
            pt.constant(0.0, dtype="float64") if self.form.extra is None else build(self.form.extra)
        )
        if (used := self.form.used) is not None:
            density = density + used.family.log_density(used, build(self.form.value), build)
        return inputs, whole_powers_as_products(stabilised(density))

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


class HandWritten(Density):
    """A family's own kernel in place of the graph."""

    def __init__(self, form: Form, kind: type[RowKernel]) -> None:
        super().__init__(form)
        kernel = kind(form.varying, self.pairs)
        self.cost, self.overhead = kernel.cost, kernel.overhead
        # Bound directly, since a sampler calls them at every step.
        self.evaluate, self.third = kernel.evaluate, kernel.third  # type: ignore[method-assign]


@functools.lru_cache(maxsize=512)
def density_of(form: Form, kernel: type[RowKernel] | None = None) -> Density:
    return Density(form) if kernel is None else HandWritten(form, kernel)
