"""A fit beside the exact answer, computed by code that the fit did not use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.checks import draws as check_draws
from bayes_ladder.checks import joint_draws, joint_optima
from bayes_ladder.checks import optima as check_optima
from bayes_ladder.checks.binding import against_table, bound_likelihood
from bayes_ladder.checks.brute_force import affordable_nodes, integrate
from bayes_ladder.checks.dense_algebra import LinearNormal
from bayes_ladder.checks.joint_model import JointModel
from bayes_ladder.checks.lines import Line, log_line
from bayes_ladder.checks.own_rows import read_again
from bayes_ladder.checks.probes import probe, with_rounding
from bayes_ladder.checks.textbook import ClosedForm, pair
from bayes_ladder.errors import SpecError, listed
from bayes_ladder.model.needs import observed_needs
from bayes_ladder.posterior import printing
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.pointwise import log_priors
from bayes_ladder.posterior.quantities import find_labels
from bayes_ladder.stairs.record import stair_of
from bayes_ladder.tables.table import Table

# The most entries of a dense design matrix, each of which a scan visits a few hundred times.
_MOST_DENSE = 300_000


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """`table` has a row for each comparison: `fit`, `exact`, their `gap`, its `limit` and `unit`,
    and `ok`. `closed_form` says whether there was an exact answer, and `notes` what was not
    checked. With no comparison at all, it is not `ok`."""

    stair: str
    table: pd.DataFrame
    closed_form: bool
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return bool(len(self.table) and self.table["ok"].all())

    def __bool__(self) -> bool:
        return self.ok

    @property
    def sentence(self) -> str:
        if self.table.empty:
            outcome = "could not be checked"
        elif not self.ok:
            outcome = f"FAILS on {listed(list(self.table.index[~self.table['ok']]), 5)}"
        else:
            outcome = f"agrees with the {'closed form' if self.closed_form else 'joint model'}"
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


def check(fit: Fit, table: Any = None, *, encoding: str | None = None) -> Check:
    """Compare a fit with the table, with the joint model, and with the closed form if there is one.

    Stairs 1 and 2 meet the modes; 3 and 4 the evidence and a scan over η; and the draws of stair 5
    the posterior, in units of Monte Carlo error. Give the `table` that was fitted to check how it
    was read, too. The result's notes say what was left out.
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
        joint = JointModel(fit.problem)
        if isinstance(form, str):
            notes.insert(0, f"{form}, so the fit is compared with the joint model.")
            lines += _without_closed_form(fit, joint, notes)
        lines += _binding(fit, joint, _rows(fit, table, encoding, notes), notes)
    # A fit's doubts count against it, but its confidence is no evidence.
    if fit.status == "unreliable":
        lines.append(Line("status: unreliable", np.nan, np.nan, 1.0, 0.0, "doubts"))
        notes += fit.solution.notes[:1]
    found = pd.DataFrame(lines, columns=Line._fields).assign(ok=[line.ok for line in lines])
    found = found.set_index("name").rename_axis(None)
    return Check(fit.stair, found, not isinstance(form, str), tuple(notes))


def _without_closed_form(fit: Fit, joint: JointModel, notes: list[str]) -> list[Line]:
    if fit.step.maximises_theta:
        return list(joint_optima.modes(fit, joint, notes))
    if not fit.step.samples:
        return list(joint_optima.evidence(fit, joint, notes))
    if fit.solution.draws is None or fit.bound.frozen is not None:
        notes.append("Only the model is checked, and not the draws.")
        return []
    return list(joint_draws.identities(fit, joint, notes))


def _rows(fit: Fit, table: Any, encoding: str | None, notes: list[str]) -> Table:
    if table is None:
        notes.append("The rows are the fit's own copy. To check that too, use check(fit, table).")
        return fit.bound.table
    rows, is_apart = read_again(table, observed_needs(*fit.spec.observed), encoding)
    if not is_apart:
        notes.append("The table was read again, but by the fit's own reader.")
    return rows


def _binding(fit: Fit, joint: JointModel, rows: Table, notes: list[str]) -> list[Line]:
    """The densities that the routes start from, at a point that is no optimum of anything."""
    bound, vector = fit.bound, probe(fit)
    found = bound_likelihood(bound, vector[None])[0]
    found += sum(log_priors(bound, param, vector[None]).sum() for param in bound.spec.params)
    if not np.isfinite(found):
        notes.append("The test point has no density, so the fit's rows and priors are not checked.")
        return []
    name = "log p(D, θ | η) at a test point, by the joint model"
    return [
        log_line(name, found, *with_rounding(bound, joint.given_eta, vector)),
        *against_table(bound, rows, vector),
    ]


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
