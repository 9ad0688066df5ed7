"""The evidence as a function of the spread between groups, with each stair's answer on it."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_ladder import budgets
from bayes_ladder.errors import FitError, SpecError, listed
from bayes_ladder.inference.evidence import objective_of
from bayes_ladder.inference.objective import Objective
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.search import maximise
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.design.standardise import with_last
from bayes_ladder.model.layout import Layout
from bayes_ladder.model.spreads import spreads_of
from bayes_ladder.numerics.ranges import TINY
from bayes_ladder.pictures import style
from bayes_ladder.pictures.style import INK, RED, short
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder
from bayes_ladder.routes.route import Route
from bayes_ladder.stairs.record import BAYES, ML2, STAIRS

_DEPTH = 6.0


def spread_names(fit: Fit) -> list[str]:
    """The Hypers that set how far groups differ, as `summary()` names them."""
    layout = fit.bound.layout
    return [layout.name(layout.eta[spread.index]) for spread in spreads_of(fit.bound)]


def evidence(ladder: Ladder, name: str | None = None, *, ax: Axes | None = None) -> Figure:
    """The log evidence against one spread, with the other Hypers maximised at each value.

    Stair 3 is its peak, stair 4 is moved by the prior, and stair 5 is a whole distribution.
    """
    ladder = style.need_ladder(ladder)
    fits = {name: fit for name, fit in ladder.items() if not fit.step.maximises_theta}
    if not fits:
        raise SpecError("The evidence belongs to stairs 3 to 5. Climb at least one of them.")
    first = next(iter(fits.values()))
    spreads = dict(zip(spread_names(first), spreads_of(first.bound)))
    if not spreads:
        raise SpecError("This model estimates no spread between groups, so it has no profile.")
    if name not in spreads and (name is not None or len(spreads) > 1):
        raise SpecError(f"Choose a spread with name=: {listed(spreads, 20)}.")
    name = name or next(iter(spreads))
    spread = spreads[name]
    rows = {stair: fit.summary().loc[name] for stair, fit in fits.items()}
    logarithmic = spread.power < 0  # complete pooling is at infinity
    marks = np.array([row[["estimate", "lower", "upper"]] for row in rows.values()], float)
    low, high = _window(marks, logarithmic)
    least, most = first.bound.spec.supports[first.bound.layout.eta[spread.index].name]
    low, high = max(low, least), min(high, most)
    # A route of its own, since a search may adapt a route's numerical rule.
    bound = _with_own_spread(first.bound, spread.index)
    route = Problem(bound).routes.get("auto" if first.route == "none" else first.route)
    points = np.clip(marks[:, 0], low, high)
    even = (np.geomspace if logarithmic else np.linspace)(
        low, high, 41 if route.traits.cost.evaluation < budgets.CHEAP_EVALUATION else 13
    )
    grid = np.union1d(even, points[np.isfinite(points)])
    heights = profile(route, first.eta, spread.index, grid)
    if np.isnan(heights).all():
        raise FitError(
            f"The evidence has no maximum at any value of {name!r}. See the fit's notes."
        )
    heights -= np.nanmax(heights)

    ax = style.canvas(ax)
    ax.plot(grid, heights, color=INK, linewidth=1.8, label="profile")
    for (stair, row), point in zip(rows.items(), points):
        look = style.stair_style(stair)
        beyond = " (off the axis)" * bool(point != row["estimate"])
        look["label"] += f"{', mean' * (STAIRS[stair].samples)}: {row['estimate']:.3g}{beyond}"
        size = 11 if STAIRS[stair].maximises_evidence else 7  # stairs 3 and 4 often coincide
        height = max(np.interp(point, grid, heights), -_DEPTH)
        ax.plot(point, height, linestyle="none", markersize=size, clip_on=False, zorder=4, **look)
    if BAYES.name in fits:
        _posterior(ax, fits[BAYES.name], spread.index, low, high, logarithmic)
    if logarithmic:
        style.log_x(ax, low, high)
    ax.set(xlim=(low, high), ylim=(-_DEPTH, 0.4))
    title = f"What the data say about {short(name)}"
    axis = f"{short(name)}: {'less' if logarithmic else 'more'} pooling to the left"
    return style.finish(ax, title, axis, "log evidence, from its peak", columns=3)


def _with_own_spread(bound: Bound, index: int) -> Bound:
    """The model in coordinates where this spread is the one that `summary()` reports."""
    part = bound.layout.eta[index]
    for block in bound.coordinates.blocks:
        if part in block.spreads and bound.coordinates.is_moved(part):
            spec = with_last(bound.spec, block.basis, block.spreads.index(part), bound.frames[0])
            return replace(bound, spec=spec, layout=Layout(spec, bound.layout.groupings))
    return bound


def _window(marks: np.ndarray, logarithmic: bool) -> tuple[float, float]:
    """Well beyond every stair's interval."""
    if not logarithmic:
        low, high = style.span(marks, margin=0.45)
        return max(low, 0.0), high
    with np.errstate(divide="ignore"):
        low, high = style.span(np.log(marks), margin=0.45)
    return np.exp(low), np.exp(high)


def profile(route: Route, start: np.ndarray, index: int, grid: np.ndarray) -> np.ndarray:
    """The highest log evidence with one Hyper held at each value; NaN where none is found."""
    others = [place for place in objective_of(route, ML2).moving.tolist() if place != index]
    heights, guess = np.full(len(grid), np.nan), route.guide.starts()[0]
    for at, value in enumerate(grid):
        eta = start.copy()
        eta[index] = max(value, TINY, route.guide.floor(index))
        if not others:
            heights[at] = route.evaluate(eta)[0]
            continue
        # The estimate may be on an edge, which a search cannot always leave.
        fresh = np.where(np.arange(len(eta)) == index, eta, guess)
        try:
            search = maximise(Objective(route, eta, others, None, False), starts=[fresh])
        except FitError:
            continue
        heights[at] = search.value if search.converged else np.nan
    return np.where(np.isfinite(heights), heights, np.nan)


def _posterior(ax: Axes, fit: Fit, index: int, low: float, high: float, logarithmic: bool) -> None:
    """Stair 5's draws, as a histogram along the foot of the axes."""
    if fit.solution.draws is None:
        return
    etas = fit.solution.draws[..., : fit.bound.layout.n_eta]
    edges = (np.geomspace if logarithmic else np.linspace)(low, high, 41)
    counts = np.histogram(fit.bound.coordinates.typed(etas)[..., index], edges)[0]
    ax.stairs(
        0.35 * _DEPTH * counts / counts.max(initial=1) - _DEPTH, edges, baseline=-_DEPTH, fill=True,
        color=RED, alpha=0.3, label="draws of stair 5",
    )  # fmt: skip
