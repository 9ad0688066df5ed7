"""Results as text, JSON and CSV. pandas is imported late, so that asking for help stays quick."""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayes_ladder as bl
from bayes_ladder.cli.process import unwinding
from bayes_ladder.errors import FitError, warn

if TYPE_CHECKING:
    import pandas as pd

    from bayes_ladder.posterior.fit import Fit
    from bayes_ladder.posterior.ladder import Ladder
    from bayes_ladder.spec.nodes import Param

_KEYS = ["parameter", "by", "label", "stair"]


def deliver(
    ladder: Ladder,
    prob: float,
    as_json: bool,
    out: Path | None,
    report: Path | None,
    save: Path | None,
) -> None:
    from bayes_ladder.tables.export import write_csv

    groups = _groups(ladder, prob) if out or as_json else None
    text = _json(_ladder_record(ladder, groups, prob)) if as_json else repr(ladder)
    # The files come first, since a reader such as `head` may close the pipe.
    try:
        with unwinding():
            if out:
                write_csv(groups, out)
            if save:
                bl.save(ladder, save)
            if report:
                bl.report(ladder, report)
    finally:
        print(text)


def deliver_rows(rows: pd.DataFrame, as_json: bool, out: Path | None) -> None:
    from bayes_ladder.tables.export import write_csv

    if out:
        with unwinding():
            write_csv(rows, out)
    if as_json:
        print(_json(rows.reset_index(drop=rows.index.name is None).to_dict("records")))
    elif not out:
        write_csv(rows, sys.stdout)


def _groups(ladder: Ladder, prob: float) -> pd.DataFrame:
    """A row for each stair, Param and group."""
    import pandas as pd

    frames = []
    for stair, fit in ladder.items():
        for param in (p for p in fit.spec.params if p.name in fit.names):
            try:
                frame = fit.groups(param.name, prob).reset_index(drop=True)
            except FitError as error:
                warn(f"{param.name!r} is left out on stair {stair!r}. {error}")
                continue
            keys = {"by": ":".join(param.by), "stair": stair, **_row_names(fit, param)}
            frames.append(pd.DataFrame(keys, columns=_KEYS).join(frame))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_KEYS)


def _row_names(fit: Fit, param: Param) -> dict[str, list[Any]]:
    """The rows of `groups()` run over a Param's elements within each group."""
    layout = fit.bound.layout
    elements = [layout.name(part) for part in layout.elements(param)]
    labels = layout.axes(param.name)[layout.names[param.by]].tolist() if param.by else [""]
    return {
        "parameter": elements * len(labels),
        "label": [label for label in labels for _ in elements],
    }


def _ladder_record(ladder: Ladder, groups: pd.DataFrame, prob: float) -> dict[str, Any]:
    top = list(ladder.values())[-1]
    return {
        "enough": ladder.enough,
        "verdict": ladder.verdict.sentence,
        "rows": top.bound.table.count,
        "seed": str(top.options.seed),  # as text: many readers of JSON would round it
        "prob": prob,
        "model": repr(top.spec).splitlines(),
        "stairs": {stair: _fit_record(fit, prob) for stair, fit in ladder.items()},
        "failures": ladder.failures,
        "groups": groups.to_dict("records"),
    }


def _fit_record(fit: Fit, prob: float) -> dict[str, Any]:
    names = ("status", "route", "seconds", "log_likelihood", "log_evidence", "diagnostics", "notes")
    record = {name: getattr(fit, name) for name in names}
    try:
        return record | {"summary": fit.summary(prob).to_dict("index")}
    except FitError as error:
        return record | {"summary": None, "notes": (*fit.notes, f"No intervals: {error}")}


def _json(record: Any) -> str:
    return json.dumps(_strict(record), allow_nan=False, default=str)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null, "Infinity" and "-Infinity"."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
