"""Bayes' rule for one group, with everything else held at its estimate."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_ladder.density.row_densities import density_of
from bayes_ladder.density.slots import slotted
from bayes_ladder.errors import FitError, SpecError
from bayes_ladder.expressions.tree import Expr, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Values
from bayes_ladder.pictures import style
from bayes_ladder.pictures.choice import labelled, representative
from bayes_ladder.pictures.style import BLUE, GREY, INK, ORANGE, short
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.quantities import Target
from bayes_ladder.spec.algebra import Element

# Steps from the estimate, in standard deviations: fine near it, and reaching far.
_STEPS = np.sinh(np.linspace(-5.5, 5.5, 441))
_CURVES: dict[str, dict[str, Any]] = {
    "prior": {"color": ORANGE, "linestyle": "--"},
    "likelihood": {"color": GREY, "linestyle": ":"},
    "posterior": {"color": BLUE, "linestyle": "-"},
}


def group(
    fit: Fit, label: Any = None, name: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """The prior, likelihood and posterior of one group, by default the smallest.

    The curves hold everything else at its estimate. The bar is the interval of `fit.groups()`,
    which does not. Of a Param with a `shape`, the group's first element is shown.
    """
    found, groups = style.need_fit(fit).target(name), fit.groups(name)
    row = int(representative(groups, 1)[0] if label is None else labelled(fit, name, [label])[0])
    own, title = groups.iloc[row], short(groups.index[row])
    with np.errstate(all="ignore"):
        x, heights = _curves(fit, found, row, own["upper"] - own["lower"])
    if not heights:
        raise FitError(f"{title} has no finite estimate on this stair. Use a higher one.")
    ax = style.canvas(ax)
    seen = [own["lower"], own["upper"]]
    reach = 3 * np.nan_to_num(own["upper"] - own["lower"], nan=np.inf, posinf=np.inf)
    for curve, height in heights.items():
        visible = x[height > 0.02]
        if len(visible) == 1:  # complete pooling leaves a spike
            ax.vlines(visible, 0, 1, linewidth=2, label=curve, **_CURVES[curve])
        else:
            ax.plot(x, height, linewidth=2, label=curve, **_CURVES[curve])
        seen += list(np.clip(visible, own["lower"] - reach, own["upper"] + reach))
        seen += [x[height.argmax()]] * int(max(height[0], height[-1]) < 0.5)
    if "posterior" in heights and (heights["posterior"] > 0.02).sum() > 1:
        ax.fill_between(x, heights["posterior"], color=BLUE, alpha=0.15, linewidth=0)
    limits = style.span(seen)
    ends = np.clip([own["lower"], own["upper"]], *limits)
    ax.plot(ends, [-0.06, -0.06], color=INK, linewidth=2)
    ax.plot(own["estimate"], -0.06, "o-", color=INK, label="estimate, 90% interval")
    ax.set(xlim=limits, ylim=(-0.12, 1.05), yticks=[0, 0.5, 1])
    title = f"{title} (n = {own['n']:,.0f}) on {fit.step.title}"
    axis = f"{short(found.variable.name)}; the curves hold all else at its estimate"
    return style.finish(ax, title, axis, "height, relative to the peak", columns=4)


def _curves(
    fit: Fit, found: Target, row: int, width: float
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The group's level as its own Param moves, and each curve's height there."""
    bound, (place, which) = fit.bound, divmod(row, len(found.parts))
    part, quantity = found.parts[which], found.quantities[which]
    if part.name in bound.layout.derived:
        raise SpecError(f"{part.name!r} is Derived, so it has no prior to draw. Choose a Param.")
    position, vector = bound.layout.positions(part)[place], fit.vector.copy()
    centre, here = vector[position], quantity.frame.take(np.array([place]))

    def along(grid: np.ndarray, frame: Frame, measure: Any) -> np.ndarray:
        results = np.empty(len(grid))
        for at, vector[position] in enumerate(grid):
            results[at] = measure(Values(bound, vector[None], frame))
        return results

    def level(grid: np.ndarray) -> np.ndarray:
        return along(grid, here, lambda values: values.full(quantity.expr)[0, 0])

    def log_density(used: Distribution, value: Expr, frame: Frame) -> np.ndarray:
        named = [codes == place for codes in frame.codes_of(part.by).values()]
        rows = frame.take(np.flatnonzero(np.any(named, axis=0))) if part.by else frame
        form, exprs = slotted(used, [value, None], set())

        def total(values: Values) -> float:
            terms = density_of(form).evaluate(0, [values.full(expr)[0] for expr in exprs])[0]
            return rows.sums((), 1, terms)[0]

        return along(grid, rows, total) if rows.size else np.zeros(len(grid))

    if not abs(centre) < 1e70 or not np.isfinite(fit.at_point(quantity)[place]):
        return np.empty(0), {}
    nudge = 1e-6 * (abs(centre) if abs(centre) > 1e-70 else 1.0)
    unit = abs(width / 3.3 * nudge / np.diff(level(centre + np.array([0, nudge])))[0])
    grid = centre + _STEPS * (unit if 0 < unit < np.inf else 1e6 * nudge)
    lower, upper = bound.spec.supports[part.name]
    grid = grid[(grid > lower) & (grid < upper)]
    x = level(grid)
    if None in bound.likelihoods or part not in bound.chained_priors:
        raise SpecError(
            "This model cannot be taken apart group by group. Use plot.stairs or plot.shrinkage."
        )
    logs = {"prior": -np.log(np.abs(np.gradient(x, grid))), "likelihood": np.zeros(len(grid))}
    for item, like, frame in zip(bound.spec.observed, bound.likelihoods, bound.frames):
        if like is not None and _uses(like, part):
            logs["likelihood"] += log_density(like, item.response, frame)
    for other, prior in bound.chained_priors.items() if fit.step.pools else ():
        if other == part or _uses(prior, part):
            # A region learns from the priors of its sites, as a site does from its rows.
            curve = "prior" if other.by == part.by else "likelihood"
            logs[curve] += log_density(prior, other, bound.level_frame(other.by))
    logs["posterior"] = logs["prior"] + logs["likelihood"]
    usable = np.isfinite(x) & np.isfinite(logs["posterior"])
    shown = ["likelihood"] if not fit.step.pools else list(logs)
    return x[usable], {
        curve: np.exp(logs[curve][usable] - logs[curve][usable].max())
        for curve in shown
        if usable.any()
    }


def _uses(used: Distribution, part: Element) -> bool:
    return any(isinstance(x, Element) and x.plain == part for x in walk(*used.args))
