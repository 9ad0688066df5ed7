"""Find the first route that a model's structure allows, or the one that was asked for."""

import functools
from typing import Any

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.model.bound import Bound
from bayes_ladder.routes.conjugate import Conjugate
from bayes_ladder.routes.route import DoesNotApply, Route

ROUTES = ("conjugate", "gaussian", "quadrature", "laplace")
EXACT = ROUTES[:2]


class Routes:
    """Builds each route once, so that the stairs of a ladder share one reduction."""

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self._built: dict[str, Route | str] = {}

    @functools.cached_property
    def _joint(self) -> Any:
        from bayes_ladder.density.joint import Joint

        theta = self.bound.layout.theta
        return Joint(self.bound, theta, theta, measure=True)

    def _build(self, name: str) -> Route:
        # Imported here because Numba is slow to load, and the conjugate route does without it.
        if name == "conjugate":
            return Conjugate(self.bound)
        if name == "gaussian":
            from bayes_ladder.routes.gaussian import Gaussian

            return Gaussian(self.bound)
        from bayes_ladder.routes.laplace import Laplace
        from bayes_ladder.routes.mixture import Mixture, mixed_part
        from bayes_ladder.routes.quadrature import Quadrature

        if name == "quadrature" and (part := mixed_part(self.bound)):
            return Mixture(self.bound, part)
        return (Quadrature if name == "quadrature" else Laplace)(self.bound, self._joint)

    def attempt(self, name: str) -> Route | str:
        """The route, or why it does not apply."""
        if name not in self._built:
            try:
                self._built[name] = self._build(name)
            except DoesNotApply as obstacle:
                self._built[name] = str(obstacle)
        return self._built[name]

    def first(self, names: tuple[str, ...] = ROUTES) -> Route | None:
        return next((r for r in map(self.attempt, names) if isinstance(r, Route)), None)

    def get(self, marginal: str) -> Route:
        if marginal != "auto" and marginal not in ROUTES:
            raise SpecError(
                f"marginal={marginal!r} is not a route for this stair. Choose from "
                f"{listed(('auto', *ROUTES))}, or 'none' on stair 5."
            )
        found = None if marginal == "auto" else self.attempt(marginal)
        if isinstance(found, Route):
            return found
        best = self.first()
        assert best is not None  # Laplace takes any model
        if found is None:
            return best
        raise SpecError(
            f"The {marginal} route does not apply to this model: {found}. "
            f"Use marginal={best.name!r}, which is the default here."
        )
