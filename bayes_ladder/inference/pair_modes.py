"""Stairs 1 and 2 for a conjugate pair, from each group's statistics alone."""

from functools import cached_property

import numpy as np
from scipy.special import expit, logit, xlog1py, xlogy

from bayes_ladder.density.hyper_prior import HyperPrior
from bayes_ladder.density.slots import row_term
from bayes_ladder.errors import FitError
from bayes_ladder.inference.degenerate import boundary_note
from bayes_ladder.inference.solution import Solution
from bayes_ladder.inference.summit import RISING, Summit
from bayes_ladder.model.spreads import direct
from bayes_ladder.numerics import laws
from bayes_ladder.numerics.optimise import Search
from bayes_ladder.numerics.ranges import TINY
from bayes_ladder.numerics.space import FAR, Space
from bayes_ladder.routes.conjugate import Conjugate
from bayes_ladder.routes.pairs import NormalPair
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.roles import free_hypers, held_values


def has_closed_modes(route: Conjugate) -> bool:
    return set(free_hypers(route.bound)) <= {direct(route.exprs[2])}


class PairModes:
    """Each θ's objective is the density of a conjugate posterior; only sigma needs a search."""

    #: Without covariates, nothing can separate the outcomes.
    separation = None

    def __init__(self, route: Conjugate, stair: Stair, steps: int) -> None:
        self.bound, self.stair, self.steps, self.pair = route.bound, stair, steps, route.pair
        self.route = route = route if stair.pools else route.without_population()
        self.held = held_values(self.bound, stair)
        free = free_hypers(self.bound)
        #: The place of sigma in η, if it is estimated.
        self.noise = route.bound.layout.start(free[0]) if free else None
        self.prior = HyperPrior(self.bound, free if stair.uses_hyper_priors else (), False)
        supports = np.array([self.bound.spec.supports[part.name] for part in free]).reshape(-1, 2)
        self.space = Space(*supports.T)

    def eta(self, x: np.ndarray) -> np.ndarray:
        eta = np.nan_to_num(self.held, nan=1.0)
        if self.noise is not None:
            eta[self.noise] = self.space.natural(x)[0]
        return eta

    def profile(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective at one sigma, with every θ at its best."""
        assert isinstance(self.pair, NormalPair)
        eta, slope = self.eta(x), self.space.expand(x)[1]
        mean, spread, sigma = self.route.inputs(eta)[0]
        theta = self.route.theta.centre(eta)[len(eta) :]
        value, gradient = self.prior(eta)
        value += (
            self.pair.log_likelihood(theta, sigma) - np.square((theta - mean) / spread).sum() / 2
        )
        return value, (
            gradient[self.noise] + (self.pair.squares(theta) / sigma**2 - self.pair.rows) / sigma
        ) * slope

    @cached_property
    def search(self) -> Search | None:
        if self.noise is None:
            return None
        assert isinstance(self.pair, NormalPair)
        known = self.pair.raw[self.pair.amount > 0]
        size = np.sqrt(self.pair.within / self.pair.rows + np.var(known)) or 1.0
        starts = [np.sqrt(self.pair.within / self.pair.rows), size][self.pair.within == 0 :]
        lower, upper = self.space.lower[0], self.space.upper[0]
        searches = []
        with np.errstate(all="ignore"):
            for start in starts[: 1 if not self.stair.pools else 2]:
                inside = start if lower < start < upper else min(lower + size, (lower + upper) / 2)
                x = self.space.free(np.array([inside]))
                search = Search(self.profile, x, *self.space.edges(), self.steps, 1e-18)
                searches.append(search)
                search.measure()
                search.finish(np.zeros(1), thorough=True)
        best = max(searches, key=lambda search: search.value)
        if self.eta(best.x)[self.noise] < 1e-12 * size:
            raise FitError(
                "The rows of each group are all equal (or each group has one), so "
                f"{self.bound.layout.eta[self.noise].name!r} can shrink "
                "to 0 and the likelihood has no maximum. Give known standard errors with se=, "
                "or fix it with priors=."
            )
        if not best.converged:
            raise FitError("The search for sigma stopped short of a maximum. Raise max_iterations.")
        return best

    @property
    def best(self) -> np.ndarray:
        return self.eta(np.empty(0) if self.search is None else self.search.x)

    def solution(self) -> Solution:
        eta, layout = self.best, self.route.bound.layout
        law = self.route.theta.law(eta[None], self.route.everyone)
        assert law is not None
        theta = peak(law) if law.index is None else peak(law)[law.index]
        silent = (self.pair.amount == 0) & (not self.stair.pools)
        on_edge = ((theta == law.lower) | (theta == law.upper)) & ~silent
        notes = [boundary_note(self.bound, self.route.part, on_edge)] if on_edge.any() else []
        limits = {}
        if self.search is not None and self.search.pinned[0]:
            limits[self.noise or 0] = self.space.limit(0, self.search.pinned[0])
            notes.append(boundary_note(self.bound, layout.eta[self.noise or 0], np.ones(1, bool)))
        likelihood = self.pair.log_likelihood(theta, self.route.inputs(eta)[0][2])
        vector = np.append(
            np.where(np.isnan(self.held) & (np.arange(len(eta)) != self.noise), np.nan, eta),
            np.where(silent, np.nan, theta),
        )
        return Solution(
            self.stair,
            "conjugate",
            vector,
            "boundary" if notes else "converged",
            tuple(notes),
            limits,
            float(likelihood),
        )

    def summit(self) -> Summit:
        """Whatever is on an edge or without rows is held."""
        eta = self.best
        law = self.route.theta.law(eta[None], self.route.everyone)
        assert law is not None
        groups = slice(None) if law.index is None else law.index
        theta, errors = peak(law)[groups], np.sqrt(law.variance[0])[groups]
        silent = (self.pair.amount == 0) & (not self.stair.pools)
        inside = (theta > law.lower) & (theta < law.upper) & ~silent
        is_endless = self.stair.pools and not inside.all() and _has_infinite_peak(law)
        stand_ins = np.clip(theta, law.lower + TINY, np.nextafter(law.upper, 0))
        vector = np.append(eta, np.where(silent, 0.5, stand_ins))
        scale = np.append(np.zeros(len(eta)), np.where(inside, errors, 0.0))
        if (search := self.search) is not None:
            slope = self.space.expand(search.x)[1][0]
            scale[self.noise] = np.sqrt(search.covariance[0, 0]) * abs(slope)
            is_endless |= bool(search.pinned[0] * search.gradient[0] > RISING)
        return Summit(vector, scale, np.inf if is_endless else self._height(vector), self._height)

    def log_likelihood(self, vector: np.ndarray) -> float:
        eta, theta = np.split(vector, [len(self.held)])
        return float(self.pair.log_likelihood(theta, self.route.inputs(eta)[0][2]))

    def _height(self, vector: np.ndarray) -> float:
        height = self.log_likelihood(vector) + self.prior(vector[: len(self.held)])[0]
        bound, part = self.bound, self.route.part
        if not (self.stair.pools and bound.priors[part].family.proper):
            return height
        frame = bound.level_frame(part.by)
        population = row_term(bound.priors[part], part, None, frame, bound.layout, set())
        return height + population.evaluate(vector, 0)[0]


def _has_infinite_peak(law: laws.Law) -> bool:
    shapes = (law.first, law.second) if isinstance(law, laws.Beta) else (law.first,)
    return bool(np.min(shapes) < 1)


def peak(law: laws.Law) -> np.ndarray:
    """The mode of each column of a law at one η."""
    a, b = law.first[0], law.second[0]
    if isinstance(law, laws.Gamma):
        return np.maximum(a - 1, 0) / b
    if not isinstance(law, laws.Beta):
        return a
    with np.errstate(all="ignore"):
        inside = np.where((a == 1) & (b == 1), 0.5, (a - 1) / (a + b - 2))
    return np.where((a >= 1) & (b >= 1), inside, (a > b) * 1.0)


def density_interval(law: laws.Law, drop: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sd by curvature, and where a Beta's or Gamma's log density is `drop` below its peak.

    An infinite peak has no such points, so its interval holds the matching share of the mass.
    """
    a, b, mode = law.first[0], law.second[0], peak(law)
    is_beta = isinstance(law, laws.Beta)

    def height(x: np.ndarray) -> np.ndarray:
        return xlogy(a - 1, x) + (xlog1py(b - 1, -x) if is_beta else -b * x)

    inverse, forward = (expit, logit) if is_beta else (np.exp, np.log)
    ends = []
    with np.errstate(all="ignore"):
        level = height(mode) - drop
        for side, limit in ((-1, law.lower), (1, law.upper)):
            near, far = (
                np.clip(forward(mode), -FAR, 36 if is_beta else FAR),
                np.full(len(a), side * 1.2 * FAR),
            )
            for _ in range(56):
                middle = (near + far) / 2
                inside = height(inverse(middle)) >= level
                near, far = np.where(inside, middle, near), np.where(inside, far, middle)
            by_mass = law.at_score(side * np.sqrt(2 * drop))[0]
            ends.append(
                np.where(mode == limit, limit, np.where(np.isfinite(level), inverse(near), by_mass))
            )
        bend = (a - 1) / mode**2 + ((b - 1) / (1 - mode) ** 2 if is_beta else 0)
        sd = np.where(bend > 0, bend**-0.5, np.nan)
    interior = (mode > law.lower) & (mode < law.upper) & (sd > 0)
    return np.where(interior, sd, np.sqrt(law.variance[0])), ends[0], ends[1]
