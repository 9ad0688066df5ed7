"""The numerical libraries, each imported on first use, so that declaring a model loads none."""

import importlib
from typing import Any


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(importlib.import_module(self._module), name)
        setattr(self, name, found)
        return found


np: Any = _Deferred("numpy")
special: Any = _Deferred("scipy.special")
stats: Any = _Deferred("scipy.stats")
elementwise: Any = _Deferred("scipy.optimize.elementwise")
pt: Any = _Deferred("pytensor.tensor")
pm: Any = _Deferred("pymc")
