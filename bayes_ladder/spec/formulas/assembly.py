"""Turn an lme4 formula and a family into an ordinary spec."""

from collections.abc import Iterator
from dataclasses import replace

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.expressions.tree import Col, Expr, Term, col, is_op, total, walk
from bayes_ladder.families.distributions import Distribution, default, distribution
from bayes_ladder.families.family import FAMILIES, Family, Role
from bayes_ladder.spec.formulas.functions import CODINGS
from bayes_ladder.spec.formulas.parser import Bar, Parsed, Terms, parse
from bayes_ladder.spec.nodes import Hyper, Param
from bayes_ladder.spec.templates import Nominal, Priors, customised
from bayes_ladder.spec.whole import Observed, Spec

# A covariate takes none of these names, whatever the family.
_RESERVED = ("Intercept", "sigma", "alpha", "nu")


def formula(
    text: str,
    family: str = "normal",
    trials: str | None = None,
    se: str | None = None,
    exposure: str | None = None,
    offset: str | None = None,
    reml: bool = False,
    *,
    priors: Priors = None,
    nominal: Nominal = None,
) -> Spec:
    """A regression with group effects, such as `y ~ x + (x | g)`.

    `se` gives known standard errors in place of `sigma`. `offset` is on the link's scale, and
    `exposure` multiplies the mean. `reml` declares the coefficients as flat Params.
    """
    parsed = parse(text)
    named = _family_called(str(family).lower())
    if trials is not None and parsed.trials is not None:
        raise SpecError("The formula already gives the trials. Leave out `trials=`.")
    options = {
        "trials": parsed.trials if trials is None else col(trials),
        "se": None if se is None else col(se),
        "exposure": None if exposure is None else col(exposure),
    }
    columns = {option: column for option, column in options.items() if column is not None}
    for option in columns:
        _check_option(named, option)
    chosen = named.for_columns(columns)
    coefficients = _coefficients(parsed.fixed, reml, {*_RESERVED, *chosen.own_priors})
    parts = [*coefficients, *_group_effects(parsed.bars), *parsed.offsets]
    predictor = total(parts + ([] if offset is None else [col(offset)]))
    _check_response(parsed, chosen)
    likelihood = _likelihood(chosen, predictor, columns)
    return customised(Spec(Observed(parsed.response, likelihood)), priors, nominal)


def _formula_families() -> dict[str, Family]:
    return {family.formula_names[0]: family for family in FAMILIES.values() if family.formula_names}


def _family_called(word: str) -> Family:
    families = _formula_families()
    for family in families.values():
        if word in map(str.lower, family.formula_names):
            return family
    raise SpecError(f"There is no family {word!r}. Choose from {listed(families, len(families))}.")


def _check_option(family: Family, option: str) -> None:
    if option not in family.formula_columns:
        suited = [word for word, x in _formula_families().items() if option in x.formula_columns]
        raise SpecError(
            f"`{option}` goes with family {listed(suited)}, not {family.formula_names[0]!r}."
        )


def _check_response(parsed: Parsed, family: Family) -> None:
    if is_op(parsed.response, *CODINGS) and not family.is_binary:
        raise SpecError('The response is a category, which needs family="bernoulli".')
    if not any(isinstance(part, Col) for part in walk(parsed.response)):
        raise SpecError("The left of ~ must use a column of the table.")
    if any(expr == parsed.response for term in parsed.fixed.terms for _, expr in term):
        raise SpecError(f"{parsed.response} is on both sides of ~. Take it off the right.")


def _named(terms: Terms, block: str) -> Iterator[tuple[str, Term | None]]:
    """Each term's name and columns, main effects first; the intercept has no columns."""
    intercept = terms.intercept is not False
    if intercept:
        yield "1", None
    for factors in sorted(terms.terms, key=len):
        names, exprs = zip(*factors)
        yield ":".join(names), Term(exprs, block, intercept)


def _coefficients(terms: Terms, reml: bool, reserved: set[str]) -> Iterator[Expr]:
    for name, term in _named(terms, ""):
        role = Role.LOCATION if term is None else Role.COEFFICIENT
        name = "Intercept" if term is None else name
        # A covariate must not take the name of a parameter of the family.
        name += "_" * (term is not None and name in reserved)
        variable = Param(name, distribution("Flat")) if reml else Hyper(name, default(role))
        yield variable if term is None else term @ variable


def _distinct(bars: list[Bar]) -> list[Bar]:
    """A group term that is written twice counts once, as any other term does."""
    first: dict[tuple[object, ...], Bar] = {}
    for bar in bars:
        terms = frozenset(map(frozenset, bar.effects.terms))
        key = (frozenset(bar.by), terms, bar.effects.intercept is False, bar.correlated)
        first.setdefault(key, bar)
    return list(first.values())


def _group_effects(bars: list[Bar]) -> Iterator[Expr]:
    bars = _distinct(bars)
    seen: dict[tuple[frozenset[str], frozenset[Expr]], bool] = {}
    named = [list(_named(bar.effects, f"bar {place}")) for place, bar in enumerate(bars)]
    for place, (bar, terms) in enumerate(zip(bars, named)):
        group = ":".join(bar.by)
        rivals = sorted(
            (other for other in range(len(bars)) if bars[other].by == bar.by),
            key=lambda other: not (bars[other].correlated and len(named[other]) > 1),
        )
        suffix = f"_{rivals.index(place) + 1}" if rivals[0] != place else ""
        # A lone slope keeps its correlation until the table shows whether it is a category.
        joint = bar.correlated and terms[-1][1] is not None
        correlation = Hyper(f"{group}_corr{suffix}", default(Role.CORRELATION))
        for name, term in terms:
            key = (frozenset(bar.by), frozenset(() if term is None else term.args))
            if key in seen and (joint or seen[key]):
                raise SpecError(
                    f"The effect {name}|{group} is in the formula twice. "
                    f"To leave the intercept out of a term, write (0 + x | {group})."
                )
            if key in seen:  # two independent copies of an effect add up to one
                continue
            seen[key] = joint
            spread = Hyper(f"{name}|{group}_sigma", default(Role.SPREAD))
            prior = distribution("Normal", mu=0, sigma=spread)
            effect = Param(f"{name}|{group}", prior, bar.by, None, correlation if joint else None)
            yield effect if term is None else term @ effect


def _likelihood(family: Family, predictor: Expr, columns: dict[str, Expr]) -> Distribution:
    """The mean through its first declared link, and a Hyper for each parameter not in a column."""
    link = family.links()[0]
    mean = link.parameter(predictor)
    if "exposure" in columns:
        mean = columns["exposure"] * mean
    others: dict[str, Expr] = {name: Hyper(name, x) for name, x in family.own_priors.items()}
    for option, parameter in (("se", family.scale), ("trials", family.trials)):
        if parameter and option in columns:
            others[parameter] = columns[option]
    made = distribution(family.name, **family.formula_arguments(mean, others))
    return replace(made, chosen_links=((family.predicted or "", link.name),))
