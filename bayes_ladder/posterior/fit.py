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
        self, positions: np.ndarray | slice = slice(None), typed: bool = False
    ) -> np.ndarray:
        """Draws by (chain, draw, position), the same on every call. They are in standard
        coordinates, or if `typed` in the user's."""
        shape, width = self.draws_shape, len(self.solution.vector[positions])
        count = shape[0] * shape[1]
        refuse_too_many(
            count, width, "Use groups() for summaries, and draws(name, labels) for chosen groups."
        )
        rng = np.random.default_rng([self.options.seed or 0, 1])
        order = np.arange(count) if self.solution.draws is not None else rng.permutation(count)
        draws, done = np.empty((count, width)), 0
        if typed and self.bound.coordinates.blocks:
            whole = map(self.bound.coordinates.typed, self.posterior.batches(count, rng))
            batches: Iterator[np.ndarray] = (batch[:, positions] for batch in whole)
        else:
            batches = self.posterior.chosen(count, rng, positions)
        with progress("Drawing", count) as report:
            for batch in batches:
                draws[order[done : done + len(batch)]] = batch
                report(done := done + len(batch))
        return draws.reshape(*shape, width)

    @cached_property
    def idata(self) -> xr.DataTree:
        """Draws for ArviZ. On stairs 1 to 4 they come from that stair's approximation."""
        from bayes_ladder.posterior.inference_data import posterior_dataset, tree

        held = self.spec.held if self.step.holds_eta else ()
        names = [name for name in self.names if name not in held]
        posterior = posterior_dataset(self.bound, self.joint_draws(), names)
        return tree(
            self.bound, self.step, self.options.method, posterior, self.solution.sample_stats
        )

    def draws(self, name: str | None = None, labels: Sequence[Any] | None = None) -> xr.DataArray:
        """One Param's draws in chosen groups, for when `idata` would be too large."""
        import xarray as xr

        found, layout = self.target(name), self.bound.layout
        name, by = found.variable.name, getattr(found.variable, "by", ())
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
