"""Which columns a model needs, and as what."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bayes_ladder.tables.labels import MISSING_WORDS, is_among, spelling
from bayes_ladder.tables.table import Table


@dataclass(frozen=True)
class Needs:
    """Column names by kind. The table decides the kind of those in `either`.

    `categories` are those of `labels` that are covariates, where NA is missing and not a name.
    `binary` are those of `either` in which booleans are 0 and 1, and not a category.
    `real` pairs a column with a text that is a label there, though it looks missing.
    """

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    either: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()
    real: tuple[tuple[str, str], ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.numbers + self.labels + self.either))

    def is_covariate(self, name: str) -> bool:
        return name in self.categories or name in self.either

    def missing_words(self, name: str, declared: bool = False) -> list[str]:
        """The texts that are no label in a column. A `declared` category is never NA."""
        words = ["", *(MISSING_WORDS if self.is_covariate(name) and not declared else ())]
        return [word for word in words if (name, word) not in self.real]

    def after(self, fitted: Table) -> Needs:
        """For further rows, in which every label of the fitted ones is still a label."""
        real = [
            (name, spelling(label))
            for name, labels in fitted.labels.items()
            for label in labels.levels[is_among(labels.levels, ["", *MISSING_WORDS])]
        ]
        return replace(self, real=tuple(real))
