"""A variable against a threshold, a group against a group, and a model against a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder import budgets
from bayes_ladder.decisions.subjects import (
    by_label,
    is_chain,
    is_known,
    joint_values,
    monte_carlo_error,
    require_fit,
)
from bayes_ladder.errors import DataError, SpecError, listed, nearest
from bayes_ladder.expressions.tree import Expr, walk
from bayes_ladder.model.values import Quantity, Values
from bayes_ladder.numerics import laws
from bayes_ladder.numerics.law_grids import grid
from bayes_ladder.posterior.beliefs import Conditional
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.marginal import Marginal, Mixture, Sample
from bayes_ladder.posterior.quantities import Target, find_labels, with_baseline
from bayes_ladder.posterior.tabulated import probability
from bayes_ladder.routes.route import IndependentGroups
from bayes_ladder.spec.algebra import Element, expand, weights
from bayes_ladder.stairs.roles import evidence_hypers
from bayes_ladder.tables.labels import locate, meaning


def exceeds(fit: Fit, name: str | None, threshold: Any, *, kind: str = "level") -> pd.Series:
    """P(θ > threshold) for each label.

    The threshold is a number, one for each label, or a variable's name, which is then compared
    jointly. Where the answer rests on draws, `.attrs["mcse"]` is its largest Monte Carlo error.
    """
    require_fit(fit, "exceeds")
    found, posterior = fit.target(name, kind), fit.posterior
    quantities, width = found.quantities, len(found.quantities)
    if isinstance(threshold, str):
        pairs = _against(fit, found, _rival(fit, found, threshold, kind))
    else:
        limits = _limits(threshold, found.index)
        pairs = [
            (quantity, marginal, limits[at::width] if np.ndim(limits) else limits)
            for at, (quantity, marginal) in enumerate(
                zip(quantities, posterior.marginals(quantities))
            )
        ]
    chances, errors = [], []
    for quantity, marginal, limit in pairs:
        chances.append(np.where(is_known(fit, quantity), _above(marginal, limit), np.nan))
        if isinstance(marginal, Sample):
            errors.append(_error_of_chance(marginal, limit, is_chain(fit, quantity)).max())
    result = pd.Series(np.clip(found.rows(chances), 0, 1), found.index, name="probability")
    if errors:
        result.attrs["mcse"] = float(max(errors))
    return result


def _above(marginal: Marginal, limit: Any) -> np.ndarray:
    if isinstance(marginal, Mixture) and np.ndim(limit) == 2 and limit.shape[1] == 1:
        with np.errstate(all="ignore"):  # one threshold for each η keeps the columns distinct
            return marginal.spread(marginal.weights @ marginal.law.sf(limit))
    return marginal.above(limit)


def _error_of_chance(sample: Sample, limit: Any, chain: bool) -> np.ndarray:
    hits = sample.values > limit
    shares = np.ones(len(hits)) if sample.weights is None else sample.weights + 1e-300
    return monte_carlo_error(
        lambda rows: shares[rows] @ hits[rows] / shares[rows].sum(), len(hits), chain
    )


def _limits(threshold: Any, index: pd.Index) -> np.ndarray:
    if isinstance(threshold, Mapping | pd.Series):
        threshold = by_label(pd.Series(threshold), index, "The threshold")
    limits = np.asarray(threshold)
    if limits.dtype.kind not in "fiu" or limits.shape not in ((), index.shape):
        raise SpecError(
            f"A threshold is a number, a variable's name, or {len(index):,} numbers by label."
        )
    if np.isnan(limits).any():
        raise SpecError("The threshold is NaN. Give a number, or a variable's name.")
    return limits.astype(float)


def _rival(fit: Fit, found: Target, name: str, kind: str) -> Expr:
    """The variable that serves as the threshold, as one value for each of the target's rows."""
    other = fit.target(name, kind)
    if len(other.parts) > 1 or not fit.bound.is_within(found.parts[0].by, other.parts[0].by):
        raise SpecError(
            f"{name!r} has more than one value for some element of {found.variable.name!r}, so it "
            "cannot be the threshold. Name a scalar, or use contrast()."
        )
    rival = other.quantities[0].expr
    if fit.bound.layout.derived.keys() & {name, found.variable.name}:
        return rival  # its scale is the one that the user wrote
    for quantity in found.quantities:
        own = expand(rival)
        left = [
            k
            for k, c in expand(quantity.expr - rival).items()
            if abs(c) > 1e-7 * abs(own.get(k, 0))
        ]
        is_effect = all(isinstance(v, Element) and v.by for key in left for v in key.variables)
        shared = {part for part in walk(rival) if isinstance(part, Element)} & {
            *walk(quantity.expr)
        }
        if shared and not is_effect:
            raise SpecError(
                f"The levels of {found.variable.name!r} are on the response's scale with the "
                f"covariates at their means, and {name!r} is not. To compare each group with the "
                "population, use the threshold 0 with kind='effect'."
            )
    return rival


