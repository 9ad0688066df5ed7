"""Errors and warnings. Every message names the cause and a way forward."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path


class LadderError(Exception):
    """Base of every error that this package raises on purpose."""


class SpecError(LadderError, ValueError):
    """The model, or a request about it, does not make sense."""


class DataError(LadderError, ValueError):
    """The table does not suit the model."""


class FitError(LadderError, RuntimeError):
    """The stair has no answer for this model and table."""


class LadderWarning(UserWarning):
    """Rows were left out, or a result should not be trusted."""


def warn(message: str) -> None:
    """Warn from the first line of the stack that is the user's."""
    warnings.warn(message, LadderWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def nearest(name: object, choices: Iterable[object]) -> str:
    """List the choices for a message, those most like `name` first."""
    wanted = str(name).casefold()

    def likeness(choice: object) -> float:
        return difflib.SequenceMatcher(None, wanted, str(choice).casefold()).ratio()

    return listed(sorted(choices, key=likeness, reverse=True)) or "none"
