"""Whether a model's rows can be reduced to sums within cells, and which sums, from its structure.

A cell is a combination of the labels, and of any columns that the groups' priors use.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from bayes_ladder.expressions.bases import StandardColumn
from bayes_ladder.expressions.tree import Apply, Col, Const, Expr, Is, is_op, product, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.family import Conjugacy
from bayes_ladder.model.bound import scalar_form
from bayes_ladder.model.design.covariates import factors_of
from bayes_ladder.model.needs import needs_of
from bayes_ladder.spec.algebra import DATA, Element, NotScalar, content, expand, is_known, link_of
from bayes_ladder.spec.whole import Observed, Spec


@dataclass(frozen=True)
class Plan:
    """`fixed` are the numeric columns with one value in a cell, and `amount` is the data behind
    each row's standard error, trials or exposure.

    Within a cell, a normal model's residual is linear in the keys of `atoms`. Each maps to its
    part that varies there, and to its factors that do not.
    """

    observed: Observed
    fixed: frozenset[Col]
    amount: Expr | None
    atoms: dict[Expr, tuple[Expr, Expr]]

    @property
    def is_normal(self) -> bool:
        return self.observed.likelihood.family.is_normal

    @property
    def measures(self) -> list[Expr]:
        """What the engine sums."""
        return list(dict.fromkeys(varying for varying, _ in self.atoms.values()))


def may_reduce(spec: Spec) -> bool:
    """What can be told before the terms are settled, which costs queries."""
    item, *others = spec.observed
    family = item.likelihood.family
    parts = list(walk(item.response, *(arg for x in spec.distributions for arg in x.args)))
    if others or family.conjugacy is None or any(isinstance(part, Apply) for part in parts):
        return False
    if spec.indexed or any(isinstance(part, Col) for part in walk(*spec.derived)):
        return False
    mean = item.likelihood.mean
    assert mean is not None
    return family.is_normal or not any(is_op(x, "exp", "invlogit") for x in walk(mean))


def plan_for(spec: Spec) -> Plan | None:
    """None if the model needs every row."""
    (item,), fixed = spec.observed, frozenset(map(Col, needs_of(spec.params).numbers))
    try:
        like = scalar_form(item.likelihood)
    except NotScalar:
        return None
    if like.family.is_normal:
        amounts, columns = _errors(like), _covariates(like, fixed)
        dropped = [alias.column for alias in item.aliases]
        # A group's level needs the factors and the covariates behind each column too.
        factors = [x for column in columns or () for x in factors_of(column)]
        behind = [x for x in walk(*factors) if isinstance(x, Col)]
        linear = (item.response, *(columns or ()), *dropped, *factors, *behind)
        found = [atom for x in linear for atom in _atoms(x, fixed)]
    else:
        amounts, columns, found = _amounts(like), [], [item.response]
    if amounts is None or columns is None or len(amounts) > 1:
        return None
    atoms = {atom: _split(atom, fixed) for atom in found if _varies(atom, fixed)}
    plan = Plan(item, fixed, amounts[0] if amounts else None, atoms)
    # An equivalent row has a made-up amount, which nothing else may depend on.
    shared = any(amount in atoms or not _varies(amount, fixed) for amount in amounts)
    labelled = any(isinstance(part, Is) for part in walk(*plan.measures, *amounts))
    unsummed = not like.family.is_binary and not _varies(item.response, fixed)
    return None if shared or labelled or unsummed else plan


def _errors(like: Distribution) -> tuple[Expr, ...] | None:
    """The data in a sigma that is data times Hypers."""
    keys = list(expand(like.usual["sigma"]))
    return keys[0].data if len(keys) == 1 and not keys[0].rest else None


def _covariates(like: Distribution, fixed: frozenset[Col]) -> list[Expr] | None:
    """The data in a mean that is a sum of covariates times variables."""
    found = []
    for key in expand(like.usual["mu"]):
        varying = [factor for factor in key.data if _varies(factor, fixed)]
        if len(varying) > 1 or any(content(part) & DATA for part in key.rest):
            return None
        found += varying
    return found


def _amounts(like: Distribution) -> tuple[Expr, ...] | None:
    """The data in the trials or the exposure, if the rows of a cell share one rate."""
    assert like.mean is not None
    keys, trials = list(expand(like.mean)), like.trials or Const(1.0)
    if len(keys) != 1 or not all(isinstance(part, Element) for part in keys[0].variables):
        return None
    if like.family.conjugacy is not Conjugacy.GAMMA_POISSON:
        if keys[0].data or not is_known(trials):
            return None
        return (trials,) if content(trials) else ()
    link = link_of(like)
    exposure = link.exposure if link else None
    if exposure is None or keys[0].data == (exposure,):
        return keys[0].data
    factors = exposure.children if is_op(exposure, "mul") else (exposure,)
    data = tuple(filter(content, factors))
    return data if len(data) == len(keys[0].data) else None


def _varies(expr: Expr, fixed: frozenset[Col]) -> bool:
    return any(isinstance(part, Col) and part not in fixed for part in walk(expr))


def _atoms(expr: Expr, fixed: frozenset[Col]) -> Iterator[Expr]:
    """The smallest parts in which `expr` is linear within a cell."""
    varying = [child for child in expr.children if _varies(child, fixed)]
    linear = (
        isinstance(expr, StandardColumn)  # a sum of columns that are all in the model
        or any(is_op(expr, name) for name in ("add", "sub", "neg"))
        or (is_op(expr, "mul") and len(varying) == 1)
        or (is_op(expr, "div") and not _varies(expr.children[1], fixed))
    )
    # A centred column stays whole: its sum has more digits than the column's own.
    if linear and not (is_op(expr, "sub") and not content(expr.children[1])):
        for child in varying:
            yield from _atoms(child, fixed)
    else:
        yield expr


def _split(atom: Expr, fixed: frozenset[Col]) -> tuple[Expr, Expr]:
    factors = atom.children if is_op(atom, "mul") else (atom,)
    return (
        product(factor for factor in factors if _varies(factor, fixed)),
        product(factor for factor in factors if not _varies(factor, fixed)),
    )
