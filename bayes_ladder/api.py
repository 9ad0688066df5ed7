"""build, fit, refit and climb: only the composition of the stages."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from bayes_ladder.errors import FitError, SpecError, nearest, warn
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Options
from bayes_ladder.inference.solve import solve
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder
from bayes_ladder.reduction.sources import bind_source
from bayes_ladder.spec.whole import Spec
from bayes_ladder.stairs.record import STAIRS, Stair, stair_of


def build(
    spec: Spec,
    table: Any,
    stair: str | int,
    marginal: str | None = None,
    *,
    encoding: str | None = None,
) -> Any:
    """The `pm.Model` whose log density is the stair's objective.

    On stair 5 it is the joint model, θ included, unless `marginal` names a route.
    """
    step = stair_of(stair)
    problem = Problem(bind_source(spec, table, encoding))
    route = problem.route(step, marginal or ("none" if step.samples else "auto"))
    return problem.model(step, route)


def fit(
    spec: Spec,
    table: Any,
    stair: str | int,
    marginal: str = "auto",
    seed: int | None = None,
    *,
    encoding: str | None = None,
    through_pymc: bool = True,
    **options: Any,
) -> Fit:
    """Fit one stair, by name or number.

    Stair 5 takes `draws`, `tune`, `chains`, `method`, `target_accept` and `cores`; the others take
    `max_iterations`. `encoding` is that of a file given by its path. Without `through_pymc`,
    stairs 1 to 4 skip `pm.find_MAP`, as in `refit`.
    """
    step = stair_of(stair)
    settings = settled_options(Options(), marginal=marginal or "auto", seed=seed, **options)
    return _solved(Problem(bind_source(spec, table, encoding)), step, settings, through_pymc)


def refit(fit: Fit, table: Any, *, encoding: str | None = None, **options: Any) -> Fit:
    """The same spec, stair and options on other data, with default priors settled again.

    It reuses the compiled densities, and emits its PyMC model only if `model` is asked for.
    """
    if not isinstance(fit, Fit):
        raise SpecError(
            f"refit takes a Fit, not {type(fit).__name__}. From a Ladder, use ladder[stair]."
        )
    problem = Problem(bind_source(fit.bound.declared, table, encoding))
    return _solved(problem, fit.step, settled_options(fit.options, **options), through_pymc=False)


def climb(
    spec: Spec,
    table: Any,
    stairs: Iterable[str | int] = tuple(STAIRS),
    marginal: str = "auto",
    seed: int | None = None,
    *,
    encoding: str | None = None,
    through_pymc: bool = True,
    **options: Any,
) -> Ladder:
    """Fit several stairs on one reduction of the table. A stair with no answer is recorded.

    Without `through_pymc`, stairs 1 to 4 skip `pm.find_MAP`, as in `refit`. That saves a short
    program the import of PyMC.
    """
    asked = {stair_of(s) for s in ([stairs] if isinstance(stairs, str | int) else stairs)}
    if not asked:
        raise SpecError("`stairs` is empty. Name at least one, from 1 to 5.")
    settings = settled_options(Options(), marginal=marginal or "auto", seed=seed, **options)
    lower = replace(
        settings, method="nuts", marginal="auto" if marginal == "none" else settings.marginal
    )
    problem = Problem(bind_source(spec, table, encoding))
    if settings.marginal not in ("auto", "none"):
        problem.routes.get(settings.marginal)
    fits, failures = {}, {}
    for stair in (stair for stair in STAIRS.values() if stair in asked):
        try:
            chosen = settings if stair.samples else lower
            fits[stair.name] = _solved(problem, stair, chosen, through_pymc)
        except (FitError, SpecError) as error:
            if len(asked) == 1:
                raise
            failures[stair.name] = str(error)
    if not fits:
        raise FitError(
            " ".join(f"On {stair_of(stair).title}: {why}" for stair, why in failures.items())
        )
    return Ladder(fits, failures)


def settled_options(base: Options, **changes: Any) -> Options:
    known = [field.name for field in fields(Options)]
    for name in changes.keys() - known:
        raise SpecError(f"There is no option {name!r}. The nearest are {nearest(name, known)}.")
    options = replace(base, **changes)
    # A seed is always settled, so that a result's draws are the same whenever they are made.
    return replace(
        options, seed=secrets.randbits(62) if options.seed is None else int(options.seed)
    )


def _solved(problem: Problem, stair: Stair, options: Options, through_pymc: bool = True) -> Fit:
    started = time.perf_counter()
    solution = solve(problem, stair, options, through_pymc)
    if solution.status == "unreliable":
        warn(f"The fit on {stair.title} is unreliable. {solution.notes[0]}")
    return Fit(problem, solution, options, time.perf_counter() - started)
