"""log p(η), quick enough to be called for every step of a sampler."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import betaln

from bayes_ladder.density.covariances import root_wisharts
from bayes_ladder.density.slots import merged, row_term
from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import number
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import ONE_ROW
from bayes_ladder.spec.algebra import Element


def lkj_terms(prior: Distribution, size: int, as_partials: bool) -> tuple[np.ndarray, float]:
    """The LKJ log density is Σ exponent × log(1 − p²) + constant, over partial correlations p.

    `as_partials` makes it a density of those, as a sampler needs, rather than of the matrix.
    """
    shape = number(prior.usual["eta"])
    if shape is None:
        raise SpecError("LKJCorr's eta must be a number.")
    jacobian = (size - 2 - np.tril_indices(size, -1)[1]) / 2
    betas = shape + jacobian
    constant = -float(np.sum((2 * betas - 1) * np.log(2) + betaln(betas, betas)))
    return shape - 1 + jacobian * as_partials, constant


class HyperPrior:
    """The priors of some scalars of η."""

    def __init__(self, bound: Bound, parts: Iterable[Element], as_partials: bool) -> None:
        layout, terms = bound.layout, []
        self.exponents, self.constant = np.zeros(layout.n_eta), 0.0
        parts = list(parts)
        names = {part.name for part in parts}
        self.blocks = [x for name, x in root_wisharts(bound, as_partials).items() if name in names]
        for part in parts:
            prior = bound.priors.get(part)
            if prior is None:
                raise SpecError(
                    f"The prior of Hyper {part.name!r} passes arrays through apply(). Declare it "
                    "as a Param."
                )
            if prior.family.is_joint:
                continue
            if part.name in layout.matrices:
                exponents, constant = lkj_terms(
                    prior, len(layout.matrices[part.name].members), as_partials
                )
                self.exponents[layout.start(part)] = exponents[part.index]
                self.constant += constant / len(exponents)
            elif prior.family.proper:
                terms.append(row_term(prior, part, None, ONE_ROW, layout, set()))
        # A few plain priors are quickest as scalars; many are quickest stacked.
        plain = [term for term in terms if all(p.is_identity for p in term.predictors)]
        plain = plain if len(plain) <= 8 else []
        self._scalars = [
            (t.density, [int(p.shared[0]) for p in t.predictors], t.data) for t in plain
        ]
        self._others = merged([term for term in terms if term not in plain])
        self.terms, self.partials = plain + self._others, np.flatnonzero(self.exponents)
        self.exponents = self.exponents[self.partials]

    def _correlations(self, etas: np.ndarray) -> Any:
        partials = etas[..., self.partials]
        return self.constant + np.log((1 - partials) * (1 + partials)) @ self.exponents

    def __call__(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.constant, np.zeros(len(eta))
        if len(self.partials):
            value, partials = self._correlations(eta), eta[self.partials]
            gradient[self.partials] = (
                -2 * self.exponents * partials / ((1 - partials) * (1 + partials))
            )
        for density, places, data in self._scalars:
            part, *slopes = density.evaluate(1, [eta[place] for place in places] + data)
            value += part
            for place, slope in zip(places, slopes):
                gradient[place] += slope
        for term in self._others:
            part, state = term.evaluate(eta, 1)
            term.add_gradient(state, gradient, False)
            value += part
        return value + sum(block.add(eta, gradient) for block in self.blocks), gradient

    def many(self, etas: np.ndarray) -> np.ndarray:
        values = [term.rows(etas).sum(axis=-1) for term in self.terms]
        return sum((*values, *(x.many(etas) for x in self.blocks)), self._correlations(etas))
