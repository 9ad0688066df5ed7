"""Solve a problem on one stair, by what that stair's record says to do."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.inference import evidence, sampler
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.separation import Separation
from bayes_ladder.inference.solution import Options, Solution
from bayes_ladder.inference.summit import Summit
from bayes_ladder.progress import progress
from bayes_ladder.routes.route import Route
from bayes_ladder.stairs.record import Stair


def solve(problem: Problem, stair: Stair, options: Options, through_pymc: bool = True) -> Solution:
    """Without `through_pymc`, stairs 1 to 4 search the same objective but emit no model, and
    stair 5 reuses a joint model compiled for earlier data of the same shape."""
    if options.method != "nuts" and not stair.samples:
        raise SpecError(f"method={options.method!r} belongs to stair 5, not {stair.title}.")
    with np.errstate(all="ignore"):  # searches stray far, and test what they get
        if stair.samples:
            return _sample(problem, stair, options, reusable=not through_pymc)
        with progress(f"Fitting {stair.title}"):
            route = problem.route(stair, options.marginal)
            if route is None:
                return _maximise_jointly(problem, stair, options, through_pymc)
            if found := problem.separation(stair):
                rest = _on_other_rows(problem, stair, found, route, options, through_pymc)
                return found.at_limit(rest)
            find_map = _find_map(problem, stair, route) if through_pymc else None
            return evidence.solve(route, stair, options.max_iterations, find_map)


def _find_map(
    problem: Problem, stair: Stair, route: Route | None
) -> Callable[[Summit], np.ndarray]:
    """PyMC is imported, and the model emitted, only once a search has something to hand over."""

    def run(summit: Summit) -> np.ndarray:
        from bayes_ladder.inference.find_map import find_map

        return find_map(problem.emit(stair, route), summit)

    return run


def _on_other_rows(
    problem: Problem,
    stair: Stair,
    found: Separation,
    route: Route,
    options: Options,
    through_pymc: bool,
) -> Solution:
    """The evidence's maximum on the rows that are not separated."""
    if found.rest.frames[0].size:
        rest = problem.unseparated(stair)
        route = rest.routes.get(route.name)
        find_map = _find_map(rest, stair, route) if through_pymc else None
        return evidence.solve(route, stair, options.max_iterations, find_map, found.held)
    layout = problem.bound.layout
    vector = np.append(route.guide.starts()[0], np.zeros(layout.size - layout.n_eta))
    unknown = dict.fromkeys(range(layout.n_eta), np.nan)
    note = "Every row is predicted perfectly, so nothing else can be estimated."
    return Solution(stair, route.name, vector, notes=(note,), limits=unknown, log_evidence=0.0)


def _maximise_jointly(
    problem: Problem, stair: Stair, options: Options, through_pymc: bool
) -> Solution:
    modes = problem.modes(stair, options.max_iterations)
    solution = modes.solution()
    rest = problem.unseparated(stair) if modes.separation else problem
    if not through_pymc or solution.status == "unreliable" or not rest.bound.frames[0].size:
        return solution
    summit = modes.summit()
    vector = _find_map(rest, stair, None)(summit)
    if vector is summit.vector:
        return solution
    return replace(
        solution,
        vector=solution.vector + (vector - summit.vector),  # keeping its NaNs and infinities
        log_likelihood=modes.log_likelihood(vector),
    )


def _sample(problem: Problem, stair: Stair, options: Options, reusable: bool) -> Solution:
    if options.method != "nuts":
        from bayes_ladder.inference.approximations.methods import approximate

        return approximate(problem, options)
    route = problem.route(stair, options.marginal)
    if route is None:
        from bayes_ladder.inference.joint_sampler import sample_joint

        sampler.cautions(problem.bound)
        return sample_joint(problem.emit(stair, None, reusable), problem.pilot.vectors, options)
    solution = sampler.sample_marginal(route, options)
    if route.traits.exact:
        return solution
    note = "These are draws from Laplace's approximation to the marginal, as asked."
    return replace(solution, notes=(*solution.notes, note))
