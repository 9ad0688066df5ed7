"""Bayes estimators under any loss, and the James–Stein estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_ladder.decisions.exact_losses import Answer, closed_form
from bayes_ladder.decisions.loss import Loss, applied, as_loss
from bayes_ladder.decisions.points import Divergent, Points, quadrature, refuse, slices
from bayes_ladder.decisions.subjects import is_chain, is_known, monte_carlo_error, require_fit
from bayes_ladder.errors import DataError, SpecError, listed
from bayes_ladder.model.values import Quantity
from bayes_ladder.numerics.minima import minimise
from bayes_ladder.posterior.beliefs import Averaged
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.marginal import Marginal, Mixture, Sample
from bayes_ladder.spec.algebra import Element

Function = Callable[[np.ndarray], Any]
_CANDIDATES = special.ndtr(np.linspace(-4, 4, 17))


def estimate(
    fit: Fit, name: str | None, loss: Any, of: Function | None = None, *, kind: str = "level"
) -> pd.DataFrame:
    """For each element, the d that minimises the posterior mean of `loss(of(θ), d)`.

    The columns are `estimate` and `expected_loss`, and where the answer rests on draws `mcse`,
    the Monte Carlo error of `estimate`. An expected loss that is infinite is refused.
    """
    require_fit(fit, "estimate")
    loss, found = as_loss(loss), fit.target(name, kind)
    if of is not None and not callable(of):
        raise SpecError(f"`of` must be a function of θ, such as np.log, not {of!r}.")
    marginals, blocks = fit.posterior.marginals(found.quantities), []
    for at, (quantity, marginal) in enumerate(zip(found.quantities, marginals)):
        try:
            with np.errstate(all="ignore"):
                blocks.append(_estimates(fit, quantity, marginal, loss, of))
        except Divergent as error:
            labels = found.index[at :: len(marginals)][error.args[0]][:1000].tolist()
            raise SpecError(_no_expectation(loss, found.variable.name, labels)) from None
    frame = pd.DataFrame(
        found.rows(blocks).T, index=found.index, columns=["estimate", "expected_loss", "mcse"]
    )
    return frame if any(isinstance(m, Sample) for m in marginals) else frame.drop(columns="mcse")


def _no_expectation(loss: Loss, name: str, labels: list[Any]) -> str:
    cause = (
        "has too much mass near 0, where that loss is infinite"
        if loss.name == "relative"
        else "falls away too slowly where that loss grows, so its mean is infinite or out of reach"
    )
    where = "" if labels == [name] else f" in {listed(labels)}"
    return (
        f"The expected {loss!r} loss does not exist for {name!r}{where}: the posterior {cause}. "
        "Use a gentler loss, another scale with of=, or a prior with less mass there."
    )


def _estimates(
    fit: Fit, quantity: Quantity, marginal: Marginal, loss: Loss, of: Function | None
) -> np.ndarray:
    """The estimate, its expected loss and its Monte Carlo error, by (column, row)."""
    rows = np.flatnonzero(is_known(fit, quantity))
    result = np.full((3, quantity.frame.size), np.nan)
    columns, place = rows, np.arange(len(rows))
    if isinstance(marginal, Mixture) and marginal.law.index is not None:
        place, columns = pd.factorize(marginal.law.index[rows])
    answers = np.zeros((3, len(columns)))
    part = slice(None)  # the columns in hand, should one of them diverge
    try:
        if isinstance(marginal, Mixture):
            whole = marginal.law.index is None and len(rows) == quantity.frame.size
            mixture = marginal if whole else Mixture(marginal.law.take(columns), marginal.weights)
            if of is None and (closed := closed_form(mixture, loss)):
                answers[:2] = closed
                refuse(~np.isfinite(answers).all(axis=0))
            else:
                smooth = loss.name not in ("absolute", "quantile", "custom")
                for part, points in quadrature(mixture, smooth):
                    few = Mixture(mixture.law.take(part), mixture.weights)
                    answers[:2, part] = _by_quadrature(few, points, loss, of)
        else:
            assert isinstance(marginal, Sample)
            if of is None and loss.name == "squared" and not _has_variance(fit, quantity):
                refuse(np.ones(len(columns), bool))
            for part in slices(len(columns), len(marginal.values)):
                points = Points.of_draws(marginal.values[:, columns[part]], marginal.weights)
                answers[:, part] = _by_draws(points, loss, of, is_chain(fit, quantity))
    except Divergent as error:
        marked = np.zeros(len(columns), bool)
        marked[part] = error.args[0]
        raise Divergent(rows[marked[place]]) from None
    result[:, rows] = answers[:, place]
    return result


def _has_variance(fit: Fit, quantity: Quantity) -> bool:
    posterior, expr = fit.posterior, quantity.expr
    if isinstance(posterior, Averaged) and isinstance(expr, Element):
        return posterior.average.has_variance(fit.bound.layout.start(expr))
    return True


def _by_quadrature(mixture: Mixture, points: Points, loss: Loss, of: Function | None) -> Answer:
    moved = _transformed(points, of)
    if of is None or loss.name not in ("absolute", "quantile"):
        return _checked(moved, loss, _best(moved, loss))
    # A monotone function carries the mixture's own quantiles over exactly.
    steps = np.diff(applied(of, "`of`", np.sort(points.values, axis=0)), axis=0)
    rising, falling = ~(steps < 0).any(axis=0), ~(steps > 0).any(axis=0)
    q = loss.parameter or 0.5
    for monotone, level in ((rising, q), (falling, 1 - q)):
        if monotone.all():
            return _checked(moved, loss, applied(of, "`of`", mixture.quantile(level)))
    return _checked(moved, loss, _best(moved, loss))


def _by_draws(
    points: Points, loss: Loss, of: Function | None, chain: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points = _transformed(points, of)
    answer = _checked(points, loss, _best(points, loss))

    def section(rows: np.ndarray) -> np.ndarray:
        return _best(Points.of_draws(points.values[rows], points.weights[rows, 0]), loss, False)

    return *answer, monte_carlo_error(section, len(points.values), chain)


def _defined(points: Points, values: np.ndarray, role: str) -> np.ndarray:
    """`values`, unless the user's function that gave them returned NaN."""
    undefined = np.isnan(values)
    if undefined.any():
        theta = points.values.flat[np.argmax(np.where(undefined, points.weights, -1))]
        raise SpecError(
            f"{role} returned NaN at θ = {theta:.6g}, where the posterior has mass. "
            "Define it for every value that θ can take."
        )
    return values


