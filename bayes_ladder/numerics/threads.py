"""Keep BLAS to one thread while many small factorisations run, where its threads only collide."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_users: list[Any] = []


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the last of several users restores what the first found."""
    from threadpoolctl import threadpool_limits

    with _lock:
        _users.append(_users[0] if _users else threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _users.pop()
            if not _users:
                limit.restore_original_limits()
