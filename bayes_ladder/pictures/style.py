"""What the pictures share: colours, axes, and labels that stay text."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bayes_ladder.errors import SpecError
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder
from bayes_ladder.posterior.printing import printable
from bayes_ladder.stairs.record import STAIRS

# Okabe and Ito's palette. Marker shapes and dashes repeat what the colours say.
GREY, ORANGE, SKY, BLUE, RED = "#777777", "#E69F00", "#56B4E9", "#0072B2", "#D55E00"
GREEN, PURPLE, INK, FAINT = "#009E73", "#CC79A7", "#1A1A1A", "#EEEEEE"
COLOURS = (GREY, ORANGE, SKY, BLUE, RED, GREEN, PURPLE, INK)
MARKERS = ("o", "s", "^", "v", "D", "P", "X", "*")
#: Keywords for any text that holds a user's words, in which a $ is not mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
WIDTH = 7.0


class Picture(Figure):
    """A figure that pyplot does not track, so it needs no display and no closing."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def canvas(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is None:
        ax = Picture(figsize=(WIDTH, height), layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise SpecError(f"`ax` must be one Matplotlib Axes, not {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, title: str, x: str = "", y: str = "", columns: int = 0) -> Figure:
    """Add the words, with a legend of that many columns under the title."""
    handles, names = ax.get_legend_handles_labels() if columns else ([], [])
    if handles:
        legend = ax.legend(
            handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False,
            fontsize=9, borderaxespad=0.1, borderpad=0.2, columnspacing=1.2, handletextpad=0.5,
        )  # fmt: skip
        for text in legend.get_texts():
            text.set(**PLAIN)
    lines = -(-len(handles) // max(columns, 1))
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold", pad=8 + 14 * lines, **PLAIN)
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def short(label: Any, most: int = 26) -> str:
    """A long label keeps both ends, since either may be what tells it from its neighbours."""
    text = printable(label)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def stair_label(stair: str) -> str:
    return STAIRS[stair].caption


def stair_style(stair: str) -> dict[str, Any]:
    place = STAIRS[stair].number - 1
    return {"color": COLOURS[place], "marker": MARKERS[place], "label": stair_label(stair)}


def named_rows(ax: Axes, names: list[str]) -> None:
    """Rows at y = 0, 1, … from the top, on alternate bands."""
    ax.set_yticks(range(len(names)), names, fontsize=9, **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for row in range(0, len(names), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=FAINT, alpha=0.6, linewidth=0, zorder=0)


def log_x(ax: Axes, low: float, high: float) -> None:
    """A logarithmic x axis with ordinary numbers on it."""
    ax.set_xscale("log")
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else range(1, 10)
    ax.xaxis.set_major_locator(LogLocator(subs=tuple(steps)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def span(*values: Any, margin: float = 0.05) -> tuple[float, float]:
    """Limits that hold every finite value."""
    every = np.concatenate([np.ravel(np.asarray(part, float)) for part in values])
    known = every[np.isfinite(every)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
    room = margin * (high - low or abs(high) or 1.0)
    return low - room, high + room


def need_fit(fit: Any) -> Fit:
    if not isinstance(fit, Fit):
        raise SpecError(f"This takes a Fit, not {type(fit).__name__}. Use fit() or ladder[stair].")
    return fit


def need_ladder(ladder: Any) -> Ladder:
    """A Fit serves as a ladder of one stair."""
    if isinstance(ladder, Fit):
        return Ladder({ladder.stair: ladder}, {})
    if not isinstance(ladder, Ladder):
        raise SpecError(f"This takes a Ladder, not {type(ladder).__name__}. Use climb().")
    return ladder


def highest(ladder: Ladder) -> Fit:
    """The highest stair that can be trusted, or else the highest."""
    fits = list(ladder.values())
    return ([fit for fit in fits if fit.status != "unreliable"] or fits)[-1]
