"""The ranges that numbers lie in, and the stand-ins for their ends."""

import math

Range = tuple[float, float]
REAL: Range = (-math.inf, math.inf)
POSITIVE: Range = (0.0, math.inf)
UNIT: Range = (0.0, 1.0)
# Stands for a spread or rate of 0 inside the arithmetic, and its inverse for infinity: no result
# can tell the difference, and no formula needs a second form for the limit.
TINY = 1e-100
