"""Predictions for new rows, in known and unseen groups."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_ladder import budgets
from bayes_ladder.errors import DataError, SpecError, listed, warn
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.design.redundancy import refuse_inestimable
from bayes_ladder.model.design.transforms import with_group_means
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.groupings import named_levels
from bayes_ladder.model.needs import gaps, needs_of
from bayes_ladder.model.rules import enforce, finite_rules, link_of, parameter_rules
from bayes_ladder.model.spreads import spreads_of
from bayes_ladder.model.values import Quantity, Values
from bayes_ladder.numerics import laws
from bayes_ladder.posterior import observations
from bayes_ladder.posterior.beliefs import Conditional, Posterior, chance_for, spaced
from bayes_ladder.posterior.marginal import Mixture, Sample
from bayes_ladder.spec.algebra import Element, is_linear_in_params
from bayes_ladder.tables.labels import locate
from bayes_ladder.tables.load import load
from bayes_ladder.tables.lookalikes import review_further_labels
from bayes_ladder.tables.table import Table

TARGETS = ("observation", "mean")
UNSEEN = ("population", "raise")


def which_observed(bound: Bound, observed: str | None) -> int:
    names = [item.name for item in bound.spec.observed]
    if observed in names or (observed is None and len(names) == 1):
        return names.index(observed) if observed else 0
    raise SpecError(f"Choose a column to predict with observed=: {listed(names)}.")


def new_rows(
    bound: Bound, source: Any, exprs: Sequence[Expr], encoding: str | None, unseen: str
) -> tuple[Table, np.ndarray, Frame]:
    """The table, which of its rows are complete, and those as a frame in the fit's coding.

    Each unseen label gets its own code past the end of its grouping.
    """
    aliases = [alias for item in bound.spec.observed for alias in item.aliases]
    exprs = [*exprs, *(part for alias in aliases for part in alias.exprs)]
    needs = needs_of(exprs).after(bound.table)
    table = load(source, needs, encoding)
    missing = gaps(table, needs)
    complete = np.flatnonzero(
        ~np.logical_or.reduce([np.zeros(table.size, bool), *missing.values()])
    )
    if missing:
        counts = ", ".join(f"{int(where.sum()):,} in {name!r}" for name, where in missing.items())
        warn(
            f"{table.size - len(complete):,} rows have missing values ({counts}), so their "
            "results are NaN."
        )
    rows = table.take(complete).compact() if missing else table
    review_further_labels(bound.table, rows)
    rows = with_group_means(rows, exprs)
    refuse_inestimable(aliases, Frame(rows))
    codes = {}
    for by, known in bound.layout.groupings.items():
        for key, labels in named_levels(bound.spec, by, rows, needs.labels).items():
            places = locate(known.levels, labels.levels)
            if unseen == "raise" and (places < 0).any():
                raise _unseen_error(by, labels.levels[places < 0])
            places[places < 0] = len(known.levels) + np.arange((places < 0).sum())
            codes[key] = places[labels.codes]
    return table, complete, Frame(rows, codes)


def _unseen_error(by: Sequence[str], labels: pd.Index) -> DataError:
    return DataError(
        f"The fit has no group {listed(labels.tolist())} of {':'.join(by)!r}. Correct the labels, "
        'or pass unseen="population" to predict new groups from the population.'
    )


class Predictor:
    """One `Observed` on new rows. Without a posterior, everything is held at `point`."""

    def __init__(
        self, bound: Bound, point: np.ndarray, posterior: Posterior | None, place: int, pooled: bool
    ) -> None:
        self.bound, self.point, self.posterior, self.pooled = bound, point, posterior, pooled
        self.declared = bound.spec.observed[place].likelihood
        self.like = bound.likelihoods[place] or self.declared
        self.link = link_of(self.like) if bound.likelihoods[place] else None

    def uses(self, target: str) -> tuple[Expr, ...]:
        mean = self.declared.mean
        return (mean,) if target == "mean" and mean is not None else self.declared.args

    def __call__(self, frame: Frame, target: str, levels: list[float]) -> np.ndarray:
        """The mean and then each quantile, by (column, row)."""
        used = self.uses(target)
        enforce(
            parameter_rules(self.declared) if used == self.declared.args else finite_rules(*used),
            frame,
        )
        if not self.pooled and (unseen := self._without_rows(frame)).any():
            raise SpecError(
                f"The group in {frame.table.place(int(np.argmax(unseen)))} was not fitted, and "
                "stair 1 has no population to predict it from. Use a higher stair."
            )
        nodes = len(self.posterior.nodes[1]) if isinstance(self.posterior, Conditional) else 1
        found = []
        with np.errstate(all="ignore"):
            for rows in _chunks(frame, budgets.BATCH_VALUES // nodes):
                closed = self._closed_form(rows, target, levels)
                if closed is None:
                    vectors = self._vectors(rows, frame.size)
                    closed = np.hstack(
                        [
                            self._by_draws(part, vectors, target, levels)
                            for part in _chunks(rows, budgets.BATCH_VALUES // len(vectors))
                        ]
                    )
                found.append(closed)
        return np.hstack(found)

    def _closed_form(self, frame: Frame, target: str, levels: list[float]) -> np.ndarray | None:
        posterior, link = self.posterior, self.link
        if not isinstance(posterior, Conditional) or link is None or link.inverse:
            return None
        (etas, weights), quantity = posterior.nodes, Quantity(link.predictor, frame)
        law = posterior.route.theta.law(etas, quantity)
        if law is None:
            return None
        exposure = 1.0 if link.exposure is None else frame.data(link.exposure)
        mixture = Mixture(law, weights)
        if target == "mean":
            return np.array([mixture.mean, *map(mixture.quantile, levels)]) * exposure
        if isinstance(law, laws.Normal):
            noise = Values(self.bound, etas, frame)(self.like.usual["sigma"])
            wider = Mixture(replace(law, second=law.variance + noise**2), weights)
            return np.array([mixture.mean, *map(wider.quantile, levels)])
        amounts = frame.data(self.like.usual["n"]) if "n" in self.like.usual else exposure
        quantiles = observations.count_quantiles(
            law, weights, np.broadcast_to(amounts, frame.size), levels
        )
        return np.vstack([mixture.mean * exposure, quantiles])

    def _unseen(self, frame: Frame) -> np.ndarray:
        masks = [codes >= self.bound.layout.levels(by) for by, codes in frame.codes.items()]
        return np.logical_or.reduce([np.zeros(frame.size, bool), *masks])

    def _without_rows(self, frame: Frame) -> np.ndarray:
        unfitted = self._unseen(frame)
        for by, codes in frame.codes.items():
            unfitted |= self.bound.has_no_rows(by).take(codes, mode="clip")
        return unfitted

    def _vectors(self, frame: Frame, rows: int) -> np.ndarray:
        most = int(np.clip(budgets.PREDICTION_VALUES // max(rows, 1), 200, 8000))
        if self.posterior is None:
            return np.broadcast_to(
                self.point, (most if self._unseen(frame).any() else 1, len(self.point))
            )
        sample = self.posterior.sample
        return sample if len(sample) <= most else sample[spaced(len(sample), most)]

    def _means(self, values: Values) -> np.ndarray:
        mean = self.like.mean
        if mean is not None:
            return values.full(mean)
        found = self.like.family.expectation(*values.parameters(self.like))
        return np.broadcast_to(found, (len(values.vectors), values.frame.size))

    def _by_draws(
        self, frame: Frame, vectors: np.ndarray, target: str, levels: list[float]
    ) -> np.ndarray:
        values = Values(self.bound, vectors, frame, chance_for(self.bound, len(vectors)))
        means = Sample(self._means(values))
        mean, unseen = np.array(means.mean), np.flatnonzero(self._unseen(frame))
        if len(unseen):
            mean[unseen] = self._unseen_mean(frame.take(unseen), vectors)
        if target == "mean":
            return np.array([mean, *map(means.quantile, levels)])
        parameters = values.parameters(self.like)
        shape = (len(vectors), frame.size)
        return np.array(
            [mean, *(observations.mixed_quantile(self.like, parameters, shape, q) for q in levels)]
        )

    def _unseen_mean(self, frame: Frame, vectors: np.ndarray) -> np.ndarray:
        """With the spreads held at the estimate, since the average over them can be infinite."""
        bound, layout, link = self.bound, self.bound.layout, self.link
        held = [spread.index for spread in spreads_of(bound) if spread.partner is None]
        held += [layout.start(part) for part in layout.eta if part.name in layout.matrices]
        effects = [part for part in layout.theta if part.by in frame.codes]
        normal = all(
            part in bound.priors and bound.priors[part].family.is_normal for part in effects
        )
        # `moved` shifts all new levels together, and with `at` a row can have several.
        normal = normal and not bound.spec.indexed
        exact = link is not None and normal and is_linear_in_params(link.predictor)
        vectors = np.array(
            vectors[spaced(len(vectors), 1 if self.posterior is None else 1000)]
            if exact
            else vectors
        )
        vectors[:, held] = self.point[held]
        if not (exact and link):
            return self._means(Values(bound, vectors, frame, chance_for(bound, len(vectors)))).mean(
                axis=0
            )
        centres = Values(bound, vectors, frame).full(link.predictor)

        def moved(effect: Element) -> np.ndarray:
            chance: Callable[..., Any] = lambda part, codes: special.ndtr(1.0 * (part == effect))  # noqa: E731
            return Values(bound, vectors[:1], frame, chance).full(link.predictor)[0] - centres[0]

        spread = np.sqrt(sum(moved(effect) ** 2 for effect in effects))
        exposure = 1.0 if link.exposure is None else frame.data(link.exposure)
        return exposure * observations.link_average(link.inverse, centres, spread)


def _chunks(frame: Frame, most: int) -> Iterator[Frame]:
    if frame.size <= max(most, 1):
        yield frame
    else:
        for start in range(0, frame.size, max(most, 1)):
            yield frame.take(np.arange(start, min(start + max(most, 1), frame.size)))


def predict(
    predictor: Predictor,
    source: Any,
    prob: float,
    target: str,
    quantiles: Sequence[float],
    encoding: str | None,
    unseen: str,
) -> pd.DataFrame:
    if target not in TARGETS:
        raise SpecError(f"target must be 'observation' or 'mean', not {target!r}.")
    if unseen not in UNSEEN:
        raise SpecError(f"unseen must be 'population' or 'raise', not {unseen!r}.")
    used = predictor.uses(target)
    table, complete, frame = new_rows(predictor.bound, source, used, encoding, unseen)
    levels = [(1 - prob) / 2, (1 + prob) / 2, *quantiles]
    values = np.full((len(levels) + 1, table.size), np.nan)
    if frame.size:
        values[:, complete] = predictor(frame, target, levels)
    names = ["mean", "lower", "upper", *(f"q{q:.15g}" for q in quantiles)]
    return pd.DataFrame(values.T, index=table.index, columns=names)
