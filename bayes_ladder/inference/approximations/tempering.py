"""PyMC's sequential Monte Carlo, which tempers from the prior and so can hold several modes."""

from __future__ import annotations

import numpy as np
import pymc as pm
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from bayes_ladder.errors import FitError, SpecError, listed
from bayes_ladder.inference.approximations.adequacy import Approximation, missed
from bayes_ladder.inference.approximations.surface import MAX_CURVED, Surface, inside_pymc
from bayes_ladder.inference.diagnostics import diagnose, limits
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.solution import Options
from bayes_ladder.internals.pymc_smc import IMH, SMCStats
from bayes_ladder.stairs.emitted import Emitted
from bayes_ladder.stairs.record import BAYES

_MOST_SWEEPS = 60
# Sweeps end once no coordinate keeps more than this correlation with where it began.
_FORGOTTEN = 0.15


class _Kernel(IMH):
    """PyMC's kernel assumes values near 1: it adds 1e-6 to each variance, and takes no step in
    temperature below that. These steps have no units."""

    beta: float

    def update_beta_and_weights(self) -> None:
        self.iteration += 1
        heights = np.nan_to_num(self.likelihood_logp, nan=-np.inf, neginf=-np.inf)
        possible = np.isfinite(heights).sum()
        if possible < 2:
            raise FitError(
                "Next to no draw of the prior could have given these data. Raise draws, choose "
                "priors in the data's units, or use method='nuts'."
            )
        below = heights - heights.max()

        def surplus(log_step: float) -> float:
            weights = softmax(np.exp(log_step) * below)
            return float(1 / (weights @ weights) - self.threshold * possible)

        step = 1 - self.beta
        if surplus(np.log(step)) < 0:
            step = np.exp(brentq(surplus, -740, np.log(step), xtol=1e-6))
        self.beta = 1 if step == 1 - self.beta else self.beta + step
        self.weights = softmax(step * below)
        self.log_marginal_likelihood += logsumexp(step * heights) - np.log(self.draws)

    def tune(self) -> None:
        particles = self.tempered_posterior
        self.centre, self.units = particles.mean(axis=0), particles.std(axis=0)
        if not self.units.all():
            raise FitError(
                "SMC's particles collapsed to a point. Raise draws, or use method='nuts'."
            )
        scores = (particles - self.centre) / self.units
        self.root = np.linalg.cholesky(
            scores.T @ scores / self.draws + 1e-12 * np.eye(len(self.units))
        )

    def _scores(self, particles: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root, ((particles - self.centre) / self.units).T).T

    def _try(self, proposal: np.ndarray, log_odds: np.ndarray | float) -> float:
        prior = np.array([self.prior_logp_func(x) for x in proposal])
        likelihood = np.array([self.likelihood_logp_func(x) for x in proposal])
        tempered = prior + self.beta * likelihood
        taken = (
            np.log(self.rng.random(self.draws)) < tempered - self.tempered_posterior_logp + log_odds
        )
        self.tempered_posterior[taken], self.tempered_posterior_logp[taken] = (
            proposal[taken],
            tempered[taken],
        )
        self.prior_logp[taken], self.likelihood_logp[taken] = prior[taken], likelihood[taken]
        return float(taken.mean())

    def mutate(self) -> None:
        """Independent normal proposals, and where those fail, steps along the difference of two
        particles, which are short within a mode and leap between modes."""
        first, rates = self.tempered_posterior.copy(), list[float]()
        before = (first - self.centre) / self.units
        for sweep in range(_MOST_SWEEPS):
            current = self.tempered_posterior
            if sweep % 2 and rates[0] < 0.3:
                ends = first[self.rng.integers(self.draws, size=(2, self.draws))]
                lengths = self.rng.choice(
                    [1.0, *np.array([0.5, 1.7]) / np.sqrt(first.shape[1])], (self.draws, 1)
                )
                rates.append(self._try(current + lengths * (ends[0] - ends[1]), 0.0))
            else:
                noise = self.rng.standard_normal(first.shape)
                log_odds = (noise**2 - self._scores(current) ** 2).sum(axis=1) / 2
                rates.append(self._try(self.centre + self.units * (noise @ self.root.T), log_odds))
            memory = (before * (current - self.centre) / self.units).mean(axis=0)
            if memory.max() < _FORGOTTEN and sum(rates) > 2:
                break
        self.n_steps, self.acc_rate = len(rates), float(np.mean(rates))

    def sample_stats(self) -> SMCStats:
        return {"beta": self.beta, "accept_rate": self.acc_rate}


def _drawable(problem: Problem) -> Emitted:
    """The joint model, if PyMC can draw from its priors."""
    bound = problem.bound
    improper = [v.name for v in bound.spec.variables.values() if not v.prior.family.proper]
    if improper:
        raise SpecError(
            f"method='smc' starts from draws of the prior, but that of {listed(improper)} is "
            "improper. Give it a proper prior, or use method='nuts'."
        )
    return problem.emit(BAYES, None)


def temper(problem: Problem, options: Options, rng: np.random.Generator) -> Approximation:
    """Each chain is an independent population of `draws` particles."""
    size = problem.bound.layout.size
    if size > MAX_CURVED or options.draws < 4 * size:
        way = f"Raise draws to {4 * size:,} or more, or use" if size <= MAX_CURVED else "Use"
        raise FitError(
            f"{options.draws:,} particles are too few for SMC in {size:,} dimensions. "
            f"{way} method='nuts'."
        )
    surface = Surface(_drawable(problem), problem.pilot.vectors[0])
    starts = np.split(surface.prior_draws(options.chains * options.draws, rng), options.chains)
    with inside_pymc():
        trace = pm.sample_smc(
            options.draws, _Kernel, start=list(map(surface.named, starts)), model=surface.model,
            random_seed=int(rng.integers(2**30)), chains=options.chains, cores=1, progressbar=False,
            compute_convergence_checks=False, return_inferencedata=False,
        )  # fmt: skip
    count = options.chains * options.draws
    xs = np.hstack([trace.get_values(v.name).reshape(count, -1) for v in surface.model.value_vars])
    # Copies of a particle are adjacent, so the usual diagnostics count them once.
    found = diagnose(
        xs.reshape(options.chains, options.draws, -1), None, problem.bound.layout.n_eta
    )
    highest, lowest = limits(surface.size)
    doubts = missed(surface.peaks(rng), xs, "Raise draws.")
    if not (found["r_hat"] <= highest and found["ess_bulk"] >= lowest):
        doubts.append(
            f"The particles have not mixed (R-hat {found['r_hat']:.3f}, effective sample size "
            f"{found['ess_bulk']:.0f}). Raise draws; with a single mode, use method='nuts'."
        )
    return Approximation(surface.many(xs)[1], found, doubts)
