"""Stair 5: whether the chains mixed, and whether their draws match the exact posterior."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from bayes_ladder import budgets
from bayes_ladder.checks.brute_force import integrate, space_of
from bayes_ladder.checks.lines import FALSE_ALARMS, Line, scalar_name, worst
from bayes_ladder.checks.textbook import ClosedForm
from bayes_ladder.inference.diagnostics import MOST_DIVERGENT, diagnose, limits
from bayes_ladder.internals import arviz
from bayes_ladder.numerics.pareto import LARGEST_K
from bayes_ladder.posterior.beliefs import Conditional
from bayes_ladder.posterior.fit import Fit

# The most levels of one Param that are compared.
_MOST_COMPARED = 100


def draws_of(fit: Fit, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Draws by (chain, draw, number), and each number's place in the layout."""
    layout, kept = fit.bound.layout, fit.solution.draws
    assert kept is not None
    shape = kept.shape[:2]
    if "idata" not in vars(fit) and shape[0] * shape[1] * layout.size > budgets.CHECK_VALUES:
        integrated = (
            fit.posterior.route.traits.absorbed if isinstance(fit.posterior, Conditional) else ()
        )
        places = np.setdiff1d(np.arange(kept.shape[2]), integrated)
        if len(places) < layout.size:
            notes.append(
                "With so many groups, only what the sampler moved is checked; the rest is drawn "
                "exactly given that."
            )
        return kept if len(places) == kept.shape[2] else kept[..., places], places
    posterior = fit.bare_idata()["posterior"]
    columns = [
        fit.bound.coordinates.typed(kept[..., : layout.n_eta])[..., span]
        if name in layout.matrices
        else np.asarray(posterior[layout.names[name]])
        for name, span in layout.spans.items()
    ]
    draws = np.concatenate([column.reshape(*shape, -1) for column in columns], axis=2)
    return fit.bound.coordinates.standard(draws), np.arange(layout.size)


def diagnostics(fit: Fit, draws: np.ndarray, places: np.ndarray) -> Iterator[Line]:
    diverging = fit.solution.sample_stats.get("diverging")
    found = diagnose(draws, diverging, int((places < fit.bound.layout.n_eta).sum()))
    if "r_hat" in found:
        highest, lowest = limits(int(found["variables"]))
        yield Line("largest R-hat", found["r_hat"], 1.0, found["r_hat"] - 1, highest - 1, "above 1")
        for kind in ("bulk", "tail"):
            size = found[f"ess_{kind}"]
            short = np.maximum(lowest - size, 0.0)
            yield Line(f"smallest {kind} ESS", size, np.nan, short, 0.0, f"below {lowest:.0f}")
    count = found["divergences"]
    yield Line("divergences", count, 0.0, count, MOST_DIVERGENT * draws[..., :1].size, "draws")
    if "pareto_k" in fit.diagnostics:
        k = fit.diagnostics["pareto_k"]
        yield Line("Pareto k of the approximation", k, np.nan, k, LARGEST_K, "k")


def _compared(fit: Fit, places: np.ndarray, notes: list[str]) -> dict[str, np.ndarray]:
    """For each variable, the places to compare: all, or an evenly spaced sample."""
    chosen = {}
    for name, span in fit.bound.layout.spans.items():
        own = places[(places >= span.start) & (places < span.stop)]
        if len(own) > _MOST_COMPARED:
            notes.append(f"{_MOST_COMPARED} of the {len(own):,} values of {name!r} are compared.")
            own = own[np.linspace(0, len(own) - 1, _MOST_COMPARED).astype(int)]
        if len(own):
            chosen[name] = own
    return chosen


def _exact_moments(
    form: ClosedForm, etas: np.ndarray, weights: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, and the second and fourth moments about it."""
    count = etas.shape[1]
    means = space_of(form.bound).free(etas)[:, places[places < count]]
    variances = skews = kurtoses = np.zeros(means.shape)
    if (places >= count).any():
        given = form.posterior(etas, places[places >= count] - count).stats("mvsk")
        means, variances, skews, kurtoses = (
            np.hstack([known, np.nan_to_num(more)])
            for known, more in zip((means, variances, skews, kurtoses), given)
        )
    mean = means[0] + weights @ (means - means[0]) / weights.sum()
    gaps = means - mean
    fourth = (kurtoses + 3) * variances**2 + 4 * skews * variances**1.5 * gaps
    fourth += 6 * variances * gaps**2 + gaps**4
    return mean, weights @ (variances + gaps**2), weights @ fourth


def moments(
    fit: Fit, form: ClosedForm, draws: np.ndarray, places: np.ndarray, notes: list[str]
) -> Iterator[Line]:
    """Means and standard deviations, in units of their Monte Carlo errors.

    A bounded Hyper is compared on its log or logit scale, since it may have no mean of its own.
    """
    count, space = fit.bound.layout.n_eta, space_of(fit.bound)
    chosen = _compared(fit, places, notes)
    if not chosen:
        return
    compared = np.concatenate(list(chosen.values()))
    hypers = draws[..., :count].reshape(draws.shape[0] * draws.shape[1], count)
    etas, weights, worth = integrate(form, hypers)
    mean, variance, fourth = _exact_moments(form, etas, weights, compared)
    values = np.concatenate(
        [space.free(draws[..., :count]), draws[..., compared[compared >= count]]], 2
    )
    values = np.moveaxis(values, 2, 0) - mean[:, None, None]

    def error(sample: np.ndarray, exact_variance: np.ndarray) -> np.ndarray:
        # A skewed sample understates its own variance when it misses the tail, and overshoots
        # the exact error when it does not; the larger of the two serves for both.
        largest = np.fmax(sample.var(axis=(1, 2)), exact_variance)
        return np.sqrt(largest * (1 / arviz.ess(sample, method="mean") + 1 / worth))

    found_sd, sd = (
        np.sqrt((values**2).mean(axis=(1, 2)) - values.mean(axis=(1, 2)) ** 2),
        variance**0.5,
    )
    measures = {
        "mean": (mean + values.mean(axis=(1, 2)), mean, error(values, variance)),
        "sd": (found_sd, sd, error(values**2, fourth - variance**2) / (found_sd + sd)),
    }
    limit = float(-ndtri(FALSE_ALARMS / (4 * len(compared))))

    def title(what: str, place: int) -> str:
        scale = ""
        if place < count and space.bounded[place]:
            scale = "logit " if np.isfinite(space.upper[place] - space.lower[place]) else "log "
        return f"{what} of {scale}{scalar_name(fit.bound, place)}"

    for own in chosen.values():
        at = np.isin(compared, own)
        for what, (found, exact, scale) in measures.items():
            yield worst(
                lambda i, what=what, own=own: title(what, own[i]),  # type: ignore[misc]
                found[at], exact[at], scale[at] + 1e-15 * np.abs(mean[at]), limit, "MC errors",
            )  # fmt: skip
