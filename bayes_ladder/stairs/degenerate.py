"""Data that leave a stair without an answer, recognised and put into words."""

import numpy as np

from bayes_ladder.bind.algebra import Element, weights
from bayes_ladder.bind.bound import Bound
from bayes_ladder.errors import FitError, listed
from bayes_ladder.marginals.route import Spread, direct
from bayes_ladder.spec.expressions import Const, number

_SAMPLE = 1500


def informed_levels(bound: Bound, part: Element) -> int:
    by, count = part.by, bound.layout.levels(part.by)
    if not by or all(frame is bound.everything for frame in bound.frames):
        return count
    rows = sum(np.bincount(f.codes[by][f.codes[by] >= 0], minlength=count) for f in bound.frames)
    return int(np.count_nonzero(rows))


def too_little(bound: Bound, spreads: list[Spread]) -> str | None:
    """Why the data alone cannot estimate some spread, if they cannot."""
    like, parts = bound.likelihoods[0], bound.links[0]
    for spread in spreads:
        name, member = bound.layout.name(bound.layout.eta[spread.index]), spread.members[0]
        groups = sum(informed_levels(bound, part) for part in spread.members)
        group = ":".join(member.by)
        prior = bound.priors[member]
        known_centre = number(prior.usual.get(prior.family.location or "")) not in (None, 0.0)
        if not groups:
            return f"No level of {group!r} has any information, so {name!r} cannot be estimated."
        if groups == 1 and not known_centre and (member.by or len(bound.layout.eta) > 1):
            where = (
                f"{group!r} has only one level with data" if group else "There is only one group"
            )
            return f"{where}, so the spread between groups, {name!r}, cannot be estimated."
        if like is None or parts is None or len(bound.frames) > 1 or not member.by:
            continue
        noise = direct(like.usual["sigma"]) if like.name == "Normal" else None
        is_height = number(weights(parts.predictor).get(member)) is not None
        if noise and is_height and bound.frames[0].table.count == informed_levels(bound, member):
            return (
                f"Each level of {group!r} has one row, so the data cannot separate "
                f"{noise.name!r} from the spread between groups, {name!r}. Known standard errors "
                "(se=) would."
            )
    return None


def _sides(bound: Bound) -> np.ndarray | None:
    """For each row of counts: −1 with no events, 1 with nothing else, and 0 in between."""
    like, frame = bound.likelihoods[0], bound.frames[0]
    if (
        like is None
        or len(bound.frames) > 1
        or like.name not in ("Bernoulli", "Binomial", "Poisson", "NegativeBinomial")
    ):
        return None
    y = frame.column(bound.spec.observed[0].response)
    most = (
        np.inf if like.family.support[1] == np.inf else frame.data(like.usual.get("n", Const(1.0)))
    )
    return (y == most) * 1 - (y == 0)


def unanimous(bound: Bound) -> int:
    """−1 if there are no events at all, 1 if there are only successes, else 0."""
    sides = _sides(bound)
    return int(sides[0]) if sides is not None and len(sides) and (sides == sides[0]).all() else 0


def _separating(design: np.ndarray, sides: np.ndarray, costs: np.ndarray) -> np.ndarray | None:
    """A sparse direction that improves the fit of some rows and worsens that of none."""
    from scipy.optimize import linprog

    both = np.hstack([design, -design])
    signed, mixed = both[sides != 0] * sides[sides != 0, None], both[sides == 0]
    found = linprog(
        np.tile(costs, 2), -signed, np.zeros(len(signed)),
        np.vstack([mixed, signed.sum(axis=0)]), np.append(np.zeros(len(mixed)), len(signed)),
    )  # fmt: skip
    return np.subtract(*np.split(found.x, 2)) if found.status == 0 else None


def refuse_separation(bound: Bound, unpenalised: list[Element]) -> None:
    """Name the covariates that predict the response perfectly, and so have no maximum."""
    parts = bound.links[0]
    columns = weights(parts.predictor) if parts and parts.inverse else {}
    free = [
        p
        for p in unpenalised
        if p in columns and not p.by and bound.spec.supports[p.name] == (-np.inf, np.inf)
    ]
    varying = np.array([number(columns[part]) is None for part in free], bool)
    sides = _sides(bound) if varying.any() else None
    if sides is None or not sides.any() or (unanimous(bound) and not varying.all()):
        return
    frame = bound.frames[0]
    for stride in dict.fromkeys([max(1, frame.size // _SAMPLE), 1]):  # a sample usually clears it
        design = np.column_stack([frame.column(columns[part])[::stride] for part in free])
        design = design - design.mean(axis=0) * varying * (not varying.all())
        design /= np.abs(design).max(axis=0) + 1e-300
        rows = np.unique(np.column_stack([design, sides[::stride]]), axis=0)
        if stride > 1 and (np.linalg.matrix_rank(design) < len(free) or not rows[:, -1].any()):
            continue
        direction = _separating(rows[:, :-1], rows[:, -1], varying + 1e-6)
        if direction is None:
            return
    assert direction is not None
    names = [
        bound.layout.name(p) for p, v, d in zip(free, varying, direction) if v and abs(d) > 1e-7
    ]
    raise FitError(
        f"Separation: {listed(names)} predict{'s' * (len(names) == 1)} some of the outcomes "
        "perfectly, so the likelihood rises without end as the coefficient grows. A proper prior "
        "gives an answer: use stair 2, 4 or 5, or drop the covariate."
    )


def boundary_note(bound: Bound, part: Element, on_edge: np.ndarray) -> str:
    if not part.by:
        return (
            f"{bound.layout.name(part)} is at the end of its range, where the objective is highest."
        )
    labels = bound.layout.groupings[part.by].levels[on_edge]
    return (
        f"{part.name} is at the end of its range in {len(labels):,} "
        f"group{'s' * (len(labels) > 1)} "
        f"({listed(labels[:4].tolist())}{', …' * (len(labels) > 4)}): with no events, or nothing "
        "else, and no prior to hold it back, that is the best fit. The intervals still have "
        "width."
    )
