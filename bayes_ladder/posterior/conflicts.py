"""Whether a prior that the user gave overrules the data.

The evidence is maximised twice without the priors: freely, and with some variables held at the
fit's estimates. The root of twice the difference is their distance in standard errors.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_ladder.errors import LadderError
from bayes_ladder.inference.evidence import objective_of
from bayes_ladder.inference.objective import Objective
from bayes_ladder.inference.search import maximise
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.layout import Layout
from bayes_ladder.routes.choose import Routes
from bayes_ladder.routes.route import Route
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Hyper, Param, variables_in
from bayes_ladder.stairs.record import ML2, Stair

_MANY_ERRORS = 4.0
# A prior over more values than this is a penalty, and is meant to overrule.
_MOST_VALUES = 20


def overruling_priors(routes: Routes, stair: Stair, vector: np.ndarray) -> tuple[str, ...]:
    """A note for each variable that its prior holds many standard errors from the data."""
    bound = routes.bound
    names = _with_given_priors(bound, stair)
    if not names or None in bound.likelihoods or not bound.frames[0].size:
        return ()
    try:
        with np.errstate(all="ignore"):
            relaxed = _as_hypers(bound, names)
            route = (routes if relaxed is bound else Routes(relaxed)).quickest
            estimate = vector[[bound.layout.start(part) for part in relaxed.layout.eta]]
            return _notes(route.copy(), names, estimate)
    except LadderError:
        return ()  # the data alone have no answer, so the priors contradict nothing


def _with_given_priors(bound: Bound, stair: Stair) -> list[str]:
    """The ungrouped variables that this stair estimates under a proper prior of the user's."""
    if not stair.pools or bound.frozen is not None:
        return []
    return [
        name
        for name, variable in bound.spec.variables.items()
        if not getattr(variable, "by", ())
        and name in bound.declared.variables
        and not bound.declared.variables[name].prior.is_default
        and variable.prior.family.proper
        and bound.layout.widths[name] <= _MOST_VALUES
        and not (stair.holds_eta and name in bound.spec.held)
        and not (stair.maximises_evidence and isinstance(variable, Hyper))
        and not (isinstance(variable, Param) and variables_in(*variable.parents))
    ]


def _as_hypers(bound: Bound, names: list[str]) -> Bound:
    """Stair 3 drops a Hyper's prior, where it would integrate over a Param's."""
    if not any(isinstance(bound.spec.variables[name], Param) for name in names):
        return bound

    def change(variable: Any) -> Any:
        chosen = variable.name in names and isinstance(variable, Param)
        return Hyper(variable.name, variable.prior, shape=variable.shape) if chosen else variable

    spec = bound.spec.revised(change)
    return replace(bound, spec=spec, layout=Layout(spec, bound.layout.groupings))


def _notes(route: Route, names: list[str], estimate: np.ndarray) -> tuple[str, ...]:
    objective, layout = objective_of(route, ML2), route.bound.layout
    if not objective.parts:
        return ()
    search = maximise(objective)
    alone = objective.eta(search.x)

    def distance(parts: list[Element]) -> float:
        held = [layout.start(part) for part in parts]
        start = alone.copy()
        start[held] = estimate[held]
        height = route.evaluate(start)[0]
        others = [place for place in objective.moving.tolist() if place not in held]
        if others and search.value - height > _MANY_ERRORS**2 / 2:
            height = maximise(Objective(route, start, others, None, False)).value
        # Each further value explains one more unit by chance.
        return float(np.sqrt(max(2 * (search.value - height) - (len(held) - 1), 0.0)))

    given = {name: [part for part in objective.parts if part.name == name] for name in names}
    distances = {name: distance(parts) for name, parts in given.items() if parts}
    return tuple(
        _note(layout, given[name], estimate, alone, far)
        for name, far in distances.items()
        if far > _MANY_ERRORS
    )


def _note(
    layout: Layout, parts: list[Element], estimate: np.ndarray, alone: np.ndarray, far: float
) -> str:
    part = max(parts, key=lambda part: abs(estimate - alone)[layout.start(part)])
    at, prior = layout.start(part), layout.spec.variables[part.name].prior
    return (
        f"The prior of {part.name!r}, {prior}, overrules the data by about {far:.0f} standard "
        f"errors: {layout.name(part)} is {estimate[at]:.4g}, and the data alone give "
        f"{alone[at]:.4g}. Check the prior's units, or widen it."
    )
