"""Standard coordinates as part of a settled spec: which columns replace the typed ones."""

from bayes_ladder.expressions.tree import Compound, Expr, node


@node
class Basis(Expr):
    """The typed columns X of some scalars, and the unit triangle T that decorrelates them.

    The model uses the columns X T, so its variables are γ, and those that users named are T γ.
    `members` gives each column's variable and the index within it; `mixing` has the rows of T.
    """

    members: tuple[tuple[str, int], ...]
    columns: tuple[Expr, ...]
    mixing: tuple[tuple[float, ...], ...]

    def __str__(self) -> str:
        return f"basis of {len(self.columns)} columns"


@node
class StandardColumn(Compound):
    """Column `place` of X T: the typed column in `args`, less what earlier columns explain."""

    args: tuple[Expr, ...]
    basis: Basis
    place: int

    def __str__(self) -> str:
        return f"standard({self.args[0]})"
