"""A `Derived` as it is reported: an array of scalars for each level of one grouping."""

from collections.abc import Callable
from dataclasses import dataclass

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Expr, Matrix, is_op, walk
from bayes_ladder.model.frames import By
from bayes_ladder.spec.algebra import Element, NotScalar, scalars
from bayes_ladder.spec.nodes import Derived, Shape, Variable, variables_in


@dataclass(frozen=True)
class Reported:
    """`parts` are the scalars of `expression`, whose variables are in the user's coordinates."""

    name: str
    expression: Expr
    by: By
    shape: Shape
    lengths: tuple[int, ...]
    parts: tuple[Expr, ...]

    @property
    def variables(self) -> list[Variable]:
        return variables_in(self.expression)

    @property
    def elements(self) -> list[Element]:
        """They name its scalars, and have no place in a vector."""
        return [Element(self.name, index, self.by, True) for index in range(len(self.parts))]


def reported(derived: Derived, levels: Callable[[By], int]) -> Reported:
    """It takes the finest grouping of its Params, and the axes of a variable of its shape."""
    try:
        parts = scalars(derived.expression)
    except NotScalar:
        raise SpecError(
            f"Derived {derived.name!r} passes arrays through apply(). Use a function that works "
            "element by element, or compute it from idata."
        ) from None
    used = variables_in(derived.expression)
    by = max((variable.key for variable in used), key=lambda by: (levels(by), len(by)))
    alike = {variable.shape for variable in used if variable.lengths == parts.shape}
    shape = alike.pop() if len(alike) == 1 and _keeps_axes(derived.expression) else parts.shape
    return Reported(derived.name, derived.expression, by, shape, parts.shape, tuple(parts.flat))


def _keeps_axes(expr: Expr) -> bool:
    return not any(is_op(part, "matmul") or isinstance(part, Matrix) for part in walk(expr))
