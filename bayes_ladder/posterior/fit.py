"""The result of one stair."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import walk
from bayes_ladder.inference.averaging import likelihood_average, posterior_average
from bayes_ladder.inference.pair_modes import PairModes
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.sampler import refuse_too_many
from bayes_ladder.inference.solution import Options, Solution, exactly, stair_title
from bayes_ladder.model.values import Quantity, Values
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.posterior import prediction, printing, summaries
from bayes_ladder.posterior.beliefs import (
    Averaged,
    Collapsed,
    Conditional,
    Frozen,
    Posterior,
    Sampled,
)
from bayes_ladder.posterior.conflicts import overruling_priors
from bayes_ladder.posterior.origin import before_update
from bayes_ladder.posterior.quantities import Target, find_labels, target
from bayes_ladder.progress import progress
from bayes_ladder.routes.choose import EXACT
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element, is_linear
from bayes_ladder.spec.nodes import Param, Spec
from bayes_ladder.stairs.roles import estimated_params, evidence_hypers, free_hypers

if TYPE_CHECKING:
    import xarray as xr


def probability(value: Any, name: str = "prob") -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise SpecError(f"`{name}` must lie strictly between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)


class Fit:
    """Estimates, intervals, predictions and draws, each computed on first use."""

    def __init__(
        self, problem: Problem, solution: Solution, options: Options, seconds: float = 0.0
    ) -> None:
        if solution.nodes is not None and problem.bound.frozen is None:
            eta = solution.vector[: problem.bound.layout.n_eta]
            problem = Problem(replace(problem.bound, frozen=eta))
        self.problem, self.solution = problem, solution
        self.options, self.seconds = options, seconds
        self.bound = problem.bound
        self.stair, self.route, self.status = solution.stair, solution.route, solution.status
        #: log p(D | θ̂) on stairs 1 and 2, and log p(D | η̂) on stairs 3 and 4; otherwise None.
        self.log_likelihood, self.log_evidence = solution.log_likelihood, solution.log_evidence
        self.diagnostics = dict(solution.diagnostics)
        self._tables: dict[Any, pd.DataFrame] = {}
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
        return self.solution.notes + overruling_priors(self.problem.routes, self.stair, self.vector)

    @property
    def finite_problem(self) -> Problem:
        """The problem on the rows that the estimate does not predict perfectly."""
        return self.problem.unseparated(self.stair) if self.status != "converged" else self.problem

    @property
    def model(self) -> Any:
        """The `pm.Model` whose log density this stair maximised or sampled."""
        return self.problem.emit(
            self.stair, self.integrator if self.options.method == "nuts" else None
        ).model

    @cached_property
    def integrator(self) -> Route | None:
        """The route that integrated θ, if any did."""
        integrates = self.route != "none" and self.stair not in ("ml", "map")
        return self.problem.routes.get(self.route) if integrates else None

    @cached_property
    def posterior(self) -> Posterior:
        solution, route = self.solution, self.integrator
        if self.stair in ("ml", "map"):
            from bayes_ladder.posterior.profiles import JointProfile, PairProfile

            modes = self.problem.modes(self.stair)
            return PairProfile(modes) if isinstance(modes, PairModes) else JointProfile(modes)
        if solution.nodes is not None and route is not None:
            return Frozen(route.fresh(), solution)
        if solution.draws is not None:
            if route is None:
                return Sampled(self.bound, solution.draws)
            return Collapsed(route.collapsed(flat=False), solution.draws)
        assert route is not None
        with progress("Averaging over η"), np.errstate(all="ignore"):
            if self.finite_problem is not self.problem:  # the likelihood alone is improper
                return Averaged(posterior_average(route))
            if self.stair == "ml2":
                return Averaged(likelihood_average(route, self.eta))
            return Averaged(posterior_average(route, self.eta))

    @cached_property
    def plugged_in(self) -> Posterior:
        """θ given η = η̂."""
        if self.stair in ("ml", "map"):
            return self.posterior
        route = self.finite_problem.routes.get(self.route if self.integrator else "auto")
        return Conditional(route.fresh(), self.eta[None], np.ones(1))

    @cached_property
    def _given_spreads(self) -> Posterior:
        """Coefficients given the estimated spreads, on the route that can integrate them."""
        if self.stair in ("ml", "map"):
            return self.posterior
        if self.route != "gaussian" or self.integrator is None:
            raise SpecError(
                "summary(plug_in=True) needs the gaussian route. Leave it out, or force that route."
            )
        return Conditional(
            self.integrator.collapsed(self.stair == "ml2"), self.eta[None], np.ones(1)
        )

    @cached_property
    def vector(self) -> np.ndarray:
        """The estimate in the layout's order, with stand-ins for 0 and infinity."""
        vector = self.solution.vector
        if self.stair == "bayes" and isinstance(self.posterior, Conditional):
            return np.where(np.isnan(vector), self.posterior.means(), vector)
        return vector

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
        if self.stair == "ml":
            free = free_hypers(replace(self.bound, frozen=None))
            parts = free + estimated_params(self.bound, "ml")
        elif self.stair == "ml2":
            parts = evidence_hypers(self.bound) + self.bound.layout.theta
        elif self.stair == "map":
            parts = [
                p
                for p in parts
                if p.is_param or not np.isnan(self.vector[self.bound.layout.start(p)])
            ]
        names = {part.name for part in parts}
        return [name for name in self.bound.declared.variables if name in names]

    @cached_property
    def point(self) -> xr.Dataset:
        """Every named variable at the estimate; on stair 5, posterior means."""
        from bayes_ladder.posterior.inference_data import dataset

        point = dataset(self.bound, self.reported.copy(), self.names)
        if self.solution.draws is not None:  # the mean of a correlation, not of its partials
            for name in self.bound.layout.matrices:
                point[self.bound.layout.names[name]].values = self.bound.layout.array(
                    name, self._typed_etas
                ).mean(axis=(0, 1))
        return point

    def target(self, name: str | None, kind: str = "level") -> Target:
        """A variable that this stair estimates, as quantities with labels."""
        if (name, kind) not in self._targets:
            self._targets[name, kind] = self._estimated(target(self.bound, name, kind))
        return self._targets[name, kind]

    def _estimated(self, found: Target) -> Target:
        needed = {p.name for q in found.quantities for p in walk(q.expr) if isinstance(p, Element)}
        layout = self.bound.layout
        dropped = [
            n
            for n in needed
            if n not in self.names and np.isnan(self.vector[layout.spans[n]]).all()
        ]
        if found.variable.name not in self.names or dropped:
            raise SpecError(
                f"{(dropped or [found.variable.name])[0]!r} is not estimated on "
                f"{stair_title(self.stair)}, which drops the priors that it belongs to. Use a "
                "higher stair."
            )
        return found

    def at_point(self, quantity: Quantity) -> np.ndarray:
        """The quantity at `point`."""
        part = quantity.expr
        if isinstance(part, Element) and not self.bound.coordinates.is_moved(part):
            return Values(self.bound, self.reported[None], quantity.frame).full(part)[0].copy()
        vectors = self.problem.towards_limits(replace(self.solution, vector=self._known))
        return summaries.in_the_limit(self.bound, vectors, quantity)

    def estimates(self, quantities: list[Quantity]) -> list[np.ndarray]:
        """Modes on stairs 1 and 2, means given η̂ on stairs 3 and 4, and means on stair 5."""
        found = list(map(self.at_point, quantities))
        if self.stair in ("ml", "map"):
            return found
        posterior = self.posterior if self.stair == "bayes" else None
        has_means = self.stair == "bayes" or self.route in EXACT
        curved = [at for at, q in enumerate(quantities) if not (has_means and is_linear(q.expr))]
        if curved and self.solution.log_evidence != 0:  # a certain outcome leaves θ on an edge
            marginals = (posterior or self.plugged_in).marginals([quantities[at] for at in curved])
            for at, marginal in zip(curved, marginals):
                found[at] = np.where(np.isinf(found[at]), found[at], exactly(marginal.mean))
        return found

    @cached_property
    def _known(self) -> np.ndarray:
        """`vector`, with NaN for the groups that this stair knows nothing about."""
        is_theta = np.arange(len(self.vector)) >= self.bound.layout.n_eta
        return np.where(np.isnan(self.reported) & is_theta, np.nan, self.vector)

    @cached_property
    def _before_update(self) -> Fit | None:
        """The fit of the first rows alone, whose intervals for everything ungrouped still hold."""
        rows = self.diagnostics.get("fitted_rows")
        if rows is None or self.stair == "bayes" or not self.bound.layout.groupings:
            return None
        return Fit(*before_update(self.bound, self.solution, int(rows)), self.options)

    def summary(self, prob: float = 0.9, plug_in: bool = False) -> pd.DataFrame:
        """A row for each ungrouped scalar. An estimate on a boundary is inside its interval.

        `plug_in` holds the spreads at their estimates, which gives lme4's standard errors.
        """
        if self._before_update is not None:
            return self._before_update.summary(prob, plug_in)
        if (key := (probability(prob), plug_in)) not in self._tables:
            posterior = self._given_spreads if plug_in else self.posterior
            self._tables[key] = summaries.ungrouped(self, prob, posterior)
        return self._tables[key].copy()

    def groups(
        self, name: str | None = None, prob: float = 0.9, kind: str = "level", plug_in: bool = False
    ) -> pd.DataFrame:
        """A row for each group. Intervals average over η, unless `plug_in` holds it at η̂."""
        found = self.target(name, kind)
        if not isinstance(found.variable, Param):
            raise SpecError(f"{name!r} is a Hyper, which has no groups. It is in summary().")
        table = self.levels(found.variable.name, prob, kind, plug_in)
        with progress("Summarising groups"), np.errstate(all="ignore"):
            pairs = zip(found.parts, found.quantities)
            table.insert(1, "raw", found.rows([summaries.raw(self, *x, kind) for x in pairs]))
            table["shrinkage"] = found.rows([summaries.shrinkage(self, p) for p in found.parts])
        return table

    def levels(
        self, name: str, prob: float = 0.9, kind: str = "level", plug_in: bool = False
    ) -> pd.DataFrame:
        """`groups` without `raw` and `shrinkage`, which need another stair's work."""
        key, found = (name, probability(prob), kind, plug_in), self.target(name, kind)
        if key not in self._tables:
            with progress("Summarising groups"), np.errstate(all="ignore"):
                self._tables[key] = summaries.grouped(self, found, prob, plug_in)
        return self._tables[key].copy()

    def predict(
        self,
        table: Any,
        prob: float = 0.9,
        target: str = "observation",
        quantiles: Sequence[float] | None = None,
        plug_in: bool = False,
        *,
        observed: str | None = None,
        unseen: str = "population",
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """A row for each row of `table`: the mean, an interval, and a column `q0.99` for each
        quantile asked for, of a new observation or with `target="mean"` of its true mean.

        A group that was not fitted is predicted from the population, or refused with
        `unseen="raise"`.
        """
        levels = [
            probability(q, "quantiles")
            for q in np.atleast_1d(() if quantiles is None else quantiles).tolist()
        ]
        place = prediction.which_observed(self.bound, observed)
        predictor = prediction.Predictor(
            self.bound, self._known, None if plug_in else self.posterior, place, self.stair != "ml"
        )
        with progress("Predicting"):
            return prediction.predict(
                predictor, table, probability(prob), target, levels, encoding, unseen
            )

    @property
    def draws_shape(self) -> tuple[int, int]:
        draws = self.solution.draws
        return (self.options.chains, self.options.draws) if draws is None else draws.shape[:2]

    def joint_draws(
        self, positions: np.ndarray | slice = slice(None), typed: bool = False
    ) -> np.ndarray:
        """Draws by (chain, draw, position), the same on every call. They are in standard
        coordinates, or if `typed` in the user's."""
        shape, width = self.draws_shape, len(self.solution.vector[positions])
        count = shape[0] * shape[1]
        refuse_too_many(
            count, width, "Use groups() for summaries, and draws(name, labels) for chosen groups."
        )
        rng = np.random.default_rng([self.options.seed or 0, 1])
        order = np.arange(count) if self.solution.draws is not None else rng.permutation(count)
        draws, done = np.empty((count, width)), 0
        if typed and self.bound.coordinates.blocks:
            whole = map(self.bound.coordinates.typed, self.posterior.batches(count, rng))
            batches: Iterator[np.ndarray] = (batch[:, positions] for batch in whole)
        else:
            batches = self.posterior.chosen(count, rng, positions)
        with progress("Drawing", count) as report:
            for batch in batches:
                draws[order[done : done + len(batch)]] = batch
                report(done := done + len(batch))
        return draws.reshape(*shape, width)

    @cached_property
    def idata(self) -> xr.DataTree:
        """Draws for ArviZ. On stairs 1 to 4 they come from that stair's approximation."""
        from bayes_ladder.posterior.inference_data import dataset, tree

        held = self.spec.held if self.stair == "map" else ()
        posterior = dataset(
            self.bound,
            self.joint_draws(typed=True),
            [n for n in self.names if n not in held],
            ("chain", "draw"),
        )
        return tree(
            self.bound, self.stair, self.options.method, posterior, self.solution.sample_stats
        )

    def draws(self, name: str | None = None, labels: Sequence[Any] | None = None) -> xr.DataArray:
        """One Param's draws in chosen groups, for when `idata` would be too large."""
        import xarray as xr

        found, layout = self.target(name), self.bound.layout
        name, by = found.variable.name, getattr(found.variable, "by", ())
        axes, positions = layout.axes(name), layout.array(name, np.arange(layout.size))
        if not by:
            raise SpecError(f"{name!r} has no groups. Its draws are in idata, or from estimate().")
        if labels is not None:
            chosen = find_labels(self.bound, by, labels)
            positions, axes[layout.names[by]] = positions[chosen], axes[layout.names[by]][chosen]
        return xr.DataArray(
            self.joint_draws(positions.ravel(), True).reshape(*self.draws_shape, *positions.shape),
            {dim: np.asarray(axis) for dim, axis in axes.items()},
            ("chain", "draw", *axes),
            name,
        )

    def __repr__(self) -> str:
        return printing.text(printing.fit_blocks(self))

    def _repr_html_(self) -> str:
        return printing.markup(printing.fit_blocks(self))
