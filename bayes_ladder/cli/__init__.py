"""The command line: a thin layer over the public names."""

import atexit
import gc
from collections.abc import Sequence

from bayes_ladder.cli import process
from bayes_ladder.cli.commands import app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        # The process is ours. Searching imported modules for cycles, as they load and again at
        # exit, would be a quarter of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    return process.run(lambda: app(arguments, prog_name="bayes-ladder", standalone_mode=False))
