"""What a search hands to `pm.find_MAP`: where to start, in what units, and what to expect."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

#: An objective with this slope by the log of a variable, at the end of its range, is still rising.
RISING = 1e-2


@dataclass(frozen=True, eq=False)
class Summit:
    """The top of a stair's objective by the package's own arithmetic, in natural units."""

    #: A finite start, with stand-ins for 0 and infinity. On stairs 3 and 4 it is η alone.
    vector: np.ndarray
    #: Each value's standard error given the others, and 0 where it is to be held.
    scale: np.ndarray
    #: The objective with every constant; infinite if it rises without end towards an edge.
    height: float
    #: The objective at any vector, up to a constant.
    objective: Callable[[np.ndarray], float]
    #: The length of the gradient that the search left, in units of `scale`.
    slope: float = 0.0
