"""Turn the sums of each cell into a few weighted rows that have the same likelihood."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import narwhals as nw
import numpy as np
from scipy.special import gammaln, xlogy

from bayes_ladder.errors import DataError
from bayes_ladder.expressions.tree import Const, Expr, number, walk
from bayes_ladder.families.family import Conjugacy
from bayes_ladder.model.frames import Frame
from bayes_ladder.reduction.plan import Plan
from bayes_ladder.reduction.queries import Cells, Queries
from bayes_ladder.tables.table import Table

# Sums of squares may lose this factor to cancellation before they are taken again.
_MOST_CANCELLATION = 1e6
# A variance below this share of the mean square is rounding.
_ROUNDING = 1e-14
# A standard error so many times the usual one gives a row no say in the likelihood.
_MUTE = 1e15
# Added to the measures' correlations, so that it outweighs the rounding error of their sums.
_RIDGE = 1e-9


def reduce_rows(
    queries: Queries, plan: Plan, is_delicate: Callable[[Frame], bool]
) -> tuple[Table, list[str]]:
    """The equivalent rows, and the notes on what was left out.

    Sums of squares keep half the digits of a difference between nearly collinear columns. If the
    rows are that delicate, the sums are taken again on decorrelated measures, which keeps them all.
    """
    if not plan.is_normal:
        return _count_rows(queries, plan)
    responses = _in_response(plan)
    moments = _Moments(queries, plan, local=False)
    notes = moments.cells.notes
    if not moments.is_accurate(responses):
        moments = _Moments(queries, plan, local=True)
    table = _normal_rows(plan, moments)
    if not responses.all() and is_delicate(Frame(table)):
        table = _normal_rows(plan, _Moments(queries, plan, local=True, basis=moments.root()))
    return table, notes


def _in_response(plan: Plan) -> np.ndarray:
    parts = set(walk(plan.observed.response))
    return np.array([measure in parts for measure in plan.measures])


def _table(
    plan: Plan,
    cells: Cells,
    cell: np.ndarray,
    frequency: np.ndarray,
    measures: dict[Expr, np.ndarray],
    amounts: np.ndarray,
    constant: float,
) -> Table:
    keys = Frame(replace(cells.keys.take(cell), index=None))
    numbers = {atom: measures[part] * keys.data(rest) for atom, (part, rest) in plan.atoms.items()}
    if plan.amount is not None:
        numbers[plan.amount] = amounts
    numbers |= keys.table.numbers
    return replace(keys.table, numbers=numbers, frequency=frequency, constant=constant)


def _refuse_overflow(*values: Any) -> None:
    if not all(np.isfinite(x).all() for x in values):
        raise DataError(
            "The sums over the rows are not finite. Rescale the columns, and check that no "
            "standard deviation is 0 or negative."
        )


def _log_factorial(k: Any) -> Any:
    """Stirling's series for (k + 8)!, less the eight extra factors. Few engines have log Γ."""
    x = k + 9.0
    z = 1 / (x * x)
    series = (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z / 1188)))) / x
    pair = (k + 1.0) * (k + 8.0)  # the other pairs of factors exceed this one by 6, 10 and 12
    extra = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0)
    return (x - 0.5) * x.log() - x + series - extra.log() + math.log(2 * math.pi) / 2


