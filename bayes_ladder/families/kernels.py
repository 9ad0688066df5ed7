"""Hand-written log densities of a row, for the cases where benchmarks made one worth writing."""

import math
from typing import Any, NamedTuple, Protocol

from bayes_ladder.expressions.tree import Expr

LOG_2PI = math.log(2 * math.pi)


class RowKernel:
    """A log density and its derivatives, in NumPy, as a function of numbered slots.

    Slots with latent variables come first, then those with other variables, then data. `varying`
    counts the first two kinds. `pairs` lists the second derivatives that are wanted, by (latent
    slot j, varying slot k ≥ j).
    """

    #: Roughly the nanoseconds for each row, and for each call.
    cost, overhead = 200.0, 1e5

    def __init__(self, varying: int, pairs: list[tuple[int, int]]) -> None:
        self.varying, self.pairs = varying, pairs

    def evaluate(self, order: int, args: list[Any]) -> list[Any]:
        """The value, then the first derivatives from order 1, then the second from order 2."""
        raise NotImplementedError

    def third(self, args: list[Any], weights: list[Any], known: list[Any]) -> list[Any]:
        """The gradient of a weighted sum of the latent second derivatives; `known` is order 2."""
        raise NotImplementedError


class KernelCall(NamedTuple):
    """A kernel, the linear expression in each slot, and the constant that the kernel leaves out."""

    kernel: type[RowKernel]
    slots: list[Expr]
    constant: Expr | None = None


class Term(Protocol):
    """What a family may ask about the term for which it offers a kernel."""

    @property
    def value(self) -> Expr:
        """What the density is of."""

    @property
    def is_plain_prior(self) -> bool:
        """Whether the value is one variable, not latent, and every parameter is known."""

    def is_known(self, expr: Expr) -> bool:
        """Whether an expression has only data and numbers."""

    def can_be_slots(self, *exprs: Expr) -> bool:
        """Whether each is linear, the first has a variable, and they are in a kernel's order."""

    def is_latent(self, linear: Expr) -> bool:
        """Whether a linear expression has a latent variable."""

    def regression(self, inverse: str) -> tuple[Expr, Expr | None] | None:
        """The predictor and exposure, if the value is data and the mean has this inverse link."""


def as_plain_prior(kernel: type[RowKernel], term: Term, *parameters: Expr) -> KernelCall | None:
    """For a kernel that has only the value and the slope of a prior with known parameters.

    The default priors have these: a sampler calls them at every step, and a fit on an exact route
    then needs no PyTensor.
    """
    return KernelCall(kernel, [term.value, *parameters]) if term.is_plain_prior else None
