"""The builders. Each emits a plain `pm.Model` whose log density is its stair's objective."""

import numpy as np

from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.effects import Centring, linked_form
from bayes_ladder.stairs.emitted import Emitted
from bayes_ladder.stairs.record import Stair
from bayes_ladder.stairs.roles import estimated_params, free_hypers, held_values, maximised_hypers
from bayes_ladder.stairs.sampled import Sampled


def emit(
    emitted: Emitted, stair: Stair, route: Route | None, centrings: dict[Element, Centring]
) -> Emitted:
    """Fill an empty model."""
    with GRAPH_LOCK, emitted.model:
        if stair.samples:
            _sampled(emitted, route, centrings)
        elif route is None:
            _joint_mode(emitted, stair)
        else:
            _marginal_mode(emitted, stair, route)
    return emitted


def _joint_mode(emitted: Emitted, stair: Stair) -> None:
    """Stair 1 is p(D | θ), and stair 2 is p(D | θ) p(θ | η₀)."""
    bound = emitted.bound
    eta = held_values(bound, stair)
    declare = emitted.with_prior if stair.pools else emitted.flat
    estimated = {part.name for part in free_hypers(bound) + estimated_params(bound, stair)}
    for variable in bound.spec.hypers + bound.spec.params:
        if variable.name not in estimated:
            if variable in bound.spec.hypers:
                emitted.hold(variable, eta)
        elif stair.pools and bound.layout.is_linked(bound.layout.elements(variable)[0]):
            form = linked_form(emitted, variable)
            emitted.tensors[variable.name] = emitted.with_form(variable, form)
        else:
            declare(variable)
    emitted.observe()
    emitted.name_typed_variables()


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
        emitted.joint_priors()
    emitted.integrate(route)
    emitted.name_typed_variables()


def _sampled(emitted: Emitted, route: Route | None, centrings: dict[Element, Centring]) -> None:
    """Stair 5: p(θ, η | D), or with a route p(η | D), less any coefficients that it integrates."""
    spec, layout = emitted.bound.spec, emitted.bound.layout
    if route is None:
        Sampled(emitted, [*spec.hypers, *spec.params], centrings, wraps=True).declare_all()
        emitted.observe()
        return emitted.name_derived()
    absorbed = {layout.eta[place].name for place in route.traits.absorbed}
    for name in absorbed:
        emitted.hold(spec.variables[name], np.zeros(layout.n_eta))
    Sampled(emitted, [x for x in spec.hypers if x.name not in absorbed], {}).declare_all()
    return emitted.integrate(route)
