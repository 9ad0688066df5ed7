"""An estimator's mean loss over simulated tables: its Bayes risk, or its risk at a fixed θ."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.api import settled_options
from bayes_ladder.decisions import replications
from bayes_ladder.decisions.loss import Loss, as_loss
from bayes_ladder.decisions.simulation import Simulator, as_pandas, generator
from bayes_ladder.decisions.subjects import by_label
from bayes_ladder.errors import FitError, SpecError, warn
from bayes_ladder.expressions.tree import Col
from bayes_ladder.inference import sampler
from bayes_ladder.inference.averaging import posterior_average
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Options, Solution, exactly
from bayes_ladder.inference.solve import solve
from bayes_ladder.model.bound import Bound, assemble
from bayes_ladder.model.rules import silence
from bayes_ladder.model.values import Values
from bayes_ladder.posterior.beliefs import Averaged
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.quantities import Target, target
from bayes_ladder.progress import progress
from bayes_ladder.spec.whole import Spec
from bayes_ladder.stairs.record import MAP2, Stair, is_whole, stair_of

# Values drawn at once, and the tasks that they are split into. Neither depends on the executor.
_BLOCK, _TASKS = 2_000_000, 64


@dataclass(frozen=True)
class Risk:
    """The mean loss per element, its standard error, and each replication's own mean loss.

    Estimators given the same seed see the same tables, so their `losses` can be paired.
    """

    value: float
    se: float
    n: int
    losses: np.ndarray = field(repr=False, compare=False)


def risk(
    spec: Spec,
    design: Any,
    estimator: str | int | Callable[[pd.DataFrame], Any],
    loss: Any,
    at: Mapping[str, Any] | None = None,
    n: int = 1000,
    seed: int | None = None,
    *,
    name: str | None = None,
    kind: str = "level",
    executor: Executor | None = None,
    **options: Any,
) -> Risk:
    """The mean loss over `n` tables drawn as by `simulate`.

    `estimator` is a stair, whose point estimate is scored and which takes `fit`'s options, or a
    function from the table to an estimate for each label. `name` chooses the variable.
    """
    loss = as_loss(loss)
    if not (is_whole(n) and n >= 2):
        raise SpecError(f"`n` must be a whole number of replications from 2 up, not {n!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise SpecError(
            f"`executor` must be a concurrent.futures executor, not {type(executor).__name__}. "
            "From a Dask client, use client.get_executor()."
        )
    simulator, rng = Simulator(spec, design, at), generator(seed)
    bound = simulator.bound
    found = target(bound, name, kind)
    if not callable(estimator):
        settings = settled_options(Options(), seed=0, **options)
        method: _Stair | _Function = _Stair(
            simulator, stair_of(estimator), settings, found.variable.name, kind
        )
    elif options:
        raise SpecError(f"{next(iter(options))!r} is an option for a stair, not for a function.")
    else:
        method = _Function(simulator, as_pandas(design, simulator.design), estimator, found)
    losses, doubtful = np.empty(n), 0
    step = max(1, _BLOCK // (bound.table.size + bound.layout.size))
    with progress("Simulating", n) as report:
        for start in range(0, n, step):
            vectors, responses = simulator.draw(min(step, n - start), rng)
            truth = _truth(bound, found, vectors)
            seeds = rng.integers(2**62, size=len(vectors))
            estimates, doubts = _estimates(method, responses, seeds, truth.shape, executor)
            losses[start : start + step] = _mean_losses(loss, truth, estimates, found)
            doubtful += doubts
            report(start + len(vectors))
    if doubtful:
        warn(
            f"{doubtful:,} of {n:,} fits were unreliable, and are included. Fit one simulated "
            "table to see why."
        )
    return Risk(float(losses.mean()), float(losses.std(ddof=1) / np.sqrt(n)), n, losses)


def _truth(bound: Bound, found: Target, vectors: np.ndarray) -> np.ndarray:
    values = [Values(bound, vectors, q.frame).full(q.expr) for q in found.quantities]
    truth = exactly(found.rows(values))
    if np.isnan(truth).any():
        raise SpecError(
            f"{found.variable.name!r} has no true value here, because `at` leaves it or its "
            "population undrawn. Add those to `at`."
        )
    return truth


def _mean_losses(loss: Loss, truth: np.ndarray, estimates: np.ndarray, found: Target) -> np.ndarray:
    if np.isnan(estimates).any():
        label = found.index[np.isnan(estimates).any(axis=0)].tolist()[0]
        raise SpecError(
            f"The estimator gave NaN for {label!r}, so it has no risk. Give every group data, or "
            "use an estimator that always answers."
        )
    with np.errstate(all="ignore"):
        losses = loss(truth, estimates)
    if not np.isfinite(losses).all():
        place = np.argmax(~np.isfinite(losses))
        raise SpecError(
            f"The loss is {losses.flat[place]:g} for θ = {truth.flat[place]:.6g} and the estimate "
            f"{estimates.flat[place]:.6g}, so the risk does not exist. Use a loss that is finite "
            "there."
        )
    return losses.mean(axis=1)


def _estimates(
    method: "_Stair | _Function",
    responses: list[np.ndarray],
    seeds: np.ndarray,
    shape: tuple[int, ...],
    executor: Executor | None,
) -> tuple[np.ndarray, int]:
    """Estimates by (replication, element), and how many of the fits were unreliable."""
    chosen = place = np.arange(len(seeds))
    estimates = np.full(shape, np.nan)
    if isinstance(method, _Stair):
        # Small counts repeat whole tables, and a stair gives those one answer.
        place = pd.factorize(np.array([row.tobytes() for row in np.hstack(responses)], object))[0]
        chosen = np.unique(place, return_index=True)[1]
        estimates = method.at_once([values[chosen] for values in responses], estimates[chosen])
    left = np.flatnonzero(np.isnan(estimates).any(axis=1))
    parts = np.array_split(left, min(_TASKS, len(left))) if len(left) else []
    tasks = [([x[chosen[rows]] for x in responses], seeds[chosen[rows]]) for rows in parts]
    futures = [executor.submit(method.run, *task) for task in tasks] if executor else []
    doubts = np.zeros(len(chosen), bool)
    try:
        for at, rows in enumerate(parts):
            estimates[rows], doubts[rows] = (
                futures[at].result() if futures else method.run(*tasks[at])
            )
    finally:
        for future in futures:
            future.cancel()
    return estimates[place], int(doubts[place].sum())


@dataclass(frozen=True, eq=False)
class _Stair:
    simulator: Simulator
    stair: Stair
    options: Options
    name: str
    kind: str

    def _problem(self, responses: list[np.ndarray], row: int) -> Problem:
        bound, columns = self.simulator.bound, self.simulator.columns
        numbers = bound.table.numbers | {Col(name): x[row] for name, x in zip(columns, responses)}
        table = replace(bound.table, numbers=numbers)
        return Problem(assemble(bound.declared, bound.spec, table, [None] * len(columns), []))

    def _solve(self, problem: Problem, options: Options) -> Solution:
        route = problem.routes.conjugate
        sampling_asked = self.options != Options(seed=0, marginal=options.marginal)
        if (
            not self.stair.samples
            or sampling_asked
            or route is None
            or route is not problem.route(self.stair, options.marginal)
        ):
            return solve(problem, self.stair, options, through_pymc=False)
        # The posterior mean that a sampler would estimate, from stair 4's integral over η.
        sampler.cautions(problem.bound)
        return Solution(MAP2, route.name, Averaged(posterior_average(route)).means())

    def run(self, responses: list[np.ndarray], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        estimates, doubts, found = [], [], None
        for row, seed in enumerate(seeds.tolist()):
            problem, options = self._problem(responses, row), replace(self.options, seed=seed)
            try:
                fit = Fit(problem, self._solve(problem, options), options)
            except FitError as error:
                raise FitError(
                    f"On one of the simulated tables {self.stair.title} has no answer, so "
                    f"it has no risk. {error}"
                ) from error
            found = found or fit.target(self.name, self.kind)
            estimates.append(found.rows([fit.at_point(q) for q in found.quantities]))
            doubts.append(fit.status == "unreliable")
        return np.array(estimates), np.array(doubts)

    def at_once(self, responses: list[np.ndarray], blank: np.ndarray) -> np.ndarray:
        """The estimates that array operations can settle; the rest stay NaN."""
        bound = self.simulator.bound
        item = bound.spec.observed[0]
        if (
            not self.stair.maximises_evidence
            or self.options != Options(seed=0)
            or not isinstance(item.response, Col)
        ):
            return blank
        route = self._problem(responses, 0).routes.conjugate
        if route is None or not replications.applies(route):
            return blank
        if [q.expr for q in target(bound, self.name, self.kind).quantities] != [route.part]:
            return blank
        silent = silence(item.likelihood)
        rows = slice(None) if silent is None else bound.everything.column(silent[0]) != silent[1]
        estimates = replications.solve(route, responses[0][:, rows])
        estimates[0] = np.nan  # the ordinary solver sees one table, and refuses a hopeless design
        return estimates


@dataclass(frozen=True, eq=False)
class _Function:
    simulator: Simulator
    design: pd.DataFrame
    function: Callable[[pd.DataFrame], Any]
    found: Target

    def run(self, responses: list[np.ndarray], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tables = (self.simulator.filled(self.design, responses, row) for row in range(len(seeds)))
        estimates = [self._in_order(self.function(table)) for table in tables]
        return np.array(estimates), np.zeros(len(seeds), bool)

    def _in_order(self, result: Any) -> np.ndarray:
        index, by = self.found.index, self.found.parts[0].by
        if isinstance(result, pd.DataFrame) and "estimate" in result:
            result = result["estimate"]
        codes = self.simulator.bound.everything.codes.get(by, np.zeros(0, int))
        row_each = len(codes) == len(index) and len(self.found.parts) == 1
        if isinstance(result, Mapping | pd.Series) and by:
            result = pd.Series(result)
            of_rows = result.index.names == self.design.index.names
            if row_each and of_rows and result.index.equals(self.design.index):
                result = result.to_numpy()[np.argsort(codes)]
            else:
                result = by_label(result, index, "The estimator's result")
        elif row_each and np.ndim(result) and (np.diff(codes) < 0).any():
            raise SpecError(
                "The design's rows are not in the order of their labels, so a plain array could "
                "mean either order. Return a Series, indexed as the table is or by label."
            )
        values = np.asarray(result)
        if values.dtype.kind not in "fiub" or values.size != len(index):
            raise SpecError(
                f"The estimator must return {len(index):,} numbers, one for each element of "
                f"{self.found.variable.name!r}, not a result of shape {values.shape}."
            )
        return values.astype(float).ravel()
