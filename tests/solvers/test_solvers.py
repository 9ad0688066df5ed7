"""Every solver in `SOLVERS` against dense algebra, on every pattern in `PROBLEMS`."""

from dataclasses import dataclass

import numpy as np
import pytest

from bayes_ladder.errors import FitError
from bayes_ladder.solvers import blocks, choose
from bayes_ladder.solvers.solver import NotPositiveDefinite, Unsuited


@dataclass
class Problem:
    matrix: np.ndarray
    owner: np.ndarray
    stages: list[int]

    @property
    def entries(self):
        return np.nonzero(np.tril(self.matrix))

    @property
    def pattern(self):
        return *self.entries, self.owner, self.stages

    def stored(self, solver):
        values = np.zeros(solver.length)
        values[solver.places(*self.entries)] = self.matrix[self.entries]
        return values


def precision(members, size):
    """Z′Z + I, where each row of Z is random in the columns that `members` gives it."""
    design = np.zeros((len(members), size))
    np.put_along_axis(design, members, np.random.default_rng(2).normal(size=members.shape), axis=1)
    return design.T @ design + np.eye(size)


RNG = np.random.default_rng(1)
CHILD, CROSSED = RNG.integers(0, 12, 30), RNG.integers(18, 22, 30)
# 12 children in 6 parents, 4 crossed levels and an intercept.
MIXED = precision(np.column_stack([CHILD, 12 + CHILD // 2, CROSSED, np.full(30, 22)]), 23)
SLOPES = precision(np.column_stack([2 * CHILD, 2 * CHILD + 1, np.full(30, 24)]), 25)
CHAIN = precision(np.column_stack([np.arange(9), np.arange(1, 10)]), 10)
PROBLEMS = {
    "ungrouped": Problem(MIXED, np.arange(23), []),
    "one factor": Problem(MIXED, np.arange(23), [12]),
    "nested": Problem(MIXED, np.arange(23), [12, 18]),
    "crossed": Problem(MIXED, np.arange(23), [12, 18, 22]),
    "slopes": Problem(SLOPES, np.arange(25) // 2, [24]),
    "independent": Problem(np.diag(np.arange(1.0, 6)), np.arange(5), [5]),
    "chain": Problem(CHAIN, np.arange(10), [10]),
    "one unknown": Problem(np.array([[3.0]]), np.arange(1), []),
}


@pytest.fixture(params=PROBLEMS)
def problem(request):
    return PROBLEMS[request.param]


@pytest.fixture(params=choose.SOLVERS, ids=lambda kind: kind.__name__)
def solver(request, problem):
    return request.param(*problem.pattern)


@pytest.fixture
def factor(solver, problem):
    return solver.factor(problem.stored(solver))


def test_each_entry_has_one_place(solver, problem):
    rows, columns = problem.entries
    places, each = solver.places(rows, columns), np.arange(len(problem.matrix))
    assert solver.size == len(each) and solver.work > 0
    assert len(set(places)) == len(places) and 0 <= places.min() <= places.max() < solver.length
    np.testing.assert_array_equal(solver.places(columns, rows), places)
    np.testing.assert_array_equal(solver.places(each[:, None], each).diagonal(), solver.diagonal)


def test_a_pattern_may_repeat_entries_and_omit_the_diagonal(solver, factor, problem):
    i, j = np.nonzero(np.tril(problem.matrix, -1))
    other = type(solver)(np.r_[i, j, i], np.r_[j, i, j], problem.owner, problem.stages)
    found = other.factor(problem.stored(other))
    assert found.log_determinant == pytest.approx(factor.log_determinant)


def test_the_log_determinant_is_within_its_noise_and_repeats(solver, factor, problem):
    exact = np.linalg.slogdet(problem.matrix)[1]
    assert factor.log_determinant == pytest.approx(exact, abs=1e-12 + 4 * factor.noise)
    assert solver.factor(problem.stored(solver)).log_determinant == factor.log_determinant


def test_solve(solver, factor, problem):
    solver.factor(2 * problem.stored(solver))  # a later factor leaves this one alone
    b = np.random.default_rng(3).normal(size=solver.size)
    np.testing.assert_allclose(factor.solve(b), np.linalg.solve(problem.matrix, b), atol=1e-12)


def test_the_selected_inverse_and_second_moments(solver, factor, problem):
    places, inverse = solver.places(*problem.entries), np.linalg.inv(problem.matrix)
    np.testing.assert_allclose(factor.inverse[places], inverse[problem.entries], atol=1e-12)
    mean, found = np.random.default_rng(3).normal(size=solver.size), np.empty(solver.length)
    factor.second_moments(mean, found)
    expected = inverse + np.outer(mean, mean)
    np.testing.assert_allclose(found[places], expected[problem.entries], atol=1e-12)


def test_the_selected_inverse_is_the_gradient_of_the_log_determinant(solver, factor, problem):
    rows, columns = problem.entries
    places, change = solver.places(rows, columns), np.zeros(solver.length)
    change[places] = np.random.default_rng(3).normal(size=len(places))
    up, down = (solver.factor(problem.stored(solver) + step * change) for step in (1e-6, -1e-6))
    slope = (factor.inverse[places] * change[places]) @ np.where(rows == columns, 1, 2)
    assert slope == pytest.approx((up.log_determinant - down.log_determinant) / 2e-6, abs=1e-7)


def test_draws_have_the_inverse_as_their_covariance(solver, factor, problem):
    noise = np.eye(solver.size)
    root = factor.colour(noise)
    np.testing.assert_allclose(root.T @ root, np.linalg.inv(problem.matrix), atol=1e-12)
    np.testing.assert_array_equal(noise, np.eye(solver.size))


def test_variances_of_forms_on_and_off_the_pattern(solver, factor, problem):
    rng, inverse = np.random.default_rng(3), np.linalg.inv(problem.matrix)
    indices, weights = rng.integers(0, solver.size, (50, 3)), rng.normal(size=(50, 3))
    blocks = inverse[indices[:, :, None], indices[:, None]]
    expected = np.einsum("ra,rab,rb->r", weights, blocks, weights)
    np.testing.assert_allclose(factor.variances(indices, weights), expected)


@pytest.mark.parametrize("unknown", [0, -1])
@pytest.mark.parametrize("value", [-1.0, 0.0, np.nan, np.inf])
def test_a_matrix_without_a_factor_is_refused(solver, problem, unknown, value):
    values = problem.stored(solver)
    values[solver.diagonal[unknown]] = value
    with pytest.raises(NotPositiveDefinite):
        solver.factor(values)


@pytest.mark.parametrize(
    ("name", "sparse"),
    [("ungrouped", 0), ("one factor", 12), ("nested", 18), ("crossed", 18), ("slopes", 24)],
)
def test_grouped_and_nested_effects_stay_sparse(name, sparse):
    solver = blocks.BlockCholesky(*PROBLEMS[name].pattern)
    assert solver.sparse == sparse
    assert solver.factor(PROBLEMS[name].stored(solver)).noise == 0


def test_a_solver_that_declines_gives_way_to_the_next(monkeypatch):
    class Declines(blocks.BlockCholesky):
        def __init__(self, *pattern):
            raise Unsuited("Too large.")

    monkeypatch.setattr(choose, "SOLVERS", [Declines, blocks.BlockCholesky, Declines])
    assert type(choose.analyse(*PROBLEMS["crossed"].pattern)) is blocks.BlockCholesky


def test_a_pattern_that_every_solver_declines_is_refused_with_a_way_forward():
    none = np.empty(0, int)
    with pytest.raises(FitError, match=r"dense block of 12,001 effects.*Merge rare levels"):
        choose.analyse(none, none, np.arange(12_001), [])
