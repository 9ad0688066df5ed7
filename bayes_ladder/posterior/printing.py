"""Results as text for a terminal and as tables for a notebook. Users' labels stay text in both."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

# A page is a list of blocks: a paragraph, lines to show as they are, or a table.
type Block = str | list[str] | pd.DataFrame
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
