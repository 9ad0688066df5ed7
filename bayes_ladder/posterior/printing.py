"""Results as text for a terminal and as tables for a notebook. Users' labels stay text in both."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import FitError, listed
from bayes_ladder.inference.solution import STAIRS, TITLES, stair_title
from bayes_ladder.spec.nodes import Hyper

if TYPE_CHECKING:
    from bayes_ladder.posterior.fit import Fit
    from bayes_ladder.posterior.ladder import Ladder

# A page is a list of blocks: a paragraph, lines to show as they are, or a table.
type Block = str | list[str] | pd.DataFrame
_SHOWN = 10
_WIDTH = 100


def printable(label: Any) -> str:
    """A label with its control characters spelled out, so that it cannot drive a terminal."""
    text = ":".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def figure(value: Any, scale: float = np.nan) -> str:
    """Four significant digits, or as many more as it takes to show differences of size `scale`."""
    if isinstance(value, str):
        return printable(value)
    if pd.isna(value):
        return "–"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    digits = 4
    if value and np.isfinite(value) and 0 < scale < np.inf:
        digits = int(np.clip(np.log10(abs(value) / scale) + 3, 4, 15))
    return f"{value:.{max(digits, 6) if 1e4 <= abs(value) < 1e6 else digits}g}"


def _cells(frame: pd.DataFrame) -> pd.DataFrame:
    scales = frame["sd"] if "sd" in frame else [np.nan] * len(frame)
    columns = {
        printable(name): [
            figure(v, np.nan if name in ("sd", "shrinkage") else s)
            for v, s in zip(frame[name].tolist(), scales)
        ]
        for name in frame
    }
    return pd.DataFrame(columns, index=[printable(label) for label in frame.index])


def text(blocks: Iterable[Block]) -> str:
    def render(block: Block) -> str:
        if isinstance(block, str):
            return textwrap.fill(printable(block), _WIDTH)
        return (
            "\n".join(map(printable, block))
            if isinstance(block, list)
            else _cells(block).to_string()
        )

    return "\n\n".join(render(block) for block in blocks if len(block))


def markup(blocks: Iterable[Block]) -> str:
    def render(block: Block) -> str:
        if isinstance(block, pd.DataFrame):
            return _cells(block).to_html(border=0, escape=True)
        tag, lines = ("p", [block]) if isinstance(block, str) else ("pre", block)
        return f"<{tag}>{html.escape(chr(10).join(map(printable, lines)))}</{tag}>"

    # The classes tell notebooks that a $ is not mathematics.
    body = "".join(render(block) for block in blocks if len(block))
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _extract(frame: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """At most a few groups, from the smallest to the largest."""
    if len(frame) <= _SHOWN + 2:
        return frame, ""
    order = np.argsort(frame["n"].to_numpy(), kind="stable")
    chosen = order[np.linspace(0, len(frame) - 1, _SHOWN).astype(int)]
    return frame.iloc[
        chosen
    ], f" ({_SHOWN} of {len(frame):,} groups, from the smallest to the largest)"


def _data_line(fit: Fit) -> str:
    groups = [
        f"{len(labels.levels):,} levels of {':'.join(by)}"
        for by, labels in fit.bound.layout.groupings.items()
    ]
    rows = fit.bound.table.count
    return ", ".join([f"{rows:,} row{'s' * (rows != 1)}", *groups])


def unused_priors(fit: Fit) -> str:
    spec = fit.spec
    with_prior = [name for name, variable in spec.variables.items() if variable.prior.family.proper]
    hypers = [name for name in with_prior if isinstance(spec.variables[name], Hyper)]
    if fit.stair == "map":
        held = [name for name in spec.variables if name in spec.held]
        return (
            "Held at their nominal values or priors' medians, so their priors were not used: "
            f"{listed(held, 20)}." * bool(held)
        )
    unused = {"ml": with_prior, "ml2": hypers}.get(fit.stair)
    return (
        f"Priors not used on this stair, beyond their ranges: {listed(unused, 20)}."
        if unused
        else ""
    )


def evidence_line(fit: Fit) -> str:
    if fit.log_likelihood is not None:
        return f"log likelihood {fit.log_likelihood:.2f}"
    if fit.log_evidence is not None:
        return f"log evidence {fit.log_evidence:.2f}"
    found, (chains, draws) = fit.diagnostics, fit.draws_shape
    parts = [f"{chains} × {draws:,} draws"]
    if "r_hat" in found:
        parts += [
            f"R-hat {found['r_hat']:.3f}",
            f"ESS {found['ess_bulk']:,.0f}",
            f"{found['divergences']:.0f} divergent",
        ]
    return ", ".join(parts + ([f"Pareto k {found['pareto_k']:.2f}"] if "pareto_k" in found else []))


def _grouped(fit: Fit) -> list[str]:
    return [param.name for param in fit.spec.params if param.by and param.name in fit.names]


def fit_blocks(fit: Fit) -> list[Block]:
    route = f", {fit.route} route" * (fit.route != "none") + f", by {fit.options.method}" * (
        fit.options.method != "nuts"
    )
    title = stair_title(fit.stair)
    blocks: list[Block] = [
        [f"S{title[1:]}: {fit.status}{route}", f"{_data_line(fit)}; {evidence_line(fit)}"],
        *fit.notes,
    ]
    try:
        blocks += ["Estimates with 90% intervals" * bool(len(fit.summary())), fit.summary()]
        for name in _grouped(fit):
            frame, which = _extract(fit.groups(name))
            blocks += [f"{name}: {fit.target(name).meaning}{which}", frame]
    except FitError as error:
        blocks.append(f"No intervals: {error}")
    return [*blocks, *pseudo_data(fit), repr(fit.spec).splitlines(), unused_priors(fit)]


def pseudo_data(fit: Fit) -> list[str]:
    """A conjugate prior, as the data that it is worth."""
    route: Any = (
        fit.problem.routes.attempt("conjugate")
        if fit.route == "conjugate" and fit.stair != "ml"
        else None
    )
    if route is None:
        return []
    mean, spread, sigma = route.inputs(np.nan_to_num(fit.eta, nan=1.0))[0]
    like = fit.bound.likelihoods[0]
    assert like is not None
    if like.name == "Normal":
        rows = route.pair.amount.sum() / max(route.pair.rows, 1)
        worth, unit = (
            (sigma / spread) ** 2 / (rows or 1.0),
            f"typical rows with a mean of {figure(mean, spread)}",
        )
    elif like.name == "Poisson":
        worth, unit = spread / mean, f"units of exposure at a rate of {mean:#.2g}"
    else:
        worth, unit = spread, f"trials at a rate of {mean:#.2g}"
    amount = (
        "infinitely many" if worth > 1e70 else f"{worth:,.0f}" if worth >= 10 else f"{worth:.2g}"
    )
    return (
        [f"For each group, the prior is worth {amount} {unit}."]
        if abs(mean) > 1e-70 or like.name == "Normal"
        else []
    )


def ladder_blocks(ladder: Ladder) -> list[Block]:
    fits = list(ladder.values())
    top, columns = (
        fits[-1],
        {stair: f"{STAIRS.index(stair) + 1} {TITLES[stair]}" for stair in STAIRS},
    )
    rows = {
        columns[fit.stair]: (fit.status, fit.route, f"{fit.seconds:.2f}", evidence_line(fit))
        for fit in fits
    }
    rows |= {columns[stair]: ("no answer", "", "", "") for stair in ladder.failures}
    overview = [
        f"{name:<14}{status:<12}{route:<12}{seconds + ' s' * bool(seconds):>9}   {line}".rstrip()
        for name, (status, route, seconds, line) in sorted(rows.items())
    ]
    blocks: list[Block] = [
        f"Ladder: {_data_line(top)}",
        ladder.verdict.sentence,
        overview,
        *ladder.verdict.blocks(),
    ]

    def side_by_side(tables: dict[str, pd.DataFrame], index: pd.Index) -> pd.DataFrame:
        def cell(row: pd.Series) -> str:
            if pd.isna(row["estimate"]):
                return "–"
            return figure(row["estimate"], row["sd"]) + (
                f" ± {row['sd']:.2g}" if 0 < row["sd"] < np.inf else ""
            )

        return pd.DataFrame(
            {
                columns[s]: [cell(row) for _, row in t.reindex(index).iterrows()]
                for s, t in tables.items()
            },
            index=index,
        )

    try:
        summaries = {fit.stair: fit.summary() for fit in fits}
        names = pd.Index(
            list(
                dict.fromkeys(
                    name for table in reversed(summaries.values()) for name in table.index
                )
            )
        )
        blocks += [
            "Estimate ± standard deviation" * bool(len(names)),
            side_by_side(summaries, names),
        ]
        for name in _grouped(top):
            frame, which = _extract(top.levels(name))
            table = side_by_side(
                {fit.stair: fit.levels(name) for fit in fits if name in fit.names}, frame.index
            )
            table.insert(0, "n", frame["n"])
            blocks += [f"{name}: {top.target(name).meaning}{which}", table]
    except FitError as error:
        blocks.append(f"No intervals: {error}")
    notes = [f"S{stair_title(fit.stair)[1:]}: {note}" for fit in fits for note in fit.stair_notes]
    notes += [
        f"S{stair_title(stair)[1:]} has no answer: {why}" for stair, why in ladder.failures.items()
    ]
    used = (
        "Stair 1 uses no priors, stair 2 holds the Hypers of the Params' priors fixed, and "
        "stair 3 uses no Hyper's prior."
    )
    return [*blocks, *notes, *top.bound.notes, repr(top.spec).splitlines(), used]
