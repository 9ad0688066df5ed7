"""From the parameters that PyMC's random operations hold to those that its users write."""

from collections.abc import Callable
from typing import Any

from bayes_ladder.expressions.tree import Const, Expr, exp, is_op, log, number
from bayes_ladder.families.distributions import CONSTRUCTORS, Distribution, distribution
from bayes_ladder.families.family import FAMILIES
from bayes_ladder.families.libraries import np, pm

#: Makes a distribution from an operation's parameters, in the operation's order.
Reading = Callable[..., Distribution]


def reciprocal(x: Expr) -> Expr:
    if is_op(x, "div") and number(x.children[0]) == 1:
        return x.children[1]
    return Const(1 / value) if (value := number(x)) else 1 / x


def _beta(alpha: Expr, beta: Expr) -> dict[str, Expr]:
    if is_op(alpha, "mul") and len(alpha.children) == 2:
        for mu, nu in (alpha.children, alpha.children[::-1]):
            if beta in ((1 - mu) * nu, nu * (1 - mu)):
                return {"mu": mu, "nu": nu}
    return {"alpha": alpha, "beta": beta}


def _negative_binomial(n: Expr, p: Expr) -> dict[str, Expr]:
    """PyMC turns a mean into p = invlogit(log(n) − log(mean))."""
    if is_op(p, "invlogit") and is_op(p.children[0], "sub"):
        first, second = p.children[0].children
        size, logged = number(n), number(first)
        if first == log(n) or (size and logged is not None and np.isclose(np.log(size), logged)):
            return {"mu": second.children[0] if is_op(second, "log") else exp(second), "alpha": n}
    return {"p": p, "n": n}


# Every other operation holds its family's usual parameters, in their order.
_WRITTEN: dict[str, Callable[..., dict[str, Expr]]] = {
    "AsymmetricLaplace": lambda b, kappa, mu: {"kappa": kappa, "mu": mu, "b": b},
    "Beta": _beta,
    "BetaBinomial": lambda n, alpha, beta: {"alpha": alpha, "beta": beta, "n": n},
    "Exponential": lambda scale: {"lam": reciprocal(scale)},
    "Gamma": lambda alpha, scale: {"alpha": alpha, "beta": reciprocal(scale)},
    "HalfNormal": lambda _, sigma: {"sigma": sigma},
    "NegativeBinomial": _negative_binomial,
    "Rice": lambda b, sigma: {"nu": b * sigma, "sigma": sigma},
    "SkewNormal": lambda mu, sigma, alpha: {"alpha": alpha, "mu": mu, "sigma": sigma},
    "Triangular": lambda lower, c, upper: {"lower": lower, "upper": upper, "c": c},
    "Wald": lambda mu, lam, _: {"mu": mu, "lam": lam},
}


def _family_of(op: Any) -> str | None:
    if getattr(op, "ndim_supp", 1) or any(getattr(op, "ndims_params", None) or ()):
        return None
    for name in CONSTRUCTORS:
        theirs = getattr(pm, name, None)
        if type(op).__name__ == name or (isinstance(theirs, type) and isinstance(op, theirs)):
            return name
    return None


def _written(name: str, args: tuple[Expr, ...]) -> dict[str, Expr]:
    return _WRITTEN[name](*args) if name in _WRITTEN else dict(zip(FAMILIES[name].names, args))


def reading_of(rv: Any) -> tuple[Reading, list[Any]] | None:
    """How to read a PyMC variable, and the graphs of its parameters; None if no family fits."""
    op = rv.owner.op
    if isinstance(op, pm.Mixture):
        return _zero_inflated(*op.dist_params(rv.owner))
    if (name := _family_of(op)) is None:
        return None
    return lambda *args: distribution(name, **_written(name, args)), [*op.dist_params(rv.owner)]


def _zero_inflated(weights: Any, *parts: Any) -> tuple[Reading, list[Any]] | None:
    if len(parts) != 2 or not isinstance(parts[0].owner.op, pm.DiracDelta):
        return None
    counts = parts[1].owner
    name = _family_of(counts.op)
    if name is None or f"ZeroInflated{name}" not in FAMILIES:
        return None

    def read(psi: Expr, *args: Expr) -> Distribution:
        return distribution(f"ZeroInflated{name}", psi=psi, **_written(name, args))

    return read, [weights[..., 1], *counts.op.dist_params(counts)]
