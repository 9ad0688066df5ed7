"""Pictures for choosing: between groups, and between estimators."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_ladder.decisions.ranks import rank
from bayes_ladder.errors import DataError, listed
from bayes_ladder.pictures import style
from bayes_ladder.pictures.style import BLUE, COLOURS, MARKERS, short
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.stairs.record import STAIRS

_LEADERS = 15
_CURVE = ("estimator", "at", "value", "se")


def ranks(fit: Fit, name: str | None = None, *, best: str, ax: Axes | None = None) -> Figure:
    """The leading groups in order of expected rank, with rank intervals and chances of winning."""
    name = style.need_fit(fit).target(name).variable.name
    every = rank(fit, name, best=best)
    shown = every.sort_values(["rank", "p_best"], ascending=[True, False]).head(_LEADERS)
    ax, y = style.canvas(ax, 1.5 + 0.27 * len(shown)), np.arange(len(shown))
    ax.hlines(y, shown["rank_lower"], shown["rank_upper"], color=BLUE, linewidth=1.5)
    for end in ("rank_lower", "rank_upper"):
        ax.plot(shown[end], y, "|", color=BLUE, markersize=8, markeredgewidth=1.5)
    style.named_rows(ax, [short(label) for label in shown.index])
    if shown["rank_upper"].max() > 100:
        style.log_x(ax, 1, shown["rank_upper"].max())
    else:
        ax.locator_params(axis="x", integer=True)
    chances = ax.secondary_yaxis("right")
    chances.set_ticks(y, [f"{p:.0%}" if p >= 0.005 else "<1%" for p in shown["p_best"]], fontsize=9)
    chances.set_ylabel("chance of being the best")
    chances.tick_params(length=0)
    chances.spines["right"].set_visible(False)
    some = f" (top {len(shown)} of {len(every):,})" * (len(shown) < len(every))
    axis = f"90% interval of the rank, where 1 is the {best}est"
    return style.finish(ax, f"Ranks by {short(name)}{some}", axis)


def risk(curves: pd.DataFrame, *, xlabel: str = "true value", ax: Axes | None = None) -> Figure:
    """Each estimator's risk against the truth, in a band of two standard errors.

    `curves` has a row for each point: `estimator`, `at`, `value` and `se`.
    """
    if not isinstance(curves, pd.DataFrame) or not set(_CURVE) <= set(curves) or curves.empty:
        raise DataError(f"`curves` must be a pandas frame with rows and columns {listed(_CURVE)}.")
    ax = style.canvas(ax)
    estimators = curves.groupby("estimator", sort=False, observed=True, dropna=False)
    # A stair keeps its own colour, and other estimators take those that are left.
    spare = [
        at
        for at in range(len(COLOURS))[::-1]
        if at >= len(STAIRS) or list(STAIRS)[at] not in estimators.groups
    ]
    others = 0
    for estimator, points in estimators:
        if estimator in STAIRS:
            look = style.stair_style(estimator)
        else:
            place, others = spare[others % len(spare)], others + 1
            look = {"color": COLOURS[place], "marker": MARKERS[place], "linestyle": "--"}
            look["label"] = f" {short(estimator)}"  # Matplotlib hides a label that starts with _
        at, value, se = points.sort_values("at")[list(_CURVE[1:])].to_numpy(float).T
        ax.fill_between(at, value - 2 * se, value + 2 * se, color=look["color"], alpha=0.18, lw=0)
        ax.plot(at, value, markersize=4.5, markevery=max(1, len(at) // 12), **look)
    ax.set_ylim(bottom=min(0, curves["value"].min()))
    title = "Risk: the loss to expect, give or take two standard errors"
    return style.finish(ax, title, xlabel, "risk", columns=5 if not others else 3)
