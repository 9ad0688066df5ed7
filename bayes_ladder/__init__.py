"""Declare a hierarchical model once; fit it by ML, MAP, ML-II, MAP-II and full Bayes."""

import importlib
from typing import Any

from bayes_ladder.errors import DataError, FitError, LadderError, LadderWarning, SpecError
from bayes_ladder.expressions.tree import apply, col, exp, invlogit, log, tanh
from bayes_ladder.families.distributions import CONSTRUCTORS, Distribution
from bayes_ladder.spec.formulas.assembly import formula
from bayes_ladder.spec.nodes import Derived, Hyper, Param
from bayes_ladder.spec.templates import beta_binomial, gamma_poisson, normal_normal
from bayes_ladder.spec.whole import Observed, Spec

__version__ = "0.1.0"

# Loaded on first use, so that declaring a model or asking for help imports nothing heavy.
_LAZY = {
    "build": "api",
    "fit": "api",
    "refit": "api",
    "climb": "api",
    "from_pymc": "bridge.from_pymc",
    "Fit": "posterior.fit",
    "Ladder": "posterior.ladder",
    "check": "checks.check",
    "save": "storage.netcdf",
    "load": "storage.netcdf",
    "update": "decisions.updating",
    "estimate": "decisions.estimators",
    "james_stein": "decisions.estimators",
    "exceeds": "decisions.comparisons",
    "contrast": "decisions.comparisons",
    "compare": "decisions.comparisons",
    "rank": "decisions.ranks",
    "simulate": "decisions.simulation",
    "risk": "decisions.risks",
    "predictive": "decisions.predictive",
    "ExponentialFamily": "exponential.conjugacy",
    "report": "pictures.page",
}
_MODULES = {"loss": "decisions.loss", "plot": "pictures.plot"}

__all__ = [
    "DataError", "Derived", "Distribution", "FitError", "Hyper", "LadderError", "LadderWarning",
    "Observed", "Param", "Spec", "SpecError", "apply", "beta_binomial", "col", "exp", "formula",
    "gamma_poisson", "invlogit", "log", "normal_normal", "tanh",
]  # fmt: skip
__all__ += [*CONSTRUCTORS, *_LAZY, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in CONSTRUCTORS:
        return CONSTRUCTORS[name]
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
