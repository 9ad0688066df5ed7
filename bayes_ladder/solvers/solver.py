"""What the package asks of linear algebra: a `Solver` for a pattern, a `Factor` for a matrix.

The matrix M is a symmetric positive-definite precision of the effects. Its pattern is analysed
once for a model, and it is factored at each value of η:

    solver = choose.analyse(rows, columns, owner, stages)
    values = np.zeros(solver.length)
    values[solver.places(rows, columns)] = M[rows, columns]
    factor = solver.factor(values)

A new solver subclasses both in a file of its own, and joins `choose.SOLVERS`. The tests in
tests/solvers/test_solvers.py then hold it to this contract.
"""

from abc import ABC, abstractmethod

import numpy as np

from bayes_ladder.errors import FitError


class NotPositiveDefinite(ArithmeticError):
    """The matrix has no factor. A search takes this as a step too far."""


class Unsuited(FitError):
    """A solver declines a pattern. The user sees the message if every solver does."""


class Solver(ABC):
    """An analysed pattern, which decides how a matrix is stored and how it is factored.

    A matrix is one flat array of `length` numbers, in which (i, j) and (j, i) share a place.
    Callers find entries through `places` and `diagonal`, and leave every other place at 0.
    Unknowns keep the caller's numbering in every argument and result, however a solver orders them.
    """

    #: The number of unknowns.
    size: int
    #: The length of the array that holds a matrix.
    length: int

    @abstractmethod
    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, owner: np.ndarray, stages: list[int]
    ) -> None:
        """Analyse a pattern, or raise `Unsuited`.

        `rows` and `columns` list the entries that may differ from 0, in either triangle and with
        any repeats; the diagonal is implied. The other two describe the grouping, which a solver
        may use or ignore. `owner` has a number for each unknown, shared by the effects of one
        group. `stages` are the ends of the runs of unknowns that belong to one grouping factor,
        largest factor first; ungrouped terms follow the last.
        """

    @abstractmethod
    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where entries are stored, in the arguments' broadcast shape; −1 for one that is not."""

    @property
    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """The place of each unknown's diagonal entry."""

    @property
    @abstractmethod
    def work(self) -> float:
        """Roughly the nanoseconds that a factor and its selected inverse take."""

    @abstractmethod
    def factor(self, values: np.ndarray) -> "Factor":
        """Factor a matrix, or raise `NotPositiveDefinite`, as a NaN or an infinity also does.

        The factor takes `values` over and may overwrite it. The solver itself does not change, so
        threads may share it and earlier factors stay valid.
        """


class Factor(ABC):
    """One matrix M, ready for use. No method changes its arguments, other than `out`."""

    #: log |M|.
    log_determinant: float
    #: The standard error of `log_determinant`, and 0 if every result is exact but for rounding.
    #: A stochastic solver fixes its probes, so that the same matrix gives the same results.
    noise: float

    @abstractmethod
    def solve(self, b: np.ndarray) -> np.ndarray:
        """M⁻¹ b, for a vector b."""

    @property
    @abstractmethod
    def inverse(self) -> np.ndarray:
        """The selected inverse: the entries of M⁻¹ at the solver's places. Callers only read it.

        It is the gradient of the log determinant, since d log |M| = Σᵢⱼ (M⁻¹)ᵢⱼ dMᵢⱼ. A place off
        the diagonal stands for two terms of that sum.
        """

    @abstractmethod
    def second_moments(self, mean: np.ndarray, out: np.ndarray) -> None:
        """Write E[x x′] = M⁻¹ + mean mean′ into `out`, at the solver's places."""

    @abstractmethod
    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Turn rows of `size` standard normals into draws from N(0, M⁻¹), by a linear map."""

    @abstractmethod
    def variances(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """w′ M⁻¹ w for each row's linear form w′x = Σₐ weights[a] x[indices[a]].

        A form may repeat an unknown, or join unknowns whose entry is not on the pattern.
        """
