"""How the stairs treat each group: their estimates side by side, and shrinkage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_ladder.pictures import style
from bayes_ladder.pictures.choice import by_stair, labelled, representative
from bayes_ladder.pictures.style import BLUE, GREY, INK, PLAIN, short
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder

_ROWS, _ARROWS, _NAMED = 10, 300, 20


def stairs(
    ladder: Ladder,
    name: str | None = None,
    *,
    labels: Sequence[Any] | None = None,
    prob: float = 0.9,
    truth: pd.Series | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each stair's estimate and interval, for `labels` or for ten groups of all sizes.

    `truth` marks known values, by label, as in a simulation.
    """
    ladder = style.need_ladder(ladder)
    top = style.highest(ladder)
    name, every = top.target(name).variable.name, top.groups(name, prob)
    rows = representative(every, _ROWS) if labels is None else labelled(top, name, labels)
    shown = every.iloc[rows]
    tables = by_stair(ladder, lambda fit: fit.groups(name, prob).iloc[rows], name)
    ax = style.canvas(ax, 1.4 + len(rows) * (0.15 + 0.08 * len(tables)))
    known = [] if truth is None else pd.Series(truth).reindex(shown.index)
    limits = style.span(known, *(t[["estimate", "lower", "upper"]] for t in tables.values()))
    places = np.arange(len(rows))
    for step, (stair, table) in enumerate(tables.items()):
        y, look = places + 0.16 * (step - (len(tables) - 1) / 2), style.stair_style(stair)
        lower, estimate, upper = (
            table[key].clip(*limits) for key in ("lower", "estimate", "upper")
        )
        look["label"] += " (unreliable)" * (ladder[stair].status == "unreliable")
        ax.hlines(y, lower, upper, color=look["color"], linewidth=1.5)
        ax.plot(estimate, y, linestyle="none", markersize=4.5, clip_on=False, **look)
    if truth is not None:
        ax.vlines(known, places - 0.45, places + 0.45, color=INK, linewidth=1.2, zorder=1)
        ax.plot([], [], "|", color=INK, markersize=10, label="truth")
    ax.set_xlim(limits)
    sized = every["n"].nunique() > 1
    style.named_rows(
        ax, [short(label, 20) + f"\nn = {n:,}" * sized for label, n in zip(shown.index, shown["n"])]
    )
    some = f" ({len(rows)} of {len(every):,} groups)" * (len(rows) < len(every))
    axis = f"{short(name)}, with {100 * prob:g}% intervals"
    doubts = any(fit.status == "unreliable" for fit in ladder.values())
    return style.finish(ax, f"The stairs side by side{some}", axis, columns=3 if doubts else 6)


def shrinkage(fit: Fit, name: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Each group's move from its raw estimate to the pooled one, against its size.

    Groups that are all of about one size are shown as two columns joined by lines.
    """
    name = style.need_fit(fit).target(name).variable.name
    groups, ax = fit.groups(name), style.canvas(ax)
    groups = groups.replace([-np.inf, np.inf], np.nan)
    absent = int(groups["raw"].isna().sum())
    note = f"; {absent:,} with no finite raw estimate" * bool(absent)
    title = f"Shrinkage on {fit.step.title}"
    count = f"{len(groups):,} groups{note}"
    if groups["n"].max() <= 1.5 * groups["n"].min():
        _two_columns(ax, groups)
        return style.finish(ax, title, count, short(name))
    _against_size(ax, groups)
    return style.finish(ax, title, f"rows or trials in the group ({count})", short(name), columns=2)


def _against_size(ax: Axes, groups: pd.DataFrame) -> None:
    sizes = groups["n"].to_numpy(float)
    # Groups of one size fan out a little, so that they do not hide one another.
    ties = groups.groupby(sizes)["n"]
    fan = (ties.cumcount().to_numpy() + 0.5) / ties.transform("size").to_numpy() - 0.5
    x = sizes + fan * np.where(sizes > 0, 0.6, 0.3)
    many = len(groups) > _ARROWS
    look: dict[str, Any] = {"linestyle": "none", "marker": "o", "rasterized": many}
    raw: dict[str, Any] = {"color": GREY, "markerfacecolor": "white", "markersize": 4.5}
    pooled: dict[str, Any] = {"color": BLUE, "markersize": 4.5}
    for column, own, label in (("raw", raw, "raw"), ("estimate", pooled, "pooled")):
        dust = {"color": own["color"], "markersize": 1.8, "markeredgewidth": 0, "alpha": 0.45}
        ax.plot(x, groups[column], **look, **(dust if many else own), zorder=3)
        ax.plot(
            [],
            [],
            **look,
            **(own | {"markerfacecolor": own["color"]} if many else own),
            label=label,
        )
    if not many:
        ax.vlines(x, groups["raw"], groups["estimate"], color=GREY, linewidth=0.8, alpha=0.6)
    if sizes.min() == 0:
        ax.set_xscale("symlog", linthresh=1)
        ax.xaxis.set_major_formatter("{x:,g}")
    elif sizes.max() > 10 * sizes.min():
        style.log_x(ax, sizes.min(), sizes.max())
    else:
        ax.locator_params(axis="x", integer=True)


def _two_columns(ax: Axes, groups: pd.DataFrame) -> None:
    ordered = groups.sort_values(["raw", "estimate"])
    # Evenly spaced ranks keep both extremes and the shape of the crowd.
    shown = ordered.iloc[np.unique(np.linspace(0, len(ordered) - 1, _ARROWS).astype(int))]
    ends, many = shown[["raw", "estimate"]].to_numpy().T, len(shown) > 60
    size = 2 if many else 5
    ax.plot([0, 1], ends, color=GREY, linewidth=0.8, alpha=0.25 if many else 0.7)
    ax.plot(
        np.zeros(len(shown)), ends[0], "o", color=GREY, markerfacecolor="white", markersize=size
    )
    ax.plot(np.ones(len(shown)), ends[1], "o", color=BLUE, markersize=size)
    some = f"\n({len(shown)} shown)" * (len(shown) < len(groups))
    ax.set_xticks([0, 1], [f"raw{some}", "pooled"])
    ax.set_xlim(-0.5 if len(groups) <= _NAMED else -0.1, 1.1)
    if len(groups) > _NAMED:
        return
    # Labels that would overlap share a line.
    low, high = style.span(ends)
    lines: list[tuple[float, list[Any]]] = []
    for label, raw in shown["raw"].dropna().items():
        if lines and raw - lines[-1][0] < 0.04 * (high - low):
            lines[-1][1].append(label)
        else:
            lines.append((raw, [label]))
    for raw, near in lines:
        text = ", ".join(short(label, 20) for label in near)
        text = text if len(text) <= 22 else f"{short(near[0], 18)} +{len(near) - 1}"
        ax.text(-0.03, raw, text, ha="right", va="center", fontsize=9, **PLAIN)
