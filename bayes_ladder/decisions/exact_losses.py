"""Bayes estimators and their expected losses for mixtures of normal, Beta and Gamma laws."""

import numpy as np
from scipy import special

from bayes_ladder.decisions.loss import Loss
from bayes_ladder.decisions.points import NEGLIGIBLE, refuse
from bayes_ladder.numerics import laws
from bayes_ladder.posterior.marginal import Mixture

Answer = tuple[np.ndarray, np.ndarray]


def closed_form(mixture: Mixture, loss: Loss) -> Answer | None:
    """The estimate and its expected loss in each column, or None if they need quadrature."""
    match loss.name:
        case "squared":
            return mixture.mean, mixture.sd**2
        case "absolute":
            median, cost = _quantile(mixture, 0.5)
            return median, 2 * cost
        case "quantile":
            return _quantile(mixture, loss.parameter)
        case "linex":
            return _linex(mixture, loss.parameter)
        case "relative":
            return _relative(mixture)
    return None


def _quantile(mixture: Mixture, q: float) -> Answer:
    """By Stein's identity, E (θ − d)₊ = (mean − d) P(θ > d) + kernel(d) density(d).

    Stein's kernel is the variance for a normal, d / rate for a Gamma and d (1 − d) / (α + β) for a
    Beta. The expected loss at the q quantile d is E (θ − d)₊ − (1 − q) (mean − d).
    """
    law, d = mixture.law, mixture.quantile(q)
    if isinstance(law, laws.Beta):
        kernel = d * (1 - d) / (law.first + law.second)
    else:
        kernel = d / law.second if isinstance(law, laws.Gamma) else law.variance
    bend = np.where(kernel > 0, kernel * law.pdf(d), 0.0)
    return d, mixture.weights @ ((law.mean - d) * (q - law.cdf(d)) + bend)


def _linex(mixture: Mixture, a: float) -> Answer:
    """d = −log E exp(−aθ) / a, at which the expected loss is a (E θ − d)."""
    law, mean = mixture.law, mixture.mean
    if isinstance(law, laws.Gamma):
        refuse((law.second + a <= 0).any(axis=0))
        logs = a * mean - law.first * np.log1p(a / law.second)
    elif isinstance(law, laws.Beta):  # Kummer's transformation makes every term positive
        shape, origin = (law.second, 1.0) if a > 0 else (law.first, 0.0)
        logs = a * (mean - origin) + _log_kummer(shape, law.first + law.second, abs(a))
    else:
        logs = a * (mean - law.mean) + a * a * law.variance / 2
    top = logs.max(axis=0)
    terms = np.exp(logs - top)
    _refuse_rare_nodes(mixture.weights, terms)
    cost = top + np.log(mixture.weights @ terms)
    return mean - cost / a, cost


def _log_kummer(a: np.ndarray, b: np.ndarray, z: float) -> np.ndarray:
    """log ₁F₁(a; b; z) for z > 0, by its series where SciPy's value would overflow."""
    if z < 500:
        return np.log(special.hyp1f1(a / np.maximum(b / 1e15, 1), np.minimum(b, 1e15), z))
    term, total = np.zeros(a.shape), np.zeros(a.shape)
    for j in range(int(z + 10 * np.sqrt(z))):
        term += np.log((a + j) / (b + j) * (z / (j + 1)))
        np.logaddexp(total, term, out=total)
    return total


def _relative(mixture: Mixture) -> Answer | None:
    """d = E θ⁻¹ / E θ⁻², at which the expected loss is 1 − (E θ⁻¹)² / E θ⁻².

    For a Beta or a Gamma, those moments exist if the first shape exceeds 2. A normal must keep
    away from 0, and then needs quadrature.
    """
    law, weights = mixture.law, mixture.weights
    if not isinstance(law, laws.Beta | laws.Gamma):
        zero = np.zeros(1)
        refuse(np.minimum(weights @ law.cdf(zero), weights @ law.sf(zero)) > NEGLIGIBLE)
        return None
    a, b = law.first, law.second
    refuse((a <= 2).any(axis=0))
    first, second = ((a + b - j if isinstance(law, laws.Beta) else b) / (a - j) for j in (1, 2))
    _refuse_rare_nodes(weights, first * second)
    inverse, inverse_square = weights @ first, weights @ (first * second)
    return inverse / inverse_square, np.maximum(1 - inverse**2 / inverse_square, 0)


def _refuse_rare_nodes(weights: np.ndarray, terms: np.ndarray) -> None:
    """An average that the least likely values of η carry would grow with a wider rule."""
    rare = weights < 1e-5 * weights.max()
    refuse(weights[rare] @ terms[rare] > 0.2 * (weights @ terms))
