"""One line of a check: a fit's number beside the exact one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.model.bound import Bound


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
