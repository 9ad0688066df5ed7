"""Find the first route that a model's structure allows, or the one that was asked for."""

import functools
from collections.abc import Callable
from typing import Any

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.model.bound import Bound
from bayes_ladder.routes.conjugate import Conjugate
from bayes_ladder.routes.route import DoesNotApply, Route


class Routes:
    """Builds each route once, so that the stairs of a ladder share one reduction."""

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self._built: dict[str, Route | str] = {}

    @functools.cached_property
    def joint(self) -> Any:
        """The joint density of θ and the data, which the numerical routes share."""
        from bayes_ladder.density.joint import Joint

        theta = self.bound.layout.theta
        return Joint(self.bound, theta, theta, measure=True)

    def attempt(self, name: str) -> Route | str:
        """The route, or why it does not apply."""
        if name not in self._built:
            try:
                self._built[name] = ROUTES[name](self)
            except DoesNotApply as obstacle:
                self._built[name] = str(obstacle)
        return self._built[name]

    def _first(self, *names: str) -> Route | None:
        return next((found for found in map(self.attempt, names) if isinstance(found, Route)), None)

    @property
    def conjugate(self) -> Conjugate | None:
        """The model as a conjugate pair, for the closed forms that go beyond a route's."""
        found = self.attempt(Conjugate.name)
        return found if isinstance(found, Conjugate) else None

    @property
    def closed(self) -> Route | None:
        """The first route on which θ given η has a closed form."""
        return self._first(*_CLOSED)

    @property
    def quickest(self) -> Route:
        """A route for rough answers."""
        return self.closed or self.get(_FOR_ANY_MODEL)

    def get(self, marginal: str) -> Route:
        if marginal != "auto" and marginal not in ROUTES:
            raise SpecError(
                f"marginal={marginal!r} is not a route for this stair. Choose from "
                f"{listed(('auto', *ROUTES))}, or 'none' on stair 5."
            )
        found = None if marginal == "auto" else self.attempt(marginal)
        if isinstance(found, Route):
            return found
        best = self._first(*ROUTES)
        assert best is not None
        if found is None:
            return best
        raise SpecError(
            f"The {marginal} route does not apply to this model: {found}. "
            f"Use marginal={best.name!r}, which is the default here."
        )


# These import late because Numba is slow to load, and the conjugate route does without it.


def _gaussian(routes: Routes) -> Route:
    from bayes_ladder.routes.gaussian import Gaussian
    from bayes_ladder.routes.linear_model import LinearModel

    return Gaussian(LinearModel(routes.bound))


def _quadrature(routes: Routes) -> Route:
    from bayes_ladder.routes.mixture import Mixture, mixed_part
    from bayes_ladder.routes.quadrature import Quadrature

    part = mixed_part(routes.bound)
    return Quadrature.of(routes.joint) if part is None else Mixture(routes.bound, part)


def _laplace(routes: Routes) -> Route:
    from bayes_ladder.routes.laplace import Laplace

    return Laplace.of(routes.joint)


#: In order of preference.
ROUTES: dict[str, Callable[[Routes], Route]] = {
    "conjugate": lambda routes: Conjugate(routes.bound),
    "gaussian": _gaussian,
    "quadrature": _quadrature,
    "laplace": _laplace,
}
_CLOSED, _FOR_ANY_MODEL = ("conjugate", "gaussian"), "laplace"