def _against(fit: Fit, found: Target, rival: Expr) -> list[tuple[Quantity, Marginal, Any]]:
    """Given η a Hyper is a number; any other rival is subtracted."""
    posterior, quantities = fit.posterior, found.quantities
    if isinstance(posterior, Conditional) and posterior.is_of_eta(Quantity(rival)):
        with np.errstate(all="ignore"):
            closed = posterior.closed_forms(quantities)
        if all(isinstance(marginal, Mixture) for marginal in closed):
            limit = Values(fit.bound, posterior.nodes[0]).full(rival)
            return [(q, marginal, limit) for q, marginal in zip(quantities, closed) if marginal]
    gaps = [Quantity(q.expr - rival, q.frame) for q in quantities]
    return [(gap, marginal, 0.0) for gap, marginal in zip(gaps, posterior.marginals(gaps))]


def contrast(
    fit: Fit, name: str | None, a: Any, b: Any, *, prob: float = 0.9, kind: str = "level"
) -> pd.Series:
    """θ in group `a` minus θ in group `b`: `estimate`, `sd`, `lower`, `upper` and `p_positive`.

    Where the answer rests on draws, `mcse` is the Monte Carlo error of `p_positive`.
    """
    require_fit(fit, "contrast")
    found, prob = fit.target(name, kind), probability(prob)
    if not all(isinstance(label, str) and label in found.index for label in (a, b)):
        found = with_baseline(fit.bound, found)
        a, b = (_without_name(found.variable.name, label) for label in (a, b))
    places = _places(fit, found, [a, b])
    if places[0] == places[1]:
        raise SpecError(f"Both sides of the contrast are {a!r}. Name two different groups.")
    sides = []
    for row, at in (divmod(place, len(found.parts)) for place in places):
        quantity = found.quantities[at]
        sides.append(Quantity(quantity.expr, quantity.frame.take(np.array([row]))))
    for label, side in zip((a, b), sides):
        if not is_known(fit, side).all():
            raise SpecError(f"Stair 1 knows nothing about the group {label!r}. Use a higher stair.")
    with np.errstate(all="ignore"):
        gap = _difference(fit, sides)
        point = np.subtract(*fit.estimates(sides))
        columns = dict(zip(("sd", "lower", "upper"), gap.interval(prob)), p_positive=gap.above(0.0))
    if isinstance(gap, Sample):
        columns["mcse"] = _error_of_chance(gap, 0.0, is_chain(fit))
    values = {key: float(value[0]) for key, value in {"estimate": point, **columns}.items()}
    return pd.Series(values, name=f"{a} − {b}")


def _without_name(name: str, label: Any) -> Any:
    """The label of a category that is written as its coefficient would be, as in `arm[drug]`."""
    is_wrapped = isinstance(label, str) and label.startswith(f"{name}[") and label.endswith("]")
    return label[len(name) + 1 : -1] if is_wrapped else label


def _places(fit: Fit, found: Target, labels: list[Any]) -> list[int]:
    if len(found.index) < 2:
        raise SpecError(f"{found.variable.name!r} has one value, so there is nothing to contrast.")
    if len(found.parts) == 1:
        return find_labels(fit.bound, found.parts[0].by, labels).tolist()
    choices = found.index.tolist()
    if found.index.nlevels == 1:
        places = locate(found.index, pd.Index(labels, tupleize_cols=False))
        labels = [label if at < 0 else choices[at] for label, at in zip(labels, places)]
    for label in labels:
        if label not in choices:
            raise SpecError(
                f"There is no element {label!r}. The nearest are {nearest(label, choices[:2000])}."
            )
    return [choices.index(label) for label in labels]


