"""A fit beside the exact answer, computed by code that the fit did not use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.checks import draws as check_draws
from bayes_ladder.checks import optima as check_optima
from bayes_ladder.checks.brute_force import affordable_nodes, integrate
from bayes_ladder.checks.dense_algebra import LinearNormal
from bayes_ladder.checks.lines import Line
from bayes_ladder.checks.textbook import ClosedForm, pair
from bayes_ladder.errors import SpecError, listed
from bayes_ladder.posterior import printing
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.quantities import find_labels
from bayes_ladder.stairs.record import stair_of

# The most entries of a dense design matrix, each of which a scan visits a few hundred times.
_MOST_DENSE = 300_000


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """`table` has a row for each comparison: `fit`, `exact`, their `gap`, its `limit` and `unit`,
    and `ok`. `closed_form` says whether there was an exact answer, or only diagnostics."""

    stair: str
    table: pd.DataFrame
    closed_form: bool
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return bool(self.table["ok"].all())

    def __bool__(self) -> bool:
        return self.ok

    @property
    def sentence(self) -> str:
        if not self.ok:
            outcome = f"FAILS on {listed(list(self.table.index[~self.table['ok']]), 5)}"
        else:
            outcome = (
                "agrees with the closed form" if self.closed_form else "passes its diagnostics"
            )
        return f"The fit on {stair_of(self.stair).title} {outcome}."

    def blocks(self) -> list[printing.Block]:
        shown = self.table.assign(ok=np.where(self.table["ok"], "yes", "NO"))
        return [self.sentence, *self.notes, shown]

    def __repr__(self) -> str:
        return printing.text(self.blocks())

    def _repr_html_(self) -> str:
        return printing.markup(self.blocks())


def _closed_form(fit: Fit) -> ClosedForm | str:
    """The model's formulas, or why there are none. The routes only name its kind."""
    route, bound = fit.problem.routes.closed, fit.bound
    if route is None or any(map(bound.layout.is_linked, bound.layout.theta)):
        return "This model has no closed form"
    if not bound.frames[0].size:
        return "No row carries information"
    form = pair(bound) if fit.problem.routes.conjugate else LinearNormal(bound)
    if isinstance(form, LinearNormal) and form.cost > _MOST_DENSE:
        return f"{len(form.y):,} rows and {form.size:,} effects are too many for dense algebra"
    return form


def check(fit: Fit) -> Check:
    """Compare a fit with the closed form, where its model has one, and report its diagnostics.

    Stairs 1 and 2 meet the exact modes; 3 and 4 the exact evidence and a scan over η; and the draws
    of stair 5 the exact posterior, in units of Monte Carlo error.
    """
    if not isinstance(fit, Fit):
        raise SpecError(
            f"check takes a Fit, not {type(fit).__name__}. From a Ladder, use ladder[stair]."
        )
    notes: list[str] = []
    lines: list[Line] = []
    with np.errstate(all="ignore"):
        form = _closed_form(fit)
        if fit.step.samples:
            form = _sampled(fit, form, lines, notes)
        elif isinstance(form, ClosedForm) and fit.step.maximises_theta:
            lines += check_optima.modes(fit, form)
        elif isinstance(form, ClosedForm):
            lines += check_optima.evidence(fit, form, notes)
    if isinstance(form, str):
        notes.insert(0, f"{form}, so only the fit's own diagnostics are reported.")
    doubted = fit.status == "unreliable"
    lines.append(Line(f"status: {fit.status}", np.nan, np.nan, float(doubted), 0.0, "doubts"))
    table = pd.DataFrame(lines).assign(ok=[line.ok for line in lines]).set_index("name")
    notes += fit.solution.notes[:doubted]
    return Check(fit.stair, table.rename_axis(None), not isinstance(form, str), tuple(notes))


def _sampled(
    fit: Fit, form: ClosedForm | str, lines: list[Line], notes: list[str]
) -> ClosedForm | str:
    """Add stair 5's lines, and return the closed form that was used or why none was."""
    if fit.solution.draws is None or fit.bound.frozen is not None:
        return "η was frozen by update() and not sampled again"
    draws, places = check_draws.draws_of(fit, notes)
    lines += check_draws.diagnostics(fit, draws, places)
    if isinstance(form, str):
        return form
    if not affordable_nodes(form) or not np.isin(range(len(fit.eta)), places).all():
        return "This model is too large to integrate η by quadrature"
    lines += check_draws.moments(fit, form, draws, places, notes)
    return form


def exact_density(
    fit: Fit, label: Any = None, name: str | None = None
) -> Callable[[Any], np.ndarray]:
    """The density of one group's θ under full Bayes, with η integrated by quadrature.

    This is what the draws of stairs 4 and 5 follow. It takes an array of values of θ.
    """
    bound, layout = fit.bound, fit.bound.layout
    form = _closed_form(fit)
    if isinstance(form, ClosedForm) and not affordable_nodes(form):
        form = "This model is too large to integrate η by quadrature"
    if fit.step.maximises_theta or bound.frozen is not None:
        form = "This fit holds η fixed; use stair 3, 4 or 5 on all the rows"
    if isinstance(form, str):
        raise SpecError(f"There is no exact posterior to draw. {form}.")
    variable = fit.spec.variable(fit.target(name, "effect").variable.name)
    part = layout.elements(variable)[0]
    if bound.coordinates.is_moved(part):
        raise SpecError(f"{variable.name!r} is solved together with its slopes. Choose the last.")
    if not part.is_param or variable.shape:
        raise SpecError(f"{variable.name!r} is not a Param with one value for each group.")
    level = find_labels(bound, part.by, [label]) if part.by else [0]
    kept, count = fit.solution.draws, layout.n_eta
    near = (
        kept[..., :count]
        if kept is not None and fit.integrator is fit.problem.routes.conjugate is not None
        else None
    )
    near = fit.joint_draws(slice(count)) if near is None else near
    with np.errstate(all="ignore"):
        etas, weights, _ = integrate(
            form, near.reshape(near.shape[0] * near.shape[1], count), smooth=True
        )
        posterior = form.posterior(etas, layout.positions(part)[level] - count)

    def density(theta: Any) -> np.ndarray:
        return (weights @ posterior.pdf(np.ravel(theta))).reshape(np.shape(theta))

    return density
