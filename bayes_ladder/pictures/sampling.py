"""Pictures of draws: the chains, and the draws against the closed form."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_ladder.checks.check import exact_density
from bayes_ladder.errors import SpecError
from bayes_ladder.model.values import Values
from bayes_ladder.pictures import style
from bayes_ladder.pictures.choice import labelled, representative
from bayes_ladder.pictures.style import BLUE, GREEN, INK, ORANGE, PLAIN, PURPLE, SKY, short
from bayes_ladder.posterior.beliefs import Conditional
from bayes_ladder.posterior.fit import Fit

_PANELS, _GROUPS = 8, 4
_CHAINS = (BLUE, ORANGE, GREEN, PURPLE)


def trace(fit: Fit, name: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Each chain's draws in order: of the first eight ungrouped scalars, or of one variable.

    A grouped Param is shown in four groups of different sizes. `ax` holds only the first panel.
    """
    if style.need_fit(fit).stair != "bayes":
        raise SpecError("Only stair 5 has chains to trace. Use ladder['bayes'].")
    ungrouped = [n for n in fit.names if not getattr(fit.spec.variables[n], "by", ())]
    names = [name] if name is not None else ungrouped or fit.names[:1]
    series = [item for each in names[:_PANELS] for item in _series(fit, each).items()]
    series = series[: _PANELS if ax is None else 1]
    if ax is None:
        size = (style.WIDTH, 1.1 + 1.15 * len(series))
        figure = style.Picture(figsize=size, layout="constrained")
        panels = list(figure.subplots(len(series), sharex=True, squeeze=False)[:, 0])
    else:
        panels = [ax]
    for panel, (label, chains) in zip(map(style.canvas, panels), series):
        for at, chain in enumerate(chains):
            panel.plot(chain, color=_CHAINS[at % len(_CHAINS)], linewidth=0.5, alpha=0.7)
        panel.set_rasterization_zorder(2.1)
        panel.margins(x=0)
        panel.set_title(short(label, 50), loc="left", fontsize=10, pad=3, **PLAIN)
    panels[-1].set_xlabel("draw; the chains, one to a colour, should overlap and not drift")
    return panels[0].get_figure(root=True)


def _series(fit: Fit, name: str) -> dict[str, np.ndarray]:
    """Draws by (chain, draw) under each label."""
    found, layout = fit.target(name), fit.bound.layout
    if name in layout.derived:
        raise SpecError(f"{name!r} is Derived, so it was not sampled. Plot it from fit.idata.")
    span, sampled = layout.spans[name], fit.solution.draws
    grouped = bool(getattr(found.variable, "by", ()))
    rows = representative(fit.groups(name), _GROUPS) if grouped else np.arange(len(found.index))
    positions = span.start + rows
    absorbed = (
        isinstance(fit.posterior, Conditional) and span.start in fit.posterior.route.traits.absorbed
    )
    if name in layout.matrices:  # held as partial correlations
        etas = fit.joint_draws(slice(layout.n_eta)) if sampled is None else sampled
        vectors = etas[..., : layout.n_eta].reshape(-1, layout.n_eta)
        columns = [Values(fit.bound, vectors).full(q.expr) for q in found.quantities]
        values = np.hstack(columns).reshape(*etas.shape[:2], -1)
    elif sampled is None or span.stop > sampled.shape[-1] or absorbed:
        values = fit.joint_draws(positions, typed=True)  # not sampled, but drawn given the rest
    else:
        values = fit.bound.coordinates.typed(sampled)[..., positions]
    labels = [f"{name}[{short(label)}]" if grouped else label for label in found.index[rows]]
    return dict(zip(labels, np.moveaxis(values, -1, 0)))


def draws(
    fit: Fit, label: Any = None, name: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """One group's draws against the exact posterior of full Bayes, by default the smallest's.

    The draws of stairs 4 and 5 should follow the curve. Those of stair 3 use no Hyper's prior.
    """
    found = style.need_fit(fit).target(name)
    name, groups = found.variable.name, fit.groups(name)
    row = int(representative(groups, 1)[0] if label is None else labelled(fit, name, [label])[0])
    density = exact_density(fit, groups.index[row], name)
    values = fit.joint_draws(np.array([fit.bound.layout.spans[name].start + row])).ravel()
    edges = np.linspace(np.quantile(values, 0.001), np.quantile(values, 0.999), 41)
    heights = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    x = np.linspace(edges[0], edges[-1], 201)
    with np.errstate(all="ignore"):
        exact = density(x)
    ax = style.canvas(ax)
    drawn = f"{len(values):,} draws of {fit.step.title}"
    ax.stairs(heights, edges, fill=True, color=SKY, alpha=0.7, label=drawn)
    ax.plot(x, exact, color=INK, linewidth=1.8, label="exact posterior")
    ax.set_ylim(0, 1.25 * heights.max())  # the exact density may be infinite at an edge
    axis = short(name) + f"[{short(groups.index[row])}]" * bool(found.parts[0].by)
    return style.finish(ax, "Draws against the closed form", axis, "density", columns=2)
