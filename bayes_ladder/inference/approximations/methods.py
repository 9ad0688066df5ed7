"""Stair 5 without NUTS: a Gaussian at the mode, ADVI, expectation propagation and SMC."""

from __future__ import annotations

import numpy as np

from bayes_ladder.errors import FitError
from bayes_ladder.inference import sampler
from bayes_ladder.inference.approximations.adequacy import LEAST_DRAWS, Approximation, missed, weigh
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Options, Solution
from bayes_ladder.progress import progress
from bayes_ladder.stairs.record import BAYES


def approximate(problem: Problem, options: Options) -> Solution:
    count = options.chains * options.draws
    sampler.refuse_too_many(
        max(count, LEAST_DRAWS), problem.bound.layout.size, "Ask for fewer draws, or use stair 4."
    )
    if options.marginal not in ("auto", "none"):
        problem.routes.get(options.marginal)
    cautions, rng = sampler.cautions(problem.bound), np.random.default_rng(options.seed)
    with progress(f"Fitting by {options.method}"), np.errstate(all="ignore"):
        if options.method == "ep":
            from bayes_ladder.inference.approximations.propagation import propagate

            found = propagate(problem, options, rng)
        elif options.method == "smc":
            from bayes_ladder.inference.approximations.tempering import temper

            found = temper(problem, options, rng)
        else:
            found = _gaussian(problem, options, rng)
    if not np.isfinite(found.vectors).all():
        raise FitError(
            f"method={options.method!r} gave values that are not finite. Use method='nuts'."
        )
    return Solution(
        BAYES,
        "none",
        found.vectors.mean(axis=0),
        "unreliable" if found.doubts else "converged",
        tuple(dict.fromkeys((*found.doubts, *found.notes, *cautions))),
        draws=found.vectors.reshape(options.chains, options.draws, -1),
        diagnostics=found.diagnostics,
    )


def _gaussian(problem: Problem, options: Options, rng: np.random.Generator) -> Approximation:
    """A normal distribution over the emitted model's unconstrained values."""
    from bayes_ladder.inference.approximations.surface import MAX_CURVED, Surface
    from bayes_ladder.inference.approximations.variational import Gaussian, advi

    size, count = problem.bound.layout.size, options.chains * options.draws
    if size > MAX_CURVED and options.method == "laplace":
        raise FitError(
            f"method='laplace' holds a dense covariance of {size:,} values, and the limit is "
            f"{MAX_CURVED:,}. Use stair 4, or method='ep', 'advi' or 'nuts'."
        )
    surface = Surface(problem.emit(BAYES, None), problem.pilot.vectors[0])
    peaks = surface.peaks(rng) if size <= MAX_CURVED else []
    why = f"over {MAX_CURVED:,} values" if size > MAX_CURVED else "no smooth peak"
    notes = [] if peaks else [f"The model has {why}, so a second mode is not ruled out."]
    doubts: list[str] = []
    if peaks:
        normal = Gaussian(peaks[0].x, peaks[0].root)
    elif options.method == "advi":
        normal = Gaussian(surface.start, surface.units(surface.prior_draws(40, rng)) / 10)
    else:
        raise FitError(
            "The joint posterior has no smooth peak to put a Gaussian on, as happens when a "
            "spread can shrink to 0 or a prior has a corner. Use stair 4, or method='advi' "
            "or 'nuts'."
        )
    if options.method == "advi":
        normal, settled = advi(surface, normal, rng)
        doubts += ["ADVI was still moving when it stopped. Use method='nuts'."] * (not settled)
    # Mirrored pairs leave the draws' mean with no noise.
    half = rng.standard_normal(((max(count, LEAST_DRAWS) + 1) // 2, surface.size))
    noise = np.stack([half, -half], axis=1).reshape(-1, surface.size)
    xs = normal.centre + normal.colour(noise)
    heights, vectors = surface.many(xs)
    k, poor = weigh(xs, heights + np.square(noise).sum(axis=1) / 2)
    doubts = missed(peaks, xs, "Use method='smc'.") + doubts + poor
    return Approximation(rng.permutation(vectors[:count]), {"pareto_k": k}, doubts, notes)
