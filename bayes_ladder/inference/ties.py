"""Among equally good estimates, choose the one with the smallest group effects.

Without priors the data may see only sums, such as an intercept plus a group's effect. A slight
ridge added to the Hessian, and not to the gradient, changes no height but steers Newton's method
to the solution of minimum norm.
"""

import numpy as np

from bayes_ladder.density.joint import Joint
from bayes_ladder.model.bound import Bound
from bayes_ladder.spec.algebra import Element, weights

# Relative to the data's own curvature: small enough to converge in a step or two, and large
# enough to survive the arithmetic.
_RIDGE = 1e-7


def tie_breaker(
    joint: Joint, unpenalised: list[Element], vector: np.ndarray, pinned: np.ndarray
) -> np.ndarray:
    """Each unknown's ridge: equal for all intercepts, and in its column's units for a slope."""
    bound, layout = joint.bound, joint.layout
    precision = joint.precision(joint.at(vector), slice(joint.likelihoods))
    curvature = np.where(pinned, 0.0, np.abs(precision[joint.pattern.diagonal]))
    effects = [p for p in joint.latent if p in joint.kinks or (p in unpenalised and p.is_param)]
    effects = [p for p in effects if p.by or bound.spec.variables[p.name].prior.family.proper]
    unknowns = {part: joint.index[layout.positions(part)] for part in effects}
    sizes = _mean_squares(bound, effects)

    def typical(parts: list[Element]) -> float:
        """The lower quartile of their curvatures, per unit of column."""
        known = np.concatenate([curvature[unknowns[p]] / sizes.get(p, 1.0) for p in parts])
        return float(np.quantile(known[known > 0], 0.25)) if (known > 0).any() else 1.0

    shared, ridge = typical(list(sizes)) if sizes else 1.0, np.zeros(len(curvature))
    for part in effects:
        ridge[unknowns[part]] = _RIDGE * (
            shared * sizes[part] if part in sizes else typical([part])
        )
    return ridge


def _mean_squares(bound: Bound, parts: list[Element]) -> dict[Element, float]:
    """Of each one's column. The scalars of one ungrouped Param share theirs, as its prior does."""
    link, frame = bound.links[0], bound.frames[0]
    columns = weights(link.predictor) if link and frame.size else {}
    columns = {part.plain: column for part, column in columns.items() if part}
    sizes = {part: frame.mean(columns[part] ** 2) or 1.0 for part in parts if part in columns}
    for name in {part.name for part in sizes if not part.by}:
        same = [part for part in sizes if part.name == name]
        sizes |= dict.fromkeys(same, float(np.mean([sizes[part] for part in same])))
    return sizes
