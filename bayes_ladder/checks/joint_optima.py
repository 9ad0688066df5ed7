"""Stairs 1 to 4 beside the joint model, where there is no closed form."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from bayes_ladder import budgets
from bayes_ladder.checks.brute_force import log_prior
from bayes_ladder.checks.joint_model import JointModel
from bayes_ladder.checks.lines import GAIN, NEAR, Line, log_line
from bayes_ladder.checks.probes import Height, interior, whole_space, with_rounding
from bayes_ladder.numerics.pareto import LARGEST_K, smooth
from bayes_ladder.numerics.space import Space
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.roles import estimated_params, free_hypers, maximised_hypers

# Moves of one coordinate, as shares of its size.
_STEPS = np.outer([-1, 1], np.geomspace(1e-4, 1, 7)).ravel()
_MOST_MOVED = 200
# Beyond so many values of θ, a proposal that is fitted to draws is too rough to be of use.
_MOST_INTEGRATED = 200
_DRAWS, _FEWEST_DRAWS = 8000, 500


def modes(fit: Fit, joint: JointModel, notes: list[str]) -> Iterator[Line]:
    """Stairs 1 and 2."""
    assert fit.log_likelihood is not None
    vector = np.where(np.isnan(fit.vector), interior(fit), fit.vector)
    exact, rounding = with_rounding(fit.bound, joint.likelihood, vector)
    yield log_line("log likelihood, by the joint model", fit.log_likelihood, exact, GAIN + rounding)
    parts = free_hypers(fit.bound) + estimated_params(fit.bound, fit.step)
    height = joint.whole if fit.step.pools else joint.likelihood
    yield from _peak(fit, joint, height, vector, parts, notes)


def evidence(fit: Fit, joint: JointModel, notes: list[str]) -> Iterator[Line]:
    """Stairs 3 and 4."""
    bound, traits = fit.bound, fit.traits
    assert traits is not None
    yield from _integral(fit, joint, notes)
    is_normal = all(param.prior.family.is_normal for param in bound.spec.params)
    # A closed route gives θ's mean, which is its mode only for a normal.
    if is_normal and (not traits.is_closed or bound.spec.observed[0].likelihood.family.is_normal):
        yield from _peak(fit, joint, joint.given_eta, fit.vector, bound.layout.theta, notes)
    if bound.frozen is not None:
        notes.append("η was frozen by update(), so it is not checked as an optimum.")
    elif parts := maximised_hypers(bound, fit.step):
        yield _best_eta(fit, parts)


def _best_move(space: Space, height: Height, vector: np.ndarray, places: np.ndarray) -> float:
    """The greatest height at the vector, or after moving one of its places."""
    x, best = space.free(vector), height(vector[None])[0]
    sizes = np.where(space.bounded | (np.abs(x) < 1e-30), 1.0, np.abs(x))
    batches = 1 + len(places) * len(_STEPS) * len(x) // budgets.BATCH_VALUES
    for batch in np.array_split(places, min(batches, len(places))):
        moved = np.repeat(batch, len(_STEPS))[:, None] == np.arange(len(x))
        xs = np.clip(x + moved * sizes * np.tile(_STEPS, len(batch))[:, None], *space.edges())
        best = np.fmax.reduce(height(np.where(moved, space.natural(xs), vector)), initial=best)
    return float(best)


def _peak(
    fit: Fit,
    joint: JointModel,
    height: Height,
    vector: np.ndarray,
    parts: list[Element],
    notes: list[str],
) -> Iterator[Line]:
    if not parts:
        return
    reached, rounding = with_rounding(fit.bound, height, vector)
    if not rounding < NEAR:
        notes.append("The joint model loses its digits at this estimate, so its mode is left out.")
        return
    affordable = min(budgets.JOINT_CHECK_VALUES // (joint.cost * len(_STEPS)), _MOST_MOVED)
    everything = [fit.bound.layout.positions(part) for part in parts]
    step = -(-sum(map(len, everything)) // max(affordable, 1))
    places = np.concatenate([own[::step] for own in everything])
    best = _best_move(whole_space(fit.bound), height, vector, places)
    name = f"joint model at the mode, against moves of {len(places):,} values"
    yield log_line(name, reached, best, GAIN + rounding)


def _best_eta(fit: Fit, parts: list[Element]) -> Line:
    """This tests the search alone. `_integral` tests the route whose values it uses."""
    assert fit.integrator is not None
    route, layout, whole = fit.integrator.copy(), fit.bound.layout, whole_space(fit.bound)
    prior = log_prior(fit.bound, parts if fit.step.uses_hyper_priors else [])

    def height(etas: np.ndarray) -> np.ndarray:
        return route.log_marginals(etas) + prior(etas)

    eta, places = np.nan_to_num(fit.eta, nan=1.0), np.array([layout.start(x) for x in parts])
    reached = float(height(eta[None])[0])
    best = _best_move(Space(whole.lower[: len(eta)], whole.upper[: len(eta)]), height, eta, places)
    limit = max(route.traits.tolerance, GAIN) + 1e-12 * abs(reached)
    return log_line("the route's objective, against moves of η", reached, best, limit)


def _integral(fit: Fit, joint: JointModel, notes: list[str]) -> Iterator[Line]:
    """The evidence, at an ordinary η if the estimate is on a boundary, where θ has no density."""
    assert fit.integrator is not None
    route, layout = fit.integrator.copy(), fit.bound.layout
    count = min(_DRAWS, budgets.JOINT_CHECK_VALUES // joint.cost)
    if layout.size - layout.n_eta > _MOST_INTEGRATED or count < _FEWEST_DRAWS:
        notes.append("The model is too large to integrate, so the log evidence is not checked.")
        return
    eta = interior(fit)[: layout.n_eta]
    is_moved = not np.array_equal(eta, np.where(np.isnan(fit.eta), eta, fit.eta))
    found = route.evaluate(eta)[0] if is_moved else fit.log_evidence
    assert found is not None
    rng = np.random.default_rng(0)
    near = route.theta.draw(np.tile(eta, (4 * _DRAWS, 1)), rng)
    ratios = _log_ratios(joint, near, count, rng)
    if not smooth(ratios)[1] < LARGEST_K:
        notes.append("Importance weights are too uneven, so the log evidence is not checked.")
        return
    weights = np.exp(ratios - ratios.max())
    exact = float(ratios.max() + np.log(weights.mean()))
    limit = route.traits.tolerance + 4 * weights.std() / weights.mean() / np.sqrt(count)
    # An approximate route owns up to an error, which it knows only roughly.
    if (error := route.error(eta)) is not None:
        limit += 2 * abs(error.gap)
    name = "log evidence, by importance sampling of the joint model"
    yield log_line(name + ", off the boundary" * is_moved, found, exact, limit)


def _log_ratios(
    joint: JointModel, near: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Log importance ratios, whose mean is p(D | η). Draws in `near` only place the proposal."""
    space, start = whole_space(joint.bound), joint.bound.layout.n_eta
    xs = space.free(near)[:, start:]
    size, centre = xs.shape[1], xs.mean(axis=0)
    if not size:
        return np.repeat(joint.given_eta(near[:1]), count)
    root = np.linalg.qr((xs - centre) / np.sqrt(len(xs)), "r")
    proposal = stats.multivariate_t(np.zeros(size), df=5 + size)
    scores = proposal.rvs(count, rng).reshape(count, size)
    thetas, slopes, _ = Space(space.lower[start:], space.upper[start:]).expand(
        centre + scores @ root
    )
    volumes = np.log(np.abs(slopes)).sum(axis=1) + np.log(np.abs(np.diag(root))).sum()
    heights = joint.given_eta(np.hstack([near[:count, :start], thetas]))
    return np.nan_to_num(heights + volumes - proposal.logpdf(scores), nan=-np.inf)
