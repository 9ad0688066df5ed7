"""from_pymc: only the composition of the steps."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pymc as pm

from bayes_ladder.bridge.agreement import check_agreement
from bayes_ladder.bridge.deterministics import deterministics
from bayes_ladder.bridge.sites import Site, Sites
from bayes_ladder.bridge.translation import Translation
from bayes_ladder.errors import SpecError, listed, nearest, warn
from bayes_ladder.model.bound import bind
from bayes_ladder.model.needs import needs_of, observed_needs
from bayes_ladder.numerics.programs import GRAPH_LOCK
from bayes_ladder.spec.whole import Spec


def from_pymc(model: Any, params: str | Iterable[str] | None = None) -> tuple[Spec, pd.DataFrame]:
    """A spec and a table with the joint density of a `pm.Model`, checked at random points.

    Variables that the rows index by group are Params and the rest are Hypers, unless `params`
    names the Params. What cannot be read is a `SpecError` that names the variable.
    """
    if not isinstance(model, pm.Model):
        raise SpecError(f"from_pymc takes a pm.Model, not {type(model).__name__}.")
    if not model.observed_RVs:
        raise SpecError("The model has no observed variable. Give its likelihood `observed=`.")
    names = None if params is None else [params] if isinstance(params, str) else list(params)
    with GRAPH_LOCK:
        reader = Sites(model, names or ())
        sites = reader.needed()
        _check_names(names or [], sites)
        translation = Translation(model, sites, names)
        named, left_out = deterministics(reader, sites, translation)
        spec = Spec(*translation.observed, *(item.derived for item in named))
        needs = observed_needs(*spec.observed), needs_of(spec.derived)
        table = translation.columns.table(name for need in needs for name in need.names)
        check_agreement(model, sites, named, translation.groupings, bind(spec, table, quiet=True))
    read = {site.rv for site in sites}
    # PyMC splits a response with gaps in two, and the missing part tells a fit nothing.
    gaps = {rv.name.removesuffix("_observed") + "_unobserved" for rv in model.observed_RVs}
    if unused := [rv.name for rv in model.free_RVs if rv not in read and rv.name not in gaps]:
        warn(f"No observed variable depends on {listed(unused)}, which the spec leaves out.")
    if left_out:
        warn(f"The spec does not report {listed(left_out)}, which changes no fit.")
    return spec, table


def _check_names(params: list[str], sites: list[Site]) -> None:
    free = [site.name for site in sites if not site.is_observed]
    for name in params:
        if name not in free:
            raise SpecError(
                f"`params` has {name!r}, which is not the name of a free variable that the data "
                f"depend on. The model has {nearest(str(name), free)}."
            )
