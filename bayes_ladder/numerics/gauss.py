"""Gauss rules for distributions that are given as weighted points."""

import numpy as np


def gauss_rule(points: np.ndarray, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `points`, `count` nodes and weights with its first 2 `count` − 1 moments.

    Stieltjes's recurrence gives the Jacobi matrix, whose eigenvalues are the nodes (Golub and
    Welsch, 1969). With too few points, the rule is those points and nodes of no weight.
    """
    if points.shape[1] <= count:
        padding = (0, 0), (0, count - points.shape[1])
        return np.pad(points, padding), np.pad(np.broadcast_to(shares, points.shape), padding)
    jacobi = np.zeros((len(points), count, count))
    before, current = np.zeros(points.shape), np.sqrt(shares) + np.zeros(points.shape)
    link, least = np.zeros(len(points)), 1e-9 * np.abs(points).max(axis=1)
    for at in range(count):
        following = points * current
        jacobi[:, at, at] = centre = np.einsum("rk,rk->r", following, current)
        jacobi[:, at, at - 1] += link
        following -= centre[:, None] * current + link[:, None] * before
        link = np.sqrt(np.einsum("rk,rk->r", following, following))
        link[link <= least] = 0.0
        before, current = current, following / np.where(link > 0, link, np.inf)[:, None]
    nodes, vectors = np.linalg.eigh(jacobi, "L")
    return nodes, vectors[:, 0] ** 2
