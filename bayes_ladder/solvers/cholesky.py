"""The block Cholesky solver, for callers that construct it directly."""

from bayes_ladder.solvers.blocks import BlockCholesky as Pattern
from bayes_ladder.solvers.blocks import BlockFactor as Factor
from bayes_ladder.solvers.solver import NotPositiveDefinite

__all__ = ["Factor", "NotPositiveDefinite", "Pattern"]
