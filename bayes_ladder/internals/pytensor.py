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


def interpreted(inputs: list[Any], outputs: list[Any]) -> Callable[..., list[Any]]:
    """A graph as a function that is neither rewritten nor compiled."""
    import pytensor
    from pytensor.compile.mode import Mode

    mode = Mode(linker="py", optimizer=None)
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


def run_node(node: Any, values: list[Any], retyped: range = range(0)) -> list[Any]:
    """A node's outputs at these inputs. Those in `retyped` may be of another dtype."""
    import pytensor.tensor as pt

    inputs = [
        pt.tensor(dtype=values[i].dtype, shape=x.type.shape) if i in retyped else x
        for i, x in enumerate(node.inputs)
    ]
    inputs = [x if is_constant(x) else x.type() for x in inputs]
    op = type(node.op)(values[0].dtype) if retyped and op_name(node.op) == "MakeVector" else node.op
    free = [i for i, x in enumerate(inputs) if not is_constant(x)]
    function = interpreted([inputs[i] for i in free], op.make_node(*inputs).outputs)
    return function(*(values[i] for i in free))


def is_constant(variable: Any) -> bool:
    from pytensor.graph.basic import Constant

    return isinstance(variable, Constant)


def ancestors(outputs: list[Any], blockers: list[Any] | None = None) -> set[Any]:
    """The variables that `outputs` are made from, themselves included, not looking past any of
    `blockers`."""
    from pytensor.graph.traversal import ancestors as walk_up

    return set(walk_up(outputs, blockers))
