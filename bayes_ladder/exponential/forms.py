"""An exponential family's two densities, in the forms that `Distribution.custom` must offer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from bayes_ladder.errors import SpecError
from bayes_ladder.exponential.integrals import MOST_DIMENSIONS, Counted, Tilted
from bayes_ladder.exponential.tracing import Traced, program
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.families.custom import Custom
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.parameters import positive, probability, real
from bayes_ladder.numerics.ranges import POSITIVE, UNIT, Range
from bayes_ladder.numerics.space import Space

_PARAMETERS: dict[Range, Any] = {POSITIVE: positive, UNIT: probability}
Build = Callable[[Expr], Any]


class _LogIntegral(ScalarOp):
    """The log of a numerical integral, or its derivative by the entries of λ in `index`."""

    def __init__(self, integral: Tilted, index: tuple[int, ...] = ()) -> None:
        self.integral, self.index, self.nin = integral, index, integral.count

    def resolve_dtypes(self, input_dtypes: Any) -> Any:
        return ("float64",) * self.nin, ("float64",)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LogIntegral) and (self.integral, self.index) == (
            other.integral,
            other.index,
        )

    def __hash__(self) -> int:
        return hash((self.integral, self.index))

    def impl(self, *tilts: Any) -> Any:
        return self.integral.derivative(self.index, *tilts)

    on_arrays = impl

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [
            cotangents[0]
            * _LogIntegral(self.integral, tuple(sorted((*self.index, place))))(*inputs)
            for place in range(self.nin)
        ]


def _dot(left: Sequence[Any], right: Sequence[Any]) -> Any:
    return sum(a * b for a, b in zip(left, right, strict=True))


@dataclass(frozen=True, eq=False)
class Parts:
    """The user's functions as graphs; `ranges` has an entry for each scalar of θ."""

    statistic: Traced
    natural: Traced
    log_partition: Traced
    log_carrier: Traced
    log_base_measure: Traced | None
    log_normaliser: Traced | None
    sampler: Callable[..., Any] | None
    ranges: tuple[Range, ...]
    data_range: Range
    discrete: bool

    @property
    def size(self) -> int:
        return len(self.ranges)

    def confined(self, density: Any, theta: Sequence[Any]) -> Any:
        for value, (lower, upper) in zip(theta, self.ranges):
            for outside, end in ((pt.lt, lower), (pt.gt, upper)):
                if np.isfinite(end):
                    density = pt.where(outside(value, end), -np.inf, density)
        return density

    def names(self, stem: str) -> list[str]:
        return [stem] if self.size == 1 else [f"{stem}_{place}" for place in range(self.size)]


