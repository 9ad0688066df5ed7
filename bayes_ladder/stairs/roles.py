"""Which Hypers each stair drops, holds or estimates."""

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.values import typical
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import variables_in
from bayes_ladder.spec.whole import Spec
from bayes_ladder.stairs.record import Stair


def in_likelihood(spec: Spec) -> set[str]:
    return {v.name for item in spec.observed for v in variables_in(*item.likelihood.args)}


def free_hypers(bound: Bound) -> list[Element]:
    """Those that stairs 1 and 2 estimate: they neither enter a Param's prior nor scale a Param."""
    names = in_likelihood(bound.spec) - bound.spec.held if bound.frozen is None else ()
    return [part for part in bound.layout.eta if part.name in names]


def evidence_hypers(bound: Bound) -> list[Element]:
    """Those that the evidence depends on; the rest appear only in other Hypers' priors."""
    names = in_likelihood(bound.spec) | bound.spec.held
    return [part for part in bound.layout.eta if part.name in names]


def maximised_hypers(bound: Bound, stair: Stair) -> list[Element]:
    """Those in the objective of stair 3 or 4."""
    return bound.layout.eta if stair.uses_hyper_priors else evidence_hypers(bound)


def estimated_params(bound: Bound, stair: Stair) -> list[Element]:
    """Without priors, a Param that only another's prior uses has no part to play."""
    names = in_likelihood(bound.spec)
    return [part for part in bound.layout.theta if stair.pools or part.name in names]


def held_values(bound: Bound, stair: Stair) -> np.ndarray:
    """η₀ for stairs 1 and 2: NaN where a Hyper is estimated or, on stair 1, dropped."""
    if bound.frozen is not None:
        return bound.frozen.copy()
    layout, free = bound.layout, set(free_hypers(bound))
    used = in_likelihood(bound.spec)
    held = [p for p in layout.eta if p not in free and (stair.holds_eta or p.name in used)]
    eta = np.full(layout.n_eta, np.nan)
    values = typical(bound) if held else eta
    for part in held:
        value = values[layout.start(part)]
        if np.isnan(value) and stair.holds_eta:
            raise SpecError(
                f"Stair 2 holds {part.name!r} fixed, but its prior is improper and so has no "
                "median. Give it a `nominal` value."
            )
        # On stair 1 a Hyper that scales a Param only sets the Param's units.
        eta[layout.start(part)] = 1.0 if np.isnan(value) else value
    return eta
