"""Loss functions L(θ, d): the cost of deciding d when the truth is θ."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_ladder.errors import SpecError

__all__ = ["Loss", "absolute", "linex", "quantile", "relative", "squared", "weighted"]


@dataclass(frozen=True, repr=False)
class Loss:
    """A loss that can be called as `L(theta, d)`, and whose name selects its closed forms."""

    name: str
    parameter: Any = None

    def __call__(self, theta: Any, d: Any) -> np.ndarray:
        theta, d = np.asarray(theta, float), np.asarray(d, float)
        if self.name == "custom":
            return applied(self.parameter, "The loss", theta, d)
        error = d - theta
        match self.name:
            case "absolute":
                return np.abs(error)
            case "quantile":
                return error * ((error > 0) - self.parameter)
            case "linex":
                return np.expm1(self.parameter * error) - self.parameter * error
            case "squared":
                return error**2
        return self.weight(theta) * error**2

    def weight(self, theta: np.ndarray) -> np.ndarray:
        """What multiplies the squared error in a weighted or relative loss."""
        if self.name == "relative":
            return 1 / theta**2
        weights = applied(self.parameter, "The weight", theta)
        if (weights < 0).any():
            raise SpecError(
                f"The weight is negative at θ = {theta[weights < 0][0]:.6g}. Give a function that "
                "is 0 or more wherever θ can be."
            )
        return weights

    def __repr__(self) -> str:
        shown = getattr(self.parameter, "__name__", self.parameter)
        return f"{self.name}({'' if shown is None else shown})"


def squared() -> Loss:
    """(d − θ)², for which the posterior mean is best."""
    return Loss("squared")


def absolute() -> Loss:
    """|d − θ|, for which the posterior median is best."""
    return Loss("absolute")


def quantile(q: float) -> Loss:
    """q for each unit that d is too low and 1 − q for each too high. The q quantile is best."""
    if not (isinstance(q, numbers.Real) and 0 < float(q) < 1):
        raise SpecError(f"`q` must lie strictly between 0 and 1, such as 0.9, not {q!r}.")
    return Loss("quantile", float(q))


def weighted(w: Callable[[np.ndarray], Any]) -> Loss:
    """w(θ) (d − θ)², for which E[θ w(θ)] / E[w(θ)] is best."""
    if not callable(w):
        raise SpecError(f"`w` must be a function of θ, such as lambda p: 1 / p, not {w!r}.")
    return Loss("weighted", w)


def relative() -> Loss:
    """((d − θ) / θ)², for which E[1/θ] / E[1/θ²] is best."""
    return Loss("relative")


def linex(a: float) -> Loss:
    """exp(a(d − θ)) − a(d − θ) − 1. With a > 0, too high costs more than too low."""
    if not (isinstance(a, numbers.Real) and math.isfinite(a) and a != 0):
        raise SpecError(
            f"LINEX needs a finite `a` other than 0, not {a!r}. Near 0 it acts as loss.squared()."
        )
    return Loss("linex", float(a))


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if any(loss is maker for maker in (squared, absolute, quantile, weighted, relative, linex)):
        raise SpecError(f"loss.{loss.__name__} makes a loss: call it, as loss.{loss.__name__}(…).")
    if not callable(loss):
        raise SpecError(
            f"A loss is one of bl.loss, such as bl.loss.squared(), or a function L(theta, d), "
            f"not {loss!r}."
        )
    return Loss("custom", loss)


def applied(function: Callable[..., Any], role: str, *args: np.ndarray) -> np.ndarray:
    """A user's function on read-only arrays of one shape, which its result must have too."""
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*(np.broadcast_to(arg, shape) for arg in args)), float)
    except (TypeError, ValueError) as error:
        raise SpecError(
            f"{role} failed on {len(args)} NumPy array{'s' * (len(args) > 1)} ({error}). Write it "
            "element by element, with np.where for a choice, and leave its arguments unchanged."
        ) from error
    if result.shape != shape:
        raise SpecError(
            f"{role} returned shape {result.shape} for arrays of shape {shape}. It must give one "
            "value for each element, without summing or averaging."
        )
    return result
