"""The builders. Each emits a plain `pm.Model` whose log density is its stair's objective."""

import numpy as np

from bayes_ladder.expressions.tree import walk
from bayes_ladder.model.bound import Bound
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable
from bayes_ladder.stairs.emitted import Centring, Emitted
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.roles import estimated_params, free_hypers, held_values, maximised_hypers


def emit(
    bound: Bound,
    stair: Stair,
    route: Route | None,
    centrings: dict[Element, Centring],
    reusable: bool = False,
) -> Emitted:
    with GRAPH_LOCK:
        emitted = Emitted(bound, {} if reusable else None)
        with emitted.model:
            if stair.samples:
                _sampled(emitted, route, centrings)
            elif route is None:
                _joint_mode(emitted, stair)
            else:
                _marginal_mode(emitted, stair, route)
            emitted.name_typed_variables()
    return emitted


def _joint_mode(emitted: Emitted, stair: Stair) -> None:
    """Stair 1 is p(D | θ), and stair 2 is p(D | θ) p(θ | η₀)."""
    bound = emitted.bound
    eta = held_values(bound, stair)
    declare = emitted.with_prior if stair.pools else emitted.flat
    estimated = {part.name for part in free_hypers(bound) + estimated_params(bound, stair)}
    for variable in bound.spec.hypers + bound.spec.params:
        if variable.name in estimated:
            declare(variable)
        elif variable in bound.spec.hypers:
            emitted.hold(variable, eta)
    emitted.observe()


def _marginal_mode(emitted: Emitted, stair: Stair, route: Route) -> None:
    """Stair 3 is ∫ p(D | θ) p(θ | η) dθ, and stair 4 is that times p(η)."""
    bound = emitted.bound
    declare = emitted.with_prior if stair.uses_hyper_priors else emitted.flat
    estimated = {part.name for part in maximised_hypers(bound, stair)}
    for hyper in bound.spec.hypers:
        if hyper.name in estimated:
            declare(hyper)
        else:
            emitted.hold(hyper, np.ones(bound.layout.n_eta))
    if stair.uses_hyper_priors:
        emitted.joint_priors(measure=False)
    emitted.integrate(route)


def _sampled(emitted: Emitted, route: Route | None, centrings: dict[Element, Centring]) -> None:
    """Stair 5: p(θ, η | D), or with a route p(η | D)."""
    spec, layout = emitted.bound.spec, emitted.bound.layout
    pending = list(spec.hypers if route else spec.hypers + spec.params)

    def declare(variable: Variable) -> None:
        if variable not in pending:
            return
        pending.remove(variable)
        parts = layout.elements(variable)
        chained = emitted.bound.chained_priors
        needs = [
            *variable.parents,
            *(arg for p in parts if p in chained for arg in chained[p].args),
        ]
        needs += filter(None, (centrings[p].shift for p in parts if p in centrings))
        for other in walk(*needs):
            if isinstance(other, Variable | Element):
                declare(spec.variables[other.name])
        if parts[0] in centrings:
            emitted.recentred(variable, centrings)
        else:
            emitted.with_prior(variable, as_partials=True)

    while pending:
        declare(pending[0])
    emitted.joint_priors(measure=True)
    if route is None:
        emitted.observe()
    else:
        emitted.integrate(route)