def _difference(fit: Fit, sides: list[Quantity]) -> Marginal:
    posterior = fit.posterior
    # Only a conjugate pair's groups are independent given η.
    if isinstance(posterior, Conditional) and isinstance(posterior.route.theta, IndependentGroups):
        first, second = posterior.closed_forms(sides)
        if isinstance(first, Mixture) and isinstance(second, Mixture):
            if not isinstance(first.law, laws.Normal):
                return _SkewedDifference(first.law, second.law, first.weights)
            mean = first.law.mean - second.law.mean
            return Mixture(
                laws.Normal(mean, first.law.variance + second.law.variance), first.weights
            )
    count = posterior.count or int(
        np.clip(budgets.CONTRAST_VALUES // fit.bound.layout.size, 1000, 20_000)
    )
    return Sample(np.concatenate([x - y for x, y in joint_values(fit, sides, count)]))


class _SkewedDifference(Marginal):
    """The narrower law by quadrature, and the wider by its distribution function."""

    def __init__(self, first: laws.Law, second: laws.Law, weights: np.ndarray) -> None:
        gap = laws.Normal(first.mean - second.mean, first.variance + second.variance)
        self.moments = Mixture(gap, weights)
        self.first_is_wider = (weights @ (first.variance - second.variance))[0] > 0
        self.wide, narrow = (first, second) if self.first_is_wider else (second, first)
        values, shares, _ = grid(narrow, int(np.clip(40_000 // len(weights), 81, 8001)))
        self.values, self.shares = values[..., 0], shares[..., 0] * weights[:, None]

    @property
    def mean(self) -> np.ndarray:
        return self.moments.mean

    @property
    def sd(self) -> np.ndarray:
        return self.moments.sd

    def above(self, threshold: Any) -> np.ndarray:
        if self.first_is_wider:
            chances = self.wide.sf(self.values + threshold)
        else:
            chances = self.wide.cdf(self.values - threshold)
        return np.array([min(np.vdot(self.shares, chances), 1.0)])

    def quantile(self, q: float) -> np.ndarray:
        from scipy.optimize import brentq

        mean, reach = self.mean[0], self.sd[0] / np.sqrt(min(q, 1 - q))  # Chebyshev's bound
        score = brentq(lambda z: self.above(mean + z * reach)[0] - (1 - q), -1.01, 1.01, xtol=1e-8)
        return np.array([mean + score * reach])


def compare(*fits: Fit, names: Sequence[str] | None = None) -> pd.DataFrame:
    """AIC and BIC of stair-3 fits to the same rows, in the order given. Lower is better.

    `parameters` counts the maximised Hypers and, as lme4 does, a REML fit's coefficients.
    """
    if not fits or (names is not None and len(names) != len(fits)):
        raise SpecError("compare takes one or more stair-3 fits, and as many `names` if any.")
    for fit in fits:
        require_fit(fit, "compare")
        if not fit.step.maximises_evidence or fit.bound.frozen is not None:
            what = "an updated fit" if fit.step.maximises_evidence else fit.step.title
            raise SpecError(
                f"AIC and BIC need the evidence maximised over η, which {what} does not have. "
                "Fit stair 3, or use az.compare on bl.predictive(fit)."
            )
    for other in fits[1:]:
        _require_same_rows(fits[0], other)
        if _flat_terms(other) != _flat_terms(fits[0]):
            raise SpecError(
                "REML fits are comparable only with the same coefficients, since flat priors give "
                "the evidence an arbitrary scale. Refit them all with reml=False."
            )
    frame = pd.DataFrame(
        {
            "parameters": [len(evidence_hypers(f.bound)) + len(_flat_terms(f)) for f in fits],
            "log_evidence": [fit.log_evidence for fit in fits],
        },
        index=pd.Index(range(len(fits)) if names is None else list(names), name="model"),
    )
    rows = max(sum(f.table.count for f in fits[0].bound.frames), 1)
    for key, penalty in (("aic", 2.0), ("bic", np.log(rows))):
        frame[key] = penalty * frame["parameters"] - 2 * frame["log_evidence"]
    return frame.assign(
        delta_aic=frame.aic - frame.aic.min(), delta_bic=frame.bic - frame.bic.min()
    )


def _flat_terms(fit: Fit) -> list[tuple[Any, ...]]:
    """What identifies each Param with a flat prior: its grouping and its column's moments."""
    bound, terms = fit.bound, []
    for part in bound.layout.theta:
        if not bound.spec.variables[part.name].prior.family.proper:
            moments = []
            for link, frame in zip(bound.links, bound.frames):
                column = weights(link.predictor).get(part) if link else None
                if column is not None:
                    moments += [f"{frame.mean(column * column):.8e}", str(column)]
            terms.append((part.by, moments or [str(part)]))
    return sorted(terms)


def _require_same_rows(first: Fit, second: Fit) -> None:
    tables = first.bound.table, second.bound.table
    shared = sorted(tables[0].labels.keys() & tables[1].labels.keys())
    reduced = any(table.frequency is not None for table in tables)
    prints = [_fingerprints(fit, shared, reduced) for fit in (first, second)]
    if prints[0] != prints[1]:
        counts = " and ".join(f"{table.count:,}" for table in tables)
        responses = dict.fromkeys(o.name for fit in (first, second) for o in fit.spec.observed)
        raise DataError(
            f"The fits describe different rows ({counts} rows of {listed(responses)}), so their "
            "evidence is not comparable. Fit the same response on the same rows, leaving out any "
            "with a missing value in either model."
        )
    kinds = [sorted(o.likelihood.family.discrete for o in f.spec.observed) for f in (first, second)]
    if kinds[0] != kinds[1]:
        raise SpecError(
            "One fit gives probabilities of counts and another densities, which are not "
            "comparable. Use families of one kind."
        )


def _label_hash(label: Any) -> int:
    """A whole number goes by its digits too, since Python hashes −1 and −2 alike."""
    value = meaning(label)
    return hash((value, f"{value:d}" if isinstance(value, int) else ""))


def _fingerprints(fit: Fit, labels: list[str], reduced: bool) -> list[tuple[int, Any]]:
    """For each `Observed`, a summary of its rows that does not depend on their order."""
    found: list[tuple[int, Any]] = []
    for item, frame in zip(fit.spec.observed, fit.bound.frames):
        if reduced:  # the rows themselves are gone
            found.append((frame.table.count, f"{frame.mean(item.response):.8e}"))
            continue
        columns = [frame.column(item.response) + 0.0]
        for name in labels:
            coded = frame.table.labels[name]
            hashes = np.array([_label_hash(label) for label in coded.levels.tolist()])
            columns.append(hashes[coded.codes])
        rows = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
        found.append((frame.size, int(rows.to_numpy().sum())))
    return sorted(found)