def _transformed(points: Points, of: Function | None) -> Points:
    if of is None:
        return points
    moved = points.moved(applied(of, "`of`", points.values))
    _defined(points, moved.values, "`of`")
    return moved


def _best(points: Points, loss: Loss, check: bool = True) -> np.ndarray:
    """The Bayes estimate: a quantile, a mean, −log E exp(−aθ) / a, E[θ w] / E[w], or a search."""
    theta = points.values
    if loss.name in ("absolute", "quantile"):
        return points.quantile(loss.parameter or 0.5)
    if loss.name == "squared":
        return points.average(theta)
    if loss.name == "linex":
        logs = np.log(points.weights) - loss.parameter * theta
        return -special.logsumexp(logs, axis=0) / loss.parameter
    if loss.name == "custom":
        return _searched(points, loss, check)
    if loss.name == "relative" and check:
        refuse(np.minimum(points.average(theta <= 0), points.average(theta >= 0)) > 1e-12)
    weights = _defined(points, points.patched(loss.weight(theta)), "The weight")
    if check:
        points.require_finite(weights)
        if not (points.average(weights) > 0).all():
            raise SpecError("The weight is 0 wherever the posterior has mass. Widen it.")
    return points.average(weights * theta) / points.average(weights)


def _searched(points: Points, loss: Loss, check: bool) -> np.ndarray:
    """The minimiser of a user's own loss, sought first among the posterior's quantiles."""

    def costs(d: np.ndarray) -> np.ndarray:
        return points.patched(loss(points.values, d))

    candidates = np.array([points.quantile(q) for q in _CANDIDATES])
    if check:
        points.require_finite(_defined(points, costs(candidates[len(candidates) // 2]), "The loss"))
    best = minimise(lambda d: points.average(costs(d)), candidates)
    if np.isnan(best).any():
        raise SpecError(
            "The expected loss has no minimum: it keeps falling as d moves away. "
            "Check its sign, since a gain must be negated to be a loss."
        )
    return best


def _checked(points: Points, loss: Loss, best: np.ndarray) -> Answer:
    """An estimate with its expected loss, which must exist."""
    refuse(~np.isfinite(best))
    costs = points.patched(loss(points.values, best))
    points.require_finite(costs)
    return best, points.average(costs)


def james_stein(estimates: Any, se: Any) -> Any:
    """The positive-part estimator, shrinking four or more estimates to their grand mean.

    With unequal errors the mean is weighted by precision, and so is the squared error that the
    estimator reduces. A Series keeps its index; an array is shrunk along its last axis.
    """
    if isinstance(estimates, pd.Series) and isinstance(se, pd.Series):
        se = se if se.index.equals(estimates.index) else se.reindex(estimates.index)
    try:
        x = np.asarray(estimates, float)
        errors = np.broadcast_to(np.asarray(se, float), x.shape)
    except (TypeError, ValueError):
        raise DataError(
            "james_stein takes numbers, and one standard error or one for each estimate."
        ) from None
    if not x.ndim or x.shape[-1] < 4:
        raise DataError(
            "James–Stein needs four or more estimates, since the grand mean uses up one. "
            "With fewer, use the estimates themselves or stair 4."
        )
    if not (np.isfinite(x).all() and np.isfinite(errors).all() and (errors > 0).all()):
        raise DataError(
            "Every estimate must be finite, with a positive and finite standard error. "
            "Correct or remove the others."
        )
    mean = np.average(x, axis=-1, weights=errors**-2.0, keepdims=True)
    squares, spare = (((x - mean) / errors) ** 2).sum(axis=-1, keepdims=True), x.shape[-1] - 3
    shrunk = mean + (1 - spare / np.maximum(squares, spare)) * (x - mean)
    if isinstance(estimates, pd.Series):
        return pd.Series(shrunk, estimates.index, name=estimates.name)
    return shrunk
