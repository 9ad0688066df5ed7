"""Replace a file all at once, or not at all."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_ladder.errors import LadderError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file, which takes the place of `path` if the block succeeds.

    A link is followed, and an earlier file's permissions are kept. A pipe or device cannot be
    replaced, so it is yielded itself. An OSError becomes a LadderError that names `path`.
    """
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.exists() and not target.is_file():
            yield target
        else:
            with _beside(target.resolve()) as temporary:
                yield temporary
    except OSError as error:
        raise LadderError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Name a file in a folder that exists, is writable and has room."
        ) from error


@contextmanager
def _beside(target: Path) -> Iterator[Path]:
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    if mode is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    # The suffix is kept because writers choose their format by it.
    temporary = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    temporary.touch(0o666 if mode is None else 0o600, exist_ok=False)
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if mode is not None:
            temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
