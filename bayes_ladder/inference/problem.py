"""What the stairs of one ladder share: the bound model, its routes and its PyMC models."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_ladder.errors import FitError
from bayes_ladder.inference.pair_modes import PairModes, has_closed_modes
from bayes_ladder.inference.separation import Separation, find_separation
from bayes_ladder.inference.solution import Options, Solution
from bayes_ladder.model.bound import Bound
from bayes_ladder.routes.choose import Routes
from bayes_ladder.routes.route import Route
from bayes_ladder.stairs.record import ML, Stair
from bayes_ladder.stairs.roles import estimated_params, free_hypers


class Problem:
    """Each part is made on first use. PyMC is imported when a model is first emitted."""

    def __init__(self, bound: Bound) -> None:
        self.bound, self.routes = bound, Routes(bound)
        self._modes: dict[Stair, Any] = {}
        self._separations: dict[Stair, Separation | None] = {}
        self._unseparated: dict[Stair, Problem] = {}
        self._models: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Routes and PyMC models hold compiled code, and are made again on first use.
        return type(self), (self.bound,)

    def route(self, stair: Stair, marginal: str) -> Route | None:
        """The route that integrates θ on this stair, if any does."""
        if stair.maximises_theta:
            if marginal not in ("auto", "none"):
                self.routes.get(marginal)
            return None
        if stair.samples and marginal in ("auto", "none"):
            return self.routes.closed if marginal == "auto" else None
        return self.routes.get(marginal)

    def separation(self, stair: Stair) -> Separation | None:
        """What is infinite on the stairs that give the coefficients no priors."""
        if stair.uses_hyper_priors or self.bound.frozen is not None:
            return None
        if stair not in self._separations:
            parts = free_hypers(self.bound)
            parts += estimated_params(self.bound, stair) if stair.maximises_theta else []
            self._separations[stair] = find_separation(self.bound, parts)
        return self._separations[stair]

    def unseparated(self, stair: Stair) -> "Problem":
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

    def emit(
        self, stair: Stair, route: Route | None, reusable: bool = False, public: bool = False
    ) -> Any:
        """The stair's PyMC model. In a `reusable` one, the table's numbers can be replaced."""
        from bayes_ladder.stairs.builders import emit
        from bayes_ladder.stairs.emitted import Emitted

        key = stair, route and (route.name, route.traits.absorbed), reusable, public
        if key not in self._models:
            centrings = self.pilot.centrings if stair.samples and route is None else {}
            empty = Emitted(self.bound, {} if reusable else None, public)
            self._models[key] = emit(empty, stair, route, centrings)
        return self._models[key]

    def model(self, stair: Stair, route: Route | None) -> Any:
        """The model that users get. On stair 5 its columns are `pm.Data`."""
        return self.emit(stair, route, public=stair.samples).model

    def modes(self, stair: Stair, steps: int = Options.max_iterations) -> Any:
        if stair not in self._modes:
            route = self.routes.conjugate
            if route is not None and has_closed_modes(route):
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
        route, layout = self.routes.conjugate, self.bound.layout
        if route is not None:
            theta = np.where(route.pair.amount > 0, route.pair.raw, np.nan)
            return np.append(np.full(layout.n_eta, np.nan), theta)[None]
        try:
            modes = self.modes(ML)
            solution = modes.solution()
        except FitError:
            return None
        vector = solution.vector.copy()
        for part in modes.parts:
            if part.by:
                vector[layout.positions(part)[modes.undetermined(part)]] = np.nan
        return self.towards_limits(replace(solution, vector=vector))
