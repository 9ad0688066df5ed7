"""Choose, for each group, how far to centre it for the sampler.

A group's posterior spread follows τ to the power of its shrinkage, so dividing by that power
leaves it nearly independent of τ: groups rich in data are centred, and poor ones are not.
"""

from dataclasses import dataclass

import numpy as np

from bayes_ladder.errors import FitError
from bayes_ladder.expressions.tree import Const, Expr, total, walk
from bayes_ladder.inference.averaging import posterior_average
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.ranges import UNIT
from bayes_ladder.routes.choose import Routes
from bayes_ladder.routes.guess import rough_guess
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import HYPER, PARAM, Element, content, weights
from bayes_ladder.stairs.effects import Centring


@dataclass(frozen=True, eq=False)
class Pilot:
    """A few plausible whole vectors, the first central, and the centring that they suggest."""

    vectors: np.ndarray
    centrings: dict[Element, Centring]


def pilot(routes: Routes) -> Pilot:
    bound, layout = routes.bound, routes.bound.layout
    loose = any(not v.prior.family.proper for v in bound.spec.variables.values())
    is_dense = None in bound.likelihoods or len(bound.priors) < len(layout.eta + layout.theta)
    eta, route = rough_guess(bound), None
    vectors = np.append(eta, np.full(layout.size - layout.n_eta, np.nan))[None]
    try:
        route = None if is_dense else routes.quickest
        if route is not None:
            average = posterior_average(route, checked=False)
            rng = np.random.default_rng(0)
            noise = rng.standard_normal((8, len(average.mode))) @ _root(average.covariance).T
            with np.errstate(all="ignore"):
                centre = average.route.theta.centre(average.etas(average.mode))
                vectors = np.vstack(
                    [centre, average.route.theta.draw(average.etas(average.mode + noise), rng)]
                )
            # The funnel's neck is what trips a sampler, so lean towards smaller spreads.
            lean = average.objective.is_spread * np.sqrt(np.diag(average.covariance)) / 2
            eta = centre[: layout.n_eta].copy()
            eta[average.objective.moving] = average.objective.space.natural(average.mode - lean)
    except FitError as error:
        if loose and "improper" in str(error):
            raise
        route = None
    return Pilot(vectors, _centrings(bound, route, eta, vectors[0]))


def _root(covariance: np.ndarray) -> np.ndarray:
    units = np.sqrt(np.diag(covariance))
    return units[:, None] * np.linalg.cholesky(
        covariance / np.outer(units, units) + 1e-10 * np.eye(len(units))
    )


def _centrings(
    bound: Bound, route: Route | None, eta: np.ndarray, vector: np.ndarray
) -> dict[Element, Centring]:
    """For the variables of which some scalar is to be shifted or rescaled."""
    found: dict[Element, Centring] = {}
    shifts = _shifts(bound)
    for variable in bound.spec.variables.values():
        parts = bound.layout.elements(variable)
        prior, family = bound.chained_priors.get(parts[0]), variable.prior.family
        scale = family.spread if family.support != UNIT else None
        if prior is None or not (scale or family.is_flat):
            continue
        chosen = {part: Centring(1.0, shifts.get(part)) for part in parts}
        if scale and parts[0].is_param and content(prior.usual[scale]) & (HYPER | PARAM):
            for part in parts:
                values = Values(bound, vector[None], bound.level_frame(part.by))
                spread = values.full(bound.chained_priors[part].usual[scale])[0]
                chosen[part] = _partial(route, eta, part, spread, shifts.get(part))
        if any(c.shift is not None or np.any(c.weight != 1) for c in chosen.values()):
            found |= chosen
    return found


def _partial(
    route: Route | None, eta: np.ndarray, part: Element, spread: np.ndarray, shift: Expr | None
) -> Centring:
    """The data's share of each level's precision; all or nothing where that is nearly so."""
    with np.errstate(all="ignore"):
        shrinkage = np.ones(1) if route is None else route.theta.shrinkage(eta, part)
    weight: np.ndarray | float = 1 - shrinkage
    if shrinkage.max() < 0.05 or shrinkage.min() > 0.95:
        weight = float(shrinkage.max() < 0.05)
    spread = np.nan_to_num(spread, nan=1.0)
    if part.by:
        return Centring(weight, shift, spread)
    return Centring(float(np.ravel(weight)[0]), shift, float(spread[0]))


def _shifts(bound: Bound) -> dict[Element, Expr]:
    """For each effect, the coarser terms with the same column, which the data see only in sum."""
    parts = bound.links[0]
    columns = {p: c for p, c in weights(parts.predictor).items() if p} if parts else {}
    shifts: dict[Element, Expr] = {}
    if bound.centring:
        intercept, means = bound.centring
        users = [arg for part in means if part in bound.priors for arg in bound.priors[part].args]
        if intercept not in set(walk(*users)):
            shifts[intercept] = total(mean * part for part, mean in means.items())
    last: dict[Expr, Element] = {}
    for part in sorted(columns, key=lambda part: (bool(part.by), bound.layout.levels(part.by))):
        prior, above = bound.priors.get(part), last.get(columns[part])
        if above is None:
            last[columns[part]] = part
        elif (
            part.by
            and part.by != above.by
            and prior
            and prior.family.location
            and prior.centre == Const(0.0)
            and bound.is_within(part.by, above.by)
        ):
            shifts[part] = above + shifts[above] if above in shifts else above
            last[columns[part]] = part
    return shifts
