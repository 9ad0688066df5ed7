"""Several stairs of one model, side by side."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from bayes_ladder.errors import FitError, SpecError
from bayes_ladder.posterior import printing
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder_page import ladder_blocks
from bayes_ladder.posterior.verdict import Verdict, judge
from bayes_ladder.stairs.record import STAIRS, stair_of


class Ladder(Mapping[str, Fit]):
    """The fits by stair. `failures` says why a stair that was asked for has none."""

    def __init__(self, fits: Mapping[str, Fit], failures: Mapping[str, str]) -> None:
        self._fits = {stair: fits[stair] for stair in STAIRS if stair in fits}
        self.failures = dict(failures)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fits, self.failures)

    def __getitem__(self, stair: str | int) -> Fit:
        name = stair_of(stair).name
        if name in self.failures:
            raise FitError(f"There is no answer on {stair_of(name).title}. {self.failures[name]}")
        if name not in self._fits:
            raise SpecError(f"This ladder did not climb {stair_of(name).title}. Add it to stairs=.")
        return self._fits[name]

    def __contains__(self, stair: object) -> bool:
        return any(stair in (name, STAIRS[name].number) for name in self._fits)

    def get(self, stair: str | int, default: None = None) -> Fit | None:  # type: ignore[override]
        return self._fits.get(stair_of(stair).name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def _stacked(
        self, table: Callable[[Fit], pd.DataFrame], name: str | None = None
    ) -> pd.DataFrame:
        fits = {
            stair: fit
            for stair, fit in self._fits.items()
            if name is None or name in fit.names + fit.derived_names
        }
        return pd.concat(
            {stair: table(fit) for stair, fit in (fits or self._fits).items()}, names=["stair"]
        )

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each stair's `summary()`, indexed by stair and then by name."""
        return self._stacked(lambda fit: fit.summary(prob).rename_axis("name"))

    def groups(
        self, name: str | None = None, prob: float = 0.9, kind: str = "level", plug_in: bool = False
    ) -> pd.DataFrame:
        """Each stair's `groups()`, indexed by stair and then by label."""
        return self._stacked(lambda fit: fit.groups(name, prob, kind, plug_in), name)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self._fits)

    @property
    def enough(self) -> str | None:
        """The lowest fitted stair that tells the same story as full Bayes."""
        return self.verdict.enough

    def blocks(self) -> list[printing.Block]:
        return ladder_blocks(self._fits, self.failures, self.verdict)

    def __repr__(self) -> str:
        return printing.text(self.blocks())

    def _repr_html_(self) -> str:
        return printing.markup(self.blocks())
