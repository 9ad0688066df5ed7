"""One line of a check: a fit's number beside the exact one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.model.bound import Bound

#: How many standard deviations an estimate may be off, and the height that this costs.
NEAR, GAIN = 0.01, 5e-5
#: How often right draws may fail a comparison, however many numbers it covers.
FALSE_ALARMS = 0.001


class Line(NamedTuple):
    """It passes if `gap`, in the given `unit`, is within `limit`."""

    name: str
    fit: float
    exact: float
    gap: float
    limit: float
    unit: str

    @property
    def ok(self) -> bool:
        return bool(self.gap <= self.limit)


def log_line(name: str, found: float, exact: float, limit: float) -> Line:
    return Line(name, found, exact, 0.0 if found == exact else abs(found - exact), limit, "log")


def worst(
    name: Callable[[int], str], found: Any, exact: Any, scale: Any, limit: float, unit: str
) -> Line:
    """The line for whichever of several numbers is farthest from its exact value."""
    same = (found == exact) | (np.isnan(found) & np.isnan(exact))
    gaps = np.where(same, 0.0, np.abs(found - exact) / scale)
    at = int(np.argmax(np.nan_to_num(gaps, nan=np.inf)))
    among = f", worst of {len(gaps):,}" * (len(gaps) > 1)
    return Line(name(at) + among, found[at], exact[at], gaps[at], limit, unit)


def scalar_name(bound: Bound, position: int) -> str:
    """What a place in the layout is called, with its group's label."""
    layout = bound.layout
    name, span = next((n, span) for n, span in layout.spans.items() if position < span.stop)
    level, index = divmod(position - span.start, layout.widths[name])
    part = layout.elements(bound.spec.variables[name])[index]
    if not part.by:
        return layout.name(part)
    label = layout.groupings[part.by].levels[level]
    return f"{layout.name(part)}[{':'.join(map(str, label)) if len(part.by) > 1 else label}]"