class PriorDensity:
    """c(θ) exp(strength (mean · η(θ) − A(θ))) / Z. Its arguments are the means, then the strength.

    A vector is split into scalars that also take those before them, and the last has the density.
    """

    def __init__(self, parts: Parts) -> None:
        self.parts, self.size = parts, parts.size

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parts,)  # without its tables and programs

    def _features(self, *theta: Any) -> list[Any]:
        parts = self.parts
        return [*parts.natural(*theta), -parts.log_partition(*theta)[0], *parts.log_carrier(*theta)]

    def _integral(self, finer: int) -> Tilted:
        if self.size > MOST_DIMENSIONS:
            raise SpecError(
                f"θ has {self.size} elements, and integration takes up to {MOST_DIMENSIONS}. "
                "Give the family a closed-form `log_normaliser`, which is enough for updates, "
                "evidence and fits."
            )
        return Tilted(self._features, self.size + 1, self.parts.ranges, finer)

    @functools.cached_property
    def integral(self) -> Tilted:
        return self._integral(1)

    @functools.cached_property
    def _fine(self) -> Tilted:
        return self._integral({1: 16, 2: 2}.get(self.size, 1))

    @staticmethod
    def tilts(args: Sequence[Any]) -> list[Any]:
        return [*(args[-1] * mean for mean in args[:-1]), args[-1]]

    def _log_normaliser(self, *args: Any) -> list[Any]:
        if self.parts.log_normaliser:
            return self.parts.log_normaliser(*args)
        return [Elemwise(_LogIntegral(self.integral))(*self.tilts(args))]

    def _joint(self, *args: Any) -> list[Any]:
        """Of the scalars of θ, and then the arguments."""
        theta, args = args[: self.size], args[self.size :]
        *features, carrier = self._features(*theta)
        density = _dot(self.tilts(args), features) + carrier - self._log_normaliser(*args)[0]
        return [self.parts.confined(density, theta)]

    @functools.cached_property
    def log_normaliser(self) -> Any:
        return program(self._log_normaliser, self.size + 1)

    @functools.cached_property
    def on_arrays(self) -> Any:
        return program(self._joint, 2 * self.size + 1)

    def distribution(self, args: Sequence[Expr]) -> Distribution:
        if len(set(self.parts.ranges)) > 1:
            raise SpecError(
                "The elements of a Param share one range, but this family's `support` differs "
                "between them. Choose θ with one range, such as a log for a positive element, and "
                "map it with `natural`."
            )
        return Distribution(
            "Conjugate", tuple(zip([*self.parts.names("mean"), "strength"], args)), self
        )

    def family(self, name: str) -> Custom:
        earlier = self.parts.names("theta")[: int(name.partition(" ")[2] or 0)]
        parameters = [
            *map(real, self.parts.names("mean")),
            positive("strength"),
            *map(real, earlier),
        ]
        return Custom(self, name, parameters, self.parts.ranges[0])

    def split(self, used: Distribution, elements: Sequence[Expr]) -> list[Distribution]:
        if self.size == 1:
            return [used] * len(elements)
        if len(elements) != self.size:
            raise SpecError(
                f"This family's θ has {self.size} elements, so its Param needs shape={self.size}."
            )
        earlier = tuple(zip(self.parts.names("theta"), elements))
        return [
            replace(used, name=f"{used.name} {place}", given=used.given + earlier[:place])
            for place in range(self.size)
        ]

    def _whole(self, value: Any, *args: Any) -> Any:
        """With θ's elements on the last axis, each taking an equal share."""
        if self.size == 1:
            return self._joint(value, *args)[0]
        theta = [value[..., place, None] for place in range(self.size)]
        return self._joint(*theta, *args)[0] / self.size + pt.zeros_like(value)

    def log_density(self, used: Distribution, value: Any, build: Build) -> Any:
        args = list(map(build, used.args))
        if " " not in used.name:
            return self._whole(value, *args)
        earlier = args[self.size + 1 :]
        if len(earlier) < self.size - 1:
            return pt.constant(0.0, dtype="float64")
        return self._joint(*earlier, value, *args[: self.size + 1])[0]

    def function(self, name: str, method: str, x: Any, values: list[Any]) -> np.ndarray:
        tilts = self.tilts(values[: self.size + 1])
        found = self._fine.function(method, x, tilts, values[self.size + 1 :])
        if (np.isnan(found) & np.isfinite(sum(values))).any():
            raise improper()
        return found

    def _random(self, *args: Any, rng: Any = None, size: Any = None) -> np.ndarray:
        chances = rng.random(np.broadcast(*args).shape if size is None else size)
        drawn: list[np.ndarray] = []
        if self.size == 1:
            return self.function("", "ppf", chances, list(args))
        for place in range(self.size):
            drawn.append(self.function("", "ppf", chances[..., place, None], [*args, *drawn]))
        return np.concatenate(drawn, axis=-1)

    def pymc_form(self, used: Distribution, build: Build) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        ends = self.parts.ranges[0]
        middle = Space(*np.array([ends]).T).natural(np.zeros(1))[0]
        finite = [end if np.isfinite(end) else None for end in ends]
        transform = (
            None if finite == [None, None] else pm.distributions.transforms.Interval(*finite)
        )

        def make(name: str, args: list[Any], **settings: Any) -> Any:
            return pm.CustomDist(
                name, *args, logp=self._whole, random=self._random, default_transform=transform,
                support_point=lambda rv, *_: pt.full_like(rv, middle), **settings,
            )  # fmt: skip

        return make, {"args": list(map(build, used.args))}


