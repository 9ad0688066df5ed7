"""One stair's estimate and status, from which its tables and predictions are made."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import walk
from bayes_ladder.inference.averaging import likelihood_average, posterior_average
from bayes_ladder.inference.pair_modes import PairModes
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Options, Solution, exactly
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Quantity, Values
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.posterior.beliefs import (
    Averaged,
    Collapsed,
    Conditional,
    Frozen,
    Posterior,
    Sampled,
)
from bayes_ladder.posterior.conflicts import overruling_priors
from bayes_ladder.posterior.pair_profiles import PairProfile
from bayes_ladder.posterior.profiles import JointProfile
from bayes_ladder.posterior.quantities import Target, target
from bayes_ladder.progress import progress
from bayes_ladder.routes.route import Coefficients, Route, Traits
from bayes_ladder.spec.algebra import Element, is_linear
from bayes_ladder.spec.whole import Spec
from bayes_ladder.stairs.roles import estimated_params, evidence_hypers, free_hypers, in_likelihood

if TYPE_CHECKING:
    import xarray as xr


class Estimate:
    """A stair's solution as its user sees it, and the distribution around it."""

    def __init__(
        self, problem: Problem, solution: Solution, options: Options, seconds: float = 0.0
    ) -> None:
        if solution.nodes is not None and problem.bound.frozen is None:
            eta = solution.vector[: problem.bound.layout.n_eta]
            problem = Problem(replace(problem.bound, frozen=eta))
        self.problem, self.solution = problem, solution
        self.options, self.seconds = options, seconds
        self.bound = problem.bound
        self.step, self.stair = solution.stair, solution.stair.name
        self.route, self.status = solution.route, solution.status
        #: log p(D | θ̂) on stairs 1 and 2, and log p(D | η̂) on stairs 3 and 4; otherwise None.
        self.log_likelihood, self.log_evidence = solution.log_likelihood, solution.log_evidence
        self.diagnostics = dict(solution.diagnostics)
        self._targets: dict[Any, Target] = {}

    @property
    def spec(self) -> Spec:
        """The spec with its default priors and its formula's terms settled."""
        return self.bound.spec

    @property
    def notes(self) -> tuple[str, ...]:
        return self.stair_notes + self.bound.notes

    @cached_property
    def stair_notes(self) -> tuple[str, ...]:
        """The notes that belong to this stair, and not to the table."""
        return self.solution.notes + overruling_priors(self.problem.routes, self.step, self.vector)

    @property
    def finite_problem(self) -> Problem:
        """The problem on the rows that the estimate does not predict perfectly."""
        return self.problem.unseparated(self.step) if self.status != "converged" else self.problem

    @property
    def model(self) -> Any:
        """The `pm.Model` whose log density this stair maximised or sampled."""
        route = self.integrator if self.options.method == "nuts" else None
        if route is not None and self.step.samples:
            route = route.copy(Coefficients.WITH_PRIORS)
        return self.problem.model(self.step, route)

    @cached_property
    def integrator(self) -> Route | None:
        """The route that integrated θ, if any did."""
        integrates = self.route != "none" and not self.step.maximises_theta
        return self.problem.routes.get(self.route) if integrates else None

    @property
    def traits(self) -> Traits | None:
        return None if self.integrator is None else self.integrator.traits

    @cached_property
    def posterior(self) -> Posterior:
        solution, route = self.solution, self.integrator
        if self.step.maximises_theta:
            return self._profile()
        if solution.nodes is not None and route is not None:
            return Frozen(route.copy(), solution)
        if solution.draws is not None:
            if route is None:
                return Sampled(self.bound, solution.draws)
            return Collapsed(route.copy(Coefficients.WITH_PRIORS), solution.draws)
        assert route is not None
        with progress("Averaging over η"), np.errstate(all="ignore"):
            if self.finite_problem is not self.problem:  # the likelihood alone is improper
                return Averaged(posterior_average(route))
            if self.step.maximises_evidence:
                return Averaged(likelihood_average(route, self.eta))
            return Averaged(posterior_average(route, self.eta))

    def _profile(self) -> Posterior:
        modes = self.problem.modes(self.step)
        return PairProfile(modes) if isinstance(modes, PairModes) else JointProfile(modes)

    @cached_property
    def plugged_in(self) -> Posterior:
        """θ given η = η̂."""
        if self.step.maximises_theta:
            return self.posterior
        route = self.finite_problem.routes.get(self.route if self.integrator else "auto")
        return Conditional(route.copy(), self.eta[None], np.ones(1))

    @cached_property
    def given_spreads(self) -> Posterior:
        """Coefficients given the estimated spreads, on the route that can integrate them."""
        if self.step.maximises_theta:
            return self.posterior
        if self.integrator is None or not self.integrator.traits.integrates_coefficients:
            raise SpecError(
                "summary(plug_in=True) needs the gaussian route. Leave it out, or force that route."
            )
        coefficients = (
            Coefficients.WITH_PRIORS if self.step.uses_hyper_priors else Coefficients.FLAT
        )
        return Conditional(self.integrator.copy(coefficients), self.eta[None], np.ones(1))

    @cached_property
    def vector(self) -> np.ndarray:
        """The estimate in the layout's order, with stand-ins for 0 and infinity."""
        vector = self.solution.vector
        if self.step.samples and isinstance(self.posterior, Conditional):
            return np.where(np.isnan(vector), self.posterior.means(), vector)
        return vector

    @property
    def draws_shape(self) -> tuple[int, int]:
        draws = self.solution.draws
        return (self.options.chains, self.options.draws) if draws is None else draws.shape[:2]

    @property
    def eta(self) -> np.ndarray:
        return self.vector[: self.bound.layout.n_eta]

    @cached_property
    def reported(self) -> np.ndarray:
        """The estimate in the user's coordinates, with exact values on boundaries."""
        coordinates, layout, limits = (
            self.bound.coordinates,
            self.bound.layout,
            self.solution.limits,
        )
        vector = self.vector.copy()
        partials = [at for at in limits if at < layout.n_eta and abs(limits[at]) == 1]
        vector[partials] = [limits[at] for at in partials]
        vector = exactly(coordinates.typed(vector))
        moved = [layout.start(part) for part in layout.eta if coordinates.is_moved(part)]
        own = {at: x for at, x in limits.items() if at not in moved or not np.isfinite(x)}
        vector[list(own)] = list(own.values())
        if self.solution.draws is not None:  # a mean does not pass through a curved map
            spreads = [at for at in moved if self.spec.supports[layout.eta[at].name] != REAL]
            vector[spreads] = self._typed_etas[..., spreads].mean(axis=(0, 1))
        return vector

    @cached_property
    def _typed_etas(self) -> np.ndarray:
        assert self.solution.draws is not None
        return self.bound.coordinates.typed(self.solution.draws[..., : self.bound.layout.n_eta])

    @cached_property
    def names(self) -> list[str]:
        """The variables that this stair estimates or holds."""
        parts = self.bound.layout.eta + self.bound.layout.theta
        if not self.step.pools:
            free = free_hypers(replace(self.bound, frozen=None))
            parts = free + estimated_params(self.bound, self.step)
        elif self.step.maximises_evidence:
            parts = evidence_hypers(self.bound) + self.bound.layout.theta
        elif self.step.holds_eta:
            parts = [
                p
                for p in parts
                if p.is_param or not np.isnan(self.vector[self.bound.layout.start(p)])
            ]
        names = {part.name for part in parts}
        return [name for name in self.bound.declared.variables if name in names]

    @property
    def drawn_names(self) -> list[str]:
        """The variables that have draws."""
        held = self.spec.held if self.step.holds_eta else ()
        return [name for name in self.names if name not in held]

    @cached_property
    def derived_names(self) -> list[str]:
        """The Derived that this stair can give. Stair 1 holds a Hyper that scales a Param."""
        known = {*self.names, *in_likelihood(self.spec)}
        uses = {x.name: {v.name for v in x.variables} for x in self.bound.layout.derived.values()}
        return [name for name, used in uses.items() if used <= known and used & {*self.names}]

    def derived_point(self, name: str) -> np.ndarray:
        """A Derived at the estimate, or on stair 5 its mean, in the order of its labels."""
        found = self.target(name)
        if self.step.samples:
            return found.rows(self.estimates(found.quantities))
        return found.rows(list(map(self.at_point, found.quantities)))

    @cached_property
    def point(self) -> xr.Dataset:
        """Every named variable at the estimate; on stair 5, posterior means."""
        from bayes_ladder.posterior.inference_data import dataset

        point = dataset(self.bound, self.reported.copy(), self.names + self.derived_names)
        for name in self.derived_names:  # a mean or a limit does not pass through an expression
            array = point[self.bound.layout.names[name]]
            array.values = self.derived_point(name).reshape(array.shape)
        if self.solution.draws is not None:  # the mean of a correlation, not of its partials
            for name in self.bound.layout.matrices:
                point[self.bound.layout.names[name]].values = self.bound.layout.array(
                    name, self._typed_etas
                ).mean(axis=(0, 1))
        return point

    def target(self, name: str | None, kind: str = "level") -> Target:
        """A variable that this stair estimates, as quantities with labels."""
        if (name, kind) not in self._targets:
            # Covariates are typical of the rows that were not separated, or every level would be
            # at its limit.
            found = target(self.finite_problem.bound, name, kind)
            self._targets[name, kind] = self._estimated(found)
        return self._targets[name, kind]

    def _estimated(self, found: Target) -> Target:
        needed = {p.name for q in found.quantities for p in walk(q.expr) if isinstance(p, Element)}
        layout = self.bound.layout
        dropped = [
            n
            for n in needed
            if n not in self.names and np.isnan(self.vector[layout.spans[n]]).all()
        ]
        if found.variable.name not in self.names + self.derived_names or dropped:
            raise SpecError(
                f"{(dropped or [found.variable.name])[0]!r} is not estimated on "
                f"{self.step.title}, which drops the priors that it belongs to. Use a "
                "higher stair."
            )
        return found

    def at_point(self, quantity: Quantity) -> np.ndarray:
        """The quantity at `point`."""
        part = quantity.expr
        if isinstance(part, Element) and not self.bound.coordinates.is_moved(part):
            return Values(self.bound, self.reported[None], quantity.frame).full(part)[0].copy()
        vectors = self.problem.towards_limits(replace(self.solution, vector=self.known))
        return in_the_limit(self.bound, vectors, quantity)

    def estimates(self, quantities: list[Quantity]) -> list[np.ndarray]:
        """Modes on stairs 1 and 2, means given η̂ on stairs 3 and 4, and means on stair 5."""
        found = list(map(self.at_point, quantities))
        if self.step.maximises_theta:
            return found
        posterior = self.posterior if self.step.samples else None
        has_means = self.step.samples or (self.traits and self.traits.is_closed)
        curved = [at for at, q in enumerate(quantities) if not (has_means and is_linear(q.expr))]
        if curved and self.solution.log_evidence != 0:  # a certain outcome leaves θ on an edge
            marginals = (posterior or self.plugged_in).marginals([quantities[at] for at in curved])
            for at, marginal in zip(curved, marginals):
                found[at] = np.where(np.isinf(found[at]), found[at], exactly(marginal.mean))
        return found

    @cached_property
    def known(self) -> np.ndarray:
        """`vector`, with NaN for the groups that this stair knows nothing about."""
        is_theta = np.arange(len(self.vector)) >= self.bound.layout.n_eta
        return np.where(np.isnan(self.reported) & is_theta, np.nan, self.vector)


def in_the_limit(bound: Bound, vectors: np.ndarray, quantity: Quantity) -> np.ndarray:
    """A quantity at an estimate. The second vector, if any, is further towards its infinite
    values; whatever keeps growing between the two is infinite too, or shrinking, zero."""
    near, far = Values(bound, vectors, quantity.frame).full(quantity.expr)[[0, -1]]
    with np.errstate(invalid="ignore"):
        grows = (np.abs(far - near) > 1e-6 * np.abs(near) + 1e-6) & (np.abs(far) > np.abs(near))
        vanishes = np.abs(far) < 1e-3 * np.abs(near)
    return exactly(np.where(grows, np.copysign(np.inf, far), np.where(vanishes, 0.0, far)))
