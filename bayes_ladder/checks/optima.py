"""Stairs 1 to 4 beside the closed form."""

from collections.abc import Iterator

import numpy as np

from bayes_ladder.checks.brute_force import Height, evidence_by_identity, log_prior, scan, space_of
from bayes_ladder.checks.dense_algebra import LinearNormal
from bayes_ladder.checks.lines import GAIN, NEAR, Line, log_line, scalar_name, worst
from bayes_ladder.checks.probes import EDGE
from bayes_ladder.checks.textbook import ClosedForm, NormalNormal, Pair
from bayes_ladder.expressions.tree import number, walk
from bayes_ladder.inference.solution import exactly
from bayes_ladder.model.values import typical
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.spec.algebra import Element
from bayes_ladder.stairs.roles import free_hypers, maximised_hypers


def _known(fit: Fit) -> np.ndarray:
    """η, with any value at all for the Hypers that the stair drops."""
    return np.nan_to_num(fit.eta, nan=1.0)


def _estimates(fit: Fit, what: str, exact: np.ndarray, sd: np.ndarray) -> Iterator[Line]:
    """A line for each Param."""
    layout = fit.bound.layout
    for param in fit.spec.params:
        span = layout.spans[param.name]
        own = slice(span.start - layout.n_eta, span.stop - layout.n_eta)
        # With no spread left, the two need only agree to rounding.
        scale = np.nan_to_num(sd[own]) + 1e-9 * np.abs(exact[own]) + 1e-60
        yield worst(
            lambda at, span=span: f"{what} of {scalar_name(fit.bound, span.start + at)}",  # type: ignore[misc]
            exactly(fit.vector[span]), exactly(exact[own]), scale, NEAR, "sd",
        )  # fmt: skip


def _optimum(fit: Fit, form: ClosedForm, height: Height, parts: list[Element]) -> Line:
    eta = _known(fit)
    reached = float(height(eta[None])[0])
    best = scan(form, height, eta, [fit.bound.layout.start(part) for part in parts])
    limit = max(fit.traits.tolerance if fit.traits else 0.0, GAIN) + form.rounding(eta)
    return log_line("objective, against a scan over η", reached, best, limit)


def modes(fit: Fit, form: ClosedForm) -> Iterator[Line]:
    """Stairs 1 and 2."""
    eta, with_prior = _known(fit), fit.step.pools
    theta, likelihood, _ = form.mode(eta, with_prior)
    found = fit.vector[len(eta) :]
    if isinstance(form, LinearNormal) and not with_prior:
        (ours, sigma), (exact, _) = form.fitted(eta, np.nan_to_num(found)), form.fitted(eta, theta)
        yield worst(lambda _: "least-squares mean of a row", ours, exact, sigma, NEAR, "sigma")
    elif with_prior:
        # Where the posterior is flat, every θ is a mode.
        theta = np.where(np.isnan(theta), found, theta)
        yield from _estimates(fit, "mode", theta, form.posterior(eta[None]).std()[0])
    else:
        assert isinstance(form, Pair)
        noise = form.sigma(eta[None]).item() if isinstance(form, NormalNormal) else 0.0
        yield from _estimates(fit, "mode", theta, 1e-4 * noise / np.sqrt(form.amount))
    assert fit.log_likelihood is not None
    # Away from its own peak the likelihood moves with the first power of an error in θ.
    limit = (NEAR if with_prior else GAIN) + form.rounding(eta)
    yield log_line("log likelihood", fit.log_likelihood, likelihood, limit)
    if free := free_hypers(fit.bound):
        prior = log_prior(fit.bound, free if with_prior else [])

        def profile(etas: np.ndarray) -> np.ndarray:
            return prior(etas) + [sum(form.mode(each, with_prior)[1:]) for each in etas]

        yield _optimum(fit, form, profile, free)


def evidence(fit: Fit, form: ClosedForm, notes: list[str]) -> Iterator[Line]:
    """Stairs 3 and 4."""
    eta, bound = _known(fit), fit.bound
    assert fit.log_evidence is not None
    assert fit.traits is not None
    limit = fit.traits.tolerance
    exact = float(form.log_evidence(eta[None])[0])
    yield log_line("log evidence", fit.log_evidence, exact, limit + form.rounding(eta))
    if isinstance(form, Pair):
        yield from _identity(fit, form, limit, notes)
    parts = maximised_hypers(bound, fit.step)
    if bound.frozen is not None:
        notes.append("η was frozen by update(), so it is not checked as an optimum.")
    elif parts:
        if isinstance(form, NormalNormal):
            yield from _centre(fit, form)
        prior = log_prior(bound, parts if fit.step.uses_hyper_priors else [])
        yield _optimum(fit, form, lambda etas: form.log_evidence(etas) + prior(etas), parts)
    # The other routes give a mode in place of the mean, which is the same only for a normal.
    if (fit.traits and fit.traits.is_closed) or form.likelihood.family.is_normal:
        posterior = form.posterior(eta[None])
        yield from _estimates(fit, "mean", posterior.mean()[0], posterior.std()[0])


def _identity(fit: Fit, form: Pair, limit: float, notes: list[str]) -> Iterator[Line]:
    assert fit.integrator is not None
    eta, where = _known(fit), ""
    if fit.status == "boundary":  # where θ has no density
        space = space_of(fit.bound)
        inside = typical(fit.bound, use_nominal=False)
        inside = np.where(np.isnan(inside), space.natural(np.zeros(len(eta))), inside)
        edge = space.bounded & (np.abs(space.free(eta)) > EDGE)
        eta, where = np.where(edge, inside, eta), ", off the boundary"
    exact, rounding = evidence_by_identity(form, eta)
    if rounding < 0.01 + form.rounding(eta):
        found = fit.integrator.evaluate(eta)[0]
        yield log_line(f"log evidence, by PyMC's densities{where}", found, exact, limit + rounding)
    else:
        notes.append("PyMC's densities lose their digits in so narrow a prior, and are left out.")


def _centre(fit: Fit, form: NormalNormal) -> Iterator[Line]:
    """ν̂, where it is a Hyper with no other part to play and its prior keeps the closed form."""
    bound, nu = fit.bound, form.prior.usual["mu"]
    if not isinstance(nu, Element):
        return
    prior, others = bound.priors[nu], [form.prior.usual["sigma"], form.likelihood.usual["sigma"]]
    pull = [0.0, np.inf]
    if fit.step.uses_hyper_priors:
        others += [arg for part in bound.layout.eta for arg in bound.priors[part].args]
        if prior.family.is_normal:
            pull = [number(arg) for arg in prior.usual.values()]  # type: ignore[misc]
        elif not prior.family.is_constant:
            return
    if None in pull or nu in walk(*others):
        return
    exact, error = form.best_centre(_known(fit), *pull)
    exact = float(np.clip(exact, *bound.spec.supports[nu.name]))
    found = fit.eta[bound.layout.start(nu)]
    name = f"{bound.layout.name(nu)}, against the precision-weighted mean"
    yield Line(name, found, exact, abs(found - exact) / (error + 1e-13 * abs(exact)), NEAR, "sd")
