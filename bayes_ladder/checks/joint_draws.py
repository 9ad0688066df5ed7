"""Stair 5's draws beside the joint model, where there is no closed form.

For draws from a smooth density p of unbounded x, and any f(x), the mean of f · ∇ log p + ∇ · f is
0 (Stein's identity). A constant f tests where a variable's draws are, and a linear f their spread.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from bayes_ladder import budgets
from bayes_ladder.checks.joint_model import JointModel
from bayes_ladder.checks.lines import FALSE_ALARMS, Line
from bayes_ladder.checks.probes import whole_space
from bayes_ladder.internals import arviz
from bayes_ladder.model.bound import Bound
from bayes_ladder.numerics.space import Space
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.spec.nodes import variables_in

# The step of a finite difference, in posterior standard deviations.
_STEP = 1e-4
_FEWEST_DRAWS = 400


def identities(fit: Fit, joint: JointModel, notes: list[str]) -> Iterator[Line]:
    bound, (chains, length) = fit.bound, fit.draws_shape
    if _has_moving_bounds(bound):
        notes.append("A bound depends on a variable, so the draws are not set beside the density.")
        return
    names = _tested(bound)
    count = max(budgets.JOINT_CHECK_VALUES // (4 * len(names) * joint.cost or 1), _FEWEST_DRAWS)
    if count * bound.layout.size > budgets.CHECK_VALUES + budgets.JOINT_CHECK_VALUES:
        notes.append("There are too many groups to set the draws beside the density.")
        return
    vectors = fit.joint_draws(kept=slice(None, None, -(-chains * length // count)))
    limit = float(-ndtri(FALSE_ALARMS / (4 * len(names) or 1)))
    for name in names:
        for what, values in _stein_values(joint, vectors, bound.layout.spans[name]).items():
            error = values.std() / np.sqrt(arviz.ess(values[None], method="mean")[0])
            title = f"{what} of {name}, by the joint model's slope"
            yield Line(title, values.mean(), 0.0, abs(values.mean()) / error, limit, "MC errors")


def _has_moving_bounds(bound: Bound) -> bool:
    spec = bound.spec
    used = [x.prior for x in spec.variables.values()] + [x.likelihood for x in spec.observed]
    return any(variables_in(*each.bounds) for each in used)


def _tested(bound: Bound) -> list[str]:
    """The variables of which the joint model's density is one in their own units. That leaves out
    the correlations, whose density may be that of a matrix."""
    return [name for name in bound.layout.spans if name not in bound.layout.matrices]


def _stein_values(joint: JointModel, vectors: np.ndarray, span: slice) -> dict[str, np.ndarray]:
    """For each f, the quantity whose mean should be 0, by (chain, draw)."""
    space, flat = whole_space(joint.bound), vectors.reshape(-1, vectors.shape[-1])
    own = Space(space.lower[span], space.upper[span])
    x = own.free(flat[:, span])

    def height(moved: np.ndarray) -> np.ndarray:
        changed = flat.copy()
        changed[:, span], slopes, _ = own.expand(moved)
        return joint.whole(changed) + np.log(np.abs(slopes)).sum(axis=1)

    def slope(f: np.ndarray) -> np.ndarray:
        change = height(x + _STEP * f) - height(x - _STEP * f)
        return change.reshape(vectors.shape[:2]) / (2 * _STEP)

    return {"centre": slope(x.std(axis=0)), "spread": slope(x - x.mean(axis=0)) + x.shape[1]}
