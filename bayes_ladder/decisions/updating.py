"""Score further rows or groups without refitting what the groups share."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.inference.averaging import affordable_nodes
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Solution
from bayes_ladder.model.bound import Bound, bind
from bayes_ladder.posterior.beliefs import Conditional, thinned
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.reduction.sources import extended
from bayes_ladder.spec.nodes import Hyper, Param, Variable
from bayes_ladder.spec.whole import Spec

_NOTE = "Updated with further rows; everything ungrouped keeps the distribution it had before them."


def update(fit: Fit, table: Any, *, encoding: str | None = None) -> Fit:
    """A new fit with further rows or groups, and the distribution of everything ungrouped frozen.

    Two batches give the same result as one. In a model without groups, θ itself is updated.
    """
    if not isinstance(fit, Fit):
        raise SpecError(
            f"update takes a Fit, not {type(fit).__name__}. From a Ladder, use ladder[stair]."
        )
    started, old = time.perf_counter(), fit.bound
    if not old.spec.params:
        raise SpecError(
            "This model has no Params, so freezing η leaves nothing to update. Use refit."
        )
    rows, notes = extended(old, table, encoding)
    bound = bind(_sharing_frozen(old.spec), rows, quiet=True)
    eta = _carried(fit.vector, old, bound)
    bound = replace(bound, declared=old.declared, notes=tuple(dict.fromkeys(notes)), frozen=eta)
    problem, solution = Problem(bound), fit.solution
    limits = {
        place: solution.limits[old.layout.start(part)]
        for place, part in enumerate(bound.layout.eta)
        if old.layout.start(part) in solution.limits
    }
    frozen = _frozen_distribution(fit, problem)
    if fit.step.maximises_theta:
        found = problem.modes(fit.step).solution()
        status = "boundary" if limits and found.status == "converged" else found.status
        found = replace(
            found, limits=limits | found.limits, status=status, notes=(*found.notes, _NOTE)
        )
    else:
        route = problem.routes.get(fit.route if fit.route != "none" else "auto")
        with np.errstate(all="ignore"):
            vector = np.append(eta, np.full(bound.layout.size - len(eta), np.nan))
            evidence = None if fit.step.samples else route.evaluate(eta)[0]
            vector = vector if fit.step.samples else route.theta.centre(eta)
        kept = tuple(dict.fromkeys((*solution.notes, _NOTE)))
        found = Solution(
            fit.step,
            route.name,
            vector,
            fit.status,
            kept,
            limits,
            None,
            evidence,
        )
    frozen["diagnostics"] = {"fitted_rows": old.table.size} | solution.diagnostics
    return Fit(problem, replace(found, **frozen), fit.options, time.perf_counter() - started)


def _sharing_frozen(spec: Spec) -> Spec:
    """Beside grouped Params, ungrouped ones are frozen too, which makes them part of η."""

    def change(variable: Variable) -> Expr:
        if isinstance(variable, Param) and not variable.by:
            return Hyper(variable.name, variable.prior, shape=variable.shape)
        return variable

    shared = [param for param in spec.params if not param.by]
    return spec.revised(change) if 0 < len(shared) < len(spec.params) else spec


def _carried(vectors: np.ndarray, old: Bound, new: Bound) -> np.ndarray:
    """The new model's η, from vectors of the old one."""
    return vectors[..., [old.layout.start(part) for part in new.layout.eta]]


def _frozen_distribution(fit: Fit, problem: Problem) -> dict[str, Any]:
    old, new, solution = fit.bound, problem.bound, fit.solution
    names = ("nodes", "weights", "cloud", "cloud_weights")
    if solution.nodes is not None:
        return {name: getattr(solution, name) for name in names}
    posterior = fit.posterior
    if (
        isinstance(posterior, Conditional)
        and not posterior.route.traits.absorbed
        and old.layout.n_eta == new.layout.n_eta
    ):
        return dict(zip(names, (*posterior.nodes, *posterior.cloud)))
    count = posterior.count or 4000
    batches = posterior.batches(count, np.random.default_rng(0))
    cloud = np.concatenate([_carried(batch, old, new) for batch in batches])
    if fit.step.maximises_theta or not cloud.size:
        return dict(zip(names, (cloud[:1], np.ones(1), cloud, None)))
    affordable = max(affordable_nodes(fit.problem.routes.get("auto")), 128)
    return dict(zip(names, (*thinned(problem.routes.get("auto"), cloud, affordable), cloud, None)))
