"""One self-contained HTML page for a ladder."""

import base64
import gzip
import hashlib
import io
import json
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_ladder.checks.check import Check, check
from bayes_ladder.errors import LadderError
from bayes_ladder.pictures import plot, style
from bayes_ladder.pictures.choice import by_stair
from bayes_ladder.pictures.spread import spread_names
from bayes_ladder.posterior import fit_page
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder
from bayes_ladder.posterior.printing import figure, printable
from bayes_ladder.progress import progress
from bayes_ladder.stairs.record import BAYES, ML, STAIRS
from bayes_ladder.tables.atomic import replacing

# Every Param has a table; pictures are drawn for this many, and as many spreads.
_PICTURED = 4


def report(ladder: Ladder, path: str | os.PathLike[str]) -> None:
    """Write the verdict, the model, pictures, every group and the checks as one HTML file.

    The page loads nothing else. An earlier file is replaced only once the new one is whole.
    """
    ladder = style.need_ladder(ladder)
    with replacing(path) as temporary, progress("Writing the report"):
        temporary.write_text(_render(ladder), encoding="utf-8")


def _render(ladder: Ladder) -> str:
    top, files = style.highest(ladder), resources.files(__package__)
    css, script, page = (
        files.joinpath(f"report.{kind}").read_text("utf-8") for kind in ("css", "js", "html")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "figure": figure, "printable": printable, "stair": style.stair_label, "digest": _digest,
        "evidence": fit_page.evidence_line, "unused": fit_page.unused_priors,
        "titled": lambda name: STAIRS[name].title, "short": style.short,
    }  # fmt: skip
    grouped = fit_page.grouped(top)
    checks = {stair: _checked(fit) for stair, fit in ladder.items()}
    return environment.from_string(page).render(
        css=css, script=script, ladder=ladder, top=top, verdict=ladder.verdict,
        model=repr(top.spec).splitlines(), pseudo_data=fit_page.pseudo_data(top),
        estimates=_estimates(ladder),
        pictures=[_picture(*item) for item in _pictures(ladder, top, grouped)],
        tables=[_group_table(ladder, top, name) for name in grouped],
        traces=[_picture(*item) for item in _traces(ladder, checks, grouped)],
        checks=checks,
    )  # fmt: skip


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _digest(text: str) -> str:
    """How a Content-Security-Policy names the one script or style that it allows."""
    return _base64(hashlib.sha256(text.encode()).digest())


def _estimates(ladder: Ladder) -> dict[str, Any]:
    tables = by_stair(ladder, Fit.summary)
    names = dict.fromkeys(name for table in reversed(tables.values()) for name in table.index)
    rows = {
        name: [t.loc[name] if name in t.index else None for t in tables.values()] for name in names
    }
    return {"stairs": list(tables), "rows": rows}


Drawing = tuple[str, Callable[[], Figure]]


def _pictures(ladder: Ladder, top: Fit, grouped: list[str]) -> Iterator[Drawing]:
    for name in grouped[:_PICTURED]:
        yield (
            f"Each stair's estimate of {name}. Where the stairs agree, the cheaper one will do.",
            partial(plot.stairs, ladder, name),
        )
        if top.step.pools:
            yield (
                f"How far pooling moves {name}. Groups with less information move more.",
                partial(plot.shrinkage, top, name),
            )
    if grouped:
        yield "Bayes' rule for the smallest group.", partial(plot.group, top, None, grouped[0])
    for name in spread_names(top)[:_PICTURED] if not top.step.maximises_theta else ():
        yield (
            f"The evidence for each value of {name}. The flatter it is, the less its peak says.",
            partial(plot.evidence, ladder, name),
        )


def _traces(
    ladder: Ladder, checks: dict[str, Check | str], grouped: list[str]
) -> Iterator[Drawing]:
    if BAYES.name in ladder:
        fit, checked = ladder[BAYES.name], checks[BAYES.name]
        yield "The chains of stair 5.", partial(plot.trace, fit)
        if grouped and isinstance(checked, Check) and checked.closed_form:
            caption = "Stair 5's draws for the smallest group, against the exact posterior."
            yield caption, partial(plot.draws, fit, None, grouped[0])


def _picture(caption: str, draw: Callable[[], Figure]) -> dict[str, str]:
    """An SVG image, or why there is none."""
    try:
        drawn, image = draw(), io.BytesIO()
    except LadderError as error:
        return {"caption": caption, "image": "", "reason": str(error)}
    # Text is left to the browser, which has fonts for scripts that Matplotlib's lack.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from font|Matplotlib currently does not"
        )
        drawn.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return {"caption": caption, "image": _base64(image.getvalue()), "reason": ""}


def _group_table(ladder: Ladder, top: Fit, name: str) -> dict[str, Any]:
    """Every group, as compressed columns of text which the page shows a screenful at a time."""
    tables = by_stair(ladder, lambda fit: fit.groups(name), name)
    if not tables:
        return {"name": name, "data": ""}
    stair = top.stair if top.stair in tables else list(tables)[-1]
    best = tables[stair]
    with np.errstate(all="ignore"):
        needed = np.log10(np.abs(best["estimate"]) / best["sd"]).to_numpy() + 3
    digits = np.clip(np.nan_to_num(needed, posinf=4), 4, 15).astype(int).tolist()

    def written(values: pd.Series) -> list[str]:
        return [f"{value:.{count}g}" for value, count in zip(values.tolist(), digits)]

    columns = {
        "group": [printable(label) for label in best.index],
        "n": best["n"].astype(str).tolist(),
        **({} if ML.name in tables else {"raw": written(best["raw"])}),
        **{style.stair_label(each): written(table["estimate"]) for each, table in tables.items()},
        "lower": written(best["lower"]),
        "upper": written(best["upper"]),
        "shrinkage": [f"{value:.3f}" for value in best["shrinkage"].tolist()],
    }
    packed = gzip.compress(json.dumps(list(columns.values())).encode(), 6, mtime=0)
    return {"name": name, "stair": stair, "columns": list(columns), "data": _base64(packed)}


def _checked(fit: Fit) -> Check | str:
    """The check, or why it could not be made."""
    try:
        return check(fit)
    except LadderError as error:
        return str(error)
