"""How PyTensor's operations are named, and how one node is run without compiling its graph."""

from collections.abc import Callable
from typing import Any

import numpy as np


def op_name(op: Any) -> str:
    """The name of an operation's class, which identifies it without an import."""
    return type(op).__name__


def numpy_function(scalar_op: Any, count: int) -> Callable[..., Any] | None:
    """The NumPy or SciPy function that PyTensor names as an operation's, on `count` arguments."""
    path, inputs, _ = getattr(scalar_op, "nfunc_spec", None) or ("", None, None)
    if inputs != count:
        return None
    import scipy.special

    return getattr(scipy.special if "scipy" in path else np, path.rsplit(".")[-1], None)


def performer(node: Any) -> Callable[..., Any]:
    """PyTensor's own Python implementation of an elementwise node, on arrays that broadcast.

    A node with several outputs gives a list.
    """
    import pytensor.tensor as pt

    on_vectors = node.op.make_node(*(pt.vector(dtype=x.dtype) for x in node.inputs))
    node.op.prepare_node(on_vectors, None, None, "py")

    def run(*args: Any) -> Any:
        spread = np.broadcast_arrays(*args)
        flat = [np.array(x, given.dtype).ravel() for x, given in zip(spread, node.inputs)]
        cells: list[list[Any]] = [[np.empty(0, x.dtype)] for x in node.outputs]
        if spread[0].size:
            node.op.perform(on_vectors, flat, cells)
        found = [cell[0].reshape(spread[0].shape)[()] for cell in cells]
        return found if len(found) > 1 else found[0]

    return run


def constant_index(op: Any, inputs: list[Any]) -> tuple[Any, ...]:
    """The integers and slices with which a `Subtensor` node indexes its first input."""
    from pytensor.tensor.subtensor import get_constant_idx

    return tuple(get_constant_idx(op.idx_list, inputs))
