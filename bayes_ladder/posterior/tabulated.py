"""A fit's tables: `summary`, `groups` and `levels`."""

from __future__ import annotations

import numbers
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.posterior import summaries
from bayes_ladder.posterior.estimate import Estimate
from bayes_ladder.posterior.origin import before_update
from bayes_ladder.progress import progress
from bayes_ladder.spec.nodes import Hyper


def probability(value: Any, name: str = "prob") -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise SpecError(f"`{name}` must lie strictly between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)


class Tabulated(Estimate):
    @cached_property
    def _tables(self) -> dict[Any, pd.DataFrame]:
        return {}

    @cached_property
    def _before_update(self) -> Tabulated | None:
        """The fit of the first rows alone, whose intervals for everything ungrouped still hold."""
        rows = self.diagnostics.get("fitted_rows")
        if rows is None or self.step.samples or not self.bound.layout.groupings:
            return None
        return Tabulated(*before_update(self.bound, self.solution, int(rows)), self.options)

    def summary(self, prob: float = 0.9, plug_in: bool = False) -> pd.DataFrame:
        """A row for each ungrouped scalar. An estimate on a boundary is inside its interval.

        `plug_in` holds the spreads at their estimates, which gives lme4's standard errors.
        """
        if self._before_update is not None:
            return self._before_update.summary(prob, plug_in)
        if (key := (probability(prob), plug_in)) not in self._tables:
            posterior = self.given_spreads if plug_in else self.posterior
            self._tables[key] = summaries.ungrouped(self, prob, posterior)
        return self._tables[key].copy()

    def groups(
        self, name: str | None = None, prob: float = 0.9, kind: str = "level", plug_in: bool = False
    ) -> pd.DataFrame:
        """A row for each group. Intervals average over η, unless `plug_in` holds it at η̂."""
        found = self.target(name, kind)
        if isinstance(found.variable, Hyper):
            raise SpecError(f"{name!r} is a Hyper, which has no groups. It is in summary().")
        table = self.levels(found.variable.name, prob, kind, plug_in)
        with progress("Summarising groups"), np.errstate(all="ignore"):
            pairs = zip(found.parts, found.quantities)
            table.insert(1, "raw", found.rows([summaries.raw(self, *x, kind) for x in pairs]))
            table["shrinkage"] = found.rows([summaries.shrinkage(self, p) for p in found.parts])
        return table

    def levels(
        self, name: str, prob: float = 0.9, kind: str = "level", plug_in: bool = False
    ) -> pd.DataFrame:
        """`groups` without `raw` and `shrinkage`, which need another stair's work."""
        key, found = (name, probability(prob), kind, plug_in), self.target(name, kind)
        if key not in self._tables:
            with progress("Summarising groups"), np.errstate(all="ignore"):
                self._tables[key] = summaries.grouped(self, found, prob, plug_in)
        return self._tables[key].copy()
