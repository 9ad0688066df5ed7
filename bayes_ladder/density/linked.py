"""The density of effects whose levels are linked by a precision matrix Q.

    log p(u) = ½ log |Q| − u′ Q u / 2σ² − n log σ − (n / 2) log 2π

It is a sum over Q's entries, so each entry is a row, and the row terms give the derivatives.
"""

from dataclasses import replace

import numpy as np

from bayes_ladder.density.row_terms import RowTerm
from bayes_ladder.density.slots import row_term
from bayes_ladder.expressions.tree import Col, Expr, log
from bayes_ladder.latents.latent import Precision
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.spec.algebra import Element
from bayes_ladder.tables.table import Table

# No column of a table can have these names.
_ROW, _COLUMN, _DIAGONAL = ("\0row",), ("\0column",), Col("\0diagonal")


def entry_frame(precision: Precision) -> Frame:
    """A row for each entry."""
    numbers: dict[Expr, np.ndarray] = {
        Col(k): np.asarray(x, float) for k, x in precision.data.items()
    }
    numbers[_DIAGONAL] = (precision.rows == precision.columns) * 1.0
    codes = {_ROW: precision.rows, _COLUMN: precision.columns}
    return Frame(Table(len(precision.rows), numbers), codes)  # type: ignore[arg-type]


def ends_of(part: Element) -> tuple[Element, Element]:
    """The scalar at each entry's row, and at its column."""
    return replace(part, at=_ROW), replace(part, at=_COLUMN)


def entry_density(part: Element, precision: Precision, sigma: Expr) -> Expr:
    """Each entry's share of the log density, for `part` measured from its prior's mean."""
    first, second = ends_of(part)
    squares = (2 - _DIAGONAL) * precision.entries * (first / sigma) * (second / sigma)
    return (precision.log_determinant - squares) / 2 - _DIAGONAL * (log(sigma) + LOG_2PI / 2)


def linked_density(bound: Bound, part: Element, sigma: Expr, latent: set[Element]) -> RowTerm:
    precision = bound.layout.latents[part].precision
    assert precision is not None
    density, frame = entry_density(part, precision, sigma), entry_frame(precision)
    return row_term(None, _DIAGONAL, density, frame, bound.layout, latent)


class LinkedTerms:
    """Q's entries and its log determinant as functions of η."""

    def __init__(self, bound: Bound, part: Element, precision: Precision) -> None:
        self.part, self.precision = part, precision
        self.pairs = np.array([precision.rows, precision.columns])
        self._entries, self._determinant = (
            row_term(None, _DIAGONAL, expr, entry_frame(precision), bound.layout, set())
            for expr in (precision.entries, precision.log_determinant)
        )

    def entries(self, eta: np.ndarray) -> np.ndarray:
        return self._entries.rows(eta)

    def log_determinant(self, eta: np.ndarray) -> float:
        return float(self._determinant.rows(eta).sum())

    def gradient(self, eta: np.ndarray, by_entry: np.ndarray, by_determinant: float) -> np.ndarray:
        """The chain rule, from derivatives by each entry and by the log determinant."""
        gradient = np.zeros(len(eta))
        for term, weights in ((self._entries, by_entry), (self._determinant, by_determinant)):
            slopes = term.evaluate(eta, 1)[1][1][1:]
            for predictor, slope in zip(term.predictors, slopes):
                predictor.pull(term.by_row(slope * weights), gradient)
        return gradient


def linked_terms(bound: Bound) -> list[LinkedTerms]:
    latents = bound.layout.latents.items()
    return [LinkedTerms(bound, part, x.precision) for part, x in latents if x.precision is not None]
