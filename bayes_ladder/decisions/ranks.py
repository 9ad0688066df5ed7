"""Which group is best, how sure that is, and what picking another would cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder import budgets
from bayes_ladder.decisions.subjects import by_label, is_chain, is_known, joint_values, require_fit
from bayes_ladder.errors import SpecError, nearest
from bayes_ladder.inference.sampler import refuse_too_many
from bayes_ladder.inference.solution import Options
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.quantities import Target, with_baseline
from bayes_ladder.posterior.tabulated import probability
from bayes_ladder.progress import progress

_SECTIONS = 20


def rank(
    fit: Fit,
    name: str | None = None,
    best: str | None = None,
    within: Any = None,
    *,
    prob: float = 0.9,
    kind: str = "level",
    draws: int | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """For each group: `p_best`, `regret`, `rank`, `rank_lower`, `rank_upper`, from joint draws.

    `best` is "high" or "low". `regret` is the expected distance from the best θ, `rank` orders
    the groups by expected rank from 1, and `mcse` is the Monte Carlo error of `p_best`. `within`
    holds a separate contest for each level of a column, or each value of a mapping by label.
    """
    require_fit(fit, "rank")
    if not isinstance(best, str) or best not in ("high", "low"):
        raise SpecError(f"Say which end is best, with best='high' or best='low', not {best!r}.")
    found, prob = with_baseline(fit.bound, fit.target(name, kind)), probability(prob)
    Options(seed=seed, draws=4 if draws is None else draws)  # checks both
    known = np.flatnonzero(found.rows([is_known(fit, q) for q in found.quantities]))
    if len(known) < 2:
        raise SpecError(f"{found.variable.name!r} has one value, so there is nothing to rank.")
    contests = pd.factorize(_contests(fit, found, within)[known])[0]
    order = np.argsort(contests, kind="stable")
    rows, available = known[order], fit.posterior.count
    count = draws or int(np.clip(budgets.RANK_VALUES // len(rows), 100, available or 20_000))
    count = min(count, available or count)
    refuse_too_many(count, len(rows), "Ask for fewer draws.")
    tally = _Tally(contests[order], count, is_chain(fit))
    with progress("Ranking", count) as report:
        for values in joint_values(fit, found.quantities, count, seed):
            tally.add(found.rows(values)[:, rows] * (-1 if best == "high" else 1))
            report(tally.done)
    frame = pd.DataFrame(tally.columns(prob), index=rows).reindex(range(len(found.index)))
    return frame.set_axis(found.index)


def _contests(fit: Fit, found: Target, within: Any) -> np.ndarray:
    """A code for each row, shared by those that compete. Each part of a grouped array competes
    with the same part in other groups."""
    by, width = found.parts[0].by, len(found.parts)
    if not by:
        if within is not None:
            raise SpecError(f"{found.variable.name!r} has no groups. Leave out `within`.")
        return np.zeros(width, int)
    grouping = fit.bound.layout.groupings[by]
    codes = np.zeros(len(grouping.levels), int)
    if isinstance(within, Mapping | pd.Series):
        values = by_label(pd.Series(within), grouping.levels, "`within`")
        codes = pd.factorize(values, use_na_sentinel=False)[0]
    elif within is not None:
        for column in within if isinstance(within, list | tuple) else [within]:
            outer = _outer_codes(fit, by, column)
            codes = pd.factorize(codes * (outer.max() + 1) + outer)[0]
    return (codes[:, None] * width + np.arange(width)).ravel()


def _outer_codes(fit: Fit, by: tuple[str, ...], column: Any) -> np.ndarray:
    labels = fit.bound.table.labels
    if fit.spec.is_indexed(by):
        raise SpecError(
            f"With at(), a row belongs to no one group of {', '.join(by)!r}, so `within` cannot "
            "name a column. Map each group's label to its contest."
        )
    if not isinstance(column, str) or column not in labels:
        raise SpecError(
            f"`within` must name a column of labels that the model uses ({nearest(column, labels)})"
            f", or map each group's label to its contest, not be {column!r}."
        )
    own, codes = (
        fit.bound.everything.codes[by],
        fit.bound.level_frame(by).table.labels[column].codes,
    )
    if (codes[own] != labels[column].codes)[own >= 0].any():
        raise SpecError(
            f"Some group of {', '.join(by)!r} lies in more than one level of {column!r}, so it "
            f"cannot be ranked within one. Group by {[column, *by]}."
        )
    return codes + 1


class _Tally:
    """Running totals over draws in which lower is better, with each contest's columns adjacent."""

    def __init__(self, contests: np.ndarray, count: int, chain: bool) -> None:
        self.contests, self.done = contests.astype(np.min_scalar_type(contests[-1])), 0
        self.starts = np.searchsorted(contests, np.arange(contests[-1] + 1))
        self.places = np.arange(len(contests)) - self.starts[contests] + 1
        self.ranks = np.empty((count, len(contests)), np.min_scalar_type(self.places.max()))
        self.regret, self.chain = np.zeros(len(contests)), chain
        self.rng = np.random.default_rng(0)

    def _order(self, values: np.ndarray) -> np.ndarray:
        order = np.argsort(values, axis=1)
        if not np.diff(np.take_along_axis(values, order, axis=1), axis=1).all():
            order = np.lexsort((self.rng.random(values.shape), values))  # a tie favours no label
        if len(self.starts) == 1:
            return order
        return np.take_along_axis(order, np.argsort(self.contests[order], 1, kind="stable"), 1)

    def add(self, values: np.ndarray) -> None:
        ranks = self.ranks[self.done : self.done + len(values)]
        np.put_along_axis(ranks, self._order(values), self.places[None], axis=1)
        leaders = np.minimum.reduceat(values, self.starts, axis=1)
        self.regret += (values - leaders[:, self.contests]).sum(axis=0)
        self.done += len(values)

    def columns(self, prob: float) -> dict[str, np.ndarray]:
        count = len(self.ranks)
        sections = np.array_split(self.ranks, min(_SECTIONS, count))
        wins = np.array([(section == 1).sum(axis=0) for section in sections])
        chance = wins.sum(axis=0) / count
        error = np.sqrt(chance * (1 - chance) / count)
        if self.chain:
            error = np.maximum(error, wins.std(axis=0, ddof=1) * np.sqrt(len(wins)) / count)
        overall = np.empty(len(chance), np.int64)
        overall[np.lexsort((self.ranks.sum(axis=0), self.contests))] = self.places
        self.ranks.sort(axis=0)
        tail = int((1 - prob) / 2 * count)
        return {
            "p_best": chance,
            "regret": self.regret / count,
            "rank": overall,
            "rank_lower": self.ranks[tail].astype(np.int64),
            "rank_upper": self.ranks[count - 1 - tail].astype(np.int64),
            "mcse": error,
        }
