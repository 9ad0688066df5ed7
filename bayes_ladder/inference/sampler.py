"""Stair 5 by NUTS on η alone, and what every use of nutpie shares."""

import dataclasses
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from bayes_ladder import budgets
from bayes_ladder.errors import FitError
from bayes_ladder.inference import degenerate
from bayes_ladder.inference.averaging import Average, posterior_average
from bayes_ladder.inference.diagnostics import MOST_DIVERGENT, diagnose, doubts
from bayes_ladder.inference.separation import refuse_separation
from bayes_ladder.inference.solution import Options, Solution
from bayes_ladder.internals.nutpie import from_density, gathered, raw_trace
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.spreads import spreads_of
from bayes_ladder.numerics.threads import one_blas_thread
from bayes_ladder.progress import progress
from bayes_ladder.routes.route import Route
from bayes_ladder.stairs.record import BAYES

#: ArviZ's name for each of nutpie's statistics that is kept.
STAT_NAMES = {
    "logp": "lp",
    "energy": "energy",
    "diverging": "diverging",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
Stats = dict[str, np.ndarray]


def refuse_too_many(count: int, size: int, remedy: str) -> None:
    if count * size > budgets.MOST_VALUES:
        raise FitError(
            f"{count:,} draws of {size:,} values would take {count * size * 8 / 2**30:.1f} GiB, "
            f"and the limit is {budgets.MOST_VALUES:,} values. {remedy}"
        )


def cautions(bound: Bound) -> list[str]:
    """Refuse a posterior that is provably improper; say where the priors alone decide."""
    layout, spreads = bound.layout, spreads_of(bound)
    flat = degenerate.with_flat_priors(bound)
    refuse_separation(bound, flat)
    for spread in spreads:
        part = layout.eta[spread.index]
        groups = sum(degenerate.informed_levels(bound, member) for member in spread.members)
        if part in flat and (groups < 3 or spread.power < 0):
            why = (
                f"needs three groups or more, and there are {groups}"
                if spread.power > 0
                else "keeps its weight out to infinity, where the likelihood levels off"
            )
            raise FitError(
                f"The posterior is improper or has no mean: a flat prior on {part.name!r} {why}. "
                "Give it a proper prior."
            )
    reason = degenerate.too_little(bound, spreads)
    return [f"{reason} The priors decide it."] if reason else []


def run_nuts(
    compiled: Any, options: Options, tune: int, accept: float, names: list[str], **settings: Any
) -> tuple[list[np.ndarray], Stats]:
    """Each named variable by (chain, draw, flattened), and the sampler's statistics."""
    import nutpie

    assert options.seed is not None
    with progress("Sampling", options.chains * (tune + options.draws)) as report:
        sampler = nutpie.sample(
            compiled,
            draws=options.draws,
            tune=tune,
            chains=options.chains,
            cores=options.cores,
            seed=options.seed % 2**63,
            target_accept=accept,
            save_warmup=False,
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,
            progress_callback=lambda chains: report(sum(chain.finished_draws for chain in chains)),
            **settings,
        )
        try:
            draws, stats = raw_trace(sampler)
        except KeyboardInterrupt:  # nutpie's own handler would return a short trace as if whole
            sampler.cancel()
            raise
        except RuntimeError as error:
            raise FitError(
                f"The sampler could not run ({str(error).splitlines()[0]}). Look for a value or a "
                "gradient that is not finite at typical values of the variables."
            ) from error

    return [gathered(draws, name, options.draws) for name in names], {
        name: gathered(stats, key, options.draws)[..., 0] for key, name in STAT_NAMES.items()
    }


def with_smaller_steps(
    run: Callable[[float], tuple[np.ndarray, Stats]], options: Options, allowed: float
) -> tuple[np.ndarray, Stats]:
    """Take smaller steps until at most the `allowed` share of draws diverge."""
    for accept in [options.target_accept] if options.target_accept else [0.8, 0.95, 0.99]:
        draws, stats = run(accept)
        if stats["diverging"].mean() <= allowed:
            break
    return draws, stats


def diagnosed_solution(
    route: str,
    vector: np.ndarray,
    draws: np.ndarray,
    tested: np.ndarray,
    always: int,
    stats: Stats,
    notes: list[str],
) -> Solution:
    found = diagnose(tested, stats.get("diverging"), always)
    reasons = doubts(found, draws.shape[0] * draws.shape[1])
    status = "unreliable" if reasons else "converged"
    return Solution(
        BAYES,
        route,
        vector,
        status,
        (*reasons, *notes),
        draws=draws,
        sample_stats=stats,
        diagnostics=found,
    )


def sample_marginal(route: Route, options: Options) -> Solution:
    """NUTS on η, whitened by the curvature at its peak, which leaves little to tune."""
    notes = cautions(route.bound)
    average = posterior_average(route, checked=False)
    size = len(average.mode)
    xs: np.ndarray = np.empty((options.chains, options.draws, 0))
    stats: Stats = {}
    if size:
        xs, stats = with_smaller_steps(
            _whitened(average, options),
            options,
            0.0
            if route.traits.cost.evaluation < budgets.TRIVIAL_EVALUATION
            else MOST_DIVERGENT / 5,
        )
    else:
        notes.append("No Hyper needs sampling, so the draws are exact and independent.")
    etas = average.etas(xs)
    vector = np.append(
        etas.mean(axis=(0, 1)), np.full(route.bound.layout.size - route.bound.layout.n_eta, np.nan)
    )
    vector[list(average.route.traits.absorbed)] = np.nan
    return diagnosed_solution(route.name, vector, etas, xs, size, stats, notes)


def _whitened(average: Average, options: Options) -> Callable[[float], tuple[np.ndarray, Stats]]:
    objective, mode, size = average.objective, average.mode, len(average.mode)
    units = np.sqrt(np.diag(average.covariance))
    root = units[:, None] * np.linalg.cholesky(average.covariance / np.outer(units, units))

    def log_density(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(mode + root @ z)
        with np.errstate(all="ignore"):
            return value, gradient @ root

    compiled = from_density(
        log_density, size, lambda seed: np.random.default_rng(seed).uniform(-2, 2, size)
    )

    def run(accept: float) -> tuple[np.ndarray, Stats]:
        # Threads only queue for the interpreter unless the kernels, which release it, dominate.
        traits = objective.route.traits
        gains = (
            traits.releases_the_interpreter
            and traits.cost.evaluation > budgets.INTERPRETED_EVALUATION
        )
        threads = (options.cores or (None if gains else 1)) if traits.is_closed else 1
        settings = dataclasses.replace(options, cores=threads)
        with (
            one_blas_thread()
            if threads != 1 or objective.route.traits.cost.evaluation < budgets.CHEAP_EVALUATION
            else nullcontext()
        ):
            (z,), stats = run_nuts(
                compiled, settings, options.tune or 150 + 10 * size, accept, ["z"]
            )
        return mode + z @ root.T, stats

    return run
