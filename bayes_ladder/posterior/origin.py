"""The fit that an updated one came from, rebuilt from its first rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Solution
from bayes_ladder.model.bound import Bound, bind
from bayes_ladder.spec.nodes import Hyper, Param


def before_update(bound: Bound, solution: Solution, rows: int) -> tuple[Problem, Solution]:
    """Enough of it for the intervals of everything ungrouped, which an update leaves alone."""

    def as_declared(variable: Any) -> Any:
        was_param = isinstance(bound.declared.variables[variable.name], Param)
        moved = was_param and isinstance(variable, Hyper)
        return Param(variable.name, variable.prior, shape=variable.shape) if moved else variable

    table = bound.table.take(np.arange(rows)).compact()
    first = bind(bound.spec.revised(as_declared), table, quiet=True)
    vector, limits = np.full(first.layout.size, np.nan), {}
    for place, part in enumerate(bound.layout.eta):
        vector[first.layout.start(part)] = solution.vector[place]
        if place in solution.limits:
            limits[first.layout.start(part)] = solution.limits[place]
    problem = Problem(replace(first, declared=bound.declared))
    return problem, Solution(solution.stair, solution.route, vector, solution.status, limits=limits)
