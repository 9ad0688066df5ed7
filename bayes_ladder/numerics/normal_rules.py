"""Points that integrate against a standard normal: Gauss rules, quasi-random and stratified.

A score is a value of a standard normal variable. Sets of scores are by (point, dimension).
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

# The most nodes along each axis of a product rule, by its dimension.
_FINEST_GRID = {1: (64,), 2: (24, 32), 3: (16, 8, 14)}


def normal_rule(size: int, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Scores and weights that integrate against a standard normal, with about `most` points.

    Up to three dimensions this is a product of Gauss–Hermite rules, less its negligible corners.
    Beyond that it is quasi-random, with equal weights.
    """
    if size not in _FINEST_GRID:
        count = 2 ** int(np.log2(max(min(most, 1024), 4 * size, 16)))
        return matched_scores(count, size), np.full(count, 1 / count)
    finest = np.array(_FINEST_GRID[size])
    counts = np.maximum(3, (finest * min(1.0, most / finest.prod()) ** (1 / size)).astype(int))
    nodes, weights = zip(*(hermite(int(count)) for count in counts))
    scores = np.array(list(itertools.product(*nodes)))
    joint = functools.reduce(np.multiply.outer, weights).ravel()
    return scores[joint > 1e-9], joint[joint > 1e-9]


@functools.cache
def hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Hermite nodes and weights for a standard normal, exact up to degree 2 `count` − 1."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


@functools.lru_cache(maxsize=32)
def even_scores(count: int, size: int) -> np.ndarray:
    """A fixed, evenly spread sample of standard normals; `count` is a power of two.

    Each column of a low-discrepancy set is replaced by the normal scores of its ranks, so that
    every margin is exactly even.
    """
    points = _sobol(count, size) if size > 4 else _kronecker(count, size)
    ranks = np.argsort(np.argsort(points, axis=0), axis=0)
    return ndtri((ranks + 0.5) / count)


def _sobol(count: int, size: int) -> np.ndarray:
    from scipy.stats import qmc

    return qmc.Sobol(size, rng=np.random.default_rng(0)).random(count)


def _kronecker(count: int, size: int) -> np.ndarray:
    """xₙⱼ = (½ + n / φʲ) mod 1, where φ is the generalised golden ratio: φ^(size + 1) = φ + 1.

    In a few dimensions this does as well as Sobol's points. It needs no scipy.stats, which is slow
    to import, and which predicting from a saved fit can otherwise do without.
    """
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / (size + 1))
    return (0.5 + np.arange(1, count + 1)[:, None] / ratio ** np.arange(1, size + 1)) % 1


def matched_scores(count: int, size: int) -> np.ndarray:
    """Even scores in opposite pairs, adjusted to have exactly unit covariance."""
    half = even_scores(count // 2, size)
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half])


def stratified(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Uniform draws, one in each of `count` equal strata, shuffled apart in each column.

    Very many strata are taken at their middles, which leaves no noise in a column's mean.
    """
    strata = rng.permuted(np.broadcast_to(np.arange(count, dtype=float), (size, count)), axis=1)
    within = rng.random((count, size)) if count < 5000 else 0.5
    return np.clip((strata.T + within) / count, 1e-16, ndtr(8.2))


@dataclass(frozen=True, eq=False)
class Student:
    """A heavy-tailed distribution of scores, fitted where the map alone falls short."""

    centre: np.ndarray
    root: np.ndarray
    degrees: float = 8.0

    @classmethod
    def fitted(cls, scores: np.ndarray, weights: np.ndarray) -> "Student":
        """To weighted points. The largest weights are capped, so that no few decide the shape.

        The scatter shrinks towards I by n / (n + dimension), for an effective sample size n.
        """
        weights = np.minimum(weights, np.sort(weights)[-max(len(weights) // 100, 1)])
        weights = weights / weights.sum()
        centre = weights @ scores
        scatter = (scores - centre).T * weights @ (scores - centre)
        trust = 1 / (1 + scores.shape[1] * (weights @ weights))
        return cls(centre, np.linalg.cholesky(trust * scatter + (1 - trust) * np.eye(len(centre))))

    def rule(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spread scores, and log weights that make them a standard normal.

        A multivariate t is z / √(χ²/ν), so one more even coordinate gives the χ².
        """
        size, even = len(self.centre), even_scores(count, len(self.centre) + 1)
        noise = even[:, 1:] / np.sqrt(chdtri(self.degrees, ndtr(even[:, :1])) / self.degrees)
        scores = self.centre + noise @ self.root.T
        log_student = (
            -(self.degrees + size) / 2 * np.log1p(np.square(noise).sum(axis=1) / self.degrees)
        )
        return scores, -np.square(scores).sum(axis=1) / 2 - log_student
