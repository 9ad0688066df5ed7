"""A progress bar on standard error: shown on a terminal once work runs long, else silent."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_DELAY = 0.7
_showing = threading.Lock()


@contextlib.contextmanager
def progress(task: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount done so far. Only the outermost bar is drawn."""
    if not (sys.stderr and sys.stderr.isatty() and _showing.acquire(blocking=False)):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns: list[Any] = [TextColumn(task, markup=False), BarColumn(), TimeElapsedColumn()]
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    handle = bar.add_task(task, total=total)
    timer = threading.Timer(_DELAY, bar.start)
    timer.start()
    try:
        yield lambda done: bar.update(handle, completed=done)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
        _showing.release()
