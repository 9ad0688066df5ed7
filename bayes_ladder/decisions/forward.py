"""Run a bound model forwards: variables from their priors, then rows from the likelihood."""

from collections.abc import Iterable, Mapping

import numpy as np

from bayes_ladder.density.covariances import root_wisharts
from bayes_ladder.density.hyper_prior import lkj_terms
from bayes_ladder.density.linked import entry_frame
from bayes_ladder.errors import SpecError, listed
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Values
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import Variable, variables_in
from bayes_ladder.spec.whole import Spec


def draw(used: Distribution, values: Values, rng: np.random.Generator, name: str) -> np.ndarray:
    """From a scalar distribution, by (vector, row)."""
    size, parameters = (len(values.vectors), values.frame.size), values.parameters(used)
    with np.errstate(all="ignore"):
        try:
            drawn = used.family.draw(rng, size, *parameters)
        except ValueError as error:
            if isinstance(error, SpecError):
                raise
            drawn = np.nan
    if np.isnan(drawn).any():
        raise SpecError(
            f"{name!r} cannot be drawn, because a parameter of its {used.name} is out of range. "
            "Check the priors, the values in `at` and the columns that it uses."
        )
    drawn = np.asarray(drawn, float)
    if used.family.discrete:
        return drawn
    # A draw that rounds onto an open bound would have no density.
    lower, upper = used.support
    return np.clip(drawn, lower or 1e-300, np.nextafter(upper, lower))


def draw_rows(
    bound: Bound, place: int, vectors: np.ndarray, frame: Frame, rng: np.random.Generator
) -> np.ndarray:
    """One `Observed`'s response, by (vector, row)."""
    item = bound.spec.observed[place]
    like = bound.likelihoods[place] or item.likelihood
    return draw(like, Values(bound, vectors, frame), rng, item.name)


def to_draw(spec: Spec, fixed: Iterable[str]) -> list[Variable]:
    """The variables that the rows depend on, short of the fixed ones, parents first."""
    needed = {v.name for item in spec.observed for v in variables_in(*item.likelihood.args)}
    fixed, found = set(fixed), []
    for variable in reversed(spec.variables.values()):
        if variable.name in needed - fixed:
            found.append(variable)
            needed |= {parent.name for parent in variables_in(*variable.parents)}
    return found[::-1]


def require_priors(variables: list[Variable], remedy: str) -> None:
    faults = {
        "a default prior, which is set from data that do not exist yet": [
            v.name for v in variables if v.prior.is_default
        ],
        "an improper prior": [v.name for v in variables if not v.prior.family.proper],
    }
    causes = [f"{listed(names, 20)} from {why}" for why, names in faults.items() if names]
    if causes:
        raise SpecError(f"There is no way to draw {', or '.join(causes)}. {remedy}")


def draw_vectors(
    bound: Bound,
    variables: list[Variable],
    fixed: Mapping[str, np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Flat vectors with `variables` drawn, `fixed` filled in, and NaN elsewhere."""
    layout = bound.layout
    vectors = np.full((count, layout.size), np.nan)
    for name, flat in fixed.items():
        vectors[:, layout.spans[name]] = flat
    for joint in root_wisharts(bound, True).values():
        drawn = vectors.copy()
        drawn[:, joint.places.all] = joint.draw(count, rng)
        for variable in (v for v in variables if v.prior.family.is_joint):
            if layout.spans[variable.name].start in joint.places.all:
                vectors[:, layout.spans[variable.name]] = drawn[:, layout.spans[variable.name]]
    for variable in (v for v in variables if not v.prior.family.is_joint):
        if variable.name in layout.matrices:
            shapes = (
                1 + lkj_terms(variable.prior, len(layout.matrices[variable.name].members), True)[0]
            )
            partials = 2 * rng.beta(shapes, shapes, (count, len(shapes))) - 1
            vectors[:, layout.spans[variable.name]] = partials
            continue
        for part in layout.elements(variable):
            if part not in bound.priors and variable.shape:
                raise SpecError(
                    f"The prior of {variable.name!r} passes arrays through apply(), so its "
                    "elements cannot be drawn one by one. Fix it with at=."
                )
            vectors[:, layout.positions(part)] = _draw_scalar(bound, part, vectors, rng)
    return vectors


def _draw_scalar(
    bound: Bound, part: Element, vectors: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """By (vector, level), given the scalars that were drawn before it."""
    values = Values(bound, vectors, bound.level_frame(part.by))
    if not bound.layout.is_linked(part):
        prior = bound.chained_priors.get(part, bound.spec.variables[part.name].prior)
        return draw(prior, values, rng, part.name)
    precision = bound.layout.latents[part].precision
    assert precision is not None
    entries = Values(bound, vectors, entry_frame(precision)).full(precision.entries)
    mean, sigma = values.parameters(bound.priors[part])
    return mean + sigma * precision.draw(entries, rng)
