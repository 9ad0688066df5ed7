"""The contract that every family keeps. Defining a subclass registers it."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from bayes_ladder.expressions.tree import Expr, Matrix, number
from bayes_ladder.families.kernels import KernelCall, Term
from bayes_ladder.families.libraries import np, pm, stats
from bayes_ladder.families.parameters import (
    USUAL_LINKS,
    LinkFunction,
    Parameter,
    Parametrisation,
)
from bayes_ladder.numerics.ranges import REAL, Range

#: Every family, by its name.
FAMILIES: dict[str, Family] = {}
#: Turns an expression into a PyTensor graph.
Build = Callable[[Expr], Any]
#: Expressions, a test that marks the rows where they are at fault, and what to tell the user.
RowRule = tuple[tuple[Expr, ...], Callable[..., Any], str]


class Role(enum.StrEnum):
    """The part that a variable plays, from which a table settles its default prior."""

    LOCATION = "location"
    COEFFICIENT = "coefficient"
    SPREAD = "spread"
    NOISE = "noise"
    PROPORTION = "proportion"
    RATE = "rate"
    CONCENTRATION = "concentration"
    SHAPE = "shape"
    SINGLE_RATE = "single rate"
    CORRELATION = "correlation"


class Conjugacy(enum.Enum):
    """A prior and a likelihood whose integral has a closed form."""

    NORMAL_NORMAL = enum.auto()
    BETA_BINOMIAL = enum.auto()
    GAMMA_POISSON = enum.auto()


class Population(NamedTuple):
    """A conjugate prior by its mean and its standard deviation, concentration or shape."""

    conjugacy: Conjugacy
    mean: Expr
    spread: Expr


class Use(Protocol):
    """A family with expressions for its parameters; `Distribution` is the one kind."""

    @property
    def given(self) -> tuple[tuple[str, Expr], ...]: ...
    @property
    def args(self) -> tuple[Expr, ...]: ...
    @property
    def usual(self) -> dict[str, Expr]: ...
    @property
    def support(self) -> Range: ...


# Each is a promise about the exact density, so a subclass has it only by declaring it again.
_NOT_INHERITED = (
    "is_normal", "is_normal_mixture", "log_concave", "conjugacy", "population", "row_kernel",
    "from_normal", "has_kink", "is_constant", "formula_names",
)  # fmt: skip


class Family:
    """Everything that is known about one distribution, under PyMC's names where it has them.

    A subclass needs `parameters`, a `support`, `scipy` (or `cdf`, `ppf` and `expectation`), and
    `logp` unless PyMC has a distribution of its name. For formulas it adds `mean`, `predicted`,
    `formula_names` and `own_priors`. The rest are capabilities, which routes choose by. Methods
    that take `*values` take the usual parameters in order, as arrays that broadcast.
    """

    #: The class's own name, unless it is set.
    name: str
    #: Whether users can write it, as `bl.<name>(...)`.
    public = True

    # Parameters.
    parameters: tuple[Parameter, ...] = ()
    alternatives: tuple[Parametrisation, ...] = ()
    #: Whether a parameter may be a list, which then stays whole in each row.
    takes_lists = False
    #: The parameters that shift and stretch it. A column in `scale` is a known standard error.
    location: str | None = None
    scale: str | None = None
    #: The parameter that counts trials. The mean is then per trial.
    trials: str | None = None
    #: A parameter that is written as a shape over the mean.
    rate: str | None = None
    #: Rough values from which to search for a likelihood's other parameters.
    starts: Mapping[str, float] = {}

    # Support. A bound may name a parameter.
    support: tuple[float | str, float | str] = REAL
    discrete = False
    proper = True
    #: Whether a continuous value may lie on a bound.
    reaches_bounds = False
    #: Whether a row is 0 or 1, and so may be read from a category.
    is_binary = False
    #: Plain counts, whose rows at 0 (or at the trials) pull a predictor to infinity. Data that
    #: multiply the mean of events are an exposure.
    counts_successes = False
    counts_events = False

    # Formulas.
    #: What `family=` calls it: the name, and then any aliases.
    formula_names: tuple[str, ...] = ()
    #: Which of "se", "trials" and "exposure" it takes.
    formula_columns: tuple[str, ...] = ()
    #: The parameter that is the mean, and that the right side predicts.
    predicted: str | None = None
    #: The `Distribution` of each other parameter, which may be a `default(role)`.
    own_priors: Mapping[str, Any] = {}

    # As the population of some Params.
    #: Two parameters that narrow it as they grow together.
    shapes: tuple[str, str] | None = None
    #: The parameters whose sum is its concentration, which is like 1 / variance.
    concentration: tuple[str, ...] = ()
    #: The parameter of an alternative form that is its standard deviation.
    deviation: str | None = None
    #: Whether its variance is mean (1 − mean) / (1 + concentration), and so has a ceiling.
    spread_saturates = False

    # Capabilities.
    #: Exactly Normal(mu, sigma), and exactly a weighted sum of those.
    is_normal = False
    is_normal_mixture = False
    #: Log-concave in the unconstrained coordinate, or in the predictor.
    log_concave = False
    #: The closed form in which it is the likelihood. Its rows then reduce to sums.
    conjugacy: Conjugacy | None = None
    #: The link whose inverse takes a Normal(mu, sigma) to it.
    from_normal: LinkFunction | None = None
    #: Whether its log density is −|x − location| / scale and a constant.
    has_kink = False
    #: Whether its density is the same throughout its support.
    is_constant = False
    is_correlation = False
    #: Whether it is one part of a prior that a block's spreads and correlation share.
    is_joint = False
    #: Set only for a placeholder, which a table turns into a prior.
    role: Role | None = None

    def __init_subclass__(cls, register: bool = True) -> None:
        """`register=False` is for a base of other families, or one that takes arguments."""
        for promise in _NOT_INHERITED:
            if promise not in vars(cls):
                setattr(cls, promise, vars(Family)[promise])
        cls.name = vars(cls).get("name", cls.__name__)
        if register:
            cls().register()

    def register(self) -> None:
        """A definition may be run again, as in a notebook, but may not take another's name."""
        for other in FAMILIES.values():
            clash = {self.name, *self.formula_names} & {other.name, *other.formula_names}
            if clash and (type(other).__module__, other.name) != (type(self).__module__, self.name):
                raise TypeError(
                    f"There is already a family called {min(clash)!r}. Rename this one."
                )
        FAMILIES[self.name] = self

    @cached_property
    def parametrisations(self) -> tuple[Parametrisation, ...]:
        """The usual one first."""
        return (Parametrisation(self.parameters), *self.alternatives)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.parametrisations[0].names

    def links(self, name: str | None = None) -> tuple[LinkFunction, ...]:
        """The declared links of a parameter, or else of the mean."""
        if (name := name or self.predicted) is None:
            return USUAL_LINKS
        every = (parameter for form in self.parametrisations for parameter in form.parameters)
        return {parameter.name: parameter.links for parameter in reversed([*every])}[name]

    @property
    def is_flat(self) -> bool:
        """Whether it is constant on the whole line."""
        return self.is_constant and self.support == REAL

    @property
    def spread(self) -> str | None:
        """The parameter that is a scale, of the value or of the normal behind it."""
        return "sigma" if self.from_normal else self.scale

    def check(self, used: Use) -> None:
        """Raise a SpecError if constants that are each in range are impossible together."""

    def row_rules(self, used: Use, response: Expr) -> Iterable[RowRule]:
        """What rows must satisfy besides the support and the parameters' ranges."""
        return ()

    def mean(self, used: Use) -> Expr | None:
        """The mean (per trial, with trials), where it is a plain expression."""
        return used.usual.get(self.predicted or "")

    def formula_arguments(self, mean: Expr, others: dict[str, Expr]) -> dict[str, Expr]:
        """A formula's parameters, from its mean, its own Hypers, and its trials or errors."""
        assert self.predicted is not None, self.name
        return {self.predicted: mean, **others}

    def for_columns(self, columns: Iterable[str]) -> Family:
        """The family that a formula builds when it is given these of `formula_columns`."""
        return self

    def population(self, used: Use) -> Population | None:
        """As the prior of a conjugate pair."""
        return None

    def as_textbook(self, *values: Any) -> tuple[Any, ...]:
        """With a `population`: the usual parameters of the Normal, Beta or Gamma that this is."""
        return values

    def components(self, used: Use) -> list[tuple[Expr, ...]]:
        """For a mixture: each component's weight, and then its parameters."""
        raise NotImplementedError(self.name)

    # In PyMC.

    def pymc_form(self, used: Use, build: Build) -> tuple[Any, dict[str, Any]]:
        """PyMC's class, or a function that is called like one, and its arguments."""
        return getattr(pm, self.name, self._custom_dist), self._pymc_arguments(used, build)

    def log_density(self, used: Use, value: Any, build: Build) -> Any:
        """An elementwise graph, with every constant."""
        return self.logp(value, **self._pymc_arguments(used, build))

    def logp(self, value: Any, *args: Any, **named: Any) -> Any:
        """The same from graphs of the usual parameters. It must have three derivatives."""
        return pm.logp(getattr(pm, self.name).dist(*args, **named), value)

    def row_kernel(self, used: Use, term: Term) -> KernelCall | None:
        """A quicker form of `log_density`, if there is one for this term."""
        return None

    def _pymc_arguments(self, used: Use, build: Build) -> dict[str, Any]:
        finite = {key: arg for key, arg in used.usual.items() if not math.isinf(number(arg) or 0)}
        return {key: build(arg) for key, arg in finite.items()}

    def _custom_dist(self, name: str, **settings: Any) -> Any:
        """`logp` and `draw` as a PyMC variable."""
        args = {key: settings.pop(key) for key in self.names}
        lower, upper = (
            args[end] if isinstance(end, str) else end if math.isfinite(end) else None
            for end in self.support
        )
        if not self.discrete and "observed" not in settings and (lower, upper) != (None, None):
            settings |= _confined(lower, upper)

        def random(*values: Any, rng: Any = None, size: Any = None) -> Any:
            return self.draw(rng, np.broadcast(*values).shape if size is None else size, *values)

        def logp(value: Any, *values: Any) -> Any:
            return self.logp(value, *values)

        dtype = "int64" if self.discrete else "float64"
        return pm.CustomDist(
            name, *args.values(), logp=logp, random=random, dtype=dtype, **settings
        )

    # In numbers.

    def values(self, used: Use, evaluate: Callable[[Expr], Any]) -> list[Any]:
        """The usual parameters, as the methods below take them."""
        return [
            list(map(evaluate, arg.args)) if isinstance(arg, Matrix) else evaluate(arg)
            for arg in used.usual.values()
        ]

    def scipy(self, *values: Any, **_: Any) -> tuple[Any, ...]:
        """The name of the same distribution in `scipy.stats`, and then its arguments."""
        raise NotImplementedError(self.name)

    def _from_scipy(self, method: str, values: tuple[Any, ...], *at: Any) -> Any:
        name, *args = self.scipy(*values)
        return getattr(getattr(stats, name), method)(*at, *args)

    def cdf(self, x: Any, *values: Any, **_: Any) -> Any:
        return self._from_scipy("cdf", values, x)

    def sf(self, x: Any, *values: Any, **_: Any) -> Any:
        """1 − cdf, with its own digits in the upper tail."""
        if type(self).scipy is Family.scipy:
            return 1 - self.cdf(x, *values)
        return self._from_scipy("sf", values, x)

    def ppf(self, q: Any, *values: Any, **_: Any) -> Any:
        """The quantile function."""
        return self._from_scipy("ppf", values, q)

    def expectation(self, *values: Any, **_: Any) -> Any:
        """The mean of the value itself, over all of its trials."""
        return self._from_scipy("mean", values)

    def draw(self, rng: Any, size: tuple[int, ...], *values: Any, **_: Any) -> Any:
        return self.ppf(rng.uniform(1e-17, 1, size), *values)


def _confined(lower: Any, upper: Any) -> dict[str, Any]:
    """PyMC's settings for a free variable with a bound, and a start inside it."""
    start = upper - 1 if lower is None else lower + 1 if upper is None else (lower + upper) / 2
    return {
        "default_transform": pm.distributions.transforms.Interval(
            bounds_fn=lambda *_: (lower, upper)
        ),
        "support_point": lambda rv, *_: pm.math.zeros_like(rv) + start,
    }
