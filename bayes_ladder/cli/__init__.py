"""The command line: a thin layer over the public names."""

from collections.abc import Sequence

from bayes_ladder.cli import process
from bayes_ladder.cli.commands import app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return process.run(lambda: app(arguments, prog_name="bayes-ladder", standalone_mode=False))
