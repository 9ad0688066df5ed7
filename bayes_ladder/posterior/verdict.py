"""Which stair is enough: the lowest that tells the same story as full Bayes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayes_ladder.errors import FitError, LadderError, listed
from bayes_ladder.expressions.tree import walk
from bayes_ladder.inference.averaging import posterior_average
from bayes_ladder.model.spreads import spreads_of
from bayes_ladder.numerics.pareto import LARGEST_K, smooth
from bayes_ladder.posterior.beliefs import Averaged, Posterior, Sampled
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.marginal import Mixture
from bayes_ladder.posterior.printing import Block, printable
from bayes_ladder.posterior.quantities import Target, target
from bayes_ladder.spec.algebra import Element
from bayes_ladder.spec.nodes import variables_in
from bayes_ladder.stairs.record import BAYES, MAP2, STAIRS, Stair

LARGEST_SHIFT, LARGEST_WIDTH, SHARE = 0.2, 0.2, 0.95
_PROB = 0.9
_LIMITS = "The verdict covers neither far tails nor unseen groups."


@dataclass(frozen=True, eq=False)
class Verdict:
    """`table` has a row for each lower stair. `shift` is its largest distance from full Bayes in
    posterior standard deviations, `narrowest` and `widest` are its intervals over those of full
    Bayes, `agree` is the smallest share of a Param's groups that pass, and `moved` names the
    groups and terms that fail, worst first."""

    enough: str | None
    sentence: str
    basis: str | None = None
    table: pd.DataFrame = field(default_factory=pd.DataFrame)

    def blocks(self) -> list[Block]:
        if not len(self.table):
            return []
        lines = ["Against full Bayes  agree  largest shift    interval width   disagree most"]
        for stair, row in self.table.iterrows():
            moved = ", ".join(map(printable, row["moved"][:3])) + ", …" * (len(row["moved"]) > 3)
            widths = f"{row['narrowest']:.2f}–{row['widest']:.2f}×"
            title = STAIRS[stair].caption
            figures = f"{row['agree']:>6.0%}{row['shift']:>12.2f} sd{widths:>18}"
            lines.append(f"{title:<19}{figures}   {moved}".rstrip())
        return [lines, _LIMITS]


@dataclass(frozen=True, eq=False)
class _Reference:
    """Full Bayes on one target, and its Monte Carlo error: in standard deviations for the
    estimate, and as a share for the width."""

    target: Target
    estimate: np.ndarray
    sd: np.ndarray
    width: np.ndarray
    error: np.ndarray


def _targets(fit: Fit) -> list[Target]:
    """Every grouped Param, and every ungrouped term of a linear predictor."""
    bound = fit.bound
    used: set[str] = set()
    for item, link in zip(bound.spec.observed, bound.links):
        if link is None:
            used |= {v.name for v in variables_in(item.likelihood.mean or item.likelihood.args[0])}
        else:
            used |= {part.name for part in walk(link.predictor) if isinstance(part, Element)}
    used -= {bound.layout.eta[spread.index].name for spread in spreads_of(bound)}
    used |= {param.name for param in bound.spec.params if param.by}
    return [target(bound, name) for name in bound.spec.variables if name in used]


def _references(fit: Fit, posterior: Posterior, ess: float) -> list[_Reference]:
    found = []
    for item in _targets(fit):
        rows = []
        for marginal in posterior.marginals(item.quantities):
            sd, lower, upper = marginal.interval(_PROB)
            # Only the part of the variance that comes through η is left to chance in a mixture.
            share = np.ones(len(sd))
            if isinstance(marginal, Mixture):
                within = marginal.spread(marginal.weights @ marginal.law.variance)
                share = np.sqrt(np.clip(1 - within / sd**2, 0.1, 1))
            rows.append(np.array([marginal.mean, sd, upper - lower, share / np.sqrt(ess)]))
        found.append(_Reference(item, *item.rows(rows)))
    return found


def _full_bayes(fits: Mapping[str, Fit]) -> tuple[list[_Reference], str] | str:
    """What to compare with and where it came from, or why there is nothing."""
    top = fits.get(BAYES.name)
    if top is not None:
        if top.status == "unreliable":
            return "stair 5 is unreliable, so there is no posterior to compare with"
        if top.options.method not in ("nuts", "smc") or (top.traits and not top.traits.exact):
            return "stair 5 was approximated, so there is no exact posterior to compare with"
        exact = not isinstance(top.posterior, Sampled) and "ess_bulk" not in top.diagnostics
        ess = (
            np.inf
            if exact
            else min(top.diagnostics.get("ess_bulk", 400), top.diagnostics.get("ess_tail", np.inf))
        )
        return _references(top, top.posterior, ess), "stair 5"
    fit = fits.get(MAP2.name) or list(fits.values())[-1]
    route = fit.integrator or fit.problem.routes.get("auto")
    if not route.traits.exact:
        return "Laplace's approximation cannot stand in for full Bayes; climb stair 5 too"
    averaged = fit.posterior if fit.step.describes_posterior else Averaged(posterior_average(route))
    assert isinstance(averaged, Averaged)
    ratios = averaged.average.importance_ratios()
    k = smooth(ratios)[1] if len(ratios) > 1 else 0.0
    # A large k means nothing when no weight is far above the mean.
    if k > LARGEST_K and np.exp(ratios - ratios.max()).mean() < 0.1:
        return f"importance sampling around stair 4 failed (Pareto k = {k:.2f}); climb stair 5 too"
    ess = np.inf if route.traits.is_closed else averaged.sample_size
    return _references(
        fit, averaged, ess
    ), f"importance sampling around stair 4, Pareto k = {k:.2f}"


def _compare(fit: Fit, references: list[_Reference]) -> dict[str, object]:
    shifts, ratios, shares, misses = [], [], [], []
    passes = fit.status != "unreliable"
    for full in references:
        name, grouped = full.target.variable.name, bool(getattr(full.target.variable, "by", ()))
        if name not in fit.names:
            passes = False
            continue
        own = fit.levels(name, _PROB) if grouped else fit.summary(_PROB).loc[full.target.index]
        shift = np.nan_to_num(
            np.abs(own["estimate"].to_numpy() - full.estimate) / full.sd, nan=np.inf, posinf=np.inf
        )
        ratio = np.nan_to_num(
            (own["upper"] - own["lower"]).to_numpy() / full.width, nan=np.inf, posinf=np.inf
        )
        # Two standard errors; that of a 90% interval's width is about 0.9 / √ESS of it.
        excess = np.maximum(
            shift / (LARGEST_SHIFT + 2 * full.error),
            np.abs(ratio - 1) / (LARGEST_WIDTH + 1.8 * full.error),
        )
        share = float(np.mean(excess <= 1))
        passes &= share >= (SHARE if grouped else 1)
        shifts.append(shift.max())
        ratios += [ratio.min(), ratio.max()]
        shares += [share] * grouped
        several = sum(bool(getattr(r.target.variable, "by", ())) for r in references) > 1
        for row in np.argsort(-excess)[: min(int((excess > 1).sum()), 20)]:
            label = full.target.index[row]
            misses.append(
                (-excess[row], f"{name}[{printable(label)}]" if grouped and several else label)
            )
    return {
        "passes": passes,
        "agree": min(shares, default=float(passes)),
        "shift": max(shifts, default=np.nan),
        "narrowest": min(ratios, default=np.nan),
        "widest": max(ratios, default=np.nan),
        "seconds": fit.seconds,
        "moved": [label for _, label in sorted(misses, key=lambda miss: miss[0])],
    }


def judge(fits: Mapping[str, Fit]) -> Verdict:
    try:
        with np.errstate(all="ignore"):
            full = _full_bayes(fits)
    except LadderError as error:
        full = str(error).rstrip(".")
    if isinstance(full, str):
        return Verdict(None, f"No verdict: {full}.")
    references, basis = full
    rows: dict[str, dict[str, object]] = {}
    for stair, fit in fits.items():
        try:
            with np.errstate(all="ignore"):
                rows |= {stair: _compare(fit, references)} if stair != BAYES.name else {}
        except FitError:
            continue  # a stair without intervals cannot be enough
    table = pd.DataFrame.from_dict(rows, orient="index")
    enough = next((stair for stair, row in rows.items() if row["passes"]), BAYES.name)
    source = "" if basis == "stair 5" else f" (found by {basis})"
    if enough != BAYES.name:
        sentence = _is_enough(STAIRS[enough], table.loc[enough], fits.get(BAYES.name), source)
    elif rows:
        sentence = _is_not_enough(table, source)
    else:
        sentence = "Only stair 5 was fitted, so there is no lower stair to compare with it."
    return Verdict(enough, sentence, basis, table)


def _is_enough(stair: Stair, row: pd.Series, top: Fit | None, source: str) -> str:
    cost = "" if top is None else f", in {row['seconds']:.2f} s against {top.seconds:.2f} s"
    exceptions = f"; the exceptions are {listed(row['moved'], 3)}" if row["moved"] else ""
    return (
        f"{stair.heading} is enough: {row['agree']:.0%} of its estimates are within "
        f"{LARGEST_SHIFT} sd of full Bayes{source}, with intervals within "
        f"{LARGEST_WIDTH:.0%}{cost}{exceptions}."
    )


def _is_not_enough(table: pd.DataFrame, source: str) -> str:
    best = table.sort_values(["agree", "shift"], ascending=[False, True]).iloc[0]
    fault = f"and disagrees most on {listed(best['moved'], 3)}" if best["moved"] else ""
    return (
        f"Full Bayes is needed{source}: the closest lower stair, {STAIRS[best.name].title}, is "
        f"up to {best['shift']:.2f} sd away with intervals {best['narrowest']:.2f} to "
        f"{best['widest']:.2f} times as wide, {fault or 'but is unreliable'}."
    )
