"""What every route offers. All vectors follow the bound model's layout, in natural units."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayes_ladder.expressions.tree import Expr, is_op, number, walk
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.layout import Layout
from bayes_ladder.model.values import Quantity
from bayes_ladder.numerics.laws import Law
from bayes_ladder.numerics.programs import GRAPH_LOCK, Program, gradients
from bayes_ladder.spec.algebra import HYPER, Element, content, expand, fold


class DoesNotApply(Exception):
    """The route cannot take this model; the message says why."""


@dataclass(frozen=True)
class Spread:
    """A Hyper that sets how far groups differ, through τ² ∝ value ** power.

    `partner` is a second Hyper that must grow with it to keep the mean: a Beta's other shape.
    """

    index: int
    power: float
    members: tuple[Element, ...]
    partner: int | None = None


class Route(ABC):
    name: ClassVar[str]
    exact = True
    #: The largest concentration, and the nearest a correlation comes to ±1, that stay accurate.
    largest: ClassVar[float] = np.inf
    least_slack: ClassVar[float] = 1e-13

    def __init__(self, bound: Bound) -> None:
        self.bound, self.layout = bound, bound.layout
        #: Roughly the nanoseconds of one evaluation. Effort is budgeted by this, never by a clock.
        self.work = 1e5
        #: Places of Hypers that this route integrates out as well.
        self.absorbed: tuple[int, ...] = ()
        self._remembered: tuple[Any, Any] = (None, None)

    @property
    def batch_work(self) -> float:
        """The same for each η of `log_marginals`."""
        return self.work / 2

    @property
    def draw_work(self) -> float:
        """The same for each distinct η of `draw`."""
        return self.work

    @property
    def law_work(self) -> float:
        """The same for the quantiles of every group, at one η."""
        return 200.0 * self.layout.size

    @abstractmethod
    def log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        """log p(D | η) with every constant, and its gradient."""

    @abstractmethod
    def centre(self, eta: np.ndarray) -> np.ndarray:
        """The whole vector, with θ at its conditional mean if that is closed, else its mode."""

    @abstractmethod
    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A whole vector for each η, with θ drawn given it. Equal η should be adjacent."""

    @abstractmethod
    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        """For each level, the weight on the population."""

    @abstractmethod
    def sampling_variance(self, eta: np.ndarray, part: Element) -> float:
        """The median variance of a level's own estimate, on the scale of τ²."""

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        """By (level, effect, effect), what each level's rows alone say about correlated effects."""
        return np.diag([1 / self.sampling_variance(eta, member) for member in members])[None]

    def evaluate(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        """`log_marginal`, quiet about overflow far from the answer, and remembering the last η."""
        key, result = self._remembered
        if self.work < 1e6 or key is None or not np.allclose(key, eta, rtol=1e-14, atol=0):
            with np.errstate(all="ignore"):
                result = self.log_marginal(eta)
            self._remembered = eta.copy(), result
        return result

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        return np.array([self.log_marginal(eta)[0] for eta in etas])

    def law(self, etas: np.ndarray, quantity: Quantity) -> Law | None:
        """The quantity's distribution given each η, where that has a closed form."""
        return None

    def laws(self, etas: np.ndarray, quantities: list[Quantity]) -> list[Law | None]:
        return [self.law(etas, quantity) for quantity in quantities]

    @abstractmethod
    def starts(self) -> list[np.ndarray]:
        """Values of η to start a search from, the likeliest first."""

    def information(self, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray | None:
        """A cheap stand-in for the negative Hessian along the columns of `tangents`."""
        return None

    def floor(self, index: int) -> float:
        """The smallest value of a positive Hyper that the arithmetic can tell from zero."""
        return 0.0

    def saturates(self, part: Element) -> bool:
        """Whether a Hyper is a concentration or shape, whose infinity is a simpler model."""
        shapes = ("alpha", "nu")
        return any(s.power < 0 and s.index == self.layout.start(part) for s in self.spreads) or any(
            used is not None and any(arg == part and key in shapes for key, arg in used.given)
            for used in (*self.bound.likelihoods, *self.bound.priors.values())
        )

    def collapsed(self, flat: bool) -> Route:
        """A route that also integrates out the coefficients, if that is exact.

        They keep their priors, or are given flat ones.
        """
        return self.fresh()

    def fresh(self) -> Route:
        """The same route, with no memory of what it has evaluated."""
        return self

    def refine(self, eta: np.ndarray) -> bool:
        """Adapt any numerical rule to this η; say whether it changed."""
        return False

    @functools.cached_property
    def spreads(self) -> list[Spread]:
        return spreads_of(self.bound)


def runs(etas: np.ndarray) -> list[slice]:
    """The stretches of rows that are equal."""
    ends = [0, *(np.flatnonzero((etas[1:] != etas[:-1]).any(axis=1)) + 1), len(etas)]
    return [slice(start, end) for start, end in itertools.pairwise(ends)]


def spread_information(
    route: Route, eta: np.ndarray, learned: Callable[[Element], np.ndarray]
) -> np.ndarray:
    """The expected information on each spread and correlation, taken one at a time.

    `learned` gives, for each level, the share of its prior variance that the data remove.
    """
    diagonal = np.zeros(len(eta))
    for spread in route.spreads:
        count = sum(np.square(learned(member)).sum() for member in spread.members)
        diagonal[spread.index] = max(count, 0.5) * spread.power**2 / 2 / eta[spread.index] ** 2
    for name, block in route.layout.matrices.items():
        shares = [learned(member) for member in block.members]
        pairs = np.array([shares[i] @ shares[j] for i, j in zip(*np.tril_indices(len(shares), -1))])
        span = route.layout.spans[name]
        diagonal[span] = np.maximum(pairs, 0.5) / (1 - eta[span] ** 2) ** 2
    return diagonal


def highest_peaks(etas: np.ndarray, heights: np.ndarray) -> list[np.ndarray]:
    """The best few local maxima of a scan."""
    padded = np.concatenate([[-np.inf], np.where(np.isnan(heights), -np.inf, heights), [-np.inf]])
    peaks = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    return list(etas[peaks[np.argsort(-heights[peaks])][:3]])


def direct(expr: Expr | None) -> Element | None:
    return expr if isinstance(expr, Element) and not expr.is_param else None


def _power_of_hyper(expr: Expr) -> tuple[Element, float] | None:
    """The Hyper and the exponent, if the expression is a power of one, perhaps times data."""
    if is_op(expr, "pow") and (exponent := number(expr.children[1])) is not None:
        inner = _power_of_hyper(expr.children[0])
        return inner and (inner[0], inner[1] * exponent)
    keys = list(expand(expr))
    part = direct(keys[0].variables[0]) if len(keys) == 1 and len(keys[0].variables) == 1 else None
    return None if part is None else (part, 1.0)


def spreads_of(bound: Bound) -> list[Spread]:
    found: dict[Element, tuple[float, Element | None]] = {}
    members: dict[Element, list[Element]] = {}

    def note(
        hyper: Element | None, power: float, member: Element, partner: Element | None = None
    ) -> None:
        if hyper is not None and bound.spec.supports[hyper.name][0] >= 0:
            found.setdefault(hyper, (power, partner))
            members.setdefault(hyper, []).append(member)

    for part in bound.layout.theta:
        prior = bound.priors.get(part)
        if prior is None:
            continue
        given = {key: direct(arg) for key, arg in prior.given}
        family = prior.family
        first, second = (given.get(shape) for shape in family.shapes or ("", ""))
        if family.spread and (power := _power_of_hyper(prior.usual[family.spread])):
            note(power[0], 2 * power[1], part)
        elif first and second:
            note(first, -1, part, second if second != first else None)
        elif family.deviation is not None and family.deviation in given:
            note(given[family.deviation], 2, part)
        elif len(family.concentration) == 1:
            note(given.get(family.concentration[0]), -1, part)
        elif family.concentration:
            alpha, beta = (dict(expand(prior.usual[name])) for name in family.concentration)
            whole = [key for key in alpha | beta if alpha.get(key, 0) + beta.get(key, 0)]
            if len(whole) == 1 and len(whole[0].variables) == 1:
                note(direct(whole[0].variables[0]), -1, part)
    for parts in bound.links:  # a spread written as tau * z
        for key in expand(parts.predictor) if parts else ():
            if len(key.hypers) == len(key.rest) == 1 and isinstance(key.rest[0], Element):
                note(direct(key.hypers[0]), 2, key.rest[0])
    start = bound.layout.start
    return [
        Spread(
            start(hyper), power, tuple(members[hyper]), None if partner is None else start(partner)
        )
        for hyper, (power, partner) in found.items()
    ]


class HyperMap:
    """Scalar expressions of η, and the chain rule back through them."""

    def __init__(self, exprs: Sequence[Expr], layout: Layout) -> None:
        self.size = layout.n_eta
        self.base = np.array(
            [0.0 if content(e) else float(fold(e, lambda part: None)) for e in exprs]
        )
        self.jacobian = np.zeros((len(exprs), self.size))
        for row, expr in enumerate(exprs):
            if isinstance(expr, Element):
                self.jacobian[row, layout.start(expr)] = 1.0
        self.rows = [
            r for r, e in enumerate(exprs) if content(e) == HYPER and not isinstance(e, Element)
        ]
        if self.rows:
            self.program, inputs, entries = _compiled(tuple(exprs[row] for row in self.rows))
            self.inputs = [layout.start(part) for part in inputs]
            self.entries = (
                [self.rows[r] for r, _ in entries],
                [self.inputs[c] for _, c in entries],
            )

    def __call__(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at one η, and their Jacobian."""
        values = self.base + self.jacobian @ eta
        if not self.rows:
            return values, self.jacobian
        outputs = self.program(*eta[self.inputs])
        values[self.rows] = outputs[: len(self.rows)]
        jacobian = self.jacobian.copy()
        jacobian[self.entries] = outputs[len(self.rows) :]
        return values, jacobian

    def many(self, etas: np.ndarray) -> np.ndarray:
        values = self.base + etas @ self.jacobian.T
        for row, output in zip(self.rows, self.program(*etas.T[self.inputs]) if self.rows else ()):
            values[:, row] = output
        return values


@functools.lru_cache(maxsize=256)
def _compiled(exprs: tuple[Expr, ...]) -> tuple[Program, list[Element], list[tuple[int, int]]]:
    import pytensor.tensor as pt

    with GRAPH_LOCK:
        inputs: dict[Any, Any] = {p: pt.dscalar() for p in walk(*exprs) if isinstance(p, Element)}
        values = [fold(expr, inputs.get, pt) for expr in exprs]
        entries, partials = [], []
        for row, (expr, value) in enumerate(zip(exprs, values)):
            used = [column for column, part in enumerate(inputs) if part in set(walk(expr))]
            entries += [(row, column) for column in used]
            partials += gradients(value, [list(inputs.values())[column] for column in used])
        return Program(list(inputs.values()), values + partials), list(inputs), entries