def _count_rows(queries: Queries, plan: Plan) -> tuple[Table, list[str]]:
    """A cell's events and trials, dealt out evenly among its rows: three kinds of row at most."""
    like, response = plan.observed.likelihood, plan.observed.response
    is_poisson = like.family.conjugacy is Conjugacy.GAMMA_POISSON
    each = number(like.trials or Const(1.0)) if plan.amount is None else None
    amount = queries.value(plan.amount or like.trials or Const(1.0))
    sums = {} if plan.amount is None else {"amount": amount}
    if plan.atoms:
        k = sums["events"] = queries.value(response)
        if is_poisson:
            sums["ways"] = _log_factorial(k) * -1
            if plan.amount is not None:
                sums["ways"] += k * nw.when(amount > 0).then(amount).otherwise(1.0).log()
        elif each != 1:
            top = math.lgamma(amount + 1) if plan.amount is None else _log_factorial(amount)
            sums["ways"] = top - _log_factorial(k) - _log_factorial(amount - k)
    cells = queries.cells(plan, sums)
    rows = cells.rows
    events = cells.sums["events"] if plan.atoms else rows * Frame(cells.keys).data(response)
    amounts = rows * amount if plan.amount is None else cells.sums["amount"]
    _refuse_overflow(events, amounts)
    spare = np.array([events % rows, 0 * rows if is_poisson else amounts % rows])
    edges = np.vstack([0 * rows, np.sort(spare, axis=0), rows]).T
    cell, kind = np.nonzero(np.diff(edges))
    first, frequency = edges[cell, kind], np.diff(edges)[cell, kind]
    k = (events // rows)[cell] + (first < spare[0, cell])
    if is_poisson:
        n = (amounts / rows)[cell]
        ways = xlogy(k, n) - gammaln(k + 1)
    else:
        n = (amounts // rows)[cell] + (first < spare[1, cell])
        ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    constant = float(cells.sums["ways"].sum() - frequency @ ways) if "ways" in sums else 0.0
    measures = dict.fromkeys(plan.measures, k)
    return _table(plan, cells, cell, frequency, measures, n, constant), cells.notes


class _Moments:
    """Each cell's mean and covariance of the measures, with rows weighted by their precision.

    The sums are taken about one typical row or, with `local`, about each cell's smallest values.
    Given a `basis`, they are of the coordinates z in which the measures are typical + `basis` z.
    """

    def __init__(
        self, queries: Queries, plan: Plan, local: bool, basis: np.ndarray | None = None
    ) -> None:
        values = measures = [queries.value(measure) for measure in plan.measures]
        size, frame, watched = len(values), None, []
        origins: list[Any] = [queries.origin(measure) for measure in plan.measures]
        self.typical, self.basis, rows = np.array(origins), basis, queries.complete
        if basis is not None:
            rows, values = _solved(rows, basis, [x - at for x, at in zip(measures, origins)])
            watched = measures  # to know where they are constant, which z does not show exactly
        if local:
            frame = _with_origins(rows, queries.keys(plan), values + watched)
            origins = _origins(size + len(watched))
        weighted = shifted = [value - origin for value, origin in zip(values, origins)]
        sums = {f"reach{i}": x - origins[size + i] for i, x in enumerate(watched)}
        if plan.amount is not None:
            error = queries.value(plan.amount)
            error = nw.when(error == math.inf).then(1.0).otherwise(error)
            sums |= {"weight": 1 / (error * error), "log_error": error.log()}
            sums |= {f"plain{i}": x for i, x in enumerate(shifted)}
            weighted = [x * sums["weight"] for x in shifted]
        pairs = list(combinations_with_replacement(range(size), 2))
        sums |= {f"first{i}": x for i, x in enumerate(weighted)}
        sums |= {f"second{i}_{j}": weighted[i] * shifted[j] for i, j in pairs}
        kept_whole = _origin_names(len(origins)) if local else []
        self.cells = cells = queries.cells(plan, sums, frame, kept_whole)
        _refuse_overflow(*cells.sums.values())

        def stacked(prefix: str, first: int = 0) -> np.ndarray:
            columns = [cells.sums[f"{prefix}{first + i}"] for i in range(size)]
            return np.array(columns).T.reshape(-1, size)

        self.weight = cells.sums.get("weight", cells.rows)
        self.origin = stacked("origin") if local else np.array(origins)
        self.mean = stacked("first") / self.weight[:, None]
        self.plain_mean = stacked("plain") / cells.rows[:, None] if plan.amount else self.mean
        second = np.empty((len(cells.rows), size, size))
        for i, j in pairs:
            second[:, i, j] = second[:, j, i] = cells.sums[f"second{i}_{j}"] / self.weight
        self.squares = np.einsum("cii->ci", second)
        self.covariance = second - self.mean[:, :, None] * self.mean[:, None, :]
        self.covariance[cells.rows == 1] = 0.0
        self._still = (stacked("reach") if watched else self.squares) == 0
        self._constants = stacked("origin", size) if watched else self.origin

    def measures(self, cell: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The measures at offsets from the cells' means. A constant one stays exactly as it is."""
        origin, constants = (
            np.broadcast_to(x, self.mean.shape) for x in (self.origin, self._constants)
        )
        found = origin[cell] + (self.mean[cell] + offsets)
        if self.basis is not None:
            found = self.typical + found @ self.basis.T
        return np.where(self._still[cell], constants[cell], found)

    def is_accurate(self, responses: np.ndarray) -> bool:
        """The response's spread must survive within cells; a covariate's, over the whole table."""
        weight = self.weight * ~self.cells.silent
        if not weight.any():
            return True
        variances = np.einsum("cii->ci", self.covariance)
        between = (self.mean - np.average(self.mean, axis=0, weights=weight)) ** 2
        overall = weight @ self.squares <= _MOST_CANCELLATION * (weight @ (variances + between))
        weight = weight * (self.cells.rows > 1)
        within = weight @ self.squares <= _MOST_CANCELLATION * (weight @ variances)
        return bool(overall.all() and within[responses].all())

    def root(self) -> np.ndarray:
        """A Cholesky factor of the covariance within cells, even where that is singular."""
        squares = np.average(self.squares, axis=0, weights=self.weight)
        scale = np.sqrt(np.where(squares > 0, squares, 1.0))
        pooled = np.average(self.covariance, axis=0, weights=self.weight) / np.outer(scale, scale)
        ridge = _RIDGE - min(np.linalg.eigvalsh(pooled)[0], 0.0)
        return scale[:, None] * np.linalg.cholesky(pooled + ridge * np.eye(len(scale)))

    def directions(self) -> np.ndarray:
        """By cell, rows whose outer products sum to the covariance; those of no length are 0."""
        scale = np.sqrt(np.where(self.squares > 0, self.squares, 1.0))
        values, vectors = np.linalg.eigh(self.covariance / scale[:, :, None] / scale[:, None, :])
        values[(values < _ROUNDING) | self.cells.silent[:, None]] = 0.0
        return np.sqrt(values)[:, :, None] * vectors.transpose(0, 2, 1) * scale[:, None, :]


def _solved(frame: Any, lower: np.ndarray, values: list[Any]) -> tuple[Any, list[Any]]:
    """Forward substitution in each row, as new columns of the frame."""
    solved: list[Any] = []
    for place, (value, row) in enumerate(zip(values, lower.tolist())):
        for weight, earlier in zip(row, solved):
            value = value - earlier * weight
        frame = frame.with_columns(**{f"solved{place}": value / row[place]})
        solved.append(nw.col(f"solved{place}"))
    return frame, solved


def _origin_names(size: int) -> list[str]:
    return [f"origin{i}" for i in range(size)]


def _origins(size: int) -> list[Any]:
    return [nw.col(name) for name in _origin_names(size)]


def _with_origins(rows: Any, keys: list[str], values: list[Any]) -> Any:
    keys, names = [*keys, "all"], _origin_names(len(values))
    rows = rows.with_columns(all=nw.lit(0))
    smallest = rows.with_columns(**dict(zip(names, values))).group_by(keys)
    return rows.join(smallest.agg(nw.col(name).min() for name in names), on=keys)


def _normal_rows(plan: Plan, moments: _Moments) -> Table:
    """A cell whose covariance has rank r becomes 2r rows, at its mean ± √r times each direction."""
    cells, directions = moments.cells, moments.directions()
    used = directions.any(axis=2)
    rank, (spread, which) = used.sum(axis=1), np.nonzero(used)
    steps = directions[spread, which] * np.sqrt(rank[spread, None])
    still = np.flatnonzero(rank == 0)
    cell = np.concatenate([spread, spread, still])
    offsets = np.concatenate([steps, -steps, 0 * moments.mean[still]])
    frequency = (cells.rows / np.maximum(2 * rank, 1))[cell]
    errors, constant = np.sqrt(cells.rows / moments.weight)[cell], 0.0
    if plan.amount is not None:
        if not _in_response(plan).all():
            # Priors and levels use the covariates' unweighted means. To keep those, half of each
            # cell's frequency goes to a row that balances them and has no say in the likelihood.
            balanced = np.flatnonzero(rank)
            share = np.where(rank[cell] > 0, 0.5, 1.0)
            mute = _MUTE * np.sqrt(cells.rows / moments.weight)[balanced]
            errors = np.append(errors * np.sqrt(share), mute)
            frequency = np.append(frequency * share, cells.rows[balanced] / 2)
            offsets = np.vstack([offsets, 2 * (moments.plain_mean - moments.mean)[balanced]])
            cell = np.append(cell, balanced)
        speaks = ~cells.silent[cell]
        constant = float(
            frequency[speaks] @ np.log(errors[speaks])
            - cells.sums["log_error"][~cells.silent].sum()
        )
        errors[~speaks] = np.inf
    points = np.ascontiguousarray(moments.measures(cell, offsets).T)
    measures = dict(zip(plan.measures, points))
    return _table(plan, cells, cell, frequency, measures, errors, constant)
