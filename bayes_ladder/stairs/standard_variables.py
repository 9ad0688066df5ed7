"""An emitted model's free variables that are not the user's own, which `idata` must hold too.

The default prior of correlated effects is stated in standard coordinates, and does not split into
one for each of the user's spreads and correlations. Those are Deterministics of these.
On stairs 1 and 2, the model has coefficients and effects in standard coordinates too.
"""

from collections.abc import Iterator

import numpy as np

from bayes_ladder.density.covariances import root_wisharts
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.layout import Layout
from bayes_ladder.stairs.record import Stair

Axes = dict[str, list[str]]


def block_name(layout: Layout, correlation: str) -> str:
    return layout.spare_name(f"{layout.names[correlation].removesuffix('_corr')}_standard")


def block_axis(layout: Layout, correlation: str, places: np.ndarray) -> Axes:
    dim = layout.spare_name(f"{block_name(layout, correlation)}_dim")
    return {dim: [layout.name(layout.eta[place]) for place in places]}


def standard_name(layout: Layout, name: str) -> str:
    return layout.spare_name(f"{layout.names[name]}_standard")


def standard_variables(
    bound: Bound, stair: Stair, vectors: np.ndarray, drawn: list[str]
) -> Iterator[tuple[str, Axes, np.ndarray]]:
    """Each one's name, axes and values, from flat vectors in standard coordinates."""
    layout, joint = bound.layout, set()
    if stair.maximises_theta or not layout.spans.keys() <= set(drawn):
        for name in (name for name in drawn if name in bound.coordinates.moved):
            yield standard_name(layout, name), layout.axes(name), layout.array(name, vectors)
        return
    for name, prior in root_wisharts(bound, measure=True).items():
        places = prior.places.all
        joint |= {layout.eta[place].name for place in places}
        yield block_name(layout, name), block_axis(layout, name, places), vectors[..., places]
    for name in layout.spans:
        if name not in joint and is_standard_covariance(bound, name):
            yield standard_name(layout, name), layout.axes(name), layout.array(name, vectors)


def is_standard_covariance(bound: Bound, name: str) -> bool:
    """Whether a variable is a spread or a correlation that standard coordinates move."""
    first = bound.layout.elements(bound.spec.variables[name])[0]
    return name in bound.coordinates.moved and bound.coordinates.block_of(first) is None
