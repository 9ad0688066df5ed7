"""The result of one stair."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.inference.sampler import refuse_too_many
from bayes_ladder.posterior import prediction, printing
from bayes_ladder.posterior.fit_page import fit_blocks
from bayes_ladder.posterior.quantities import find_labels
from bayes_ladder.posterior.tabulated import Tabulated, probability
from bayes_ladder.progress import progress

if TYPE_CHECKING:
    import xarray as xr


class Fit(Tabulated):
    """Estimates, intervals, predictions and draws, each computed on first use."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The seed is in the options, so whatever was computed comes out the same again.
        return type(self), (self.problem, self.solution, self.options, self.seconds)

    def predict(
        self,
        table: Any,
        prob: float = 0.9,
        target: str = "observation",
        quantiles: Sequence[float] | None = None,
        plug_in: bool = False,
        *,
        observed: str | None = None,
        unseen: str = "population",
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """A row for each row of `table`: the mean, an interval, and a column `q0.99` for each
        quantile asked for, of a new observation or with `target="mean"` of its true mean.

        A group that was not fitted is predicted from the population, or refused with
        `unseen="raise"`.
        """
        levels = [
            probability(q, "quantiles")
            for q in np.atleast_1d(() if quantiles is None else quantiles).tolist()
        ]
        place = prediction.which_observed(self.bound, observed)
        predictor = prediction.Predictor(
            self.bound, self.known, None if plug_in else self.posterior, place, self.step.pools
        )
        with progress("Predicting"):
            return prediction.predict(
                predictor, table, probability(prob), target, levels, encoding, unseen
            )

    def joint_draws(
        self,
        positions: np.ndarray | slice = slice(None),
        typed: bool = False,
        kept: np.ndarray | slice = slice(None),
    ) -> np.ndarray:
        """Draws by (chain, draw, position), the same on every call. They are in standard
        coordinates, or if `typed` in the user's. `kept` picks distinct draws of each chain."""
        slots, width = np.full(self.draws_shape, -1), len(self.solution.vector[positions])
        shape, count = slots[:, kept].shape, slots.size
        held = shape[0] * shape[1]
        refuse_too_many(
            held, width, "Use groups() for summaries, and draws(name, labels) for chosen groups."
        )
        slots[:, kept] = np.arange(held).reshape(shape)
        rng = np.random.default_rng([self.options.seed or 0, 1])
        order = np.arange(count) if self.solution.draws is not None else rng.permutation(count)
        draws, done = np.empty((held, width)), 0
        if typed and self.bound.coordinates.blocks:
            whole = map(self.bound.coordinates.typed, self.posterior.batches(count, rng))
            batches: Iterator[np.ndarray] = (batch[:, positions] for batch in whole)
        else:
            batches = self.posterior.chosen(count, rng, positions)
        with progress("Drawing", count) as report:
            for batch in batches:
                places = slots.flat[order[done : done + len(batch)]]
                draws[places[places >= 0]] = batch if held == count else batch[places >= 0]
                report(done := done + len(batch))
        return draws.reshape(*shape, width)

    @cached_property
    def idata(self) -> xr.DataTree:
        """Draws for ArviZ. On stairs 1 to 4 they come from that stair's approximation.

        `log_likelihood` and `log_prior` are there up to `budgets.DENSITY_VALUES` values each.
        Beyond that, the attribute `omitted` says how to get them.
        """
        from bayes_ladder.posterior.density_groups import affordable_groups

        makers, omitted = affordable_groups(self)
        vectors = self.joint_draws()
        densities = {name: make(vectors) for name, make in makers.items()}
        tree = self.tree_of(vectors)
        for name, group in densities.items():
            tree[name] = group
        tree.attrs |= {"omitted": omitted} if omitted else {}
        return tree

    def bare_idata(self) -> xr.DataTree:
        """`idata` without its log densities, which are then not computed."""
        if "idata" not in vars(self):
            return self.tree_of(self.joint_draws())
        tree = self.idata.drop_nodes(["log_likelihood", "log_prior"], errors="ignore")
        tree.attrs = {key: value for key, value in tree.attrs.items() if key != "omitted"}
        return tree

    def tree_of(self, vectors: np.ndarray, kept: np.ndarray | slice = slice(None)) -> xr.DataTree:
        """The tree for what `joint_draws(kept=kept)` gives, which it takes over and changes."""
        from bayes_ladder.posterior.inference_data import posterior_dataset, tree

        names = self.drawn_names + self.derived_names
        posterior = posterior_dataset(self.bound, self.step, vectors, names)
        posterior = posterior.assign_coords(draw=np.arange(self.draws_shape[1])[kept])
        stats = {name: values[:, kept] for name, values in self.solution.sample_stats.items()}
        return tree(self.bound, self.step, self.options.method, posterior, stats)

    def draws(self, name: str | None = None, labels: Sequence[Any] | None = None) -> xr.DataArray:
        """One Param's draws in chosen groups, for when `idata` would be too large."""
        import xarray as xr

        found, layout = self.target(name), self.bound.layout
        name, by = found.variable.name, getattr(found.variable, "by", ())
        if name in layout.derived:
            raise SpecError(f"{name!r} is Derived. Its draws are in idata.")
        axes, positions = layout.axes(name), layout.array(name, np.arange(layout.size))
        if not by:
            raise SpecError(f"{name!r} has no groups. Its draws are in idata, or from estimate().")
        if labels is not None:
            chosen = find_labels(self.bound, by, labels)
            positions, axes[layout.names[by]] = positions[chosen], axes[layout.names[by]][chosen]
        return xr.DataArray(
            self.joint_draws(positions.ravel(), True).reshape(*self.draws_shape, *positions.shape),
            {dim: np.asarray(axis) for dim, axis in axes.items()},
            ("chain", "draw", *axes),
            name,
        )

    def __repr__(self) -> str:
        return printing.text(fit_blocks(self))

    def _repr_html_(self) -> str:
        return printing.markup(fit_blocks(self))
