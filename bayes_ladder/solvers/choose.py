"""Choose the solver for a pattern."""

import numpy as np

from bayes_ladder.solvers.blocks import BlockCholesky
from bayes_ladder.solvers.solver import Solver, Unsuited

#: In order of preference.
SOLVERS: list[type[Solver]] = [BlockCholesky]


def analyse(rows: np.ndarray, columns: np.ndarray, owner: np.ndarray, stages: list[int]) -> Solver:
    """The first solver that accepts the pattern, whose arguments `Solver` describes.

    If all decline, the last one's reason is raised, since it is the one that reaches furthest.
    """
    *preferred, last = SOLVERS
    for solver in preferred:
        try:
            return solver(rows, columns, owner, stages)
        except Unsuited:
            continue
    return last(rows, columns, owner, stages)
