"""Pictures of fits and ladders. Each returns a Matplotlib figure, and can draw on `ax`."""

from bayes_ladder.pictures.decisions import ranks, risk
from bayes_ladder.pictures.group import group
from bayes_ladder.pictures.pooling import shrinkage, stairs
from bayes_ladder.pictures.sampling import draws, trace
from bayes_ladder.pictures.spread import evidence

__all__ = ["draws", "evidence", "group", "ranks", "risk", "shrinkage", "stairs", "trace"]
