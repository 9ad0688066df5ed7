"""How Numba kernels are compiled: without the interpreter's lock, and cached on disk."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    settings = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **settings)(function)
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return njit(**settings)(function)
