"""One bound model on any stair: its PyMC model, and its solution."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_ladder.errors import FitError, SpecError
from bayes_ladder.inference import evidence, sampler
from bayes_ladder.inference.pair_modes import PairModes, has_closed_modes
from bayes_ladder.inference.separation import Separation, find_separation
from bayes_ladder.inference.solution import Options, Solution, stair_title
from bayes_ladder.model.bound import Bound
from bayes_ladder.progress import progress
from bayes_ladder.routes.choose import EXACT, Routes
from bayes_ladder.routes.conjugate import Conjugate
from bayes_ladder.routes.route import Route
from bayes_ladder.stairs.roles import estimated_params, free_hypers


class Problem:
    """Holds what the stairs of one ladder share. PyMC is imported when a model is first emitted."""

    def __init__(self, bound: Bound) -> None:
        self.bound, self.routes = bound, Routes(bound)
        self._modes: dict[str, Any] = {}
        self._separations: dict[str, Separation | None] = {}
        self._unseparated: dict[str, Problem] = {}
        self._models: dict[tuple[str, str], Any] = {}

    def route(self, stair: str, marginal: str) -> Route | None:
        """The route that integrates θ on this stair, if any does."""
        if stair in ("ml", "map"):
            if marginal not in ("auto", "none"):
                self.routes.get(marginal)
            return None
        if stair == "bayes" and marginal in ("auto", "none"):
            return self.routes.first(EXACT) if marginal == "auto" else None
        return self.routes.get(marginal)

    def separation(self, stair: str) -> Separation | None:
        """What is infinite on the stairs that give the coefficients no priors."""
        if stair not in ("ml", "ml2") or self.bound.frozen is not None:
            return None
        if stair not in self._separations:
            parts = free_hypers(self.bound)
            parts += estimated_params(self.bound, stair) if stair == "ml" else []
            self._separations[stair] = find_separation(self.bound, parts)
        return self._separations[stair]

    def unseparated(self, stair: str) -> "Problem":
        """The problem on the rows that this stair does not predict perfectly."""
        found = self.separation(stair)
        if found is None:
            return self
        return self._unseparated.setdefault(stair, Problem(found.rest))

    def towards_limits(self, solution: Solution) -> np.ndarray:
        """The estimate and, if some of it stands for infinity, a vector that is further out."""
        found = self.separation(solution.stair) if solution.limits else None
        separated = found.limits if found else {}
        edges = [at for at, x in solution.limits.items() if np.isinf(x) and at not in separated]
        farther = solution.vector + (found.direction if found else 0.0)
        farther[edges] *= 2
        return np.array([solution.vector, farther][: 1 + bool(edges or found)])

    @cached_property
    def pilot(self) -> Any:
        from bayes_ladder.inference.centring import pilot

        return pilot(self.routes)

    def emit(self, stair: str, route: Route | None) -> Any:
        from bayes_ladder.stairs import builders

        key = stair, route.name if route else "none"
        if key not in self._models:
            if stair in ("ml", "map"):
                emitted = (builders.ml if stair == "ml" else builders.map_)(self.bound)
            elif stair == "bayes":
                emitted = builders.bayes(self.bound, route, {} if route else self.pilot.centrings)
            else:
                emitted = (builders.ml2 if stair == "ml2" else builders.map2)(self.bound, route)
            self._models[key] = emitted
        return self._models[key]

    def modes(self, stair: str, steps: int = Options.max_iterations) -> Any:
        if stair not in self._modes:
            route = self.routes.attempt("conjugate")
            if isinstance(route, Conjugate) and has_closed_modes(route):
                self._modes[stair] = PairModes(route, stair, steps)
            else:
                from bayes_ladder.inference.modes import JointModes

                self._modes[stair] = JointModes(self.bound, stair, steps, self.separation(stair))
        return self._modes[stair]

    @cached_property
    def unpooled(self) -> np.ndarray | None:
        """Stair 1's estimate if it has one, with NaN where a group's rows do not determine it.

        It comes as `towards_limits` gives it.
        """
        route, layout = self.routes.attempt("conjugate"), self.bound.layout
        if isinstance(route, Conjugate):
            theta = np.where(route.pair.amount > 0, route.pair.raw, np.nan)
            return np.append(np.full(layout.n_eta, np.nan), theta)[None]
        try:
            modes = self.modes("ml")
            solution = modes.solution()
        except FitError:
            return None
        vector = solution.vector.copy()
        for part in modes.parts:
            if part.by:
                vector[layout.positions(part)[modes.undetermined(part)]] = np.nan
        return self.towards_limits(replace(solution, vector=vector))

    def solve(self, stair: str, options: Options, through_pymc: bool = True) -> Solution:
        """Without `through_pymc`, stairs 1 to 4 search the same objective but emit no model, and
        stair 5 reuses a joint model compiled for earlier data of the same shape."""
        with np.errstate(all="ignore"):  # searches stray far, and test what they get
            return self._solve(stair, options, through_pymc)

    def _solve(self, stair: str, options: Options, through_pymc: bool) -> Solution:
        if stair == "bayes":
            return self._sample(options, reusable=not through_pymc)
        if options.method != "nuts":
            raise SpecError(
                f"method={options.method!r} belongs to stair 5, not {stair_title(stair)}."
            )
        with progress(f"Fitting {stair_title(stair)}"):
            route = self.route(stair, options.marginal)
            if route is None:
                return self._maximise(stair, options, through_pymc)
            if found := self.separation(stair):
                return found.at_limit(self._on_other_rows(found, route, options))
            emit = (lambda: self.emit(stair, route)) if through_pymc else None
            return evidence.solve(route, stair, options.max_iterations, emit)

    def _on_other_rows(self, found: Separation, route: Route, options: Options) -> Solution:
        """Stair 3 on the rows that are not separated."""
        if found.rest.frames[0].size:
            rest = self.unseparated("ml2").routes.get(route.name)
            return evidence.solve(rest, "ml2", options.max_iterations, None, found.held)
        layout = self.bound.layout
        vector = np.append(route.starts()[0], np.zeros(layout.size - layout.n_eta))
        unknown = dict.fromkeys(range(layout.n_eta), np.nan)
        note = "Every row is predicted perfectly, so nothing else can be estimated."
        return Solution("ml2", route.name, vector, notes=(note,), limits=unknown, log_evidence=0.0)

    def _maximise(self, stair: str, options: Options, through_pymc: bool) -> Solution:
        modes = self.modes(stair, options.max_iterations)
        solution = modes.solution()
        smooth = (
            solution.status == "converged"
            and not solution.limits
            and getattr(modes, "penalty", None) is None
        )
        if not (through_pymc and smooth):
            return solution
        from bayes_ladder.inference.find_map import find_map

        return modes.audited(solution, lambda vector: find_map(self.emit(stair, None), vector))

    def _sample(self, options: Options, reusable: bool) -> Solution:
        if options.method != "nuts":
            from bayes_ladder.inference.approximations.methods import approximate

            return approximate(self, options)
        route = self.route("bayes", options.marginal)
        if route is None:
            sampler.cautions(self.bound)
            from bayes_ladder.inference.joint_sampler import sample_joint
            from bayes_ladder.stairs import builders

            if reusable:
                emitted = builders.bayes(self.bound, None, self.pilot.centrings, data={})
            return sample_joint(
                emitted if reusable else self.emit("bayes", None), self.pilot.vectors, options
            )
        solution = sampler.sample_marginal(route, options)
        if route.exact:
            return solution
        note = "These are draws from Laplace's approximation to the marginal, as asked."
        return replace(solution, notes=(*solution.notes, note))
