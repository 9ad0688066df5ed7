"""What a printed fit shows."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayes_ladder.errors import FitError, listed
from bayes_ladder.inference.solution import exactly
from bayes_ladder.posterior.printing import Block, figure
from bayes_ladder.posterior.tabulated import Tabulated
from bayes_ladder.routes.pairs import GammaPair, NormalPair
from bayes_ladder.spec.nodes import Hyper

_SHOWN = 10


def extract(frame: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """At most a few groups, from the smallest to the largest."""
    if len(frame) <= _SHOWN + 2:
        return frame, ""
    order = np.argsort(frame["n"].to_numpy(), kind="stable")
    chosen = order[np.linspace(0, len(frame) - 1, _SHOWN).astype(int)]
    return frame.iloc[
        chosen
    ], f" ({_SHOWN} of {len(frame):,} groups, from the smallest to the largest)"


def data_line(fit: Tabulated) -> str:
    groups = [
        f"{len(labels.levels):,} levels of {':'.join(by)}"
        for by, labels in fit.bound.layout.groupings.items()
    ]
    rows = fit.bound.table.count
    return ", ".join([f"{rows:,} row{'s' * (rows != 1)}", *groups])


def unused_priors(fit: Tabulated) -> str:
    spec = fit.spec
    with_prior = [name for name, variable in spec.variables.items() if variable.prior.family.proper]
    hypers = [name for name in with_prior if isinstance(spec.variables[name], Hyper)]
    if fit.step.holds_eta:
        held = [name for name in spec.variables if name in spec.held]
        return (
            "Held at their nominal values or priors' medians, so their priors were not used: "
            f"{listed(held, 20)}." * bool(held)
        )
    unused = [] if fit.step.uses_hyper_priors else hypers if fit.step.pools else with_prior
    return (
        f"Priors not used on this stair, beyond their ranges: {listed(unused, 20)}."
        if unused
        else ""
    )


def evidence_line(fit: Tabulated) -> str:
    if fit.log_likelihood is not None:
        return f"log likelihood {fit.log_likelihood:.2f}"
    if fit.log_evidence is not None:
        return f"log evidence {fit.log_evidence:.2f}"
    found, (chains, draws) = fit.diagnostics, fit.draws_shape
    parts = [f"{chains} × {draws:,} draws"]
    if "r_hat" in found:
        parts += [
            f"R-hat {found['r_hat']:.3f}",
            f"ESS {found['ess_bulk']:,.0f}",
            f"{found['divergences']:.0f} divergent",
        ]
    return ", ".join(parts + ([f"Pareto k {found['pareto_k']:.2f}"] if "pareto_k" in found else []))


def grouped(fit: Tabulated) -> list[str]:
    return [param.name for param in fit.spec.params if param.by and param.name in fit.names]


def fit_blocks(fit: Tabulated) -> list[Block]:
    route = f", {fit.route} route" * (fit.route != "none") + f", by {fit.options.method}" * (
        fit.options.method != "nuts"
    )
    blocks: list[Block] = [
        [f"{fit.step.heading}: {fit.status}{route}", f"{data_line(fit)}; {evidence_line(fit)}"],
        *fit.notes,
    ]
    try:
        blocks += ["Estimates with 90% intervals" * bool(len(fit.summary())), fit.summary()]
        for name in grouped(fit):
            frame, which = extract(fit.groups(name))
            blocks += [f"{name}: {fit.target(name).meaning}{which}", frame]
    except FitError as error:
        blocks.append(f"No intervals: {error}")
    return [*blocks, *pseudo_data(fit), repr(fit.spec).splitlines(), unused_priors(fit)]


def pseudo_data(fit: Tabulated) -> list[str]:
    """A conjugate prior, as the data that it is worth."""
    route = fit.problem.routes.conjugate
    if route is None or fit.route != route.name or not fit.step.pools:
        return []
    mean, spread, sigma = route.inputs(np.nan_to_num(fit.eta, nan=1.0))[0]
    if isinstance(route.pair, NormalPair):
        rows = route.pair.amount.sum() / max(route.pair.rows, 1)
        worth = (sigma / spread) ** 2 / (rows or 1.0)
        unit = f"typical rows with a mean of {figure(mean, spread)}"
    elif not exactly(mean):
        return []
    elif isinstance(route.pair, GammaPair):
        worth, unit = spread / mean, f"units of exposure at a rate of {mean:#.2g}"
    else:
        worth, unit = spread, f"trials at a rate of {mean:#.2g}"
    amount = f"{worth:,.0f}" if worth >= 10 else f"{worth:.2g}"
    amount = "infinitely many" if np.isinf(exactly(worth)) else amount
    return [f"For each group, the prior is worth {amount} {unit}."]
