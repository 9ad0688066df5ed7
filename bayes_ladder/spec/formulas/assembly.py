"""Turn an lme4 formula and a family into an ordinary spec."""

from collections.abc import Iterator

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.expressions.tree import Col, Expr, Term, col, exp, is_op, total, walk
from bayes_ladder.families.distributions import Distribution, default, distribution
from bayes_ladder.spec.formulas.functions import CODINGS
from bayes_ladder.spec.formulas.parser import Bar, Parsed, Terms, parse
from bayes_ladder.spec.nodes import Hyper, Observed, Param, Spec
from bayes_ladder.spec.templates import Nominal, Priors, customised

# Each family, and the columns that it can take.
_OPTIONS = {
    "normal": ("se",),
    "student_t": ("se",),
    "bernoulli": (),
    "binomial": ("trials",),
    "poisson": ("exposure",),
    "negative_binomial": ("exposure",),
    "gamma": ("exposure",),
}
_ALIASES = {"gaussian": "normal", "t": "student_t", "negativebinomial": "negative_binomial"}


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
    family = _ALIASES.get(str(family).lower(), str(family).lower())
    if family not in _OPTIONS:
        raise SpecError(f"There is no family {family!r}. Choose from {listed(_OPTIONS)}.")
    if trials is not None and parsed.trials is not None:
        raise SpecError("The formula already gives the trials. Leave out `trials=`.")
    columns = {
        "trials": parsed.trials if trials is None else col(trials),
        "se": None if se is None else col(se),
        "exposure": None if exposure is None else col(exposure),
    }
    for option, column in columns.items():
        if column is not None and option not in _OPTIONS[family]:
            suited = [name for name, options in _OPTIONS.items() if option in options]
            raise SpecError(f"`{option}` goes with family {listed(suited)}, not {family!r}.")
    parts = [*_coefficients(parsed.fixed, reml), *_group_effects(parsed.bars), *parsed.offsets]
    predictor = total(parts + ([] if offset is None else [col(offset)]))
    _check_response(parsed, family, columns["trials"])
    likelihood = _likelihood(family, predictor, **columns)
    return customised(Spec(Observed(parsed.response, likelihood)), priors, nominal)


def _check_response(parsed: Parsed, family: str, trials: Expr | None) -> None:
    is_binary = family in ("bernoulli", "binomial") and trials is None
    if is_op(parsed.response, *CODINGS) and not is_binary:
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


def _coefficients(terms: Terms, reml: bool) -> Iterator[Expr]:
    for name, term in _named(terms, ""):
        role = "location" if term is None else "coefficient"
        name = "Intercept" if term is None else name
        # A covariate must not take the name of a parameter of the family.
        name += "_" * (term is not None and name in ("Intercept", "sigma", "alpha", "nu"))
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
        correlation = Hyper(f"{group}_corr{suffix}", default("correlation"))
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
            spread = Hyper(f"{name}|{group}_sigma", default("spread"))
            prior = distribution("Normal", mu=0, sigma=spread)
            effect = Param(f"{name}|{group}", prior, bar.by, None, correlation if joint else None)
            yield effect if term is None else term @ effect


def _likelihood(
    family: str, predictor: Expr, trials: Expr | None, se: Expr | None, exposure: Expr | None
) -> Distribution:
    if family in ("normal", "student_t"):
        noise = Hyper("sigma", default("noise")) if se is None else se
        if family == "normal":
            return distribution("Normal", mu=predictor, sigma=noise)
        tails = Hyper("nu", distribution("Gamma", alpha=2, beta=0.1))
        return distribution("StudentT", nu=tails, mu=predictor, sigma=noise)
    if family in ("bernoulli", "binomial"):
        if trials is None:
            return distribution("Bernoulli", logit_p=predictor)
        return distribution("Binomial", n=trials, logit_p=predictor)
    mean = exp(predictor) if exposure is None else exposure * exp(predictor)
    if family == "poisson":
        return distribution("Poisson", mu=mean)
    alpha = Hyper("alpha", default("shape"))
    if family == "gamma":
        return distribution("Gamma", alpha=alpha, beta=alpha / mean)
    return distribution("NegativeBinomial", mu=mean, alpha=alpha)