def improper() -> SpecError:
    return SpecError(
        "The conjugate prior has no finite normaliser here, or none that double precision can "
        "reach. Its mean must lie strictly inside the range of the statistic's averages, its "
        "strength must be positive, and `support` must be θ's range. Centre any data that "
        "are far from 0."
    )


class DataDensity:
    """h(x) exp(η(θ) · T(x) − A(θ)). Its arguments are the scalars of θ."""

    def __init__(self, parts: Parts) -> None:
        if parts.log_base_measure is None:
            raise SpecError(
                "Likelihoods and evidence keep every constant, so they need the family's "
                "`log_base_measure`. Where the base measure is 1, give `lambda x: 0`."
            )
        self.parts, self.log_base_measure = parts, parts.log_base_measure

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parts,)  # without its tables and programs

    def distribution(self, theta: Sequence[Expr]) -> Distribution:
        return Distribution("ExponentialFamily", tuple(zip(self.parts.names("theta"), theta)), self)

    def family(self, name: str) -> Custom:
        parts = self.parts
        named = zip(parts.names("theta"), parts.ranges)
        parameters = [_PARAMETERS.get(ends, real)(word) for word, ends in named]
        return Custom(self, name, parameters, parts.data_range, parts.discrete)

    def _features(self, x: Any) -> list[Any]:
        return [*self.parts.statistic(x), *self.log_base_measure(x)]

    def _of_theta(self, *theta: Any) -> list[Any]:
        return [*self.parts.natural(*theta), *self.parts.log_partition(*theta)]

    def _density(self, x: Any, *theta: Any) -> Any:
        (*statistics, base), (*natural, partition) = self._features(x), self._of_theta(*theta)
        density = _dot(natural, statistics) - partition + base
        return self.parts.confined(density, theta)

    def log_density(self, used: Distribution, value: Any, build: Build) -> Any:
        return self._density(value, *map(build, used.args))

    @functools.cached_property
    def base_on_arrays(self) -> Any:
        return program(self.log_base_measure, 1)

    @functools.cached_property
    def _tables(self) -> tuple[Tilted, Any]:
        parts = self.parts
        kind = Counted if parts.discrete else Tilted
        return kind(self._features, parts.size, [parts.data_range], 4), program(
            self._of_theta, parts.size
        )

    def function(self, name: str, method: str, x: Any, values: list[Any]) -> np.ndarray:
        integral, of_theta = self._tables
        *natural, partition = np.broadcast_arrays(*of_theta(*values))
        some = slice(None, None, 1 + partition.size // 5)
        totals = (
            integral.derivative((), *(tilt.ravel()[some] for tilt in natural))
            - partition.ravel()[some]
        )
        if (np.abs(totals) > 1e-3).any():
            raise SpecError(
                "The family's density does not add up to 1 over the data, so it cannot predict. "
                "Check `log_partition`, `log_base_measure`, `data_support` and `discrete`."
            )
        return integral.function(method, x, natural)

    def sample(self, values: list[Any], rng: np.random.Generator) -> np.ndarray:
        """One observation for each position of the arrays in `values`."""
        theta = np.array(np.broadcast_arrays(*values), float)
        if self.parts.sampler is None:
            return self.function("", "ppf", rng.random(theta.shape[1:]), list(theta))
        drawn = np.asarray(
            self.parts.sampler(theta if self.parts.statistic.is_vector else theta[0], rng), float
        )
        if drawn.shape != theta.shape[1:]:
            raise SpecError(
                f"`sampler` gave shape {drawn.shape} for θ of shape {theta.shape[1:]}. "
                "It must draw one observation for each θ."
            )
        return drawn

    def _random(self, *theta: Any, rng: Any = None, size: Any = None) -> np.ndarray:
        return self.sample([x if size is None else np.broadcast_to(x, size) for x in theta], rng)

    def pymc_form(self, used: Distribution, build: Build) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        def make(name: str, args: list[Any], **settings: Any) -> Any:
            kind = "int64" if self.parts.discrete else "float64"
            return pm.CustomDist(
                name, *args, logp=self._density, random=self._random, dtype=kind, **settings
            )

        return make, {"args": list(map(build, used.args))}
