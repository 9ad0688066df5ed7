"""How a command ends: errors and warnings as plain lines, and Ctrl-C at once."""

import contextlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import typer

from bayes_ladder.errors import LadderError, LadderWarning

_INTERRUPTED = 130
_SHOW_CURSOR = b"\r\x1b[2K\x1b[?25h"  # a progress bar hides it


def run(command: Callable[[], int | None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack θ or a label
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(), _on_interrupt(_quit):
        warnings.simplefilter("default", LadderWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            status = command() or 0
            sys.stdout.flush()
        except typer.TyperException as error:
            _say("error", f"{error.format_message().rstrip('.')}. See --help.")
            return error.exit_code
        except LadderError as error:
            _say("error", error)
            return 1
        except MemoryError:
            _say("error", "Out of memory. Ask for fewer draws or stairs, or use a larger machine.")
            return 1
        except OSError as error:
            # Whatever is still buffered would fail again when Python exits.
            with contextlib.suppress(OSError):
                sys.stdout.close()
            if not isinstance(error, BrokenPipeError):
                _say("error", error)
            return 1
    return status


def unwinding() -> contextlib.AbstractContextManager[None]:
    """Around the writing of a file: Ctrl-C raises, so that the temporary file is removed."""
    return _on_interrupt(signal.default_int_handler)


@contextlib.contextmanager
def _on_interrupt(handler: Callable[..., Any]) -> Iterator[None]:
    before = signal.getsignal(signal.SIGINT)
    if before is not signal.SIG_IGN:  # as it is in a script's background job
        signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _quit(*_: Any) -> NoReturn:
    """A KeyboardInterrupt can be lost inside a compiler, or wait for a sampler's threads."""
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(_INTERRUPTED)


def _say(kind: str, message: object) -> None:
    from bayes_ladder.posterior.printing import printable

    # Later lines show the place in a formula. No line may carry a control character.
    lines = (printable(line) for line in f"{kind}: {message}".split("\n"))
    print("\n".join(lines), file=sys.stderr)
