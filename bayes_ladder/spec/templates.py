"""The three conjugate hierarchies, as ordinary specs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayes_ladder.errors import SpecError, nearest
from bayes_ladder.expressions.tree import Const, Expr, as_expr, col, number
from bayes_ladder.families.distributions import Distribution, default, distribution
from bayes_ladder.families.family import Role
from bayes_ladder.families.pymc_priors import is_pymc, read_prior
from bayes_ladder.numerics.ranges import TINY
from bayes_ladder.spec.nodes import Hyper, Param, Variable
from bayes_ladder.spec.whole import Observed, Spec

By = str | Sequence[str] | None
Priors = Mapping[str, Distribution | float] | None
Nominal = Mapping[str, float] | None


def normal_normal(
    y: str, by: By = None, se: str | None = None, *, priors: Priors = None, nominal: Nominal = None
) -> Spec:
    """theta ~ Normal(nu, tau) for each group; y ~ Normal(theta, se), or sigma without `se`."""
    nu, tau = Hyper("nu", default(Role.LOCATION)), Hyper("tau", default(Role.SPREAD))
    theta = _theta(
        distribution("Normal", mu=nu, sigma=tau), default(Role.LOCATION), by, priors, nominal
    )
    noise = Hyper("sigma", default(Role.NOISE)) if se is None else col(se)
    spec = Spec(Observed(y, distribution("Normal", mu=theta, sigma=noise)))
    return customised(spec, priors, nominal)


def beta_binomial(
    successes: str,
    trials: str | None = None,
    by: By = None,
    *,
    priors: Priors = None,
    nominal: Nominal = None,
) -> Spec:
    """theta ~ Beta(mean, concentration) for each group; without `trials`, rows are 0 or 1."""
    mean = Hyper("mean", default(Role.PROPORTION))
    concentration = Hyper("concentration", default(Role.CONCENTRATION))
    population = distribution("Beta", mu=mean, nu=concentration)
    theta = _theta(population, distribution("Beta", 1, 1), by, priors, nominal)
    if trials is None:
        likelihood = distribution("Bernoulli", p=theta)
    else:
        likelihood = distribution("Binomial", n=col(trials), p=theta)
    return customised(Spec(Observed(successes, likelihood)), priors, nominal)


def gamma_poisson(
    counts: str,
    exposure: str | None = None,
    by: By = None,
    *,
    priors: Priors = None,
    nominal: Nominal = None,
) -> Spec:
    """theta ~ Gamma(shape, shape / mean) for each group; counts ~ Poisson(theta × exposure)."""
    mean, shape = Hyper("mean", default(Role.RATE)), Hyper("shape", default(Role.CONCENTRATION))
    population = distribution("Gamma", alpha=shape, beta=shape / mean)
    theta = _theta(population, default(Role.SINGLE_RATE), by, priors, nominal)
    expected = theta if exposure is None else theta * col(exposure)
    return customised(Spec(Observed(counts, distribution("Poisson", mu=expected))), priors, nominal)


def _theta(
    population: Distribution, alone: Distribution, by: By, priors: Priors, nominal: Nominal
) -> Param:
    """One θ says nothing about a population, so it has one only if the caller describes it."""
    described = {*(priors or ()), *(nominal or ())} - {"theta", "sigma"}
    return Param("theta", population if by is not None or described else alone, by)


def customised(spec: Spec, priors: Priors, nominal: Nominal) -> Spec:
    """Apply a template's or a formula's `priors=` and `nominal=`."""
    if not priors and not nominal:
        return spec
    for option, given in (("priors", priors), ("nominal", nominal)):
        if given is not None and not isinstance(given, Mapping):
            raise SpecError(f"`{option}` must map names to values, not be {given!r}.")
    chosen, figures = dict(priors or {}), dict(nominal or {})
    for name in chosen:
        spec.variable(name)
    hypers = [hyper.name for hyper in spec.hypers]
    for name in figures:
        if name not in hypers:
            raise SpecError(f"`nominal` names {name!r}; the Hypers are {nearest(name, hypers)}.")

    def change(variable: Any) -> Expr:
        prior = chosen.get(variable.name, variable.prior)
        prior = read_prior(prior, variable.name, variable.lengths) if is_pymc(prior) else prior
        if not isinstance(prior, Distribution):
            return _fixed(spec, variable, prior)
        if prior.family.is_correlation != variable.prior.family.is_correlation:
            raise SpecError(
                f"{variable.name!r} cannot have the prior {prior}: correlations, and only "
                "they, take LKJCorr(eta=...)."
            )
        figure = {"nominal": figures[variable.name]} if variable.name in figures else {}
        return replace(variable, prior=prior, **figure)

    return spec.revised(change)


def _fixed(spec: Spec, variable: Variable, value: Any) -> Const:
    fixed = number(as_expr(value)) if not isinstance(value, str) else None
    lower, upper = spec.supports[variable.name]
    zero_spread = fixed == 0 and variable.prior.role is Role.SPREAD
    if fixed is None or not (lower < fixed < upper or zero_spread):
        raise SpecError(
            f"priors[{variable.name!r}] must be a distribution or a number between {lower:g} "
            f"and {upper:g}, not {value!r}."
        )
    return Const(TINY if zero_spread else fixed)
