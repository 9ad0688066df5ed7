"""An exact Cholesky factor M = L L′ whose leading columns are sparse and whose tail is dense.

Grouped and nested effects are eliminated in the order given, finest first, and no group fills in
another of its factor. Crossed factors and ungrouped terms form the tail, which goes to LAPACK. The
cost is linear in the sparse columns and cubic in the tail.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bayes_ladder.solvers import elimination, symbolic
from bayes_ladder.solvers.solver import Factor, NotPositiveDefinite, Solver, Unsuited

MAX_DENSE = 12_000


class BlockCholesky(Solver):
    """The first `sparse` columns are compressed and the last `dense` are a full square.

    `elimination` describes the storage, of which `arrays` is all that its kernels need.
    """

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, owner: np.ndarray, stages: list[int]
    ) -> None:
        self.size = len(owner)
        starts, entries = symbolic.by_column(rows, columns, stages[-1] if stages else 0)
        self.sparse = symbolic.sparse_columns(starts, entries, owner, stages)
        self.dense = self.size - self.sparse
        if self.dense > MAX_DENSE:
            raise Unsuited(
                f"Crossed factors, linked levels and ungrouped terms form a dense block of "
                f"{self.dense:,} effects, and the limit is {MAX_DENSE:,}. Merge rare levels of all "
                'but the largest factor, or sample with stair="bayes", marginal="none".'
            )
        self.starts, self.rows = symbolic.fill(starts, entries, self.sparse, self.size)
        self.length = len(self.rows) + self.dense**2
        self.arrays = (self.starts, self.rows, self.dense)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = np.broadcast_arrays(rows, columns)
        found = elimination.places(*self.arrays, rows.flatten(), columns.flatten())
        return found.reshape(rows.shape)

    @cached_property
    def diagonal(self) -> np.ndarray:
        in_tail = len(self.rows) + np.arange(self.dense) * (self.dense + 1)
        return np.append(self.starts[:-1], in_tail)

    @cached_property
    def work(self) -> float:
        heights = np.diff(self.starts)
        return float(np.sum(heights**2 + 20.0) + self.dense**3 / 50 + 3 * self.dense**2)

    def factor(self, values: np.ndarray) -> "BlockFactor":
        return BlockFactor(self, values)

    def tail(self, values: np.ndarray) -> np.ndarray:
        """A view of the dense part as LAPACK sees it: an upper triangle in column order."""
        return values[len(self.rows) :].reshape(self.dense, self.dense).T


class BlockFactor(Factor):
    """L, computed in place in `values`."""

    noise = 0.0

    def __init__(self, solver: BlockCholesky, values: np.ndarray) -> None:
        self.solver, self.values = solver, values
        if not elimination.eliminate(*solver.arrays, values):
            raise NotPositiveDefinite
        self._tail = solver.tail(values)
        if solver.dense and lapack.dpotrf(self._tail, clean=0, overwrite_a=1)[1]:
            raise NotPositiveDefinite
        self.log_determinant = 2 * float(np.log(values[solver.diagonal]).sum())
        if not np.isfinite(self.log_determinant):
            raise NotPositiveDefinite

    def solve(self, b: np.ndarray) -> np.ndarray:
        x, solver = b.copy(), self.solver
        elimination.forward(solver.starts, solver.rows, self.values, x)
        if solver.dense:
            x[solver.sparse :] = lapack.dpotrs(self._tail, x[solver.sparse :])[0]
        elimination.backward(solver.starts, solver.rows, self.values, x[None])
        return x

    @cached_property
    def inverse(self) -> np.ndarray:
        result = self.values.copy()
        if self.solver.dense:
            lapack.dpotri(self.solver.tail(result), overwrite_c=1)
        elimination.takahashi(*self.solver.arrays, self.values, result)
        return result

    def second_moments(self, mean: np.ndarray, out: np.ndarray) -> None:
        elimination.add_outer(*self.solver.arrays, self.inverse, mean, out)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """x = L′⁻¹ z has covariance (L L′)⁻¹."""
        x, solver = noise.copy(), self.solver
        if solver.dense:
            x[:, solver.sparse :] = lapack.dtrtrs(self._tail, x[:, solver.sparse :].T)[0].T
        elimination.backward(solver.starts, solver.rows, self.values, x)
        return x

    def variances(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        arrays = self.solver.arrays
        return elimination.variances(*arrays, self.values, self.inverse, indices, weights)
