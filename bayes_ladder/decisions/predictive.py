"""Predictive draws and pointwise log densities, for ArviZ's checks and comparisons."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayes_ladder.decisions.forward import draw_rows, draw_vectors, require_priors
from bayes_ladder.decisions.subjects import require_fit
from bayes_ladder.errors import DataError, SpecError, listed
from bayes_ladder.inference.sampler import refuse_too_many
from bayes_ladder.inference.solution import Options
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.posterior.density_groups import LEADING, by_row, log_prior_group, with_priors
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.inference_data import posterior_dataset, with_storable_labels
from bayes_ladder.posterior.pointwise import log_likelihoods
from bayes_ladder.stairs.record import BAYES, is_whole


def predictive(
    fit: Fit,
    prior: bool = False,
    posterior: bool = True,
    log_likelihood: bool = True,
    seed: int | None = None,
    *,
    log_prior: bool = True,
    rows: Any = None,
    draws: Any = None,
) -> xr.DataTree:
    """The draws of `fit.idata` with the groups asked for, on the rows of its `observed_data`.

    `prior` adds `prior` and `prior_predictive`, from the priors in `fit.spec`. `posterior` adds
    `posterior_predictive`. It, `log_likelihood` and `log_prior` are for the same draws as the
    `posterior` group.

    `rows` and `draws` keep a subset of the rows, and of each chain: so many evenly spaced, or a
    slice, positions or a mask. With several responses, `rows` may be a dict by response.
    """
    require_fit(fit, "predictive")
    bound, (chains, length) = fit.bound, fit.draws_shape
    entropy = [fit.options.seed or 0, 3] if seed is None else Options(seed=seed).seed
    before, after = np.random.default_rng(entropy).spawn(2)
    by_rows = sum(map(bool, (prior, posterior, log_likelihood)))
    if (by_rows or rows is not None) and any(x.frequency is not None for x in bound.frames):
        raise DataError(
            "This fit kept sums of its table, not the rows. Fit a table that is in memory."
        )
    if prior:
        variables = list(bound.spec.variables.values())
        require_priors(variables, "Give proper priors, or leave out prior=True.")
    kept, chosen = _positions(draws, length, "draws"), _chosen_rows(bound, rows)
    frames = [x.take(chosen[at]) if at in chosen else x for at, x in enumerate(bound.frames)]
    refuse_too_many(
        chains * len(kept),
        by_rows * sum(frame.size for frame in frames)
        + bound.layout.size * (1 + bool(prior) + bool(log_prior)),
        "Ask for fewer groups, give `rows` or `draws`, or use fit.predict.",
    )
    vectors, groups = fit.joint_draws(kept=kept), {}
    if posterior:
        groups["posterior_predictive"] = _responses(bound, frames, vectors, after)
    if log_likelihood:
        groups["log_likelihood"] = by_row(bound, frames, log_likelihoods, vectors)
    if log_prior and with_priors(fit):
        groups["log_prior"] = log_prior_group(bound, with_priors(fit), vectors)
    groups = {name: group.assign_coords(draw=kept) for name, group in groups.items()}
    if prior:
        groups |= _prior_groups(bound, frames, chains * len(kept), before)
    tree = fit.tree_of(vectors, kept)
    subsets = {bound.layout.row_dimension(bound.spec.observed[at]): x for at, x in chosen.items()}
    return _with_groups(tree, groups, subsets)


def _positions(wanted: Any, size: int, name: str) -> np.ndarray:
    """Distinct positions, in the order given."""
    everything = np.arange(size)
    if wanted is None:
        return everything
    if is_whole(wanted):
        found = np.linspace(0, size, np.clip(wanted, 0, size), endpoint=False).astype(int)
    else:
        try:
            found = everything[wanted if isinstance(wanted, slice) else np.asarray(wanted)]
        except (IndexError, TypeError, ValueError):
            found = everything[:0]
    if found.ndim != 1 or not len(found) or len(np.unique(found)) < len(found):
        raise SpecError(
            f"`{name}` must pick at least one of the {size:,} {name}, and none twice. Give a "
            "count, a slice, positions from 0, or a mask of that length."
        )
    return found


def _chosen_rows(bound: Bound, rows: Any) -> dict[int, np.ndarray]:
    """By the place of each `Observed` that keeps only some of its rows."""
    names = [bound.layout.names[item] for item in bound.spec.observed]
    wanted = rows if isinstance(rows, Mapping) else dict.fromkeys(names, rows)
    if unknown := [name for name in wanted if name not in names]:
        raise SpecError(f"`rows` names {listed(unknown)}. The responses are {listed(names)}.")
    return {
        place: _positions(wanted[name], bound.frames[place].size, "rows")
        for place, name in enumerate(names)
        if wanted.get(name) is not None
    }


def _responses(
    bound: Bound, frames: Sequence[Frame], vectors: np.ndarray, rng: np.random.Generator
) -> xr.Dataset:
    group = by_row(bound, frames, partial(draw_rows, rng=rng), vectors)
    for item in bound.spec.observed:
        name = bound.layout.names[item]
        if item.likelihood.family.discrete and group[name].to_numpy().max(initial=0) < 2.0**63:
            group[name] = group[name].astype(np.int64)
    return group


def _prior_groups(
    bound: Bound, frames: Sequence[Frame], count: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    vectors = draw_vectors(bound, list(bound.spec.variables.values()), {}, count, rng)[None]
    responses = _responses(bound, frames, vectors, rng)
    prior = posterior_dataset(bound, BAYES, vectors, list(bound.layout.named))
    return {
        "prior": with_storable_labels(prior).assign_attrs(sample_dims=list(LEADING)),
        "prior_predictive": responses,
    }


def _with_groups(
    tree: xr.DataTree, groups: dict[str, xr.Dataset], rows: dict[str, np.ndarray]
) -> xr.DataTree:
    """A subset of rows is labelled by its positions in the whole."""
    if rows:
        groups = groups | {"observed_data": tree["observed_data"].to_dataset().isel(rows)}
    for name, group in groups.items():
        tree[name] = group.assign_coords({dim: x for dim, x in rows.items() if dim in group.dims})
    return tree
