"""What a printed ladder shows."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from bayes_ladder.errors import FitError
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.fit_page import data_line, evidence_line, extract, grouped
from bayes_ladder.posterior.printing import Block, figure
from bayes_ladder.posterior.verdict import Verdict
from bayes_ladder.stairs.record import STAIRS

_PRIORS_USED = (
    "Stair 1 uses no priors, stair 2 holds the Hypers of the Params' priors fixed, and "
    "stair 3 uses no Hyper's prior."
)


def ladder_blocks(
    by_stair: Mapping[str, Fit], failures: Mapping[str, str], verdict: Verdict
) -> list[Block]:
    fits = list(by_stair.values())
    top = fits[-1]
    blocks: list[Block] = [f"Ladder: {data_line(top)}", verdict.sentence, _overview(fits, failures)]
    blocks += verdict.blocks()
    try:
        for block in _estimates(fits):
            blocks.append(block)
    except FitError as error:
        blocks.append(f"No intervals: {error}")
    notes = [f"{fit.step.heading}: {note}" for fit in fits for note in fit.stair_notes]
    notes += [f"{STAIRS[name].heading} has no answer: {why}" for name, why in failures.items()]
    return [*blocks, *notes, *top.bound.notes, repr(top.spec).splitlines(), _PRIORS_USED]


def _overview(fits: list[Fit], failures: Mapping[str, str]) -> list[str]:
    rows = {
        fit.step.caption: (fit.status, fit.route, f"{fit.seconds:.2f} s", evidence_line(fit))
        for fit in fits
    }
    rows |= {STAIRS[name].caption: ("no answer", "", "", "") for name in failures}
    return [
        f"{name:<14}{status:<12}{route:<12}{seconds:>9}   {line}".rstrip()
        for name, (status, route, seconds, line) in sorted(rows.items())
    ]


def _estimates(fits: list[Fit]) -> Iterator[Block]:
    top, summaries = fits[-1], {fit.step.caption: fit.summary() for fit in fits}
    names = dict.fromkeys(name for table in reversed(summaries.values()) for name in table.index)
    yield "Estimate ± standard deviation" * bool(names)
    yield _side_by_side(summaries, pd.Index(list(names)))
    for name in grouped(top):
        frame, which = extract(top.levels(name))
        levels = {fit.step.caption: fit.levels(name) for fit in fits if name in fit.names}
        table = _side_by_side(levels, frame.index)
        table.insert(0, "n", frame["n"])
        yield f"{name}: {top.target(name).meaning}{which}"
        yield table


def _side_by_side(tables: dict[str, pd.DataFrame], index: pd.Index) -> pd.DataFrame:
    columns = {
        caption: [_cell(row) for _, row in table.reindex(index).iterrows()]
        for caption, table in tables.items()
    }
    return pd.DataFrame(columns, index=index)


def _cell(row: pd.Series) -> str:
    if pd.isna(row["estimate"]):
        return "–"
    spread = f" ± {row['sd']:.2g}" if 0 < row["sd"] < np.inf else ""
    return figure(row["estimate"], row["sd"]) + spread
