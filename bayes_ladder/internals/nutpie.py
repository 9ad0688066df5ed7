"""The fields of nutpie's compiled models, its models of Python functions, and its raw trace."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

#: From a seed to a chain's first unconstrained position.
Start = Callable[[int], np.ndarray]


def from_density(
    log_density: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, start: Start
) -> Any:
    """A model for a log density and its gradient, whose only variable is the position, "z"."""
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        size,
        lambda: log_density,
        lambda *_: lambda z: {"z": z.copy()},
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=start,
    )


def started_unlabelled(compiled: Any, start: Start) -> Any:
    """A compiled PyMC model with our starts, and without labels, which nutpie splits at commas."""
    return dataclasses.replace(compiled, initial_point_func=start, dims={}, _coords={})


def data_names(compiled: Any) -> set[str]:
    """The `pm.Data` that a compiled PyMC model reads. Its `with_data` refuses any other."""
    return {variable.name for variable in compiled.shared_var_keys}


def raw_trace(sampler: Any) -> tuple[list[Any], list[Any]]:
    """Wait for a sampler that was started with `return_raw_trace=True` and `blocking=False`.

    The draws and the statistics each have an Arrow batch for each chain.
    """
    return sampler.wait().get_arrow_trace()


def gathered(batches: list[Any], name: str, draws: int) -> np.ndarray:
    """The last `draws` values of a column of a raw trace, by (chain, draw, flattened)."""
    import pyarrow

    chains = []
    for batch in batches:
        column = pyarrow.array(batch.column(name))
        flat = column.flatten() if hasattr(column, "flatten") else column
        chains.append(flat.to_numpy(False).reshape(len(column), -1)[-draws:])
    return np.stack(chains)
