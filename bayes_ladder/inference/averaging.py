"""The distribution of η that intervals average over, and its peak, which samplers start from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.density.hyper_prior import HyperPrior
from bayes_ladder.errors import FitError
from bayes_ladder.inference.objective import Objective, Weight
from bayes_ladder.inference.reference import Reference
from bayes_ladder.inference.search import maximise
from bayes_ladder.model.spreads import saturates
from bayes_ladder.numerics.normal_rules import Student, even_scores, normal_rule
from bayes_ladder.numerics.space import FAR
from bayes_ladder.numerics.transport import Improper, Transport
from bayes_ladder.routes.guess import neutral
from bayes_ladder.routes.route import Coefficients, Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.roles import evidence_hypers


class Average:
    """A route's likelihood times a weight, as a distribution over the Hypers that it leaves."""

    def __init__(
        self, route: Route, weight: Weight, parts: list[Element], near: np.ndarray | None = None
    ) -> None:
        self.route = route
        self.objective = objective = Objective(
            route, neutral(route.bound), list(map(route.bound.layout.start, parts)), weight, True
        )
        self.mode, self.covariance = np.empty(0), np.empty((0, 0))
        if not objective.parts:
            return
        # A start on a boundary is a poor one for a density, which vanishes there.
        x = objective.floor if near is None else objective.coordinates(near)
        inside = (x > objective.floor + 1) & (x < objective.ceiling - 1) & (np.abs(x) != FAR)
        starts = [near] if near is not None and inside.all() else None
        search = maximise(objective, starts=starts)
        stray = ~search.active | (search.bounded & (np.diag(search.covariance) > 1e4))
        if stray.any() or not (search.converged or not route.traits.is_smooth):
            raise Improper(int(np.argmax(stray if stray.any() else np.diag(search.covariance))))
        if route.traits.cost.evaluation >= budgets.CHEAP_EVALUATION and len(search.x) <= 12:
            with np.errstate(all="ignore"):
                search.measure()
        self.mode, self.covariance = search.x, search.covariance

    @cached_property
    def transport(self) -> Transport:
        objective = self.objective
        spreads = objective.is_spread | np.array(
            [
                saturates(self.route.bound, self.route.guide.spreads, part)
                for part in objective.parts
            ]
        )

        def within(x: np.ndarray) -> tuple[float, np.ndarray]:
            return objective(np.clip(x, objective.floor, objective.ceiling))

        with np.errstate(all="ignore"):
            return Transport(
                within,
                self.mode,
                self.covariance,
                spreads,
                objective.space.bounded,
                budgets.MAPPING / self.route.traits.cost.evaluation,
            )

    def etas(self, xs: np.ndarray) -> np.ndarray:
        return self.objective.eta(np.clip(xs, self.objective.floor, self.objective.ceiling))

    def _weighed(
        self, scores: np.ndarray, log_weights: Any = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not len(self.mode):
            return self.objective.base[None], np.ones(1), np.zeros(1)
        xs, weights, ratios = self.transport.weigh(scores, log_weights, self.objective.many)
        return self.etas(xs), weights, ratios

    @cached_property
    def _on_rule(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size, most = max(len(self.mode), 1), affordable_nodes(self.route)
        spreads = np.diag(self.covariance)[self.objective.is_spread]
        if len(spreads) and spreads.max() < 0.03**2 and size <= 3:
            most = min(most, 4**size)  # η is so well known that everything is nearly linear in it
        scores, weights = normal_rule(size, most)
        if self._repair is not None:
            return self._weighed(*self._repair.rule(len(scores)))
        return self._weighed(scores, np.log(weights))

    @cached_property
    def _repair(self) -> Student | None:
        """Beyond three Hypers the map can miss much of the density. Its importance weights show
        that, and say where to put the points instead."""
        size, count = len(self.mode), self._affordable(0.15, 1024)
        if size <= 3 or count < 256:
            return None
        scores, repair = even_scores(count, size), None
        weights = self._weighed(scores)[1]
        for _ in range(3):
            if 1 / (weights @ weights) > (0.7 if repair is None else 0.5) * count:
                break
            repair = Student.fitted(scores, weights)
            scores, log_weights = repair.rule(count)
            weights = self._weighed(scores, log_weights)[1]
        return repair and Student.fitted(scores, weights)

    def _affordable(self, share: float, most: int, least: int = 1) -> int:
        """The power of two of evaluations that this share of the budget buys."""
        return 2 ** int(
            np.log2(np.clip(share * budgets.AVERAGING / self.route.traits.cost.value, least, most))
        )

    def _even(self, count: int) -> tuple[np.ndarray, Any]:
        if self._repair is not None:
            return self._repair.rule(count)
        return even_scores(count, max(len(self.mode), 1)), 0.0

    @cached_property
    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Few values of η and their weights, for averages of smooth functions."""
        etas, weights, _ = self._on_rule
        kept = weights > 1e-10
        return etas[kept], weights[kept] / weights[kept].sum()

    @cached_property
    def cloud(self) -> "Cloud":
        """Many values of η, for its own quantiles; weighted where that is worth the cost."""
        size, count = len(self.mode), self._affordable(1.0, 2**15)
        is_close = size and count < 2**13 and self._repair is None and self._misfit() < 0.02
        if size and (count < 1024 or is_close):
            etas = self.etas(self.transport.push(even_scores(2**13, size))[0])
            return Cloud(etas, np.full(len(etas), 1 / len(etas)))
        return Cloud(*self._weighed(*self._even(count))[:2])

    def _misfit(self) -> float:
        """The standard deviation of the log importance ratios."""
        _, weights, ratios = self._on_rule
        ratios = np.where(weights > 0, ratios - ratios.max(), 0.0)
        return float(np.sqrt(weights @ (ratios - weights @ ratios) ** 2))

    def importance_ratios(self) -> np.ndarray:
        """The log ratios of this distribution to the map that approximates it, on even draws."""
        scores, log_weights = self._even(self._affordable(0.1, 2048, 64))
        return self._weighed(scores, log_weights)[2] + log_weights

    def has_variance(self, place: int) -> bool:
        at = self.objective.place.get(place)
        if (
            at is None
            or not self.objective.space.bounded[at]
            or self.objective.space.upper[at] < np.inf
        ):
            return True
        return self.transport.tail_rate(at) > 2.05


@dataclass(frozen=True, eq=False)
class Cloud:
    etas: np.ndarray
    weights: np.ndarray


def affordable_nodes(route: Route) -> float:
    return budgets.AVERAGING / (
        max(route.traits.cost.evaluation, route.traits.cost.draw) + route.traits.cost.quantiles
    )


def _proper(average: Average) -> Average:
    if len(average.mode):
        average.transport  # noqa: B018  (its walks find an improper density)
    return average


def posterior_average(
    route: Route, near: np.ndarray | None = None, checked: bool = True
) -> Average:
    """p(η | D). Improper priors are always `checked` for a proper posterior."""
    bound, route = route.bound, route.copy(Coefficients.WITH_PRIORS)
    parts = [
        part
        for part in route.bound.layout.eta
        if route.bound.layout.start(part) not in route.traits.absorbed
    ]
    try:
        average = Average(route, HyperPrior(bound, parts, as_partials=True), parts, near)
        loose = any(not bound.spec.variables[part.name].prior.family.proper for part in parts)
        return _proper(average) if checked or loose else average
    except Improper as error:
        raise FitError(
            "The posterior is improper: it does not fall away as "
            f"{route.bound.layout.name(parts[error.args[0]])!r} grows or shrinks. Give that "
            "variable a proper prior."
        ) from None


def likelihood_average(route: Route, eta: np.ndarray) -> Average:
    """Stair 3's distribution of η; the priors stand in where that would be improper."""
    try:
        with np.errstate(all="ignore"):
            collapsed = route.copy(Coefficients.FLAT)
            return _proper(
                Average(collapsed, Reference(collapsed, eta), evidence_hypers(route.bound), eta)
            )
    except (Improper, FitError):
        return posterior_average(route)
